"""A thread takes whole classes, so a class's rows are scored, differentiated and updated while in cache."""

import numpy as np

from manystream.kernels import LANES, Array, Floats, Ints, padded
from manystream.kernels.class_softmax import Classes
from manystream.kernels.native.isa import WIDE_TILES
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.rowwise import softmax_row
from manystream.kernels.native.vector import (
    Vector,
    inlined,
    lane_sum,
    load,
    pointer_to,
    prefetch,
    splat,
    sqrt,
    store,
    store_sums,
)
from manystream.kernels.rows import Table
from manystream.kernels.softmax import ABSENT
from manystream.runtime.trace import Cost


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
        pointer_to(rows, row * width),
        pointer_to(rows, min(row + 1, size - 1) * width),
        pointer_to(rows, min(row + 2, size - 1) * width),
        pointer_to(rows, min(row + 3, size - 1) * width),
    )


@inlined
def _fetch_four(rows: Floats, width: int) -> None:
    """Rows come from a distant cache, and the hardware does not foresee four runs at once."""
    for j in range(0, 4 * width, 4 * LANES):
        for line in range(4):
            prefetch(rows, j + line * LANES)


@inlined
def _score_class(
    hidden: Floats, width: int, tokens: Ints, count: int, rows: Floats, size: int, logits: Floats, stride: int
) -> None:
    # Two tokens at a time where there are registers for it.
    paired = count - count % 2 if WIDE_TILES else 0
    for row in range(0, size, 4):
        w0, w1, w2, w3 = _four_rows(rows, row, size, width)
        _fetch_four(pointer_to(w0, 8 * width), width)
        for i in range(0, paired, 2):
            g, h = pointer_to(hidden, tokens[i] * width), pointer_to(hidden, tokens[i + 1] * width)
            s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = splat(0.0)
            for j in range(0, width, LANES):
                x, y, a, b, c, d = load(g, j), load(h, j), load(w0, j), load(w1, j), load(w2, j), load(w3, j)
                s0, s1, s2, s3 = s0 + x * a, s1 + x * b, s2 + x * c, s3 + x * d
                t0, t1, t2, t3 = t0 + y * a, t1 + y * b, t2 + y * c, t3 + y * d
            store_sums(logits, i * stride + row, s0, s1, s2, s3)
            store_sums(logits, (i + 1) * stride + row, t0, t1, t2, t3)
        for i in range(paired, count):
            h = pointer_to(hidden, tokens[i] * width)
            s0 = s1 = s2 = s3 = splat(0.0)
            for j in range(0, width, LANES):
                x = load(h, j)
                s0, s1 = s0 + x * load(w0, j), s1 + x * load(w1, j)
                s2, s3 = s2 + x * load(w2, j), s3 + x * load(w3, j)
            store_sums(logits, i * stride + row, s0, s1, s2, s3)


@inlined
def _eight_numbers(d: Floats) -> tuple[Vector, ...]:
    return splat(d[0]), splat(d[1]), splat(d[2]), splat(d[3]), splat(d[4]), splat(d[5]), splat(d[6]), splat(d[7])


@inlined
def _plus_products(total: Vector, d: tuple[Vector, ...], w: tuple[Vector, ...]) -> Vector:
    total = total + d[0] * w[0] + d[1] * w[1] + d[2] * w[2] + d[3] * w[3]
    return total + d[4] * w[4] + d[5] * w[5] + d[6] * w[6] + d[7] * w[7]


@inlined
def _pass_back(
    d_hidden: Floats, width: int, tokens: Ints, count: int, rows: Floats, size: int, d_logits: Floats, stride: int
) -> None:
    """d_hidden += d_logits · rows, for the first eight rows. Past the class's end, d_logits is 0."""
    w0, w1, w2, w3 = _four_rows(rows, 0, size, width)
    w4, w5, w6, w7 = _four_rows(rows, min(4, size - 1), size, width)
    paired = count - count % 2 if WIDE_TILES else 0
    for i in range(0, paired, 2):
        d_g, d_h = pointer_to(d_hidden, tokens[i] * width), pointer_to(d_hidden, tokens[i + 1] * width)
        c, d = _eight_numbers(pointer_to(d_logits, i * stride)), _eight_numbers(pointer_to(d_logits, (i + 1) * stride))
        for j in range(0, width, LANES):
            w = load(w0, j), load(w1, j), load(w2, j), load(w3, j), load(w4, j), load(w5, j), load(w6, j), load(w7, j)
            store(d_g, j, _plus_products(load(d_g, j), c, w))
            store(d_h, j, _plus_products(load(d_h, j), d, w))
    for i in range(paired, count):
        d_h, d = pointer_to(d_hidden, tokens[i] * width), _eight_numbers(pointer_to(d_logits, i * stride))
        for j in range(0, width, LANES):
            w = load(w0, j), load(w1, j), load(w2, j), load(w3, j), load(w4, j), load(w5, j), load(w6, j), load(w7, j)
            store(d_h, j, _plus_products(load(d_h, j), d, w))


@inlined
def _add_four_tokens(
    hidden: Floats, width: int, tokens: Ints, count: int, rows: Floats, size: int, factors: Floats, stride: int,
    coming: Floats,
) -> None:  # fmt: skip
    """rows += factorsᵀ · hidden, for the first four tokens. They stay in registers while the rows pass by.

    Meanwhile as many rows of the next class are fetched from `coming`.
    """
    h0, h1 = pointer_to(hidden, tokens[0] * width), pointer_to(hidden, tokens[min(1, count - 1)] * width)
    h2, h3 = (
        pointer_to(hidden, tokens[min(2, count - 1)] * width),
        pointer_to(hidden, tokens[min(3, count - 1)] * width),
    )
    f0, f1, f2, f3 = (
        factors,
        pointer_to(factors, stride),
        pointer_to(factors, 2 * stride),
        pointer_to(factors, 3 * stride),
    )
    for j in range(0, width, LANES):
        x0, x1, x2, x3 = load(h0, j), load(h1, j) * min(1, count - 1), load(h2, j), load(h3, j) * min(1, count - 3)
        if count <= 2:
            for row in range(size):
                at = row * width + j
                prefetch(coming, j * size + row * LANES)
                store(rows, at, load(rows, at) + x0 * f0[row] + x1 * (f1 if count > 1 else f0)[row])
        else:
            for row in range(size):
                at = row * width + j
                prefetch(coming, j * size + row * LANES)
                total = load(rows, at) + x0 * f0[row] + x1 * f1[row]
                store(rows, at, total + x2 * f2[row] + x3 * (f3 if count > 3 else f0)[row])


@inlined
def _adagrad_steps(squares: Floats, increases: Floats, size: int, rate: float) -> None:
    """Add to the sums, and replace each increase by the row's factor, −rate / √sum."""
    whole = size - size % LANES
    for row in range(0, whole, LANES):
        total = load(squares, row) + load(increases, row)
        store(squares, row, total)
        store(increases, row, -rate / sqrt(total))
    for row in range(whole, size):
        squares[row] += increases[row]
        increases[row] = -rate / np.sqrt(squares[row])


@Kernel
def _loss(
    part: int, parts: int, hidden: Floats, width: int, targets: Ints, ends: Ints, order: Ints, bounds: Ints,
    classes: int, weights: Floats, squares: Floats, bias: Floats, bias_squares: Floats, losses: Floats,
    learning: int, d_hidden: Floats, rates: Floats, extra: Floats, d_extra: Floats, extra_width: int, steps: Floats,
) -> None:  # fmt: skip
    for c in range(part, classes, parts):
        start, size = bounds[c], bounds[c + 1] - bounds[c]
        tokens, count = pointer_to(order, ends[c]), ends[c + 1] - ends[c]
        if size == 1 or count == 0:
            continue
        rows, stride = pointer_to(weights, start * width), (size + LANES - 1) // LANES * LANES
        d_bias, bias_steps, logits = (
            pointer_to(steps, stride),
            pointer_to(steps, 2 * stride),
            pointer_to(steps, 3 * stride),
        )
        for i in range(count):
            for j in range(0, width, LANES):
                prefetch(hidden, tokens[i] * width + j)
                prefetch(d_hidden if learning else hidden, tokens[i] * width + j)
        _score_class(hidden, width, tokens, count, rows, size, logits, stride)
        for i in range(count):
            scores = pointer_to(logits, i * stride)
            for row in range(size):
                scores[row] += bias[start + row]
            if extra_width:
                for row in range(size):
                    scores[row] += extra[tokens[i] * extra_width + row]
            for row in range(size, stride):
                scores[row] = ABSENT
            losses[tokens[i]] += softmax_row(scores, stride, targets[tokens[i]] - start, learning)
            if extra_width and learning:
                for row in range(size):
                    d_extra[tokens[i] * extra_width + row] = scores[row]
        if not learning:
            continue

        for row in range(0, 2 * stride, LANES):
            store(steps, row, splat(0.0))
        for i in range(count):
            h, sums = pointer_to(hidden, tokens[i] * width), splat(0.0)
            for j in range(0, width, LANES):
                sums += load(h, j) * load(h, j)
            length = splat(lane_sum(sums))
            for row in range(0, stride, LANES):
                d = load(logits, i * stride + row)
                store(steps, row, load(steps, row) + d * d * length)
                store(d_bias, row, load(d_bias, row) + d)
        _adagrad_steps(pointer_to(squares, start), steps, size, rates[0])
        for row in range(0, stride, LANES):
            store(bias_steps, row, load(d_bias, row) * load(d_bias, row))
        _adagrad_steps(pointer_to(bias_squares, start), bias_steps, size, rates[1])
        for row in range(size):
            bias[start + row] += bias_steps[row] * d_bias[row]
        for top in range(0, size, LANES):
            block, height = pointer_to(rows, top * width), min(LANES, size - top)
            for row in range(0, height, 8):
                eight, d = pointer_to(block, row * width), pointer_to(logits, top + row)
                _pass_back(d_hidden, width, tokens, count, eight, height - row, d, stride)
            for i in range(count):
                store(logits, i * stride + top, load(logits, i * stride + top) * load(steps, top))
            coming = pointer_to(weights, (bounds[min(c + parts, classes)] + top) * width)
            for i in range(0, count, 4):
                factors = pointer_to(logits, i * stride + top)
                _add_four_tokens(
                    hidden, width, pointer_to(tokens, i), count - i, block, height, factors, stride, coming
                )


def loss(
    hidden: Array, targets: Array, target_classes: Array, classes: Classes, table: Table, losses: Array,
    d_hidden: Array = None, rates: Array = None, extra: Array = None, d_extra: Array = None,
) -> None:  # fmt: skip
    (count, width), class_count = hidden.shape, len(classes.bounds) - 1
    ends, order = np.empty(class_count + 2, np.int32), np.empty(count, np.int32)
    _group(target_classes, count, class_count, ends, order)

    def cost() -> Cost:
        sizes, tokens, passes = np.diff(classes.bounds), np.diff(ends[:-1]), 1 if d_hidden is None else 3
        rows = int(sizes[tokens > 0].sum()) * min(2, passes) + count * passes
        return Cost(4 * width * rows, 2 * passes * width * int(sizes @ tokens))

    _loss.configured(pieces=min(count, class_count) // 6, cost=cost)(
        hidden,
        width,
        targets,
        ends,
        order,
        classes.bounds,
        class_count,
        *table,
        losses,
        d_hidden is not None,
        d_hidden,
        rates,
        extra,
        d_extra,
        0 if extra is None else extra.shape[1],
        Scratch((count + 3) * padded(classes.largest)),
    )
