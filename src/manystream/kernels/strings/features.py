"""Lines of `head index:value index:value ...` to numbers. Every line ends in a line break."""

from typing import NamedTuple

import numpy as np

from manystream.kernels import Bytes, Doubles, Int64s
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import inlined

_NEWLINE, _SPACE, _COLON, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _E, _Q, _I, _D = b"\n :#+-.0eqid"
_POWERS = 10.0 ** np.arange(309)


class Parsed(NamedTuple):
    heads: np.ndarray  # [line, 2]: the start and end of what comes before the first pair
    starts: np.ndarray
    ids: np.ndarray
    values: np.ndarray
    wrong: int  # where the first bad pair starts, or −1


@inlined
def _digits(text: Bytes, at: int, value: int) -> tuple[int, int, int]:
    """Where they end, the value with them, and how many it had no room for."""
    dropped = 0
    while _ZERO <= text[at] <= _ZERO + 9:
        value, dropped = (10 * value + text[at] - _ZERO, 0) if value < 10**17 else (value, dropped + 1)
        at += 1
    return at, value, dropped


@inlined
def _number(text: Bytes, at: int, powers: Doubles) -> tuple[int, float]:
    """Where it ends, or −1. It is exact up to 15 digits, and within the last bit or two beyond."""
    sign, first = -1.0 if text[at] == _MINUS else 1.0, at + (text[at] == _MINUS or text[at] == _PLUS)
    at, whole, power = _digits(text, first, 0)
    count = at - first
    if text[at] == _POINT:
        end, whole, dropped = _digits(text, at + 1, whole)
        at, count, power = end, count + end - at - 1, power - (end - at - 1 - dropped)
    if count and text[at] | 32 == _E:
        is_small, first = text[at + 1] == _MINUS, at + 1 + (text[at + 1] == _MINUS or text[at + 1] == _PLUS)
        at, exponent, _ = _digits(text, first, 0)
        count, power = at - first, power - exponent if is_small else power + exponent
    value = whole * powers[min(power, 308)] if power >= 0 else whole / powers[-power] if power > -309 else 0.0
    return at if count and text[at] <= _SPACE and value < 1e308 else -1, sign * value


@Kernel
def _parse(
    part: int, parts: int, text: Bytes, lines: int, powers: Doubles, heads: Int64s, starts: Int64s, ids: Int64s,
    values: Doubles, wrong: Int64s,
) -> None:  # fmt: skip
    at = found = 0
    for line in range(lines):
        heads[2 * line] = heads[2 * line + 1] = at
        while text[at] != _NEWLINE and text[at] != _HASH:
            if text[at] <= _SPACE:
                at += 1
                continue
            first = at
            at, index, dropped = _digits(text, first, 0)
            if text[at] == _COLON and at > first and not dropped:
                at, values[found] = _number(text, at + 1, powers)
                ids[found], found = index, found + 1
            else:
                has_colon = False
                while text[at] > _SPACE:
                    at, has_colon = at + 1, has_colon or text[at] == _COLON
                if not has_colon and found == starts[line]:
                    heads[2 * line + 1] = at
                elif not (text[first] == _Q and text[first + 1] == _I and text[first + 2] == _D and has_colon):
                    at = -1
            if at < 0:
                wrong[0] = first
                return
        while text[at] != _NEWLINE:
            at += 1
        at, starts[line + 1] = at + 1, found


def parse(text: bytes) -> Parsed:
    lines, most, wrong = text.count(b"\n"), text.count(b":"), np.array([-1])
    heads, starts = np.zeros((lines, 2), np.int64), np.zeros(lines + 1, np.int64)
    ids, values = np.empty(most, np.int64), np.empty(most)
    _parse(np.frombuffer(text, np.uint8), lines, _POWERS, heads, starts, ids, values, wrong)
    return Parsed(heads, starts, ids[: starts[-1]], values[: starts[-1]], int(wrong[0]))
