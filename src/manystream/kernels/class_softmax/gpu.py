"""A program per token scores its class. A program per few rows then updates them from that class's tokens.

Tokens are sorted by class, so no gradient of the table is ever stored and no atomic touches its rows.
"""

import torch
import triton
import triton.language as tl

from manystream.kernels import Array
from manystream.kernels.class_softmax import Classes
from manystream.kernels.rows import Table
from manystream.kernels.rows.gpu import row_block

_TILE_ELEMENTS = 8192


@triton.jit
def _load_rows(
    weights: tl.tensor, rows: tl.tensor, stop: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    units = tl.arange(0, BLOCK)[None, :]
    mask = (rows < stop)[:, None] & (units < WIDTH)
    return tl.load(weights + rows.to(tl.int64)[:, None] * WIDTH + units, mask=mask, other=0.0)


@triton.jit
def _score(
    hidden: tl.tensor, targets: tl.tensor, target_classes: tl.tensor, bounds: tl.tensor, weights: tl.tensor,
    bias: tl.tensor, losses: tl.tensor, normalisers: tl.tensor, d_hidden: tl.tensor, extra: tl.tensor,
    LEARNING: tl.constexpr, EXTRA: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    token, units = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    own_class, mask = tl.load(target_classes + token), units < WIDTH
    if own_class >= 0:
        start, stop = tl.load(bounds + own_class), tl.load(bounds + own_class + 1)
        h = tl.load(hidden + token * WIDTH + units, mask=mask, other=0.0).to(tl.float32)
        peak, total = tl.full((), -1e30, tl.float32), tl.full((), 0.0, tl.float32)
        expected = tl.zeros((BLOCK,), tl.float32)  # Σ p · row, kept on the scale of `total`
        first = start
        while start < stop:
            rows = start + tl.arange(0, ROWS)
            w = _load_rows(weights, rows, stop, WIDTH, BLOCK)
            scores = tl.sum(w * h[None, :], axis=1) + tl.load(bias + rows, mask=rows < stop, other=float("-inf"))
            if EXTRA:
                scores += tl.load(extra + token * EXTRA + rows - first, mask=rows < stop, other=0.0)
            higher = tl.maximum(peak, tl.max(scores))
            shrink, shares = tl.exp(peak - higher), tl.exp(scores - higher)
            total, peak = total * shrink + tl.sum(shares), higher
            if LEARNING:
                expected = expected * shrink + tl.sum(w * shares[:, None], axis=0)
            start += ROWS
        target = tl.load(targets + token).to(tl.int64)
        target_row = tl.load(weights + target * WIDTH + units, mask=mask, other=0.0)
        normaliser = peak + tl.log(total)
        chosen = tl.sum(target_row * h) + tl.load(bias + target)
        if EXTRA:
            chosen += tl.load(extra + token * EXTRA + target - first)
        tl.atomic_add(losses + token, normaliser - chosen, sem="relaxed")
        if LEARNING:
            tl.store(normalisers + token, normaliser)
            pointers = d_hidden + token * WIDTH + units
            tl.store(
                pointers,
                tl.load(pointers, mask=mask).to(tl.float32) + expected / total - target_row,
                mask=mask,
            )


@triton.jit
def _update(
    hidden: tl.tensor, targets: tl.tensor, order: tl.tensor, ends: tl.tensor, normalisers: tl.tensor,
    bounds: tl.tensor, weights: tl.tensor, squares: tl.tensor, bias: tl.tensor, bias_squares: tl.tensor,
    rates: tl.tensor, extra: tl.tensor, d_extra: tl.tensor, TILES: tl.constexpr, EXTRA: tl.constexpr,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    own_class, units = tl.program_id(0) // TILES, tl.arange(0, BLOCK)
    start, stop = (
        tl.load(bounds + own_class) + tl.program_id(0) % TILES * ROWS,
        tl.load(bounds + own_class + 1),
    )
    at, end = tl.load(ends + own_class), tl.load(ends + own_class + 1)
    if (start < stop) & (at < end) & (stop - tl.load(bounds + own_class) > 1):
        rows = start + tl.arange(0, ROWS)
        present = rows < stop
        w, b = (
            _load_rows(weights, rows, stop, WIDTH, BLOCK),
            tl.load(bias + rows, mask=present, other=float("-inf")),
        )
        row_squares = tl.load(squares + rows, mask=present, other=1.0)
        b_squares = tl.load(bias_squares + rows, mask=present, other=1.0)
        gradient, d_bias = tl.zeros((ROWS, BLOCK), tl.float32), tl.zeros((ROWS,), tl.float32)
        while at < end:
            token = tl.load(order + at)
            h = tl.load(hidden + token * WIDTH + units, mask=units < WIDTH, other=0.0).to(tl.float32)
            scores = tl.sum(w * h[None, :], axis=1) + b
            places = token * EXTRA + rows - tl.load(bounds + own_class)
            if EXTRA:
                scores += tl.load(extra + places, mask=present, other=0.0)
            d = tl.exp(scores - tl.load(normalisers + token)) - tl.where(rows == tl.load(targets + token), 1.0, 0.0)
            if EXTRA:
                tl.store(d_extra + places, d, mask=present)
            gradient += d[:, None] * h[None, :]
            row_squares += d * d * tl.sum(h * h)
            d_bias += d
            at += 1
        b_squares += d_bias * d_bias
        tl.debug_barrier()  # several threads hold each row's numbers: all must have read before one writes
        w -= (tl.load(rates) / tl.sqrt(row_squares))[:, None] * gradient
        pointers = weights + rows.to(tl.int64)[:, None] * WIDTH + units[None, :]
        tl.store(pointers, w, mask=present[:, None] & (units[None, :] < WIDTH))
        tl.store(squares + rows, row_squares, mask=present)
        tl.store(bias + rows, b - tl.load(rates + 1) * d_bias / tl.sqrt(b_squares), mask=present)
        tl.store(bias_squares + rows, b_squares, mask=present)


def loss(
    hidden: Array, targets: Array, target_classes: Array, classes: Classes, table: Table, losses: Array,
    d_hidden: Array = None, rates: Array = None, extra: Array = None, d_extra: Array = None,
) -> None:  # fmt: skip
    (count, width), class_count = hidden.shape, len(classes.bounds) - 1
    rows = max(1, _TILE_ELEMENTS // row_block(width))
    shape = {"WIDTH": width, "ROWS": rows, "BLOCK": row_block(width), "EXTRA": 0 if extra is None else extra.shape[1]}
    normalisers = torch.empty_like(losses)
    _score[(count,)](
        hidden, targets, target_classes, classes.bounds, table.weights, table.bias, losses, normalisers, d_hidden,
        extra, LEARNING=d_hidden is not None, **shape,
    )  # fmt: skip
    if d_hidden is not None:
        ordered, order = torch.sort(target_classes)
        ends = torch.searchsorted(ordered, torch.arange(class_count + 1, dtype=ordered.dtype, device=ordered.device))
        tiles = triton.cdiv(classes.largest, rows)
        _update[(class_count * tiles,)](
            hidden, targets, order, ends, normalisers, classes.bounds, *table, rates, extra, d_extra, TILES=tiles,
            num_warps=8, **shape,
        )  # fmt: skip
