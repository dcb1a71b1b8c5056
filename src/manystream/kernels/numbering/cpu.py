"""Number words in one pass over the text, with a hash table of the distinct words."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from manystream.kernels import Bytes, Int64s, Ints
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import pointer_to
from manystream.kernels.native.word_table import find_slot, next_field


class _WordTable(NamedTuple):
    """The distinct words. Word i is letters[bounds[i] : bounds[i + 1]]."""

    letters: Bytes
    bounds: Int64s
    slots: Ints  # a hash table of word indices, with −1 in its free slots
    mask: int  # the number of slots, which is a power of two, minus 1


@Kernel
def _number(part: int, parts: int, text: Bytes, size: int, table: _WordTable, numbers: Ints, totals: Int64s) -> None:
    """Fill `table` and `numbers`, and put the counts of distinct words and of tokens in `totals`."""
    position = 0
    word_count = 0
    token_count = 0
    while position < size:
        start, position = next_field(text, position)
        length = position - start
        if length == 0:  # the end of a line
            numbers[token_count] = 0
            position += 1
        else:
            slot = find_slot(pointer_to(text, start), length, table.letters, table.bounds, table.slots, table.mask)
            if table.slots[slot] < 0:
                offset = table.bounds[word_count]
                for i in range(length):
                    table.letters[offset + i] = text[start + i]
                table.bounds[word_count + 1] = offset + length
                table.slots[slot] = word_count
                word_count += 1
            numbers[token_count] = table.slots[slot] + 1
        token_count += 1
    totals[0] = word_count
    totals[1] = token_count


def number(text: bytes) -> tuple[list[bytes], np.ndarray]:
    """Return the distinct words in order of first use, and for each token 1 + its word's index, or 0 for a line end."""
    size = text.rfind(b"\n") + 1  # the kernel stops only at the end of a line
    slot_count = 1 << size.bit_length()
    table = _WordTable(
        letters=np.empty(size, np.uint8),
        bounds=np.zeros(size // 2 + 1, np.int64),  # a word takes at least two bytes, with the space after it
        slots=np.full(slot_count, -1, np.int32),
        mask=slot_count - 1,
    )
    numbers = np.empty(size, np.int32)
    totals = np.zeros(2, np.int64)
    _number(np.frombuffer(text, np.uint8), size, table, numbers, totals)

    word_count, token_count = totals.tolist()
    bounds = table.bounds[: word_count + 1].tolist()
    letters = table.letters[: bounds[-1]].tobytes()
    return [letters[start:end] for start, end in pairwise(bounds)], numbers[:token_count]
