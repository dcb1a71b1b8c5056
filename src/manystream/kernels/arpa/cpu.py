import math
from functools import cached_property

import numpy as np

from manystream.kernels import Bytes, Floats, Int64s, Ints
from manystream.kernels.arpa import BAD_FIELDS, BAD_NUMBER, HEADING, IMPOSSIBLE, TEXT_END, UNLISTED_WORD, Entries
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import inlined, pointer_to
from manystream.kernels.native.word_table import find_slot, next_field

_TAB, _NEWLINE, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _BACKSLASH, _E, _I, _N, _F = b"\t\n +-.0\\einf"
_LOWER_CASE = 32
_NUMBER_BYTES = 21  # a tab or line end, a sign, 12 digits, a point and 6 decimals


@inlined
def _number(text: Bytes, at: int, end: int) -> float:
    """NaN unless the whole field is a decimal number or −inf."""
    sign = -1.0 if text[at] == _MINUS else 1.0
    at += text[at] == _MINUS or text[at] == _PLUS
    if sign < 0 and end - at >= 3 and text[at] | _LOWER_CASE == _I:
        return IMPOSSIBLE if text[at + 1] | _LOWER_CASE == _N and text[at + 2] | _LOWER_CASE == _F else math.nan
    value, divisor, digits, after_point = 0.0, 1.0, 0, False
    while _ZERO <= text[at] < _ZERO + 10 or (text[at] == _POINT and not after_point):
        if text[at] == _POINT:
            after_point = True
        else:
            value, digits = 10 * value + (text[at] - _ZERO), digits + 1
            divisor *= 10 if after_point else 1
        at += 1
    if at + 1 < end and text[at] | _LOWER_CASE == _E:
        direction, power = -1.0 if text[at + 1] == _MINUS else 1.0, 0.0
        at += 2 if at + 2 < end and (text[at + 1] == _MINUS or text[at + 1] == _PLUS) else 1
        while _ZERO <= text[at] < _ZERO + 10:
            power, at = 10 * power + (text[at] - _ZERO), at + 1
        value *= 10.0 ** (direction * power)
    return sign * value / divisor if digits and at == end and value / divisor < 1e38 else math.nan


@Kernel
def _index(part: int, parts: int, letters: Bytes, bounds: Int64s, words: int, slots: Ints, mask: int) -> None:
    for word in range(words):
        length = bounds[word + 1] - bounds[word]
        slots[find_slot(pointer_to(letters, bounds[word]), length, letters, bounds, slots, mask)] = word


@Kernel
def _parse(
    part: int, parts: int, text: Bytes, size: int, order: int, letters: Bytes, bounds: Int64s, slots: Ints,
    mask: int, ids: Ints, scores: Floats, backoffs: Floats, state: Int64s,
) -> None:  # fmt: skip
    """`state` is the place in the text, the entries read and the reason for stopping."""
    while state[0] < size:
        count = state[1]
        start, end = next_field(text, state[0])
        if text[start] == _BACKSLASH:
            state[2] = HEADING
            return
        if start < end:
            scores[count] = _number(text, start, end)
            for place in range(order):
                start, end = next_field(text, end)
                word = slots[find_slot(pointer_to(text, start), end - start, letters, bounds, slots, mask)]
                if word < 0:
                    state[2] = UNLISTED_WORD if start < end else BAD_FIELDS
                    return
                ids[count * order + place] = word
            start, end = next_field(text, end)
            backoffs[count] = _number(text, start, end) if start < end else 0.0
            start, end = next_field(text, end)
            if start < end or not scores[count] <= 0 or math.isnan(backoffs[count]):
                state[2] = BAD_FIELDS if start < end else BAD_NUMBER
                return
            state[1] += 1
        state[0] = end + 1


@inlined
def _write_number(out: Bytes, at: int, value: float) -> int:
    if value < 0:
        out[at] = _MINUS
        at += 1
    digits, length = np.uint64(np.rint(min(abs(np.float64(value)), 9e11) * 1e6)), 8
    rest = digits // np.uint64(10_000_000)
    while rest:
        rest, length = rest // np.uint64(10), length + 1
    for place in range(length - 1, -1, -1):
        if place == length - 7:
            out[at + place] = _POINT
        else:
            out[at + place] = np.uint64(_ZERO) + digits % np.uint64(10)
            digits //= np.uint64(10)
    return at + length


@Kernel
def _format(
    part: int, parts: int, ids: Ints, count: int, order: int, scores: Floats, backoffs: Floats, letters: Bytes,
    bounds: Int64s, out: Bytes, size: Int64s,
) -> None:  # fmt: skip
    at = 0
    for entry in range(count):
        at = _write_number(out, at, scores[entry])
        for place in range(order):
            word = ids[entry * order + place]
            out[at] = _SPACE if place else _TAB
            at += 1
            for letter in range(bounds[word], bounds[word + 1]):
                out[at] = letters[letter]
                at += 1
        if backoffs[entry] != 0:
            out[at] = _TAB
            at = _write_number(out, at + 1, backoffs[entry])
        out[at] = _NEWLINE
        at += 1
    size[0] = at


class Lines:
    def __init__(self, words: list[bytes]) -> None:
        self._lengths = np.fromiter(map(len, words), np.int64, len(words))
        self._spellings = np.frombuffer(b"".join(words), np.uint8), np.append(0, self._lengths.cumsum())

    @cached_property
    def _slots(self) -> np.ndarray:
        slots = np.full(2 << len(self._lengths).bit_length(), -1, np.int32)
        _index(*self._spellings, len(self._lengths), slots, len(slots) - 1)
        return slots

    def parse(self, text: bytes, at: int, order: int) -> tuple[Entries, int, int]:
        if not text.endswith(b"\n"):
            raise ValueError("the kernel stops at line ends only")
        most, state = text.count(b"\n", at), np.array([at, 0, TEXT_END], np.int64)
        ids, (scores, backoffs) = np.empty((most, order), np.int32), np.empty((2, most), np.float32)
        table = *self._spellings, self._slots, len(self._slots) - 1
        _parse(np.frombuffer(text, np.uint8), len(text), order, *table, ids, scores, backoffs, state)
        at, count, reason = state.tolist()
        return Entries(ids[:count], scores[:count], backoffs[:count]), at, reason

    def format(self, entries: Entries) -> bytes:
        ids, size = np.ascontiguousarray(entries.ids, np.int32), np.zeros(1, np.int64)
        out = np.empty(self._lengths[ids].sum() + ids.size + 2 * _NUMBER_BYTES * len(ids), np.uint8)
        _format(ids, *ids.shape, entries.scores, entries.backoffs, *self._spellings, out, size)
        return out[: size[0]].tobytes()
