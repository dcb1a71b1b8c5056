"""A thread takes whole classes, so a class's rows are scored, differentiated and updated while they are in cache."""

from typing import NamedTuple

import numpy as np

from manystream.kernels import LANES, Floats, Ints, padded
from manystream.kernels.class_softmax import Classes, Learning, Tokens
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.isa import WIDE_TILES
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.rowwise import softmax_row
from manystream.kernels.native.vector import (
    Vector,
    address_of,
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

_NOT_LEARNING = Learning(d_hidden=None, rates=None)
_CLASSES_PER_PIECE = 6
_STEP_ROWS = 3  # of the scratch buffer, before the logits: see `_learn_class`


class _Grouping(NamedTuple):
    """The tokens in order of class. Those of class c are order[ends[c] : ends[c + 1]]."""

    class_count: int
    ends: Ints
    order: Ints


class _Class(NamedTuple):
    """One class and its tokens, inside a kernel."""

    tokens: Ints  # their indices
    token_count: int
    start: int  # the class's first row in the table
    size: int  # the number of its rows
    width: int  # of a row
    logits: Floats  # [count, stride]
    stride: int


@Kernel
def _group(part: int, parts: int, token_classes: Ints, count: int, grouping: _Grouping) -> None:
    """Fill `grouping` by a counting sort."""
    class_count, ends, order = grouping
    if part == 0:
        for c in range(class_count + 2):
            ends[c] = 0
        for i in range(count):
            if token_classes[i] >= 0:
                ends[token_classes[i] + 2] += 1
        for c in range(class_count):
            ends[c + 2] += ends[c + 1]
        for i in range(count):
            if token_classes[i] >= 0:
                order[ends[token_classes[i] + 1]] = i
                ends[token_classes[i] + 1] += 1


@inlined
def _four_rows(rows: Floats, row: int, size: int, width: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Return four of `size` rows, from `row` on. Past the end, the last row repeats."""
    return (
        pointer_to(rows, row * width),
        pointer_to(rows, min(row + 1, size - 1) * width),
        pointer_to(rows, min(row + 2, size - 1) * width),
        pointer_to(rows, min(row + 3, size - 1) * width),
    )


@inlined
def _prefetch_four_rows(rows: Floats, width: int) -> None:
    """Rows come from a distant cache, and the hardware does not foresee four runs at once."""
    for j in range(0, 4 * width, 4 * LANES):
        for line in range(4):
            prefetch(rows, j + line * LANES)


@inlined
def _compute_logits(hidden: Floats, rows: Floats, group: _Class) -> None:
    """Set logits = hidden · rowsᵀ, for four rows at a time, and two tokens where there are registers for that."""
    tokens, count, _, size, width, logits, stride = group
    paired = count - count % 2 if WIDE_TILES else 0
    for row in range(0, size, 4):
        w0, w1, w2, w3 = _four_rows(rows, row, size, width)
        _prefetch_four_rows(pointer_to(w0, 8 * width), width)
        for i in range(0, paired, 2):
            if not WIDE_TILES:  # the compiler then skips the rest, which it would otherwise take long over
                break
            g = pointer_to(hidden, tokens[i] * width)
            h = pointer_to(hidden, tokens[i + 1] * width)
            s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = splat(0.0)
            for j in range(0, width, LANES):
                x, y = load(g, j), load(h, j)
                a, b, c, d = load(w0, j), load(w1, j), load(w2, j), load(w3, j)
                s0, s1, s2, s3 = s0 + x * a, s1 + x * b, s2 + x * c, s3 + x * d
                t0, t1, t2, t3 = t0 + y * a, t1 + y * b, t2 + y * c, t3 + y * d
            store_sums(logits, i * stride + row, s0, s1, s2, s3)
            store_sums(logits, (i + 1) * stride + row, t0, t1, t2, t3)
        for i in range(paired, count):
            h = pointer_to(hidden, tokens[i] * width)
            s0 = s1 = s2 = s3 = splat(0.0)
            for j in range(0, width, LANES):
                x = load(h, j)
                s0 += x * load(w0, j)
                s1 += x * load(w1, j)
                s2 += x * load(w2, j)
                s3 += x * load(w3, j)
            store_sums(logits, i * stride + row, s0, s1, s2, s3)


@inlined
def _add_losses(
    tokens: Tokens, bias: Floats, group: _Class, losses: Floats, learning: Learning, extra_width: int
) -> None:
    """Add each token's loss. When learning, replace the logits by their gradient."""
    is_learning = address_of(learning.d_hidden) != 0
    for i in range(group.token_count):
        token = group.tokens[i]
        logits = pointer_to(group.logits, i * group.stride)
        for row in range(group.size):
            logits[row] += bias[group.start + row]
        if extra_width:
            for row in range(group.size):
                logits[row] += tokens.extra_logits[token * extra_width + row]
        for row in range(group.size, group.stride):
            logits[row] = ABSENT
        losses[token] += softmax_row(logits, group.stride, tokens.targets[token] - group.start, is_learning)
        if extra_width and is_learning:
            for row in range(group.size):
                learning.d_extra_logits[token * extra_width + row] = logits[row]


@inlined
def _splat_eight(d: Floats) -> tuple[Vector, ...]:
    return splat(d[0]), splat(d[1]), splat(d[2]), splat(d[3]), splat(d[4]), splat(d[5]), splat(d[6]), splat(d[7])


@inlined
def _plus_products(total: Vector, d: tuple[Vector, ...], w: tuple[Vector, ...]) -> Vector:
    total = total + d[0] * w[0] + d[1] * w[1] + d[2] * w[2] + d[3] * w[3]
    return total + d[4] * w[4] + d[5] * w[5] + d[6] * w[6] + d[7] * w[7]


@inlined
def _pass_back_eight_rows(d_hidden: Floats, group: _Class, rows: Floats, size: int, d_logits: Floats) -> None:
    """Add d_logits · rows to d_hidden, for the first eight of `size` rows. Past the class's end, d_logits is 0."""
    tokens, count, _, _, width, _, stride = group
    w0, w1, w2, w3 = _four_rows(rows, 0, size, width)
    w4, w5, w6, w7 = _four_rows(rows, min(4, size - 1), size, width)
    paired = count - count % 2 if WIDE_TILES else 0
    for i in range(0, paired, 2):
        if not WIDE_TILES:
            break
        d_g = pointer_to(d_hidden, tokens[i] * width)
        d_h = pointer_to(d_hidden, tokens[i + 1] * width)
        c = _splat_eight(pointer_to(d_logits, i * stride))
        d = _splat_eight(pointer_to(d_logits, (i + 1) * stride))
        for j in range(0, width, LANES):
            w = load(w0, j), load(w1, j), load(w2, j), load(w3, j), load(w4, j), load(w5, j), load(w6, j), load(w7, j)
            store(d_g, j, _plus_products(load(d_g, j), c, w))
            store(d_h, j, _plus_products(load(d_h, j), d, w))
    for i in range(paired, count):
        d_h = pointer_to(d_hidden, tokens[i] * width)
        d = _splat_eight(pointer_to(d_logits, i * stride))
        for j in range(0, width, LANES):
            w = load(w0, j), load(w1, j), load(w2, j), load(w3, j), load(w4, j), load(w5, j), load(w6, j), load(w7, j)
            store(d_h, j, _plus_products(load(d_h, j), d, w))


@inlined
def _add_four_tokens(
    hidden: Floats, group: _Class, first: int, rows: Floats, size: int, factors: Floats, next_rows: Floats
) -> None:
    """Add factorsᵀ · hidden to `size` rows, for four tokens from `first` on, which stay in registers.

    Meanwhile as many of `next_rows`, in the class that comes next, are prefetched.
    """
    tokens = pointer_to(group.tokens, first)
    count = group.token_count - first
    width = group.width
    h0 = pointer_to(hidden, tokens[0] * width)
    h1 = pointer_to(hidden, tokens[min(1, count - 1)] * width)
    h2 = pointer_to(hidden, tokens[min(2, count - 1)] * width)
    h3 = pointer_to(hidden, tokens[min(3, count - 1)] * width)
    f0 = factors
    f1 = pointer_to(factors, group.stride)
    f2 = pointer_to(factors, 2 * group.stride)
    f3 = pointer_to(factors, 3 * group.stride)
    for j in range(0, width, LANES):
        # A second or fourth token that is missing counts as zero.
        x0, x1, x2, x3 = load(h0, j), load(h1, j) * min(1, count - 1), load(h2, j), load(h3, j) * min(1, count - 3)
        if count <= 2:
            for row in range(size):
                index = row * width + j
                prefetch(next_rows, j * size + row * LANES)
                store(rows, index, load(rows, index) + x0 * f0[row] + x1 * (f1 if count > 1 else f0)[row])
        else:
            for row in range(size):
                index = row * width + j
                prefetch(next_rows, j * size + row * LANES)
                total = load(rows, index) + x0 * f0[row] + x1 * f1[row]
                store(rows, index, total + x2 * f2[row] + x3 * (f3 if count > 3 else f0)[row])


@inlined
def _adagrad_steps(squares: Floats, increases: Floats, size: int, rate: float) -> None:
    """Add `increases` to the sums of squares, and replace each by its row's factor, −rate / √sum."""
    whole = size - size % LANES
    for row in range(0, whole, LANES):
        total = load(squares, row) + load(increases, row)
        store(squares, row, total)
        store(increases, row, -rate / sqrt(total))
    for row in range(whole, size):
        squares[row] += increases[row]
        increases[row] = -rate / np.sqrt(squares[row])


@inlined
def _sum_gradients(hidden: Floats, group: _Class, squared_norms: Floats, d_bias: Floats) -> None:
    """For each row, sum over the tokens the squared norm of its gradient, and the gradient of its bias."""
    for row in range(0, group.stride, LANES):
        store(squared_norms, row, splat(0.0))
        store(d_bias, row, splat(0.0))
    for i in range(group.token_count):
        h = pointer_to(hidden, group.tokens[i] * group.width)
        sums = splat(0.0)
        for j in range(0, group.width, LANES):
            sums += load(h, j) * load(h, j)
        h_squared = splat(lane_sum(sums))
        for row in range(0, group.stride, LANES):
            d = load(group.logits, i * group.stride + row)
            store(squared_norms, row, load(squared_norms, row) + d * d * h_squared)
            store(d_bias, row, load(d_bias, row) + d)


@inlined
def _learn_class(
    hidden: Floats, table: Table, group: _Class, learning: Learning, buffer: Floats, next_start: int
) -> None:
    """Pass the gradient of the logits back to `d_hidden`, and update the class. `buffer` holds three rows."""
    _, count, start, size, width, d_logits, stride = group
    row_steps = buffer
    d_bias = pointer_to(buffer, stride)
    bias_steps = pointer_to(buffer, 2 * stride)
    _sum_gradients(hidden, group, row_steps, d_bias)
    _adagrad_steps(pointer_to(table.squares, start), row_steps, size, learning.rates[0])
    for row in range(0, stride, LANES):
        store(bias_steps, row, load(d_bias, row) * load(d_bias, row))
    _adagrad_steps(pointer_to(table.bias_squares, start), bias_steps, size, learning.rates[1])
    for row in range(size):
        table.bias[start + row] += bias_steps[row] * d_bias[row]

    # A block of rows is read for the gradient and then updated, while it is in the nearest cache.
    for top in range(0, size, LANES):
        block = pointer_to(table.weights, (start + top) * width)
        height = min(LANES, size - top)
        for row in range(0, height, 8):
            rows = pointer_to(block, row * width)
            _pass_back_eight_rows(learning.d_hidden, group, rows, height - row, pointer_to(d_logits, top + row))
        for i in range(count):
            store(d_logits, i * stride + top, load(d_logits, i * stride + top) * load(row_steps, top))
        next_block = pointer_to(table.weights, (next_start + top) * width)
        for i in range(0, count, 4):
            _add_four_tokens(hidden, group, i, block, height, pointer_to(d_logits, i * stride + top), next_block)


@Kernel
def _loss(
    part: int, parts: int, tokens: Tokens, width: int, extra_width: int, grouping: _Grouping, bounds: Ints,
    table: Table, losses: Floats, learning: Learning, buffer: Floats,
) -> None:  # fmt: skip
    is_learning = address_of(learning.d_hidden) != 0
    for c in range(part, grouping.class_count, parts):
        start = bounds[c]
        size = bounds[c + 1] - start
        count = grouping.ends[c + 1] - grouping.ends[c]
        if size == 1 or count == 0:
            continue
        stride = (size + LANES - 1) // LANES * LANES
        members = pointer_to(grouping.order, grouping.ends[c])
        group = _Class(members, count, start, size, width, pointer_to(buffer, _STEP_ROWS * stride), stride)
        for i in range(count):
            for j in range(0, width, LANES):
                prefetch(tokens.hidden, members[i] * width + j)
                prefetch(learning.d_hidden if is_learning else tokens.hidden, members[i] * width + j)
        _compute_logits(tokens.hidden, pointer_to(table.weights, start * width), group)
        _add_losses(tokens, table.bias, group, losses, learning, extra_width)
        if is_learning:
            next_start = bounds[min(c + parts, grouping.class_count)]
            _learn_class(tokens.hidden, table, group, learning, buffer, next_start)


def loss(tokens: Tokens, classes: Classes, table: Table, losses: Floats, learning: Learning | None = None) -> None:
    count, width = tokens.hidden.shape
    class_count = len(classes.bounds) - 1
    grouping = _Grouping(class_count, np.empty(class_count + 2, np.int32), np.empty(count, np.int32))
    _group(tokens.classes, count, grouping)

    def cost() -> Cost:
        class_sizes = np.diff(classes.bounds)
        class_tokens = np.diff(grouping.ends[:-1])
        products = 1 if learning is None else 3
        rows_moved = int(class_sizes[class_tokens > 0].sum()) * min(2, products) + count * products
        return Cost(4 * width * rows_moved, 2 * products * width * int(class_sizes @ class_tokens))

    extra_width = 0 if tokens.extra_logits is None else tokens.extra_logits.shape[1]
    buffer = Scratch((_STEP_ROWS + count) * padded(classes.largest))
    launch = _loss.configured(pieces=min(count, class_count) // _CLASSES_PER_PIECE, cost=cost)
    launch(tokens, width, extra_width, grouping, classes.bounds, table, losses, learning or _NOT_LEARNING, buffer)
