"""Sequences given as Python objects."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from manystream.crf.data.block import Block
from manystream.crf.data.items import Items, items_of
from manystream.kernels.sparse import Rows, starts_of
from manystream.kernels.strings.lexicon import Lexicon
from manystream.runtime.errors import DataError

_BLOCK_TOKENS = 1 << 16


def length_of(sequence: Any) -> int:
    return sequence.length if isinstance(sequence, Items) else len(sequence)


def rows_of(sequence: Any, place: str, columns: int | None = None) -> list[Sequence[str]]:
    """Each token as its columns. A string alone is one column."""
    rows = [(token,) if isinstance(token, str) else token for token in sequence]
    for index, row in enumerate(rows):
        if not isinstance(row, tuple | list | np.ndarray) or not all(isinstance(c, str) and "\0" not in c for c in row):
            raise DataError(
                f"{place}[{index}]: a token is {str(row)[:60]}; a model with templates takes a string, or a tuple with "
                "a string for each column, and no NUL character"
            )
        columns = len(row) if columns is None else columns
        if len(row) != columns:
            raise DataError(f"{place}[{index}]: {len(row)} columns, but {columns} elsewhere; give each token the same")
    return rows


def checked_labels(labels: Any, length: int, place: str) -> list[str]:
    found = list(labels) if isinstance(labels, Iterable) else []
    if len(found) != length:
        raise DataError(f"{place}: {len(found)} labels for {length} tokens; give one for each")
    for index, label in enumerate(found):
        if not isinstance(label, str) or "\0" in label:
            raise DataError(f"{place}[{index}]: a label is {label!r}; give a string, with no NUL character")
    return found


class MemorySource:
    """`attributes` says whether tokens are attributes or columns. If None, only strings and tuples are columns."""

    name, format = "data", "Python objects"
    is_live = False

    def __init__(self, data: Iterable[Any], labels: Iterable[Any] | None, attributes: bool | None) -> None:
        self._data, self._labels = list(data), None if labels is None else list(labels)
        for index, sequence in enumerate(self._data):
            if isinstance(sequence, Mapping) or not isinstance(sequence, Iterable):
                raise DataError(f"data[{index}]: not a sequence of tokens; give a list of sequences")
            if not isinstance(sequence, str | list | tuple | np.ndarray):
                self._data[index] = list(sequence)
        self.lengths = list(map(length_of, self._data))
        if self._labels is not None and len(self._labels) != len(self._data):
            raise DataError(f"{len(self._data)} sequences but {len(self._labels)} lists of labels; give one for each")
        first = next((sequence for sequence, length in zip(self._data, self.lengths, strict=True) if length), [""])
        is_columns = not isinstance(first, Items) and isinstance(first[0], str | tuple)
        self.has_attributes = not is_columns if attributes is None else attributes
        self._words, self._columns = Lexicon(), None

    def blocks(self, names: Lexicon, add: bool, labelled: bool) -> Iterator[Block]:
        if labelled and self._labels is None:
            raise DataError("data: sequences given in Python need their labels; pass a list of them for each")
        indices, tokens = [], 0
        for index, length in enumerate(self.lengths):
            if self._labels is not None:
                self._labels[index] = checked_labels(self._labels[index], length, f"labels[{index}]")
            indices += [index] * (length > 0)
            if (tokens := tokens + length) >= _BLOCK_TOKENS or (indices and index == len(self.lengths) - 1):
                yield self._block(indices, names, add)
                indices, tokens = [], 0

    def _block(self, indices: list[int], names: Lexicon, add: bool) -> Block:
        starts, tokens = starts_of([self.lengths[index] for index in indices]), None

        def place(token: int) -> str:
            sequence = np.searchsorted(starts, token, "right") - 1
            return f"labels[{indices[sequence]}][{token - starts[sequence]}]"

        if self.has_attributes:
            parts = [items_of(self._data[index], f"data[{index}]") for index in indices]
            ids = names.ids_in(b"".join(part.text for part in parts), add)
            values = (None if part.values is None else np.asarray(part.values) for part in parts)
            rows = [Rows(np.asarray(p.starts), ids[: p.starts[-1]], v) for p, v in zip(parts, values, strict=True)]
            tokens, cells = Rows.joined(rows)._replace(ids=ids).without_negatives(), np.zeros((starts[-1], 0), np.int32)
        else:
            fields: list[str] = []
            for index in indices:
                columns = rows_of(self._data[index], f"data[{index}]", self._columns)
                self._columns = len(columns[0])  # type: ignore[assignment]
                fields += chain.from_iterable(columns)
            cells = self._words.ids(fields, add=True).reshape(starts[-1], -1)
        if self._labels is None:
            return Block(self.name, starts, self._words, cells, None, place, tokens)
        labels = self._words.ids(chain.from_iterable(self._labels[index] for index in indices), add=True)
        return Block(self.name, starts, self._words, np.column_stack([cells, labels]), cells.shape[1], place, tokens)
