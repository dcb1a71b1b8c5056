"""Vectors of doubles, and what lets one source serve floats and doubles. The compiler folds the choices away."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from manystream.kernels import DOUBLE_LANES
from manystream.kernels.native.numba_internals import COMPILER_OPTIONS
from manystream.kernels.native.vector import (
    DOUBLE_VECTOR,
    Vector,
    emit_address,
    emit_splat,
    exp,
    inlined,
    maximum,
    unary,
    vector_at,
)

LOWEST_EXPONENT = -300.0  # a product of two such numbers is still no denormal
_ROUNDER = 1.5 * 2.0**52  # adding it leaves a small number, rounded, in the low bits
_LN2 = math.log(2)
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD


@intrinsic
def lanes_of(typing: Any, pointer: Any) -> Any:
    return types.intp(pointer), lambda context, b, s, v: context.get_constant(
        types.intp, vector_at(pointer).lanes.count
    )


@intrinsic
def filled(typing: Any, pointer: Any, value: Any) -> Any:
    """`value` in each lane of the kind of vector that `pointer` loads."""
    kind = vector_at(pointer)
    return kind(pointer, kind.element), lambda context, builder, s, v: emit_splat(builder, v[1], kind.lanes.count)


@inlined
def is_double(pointer: Any) -> bool:
    return lanes_of(pointer) == DOUBLE_LANES


@inlined
def width_of(pointer: Any, size: int) -> int:
    return -(-size // lanes_of(pointer)) * lanes_of(pointer)


@intrinsic
def load_widened(typing: Any, pointer: Any, index: Any) -> Any:
    """Eight floats or doubles, as doubles."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.VectorType(context.get_value_type(pointer.dtype), DOUBLE_LANES)
        value = builder.load(emit_address(builder, values[0], values[1], kind), align=4)
        return builder.fpext(value, DOUBLE_VECTOR.lanes)

    return DOUBLE_VECTOR(pointer, types.intp), lower


@intrinsic
def store_rounded(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    """Eight doubles, as floats or doubles."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.VectorType(context.get_value_type(pointer.dtype), DOUBLE_LANES)
        builder.store(builder.fptrunc(values[2], kind), emit_address(builder, values[0], values[1], kind), align=4)

    return types.void(pointer, types.intp, DOUBLE_VECTOR), lower


@intrinsic
def if_greater(typing: Any, left: Any, right: Any, value: Any, other: Any) -> Any:
    return value(left, left, value, value), lambda c, b, s, v: b.select(b.fcmp_ordered(">", *v[:2]), *v[2:])


def _on_bits(emit: Any) -> Any:
    def on_bits(builder: Any, value: Any) -> Any:
        words = ir.VectorType(ir.IntType(64), DOUBLE_LANES)
        bits = emit(builder, builder.bitcast(value, words), lambda number: words([number] * DOUBLE_LANES))
        return builder.bitcast(bits, value.type)

    return unary(on_bits)


_power_of_two = _on_bits(lambda builder, bits, each: builder.shl(bits, each(52)))
_biased_exponent = _on_bits(  # _ROUNDER + n, for x = 2ⁿ · m with √½ ≤ m < √2
    lambda builder, bits, each: builder.add(
        builder.ashr(builder.sub(bits, each(_ROOT_HALF_BITS)), each(52)), each(0x4338 << 48)
    )
)


@inlined
def exp_double(x: Vector) -> Vector:
    """eˣ = 2ⁿ · eʳ for x ≤ 0, to 1e-13. The series is summed in pairs, so that its terms need not wait in line."""
    x = maximum(LOWEST_EXPONENT, x)
    biased = x * (1 / _LN2) + (_ROUNDER + 1023)
    r = x - (biased - (_ROUNDER + 1023)) * _LN2
    square = r * r
    fourth = square * square
    low = (1.0 + r) + square * (1 / 2 + r * (1 / 6))
    middle = (1 / 24 + r * (1 / 120)) + square * (1 / 720 + r * (1 / 5040))
    high = (1 / 40320 + r * (1 / 362880)) + square * (1 / 3628800 + r * (1 / 39916800))
    return (low + fourth * (middle + fourth * high)) * _power_of_two(biased)


def exp_of_either(x: Vector) -> Vector:
    """`exp` or `exp_double`, as suits x."""
    raise TypeError("this works only inside kernels")


@overload(exp_of_either, jit_options={"forceinline": True, **COMPILER_OPTIONS}, strict=False)
def _choose_exp(x: Any) -> Any:
    chosen = exp_double if x == DOUBLE_VECTOR else exp
    return lambda x: chosen(x)


@inlined
def log_double(x: Vector) -> Vector:
    """ln x = n ln 2 + 2 artanh((m − 1) / (m + 1)), for x that is positive and no denormal."""
    n = _biased_exponent(x) - _ROUNDER
    m = x * _power_of_two((_ROUNDER + 1023) - n)
    s = (m - 1.0) / (m + 1.0)
    z = s * s
    tail = 1 / 9 + z * (1 / 11 + z * (1 / 13 + z * (1 / 15 + z * (1 / 17))))
    return n * _LN2 + 2.0 * s * (1.0 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * tail))))
