"""Kernel rows, kept in pieces of one class each: every problem with that class can use them."""

import numpy as np

from manystream.kernels import Array
from manystream.kernels.gram import Sums
from manystream.svm.gram import GivenGram, Gram, launch


class RowCache:
    """The rows against one class's `columns`. The one that was used longest ago gives way."""

    def __init__(self, gram: Gram | GivenGram, columns: np.ndarray, capacity: int) -> None:
        self._gram, self._columns, self._device = gram, columns[None], gram.device
        self._rows = gram.device.zeros((capacity, len(columns)), gram.dtype)
        self._owners, self._used, self._clock = np.full(capacity, -1), np.zeros(capacity, int), 0

    def _slots(self, points: np.ndarray) -> np.ndarray:
        places = np.zeros(max(points.max(), self._owners.max()) + 2, np.int32)  # empty slots write to the last
        places[self._owners] = np.arange(len(self._owners))
        return np.where(self._owners[places[points]] == points, places[points], np.int32(-1))

    def add(self, points: np.ndarray, weights: np.ndarray, offsets: np.ndarray, target: Array) -> None:
        """target[offset:] += weight · the point's row, for each. Equal offsets are together."""
        wanted, places = np.unique(points, return_inverse=True)
        slots, capacity = self._slots(wanted), len(self._owners)
        order = (slots < 0).argsort(kind="stable")  # those at hand go first, before they can be dropped
        for first in range(0, len(wanted), capacity):
            own, self._clock = order[first : first + capacity], self._clock + 1
            self._used[slots[own[slots[own] >= 0]]] = self._clock
            if len(missing := own[slots[own] < 0]):
                slots[missing] = free = self._used.argsort(kind="stable")[: len(missing)].astype(np.int32)
                self._owners[free], self._used[free] = wanted[missing], self._clock
                self._gram.fill(wanted[missing][None], self._columns, self._rows, free)
            now = np.flatnonzero(np.isin(places, own, kind="table")) if len(wanted) > capacity else slice(None)
            starts = np.flatnonzero(np.diff(offsets[now], prepend=-1, append=-1))
            sums = self._device.put(Sums(starts, slots[places[now]], weights[now], offsets[now][starts[:-1]]))
            work = 30 * starts[-1] * self._rows.shape[1]
            launch(self._device, work, self._device.gram.add_rows, self._rows, sums, target)
