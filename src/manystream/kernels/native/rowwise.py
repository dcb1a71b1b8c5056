"""Passes over one row that several kernels share."""

import math

import numpy as np

from manystream.kernels import LANES, Floats
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.vector import exp, lane_max, lane_sum, load, maximum, splat, store


@inlined
def softmax_row(scores: Floats, width: int, target: int, gradient: int) -> float:
    """Return −ln softmax(scores)[target]. With `gradient`, leave softmax(scores) − onehot(target) in `scores`."""
    peaks = load(scores, 0)
    for j in range(LANES, width, LANES):
        peaks = maximum(peaks, load(scores, j))
    peak = lane_max(peaks)
    target_score = scores[target]
    total = 0.0
    for block in range(0, width, 1024):  # block sums go into a double, so a million terms lose nothing
        sums = splat(0.0)
        for j in range(block, min(block + 1024, width), LANES):
            value = exp(load(scores, j) - peak)
            store(scores, j, value)
            sums += value
        total += lane_sum(sums)
    if gradient:
        inverse = splat(1.0 / total)
        for j in range(0, width, LANES):
            store(scores, j, load(scores, j) * inverse)
        scores[target] -= 1.0
    return math.log(total) + (peak - target_score)


@inlined
def adagrad_row(
    weights: Floats, squares: Floats, row: int, gradient: Floats, width: int, rate: float, scale: float
) -> None:
    """Take an Adagrad step on one row of a table, with `scale` times the gradient."""
    sums = splat(0.0)
    for j in range(0, width, LANES):
        sums += load(gradient, j) * load(gradient, j)
    squares[row] += lane_sum(sums) * scale * scale
    step = splat(-rate * scale / math.sqrt(squares[row]))
    for j in range(0, width, LANES):
        store(weights, row * width + j, load(weights, row * width + j) + step * load(gradient, j))


@inlined
def adagrad_number(weights: Floats, squares: Floats, index: int, gradient: float, rate: float) -> None:
    """Take an Adagrad step on one weight."""
    squares[index] += gradient * gradient
    weights[index] -= rate * gradient / np.sqrt(squares[index])


@inlined
def squared_norm(row: Floats, width: int) -> float:
    """Return the sum of a row's squares. Its width need not be a multiple of `LANES`."""
    whole = width - width % LANES
    squares = splat(0.0)
    for j in range(0, whole, LANES):
        squares += load(row, j) * load(row, j)
    total = lane_sum(squares)
    for j in range(whole, width):
        total += row[j] * row[j]
    return total
