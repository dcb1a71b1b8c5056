"""Operations on vectors of 16 floats or 8 doubles in registers.

A pointer to doubles loads doubles, and any other pointer loads floats. Vectors and numbers mix in `+ - * /`.

The functions here work only inside kernels, apart from those named `emit_...`, which write LLVM instructions while a
kernel is compiled.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

from llvmlite import ir

from manystream.kernels import LANES
from manystream.kernels.native.compiler import (
    NumbaType,
    before_compiling,
    extending,
    inlined,
    internals,
    intrinsic,
    types,
    vector_types,
)

Vector = Any
Builder: TypeAlias = ir.IRBuilder
Values = Sequence[ir.Value]

INT32 = ir.IntType(32)
FLOAT_LANES = ir.VectorType(ir.FloatType(), LANES)
INT_LANES = ir.VectorType(INT32, LANES)

# Adding 1.5 · 2²³ rounds a small float to a whole number, which is left in the low bits.
ROUNDER = 12582912.0

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_LOG2_E = 1.4426950408889634
_LN2 = 0.6931471805599453
_EXP_LIMIT = 40.0


def constant_lanes(value: int) -> ir.Constant:
    """Return a constant with this 32-bit integer in every lane."""
    return INT_LANES([value] * LANES)


def emit_call(builder: Builder, name: str, result_type: ir.Type, *values: ir.Value) -> ir.Value:
    """Call the LLVM intrinsic `name`."""
    signature = ir.FunctionType(result_type, [value.type for value in values])
    return builder.call(internals.get_or_insert_function(builder.module, signature, name), values)


def emit_shuffle(builder: Builder, first: ir.Value, second: ir.Value, lanes: Iterable[int]) -> ir.Value:
    """Return a vector of the chosen lanes. Those of `second` are numbered after those of `first`."""
    indices = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(indices)), indices))


def emit_splat(builder: Builder, scalar: ir.Value, count: int = LANES) -> ir.Value:
    """Return a vector with `scalar` in each of `count` lanes."""
    undefined = ir.VectorType(scalar.type, count)(ir.Undefined)
    in_first_lane = builder.insert_element(undefined, scalar, INT32(0))
    return emit_shuffle(builder, in_first_lane, in_first_lane, [0] * count)


def emit_address(builder: Builder, pointer: ir.Value, index: ir.Value, pointee: ir.Type = FLOAT_LANES) -> ir.Value:
    """Return the address of pointer[index], as a pointer to the type `pointee`."""
    return builder.bitcast(builder.gep(pointer, [index]), pointee.as_pointer())


def _as_vectors(context: Any, builder: Builder, signature: Any, values: Values) -> list[ir.Value]:
    """Return the arguments of a call, with each number repeated to fill a vector."""
    vector_type = vector_types.common_to(*signature.args)
    vectors = []
    for value, value_type in zip(values, signature.args, strict=True):
        if value_type == vector_type:
            vectors.append(value)
        else:
            scalar = context.cast(builder, value, value_type, vector_type.element)
            vectors.append(emit_splat(builder, scalar, vector_type.lane_count))
    return vectors


def _register_operator(functions: tuple[Callable[..., Any], ...], instruction: str) -> None:
    """Make Python operators compile to an LLVM instruction when either operand is a vector."""

    vector = vector_types.VectorType

    def result_type(left: NumbaType, right: NumbaType) -> NumbaType | None:
        if isinstance(left, vector):
            return left
        return right if isinstance(right, vector) else None

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        # "contract" lets LLVM fuse a product and a sum, and permits no other rewriting.
        operands = _as_vectors(context, builder, signature, values)
        return getattr(builder, instruction)(*operands, flags=("contract",))

    for function in functions:
        extending.type_callable(function)(lambda context: result_type)
        for operands in ((vector, vector), (vector, types.Number), (types.Number, vector)):
            extending.lower_builtin(function, *operands)(lower)


@before_compiling
def _register_operators() -> None:
    _register_operator((operator.add, operator.iadd), "fadd")
    _register_operator((operator.sub, operator.isub), "fsub")
    _register_operator((operator.mul, operator.imul), "fmul")
    _register_operator((operator.truediv, operator.itruediv), "fdiv")


def _lower_on_vectors(emit: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        return emit(builder, *_as_vectors(context, builder, signature, values))

    return lower


def unary(emit: Callable[[Builder, ir.Value], ir.Value], returns_scalar: bool = False) -> Any:
    """Return a kernel function of one vector or number, given a function that emits its instructions."""

    def define(typing: Any, value: NumbaType) -> Any:
        vector_type = vector_types.common_to(value)
        result_type = vector_type.element if returns_scalar else vector_type
        return result_type(value), _lower_on_vectors(emit)

    return intrinsic(define)


def binary(emit: Callable[[Builder, ir.Value, ir.Value], ir.Value]) -> Any:
    """Return a kernel function of two vectors or numbers, given a function that emits its instructions."""

    def define(typing: Any, left: NumbaType, right: NumbaType) -> Any:
        result_type = vector_types.common_to(left, right)
        return result_type(left, right), _lower_on_vectors(emit)

    return intrinsic(define)


@intrinsic
def load(typing: Any, pointer: NumbaType, index: NumbaType) -> Any:
    """Return the vector that starts at pointer[index]."""
    vector_type = vector_types.loaded_by(pointer)

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        pointer, index = values
        return builder.load(emit_address(builder, pointer, index, vector_type.llvm_type), align=4)

    return vector_type(pointer, types.intp), lower


@intrinsic
def store(typing: Any, pointer: NumbaType, index: NumbaType, value: NumbaType) -> Any:
    """Write a vector to pointer[index] and the elements after it."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> None:
        pointer, index, value = values
        builder.store(value, emit_address(builder, pointer, index, value.type), align=4)

    return types.void(pointer, types.intp, vector_types.loaded_by(pointer)), lower


@intrinsic
def pointer_to(typing: Any, pointer: NumbaType, index: NumbaType) -> Any:
    """Return a pointer to pointer[index]."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        pointer, index = values
        return builder.gep(pointer, [index])

    return pointer(pointer, types.intp), lower


@intrinsic
def prefetch(typing: Any, pointer: NumbaType, index: NumbaType) -> Any:
    """Start loading the cache line of pointer[index]. Any address is safe.

    The line goes to the second-level cache, which can wait for more lines at once than the first.
    """

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> None:
        pointer, index = values
        address = emit_address(builder, pointer, index, ir.IntType(8))
        for_reading = INT32(0)
        second_level = INT32(2)
        data_cache = INT32(1)
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, second_level, data_cache)

    return types.void(pointer, types.intp), lower


def _pointer_from_address(element: str) -> Any:
    """Return a kernel function that turns an integer address into a pointer to the Numba type of this name."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    def define(typing: Any, address: NumbaType) -> Any:
        return types.CPointer(getattr(types, element))(types.int64), lower

    return intrinsic(define)


floats_at = _pointer_from_address("float32")
doubles_at = _pointer_from_address("float64")
ints_at = _pointer_from_address("int32")
int64s_at = _pointer_from_address("int64")
bytes_at = _pointer_from_address("uint8")
signed_bytes_at = _pointer_from_address("int8")


@intrinsic
def address_of(typing: Any, pointer: NumbaType) -> Any:
    """Return a pointer's address as an integer, which is 0 if the kernel was given None for the array."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        return builder.ptrtoint(values[0], ir.IntType(64))

    return types.int64(pointer), lower


@intrinsic
def store_sums(typing: Any, pointer: NumbaType, index: NumbaType, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Store the lane sums of four vectors as four floats. This takes far fewer shuffles than four `lane_sum`s."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> None:
        def add_lanes(left: ir.Value, right: ir.Value, lanes: Sequence[int], distance: int) -> ir.Value:
            partners = [lane + distance for lane in lanes]
            return builder.fadd(emit_shuffle(builder, left, right, lanes), emit_shuffle(builder, left, right, partners))

        pointer, index, *vectors = values
        a, b, c, d = (add_lanes(vector, vector, range(8), 8) for vector in vectors)
        pairs = [0, 2, 8, 10, 4, 6, 12, 14]  # the pattern of x86's horizontal add
        halves = add_lanes(add_lanes(a, b, pairs, 1), add_lanes(c, d, pairs, 1), pairs, 1)
        sums = add_lanes(halves, halves, range(4), 4)
        builder.store(sums, emit_address(builder, pointer, index, sums.type), align=4)

    return types.void(
        pointer, types.intp, vector_types.FLOATS, vector_types.FLOATS, vector_types.FLOATS, vector_types.FLOATS
    ), lower


def _emit_maximum(builder: Builder, left: ir.Value, right: ir.Value) -> ir.Value:
    # A NaN on the right comes through, so a clamp written maximum(limit, x) cannot hide divergence.
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _emit_minimum(builder: Builder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _emit_reduction(builder: Builder, value: ir.Value, combine: Callable[[ir.Value, ir.Value], ir.Value]) -> ir.Value:
    """Combine the two halves of a vector again and again, and return the one number that is left."""
    while value.type.count > 1:
        half = value.type.count // 2
        low = emit_shuffle(builder, value, value, range(half))
        high = emit_shuffle(builder, value, value, range(half, 2 * half))
        value = combine(low, high)
    return builder.extract_element(value, INT32(0))


def _emit_lane_sum(builder: Builder, value: ir.Value) -> ir.Value:
    return _emit_reduction(builder, value, builder.fadd)


def _emit_lane_max(builder: Builder, value: ir.Value) -> ir.Value:
    return _emit_reduction(builder, value, partial(_emit_maximum, builder))


def _emit_power_of_two(builder: Builder, biased: ir.Value) -> ir.Value:
    """Return 2ⁿ, given floats whose low bits hold n plus the exponent's bias."""
    bits = builder.shl(builder.bitcast(biased, INT_LANES), constant_lanes(_MANTISSA_BITS))
    return builder.bitcast(bits, FLOAT_LANES)


splat = unary(lambda builder, value: value)  # `unary` itself repeats a number in every lane
sqrt = unary(lambda builder, value: emit_call(builder, "llvm.sqrt.v16f32", FLOAT_LANES, value))
lane_sum = unary(_emit_lane_sum, returns_scalar=True)
lane_max = unary(_emit_lane_max, returns_scalar=True)
maximum = binary(_emit_maximum)
minimum = binary(_emit_minimum)
_power_of_two = unary(_emit_power_of_two)


@inlined
def exp(x: Vector) -> Vector:
    """Return eˣ = 2ⁿ · eʳ with |r| ≤ ln 2 / 2, within 3e-6. x is clamped to ±40, which keeps denormals away."""
    x = minimum(_EXP_LIMIT, maximum(-_EXP_LIMIT, x))
    biased = x * _LOG2_E + (ROUNDER + _EXPONENT_BIAS)
    r = x - (biased - (ROUNDER + _EXPONENT_BIAS)) * _LN2
    series = 1.0 + r * (1.0 + r * (0.5 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _power_of_two(biased)


@inlined
def sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + exp(0.0 - x))


@inlined
def tanh(x: Vector) -> Vector:
    return 1.0 - 2.0 / (1.0 + exp(x + x))


@inlined
def part_range(count: int, part: int, parts: int) -> tuple[int, int]:
    """Return the start and stop of one part, when range(count) is cut into nearly equal parts."""
    return count * part // parts, count * (part + 1) // parts
