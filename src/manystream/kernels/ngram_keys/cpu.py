"""The keys of n-grams on a CPU. Only the first `HISTORY` words of a history are read."""

import numpy as np

from manystream.kernels import Int64s, Ints
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import address_of, prefetch
from manystream.kernels.ngram_keys import HISTORY, MODULUS, MULTIPLIER, ORDERS, SLICES, Index

_KEYS_AHEAD = 16  # whose buckets are prefetched. Their bounds are prefetched twice as far ahead


@Kernel
def _find(
    part: int, parts: int, histories: Ints, count: int, length: int, keys: Int64s, index: Index, rows: Ints
) -> None:
    """Fill `keys`, and then `rows` unless that is None."""
    for history in range(count):
        hashed = 0
        order = 0
        word = 1
        for position in range(SLICES):
            while order < ORDERS[position]:
                word = histories[history * length + order] if word else 0
                hashed = (hashed + word + 1) * MULTIPLIER % MODULUS
                order += 1
            keys[history * SLICES + position] = hashed * SLICES + position

    key_count = count * SLICES if address_of(rows) else 0
    for i in range(key_count):
        prefetch(index.starts, keys[min(i + 2 * _KEYS_AHEAD, key_count - 1)] >> index.shift)
        prefetch(index.keys, index.starts[keys[min(i + _KEYS_AHEAD, key_count - 1)] >> index.shift])
        bucket = keys[i] >> index.shift
        row = index.starts[bucket]
        stop = index.starts[bucket + 1]
        while row < stop and index.keys[row] < keys[i]:
            row += 1
        rows[i] = row if row < stop and index.keys[row] == keys[i] else -1


def _keys_and_rows(histories: np.ndarray, index: Index | None) -> tuple[np.ndarray, np.ndarray | None]:
    count, length = histories.shape
    if length < HISTORY:
        raise ValueError(f"a history needs {HISTORY} words, and these have {length}")
    keys = np.empty((count, SLICES), np.int64)
    rows = np.empty((count, SLICES), np.int32) if index else None
    _find(np.ascontiguousarray(histories, np.int32), count, length, keys, index, rows)  # type: ignore[arg-type]
    return keys, rows


def keys_of(histories: np.ndarray) -> np.ndarray:
    """Return the keys of histories of [count, words], as [count, SLICES]."""
    keys, _ = _keys_and_rows(histories, None)
    return keys


def rows_of(histories: np.ndarray, index: Index) -> np.ndarray:
    """Return the place of each of those keys in the index, or −1 if it is not there."""
    _, rows = _keys_and_rows(histories, index)
    assert rows is not None
    return rows
