"""Hashed dropout masks on a CPU."""

from typing import Any

from manystream.kernels import LANES, Floats, Ints
from manystream.kernels.dropout import MIX_1, MIX_2, RESOLUTION, site_key
from manystream.kernels.native.compiler import inlined, intrinsic, types, vector_types
from manystream.kernels.native.lanes import if_positive
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.vector import (
    FLOAT_LANES,
    INT_LANES,
    Vector,
    constant_lanes,
    emit_splat,
    load,
    part_range,
    splat,
    store,
)


@intrinsic
def _mix(typing: Any, start: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        keys = builder.add(emit_splat(builder, values[0]), INT_LANES(list(range(LANES))))
        for shift, multiplier in ((16, MIX_1), (13, MIX_2)):
            keys = builder.mul(builder.xor(keys, builder.lshr(keys, constant_lanes(shift))), constant_lanes(multiplier))
        return builder.sitofp(builder.lshr(keys, constant_lanes(16)), FLOAT_LANES)

    return vector_types.FLOATS(types.int32), lower


@inlined
def uniform(start: int) -> Vector:
    """Return `reference.uniform(start + i)` in lane i."""
    return (_mix(start) + 0.5) * (1 / RESOLUTION)


@inlined
def kept(value: Vector, start: int, threshold: int) -> Vector:
    """Zero the lanes i where `reference.mix(start + i)` is below the threshold."""
    return if_positive(threshold - _mix(start), splat(0.0), value)


@Kernel
def _apply(
    part: int, parts: int, matrix: Floats, rows: int, width: int, out: Floats, threshold: int, seed: Ints,
    key: int, period: int, mask: Floats,
) -> None:  # fmt: skip
    first, last = part_range(min(period, rows), part, parts)
    scale = splat(RESOLUTION / (RESOLUTION - threshold))
    for phase in range(first, last):
        for j in range(0, width, LANES):
            store(mask, j, kept(scale, phase * width + (seed[0] ^ key) + j, threshold))
        for row in range(phase, rows, period):
            for j in range(0, width, LANES):
                store(out, row * width + j, load(matrix, row * width + j) * load(mask, j))


def apply(matrix: Floats, out: Floats, rate: float, seed: Ints, site: int, period: int) -> None:
    rows, width = matrix.shape
    threshold = int(rate * RESOLUTION)
    _apply(matrix, rows, width, out, threshold, seed, site_key(site), period, Scratch(width))
