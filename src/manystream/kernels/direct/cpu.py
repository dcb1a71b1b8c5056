"""Runs lie at random places in a large table, so each token's are prefetched while an earlier token's are added."""

import math

from manystream.kernels import LANES, Floats
from manystream.kernels.direct import STRETCH, Runs
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.rowwise import squared_norm
from manystream.kernels.native.vector import load, part_range, pointer_to, prefetch, splat, store

_TOKENS_AHEAD = 2
_REGION_BITS = 16  # regions of the table are dealt out to the parts, so that overlapping runs cannot race


@inlined
def _add_scaled(target: Floats, source: Floats, length: int, factor: float) -> None:
    whole = length - length % LANES
    factors = splat(factor)
    for j in range(0, whole, LANES):
        store(target, j, load(target, j) + factors * load(source, j))
    for j in range(whole, length):
        target[j] += factor * source[j]


@inlined
def _prefetch_runs(weights: Floats, runs: Runs, token: int) -> None:
    for order in range(runs.orders):
        for j in range(0, min(runs.sizes[token], 8 * LANES) + LANES, LANES):
            prefetch(weights, runs.starts[token * runs.orders + order] + j)


@Kernel
def _add(
    part: int, parts: int, weights: Floats, size: int, runs: Runs, out: Floats, count: int, width: int, accumulate: int
) -> None:
    first, last = part_range(count, part, parts)
    for token in range(first, last):
        _prefetch_runs(weights, runs, min(token + _TOKENS_AHEAD, last - 1))
        row = pointer_to(out, token * width)
        length = int(runs.sizes[token])
        if not accumulate:
            for j in range(length):
                row[j] = 0.0
        for order in range(runs.orders):
            start = runs.starts[token * runs.orders + order]
            if start < 0:
                break
            length = min(length, size - start)
            _add_scaled(row, pointer_to(weights, start), length, 1.0)


@Kernel
def _add_squares(part: int, parts: int, squares: Floats, runs: Runs, gradient: Floats, count: int, width: int) -> None:
    for token in range(count):
        if runs.starts[token * runs.orders] < 0:
            continue
        total = squared_norm(pointer_to(gradient, token * width), runs.sizes[token])
        for order in range(runs.orders):
            start = runs.starts[token * runs.orders + order]
            if start < 0:
                break
            if (start >> _REGION_BITS) % parts == part:
                squares[start // STRETCH] += total


@Kernel
def _update(
    part: int, parts: int, weights: Floats, size: int, squares: Floats, runs: Runs, gradient: Floats, count: int,
    width: int, rate: Floats,
) -> None:  # fmt: skip
    for token in range(count):
        _prefetch_runs(weights, runs, min(token + _TOKENS_AHEAD, count - 1))
        length = int(runs.sizes[token])
        for order in range(runs.orders):
            start = runs.starts[token * runs.orders + order]
            if start < 0:
                break
            length = min(length, size - start)
            for region in range(start >> _REGION_BITS, ((start + length - 1) >> _REGION_BITS) + 1):
                if region % parts == part:
                    low = max(start, region << _REGION_BITS)
                    high = min(start + length, (region + 1) << _REGION_BITS)
                    step = -rate[0] / math.sqrt(squares[start // STRETCH])
                    source = pointer_to(gradient, token * width + low - start)
                    _add_scaled(pointer_to(weights, low), source, high - low, step)


def add(weights: Floats, runs: Runs, out: Floats, accumulate: bool) -> None:
    count, width = out.shape
    _add(weights, len(weights), runs, out, count, width, accumulate)


def update(weights: Floats, squares: Floats, runs: Runs, gradient: Floats, rate: Floats) -> None:
    count, width = gradient.shape
    _add_squares(squares, runs, gradient, count, width)
    _update(weights, len(weights), squares, runs, gradient, count, width, rate)
