"""The arithmetic of a merge on a CPU. Each kernel brings a row from memory once."""

import numpy as np

from manystream.kernels import LANES, Floats, Ints
from manystream.kernels.merge import AGREEMENT_GAIN, TINY, Changes, Versions
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import float_array
from manystream.kernels.native.rowwise import squared_norm
from manystream.kernels.native.vector import address_of, load, part_range, pointer_to, prefetch, store
from manystream.runtime.trace import Cost

_ROWS_AHEAD = 2  # that are prefetched


@inlined
def _row_at(matrix: Versions, ids: Ints, index: int, width: int) -> Versions:
    start = width * (ids[index] if address_of(ids) else index)
    return Versions(pointer_to(matrix.current, start), pointer_to(matrix.merged, start))


@inlined
def _prefetch_row(row: Versions, width: int) -> None:
    for j in range(0, width, LANES):
        prefetch(row.current, j)
        prefetch(row.merged, j)


@Kernel
def _take_changes(part: int, parts: int, matrix: Versions, ids: Ints, rows: int, width: int, out: Changes) -> None:
    first, last = part_range(rows, part, parts)
    whole = width - width % LANES
    for index in range(first, last):
        _prefetch_row(_row_at(matrix, ids, min(index + _ROWS_AHEAD, last - 1), width), width)
        current, merged = _row_at(matrix, ids, index, width)
        own = pointer_to(out.own, index * width)
        total = pointer_to(out.total, index * width)
        for j in range(0, whole, LANES):
            change = load(current, j) - load(merged, j)
            store(own, j, change)
            store(total, j, change)
        for j in range(whole, width):
            own[j] = current[j] - merged[j]
            total[j] = own[j]
        if address_of(out.squared_norms):
            out.squared_norms[index] = squared_norm(own, width)


@Kernel
def _apply(
    part: int, parts: int, matrix: Versions, ids: Ints, rows: int, width: int, changes: Changes, velocity: Floats,
    controls: Floats,
) -> None:  # fmt: skip
    """Apply the totals times controls[0]. controls[1] is the momentum."""
    first, last = part_range(rows, part, parts)
    has_velocity = address_of(velocity) != 0
    momentum = controls[1]
    whole = width - width % LANES
    for index in range(first, last):
        _prefetch_row(_row_at(matrix, ids, min(index + _ROWS_AHEAD, last - 1), width), width)
        current, merged = _row_at(matrix, ids, index, width)
        own = pointer_to(changes.own, index * width)
        total = pointer_to(changes.total, index * width)
        row_velocity = pointer_to(velocity, index * width)
        scale = controls[0]
        if address_of(changes.squared_norms):
            ratio = changes.squared_norms[index] / max(squared_norm(total, width), TINY)
            scale *= np.float32(min(1.0, AGREEMENT_GAIN * ratio))
        for j in range(0, whole, LANES):
            updates = load(total, j) * scale
            if has_velocity:
                store(row_velocity, j, (load(row_velocity, j) + updates) * momentum)
                updates += load(row_velocity, j)
            store(merged, j, load(merged, j) + updates)
            store(current, j, load(current, j) + (updates - load(own, j)))
        for j in range(whole, width):
            update = total[j] * scale
            if has_velocity:
                row_velocity[j] = (row_velocity[j] + update) * momentum
                update += row_velocity[j]
            merged[j] += update
            current[j] += update - own[j]


def take_changes(matrix: Versions, ids: Ints, out: Changes) -> None:
    rows, width = out.own.shape
    _take_changes.configured(cost=lambda: Cost(4 * out.own.nbytes))(matrix, ids, rows, width, out)


def apply_sum(matrix: Versions, ids: Ints, changes: Changes) -> None:
    rows, width = changes.own.shape
    launch = _apply.configured(cost=lambda: Cost(6 * changes.own.nbytes))
    launch(matrix, ids, rows, width, changes, None, float_array(1, 0))


def apply_mean(matrix: Versions, changes: Changes, velocity: Floats, copies: int, momentum: float) -> None:
    rows, width = changes.own.shape
    launch = _apply.configured(cost=lambda: Cost(8 * changes.own.nbytes))
    launch(matrix, None, rows, width, changes, velocity, float_array(1 / copies, momentum))
