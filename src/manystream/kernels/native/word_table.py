"""Find the words in lines of bytes, and look them up in a hash table.

Word i is letters[bounds[i] : bounds[i + 1]]. Each slot of the table holds a word's id, or a negative number if it is
free. The number of slots is a power of two, and `mask` is one less.
"""

from manystream.kernels import Bytes, Int64s, Ints
from manystream.kernels.native.compiler import inlined

_TAB = ord("\t")
_NEWLINE = ord("\n")
_RETURN = ord("\r")
_SPACE = ord(" ")
_FNV_PRIME = 16777619


@inlined
def _is_blank(byte: int) -> bool:
    """Return whether a byte is ASCII white space other than a newline."""
    return byte == _SPACE or (_TAB <= byte <= _RETURN and byte != _NEWLINE)


@inlined
def next_field(text: Bytes, start: int) -> tuple[int, int]:
    """Return the start and end of the next field, which is empty at the end of the line. A newline must follow."""
    while _is_blank(text[start]):
        start += 1
    end = start
    while text[end] > _SPACE or not (text[end] == _NEWLINE or _is_blank(text[end])):
        end += 1
    return start, end


@inlined
def find_slot(word: Bytes, length: int, letters: Bytes, bounds: Int64s, slots: Ints, mask: int) -> int:
    """Return the slot that holds the word's id, or else the free slot in which it belongs."""
    hashed = 0
    for i in range(length):
        hashed = ((hashed ^ word[i]) * _FNV_PRIME) & 0xFFFFFFFF
    slot = (hashed ^ (hashed >> 15)) & mask
    while slots[slot] >= 0:
        word_id = slots[slot]
        start = bounds[word_id]
        if bounds[word_id + 1] - start == length:
            matched = 0
            while matched < length and letters[start + matched] == word[matched]:
                matched += 1
            if matched == length:
                break
        slot = (slot + 1) & mask
    return slot
