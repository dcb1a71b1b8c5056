"""Turn baskets into bitmaps. These kernels run only on the CPU.

Frequent items are numbered by rank, from the rarest up. A common item gets a bitmap of all baskets. A rare item is a
root: it gets the list of its baskets. Its partners are the items of higher rank that are frequent together with it, and
each of them gets a bitmap of only the root's baskets.
"""

from typing import NamedTuple

import numpy as np

from manystream.kernels import Int64s, Ints
from manystream.kernels.bitsets import Bitmaps, empty_bitmaps
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import pointer_to, prefetch
from manystream.kernels.sparse import Rows, starts_of

_PREFETCH_DISTANCE = 8  # in baskets


class _Lists(NamedTuple):
    """`Rows` without values, as a kernel takes them. List r is ids[starts[r] : starts[r + 1]]."""

    starts: Int64s
    ids: Ints


class RootIndex(NamedTuple):
    """The baskets of each root, and the items of each basket."""

    baskets_by_root: Rows
    baskets: Rows  # each holds ranks, in rising order
    item_count: int


class FrequentPairs(NamedTuple):
    """The partners of some roots. Root r has lengths[r] of them, in no order, from starts[r] on."""

    starts: Int64s
    lengths: Ints
    partners: Ints
    counts: Ints  # of the baskets that hold both the root and the partner


def _lists(rows: Rows) -> _Lists:
    return _Lists(rows.starts, rows.ids)


@Kernel
def _count_items(part: int, parts: int, basket_count: int, baskets: _Lists, last_seen: Ints, counts: Int64s) -> None:
    """`last_seen` holds the number of the last basket with each item, counting from 1."""
    for basket in range(basket_count):
        for entry in range(baskets.starts[basket], baskets.starts[basket + 1]):
            item = baskets.ids[entry]
            counts[item] += last_seen[item] != basket + 1
            last_seen[item] = basket + 1


@Kernel
def _distribute(
    part: int,
    parts: int,
    basket_count: int,
    baskets: _Lists,
    ranks: Ints,
    root_count: int,
    last_seen: Ints,
    list_ends: Int64s,
    list_entries: Ints,
    row_words: int,
    words: Int64s,
) -> None:
    """Append each basket to the lists of its roots, and set its bit in the bitmaps of its common items."""
    for basket in range(basket_count):
        for entry in range(baskets.starts[basket], baskets.starts[basket + 1]):
            rank = ranks[baskets.ids[entry]]
            if rank >= root_count:
                words[(rank - root_count) * row_words + (basket >> 6)] |= 1 << (basket & 63)
            elif rank >= 0 and last_seen[rank] != basket + 1:
                last_seen[rank] = basket + 1
                list_entries[list_ends[rank]] = basket
                list_ends[rank] += 1


@Kernel
def _find_pairs(
    part: int,
    parts: int,
    root_count: int,
    first_root: int,
    by_root: _Lists,
    baskets: _Lists,
    item_count: int,
    min_count: int,
    pairs: FrequentPairs,
    buffer: Ints,
) -> None:
    tally = pointer_to(buffer, 2 * item_count * part)  # all zeros between two roots
    seen_items = pointer_to(tally, item_count)
    for index in range(part, root_count, parts):
        root = first_root + index
        seen_count = 0
        list_end = by_root.starts[root + 1]
        for position in range(by_root.starts[root], list_end):
            later_basket = by_root.ids[min(position + _PREFETCH_DISTANCE, list_end - 1)]
            prefetch(baskets.ids, baskets.starts[later_basket + 1] - 1)
            # Walk down from the basket's end until the root, which it is sure to hold.
            entry = baskets.starts[by_root.ids[position] + 1] - 1
            while baskets.ids[entry] > root:
                item = baskets.ids[entry]
                seen_items[seen_count] = item
                seen_count += tally[item] == 0  # keeps a new item, without a branch
                tally[item] += 1
                entry -= 1
        end = pairs.starts[index]
        for position in range(seen_count):
            item = seen_items[position]
            if tally[item] >= min_count:
                pairs.partners[end] = item
                pairs.counts[end] = tally[item]
                end += 1
            tally[item] = 0
        pairs.lengths[index] = end - pairs.starts[index]


@Kernel
def _project(
    part: int,
    parts: int,
    root_count: int,
    first_root: int,
    by_root: _Lists,
    baskets: _Lists,
    item_count: int,
    partners: _Lists,
    row_starts: Int64s,
    words: Int64s,
    buffer: Int64s,
) -> None:
    row_of_item = pointer_to(buffer, item_count * part)  # 1 + where a partner's bitmap starts, and 0 for other items
    for index in range(part, root_count, parts):
        root = first_root + index
        first_row = partners.starts[index]
        last_row = partners.starts[index + 1]
        if last_row - first_row < 2:  # a single partner has none to be joined with
            continue
        for row in range(first_row, last_row):
            row_of_item[partners.ids[row]] = row_starts[row] + 1
        list_start = by_root.starts[root]
        for bit in range(by_root.starts[root + 1] - list_start):
            entry = baskets.starts[by_root.ids[list_start + bit] + 1] - 1
            while baskets.ids[entry] > root:
                item = baskets.ids[entry]
                if row_of_item[item]:
                    words[row_of_item[item] - 1 + (bit >> 6)] |= 1 << (bit & 63)
                entry -= 1
        for row in range(first_row, last_row):
            row_of_item[partners.ids[row]] = 0


def count_items(baskets: Rows, item_count: int) -> np.ndarray:
    """Return the number of baskets that hold each item. An item that a basket repeats counts once."""
    counts = np.zeros(item_count, np.int64)
    _count_items(baskets.height, _lists(baskets), np.zeros(item_count, np.int32), counts)
    return counts


def baskets_by_item(baskets: Rows, ranks: np.ndarray, root_sizes: np.ndarray, common: int) -> tuple[Rows, Bitmaps]:
    """Return a list of baskets for each root, and a bitmap for each of the `common` items that follow in rank.

    `root_sizes` holds the number of baskets of each root. An item whose entry in `ranks` is negative is left out.
    """
    root_count = len(root_sizes)
    starts = starts_of(root_sizes)
    ends = starts.copy()
    entries = np.empty(starts[-1], np.int32)
    last_seen = np.zeros(root_count, np.int32)
    bitmaps = empty_bitmaps(np.full(common, baskets.height))
    row_words = len(bitmaps.words) // max(common, 1)
    _distribute(baskets.height, _lists(baskets), ranks, root_count, last_seen, ends, entries, row_words, bitmaps.words)
    return Rows(starts, entries), bitmaps


def frequent_pairs(
    index: RootIndex, roots: range, max_partners: np.ndarray, min_count: int, threads: int
) -> FrequentPairs:
    """Return the partners of `roots`, given an upper bound on the number that each has.

    Inside `device.parallel()`, the arrays are filled only when that context ends.
    """
    starts = starts_of(max_partners)
    pairs = FrequentPairs(
        starts=starts,
        lengths=np.empty(len(roots), np.int32),
        partners=np.empty(starts[-1], np.int32),
        counts=np.empty(starts[-1], np.int32),
    )
    buffer = np.zeros(2 * index.item_count * threads, np.int32)
    by_root = _lists(index.baskets_by_root)
    _find_pairs(len(roots), roots.start, by_root, _lists(index.baskets), index.item_count, min_count, pairs, buffer)
    return pairs


def project(index: RootIndex, roots: range, partners: Rows, threads: int) -> Bitmaps:
    """Return a bitmap for each of the `partners` of each root, with a bit for each of the root's baskets."""
    root_sizes = np.diff(index.baskets_by_root.starts[roots.start : roots.stop + 1])
    bitmaps = empty_bitmaps(root_sizes.repeat(np.diff(partners.starts)))
    buffer = np.zeros(index.item_count * threads, np.int64)
    _project(
        len(roots),
        roots.start,
        _lists(index.baskets_by_root),
        _lists(index.baskets),
        index.item_count,
        _lists(partners),
        bitmaps.starts,
        bitmaps.words,
        buffer,
    )
    return bitmaps
