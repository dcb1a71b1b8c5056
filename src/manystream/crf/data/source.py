"""Open a file or Python objects as a source of blocks."""

import os
from collections.abc import Collection, Iterable
from typing import Any, TypeAlias, get_args

from manystream.crf.data.block import Block, join_blocks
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
    data: Data, labels: Iterable[Any] | None, format: str, encoding: str, label_column: str, attributes: bool | None,
    as_it_arrives: bool = False, has_task: bool = False,
) -> Source:  # fmt: skip
    """Return the source for a path, or for sequences and their `labels`. `FileSource` explains the other arguments."""
    if not isinstance(data, str | os.PathLike):
        return MemorySource(data, labels, attributes)
    require_choice("--format", format, get_args(Format))
    if labels is not None:
        raise OptionError("a file holds its own labels; pass labels only with sequences given in Python")
    source = FileSource(data, format, encoding, label_column, attributes, as_it_arrives, has_task)
    if attributes is not None and (source.has_attributes != attributes or source.is_corpus):
        needed = "attributes" if attributes else "columns, for its templates"
        raise OptionError(f"--format {format} does not suit the model, which takes {needed}; leave it out")
    return source


def read_labelled(source: Source, names: Lexicon, add: bool, known_labels: Collection[str]) -> Block:
    """Read all the sequences into one block. A line with one of `known_labels` is never taken for a heading."""
    blocks = list(source.blocks(names, add, labelled=True))
    if not blocks and isinstance(source, MemorySource):
        raise DataError("data: holds no tokens; give at least one sequence that is not empty")
    if not blocks:
        raise InputError(
            f"{source.name}, line 1: holds no tokens; give one token on each line, and a blank line between sequences"
        )
    block = join_blocks(blocks)
    if block.tokens is None and block.cells.shape[1] < 2:
        raise InputError(
            f"{block.locate(0)}: only one column; give the token and then its label, separated by a space or a tab"
        )
    if isinstance(source, FileSource) and source.may_have_heading:
        return without_headings(block, known_labels)
    return block
