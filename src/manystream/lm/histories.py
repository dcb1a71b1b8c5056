"""The one way to step a model: a pool of its states, which searches, lattices and the public `State` all use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import repeat

import numpy as np

from manystream.lm.text.corpus import Spelled
from manystream.lm.text.vocabulary import UNSEEN_CODE

START = 0  # the slot of the start of a sentence
POOL_SLOTS = 1 << 15
Charge = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from codes and their losses to the losses that count


def with_room(array: np.ndarray, rows: int) -> np.ndarray:
    """The array, or a longer copy if it has fewer rows. Doubling keeps the copying linear."""
    if len(array) >= rows:
        return array
    longer = np.empty((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


class States(ABC):
    """The arrays in which one kind of model keeps a state for each slot. `START` is filled from the beginning."""

    @abstractmethod
    def reserve(self, slots: int) -> None:
        """Make room for this many slots."""

    @abstractmethod
    def advance(self, parents: np.ndarray, codes: np.ndarray, slots: np.ndarray) -> None:
        """Fill each slot with the state that its parent reaches by reading its code."""

    @abstractmethod
    def losses(self, slots: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the loss of each code in its state, in nats."""

    @abstractmethod
    def all_losses(self, slots: np.ndarray) -> np.ndarray:
        """Return the loss of every word in each state."""

    @abstractmethod
    def export(self, slots: np.ndarray) -> list[np.ndarray]:
        """Return the states as arrays in main memory, with a row for each slot."""

    @abstractmethod
    def restore(self, slots: np.ndarray, arrays: Iterator[np.ndarray]) -> None:
        """Fill the slots from as many arrays as `export` gives."""


def _keys(parents: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return parents.astype(np.int64) << 32 | codes - UNSEEN_CODE


class Histories:
    """A history is named by its slot. Equal histories share one, and none is computed before it is asked about.

    A search calls `keep` whenever the pool `is_crowded`. The pool then grows only if its live histories need that.
    """

    def __init__(self, states: States) -> None:
        self._states, self._children = states, dict[int, int]()
        self._parents, self._codes = np.zeros(POOL_SLOTS, np.int32), np.zeros(POOL_SLOTS, np.int32)
        self._is_waiting = np.zeros(POOL_SLOTS, bool)  # its state is not computed yet
        self._all_but_start = self._free = np.arange(1, POOL_SLOTS, dtype=np.int32)
        self._kept = 1
        states.reserve(POOL_SLOTS)

    @property
    def capacity(self) -> int:
        return len(self._parents)

    @property
    def is_crowded(self) -> bool:
        return self.capacity - len(self._free) > max(POOL_SLOTS // 2, 2 * self._kept)

    def reset(self) -> None:
        """Release every history but the empty one."""
        self._children, self._free, self._kept = {}, self._all_but_start, 1

    def keep(self, live: np.ndarray) -> None:
        """Release every history but these."""
        live = np.union1d(live, [START]).astype(np.int32)
        self._compute(live)
        is_live = np.zeros(self.capacity, bool)
        is_live[live] = True
        self._children = {key: slot for key, slot in self._children.items() if is_live[slot] and is_live[key >> 32]}
        self._free, self._kept = np.flatnonzero(~is_live).astype(np.int32), len(live)

    def _take(self, count: int) -> np.ndarray:
        if count > len(self._free):
            old, needed = self.capacity, self.capacity + count
            self._parents, self._codes = with_room(self._parents, needed), with_room(self._codes, needed)
            self._is_waiting = with_room(self._is_waiting, needed)
            self._all_but_start = np.arange(1, self.capacity, dtype=np.int32)
            self._free = np.append(self._free, self._all_but_start[old - 1 :])
            self._states.reserve(self.capacity)
        slots, self._free = self._free[:count], self._free[count:]
        return slots

    def _compute(self, slots: np.ndarray) -> None:
        generations = []
        while len(slots := slots[self._is_waiting[slots]]):
            generations.append(slots := np.unique(slots))
            slots = self._parents[slots]
        for generation in reversed(generations):
            if len(due := generation[self._is_waiting[generation]]):
                self._states.advance(self._parents[due], self._codes[due], due)
                self._is_waiting[due] = False

    def extend(self, histories: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the history that each becomes by reading its code."""
        keys = _keys(histories, codes)
        children = np.fromiter(map(self._children.get, keys.tolist(), repeat(-1)), np.int32, len(keys))
        if len(new := np.flatnonzero(children < 0)):
            distinct, firsts, inverse = np.unique(keys[new], return_index=True, return_inverse=True)
            slots = self._take(len(distinct))
            self._parents[slots], self._codes[slots] = histories[new[firsts]], codes[new[firsts]]
            self._is_waiting[slots] = True
            self._children.update(zip(distinct.tolist(), slots.tolist(), strict=True))
            children[new] = slots[inverse]
        return children

    def losses(self, histories: np.ndarray, codes: np.ndarray) -> np.ndarray:
        self._compute(histories)
        return self._states.losses(histories, codes)

    def all_losses(self, histories: np.ndarray) -> np.ndarray:
        self._compute(histories)
        return self._states.all_losses(histories)

    def after_words(self, histories: np.ndarray, words: Spelled) -> np.ndarray:
        """Return the history that each becomes by reading its word, of any number of tokens."""
        histories = histories.copy()
        for place in range(words.lengths.max(initial=0)):
            rows = np.flatnonzero(words.lengths > place)
            histories[rows] = self.extend(histories[rows], words.codes[words.starts[rows] + place])
        return histories

    def word_losses(self, histories: np.ndarray, words: Spelled, charge: Charge) -> np.ndarray:
        """Return the loss of each word, of any number of tokens, after its history. All are scored in one batch."""
        rows, asked = np.flatnonzero(words.lengths), list[tuple[np.ndarray, ...]]()
        histories = histories[rows]
        while len(rows):
            codes = words.codes[words.starts[rows] + len(asked)]
            asked.append((rows, histories, codes))
            has_more = words.lengths[rows] > len(asked)
            rows = rows[has_more]
            histories = self.extend(histories[has_more], codes[has_more]) if len(rows) else rows
        if not asked:
            return np.zeros(len(words.lengths))
        rows, histories, codes = map(np.concatenate, zip(*asked, strict=True))
        return np.bincount(rows, charge(codes, self.losses(histories, codes)), len(words.lengths))

    def export(self, histories: np.ndarray) -> list[np.ndarray]:
        self._compute(histories)
        return self._states.export(histories)

    def restore(self, arrays: list[np.ndarray]) -> np.ndarray:
        """Return new histories with the states that `export` gave."""
        slots = self._take(len(arrays[0]))
        self._is_waiting[slots] = False
        self._states.restore(slots, iter(arrays))
        return slots
