"""Make a text's windows, deal them into buckets of neighbours in sorted order, and sort a bucket."""

import numpy as np

from manystream.kernels import Int64s, Ints
from manystream.kernels.native.bits import shift_right
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import pointer_to, prefetch

_MULTIPLIER = 0x5851F42D4C957F2D
_ROWS_AHEAD = 16  # that are prefetched


@inlined
def _fill(row: Ints, order: int, first: int, rest: Ints, before: int) -> None:
    word = first
    row[0] = word
    for column in range(1, order):
        word = rest[column - 1] * (word != 0)
        row[column] = word
    row[order] = before


@Kernel
def _make(
    part: int, parts: int, ids: Ints, count: int, order: int, start_id: int, skip_mask: int, rows: Ints, made: Int64s
) -> None:
    total = 0
    for position in range(1, count + 1):
        mixed = position * _MULTIPLIER
        if shift_right((mixed ^ shift_right(mixed, 29)) * _MULTIPLIER, 32) & skip_mask:
            continue
        before = ids[position - 1]
        if before == 0:
            _fill(pointer_to(rows, total * (order + 1)), order, start_id, pointer_to(ids, position), -1)
            before = start_id
            total += 1
        _fill(pointer_to(rows, total * (order + 1)), order, ids[position], pointer_to(ids, position + 1), before)
        total += 1
    made[0] = total


def make_windows(ids: np.ndarray, order: int, start_id: int, sampling_bits: int = 0) -> np.ndarray:
    """Return the windows of the tokens ids[1 : −order]. The other ids are their neighbours in the text.

    With `sampling_bits`, about one token in 2 to that power is taken.
    """
    count = len(ids) - 1 - order
    rows = np.empty((count + np.count_nonzero(ids[:count] == 0), order + 1), np.int32)
    made = np.zeros(1, np.int64)
    _make(np.ascontiguousarray(ids, np.int32), count, order, start_id, (1 << sampling_bits) - 1, rows, made)
    return rows[: made[0]]


@inlined
def _splitters_below(splitters: Ints, low: int, high: int, row: Ints, order: int, with_equal: bool) -> int:
    """Return the index of the first splitter from `low` to `high` that is not below the row, or else above it."""
    while low < high:
        middle = (low + high) >> 1
        splitter = pointer_to(splitters, middle * (order + 1))
        column = 0
        while column < order and splitter[column] == row[column]:
            column += 1
        is_below = with_equal if column == order else splitter[column] < row[column]
        low = middle + 1 if is_below else low
        high = high if is_below else middle
    return low


@Kernel
def _choose_buckets(
    part: int, parts: int, rows: Ints, count: int, order: int, splitters: Ints, first_splitter: Ints, buckets: Ints
) -> None:
    for index in range(count):
        row = pointer_to(rows, index * (order + 1))
        low = np.int64(first_splitter[row[0]])
        high = np.int64(first_splitter[row[0] + 1])
        if low < high:
            low = _splitters_below(splitters, low, high, row, order, False)
            high = _splitters_below(splitters, low, high, row, order, True)
            if low < high:  # a very frequent window fills several buckets, and may go to any of them
                low += index % (high - low + 1)
        buckets[index] = low


class Splitters:
    """Sorted windows at which one bucket ends and the next begins. `width` is the number of word ids."""

    def __init__(self, windows: np.ndarray, width: int) -> None:
        self.bucket_count = len(windows) + 1
        self._windows = np.ascontiguousarray(windows, np.int32)
        self._first_of_word = np.searchsorted(self._windows[:, 0], np.arange(width + 1)).astype(np.int32)

    def buckets_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the bucket of each window."""
        buckets = np.empty(len(rows), np.int32)
        _choose_buckets(rows, len(rows), rows.shape[1] - 1, self._windows, self._first_of_word, buckets)
        return buckets


@Kernel
def _group(
    part: int, parts: int, rows: Ints, count: int, columns: int, buckets: Ints, bucket_count: int, bounds: Int64s,
    out: Ints,
) -> None:  # fmt: skip
    for index in range(count):
        bounds[buckets[index] + 2] += 1
    for bucket in range(bucket_count):
        bounds[bucket + 2] += bounds[bucket + 1]
    for index in range(count):
        target = bounds[buckets[index] + 1]
        bounds[buckets[index] + 1] += 1
        for column in range(columns):
            out[target * columns + column] = rows[index * columns + column]


def group_rows(rows: np.ndarray, buckets: np.ndarray, bucket_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return int32 rows in order of their buckets, and the bounds of the buckets among them."""
    out = np.empty_like(rows)
    bounds = np.zeros(bucket_count + 2, np.int64)
    _group(rows, len(rows), rows.shape[1], buckets, bucket_count, bounds, out)
    return out, bounds[:-1]


@Kernel
def _make_keys(
    part: int, parts: int, rows: Ints, count: int, columns: int, first: int, stop: int, word_bits: int,
    index_bits: int, keys: Int64s,
) -> None:  # fmt: skip
    for index in range(count):
        key = 0
        for column in range(first, stop):
            key = key << word_bits | rows[index * columns + column]
        keys[index] = key << index_bits | index


@Kernel
def _permute(part: int, parts: int, rows: Ints, count: int, columns: int, keys: Int64s, mask: int, out: Ints) -> None:
    for index in range(count):
        prefetch(rows, (keys[min(index + _ROWS_AHEAD, count - 1)] & mask) * columns)
        source = (keys[index] & mask) * columns
        for column in range(columns):
            out[index * columns + column] = rows[source + column]


def sort_windows(rows: np.ndarray, width: int) -> np.ndarray:
    """Return the windows sorted by their words. `rows` is overwritten.

    NumPy sorts 64-bit numbers with vector instructions. So each round sorts as many words as fit into one beside the
    row's index, starting with the last words. The index keeps the order of the round before.
    """
    count, columns = rows.shape
    word_bits = width.bit_length()
    index_bits = count.bit_length()
    words_per_round = (63 - index_bits) // word_bits
    keys = np.empty(count, np.int64)
    spare = np.empty_like(rows)
    for stop in range(columns - 1, 0, -words_per_round):
        _make_keys(rows, count, columns, max(0, stop - words_per_round), stop, word_bits, index_bits, keys)
        keys.sort()
        _permute(rows, count, columns, keys, (1 << index_bits) - 1, spare)
        rows, spare = spare, rows
    return rows
