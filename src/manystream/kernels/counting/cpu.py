"""One pass over the sorted windows, which may arrive in blocks of any size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from manystream.kernels import Int64s, Ints
from manystream.kernels.counting import Counts
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import pointer_to, prefetch

_MOST_COUNTED = 2**31 - 1
_ROWS_AHEAD = 8
_COUNTS_OF_COUNTS = 6  # an adjusted count of 5 or more is tallied as 5

# What is kept for each order. The n-gram of that order that the last window began with is "open".
_WORD = 0  # the open n-gram's last word, or −1 if none is open
_OPENED_AT = 1  # the number of windows before its first
_EXTENSIONS = 2  # its left extensions so far
_FANOUT = 3
_IS_BANNED = 4
_SERIAL = 5  # the number of n-grams opened so far
_CUTOFF = 6
_CLOSED = 7  # the n-grams that were closed in this block
_LISTED = 8  # the extensions that were listed in this block
_TALLIES = 9
_FIELDS = _TALLIES + _COUNTS_OF_COUNTS


class _State(NamedTuple):
    order: int
    first_banned: int
    start_id: int
    levels: Int64s  # [order, _FIELDS]
    marks: Ints  # [words, order − 1, 2]: the serial of the last n-gram that the word extended, and how many it has


class _Outputs(NamedTuple):
    """The fields of `Counts`, each with a row of `stride` numbers for each order."""

    words: Ints
    adjusted: Ints
    fanouts: Ints
    extensions: Ints
    stride: int


@inlined
def _close(state: _State, n: int, position: int, out: _Outputs) -> None:
    """Write out the open n-gram of order n + 1."""
    level = pointer_to(state.levels, n * _FIELDS)
    uses = position - level[_OPENED_AT]
    adjusted = level[_EXTENSIONS] if level[_EXTENSIONS] else min(uses, _MOST_COUNTED)
    is_dropped = (uses <= level[_CUTOFF]) | (level[_IS_BANNED] != 0)
    index = n * out.stride + level[_CLOSED]
    out.words[index] = level[_WORD]
    out.adjusted[index] = -adjusted if is_dropped else adjusted
    out.fanouts[index] = level[_FANOUT]
    level[_CLOSED] += 1
    level[_TALLIES + min(adjusted, _COUNTS_OF_COUNTS - 1)] += 1
    level[_WORD] = -1


@inlined
def _open(state: _State, n: int, position: int, word: int) -> None:
    level = pointer_to(state.levels, n * _FIELDS)
    level[_WORD] = word
    level[_OPENED_AT] = position
    level[_EXTENSIONS] = 0
    level[_FANOUT] = 0
    level[_IS_BANNED] = (word >= state.first_banned) & (word != state.start_id)
    level[_SERIAL] += 1
    if n:
        level[_FANOUT - _FIELDS] += 1
        level[_IS_BANNED] |= level[_IS_BANNED - _FIELDS]


@inlined
def _note_extension(state: _State, length: int, before: int, out: _Outputs) -> None:
    """List `before` as a left extension of each open n-gram below the highest order that it has not extended yet."""
    for n in range(min(length, state.order - 1)):
        level = pointer_to(state.levels, n * _FIELDS)
        mark = pointer_to(state.marks, 2 * (before * (state.order - 1) + n))
        is_new = mark[0] != level[_SERIAL]
        mark[0] = level[_SERIAL]
        mark[1] += is_new
        out.extensions[n * out.stride + level[_LISTED]] = before
        level[_LISTED] += is_new
        level[_EXTENSIONS] += is_new


@Kernel
def _count(part: int, parts: int, rows: Ints, count: int, done: int, state: _State, out: _Outputs) -> None:
    """With no rows, close the n-grams that are still open."""
    order = state.order
    for index in range(count):
        row = pointer_to(rows, index * (order + 1))
        prefetch(state.marks, 2 * (order - 1) * rows[min(index + _ROWS_AHEAD, count - 1) * (order + 1) + order])
        length = 1
        for n in range(order - 1):
            length += row[n] != 0
        shared = 0
        while shared < length and state.levels[shared * _FIELDS + _WORD] == row[shared]:
            shared += 1
        for n in range(shared, order):
            if state.levels[n * _FIELDS + _WORD] >= 0:
                _close(state, n, done + index, out)
            if n < length:
                _open(state, n, done + index, row[n])
        if row[order] >= 0:
            _note_extension(state, length, row[order], out)
    if count == 0:
        for n in range(order):
            if state.levels[n * _FIELDS + _WORD] >= 0:
                _close(state, n, done, out)


class Counter:
    """Counts n-grams up to the order len(cutoffs), as `reference.count` does. `<s>` has the last id, `start_id`."""

    def __init__(self, cutoffs: Sequence[int], first_banned: int, start_id: int) -> None:
        order = len(cutoffs)
        self._levels = np.zeros((order, _FIELDS), np.int64)
        self._levels[:, _WORD] = -1
        self._levels[:, _CUTOFF] = [min(cutoff, 2**62) for cutoff in cutoffs]
        self._marks = np.zeros((start_id + 1, order - 1, 2), np.int32)
        self._state = _State(order, first_banned, start_id, self._levels, self._marks)
        self._buffers = np.empty((4, order, 0), np.int32)
        self._windows = 0

    def add(self, rows: np.ndarray) -> list[Counts]:
        """Read the next sorted windows, or with none, finish. Return each order's news, valid until the next call."""
        order = self._state.order
        if len(rows) >= self._buffers.shape[2]:
            self._buffers = np.empty((4, order, len(rows) + 1), np.int32)
        words, adjusted, fanouts, extensions = self._buffers
        self._levels[:, [_CLOSED, _LISTED]] = 0
        out = _Outputs(words, adjusted, fanouts, extensions, self._buffers.shape[2])
        _count(rows, len(rows), self._windows, self._state, out)
        self._windows += len(rows)
        return [
            Counts(
                words[n, :closed], adjusted[n, :closed], fanouts[n, : closed * (n + 1 < order)], extensions[n, :listed]
            )
            for n, (closed, listed) in enumerate(self._levels[:, [_CLOSED, _LISTED]].tolist())
        ]

    def counts_of_counts(self, order: int) -> np.ndarray:
        """Return how many n-grams of this order have an adjusted count of 1, 2, 3 and 4."""
        return self._levels[order - 1, _TALLIES + 1 : _TALLIES + 5]

    def first_word_counts(self, order: int) -> np.ndarray:
        """Return how many n-grams of this order, from 2 up, begin with each word."""
        return self._marks[:, order - 2, 1]
