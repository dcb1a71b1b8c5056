"""Many searches in a trie at once.

One search is a chain of cache misses. Here a batch of searches advances in rounds, each of which prefetches for the
next, and no loop branches on the data. So the misses of different searches overlap.
"""

from typing import NamedTuple

from manystream.kernels import LANES, Doubles, Int64s, Ints
from manystream.kernels.native.bits import choose, first_equal
from manystream.kernels.native.compiler import inlined, not_inlined
from manystream.kernels.native.lanes import trailing_zeros
from manystream.kernels.native.records import Record
from manystream.kernels.native.vector import floats_at, int64s_at, ints_at, prefetch
from manystream.kernels.ngram.records import PACKED, backoff_of, candidates, score_of, word_of

BATCH = 1024  # searches, whose cache lines all fit into the second-level cache
_MASKS = BATCH // 64
BUFFER_INTS = 5 * BATCH + 8 * _MASKS


class Batch(NamedTuple):
    """Arrays with an integer or a bit for each row."""

    prefixes: Ints  # the entry that each word is to extend, or −1
    entries: Ints  # the results, or −1
    lengths: Ints  # of the longest n-gram found so far
    firsts: Ints  # each row's range of candidates
    counts: Ints
    live: Int64s  # the rows that have a prefix
    hopeful: Int64s  # those of them whose n-gram may be there
    searching: Int64s  # those whose range is still long
    found: Int64s  # before a search, the rows whose suffix was found


@inlined
def batch_at(address: int) -> Batch:
    """Return a batch in a buffer of `BUFFER_INTS` integers."""
    masks = address + 20 * BATCH
    return Batch(
        ints_at(address),
        ints_at(address + 4 * BATCH),
        ints_at(address + 8 * BATCH),
        ints_at(address + 12 * BATCH),
        ints_at(address + 16 * BATCH),
        int64s_at(masks),
        int64s_at(masks + 8 * _MASKS),
        int64s_at(masks + 16 * _MASKS),
        int64s_at(masks + 24 * _MASKS),
    )


@inlined
def _mark_live(table: Record, is_packed: bool, batch: Batch, rows: int) -> None:
    prefix_count = table.prefixes
    children = ints_at(table.children)
    for group in range((rows + 63) >> 6):
        live = 0
        for bit in range(min(64, rows - 64 * group)):
            prefix = batch.prefixes[64 * group + bit]
            live |= choose((prefix >= 0) & (prefix < prefix_count), 1, 0) << bit
        hopeful = live & batch.found[group] if table.has_suffixes else live
        batch.live[group] = live
        batch.hopeful[group] = hopeful
        while hopeful and not is_packed:
            prefetch(children, batch.prefixes[64 * group + trailing_zeros(hopeful)])
            hopeful &= hopeful - 1
    for row in range(rows):
        batch.entries[row] = -1


@inlined
def _open_ranges(table: Record, is_packed: bool, batch: Batch, ids: Ints, groups: int, short: int) -> None:
    words = ints_at(table.words)
    for group in range(groups):
        rest = batch.hopeful[group]
        searching = 0
        while rest:
            row = 64 * group + trailing_zeros(rest)
            first, count = candidates(table, is_packed, batch.prefixes[row], ids[row])
            batch.firsts[row] = first
            batch.counts[row] = count
            if not is_packed:
                prefetch(words, first + (count >> 1))
            searching |= choose(count > short, rest & -rest, 0)
            rest &= rest - 1
        batch.searching[group] = searching
        hopeless = batch.live[group] & ~batch.hopeful[group]
        while hopeless and not is_packed:
            prefetch(floats_at(table.backoffs), batch.prefixes[64 * group + trailing_zeros(hopeless)])
            hopeless &= hopeless - 1


@inlined
def _halve_ranges(table: Record, is_packed: bool, batch: Batch, ids: Ints, groups: int, short: int) -> bool:
    """Take one step of each binary search. Return whether any range is still long."""
    words = ints_at(table.words)
    any_searching = 0
    for group in range(groups):
        rest = batch.searching[group]
        searching = 0
        while rest:
            row = 64 * group + trailing_zeros(rest)
            half = batch.counts[row] >> 1
            first = batch.firsts[row]
            middle_word = word_of(table, True, first + half) if is_packed else words[first + half]
            first = choose(middle_word <= ids[row], first + half, first)
            count = batch.counts[row] - half
            batch.firsts[row] = first
            batch.counts[row] = count
            if not is_packed:
                prefetch(words, first + (count >> 1))
            searching |= choose(count > short, rest & -rest, 0)
            rest &= rest - 1
        batch.searching[group] = searching
        any_searching |= searching
    return any_searching != 0


@inlined
def _compare_ranges(table: Record, is_packed: bool, batch: Batch, ids: Ints, groups: int) -> None:
    words = ints_at(table.words)
    scores = table.scores
    backoffs = table.backoffs
    for group in range(groups):
        rest = batch.hopeful[group]
        found = 0
        while rest:
            row = 64 * group + trailing_zeros(rest)
            entry = batch.firsts[row]
            if is_packed:
                is_found = (batch.counts[row] > 0) & (word_of(table, True, entry) == ids[row])
            else:
                lane = first_equal(words, entry, batch.counts[row], ids[row])
                is_found = lane < LANES
                entry += lane
                prefetch(floats_at(choose(is_found, scores + 4 * entry, backoffs + 4 * batch.prefixes[row])), 0)
            batch.entries[row] = choose(is_found, entry, -1)
            found |= choose(is_found, rest & -rest, 0)
            rest &= rest - 1
        batch.found[group] = found


@inlined
def find_entries(table: Record, is_packed: bool, batch: Batch, ids: Ints, rows: int) -> None:
    """Fill `batch.entries`, and the sets `live` and `found`."""
    groups = (rows + 63) >> 6
    short = 1 if is_packed else LANES  # a range this long is compared at once
    _mark_live(table, is_packed, batch, rows)
    _open_ranges(table, is_packed, batch, ids, groups, short)
    while _halve_ranges(table, is_packed, batch, ids, groups, short):
        pass
    _compare_ranges(table, is_packed, batch, ids, groups)


@inlined
def _apply(table: Record, is_packed: bool, order: int, batch: Batch, ids: Ints, rows: int, scores: Doubles) -> None:
    find_entries(table, is_packed, batch, ids, rows)
    for group in range((rows + 63) >> 6):
        rest = batch.found[group]
        missed = batch.live[group] & ~rest
        while rest:
            row = 64 * group + trailing_zeros(rest)
            score = score_of(table, is_packed, order, batch.entries[row])
            if score == score:
                scores[row] = score
                batch.lengths[row] = order
            else:  # NaN marks an entry that is only a prefix
                missed |= rest & -rest
            rest &= rest - 1
        while missed:
            row = 64 * group + trailing_zeros(missed)
            scores[row] += backoff_of(table, is_packed, order - 1, batch.prefixes[row])
            missed &= missed - 1


@not_inlined
def apply_order(table: Record, order: int, batch: Batch, ids: Ints, rows: int, scores: Doubles) -> None:
    """Find the n-grams of one order, and bring `scores` from the order below up to this one."""
    if table.format == PACKED:
        _apply(table, True, order, batch, ids, rows, scores)
    else:
        _apply(table, False, order, batch, ids, rows, scores)
