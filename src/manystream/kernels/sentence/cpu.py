"""One kernel call for a whole sequence. Its latency matters, so a call allocates nothing and checks no argument."""

import threading
from array import array
from typing import NamedTuple

import numpy as np

from manystream.kernels import Bytes, Floats, Int64s, Ints, padded
from manystream.kernels.chain.cpu import best_path
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import empty
from manystream.kernels.sparse import Rows, Table
from manystream.kernels.sparse.cpu import gather_rows, value_at
from manystream.kernels.strings.lexicon import Lexicon, find_next

_INITIAL_TOKENS = 64
_INITIAL_ENTRIES = 4096
_WORDS_PER_SEQUENCE = 4  # the arguments of `_tag` that change from call to call


class _Model(NamedTuple):
    names: Int64s  # a lexicon's header
    table: Table
    weights: Floats
    transitions: Floats


class _Buffers(NamedTuple):
    known: Rows  # the attributes that the model has
    slots: Ints  # zeros, because there is one transition matrix
    scores: Floats
    path: Ints


@Kernel
def _tag(
    part: int, parts: int, length: int, text: Bytes, starts: Int64s, values: Floats, model: _Model, buffers: _Buffers
) -> None:
    known = buffers.known
    known.starts[0] = 0
    position = 0
    count = 0
    for token in range(length):
        for entry in range(starts[token], starts[token + 1]):
            attribute, position = find_next(model.names, text, position, False)
            known.ids[count] = attribute
            known.values[count] = value_at(values, entry)
            count += attribute >= 0  # no branch: the next name overwrites an unknown one
        known.starts[token + 1] = count
    gather_rows(0, length, known, model.table, model.weights, buffers.scores)
    best_path(length, model.table.labels, buffers.slots, buffers.scores, model.transitions, buffers.path)


class PathFinder(threading.local):
    """Finds the best path of one sequence at a time. Each thread has its own buffers, and keeps their addresses."""

    def __init__(self, names: Lexicon, table: Table, weights: np.ndarray, transitions: np.ndarray) -> None:
        self._names = names  # keeps alive the arrays that the header points to
        self._model = _Model(names.header, table, weights, transitions)
        self._reserve(_INITIAL_TOKENS, _INITIAL_ENTRIES)

    def _reserve(self, tokens: int, entries: int) -> None:
        self._max_tokens = tokens
        self._max_entries = entries
        self._path = np.empty(tokens, np.int32)
        known = Rows(np.empty(tokens + 1, np.int64), np.empty(entries, np.int32), np.empty(entries, np.float32))
        scores = empty((tokens, padded(self._model.table.labels)))
        self._buffers = _Buffers(known, np.zeros(tokens, np.int32), scores, self._path)
        self._fixed_words = _tag.encode(0, None, None, None, self._model, self._buffers)[_WORDS_PER_SEQUENCE:]

    def __call__(self, text: bytes, starts: array, values: array | None) -> list[int]:
        length = len(starts) - 1
        if length > self._max_tokens or starts[-1] > self._max_entries:
            self._reserve(max(self._max_tokens, 2 * length), max(self._max_entries, 2 * starts[-1]))
        values_address = values.buffer_info()[0] if values else 0
        _tag.entry(0, 1, length, text, starts.buffer_info()[0], values_address, *self._fixed_words)
        return self._path[:length].tolist()
