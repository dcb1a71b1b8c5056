import numpy as np

from manystream.kernels import LANES, Array, Bytes, Floats, Ints, padded
from manystream.kernels.dropout.cpu import uniform
from manystream.kernels.glyphs import DIRECTIONS, FEATURES, GRID, TERMS, Shape
from manystream.kernels.native.lanes import floor, gather, load_bytes, magnitude, store_first
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.vector import (
    Vector,
    address_of,
    inlined,
    load,
    maximum,
    minimum,
    part_range,
    pointer_to,
    splat,
    sqrt,
    store,
    store_sums,
)

_COEFFICIENTS = 2 * TERMS * TERMS


@Kernel
def _fetch(
    part: int, parts: int, as_bytes: Bytes, as_floats: Floats, rows: Ints, count: int, width: int, out: Floats
) -> None:
    first, last = part_range(count, part, parts)
    for row in range(first, last):
        for column in range(0, width, LANES):
            at = rows[row] * width + column
            value = load_bytes(as_bytes, at) * (1 / 255) if address_of(as_bytes) else load(as_floats, at)
            store(out, row * width + column, value)


@inlined
def _clear(room: Floats, size: int) -> None:
    for at in range(0, size, LANES):
        store(room, at, splat(0.0))


@inlined
def _put_in_border(image: Floats, height: int, width: int, framed: Floats, stride: int) -> None:
    """`framed` is `stride` wide, and has a line and a column of zeros before the image and two after it."""
    for y in range(height):
        for x in range(width):
            framed[(y + 1) * stride + x + 1] = image[y * width + x]


@Kernel
def _distort(
    part: int, parts: int, images: Floats, count: int, size: int, height: int, width: int, bases: Floats, span: int,
    sizes: Floats, seed: Ints, out: Floats, room: Floats,
) -> None:  # fmt: skip
    first, last = part_range(count, part, parts)
    stride, across, columns = (
        span + LANES,
        pointer_to(room, _COEFFICIENTS),
        pointer_to(room, _COEFFICIENTS + 2 * TERMS * span),
    )
    framed = pointer_to(columns, span)
    _clear(framed, (height + 3) * stride)
    for x in range(span):
        columns[x] = x + 1
    for row in range(first, last):
        _put_in_border(pointer_to(images, row * size), height, width, framed, stride)
        for at in range(0, _COEFFICIENTS, LANES):
            store(room, at, load(sizes, at) * (2.0 * uniform(seed[0] + row * _COEFFICIENTS + at) - 1.0))
        for i in range(2 * TERMS):
            for x in range(0, span, LANES):
                total = splat(0.0)
                for j in range(TERMS):
                    total += room[i * TERMS + j] * load(bases, (TERMS + j) * span + x)
                store(across, i * span + x, total)
        store(out, (row + 1) * size - LANES, splat(0.0))
        for y in range(height):
            for x in range(0, width, LANES):
                down, right = splat(y + 1), load(columns, x)
                for i in range(TERMS):
                    down += bases[i * span + y] * load(across, i * span + x)
                    right += bases[i * span + y] * load(across, (TERMS + i) * span + x)
                down, right = minimum(maximum(down, 0.0), height + 1), minimum(maximum(right, 0.0), width + 1)
                corner, across_share = floor(down) * stride + floor(right), right - floor(right)
                upper, lower = gather(framed, corner), gather(pointer_to(framed, stride), corner)
                upper += across_share * (gather(pointer_to(framed, 1), corner) - upper)
                lower += across_share * (gather(pointer_to(framed, stride + 1), corner) - lower)
                store_first(out, row * size + y * width + x, width - x, upper + (down - floor(down)) * (lower - upper))


@inlined
def _split(x: Vector, y: Vector, planes: Floats) -> None:
    """A gradient's part along each direction, where that is positive."""
    left, up = 0.0 - x, 0.0 - y
    store(planes, 0, x - magnitude(y))
    store(planes, LANES, left - magnitude(y))
    store(planes, 2 * LANES, y - magnitude(x))
    store(planes, 3 * LANES, up - magnitude(x))
    store(planes, 4 * LANES, 2**0.5 * minimum(x, y))
    store(planes, 5 * LANES, 2**0.5 * minimum(x, up))
    store(planes, 6 * LANES, 2**0.5 * minimum(left, y))
    store(planes, 7 * LANES, 2**0.5 * minimum(left, up))


@Kernel
def _directions(
    part: int, parts: int, images: Floats, count: int, size: int, height: int, width: int, windows: Floats, span: int,
    out: Floats, room: Floats,
) -> None:  # fmt: skip
    first, last = part_range(count, part, parts)
    stride, planes = span + LANES, pointer_to(room, DIRECTIONS * GRID * span)
    framed = pointer_to(planes, DIRECTIONS * LANES)
    _clear(framed, (height + 3) * stride)
    for row in range(first, last):
        _put_in_border(pointer_to(images, row * size), height, width, framed, stride)
        _clear(room, DIRECTIONS * GRID * span)
        for line in range(height):
            for column in range(0, width, LANES):
                top = pointer_to(framed, line * stride + column)
                middle, bottom = pointer_to(top, stride), pointer_to(top, 2 * stride)
                falling, rising = load(bottom, 2) - load(top, 0), load(top, 2) - load(bottom, 0)
                x = 0.25 * (falling + rising) + 0.5 * (load(middle, 2) - load(middle, 0))
                y = 0.25 * (falling - rising) + 0.5 * (load(bottom, 1) - load(top, 1))
                _split(x, y, planes)
                for i in range(GRID):
                    weight = windows[i * span + line]
                    if weight != 0:
                        for plane in range(DIRECTIONS):
                            at = (plane * GRID + i) * span + column
                            store(room, at, load(room, at) + weight * maximum(0.0, load(planes, plane * LANES)))
        for at in range(0, FEATURES, 4):
            a = b = c = d = splat(0.0)
            for column in range(0, width, LANES):
                value, window = load(room, at // GRID * span + column), (GRID + at % GRID) * span + column
                a, b = a + value * load(windows, window), b + value * load(windows, window + span)
                c, d = c + value * load(windows, window + 2 * span), d + value * load(windows, window + 3 * span)
            store_sums(out, row * FEATURES + at, a, b, c, d)
        for at in range(row * FEATURES, (row + 1) * FEATURES, LANES):
            store(out, at, sqrt(load(out, at)))


def _framed_size(shape: Shape) -> int:
    return (shape[0] + 3) * (padded(max(shape)) + LANES)


def fetch(data: Array, rows: Array, out: Array) -> None:
    _fetch(*((data, None) if data.dtype == np.uint8 else (None, data)), rows, *out.shape, out)


def distort(images: Array, shape: Shape, bases: Array, sizes: Array, seed: Array, out: Array) -> None:
    span = bases.shape[2]
    room = Scratch(_COEFFICIENTS + (2 * TERMS + 1) * span + _framed_size(shape))
    _distort.configured(pieces=len(images) // 8)(images, *images.shape, *shape, bases, span, sizes, seed, out, room)


def directions(images: Array, shape: Shape, windows: Array, out: Array) -> None:
    span = windows.shape[2]
    room = Scratch(DIRECTIONS * (GRID * span + LANES) + _framed_size(shape))
    _directions.configured(pieces=len(images) // 8)(images, *images.shape, *shape, windows, span, out, room)
