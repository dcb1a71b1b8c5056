"""A pool of a model's states. Searches, lattices and the public `State` all step a model through it.

A *history* is a sequence of tokens from the start of a sentence. It is named by its *slot*, a row of the pool.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import repeat

import numpy as np

from manystream.lm.text.corpus import Spelled
from manystream.lm.text.vocabulary import UNSEEN_CODE
from manystream.runtime.buffers import with_capacity

START = 0  # the slot of the start of a sentence
POOL_SLOTS = 1 << 15  # in a new pool
Charge = Callable[[np.ndarray, np.ndarray], np.ndarray]  # takes codes and their losses, and returns adjusted losses


class States(ABC):
    """The arrays in which one kind of model keeps a state for each slot. `START` is filled from the beginning."""

    @abstractmethod
    def reserve(self, slots: int) -> None:
        """Grow the arrays, if need be, to hold this many slots."""

    @abstractmethod
    def advance(self, parents: np.ndarray, codes: np.ndarray, slots: np.ndarray) -> None:
        """Fill each slot with the state that its parent reaches by reading its code."""

    @abstractmethod
    def losses(self, slots: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the loss of each code in its state, in nats."""

    @abstractmethod
    def all_losses(self, slots: np.ndarray) -> np.ndarray:
        """Return the loss of every word in each state, as an array of [slots, vocabulary]."""

    @abstractmethod
    def export(self, slots: np.ndarray) -> list[np.ndarray]:
        """Return the states as arrays in main memory, with a row for each slot."""

    @abstractmethod
    def restore(self, slots: np.ndarray, arrays: Iterator[np.ndarray]) -> None:
        """Fill the slots from as many arrays as `export` gives."""


def pair_keys(slots: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return each pair of a slot and a code as one int64, with the slot in its upper half."""
    return (slots.astype(np.int64) << 32) | (codes - UNSEEN_CODE)  # UNSEEN_CODE is the lowest code


class Histories:
    """Hands out slots for histories. Equal histories share one, and no state is computed before it is needed.

    A search calls `keep` whenever the pool `is_crowded`. The pool then grows only if its live histories need that.
    """

    def __init__(self, states: States) -> None:
        self._states = states
        self._children: dict[int, int] = {}  # the slot for each `pair_keys` of a parent and a code
        self._parents = np.zeros(POOL_SLOTS, np.int32)
        self._codes = np.zeros(POOL_SLOTS, np.int32)  # each history's last token
        self._is_pending = np.zeros(POOL_SLOTS, bool)  # its state is not computed yet
        self._all_but_start = np.arange(1, POOL_SLOTS, dtype=np.int32)
        self._free_slots = self._all_but_start
        self._kept_count = 1  # how many histories the latest `keep` left
        states.reserve(POOL_SLOTS)

    @property
    def capacity(self) -> int:
        """The number of slots, used or free."""
        return len(self._parents)

    @property
    def is_crowded(self) -> bool:
        """Whether so many slots are in use that it is time to call `keep`."""
        used = self.capacity - len(self._free_slots)
        return used > max(POOL_SLOTS // 2, 2 * self._kept_count)

    def reset(self) -> None:
        """Release every history but the empty one."""
        self._children = {}
        self._free_slots = self._all_but_start
        self._kept_count = 1

    def keep(self, live: np.ndarray) -> None:
        """Release every history but these."""
        live = np.union1d(live, [START]).astype(np.int32)
        self._compute(live)  # their parents are about to go
        is_live = np.zeros(self.capacity, bool)
        is_live[live] = True
        # The upper half of a key is the parent's slot.
        self._children = {key: slot for key, slot in self._children.items() if is_live[slot] and is_live[key >> 32]}
        self._free_slots = np.flatnonzero(~is_live).astype(np.int32)
        self._kept_count = len(live)

    def _grow(self, extra_slots: int) -> None:
        old_capacity = self.capacity
        needed = old_capacity + extra_slots
        self._parents = with_capacity(self._parents, needed)
        self._codes = with_capacity(self._codes, needed)
        self._is_pending = with_capacity(self._is_pending, needed)
        self._all_but_start = np.arange(1, self.capacity, dtype=np.int32)
        self._free_slots = np.append(self._free_slots, self._all_but_start[old_capacity - 1 :])
        self._states.reserve(self.capacity)

    def _allocate(self, count: int) -> np.ndarray:
        if count > len(self._free_slots):
            self._grow(count)
        slots = self._free_slots[:count]
        self._free_slots = self._free_slots[count:]
        return slots

    def _compute(self, slots: np.ndarray) -> None:
        """Compute the pending states among these, after those of their pending ancestors."""
        generations = []
        pending = slots[self._is_pending[slots]]
        while len(pending):
            generation = np.unique(pending)
            generations.append(generation)
            parents = self._parents[generation]
            pending = parents[self._is_pending[parents]]
        for generation in reversed(generations):
            pending = generation[self._is_pending[generation]]  # a slot may be in several generations
            if len(pending):
                self._states.advance(self._parents[pending], self._codes[pending], pending)
                self._is_pending[pending] = False

    def extend(self, histories: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the history that each becomes by reading its code."""
        keys = pair_keys(histories, codes)
        children = np.fromiter(map(self._children.get, keys.tolist(), repeat(-1)), np.int32, len(keys))
        missing = np.flatnonzero(children < 0)
        if len(missing):
            new_keys, firsts, inverse = np.unique(keys[missing], return_index=True, return_inverse=True)
            rows = missing[firsts]
            slots = self._allocate(len(new_keys))
            self._parents[slots] = histories[rows]
            self._codes[slots] = codes[rows]
            self._is_pending[slots] = True
            self._children.update(zip(new_keys.tolist(), slots.tolist(), strict=True))
            children[missing] = slots[inverse]
        return children

    def losses(self, histories: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the loss of each code after its history, in nats."""
        self._compute(histories)
        return self._states.losses(histories, codes)

    def all_losses(self, histories: np.ndarray) -> np.ndarray:
        """Return the loss of every word after each history, as an array of [histories, vocabulary]."""
        self._compute(histories)
        return self._states.all_losses(histories)

    def after_words(self, histories: np.ndarray, words: Spelled) -> np.ndarray:
        """Return the history that each becomes by reading its word, of any number of tokens."""
        histories = histories.copy()
        for position in range(words.lengths.max(initial=0)):
            rows = np.flatnonzero(words.lengths > position)
            histories[rows] = self.extend(histories[rows], words.codes[words.starts[rows] + position])
        return histories

    def word_losses(self, histories: np.ndarray, words: Spelled, charge: Charge) -> np.ndarray:
        """Return the loss of each word after its history: the sum of its tokens' losses, as `charge` adjusts them."""
        # The tokens at each position in the words are collected first, so that all are scored in one batch.
        tokens = []
        rows = np.flatnonzero(words.lengths)
        histories = histories[rows]
        position = 0
        while len(rows):
            codes = words.codes[words.starts[rows] + position]
            tokens.append((rows, histories, codes))
            position += 1
            has_more = words.lengths[rows] > position
            rows = rows[has_more]
            if len(rows):
                histories = self.extend(histories[has_more], codes[has_more])
        if not tokens:
            return np.zeros(len(words.lengths))
        rows, histories, codes = map(np.concatenate, zip(*tokens, strict=True))
        token_losses = charge(codes, self.losses(histories, codes))
        return np.bincount(rows, weights=token_losses, minlength=len(words.lengths))

    def export(self, histories: np.ndarray) -> list[np.ndarray]:
        """Return copies of the histories' states, as arrays in main memory with a row for each."""
        self._compute(histories)
        return self._states.export(histories)

    def restore(self, arrays: list[np.ndarray]) -> np.ndarray:
        """Return new histories with the states that `export` gave."""
        slots = self._allocate(len(arrays[0]))
        self._is_pending[slots] = False
        self._states.restore(slots, iter(arrays))
        return slots
