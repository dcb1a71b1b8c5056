"""A program for each token scores its class. A program for each few rows then updates them from their class's tokens.

Tokens are sorted by class, so no gradient of the table is ever stored, and no atomic touches its rows.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from manystream.kernels import Floats, Int64s
from manystream.kernels.class_softmax import Classes, Learning, Tokens
from manystream.kernels.rows import Table
from manystream.kernels.rows.gpu import row_block

_TILE_ELEMENTS = 8192


class _Grouping(NamedTuple):
    """The tokens in order of class. Those of class c are order[ends[c] : ends[c + 1]]."""

    order: Int64s
    ends: Int64s


@triton.jit
def _load_rows(
    weights: tl.tensor, rows: tl.tensor, stop: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    units = tl.arange(0, BLOCK)[None, :]
    mask = (rows < stop)[:, None] & (units < WIDTH)
    return tl.load(weights + rows.to(tl.int64)[:, None] * WIDTH + units, mask=mask, other=0.0)


@triton.jit
def _score(
    tokens: Tokens, bounds: tl.tensor, table: Table, losses: tl.tensor, normalisers: tl.tensor, d_hidden: tl.tensor,
    LEARNING: tl.constexpr, EXTRA: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    units = tl.arange(0, BLOCK)
    mask = units < WIDTH
    c = tl.load(tokens.classes + token)
    if c >= 0:
        first = tl.load(bounds + c)
        stop = tl.load(bounds + c + 1)
        h = tl.load(tokens.hidden + token * WIDTH + units, mask=mask, other=0.0).to(tl.float32)
        peak = tl.full((), -1e30, tl.float32)
        total = tl.full((), 0.0, tl.float32)  # Σ exp(logit − peak)
        expected = tl.zeros((BLOCK,), tl.float32)  # Σ exp(logit − peak) · row
        start = first
        while start < stop:
            rows = start + tl.arange(0, ROWS)
            w = _load_rows(table.weights, rows, stop, WIDTH, BLOCK)
            logits = tl.sum(w * h[None, :], axis=1) + tl.load(table.bias + rows, mask=rows < stop, other=float("-inf"))
            if EXTRA:
                logits += tl.load(tokens.extra_logits + token * EXTRA + rows - first, mask=rows < stop, other=0.0)
            new_peak = tl.maximum(peak, tl.max(logits))
            rescale = tl.exp(peak - new_peak)
            terms = tl.exp(logits - new_peak)
            total = total * rescale + tl.sum(terms)
            peak = new_peak
            if LEARNING:
                expected = expected * rescale + tl.sum(w * terms[:, None], axis=0)
            start += ROWS
        target = tl.load(tokens.targets + token).to(tl.int64)
        target_row = tl.load(table.weights + target * WIDTH + units, mask=mask, other=0.0)
        normaliser = peak + tl.log(total)
        target_logit = tl.sum(target_row * h) + tl.load(table.bias + target)
        if EXTRA:
            target_logit += tl.load(tokens.extra_logits + token * EXTRA + target - first)
        tl.atomic_add(losses + token, normaliser - target_logit, sem="relaxed")
        if LEARNING:
            tl.store(normalisers + token, normaliser)
            pointers = d_hidden + token * WIDTH + units
            tl.store(pointers, tl.load(pointers, mask=mask).to(tl.float32) + expected / total - target_row, mask=mask)


@triton.jit
def _update(
    tokens: Tokens, grouping: _Grouping, normalisers: tl.tensor, bounds: tl.tensor, table: Table, learning: Learning,
    TILES: tl.constexpr, EXTRA: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    c = tl.program_id(0) // TILES
    units = tl.arange(0, BLOCK)
    first = tl.load(bounds + c)
    start = first + tl.program_id(0) % TILES * ROWS
    stop = tl.load(bounds + c + 1)
    position = tl.load(grouping.ends + c)
    end = tl.load(grouping.ends + c + 1)
    if (start < stop) & (position < end) & (stop - first > 1):
        rows = start + tl.arange(0, ROWS)
        present = rows < stop
        w = _load_rows(table.weights, rows, stop, WIDTH, BLOCK)
        b = tl.load(table.bias + rows, mask=present, other=float("-inf"))
        w_squares = tl.load(table.squares + rows, mask=present, other=1.0)
        b_squares = tl.load(table.bias_squares + rows, mask=present, other=1.0)
        d_w = tl.zeros((ROWS, BLOCK), tl.float32)
        d_b = tl.zeros((ROWS,), tl.float32)
        while position < end:
            token = tl.load(grouping.order + position)
            h = tl.load(tokens.hidden + token * WIDTH + units, mask=units < WIDTH, other=0.0).to(tl.float32)
            logits = tl.sum(w * h[None, :], axis=1) + b
            extra_indices = token * EXTRA + rows - first
            if EXTRA:
                logits += tl.load(tokens.extra_logits + extra_indices, mask=present, other=0.0)
            is_target = tl.where(rows == tl.load(tokens.targets + token), 1.0, 0.0)
            d = tl.exp(logits - tl.load(normalisers + token)) - is_target
            if EXTRA:
                tl.store(learning.d_extra_logits + extra_indices, d, mask=present)
            d_w += d[:, None] * h[None, :]
            w_squares += d * d * tl.sum(h * h)
            d_b += d
            position += 1
        b_squares += d_b * d_b
        tl.debug_barrier()  # several threads hold each row's numbers: all must have read before one writes
        w -= (tl.load(learning.rates) / tl.sqrt(w_squares))[:, None] * d_w
        pointers = table.weights + rows.to(tl.int64)[:, None] * WIDTH + units[None, :]
        tl.store(pointers, w, mask=present[:, None] & (units[None, :] < WIDTH))
        tl.store(table.squares + rows, w_squares, mask=present)
        tl.store(table.bias + rows, b - tl.load(learning.rates + 1) * d_b / tl.sqrt(b_squares), mask=present)
        tl.store(table.bias_squares + rows, b_squares, mask=present)


def loss(tokens: Tokens, classes: Classes, table: Table, losses: Floats, learning: Learning | None = None) -> None:
    count, width = tokens.hidden.shape
    tile_rows = max(1, _TILE_ELEMENTS // row_block(width))
    extra_width = 0 if tokens.extra_logits is None else tokens.extra_logits.shape[1]
    constants = {"WIDTH": width, "ROWS": tile_rows, "BLOCK": row_block(width), "EXTRA": extra_width}
    normalisers = torch.empty_like(losses)
    d_hidden = None if learning is None else learning.d_hidden
    _score[(count,)](
        tokens, classes.bounds, table, losses, normalisers, d_hidden, LEARNING=learning is not None, **constants
    )
    if learning is None:
        return
    class_count = len(classes.bounds) - 1
    sorted_classes, order = torch.sort(tokens.classes)
    all_classes = torch.arange(class_count + 1, dtype=sorted_classes.dtype, device=sorted_classes.device)
    grouping = _Grouping(order, torch.searchsorted(sorted_classes, all_classes))
    tiles = triton.cdiv(classes.largest, tile_rows)
    _update[(class_count * tiles,)](
        tokens, grouping, normalisers, classes.bounds, table, learning, TILES=tiles, num_warps=8, **constants
    )
