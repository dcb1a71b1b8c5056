"""Arrays in main memory that suit the CPU's kernels: aligned to cache lines, and on huge pages where that helps."""

import math
import threading
from typing import Any, NamedTuple

import numpy as np

_CACHE_LINE = 64  # bytes

# NumPy asks for huge pages from 4 MB up. Mid-sized arrays are cut from blocks of that kind, which spares the TLB.
_MID_SIZES = range(1 << 15, 1 << 22)  # bytes
_BLOCK_BYTES = 1 << 23
_MOST_SCRATCH_KEPT = 1 << 22  # floats


class Scratch(NamedTuple):
    """A kernel argument that stands for a buffer of `size` floats. It is private to the thread, and lasts one call."""

    size: int


class _ThreadBuffers(threading.local):
    """The memory that each thread keeps between calls."""

    rest_of_block = np.empty(0, np.uint8)
    scratch = np.empty(0, np.float32)


_buffers = _ThreadBuffers()


def _allocate(size: int) -> np.ndarray:
    """Return `size` uninitialised bytes."""
    if size not in _MID_SIZES:
        return np.empty(size, np.uint8)
    if len(_buffers.rest_of_block) < size:
        _buffers.rest_of_block = np.empty(_BLOCK_BYTES, np.uint8)
    taken = _buffers.rest_of_block[:size]
    _buffers.rest_of_block = _buffers.rest_of_block[size:]
    return taken


def _bytes_for(shape: int | tuple[int, ...], dtype: Any) -> int:
    count = math.prod(shape) if isinstance(shape, tuple) else shape
    return int(count) * np.dtype(dtype).itemsize


def _aligned(raw: np.ndarray, size: int) -> np.ndarray:
    """Return `size` bytes of `raw`, from its first cache line on."""
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size]


def empty(shape: int | tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Return an uninitialised array that starts on a cache line, so that no vector straddles two lines."""
    size = _bytes_for(shape, dtype)
    return _aligned(_allocate(size + _CACHE_LINE), size).view(dtype).reshape(shape)


def zeros(shape: int | tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Return zeros that start on a cache line. The system supplies a large array's pages when they are first used."""
    size = _bytes_for(shape, dtype)
    return _aligned(np.zeros(size + _CACHE_LINE, np.uint8), size).view(dtype).reshape(shape)


def float_array(*values: float) -> np.ndarray:
    """Return the values as a float32 array, which is how a kernel takes real numbers."""
    return np.array(values, np.float32)


def thread_scratch(size: int) -> np.ndarray:
    """Return this thread's buffer of at least `size` floats. It is reused: new pages cost more than a short kernel."""
    if size > _MOST_SCRATCH_KEPT:
        return empty(size)
    if size > len(_buffers.scratch):
        _buffers.scratch = empty(size + size // 8)
    return _buffers.scratch
