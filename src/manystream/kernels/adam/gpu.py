"""AdamW and gradient clipping on a GPU."""

import torch
import triton
import triton.language as tl

from manystream.kernels import Floats, adam

_RATE = tl.constexpr(adam.RATE)
_SHRINK = tl.constexpr(adam.SHRINK)
_MOMENTUM = tl.constexpr(adam.MOMENTUM)
_SMOOTHING = tl.constexpr(adam.SMOOTHING)
_EPSILON = tl.constexpr(adam.EPSILON)
_BLOCK = 1024


@triton.jit
def _update(
    weights: tl.tensor, gradient: tl.tensor, mean: tl.tensor, square: tl.tensor, controls: tl.tensor,
    scale: tl.tensor, size: int, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    factor = tl.load(scale)
    mask = index < tl.where(factor > 0, size, 0)
    g = tl.load(gradient + index, mask=mask, other=0.0) * factor
    step = tl.load(mean + index, mask=mask, other=0.0)
    step += (1 - tl.load(controls + _MOMENTUM)) * (g - step)
    tl.store(mean + index, step, mask=mask)
    if square is not None:
        v = tl.load(square + index, mask=mask, other=0.0)
        v += (1 - tl.load(controls + _SMOOTHING)) * (g * g - v)
        tl.store(square + index, v, mask=mask)
        step /= tl.sqrt(v) + _EPSILON
    w = tl.load(weights + index, mask=mask, other=0.0) * tl.load(controls + _SHRINK)
    tl.store(weights + index, w - tl.load(controls + _RATE) * step, mask=mask)


def clip(gradient: Floats, controls: Floats, scale: Floats) -> None:
    # A gradient that overflowed half precision gets scale 0, and the updates skip the step.
    limit = controls[adam.LIMIT : adam.LIMIT + 1]
    torch.nan_to_num(limit / torch.maximum(torch.linalg.vector_norm(gradient), limit), nan=0.0, out=scale)


def update(weights: Floats, gradient: Floats, mean: Floats, square: Floats, controls: Floats, scale: Floats) -> None:
    size = len(weights)
    _update[(triton.cdiv(size, _BLOCK),)](weights, gradient, mean, square, controls, scale, size, BLOCK=_BLOCK)
