"""Vector operations that treat lanes differently, and loads and stores of vectors that are kept in 8 or 16 bits.

A "half" is a bfloat16 number, which is the upper 16 bits of a float.
"""

from typing import Any

from llvmlite import ir

from manystream.kernels import LANES
from manystream.kernels.native.compiler import NumbaType, intrinsic, types, vector_types
from manystream.kernels.native.vector import (
    FLOAT_LANES,
    INT32,
    INT_LANES,
    Builder,
    Values,
    constant_lanes,
    emit_address,
    emit_call,
    emit_shuffle,
    emit_splat,
    unary,
)

_HALF_LANES = ir.VectorType(ir.IntType(16), LANES)
_BYTE_LANES = ir.VectorType(ir.IntType(8), LANES)
_CACHE_LINE_BYTES = 64


def _emit_first_lanes_mask(builder: Builder, count: ir.Value) -> ir.Value:
    lane_numbers = INT_LANES(list(range(LANES)))
    return builder.icmp_signed("<", lane_numbers, emit_splat(builder, builder.trunc(count, INT32)))


@intrinsic
def first_lanes(typing: Any, count: NumbaType, value: NumbaType, other: NumbaType) -> Any:
    """Return `value` in the first `count` lanes, and `other` in the rest."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        count, value, other = values
        return builder.select(_emit_first_lanes_mask(builder, count), value, other)

    return vector_types.FLOATS(types.intp, vector_types.FLOATS, vector_types.FLOATS), lower


@intrinsic
def store_first(typing: Any, pointer: NumbaType, index: NumbaType, count: NumbaType, value: Any) -> Any:
    """Store the first `count` lanes. The memory after them is not touched, so another thread may be writing it."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> None:
        pointer, index, count, value = values
        address = emit_address(builder, pointer, index)
        mask = _emit_first_lanes_mask(builder, count)
        alignment = INT32(4)
        emit_call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), value, address, alignment, mask)

    return types.void(pointer, types.intp, types.intp, vector_types.FLOATS), lower


@intrinsic
def store_past_cache(typing: Any, pointer: NumbaType, index: NumbaType, value: NumbaType) -> Any:
    """Write a whole cache line to memory without reading it first. Other threads see it after the next barrier."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> None:
        pointer, index, value = values
        instruction = builder.store(value, emit_address(builder, pointer, index), align=_CACHE_LINE_BYTES)
        instruction.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))

    return types.void(pointer, types.intp, vector_types.FLOATS), lower


@intrinsic
def if_positive(typing: Any, test: NumbaType, value: NumbaType, other: NumbaType) -> Any:
    """Return `value` in the lanes where `test` is positive, and `other` in the rest."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        test, value, other = values
        is_positive = builder.fcmp_ordered(">", test, FLOAT_LANES([0.0] * LANES))
        return builder.select(is_positive, value, other)

    return vector_types.FLOATS(vector_types.FLOATS, vector_types.FLOATS, vector_types.FLOATS), lower


@intrinsic
def load_halves(typing: Any, pointer: NumbaType, index: NumbaType) -> Any:
    """Return the 16 halves that start at pointer[index], as floats."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        pointer, index = values
        halves = builder.load(emit_address(builder, pointer, index, _HALF_LANES), align=2)
        bits = builder.shl(builder.zext(halves, INT_LANES), constant_lanes(16))
        return builder.bitcast(bits, FLOAT_LANES)

    return vector_types.FLOATS(pointer, types.intp), lower


@intrinsic
def store_halves(typing: Any, pointer: NumbaType, index: NumbaType, value: NumbaType) -> Any:
    """Store the upper 16 bits of each lane. This truncates, so call `to_half` first to round."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> None:
        pointer, index, value = values
        upper_bits = builder.lshr(builder.bitcast(value, INT_LANES), constant_lanes(16))
        halves = builder.trunc(upper_bits, _HALF_LANES)
        builder.store(halves, emit_address(builder, pointer, index, _HALF_LANES), align=2)

    return types.void(pointer, types.intp, vector_types.FLOATS), lower


@intrinsic
def load_bytes(typing: Any, pointer: NumbaType, index: NumbaType) -> Any:
    """Return the 16 bytes that start at pointer[index], as floats. The pointer's type says whether they are signed."""
    is_signed = pointer.dtype.signed

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        pointer, index = values
        loaded = builder.load(emit_address(builder, pointer, index, _BYTE_LANES), align=1)
        extend = builder.sext if is_signed else builder.zext
        return builder.sitofp(extend(loaded, INT_LANES), FLOAT_LANES)

    return vector_types.FLOATS(pointer, types.intp), lower


@intrinsic
def gather(typing: Any, pointer: NumbaType, indices: NumbaType) -> Any:
    """Return pointer[index] for the index in each lane. The indices are whole numbers, held as floats."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        pointer, float_indices = values
        indices = builder.fptosi(float_indices, INT_LANES)
        result = FLOAT_LANES(None)
        for lane in map(INT32, range(LANES)):
            value = builder.load(builder.gep(pointer, [builder.extract_element(indices, lane)]))
            result = builder.insert_element(result, value, lane)
        return result

    return vector_types.FLOATS(pointer, vector_types.FLOATS), lower


def _emit_transposed(builder: Builder, rows: list[ir.Value]) -> list[ir.Value]:
    """Return the columns of 16 rows. Each round swaps one bit of the row's number with the same bit of the lane's."""
    for bit in (1, 2, 4, 8):
        lows = [lane - bit + LANES if lane & bit else lane for lane in range(LANES)]
        highs = [lane + LANES if lane & bit else lane + bit for lane in range(LANES)]
        swapped = []
        for row in range(LANES):
            lanes = highs if row & bit else lows
            swapped.append(emit_shuffle(builder, rows[row & ~bit], rows[row | bit], lanes))
        rows = swapped
    return rows


@intrinsic
def transpose(typing: Any, source: Any, source_stride: NumbaType, target: Any, target_stride: NumbaType) -> Any:
    """Write the transpose of a block of 16 by 16 floats. A stride is the distance between rows, in floats."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> None:
        def row_address(pointer: ir.Value, stride: ir.Value, row: int) -> ir.Value:
            return emit_address(builder, pointer, builder.mul(stride, stride.type(row)))

        source, source_stride, target, target_stride = values
        rows = [builder.load(row_address(source, source_stride, row), align=4) for row in range(LANES)]
        for row, column in enumerate(_emit_transposed(builder, rows)):
            builder.store(column, row_address(target, target_stride, row), align=4)

    return types.void(source, types.intp, target, types.intp), lower


@intrinsic
def trailing_zeros(typing: Any, bits: NumbaType) -> Any:
    """Return the position of the lowest set bit of a 64-bit integer, or 64 if there is none."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        zero_is_undefined = ir.IntType(1)(0)
        return builder.cttz(values[0], zero_is_undefined)

    return types.int64(types.int64), lower


def _emit_to_half(builder: Builder, value: ir.Value) -> ir.Value:
    """Round floats to the nearest half: add half of the last place that is kept, and clear the lower 16 bits."""
    bits = builder.add(builder.bitcast(value, INT_LANES), constant_lanes(0x8000))
    return builder.bitcast(builder.and_(bits, constant_lanes(~0xFFFF)), FLOAT_LANES)


to_half = unary(_emit_to_half)
magnitude = unary(lambda builder, value: emit_call(builder, "llvm.fabs.v16f32", FLOAT_LANES, value))
floor = unary(lambda builder, value: emit_call(builder, "llvm.floor.v16f32", FLOAT_LANES, value))
