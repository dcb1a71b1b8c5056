"""Find words in lines of bytes, and look them up. Word i is letters[bounds[i] : bounds[i + 1]]."""

from manystream.kernels import Bytes, Int64s, Ints
from manystream.kernels.native.vector import inlined

_TAB, _NEWLINE, _RETURN, _SPACE = b"\t\n\r "


@inlined
def _is_blank(byte: int) -> bool:
    return byte == _SPACE or (_TAB <= byte <= _RETURN and byte != _NEWLINE)


@inlined
def next_field(text: Bytes, at: int) -> tuple[int, int]:
    """The start and end of the next field, which is empty at the end of the line."""
    while _is_blank(text[at]):
        at += 1
    end = at
    while text[end] > _SPACE or not (text[end] == _NEWLINE or _is_blank(text[end])):
        end += 1
    return at, end


@inlined
def find_slot(word: Bytes, length: int, letters: Bytes, bounds: Int64s, slots: Ints, mask: int) -> int:
    """Where the word's id is in the hash table, or the free place where it would go."""
    slot = 0
    for i in range(length):
        slot = (slot ^ word[i]) * 16777619 & 0xFFFFFFFF
    slot = (slot ^ slot >> 15) & mask
    while slots[slot] >= 0:
        start, same = bounds[slots[slot]], 0
        if bounds[slots[slot] + 1] - start == length:
            while same < length and letters[start + same] == word[same]:
                same += 1
            if same == length:
                break
        slot = (slot + 1) & mask
    return slot
