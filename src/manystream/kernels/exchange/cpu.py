"""The arithmetic around an exchange, on a CPU."""

import math
from typing import NamedTuple

import numpy as np

from manystream.kernels import LANES, Floats, Int64s, Ints
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.rowwise import squared_norm
from manystream.kernels.native.vector import (
    address_of,
    exp,
    lane_max,
    lane_sum,
    load,
    maximum,
    part_range,
    pointer_to,
    splat,
    store,
)
from manystream.runtime.trace import Cost

_TERMS_PER_BLOCK = 1024  # block sums go into a double, so a million terms lose nothing


class _Block(NamedTuple):
    """A range of a matrix's columns."""

    corner: Floats  # its first element
    row_stride: int


@inlined
def _copy_row(source: Floats, target: Floats, start: int, stop: int) -> None:
    """Copy with no arithmetic, so that the bits of integers come through."""
    whole = stop - (stop - start) % LANES
    for j in range(start, whole, LANES):
        store(target, j, load(source, j))
    for j in range(whole, stop):
        target[j] = source[j]


@inlined
def _scale_row(source: Floats, target: Floats, start: int, stop: int, scale: float, accumulate: int) -> None:
    whole = stop - (stop - start) % LANES
    for j in range(start, whole, LANES):
        store(target, j, load(source, j) * scale + (load(target, j) if accumulate else splat(0.0)))
    for j in range(whole, stop):
        target[j] = source[j] * scale + (target[j] if accumulate else np.float32(0))


@Kernel
def _copy(
    part: int, parts: int, source: _Block, target: _Block, rows: int, width: int, row_scales: Floats, accumulate: int,
    cancelled: Int64s,
) -> None:  # fmt: skip
    if address_of(cancelled) and cancelled[0]:
        return
    has_scales = address_of(row_scales) != 0
    first, last = part_range(rows, part, parts) if rows >= parts else (0, rows)
    start, stop = (0, width) if rows >= parts else part_range(width, part, parts)
    for row in range(first, last):
        source_row = pointer_to(source.corner, row * source.row_stride)
        target_row = pointer_to(target.corner, row * target.row_stride)
        if has_scales or accumulate:
            _scale_row(
                source_row, target_row, start, stop, row_scales[row] if has_scales else np.float32(1), accumulate
            )
        else:
            _copy_row(source_row, target_row, start, stop)


@Kernel
def _row_norms(part: int, parts: int, matrix: Floats, rows: int, width: int, out: Floats) -> None:
    first, last = part_range(rows, part, parts)
    for row in range(first, last):
        out[row] = math.sqrt(squared_norm(pointer_to(matrix, row * width), width))


@Kernel
def _log_sums(part: int, parts: int, logits: Floats, rows: int, width: int, bias: Floats, out: Floats) -> None:
    first, last = part_range(rows, part, parts)
    for row in range(first, last):
        row_logits = pointer_to(logits, row * width)
        peaks = splat(-np.inf)
        for j in range(0, width, LANES):
            peaks = maximum(peaks, load(row_logits, j) + load(bias, j))
        peak = lane_max(peaks)
        total = 0.0
        for block in range(0, width, _TERMS_PER_BLOCK):
            terms = splat(0.0)
            for j in range(block, min(block + _TERMS_PER_BLOCK, width), LANES):
                terms += exp(load(row_logits, j) + load(bias, j) - peak)
            total += lane_sum(terms)
        out[row] = peak + math.log(total)


@inlined
def _log_normaliser(log_sums: Floats, count: int, stride: int) -> float:
    """Return ln Σ exp of `count` numbers that lie `stride` apart."""
    peak = log_sums[0]
    for index in range(1, count):
        peak = max(peak, log_sums[index * stride])
    total = 0.0
    for index in range(count):
        total += math.exp(log_sums[index * stride] - peak)
    return peak + math.log(total)


@Kernel
def _softmax_loss(
    part: int, parts: int, logits: Floats, rows: int, width: int, bias: Floats, log_sums: Floats, sum_count: int,
    targets: Ints, losses: Floats, gradient: int,
) -> None:  # fmt: skip
    first, last = part_range(rows, part, parts)
    for row in range(first, last):
        row_logits = pointer_to(logits, row * width)
        target = targets[row]
        normaliser = _log_normaliser(pointer_to(log_sums, row), sum_count, rows)
        losses[row] = normaliser - (row_logits[target] + bias[target]) if target >= 0 else 0.0
        if gradient:
            weight = splat(0.0 if target == -1 else 1.0)
            for j in range(0, width, LANES):
                store(row_logits, j, exp(load(row_logits, j) + load(bias, j) - normaliser) * weight)
            if target >= 0:
                row_logits[target] -= 1.0


def _block(matrix: np.ndarray) -> _Block:
    if matrix.itemsize != 4 or matrix.strides[1] != 4:
        raise TypeError("exchange.copy takes 32-bit numbers, which lie side by side within a row")
    return _Block(matrix[0].view(np.float32), matrix.strides[0] // 4)


def copy_unless(
    cancelled: Int64s, source: Floats, target: Floats, row_scales: Floats = None, accumulate: bool = False
) -> None:
    """Do `copy`, unless cancelled[0] is set by the time that the kernel runs. A plain copy also takes int32."""
    if source.shape != target.shape:
        raise ValueError(f"exchange.copy needs matrices of one shape, and these are {source.shape} and {target.shape}")
    rows, width = source.shape
    if source.size:
        launch = _copy.configured(cost=lambda: Cost((3 if accumulate else 2) * source.nbytes))
        launch(_block(source), _block(target), rows, width, row_scales, accumulate, cancelled)


def copy(source: Floats, target: Floats, row_scales: Floats = None, accumulate: bool = False) -> None:
    copy_unless(None, source, target, row_scales, accumulate)


def row_norms(matrix: Floats, out: Floats) -> None:
    rows, width = matrix.shape
    _row_norms(matrix, rows, width, out)


def log_sums(logits: Floats, bias: Floats, out: Floats) -> None:
    rows, width = logits.shape
    _log_sums(logits, rows, width, bias, out)


def softmax_loss(logits: Floats, bias: Floats, log_sums: Floats, targets: Ints, losses: Floats, gradient: bool) -> None:
    rows, width = logits.shape
    _softmax_loss(logits, rows, width, bias, log_sums, len(log_sums), targets, losses, gradient)
