"""Vectors for frequent n-grams, which are added to the hidden units on their way to the output layer.

They hold what follows each n-gram, for the price of a look-up, so the recurrent layers need not learn it by heart. The
hidden units are cut into slices, and each slice gets the vector of the n-gram of one order that ends the history.
"""

from typing import Any

import numpy as np

from manystream.kernels import Array
from manystream.kernels.ngram_keys import SLICES
from manystream.kernels.ngram_keys.cpu import rows_of
from manystream.kernels.rows import Table
from manystream.lm.rnn.weights import DeviceWeights

FIELD = "ngram_rows"  # of a feed


class NgramVectors:
    """A network's table of n-gram vectors. A history is a row of word ids, with the latest word first."""

    def __init__(self, weights: DeviceWeights) -> None:
        self._device = weights.device
        self._vectors = weights.arrays["ngrams.vectors"]
        self._index = weights.vocabulary.ngram_index
        self._units = slice(SLICES * weights.config.ngram_width)  # any beyond these get nothing

    def fields(self, tokens: int) -> dict[str, int]:
        """Return the integer field that `fill` needs in a feed, and its size."""
        return {FIELD: tokens * SLICES}

    def rows_of(self, histories: np.ndarray) -> np.ndarray:
        """Return each history's rows of the table, as [histories, slices], with −1 for an n-gram that has none."""
        return rows_of(histories, self._index)

    def fill(self, rows: Any, history: np.ndarray) -> None:
        """Fill a feed's rows, from histories of [steps, tokens, words]."""
        rows[FIELD] = self.rows_of(history.reshape(-1, history.shape[-1])).reshape(len(history), -1)

    def add(self, hidden: Array, table_rows: Array) -> None:
        """Add the vectors to the hidden units."""
        vectors = self._device.empty(len(table_rows), self._vectors.shape[1])
        self._device.rows.take(self._vectors, table_rows, vectors)
        self._device.exchange.copy(vectors.reshape(len(hidden), -1), hidden[:, self._units], accumulate=True)

    def update(self, squares: Array, table_rows: Array, d_hidden: Array, rate: Array, scale: Array) -> None:
        """Take an Adagrad step on the vectors that `add` used. `d_hidden` is left as it is."""
        d_vectors = self._device.empty(len(table_rows), self._vectors.shape[1])
        self._device.exchange.copy(d_hidden[:, self._units], d_vectors.reshape(len(d_hidden), -1))
        self._device.rows.update(Table(self._vectors, squares), table_rows, d_vectors, None, rate, scale)
