"""Numba kernels for `VectorsKernels`."""

import numpy as np

from manystream.kernels import LANES, Array, Doubles, Floats
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import float_array
from manystream.kernels.native.team import parallel
from manystream.kernels.native.vector import Vector, address_of, lane_sum, load, part_range, splat, sqrt, store

_SLICES = 64  # fixed, so that a sum does not depend on the number of threads
_MIN_ENTRIES_PER_THREAD = 1 << 19


@inlined
def _load_scaled(vector: Floats, factors: Floats, index: int) -> Vector:
    return load(vector, index) * load(factors, index) if address_of(factors) else load(vector, index)


@Kernel
def _combine(
    part: int, parts: int, size: int, out: Floats, first: Floats, second: Floats, factors: Floats, a_and_b: Floats
) -> None:
    start, stop = part_range(size // LANES, part, parts)
    a = splat(a_and_b[0])
    b = splat(a_and_b[1])
    for index in range(start * LANES, stop * LANES, LANES):
        store(out, index, a * _load_scaled(first, factors, index) + b * load(second, index))


@Kernel
def _dot(part: int, parts: int, size: int, first: Floats, second: Floats, factors: Floats, sums: Doubles) -> None:
    first_slice, last_slice = part_range(_SLICES, part, parts)
    for slice_index in range(first_slice, last_slice):
        start, stop = part_range(size // LANES, slice_index, _SLICES)
        total = splat(0.0)
        for index in range(start * LANES, stop * LANES, LANES):
            total += _load_scaled(first, factors, index) * load(second, index)
        sums[slice_index] = lane_sum(total)


@Kernel
def _precondition(
    part: int, parts: int, size: int, factors: Floats, squares: Floats, gradient: Floats, rate_and_damping: Floats
) -> None:
    start, stop = part_range(size // LANES, part, parts)
    rate = splat(rate_and_damping[0])
    damping = splat(rate_and_damping[1])
    for index in range(start * LANES, stop * LANES, LANES):
        g = load(gradient, index)
        old_square = load(squares, index)
        square = old_square + rate * (g * g - old_square)
        store(squares, index, square)
        store(factors, index, 1.0 / (sqrt(square) + damping))


def combine(out: Array, a: float, first: Array, b: float, second: Array, factors: Array = None) -> None:
    _combine(len(out), out, first, second, factors, float_array(a, b))


def dot(first: Array, second: Array, factors: Array, threads: int) -> float:
    sums = np.zeros(_SLICES)
    with parallel(max(1, min(threads, len(first) // _MIN_ENTRIES_PER_THREAD))):
        _dot(len(first), first, second, factors, sums)
    return float(sums.sum())


def precondition(factors: Array, squares: Array, gradient: Array, rate: float, damping: float) -> None:
    _precondition(len(factors), factors, squares, gradient, float_array(rate, damping))
