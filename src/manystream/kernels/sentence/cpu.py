import threading
from array import array

import numpy as np

from manystream.kernels import Bytes, Floats, Int64s, Ints, padded
from manystream.kernels.chain.cpu import best_path
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import empty
from manystream.kernels.sparse import Table
from manystream.kernels.sparse.cpu import gather_rows, value_at
from manystream.kernels.strings.lexicon import Lexicon, find_next


@Kernel
def _tag(
    part: int, parts: int, length: int, text: Bytes, starts: Int64s, values: Floats, names: Int64s, labels: int,
    full: int, pair_starts: Int64s, pair_labels: Ints, weights: Floats, transitions: Floats, slots: Ints,
    known_starts: Int64s, ids: Ints, known_values: Floats, scores: Floats, path: Ints,
) -> None:  # fmt: skip
    at = known = known_starts[0] = 0
    for token in range(length):
        for entry in range(starts[token], starts[token + 1]):
            ids[known], at = find_next(names, text, at, False)
            known_values[known] = value_at(values, entry)
            known += ids[known] >= 0
        known_starts[token + 1] = known
    gather_rows(0, length, known_starts, ids, known_values, labels, 1, full, pair_starts, pair_labels, weights, scores)
    best_path(length, labels, slots, scores, transitions, path)


class PathFinder(threading.local):
    """Each thread has its own room, with the addresses worked out beforehand."""

    def __init__(self, names: Lexicon, table: Table, weights: np.ndarray, transitions: np.ndarray) -> None:
        self._names, self._model = names, (table.labels, *table[2:], weights, transitions)
        self._reserve(64, 4096)

    def _reserve(self, tokens: int, entries: int) -> None:
        self._tokens, self._entries, self._path = tokens, entries, np.empty(tokens, np.int32)
        self._room = np.zeros(tokens, np.int32), np.empty(tokens + 1, np.int64), np.empty(entries, np.int32)
        self._scores = np.empty(entries, np.float32), empty((tokens, padded(self._model[0])))
        arguments = 0, None, None, None, self._names.header, *self._model, *self._room, *self._scores, self._path
        self._words = _tag.encode(*arguments)[4:]

    def __call__(self, text: bytes, starts: array, values: array | None) -> list[int]:
        """Token t has the names, each ending in NUL, from starts[t] up to starts[t + 1]."""
        length = len(starts) - 1
        if length > self._tokens or starts[-1] > self._entries:
            self._reserve(max(self._tokens, 2 * length), max(self._entries, 2 * starts[-1]))
        _tag.entry(0, 1, length, text, starts.buffer_info()[0], values.buffer_info()[0] if values else 0, *self._words)
        return self._path[:length].tolist()
