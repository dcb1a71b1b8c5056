"""Matrix products on panels of 16 columns, in fp32, bf16 or int16, summed in 32 bits.

For int16, each row on the left and each column on the right is scaled to length 32767. By the Cauchy-Schwarz
inequality no sum can then pass 2³¹, and a typical entry keeps more bits than in bf16. `native.tiles` has the innermost
loops, and explains tiles, panels and words.
"""

import math
from typing import NamedTuple

from manystream.kernels import LANES, Array, Floats
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.lanes import transpose as transpose_block
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch, empty
from manystream.kernels.native.tiles import (
    FP32,
    INT16,
    PRECISION_NAMES,
    PRECISIONS,
    TILE_WIDTH,
    Destination,
    LeftOperand,
    RightOperand,
    TileShape,
    interleave,
    multiply_rows,
    multiply_tile,
    narrow,
    store_narrow,
    tile_height,
)
from manystream.kernels.native.vector import lane_sum, load, part_range, pointer_to, splat, sqrt, store
from manystream.runtime.settings import setting
from manystream.runtime.trace import Cost

_INT16_LENGTH = 32767.0
_TINY = 1e-30  # keeps the length of a zero row above zero
_ROWS_PER_PIECE = 32
_MIN_ROWS_PER_PART = 8  # with fewer, the threads share out the columns instead
_PACKED_BLOCK_ROWS = 128

# Passes over columns take a few rows at a time, because walking down a whole column would defeat the prefetcher.
_ROWS_PER_PASS = 4
_ROWS_PER_LENGTH_PASS = 8


class Packed(NamedTuple):
    """A matrix that is laid out for products."""

    panels: Floats  # [columns / 16, words along the summed axis, 16]
    scales: Floats  # [columns], by which int16 entries are multiplied to give their values
    precision: int  # a value of `PRECISIONS`


@inlined
def _narrow_row(precision: int, row: Floats, width: int, out: Floats) -> float:
    """Write a row in a 16-bit precision, and return its scale."""
    squares = splat(0.0)
    for k in range(0, width, LANES):
        squares += load(row, k) * load(row, k)
    scale = math.sqrt(lane_sum(squares) + _TINY) / _INT16_LENGTH
    inverse = splat(1.0 / scale)
    for k in range(0, width, LANES):
        store_narrow(out, k >> 1, narrow(precision, load(row, k), inverse))
    return scale


@inlined
def as_left_operand(
    precision: int, matrix: Floats, rows: int, width: int, scales: Floats, buffer: Floats
) -> LeftOperand:
    """Return rows of floats as words. A 16-bit precision writes the rows' scales, and puts the words in `buffer`."""
    words = matrix
    depth = width
    if precision != FP32:
        words = buffer
        depth = width >> 1
        for i in range(rows):
            scales[i] = _narrow_row(precision, pointer_to(matrix, i * width), width, pointer_to(buffer, i * depth))
    return LeftOperand(words, scales, depth, 1)


@inlined
def _find_inverse_scales(matrix: Floats, rows: int, width: int, start: int, stop: int, out: Floats) -> None:
    """Set out[start:stop] to the factors that scale those columns for int16. It must hold `_TINY` at first."""
    for block in range(0, rows, _ROWS_PER_LENGTH_PASS):
        for column in range(start, stop, LANES):
            squares = load(out, column)
            for row in range(block, min(block + _ROWS_PER_LENGTH_PASS, rows)):
                value = load(matrix, row * width + column)
                squares += value * value
            store(out, column, squares)
    for column in range(start, stop, LANES):
        store(out, column, _INT16_LENGTH / sqrt(load(out, column)))


@Kernel
def _pack_columns(part: int, parts: int, matrix: Floats, rows: int, width: int, packed: Packed) -> None:
    """Pack a matrix. Each part takes a range of its columns."""
    panels, scales, precision = packed
    first_panel, stop_panel = part_range(width // LANES, part, parts)
    start = first_panel * LANES
    stop = stop_panel * LANES
    depth = rows if precision == FP32 else (rows + 1) >> 1

    # Until the last loop, `scales` holds the inverses of the scales.
    for column in range(start, stop, LANES):
        store(scales, column, splat(_TINY))
    if precision == INT16:
        _find_inverse_scales(matrix, rows, width, start, stop, scales)

    for block in range(0, depth, _ROWS_PER_PASS):
        for column in range(start, stop, LANES):
            inverse = load(scales, column)
            for k in range(block, min(block + _ROWS_PER_PASS, depth)):
                if precision == FP32:
                    words = load(matrix, k * width + column)
                else:
                    index = 2 * k * width + column
                    even = load(matrix, index)
                    odd = load(matrix, index + width) if 2 * k + 1 < rows else splat(0.0)
                    words = interleave(narrow(precision, even, inverse), narrow(precision, odd, inverse))
                store(panels, column * depth + k * LANES, words)

    for column in range(start, stop, LANES):
        store(scales, column, 1.0 / load(scales, column))


@Kernel
def _pack_rows(part: int, parts: int, matrix: Floats, rows: int, width: int, packed: Packed, buffer: Floats) -> None:
    """Pack the transpose of a matrix, so that 16 rows become a panel. `buffer` holds those rows in 16 bits."""
    first_panel, stop_panel = part_range(rows // LANES, part, parts)
    for top in range(first_panel * LANES, stop_panel * LANES, LANES):
        scales = pointer_to(packed.scales, top)
        block = as_left_operand(packed.precision, pointer_to(matrix, top * width), LANES, width, scales, buffer)
        depth = block.row_stride
        panel = pointer_to(packed.panels, top * depth)
        for k in range(0, depth - LANES + 1, LANES):
            transpose_block(pointer_to(block.words, k), depth, pointer_to(panel, k * LANES), LANES)
        for k in range(depth - depth % LANES, depth):
            for i in range(LANES):
                panel[k * LANES + i] = block.words[i * depth + k]


@Kernel
def _multiply(
    part: int,
    parts: int,
    left: Floats,
    rows: int,
    right: Packed,
    depth: int,
    width: int,
    out: Floats,
    accumulate: int,
    block_rows: int,
    buffer: Floats,
) -> None:
    """Compute out (+)= left · right. A block of rows on the left stays in the cache while the panels pass by.

    `buffer` holds the scales of a block's rows, and then those rows in 16 bits.
    """
    # A part is a range of rows if there are enough of them to fill tiles, and otherwise a range of panels.
    if rows >= _MIN_ROWS_PER_PART * parts:
        first_group, stop_group = part_range((rows + 3) >> 2, part, parts)  # groups of 4 rows
        first_row, stop_row = 4 * first_group, min(4 * stop_group, rows)
        first_panel, stop_panel = 0, width // LANES
    else:
        first_row, stop_row = 0, rows
        first_panel, stop_panel = part_range(width // LANES, part, parts)

    precision = right.precision
    left_width = depth if precision == FP32 else 2 * depth
    panels = RightOperand(right.panels, right.scales, depth)
    narrowed = pointer_to(buffer, block_rows)
    for top in range(first_row, stop_row, block_rows):
        row_count = min(block_rows, stop_row - top)
        block = as_left_operand(precision, pointer_to(left, top * left_width), row_count, left_width, buffer, narrowed)
        destination = Destination(pointer_to(out, top * width), width, accumulate)
        multiply_rows(precision, block, row_count, panels, first_panel * LANES, stop_panel * LANES, destination)


@Kernel
def _multiply_packed(
    part: int,
    parts: int,
    left: Packed,
    rows: int,
    right: Packed,
    depth: int,
    width: int,
    out: Floats,
    accumulate: int,
    block_depth: int,
) -> None:
    """Compute out (+)= leftᵀ · right. `block_depth` words of a panel stay in the cache while `left` passes by."""
    # A part is a range of the wider operand's panels, so a thread mostly reads what it packed itself.
    if rows > width:
        first_panel, stop_panel = part_range(rows // LANES, part, parts)
        first_row, stop_row = first_panel * LANES, stop_panel * LANES
        first_column, stop_column = 0, width
    else:
        first_tile, stop_tile = part_range(-(-width // TILE_WIDTH), part, parts)
        first_row, stop_row = 0, rows
        first_column, stop_column = first_tile * TILE_WIDTH, min(stop_tile * TILE_WIDTH, width)

    for top in range(first_row, stop_row, _PACKED_BLOCK_ROWS):
        bottom = min(top + _PACKED_BLOCK_ROWS, stop_row)
        for column in range(first_column, stop_column, TILE_WIDTH):
            panels = min(TILE_WIDTH, stop_column - column) // LANES
            for k in range(0, depth, block_depth):
                tile_depth = min(block_depth, depth - k)
                right_words = pointer_to(right.panels, column * depth + k * LANES)
                tile_right = RightOperand(right_words, pointer_to(right.scales, column), depth)
                tile_accumulates = accumulate | k  # every block of the depth after the first adds to the result
                row = top
                while row < bottom:
                    # A row of leftᵀ is a lane of one of left's panels, and a tile stays within that panel.
                    lane = row % LANES
                    shape = TileShape(right.precision, tile_height(right.precision, LANES - lane), panels)
                    left_words = pointer_to(left.panels, (row - lane) * depth + k * LANES + lane)
                    tile_left = LeftOperand(left_words, pointer_to(left.scales, row), 1, LANES)
                    tile_out = Destination(pointer_to(out, row * width + column), width, tile_accumulates)
                    multiply_tile(shape, tile_depth, tile_left, tile_right, tile_out)
                    row += shape.rows


@Kernel
def _sum_columns(part: int, parts: int, matrix: Floats, rows: int, width: int, out: Floats, accumulate: int) -> None:
    first_panel, stop_panel = part_range(width // LANES, part, parts)
    for block in range(0, rows, _ROWS_PER_PASS):
        for column in range(first_panel * LANES, stop_panel * LANES, LANES):
            total = load(out, column) if accumulate or block > 0 else splat(0.0)
            for row in range(block, min(block + _ROWS_PER_PASS, rows)):
                total += load(matrix, row * width + column)
            store(out, column, total)


def pack(matrix: Array, precision: str, transpose: bool = False, reuse: Packed | None = None) -> Packed:
    rows, columns = matrix.shape[::-1] if transpose else matrix.shape
    depth = rows if precision == "fp32" else (rows + 1) // 2
    shape = (columns // LANES, depth, LANES)
    panels = empty(shape) if reuse is None else reuse.panels.ravel()[: math.prod(shape)].reshape(shape)
    packed = Packed(panels, empty(columns), PRECISIONS[precision])
    pack_into(matrix, packed, transpose)
    return packed


def pack_into(matrix: Array, packed: Packed, transpose: bool = False) -> None:
    """Pack a matrix, or its transpose, into arrays that already have the right shapes."""
    rows, width = matrix.shape
    if transpose:
        _pack_rows.configured(pieces=rows // _ROWS_PER_PIECE)(matrix, rows, width, packed, Scratch(LANES * width))
    else:
        _pack_columns(matrix, rows, width, packed)


def _cost(left: Array, right: Packed, out: Array, accumulate: bool) -> Cost:
    numbers_per_word = 1 if right.precision == FP32 else 2
    operations = 2 * out.size * right.panels.shape[1] * numbers_per_word
    passes_over_out = 2 if accumulate else 1
    bytes_moved = left.nbytes + right.panels.nbytes + out.nbytes * passes_over_out
    return Cost(bytes_moved, operations, PRECISION_NAMES[right.precision])


def multiply(left: Array, right: Packed, out: Array, accumulate: bool = False) -> None:
    rows, width = out.shape
    depth = right.panels.shape[1]
    block_rows = setting("products.rows")
    buffer = Scratch(block_rows * (depth + 1))
    kernel = _multiply.configured(pieces=rows // _ROWS_PER_PIECE, cost=lambda: _cost(left, right, out, accumulate))
    kernel(left, rows, right, depth, width, out, accumulate, block_rows, buffer)


def multiply_transposed(left: Packed, right: Packed, out: Array, accumulate: bool = False) -> None:
    rows, width = out.shape
    depth = right.panels.shape[1]
    pieces = max(rows, width) // LANES
    kernel = _multiply_packed.configured(pieces=pieces, cost=lambda: _cost(left.panels, right, out, accumulate))
    kernel(left, rows, right, depth, width, out, accumulate, setting("products.depth"))


def sum_columns(matrix: Array, out: Array, accumulate: bool = False) -> None:
    rows, width = matrix.shape
    _sum_columns(matrix, rows, width, out, accumulate)
