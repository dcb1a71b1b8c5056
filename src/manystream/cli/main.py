"""The `manystream` program: its table of commands, the set-up of the process, and the reporting of errors."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from copy import copy
from importlib import import_module
from typing import Annotated, Any, ClassVar

import typer

from manystream import __version__
from manystream.cli import stand_ins
from manystream.cli.help_pages import Group, Headings, command_group, with_headings
from manystream.cli.shared import printing_warnings
from manystream.runtime.devices import watching_memory
from manystream.runtime.errors import ManystreamError, OptionError
from manystream.runtime.guard import guarding_inputs
from manystream.runtime.outputs import writing_standard_output

# Imports and readers make many objects and hardly any cycles, so the garbage collector may run rarely.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


class _Program(Group):
    """The top level of the program, whose help groups the commands by job."""

    headings: ClassVar[Headings] = {
        "Speech recognition with your own language model": [
            "transcribe", "lm", "decode", "rescore", "wer", "vad", "demo",
        ],
        "Other models": ["crf", "dbn", "hmm", "svm", "itemsets"],
        "Model files and this machine": ["info", "doctor", "profile"],
        "Stand-ins for other programs": list(stand_ins.COMMANDS),
    }  # fmt: skip


_SEARCH_HEADINGS = {
    "Language models and hot words": ["--text", "--lm", "--ngram", "--hotwords"],
    "Search and its weights": [
        "--beam", "--lm-scale", "--word-bonus", "--unigram-scale", "--drift-penalty", "--letter-penalty",
        "--hotword-bonus",
    ],
    "Tuning and counting errors": ["--tune", "--ref"],
}  # fmt: skip
_TRANSCRIBE_HEADINGS = {"Audio and output": ["--output", "--format", "--asr", "--language", "--channel"]}
_DECODE_HEADINGS = {"Input and output": ["--labels", "--blank", "--output", "--nbest"]}

# Each command and each group is in the module of its name.
_GROUPS = ("lm", "rescore", "vad", "crf", "dbn", "hmm", "svm")
_COMMANDS = ("transcribe", "decode", "wer", "demo", "itemsets", "info", "doctor", "profile")


def _command_settings(name: str) -> dict[str, Any]:
    """Return what Typer needs to know about a command of the top level, beside its function."""
    match name:
        case "transcribe":
            return {"cls": with_headings(_TRANSCRIBE_HEADINGS | _SEARCH_HEADINGS)}
        case "decode":
            return {"cls": with_headings(_DECODE_HEADINGS | _SEARCH_HEADINGS)}
        case "itemsets":
            return {"cls": with_headings(import_module("manystream.cli.itemsets").HEADINGS)}
        case "profile":
            return {"context_settings": {"allow_interspersed_args": False}}
    return {}


def _narrowed(group: typer.Typer, arguments: Sequence[str]) -> typer.Typer:
    """Return a group with only the command that the first argument names, or the whole group if it names none."""
    named = [
        command
        for command in group.registered_commands
        if command.callback and (command.name or command.callback.__name__) in arguments[:1]
    ]
    narrowed = copy(group)
    narrowed.registered_commands = named or group.registered_commands
    return narrowed


def build_app(arguments: Sequence[str] = ()) -> typer.Typer:
    """Return the program. If the arguments name a command, the others are left out, since building them takes time."""
    app = command_group("Train the models of speech and text recognition many streams at a time.", cls=_Program)
    app.callback()(_before_command)
    all_names = [*_GROUPS, *_COMMANDS, *stand_ins.COMMANDS]
    named = [name for name in all_names if name in arguments[:1] and name != "profile"]  # that runs the others
    for name in named or all_names:
        if name in stand_ins.COMMANDS:
            pass_flags_on = {"ignore_unknown_options": True, "allow_extra_args": True}
            app.command(name, add_help_option=False, context_settings=pass_flags_on)(stand_ins.COMMANDS[name])
            continue
        module = import_module(f"manystream.cli.{name}")
        if name in _GROUPS:
            app.add_typer(_narrowed(module.app, arguments[1:]), name=name)
        else:
            app.command(**_command_settings(name))(getattr(module, name))
    return app


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"manystream {__version__}")
        raise typer.Exit


def _before_command(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    context.with_resource(guarding_inputs(context.invoked_subcommand in stand_ins.COMMANDS))
    context.with_resource(printing_warnings())


def _prepare_standard_streams() -> None:
    if sys.stderr is None:  # it is closed, and `print` would send messages to standard output instead
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    if sys.stdout is None:
        sys.exit("error: standard output is closed; send it to a file, or to /dev/null")
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # a closed pipe ends the command quietly
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")


def _run_command() -> None:
    with writing_standard_output(), watching_memory("give a smaller input or model"):
        try:
            build_app(sys.argv[1:])(prog_name="manystream")
        finally:
            sys.stdout.flush()


def main() -> None:
    """Run the command in `sys.argv`. An error that the user can act on is printed as one line."""
    _prepare_standard_streams()
    # The command's own threads do the arithmetic; a BLAS pool would only spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        _run_command()
    except ManystreamError as error:
        print(f"error: {error}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or a failed write is reported again at exit
        sys.exit(2 if isinstance(error, OptionError) else 1)
    finally:
        if "triton" not in sys.modules:  # it would report its frozen objects as leaks
            gc.freeze()  # or Python's exit walks every object of every import, several times
