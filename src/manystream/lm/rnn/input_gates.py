"""The first layer's product x · W_in, kept for the words that have been read lately.

With fixed weights it depends on the word alone, and it is half of a layer's arithmetic. Most tokens are frequent words.
"""

from contextlib import nullcontext

import numpy as np

from manystream.kernels.devices import Loop
from manystream.kernels.feed import Feed
from manystream.lm.rnn.linear import Linear
from manystream.lm.rnn.weights import DeviceWeights

CAPACITY = 1 << 14  # words. The table's memory is touched only as it fills
_FEWEST_WORDS_FOR_THREADS = 64
_MISSING = -2
_NO_WORD = -1  # its product is zero, which is also what a look-up of this row gives


class InputGates:
    """A table of products, whose rows stand in for the ids of words. It is only for a CPU."""

    def __init__(self, weights: DeviceWeights) -> None:
        self._weights = weights
        self._matrix = Linear(weights.device, weights.arrays["layers.0.input"])
        self._matrix.pack()
        word_count = len(weights.arrays["embedding"])
        self.table = weights.device.empty(min(word_count, CAPACITY), self._matrix.weights.shape[1])
        self._row_of = np.empty(word_count + 1, np.int32)
        self._clear()

    @classmethod
    def suiting(cls, weights: DeviceWeights) -> "InputGates | None":
        """Return a table for these weights, or None if they would gain nothing from one."""
        is_whole = weights.layer_class is None
        return (
            cls(weights) if weights.device.kind == "cpu" and is_whole and weights.config.has_input_matrix(0) else None
        )

    def _clear(self) -> None:
        self._row_of[:] = _MISSING
        self._row_of[_NO_WORD] = _NO_WORD
        self._used = 0

    def rows_of(self, ids: np.ndarray) -> np.ndarray:
        """Return the row of each id. They hold until the next call. There may be `CAPACITY` different ids at most."""
        ids = np.maximum(ids, _NO_WORD)
        rows = self._row_of.take(ids)
        if rows.min() > _MISSING:
            return rows
        new_ids = self._distinct(ids[rows == _MISSING])
        if self._used + len(new_ids) > len(self.table):
            self._clear()
            new_ids = self._distinct(ids)
        self._add(new_ids.astype(np.int32))
        return self._row_of.take(ids)

    def _add(self, ids: np.ndarray) -> None:
        device = self._weights.device
        rows = slice(self._used, self._used + len(ids))
        vectors = device.empty(len(ids), self._weights.width)
        with device.parallel() if len(ids) > _FEWEST_WORDS_FOR_THREADS else nullcontext():
            self._weights.look_up(ids, vectors)
            self._matrix.forward(vectors, self.table[rows])
        self._row_of[ids] = np.arange(rows.start, rows.stop)
        self._used = rows.stop

    def run(self, loop: Loop, rows: np.ndarray) -> np.ndarray:
        """Run a loop on a feed's rows, with rows of the table in place of their inputs, and return its results."""
        inputs = rows["inputs"]
        if inputs.size > len(self.table) and len(rows) > 1 and len(self._distinct(inputs)) > len(self.table):
            return np.concatenate([self.run(loop, half) for half in np.array_split(rows, 2)])
        inputs[...] = self.rows_of(inputs)
        return loop(Feed.as_matrix(rows))

    def _distinct(self, ids: np.ndarray) -> np.ndarray:
        """Return the ids that stand for words, each once. This is quicker than sorting them."""
        is_present = np.zeros(len(self._row_of), bool)
        is_present[np.maximum(ids, _NO_WORD)] = True
        return np.flatnonzero(is_present[:_NO_WORD])
