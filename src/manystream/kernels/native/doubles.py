"""Vectors of doubles, and functions that let the same kernel source serve both floats and doubles.

A choice that depends on a pointer's type is made by the compiler, and costs nothing when the kernel runs.
"""

import math
from typing import Any

from llvmlite import ir

from manystream.kernels import DOUBLE_LANES
from manystream.kernels.native.compiler import (
    OPTIONS,
    NumbaType,
    before_compiling,
    extending,
    inlined,
    intrinsic,
    types,
    vector_types,
)
from manystream.kernels.native.vector import Builder, Values, Vector, emit_address, emit_splat, exp, maximum, unary

LOWEST_EXPONENT = -300.0  # the product of two numbers as small as e⁻³⁰⁰ is still not a denormal

_ROUNDER = 1.5 * 2.0**52  # adding it rounds a small double to a whole number, which is left in the low bits
_ROUNDER_BITS = 0x4338 << 48
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD  # √½
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_LN2 = math.log(2)
_INT64_LANES = ir.VectorType(ir.IntType(64), DOUBLE_LANES)


@intrinsic
def lanes_of(typing: Any, pointer: NumbaType) -> Any:
    """Return the number of lanes in the vectors that a pointer loads."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        return context.get_constant(types.intp, vector_types.loaded_by(pointer).lane_count)

    return types.intp(pointer), lower


@intrinsic
def filled(typing: Any, pointer: NumbaType, value: NumbaType) -> Any:
    """Return a vector of the type that `pointer` loads, with `value` in every lane."""
    vector_type = vector_types.loaded_by(pointer)

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        _, value = values
        return emit_splat(builder, value, vector_type.lane_count)

    return vector_type(pointer, vector_type.element), lower


@inlined
def is_double(pointer: Any) -> bool:
    """Return whether a pointer points to doubles."""
    return lanes_of(pointer) == DOUBLE_LANES


@inlined
def padded_width(pointer: Any, size: int) -> int:
    """Return `size` rounded up to a whole number of the vectors that `pointer` loads."""
    return -(-size // lanes_of(pointer)) * lanes_of(pointer)


@intrinsic
def load_widened(typing: Any, pointer: NumbaType, index: NumbaType) -> Any:
    """Return the eight floats or doubles that start at pointer[index], as doubles."""
    element = pointer.dtype

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        pointer, index = values
        stored_type = ir.VectorType(context.get_value_type(element), DOUBLE_LANES)
        value = builder.load(emit_address(builder, pointer, index, stored_type), align=4)
        return builder.fpext(value, vector_types.DOUBLES.llvm_type)

    return vector_types.DOUBLES(pointer, types.intp), lower


@intrinsic
def store_rounded(typing: Any, pointer: NumbaType, index: NumbaType, value: NumbaType) -> Any:
    """Store eight doubles, rounded to floats if that is what `pointer` points to."""
    element = pointer.dtype

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> None:
        pointer, index, value = values
        stored_type = ir.VectorType(context.get_value_type(element), DOUBLE_LANES)
        rounded = builder.fptrunc(value, stored_type)
        builder.store(rounded, emit_address(builder, pointer, index, stored_type), align=4)

    return types.void(pointer, types.intp, vector_types.DOUBLES), lower


@intrinsic
def if_greater(typing: Any, left: NumbaType, right: NumbaType, value: NumbaType, other: NumbaType) -> Any:
    """Return `value` in the lanes where left > right, and `other` in the rest."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        left, right, value, other = values
        return builder.select(builder.fcmp_ordered(">", left, right), value, other)

    return value(left, left, value, value), lower


def _int64_lanes(value: int) -> ir.Constant:
    return _INT64_LANES([value] * DOUBLE_LANES)


def _emit_power_of_two(builder: Builder, biased: ir.Value) -> ir.Value:
    """Return 2ⁿ, given doubles whose low bits hold n plus the exponent's bias."""
    bits = builder.shl(builder.bitcast(biased, _INT64_LANES), _int64_lanes(_MANTISSA_BITS))
    return builder.bitcast(bits, biased.type)


def _emit_exponent_plus_rounder(builder: Builder, x: ir.Value) -> ir.Value:
    """Return n + `_ROUNDER`, for x = 2ⁿ · m with √½ ≤ m < √2."""
    above_root_half = builder.sub(builder.bitcast(x, _INT64_LANES), _int64_lanes(_ROOT_HALF_BITS))
    n = builder.ashr(above_root_half, _int64_lanes(_MANTISSA_BITS))
    return builder.bitcast(builder.add(n, _int64_lanes(_ROUNDER_BITS)), x.type)


_power_of_two = unary(_emit_power_of_two)
_exponent_plus_rounder = unary(_emit_exponent_plus_rounder)


@inlined
def exp_double(x: Vector) -> Vector:
    """Return eˣ = 2ⁿ · eʳ for x ≤ 0, within 1e-13."""
    x = maximum(LOWEST_EXPONENT, x)
    biased = x * (1 / _LN2) + (_ROUNDER + _EXPONENT_BIAS)
    r = x - (biased - (_ROUNDER + _EXPONENT_BIAS)) * _LN2
    # The series is summed in pairs of terms, which the processor can work on at the same time.
    square = r * r
    fourth = square * square
    low = (1.0 + r) + square * (1 / 2 + r * (1 / 6))
    middle = (1 / 24 + r * (1 / 120)) + square * (1 / 720 + r * (1 / 5040))
    high = (1 / 40320 + r * (1 / 362880)) + square * (1 / 3628800 + r * (1 / 39916800))
    return (low + fourth * (middle + fourth * high)) * _power_of_two(biased)


def exp_of_either(x: Vector) -> Vector:
    """Return `exp` of a vector of floats, or `exp_double` of a vector of doubles."""
    raise TypeError("this works only inside kernels")


def _choose_exp(x: NumbaType) -> Any:
    chosen = exp_double if x == vector_types.DOUBLES else exp
    return lambda x: chosen(x)


@before_compiling
def _register_exp_of_either() -> None:
    extending.overload(exp_of_either, jit_options={"forceinline": True, **OPTIONS}, strict=False)(_choose_exp)


@inlined
def log_double(x: Vector) -> Vector:
    """Return ln x = n ln 2 + 2 artanh((m − 1) / (m + 1)), where x = 2ⁿ · m is positive and not a denormal."""
    n = _exponent_plus_rounder(x) - _ROUNDER
    m = x * _power_of_two((_ROUNDER + _EXPONENT_BIAS) - n)
    s = (m - 1.0) / (m + 1.0)
    z = s * s
    tail = 1 / 9 + z * (1 / 11 + z * (1 / 13 + z * (1 / 15 + z * (1 / 17))))
    return n * _LN2 + 2.0 * s * (1.0 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * tail))))
