"""AdamW and gradient clipping on a CPU."""

import math

from manystream.kernels import LANES, Floats
from manystream.kernels.adam import EPSILON, LIMIT, MOMENTUM, RATE, SHRINK, SMOOTHING
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.lanes import if_positive, magnitude
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import empty
from manystream.kernels.native.vector import Vector, address_of, lane_sum, load, part_range, splat, sqrt, store
from manystream.runtime.trace import Cost

# The squared norm is summed in a fixed number of sections, so that it does not depend on the number of threads.
_SECTIONS = 64


@Kernel
def _sum_squares(part: int, parts: int, gradient: Floats, size: int, sections: Floats) -> None:
    first_section, last_section = part_range(_SECTIONS, part, parts)
    for section in range(first_section, last_section):
        first, last = part_range(size // LANES, section, _SECTIONS)
        sums = splat(0.0)
        for index in range(first * LANES, last * LANES, LANES):
            sums += load(gradient, index) * load(gradient, index)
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
    """Return `value` with its tiny lanes set to 0.

    An idle weight's averages would decay to denormal numbers, which are a hundred times slower on Intel's cores.
    """
    return if_positive(1e-30 - magnitude(value), splat(0.0), value)


@Kernel
def _update(
    part: int, parts: int, size: int, weights: Floats, gradient: Floats, mean: Floats, square: Floats,
    controls: Floats, scale: Floats,
) -> None:  # fmt: skip
    first, last = part_range(size // LANES, part, parts)
    factor = splat(scale[0])
    rate = splat(controls[RATE])
    shrink = splat(controls[SHRINK])
    mean_rate = 1.0 - splat(controls[MOMENTUM])
    square_rate = 1.0 - splat(controls[SMOOTHING])
    for index in range(first * LANES, last * LANES, LANES):
        g = load(gradient, index) * factor
        step = _flushed(load(mean, index) + mean_rate * (g - load(mean, index)))
        store(mean, index, step)
        if address_of(square):
            v = _flushed(load(square, index) + square_rate * (g * g - load(square, index)))
            store(square, index, v)
            step /= sqrt(v) + EPSILON
        store(weights, index, load(weights, index) * shrink - rate * step)


def clip(gradient: Floats, controls: Floats, scale: Floats) -> None:
    sections = empty(_SECTIONS)
    _sum_squares(gradient, len(gradient), sections)
    _clip(sections, controls, scale)


def update(weights: Floats, gradient: Floats, mean: Floats, square: Floats, controls: Floats, scale: Floats) -> None:
    passes = 5 if square is None else 7
    _update.configured(cost=lambda: Cost(passes * weights.nbytes))(
        len(weights), weights, gradient, mean, square, controls, scale
    )
