"""Gather and scatter on a CPU.

Scatter goes attribute by attribute, so only one thread adds to each weight, and it needs no atomics.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from manystream.kernels import LANES, Array, Doubles, Floats, Int64s, Ints, padded
from manystream.kernels.native.compiler import inlined, not_inlined
from manystream.kernels.native.lanes import first_lanes, store_first, trailing_zeros
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import (
    Vector,
    address_of,
    floats_at,
    load,
    part_range,
    pointer_to,
    prefetch,
    splat,
    store,
)
from manystream.kernels.sparse import NEVER, Pairs, Postings, Rows, Table
from manystream.runtime.trace import Cost

_ENTRIES_AHEAD = 128  # how far ahead gather prefetches weights
_ATTRIBUTES_AHEAD = 24  # how far ahead scatter prefetches the gradient
_MASK_BITS = 64
_COUNT_GROUPS = 8  # attributes that occur once, twice, ... and at least this many times
_ATTRIBUTE_COST = 6  # scatter's fixed cost for an attribute, in entries
_ROWS_PER_PIECE = 512
_ENTRIES_PER_PIECE = 8192


@inlined
def value_at(values: Floats, entry: int) -> np.float32:
    """Return an entry's value, which is 1 if there are no `values`."""
    return values[entry] if address_of(values) else np.float32(1)


@inlined
def padded_width(labels: int) -> int:
    """Return `padded(labels)` inside a kernel."""
    return -(-labels // LANES) * LANES


@inlined
def _sum_full_rows(
    begin: int, end: int, ids: Ints, ids_ahead: Ints, values: Floats, table: Table, weights: Floats, second: int,
    last_label: int,
) -> tuple[Vector, Vector, int]:  # fmt: skip
    """Sum two vectors of weights, at offsets 0 and `second`, over the entries that have full rows.

    Also return a mask of the other entries, which have pairs. Entry `begin + k` sets bit k mod 64.
    """
    full = table.full
    block_size = table.depth * table.labels
    second_weights = pointer_to(weights, second)
    last_weights = pointer_to(weights, last_label)
    low = splat(0.0)
    high = splat(0.0)
    pair_mask = 0
    for entry in range(begin, end):
        prefetch(weights, min(ids_ahead[entry], full) * block_size)
        prefetch(last_weights, min(ids_ahead[entry], full) * block_size)
        if ids[entry] < full:
            low += value_at(values, entry) * load(weights, ids[entry] * block_size)
            high += value_at(values, entry) * load(second_weights, ids[entry] * block_size)
        else:
            pair_mask |= 1 << ((entry - begin) & (_MASK_BITS - 1))
    return low, high, pair_mask


@inlined
def _add_pairs(begin: int, end: int, pair_mask: int, rows: Rows, table: Table, weights: Floats, scores: Floats) -> None:
    """Add to one row of scores the weights of the entries that have pairs, which `pair_mask` marks."""
    pair_weights = pointer_to(weights, table.full * table.depth * table.labels)
    while pair_mask:
        entry = begin + trailing_zeros(pair_mask)
        pair_mask &= pair_mask - 1
        while entry < end:
            if rows.ids[entry] >= table.full:
                k = rows.ids[entry] - table.full
                for pair in range(table.pair_starts[k], table.pair_starts[k + 1]):
                    scores[table.pair_labels[pair]] += value_at(rows.values, entry) * pair_weights[pair]
            entry += _MASK_BITS


@not_inlined
def gather_rows(first: int, last: int, rows: Rows, table: Table, weights: Floats, out: Floats) -> None:
    """Write the scores of the rows from `first` up to `last` at the start of `out`."""
    labels = table.labels
    width = padded_width(labels)
    for row in range(first, last):
        begin = rows.starts[row]
        end = rows.starts[row + 1]
        ids_ahead = pointer_to(rows.ids, min(_ENTRIES_AHEAD, rows.starts[last] - end))
        row_scores = pointer_to(out, (row - first) * table.depth * width)
        pair_mask = 0
        for level in range(table.depth):
            scores = pointer_to(row_scores, level * width)
            for y in range(0, width, 2 * LANES):
                source = pointer_to(weights, level * labels + y)
                second = LANES if y + LANES < width else 0
                last_label = min(labels - y, 2 * LANES) - 1
                if address_of(rows.values):
                    low, high, pair_mask = _sum_full_rows(
                        begin, end, rows.ids, ids_ahead, rows.values, table, source, second, last_label
                    )
                else:  # this call is compiled separately, without the multiplications
                    low, high, pair_mask = _sum_full_rows(
                        begin, end, rows.ids, ids_ahead, floats_at(0), table, source, second, last_label
                    )
                store(scores, y + second, first_lanes(labels - y - second, high, splat(NEVER)))
                store(scores, y, first_lanes(labels - y, low, splat(NEVER)))
        _add_pairs(begin, end, pair_mask, rows, table, weights, row_scores)


@Kernel
def _gather(part: int, parts: int, height: int, rows: Rows, table: Table, weights: Floats, out: Floats) -> None:
    first, last = part_range(height, part, parts)
    gather_rows(first, last, rows, table, weights, pointer_to(out, first * table.depth * padded_width(table.labels)))


@inlined
def _first_of_part(starts: Ints, count: int, part: int, parts: int) -> int:
    """Return the first of the `count` attributes that goes to this part, such that all parts cost about the same."""
    cost_before = (starts[count] + _ATTRIBUTE_COST * count) * part // parts
    low = 0
    high = count
    while low < high:
        middle = (low + high) // 2
        if starts[middle] + _ATTRIBUTE_COST * middle < cost_before:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _scatter_pairs(k: int, index: Postings, table: Table, residuals: Floats, gradient: Floats) -> None:
    """Add the gradient of attribute k of the index, which has pairs."""
    width = padded_width(table.labels)
    first_pair_weight = table.full * table.depth * table.labels
    rank = index.attributes[k] - table.full
    for pair in range(table.pair_starts[rank], table.pair_starts[rank + 1]):
        total = np.float32(0)
        for entry in range(index.starts[k], index.starts[k + 1]):
            total += value_at(index.values, entry) * residuals[index.rows[entry] * width + table.pair_labels[pair]]
        gradient[first_pair_weight + pair] += total


@inlined
def _scatter_full_rows(k: int, ahead: int, index: Postings, table: Table, residuals: Floats, gradient: Floats) -> None:
    """Add the gradient of attribute k of the index, which has full rows, and prefetch that of the attribute `ahead`."""
    labels = table.labels
    width = padded_width(labels)
    block_size = table.depth * labels
    attribute = index.attributes[k]
    for level in range(table.depth):
        for y in range(0, width, 2 * LANES):
            source = pointer_to(residuals, level * width + y)
            # The second vector ends with the row, even if it overlaps the first: masked stores are slow before AVX-512.
            second = max(0, min(LANES, labels - y - LANES))
            last_label = min(labels - y, 2 * LANES) - 1
            target = pointer_to(gradient, level * labels + y)
            prefetch(target, ahead * block_size)
            prefetch(target, ahead * block_size + last_label // 2)
            prefetch(target, ahead * block_size + last_label)
            target = pointer_to(target, attribute * block_size)
            low = high = splat(0.0)
            for entry in range(index.starts[k], index.starts[k + 1]):
                value = value_at(index.values, entry)
                low += value * load(source, index.rows[entry] * table.depth * width)
                high += value * load(source, index.rows[entry] * table.depth * width + second)
            low += load(target, 0)
            high += load(target, second)
            if labels - y < LANES:
                store_first(target, 0, labels - y, low)
            else:
                store(target, second, high)
                store(target, 0, low)


@Kernel
def _scatter(
    part: int, parts: int, count: int, index: Postings, table: Table, residuals: Floats, gradient: Floats
) -> None:
    first = _first_of_part(index.starts, count, part, parts)
    last = _first_of_part(index.starts, count, part + 1, parts)
    for k in range(first, last):
        if index.attributes[k] >= table.full:
            _scatter_pairs(k, index, table, residuals, gradient)
        else:
            ahead = index.attributes[min(k + _ATTRIBUTES_AHEAD, count - 1)]
            _scatter_full_rows(k, ahead, index, table, residuals, gradient)


@inlined
def _group_of(attribute: int, occurrences: int, full: int) -> int:
    """Return an attribute's group, by how often it occurs. Those with pairs come after those with full rows."""
    return min(occurrences, _COUNT_GROUPS) - 1 + (_COUNT_GROUPS if attribute >= full else 0)


@Kernel
def _transpose(
    part: int, parts: int, height: int, rows: Rows, full: int, counters: Ints, distinct: Ints, group_starts: Int64s,
    out: Postings,
) -> None:  # fmt: skip
    """Fill `out`, and leave its number of attributes at the end of `group_starts`.

    Attributes are grouped by how often they occur, so that the processor predicts the length of scatter's loops.
    `counters` has a zero for each attribute, before and after.
    """
    count = 0
    for entry in range(rows.starts[height]):
        attribute = rows.ids[entry]
        distinct[count] = attribute
        count += counters[attribute] == 0  # no branch, because it could not be predicted
        counters[attribute] += 1

    # A counting sort by group.
    for k in range(count):
        group_starts[_group_of(distinct[k], counters[distinct[k]], full) + 1] += 1
    for group in range(2 * _COUNT_GROUPS):
        group_starts[group + 1] += group_starts[group]
    for k in range(count):
        group = _group_of(distinct[k], counters[distinct[k]], full)
        out.attributes[group_starts[group]] = distinct[k]
        group_starts[group] += 1

    # From here on, an attribute's counter is the position of its next posting.
    out.starts[0] = 0
    for k in range(count):
        out.starts[k + 1] = out.starts[k] + counters[out.attributes[k]]
        counters[out.attributes[k]] = out.starts[k]
    for row in range(height):
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            attribute = rows.ids[entry]
            out.rows[counters[attribute]] = row
            if address_of(rows.values):
                out.values[counters[attribute]] = rows.values[entry]
            counters[attribute] += 1
    for k in range(count):
        counters[out.attributes[k]] = 0


class _LabelledRows(NamedTuple):
    """Item k is the row rows[k] with the label labels[k], counted weights[k] times."""

    rows: Int64s
    labels: Ints
    weights: Doubles


@Kernel
def _count_pairs(
    part: int, parts: int, count: int, items: _LabelledRows, rows: Rows, latest_pairs: Int64s, out: Pairs,
    pair_count: Int64s,
) -> None:  # fmt: skip
    """Count pairs into `out`. The items are sorted by label, so only an attribute's latest pair can occur again."""
    next_pair = 0
    first_pair_of_label = 0
    for item in range(count):
        if item and items.labels[item] != items.labels[item - 1]:
            first_pair_of_label = next_pair
        row = items.rows[item]
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            attribute = rows.ids[entry]
            if latest_pairs[attribute] < first_pair_of_label:
                latest_pairs[attribute] = next_pair
                out.attributes[next_pair] = attribute
                out.labels[next_pair] = items.labels[item]
                out.counts[next_pair] = 0
                out.sums[next_pair] = 0
                out.squares[next_pair] = 0
                next_pair += 1
            pair = latest_pairs[attribute]
            value = np.float64(value_at(rows.values, entry))
            out.counts[pair] += 1
            out.sums[pair] += items.weights[item] * value
            out.squares[pair] += items.weights[item] * value * value
    pair_count[0] = next_pair


def _cost(table: Table, attributes: np.ndarray, counts: np.ndarray, scores: np.ndarray, passes: int) -> Cost:
    """Return the cost of a product in which `attributes` occur `counts` times, with `passes` over their weights."""
    ranks = np.maximum(attributes - table.full, 0)
    pair_counts = table.pair_starts.take(ranks + 1, mode="clip") - table.pair_starts[ranks]
    weight_counts = np.where(attributes < table.full, table.depth * table.labels, pair_counts)
    bytes_moved = 4 * int(passes * weight_counts.sum() + counts.sum()) + scores.nbytes
    return Cost(bytes_moved, 2 * int(weight_counts @ counts))


def gather(rows: Rows, table: Table, weights: Array, out: Array) -> None:
    assert out.size == rows.height * table.depth * padded(table.labels)

    def cost() -> Cost:
        counts = np.bincount(rows.ids)
        attributes = np.flatnonzero(counts > 0)
        return _cost(table, attributes, counts[attributes], out, passes=1)

    _gather.configured(pieces=rows.height // _ROWS_PER_PIECE, cost=cost)(rows.height, rows, table, weights, out)


def indexer(table: Table) -> Callable[[Rows], Postings]:
    counters = np.zeros(table.attributes, np.int32)  # each call leaves zeros here, so it costs only its rows' size

    def transpose(rows: Rows) -> Postings:
        distinct, attributes, starts, row_numbers = (np.empty(len(rows.ids) + 1, np.int32) for _ in range(4))
        values = None if rows.values is None else np.empty_like(rows.values)
        group_starts = np.zeros(2 * _COUNT_GROUPS + 1, np.int64)
        index = Postings(attributes, starts, row_numbers, values)
        _transpose(rows.height, rows, table.full, counters, distinct, group_starts, index)
        count = group_starts[-1]
        return Postings(attributes[:count].copy(), starts[: count + 1].copy(), row_numbers, values)

    return transpose


def scatter(index: Postings, table: Table, residuals: Array, gradient: Array) -> None:
    def cost() -> Cost:
        return _cost(table, index.attributes, np.diff(index.starts), residuals, passes=2)

    kernel = _scatter.configured(pieces=len(index.rows) // _ENTRIES_PER_PIECE, cost=cost)
    kernel(len(index.attributes), index, table, residuals, gradient)


def count_pairs(rows: Rows, attributes: int, items: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Pairs:
    """Count how often each of the `attributes` occurs with each label.

    Item k is the row items[k] with the label labels[k], counted weights[k] times.
    """
    by_label = np.argsort(labels, kind="stable")
    sorted_items = _LabelledRows(
        items[by_label].astype(np.int64), labels[by_label].astype(np.int32), weights[by_label].astype(np.float64)
    )
    capacity = int(np.diff(rows.starts)[items].sum())
    pairs = Pairs(*(np.empty(capacity, dtype) for dtype in (np.int32, np.int32, np.int32, np.float64, np.float64)))
    pair_count = np.zeros(1, np.int64)
    _count_pairs(len(items), sorted_items, rows, np.full(attributes, -1, np.int64), pairs, pair_count)

    # This is a stable argsort by attribute, with each pair's index in the low half of its key.
    keys = pairs.attributes[: pair_count[0]].astype(np.int64) << 32 | np.arange(pair_count[0])
    by_attribute = np.sort(keys) & 0xFFFFFFFF
    return Pairs(*(column[by_attribute] for column in pairs))
