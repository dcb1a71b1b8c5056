"""Association rules A → C, from the counts of A, C and A ∪ C."""

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np

from manystream.itemsets.levels import Level, indexed
from manystream.kernels.sparse import runs
from manystream.runtime.errors import OptionError

_SPLITS_AT_A_TIME = 1 << 22


class Rule(NamedTuple):
    antecedent: tuple[Hashable, ...]
    consequent: tuple[Hashable, ...]
    count: int  # type: ignore[assignment]
    support: float
    confidence: float
    lift: float
    leverage: float
    conviction: float  # infinite for a rule that always holds


def _ratio(top: np.ndarray, bottom: np.ndarray, if_zero: float) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(len(top), if_zero), where=bottom != 0)


class Supports(NamedTuple):
    """Of rules A → C, from which all their measures follow."""

    both: np.ndarray  # of A ∪ C
    a: np.ndarray
    c: np.ndarray
    confidence: np.ndarray
    reverse_confidence: np.ndarray  # of C → A
    complete: np.ndarray  # the share of the baskets in which no item of the rule is a missing value

    @classmethod
    def of(cls, supports: np.ndarray, baskets: int = 1) -> "Supports":
        """`baskets` cancels out, but for the rounding that decides a rule on mlxtend's threshold."""
        both, a, c = supports
        return cls(both, a, c, both * baskets / (a * baskets), both * baskets / (c * baskets), np.ones(len(both)))


def _zhang(rule: Supports) -> np.ndarray:
    return _ratio(rule.both - rule.a * rule.c, np.maximum(rule.both * (1 - rule.a), rule.a * (rule.c - rule.both)), 0.0)


# The names and their order are mlxtend's.
MEASURES: dict[str, Callable[[Supports], np.ndarray]] = {
    "antecedent support": lambda rule: rule.a,
    "consequent support": lambda rule: rule.c,
    "support": lambda rule: rule.both,
    "confidence": lambda rule: rule.confidence,
    "lift": lambda rule: rule.confidence / rule.c,
    "representativity": lambda rule: rule.complete,
    "leverage": lambda rule: rule.both - rule.a * rule.c,
    "conviction": lambda rule: _ratio(1 - rule.c, np.maximum(1 - rule.confidence, 0), np.inf),
    "zhangs_metric": _zhang,
    "jaccard": lambda rule: rule.both / (rule.a + rule.c - rule.both),
    "certainty": lambda rule: _ratio(rule.confidence - rule.c, 1 - rule.c, 0.0),
    "kulczynski": lambda rule: (rule.confidence + rule.reverse_confidence) / 2,
}


class Block(NamedTuple):
    """Rules of one shape."""

    antecedents: np.ndarray
    consequents: np.ndarray
    counts: np.ndarray  # [3, rule]: of A ∪ C, A and C


def find_rules(
    levels: list[Level], chosen: list[np.ndarray], items: int, confidence: float,
    wanted: Callable[[np.ndarray], np.ndarray], limit: int,
) -> list[Block]:  # fmt: skip
    """Those with this confidence or more, whose counts are `wanted`. A subset that is missing counts NaN."""
    (keys, indexes), blocks, found = indexed(levels, items), [], 0
    known = [np.append(level.counts, np.nan) for level in levels]

    def splits(size: int, rows: np.ndarray) -> Iterator[Block]:
        """A consequent grows by one later item at a time. That never raises the confidence."""
        sets, places, moved = levels[size - 1].sets, np.zeros((len(rows), 0), int), np.zeros(len(rows), np.uint64)
        for count in range(1, size):
            after = places[:, -1] + 1 if count > 1 else np.zeros(len(rows), int)
            owners, place = np.arange(len(rows)).repeat(size - after), runs(after, size - after)
            rows, places = rows[owners], np.column_stack([places[owners], place])
            moved = moved[owners] + keys[sets[rows, place]]
            rest = known[size - count - 1][indexes[size - count - 1].find(indexes[size - 1].keys[rows] - moved)]
            held = ~(known[size - 1][rows] / rest < confidence)
            rows, places, moved = rows[held], places[held], moved[held]
            counts = np.array([known[size - 1][rows], rest[held], known[count - 1][indexes[count - 1].find(moved)]])
            kept = wanted(counts)
            own, is_moved = sets[rows[kept]], np.zeros((kept.sum(), size), bool)
            np.put_along_axis(is_moved, places[kept], True, axis=1)
            yield Block(own[~is_moved].reshape(-1, size - count), own[is_moved].reshape(-1, count), counts[:, kept])

    for size, mask in enumerate(chosen[1:], 2):
        rows, step, own = np.flatnonzero(mask), max(1, _SPLITS_AT_A_TIME >> size), []
        for block in (block for at in range(0, len(rows), step) for block in splits(size, rows[at : at + step])):
            own += [block] * bool(len(block.antecedents))
            if (found := found + len(block.antecedents)) > limit:
                raise OptionError(f"there are over {limit:,} rules; raise the confidence, the support or --limit")
        blocks += sorted(own, key=lambda block: block.consequents.shape[1])
    return blocks
