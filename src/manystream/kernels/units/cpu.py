"""Numba kernels for `UnitsKernels`."""

from manystream.kernels import LANES, Array, Floats, Ints
from manystream.kernels.dropout import RESOLUTION, site_key
from manystream.kernels.dropout.cpu import kept, uniform
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.lanes import first_lanes, if_positive
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import float_array
from manystream.kernels.native.vector import Vector, address_of, load, maximum, part_range, sigmoid, splat, sqrt, store
from manystream.kernels.units import LINEAR, NORMAL_SCALE, NORMAL_STRIDE, RELU, SIGMOID, Noise, Units


@inlined
def activation(kind: int, x: Vector) -> Vector:
    """Return f(x) for a sigmoid or a rectifier, and x for any other kind of unit."""
    if kind == SIGMOID:
        return sigmoid(x)
    if kind == RELU:
        return maximum(0.0, x)
    return x


@inlined
def _draw(kind: int, x: Vector, mean: Vector, key: int) -> Vector:
    """Return random states of units whose inputs are x, and whose activations are `mean`."""
    if kind == SIGMOID:
        return if_positive(mean - uniform(key), splat(1.0), splat(0.0))
    normal = splat(-2.0)
    for k in range(4):
        normal += uniform(key + k * NORMAL_STRIDE)
    normal *= NORMAL_SCALE
    if kind == LINEAR:
        return x + normal
    return maximum(0.0, x + sqrt(sigmoid(x)) * normal)


@Kernel
def _activate(
    part: int, parts: int, matrix: Floats, rows: int, width: int, units: Units, scale: Floats, seed: Ints, site: int,
    threshold: int, samples: Floats,
) -> None:  # fmt: skip
    first, last = part_range(rows, part, parts)
    key = seed[0] ^ site if address_of(seed) else 0
    factor = splat(scale[0])
    zero = splat(0.0)
    for row in range(first, last):
        for column in range(0, width, LANES):
            index = row * width + column
            real_lanes = units.size - column
            x = load(matrix, index) + load(units.bias, column)
            mean = activation(units.kind, x)
            out = kept(mean * factor, key + index, threshold) if threshold else mean * factor
            store(matrix, index, first_lanes(real_lanes, out, zero))
            if address_of(samples):
                store(samples, index, first_lanes(real_lanes, _draw(units.kind, x, mean, key + index), zero))


@Kernel
def _backpropagate(
    part: int, parts: int, gradient: Floats, outputs: Floats, size: int, kind: int, scale: Floats
) -> None:
    first, last = part_range(size // LANES, part, parts)
    factor = splat(scale[0])
    inverse = splat(1 / scale[0])
    for index in range(first * LANES, last * LANES, LANES):
        out = load(outputs, index)
        slope = out * (1.0 - out * inverse) if kind == SIGMOID else if_positive(out, factor, splat(0.0))
        store(gradient, index, load(gradient, index) * slope)


@Kernel
def _contrast(
    part: int, parts: int, data: Floats, model: Floats, rows: int, width: int, sums: Floats, squares: Floats
) -> None:
    first, last = part_range(width // LANES, part, parts)
    for column in range(first * LANES, last * LANES, LANES):
        total = splat(0.0)
        total_square = splat(0.0)
        for index in range(column, rows * width, width):
            difference = load(model, index) - load(data, index)
            total += difference
            total_square += difference * difference
        store(sums, column, total)
        store(squares, column, total_square)


@Kernel
def _mistakes(
    part: int, parts: int, logits: Floats, rows: int, width: int, classes: int, targets: Ints, out: Floats
) -> None:
    first, last = part_range(rows, part, parts)
    for row in range(first, last):
        target_logit = logits[row * width + max(0, targets[row])]
        beaten = 0
        for index in range(row * width, row * width + classes):
            beaten += logits[index] < target_logit
        out[row] = beaten < classes - 1 and targets[row] >= 0


def activate(
    matrix: Array, units: Units, noise: Noise | None = None, samples: Array = None, scale: float = 1.0
) -> None:
    rows, width = matrix.shape
    noise = noise or Noise(seed=None, site=0)
    threshold = int(noise.dropout * RESOLUTION)
    _activate(matrix, rows, width, units, float_array(scale), noise.seed, site_key(noise.site), threshold, samples)


def backpropagate(gradient: Array, outputs: Array, kind: int, scale: float) -> None:
    _backpropagate(gradient, outputs, gradient.size, kind, float_array(scale))


def contrast(data: Array, model: Array, sums: Array, squares: Array) -> None:
    rows, width = data.shape
    _contrast(data, model, rows, width, sums, squares)


def mistakes(logits: Array, classes: int, targets: Array, out: Array) -> None:
    rows, width = logits.shape
    _mistakes(logits, rows, width, classes, targets, out)
