"""Score a few sentences, or one word, in a single call of compiled code with no arrays to set up."""

import ctypes
from collections.abc import Mapping

import numpy as np

from manystream.kernels import Bytes, Doubles, Ints
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.records import fill, layout, reader_of
from manystream.kernels.native.vector import address_of, bytes_at, int64s_at, ints_at
from manystream.kernels.ngram.cpu import MAX_ORDER, LookUp, read_ngram, read_word
from manystream.kernels.ngram.records import table_at
from manystream.kernels.vocabulary import NO_ID
from manystream.kernels.vocabulary.cpu import PADDING, Words, WordTable, find_word, word_length

_NEWLINE = ord("\n")
_CONTEXT_DOUBLES = MAX_ORDER // 2  # a context lies at the start of each result buffer, so threads share nothing
_RESULTS = _CONTEXT_DOUBLES + 1  # the index of the first result, after one more number

_READER = layout(int64="table slots mask letters starts unknown_id end_id of_characters")
_reader_at = reader_of(_READER)


@Kernel
def _score_lines(part: int, parts: int, address: int, text: Bytes, size: int, start: Ints, out: Doubles) -> None:
    """`out` starts as zeros. It gets the number of unknown words, and then each line's score and its number of them."""
    reader = _reader_at(address, 0)
    table = table_at(reader.table, 0)
    words = Words(int64s_at(reader.slots), reader.mask, bytes_at(reader.letters), int64s_at(reader.starts))
    context = ints_at(address_of(out))
    before = start
    result = _RESULTS
    position = 0
    while position < size:
        length = word_length(text, position)
        if length and reader.of_characters:  # UTF-8's first byte gives a character's length
            length = 1 + (text[position] >= 0xC0) + (text[position] >= 0xE0) + (text[position] >= 0xF0)
        if length:
            word = find_word(words, text, position, length)
            if word == NO_ID:
                word = reader.unknown_id
                out[_CONTEXT_DOUBLES] += 1
                out[result + 1] += 1
            out[result] += read_word(table, before, word, context)
            before = context
        elif text[position] == _NEWLINE:
            out[result] += read_word(table, before, reader.end_id, context)
            before = start
            result += 2
        position += max(length, 1)


@Kernel
def _read_one(part: int, parts: int, address: int, context: Ints, word: int, out: Doubles) -> None:
    score, length = read_ngram(table_at(address, 0), context, word, ints_at(address_of(out)))
    out[_CONTEXT_DOUBLES] = length
    out[_RESULTS] = score


_OneResult = ctypes.c_double * (_RESULTS + 2)


class ShortCalls:
    """Short queries of one table. A context is given as the bytes of its integers. A word outside `ids` is unknown.

    With `of_characters`, each character is a word, and the text must be valid UTF-8.
    """

    def __init__(
        self, look_up: LookUp, ids: Mapping[bytes, int], unknown_id: int, end_id: int, of_characters: bool = False
    ) -> None:
        self._look_up = look_up
        self._words = WordTable(list(ids), np.fromiter(ids.values(), np.int32, len(ids))).words
        self._record = np.zeros(1, _READER)
        fill(self._record, **self._words._asdict(), table=look_up.address, unknown_id=unknown_id, end_id=end_id)
        fill(self._record, of_characters=of_characters)
        self._address = self._record.ctypes.data
        self._score_lines = _score_lines.entry

    def lines(self, text: bytes, count: int, start: bytes) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the score of each line, end mark included, and its number of unknown words if any line has one.

        The text must have exactly `count` line breaks, and end in one.
        """
        out = (ctypes.c_double * (_RESULTS + 2 * count))()
        self._score_lines(0, 1, self._address, text + PADDING, len(text), start, out)
        results = np.frombuffer(out)  # type: ignore[call-overload]
        return results[_RESULTS::2].copy(), results[_RESULTS + 1 :: 2] if out[_CONTEXT_DOUBLES] else None

    def words(self, text: bytes, start: bytes, with_end: bool) -> float:
        """Return the score of some words, which any white space may separate."""
        text = text.replace(b"\n", b" ") + (b"\n" if with_end else b" ")
        out = _OneResult()
        self._score_lines(0, 1, self._address, text + PADDING, len(text), start, out)
        return out[_RESULTS]

    def word(self, context: bytes, word: int) -> tuple[float, int, bytes]:
        """Return a word's score, the length of the n-gram that gave it, and the context after it."""
        out = _OneResult()
        _read_one.entry(0, 1, self._look_up.address, context, word, out)
        return out[_RESULTS], int(out[_CONTEXT_DOUBLES]), bytes(out)[: len(context)]
