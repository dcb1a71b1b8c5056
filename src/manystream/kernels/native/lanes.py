"""Vector operations that treat lanes differently, and vectors kept in 8 or 16 bits."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from manystream.kernels import LANES
from manystream.kernels.native.vector import (
    FLOAT_LANES,
    INT32,
    INT_LANES,
    VECTOR,
    constant_lanes,
    emit_address,
    emit_call,
    emit_shuffle,
    emit_splat,
    unary,
)

_HALF_LANES = ir.VectorType(ir.IntType(16), LANES)


def _emit_first(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", INT_LANES(list(range(LANES))), emit_splat(builder, builder.trunc(count, INT32)))


@intrinsic
def first_lanes(typing: Any, count: Any, value: Any, other: Any) -> Any:
    """`value` in the first `count` lanes, and `other` in the rest."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(_emit_first(builder, values[0]), values[1], values[2])

    return VECTOR(types.intp, VECTOR, VECTOR), lower


@intrinsic
def store_first(typing: Any, pointer: Any, index: Any, count: Any, value: Any) -> Any:
    """Store the first `count` lanes. The memory after them is not touched, so another thread may own it."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, mask = emit_address(builder, *values[:2]), _emit_first(builder, values[2])
        emit_call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), values[3], address, INT32(4), mask)

    return types.void(pointer, types.intp, types.intp, VECTOR), lower


@intrinsic
def store_past_cache(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    """Write a whole cache line to memory without reading it first. Other threads see it after the next barrier."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        written = builder.store(values[2], emit_address(builder, *values[:2]), align=64)
        written.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))

    return types.void(pointer, types.intp, VECTOR), lower


@intrinsic
def if_positive(typing: Any, test: Any, value: Any, other: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", values[0], FLOAT_LANES([0.0] * LANES)), values[1], values[2])

    return VECTOR(VECTOR, VECTOR, VECTOR), lower


@intrinsic
def load_halves(typing: Any, pointer: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = builder.load(emit_address(builder, values[0], values[1], _HALF_LANES), align=2)
        return builder.bitcast(builder.shl(builder.zext(halves, INT_LANES), constant_lanes(16)), FLOAT_LANES)

    return VECTOR(pointer, types.intp), lower


@intrinsic
def store_halves(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    """Drops the lower half of each lane. `to_half` rounds."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        halves = builder.trunc(builder.lshr(builder.bitcast(values[2], INT_LANES), constant_lanes(16)), _HALF_LANES)
        builder.store(halves, emit_address(builder, values[0], values[1], _HALF_LANES), align=2)

    return types.void(pointer, types.intp, VECTOR), lower


@intrinsic
def load_bytes(typing: Any, pointer: Any, index: Any) -> Any:
    """Sixteen 8-bit numbers, signed or not as the pointer says."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        narrow = builder.load(emit_address(builder, values[0], values[1], ir.VectorType(ir.IntType(8), LANES)), align=1)
        return builder.sitofp((builder.sext if pointer.dtype.signed else builder.zext)(narrow, INT_LANES), FLOAT_LANES)

    return VECTOR(pointer, types.intp), lower


@intrinsic
def gather(typing: Any, pointer: Any, places: Any) -> Any:
    """pointer[place] for each lane's place, which is a whole number."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        indices, result = builder.fptosi(values[1], INT_LANES), FLOAT_LANES(None)
        for lane in map(INT32, range(LANES)):
            value = builder.load(builder.gep(values[0], [builder.extract_element(indices, lane)]))
            result = builder.insert_element(result, value, lane)
        return result

    return VECTOR(pointer, VECTOR), lower


def emit_transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Each round swaps one bit of the row's number with the same bit of the lane's."""
    for bit in (1, 2, 4, 8):
        lows = [lane - bit + LANES if lane & bit else lane for lane in range(LANES)]
        highs = [lane + LANES if lane & bit else lane + bit for lane in range(LANES)]
        rows = [emit_shuffle(builder, rows[i & ~bit], rows[i | bit], highs if i & bit else lows) for i in range(LANES)]
    return rows


@intrinsic
def transpose(typing: Any, source: Any, source_stride: Any, target: Any, target_stride: Any) -> Any:
    """Of a block of 16 by 16 floats."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def row(which: int, number: int) -> Any:
            pointer, stride = values[2 * which : 2 * which + 2]
            return emit_address(builder, pointer, builder.mul(stride, stride.type(number)))

        rows = [builder.load(row(0, number), align=4) for number in range(LANES)]
        for number, column in enumerate(emit_transposed(builder, rows)):
            builder.store(column, row(1, number), align=4)

    return types.void(source, types.intp, target, types.intp), lower


@intrinsic
def trailing_zeros(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, s, v: builder.cttz(v[0], ir.IntType(1)(0))


def _emit_to_half(builder: Any, value: Any) -> Any:
    bits = builder.add(builder.bitcast(value, INT_LANES), constant_lanes(0x8000))
    return builder.bitcast(builder.and_(bits, constant_lanes(-0x10000)), FLOAT_LANES)


to_half = unary(_emit_to_half)
magnitude = unary(lambda builder, value: emit_call(builder, "llvm.fabs.v16f32", FLOAT_LANES, value))
floor = unary(lambda builder, value: emit_call(builder, "llvm.floor.v16f32", FLOAT_LANES, value))
