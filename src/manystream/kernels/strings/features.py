"""Parse LIBSVM's lines of `head index:value index:value ...`. Every line ends in a line break."""

from typing import NamedTuple

import numpy as np

from manystream.kernels import Bytes, Doubles, Int64s
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel

_NEWLINE = ord("\n")
_SPACE = ord(" ")
_COLON = ord(":")
_HASH = ord("#")
_PLUS = ord("+")
_MINUS = ord("-")
_POINT = ord(".")
_ZERO = ord("0")
_E = ord("e")
_Q, _I, _D = b"qid"
_LOWER_CASE_BIT = 32

_MAX_POWER = 308
_POWERS_OF_TEN = 10.0 ** np.arange(_MAX_POWER + 1)


class Parsed(NamedTuple):
    """Parsed lines. Line k has the pairs from starts[k] up to starts[k + 1]."""

    heads: np.ndarray  # [line, 2]: the start and end of the text before the first pair
    starts: np.ndarray
    ids: np.ndarray
    values: np.ndarray
    wrong: int  # the offset of the first malformed pair, or −1


@inlined
def _read_digits(text: Bytes, position: int, value: int) -> tuple[int, int, int]:
    """Append digits to `value`. Return where they end, the new value, and how many digits did not fit in it."""
    dropped = 0
    while _ZERO <= text[position] <= _ZERO + 9:
        if value < 10**17:
            value = 10 * value + text[position] - _ZERO
        else:
            dropped += 1
        position += 1
    return position, value, dropped


@inlined
def _read_sign(text: Bytes, position: int) -> tuple[int, bool]:
    """Return the position after an optional sign, and whether that is a minus."""
    is_negative = text[position] == _MINUS
    if is_negative or text[position] == _PLUS:
        position += 1
    return position, is_negative


@inlined
def _read_number(text: Bytes, position: int, powers: Doubles) -> tuple[int, float]:
    """Return where a number ends, or −1 if it is malformed, and its value.

    The value is exact up to 15 digits, and within the last bit or two beyond that.
    """
    first, is_negative = _read_sign(text, position)
    position, mantissa, power = _read_digits(text, first, 0)
    digits = position - first
    if text[position] == _POINT:
        first = position + 1
        position, mantissa, dropped = _read_digits(text, first, mantissa)
        digits += position - first
        power -= position - first - dropped
    if digits and text[position] | _LOWER_CASE_BIT == _E:
        first, is_negative_exponent = _read_sign(text, position + 1)
        position, exponent, _ = _read_digits(text, first, 0)
        digits = position - first
        power += -exponent if is_negative_exponent else exponent
    if power >= 0:
        value = mantissa * powers[min(power, _MAX_POWER)]
    elif power >= -_MAX_POWER:
        value = mantissa / powers[-power]
    else:
        value = 0.0
    is_valid = digits > 0 and text[position] <= _SPACE and value < 1e308
    return (position if is_valid else -1), (-value if is_negative else value)


@inlined
def _skip_field(text: Bytes, position: int) -> tuple[int, bool]:
    """Return where a field ends, and whether a colon was passed on the way."""
    has_colon = False
    while text[position] > _SPACE:
        has_colon = has_colon or text[position] == _COLON
        position += 1
    return position, has_colon


@Kernel
def _parse(
    part: int, parts: int, text: Bytes, lines: int, powers: Doubles, heads: Int64s, starts: Int64s, ids: Int64s,
    values: Doubles, error_offset: Int64s,
) -> None:  # fmt: skip
    """Parse until the first malformed pair. A # starts a comment, and a field `qid:...` is skipped."""
    position = 0
    pairs = 0
    for line in range(lines):
        heads[2 * line] = heads[2 * line + 1] = position
        while text[position] != _NEWLINE and text[position] != _HASH:
            if text[position] <= _SPACE:
                position += 1
                continue
            first = position
            position, index, dropped = _read_digits(text, first, 0)
            if text[position] == _COLON and position > first and not dropped:
                position, values[pairs] = _read_number(text, position + 1, powers)
                ids[pairs] = index
                pairs += 1
            else:
                position, has_colon = _skip_field(text, position)
                if not has_colon and pairs == starts[line]:
                    heads[2 * line + 1] = position
                elif not (text[first] == _Q and text[first + 1] == _I and text[first + 2] == _D and has_colon):
                    position = -1
            if position < 0:
                error_offset[0] = first
                return
        while text[position] != _NEWLINE:
            position += 1
        position += 1
        starts[line + 1] = pairs


def parse(text: bytes) -> Parsed:
    """Parse whole lines. If a pair is malformed, only the result's `wrong` has a meaning."""
    lines = text.count(b"\n")
    max_pairs = text.count(b":")
    heads = np.zeros((lines, 2), np.int64)
    starts = np.zeros(lines + 1, np.int64)
    ids = np.empty(max_pairs, np.int64)
    values = np.empty(max_pairs)
    error_offset = np.array([-1])
    _parse(np.frombuffer(text, np.uint8), lines, _POWERS_OF_TEN, heads, starts, ids, values, error_offset)
    return Parsed(heads, starts, ids[: starts[-1]], values[: starts[-1]], int(error_offset[0]))
