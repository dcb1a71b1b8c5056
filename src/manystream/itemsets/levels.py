"""Levels, which hold all the itemsets of one size, and how an itemset's subsets are found in them.

Each item has a random 64-bit key. An itemset's key is the sum of its items' keys, so the key of a subset is found by
subtraction.
"""

from typing import NamedTuple

import numpy as np


class Level(NamedTuple):
    """Itemsets of one size."""

    sets: np.ndarray  # [itemset, item]
    counts: np.ndarray  # [itemset]: the baskets that hold it. mlxtend's functions keep fractions here

    def take(self, rows: np.ndarray) -> "Level":
        """Return the itemsets that an array of indices or Booleans selects."""
        return Level(self.sets[rows], self.counts[rows])

    def running_losses(self) -> "Level":
        """Return the level with each itemset's items sorted, and the itemsets in lexicographic order."""
        sets = np.sort(self.sets, axis=1)
        # For speed, the items are packed into as few int64 sort keys as hold them.
        bits_per_item = max(1, int(sets.max(initial=0)).bit_length())
        items_per_key = 63 // bits_per_item
        sort_keys = []
        for first in range(0, sets.shape[1], items_per_key):
            items = sets[:, first : first + items_per_key]
            shifts = bits_per_item * np.arange(items.shape[1])[::-1]
            sort_keys.append(items @ (1 << shifts))
        order = sort_keys[0].argsort() if len(sort_keys) == 1 else np.lexsort(sort_keys[::-1])
        return Level(sets.take(order, axis=0), self.counts[order])


def draw_item_keys(item_count: int, seed: int = 0) -> np.ndarray:
    """Return a random key for each item."""
    return np.random.default_rng(seed).integers(2**64, size=item_count, dtype=np.uint64)


class LevelIndex:
    """Finds the itemsets of one level by their keys. `keys` holds the key of each."""

    def __init__(self, sets: np.ndarray, item_keys: np.ndarray) -> None:
        self.keys = np.zeros(len(sets), np.uint64)
        for items in sets.T:
            self.keys += item_keys[items]
        self._order = self.keys.argsort()
        self._sorted_keys = self.keys[self._order]

    def has_collision(self) -> bool:
        return bool((self._sorted_keys[1:] == self._sorted_keys[:-1]).any())

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Return the row of the itemset with each key, or −1 where there is none."""
        rows = np.full(len(keys), -1)
        if len(self._sorted_keys):
            order = keys.argsort()  # searches in order stay in the cache
            wanted = keys[order]
            positions = np.minimum(self._sorted_keys.searchsorted(wanted), len(self._sorted_keys) - 1)
            rows[order] = np.where(self._sorted_keys[positions] == wanted, self._order[positions], -1)
        return rows


def index_levels(levels: list[Level], item_count: int, seed: int = 0) -> tuple[np.ndarray, list[LevelIndex]]:
    """Return the items' keys, and an index for each level. No level may hold the same itemset twice.

    If two itemsets of one level get the same key, all keys are drawn again.
    """
    item_keys = draw_item_keys(item_count, seed)
    indexes = [LevelIndex(level.sets, item_keys) for level in levels]
    if any(index.has_collision() for index in indexes):
        return index_levels(levels, item_count, seed + 1)
    return item_keys, indexes


def select_all(levels: list[Level]) -> list[np.ndarray]:
    """Return a mask for each level that selects all its itemsets."""
    return [np.ones(len(level.counts), bool) for level in levels]


def select_closed(levels: list[Level], item_count: int, only_maximal: bool) -> list[np.ndarray]:
    """Return a mask for each level that selects the closed itemsets, which have no superset with the same count.

    With `only_maximal`, select those that have no frequent superset at all.
    """
    item_keys, indexes = index_levels(levels, item_count)
    masks = select_all(levels)
    for larger in range(1, len(levels)):
        smaller = larger - 1
        for removed_items in levels[larger].sets.T:
            subsets = indexes[smaller].find(indexes[larger].keys - item_keys[removed_items])
            if not only_maximal:
                subsets = subsets[levels[smaller].counts[subsets] == levels[larger].counts]
            masks[smaller][subsets] = False
    return masks
