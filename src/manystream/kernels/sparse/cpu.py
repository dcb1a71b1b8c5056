"""Scatter goes attribute by attribute, so each weight has one thread that adds to it, and needs no atomics."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from manystream.kernels import LANES, Array, Doubles, Floats, Int64s, Ints, padded
from manystream.kernels.native.lanes import first_lanes, store_first, trailing_zeros
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import (
    Vector,
    address_of,
    floats_at,
    inlined,
    load,
    not_inlined,
    part_range,
    pointer_to,
    prefetch,
    splat,
    store,
)
from manystream.kernels.sparse import NEVER, Pairs, Rows, Table
from manystream.runtime.trace import Cost

_ENTRIES_AHEAD = 128
_ATTRIBUTES_AHEAD = 24
_COUNTS_KEPT_APART = 8
_ATTRIBUTE_COST = 6  # in entries


class Postings(NamedTuple):
    """Attribute k of `attributes` occurs in rows[starts[k] : starts[k + 1]]."""

    attributes: np.ndarray
    starts: np.ndarray
    rows: np.ndarray
    values: np.ndarray | None


@inlined
def value_at(values: Floats, entry: int) -> np.float32:
    return values[entry] if address_of(values) else np.float32(1)


@inlined
def _sum_rows(
    first: int, last: int, ids: Ints, coming: Ints, values: Floats, full: int, block: int, low: Floats, high: Floats,
    end: Floats,
) -> tuple[Vector, Vector, int]:  # fmt: skip
    """Two vectors of each full row, and a bit for each entry that has pairs instead."""
    lows, highs, others = splat(0.0), splat(0.0), 0
    for entry in range(first, last):
        prefetch(low, min(coming[entry], full) * block)
        prefetch(end, min(coming[entry], full) * block)
        if ids[entry] < full:
            lows += value_at(values, entry) * load(low, ids[entry] * block)
            highs += value_at(values, entry) * load(high, ids[entry] * block)
        else:
            others |= 1 << (entry - first & 63)
    return lows, highs, others


@not_inlined
def gather_rows(
    first: int, last: int, starts: Int64s, ids: Ints, values: Floats, labels: int, depth: int, full: int,
    pair_starts: Int64s, pair_labels: Ints, weights: Floats, out: Floats,
) -> None:  # fmt: skip
    """Rows `first` up to `last`, to the start of `out`."""
    width, block, singles = -(-labels // LANES) * LANES, depth * labels, pointer_to(weights, full * depth * labels)
    for row in range(first, last):
        begin, end, others = starts[row], starts[row + 1], 0
        coming = pointer_to(ids, min(_ENTRIES_AHEAD, starts[last] - end))
        for level in range(depth):
            scores = pointer_to(out, ((row - first) * depth + level) * width)
            for at in range(0, width, 2 * LANES):
                source, second = pointer_to(weights, level * labels + at), LANES if at + LANES < width else 0
                places = source, pointer_to(source, second), pointer_to(source, min(labels - at, 2 * LANES) - 1)
                if address_of(values):
                    low, high, others = _sum_rows(begin, end, ids, coming, values, full, block, *places)
                else:  # compiled apart, without the products
                    low, high, others = _sum_rows(begin, end, ids, coming, floats_at(0), full, block, *places)
                store(scores, at + second, first_lanes(labels - at - second, high, splat(NEVER)))
                store(scores, at, first_lanes(labels - at, low, splat(NEVER)))
        scores = pointer_to(out, (row - first) * width)
        while others:
            entry, others = begin + trailing_zeros(others), others & others - 1
            while entry < end:
                if ids[entry] >= full:
                    for pair in range(pair_starts[ids[entry] - full], pair_starts[ids[entry] - full + 1]):
                        scores[pair_labels[pair]] += value_at(values, entry) * singles[pair]
                entry += 64


@Kernel
def _gather(
    part: int, parts: int, count: int, starts: Int64s, ids: Ints, values: Floats, labels: int, depth: int, full: int,
    pair_starts: Int64s, pair_labels: Ints, weights: Floats, out: Floats,
) -> None:  # fmt: skip
    first, last = part_range(count, part, parts)
    own = pointer_to(out, first * depth * (-(-labels // LANES) * LANES))
    gather_rows(first, last, starts, ids, values, labels, depth, full, pair_starts, pair_labels, weights, own)


@inlined
def _first_of_part(starts: Ints, count: int, part: int, parts: int) -> int:
    wanted, low, high = (starts[count] + _ATTRIBUTE_COST * count) * part // parts, 0, count
    while low < high:
        middle = (low + high) // 2
        if starts[middle] + _ATTRIBUTE_COST * middle < wanted:
            low = middle + 1
        else:
            high = middle
    return low


@Kernel
def _scatter(
    part: int, parts: int, count: int, attributes: Ints, starts: Ints, rows: Ints, values: Floats, labels: int,
    depth: int, full: int, pair_starts: Int64s, pair_labels: Ints, residuals: Floats, gradient: Floats,
) -> None:  # fmt: skip
    width, block = -(-labels // LANES) * LANES, depth * labels
    for k in range(_first_of_part(starts, count, part, parts), _first_of_part(starts, count, part + 1, parts)):
        attribute, coming = attributes[k], attributes[min(k + _ATTRIBUTES_AHEAD, count - 1)]
        if attribute >= full:
            for pair in range(pair_starts[attribute - full], pair_starts[attribute - full + 1]):
                total = np.float32(0)
                for entry in range(starts[k], starts[k + 1]):
                    total += value_at(values, entry) * residuals[rows[entry] * width + pair_labels[pair]]
                gradient[full * block + pair] += total
            continue
        for level in range(depth):
            for at in range(0, width, 2 * LANES):
                # The second vector ends with the row, over the first if need be: masked stores are slow before AVX-512.
                source, second = pointer_to(residuals, level * width + at), max(0, min(LANES, labels - at - LANES))
                target, reach = pointer_to(gradient, level * labels + at), min(labels - at, 2 * LANES) - 1
                prefetch(target, coming * block)
                prefetch(target, coming * block + reach // 2)
                prefetch(target, coming * block + reach)
                target = pointer_to(target, attribute * block)
                low = high = splat(0.0)
                for entry in range(starts[k], starts[k + 1]):
                    value = value_at(values, entry)
                    low += value * load(source, rows[entry] * depth * width)
                    high += value * load(source, rows[entry] * depth * width + second)
                low, high = low + load(target, 0), high + load(target, second)
                if labels - at < LANES:
                    store_first(target, 0, labels - at, low)
                else:
                    store(target, second, high)
                    store(target, 0, low)


@inlined
def _group(attribute: int, count: int, full: int) -> int:
    return min(count, _COUNTS_KEPT_APART) - 1 + (_COUNTS_KEPT_APART if attribute >= full else 0)


@Kernel
def _transpose(
    part: int, parts: int, height: int, starts: Int64s, ids: Ints, values: Floats, full: int, marks: Ints, found: Ints,
    groups: Int64s, attributes: Ints, new_starts: Ints, rows: Ints, new_values: Floats,
) -> None:  # fmt: skip
    """Attributes are grouped by how often they occur, so that the processor predicts each loop's length."""
    count = 0
    for entry in range(starts[height]):
        found[count] = ids[entry]
        count += marks[ids[entry]] == 0
        marks[ids[entry]] += 1
    for k in range(count):
        groups[_group(found[k], marks[found[k]], full) + 1] += 1
    for group in range(2 * _COUNTS_KEPT_APART):
        groups[group + 1] += groups[group]
    for k in range(count):
        group = _group(found[k], marks[found[k]], full)
        attributes[groups[group]] = found[k]
        groups[group] += 1
    new_starts[0] = 0
    for k in range(count):
        new_starts[k + 1] = new_starts[k] + marks[attributes[k]]
        marks[attributes[k]] = new_starts[k]
    for row in range(height):
        for entry in range(starts[row], starts[row + 1]):
            rows[marks[ids[entry]]] = row
            if address_of(values):
                new_values[marks[ids[entry]]] = values[entry]
            marks[ids[entry]] += 1
    for k in range(count):
        marks[attributes[k]] = 0


@Kernel
def _count_pairs(
    part: int, parts: int, count: int, items: Int64s, item_labels: Ints, item_weights: Doubles, starts: Int64s,
    ids: Ints, values: Floats, places: Int64s, attributes: Ints, labels: Ints, counts: Ints, sums: Doubles,
    squares: Doubles, found: Int64s,
) -> None:  # fmt: skip
    """Items come in order of label, so an attribute's latest pair is the only one that can recur."""
    pairs = first_of_label = 0
    for item in range(count):
        if item and item_labels[item] != item_labels[item - 1]:
            first_of_label = pairs
        for entry in range(starts[items[item]], starts[items[item] + 1]):
            if places[ids[entry]] < first_of_label:
                places[ids[entry]] = pairs
                attributes[pairs], labels[pairs] = ids[entry], item_labels[item]
                counts[pairs], sums[pairs], squares[pairs] = 0, 0, 0
                pairs += 1
            value = np.float64(value_at(values, entry))
            counts[places[ids[entry]]] += 1
            sums[places[ids[entry]]] += item_weights[item] * value
            squares[places[ids[entry]]] += item_weights[item] * value * value
    found[0] = pairs


def _cost(table: Table, attributes: np.ndarray, counts: np.ndarray, scores: np.ndarray, passes: int) -> Cost:
    singles = np.maximum(attributes - table.full, 0)
    pairs = table.pair_starts.take(singles + 1, mode="clip") - table.pair_starts[singles]
    weights = np.where(attributes < table.full, table.depth * table.labels, pairs)
    return Cost(4 * int(passes * weights.sum() + counts.sum()) + scores.nbytes, 2 * int(weights @ counts))


def gather(rows: Rows, table: Table, weights: Array, out: Array) -> None:
    assert out.size == rows.height * table.depth * padded(table.labels)

    def cost() -> Cost:
        attributes = np.flatnonzero((counts := np.bincount(rows.ids)) > 0)
        return _cost(table, attributes, counts[attributes], out, 1)

    _gather.configured(pieces=rows.height // 512, cost=cost)(rows.height, *rows, *table, weights, out)


def indexer(table: Table) -> Callable[[Rows], Postings]:
    marks = np.zeros(table.attributes, np.int32)  # left at zero by each batch, which then costs only its own size

    def index(rows: Rows) -> Postings:
        found, attributes, starts, places = (np.empty(len(rows.ids) + 1, np.int32) for _ in range(4))
        groups = np.zeros(2 * _COUNTS_KEPT_APART + 1, np.int64)
        values = None if rows.values is None else np.empty_like(rows.values)
        _transpose(rows.height, *rows, table.full, marks, found, groups, attributes, starts, places, values)
        return Postings(attributes[: groups[-1]].copy(), starts[: groups[-1] + 1].copy(), places, values)

    return index


def scatter(postings: Postings, table: Table, residuals: Array, gradient: Array) -> None:
    _scatter.configured(
        pieces=len(postings.rows) // 8192,
        cost=lambda: _cost(table, postings.attributes, np.diff(postings.starts), residuals, 2),
    )(len(postings.attributes), *postings, *table, residuals, gradient)


def count_pairs(rows: Rows, attributes: int, items: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Pairs:
    """Item k is row items[k] with labels[k], counted weights[k] times."""
    order, most = np.argsort(labels, kind="stable"), int(np.diff(rows.starts)[items].sum())
    pairs, found = Pairs(*(np.empty(most, kind) for kind in "iiidd")), np.zeros(1, np.int64)
    sorted_items = items[order].astype(np.int64), labels[order].astype(np.int32), weights[order].astype(np.float64)
    _count_pairs(len(items), *sorted_items, *rows, np.full(attributes, -1, np.int64), *pairs, found)
    order = np.sort(pairs.attributes[: found[0]].astype(np.int64) << 32 | np.arange(found[0])) & 0xFFFFFFFF
    return Pairs(*(column[order] for column in pairs))
