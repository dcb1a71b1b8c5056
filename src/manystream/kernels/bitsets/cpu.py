"""512 baskets to an instruction. Long rows go in tiles, so that each is read from memory once for all candidates."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from manystream.kernels import Array, Doubles, Int64s, Ints
from manystream.kernels.bitsets import ROW_WORDS, Bitmaps, Candidates
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.vector import DOUBLE_VECTOR, binary, emit_call, inlined, load, pointer_to, store, unary

_TILE = 256  # words
_WORDS = ir.VectorType(ir.IntType(64), ROW_WORDS)


def _on_words(builder: Any, instruction: Any, *values: Any) -> Any:
    """Bits travel in vectors of doubles, which nothing here treats as numbers."""
    return builder.bitcast(instruction(*(builder.bitcast(value, _WORDS) for value in values)), values[0].type)


_both = binary(lambda builder, a, b: _on_words(builder, builder.and_, a, b))
_added = binary(lambda builder, a, b: _on_words(builder, builder.add, a, b))
_ones = unary(lambda b, value: _on_words(b, lambda words: emit_call(b, "llvm.ctpop.v8i64", _WORDS, words), value))


@intrinsic
def _total(typing: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_call(builder, "llvm.vector.reduce.add.v8i64", ir.IntType(64), builder.bitcast(values[0], _WORDS))

    return types.int64(DOUBLE_VECTOR), lower


@inlined
def _intersect(one: Doubles, other: Doubles, size: int, out: Doubles) -> None:
    for at in range(0, size, ROW_WORDS):
        store(out, at, _both(load(one, at), load(other, at)))


@inlined
def _parent_at(offsets: Int64s, parents: int, part: int, parts: int) -> int:
    """Where a part starts, when all have about as many candidates."""
    low, high, wanted = 0, parents, offsets[parents] * part // parts
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if offsets[middle] < wanted else (low, middle)
    return low


@Kernel
def _count(
    part: int, parts: int, words: Doubles, starts: Int64s, parents: int, k: int, rows: Ints, offsets: Int64s,
    longest: int, counts: Ints, room: Doubles,
) -> None:  # fmt: skip
    first, last = _parent_at(offsets, parents, part, parts), _parent_at(offsets, parents, part + 1, parts)
    for tile in range(0, longest, _TILE):
        bits, known_until = pointer_to(words, tile), first
        prefix = bits
        for parent in range(first, last):
            own, joined = pointer_to(rows, parent * k), offsets[parent + 1] - offsets[parent]
            size = min(_TILE, starts[own[0] + 1] - starts[own[0]] - tile)
            if not joined or size <= 0:
                continue
            shared = pointer_to(bits, starts[own[k - 1]])
            if k > 1:
                if parent >= known_until:  # the AND of all rows but the last serves this parent's siblings too
                    prefix, known_until = pointer_to(bits, starts[own[0]]), parent + joined
                    for place in range(1, k - 1):
                        _intersect(prefix, pointer_to(bits, starts[own[place]]), size, room)
                        prefix = room
                _intersect(prefix, shared, size, pointer_to(room, _TILE))
                shared = pointer_to(room, _TILE)
            out = pointer_to(counts, offsets[parent])
            for step in range(joined):
                if out[step] >= 0:
                    other = pointer_to(bits, starts[own[(step + 2) * k - 1]])
                    total = _ones(_both(load(shared, 0), load(other, 0)))
                    for at in range(ROW_WORDS, size, ROW_WORDS):
                        total = _added(total, _ones(_both(load(shared, at), load(other, at))))
                    out[step] += _total(total)


def count(bitmaps: Bitmaps, candidates: Candidates, counts: Array) -> None:
    (parents, offsets, longest), words = candidates, bitmaps.words.view(float)
    sizes = len(offsets) - 1, parents.shape[1]
    _count.configured(pieces=sizes[0] // 256)(
        words, bitmaps.starts, *sizes, parents, offsets, longest, counts, Scratch(4 * _TILE)
    )
