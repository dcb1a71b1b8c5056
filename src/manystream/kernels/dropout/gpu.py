"""Hashed dropout masks on a GPU."""

import triton
import triton.language as tl

from manystream.kernels import Floats, Ints
from manystream.kernels.dropout import MIX_1, MIX_2, RESOLUTION, site_key

_MIX_1 = tl.constexpr(MIX_1)
_MIX_2 = tl.constexpr(MIX_2)
_RESOLUTION = tl.constexpr(RESOLUTION)
_BLOCK = 1024


@triton.jit
def mix(keys: tl.tensor) -> tl.tensor:
    keys = keys.to(tl.uint32)
    keys = (keys ^ (keys >> 16)) * tl.full((), _MIX_1, tl.uint32)
    keys = (keys ^ (keys >> 13)) * tl.full((), _MIX_2, tl.uint32)
    return (keys >> 16).to(tl.int32)


@triton.jit
def uniform(keys: tl.tensor) -> tl.tensor:
    return (mix(keys).to(tl.float32) + 0.5) / _RESOLUTION


@triton.jit
def _apply(
    matrix: tl.tensor, out: tl.tensor, size: int, threshold: int, scale: float, seed: tl.tensor, key: int,
    cycle: int, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    drawn = mix(index % cycle + (tl.load(seed) ^ key))
    values = tl.load(matrix + index, mask=index < size).to(tl.float32) * scale
    tl.store(out + index, tl.where(drawn >= threshold, values, 0.0), mask=index < size)


def apply(matrix: Floats, out: Floats, rate: float, seed: Ints, site: int, period: int) -> None:
    size = matrix.numel()
    threshold = int(rate * RESOLUTION)
    scale = RESOLUTION / (RESOLUTION - threshold)
    cycle = period * matrix.shape[1]
    _apply[(triton.cdiv(size, _BLOCK),)](matrix, out, size, threshold, scale, seed, site_key(site), cycle, BLOCK=_BLOCK)
