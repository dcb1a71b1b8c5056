"""Matrix products on panels of 16 columns, in fp32, bf16 or int16, summed in 32 bits.

For int16, each row on the left and each column on the right is scaled to length 32767. By the
Cauchy-Schwarz inequality no sum can then pass 2³¹, and a typical entry keeps more bits than in bf16.
"""

import math
from typing import NamedTuple

import numpy as np

from manystream.kernels import LANES, Array
from manystream.kernels.native.launch import Kernel, empty, scratch
from manystream.kernels.native.tiles import (
    FLOAT_ROWS,
    FORMATS,
    FP32,
    INT16,
    INT16_ROWS,
    TILE_PANELS,
    interleave,
    multiply_tile,
    narrow,
    store_narrow,
)
from manystream.kernels.native.vector import (
    Floats,
    inlined,
    lane_sum,
    load,
    root,
    share,
    shifted,
    splat,
    store,
)

_LENGTH = 32767.0
_TINY = 1e-30  # keeps the length of a zero row above zero
_BLOCK_ROWS = 32  # rows on the left that stay in cache while the panels pass by


class Packed(NamedTuple):
    panels: np.ndarray  # [columns / 16, words along the summed axis, 16]
    scales: np.ndarray  # [columns], for int16
    form: int


@inlined
def _narrow_row(form: int, row: Floats, width: int, out: Floats) -> float:
    """Write a row in a 16-bit format and return its scale."""
    squares = splat(0.0)
    for k in range(0, width, LANES):
        squares += load(row, k) * load(row, k)
    scale = math.sqrt(lane_sum(squares) + _TINY) / _LENGTH
    inverse = splat(1.0 / scale)
    for k in range(0, width, LANES):
        store_narrow(out, k >> 1, narrow(form, load(row, k), inverse))
    return scale


@Kernel
def _pack_columns(
    worker: int,
    workers: int,
    form: int,
    matrix: Floats,
    rows: int,
    width: int,
    panels: Floats,
    scales: Floats,
) -> None:
    first, last = share(width // LANES, worker, workers)
    start, stop = first * LANES, last * LANES
    depth = rows if form == FP32 else (rows + 1) >> 1
    for column in range(start, stop, LANES):
        store(scales, column, splat(_TINY))
    if form == INT16:
        for block in range(0, rows, 4):
            for column in range(start, stop, LANES):
                squares = load(scales, column)
                for row in range(block, min(block + 4, rows)):
                    value = load(matrix, row * width + column)
                    squares += value * value
                store(scales, column, squares)
        for column in range(start, stop, LANES):
            store(scales, column, root(load(scales, column)) / _LENGTH)
    # A few rows at a time: walking down a whole column would defeat the prefetcher.
    for block in range(0, depth, 4):
        for column in range(start, stop, LANES):
            inverse = 1.0 / load(scales, column)
            for k in range(block, min(block + 4, depth)):
                if form == FP32:
                    words = load(matrix, k * width + column)
                else:
                    at = 2 * k * width + column
                    odd = load(matrix, at + width) if 2 * k + 1 < rows else splat(0.0)
                    words = interleave(narrow(form, load(matrix, at), inverse), narrow(form, odd, inverse))
                store(panels, column * depth + k * LANES, words)


@Kernel
def _pack_rows(
    worker: int, workers: int, form: int, matrix: Floats, rows: int, width: int, panels: Floats, scales: Floats,
    room: Floats, room_stride: int,
) -> None:  # fmt: skip
    first, last = share(rows // LANES, worker, workers)
    depth = width if form == FP32 else width >> 1
    for top in range(first * LANES, last * LANES, LANES):
        words = shifted(matrix, top * width)
        if form != FP32:
            narrowed = shifted(room, worker * room_stride)
            for i in range(LANES):
                scales[top + i] = _narrow_row(form, shifted(words, i * width), width, shifted(narrowed, i * depth))
            words = narrowed
        for k in range(depth):
            for i in range(LANES):
                panels[top * depth + k * LANES + i] = words[i * depth + k]


@Kernel
def _multiply(
    worker: int, workers: int, form: int, left: Floats, left_scales: Floats, left_is_packed: int, rows: int,
    right: Floats, right_scales: Floats, depth: int, width: int, out: Floats, accumulate: int, room: Floats,
    room_stride: int,
) -> None:  # fmt: skip
    # Workers take rows while there are enough to fill tiles, and panels otherwise.
    top, bottom, first_panel, last_panel = 0, rows, 0, width // LANES
    if rows >= 8 * workers:
        first, last = share((rows + 3) >> 2, worker, workers)
        top, bottom = 4 * first, min(4 * last, rows)
    else:
        first_panel, last_panel = share(last_panel, worker, workers)
    tallest = INT16_ROWS if form == INT16 else FLOAT_ROWS
    while top < bottom:
        count = min(_BLOCK_ROWS, bottom - top)
        a, a_row, a_step, a_scales = shifted(left, top * depth), depth, 1, left_scales
        if left_is_packed:
            lane = top % LANES
            count = min(count, LANES - lane)
            a, a_row, a_step = shifted(left, (top - lane) * depth + lane), 1, LANES
            a_scales = shifted(left_scales, top)
        elif form != FP32:
            a_scales = shifted(room, worker * room_stride)
            a = shifted(a_scales, _BLOCK_ROWS)
            for i in range(count):
                row = shifted(left, (top + i) * 2 * depth)
                a_scales[i] = _narrow_row(form, row, 2 * depth, shifted(a, i * depth))
        for panel in range(first_panel, last_panel, TILE_PANELS):
            panels, column = min(TILE_PANELS, last_panel - panel), panel * LANES
            done = 0
            while done < count:
                rest = count - done
                height = tallest if rest >= tallest and rest != tallest + 2 else 4 if rest >= 4 else min(rest, 2)
                multiply_tile(
                    (form, height, panels),
                    (
                        shifted(a, done * a_row), a_row, a_step, shifted(a_scales, done),
                        shifted(right, column * depth), shifted(right_scales, column), depth,
                        shifted(out, (top + done) * width + column), width, accumulate,
                    ),
                )  # fmt: skip
                done += height
        top += count


@Kernel
def _sum_columns(
    worker: int, workers: int, matrix: Floats, rows: int, width: int, out: Floats, accumulate: int
) -> None:
    first, last = share(width // LANES, worker, workers)
    for block in range(0, rows, 4):
        for column in range(first * LANES, last * LANES, LANES):
            total = load(out, column) if accumulate or block else splat(0.0)
            for row in range(block, min(block + 4, rows)):
                total += load(matrix, row * width + column)
            store(out, column, total)


def pack(matrix: Array, precision: str, transpose: bool = False, reuse: Packed | None = None) -> Packed:
    form = FORMATS[precision]
    depth, columns = matrix.shape[::-1] if transpose else matrix.shape
    shape = (columns // LANES, depth if form == FP32 else (depth + 1) // 2, LANES)
    panels = empty(shape) if reuse is None else reuse.panels.ravel()[: math.prod(shape)].reshape(shape)
    scales = empty(columns)
    if transpose:
        _pack_rows(form, matrix, *matrix.shape, panels, scales, *scratch(LANES * depth))
    else:
        _pack_columns(form, matrix, *matrix.shape, panels, scales)
    return Packed(panels, scales, form)


def _launch(left: Array, left_scales: Array, right: Packed, out: Array, accumulate: bool) -> None:
    depth = right.panels.shape[1]
    _multiply(
        right.form, left, left_scales, left_scales is not None, len(out), right.panels, right.scales, depth,
        out.shape[1], out, accumulate, *scratch(_BLOCK_ROWS * (depth + 1)),
    )  # fmt: skip


def multiply(left: Array, right: Packed, out: Array, accumulate: bool = False) -> None:
    _launch(left, None, right, out, accumulate)


def multiply_transposed(left: Packed, right: Packed, out: Array, accumulate: bool = False) -> None:
    _launch(left.panels, left.scales, right, out, accumulate)


def sum_columns(matrix: Array, out: Array, accumulate: bool = False) -> None:
    _sum_columns(matrix, *matrix.shape, out, accumulate)
