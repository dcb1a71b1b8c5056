"""A hash table of words. A word of up to 7 bytes is its own key, so most look-ups compare no letters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from manystream.kernels import LANES, Bytes, Int64s, Ints
from manystream.kernels.native.bits import first_blank, load_int64, shift_right
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.vocabulary import NO_ID, Tokens

PADDING = b"\n" * LANES  # follows every text, because kernels read 16 bytes at a time

_NEWLINE = ord("\n")
_MULTIPLIER = 0x5851F42D4C957F2D
_LONG_WORD = -(2**63)  # this bit is set in the key of a word of 8 bytes or more


class Words(NamedTuple):
    """The table as kernels read it."""

    slots: Int64s  # pairs: a key or 0, and the word's id · 2³² + its index in the list
    mask: int  # the number of slots less one
    letters: Bytes  # the words, each followed by a line break
    starts: Int64s  # of the words in `letters`, and then the end


@inlined
def word_length(text: Bytes, start: int) -> int:
    """Return the number of bytes from text[start] to the next white space."""
    length = first_blank(text, start)
    stretch = length
    while stretch == LANES:
        stretch = first_blank(text, start + length)
        length += stretch
    return length


@inlined
def _key(text: Bytes, start: int, length: int) -> int:
    if length < 8:
        return load_int64(text, start) & ((1 << 8 * length) - 1) | length << 56
    key = load_int64(text, start + length - 8) + length
    for offset in range(0, length - 8, 8):
        key = key * _MULTIPLIER
        key = key ^ shift_right(key, 29) ^ load_int64(text, start + offset)
    return key | _LONG_WORD


@inlined
def _is_spelt(words: Words, index: int, text: Bytes, start: int, length: int) -> bool:
    """Return whether word `index` has these 8 or more bytes."""
    first = words.starts[index]
    if words.starts[index + 1] - first != length + 1:
        return False
    difference = load_int64(words.letters, first + length - 8) ^ load_int64(text, start + length - 8)
    for offset in range(0, length - 8, 8):
        difference |= load_int64(words.letters, first + offset) ^ load_int64(text, start + offset)
    return difference == 0


@inlined
def _find_slot(words: Words, key: int, text: Bytes, start: int, length: int) -> int:
    """Return the slot that holds the word, or the free one where it would go."""
    slot = shift_right((key ^ shift_right(key, 32)) * _MULTIPLIER, 32) & words.mask
    while words.slots[2 * slot] != 0:
        is_match = words.slots[2 * slot] == key
        if is_match and (length < 8 or _is_spelt(words, words.slots[2 * slot + 1] & 0xFFFFFFFF, text, start, length)):
            break
        slot = (slot + 1) & words.mask
    return slot


@inlined
def find_word(words: Words, text: Bytes, start: int, length: int) -> int:
    """Return the id of the word at text[start], or NO_ID."""
    slot = _find_slot(words, _key(text, start, length), text, start, length)
    return words.slots[2 * slot + 1] >> 32 if words.slots[2 * slot] else NO_ID


@Kernel
def _insert(part: int, parts: int, words: Words, ids: Ints, count: int) -> None:
    for index in range(count):
        start = words.starts[index]
        length = words.starts[index + 1] - start - 1
        if length:
            key = _key(words.letters, start, length)
            slot = _find_slot(words, key, words.letters, start, length)
            words.slots[2 * slot] = key
            words.slots[2 * slot + 1] = np.int64(ids[index]) << 32 | index


class Outputs(NamedTuple):
    """Buffers for `look_up_lines`. A text of n bytes has at most n tokens, and n / 2 words."""

    ids: Ints
    unknown: Int64s
    counts: Int64s  # of the tokens, and of the unknown words


@Kernel
def look_up_lines(part: int, parts: int, text: Bytes, size: int, line_end_id: int, words: Words, out: Outputs) -> None:
    """Fill `out` for `size` bytes of whole words, which `PADDING` follows."""
    position = 0
    tokens = 0
    unknown = 0
    while position < size:
        length = word_length(text, position)
        if length:
            word = find_word(words, text, position, length)
            out.ids[tokens] = word
            if word == NO_ID:
                out.unknown[3 * unknown] = tokens
                out.unknown[3 * unknown + 1] = position
                out.unknown[3 * unknown + 2] = position + length
                unknown += 1
            tokens += 1
        position += length
        out.ids[tokens] = line_end_id  # it counts only at a line break, which saves a branch
        tokens += text[position] == _NEWLINE
        position += 1
    out.counts[0] = tokens
    out.counts[1] = unknown


def outputs_for(size: int) -> Outputs:
    """Return buffers for a text of `size` bytes. Only the pages that are written take memory."""
    return Outputs(np.empty(size + 1, np.int32), np.empty((size // 2 + 1, 3), np.int64), np.zeros(2, np.int64))


class WordTable:
    """Gives `words[i]` the id `ids[i]`. Of a word that is listed twice, the last id counts."""

    def __init__(self, words: Sequence[bytes], ids: np.ndarray) -> None:
        lengths = np.fromiter(map(len, words), np.int64, len(words))
        letters = np.frombuffer(b"\n".join(words) + PADDING, np.uint8)
        slots = 2 << len(words).bit_length()
        self.words = Words(np.zeros(2 * slots, np.int64), slots - 1, letters, np.append(0, (lengths + 1).cumsum()))
        _insert(self.words, np.ascontiguousarray(ids, np.int32), len(words))

    def look_up(self, text: bytes, line_end_id: int) -> Tokens:
        """Return the ids of a text that ends in white space, with `line_end_id` for each line break."""
        size = len(text)
        out = outputs_for(size)
        look_up_lines(np.frombuffer(text + PADDING, np.uint8), size, line_end_id, self.words, out)
        tokens, unknown = out.counts.tolist()
        return Tokens(out.ids[:tokens], out.unknown[:unknown])
