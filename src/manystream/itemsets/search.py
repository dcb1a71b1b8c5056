"""Apriori, a level at a time.

Common items are mined on bitmaps of all baskets. An itemset with a rare item belongs to its rarest, its root, and is
mined on bitmaps of that item's baskets alone. Many roots go through the levels together.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from manystream.itemsets.levels import Index, Level, item_keys
from manystream.kernels.bitsets import Bitmaps, Candidates, words_for
from manystream.kernels.bitsets import baskets as lists_of
from manystream.kernels.devices import CpuDevice, Device
from manystream.kernels.pool import DevicePool, LazyMap, Stages
from manystream.kernels.sparse import Rows, runs, starts_of
from manystream.runtime.settings import setting

_BITMAP_WORDS = 1 << 23  # in a batch
_PIECES_A_MEMBER, _WORDS_A_CANDIDATE = 8, 24  # the latter stand for its bookkeeping
_WORDS_WORTH_PRUNING = 2048  # a shorter bitmap is counted sooner than a candidate's subsets are looked up
_WORDS_WORTH_THREADS = 1 << 22


class TooMany(Exception):
    pass


def _batches(costs: np.ndarray, budget: int) -> Iterator[tuple[int, int]]:
    ends = costs.cumsum()
    cuts = ends.searchsorted(np.arange(budget, ends[-1] if len(ends) else 0, budget))
    return pairwise(np.unique([0, *cuts, len(costs)]).tolist())


def _sorted_by_rank(baskets: Rows, ranks: np.ndarray, items: int) -> Rows:
    from scipy.sparse import csr_array

    kept = baskets.renumbered(ranks)
    matrix = csr_array((np.ones(len(kept.ids), bool), kept.ids, kept.starts), (kept.height, items)).tocsc()
    matrix.sum_duplicates()
    matrix = matrix.tocsr()
    return Rows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32))


class Search:
    """Raises `TooMany` as soon as it has found more than `limit` itemsets."""

    def __init__(self, devices: Sequence[Device], least: int, longest: int, limit: int) -> None:
        self._pool, self._least, self._longest, self._room = (
            DevicePool("itemset counting", devices),
            least,
            longest,
            limit,
        )
        self._host, self._found = CpuDevice(devices[-1].threads), list[list[Level]]()

    def run(self, baskets: Rows, supports: np.ndarray) -> list[Level]:
        items = np.flatnonzero(supports >= self._least)
        self._items = items[supports[items].argsort(kind="stable")].astype(np.int32)
        counts, ranks = supports[self._items], np.full(len(supports), -1, np.int32)
        self._keep(np.arange(len(items))[:, None], counts)
        if self._longest > 1 and len(items) > 1:
            # An item in one basket of 32 has a bitmap no larger than its list of baskets.
            rare = int(counts.searchsorted(baskets.height / setting("itemsets.common-one-in")))
            ranks[self._items] = np.arange(len(items))
            lists, bitmaps = lists_of.vertical(baskets, ranks, counts[:rare], len(items) - rare)
            self._climb(bitmaps, starts_of([len(items) - rare]), np.arange(rare, len(items)), None)
            if rare:
                self._from_roots(lists, _sorted_by_rank(baskets, ranks, len(items)))
        return [Level(*map(np.concatenate, zip(*parts, strict=True))) for parts in self._found]

    def _keep(self, ranks: np.ndarray, counts: np.ndarray) -> None:
        self._room -= len(counts)
        if self._room < 0:
            raise TooMany
        if len(counts):
            self._found += [[] for _ in range(ranks.shape[1] - len(self._found))]
            self._found[ranks.shape[1] - 1].append(Level(self._items.take(ranks), counts.astype(np.int64)))

    def _from_roots(self, lists: Rows, baskets: Rows) -> None:
        items, threads = len(self._items), self._host.threads
        company = np.add.reduceat(np.diff(baskets.starts)[lists.ids] - 1, lists.starts[:-1])
        most = np.minimum(company // self._least, items - 1 - np.arange(lists.height))
        for first, last in _batches(most * (words_for(np.diff(lists.starts)) + 1), _BITMAP_WORDS):
            sources = lists, baskets, items, range(first, last)
            with self._host.parallel():
                starts, partners, counts, found = lists_of.frequent_pairs(
                    *sources, most[first:last], self._least, threads
                )
            roots, places = np.arange(first, last).repeat(found), runs(starts[:-1], found)
            places = places[(roots * items + partners[places]).argsort()]
            groups = Rows(starts_of(found), partners[places])
            self._keep(np.column_stack([roots, groups.ids]), counts[places])
            if self._longest > 2:
                with self._host.parallel():
                    bitmaps = lists_of.project(*sources, groups, threads)
                self._climb(bitmaps, groups.starts, groups.ids, roots)

    def _climb(self, bitmaps: Bitmaps, groups: np.ndarray, ranks: np.ndarray, roots: np.ndarray | None) -> None:
        """A group's rows are of one length, and stand for the items of `ranks` within one of `roots`."""
        sets, ends = np.arange(len(ranks), dtype=np.int32)[:, None], groups[1:].repeat(np.diff(groups))
        lengths, on_device = np.diff(bitmaps.starts), LazyMap(lambda device: device.put(bitmaps))
        while len(sets) and sets.shape[1] + (roots is not None) < self._longest:
            parents, siblings, counts = self._extend(on_device, lengths, sets, ends - 1 - np.arange(len(sets)))
            longer = np.empty((len(parents), sets.shape[1] + 1), np.int32)
            longer[:, :-1], longer[:, -1] = sets.take(parents, axis=0), sets[siblings, -1]
            sets, ends = longer, np.bincount(parents).cumsum()[parents]
            self._keep(ranks[sets] if roots is None else np.column_stack([roots[sets[:, 0]], ranks[sets]]), counts)

    def _extend(self, bitmaps: LazyMap, lengths: np.ndarray, sets: np.ndarray, joins: np.ndarray) -> list[np.ndarray]:
        """The frequent joins of a parent and a later sibling: the rows of both, and the counts."""
        members, words, starts, found = self._pool.workers, int(lengths.max()), starts_of(joins), []
        keys = item_keys(len(lengths)) if words >= _WORDS_WORTH_PRUNING and sets.shape[1] > 1 else None
        index, budget = None if keys is None else Index(sets, keys), setting("itemsets.candidates")
        if len(members) > 1:
            even = int(starts[-1]) // (_PIECES_A_MEMBER * len(members))
            budget = min(budget, 1 + max(even, _WORDS_WORTH_THREADS // (words + _WORDS_A_CANDIDATE)))
        bounds = np.array([0, *(last for _, last in _batches(joins, budget))])

        def load(_: int, pieces: range) -> tuple[Candidates, np.ndarray]:
            first, last = bounds[[pieces.start, pieces.stop]]
            offsets = starts[first : last + 1] - starts[first]
            counts = np.zeros(offsets[-1], np.int32)
            if index and keys is not None:  # every subset of a frequent itemset is frequent
                parents = np.arange(first, last).repeat(joins[first:last])
                whole = index.keys[parents] + keys[sets[runs(np.arange(first, last) + 1, joins[first:last]), -1]]
                for column in sets[parents].T[:-1]:
                    counts[index.find(whole - keys[column]) < 0] = -1
            return Candidates(sets[first : last + joins[last - 1]], offsets, words), counts

        def count(member: int, _: range, loaded: tuple[Candidates, Any]) -> Any:
            if len(loaded[1]):
                members[member].bitsets.count(bitmaps[members[member]], *loaded)
            return loaded[1]

        def select(_: int, pieces: range, counts: np.ndarray) -> tuple[np.ndarray, ...]:
            (first, last), places = bounds[[pieces.start, pieces.stop]], np.flatnonzero(counts >= self._least)
            found.append(len(places))
            if sum(found) > self._room:
                raise TooMany
            own = np.arange(first, last).repeat(np.diff(places.searchsorted(starts[first : last + 1] - starts[first])))
            return own, own + 1 + places + starts[first] - starts[own], counts[places]

        candidates = np.diff(starts[bounds])
        sizes, footprints = 2 * candidates * (words + _WORDS_A_CANDIDATE), 8 * candidates
        parts = self._pool.run(sizes.tolist(), footprints.tolist(), Stages(load, count, select))
        return [np.concatenate(own) for own in zip(*parts, strict=True)]
