"""Flags and output that the commands have in common."""

import inspect
import json
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Annotated, Any, Literal, get_args

import typer

from manystream.runtime.files import FilePath
from manystream.runtime.options import Declared, flag
from manystream.runtime.signals import Interrupted

Device = Annotated[
    Literal["auto", "cpu", "cuda"],
    typer.Option(help="auto takes a GPU if there is one.", case_sensitive=False),
]
Threads = Annotated[int | None, typer.Option(help="CPU threads. Default: the cores, up to 16.", min=1)]
Encoding = Annotated[str, typer.Option(help="Encoding of the text, such as gb18030.")]
ModelEncoding = Annotated[str, typer.Option(help="Encoding of the words in ARPA files and other programs' models.")]
Unit = Annotated[
    Literal["word", "char", "mixed"] | None,
    typer.Option(
        help="What errors are counted in. mixed, and char on mostly Chinese text, take a Chinese character or an "
        "English word. Default: word, or char or mixed for unsegmented text.",
        case_sensitive=False,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]
Model = Annotated[str, typer.Argument(help="A model file.", metavar="MODEL")]
Output = Annotated[str, typer.Option("--model", "--output", "-o", help="Where to save the model.", metavar="MODEL")]


def file_option(help_text: str, *names: str) -> Any:
    return typer.Option(*names, help=help_text, metavar="FILE")


def command_group(help_text: str, cls: Any = None) -> typer.Typer:
    return typer.Typer(
        cls=cls,
        help=help_text,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )


def declared_flags(declared: Declared, negatable: tuple[str, ...] = ()) -> dict[str, tuple[Any, None]]:
    options = {}
    for name, (kind, help_text, *limits) in declared.items():
        names = f"{flag(name)}/--no-{name}" if name in (*negatable, "resume") else flag(name)
        metavar = "FILE" if kind == FilePath else {int: "N", float: "X"}[kind] if limits else None
        option = typer.Option(names, help=help_text, metavar=metavar, case_sensitive=False, show_default=False)
        kind = str if str in get_args(kind) else kind  # what else Python callers may give, a flag spells out
        options[name] = Annotated[kind | None, option], None  # type: ignore[valid-type]
    return options  # type: ignore[return-value]


def with_options(options: Mapping[str, tuple[Any, Any]]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command that takes **options a flag for each name, from its annotation and default."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        *parameters, _ = inspect.signature(command).parameters.values()
        for name, (annotation, default) in options.items():
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
            )
            command.__annotations__[name] = annotation
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return command

    return decorate


@contextmanager
def reporting_interruption() -> Iterator[None]:
    try:
        yield
    except Interrupted as interruption:
        print(interruption, file=sys.stderr)
        raise typer.Exit(128 + interruption.signal_number) from None


@contextmanager
def printing_warnings() -> Iterator[None]:
    """Each as one plain line."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
        yield


def _plain(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 10_000 else f"{round(value, 2):g}"
    return " ".join(f"{item:.4g}" for item in value) if isinstance(value, tuple) else str(value)


def report(results: Mapping[str, Any], as_json: bool, file: IO[str] | None = None) -> None:
    if as_json:
        print(json.dumps(results, ensure_ascii=False))
    else:
        width = max(map(len, results))
        for name, value in results.items():
            print(
                f"{name.replace('_', ' '):{width}}  {f'{value:.2%}' if name.endswith('oov_rate') else _plain(value)}",
                file=file,
            )
