"""`VectorsKernels` in Triton and PyTorch."""

import torch
import triton
import triton.language as tl

from manystream.kernels import Array

_BLOCK = 1024  # entries for one program


@triton.jit
def _combine(
    out: tl.tensor, first: tl.tensor, second: tl.tensor, factors: tl.tensor, a: float, b: float, size: int,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < size
    scaled = a * tl.load(first + index, mask=inside, other=0.0)
    if factors is not None:
        scaled *= tl.load(factors + index, mask=inside, other=0.0)
    tl.store(out + index, scaled + b * tl.load(second + index, mask=inside, other=0.0), mask=inside)


def combine(out: Array, a: float, first: Array, b: float, second: Array, factors: Array = None) -> None:
    size = len(out)
    _combine[(triton.cdiv(size, _BLOCK),)](out, first, second, factors, float(a), float(b), size, BLOCK=_BLOCK)


def dot(first: Array, second: Array, factors: Array, threads: int) -> float:
    return float(torch.dot(first if factors is None else first * factors, second))


def precondition(factors: Array, squares: Array, gradient: Array, rate: float, damping: float) -> None:
    squares.mul_(1 - rate).addcmul_(gradient, gradient, value=rate)
    torch.sqrt(squares, out=factors).add_(damping).reciprocal_()
