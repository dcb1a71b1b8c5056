"""Lists of baskets become bitmaps, on a CPU. Items are numbered from the rarest up, and baskets are sorted.

A rare item, the root, gets a bitmap for each later item that is frequent with it, over only the root's own baskets.
"""

import numpy as np

from manystream.kernels import Int64s, Ints
from manystream.kernels.bitsets import Bitmaps, blank
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import pointer_to, prefetch
from manystream.kernels.sparse import Rows, starts_of


@Kernel
def _tally(part: int, parts: int, baskets: int, starts: Int64s, ids: Ints, seen: Ints, counts: Int64s) -> None:
    for basket in range(baskets):
        for at in range(starts[basket], starts[basket + 1]):
            counts[ids[at]] += seen[ids[at]] != basket + 1
            seen[ids[at]] = basket + 1


@Kernel
def _distribute(
    part: int, parts: int, baskets: int, starts: Int64s, ids: Ints, ranks: Ints, rare: int, seen: Ints, ends: Int64s,
    lists: Ints, row_words: int, words: Int64s,
) -> None:  # fmt: skip
    for basket in range(baskets):
        for at in range(starts[basket], starts[basket + 1]):
            rank = ranks[ids[at]]
            if rank >= rare:
                words[(rank - rare) * row_words + (basket >> 6)] |= 1 << (basket & 63)
            elif rank >= 0 and seen[rank] != basket + 1:
                seen[rank], lists[ends[rank]] = basket + 1, basket
                ends[rank] += 1


@Kernel
def _pairs(
    part: int, parts: int, roots: int, first_root: int, list_starts: Int64s, lists: Ints, starts: Int64s, ids: Ints,
    least: int, items: int, room_starts: Int64s, partners: Ints, counts: Ints, found: Ints, room: Ints,
) -> None:  # fmt: skip
    tally, met = pointer_to(room, 2 * items * part), pointer_to(room, 2 * items * part + items)
    for root in range(part, roots, parts):
        size, item, kept = 0, first_root + root, room_starts[root]
        for entry in range(list_starts[item], list_starts[item + 1]):
            prefetch(ids, starts[lists[min(entry + 8, list_starts[item + 1] - 1)] + 1] - 1)
            at = starts[lists[entry] + 1] - 1
            while ids[at] > item:
                met[size], size = ids[at], size + (tally[ids[at]] == 0)
                tally[ids[at]] += 1
                at -= 1
        for place in range(size):
            if tally[met[place]] >= least:
                partners[kept], counts[kept], kept = met[place], tally[met[place]], kept + 1
            tally[met[place]] = 0
        found[root] = kept - room_starts[root]


@Kernel
def _project(
    part: int, parts: int, roots: int, first_root: int, list_starts: Int64s, lists: Ints, starts: Int64s, ids: Ints,
    items: int, groups: Int64s, partners: Ints, row_starts: Int64s, words: Int64s, room: Int64s,
) -> None:  # fmt: skip
    places = pointer_to(room, items * part)  # 1 + where an item's row starts, or 0
    for root in range(part, roots, parts):
        item = first_root + root
        for row in range(groups[root], groups[root + 1]):
            places[partners[row]] = row_starts[row] + 1
        for bit in range((list_starts[item + 1] - list_starts[item]) * (groups[root + 1] - groups[root] > 1)):
            at = starts[lists[list_starts[item] + bit] + 1] - 1
            while ids[at] > item:
                if places[ids[at]]:
                    words[places[ids[at]] - 1 + (bit >> 6)] |= 1 << (bit & 63)
                at -= 1
        for row in range(groups[root], groups[root + 1]):
            places[partners[row]] = 0


def supports(baskets: Rows, items: int) -> np.ndarray:
    """An item that a basket repeats counts once."""
    counts = np.zeros(items, np.int64)
    _tally(baskets.height, baskets.starts, baskets.ids, np.zeros(items, np.int32), counts)
    return counts


def vertical(baskets: Rows, ranks: np.ndarray, rare_counts: np.ndarray, common: int) -> tuple[Rows, Bitmaps]:
    """The baskets of each item: lists for the rare ones, and bits for the rest. A negative rank is left out."""
    starts, rare, bitmaps = starts_of(rare_counts), len(rare_counts), blank(np.full(common, baskets.height))
    lists, row_words = np.empty(starts[-1], np.int32), len(bitmaps.words) // max(common, 1)
    outputs = np.zeros(rare, np.int32), starts.copy(), lists, row_words, bitmaps.words
    _distribute(baskets.height, baskets.starts, baskets.ids, ranks, rare, *outputs)
    return Rows(starts, lists), bitmaps


def frequent_pairs(
    lists: Rows, baskets: Rows, items: int, roots: range, most: np.ndarray, least: int, threads: int
) -> tuple[np.ndarray, ...]:
    """Room for `most` partners of each root, and their counts; and how many each has. Filled when the kernel runs."""
    starts = starts_of(most)
    partners, counts, found = (np.empty(size, np.int32) for size in (starts[-1], starts[-1], len(roots)))
    sources, room = (*lists[:2], *baskets[:2]), np.zeros(2 * items * threads, np.int32)
    _pairs(len(roots), roots.start, *sources, least, items, starts, partners, counts, found, room)
    return starts, partners, counts, found


def project(
    lists: Rows, baskets: Rows, items: int, roots: range, partners: Rows, threads: int
) -> Bitmaps:  # fmt: skip
    bitmaps = blank(np.diff(lists.starts[roots.start : roots.stop + 1]).repeat(np.diff(partners.starts)))
    sources, room = (*lists[:2], *baskets[:2]), np.zeros(items * threads, np.int64)
    _project(len(roots), roots.start, *sources, items, *partners[:2], bitmaps.starts, bitmaps.words, room)
    return bitmaps
