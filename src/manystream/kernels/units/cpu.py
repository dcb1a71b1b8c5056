from manystream.kernels import LANES, Array, Floats, Ints
from manystream.kernels.dropout import RESOLUTION, site_key
from manystream.kernels.dropout.cpu import kept, uniform
from manystream.kernels.native.lanes import first_lanes, if_positive
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import float_array
from manystream.kernels.native.vector import (
    Vector,
    address_of,
    inlined,
    load,
    maximum,
    part_range,
    sigmoid,
    splat,
    sqrt,
    store,
)
from manystream.kernels.units import LINEAR, NORMAL_SCALE, NORMAL_STRIDE, RELU, SIGMOID, Noise, Units


@inlined
def activation(kind: int, x: Vector) -> Vector:
    return sigmoid(x) if kind == SIGMOID else maximum(0.0, x) if kind == RELU else x


@inlined
def _draw(kind: int, x: Vector, mean: Vector, key: int) -> Vector:
    if kind == SIGMOID:
        return if_positive(mean - uniform(key), splat(1.0), splat(0.0))
    normal = splat(-2.0)
    for k in range(4):
        normal += uniform(key + k * NORMAL_STRIDE)
    normal *= NORMAL_SCALE
    return x + normal if kind == LINEAR else maximum(0.0, x + sqrt(sigmoid(x)) * normal)


@Kernel
def _activate(
    part: int, parts: int, matrix: Floats, rows: int, width: int, kind: int, number: int, bias: Floats, scale: Floats,
    seed: Ints, site: int, threshold: int, samples: Floats,
) -> None:  # fmt: skip
    first, last = part_range(rows, part, parts)
    key, factor, zero = seed[0] ^ site if address_of(seed) else 0, splat(scale[0]), splat(0.0)
    for row in range(first, last):
        for column in range(0, width, LANES):
            at = row * width + column
            x = load(matrix, at) + load(bias, column)
            mean = activation(kind, x)
            out = kept(mean * factor, key + at, threshold) if threshold else mean * factor
            store(matrix, at, first_lanes(number - column, out, zero))
            if address_of(samples):
                store(samples, at, first_lanes(number - column, _draw(kind, x, mean, key + at), zero))


@Kernel
def _backpropagate(
    part: int, parts: int, gradient: Floats, outputs: Floats, size: int, kind: int, scale: Floats
) -> None:
    first, last = part_range(size // LANES, part, parts)
    factor, inverse = splat(scale[0]), splat(1 / scale[0])
    for at in range(first * LANES, last * LANES, LANES):
        out = load(outputs, at)
        slope = out * (1.0 - out * inverse) if kind == SIGMOID else if_positive(out, factor, splat(0.0))
        store(gradient, at, load(gradient, at) * slope)


@Kernel
def _contrast(
    part: int, parts: int, data: Floats, model: Floats, rows: int, width: int, sums: Floats, squares: Floats
) -> None:
    first, last = part_range(width // LANES, part, parts)
    for column in range(first * LANES, last * LANES, LANES):
        total, total_square = splat(0.0), splat(0.0)
        for at in range(column, rows * width, width):
            difference = load(model, at) - load(data, at)
            total, total_square = total + difference, total_square + difference * difference
        store(sums, column, total)
        store(squares, column, total_square)


@Kernel
def _mistakes(
    part: int, parts: int, logits: Floats, rows: int, width: int, number: int, targets: Ints, out: Floats
) -> None:
    first, last = part_range(rows, part, parts)
    for row in range(first, last):
        chosen, below = logits[row * width + max(0, targets[row])], 0
        for at in range(row * width, row * width + number):
            below += logits[at] < chosen
        out[row] = below < number - 1 and targets[row] >= 0


def activate(
    matrix: Array, units: Units, noise: Noise | None = None, samples: Array = None, scale: float = 1.0
) -> None:
    seed, site, dropout = noise or (None, 0, 0)
    _activate(
        matrix, *matrix.shape, *units, float_array(scale), seed, site_key(site), int(dropout * RESOLUTION), samples
    )


def backpropagate(gradient: Array, outputs: Array, kind: int, scale: float) -> None:
    _backpropagate(gradient, outputs, gradient.size, kind, float_array(scale))


def contrast(data: Array, model: Array, sums: Array, squares: Array) -> None:
    _contrast(data, model, *data.shape, sums, squares)


def mistakes(logits: Array, number: int, targets: Array, out: Array) -> None:
    _mistakes(logits, *logits.shape, number, targets, out)
