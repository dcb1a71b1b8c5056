"""The lines of an ARPA file, in compiled code. Any number of threads may convert blocks of lines at once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from manystream.kernels import Bytes, Floats, Int64s, Ints
from manystream.kernels.arpa import BAD_FIELDS, BAD_NUMBER, IMPOSSIBLE, NO_FAULT, UNLISTED_WORD, Entries, Parsed
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.vocabulary.cpu import PADDING, Words, WordTable, find_word, word_length

_TAB, _NEWLINE, _RETURN, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _E, _I, _N, _F = b"\t\n\r +-.0einf"
_LOWER_CASE = 32  # the bit that turns a capital into a small letter
_NUMBER_BYTES = 21  # a tab or line end, a sign, 12 digits, a point and 6 decimals
_DECIMALS = 6


class _Columns(NamedTuple):
    """`Entries` as kernels see them."""

    ids: Ints
    scores: Floats
    backoffs: Floats
    order: int


@inlined
def _next_field(text: Bytes, position: int) -> tuple[int, int]:
    """Return the start and the end of the next field, which is empty at the end of a line."""
    while text[position] == _SPACE or (_TAB <= text[position] <= _RETURN and text[position] != _NEWLINE):
        position += 1
    return position, position + word_length(text, position)


@inlined
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte < _ZERO + 10


@inlined
def _read_number(text: Bytes, position: int, end: int) -> float:
    """Return a field's value, or NaN unless the whole field is a decimal number or −inf."""
    sign = -1.0 if text[position] == _MINUS else 1.0
    position += text[position] == _MINUS or text[position] == _PLUS
    if sign < 0 and end - position >= 3 and text[position] | _LOWER_CASE == _I:
        is_infinity = text[position + 1] | _LOWER_CASE == _N and text[position + 2] | _LOWER_CASE == _F
        return IMPOSSIBLE if is_infinity else math.nan
    value = 0.0
    divisor = 1.0
    first = position
    while _is_digit(text[position]):
        value = 10 * value + (text[position] - _ZERO)
        position += 1
    if text[position] == _POINT:
        first += 1
        position += 1
        while _is_digit(text[position]):
            value = 10 * value + (text[position] - _ZERO)
            divisor *= 10
            position += 1
    has_digits = position > first
    if position + 1 < end and text[position] | _LOWER_CASE == _E:
        direction = -1.0 if text[position + 1] == _MINUS else 1.0
        has_sign = position + 2 < end and (text[position + 1] == _MINUS or text[position + 1] == _PLUS)
        position += 2 if has_sign else 1
        power = 0.0
        while _is_digit(text[position]):
            power = 10 * power + (text[position] - _ZERO)
            position += 1
        value *= 10.0 ** (direction * power)
    value /= divisor
    return sign * value if has_digits and position == end and value < 1e38 else math.nan


@Kernel
def _parse(part: int, parts: int, text: Bytes, size: int, words: Words, out: _Columns, result: Int64s) -> None:
    """`result` gets the offset at which parsing stopped, the number of entries, and the fault."""
    line_start = 0
    count = 0
    fault = NO_FAULT
    while line_start < size:
        start, end = _next_field(text, line_start)
        if start < end:
            out.scores[count] = _read_number(text, start, end)
            for column in range(out.order):
                start, end = _next_field(text, end)
                word = find_word(words, text, start, end - start)
                if word < 0:
                    fault = UNLISTED_WORD if start < end else BAD_FIELDS
                    break
                out.ids[count * out.order + column] = word
            if fault != NO_FAULT:
                break
            start, end = _next_field(text, end)
            out.backoffs[count] = _read_number(text, start, end) if start < end else 0.0
            start, end = _next_field(text, end)
            if start < end or not out.scores[count] <= 0 or math.isnan(out.backoffs[count]):
                fault = BAD_FIELDS if start < end else BAD_NUMBER
                break
            count += 1
        line_start = end + 1
    result[0] = line_start
    result[1] = count
    result[2] = fault


@inlined
def _write_number(out: Bytes, position: int, value: float) -> int:
    """Write a number with six decimals, and return the position after it."""
    if value < 0:
        out[position] = _MINUS
        position += 1
    digits = np.uint64(np.rint(min(abs(np.float64(value)), 9e11) * 10**_DECIMALS))
    length = _DECIMALS + 2
    tens = digits // np.uint64(10 ** (_DECIMALS + 1))
    while tens:
        tens //= np.uint64(10)
        length += 1
    for offset in range(length - 1, -1, -1):
        if offset == length - 1 - _DECIMALS:
            out[position + offset] = _POINT
        else:
            out[position + offset] = np.uint64(_ZERO) + digits % np.uint64(10)
            digits //= np.uint64(10)
    return position + length


@Kernel
def _format(part: int, parts: int, entries: _Columns, count: int, words: Words, out: Bytes, size: Int64s) -> None:
    position = 0
    for entry in range(count):
        position = _write_number(out, position, entries.scores[entry])
        for column in range(entries.order):
            word = entries.ids[entry * entries.order + column]
            out[position] = _SPACE if column else _TAB
            position += 1
            for letter in range(words.starts[word], words.starts[word + 1] - 1):
                out[position] = words.letters[letter]
                position += 1
        if entries.backoffs[entry] != 0:
            out[position] = _TAB
            position = _write_number(out, position + 1, entries.backoffs[entry])
        out[position] = _NEWLINE
        position += 1
    size[0] = position


class Lines:
    """Converts the lines of a model in which word i is spelt `words[i]`."""

    def __init__(self, words: Sequence[bytes]) -> None:
        self._words = WordTable(words, np.arange(len(words))).words
        self._lengths = np.diff(self._words.starts)  # each with a separator

    def parse(self, text: bytes, order: int) -> Parsed:
        """Read whole lines, and skip blank ones."""
        rows = len(text) // (2 * order + 1) + 1  # each field takes two bytes or more; unused rows take no memory
        columns = _Columns(
            np.empty((rows, order), np.int32), np.empty(rows, np.float32), np.empty(rows, np.float32), order
        )
        result = np.zeros(3, np.int64)
        _parse(np.frombuffer(text + PADDING, np.uint8), len(text), self._words, columns, result)
        stop, count, fault = result.tolist()
        entries = Entries(columns.ids[:count].copy(), columns.scores[:count].copy(), columns.backoffs[:count].copy())
        return Parsed(entries, stop, fault)

    def format(self, entries: Entries) -> bytes:
        """Return a line for each entry. Numbers get six decimals, and a back-off of 0 is left out."""
        ids = np.ascontiguousarray(entries.ids, np.int32)
        out = np.empty(self._lengths.take(ids).sum() + 2 * _NUMBER_BYTES * len(ids), np.uint8)
        size = np.zeros(1, np.int64)
        _format(_Columns(ids, entries.scores, entries.backoffs, ids.shape[1]), len(ids), self._words, out, size)
        return out[: size[0]].tobytes()
