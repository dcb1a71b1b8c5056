"""Runs lie at random places in a large table, so each token's are fetched while an earlier token's are added."""

import math

from manystream.kernels import LANES, Array, Floats, Ints
from manystream.kernels.direct import STRETCH
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import inlined, lane_sum, load, part_range, pointer_to, prefetch, splat, store

_AHEAD = 2
_REGION_BITS = 16  # regions of the table are dealt out to the parts, so that overlapping runs cannot race


@inlined
def _add_scaled(target: Floats, source: Floats, length: int, factor: float) -> None:
    whole, factors = length - length % LANES, splat(factor)
    for j in range(0, whole, LANES):
        store(target, j, load(target, j) + factors * load(source, j))
    for j in range(whole, length):
        target[j] += factor * source[j]


@inlined
def _fetch(weights: Floats, starts: Ints, sizes: Ints, token: int, orders: int) -> None:
    for order in range(orders):
        for j in range(0, min(sizes[token], 8 * LANES) + LANES, LANES):
            prefetch(weights, starts[token * orders + order] + j)


@Kernel
def _add(
    part: int, parts: int, weights: Floats, size: int, starts: Ints, orders: int, sizes: Ints, out: Floats,
    count: int, width: int, accumulate: int,
) -> None:  # fmt: skip
    first, last = part_range(count, part, parts)
    for token in range(first, last):
        _fetch(weights, starts, sizes, min(token + _AHEAD, last - 1), orders)
        row, length = pointer_to(out, token * width), int(sizes[token])
        if not accumulate:
            for j in range(length):
                row[j] = 0.0
        for order in range(orders):
            start = starts[token * orders + order]
            if start < 0:
                break
            length = min(length, size - start)
            _add_scaled(row, pointer_to(weights, start), length, 1.0)


@Kernel
def _count(
    part: int, parts: int, squares: Floats, starts: Ints, orders: int, sizes: Ints, gradient: Floats, count: int,
    width: int,
) -> None:  # fmt: skip
    for token in range(count):
        if starts[token * orders] < 0:
            continue
        row, length, sums = pointer_to(gradient, token * width), sizes[token], splat(0.0)
        for j in range(0, length - length % LANES, LANES):
            sums += load(row, j) * load(row, j)
        total = lane_sum(sums)
        for j in range(length - length % LANES, length):
            total += row[j] * row[j]
        for order in range(orders):
            start = starts[token * orders + order]
            if start < 0:
                break
            if (start >> _REGION_BITS) % parts == part:
                squares[start // STRETCH] += total


@Kernel
def _update(
    part: int, parts: int, weights: Floats, size: int, squares: Floats, starts: Ints, orders: int, sizes: Ints,
    gradient: Floats, count: int, width: int, rate: Floats,
) -> None:  # fmt: skip
    for token in range(count):
        _fetch(weights, starts, sizes, min(token + _AHEAD, count - 1), orders)
        length = int(sizes[token])
        for order in range(orders):
            start = starts[token * orders + order]
            if start < 0:
                break
            length = min(length, size - start)
            for region in range(start >> _REGION_BITS, ((start + length - 1) >> _REGION_BITS) + 1):
                if region % parts == part:
                    low, high = max(start, region << _REGION_BITS), min(start + length, (region + 1) << _REGION_BITS)
                    step = -rate[0] / math.sqrt(squares[start // STRETCH])
                    _add_scaled(
                        pointer_to(weights, low), pointer_to(gradient, token * width + low - start), high - low, step
                    )


def add(weights: Array, starts: Array, sizes: Array, out: Array, accumulate: bool) -> None:
    _add(weights, len(weights), starts, len(starts) // len(sizes), sizes, out, *out.shape, accumulate)


def update(weights: Array, squares: Array, starts: Array, sizes: Array, gradient: Array, rate: Array) -> None:
    runs = starts, len(starts) // len(sizes), sizes
    _count(squares, *runs, gradient, *gradient.shape)
    _update(weights, len(weights), squares, *runs, gradient, *gradient.shape, rate)
