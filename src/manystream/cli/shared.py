"""The flags and the output that commands have in common."""

import inspect
import json
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Annotated, Any, Literal, get_args, get_origin

import typer

from manystream import lm
from manystream.runtime import options as common
from manystream.runtime.files import FilePath
from manystream.runtime.options import Declaration, Declared, DeviceName, declaration_of, flag
from manystream.runtime.signals import Interrupted

Flags = Mapping[str, tuple[Any, Any]]  # the annotation and the default of each parameter, by its name
CommandFunction = Callable[..., None]

MOST_LABELS_SHOWN = 40  # by `info`, which gives all of them only in JSON
_METAVARS = {int: "N", float: "X", FilePath: "FILE"}
_LARGE_NUMBER = 10_000  # from here on, a report shows no decimals


def _metavar(declaration: Declaration) -> str | None:
    """Return the name of a flag's value in `--help`. A switch has none, and Typer itself lists choices."""
    if declaration.type is bool or get_origin(declaration.type) is Literal:
        return None
    return declaration.metavar or _METAVARS.get(declaration.type, "NAME")


def option_for(declaration: Declaration, *names: str, **settings: Any) -> Any:
    """Return the Typer option for a declaration."""
    return typer.Option(*names, help=declaration.help, metavar=_metavar(declaration), case_sensitive=False, **settings)


def device_option(default_help: str) -> Any:
    """Return the option `--device`, for a command in which `auto` has a meaning of its own."""
    return option_for(declaration_of(Annotated[common.Device, default_help]))


def file_option(help_text: str, *names: str) -> Any:
    """Return an option whose value is a file's name."""
    return typer.Option(*names, help=help_text, metavar="FILE")


_THREADS = declaration_of(common.Threads)

Device = Annotated[DeviceName, option_for(declaration_of(common.DeviceForAnyJob))]
ScoringPrecision = Annotated[
    str | None,
    typer.Option(
        help="Number format of a network's products on a CPU. int16 is faster, and right to about four digits. "
        "Default: fp32, but int16 inside a search.",
        metavar="fp32|int16",
    ),
]
Threads = Annotated[int | None, option_for(_THREADS, min=_THREADS.low)]
Encoding = Annotated[str, option_for(declaration_of(common.Encoding))]
ModelEncoding = Annotated[
    str, typer.Option(help="Encoding of the words in ARPA files and in other programs' models.", metavar="NAME")
]
Unit = Annotated[
    Literal["word", "char", "mixed"] | None,
    typer.Option(
        help="The unit in which errors are counted. mixed counts each Chinese character and each English word as one "
        "unit, and so does char if the text is mostly Chinese. "
        "Default: word, or char or mixed for text without spaces.",
        case_sensitive=False,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Do not show progress.")]
Model = Annotated[str, typer.Argument(help="A model file.", metavar="MODEL")]
Output = Annotated[str, typer.Option("--model", "--output", "-o", help="Where to save the model.", metavar="MODEL")]
ResultFile = Annotated[
    str | None, file_option("Where to write the result. Default: standard output.", "--output", "-o")
]
ExportFile = Annotated[str, file_option("Where to write the exported model.", "--output", "-o")]


def declared_flags(declared: Declared, negatable: tuple[str, ...] = ()) -> dict[str, tuple[Any, None]]:
    """Return a flag for each declared option, for `with_options`. A flag that is left out has the value None.

    `--resume` and the switches in `negatable` also get a form with `--no-`.
    """
    flags: dict[str, tuple[Any, None]] = {}
    for name, declaration in declared.items():
        spelling = flag(name)
        if name == "resume" or name in negatable:
            spelling += f"/--no-{spelling[2:]}"
        # Where Python callers may give a string or something else, such as a list, the flag takes the string.
        value_type: Any = str if str in get_args(declaration.type) else declaration.type
        flags[name] = Annotated[value_type | None, option_for(declaration, spelling)], None
    return flags


def with_options(flags: Flags) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that shows Typer these flags in place of a command's `**keywords`, which receives them."""

    def decorate(command: CommandFunction) -> CommandFunction:
        *parameters, _keywords = inspect.signature(command).parameters.values()
        for name, (annotation, default) in flags.items():
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
            )
            command.__annotations__[name] = annotation
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return command

    return decorate


@contextmanager
def reporting_interruption() -> Iterator[None]:
    """If a signal stops the work, print what was saved, and exit with the status that shells give that signal."""
    try:
        yield
    except Interrupted as interruption:
        print(interruption, file=sys.stderr)
        raise typer.Exit(128 + interruption.signal_number) from None


def _print_warning(message: Warning | str, *_location: object, **_settings: object) -> None:
    print(f"warning: {message}", file=sys.stderr)


@contextmanager
def printing_warnings() -> Iterator[None]:
    """Print each Python warning as one line, without its file and line number."""
    with warnings.catch_warnings():
        warnings.showwarning = _print_warning
        yield


def attributes_of(result: object, names: Sequence[str]) -> dict[str, Any]:
    """Return these attributes of a result by name, for `report`."""
    return {name: getattr(result, name) for name in names}


def _format_value(name: str, value: Any) -> str:
    if name.endswith("oov_rate"):
        return f"{value:.2%}"
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= _LARGE_NUMBER else f"{round(value, 2):g}"
    if isinstance(value, tuple):
        return " ".join(f"{item:.4g}" for item in value)
    return str(value)


def load_language_model(path: str, flags: Mapping[str, Any]) -> "lm.Model":
    """Open a language model as a command's flags say."""
    options = {name: flags[name] for name in ("device", "threads", "precision")}
    return lm.load(path, encoding=flags["model_encoding"], **options)


def report(results: Mapping[str, Any], as_json: bool, file: IO[str] | None = None) -> None:
    """Print the results as one JSON object on standard output, or else as lines of name and value in `file`."""
    if as_json:
        print(json.dumps(results, ensure_ascii=False))
        return
    width = max(map(len, results))
    for name, value in results.items():
        print(f"{name.replace('_', ' '):{width}}  {_format_value(name, value)}", file=file)
