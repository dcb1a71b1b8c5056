import numpy as np

from manystream.kernels import LANES, Array, Doubles, Floats
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import float_array
from manystream.kernels.native.team import parallel
from manystream.kernels.native.vector import Vector, address_of, inlined, lane_sum, load, part_range, splat, sqrt, store

_SLICES = 64  # fixed, so that a sum does not depend on the number of threads
_WORTH_A_THREAD = 1 << 19


@inlined
def _scaled(vector: Floats, factors: Floats, at: int) -> Vector:
    return load(vector, at) * load(factors, at) if address_of(factors) else load(vector, at)


@Kernel
def _combine(
    part: int, parts: int, size: int, out: Floats, first: Floats, second: Floats, factors: Floats, scales: Floats
) -> None:
    start, stop = part_range(size // LANES, part, parts)
    a, b = splat(scales[0]), splat(scales[1])
    for at in range(start * LANES, stop * LANES, LANES):
        store(out, at, a * _scaled(first, factors, at) + b * load(second, at))


@Kernel
def _dot(part: int, parts: int, size: int, first: Floats, second: Floats, factors: Floats, sums: Doubles) -> None:
    first_slice, last_slice = part_range(_SLICES, part, parts)
    for piece in range(first_slice, last_slice):
        (start, stop), total = part_range(size // LANES, piece, _SLICES), splat(0.0)
        for at in range(start * LANES, stop * LANES, LANES):
            total += _scaled(first, factors, at) * load(second, at)
        sums[piece] = lane_sum(total)


@Kernel
def _precondition(
    part: int, parts: int, size: int, factors: Floats, squares: Floats, gradient: Floats, settings: Floats
) -> None:
    start, stop = part_range(size // LANES, part, parts)
    rate, damping = splat(settings[0]), splat(settings[1])
    for at in range(start * LANES, stop * LANES, LANES):
        square = load(squares, at) + rate * (load(gradient, at) * load(gradient, at) - load(squares, at))
        store(squares, at, square)
        store(factors, at, 1.0 / (sqrt(square) + damping))


def combine(out: Array, a: float, first: Array, b: float, second: Array, factors: Array = None) -> None:
    _combine(len(out), out, first, second, factors, float_array(a, b))


def dot(first: Array, second: Array, factors: Array, threads: int) -> float:
    sums = np.zeros(_SLICES)
    with parallel(max(1, min(threads, len(first) // _WORTH_A_THREAD))):
        _dot(len(first), first, second, factors, sums)
    return float(sums.sum())


def precondition(factors: Array, squares: Array, gradient: Array, rate: float, damping: float) -> None:
    _precondition(len(factors), factors, squares, gradient, float_array(rate, damping))
