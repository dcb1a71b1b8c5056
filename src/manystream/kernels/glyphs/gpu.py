"""Triton kernels for `GlyphsKernels`. `span` is the padded length of a basis or a window."""

import torch
import triton
import triton.language as tl

from manystream.kernels import Array, glyphs
from manystream.kernels.dropout.gpu import uniform
from manystream.kernels.glyphs import Shape

_TERMS = tl.constexpr(glyphs.TERMS)
_GRID = tl.constexpr(glyphs.GRID)
_DIRECTIONS = tl.constexpr(glyphs.DIRECTIONS)
_ROOT_2 = tl.constexpr(2**0.5)
_BLOCK = 1024  # columns that one program fetches
_PIXELS = 128  # that one program distorts


@triton.jit
def _fetch(data: tl.tensor, rows: tl.tensor, out: tl.tensor, width: int, scale: float, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    source_row = tl.load(rows + row).to(tl.int64)
    values = tl.load(data + source_row * width + columns, mask=columns < width, other=0)
    tl.store(out + row * width + columns, values.to(tl.float32) * scale, mask=columns < width)


@triton.jit
def _pixel(image: tl.tensor, y: tl.tensor, x: tl.tensor, height: int, width: int) -> tl.tensor:
    """Return the pixels at these coordinates, with 0 beyond the edges."""
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return tl.load(image + y * width + x, mask=inside, other=0.0).to(tl.float32)


@triton.jit
def _interpolate(image: tl.tensor, y: tl.tensor, x: tl.tensor, height: int, width: int) -> tl.tensor:
    """Return the image's values at these points, each a bilinear mean of four pixels."""
    top = tl.floor(y).to(tl.int32)
    left = tl.floor(x).to(tl.int32)
    upper = _pixel(image, top, left, height, width)
    lower = _pixel(image, top + 1, left, height, width)
    upper += (x - left) * (_pixel(image, top, left + 1, height, width) - upper)
    lower += (x - left) * (_pixel(image, top + 1, left + 1, height, width) - lower)
    return upper + (y - top) * (lower - upper)


@triton.jit
def _displacement(products: tl.tensor, sizes: tl.tensor, key: tl.tensor) -> tl.tensor:
    """Return each pixel's displacement along one axis. `products` is [pixel, pair of bases]."""
    pairs = tl.arange(0, _TERMS * _TERMS)
    coefficients = tl.load(sizes + pairs) * (2 * uniform(key + pairs) - 1)
    return tl.sum(products * coefficients[None, :], 1)


@triton.jit
def _distort(
    images: tl.tensor, bases: tl.tensor, sizes: tl.tensor, seed: tl.tensor, out: tl.tensor, row_size: int, height: int,
    width: int, span: int, PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    index = tl.program_id(1) * PIXELS + tl.arange(0, PIXELS)
    y = index // width % height
    x = index % width
    pairs = tl.arange(0, _TERMS * _TERMS)[None, :]
    products = tl.load(bases + pairs // _TERMS * span + y[:, None])
    products *= tl.load(bases + (_TERMS + pairs % _TERMS) * span + x[:, None])
    key = tl.load(seed) + row * (2 * _TERMS * _TERMS)
    source_y = y + _displacement(products, sizes, key)
    source_x = x + _displacement(products, sizes + _TERMS * _TERMS, key + _TERMS * _TERMS)
    values = _interpolate(images + row * row_size, source_y, source_x, height, width)
    tl.store(out + row * row_size + index, tl.where(index < height * width, values, 0.0), mask=index < row_size)


@triton.jit
def _part_along(direction: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Return the part of the gradient (x, y) along one direction. The first four are the axes, the rest diagonals."""
    low_sign = 1 - 2 * (direction % 2)
    high_sign = 1 - 2 * (direction // 2 % 2)
    straight = tl.where(direction < 2, low_sign * x - tl.abs(y), low_sign * y - tl.abs(x))
    diagonal = _ROOT_2 * tl.minimum(high_sign * x, low_sign * y)
    return tl.maximum(tl.where(direction < 4, straight, diagonal), 0.0)


@triton.jit
def _directions(
    images: tl.tensor, windows: tl.tensor, out: tl.tensor, row_size: int, height: int, width: int, span: int,
    SIDE: tl.constexpr,
) -> None:  # fmt: skip
    """There is a program for each image and direction."""
    row = tl.program_id(0).to(tl.int64)
    direction = tl.program_id(1)
    image = images + row * row_size
    i = tl.arange(0, SIDE)[:, None]
    j = tl.arange(0, SIDE)[None, :]
    falling = _pixel(image, i + 1, j + 1, height, width) - _pixel(image, i - 1, j - 1, height, width)
    rising = _pixel(image, i - 1, j + 1, height, width) - _pixel(image, i + 1, j - 1, height, width)
    x = (falling + rising) / 4 + (_pixel(image, i, j + 1, height, width) - _pixel(image, i, j - 1, height, width)) / 2
    y = (falling - rising) / 4 + (_pixel(image, i + 1, j, height, width) - _pixel(image, i - 1, j, height, width)) / 2
    amounts = _part_along(direction, x, y)

    # The grid is padded to the 16 rows and columns that `tl.dot` needs.
    grid_y = tl.arange(0, 16)[:, None]
    grid_x = tl.arange(0, 16)[None, :]
    y_windows = tl.load(windows + grid_y * span + j, mask=(grid_y < _GRID) & (j < span), other=0.0)
    x_windows = tl.load(windows + (_GRID + grid_x) * span + i, mask=(grid_x < _GRID) & (i < span), other=0.0)
    blurred = tl.dot(tl.dot(y_windows, amounts, input_precision="ieee"), x_windows, input_precision="ieee")
    index = ((row * _DIRECTIONS + direction) * _GRID + grid_y) * _GRID + grid_x
    tl.store(out + index, tl.sqrt(blurred), mask=(grid_y < _GRID) & (grid_x < _GRID))


def fetch(data: Array, rows: Array, out: Array) -> None:
    count, width = out.shape
    scale = 1 / 255 if data.dtype == torch.uint8 else 1.0
    _fetch[count, triton.cdiv(width, _BLOCK)](data, rows, out, width, scale, BLOCK=_BLOCK)


def distort(images: Array, shape: Shape, bases: Array, sizes: Array, seed: Array, out: Array) -> None:
    count, row_size = images.shape
    height, width = shape
    grid = count, triton.cdiv(row_size, _PIXELS)
    _distort[grid](images, bases, sizes, seed, out, row_size, height, width, bases.shape[2], PIXELS=_PIXELS)


def directions(images: Array, shape: Shape, windows: Array, out: Array) -> None:
    count, row_size = images.shape
    height, width = shape
    span = windows.shape[2]
    grid = count, glyphs.DIRECTIONS
    side = triton.next_power_of_2(span)
    _directions[grid](images, windows, out, row_size, height, width, span, SIDE=side, num_warps=8)
