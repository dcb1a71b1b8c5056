"""Keys and values are kept as the packed operands of matrix products, so a head's attention is two runs of tiles."""

import math
from typing import NamedTuple

import numpy as np

from manystream.kernels import LANES, Array, Floats, Ints, padded
from manystream.kernels.matmul.cpu import Packed, narrow_row, pack_into
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch, empty
from manystream.kernels.native.tiles import FORMATS, FP32, TILE_PANELS, multiply_tile, tile_height
from manystream.kernels.native.vector import (
    exp,
    inlined,
    lane_max,
    lane_sum,
    load,
    maximum,
    minimum,
    not_inlined,
    part_range,
    pointer_to,
    sigmoid,
    splat,
    store,
)
from manystream.kernels.rows.cpu import take
from manystream.kernels.transformer import NORM_EPSILON

_QUERIES_AT_ONCE = 16  # their scores stay in the nearest large cache
_ROWS_A_PIECE = 32
_ABSENT = -1e30


class Memory(NamedTuple):
    keys: Packed  # [sequence, head × padded length / 16, words of a head, 16]
    values: Packed  # [sequence, width / 16, words of the length, 16]
    by_head: np.ndarray  # the order in which the keys' runs of one head's width are packed
    length: int
    heads: int


@Kernel
def _add_and_normalize(
    part: int, parts: int, rows: int, width: int, stream: Floats, update: Floats, bias: Floats, gain: Floats,
    shift: Floats, out: Floats,
) -> None:  # fmt: skip
    first, last = part_range(rows, part, parts)
    for row in range(first * width, last * width, width):
        sums = squares = splat(0.0)
        for j in range(0, width, LANES):
            value = load(stream, row + j) + load(update, row + j) + load(bias, j)
            store(stream, row + j, value)
            sums += value
        mean = splat(lane_sum(sums) / width)
        for j in range(0, width, LANES):
            centred = load(stream, row + j) - mean
            squares += centred * centred
        inverse = splat(1 / math.sqrt(lane_sum(squares) / width + NORM_EPSILON))
        for j in range(0, width, LANES):
            store(out, row + j, (load(stream, row + j) - mean) * inverse * load(gain, j) + load(shift, j))


@Kernel
def _gelu(part: int, parts: int, rows: int, width: int, values: Floats, bias: Floats) -> None:
    """x · Φ(x), with Φ(x) ≈ σ(x · (a + bx² + cx⁴)). The result is within 3e-5."""
    first, last = part_range(rows, part, parts)
    for row in range(first * width, last * width, width):
        for j in range(0, width, LANES):
            x = load(values, row + j) + load(bias, j)
            square = minimum(50.0, x * x)
            store(values, row + j, x * sigmoid(x * (1.595016 + square * (0.0740113 - square * 0.000703034))))


@inlined
def _softmax(scores: Floats, length: int) -> None:
    """There must be room up to the next multiple of 16."""
    stop = (length + LANES - 1) & -LANES
    for j in range(length, stop):
        scores[j] = _ABSENT
    peaks = load(scores, 0)
    for j in range(LANES, stop, LANES):
        peaks = maximum(peaks, load(scores, j))
    peak, sums = splat(lane_max(peaks)), splat(0.0)
    for j in range(0, stop, LANES):
        value = exp(load(scores, j) - peak)
        store(scores, j, value)
        sums += value
    inverse = splat(1.0 / lane_sum(sums))
    for j in range(0, stop, LANES):
        store(scores, j, load(scores, j) * inverse)


@not_inlined
def _multiply_rows(
    form: int, left: Floats, rows: int, left_width: int, right: Floats, right_scales: Floats, depth: int, width: int,
    out: Floats, out_stride: int, room: Floats,
) -> None:  # fmt: skip
    """out = left · right, for a few rows. `room` takes their scales and their 16-bit form."""
    stride = left_width
    if form != FP32:
        narrowed, stride = pointer_to(room, _QUERIES_AT_ONCE), left_width >> 1
        for i in range(rows):
            room[i] = narrow_row(form, pointer_to(left, i * left_width), left_width, pointer_to(narrowed, i * stride))
        left = narrowed
    for column in range(0, width, TILE_PANELS * LANES):
        panels, done = min(TILE_PANELS, (width - column) // LANES), 0
        while done < rows:
            height = tile_height(form, rows - done)
            multiply_tile(
                (form, height, panels),
                (
                    pointer_to(left, done * stride), stride, 1, pointer_to(room, done),
                    pointer_to(right, column * depth), depth, pointer_to(right_scales, column), depth,
                    pointer_to(out, done * out_stride + column), out_stride, 0,
                ),
            )  # fmt: skip
            done += height


@Kernel
def _attend(
    part: int, parts: int, form: int, queries: Floats, bias: Floats, keys: Floats, key_scales: Floats, values: Floats,
    value_scales: Floats, bounds: Ints, sequences: int, length: int, heads: int, head_width: int, out: Floats,
    scores: Floats,
) -> None:  # fmt: skip
    width, columns = heads * head_width, (length + LANES - 1) & -LANES
    key_depth, value_depth = (head_width, length) if form == FP32 else (head_width >> 1, (length + 1) >> 1)
    own = pointer_to(scores, _QUERIES_AT_ONCE * columns)
    room = pointer_to(own, _QUERIES_AT_ONCE * head_width)
    first, last = part_range(heads, part, parts)
    for sequence in range(sequences):
        for head in range(first, last):
            key_column, value_column = (sequence * heads + head) * columns, sequence * width + head * head_width
            for top in range(bounds[sequence], bounds[sequence + 1], _QUERIES_AT_ONCE):
                rows, corner = min(_QUERIES_AT_ONCE, bounds[sequence + 1] - top), top * width + head * head_width
                for i in range(rows):
                    for j in range(0, head_width, LANES):
                        query = load(queries, corner + i * width + j) + load(bias, head * head_width + j)
                        store(own, i * head_width + j, query)
                _multiply_rows(
                    form, own, rows, head_width, pointer_to(keys, key_column * key_depth), pointer_to(key_scales, key_column),
                    key_depth, columns, scores, columns, room,
                )  # fmt: skip
                for i in range(rows):
                    _softmax(pointer_to(scores, i * columns), length)
                _multiply_rows(
                    form, scores, rows, columns, pointer_to(values, value_column * value_depth),
                    pointer_to(value_scales, value_column), value_depth, head_width, pointer_to(out, corner), width, room,
                )  # fmt: skip


@Kernel
def _attend_to_past(
    part: int, parts: int, queries: Floats, bias: Floats, cache: Floats, ancestry: Ints, rows: int, longest: int,
    heads: int, head_width: int, out: Floats, scores: Floats,
) -> None:  # fmt: skip
    width = heads * head_width
    first, last = part_range(heads, part, parts)
    for start in range(first * head_width, last * head_width, head_width):
        for row in range(rows):
            slots, length = pointer_to(ancestry, row * longest), 0
            while length < longest and slots[length] >= 0:
                key, sums = pointer_to(cache, slots[length] * 2 * width), splat(0.0)
                for j in range(start, start + head_width, LANES):
                    sums += (load(queries, row * width + j) + load(bias, j)) * load(key, j)
                scores[length] = lane_sum(sums)
                length += 1
            _softmax(scores, length)
            for j in range(start, start + head_width, LANES):
                sums = splat(0.0)
                for past in range(length):
                    sums += load(cache, (slots[past] * 2 + 1) * width + j) * scores[past]
                store(out, row * width + j, sums)


@inlined
def _insert_in_order(ids: Ints, scores: Floats, count: int, token: int, score: float) -> None:
    place = count - 1
    while place > 0 and scores[place - 1] < score:
        ids[place], scores[place] = ids[place - 1], scores[place - 1]
        place -= 1
    ids[place], scores[place] = token, score


@Kernel
def _best_tokens(
    part: int, parts: int, logits: Floats, bias: Floats, wanted: Ints, rows: int, width: int, count: int, ids: Ints,
    scores: Floats,
) -> None:  # fmt: skip
    first, last = part_range(rows, part, parts)
    for row in range(first, last):
        own = pointer_to(logits, row * width)
        best_ids, best = pointer_to(ids, row * (count + 1)), pointer_to(scores, row * (count + 1))
        for place in range(count):
            best_ids[place], best[place] = 0, _ABSENT
        for block in range(0, width, LANES):
            if lane_max(load(own, block) + load(bias, block)) > best[count - 1]:
                for token in range(block, block + LANES):
                    if own[token] + bias[token] > best[count - 1]:
                        _insert_in_order(best_ids, best, count, token, own[token] + bias[token])
        best_ids[count], best[count] = wanted[row], own[wanted[row]] + bias[wanted[row]]
        peak, sums = splat(best[0]), splat(0.0)
        for block in range(0, width, LANES):
            sums += exp(load(own, block) + load(bias, block) - peak)
        normaliser = best[0] + math.log(lane_sum(sums))
        for place in range(count + 1):
            best[place] -= normaliser


def add_and_normalize(stream: Array, update: Array, bias: Array, gain: Array, shift: Array, out: Array) -> None:
    _add_and_normalize.configured(pieces=len(stream) // _ROWS_A_PIECE)(
        *stream.shape, stream, update, bias, gain, shift, out
    )


def gelu(values: Array, bias: Array) -> None:
    _gelu.configured(pieces=len(values) // _ROWS_A_PIECE)(*values.shape, values, bias)


def new_memory(sequences: int, length: int, width: int, heads: int, precision: str, like: Array) -> Memory:
    form, columns = FORMATS[precision], padded(length)

    def room(width: int, depth: int) -> Packed:
        words = depth if form == FP32 else (depth + 1) // 2
        return Packed(empty((sequences, width // LANES, words, LANES)), empty((sequences, width)), form)

    by_head = np.full((heads, columns), -1, np.int32)
    by_head[:, :length] = np.arange(length * heads).reshape(length, heads).T
    return Memory(room(heads * columns, width // heads), room(width, length), by_head.ravel(), length, heads)


def _of_sequence(packed: Packed, sequence: int) -> Packed:
    return Packed(packed.panels[sequence], packed.scales[sequence], packed.form)


def remember(memory: Memory, sequence: int, keys: Array, values: Array, spare: Array) -> None:
    head_width = keys.shape[1] // memory.heads
    by_head = spare.reshape(-1, head_width)[: len(memory.by_head)]
    take(keys.reshape(-1, head_width), memory.by_head, by_head)
    pack_into(by_head, _of_sequence(memory.keys, sequence), transpose=True)
    pack_into(values, _of_sequence(memory.values, sequence))


def attend(queries: Array, bias: Array, memory: Memory, bounds: np.ndarray, out: Array) -> None:
    (keys, values, _, length, heads), head_width = memory, queries.shape[1] // memory.heads
    _attend.configured(pieces=heads)(
        keys.form,
        queries,
        bias,
        keys.panels,
        keys.scales,
        values.panels,
        values.scales,
        bounds.astype(np.int32),
        len(bounds) - 1,
        length,
        heads,
        head_width,
        out,
        Scratch(2 * _QUERIES_AT_ONCE * (padded(length) + head_width)),
    )


def attend_to_past(queries: Array, bias: Array, cache: Array, ancestry: Array, heads: int, out: Array) -> None:
    room = Scratch(padded(ancestry.shape[1]))
    _attend_to_past(queries, bias, cache, ancestry, *ancestry.shape, heads, queries.shape[1] // heads, out, room)


def best_tokens(logits: Array, bias: Array, wanted: Array, ids: Array, scores: Array) -> None:
    _best_tokens(logits, bias, wanted, *logits.shape, ids.shape[1] - 1, ids, scores)
