import numpy as np

from manystream.kernels import LANES, Array, Floats, Ints
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.rowwise import adagrad_number, adagrad_row
from manystream.kernels.native.vector import load, part_range, pointer_to, prefetch, splat, store
from manystream.kernels.rows import Table
from manystream.runtime.trace import Cost


@Kernel
def _take(part: int, parts: int, weights: Floats, ids: Ints, out: Floats, count: int, width: int) -> None:
    first, last = part_range(count, part, parts)
    for i in range(first, last):
        row, later = ids[i], ids[min(i + 2, last - 1)]
        for j in range(0, width, LANES):
            prefetch(weights, later * width + j)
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


@Kernel
def _update(
    part: int, parts: int, weights: Floats, squares: Floats, bias: Floats, bias_squares: Floats,
    has_bias: int, ids: Ints, gradient: Floats, count: int, width: int, bias_gradient: Floats, rates: Floats,
    scale: Floats, first_use: Ints,
) -> None:  # fmt: skip
    # Each id belongs to one part, which adds its repeats to the first use. first_use ends as it began, all −1.
    for i in range(count):
        row = ids[i]
        if row >= 0 and (row >> 4) % parts == part:
            first = first_use[row]
            if first < 0:
                first_use[row] = i
            else:
                for j in range(0, width, LANES):
                    at = first * width + j
                    store(gradient, at, load(gradient, at) + load(gradient, i * width + j))
                if has_bias:
                    bias_gradient[first] += bias_gradient[i]
    for i in range(count):
        row = ids[i]
        if row >= 0 and (row >> 4) % parts == part and first_use[row] == i:
            first_use[row] = -1
            adagrad_row(weights, squares, row, pointer_to(gradient, i * width), width, rates[0], scale[0])
            if has_bias:
                adagrad_number(bias, bias_squares, row, bias_gradient[i], rates[1])


def take(weights: Array, ids: Array, out: Array) -> None:
    _take.configured(cost=lambda: Cost(2 * out.nbytes))(weights, ids, out, *out.shape)


def put(weights: Array, ids: Array, values: Array) -> None:
    _put.configured(cost=lambda: Cost(2 * values.nbytes))(weights, ids, values, *values.shape)


def take_bias(bias: Array, ids: Array, offsets: Array, out: Array) -> None:
    _take_bias(bias, ids, offsets, out, len(ids))


def update(table: Table, ids: Array, gradient: Array, bias_gradient: Array, rates: Array, scale: Array) -> None:
    first_use = np.full(len(table.weights), -1, np.int32)
    _update.configured(
        cost=lambda: Cost(gradient.nbytes + 2 * gradient[0].nbytes * len(np.unique(ids)), 4 * gradient.size)
    )(*table, table.bias is not None, ids, gradient, *gradient.shape, bias_gradient, rates, scale, first_use)
