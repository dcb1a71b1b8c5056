"""Copies as kernels, so that they can be part of a recorded step."""

import numpy as np

from manystream.kernels import LANES, Floats, Int64s
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import address_of, floats_at, load, part_range, splat, store


@Kernel
def _copy(part: int, parts: int, source: Floats, target: Floats, size: int) -> None:
    has_source = address_of(source) != 0
    first, last = part_range(size // LANES, part, parts)
    for index in range(first * LANES, last * LANES, LANES):
        store(target, index, load(source, index) if has_source else splat(0.0))
    if part == 0:
        for index in range(size - size % LANES, size):
            target[index] = source[index] if has_source else 0.0


@Kernel
def _copy_row(part: int, parts: int, cursor: Int64s, array: Floats, size: int, is_writing: int) -> None:
    if part == 0:
        row = floats_at(cursor[0])
        source = array if is_writing else row
        target = row if is_writing else array
        for index in range(size):
            target[index] = source[index]
        cursor[0] += 4 * size


def copy(source: np.ndarray | None, target: np.ndarray) -> None:
    """Copy a contiguous float32 array into another of its size. With None for `source`, fill the target with zeros."""
    if source is not None and source.size != target.size:
        raise ValueError(f"a recorded copy needs arrays of one size, and these have {source.size} and {target.size}")
    _copy(source, target, target.size)


def read_row(cursor: np.ndarray, array: np.ndarray) -> None:
    """Fill `array` from the row at the address cursor[0], and move the cursor to the next row."""
    _copy_row(cursor, array, len(array), False)


def write_row(cursor: np.ndarray, array: np.ndarray) -> None:
    """Copy `array` to the row at the address cursor[0], and move the cursor to the next row."""
    _copy_row(cursor, array, len(array), True)
