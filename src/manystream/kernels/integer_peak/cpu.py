"""The loop on a CPU. Twelve independent registers keep every vector unit busy, and two more hold the constants."""

from typing import Any

from manystream.kernels import Array, Ints
from manystream.kernels.integer_peak import ROUNDS
from manystream.kernels.native.compiler import NumbaType, internals, intrinsic, types
from manystream.kernels.native.integer_lanes import REGISTER_LANES, emit_load, emit_store
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import Builder, Values, emit_splat, part_range, pointer_to

_BATCH = 12 * REGISTER_LANES


@intrinsic
def _mix_batch(typing: Any, batch: NumbaType, addend: Any, mask: Any, rounds: Any) -> Any:
    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> None:
        batch, addend, mask, rounds = values
        addends = emit_splat(builder, addend, REGISTER_LANES)
        masks = emit_splat(builder, mask, REGISTER_LANES)
        starts = range(0, _BATCH, REGISTER_LANES)
        registers = [
            internals.alloca_once_value(builder, emit_load(builder, batch, start, REGISTER_LANES)) for start in starts
        ]
        with internals.for_range(builder, rounds):
            for register in registers:
                builder.store(builder.xor(builder.add(builder.load(register), addends), masks), register)
        for start, register in zip(starts, registers, strict=True):
            emit_store(builder, batch, start, builder.load(register))

    return types.void(batch, types.int32, types.int32, types.intp), lower


@Kernel
def _mix(part: int, parts: int, values: Ints, batch_count: int, addend: int, mask: int, rounds: int) -> None:
    first, last = part_range(batch_count, part, parts)
    for batch in range(first, last):
        _mix_batch(pointer_to(values, batch * _BATCH), addend, mask, rounds)


def mix(values: Array, addend: int, mask: int, rounds: int = ROUNDS) -> None:
    _mix(values, values.size // _BATCH, addend, mask, rounds)
