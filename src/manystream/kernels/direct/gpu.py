"""A program for each token and block of columns. Runs may overlap, so updates are atomic."""

import triton
import triton.language as tl

from manystream.kernels import Array
from manystream.kernels.direct import STRETCH

_BLOCK = 128  # a column for each of a program's threads


@triton.jit
def _add(
    weights: tl.tensor, size: int, starts: tl.tensor, sizes: tl.tensor, out: tl.tensor, ACCUMULATE: tl.constexpr,
    ORDERS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    token, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    length = tl.load(sizes + token)
    pointers, mask = out + token * WIDTH + columns, columns < length
    total = tl.zeros((BLOCK,), tl.float32)
    if ACCUMULATE:
        total += tl.load(pointers, mask=mask, other=0.0).to(tl.float32)
    for order in range(ORDERS):
        start = tl.load(starts + token * ORDERS + order)
        length = tl.where(start < 0, 0, tl.minimum(length, size - start))
        total += tl.load(weights + start + columns, mask=columns < length, other=0.0)
    tl.store(pointers, total, mask=mask)


@triton.jit
def _update(
    weights: tl.tensor, size: int, squares: tl.tensor, starts: tl.tensor, sizes: tl.tensor, gradient: tl.tensor,
    rate: tl.tensor, COUNTING: tl.constexpr, STRETCH: tl.constexpr, ORDERS: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    token, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    length = tl.load(sizes + token)
    g = tl.load(gradient + token * WIDTH + columns, mask=columns < length, other=0.0).to(tl.float32)
    for order in range(ORDERS):
        start = tl.load(starts + token * ORDERS + order)
        length = tl.where(start < 0, 0, tl.minimum(length, size - start))
        if length > 0:
            if COUNTING:
                tl.atomic_add(squares + start // STRETCH, tl.sum(g * g), sem="relaxed")
            else:
                step = -tl.load(rate) / tl.sqrt(tl.load(squares + start // STRETCH))
                tl.atomic_add(weights + start + columns, step * g, mask=columns < length, sem="relaxed")


def add(weights: Array, starts: Array, sizes: Array, out: Array, accumulate: bool) -> None:
    count, width = out.shape
    _add[(count, triton.cdiv(width, _BLOCK))](
        weights, len(weights), starts, sizes, out, ACCUMULATE=accumulate, ORDERS=len(starts) // count, WIDTH=width,
        BLOCK=_BLOCK,
    )  # fmt: skip


def update(weights: Array, squares: Array, starts: Array, sizes: Array, gradient: Array, rate: Array) -> None:
    count, width = gradient.shape
    for counting in (True, False):
        _update[(count, triton.cdiv(width, _BLOCK))](
            weights, len(weights), squares, starts, sizes, gradient, rate, COUNTING=counting, STRETCH=STRETCH,
            ORDERS=len(starts) // count, WIDTH=width, BLOCK=_BLOCK,
        )  # fmt: skip
