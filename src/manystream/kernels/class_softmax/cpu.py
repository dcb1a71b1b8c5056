"""A thread takes whole classes, so a class's rows are scored, differentiated and updated while in cache."""

import numpy as np

from manystream.kernels import LANES, Array, padded
from manystream.kernels.class_softmax import Classes
from manystream.kernels.native.launch import Kernel, Scratch
from manystream.kernels.native.rowwise import adagrad_number, softmax_row
from manystream.kernels.native.vector import (
    Floats,
    Ints,
    inlined,
    lane_sum,
    load,
    prefetch,
    shifted,
    splat,
    store,
    store_sums,
)
from manystream.kernels.rows import Table
from manystream.kernels.softmax import ABSENT


@Kernel
def _group(part: int, parts: int, target_classes: Ints, count: int, classes: int, ends: Ints, order: Ints) -> None:
    """A counting sort: the tokens of class c are order[ends[c] : ends[c + 1]]."""
    if part == 0:
        for c in range(classes + 2):
            ends[c] = 0
        for i in range(count):
            if target_classes[i] >= 0:
                ends[target_classes[i] + 2] += 1
        for c in range(classes):
            ends[c + 2] += ends[c + 1]
        for i in range(count):
            if target_classes[i] >= 0:
                order[ends[target_classes[i] + 1]] = i
                ends[target_classes[i] + 1] += 1


@inlined
def _four_rows(rows: Floats, row: int, size: int, width: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Past the class's end the last row repeats."""
    return (
        shifted(rows, row * width),
        shifted(rows, min(row + 1, size - 1) * width),
        shifted(rows, min(row + 2, size - 1) * width),
        shifted(rows, min(row + 3, size - 1) * width),
    )


@inlined
def _score_class(
    hidden: Floats, width: int, tokens: Ints, count: int, rows: Floats, size: int, logits: Floats, stride: int
) -> None:
    for row in range(0, size, 4):
        w0, w1, w2, w3 = _four_rows(rows, row, size, width)
        for i in range(count):
            h = shifted(hidden, tokens[i] * width)
            s0 = s1 = s2 = s3 = splat(0.0)
            for j in range(0, width, LANES):
                if i == 0:  # the rows come from a distant cache, and the hardware does not foresee four runs
                    for line in range(4):
                        prefetch(w0, 8 * width + 4 * j + line * LANES)
                x = load(h, j)
                s0, s1 = s0 + x * load(w0, j), s1 + x * load(w1, j)
                s2, s3 = s2 + x * load(w2, j), s3 + x * load(w3, j)
            store_sums(logits, i * stride + row, s0, s1, s2, s3)


@inlined
def _pass_back(
    d_hidden: Floats,
    width: int,
    tokens: Ints,
    count: int,
    rows: Floats,
    size: int,
    d_logits: Floats,
    stride: int,
    ahead: Floats,
) -> None:
    """d_hidden += d_logits · rows, for the first four rows."""
    w0, w1, w2, w3 = _four_rows(rows, 0, size, width)
    for i in range(count):
        d_h, d = shifted(d_hidden, tokens[i] * width), shifted(d_logits, i * stride)
        d0, d1, d2, d3 = splat(d[0]), splat(d[1]), splat(d[2]), splat(d[3])
        for j in range(0, width, LANES):
            if i == 0:
                for line in range(4):
                    prefetch(ahead, 4 * j + line * LANES)
            total = load(d_h, j) + d0 * load(w0, j) + d1 * load(w1, j)
            store(d_h, j, total + d2 * load(w2, j) + d3 * load(w3, j))


@inlined
def _add_four_tokens(
    hidden: Floats,
    width: int,
    tokens: Ints,
    count: int,
    rows: Floats,
    size: int,
    factors: Floats,
    stride: int,
) -> None:
    """rows += factorsᵀ · hidden, for the first four tokens."""
    h0, h1 = shifted(hidden, tokens[0] * width), shifted(hidden, tokens[min(1, count - 1)] * width)
    h2, h3 = (
        shifted(hidden, tokens[min(2, count - 1)] * width),
        shifted(hidden, tokens[min(3, count - 1)] * width),
    )
    for row in range(size):
        w = shifted(rows, row * width)
        f0, f1 = splat(factors[row]), splat(factors[stride + row] if count > 1 else 0.0)
        if count <= 2:
            for j in range(0, width, LANES):
                store(w, j, load(w, j) + f0 * load(h0, j) + f1 * load(h1, j))
        else:
            f2, f3 = splat(factors[2 * stride + row]), splat(factors[3 * stride + row] if count > 3 else 0.0)
            for j in range(0, width, LANES):
                total = load(w, j) + f0 * load(h0, j) + f1 * load(h1, j)
                store(w, j, total + f2 * load(h2, j) + f3 * load(h3, j))


@Kernel
def _loss(
    part: int, parts: int, hidden: Floats, width: int, targets: Ints, ends: Ints, order: Ints, bounds: Ints,
    classes: int, weights: Floats, squares: Floats, bias: Floats, bias_squares: Floats, losses: Floats,
    learning: int, d_hidden: Floats, rates: Floats, steps: Floats,
) -> None:  # fmt: skip
    for c in range(part, classes, parts):
        start, size = bounds[c], bounds[c + 1] - bounds[c]
        tokens, count = shifted(order, ends[c]), ends[c + 1] - ends[c]
        if size == 1 or count == 0:
            continue
        rows, stride = shifted(weights, start * width), (size + LANES - 1) // LANES * LANES
        d_bias, logits = shifted(steps, stride), shifted(steps, 2 * stride)
        _score_class(hidden, width, tokens, count, rows, size, logits, stride)
        for i in range(count):
            scores = shifted(logits, i * stride)
            for row in range(size):
                scores[row] += bias[start + row]
            for row in range(size, stride):
                scores[row] = ABSENT
            losses[tokens[i]] += softmax_row(scores, stride, targets[tokens[i]] - start, learning)
        if not learning:
            continue

        for row in range(0, 2 * stride, LANES):
            store(steps, row, splat(0.0))
        for i in range(count):
            h, sums = shifted(hidden, tokens[i] * width), splat(0.0)
            for j in range(0, width, LANES):
                sums += load(h, j) * load(h, j)
            length = splat(lane_sum(sums))
            for row in range(0, stride, LANES):
                d = load(logits, i * stride + row)
                store(steps, row, load(steps, row) + d * d * length)
                store(d_bias, row, load(d_bias, row) + d)
        for row in range(size):
            squares[start + row] += steps[row]
            steps[row] = -rates[0] / np.sqrt(squares[start + row])
        for row in range(size):
            adagrad_number(bias, bias_squares, start + row, d_bias[row], rates[1])
        following = c + parts
        while following < classes and ends[following] == ends[following + 1]:
            following += parts
        ahead = shifted(weights, bounds[min(following, classes - 1)] * width)
        for top in range(0, size, LANES):
            block, height = shifted(rows, top * width), min(LANES, size - top)
            for row in range(0, height, 4):
                four, d = shifted(block, row * width), shifted(logits, top + row)
                _pass_back(
                    d_hidden,
                    width,
                    tokens,
                    count,
                    four,
                    height - row,
                    d,
                    stride,
                    shifted(ahead, (top + row) * width),
                )
            for i in range(count):
                store(logits, i * stride + top, load(logits, i * stride + top) * load(steps, top))
            for i in range(0, count, 4):
                factors = shifted(logits, i * stride + top)
                _add_four_tokens(hidden, width, shifted(tokens, i), count - i, block, height, factors, stride)


def loss(
    hidden: Array, targets: Array, target_classes: Array, classes: Classes, table: Table, losses: Array,
    d_hidden: Array = None, rates: Array = None,
) -> None:  # fmt: skip
    (count, width), class_count = hidden.shape, len(classes.bounds) - 1
    ends, order = np.empty(class_count + 2, np.int32), np.empty(count, np.int32)
    _group(target_classes, count, class_count, ends, order)
    _loss(
        hidden, width, targets, ends, order, classes.bounds, class_count, *table, losses, d_hidden is not None,
        d_hidden, rates, Scratch((count + 2) * padded(classes.largest)), pieces=min(count, class_count) // 6,
    )  # fmt: skip
