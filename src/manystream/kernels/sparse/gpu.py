"""Gather and scatter on a GPU. Scatter adds atomically.

A line is the scores of one row at one level of the table's depth. A program takes a tile of `ROWS` lines by `BLOCK`
labels, and steps through the entries of all its rows together.
"""

from collections.abc import Callable
from typing import NamedTuple

import triton
import triton.language as tl

from manystream.kernels import Array, Int64s, Ints
from manystream.kernels.sparse import NEVER, Rows, Table

_TILE_SIZE = 1024  # scores
_NEVER = tl.constexpr(NEVER)


class _Pattern(NamedTuple):
    """The attributes of some `Rows`, without their optional values."""

    height: int
    starts: Int64s
    ids: Ints


class _PairTable(NamedTuple):
    """The fields of a `Table` that are not compile-time constants."""

    full: int
    starts: Int64s
    labels: Ints


@triton.jit
def _load_entries(
    ids: tl.tensor, values: tl.tensor, entries: tl.tensor, live: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return the attribute and the value of each entry. One that is not `live` has the value 0."""
    attributes = tl.load(ids + entries, mask=live, other=0).to(tl.int64)
    entry_values = live.to(tl.float32)
    if values is not None:
        entry_values = tl.load(values + entries, mask=live, other=0.0)
    return attributes, entry_values


@triton.jit
def _entry_ranges(rows: _Pattern, lines: tl.tensor, DEPTH: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return whether each line exists, its row's first entry, and the end of its row's entries."""
    row_numbers = lines // DEPTH
    exists = row_numbers < rows.height
    firsts = tl.load(rows.starts + row_numbers, mask=exists, other=0)
    ends = tl.load(rows.starts + row_numbers + 1, mask=exists, other=0)
    return exists, firsts, ends


@triton.jit
def _pair_ranges(table: _PairTable, attributes: tl.tensor, live: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return each attribute's first pair and the end of its pairs. The range is empty for one with full rows."""
    has_pairs = live & (attributes >= table.full)
    firsts = tl.load(table.starts + (attributes - table.full), mask=has_pairs, other=0)
    ends = tl.load(table.starts + (attributes - table.full + 1), mask=has_pairs, other=0)
    return firsts, ends


@triton.jit
def _gather(
    rows: _Pattern, values: tl.tensor, table: _PairTable, weights: tl.tensor, out: tl.tensor, LABELS: tl.constexpr,
    DEPTH: tl.constexpr, WIDTH: tl.constexpr, PAIRS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    lines = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    levels = lines % DEPTH
    labels = tl.arange(0, BLOCK)[None, :]
    exists, entries, ends = _entry_ranges(rows, lines, DEPTH)
    scores = tl.zeros((ROWS, BLOCK), tl.float32)
    steps_left = tl.max(ends - entries)
    while steps_left > 0:
        live = entries < ends
        attributes, entry_values = _load_entries(rows.ids, values, entries, live)
        offsets = ((attributes * DEPTH + levels) * LABELS)[:, None] + labels
        mask = (live & (attributes < table.full))[:, None] & (labels < LABELS)
        scores += entry_values[:, None] * tl.load(weights + offsets, mask=mask, other=0.0)
        if PAIRS:
            pairs, pair_ends = _pair_ranges(table, attributes, live)
            first_pair_weight = (tl.zeros_like(pairs) + table.full) * LABELS  # in 64 bits
            while tl.max(pair_ends - pairs) > 0:
                label = tl.load(table.labels + pairs, mask=pairs < pair_ends, other=-1)
                weight = tl.load(weights + first_pair_weight + pairs, mask=pairs < pair_ends, other=0.0)
                scores += tl.where(labels == label[:, None], (entry_values * weight)[:, None], 0.0)
                pairs += 1
        entries += 1
        steps_left -= 1
    scores = tl.where(labels < LABELS, scores, _NEVER)
    tl.store(out + lines[:, None] * WIDTH + labels, scores, mask=exists[:, None] & (labels < WIDTH))


@triton.jit
def _scatter(
    rows: _Pattern, values: tl.tensor, table: _PairTable, gradient: tl.tensor, residuals: tl.tensor,
    LABELS: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr, PAIRS: tl.constexpr, ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    lines = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    levels = lines % DEPTH
    labels = tl.arange(0, BLOCK)[None, :]
    exists, entries, ends = _entry_ranges(rows, lines, DEPTH)
    tile = tl.load(residuals + lines[:, None] * WIDTH + labels, mask=exists[:, None] & (labels < LABELS), other=0.0)
    steps_left = tl.max(ends - entries)
    while steps_left > 0:
        live = entries < ends
        attributes, entry_values = _load_entries(rows.ids, values, entries, live)
        offsets = ((attributes * DEPTH + levels) * LABELS)[:, None] + labels
        mask = (live & (attributes < table.full))[:, None] & (labels < LABELS)
        tl.atomic_add(gradient + offsets, entry_values[:, None] * tile, mask=mask, sem="relaxed")
        if PAIRS:
            pairs, pair_ends = _pair_ranges(table, attributes, live)
            first_pair_weight = (tl.zeros_like(pairs) + table.full) * LABELS  # in 64 bits
            while tl.max(pair_ends - pairs) > 0:
                is_pair = pairs < pair_ends
                label = tl.load(table.labels + pairs, mask=is_pair, other=0)
                change = entry_values * tl.load(residuals + lines * WIDTH + label, mask=is_pair, other=0.0)
                tl.atomic_add(gradient + first_pair_weight + pairs, change, mask=is_pair, sem="relaxed")
                pairs += 1
        entries += 1
        steps_left -= 1


def _launch(kernel: triton.JITFunction, rows: Rows, table: Table, weights: Array, scores: Array) -> None:
    """Run `_gather` or `_scatter`. `weights` is the array with the table's layout, and `scores` that of the lines."""
    if not rows.height:
        return
    width = scores.shape[-1]
    block = triton.next_power_of_2(width)
    lines_per_program = max(1, _TILE_SIZE // block)
    kernel[(triton.cdiv(rows.height * table.depth, lines_per_program),)](
        _Pattern(rows.height, rows.starts, rows.ids),
        rows.values,
        _PairTable(table.full, table.pair_starts, table.pair_labels),
        weights,
        scores,
        LABELS=table.labels,
        DEPTH=table.depth,
        WIDTH=width,
        PAIRS=table.attributes > table.full,
        ROWS=lines_per_program,
        BLOCK=block,
    )


def gather(rows: Rows, table: Table, weights: Array, out: Array) -> None:
    _launch(_gather, rows, table, weights, out)


def indexer(table: Table) -> Callable[[Rows], Rows]:
    return lambda rows: rows


def scatter(index: Rows, table: Table, residuals: Array, gradient: Array) -> None:
    _launch(_scatter, index, table, gradient, residuals)
