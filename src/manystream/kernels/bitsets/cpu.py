"""Counting candidates on a CPU, 512 baskets to an instruction.

Long bitmaps are cut into tiles, so that each tile is read from memory once for all the candidates. The bits travel in
vectors of float64, which nothing here treats as numbers.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from manystream.kernels import Array, Doubles, Int64s, Ints
from manystream.kernels.bitsets import ROW_WORDS, Bitmaps, Candidates
from manystream.kernels.native.compiler import inlined, intrinsic, types, vector_types
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.vector import binary, emit_call, load, pointer_to, store, unary
from manystream.kernels.sparse import starts_of
from manystream.runtime.trace import Cost

_TILE_WORDS = 256
_PARENTS_PER_PIECE = 256
_WORD_VECTOR = ir.VectorType(ir.IntType(64), ROW_WORDS)


def _emit_on_words(builder: ir.IRBuilder, instruction: Callable[..., ir.Value], *vectors: ir.Value) -> ir.Value:
    """Emit an integer instruction on vectors of float64."""
    words = [builder.bitcast(vector, _WORD_VECTOR) for vector in vectors]
    return builder.bitcast(instruction(*words), vectors[0].type)


def _emit_and(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return _emit_on_words(builder, builder.and_, left, right)


def _emit_add(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return _emit_on_words(builder, builder.add, left, right)


def _emit_population_count(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    return _emit_on_words(builder, lambda words: emit_call(builder, "llvm.ctpop.v8i64", _WORD_VECTOR, words), vector)


_bitwise_and = binary(_emit_and)
_add_words = binary(_emit_add)
_population_count = unary(_emit_population_count)


@intrinsic
def _sum_words(typing: Any, vector: Any) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        words = builder.bitcast(values[0], _WORD_VECTOR)
        return emit_call(builder, "llvm.vector.reduce.add.v8i64", ir.IntType(64), words)

    return types.int64(vector_types.DOUBLES), lower


@inlined
def _intersect(left: Doubles, right: Doubles, size: int, out: Doubles) -> None:
    for word in range(0, size, ROW_WORDS):
        store(out, word, _bitwise_and(load(left, word), load(right, word)))


@inlined
def _count_shared(left: Doubles, right: Doubles, size: int) -> int:
    """Return the number of bits that are set in both bitmaps."""
    totals = _population_count(_bitwise_and(load(left, 0), load(right, 0)))
    for word in range(ROW_WORDS, size, ROW_WORDS):
        totals = _add_words(totals, _population_count(_bitwise_and(load(left, word), load(right, word))))
    return _sum_words(totals)


@inlined
def _first_parent(offsets: Int64s, parent_count: int, part: int, parts: int) -> int:
    """Return the parent at which a part starts, so that all parts have about as many candidates."""
    first_candidate = offsets[parent_count] * part // parts
    low = 0
    high = parent_count
    while low < high:
        middle = (low + high) >> 1
        if offsets[middle] < first_candidate:
            low = middle + 1
        else:
            high = middle
    return low


@Kernel
def _count(
    part: int,
    parts: int,
    words: Doubles,
    starts: Int64s,
    parent_count: int,
    k: int,
    parents: Ints,
    offsets: Int64s,
    max_words: int,
    counts: Ints,
    scratch: Doubles,
) -> None:
    first = _first_parent(offsets, parent_count, part, parts)
    last = _first_parent(offsets, parent_count, part + 1, parts)
    prefix_buffer = scratch
    parent_buffer = pointer_to(scratch, _TILE_WORDS)
    for tile_start in range(0, max_words, _TILE_WORDS):
        tile = pointer_to(words, tile_start)
        # The AND of all a parent's bitmaps but the last serves its siblings too, up to the parent `prefix_end`.
        prefix_bits = tile
        prefix_end = first
        for parent in range(first, last):
            items = pointer_to(parents, parent * k)
            siblings = offsets[parent + 1] - offsets[parent]
            size = min(_TILE_WORDS, starts[items[0] + 1] - starts[items[0]] - tile_start)
            if siblings == 0 or size <= 0:
                continue
            parent_bits = pointer_to(tile, starts[items[k - 1]])
            if k > 1:
                if parent >= prefix_end:
                    prefix_bits = pointer_to(tile, starts[items[0]])
                    prefix_end = parent + siblings
                    for position in range(1, k - 1):
                        _intersect(prefix_bits, pointer_to(tile, starts[items[position]]), size, prefix_buffer)
                        prefix_bits = prefix_buffer
                _intersect(prefix_bits, parent_bits, size, parent_buffer)
                parent_bits = parent_buffer
            out = pointer_to(counts, offsets[parent])
            for sibling in range(siblings):
                if out[sibling] >= 0:
                    last_item = items[(sibling + 2) * k - 1]
                    out[sibling] += _count_shared(parent_bits, pointer_to(tile, starts[last_item]), size)


def _cost(bitmaps: Bitmaps, candidates: Candidates, counts: Array) -> Cost:
    """Return the cost of an AND, a population count and a sum, for each 32 bits of each candidate that is counted."""
    parents, offsets, _ = candidates
    row_words = np.diff(bitmaps.starts)
    counted_before = starts_of(counts >= 0)
    words_counted = np.diff(counted_before[offsets]) @ row_words[parents[: len(offsets) - 1, 0]]
    is_read = np.zeros(len(row_words), bool)
    is_read[parents] = True
    bytes_moved = 8 * row_words[is_read].sum() + parents.nbytes + offsets.nbytes + 2 * counts.nbytes
    return Cost(int(bytes_moved), 3 * 2 * int(words_counted), "integer")


def count(bitmaps: Bitmaps, candidates: Candidates, counts: Array) -> None:
    parents, offsets, max_words = candidates
    parent_count = len(offsets) - 1
    k = parents.shape[1]
    scratch = Scratch(4 * _TILE_WORDS)  # two tiles, counted in float32
    kernel = _count.configured(parent_count // _PARENTS_PER_PIECE, lambda: _cost(bitmaps, candidates, counts))
    kernel(bitmaps.words.view(float), bitmaps.starts, parent_count, k, parents, offsets, max_words, counts, scratch)
