"""The transformer's operations on the CPU.

Keys and values are kept as the packed operands of matrix products, so a head's attention is two runs of tiles.
"""

import math
from typing import NamedTuple

import numpy as np

from manystream.kernels import LANES, Array, Floats, Ints, padded
from manystream.kernels.matmul.cpu import Packed, as_left_operand, pack_into
from manystream.kernels.native.compiler import inlined, not_inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch, empty
from manystream.kernels.native.tiles import FP32, PRECISIONS, Destination, RightOperand, multiply_rows
from manystream.kernels.native.vector import (
    exp,
    lane_max,
    lane_sum,
    load,
    maximum,
    minimum,
    part_range,
    pointer_to,
    sigmoid,
    splat,
    store,
)
from manystream.kernels.rows.cpu import take
from manystream.kernels.transformer import NORM_EPSILON

_QUERIES_AT_ONCE = 16  # so that their scores stay in the nearest large cache
_ROWS_PER_PIECE = 32
_ABSENT = -1e30  # a score whose exponential is 0


class PackedCache(NamedTuple):
    """The CPU's key-value cache."""

    keys: Packed  # [sequence, head × padded length / 16, words of a head, 16]
    values: Packed  # [sequence, width / 16, words of the length, 16]
    key_order: np.ndarray  # takes the keys from [position, head] to [head, padded position]; −1 is padding
    length: int
    heads: int


class _CacheRecord(NamedTuple):
    """A `PackedCache` as a kernel takes it."""

    precision: int  # a value of `PRECISIONS`
    keys: Floats
    key_scales: Floats
    values: Floats
    value_scales: Floats
    length: int
    heads: int
    head_width: int


@Kernel
def _add_and_normalize(
    part: int, parts: int, rows: int, width: int, residual: Floats, update: Floats, bias: Floats, gain: Floats,
    shift: Floats, out: Floats,
) -> None:  # fmt: skip
    first, last = part_range(rows, part, parts)
    for start in range(first * width, last * width, width):
        sums = splat(0.0)
        for j in range(0, width, LANES):
            value = load(residual, start + j) + load(update, start + j) + load(bias, j)
            store(residual, start + j, value)
            sums += value
        mean = splat(lane_sum(sums) / width)
        squares = splat(0.0)
        for j in range(0, width, LANES):
            centred = load(residual, start + j) - mean
            squares += centred * centred
        inverse_deviation = splat(1 / math.sqrt(lane_sum(squares) / width + NORM_EPSILON))
        for j in range(0, width, LANES):
            normalized = (load(residual, start + j) - mean) * inverse_deviation
            store(out, start + j, normalized * load(gain, j) + load(shift, j))


@Kernel
def _gelu(part: int, parts: int, rows: int, width: int, values: Floats, bias: Floats) -> None:
    """Compute x · Φ(x), with Φ(x) ≈ σ(x · (a + bx² + cx⁴)). The result is within 3e-5."""
    first, last = part_range(rows, part, parts)
    for start in range(first * width, last * width, width):
        for j in range(0, width, LANES):
            x = load(values, start + j) + load(bias, j)
            square = minimum(50.0, x * x)  # beyond this the polynomial would turn down
            store(values, start + j, x * sigmoid(x * (1.595016 + square * (0.0740113 - square * 0.000703034))))


@inlined
def _round_up_to_lanes(length: int) -> int:
    return (length + LANES - 1) & -LANES


@inlined
def _softmax(scores: Floats, length: int) -> None:
    """Replace the scores by their softmax. The array must reach to the next multiple of 16."""
    stop = _round_up_to_lanes(length)
    for j in range(length, stop):
        scores[j] = _ABSENT
    peaks = load(scores, 0)
    for j in range(LANES, stop, LANES):
        peaks = maximum(peaks, load(scores, j))
    peak = splat(lane_max(peaks))
    sums = splat(0.0)
    for j in range(0, stop, LANES):
        value = exp(load(scores, j) - peak)
        store(scores, j, value)
        sums += value
    inverse = splat(1.0 / lane_sum(sums))
    for j in range(0, stop, LANES):
        store(scores, j, load(scores, j) * inverse)


@not_inlined
def _multiply_floats(
    precision: int, left: Floats, rows: int, left_width: int, right: RightOperand, width: int, out: Floats,
    out_stride: int, buffer: Floats,
) -> None:  # fmt: skip
    """Compute out = left · right for a few rows. `buffer` holds their scales, and then their 16-bit copy."""
    words = as_left_operand(precision, left, rows, left_width, buffer, pointer_to(buffer, _QUERIES_AT_ONCE))
    multiply_rows(precision, words, rows, right, 0, width, Destination(out, out_stride, 0))


@inlined
def _score_keys(
    cache: _CacheRecord, sequence: int, head: int, queries: Floats, rows: int, scores: Floats, buffer: Floats
) -> None:
    """Compute scores = queries · keysᵀ for one head. `scores` is [rows, padded length]."""
    padded_length = _round_up_to_lanes(cache.length)
    depth = cache.head_width if cache.precision == FP32 else cache.head_width >> 1
    column = (sequence * cache.heads + head) * padded_length
    keys = RightOperand(pointer_to(cache.keys, column * depth), pointer_to(cache.key_scales, column), depth)
    _multiply_floats(
        cache.precision, queries, rows, cache.head_width, keys, padded_length, scores, padded_length, buffer
    )


@inlined
def _mix_values(
    cache: _CacheRecord, sequence: int, head: int, weights: Floats, rows: int, out: Floats, buffer: Floats
) -> None:
    """Compute out = weights · values for one head. `out` points into a matrix that holds all the heads."""
    width = cache.heads * cache.head_width
    depth = cache.length if cache.precision == FP32 else (cache.length + 1) >> 1
    column = sequence * width + head * cache.head_width
    values = RightOperand(pointer_to(cache.values, column * depth), pointer_to(cache.value_scales, column), depth)
    padded_length = _round_up_to_lanes(cache.length)
    _multiply_floats(cache.precision, weights, rows, padded_length, values, cache.head_width, out, width, buffer)


@Kernel
def _attend(
    part: int, parts: int, queries: Floats, bias: Floats, cache: _CacheRecord, bounds: Ints, sequences: int,
    out: Floats, scratch: Floats,
) -> None:  # fmt: skip
    head_width = cache.head_width
    width = cache.heads * head_width
    padded_length = _round_up_to_lanes(cache.length)
    scores = scratch
    head_queries = pointer_to(scores, _QUERIES_AT_ONCE * padded_length)
    buffer = pointer_to(head_queries, _QUERIES_AT_ONCE * head_width)
    first, last = part_range(cache.heads, part, parts)
    for sequence in range(sequences):
        for head in range(first, last):
            for top in range(bounds[sequence], bounds[sequence + 1], _QUERIES_AT_ONCE):
                rows = min(_QUERIES_AT_ONCE, bounds[sequence + 1] - top)
                corner = top * width + head * head_width
                for i in range(rows):
                    for j in range(0, head_width, LANES):
                        query = load(queries, corner + i * width + j) + load(bias, head * head_width + j)
                        store(head_queries, i * head_width + j, query)
                _score_keys(cache, sequence, head, head_queries, rows, scores, buffer)
                for i in range(rows):
                    _softmax(pointer_to(scores, i * padded_length), cache.length)
                _mix_values(cache, sequence, head, scores, rows, pointer_to(out, corner), buffer)


@Kernel
def _attend_to_past(
    part: int, parts: int, queries: Floats, bias: Floats, cache: Floats, ancestry: Ints, rows: int, longest: int,
    heads: int, head_width: int, out: Floats, scores: Floats,
) -> None:  # fmt: skip
    width = heads * head_width
    first, last = part_range(heads, part, parts)
    for head_start in range(first * head_width, last * head_width, head_width):
        for row in range(rows):
            slots = pointer_to(ancestry, row * longest)
            length = 0
            while length < longest and slots[length] >= 0:
                key = pointer_to(cache, slots[length] * 2 * width)
                sums = splat(0.0)
                for j in range(head_start, head_start + head_width, LANES):
                    sums += (load(queries, row * width + j) + load(bias, j)) * load(key, j)
                scores[length] = lane_sum(sums)
                length += 1
            _softmax(scores, length)
            for j in range(head_start, head_start + head_width, LANES):
                sums = splat(0.0)
                for position in range(length):
                    sums += load(cache, (slots[position] * 2 + 1) * width + j) * scores[position]
                store(out, row * width + j, sums)


@inlined
def _insert_in_order(ids: Ints, scores: Floats, count: int, token: int, score: float) -> None:
    """Insert a token into a list of `count` that is sorted by falling score. The last one drops out."""
    index = count - 1
    while index > 0 and scores[index - 1] < score:
        ids[index] = ids[index - 1]
        scores[index] = scores[index - 1]
        index -= 1
    ids[index] = token
    scores[index] = score


@Kernel
def _best_tokens(
    part: int, parts: int, logits: Floats, bias: Floats, wanted: Ints, rows: int, width: int, count: int, ids: Ints,
    scores: Floats,
) -> None:  # fmt: skip
    first, last = part_range(rows, part, parts)
    for row in range(first, last):
        row_logits = pointer_to(logits, row * width)
        best_ids = pointer_to(ids, row * (count + 1))
        best_scores = pointer_to(scores, row * (count + 1))
        for rank in range(count):
            best_ids[rank] = 0
            best_scores[rank] = _ABSENT
        for block in range(0, width, LANES):
            if lane_max(load(row_logits, block) + load(bias, block)) > best_scores[count - 1]:
                for token in range(block, block + LANES):
                    score = row_logits[token] + bias[token]
                    if score > best_scores[count - 1]:
                        _insert_in_order(best_ids, best_scores, count, token, score)
        best_ids[count] = wanted[row]
        best_scores[count] = row_logits[wanted[row]] + bias[wanted[row]]

        peak = splat(best_scores[0])
        sums = splat(0.0)
        for block in range(0, width, LANES):
            sums += exp(load(row_logits, block) + load(bias, block) - peak)
        normaliser = best_scores[0] + math.log(lane_sum(sums))
        for rank in range(count + 1):
            best_scores[rank] -= normaliser


def add_and_normalize(residual: Array, update: Array, bias: Array, gain: Array, shift: Array, out: Array) -> None:
    rows, width = residual.shape
    _add_and_normalize.configured(pieces=rows // _ROWS_PER_PIECE)(rows, width, residual, update, bias, gain, shift, out)


def gelu(values: Array, bias: Array) -> None:
    rows, width = values.shape
    _gelu.configured(pieces=rows // _ROWS_PER_PIECE)(rows, width, values, bias)


def _empty_packed(sequences: int, depth: int, width: int, precision: int) -> Packed:
    """Return space for one packed matrix of [depth, width] for each sequence."""
    words = depth if precision == FP32 else (depth + 1) // 2
    return Packed(empty((sequences, width // LANES, words, LANES)), empty((sequences, width)), precision)


def new_kv_cache(sequences: int, length: int, width: int, heads: int, precision: str, like: Array) -> PackedCache:
    key_order = np.full((heads, padded(length)), -1, np.int32)
    key_order[:, :length] = np.arange(length * heads).reshape(length, heads).T
    keys = _empty_packed(sequences, width // heads, key_order.size, PRECISIONS[precision])
    values = _empty_packed(sequences, length, width, PRECISIONS[precision])
    return PackedCache(keys, values, key_order.ravel(), length, heads)


def _of_sequence(packed: Packed, sequence: int) -> Packed:
    return Packed(packed.panels[sequence], packed.scales[sequence], packed.precision)


def fill_kv_cache(cache: PackedCache, sequence: int, keys: Array, values: Array, buffer: Array) -> None:
    head_width = keys.shape[1] // cache.heads
    keys_by_head = buffer.reshape(-1, head_width)[: len(cache.key_order)]
    take(keys.reshape(-1, head_width), cache.key_order, keys_by_head)
    pack_into(keys_by_head, _of_sequence(cache.keys, sequence), transpose=True)
    pack_into(values, _of_sequence(cache.values, sequence))


def attend(queries: Array, bias: Array, cache: PackedCache, bounds: np.ndarray, out: Array) -> None:
    keys, values, _, length, heads = cache
    head_width = queries.shape[1] // heads
    record = _CacheRecord(
        keys.precision, keys.panels, keys.scales, values.panels, values.scales, length, heads, head_width
    )
    scratch = Scratch(2 * _QUERIES_AT_ONCE * (padded(length) + head_width))
    _attend.configured(pieces=heads)(queries, bias, record, bounds.astype(np.int32), len(bounds) - 1, out, scratch)


def attend_to_past(queries: Array, bias: Array, cache: Array, ancestry: Array, heads: int, out: Array) -> None:
    rows, longest = ancestry.shape
    head_width = queries.shape[1] // heads
    _attend_to_past(queries, bias, cache, ancestry, rows, longest, heads, head_width, out, Scratch(padded(longest)))


def best_tokens(logits: Array, bias: Array, wanted: Array, ids: Array, scores: Array) -> None:
    rows, width = logits.shape
    _best_tokens(logits, bias, wanted, rows, width, ids.shape[1] - 1, ids, scores)
