import os
from collections.abc import Collection, Iterable
from typing import Any, TypeAlias, get_args

from manystream.crf.data.block import Block, joined
from manystream.crf.data.files import FileSource
from manystream.crf.data.headings import without_headings
from manystream.crf.data.memory import MemorySource
from manystream.crf.options import Format
from manystream.kernels.strings.lexicon import Lexicon
from manystream.runtime.errors import DataError, InputError, OptionError, require_choice
from manystream.runtime.files import FilePath

Data: TypeAlias = FilePath | Iterable[Any]
Source: TypeAlias = FileSource | MemorySource


def open_source(
    data: Data, labels: Iterable[Any] | None, form: str, encoding: str, label_column: str, attributes: bool | None,
    as_it_arrives: bool = False,
) -> Source:  # fmt: skip
    if not isinstance(data, str | os.PathLike):
        return MemorySource(data, labels, attributes)
    require_choice("--format", form, get_args(Format))
    if labels is not None:
        raise OptionError("a file holds its own labels; pass labels only with sequences given in Python")
    source = FileSource(data, form, encoding, label_column, attributes, as_it_arrives)
    if attributes is not None and source.has_attributes != attributes:
        needed = "attributes" if attributes else "columns, for its templates"
        raise OptionError(f"--format {form} does not suit the model, which takes {needed}; leave it out")
    return source


def read_labelled(source: Source, names: Lexicon, add: bool, known_labels: Collection[str]) -> Block:
    """Read all the sequences. A line with one of `known_labels` is never taken for a heading."""
    blocks = list(source.blocks(names, add, labelled=True))
    if not blocks and isinstance(source, MemorySource):
        raise DataError("data: holds no tokens; give at least one sequence that is not empty")
    if not blocks:
        raise InputError(
            f"{source.name}, line 1: holds no tokens; give a token a line, and a blank line between sequences"
        )
    whole = joined(blocks)
    if whole.tokens is None and whole.cells.shape[1] < 2:
        raise InputError(
            f"{whole.place(0)}: only one column; give the token and then its label, separated by a space or a tab"
        )
    if isinstance(source, FileSource) and source.may_have_heading:
        return without_headings(whole, known_labels)
    return whole
