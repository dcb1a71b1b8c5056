"""The arguments with which the commands of `manystream lm` read text."""

from pathlib import Path
from typing import Annotated

import typer

from manystream.runtime.options import flag

TextFiles = Annotated[
    list[str],
    typer.Argument(
        help="Text files, which may be compressed: prose, or one sentence a line. - is standard input.", metavar="TEXT"
    ),
]
TEXT_OPTIONS = ("normalize", "language", "unit", "tokenizer", "min_count", "max_vocab", "vocab")
TEXT_HEADING = {"Text and vocabulary": [*map(flag, TEXT_OPTIONS), "--encoding"]}


def as_paths(names: list[str]) -> list[Path]:
    """Return the names as paths, since the library would take strings for sentences."""
    return [Path(name) for name in names]
