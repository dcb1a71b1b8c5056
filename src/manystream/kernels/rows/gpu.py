"""Repeats of an id are added to one of them; a program for that one then updates the row."""

import torch
import triton
import triton.language as tl

from manystream.kernels import Array
from manystream.kernels.rows import Table


@triton.jit
def _take(weights: tl.tensor, ids: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    index, units = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    row = tl.load(ids + index).to(tl.int64)
    values = tl.load(weights + row * WIDTH + units, mask=units < tl.where(row >= 0, WIDTH, 0), other=0.0)
    tl.store(out + index * WIDTH + units, values, mask=units < WIDTH)


@triton.jit
def _put(weights: tl.tensor, ids: tl.tensor, values: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    index, units = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    row = tl.load(ids + index).to(tl.int64)
    mask = units < tl.where(row >= 0, WIDTH, 0)
    tl.store(weights + row * WIDTH + units, tl.load(values + index * WIDTH + units, mask=mask), mask=mask)


@triton.jit
def _merge(
    ids: tl.tensor, owners: tl.tensor, gradient: tl.tensor, bias_gradient: tl.tensor, WIDTH: tl.constexpr,
    HAS_BIAS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    index, units = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    owner = tl.load(owners + index).to(tl.int64)
    if (tl.load(ids + index) >= 0) & (owner != index):
        values = tl.load(gradient + index * WIDTH + units, mask=units < WIDTH)
        tl.atomic_add(gradient + owner * WIDTH + units, values, mask=units < WIDTH, sem="relaxed")
        if HAS_BIAS:
            tl.atomic_add(bias_gradient + owner, tl.load(bias_gradient + index), sem="relaxed")


@triton.jit
def adagrad_sum(squares: tl.tensor, increase: tl.tensor) -> tl.tensor:
    """Add to a sum and return its root. One thread does the atomic, so none can read the sum twice added."""
    return tl.sqrt(tl.atomic_add(squares, increase, sem="relaxed") + increase)


@triton.jit
def _update(
    weights: tl.tensor, squares: tl.tensor, bias: tl.tensor, bias_squares: tl.tensor, ids: tl.tensor,
    owners: tl.tensor, gradient: tl.tensor, bias_gradient: tl.tensor, rates: tl.tensor, scale: tl.tensor,
    WIDTH: tl.constexpr, HAS_BIAS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    index, units = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    row, factor = tl.load(ids + index).to(tl.int64), tl.load(scale)
    if (row >= 0) & (tl.load(owners + index) == index) & (factor > 0):
        mask, pointers = units < WIDTH, weights + row * WIDTH + units
        g = tl.load(gradient + index * WIDTH + units, mask=mask, other=0.0) * factor
        step = tl.load(rates) / adagrad_sum(squares + row, tl.sum(g * g))
        tl.store(pointers, tl.load(pointers, mask=mask) - step * g, mask=mask)
        if HAS_BIAS:
            b = tl.load(bias_gradient + index)
            tl.atomic_add(bias + row, -tl.load(rates + 1) * b / adagrad_sum(bias_squares + row, b * b), sem="relaxed")


def row_block(width: int) -> int:
    """No smaller than a program's 128 threads, so that each element has one thread that reads and writes it."""
    return max(128, triton.next_power_of_2(width))


def take(weights: Array, ids: Array, out: Array) -> None:
    _take[(len(ids),)](weights, ids, out, WIDTH=out.shape[1], BLOCK=row_block(out.shape[1]))


def put(weights: Array, ids: Array, values: Array) -> None:
    _put[(len(ids),)](weights, ids, values, WIDTH=values.shape[1], BLOCK=row_block(values.shape[1]))


def take_bias(bias: Array, ids: Array, offsets: Array, out: Array) -> None:
    torch.add(bias.index_select(0, ids.clamp(min=0)) * (ids >= 0), offsets, out=out)


def update(table: Table, ids: Array, gradient: Array, bias_gradient: Array, rates: Array, scale: Array) -> None:
    count, width = gradient.shape
    # Of the places that write to one slot any may win, and all then read the same winner. −1 has its own slot.
    slots, keys = ids.new_empty(len(table.weights) + 1), ids.long() + 1
    slots.scatter_(0, keys, torch.arange(count, dtype=ids.dtype, device=ids.device))
    owners, gradient = slots.index_select(0, keys), gradient.float()
    shape = {"WIDTH": width, "HAS_BIAS": table.bias is not None, "BLOCK": row_block(width)}
    _merge[(count,)](ids, owners, gradient, bias_gradient, **shape)
    _update[(count,)](*table, ids, owners, gradient, bias_gradient, rates, scale, **shape)
