"""Numba kernels for `GlyphsKernels`.

`span` is the padded length of a basis or a window. A kernel first copies an image into a border of zeros, so that it
can read a pixel's neighbours without checking bounds.
"""

from typing import NamedTuple

import numpy as np

from manystream.kernels import LANES, Array, Bytes, Floats, Ints, padded
from manystream.kernels.dropout.cpu import uniform
from manystream.kernels.glyphs import DIRECTIONS, FEATURES, GRID, TERMS, Shape
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.lanes import floor, gather, load_bytes, magnitude, store_first
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.vector import (
    Vector,
    address_of,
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

_COEFFICIENTS = 2 * TERMS * TERMS  # of one image's displacements in y and in x
_BORDER_LINES = 3  # of zeros: one above the image, and two below it
_IMAGES_PER_PIECE = 8


class _Batch(NamedTuple):
    """A matrix with an image in each row."""

    pixels: Floats
    rows: int
    row_size: int  # height · width, padded
    height: int
    width: int


@Kernel
def _fetch(
    part: int, parts: int, as_bytes: Bytes, as_floats: Floats, rows: Ints, count: int, width: int, out: Floats
) -> None:
    """The data is in `as_bytes` or in `as_floats`, and the other is None."""
    first, last = part_range(count, part, parts)
    for row in range(first, last):
        for column in range(0, width, LANES):
            source = rows[row] * width + column
            value = load_bytes(as_bytes, source) * (1 / 255) if address_of(as_bytes) else load(as_floats, source)
            store(out, row * width + column, value)


@inlined
def _clear(buffer: Floats, size: int) -> None:
    for index in range(0, size, LANES):
        store(buffer, index, splat(0.0))


@inlined
def _put_in_border(batch: _Batch, row: int, bordered: Floats, stride: int) -> None:
    """Copy one image into `bordered`, which is `stride` wide, after a line and a column of zeros."""
    image = pointer_to(batch.pixels, row * batch.row_size)
    for y in range(batch.height):
        for x in range(batch.width):
            bordered[(y + 1) * stride + x + 1] = image[y * batch.width + x]


@inlined
def _sum_along_x(coefficients: Floats, bases: Floats, span: int, profiles: Floats) -> None:
    """Set profiles[i, x] = Σⱼ coefficients[i, j] · basis_j(x), for the displacements in y and then for those in x."""
    for i in range(2 * TERMS):
        for x in range(0, span, LANES):
            total = splat(0.0)
            for j in range(TERMS):
                total += coefficients[i * TERMS + j] * load(bases, (TERMS + j) * span + x)
            store(profiles, i * span + x, total)


@inlined
def _interpolate(bordered: Floats, stride: int, y: Vector, x: Vector) -> Vector:
    """Return the image's values at these points, each a bilinear mean of four pixels."""
    corner = floor(y) * stride + floor(x)
    x_fraction = x - floor(x)
    upper = gather(bordered, corner)
    lower = gather(pointer_to(bordered, stride), corner)
    upper += x_fraction * (gather(pointer_to(bordered, 1), corner) - upper)
    lower += x_fraction * (gather(pointer_to(bordered, stride + 1), corner) - lower)
    return upper + (y - floor(y)) * (lower - upper)


@Kernel
def _distort(
    part: int, parts: int, batch: _Batch, bases: Floats, span: int, sizes: Floats, seed: Ints, out: Floats,
    scratch: Floats,
) -> None:  # fmt: skip
    height, width = batch.height, batch.width
    stride = span + LANES
    coefficients = scratch
    profiles = pointer_to(coefficients, _COEFFICIENTS)
    columns = pointer_to(profiles, 2 * TERMS * span)  # the column of `bordered` for each x
    bordered = pointer_to(columns, span)
    _clear(bordered, (height + _BORDER_LINES) * stride)
    for x in range(span):
        columns[x] = x + 1

    first, last = part_range(batch.rows, part, parts)
    for row in range(first, last):
        _put_in_border(batch, row, bordered, stride)
        for index in range(0, _COEFFICIENTS, LANES):
            draws = 2.0 * uniform(seed[0] + row * _COEFFICIENTS + index) - 1.0
            store(coefficients, index, load(sizes, index) * draws)
        _sum_along_x(coefficients, bases, span, profiles)
        distorted = pointer_to(out, row * batch.row_size)
        store(distorted, batch.row_size - LANES, splat(0.0))  # the row's padding
        for y in range(height):
            for x in range(0, width, LANES):
                source_y = splat(y + 1)
                source_x = load(columns, x)
                for i in range(TERMS):
                    source_y += bases[i * span + y] * load(profiles, i * span + x)
                    source_x += bases[i * span + y] * load(profiles, (TERMS + i) * span + x)
                source_y = minimum(maximum(source_y, 0.0), height + 1)
                source_x = minimum(maximum(source_x, 0.0), width + 1)
                store_first(distorted, y * width + x, width - x, _interpolate(bordered, stride, source_y, source_x))


@inlined
def _sobel(top: Floats, stride: int) -> tuple[Vector, Vector]:
    """Return the gradients along x and y of the 3 x 3 patches whose top left pixels start at `top`."""
    middle = pointer_to(top, stride)
    bottom = pointer_to(top, 2 * stride)
    falling = load(bottom, 2) - load(top, 0)
    rising = load(top, 2) - load(bottom, 0)
    x = 0.25 * (falling + rising) + 0.5 * (load(middle, 2) - load(middle, 0))
    y = 0.25 * (falling - rising) + 0.5 * (load(bottom, 1) - load(top, 1))
    return x, y


@inlined
def _split_gradient(x: Vector, y: Vector, amounts: Floats) -> None:
    """Store a vector for each direction. Where it is positive, it is the gradient's part along that direction."""
    left = 0.0 - x
    up = 0.0 - y
    store(amounts, 0, x - magnitude(y))
    store(amounts, LANES, left - magnitude(y))
    store(amounts, 2 * LANES, y - magnitude(x))
    store(amounts, 3 * LANES, up - magnitude(x))
    store(amounts, 4 * LANES, 2**0.5 * minimum(x, y))
    store(amounts, 5 * LANES, 2**0.5 * minimum(x, up))
    store(amounts, 6 * LANES, 2**0.5 * minimum(left, y))
    store(amounts, 7 * LANES, 2**0.5 * minimum(left, up))


@inlined
def _blur_along_y(amounts: Floats, y: int, x: int, windows: Floats, span: int, blurred: Floats) -> None:
    """Add the amounts of the pixels from (y, x) on to `blurred`, which is [direction, grid row, x]."""
    for i in range(GRID):
        weight = windows[i * span + y]
        if weight != 0:
            for direction in range(DIRECTIONS):
                index = (direction * GRID + i) * span + x
                amount = maximum(0.0, load(amounts, direction * LANES))
                store(blurred, index, load(blurred, index) + weight * amount)


@inlined
def _blur_along_x(blurred: Floats, width: int, windows: Floats, span: int, features: Floats) -> None:
    """Turn [direction, grid row, x] into [direction, grid row, grid column], four features at a time."""
    for feature in range(0, FEATURES, 4):
        a = b = c = d = splat(0.0)
        for x in range(0, width, LANES):
            value = load(blurred, feature // GRID * span + x)
            window = (GRID + feature % GRID) * span + x
            a += value * load(windows, window)
            b += value * load(windows, window + span)
            c += value * load(windows, window + 2 * span)
            d += value * load(windows, window + 3 * span)
        store_sums(features, feature, a, b, c, d)


@Kernel
def _directions(part: int, parts: int, batch: _Batch, windows: Floats, span: int, out: Floats, scratch: Floats) -> None:
    stride = span + LANES
    blurred = scratch
    amounts = pointer_to(blurred, DIRECTIONS * GRID * span)
    bordered = pointer_to(amounts, DIRECTIONS * LANES)
    _clear(bordered, (batch.height + _BORDER_LINES) * stride)

    first, last = part_range(batch.rows, part, parts)
    for row in range(first, last):
        _put_in_border(batch, row, bordered, stride)
        _clear(blurred, DIRECTIONS * GRID * span)
        for y in range(batch.height):
            for x in range(0, batch.width, LANES):
                x_gradient, y_gradient = _sobel(pointer_to(bordered, y * stride + x), stride)
                _split_gradient(x_gradient, y_gradient, amounts)
                _blur_along_y(amounts, y, x, windows, span, blurred)
        features = pointer_to(out, row * FEATURES)
        _blur_along_x(blurred, batch.width, windows, span, features)
        for index in range(0, FEATURES, LANES):
            store(features, index, sqrt(load(features, index)))


def _as_batch(images: np.ndarray, shape: Shape) -> _Batch:
    rows, row_size = images.shape
    height, width = shape
    return _Batch(images, rows, row_size, height, width)


def _bordered_size(shape: Shape) -> int:
    """Return the number of floats in an image with its border."""
    return (shape[0] + _BORDER_LINES) * (padded(max(shape)) + LANES)


def fetch(data: Array, rows: Array, out: Array) -> None:
    count, width = out.shape
    if data.dtype == np.uint8:
        _fetch(data, None, rows, count, width, out)
    else:
        _fetch(None, data, rows, count, width, out)


def distort(images: Array, shape: Shape, bases: Array, sizes: Array, seed: Array, out: Array) -> None:
    span = bases.shape[2]
    scratch = Scratch(_COEFFICIENTS + (2 * TERMS + 1) * span + _bordered_size(shape))
    kernel = _distort.configured(pieces=len(images) // _IMAGES_PER_PIECE)
    kernel(_as_batch(images, shape), bases, span, sizes, seed, out, scratch)


def directions(images: Array, shape: Shape, windows: Array, out: Array) -> None:
    span = windows.shape[2]
    scratch = Scratch(DIRECTIONS * (GRID * span + LANES) + _bordered_size(shape))
    kernel = _directions.configured(pieces=len(images) // _IMAGES_PER_PIECE)
    kernel(_as_batch(images, shape), windows, span, out, scratch)
