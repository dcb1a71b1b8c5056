"""The innermost loops of a matrix product, and the conversion of its operands to 16 bits.

A tile is a block of the product that is small enough to be summed in registers: a few rows by one or two panels. A
panel is 16 columns of the right operand, stored row after row. The depth is the length of the summed axis, in words.

A word has 32 bits. It holds one float, or two 16-bit numbers that are neighbours along the summed axis. One
instruction multiplies both numbers and adds the products, so the 16-bit precisions do twice the work of fp32.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import binding, ir

from manystream.kernels import LANES, Floats
from manystream.kernels.native import isa
from manystream.kernels.native.compiler import NumbaType, inlined, internals, intrinsic, types, vector_types
from manystream.kernels.native.vector import (
    FLOAT_LANES,
    INT32,
    INT_LANES,
    ROUNDER,
    Builder,
    Values,
    Vector,
    binary,
    constant_lanes,
    emit_address,
    emit_call,
    emit_shuffle,
    emit_splat,
    pointer_to,
    unary,
)

FP32, INT16, BF16 = range(3)
PRECISIONS = {"fp32": FP32, "int16": INT16, "bf16": BF16}
PRECISION_NAMES = list(PRECISIONS)

# The size of the largest tile. AVX2's int16 product needs some of the registers for its intermediate results.
_FLOAT_ROWS = 8 if isa.WIDE_TILES else 6
_INT16_ROWS = 8 if isa.WIDE_TILES else 4
TILE_PANELS = 2 if isa.WIDE_TILES else 1
TILE_WIDTH = TILE_PANELS * LANES

_INDEX = ir.IntType(64)
_SHORT = ir.IntType(16)

# Code is emitted for each shape of tile, and is chosen by the key: precision · 256 + rows · 4 + panels.
_KEYS_PER_PRECISION = 256
_KEYS_PER_ROW = 4


class TileShape(NamedTuple):
    """The precision and the size of one tile."""

    precision: int
    rows: int  # as `tile_height` gives
    panels: int  # from 1 to `TILE_PANELS`


class LeftOperand(NamedTuple):
    """Rows of words. Word k of row r is words[r · row_stride + k · depth_stride]."""

    words: Floats
    scales: Floats  # one for each row; read only for int16
    row_stride: int
    depth_stride: int


class RightOperand(NamedTuple):
    """Panels of words. Row k of panel p is the vector at words[(p · panel_stride + k) · 16]."""

    words: Floats
    scales: Floats  # one for each column; read only for int16
    panel_stride: int


class Destination(NamedTuple):
    """The matrix that receives a product."""

    values: Floats
    row_stride: int
    accumulate: int  # unless this is 0, the product is added to the values


def _emit_signed_halves(builder: Builder, words: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Return the low and the high int16 of each word, as 32-bit integers."""
    low = builder.ashr(builder.shl(words, constant_lanes(16)), constant_lanes(16))
    high = builder.ashr(words, constant_lanes(16))
    return low, high


def _add_fp32_product(builder: Builder, total: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    a = builder.bitcast(a, FLOAT_LANES)
    b = builder.bitcast(b, FLOAT_LANES)
    return emit_call(builder, "llvm.fmuladd.v16f32", FLOAT_LANES, a, b, total)


def _add_int16_product(builder: Builder, total: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    def multiply_pairs(instruction: str, first_lane: int, lane_count: int) -> ir.Value:
        lanes = range(first_lane, first_lane + lane_count)
        operands = [emit_shuffle(builder, words, words, lanes) for words in (a, b)]
        shorts = [builder.bitcast(operand, ir.VectorType(_SHORT, 2 * lane_count)) for operand in operands]
        return emit_call(builder, instruction, ir.VectorType(INT32, lane_count), *shorts)

    if isa.VNNI:
        # Written as assembly: LLVM would split this instruction in two to shorten its latency, at half the rate.
        binding.initialize_native_asmparser()
        signature = ir.FunctionType(INT_LANES, [INT_LANES] * 3)
        return builder.asm(signature, "vpdpwssd $3, $2, $0", "=v,0,v,v", [total, a, b], side_effect=False)
    if isa.AVX512:
        products = multiply_pairs("llvm.x86.avx512.pmaddw.d.512", 0, 16)
    elif isa.AVX2:
        low = multiply_pairs("llvm.x86.avx2.pmadd.wd", 0, 8)
        high = multiply_pairs("llvm.x86.avx2.pmadd.wd", 8, 8)
        products = emit_shuffle(builder, low, high, range(LANES))
    else:
        a_low, a_high = _emit_signed_halves(builder, a)
        b_low, b_high = _emit_signed_halves(builder, b)
        products = builder.add(builder.mul(a_low, b_low), builder.mul(a_high, b_high))
    return builder.add(total, products)


class _BrainFloat(ir.Type):
    """LLVM's bfloat16 type, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BrainFloat)

    def __hash__(self) -> int:
        return hash(_BrainFloat)


def _add_bf16_product(builder: Builder, total: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    if isa.BF16:
        pairs = ir.VectorType(_BrainFloat(), 2 * LANES)
        a = builder.bitcast(a, pairs)
        b = builder.bitcast(b, pairs)
        return emit_call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOAT_LANES, total, a, b)
    # A bf16 number is the upper half of a float, so a shift or a mask widens it.
    shift = constant_lanes(16)
    mask = constant_lanes(~0xFFFF)
    total = _add_fp32_product(builder, total, builder.shl(a, shift), builder.shl(b, shift))
    return _add_fp32_product(builder, total, builder.and_(a, mask), builder.and_(b, mask))


_ADD_PRODUCT: dict[int, Callable[..., ir.Value]] = {
    FP32: _add_fp32_product,
    INT16: _add_int16_product,
    BF16: _add_bf16_product,
}


def _emit_offset(builder: Builder, count: int, stride: ir.Value, start: ir.Value) -> ir.Value:
    return builder.add(builder.mul(_INDEX(count), stride), start)


def _emit_sums(
    builder: Builder, shape: TileShape, depth: ir.Value, left: LeftOperand, right: RightOperand
) -> list[list[ir.Value]]:
    """Emit the loop along the summed axis, and return the variables that hold its sums, as [row][panel]."""
    add_product = _ADD_PRODUCT[shape.precision]
    zero = INT_LANES(None) if shape.precision == INT16 else FLOAT_LANES(None)
    totals = [[internals.alloca_once_value(builder, zero) for _ in range(shape.panels)] for _ in range(shape.rows)]
    with internals.for_range(builder, depth) as loop:
        right_vectors = []
        for panel in range(shape.panels):
            start = builder.mul(_emit_offset(builder, panel, right.panel_stride, loop.index), _INDEX(LANES))
            right_vectors.append(builder.load(emit_address(builder, right.words, start, INT_LANES), align=4))
        offset_in_row = builder.mul(loop.index, left.depth_stride)
        for row in range(shape.rows):
            offset = _emit_offset(builder, row, left.row_stride, offset_in_row)
            word = builder.load(emit_address(builder, left.words, offset, INT32))
            for total, right_vector in zip(totals[row], right_vectors, strict=True):
                updated = add_product(builder, builder.load(total), emit_splat(builder, word), right_vector)
                builder.store(updated, total)
    return totals


def _emit_tile(
    builder: Builder, shape: TileShape, depth: ir.Value, left: LeftOperand, right: RightOperand, out: Destination
) -> None:
    """Emit the code for one shape of tile. The fields of `shape` are numbers, and all the others are LLVM values."""
    totals = _emit_sums(builder, shape, depth, left, right)
    results = []
    for row in range(shape.rows):
        for panel in range(shape.panels):
            column = _INDEX(panel * LANES)
            result = builder.load(totals[row][panel])
            if shape.precision == INT16:
                row_scale = emit_splat(builder, builder.load(builder.gep(left.scales, [_INDEX(row)])))
                column_scales = builder.load(emit_address(builder, right.scales, column), align=4)
                result = builder.sitofp(result, FLOAT_LANES)
                result = builder.fmul(builder.fmul(result, row_scale), column_scales)
            address = emit_address(builder, out.values, _emit_offset(builder, row, out.row_stride, column))
            results.append((result, address))
    with builder.if_else(builder.icmp_signed("!=", out.accumulate, _INDEX(0))) as (adding, replacing):
        with adding:
            for result, address in results:
                builder.store(builder.fadd(result, builder.load(address, align=4)), address, align=4)
        with replacing:
            for result, address in results:
                builder.store(result, address, align=4)


def _tile_shapes() -> list[TileShape]:
    """Return every shape for which `multiply_tile` has code."""
    shapes = []
    for precision in PRECISIONS.values():
        tallest = _INT16_ROWS if precision == INT16 else _FLOAT_ROWS
        for rows in sorted({1, 2, 4, tallest}):
            shapes += [TileShape(precision, rows, panels) for panels in range(1, TILE_PANELS + 1)]
    return shapes


@intrinsic
def multiply_tile(typing: Any, shape: Any, depth: NumbaType, left: Any, right: Any, out: Any) -> Any:
    """Compute one tile of out (+)= left · right, summing over `depth` words.

    The records are a `TileShape`, a `LeftOperand`, a `RightOperand` and a `Destination`, which all start at the tile.
    """

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> None:
        shape_fields, depth, left_fields, right_fields, out_fields = values
        precision, rows, panels = internals.unpack_tuple(builder, shape_fields)
        left = LeftOperand(*internals.unpack_tuple(builder, left_fields))
        right = RightOperand(*internals.unpack_tuple(builder, right_fields))
        out = Destination(*internals.unpack_tuple(builder, out_fields))

        precision_key = builder.mul(precision, _INDEX(_KEYS_PER_PRECISION))
        size_key = builder.add(builder.mul(rows, _INDEX(_KEYS_PER_ROW)), panels)
        done = builder.append_basic_block()
        switch = builder.switch(builder.add(precision_key, size_key), done)
        for case in _tile_shapes():
            block = builder.append_basic_block()
            key = case.precision * _KEYS_PER_PRECISION + case.rows * _KEYS_PER_ROW + case.panels
            switch.add_case(_INDEX(key), block)
            builder.position_at_end(block)
            _emit_tile(builder, case, depth, left, right, out)
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(shape, types.int64, left, right, out), lower


@inlined
def tile_height(precision: int, rows: int) -> int:
    """Return the number of rows for the next tile, when `rows` are left."""
    tallest = _INT16_ROWS if precision == INT16 else _FLOAT_ROWS
    # A tile of 2 rows is slow, so avoid leaving exactly 2.
    if rows >= tallest and rows != tallest + 2:
        return tallest
    if rows >= 4:
        return 4
    return min(rows, 2)


@inlined
def multiply_rows(
    precision: int,
    left: LeftOperand,
    rows: int,
    right: RightOperand,
    first_column: int,
    stop_column: int,
    out: Destination,
) -> None:
    """Compute a range of columns of out (+)= left · right, tile by tile, summing over the whole depth of the panels.

    The columns are multiples of 16. The rows should be few enough to stay in the cache while the panels pass by.
    """
    depth = right.panel_stride
    for column in range(first_column, stop_column, TILE_WIDTH):
        panels = min(TILE_PANELS, (stop_column - column) // LANES)
        tile_right = RightOperand(pointer_to(right.words, column * depth), pointer_to(right.scales, column), depth)
        row = 0
        while row < rows:
            height = tile_height(precision, rows - row)
            words = pointer_to(left.words, row * left.row_stride)
            tile_left = LeftOperand(words, pointer_to(left.scales, row), left.row_stride, left.depth_stride)
            corner = pointer_to(out.values, row * out.row_stride + column)
            tile_out = Destination(corner, out.row_stride, out.accumulate)
            multiply_tile(TileShape(precision, height, panels), depth, tile_left, tile_right, tile_out)
            row += height


def _emit_bf16(builder: Builder, value: ir.Value) -> ir.Value:
    """Round floats to bf16, and move them to the low 16 bits."""
    rounded = builder.add(builder.bitcast(value, INT_LANES), constant_lanes(0x8000))
    return builder.bitcast(builder.lshr(rounded, constant_lanes(16)), FLOAT_LANES)


def _emit_interleave(builder: Builder, low: ir.Value, high: ir.Value) -> ir.Value:
    """Join the low 16 bits of each lane of two vectors into one word."""
    low = builder.bitcast(low, INT_LANES)
    high = builder.bitcast(high, INT_LANES)
    words = builder.or_(builder.and_(low, constant_lanes(0xFFFF)), builder.shl(high, constant_lanes(16)))
    return builder.bitcast(words, FLOAT_LANES)


_to_bf16 = unary(_emit_bf16)
interleave = binary(_emit_interleave)


@inlined
def narrow(precision: int, value: Vector, inverse_scale: Vector) -> Vector:
    """Return a vector that holds each value as an int16 or a bf16 in the low bits of its lane. Only int16 is scaled."""
    if precision == INT16:
        return value * inverse_scale + ROUNDER
    return _to_bf16(value)


@intrinsic
def store_narrow(typing: Any, pointer: NumbaType, index: NumbaType, value: NumbaType) -> Any:
    """Store the low 16 bits of each of 16 lanes, as 8 words."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> None:
        pointer, index, value = values
        shorts = builder.trunc(builder.bitcast(value, INT_LANES), ir.VectorType(_SHORT, LANES))
        builder.store(shorts, emit_address(builder, pointer, index, shorts.type), align=4)

    return types.void(pointer, types.intp, vector_types.FLOATS), lower
