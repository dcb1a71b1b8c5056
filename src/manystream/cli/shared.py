"""Flags and output that the commands have in common."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import typer

Device = Annotated[
    Literal["auto", "cpu", "cuda"],
    typer.Option(help="auto takes a GPU if there is one.", case_sensitive=False),
]
Threads = Annotated[int | None, typer.Option(help="CPU threads. Default: the cores, up to 16.", min=1)]
Encoding = Annotated[str, typer.Option(help="Encoding of the text, such as gb18030.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Model = Annotated[str, typer.Argument(help="A model file.", metavar="MODEL")]


def command_group(help_text: str) -> typer.Typer:
    return typer.Typer(
        help=help_text,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )


def _plain(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 10_000 else f"{round(value, 2):g}"
    return str(value)


def report(results: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(results, ensure_ascii=False))
    else:
        width = max(map(len, results))
        for name, value in results.items():
            print(f"{name.replace('_', ' '):{width}}  {_plain(value)}")
