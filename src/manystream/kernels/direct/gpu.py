"""There is a program for each token and block of columns. Runs may overlap, so updates are atomic."""

import triton
import triton.language as tl

from manystream.kernels import Floats
from manystream.kernels.direct import STRETCH, Runs

_BLOCK = 128  # a column for each of a program's threads


@triton.jit
def _add(
    weights: tl.tensor, size: int, starts: tl.tensor, sizes: tl.tensor, out: tl.tensor, ACCUMULATE: tl.constexpr,
    ORDERS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    length = tl.load(sizes + token)
    pointers = out + token * WIDTH + columns
    mask = columns < length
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
    rate: tl.tensor, ADDS_SQUARES: tl.constexpr, STRETCH: tl.constexpr, ORDERS: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    length = tl.load(sizes + token)
    g = tl.load(gradient + token * WIDTH + columns, mask=columns < length, other=0.0).to(tl.float32)
    for order in range(ORDERS):
        start = tl.load(starts + token * ORDERS + order)
        length = tl.where(start < 0, 0, tl.minimum(length, size - start))
        if length > 0:
            if ADDS_SQUARES:
                tl.atomic_add(squares + start // STRETCH, tl.sum(g * g), sem="relaxed")
            else:
                step = -tl.load(rate) / tl.sqrt(tl.load(squares + start // STRETCH))
                tl.atomic_add(weights + start + columns, step * g, mask=columns < length, sem="relaxed")


def add(weights: Floats, runs: Runs, out: Floats, accumulate: bool) -> None:
    count, width = out.shape
    _add[(count, triton.cdiv(width, _BLOCK))](
        weights, len(weights), runs.starts, runs.sizes, out, ACCUMULATE=accumulate, ORDERS=runs.orders, WIDTH=width,
        BLOCK=_BLOCK,
    )  # fmt: skip


def update(weights: Floats, squares: Floats, runs: Runs, gradient: Floats, rate: Floats) -> None:
    count, width = gradient.shape
    for adds_squares in (True, False):
        _update[(count, triton.cdiv(width, _BLOCK))](
            weights, len(weights), squares, runs.starts, runs.sizes, gradient, rate, ADDS_SQUARES=adds_squares,
            STRETCH=STRETCH, ORDERS=runs.orders, WIDTH=width, BLOCK=_BLOCK,
        )  # fmt: skip
