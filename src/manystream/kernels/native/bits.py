"""Operations on bytes and bits that Numba lacks. They work only inside kernels, on signed 64-bit integers."""

from typing import Any

from llvmlite import ir

from manystream.kernels import LANES
from manystream.kernels.native.compiler import intrinsic, types
from manystream.kernels.native.vector import INT32, INT_LANES, emit_address, emit_call, emit_splat

_INT64 = ir.IntType(64)
_BYTE_LANES = ir.VectorType(ir.IntType(8), LANES)


def _emit_first_set(builder: Any, flags: Any) -> Any:
    """Emit the index of the first true lane, or `LANES` if there is none."""
    bits = builder.zext(builder.bitcast(flags, ir.IntType(LANES)), _INT64)
    return builder.cttz(builder.or_(bits, _INT64(1 << LANES)), ir.IntType(1)(1))


@intrinsic
def load_int64(typing: Any, pointer: Any, index: Any) -> Any:
    """Return the eight bytes from pointer[index] on, which need not be aligned."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(emit_address(builder, values[0], values[1], _INT64), align=1)

    return types.int64(pointer, types.intp), lower


@intrinsic
def choose(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return one of two integers without a branch. The compiler turns `a if c else b` into one where it guesses so."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        chosen = builder.select(*values)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), lower


@intrinsic
def shift_right(typing: Any, bits: Any, distance: Any) -> Any:
    """Shift by 0 to 63 places, with zeros coming in from the left."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.lshr(*values)

    return types.int64(types.int64, types.int64), lower


@intrinsic
def unsigned_remainder(typing: Any, dividend: Any, divisor: Any) -> Any:
    """Return the remainder of a division in which the 64 bits of `dividend` have no sign."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.urem(*values)

    return types.int64(types.int64, types.int64), lower


@intrinsic
def first_blank(typing: Any, text: Any, index: Any) -> Any:
    """Return the distance from text[index] to the first ASCII white space among 16 bytes, or 16 if there is none."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        letters = builder.load(emit_address(builder, values[0], values[1], _BYTE_LANES), align=1)
        is_space = builder.icmp_unsigned("==", letters, _BYTE_LANES([ord(" ")] * LANES))
        past_tab = builder.sub(letters, _BYTE_LANES([ord("\t")] * LANES))
        is_control = builder.icmp_unsigned("<=", past_tab, _BYTE_LANES([ord("\r") - ord("\t")] * LANES))
        return _emit_first_set(builder, builder.or_(is_space, is_control))

    return types.int64(text, types.intp), lower


@intrinsic
def first_equal(typing: Any, numbers: Any, index: Any, count: Any, wanted: Any) -> Any:
    """Return the position of `wanted` among `count` int32 numbers from numbers[index] on, or 16 if it is not there.

    `count` is at most 16, and no memory past those numbers is touched.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, start, length, number = values
        mask = builder.icmp_signed("<", INT_LANES(list(range(LANES))), emit_splat(builder, length))
        address = emit_address(builder, pointer, start, INT_LANES)
        loaded = emit_call(builder, "llvm.masked.load.v16i32.p0", INT_LANES, address, INT32(4), mask, INT_LANES(None))
        is_equal = builder.icmp_signed("==", loaded, emit_splat(builder, number))
        return _emit_first_set(builder, builder.and_(is_equal, mask))

    return types.int64(numbers, types.intp, types.int32, types.int32), lower
