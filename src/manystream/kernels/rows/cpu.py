"""Look-up and update of table rows on a CPU."""

from typing import NamedTuple

import numpy as np

from manystream.kernels import LANES, Floats, Ints
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.rowwise import adagrad_number, adagrad_row
from manystream.kernels.native.vector import address_of, load, part_range, pointer_to, prefetch, splat, store
from manystream.kernels.rows import Table
from manystream.runtime.trace import Cost

_ROWS_AHEAD = 2  # that are prefetched


class _RowGradients(NamedTuple):
    """A gradient for each of `length` ids, which may repeat."""

    ids: Ints
    length: int
    width: int
    weights: Floats
    bias: Floats


@Kernel
def _take(part: int, parts: int, weights: Floats, ids: Ints, out: Floats, count: int, width: int) -> None:
    first, last = part_range(count, part, parts)
    for i in range(first, last):
        row = ids[i]
        later_row = ids[min(i + _ROWS_AHEAD, last - 1)]
        for j in range(0, width, LANES):
            prefetch(weights, later_row * width + j)
            store(out, i * width + j, load(weights, row * width + j) if row >= 0 else splat(0.0))


@Kernel
def _put(part: int, parts: int, weights: Floats, ids: Ints, values: Floats, count: int, width: int) -> None:
    first, last = part_range(count, part, parts)
    for i in range(first, last):
        if ids[i] >= 0:
            for j in range(0, width, LANES):
                store(weights, ids[i] * width + j, load(values, i * width + j))


@Kernel
def _take_bias(part: int, parts: int, bias: Floats, ids: Ints, offsets: Floats, out: Floats, count: int) -> None:
    first, last = part_range(count, part, parts)
    for i in range(first, last):
        out[i] = offsets[i] + (bias[ids[i]] if ids[i] >= 0 else 0.0)


@inlined
def _belongs_to(row: int, part: int, parts: int) -> bool:
    """Rows are dealt out to the parts 16 at a time, so that no two parts write to one cache line of sums."""
    return row >= 0 and (row >> 4) % parts == part


@Kernel
def _update(
    part: int, parts: int, table: Table, gradients: _RowGradients, rates: Floats, scale: Floats, first_use: Ints
) -> None:
    """Add the gradients of an id's repeats to its first one, and apply that. `first_use` begins and ends as −1."""
    ids, count, width, gradient, bias_gradient = gradients
    has_bias = address_of(table.bias) != 0
    for i in range(count):
        row = ids[i]
        if _belongs_to(row, part, parts):
            first = first_use[row]
            if first < 0:
                first_use[row] = i
            else:
                for j in range(0, width, LANES):
                    index = first * width + j
                    store(gradient, index, load(gradient, index) + load(gradient, i * width + j))
                if has_bias:
                    bias_gradient[first] += bias_gradient[i]
    for i in range(count):
        row = ids[i]
        if _belongs_to(row, part, parts) and first_use[row] == i:
            first_use[row] = -1
            adagrad_row(table.weights, table.squares, row, pointer_to(gradient, i * width), width, rates[0], scale[0])
            if has_bias:
                adagrad_number(table.bias, table.bias_squares, row, bias_gradient[i], rates[1])


def take(weights: Floats, ids: Ints, out: Floats) -> None:
    count, width = out.shape
    _take.configured(cost=lambda: Cost(2 * out.nbytes))(weights, ids, out, count, width)


def put(weights: Floats, ids: Ints, values: Floats) -> None:
    count, width = values.shape
    _put.configured(cost=lambda: Cost(2 * values.nbytes))(weights, ids, values, count, width)


def take_bias(bias: Floats, ids: Ints, offsets: Floats, out: Floats) -> None:
    _take_bias(bias, ids, offsets, out, len(ids))


def update(table: Table, ids: Ints, gradient: Floats, bias_gradient: Floats, rates: Floats, scale: Floats) -> None:
    def cost() -> Cost:
        touched_bytes = gradient[0].nbytes * len(np.unique(ids))
        return Cost(gradient.nbytes + 2 * touched_bytes, 4 * gradient.size)

    count, width = gradient.shape
    gradients = _RowGradients(ids, count, width, gradient, bias_gradient)
    first_use = np.full(len(table.weights), -1, np.int32)
    _update.configured(cost=cost)(table, gradients, rates, scale, first_use)
