"""Association rules A → C, from the counts of the antecedent A, the consequent C and their union."""

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from manystream.itemsets.levels import Level, index_levels
from manystream.kernels.sparse import runs
from manystream.runtime.errors import OptionError

_SPLITS_AT_A_TIME = 1 << 22  # an itemset of n items can be split in about 2ⁿ ways

# Takes the counts of a `RuleBlock`, and returns a mask of the rules to keep.
RuleFilter: TypeAlias = Callable[[np.ndarray], np.ndarray]


class Rule(NamedTuple):
    """The rule that a basket with all the items of `antecedent` also has those of `consequent`."""

    antecedent: tuple[Hashable, ...]
    consequent: tuple[Hashable, ...]
    count: int  # type: ignore[assignment]  # the baskets that hold both sides; the name hides `tuple.count`
    support: float
    confidence: float
    lift: float
    leverage: float
    conviction: float  # infinite for a rule that always holds


class RuleBlock(NamedTuple):
    """Rules whose antecedents all have one size, and whose consequents do too."""

    antecedents: np.ndarray  # [rule, item]
    consequents: np.ndarray  # [rule, item]
    counts: np.ndarray  # [3, rule]: those of A ∪ C, A and C


class Supports(NamedTuple):
    """The fractions from which all the measures of rules follow. Each array has an entry for each rule."""

    both: np.ndarray  # the support of A ∪ C
    a: np.ndarray
    c: np.ndarray
    confidence: np.ndarray
    reverse_confidence: np.ndarray  # that of C → A
    complete: np.ndarray  # the share of the baskets in which no item of the rule is a missing value

    @classmethod
    def of(cls, supports: np.ndarray, basket_count: int = 1) -> "Supports":
        """Complete the supports [3, rule] of A ∪ C, A and C, for data with no missing values.

        `basket_count` cancels out. It gives mlxtend's rounding, which decides a rule that lies on the threshold.
        """
        both, a, c = supports
        confidence = both * basket_count / (a * basket_count)
        reverse_confidence = both * basket_count / (c * basket_count)
        return cls(both, a, c, confidence, reverse_confidence, np.ones(len(both)))


def _divide(numerators: np.ndarray, denominators: np.ndarray, if_zero: float) -> np.ndarray:
    return np.divide(numerators, denominators, out=np.full(len(numerators), if_zero), where=denominators != 0)


def _leverage(rule: Supports) -> np.ndarray:
    return rule.both - rule.a * rule.c


def _zhangs_metric(rule: Supports) -> np.ndarray:
    denominators = np.maximum(rule.both * (1 - rule.a), rule.a * (rule.c - rule.both))
    return _divide(_leverage(rule), denominators, 0.0)


# The names and their order are mlxtend's.
MEASURES: dict[str, Callable[[Supports], np.ndarray]] = {
    "antecedent support": lambda rule: rule.a,
    "consequent support": lambda rule: rule.c,
    "support": lambda rule: rule.both,
    "confidence": lambda rule: rule.confidence,
    "lift": lambda rule: rule.confidence / rule.c,
    "representativity": lambda rule: rule.complete,
    "leverage": _leverage,
    "conviction": lambda rule: _divide(1 - rule.c, np.maximum(1 - rule.confidence, 0), np.inf),
    "zhangs_metric": _zhangs_metric,
    "jaccard": lambda rule: rule.both / (rule.a + rule.c - rule.both),
    "certainty": lambda rule: _divide(rule.confidence - rule.c, 1 - rule.c, 0.0),
    "kulczynski": lambda rule: (rule.confidence + rule.reverse_confidence) / 2,
}


class _Splitter:
    """Splits itemsets into an antecedent and a consequent."""

    def __init__(self, levels: list[Level], item_count: int, min_confidence: float, keep: RuleFilter) -> None:
        self._levels = levels
        self._min_confidence = min_confidence
        self._keep = keep
        self._item_keys, self._indexes = index_levels(levels, item_count)
        self._counts = [np.append(level.counts, np.nan) for level in levels]  # the row −1 of a missing itemset is NaN

    def _look_up_counts(self, size: int, keys: np.ndarray) -> np.ndarray:
        return self._counts[size - 1][self._indexes[size - 1].find(keys)]

    def split(self, size: int, rows: np.ndarray) -> Iterator[RuleBlock]:
        """Yield the rules of these rows of the level of `size` items, in a block for each size of consequent.

        A consequent grows by one later item at a time. That never raises the confidence, so a consequent that falls
        below the minimum is not grown any further.
        """
        sets = self._levels[size - 1].sets
        set_keys = self._indexes[size - 1].keys
        set_counts = self._counts[size - 1]
        # These arrays, and `rows`, have an entry for each rule.
        positions = np.zeros((len(rows), 0), int)  # of the consequent's items within the itemset
        consequent_keys = np.zeros(len(rows), np.uint64)
        for consequent_size in range(1, size):
            first_free = np.zeros(len(rows), int) if consequent_size == 1 else positions[:, -1] + 1
            parents = np.arange(len(rows)).repeat(size - first_free)
            added = runs(first_free, size - first_free)
            rows = rows[parents]
            positions = np.column_stack([positions[parents], added])
            consequent_keys = consequent_keys[parents] + self._item_keys[sets[rows, added]]

            antecedent_counts = self._look_up_counts(size - consequent_size, set_keys[rows] - consequent_keys)
            is_confident = ~(set_counts[rows] / antecedent_counts < self._min_confidence)  # NaN is left to `keep`
            rows = rows[is_confident]
            positions = positions[is_confident]
            consequent_keys = consequent_keys[is_confident]

            consequent_counts = self._look_up_counts(consequent_size, consequent_keys)
            counts = np.array([set_counts[rows], antecedent_counts[is_confident], consequent_counts])
            is_kept = self._keep(counts)
            yield _make_block(sets[rows[is_kept]], positions[is_kept], counts[:, is_kept])


def _make_block(sets: np.ndarray, consequent_positions: np.ndarray, counts: np.ndarray) -> RuleBlock:
    consequent_size = consequent_positions.shape[1]
    in_consequent = np.zeros(sets.shape, bool)
    np.put_along_axis(in_consequent, consequent_positions, True, axis=1)
    antecedents = sets[~in_consequent].reshape(-1, sets.shape[1] - consequent_size)
    consequents = sets[in_consequent].reshape(-1, consequent_size)
    return RuleBlock(antecedents, consequents, counts)


def find_rules(
    levels: list[Level], masks: list[np.ndarray], item_count: int, min_confidence: float, keep: RuleFilter, limit: int
) -> list[RuleBlock]:
    """Return the rules of the itemsets that `masks` select, if they reach `min_confidence` and pass `keep`.

    They are sorted by the size of the itemset, and then of the consequent. A subset that `levels` lacks has NaN as its
    count.
    """
    splitter = _Splitter(levels, item_count, min_confidence, keep)
    blocks = []
    rule_count = 0
    for size, mask in enumerate(masks[1:], 2):
        rows = np.flatnonzero(mask)
        step = max(1, _SPLITS_AT_A_TIME >> size)
        level_blocks = []
        for first in range(0, len(rows), step):
            for block in splitter.split(size, rows[first : first + step]):
                rule_count += len(block.antecedents)
                if rule_count > limit:
                    excess = "is over 1 rule" if limit == 1 else f"are over {limit:,} rules"
                    raise OptionError(f"there {excess}; raise the confidence, the support or --limit")
                if len(block.antecedents):
                    level_blocks.append(block)
        blocks += sorted(level_blocks, key=lambda block: block.consequents.shape[1])
    return blocks
