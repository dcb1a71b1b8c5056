"""Supports and confidences in a one-hot table with missing values, as mlxtend defines them.

A basket counts for an itemset only if it is known for each of the items whether the basket has it.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from manystream.itemsets.baskets import Baskets, from_one_hot, require_binary
from manystream.itemsets.levels import Level
from manystream.itemsets.rules import Block, Supports
from manystream.runtime.errors import DataError

_BYTES_AT_A_TIME = 1 << 24


def _count(*conditions: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Count the baskets in which each row of items is set. A condition is the items' bitmaps and such rows."""
    size, rows = conditions[0][0].shape[1], len(conditions[0][1])
    counts, step = np.zeros(rows), 1 + _BYTES_AT_A_TIME // size
    for first in range(0, rows, step):
        common = np.full((min(step, rows - first), size), 255, np.uint8)
        for bitmaps, sets in conditions:
            for items in sets[first : first + step].T:
                common &= bitmaps[items]
        counts[first : first + step] = np.bitwise_count(common).sum(axis=1)
    return counts


class IncompleteTable:
    def __init__(self, frame: Any) -> None:
        import pandas as pd

        frame = pd.DataFrame(frame)
        if not frame.size:
            raise DataError("the table is empty; give a row for each basket, and a column for each item")
        values = frame.to_numpy(object)
        self._is_missing = pd.isna(values)
        values = np.where(self._is_missing, 0, values)
        require_binary(values)
        self._is_present = values.astype(bool)
        self._present = np.packbits(self._is_present.T, axis=1)
        self._known = np.packbits(~self._is_missing.T, axis=1)
        self.items = list(frame.columns)

    def possible_baskets(self, min_support: float) -> Baskets:
        """Return the baskets with each missing item put in, and without the items that are not frequent."""
        singles = self.with_supports(np.arange(len(self.items))[:, None])
        is_possible = (self._is_present | self._is_missing) & (singles.counts >= min_support)
        return from_one_hot(is_possible)._replace(items=self.items)

    def with_supports(self, sets: np.ndarray) -> Level:
        return Level(sets, _count((self._present, sets)) / np.maximum(1, _count((self._known, sets))))

    def columns_of(self, items: Sequence[Hashable]) -> np.ndarray:
        """Find items by name, or else by number, as `use_colnames` leaves them."""
        for names in (self.items, range(len(self.items))):
            places: dict[Any, int] = {name: place for place, name in enumerate(names)}
            if places.keys() >= set(items):
                return np.array([places[item] for item in items], int)
        raise DataError("df_orig lacks an item of the itemsets; give the table that they were found in")

    def rule_supports(self, block: Block, columns: np.ndarray, baskets: int) -> Supports:
        """A confidence counts only the baskets that have one side of the rule, and of which the other is known."""
        antecedents, consequents = columns[block.antecedents], columns[block.consequents]
        both, a, c = block.counts
        not_in_table = baskets - len(self._is_missing)
        complete = not_in_table + _count((self._known, antecedents), (self._known, consequents))

        def confidence(support: np.ndarray, given: np.ndarray, other: np.ndarray) -> np.ndarray:
            undecided = _count((self._present, given)) - _count((self._present, given), (self._known, other))
            return both * complete / (support * (not_in_table + _count((self._known, given))) - undecided)

        forward, backward = confidence(a, antecedents, consequents), confidence(c, consequents, antecedents)
        return Supports(both, a, c, forward, backward, complete / baskets)
