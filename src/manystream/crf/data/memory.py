"""Read sequences that are given as Python objects."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from manystream.crf.data.block import Block
from manystream.crf.data.items import Items, items_of
from manystream.kernels.sparse import Rows, starts_of
from manystream.kernels.strings.lexicon import Lexicon
from manystream.runtime.errors import DataError
from manystream.runtime.wording import counted

_BLOCK_TOKENS = 1 << 16


def _length_of(sequence: Any) -> int:
    return sequence.length if isinstance(sequence, Items) else len(sequence)


def _checked_rows(sequence: Any, location: str, columns: int | None) -> list[Sequence[str]]:
    """Return each token as its columns, of which all must have the same number. A string alone is one column."""
    rows = [(token,) if isinstance(token, str) else token for token in sequence]
    for index, row in enumerate(rows):
        is_row = isinstance(row, tuple | list | np.ndarray)
        if not is_row or not all(isinstance(word, str) and "\0" not in word for word in row):
            raise DataError(
                f"{location}[{index}]: a token is {str(row)[:60]}; a model with templates takes a string, or a tuple "
                "with a string for each column, and no NUL character"
            )
        if columns is None:
            columns = len(row)
        if len(row) != columns:
            raise DataError(
                f"{location}[{index}]: the number of columns is {len(row)} here and {columns} elsewhere; give each "
                "token the same columns"
            )
    return rows


def checked_labels(labels: Any, length: int, location: str) -> list[str]:
    """Return the labels of a sequence of `length` tokens as a list. Messages call them `location`."""
    checked = list(labels) if isinstance(labels, Iterable) else []
    if len(checked) != length:
        raise DataError(
            f"{location}: {counted(len(checked), 'label')} for {counted(length, 'token')}; give one for each"
        )
    for index, label in enumerate(checked):
        if not isinstance(label, str) or "\0" in label:
            raise DataError(f"{location}[{index}]: a label is {label!r}; give a string, with no NUL character")
    return checked


class MemorySource:
    """Sequences in Python, which are read one block at a time like a `FileSource`.

    `attributes` says whether the tokens are attributes or columns. If it is None, strings and tuples are taken for
    columns, and anything else for attributes.
    """

    name = "data"
    format = "Python objects"
    is_live = False

    def __init__(self, data: Iterable[Any], labels: Iterable[Any] | None, attributes: bool | None) -> None:
        self._data = list(data)
        self._labels = None if labels is None else list(labels)
        for index, sequence in enumerate(self._data):
            if isinstance(sequence, Mapping) or not isinstance(sequence, Iterable):
                raise DataError(f"data[{index}]: not a sequence of tokens; give a list of sequences")
            if not isinstance(sequence, str | list | tuple | np.ndarray):
                self._data[index] = list(sequence)
        self.lengths = list(map(_length_of, self._data))
        if self._labels is not None and len(self._labels) != len(self._data):
            raise DataError(
                f"{counted(len(self._data), 'sequence')} but {counted(len(self._labels), 'list')} of labels; "
                "give one for each"
            )
        self.has_attributes = self._starts_with_attributes() if attributes is None else attributes
        self._words = Lexicon()
        self._columns: int | None = None

    def _starts_with_attributes(self) -> bool:
        for sequence, length in zip(self._data, self.lengths, strict=True):
            if length:
                return isinstance(sequence, Items) or not isinstance(sequence[0], str | tuple)
        return False

    def blocks(self, names: Lexicon, add: bool, labelled: bool) -> Iterator[Block]:
        """Yield blocks of the sequences that are not empty. The arguments are those of `FileSource.blocks`."""
        if labelled and self._labels is None:
            raise DataError("data: sequences given in Python need their labels; pass a list of them for each")
        indices = []
        tokens = 0
        for index, length in enumerate(self.lengths):
            if self._labels is not None:
                self._labels[index] = checked_labels(self._labels[index], length, f"labels[{index}]")
            if length:
                indices.append(index)
                tokens += length
            if tokens >= _BLOCK_TOKENS:
                yield self._block(indices, names, add)
                indices = []
                tokens = 0
        if indices:
            yield self._block(indices, names, add)

    def _attribute_rows(self, indices: list[int], names: Lexicon, add: bool) -> Rows:
        """Return the attributes of each token of these sequences."""
        sequences = [items_of(self._data[index], f"data[{index}]") for index in indices]
        ids = names.ids_in(b"".join(items.text for items in sequences), add)
        parts = []
        for items in sequences:
            values = None if items.values is None else np.asarray(items.values)
            stand_in_ids = ids[: items.starts[-1]]  # only their number matters, because all the ids are joined already
            parts.append(Rows(np.asarray(items.starts), stand_in_ids, values))
        return Rows.joined(parts)._replace(ids=ids).without_negatives()

    def _word_ids(self, indices: list[int]) -> np.ndarray:
        """Return the ids of the columns of each token of these sequences, as one flat array."""
        words: list[str] = []
        for index in indices:
            rows = _checked_rows(self._data[index], f"data[{index}]", self._columns)
            self._columns = len(rows[0])
            words += chain.from_iterable(rows)
        return self._words.ids(words, add=True)

    def _block(self, indices: list[int], names: Lexicon, add: bool) -> Block:
        starts = starts_of([self.lengths[index] for index in indices])

        def locate(token: int) -> str:
            sequence = np.searchsorted(starts, token, "right") - 1
            return f"labels[{indices[sequence]}][{token - starts[sequence]}]"

        if self.has_attributes:
            tokens = self._attribute_rows(indices, names, add)
            cells = np.zeros((starts[-1], 0), np.int32)
        else:
            tokens = None
            cells = self._word_ids(indices).reshape(starts[-1], -1)
        if self._labels is None:
            return Block(self.name, starts, self._words, cells, None, locate, tokens)
        labels = self._words.ids(chain.from_iterable(self._labels[index] for index in indices), add=True)
        return Block(self.name, starts, self._words, np.column_stack([cells, labels]), cells.shape[1], locate, tokens)
