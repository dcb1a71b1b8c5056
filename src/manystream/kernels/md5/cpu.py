"""The search on a CPU, with a number in each lane. A step waits for the one before, so several vectors take turns."""

from functools import reduce
from typing import Any

from llvmlite import ir

from manystream.kernels import Array, Ints
from manystream.kernels.md5 import INITIAL_STATE, ROTATIONS, STEPS, WORDS, Searches
from manystream.kernels.native.compiler import NumbaType, intrinsic, types
from manystream.kernels.native.integer_lanes import REGISTER_LANES, emit_broadcast, emit_rotate_left, lanes_of
from manystream.kernels.native.lanes import trailing_zeros
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import Builder, Values, emit_splat, part_range, pointer_to

_VECTORS = 3  # with a fourth, the states would not fit into AVX2's 16 registers
_LANES = _VECTORS * REGISTER_LANES
_INT64 = ir.IntType(64)


def _emit_mix(builder: Builder, round_number: int, b: ir.Value, c: ir.Value, d: ir.Value) -> ir.Value:
    """Emit a round's bitwise function. b is the newest word, so it is used as late as possible."""
    if round_number == 0:
        return builder.xor(d, builder.and_(b, builder.xor(c, d)))
    if round_number == 1:
        return builder.or_(builder.and_(b, d), builder.and_(c, builder.not_(d)))
    if round_number == 2:
        return builder.xor(b, builder.xor(c, d))
    return builder.xor(c, builder.or_(b, builder.not_(d)))


def _emit_step(builder: Builder, step: int, state: Values, addend: ir.Value, numbers: ir.Value) -> Values:
    """Emit one step, and return the next state."""
    a, b, c, d = state
    total = builder.add(a, addend)
    if WORDS[step] == 0:
        total = builder.add(total, numbers)
    total = builder.add(total, _emit_mix(builder, step // 16, b, c, d))
    return d, builder.add(b, emit_rotate_left(builder, total, ROTATIONS[step])), b, c


def _emit_equal_lanes(builder: Builder, state: Values, wanted: ir.Value) -> ir.Value:
    """Emit a 64-bit integer with a bit for each lane whose state is the four words at `wanted`."""
    flags = [
        builder.icmp_unsigned("==", word, emit_broadcast(builder, wanted, index, REGISTER_LANES))
        for index, word in enumerate(state)
    ]
    return builder.zext(builder.bitcast(reduce(builder.and_, flags), ir.IntType(REGISTER_LANES)), _INT64)


@intrinsic
def _matches(typing: Any, addends: NumbaType, final_state: NumbaType, first_number: Any) -> Any:
    """Hash the `_LANES` numbers from `first_number` on, and return a bit for each that ends in `final_state`."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        addends, final_state, first_number = values
        starts = range(0, _LANES, REGISTER_LANES)
        first = emit_splat(builder, first_number, REGISTER_LANES)
        numbers = [builder.add(first, lanes_of(list(range(start, start + REGISTER_LANES)))) for start in starts]
        states: list[Values] = [[lanes_of([word] * REGISTER_LANES) for word in INITIAL_STATE]] * _VECTORS
        for step in range(STEPS):
            addend = emit_broadcast(builder, addends, step, REGISTER_LANES)
            for vector in range(_VECTORS):
                states[vector] = _emit_step(builder, step, states[vector], addend, numbers[vector])
        bits = _INT64(0)
        for start, state in zip(starts, states, strict=True):
            bits = builder.or_(bits, builder.shl(_emit_equal_lanes(builder, state, final_state), _INT64(start)))
        return bits

    return types.int64(addends, final_state, types.int32), lower


@Kernel
def _search(part: int, parts: int, searches: Searches, search_count: int, limit: int, found: Ints) -> None:
    first, last = part_range(search_count, part, parts)
    for row in range(first, last):
        addends = pointer_to(searches.addends, row * STEPS)
        final_state = pointer_to(searches.final_states, row * 4)
        for first_number in range(0, limit, _LANES):
            bits = _matches(addends, final_state, first_number)
            if bits and first_number + trailing_zeros(bits) < limit:
                found[row] = first_number + trailing_zeros(bits)


def search(searches: Searches, limit: int, found: Array) -> None:
    _search(searches, len(found), limit, found)
