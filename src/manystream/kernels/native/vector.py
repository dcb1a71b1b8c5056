"""Numba types for 16 floats or 8 doubles in registers. LLVM maps each to one AVX-512, two AVX2 or four NEON vectors.

A pointer to doubles loads doubles, and any other pointer floats. Vectors and numbers mix in `+ - * /`. The functions
here work only inside kernels.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model, type_callable

from manystream.kernels import DOUBLE_LANES, LANES
from manystream.kernels.native.numba_internals import COMPILER_OPTIONS, get_or_insert_function

Vector = Any

INT32 = ir.IntType(32)
FLOAT_LANES = ir.VectorType(ir.FloatType(), LANES)
INT_LANES = ir.VectorType(INT32, LANES)

inlined = register_jitable(forceinline=True, **COMPILER_OPTIONS)
not_inlined = register_jitable(**COMPILER_OPTIONS)  # for long helpers, which LLVM may leave as calls


class _VectorType(types.Type):
    def __init__(self, element: Any, lanes: Any) -> None:
        super().__init__(name=f"{element}x{lanes.count}")
        self.element, self.lanes = element, lanes


VECTOR = _VectorType(types.float32, FLOAT_LANES)
DOUBLE_VECTOR = _VectorType(types.float64, ir.VectorType(ir.DoubleType(), DOUBLE_LANES))


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.lanes)


def vector_at(pointer: Any) -> Any:
    return DOUBLE_VECTOR if pointer.dtype == types.float64 else VECTOR


def _vector_among(*kinds: Any) -> Any:
    return DOUBLE_VECTOR if DOUBLE_VECTOR in kinds else VECTOR


def constant_lanes(value: int) -> Any:
    """A constant with this integer in every lane."""
    return INT_LANES([value] * LANES)


def emit_call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Call the LLVM intrinsic `name`."""
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(get_or_insert_function(builder.module, signature, name), values)


def emit_shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(lanes)), lanes))


def emit_splat(builder: Any, scalar: Any, count: int = LANES) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, count)(ir.Undefined), scalar, INT32(0))
    return emit_shuffle(builder, single, single, [0] * count)


def emit_address(builder: Any, pointer: Any, index: Any, element: Any = FLOAT_LANES) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), element.as_pointer())


def _as_vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    own = _vector_among(*signature.args)
    return [
        value if kind == own else emit_splat(builder, context.cast(builder, value, kind, own.element), own.lanes.count)
        for value, kind in zip(values, signature.args, strict=True)
    ]


def _register_operator(functions: tuple[Callable[..., Any], ...], instruction: str) -> None:
    def typer(context: Any) -> Any:
        return lambda left, right: next((kind for kind in (left, right) if isinstance(kind, _VectorType)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # "contract" lets LLVM fuse a product and a sum, and permits no other rewriting.
        operands = _as_vectors(context, builder, signature, values)
        return getattr(builder, instruction)(*operands, flags=("contract",))

    for function in functions:
        type_callable(function)(typer)
        for operands in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
            lower_builtin(function, *operands)(lower)


_register_operator((operator.add, operator.iadd), "fadd")
_register_operator((operator.sub, operator.isub), "fsub")
_register_operator((operator.mul, operator.imul), "fmul")
_register_operator((operator.truediv, operator.itruediv), "fdiv")


def unary(emit: Callable[[Any, Any], Any], folds: bool = False) -> Any:
    """A kernel function of one vector, from a function that emits its instructions. One that `folds` gives a number."""

    def define(typing: Any, value: Any) -> Any:
        result = _vector_among(value).element if folds else _vector_among(value)
        return result(value), lambda c, builder, s, v: emit(builder, *_as_vectors(c, builder, s, v))

    return intrinsic(define)


def binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """A kernel function of two vectors or numbers."""

    def define(typing: Any, left: Any, right: Any) -> Any:
        result = _vector_among(left, right)
        return result(left, right), lambda c, builder, s, v: emit(builder, *_as_vectors(c, builder, s, v))

    return intrinsic(define)


@intrinsic
def load(typing: Any, pointer: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(emit_address(builder, values[0], values[1], vector_at(pointer).lanes), align=4)

    return vector_at(pointer)(pointer, types.intp), lower


@intrinsic
def store(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], emit_address(builder, values[0], values[1], values[2].type), align=4)

    return types.void(pointer, types.intp, vector_at(pointer)), lower


@intrinsic
def pointer_to(typing: Any, pointer: Any, index: Any) -> Any:
    """The address of `pointer[index]`."""
    return pointer(pointer, types.intp), lambda context, builder, s, v: builder.gep(v[0], [v[1]])


@intrinsic
def prefetch(typing: Any, pointer: Any, index: Any) -> Any:
    """Start loading a line into the second-level cache, which can await more than the first. Any address is safe."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = emit_address(builder, values[0], values[1], ir.IntType(8))
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(2), INT32(1))

    return types.void(pointer, types.intp), lower


def _pointer_from_address(element: Any) -> Any:
    pointer = types.CPointer(element)

    def define(typing: Any, address: Any) -> Any:
        return pointer(types.int64), lambda c, builder, s, v: builder.inttoptr(v[0], c.get_value_type(pointer))

    return intrinsic(define)


floats_at, doubles_at, ints_at, int64s_at, bytes_at, signed_bytes_at = map(
    _pointer_from_address, (types.float32, types.float64, types.int32, types.int64, types.uint8, types.int8)
)


@intrinsic
def address_of(typing: Any, pointer: Any) -> Any:
    """0 for an argument that was None."""
    return types.int64(pointer), lambda context, builder, s, v: builder.ptrtoint(v[0], ir.IntType(64))


def _emit_larger(builder: Any, left: Any, right: Any) -> Any:
    # A NaN on the right comes through, so a clamp written maximum(limit, x) cannot hide divergence.
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _emit_fold(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while (half := value.type.count // 2) > 0:
        low, high = (emit_shuffle(builder, value, value, range(at, at + half)) for at in (0, half))
        value = combine(low, high)
    return builder.extract_element(value, INT32(0))


@intrinsic
def store_sums(typing: Any, pointer: Any, index: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Store the lane sums of four vectors, in far fewer shuffles than four `lane_sum`s."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def fold(left: Any, right: Any, lanes: list[int], distance: int) -> Any:
            others = [lane + distance for lane in lanes]
            return builder.fadd(emit_shuffle(builder, left, right, lanes), emit_shuffle(builder, left, right, others))

        a, b, c, d = (fold(value, value, list(range(8)), 8) for value in values[2:])
        pairs = [0, 2, 8, 10, 4, 6, 12, 14]  # the pattern of x86's horizontal add
        halves = fold(fold(a, b, pairs, 1), fold(c, d, pairs, 1), pairs, 1)
        sums = fold(halves, halves, list(range(4)), 4)
        builder.store(sums, emit_address(builder, values[0], values[1], sums.type), align=4)

    return types.void(pointer, types.intp, *[VECTOR] * 4), lower


def _emit_power_of_two(builder: Any, biased: Any) -> Any:
    bits = builder.shl(builder.bitcast(biased, INT_LANES), constant_lanes(23))
    return builder.bitcast(bits, FLOAT_LANES)


splat = unary(lambda builder, value: value)
sqrt = unary(lambda builder, value: emit_call(builder, "llvm.sqrt.v16f32", FLOAT_LANES, value))
lane_sum = unary(lambda builder, value: _emit_fold(builder, value, builder.fadd), folds=True)
lane_max = unary(
    lambda builder, value: _emit_fold(builder, value, lambda a, b: _emit_larger(builder, a, b)), folds=True
)
maximum = binary(_emit_larger)
minimum = binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_power_of_two = unary(_emit_power_of_two)

# Adding 1.5 · 2²³ rounds a small float to a whole number, which is left in the low bits.
ROUNDER = 12582912.0


@inlined
def exp(x: Vector) -> Vector:
    """eˣ = 2ⁿ · eʳ with |r| ≤ ln 2 / 2, to 3e-6. x is held within ±40, which keeps denormals away."""
    x = minimum(40.0, maximum(-40.0, x))
    biased = x * 1.4426950408889634 + (ROUNDER + 127)
    r = x - (biased - (ROUNDER + 127)) * 0.6931471805599453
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
    """One part of range(count)."""
    return count * part // parts, count * (part + 1) // parts
