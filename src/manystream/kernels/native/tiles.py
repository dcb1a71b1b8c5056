"""The innermost loop of a matrix product, and the conversion of its operands.

Operands are 32-bit words: one float, or two 16-bit numbers that are neighbours along the summed axis.
One instruction multiplies both halves and adds them, so the 16-bit formats do twice the work of fp32.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from manystream.kernels import LANES
from manystream.kernels.native import isa
from manystream.kernels.native.numba_internals import alloca_once_value, for_range, unpack_tuple
from manystream.kernels.native.vector import (
    FLOAT_LANES,
    INT32,
    INT_LANES,
    ROUNDER,
    VECTOR,
    Vector,
    binary,
    constant_lanes,
    emit_address,
    emit_call,
    emit_shuffle,
    emit_splat,
    inlined,
    unary,
)

FP32, INT16, BF16 = range(3)
FORMATS = {"fp32": FP32, "int16": INT16, "bf16": BF16}
FORMAT_NAMES = list(FORMATS)

# The tallest tile. AVX2's int16 product needs registers for its intermediate results.
FLOAT_ROWS = 8 if isa.WIDE_TILES else 6
INT16_ROWS = 8 if isa.WIDE_TILES else 4
TILE_PANELS = 2 if isa.WIDE_TILES else 1

_INDEX = ir.IntType(64)
_SHORT = ir.IntType(16)


def _halves(builder: Any, words: Any, shift_right: Any) -> tuple[Any, Any]:
    return shift_right(builder.shl(words, constant_lanes(16)), constant_lanes(16)), shift_right(
        words, constant_lanes(16)
    )


def _add_fp32(builder: Any, total: Any, a: Any, b: Any) -> Any:
    a, b = builder.bitcast(a, FLOAT_LANES), builder.bitcast(b, FLOAT_LANES)
    return emit_call(builder, "llvm.fmuladd.v16f32", FLOAT_LANES, a, b, total)


def _add_int16(builder: Any, total: Any, a: Any, b: Any) -> Any:
    def multiply_pairs(name: str, start: int, lanes: int) -> Any:
        parts = [emit_shuffle(builder, words, words, range(start, start + lanes)) for words in (a, b)]
        shorts = [builder.bitcast(part, ir.VectorType(_SHORT, 2 * lanes)) for part in parts]
        return emit_call(builder, name, ir.VectorType(INT32, lanes), *shorts)

    if isa.VNNI:
        # Written as assembly: LLVM would split this instruction in two to shorten its latency, at half the rate.
        binding.initialize_native_asmparser()
        kind = ir.FunctionType(INT_LANES, [INT_LANES] * 3)
        return builder.asm(kind, "vpdpwssd $3, $2, $0", "=v,0,v,v", [total, a, b], side_effect=False)
    if isa.AVX512:
        products = multiply_pairs("llvm.x86.avx512.pmaddw.d.512", 0, 16)
    elif isa.AVX2:
        low, high = (multiply_pairs("llvm.x86.avx2.pmadd.wd", start, 8) for start in (0, 8))
        products = emit_shuffle(builder, low, high, range(LANES))
    else:
        (a_low, a_high), (b_low, b_high) = (_halves(builder, words, builder.ashr) for words in (a, b))
        products = builder.add(builder.mul(a_low, b_low), builder.mul(a_high, b_high))
    return builder.add(total, products)


class _BrainFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BrainFloat)

    def __hash__(self) -> int:
        return hash(_BrainFloat)


def _add_bf16(builder: Any, total: Any, a: Any, b: Any) -> Any:
    if isa.BF16:
        a, b = (builder.bitcast(words, ir.VectorType(_BrainFloat(), 2 * LANES)) for words in (a, b))
        return emit_call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOAT_LANES, total, a, b)
    total = _add_fp32(builder, total, builder.shl(a, constant_lanes(16)), builder.shl(b, constant_lanes(16)))
    return _add_fp32(builder, total, builder.and_(a, constant_lanes(-65536)), builder.and_(b, constant_lanes(-65536)))


def _emit_tile(builder: Any, form: int, rows: int, panels: int, values: Any) -> None:
    a, a_row, a_step, a_scales, b, b_panel, b_scales, depth, out, out_row, accumulate = values
    add_product = {FP32: _add_fp32, INT16: _add_int16, BF16: _add_bf16}[form]
    kind = INT_LANES if form == INT16 else FLOAT_LANES
    totals = [[alloca_once_value(builder, kind(None)) for _ in range(panels)] for _ in range(rows)]

    def at(count: Any, stride: Any, extra: Any) -> Any:
        return builder.add(builder.mul(count, stride), extra)

    with for_range(builder, depth) as loop:
        starts = [builder.mul(at(_INDEX(p), b_panel, loop.index), _INDEX(LANES)) for p in range(panels)]
        columns = [builder.load(emit_address(builder, b, start, INT_LANES), align=4) for start in starts]
        step = builder.mul(loop.index, a_step)
        for row in range(rows):
            word = builder.load(emit_address(builder, a, at(_INDEX(row), a_row, step), INT32))
            for total, column in zip(totals[row], columns, strict=True):
                builder.store(add_product(builder, builder.load(total), emit_splat(builder, word), column), total)

    results = []
    for row in range(rows):
        for panel in range(panels):
            result = builder.load(totals[row][panel])
            if form == INT16:
                row_scale = emit_splat(builder, builder.load(builder.gep(a_scales, [_INDEX(row)])))
                column_scales = builder.load(emit_address(builder, b_scales, _INDEX(panel * LANES)), align=4)
                result = builder.sitofp(result, FLOAT_LANES)
                result = builder.fmul(builder.fmul(result, row_scale), column_scales)
            results.append((result, emit_address(builder, out, at(_INDEX(row), out_row, _INDEX(panel * LANES)))))
    with builder.if_else(builder.icmp_signed("!=", accumulate, _INDEX(0))) as (adding, replacing):
        with adding:
            for result, address in results:
                builder.store(builder.fadd(result, builder.load(address, align=4)), address, align=4)
        with replacing:
            for result, address in results:
                builder.store(result, address, align=4)


@intrinsic
def multiply_tile(typing: Any, shape: Any, operands: Any) -> Any:
    """out[r, :] (+)= Σₖ a[r · a_row + k · a_step] · b[k, :], for `shape` = (format, rows, panels).

    `operands` is (a, a_row, a_step, a_scales, b, b_panel, b_scales, depth, out, out_row, accumulate).
    Panels of `b` start `b_panel` vectors apart.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        form, rows, panels = unpack_tuple(builder, values[0])
        arguments = unpack_tuple(builder, values[1])
        key = builder.add(builder.mul(form, _INDEX(256)), builder.add(builder.mul(rows, _INDEX(4)), panels))
        done = builder.append_basic_block()
        switch = builder.switch(key, done)
        for case in FORMATS.values():
            for height in sorted({1, 2, 4, INT16_ROWS if case == INT16 else FLOAT_ROWS}):
                for width in range(1, TILE_PANELS + 1):
                    block = builder.append_basic_block()
                    switch.add_case(_INDEX(case * 256 + height * 4 + width), block)
                    builder.position_at_end(block)
                    _emit_tile(builder, case, height, width, arguments)
                    builder.branch(done)
        builder.position_at_end(done)

    return types.void(types.UniTuple(types.int64, 3), operands), lower


@inlined
def tile_height(form: int, rows: int) -> int:
    tallest = INT16_ROWS if form == INT16 else FLOAT_ROWS
    return tallest if rows >= tallest and rows != tallest + 2 else 4 if rows >= 4 else min(rows, 2)


def _emit_bf16(builder: Any, value: Any) -> Any:
    rounded = builder.add(builder.bitcast(value, INT_LANES), constant_lanes(0x8000))
    return builder.bitcast(builder.lshr(rounded, constant_lanes(16)), FLOAT_LANES)


def _emit_interleave(builder: Any, low: Any, high: Any) -> Any:
    low, high = builder.bitcast(low, INT_LANES), builder.bitcast(high, INT_LANES)
    words = builder.or_(builder.and_(low, constant_lanes(0xFFFF)), builder.shl(high, constant_lanes(16)))
    return builder.bitcast(words, FLOAT_LANES)


_to_bf16 = unary(_emit_bf16)
interleave = binary(_emit_interleave)


@inlined
def narrow(form: int, value: Vector, inverse_scale: Vector) -> Vector:
    """Each lane's 16-bit form, in its low bits."""
    return value * inverse_scale + ROUNDER if form == INT16 else _to_bf16(value)


@intrinsic
def store_narrow(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    """Store the low halves of 16 lanes as 8 words."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        shorts = builder.trunc(builder.bitcast(values[2], INT_LANES), ir.VectorType(_SHORT, LANES))
        builder.store(shorts, emit_address(builder, values[0], values[1], shorts.type), align=4)

    return types.void(pointer, types.intp, VECTOR), lower
