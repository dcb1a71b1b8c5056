"""Apriori: find the frequent itemsets, one size after another.

Frequent items are numbered by rank, from the rarest up. Itemsets of common items are counted on bitmaps of all baskets.
An itemset with a rare item belongs to its rarest item, its root, and is counted on bitmaps of only the root's baskets.
Many roots go through the sizes together.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from manystream.itemsets.levels import Level, LevelIndex, draw_item_keys
from manystream.kernels import Array
from manystream.kernels.bitsets import Bitmaps, Candidates, words_for
from manystream.kernels.bitsets.baskets import RootIndex, baskets_by_item, frequent_pairs, project
from manystream.kernels.devices import CpuDevice, Device
from manystream.kernels.pool import DevicePool, LazyMap, Stages
from manystream.kernels.sparse import Rows, runs, starts_of
from manystream.runtime.settings import setting

_BITMAP_WORDS = 1 << 23  # for one batch of roots
_PIECES_PER_WORKER = 8
_OVERHEAD_WORDS = 24  # a candidate's bookkeeping takes as long as counting so many words
_WORDS_WORTH_PRUNING = 2048  # with shorter bitmaps, counting a candidate is quicker than looking up its subsets
_WORDS_WORTH_THREADS = 1 << 22


class TooManyItemsets(Exception):
    """The search has passed its limit."""


class _Joins(NamedTuple):
    """Frequent itemsets, each of which joins two rows of the level below."""

    parents: np.ndarray
    siblings: np.ndarray
    counts: np.ndarray


def _batch_bounds(costs: np.ndarray, budget: int) -> np.ndarray:
    """Return the bounds, from 0 to len(costs), of consecutive batches that each cost about `budget`."""
    totals = costs.cumsum()
    cuts = totals.searchsorted(np.arange(budget, totals[-1], budget))
    return np.unique([0, *cuts, len(costs)])


def _ranked_baskets(baskets: Rows, ranks: np.ndarray, item_count: int) -> Rows:
    """Return the baskets with ranks in place of items, sorted and without repeats."""
    from scipy.sparse import csr_array

    ranked = baskets.renumbered(ranks)
    matrix = csr_array((np.ones(len(ranked.ids), bool), ranked.ids, ranked.starts), (ranked.height, item_count))
    by_item = matrix.tocsc()  # transposing twice sorts in linear time
    by_item.sum_duplicates()
    matrix = by_item.tocsr()
    return Rows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32))


class _Extension:
    """Joins each itemset of a level with its later siblings, and counts these candidates on a pool of devices.

    `sets` [itemset, k] holds rows of the bitmaps, and `sibling_counts` says how many siblings follow each itemset.
    """

    def __init__(
        self,
        pool: DevicePool,
        bitmaps: LazyMap[Bitmaps],
        row_words: np.ndarray,
        sets: np.ndarray,
        sibling_counts: np.ndarray,
        min_count: int,
        limit: int,
    ) -> None:
        self._pool = pool
        self._bitmaps = bitmaps  # by device
        self._sets = sets
        self._sibling_counts = sibling_counts
        self._min_count = min_count
        self._limit = limit
        self._max_words = int(row_words.max())
        self._starts = starts_of(sibling_counts)  # each parent's first candidate
        self._piece_bounds = _batch_bounds(sibling_counts, self._candidates_per_piece())  # in parents
        self._frequent_per_segment: list[int] = []  # a list, since several threads add to it
        self._index: LevelIndex | None = None
        if self._max_words >= _WORDS_WORTH_PRUNING and sets.shape[1] > 1:
            self._item_keys = draw_item_keys(len(row_words))
            self._index = LevelIndex(sets, self._item_keys)

    def _candidates_per_piece(self) -> int:
        largest = setting("itemsets.candidates")
        worker_count = len(self._pool.workers)
        if worker_count == 1:
            return largest
        even_share = int(self._starts[-1]) // (_PIECES_PER_WORKER * worker_count)
        worth_a_thread = _WORDS_WORTH_THREADS // (self._max_words + _OVERHEAD_WORDS)
        return min(largest, 1 + max(even_share, worth_a_thread))

    def run(self) -> _Joins:
        """Return the candidates that are frequent. Raise `TooManyItemsets` as soon as they pass the limit."""
        candidate_counts = np.diff(self._starts[self._piece_bounds])
        work = 2 * candidate_counts * (self._max_words + _OVERHEAD_WORDS)
        piece_bytes = 8 * candidate_counts
        segments = self._pool.run(work.tolist(), piece_bytes.tolist(), Stages(self._load, self._count, self._select))
        return _Joins(*map(np.concatenate, zip(*segments, strict=True)))

    def _parents_of(self, pieces: range) -> tuple[int, int, np.ndarray]:
        """Return the range of the pieces' parents, and where each parent's candidates start within the pieces."""
        first = self._piece_bounds[pieces.start]
        last = self._piece_bounds[pieces.stop]
        return first, last, self._starts[first : last + 1] - self._starts[first]

    def _load(self, worker: int, pieces: range) -> tuple[Candidates, np.ndarray]:
        first, last, offsets = self._parents_of(pieces)
        counts = np.zeros(offsets[-1], np.int32)
        if self._index is not None:
            self._prune(self._index, first, last, counts)
        with_siblings = self._sets[first : last + self._sibling_counts[last - 1]]
        return Candidates(with_siblings, offsets, self._max_words), counts

    def _prune(self, index: LevelIndex, first: int, last: int, counts: np.ndarray) -> None:
        """Set a candidate's count to −1 if one of its subsets is not frequent, for then it cannot be either."""
        sibling_counts = self._sibling_counts[first:last]
        parents = np.arange(first, last).repeat(sibling_counts)
        siblings = runs(np.arange(first, last) + 1, sibling_counts)
        keys = index.keys[parents] + self._item_keys[self._sets[siblings, -1]]
        # Without either of its last two items, a candidate is its parent or its sibling, which are frequent.
        for removed_items in self._sets[parents].T[:-1]:
            counts[index.find(keys - self._item_keys[removed_items]) < 0] = -1

    def _count(self, worker: int, pieces: range, loaded: tuple[Candidates, Array]) -> Array:
        candidates, counts = loaded
        if len(counts):
            device = self._pool.workers[worker]
            device.bitsets.count(self._bitmaps[device], candidates, counts)
        return counts

    def _select(self, worker: int, pieces: range, counts: np.ndarray) -> _Joins:
        first, last, offsets = self._parents_of(pieces)
        frequent = np.flatnonzero(counts >= self._min_count)
        self._frequent_per_segment.append(len(frequent))
        if sum(self._frequent_per_segment) > self._limit:
            raise TooManyItemsets
        parents = np.arange(first, last).repeat(np.diff(frequent.searchsorted(offsets)))
        siblings = parents + 1 + frequent + self._starts[first] - self._starts[parents]
        return _Joins(parents, siblings, counts[frequent])


class Search:
    """One run of Apriori. It raises `TooManyItemsets` as soon as it has found more than `limit` itemsets."""

    def __init__(self, devices: Sequence[Device], min_count: int, max_length: int, limit: int) -> None:
        self._pool = DevicePool("itemset counting", devices)
        self._cpu = CpuDevice(devices[-1].threads)
        self._min_count = min_count
        self._max_length = max_length
        self._remaining = limit
        self._level_parts: list[list[Level]] = []  # by size

    def run(self, baskets: Rows, item_counts: np.ndarray) -> list[Level]:
        """Return the frequent itemsets by size, otherwise unsorted. `item_counts` holds each item's count."""
        frequent = np.flatnonzero(item_counts >= self._min_count)
        self._item_of_rank = frequent[item_counts[frequent].argsort(kind="stable")].astype(np.int32)
        self._add(np.arange(len(frequent))[:, None], item_counts[self._item_of_rank])
        if self._max_length > 1 and len(frequent) > 1:
            self._find_larger_sets(baskets, item_counts)
        return [Level(*map(np.concatenate, zip(*parts, strict=True))) for parts in self._level_parts]

    def _add(self, ranks: np.ndarray, counts: np.ndarray) -> None:
        """Add itemsets [itemset, item] to the result."""
        self._remaining -= len(counts)
        if self._remaining < 0:
            raise TooManyItemsets
        if not len(counts):
            return
        size = ranks.shape[1]
        while len(self._level_parts) < size:
            self._level_parts.append([])
        self._level_parts[size - 1].append(Level(self._item_of_rank.take(ranks), counts.astype(np.int64)))

    def _find_larger_sets(self, baskets: Rows, item_counts: np.ndarray) -> None:
        frequent_count = len(self._item_of_rank)
        counts_by_rank = item_counts[self._item_of_rank]
        ranks = np.full(len(item_counts), -1, np.int32)
        ranks[self._item_of_rank] = np.arange(frequent_count)
        # By default an item is common if it is in one basket of 32. Its bitmap is then no larger than its list.
        root_count = int(counts_by_rank.searchsorted(baskets.height / setting("itemsets.common-one-in")))
        common_count = frequent_count - root_count
        baskets_by_root, bitmaps = baskets_by_item(baskets, ranks, counts_by_rank[:root_count], common_count)
        common_items = Rows(starts_of([common_count]), np.arange(root_count, frequent_count))
        self._grow(bitmaps, common_items, None)
        if root_count:
            index = RootIndex(baskets_by_root, _ranked_baskets(baskets, ranks, frequent_count), frequent_count)
            self._search_roots(index)

    def _search_roots(self, index: RootIndex) -> None:
        """Find all itemsets with a rare item, for as many roots at a time as the bitmaps' memory allows."""
        by_root = index.baskets_by_root
        # Each partner takes at least `min_count` of the other entries in the root's baskets, and has a higher rank.
        other_entries = np.add.reduceat(np.diff(index.baskets.starts)[by_root.ids] - 1, by_root.starts[:-1])
        higher_ranks = index.item_count - 1 - np.arange(by_root.height)
        max_partners = np.minimum(other_entries // self._min_count, higher_ranks)
        max_words = max_partners * (words_for(np.diff(by_root.starts)) + 1)
        for first, last in pairwise(_batch_bounds(max_words, _BITMAP_WORDS).tolist()):
            self._search_batch(index, range(first, last), max_partners[first:last])

    def _search_batch(self, index: RootIndex, roots: range, max_partners: np.ndarray) -> None:
        with self._cpu.parallel():
            pairs = frequent_pairs(index, roots, max_partners, self._min_count, self._cpu.threads)
        root_of_pair = np.arange(roots.start, roots.stop).repeat(pairs.lengths)
        entries = runs(pairs.starts[:-1], pairs.lengths)
        entries = entries[(root_of_pair * index.item_count + pairs.partners[entries]).argsort()]  # by root and partner
        partners = Rows(starts_of(pairs.lengths), pairs.partners[entries])
        self._add(np.column_stack([root_of_pair, partners.ids]), pairs.counts[entries])
        if self._max_length > 2:
            with self._cpu.parallel():
                bitmaps = project(index, roots, partners, self._cpu.threads)
            self._grow(bitmaps, partners, root_of_pair)

    def _grow(self, bitmaps: Bitmaps, groups: Rows, roots: np.ndarray | None) -> None:
        """Find the itemsets that join two or more items of one group.

        `groups` holds the rank of the item that each bitmap stands for. A group is either all the common items or one
        root's partners. In the second case, `roots` holds each bitmap's root, which joins every itemset.
        """
        row_words = np.diff(bitmaps.starts)
        on_device = LazyMap(lambda device: device.put(bitmaps))
        max_size = self._max_length if roots is None else self._max_length - 1
        sets = np.arange(len(groups.ids), dtype=np.int32)[:, None]  # as rows of the bitmaps
        sibling_ends = groups.starts[1:].repeat(np.diff(groups.starts))
        while len(sets) and sets.shape[1] < max_size:
            sibling_counts = sibling_ends - 1 - np.arange(len(sets))
            joins = _Extension(
                self._pool, on_device, row_words, sets, sibling_counts, self._min_count, self._remaining
            ).run()
            larger = np.empty((len(joins.parents), sets.shape[1] + 1), np.int32)
            larger[:, :-1] = sets.take(joins.parents, axis=0)
            larger[:, -1] = sets[joins.siblings, -1]
            sets = larger
            sibling_ends = np.bincount(joins.parents).cumsum()[joins.parents]
            if roots is None:
                self._add(groups.ids[sets], joins.counts)
            else:
                self._add(np.column_stack([roots[sets[:, 0]], groups.ids[sets]]), joins.counts)
