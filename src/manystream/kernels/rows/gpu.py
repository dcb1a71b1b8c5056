"""Look-up and update of table rows on a GPU, with a program for each id.

For an update, the gradients of an id's repeats are added to one of its uses, the owner, whose program moves the row.
"""

import torch
import triton
import triton.language as tl

from manystream.kernels import Floats, Ints
from manystream.kernels.rows import Table


@triton.jit
def _take(weights: tl.tensor, ids: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    index = tl.program_id(0).to(tl.int64)
    units = tl.arange(0, BLOCK)
    row = tl.load(ids + index).to(tl.int64)
    values = tl.load(weights + row * WIDTH + units, mask=units < tl.where(row >= 0, WIDTH, 0), other=0.0)
    tl.store(out + index * WIDTH + units, values, mask=units < WIDTH)


@triton.jit
def _put(weights: tl.tensor, ids: tl.tensor, values: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    index = tl.program_id(0).to(tl.int64)
    units = tl.arange(0, BLOCK)
    row = tl.load(ids + index).to(tl.int64)
    mask = units < tl.where(row >= 0, WIDTH, 0)
    tl.store(weights + row * WIDTH + units, tl.load(values + index * WIDTH + units, mask=mask), mask=mask)


@triton.jit
def _add_to_owners(
    ids: tl.tensor, owners: tl.tensor, gradient: tl.tensor, bias_gradient: tl.tensor, WIDTH: tl.constexpr,
    HAS_BIAS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64)
    units = tl.arange(0, BLOCK)
    owner = tl.load(owners + index).to(tl.int64)
    if (tl.load(ids + index) >= 0) & (owner != index):
        values = tl.load(gradient + index * WIDTH + units, mask=units < WIDTH)
        tl.atomic_add(gradient + owner * WIDTH + units, values, mask=units < WIDTH, sem="relaxed")
        if HAS_BIAS:
            tl.atomic_add(bias_gradient + owner, tl.load(bias_gradient + index), sem="relaxed")


@triton.jit
def _adagrad_root(squares: tl.tensor, increase: tl.tensor) -> tl.tensor:
    """Add to a sum and return its root. One thread does the atomic, so that none can read the sum twice added."""
    return tl.sqrt(tl.atomic_add(squares, increase, sem="relaxed") + increase)


@triton.jit
def _update(
    table: Table, ids: tl.tensor, owners: tl.tensor, gradient: tl.tensor, bias_gradient: tl.tensor, rates: tl.tensor,
    scale: tl.tensor, WIDTH: tl.constexpr, HAS_BIAS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64)
    units = tl.arange(0, BLOCK)
    row = tl.load(ids + index).to(tl.int64)
    factor = tl.load(scale)
    if (row >= 0) & (tl.load(owners + index) == index) & (factor > 0):
        mask = units < WIDTH
        weights = table.weights + row * WIDTH + units
        g = tl.load(gradient + index * WIDTH + units, mask=mask, other=0.0) * factor
        step = tl.load(rates) / _adagrad_root(table.squares + row, tl.sum(g * g))
        tl.store(weights, tl.load(weights, mask=mask) - step * g, mask=mask)
        if HAS_BIAS:
            d_bias = tl.load(bias_gradient + index)
            change = -tl.load(rates + 1) * d_bias / _adagrad_root(table.bias_squares + row, d_bias * d_bias)
            tl.atomic_add(table.bias + row, change, sem="relaxed")


def row_block(width: int) -> int:
    """Return the block size for rows of this width.

    It is no smaller than a program's 128 threads, so that each element has one thread that reads and writes it.
    """
    return max(128, triton.next_power_of_2(width))


def take(weights: Floats, ids: Ints, out: Floats) -> None:
    _take[(len(ids),)](weights, ids, out, WIDTH=out.shape[1], BLOCK=row_block(out.shape[1]))


def put(weights: Floats, ids: Ints, values: Floats) -> None:
    _put[(len(ids),)](weights, ids, values, WIDTH=values.shape[1], BLOCK=row_block(values.shape[1]))


def take_bias(bias: Floats, ids: Ints, offsets: Floats, out: Floats) -> None:
    torch.add(bias.index_select(0, ids.clamp(min=0)) * (ids >= 0), offsets, out=out)


def _owners(ids: Ints, table_rows: int) -> Ints:
    """Return for each use of an id the index of one use of it, which is the same for all of them."""
    # Of the uses that write to one slot any may win, and all then read the same winner. −1 has a slot of its own.
    slots = ids.new_empty(table_rows + 1)
    slot_of_use = ids.long() + 1
    slots.scatter_(0, slot_of_use, torch.arange(len(ids), dtype=ids.dtype, device=ids.device))
    return slots.index_select(0, slot_of_use)


def update(table: Table, ids: Ints, gradient: Floats, bias_gradient: Floats, rates: Floats, scale: Floats) -> None:
    count, width = gradient.shape
    owners = _owners(ids, len(table.weights))
    gradient = gradient.float()
    constants = {"WIDTH": width, "HAS_BIAS": table.bias is not None, "BLOCK": row_block(width)}
    _add_to_owners[(count,)](ids, owners, gradient, bias_gradient, **constants)
    _update[(count,)](table, ids, owners, gradient, bias_gradient, rates, scale, **constants)
