import math

from manystream.kernels import LANES, Array, Floats
from manystream.kernels.adam import EPSILON, LIMIT, MOMENTUM, RATE, SHRINK, SMOOTHING
from manystream.kernels.native.lanes import if_positive, magnitude
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import empty
from manystream.kernels.native.vector import Vector, address_of, inlined, lane_sum, load, part_range, splat, sqrt, store
from manystream.runtime.trace import Cost

# The length is summed in a fixed number of sections, so that it does not depend on the number of threads.
_SECTIONS = 64


@Kernel
def _sum_squares(part: int, parts: int, gradient: Floats, size: int, sections: Floats) -> None:
    first_section, last_section = part_range(_SECTIONS, part, parts)
    for section in range(first_section, last_section):
        first, last = part_range(size // LANES, section, _SECTIONS)
        sums = splat(0.0)
        for at in range(first * LANES, last * LANES, LANES):
            sums += load(gradient, at) * load(gradient, at)
        sections[section] = lane_sum(sums)


@Kernel
def _clip(part: int, parts: int, sections: Floats, controls: Floats, scale: Floats) -> None:
    if part == 0:
        total = 0.0
        for section in range(_SECTIONS):
            total += sections[section]
        scale[0] = controls[LIMIT] / max(math.sqrt(total), controls[LIMIT])


@inlined
def _flushed(value: Vector) -> Vector:
    """An idle weight's averages decay to denormal numbers, which are a hundred times slower on Intel's cores."""
    return if_positive(1e-30 - magnitude(value), splat(0.0), value)


@Kernel
def _update(
    part: int, parts: int, size: int, weights: Floats, gradient: Floats, mean: Floats, square: Floats,
    controls: Floats, scale: Floats,
) -> None:  # fmt: skip
    first, last = part_range(size // LANES, part, parts)
    factor, rate, shrink = splat(scale[0]), splat(controls[RATE]), splat(controls[SHRINK])
    mean_rate, square_rate = 1.0 - splat(controls[MOMENTUM]), 1.0 - splat(controls[SMOOTHING])
    for at in range(first * LANES, last * LANES, LANES):
        g = load(gradient, at) * factor
        step = _flushed(load(mean, at) + mean_rate * (g - load(mean, at)))
        store(mean, at, step)
        if address_of(square):
            v = _flushed(load(square, at) + square_rate * (g * g - load(square, at)))
            store(square, at, v)
            step /= sqrt(v) + EPSILON
        store(weights, at, load(weights, at) * shrink - rate * step)


def clip(gradient: Array, controls: Array, scale: Array) -> None:
    sections = empty(_SECTIONS)
    _sum_squares(gradient, len(gradient), sections)
    _clip(sections, controls, scale)


def update(weights: Array, gradient: Array, mean: Array, square: Array, controls: Array, scale: Array) -> None:
    passes = 5 if square is None else 7
    _update.configured(cost=lambda: Cost(passes * weights.nbytes))(
        len(weights), weights, gradient, mean, square, controls, scale
    )
