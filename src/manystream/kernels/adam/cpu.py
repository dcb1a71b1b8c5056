import math

from manystream.kernels import LANES, Array
from manystream.kernels.adam import EPSILON, LIMIT, MOMENTUM, RATE, SHRINK, SMOOTHING
from manystream.kernels.native.launch import Kernel, empty
from manystream.kernels.native.vector import Floats, lane_sum, load, root, share, splat, store

# The length is summed in a fixed number of parts, so that it does not depend on the number of threads.
_PARTS = 64


@Kernel
def _sum_squares(worker: int, workers: int, gradient: Floats, size: int, parts: Floats) -> None:
    first_part, last_part = share(_PARTS, worker, workers)
    for part in range(first_part, last_part):
        first, last = share(size // LANES, part, _PARTS)
        sums = splat(0.0)
        for at in range(first * LANES, last * LANES, LANES):
            sums += load(gradient, at) * load(gradient, at)
        parts[part] = lane_sum(sums)


@Kernel
def _clip(worker: int, workers: int, parts: Floats, controls: Floats, scale: Floats) -> None:
    if worker == 0:
        total = 0.0
        for part in range(_PARTS):
            total += parts[part]
        scale[0] = controls[LIMIT] / max(math.sqrt(total), controls[LIMIT])


@Kernel
def _update(
    worker: int, workers: int, size: int, weights: Floats, gradient: Floats, mean: Floats, square: Floats,
    controls: Floats, scale: Floats,
) -> None:  # fmt: skip
    first, last = share(size // LANES, worker, workers)
    factor, rate, shrink = splat(scale[0]), splat(controls[RATE]), splat(controls[SHRINK])
    mean_rate, square_rate = 1.0 - splat(controls[MOMENTUM]), 1.0 - splat(controls[SMOOTHING])
    for at in range(first * LANES, last * LANES, LANES):
        g = load(gradient, at) * factor
        m = load(mean, at) + mean_rate * (g - load(mean, at))
        v = load(square, at) + square_rate * (g * g - load(square, at))
        store(mean, at, m)
        store(square, at, v)
        store(weights, at, load(weights, at) * shrink - rate * m / (root(v) + EPSILON))


def clip(gradient: Array, controls: Array, scale: Array) -> None:
    parts = empty(_PARTS)
    _sum_squares(gradient, len(gradient), parts)
    _clip(parts, controls, scale)


def update(weights: Array, gradient: Array, mean: Array, square: Array, controls: Array, scale: Array) -> None:
    _update(len(weights), weights, gradient, mean, square, controls, scale)
