"""`manystream lm ...`"""

import inspect
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from manystream import lm
from manystream.cli.shared import Device, Encoding, Json, Model, Threads, command_group, report
from manystream.lm.options import DECLARED, flag
from manystream.runtime.files import FilePath
from manystream.runtime.signals import Interrupted

if TYPE_CHECKING:
    from manystream.lm.text import Text

app = command_group("Train and use recurrent language models.")
_TEXT_HELP = "One sentence a line, plain or compressed. - is standard input."


def _with_training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command that takes **options a flag for each of `TrainOptions`."""
    *parameters, _ = inspect.signature(command).parameters.values()
    for name, (kind, help_text, *limits) in DECLARED.items():
        names = f"{flag(name)}/--no-{name}" if name == "tied" else flag(name)
        metavar = "FILE" if kind == FilePath else {int: "N", float: "X"}[kind] if limits else None
        option = typer.Option(names, help=help_text, metavar=metavar, case_sensitive=False, show_default=False)
        annotation = Annotated[(str if kind == FilePath else kind) | None, option]  # type: ignore[valid-type]
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
        command.__annotations__[name] = annotation
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def _files(names: list[str]) -> "Text":
    return [Path(name) for name in names]


@app.command()
@_with_training_options
def train(
    text: Annotated[list[str], typer.Argument(help=_TEXT_HELP, metavar="TEXT...")],
    model: Annotated[str, typer.Option("--model", "-o", help="Where to save the model.", metavar="MODEL")],
    valid: Annotated[
        str | None, typer.Option(help="Validation text. Default: some is held out.", metavar="FILE")
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train a model. Whatever is left out is picked to suit the text and the device."""
    try:
        result = lm.train(_files(text), model, valid=_files([valid]) if valid else None, verbose=not quiet, **options)
    except Interrupted as interruption:
        print(interruption, file=sys.stderr)
        raise typer.Exit(128 + interruption.signal_number) from None
    names = ["valid_perplexity", "words_per_second", "epochs", "seconds"] + ["history"] * as_json
    report({name: getattr(result, name) for name in names} | {"model": model}, as_json)


@app.command("eval")
def evaluate(
    model: Model,
    text: Annotated[list[str], typer.Argument(help=_TEXT_HELP, metavar="TEXT...")],
    encoding: Encoding = "utf-8",
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Measure a model's perplexity on a text."""
    loaded = lm.LanguageModel.load(model, device=device, threads=threads)
    report(asdict(loaded.evaluate(_files(text), encoding=encoding)), as_json)


@app.command()
def score(
    model: Model,
    text: Annotated[str, typer.Argument(help=_TEXT_HELP, metavar="[TEXT]")] = "-",
    per_word: Annotated[
        bool,
        typer.Option("--per-word", help="Print each token and its score, and a blank line after each sentence."),
    ] = False,
    encoding: Encoding = "utf-8",
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Print the log10 probability of each line, scored on its own."""
    loaded, files = lm.LanguageModel.load(model, device=device, threads=threads), _files([text])
    if per_word and as_json:
        sentences = list(loaded.score_words(files, encoding=encoding))
        report({"scores": [sum(value for _, value in pairs) for pairs in sentences], "words": sentences}, as_json)
    elif as_json:
        report({"scores": loaded.score(files, encoding=encoding).tolist()}, as_json)
    elif per_word:
        for pairs in loaded.score_words(files, encoding=encoding):
            print("".join(f"{token}\t{value:.6f}\n" for token, value in pairs))
    else:
        for block in loaded.score_blocks(files, encoding=encoding):
            sys.stdout.write("".join(f"{value:.6f}\n" for value in block.tolist()))


@app.command()
def sample(
    model: Model,
    count: Annotated[int, typer.Option("--count", "-n", help="Sentences to draw.")] = 10,
    prefix: Annotated[str, typer.Option(help="Start each sentence with this.")] = "",
    temperature: Annotated[float, typer.Option(help="Below 1 favours likely words; 0 takes the likeliest.")] = 1.0,
    seed: Annotated[int | None, typer.Option(help="Default: a new one each time.")] = None,
    max_length: Annotated[int, typer.Option(help="Tokens after the prefix, at most.")] = 100,
    unknown: Annotated[bool, typer.Option(help="Whether <unk> may be drawn.")] = True,
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Draw sentences from a model."""
    sentences = lm.LanguageModel.load(model, device=device, threads=threads).sample(
        count, prefix=prefix, temperature=temperature, seed=seed, max_length=max_length, allow_unknown=unknown
    )
    if as_json:
        report({"sentences": sentences}, as_json)
    else:
        sys.stdout.write("".join(f"{sentence}\n" for sentence in sentences))
