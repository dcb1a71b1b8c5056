"""mlxtend's two functions, with its arguments and data frames."""

from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from manystream.itemsets.baskets import from_lists, from_one_hot
from manystream.itemsets.levels import Level
from manystream.itemsets.mining import least_count, named, no_collecting, search
from manystream.itemsets.missing import IncompleteTable
from manystream.itemsets.options import LIMIT, MINING
from manystream.itemsets.rules import MEASURES, Block, Supports, find_rules
from manystream.runtime.errors import DataError, OptionError, require_choice
from manystream.runtime.options import checked_against

_ROUNDING = 1e-9  # by which a confidence that is computed in another way may differ


class MissingSubsetError(DataError, KeyError):
    """mlxtend raises a KeyError."""

    __str__ = Exception.__str__  # KeyError's would put the message in quotes


class MissingArgumentError(OptionError, TypeError):
    """mlxtend raises a TypeError."""


def _frozen(items: Sequence[Any], parts: list[np.ndarray]) -> np.ndarray:
    with no_collecting():
        return np.fromiter(map(frozenset, chain.from_iterable(named(items, sets) for sets in parts)), object)


def apriori(
    df: Any, min_support: float = 0.5, use_colnames: bool = False, max_len: int | None = None, verbose: int = 0,
    low_memory: bool = False, n_jobs: int | None = None, *, null_values: bool = False, limit: int = LIMIT,
    device: str = "auto",
) -> Any:  # fmt: skip
    """Return the columns `support` and `itemsets` for a one-hot data frame.

    `null_values` allows missing values, as in mlxtend's `fpgrowth`. `verbose` and `low_memory` change nothing.
    """
    import pandas as pd

    if not 0 < min_support <= 1:
        raise OptionError(f"min_support cannot be {min_support}; give a fraction above 0 and up to 1")
    threads = n_jobs if n_jobs and n_jobs > 0 else None
    options = checked_against(
        MINING, {"max_length": max_len or None, "limit": limit, "device": device, "threads": threads}
    )
    table = IncompleteTable(df) if null_values else None
    source = table.possible_baskets(min_support) if table else from_one_hot(df)
    baskets = max(1, source.rows.height)
    levels = search(source, least_count(min_support, baskets), options)._shown
    if table:
        levels = [table.with_supports(level.sets) for level in levels]
        levels = [level.take(level.counts >= min_support) for level in levels]
    sets = _frozen(source.items if use_colnames else range(len(source.items)), [level.sets for level in levels])
    counts = np.concatenate([[], *(level.counts for level in levels)])
    return pd.DataFrame({"support": counts if table else counts / baskets, "itemsets": sets})


def _levels_of(df: Any) -> tuple[list[Level], Sequence[Hashable]]:
    """Return a frame's itemsets by size, with their supports, and the items that they number."""
    if not {"support", "itemsets"} <= set(df.columns) or not len(df):
        raise DataError("the frame needs the columns support and itemsets, and a row; give what apriori returns")
    try:
        pairs = zip(df["itemsets"], df["support"].to_numpy(float).tolist(), strict=True)
        # A string is left for from_lists to refuse.
        by_itemset = {items if isinstance(items, str) else frozenset(items): support for items, support in pairs}
    except (TypeError, ValueError) as error:
        raise DataError(f"the frame does not hold itemsets and supports ({error}); give what apriori returns") from None
    rows, items, _ = from_lists(by_itemset)
    if len(rows.ids) != sum(map(len, by_itemset)):
        raise DataError("an itemset holds None or NaN; give every item a name")
    sizes, supports, levels = np.diff(rows.starts), np.array(list(by_itemset.values())), []
    for size in range(1, sizes.max() + 1):
        own = np.flatnonzero(sizes == size)
        levels.append(Level(np.sort(rows.take(own).ids.reshape(-1, size), axis=1), supports[own]))
    return levels, [item.item() if isinstance(item, np.generic) else item for item in items]


def association_rules(
    df: Any, num_itemsets: int | None = 1, df_orig: Any = None, null_values: bool = False, metric: str = "confidence",
    min_threshold: float = 0.8, support_only: bool = False, return_metrics: Sequence[str] = tuple(MEASURES), *,
    limit: int = LIMIT,
) -> Any:  # fmt: skip
    """Return the rules whose `metric` is `min_threshold` or more, from a frame such as `apriori` returns.

    With `null_values`, `df_orig` is the one-hot table, and `num_itemsets` its number of rows.
    """
    import pandas as pd

    if null_values and (df_orig is None or num_itemsets in (None, 1)):
        raise MissingArgumentError("null_values needs the table; give it as df_orig, and its length as num_itemsets")
    metric, baskets = "support" if support_only else metric, num_itemsets or 1
    for name in [metric, *return_metrics]:
        require_choice("a metric", name, tuple(MEASURES))
    levels, items = _levels_of(df)
    table = IncompleteTable(df_orig) if null_values and not support_only else None

    def is_wanted(counts: np.ndarray) -> np.ndarray:
        if not support_only and np.isnan(counts).any():
            raise MissingSubsetError(
                "a subset of an itemset is missing; give all frequent itemsets, or set support_only=True"
            )
        if table:  # missing values change the measures, so the rules are chosen later
            return np.ones(counts.shape[1], bool)
        return MEASURES[metric](Supports.of(counts, baskets)) >= min_threshold

    def chosen_with_missing(block: Block) -> tuple[Block, Supports]:
        assert table
        supports = table.rule_supports(block, table.columns_of(items), baskets)
        kept = MEASURES[metric](supports) >= min_threshold
        block = Block(block.antecedents[kept], block.consequents[kept], block.counts[:, kept])
        return block, Supports(*(column[kept] for column in supports))

    least_confidence = min_threshold - _ROUNDING if metric == "confidence" and not table else 0
    everything = [np.ones(len(level.counts), bool) for level in levels]
    blocks = find_rules(levels, everything, len(items), least_confidence, is_wanted, limit)
    found = [chosen_with_missing(block) if table else (block, Supports.of(block.counts, baskets)) for block in blocks]
    if not any(len(block.antecedents) for block, _ in found):
        return pd.DataFrame(columns=["antecedents", "consequents", *return_metrics])
    sides = {side: [getattr(block, side) for block, _ in found] for side in ("antecedents", "consequents")}
    columns = {side: _frozen(items, parts) for side, parts in sides.items()}
    supports = Supports(*np.concatenate([supports for _, supports in found], axis=1))
    if support_only:
        return pd.DataFrame(columns | dict.fromkeys(return_metrics, np.nan) | {"support": supports.both})
    return pd.DataFrame(columns | {name: MEASURES[name](supports) for name in return_metrics})
