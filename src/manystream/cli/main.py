"""The `manystream` program."""

import gc
import io
import os
import signal
import sys
from typing import Annotated, Any

import typer

from manystream import __version__
from manystream.cli import crf, dbn, decode, demo, hmm, itemsets, lm, profile, rescore, svm, tools, transcribe, vad, wer
from manystream.cli.shared import command_group, printing_warnings, reporting_interruption
from manystream.runtime.devices import watching_memory
from manystream.runtime.errors import ManystreamError, OptionError
from manystream.runtime.guard import guarding_inputs
from manystream.runtime.outputs import writing

app = command_group("Train the models of speech and text recognition many streams at a time.")
app.add_typer(lm.app, name="lm")
app.add_typer(rescore.app, name="rescore")
app.add_typer(crf.app, name="crf")
app.add_typer(dbn.app, name="dbn")
app.add_typer(hmm.app, name="hmm")
app.add_typer(vad.app, name="vad")
app.add_typer(svm.app, name="svm")
for command in (
    transcribe.transcribe,
    decode.decode,
    itemsets.itemsets,
    wer.wer,
    demo.demo,
    tools.info,
    tools.doctor,
):
    app.command()(command)
app.command(context_settings={"allow_interspersed_args": False})(profile.profile)


_STAND_INS = "rnnlm", "crf_learn", "crf_test", "svm-train", "svm-predict"
_PASSING_FLAGS_ON: Any = {
    "add_help_option": False,
    "context_settings": {"ignore_unknown_options": True, "allow_extra_args": True},
}


@app.command(**_PASSING_FLAGS_ON)
def rnnlm(context: typer.Context) -> None:
    """Train and score with rnnlm's flags and output."""
    from manystream.compat import rnnlm

    with reporting_interruption():
        rnnlm.main(context.args)


@app.command("crf_learn", **_PASSING_FLAGS_ON)
def crf_learn(context: typer.Context) -> None:
    """Train a CRF with CRF++'s flags, output and model file."""
    from manystream.compat import crfpp

    with reporting_interruption():
        crfpp.learn(context.args)


@app.command("crf_test", **_PASSING_FLAGS_ON)
def crf_test(context: typer.Context) -> None:
    """Tag with CRF++'s flags and output."""
    from manystream.compat import crfpp

    crfpp.test(context.args)


@app.command("svm-train", **_PASSING_FLAGS_ON)
def svm_train(context: typer.Context) -> None:
    """Train an SVM with LIBSVM's flags, output and model file."""
    from manystream.compat import libsvm

    libsvm.train(context.args)


@app.command("svm-predict", **_PASSING_FLAGS_ON)
def svm_predict(context: typer.Context) -> None:
    """Classify with LIBSVM's flags and output."""
    from manystream.compat import libsvm

    libsvm.predict(context.args)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"manystream {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    """Train the models of speech and text recognition many streams at a time."""
    context.with_resource(guarding_inputs(context.invoked_subcommand in _STAND_INS))
    context.with_resource(printing_warnings())


def main() -> None:
    if sys.stderr is None:  # closed; `print` would send messages to standard output
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    if sys.stdout is None:
        sys.exit("error: standard output is closed; send it to a file, or to /dev/null")
    # The command's own threads do the arithmetic; a BLAS pool would only spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000)  # imports and readers make many objects, and hardly any cycles
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # a closed pipe ends the command quietly
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        with writing("standard output", "send it elsewhere"), watching_memory("give a smaller input or model"):
            try:
                app(prog_name="manystream")
            finally:
                sys.stdout.flush()
    except ManystreamError as error:
        print(f"error: {error}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or a failed write is reported again at exit
        sys.exit(2 if isinstance(error, OptionError) else 1)
    finally:
        if "triton" not in sys.modules:  # it would report its frozen objects as leaks
            gc.freeze()  # or Python's exit walks every object of every import, several times
