from collections.abc import Callable
from typing import Any

import numpy as np

from manystream.kernels import LANES, Array
from manystream.kernels.native.launch import Kernel, Tape, empty
from manystream.kernels.native.team import Team
from manystream.kernels.native.vector import Floats, Words, floats_at, load, share, splat, store
from manystream.kernels.replay import reference


@Kernel
def _copy(part: int, parts: int, source: Floats, has_source: int, target: Floats, size: int) -> None:
    first, last = share(size // LANES, part, parts)
    for at in range(first * LANES, last * LANES, LANES):
        store(target, at, load(source, at) if has_source else splat(0.0))


@Kernel
def _exchange(part: int, parts: int, cursor: Words, array: Floats, size: int, collecting: int) -> None:
    """Copy the row at the address cursor[0] to or from `array`, and move the cursor on."""
    if part == 0:
        row = floats_at(cursor[0])
        source, target = (array, row) if collecting else (row, array)
        for at in range(size):
            target[at] = source[at]
        cursor[0] += 4 * size


class Memory(reference.Memory):
    def empty(self, *shape: int, exact: bool = False) -> Array:
        return empty(shape)

    def upload(self, array: np.ndarray) -> Array:
        copy = empty(array.shape, np.float32 if array.dtype.kind == "f" else np.int32)
        copy[...] = array
        return copy

    def copy(self, source: Array, target: Array) -> None:
        _copy(source, True, target, target.size)

    def clear(self, target: Array) -> None:
        _copy(None, False, target, target.size)


class Loop:
    def __init__(self, step: Callable[[], Any], feed: Array, result: Array, threads: int) -> None:
        self._cursors, self._result_size = np.zeros(2, np.int64), len(result)
        tape = Tape()
        with tape.recording():
            _exchange(self._cursors[:1], feed.view(np.float32), len(feed), False)
            step()
            _exchange(self._cursors[1:], result, len(result), True)
        self._team = Team(tape, threads)

    def run(self, rows: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(rows, np.int32)
        results = np.empty((len(rows), self._result_size), np.float32)
        self._cursors[:] = rows.ctypes.data, results.ctypes.data
        self._team.replay(len(rows))
        return results
