"""Matrix products on panels of 16 columns, in fp32, bf16 or int16, summed in 32 bits.

For int16, each row on the left and each column on the right is scaled to length 32767. By the
Cauchy-Schwarz inequality no sum can then pass 2³¹, and a typical entry keeps more bits than in bf16.
"""

import math
from typing import NamedTuple

import numpy as np

from manystream.kernels import LANES, Array, Floats
from manystream.kernels.native.lanes import transpose as transpose_block
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch, empty
from manystream.kernels.native.tiles import (
    FORMAT_NAMES,
    FORMATS,
    FP32,
    INT16,
    TILE_PANELS,
    interleave,
    multiply_tile,
    narrow,
    store_narrow,
    tile_height,
)
from manystream.kernels.native.vector import inlined, lane_sum, load, part_range, pointer_to, splat, sqrt, store
from manystream.runtime.settings import setting
from manystream.runtime.trace import Cost

_LENGTH = 32767.0
_TINY = 1e-30  # keeps the length of a zero row above zero
_TILE_WIDTH = TILE_PANELS * LANES
_ROWS_A_PIECE, _PACKED_ROWS = 32, 128


class Packed(NamedTuple):
    panels: np.ndarray  # [columns / 16, words along the summed axis, 16]
    scales: np.ndarray  # [columns], for int16
    form: int


@inlined
def narrow_row(form: int, row: Floats, width: int, out: Floats) -> float:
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
    part: int,
    parts: int,
    form: int,
    matrix: Floats,
    rows: int,
    width: int,
    panels: Floats,
    scales: Floats,
) -> None:
    first, last = part_range(width // LANES, part, parts)
    start, stop = first * LANES, last * LANES
    depth = rows if form == FP32 else (rows + 1) >> 1
    for column in range(start, stop, LANES):
        store(scales, column, splat(_TINY))
    if form == INT16:
        for block in range(0, rows, 8):
            for column in range(start, stop, LANES):
                squares = load(scales, column)
                for row in range(block, min(block + 8, rows)):
                    value = load(matrix, row * width + column)
                    squares += value * value
                store(scales, column, squares)
        for column in range(start, stop, LANES):
            store(scales, column, _LENGTH / sqrt(load(scales, column)))  # inverted at the end
    # A few rows at a time: walking down a whole column would defeat the prefetcher.
    for block in range(0, depth, 4):
        for column in range(start, stop, LANES):
            inverse = load(scales, column)
            for k in range(block, min(block + 4, depth)):
                if form == FP32:
                    words = load(matrix, k * width + column)
                else:
                    at = 2 * k * width + column
                    odd = load(matrix, at + width) if 2 * k + 1 < rows else splat(0.0)
                    words = interleave(narrow(form, load(matrix, at), inverse), narrow(form, odd, inverse))
                store(panels, column * depth + k * LANES, words)
    for column in range(start, stop, LANES):
        store(scales, column, 1.0 / load(scales, column))


@Kernel
def _pack_rows(
    part: int, parts: int, form: int, matrix: Floats, rows: int, width: int, panels: Floats, scales: Floats,
    narrowed: Floats,
) -> None:  # fmt: skip
    first, last = part_range(rows // LANES, part, parts)
    depth = width if form == FP32 else width >> 1
    for top in range(first * LANES, last * LANES, LANES):
        words = pointer_to(matrix, top * width)
        if form != FP32:
            for i in range(LANES):
                scales[top + i] = narrow_row(form, pointer_to(words, i * width), width, pointer_to(narrowed, i * depth))
            words = narrowed
        for k in range(0, depth - LANES + 1, LANES):
            transpose_block(pointer_to(words, k), depth, pointer_to(panels, top * depth + k * LANES), LANES)
        for k in range(depth - depth % LANES, depth):
            for i in range(LANES):
                panels[top * depth + k * LANES + i] = words[i * depth + k]


@Kernel
def _multiply(
    part: int, parts: int, form: int, left: Floats, rows: int, right: Floats, right_scales: Floats, depth: int,
    width: int, out: Floats, accumulate: int, block_rows: int, scales: Floats,
) -> None:  # fmt: skip
    """`block_rows` on the left stay in cache while the panels pass by."""
    # Parts are runs of rows while there are enough to fill tiles, and runs of panels otherwise.
    first_row, bottom, first_panel, last_panel = 0, rows, 0, width // LANES
    if rows >= 8 * parts:
        first, last = part_range((rows + 3) >> 2, part, parts)
        first_row, bottom = 4 * first, min(4 * last, rows)
    else:
        first_panel, last_panel = part_range(last_panel, part, parts)
    for top in range(first_row, bottom, block_rows):
        count, a = min(block_rows, bottom - top), pointer_to(left, top * depth)
        if form != FP32:
            a = pointer_to(scales, block_rows)
            for i in range(count):
                scales[i] = narrow_row(
                    form, pointer_to(left, (top + i) * 2 * depth), 2 * depth, pointer_to(a, i * depth)
                )
        for panel in range(first_panel, last_panel, TILE_PANELS):
            panels, column = min(TILE_PANELS, last_panel - panel), panel * LANES
            done = 0
            while done < count:
                height = tile_height(form, count - done)
                multiply_tile(
                    (form, height, panels),
                    (
                        pointer_to(a, done * depth), depth, 1, pointer_to(scales, done),
                        pointer_to(right, column * depth), depth, pointer_to(right_scales, column), depth,
                        pointer_to(out, (top + done) * width + column), width, accumulate,
                    ),
                )  # fmt: skip
                done += height


@Kernel
def _multiply_packed(
    part: int, parts: int, form: int, left: Floats, left_scales: Floats, rows: int, right: Floats,
    right_scales: Floats, depth: int, width: int, out: Floats, accumulate: int, block_depth: int,
) -> None:  # fmt: skip
    """`block_depth` words of a panel stay in cache while the left operand passes by."""
    # Parts are runs of the wider operand's panels, so a thread mostly reads what it packed itself.
    first_row, last_row, first_column, last_column = 0, rows, 0, width
    if rows > width:
        first, last = part_range(rows // LANES, part, parts)
        first_row, last_row = first * LANES, last * LANES
    else:
        first, last = part_range(-(-width // _TILE_WIDTH), part, parts)
        first_column, last_column = first * _TILE_WIDTH, min(last * _TILE_WIDTH, width)
    for block in range(first_row, last_row, _PACKED_ROWS):
        for column in range(first_column, last_column, _TILE_WIDTH):
            panels = min(_TILE_WIDTH, last_column - column) // LANES
            for k in range(0, depth, block_depth):
                row = block
                while row < min(block + _PACKED_ROWS, last_row):
                    lane = row % LANES
                    height = tile_height(form, LANES - lane)
                    multiply_tile(
                        (form, height, panels),
                        (
                            pointer_to(left, (row - lane) * depth + k * LANES + lane), 1, LANES, pointer_to(left_scales, row),
                            pointer_to(right, column * depth + k * LANES), depth, pointer_to(right_scales, column),
                            min(block_depth, depth - k), pointer_to(out, row * width + column), width, accumulate + k,
                        ),
                    )  # fmt: skip
                    row += height


@Kernel
def _sum_columns(part: int, parts: int, matrix: Floats, rows: int, width: int, out: Floats, accumulate: int) -> None:
    first, last = part_range(width // LANES, part, parts)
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
    packed = Packed(panels, empty(columns), form)
    pack_into(matrix, packed, transpose)
    return packed


def pack_into(matrix: Array, packed: Packed, transpose: bool = False) -> None:
    panels, scales, form = packed
    if transpose:
        room = Scratch(LANES * matrix.shape[1])
        _pack_rows.configured(pieces=len(matrix) // _ROWS_A_PIECE)(form, matrix, *matrix.shape, panels, scales, room)
    else:
        _pack_columns(form, matrix, *matrix.shape, panels, scales)


def _cost(left: Array, right: Packed, out: Array, accumulate: bool) -> Cost:
    operations = 2 * out.size * right.panels.shape[1] * (1 if right.form == FP32 else 2)
    return Cost(left.nbytes + right.panels.nbytes + out.nbytes * (1 + accumulate), operations, FORMAT_NAMES[right.form])


def multiply(left: Array, right: Packed, out: Array, accumulate: bool = False) -> None:
    (rows, width), depth, block = out.shape, right.panels.shape[1], setting("products.rows")
    _multiply.configured(pieces=rows // _ROWS_A_PIECE, cost=lambda: _cost(left, right, out, accumulate))(
        right.form,
        left,
        rows,
        right.panels,
        right.scales,
        depth,
        width,
        out,
        accumulate,
        block,
        Scratch(block * (depth + 1)),
    )


def multiply_transposed(left: Packed, right: Packed, out: Array, accumulate: bool = False) -> None:
    (rows, width), depth = out.shape, right.panels.shape[1]
    _multiply_packed.configured(
        pieces=max(rows, width) // LANES, cost=lambda: _cost(left.panels, right, out, accumulate)
    )(
        right.form,
        left.panels,
        left.scales,
        rows,
        right.panels,
        right.scales,
        depth,
        width,
        out,
        accumulate,
        setting("products.depth"),
    )


def sum_columns(matrix: Array, out: Array, accumulate: bool = False) -> None:
    _sum_columns(matrix, *matrix.shape, out, accumulate)
