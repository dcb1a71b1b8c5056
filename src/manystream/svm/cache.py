"""A cache of the kernel matrix's rows.

Rows are cut into pieces of one class's columns each, so that all the problems with that class share them.
"""

import numpy as np

from manystream.kernels import Array
from manystream.kernels.gram import Sums
from manystream.svm.gram import Gram, PrecomputedGram, parallel_if_large

_WORK_PER_ADDED_VALUE = 30  # in multiplications of a matrix product that take as long


class RowCache:
    """Holds up to `capacity` rows of kernel values against `columns`, and evicts the least recently used."""

    def __init__(self, gram: Gram | PrecomputedGram, columns: np.ndarray, capacity: int) -> None:
        self._gram = gram
        self._device = gram.device
        self._columns = columns[None]
        self._capacity = capacity
        self._rows = gram.device.zeros((capacity, len(columns)), gram.dtype)
        self._sample_in_slot = np.full(capacity, -1)
        self._last_used = np.zeros(capacity, int)
        self._clock = 0

    def add_rows(self, samples: np.ndarray, weights: np.ndarray, offsets: np.ndarray, target: Array) -> None:
        """For each term t, add weights[t] times the row of samples[t] to the target, from offsets[t] on.

        Terms with the same offset must be next to each other.
        """
        needed, needed_index = np.unique(samples, return_inverse=True)
        slots = self._find_slots(needed)
        order = (slots < 0).argsort(kind="stable")  # cached rows go first, before they can be evicted
        for first in range(0, len(needed), self._capacity):
            group = order[first : first + self._capacity]
            slots[group] = self._load(needed[group], slots[group])
            terms: np.ndarray | slice = slice(None)
            if len(needed) > self._capacity:
                terms = np.flatnonzero(np.isin(needed_index, group, kind="table"))
            self._add_cached(slots[needed_index[terms]], weights[terms], offsets[terms], target)

    def _find_slots(self, samples: np.ndarray) -> np.ndarray:
        """Return the slot of each sample's row, or −1 if it is not cached."""
        size = max(samples.max(), self._sample_in_slot.max()) + 2  # the last entry takes the empty slots' −1
        slot_of_sample = np.zeros(size, np.int32)
        slot_of_sample[self._sample_in_slot] = np.arange(self._capacity)
        slots = slot_of_sample[samples]
        return np.where(self._sample_in_slot[slots] == samples, slots, np.int32(-1))

    def _load(self, samples: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """Mark the samples' rows as used, compute those whose slot is −1, and return the completed `slots`."""
        self._clock += 1
        is_missing = slots < 0
        self._last_used[slots[~is_missing]] = self._clock
        missing = samples[is_missing]
        if len(missing):
            evicted = self._last_used.argsort(kind="stable")[: len(missing)].astype(np.int32)
            slots[is_missing] = evicted
            self._sample_in_slot[evicted] = missing
            self._last_used[evicted] = self._clock
            self._gram.fill(missing[None], self._columns, self._rows, evicted)
        return slots

    def _add_cached(self, slots: np.ndarray, weights: np.ndarray, offsets: np.ndarray, target: Array) -> None:
        starts = np.flatnonzero(np.diff(offsets, prepend=-1, append=-1))
        sums = self._device.put(Sums(starts, slots, weights, offsets[starts[:-1]]))
        work = _WORK_PER_ADDED_VALUE * len(slots) * self._rows.shape[1]
        with parallel_if_large(self._device, work):
            self._device.gram.add_rows(self._rows, sums, target)
