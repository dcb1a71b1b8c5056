"""From baskets to itemsets: what the user gave, what was left open, and the result."""

import gc
import math
import numbers
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import Any, Unpack

import numpy as np

from manystream.itemsets.baskets import Baskets, from_lists, from_one_hot, from_pairs, is_one_hot_array
from manystream.itemsets.files import read_baskets
from manystream.itemsets.levels import Level, condensed
from manystream.itemsets.options import LIMIT, MINING, MineOptions
from manystream.itemsets.rules import MEASURES, Rule, Supports, find_rules
from manystream.itemsets.search import Search, TooMany
from manystream.itemsets.tables import long_columns
from manystream.kernels.bitsets.baskets import supports
from manystream.kernels.devices import devices_for_job
from manystream.runtime.devices import pick_device, pick_threads
from manystream.runtime.errors import DataError, OptionError, require_range
from manystream.runtime.options import checked_against
from manystream.runtime.progress import Progress

_BY_DEFAULT = 1000  # itemsets
_BASKETS_WORTH_A_GPU = 5_000_000
_ROWS_AT_A_TIME = 20_000


@contextmanager
def no_collecting() -> Iterator[None]:
    """While many tuples or sets are made. The collector would walk them again and again, for most of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def named(items: Sequence[Hashable], sets: np.ndarray) -> Iterator[tuple[Any, ...]]:
    names, starts = np.fromiter(items, object, len(items)), range(0, len(sets), _ROWS_AT_A_TIME)
    return chain.from_iterable(zip(*names[sets[at : at + _ROWS_AT_A_TIME].T].tolist(), strict=True) for at in starts)


class Itemsets:
    """Iterate for (items, count), by size and then by items. `baskets` is their number."""

    def __init__(self, levels: list[Level], source: Baskets, min_count: int, kind: str, limit: int) -> None:
        self._levels, self._items, self._limit = [level.in_order() for level in levels], source.items, limit
        self.baskets, self.min_count = source.rows.height, min_count
        self._chosen = [np.ones(len(level.counts), bool) for level in levels]
        self._shown = self._levels
        if kind != "all":
            self._chosen = condensed(self._levels, len(self._items), kind == "maximal")
            self._shown = [level.take(own) for level, own in zip(self._levels, self._chosen, strict=True)]

    def __len__(self) -> int:
        return sum(len(level.counts) for level in self._shown)

    def __iter__(self) -> Iterator[tuple[tuple[Hashable, ...], int]]:
        pairs = chain.from_iterable(
            zip(named(self._items, sets), counts.tolist(), strict=True) for sets, counts in self._shown
        )

        def some() -> list[Any]:
            with no_collecting():
                return list(islice(pairs, 10 * _ROWS_AT_A_TIME))

        return chain.from_iterable(iter(some, []))

    def rules(self, min_confidence: float = 0.8, min_lift: float = 0.0) -> Iterator[Rule]:
        """The ways to split these itemsets in two, by the size of the itemset and then of the consequent."""
        require_range("--min-confidence", min_confidence, 0, 1)
        require_range("--min-lift", min_lift, 0, math.inf)

        def is_lifted(counts: np.ndarray) -> np.ndarray:
            return counts[0] * self.baskets >= min_lift * counts[1] * counts[2]

        blocks = find_rules(self._levels, self._chosen, len(self._items), min_confidence, is_lifted, self._limit)
        return (
            Rule(*own)
            for block in blocks
            for own in zip(
                *(named(self._items, sets) for sets in block[:2]),
                block.counts[0].astype(int).tolist(),
                *(MEASURES[name](Supports.of(block.counts / self.baskets)).tolist() for name in Rule._fields[3:]),
                strict=True,
            )
        )


def least_count(share: float, baskets: int) -> int:
    """The smallest count whose support, as a float, is `share` or more."""
    near = max(1, math.ceil(share * baskets) - 1)
    return next(count for count in range(near, near + 3) if count / baskets >= share)


def _as_count(support: float, baskets: int) -> int:
    is_share = support <= 1 and not isinstance(support, numbers.Integral)
    return least_count(support, baskets) if is_share else int(support)


def _baskets(data: Any, options: Mapping[str, Any]) -> Baskets:
    if isinstance(data, str | os.PathLike):
        with no_collecting():
            return read_baskets(data, options)
    layout = options.get("layout")
    if hasattr(data, "columns"):
        header = list(map(str, data.columns))
        if layout in (None, "long") and (columns := long_columns(header, len(header), "the table", options)):
            keys = data.iloc[:, columns[0]]
            if keys.isna().to_numpy().any():
                raise DataError("a row of the table names no basket; complete or remove it")
            baskets = keys.itertuples(index=False, name=None)
            return from_pairs(zip(baskets, data.iloc[:, columns[1]].tolist(), strict=True))
        return from_lists(data.to_numpy().tolist()) if layout == "baskets" else from_one_hot(data)
    if layout == "one-hot" or hasattr(data, "tocsr") or (layout is None and is_one_hot_array(data)):
        return from_one_hot(data)
    return from_pairs(data) if layout == "long" else from_lists(data)


def search(source: Baskets, least: int | None, options: Mapping[str, Any]) -> Itemsets:
    rows, limit, name = source.rows, options.get("limit", LIMIT), options.get("device", "auto")
    devices = devices_for_job(name, pick_threads(options.get("threads")), rows.height < _BASKETS_WORTH_A_GPU)
    counts = supports(rows, len(source.items))

    def levels(least: int, limit: int) -> list[Level]:
        return Search(devices, least, options.get("max_length", len(counts)), limit).run(rows, counts)

    def fitting(too_low: int, limit: int, within: float) -> int:
        """A count that gives no more than `limit` itemsets, by bisection."""
        enough = int(counts.max(initial=0)) + 1
        while enough > max(too_low + 1, too_low * within):
            tried = min(max(too_low + 1, math.isqrt(too_low * enough)), enough - 1)
            try:
                levels(tried, limit)
                enough = tried
            except TooMany:
                too_low = tried
        return enough

    least = least or fitting(int(rows.height > 1), min(limit, _BY_DEFAULT), 1)
    with suppress(TooMany):
        return Itemsets(levels(least, limit), source, least, options.get("kind", "all"), limit)
    enough = fitting(least, limit, 1.2)
    remedy = f"--min-support {enough} ({enough / rows.height:.3g} of the baskets) fits, or use"
    raise OptionError(
        f"over {limit:,} itemsets are in {least:,} or more baskets; "
        f"{remedy if enough <= counts.max() else 'use'} --max-length or a higher --limit"
    )


def mine(
    data: Any, min_support: float | None = None, *, verbose: bool = False, **options: Unpack[MineOptions]
) -> Itemsets:
    """`data` is a file, lists of items, or a table. `min_support` is a count, or a fraction.

    The integer 1 is a count, and the float 1.0 is every basket.
    With none, it is the lowest count that gives at most 1,000 itemsets.
    """
    given = checked_against(MINING, options)
    is_valid = (
        isinstance(min_support, numbers.Real) and 0 < min_support < 2**31 and (min_support < 1 or not min_support % 1)
    )
    if min_support is not None and not is_valid:
        raise OptionError(f"--min-support cannot be {min_support!r}; give a count, or a fraction between 0 and 1")
    if given.get("device") == "cuda":
        pick_device("cuda")
    source = _baskets(data, given)
    if not (baskets := source.rows.height):
        raise DataError("there are no baskets; give at least one")
    with Progress(verbose) as progress:
        progress.say(f"{baskets:,} baskets of {len(source.items):,} items; {source.description}".rstrip("; "))
        found = search(source, None if min_support is None else _as_count(min_support, baskets), given)
        progress.say(f"{len(found):,} itemsets are in {found.min_count:,} or more baskets")
    return found
