"""Numba kernels for `DescentKernels`.

Sums are taken over fixed slices of the vectors, so they do not depend on the number of threads.
"""

from typing import NamedTuple

import numpy as np

from manystream.kernels import LANES, Doubles, Floats, Halves, Int64s
from manystream.kernels.descent import (
    BLOCK,
    GROWTH,
    LARGEST_STEP,
    SHRINKAGE,
    SMALLEST_STEP,
    TINY_SCALE,
    Norms,
    Penalty,
    Vectors,
)
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.lanes import if_positive, load_halves, magnitude, store_halves, store_past_cache, to_half
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch, float_array
from manystream.kernels.native.team import parallel
from manystream.kernels.native.vector import (
    Vector,
    lane_sum,
    load,
    maximum,
    minimum,
    part_range,
    pointer_to,
    prefetch,
    splat,
    store,
)
from manystream.runtime.trace import Cost

_SLICES = 64
_NORMS_STRIDE = 8  # doubles, so that each slice's four norms take up the length of a cache line
_HALVES_PER_LINE = 2 * LANES
_MIN_BLOCKS_PER_THREAD = 64

_RunningNorms = tuple[Vector, Vector, Vector]  # the squares, magnitudes and active weights of a block so far


class _HistoryRows(NamedTuple):
    """The history's shape, and the rows of it that a pass uses."""

    blocks: int
    height: int  # the number of rows in the history
    read: Int64s
    read_count: int
    written: int


@inlined
def _by_sign(value: Vector, positive: float, negative: float, zero: float) -> Vector:
    """Return one of three numbers in each lane, chosen by the sign of `value`."""
    return if_positive(value, splat(positive), if_positive(0.0 - value, splat(negative), splat(zero)))


@inlined
def _sign(value: Vector) -> Vector:
    return _by_sign(value, 1.0, -1.0, 0.0)


@inlined
def _pseudo_gradient(x: Vector, slope: Vector, l1: Vector) -> Vector:
    l1_slope_at_zero = maximum(0.0 - l1, minimum(l1, 0.0 - slope))
    return slope + if_positive(magnitude(x), l1 * _sign(x), l1_slope_at_zero)


@inlined
def _project_to_orthant(new: Vector, old: Vector, pseudo: Vector) -> Vector:
    """Return `new` with 0 for each weight that changed sign, or left zero uphill."""
    allowed_sign = _sign(if_positive(magnitude(old), old, 0.0 - pseudo))
    return if_positive(new * allowed_sign, new, splat(0.0))


@inlined
def _move(vectors: Vectors, index: int, new: Vector, l2: float, norms: _RunningNorms) -> _RunningNorms:
    """Store new weights and the gradient of their l2 term, and return the norms with those weights added."""
    store_past_cache(vectors.x, index, new)
    store_past_cache(vectors.gradient, index, new * (l2 + l2))
    squares, magnitudes, active = norms
    is_active = if_positive(magnitude(new), splat(1.0), splat(0.0))
    return squares + new * new, magnitudes + magnitude(new), active + is_active


@inlined
def _add_norms(sums: Doubles, descent: Vector, norms: _RunningNorms) -> None:
    """Add a block's sums to those of its slice, in the order of the fields of `Norms`."""
    squares, magnitudes, active = norms
    sums[0] += lane_sum(descent)
    sums[1] += lane_sum(squares)
    sums[2] += lane_sum(magnitudes)
    sums[3] += lane_sum(active)


@inlined
def _prefetch_history(history: Halves, index: int, height: int) -> None:
    """Prefetch as much of the history as `LANES` weights have. Calls for a block's indices cover all its rows."""
    for line in range(index * height, (index + LANES) * height, _HALVES_PER_LINE):
        prefetch(history, line)


@Kernel
def _advance(
    part: int, parts: int, vectors: Vectors, rows: _HistoryRows, factors: Floats, penalty: Floats, sums: Doubles
) -> None:
    """`factors` has one for each row that is read, and then that of the pseudo-gradient."""
    pseudo_factor = factors[rows.read_count]
    l1, l2 = penalty[0], penalty[1]
    zero = splat(0.0)
    first_slice, last_slice = part_range(_SLICES, part, parts)
    for slice_index in range(first_slice, last_slice):
        first_block, last_block = part_range(rows.blocks, slice_index, _SLICES)
        for block in range(first_block, last_block):
            # With this offset, a weight's entry in a row is history[row · BLOCK + index].
            history = pointer_to(vectors.history, (rows.height - 1) * block * BLOCK)
            descent = zero
            norms = zero, zero, zero
            for index in range(block * BLOCK, (block + 1) * BLOCK, LANES):
                # The next block's rows are too short for the hardware to foresee.
                _prefetch_history(vectors.history, index + BLOCK, rows.height)
                old = load(vectors.anchor, index)
                pseudo = load(vectors.slope, index)
                scale = load_halves(vectors.scale, index)
                if l1:
                    pseudo = _pseudo_gradient(old, pseudo, l1 * scale)
                step = pseudo_factor * pseudo
                for k in range(rows.read_count):
                    step += factors[k] * load_halves(history, rows.read[k] * BLOCK + index)
                step = to_half(step)
                new = old + scale * step
                if l1:
                    new = _project_to_orthant(new, old, pseudo)
                    step_to_zero = to_half((0.0 - old) / maximum(TINY_SCALE, scale))
                    step = if_positive(magnitude(new), step, step_to_zero)
                store_halves(history, rows.written * BLOCK + index, step)
                descent += pseudo * step
                norms = _move(vectors, index, new, l2, norms)
            _add_norms(pointer_to(sums, _NORMS_STRIDE * slice_index), descent, norms)


@inlined
def _add_row_products(history: Halves, rows: _HistoryRows, pseudos: Floats, changes: Floats, sums: Doubles) -> None:
    """Add one block's products of each row with p and with y to `sums` [row, 2]. The rows go two at a time."""
    for k in range(0, rows.read_count, 2):
        a = b = c = d = splat(0.0)
        for offset in range(0, BLOCK, LANES):
            first = load_halves(history, rows.read[k] * BLOCK + offset)
            second = load_halves(history, rows.read[k + 1] * BLOCK + offset)
            pseudo = load(pseudos, offset)
            change = load(changes, offset)
            a += first * pseudo
            b += first * change
            c += second * pseudo
            d += second * change
        sums[2 * k] += lane_sum(a)
        sums[2 * k + 1] += lane_sum(b)
        sums[2 * k + 2] += lane_sum(c)
        sums[2 * k + 3] += lane_sum(d)


@Kernel
def _accept(
    part: int, parts: int, vectors: Vectors, rows: _HistoryRows, penalty: Floats, sums: Doubles, scratch: Floats
) -> None:
    """`sums` is [slice, 1 + rows read, 2]: the two squared norms of p, and then each row's two products."""
    l1 = penalty[0]
    zero = splat(0.0)
    pseudos = scratch
    changes = pointer_to(scratch, BLOCK)
    first_slice, last_slice = part_range(_SLICES, part, parts)
    for slice_index in range(first_slice, last_slice):
        slice_sums = pointer_to(sums, slice_index * (2 * rows.read_count + 2))
        first_block, last_block = part_range(rows.blocks, slice_index, _SLICES)
        for block in range(first_block, last_block):
            history = pointer_to(vectors.history, rows.height * block * BLOCK)
            scaled_squares = zero
            unscaled_squares = zero
            for offset in range(0, BLOCK, LANES):
                index = block * BLOCK + offset
                _prefetch_history(history, offset, rows.height)  # the rows arrive while the other vectors do
                new = load(vectors.x, index)
                scale = load_halves(vectors.scale, index)
                slope = scale * load(vectors.gradient, index)
                change = to_half(slope - load(vectors.slope, index))
                store(vectors.slope, index, slope)
                pseudo = slope
                if l1:
                    # Weights that stay at zero say nothing of the curvature where the others move.
                    change = if_positive(magnitude(new) + magnitude(load(vectors.anchor, index)), change, zero)
                    pseudo = _pseudo_gradient(new, slope, l1 * scale)
                store_past_cache(vectors.anchor, index, new)
                store_halves(history, rows.written * BLOCK + offset, change)
                store(pseudos, offset, pseudo)
                store(changes, offset, change)
                unscaled = pseudo / maximum(TINY_SCALE, scale)
                scaled_squares += pseudo * pseudo
                unscaled_squares += unscaled * unscaled
            slice_sums[0] += lane_sum(scaled_squares)
            slice_sums[1] += lane_sum(unscaled_squares)
            _add_row_products(history, rows, pseudos, changes, pointer_to(slice_sums, 2))


@Kernel
def _rprop(part: int, parts: int, blocks: int, vectors: Vectors, penalty: Floats, sums: Doubles) -> None:
    l1, l2 = penalty[0], penalty[1]
    sizes = vectors.anchor
    previous = vectors.slope
    zero = splat(0.0)
    first_slice, last_slice = part_range(_SLICES, part, parts)
    for slice_index in range(first_slice, last_slice):
        first_block, last_block = part_range(blocks, slice_index, _SLICES)
        for block in range(first_block, last_block):
            norms = zero, zero, zero
            for index in range(block * BLOCK, (block + 1) * BLOCK, LANES):
                old = load(vectors.x, index)
                scale = load_halves(vectors.scale, index)
                pseudo = _pseudo_gradient(old, scale * load(vectors.gradient, index), l1 * scale)
                agreement = pseudo * load(previous, index)
                factor = _by_sign(agreement, GROWTH, SHRINKAGE, 1.0)
                size = maximum(SMALLEST_STEP, minimum(LARGEST_STEP, load(sizes, index) * factor))
                followed = if_positive(0.0 - agreement, zero, pseudo)  # after a change of sign, a weight rests
                store(sizes, index, size)
                store(previous, index, followed)
                new = old - _sign(followed) * size
                if l1:
                    new = _project_to_orthant(new, old, pseudo)
                norms = _move(vectors, index, new, l2, norms)
            _add_norms(pointer_to(sums, _NORMS_STRIDE * slice_index), zero, norms)


@Kernel
def _add(part: int, parts: int, size: int, source: Floats, target: Floats) -> None:
    first, last = part_range(size // LANES, part, parts)
    for index in range(first * LANES, last * LANES, LANES):
        store(target, index, load(target, index) + load(source, index))


def _useful_threads(vector: np.ndarray, threads: int) -> int:
    return max(1, min(threads, len(vector) // BLOCK // _MIN_BLOCKS_PER_THREAD))


def _check_alignment(vectors: Vectors) -> None:
    """Check the vectors that `store_past_cache` writes to."""
    for vector in (vectors.x, vectors.gradient, vectors.anchor):
        assert vector.ctypes.data % (4 * LANES) == 0, "a vector must start on a cache line"


def _history_rows(vectors: Vectors, read: list[int], written: int) -> _HistoryRows:
    blocks, height, _ = vectors.history.shape
    return _HistoryRows(blocks, height, np.array(read, np.int64), len(read), written)


def _total_norms(sums: np.ndarray) -> Norms:
    descent, squares, magnitudes, active = sums.sum(axis=0)[:4].tolist()
    return Norms(descent, squares, magnitudes, active)


def add(source: np.ndarray, target: np.ndarray, threads: int) -> None:
    """Add one float32 vector to another in place."""
    with parallel(_useful_threads(target, threads)):
        _add(len(source), source, target)


def advance(
    vectors: Vectors, rows: list[int], factors: np.ndarray, pseudo_factor: float, step_row: int, penalty: Penalty,
    threads: int,
) -> Norms:  # fmt: skip
    _check_alignment(vectors)
    length = len(vectors.x)
    cost = Cost((20 + 2 * len(rows)) * length, 2 * len(rows) * length)
    kernel = _advance.configured(pieces=_SLICES, cost=lambda: cost)
    all_factors = float_array(*factors, pseudo_factor)
    sums = np.zeros((_SLICES, _NORMS_STRIDE))
    with parallel(_useful_threads(vectors.x, threads)):
        kernel(vectors, _history_rows(vectors, rows, step_row), all_factors, float_array(*penalty), sums)
    return _total_norms(sums)


def accept(
    vectors: Vectors, rows: list[int], change_row: int, penalty: Penalty, threads: int
) -> tuple[float, float, np.ndarray]:
    _check_alignment(vectors)
    length = len(vectors.x)
    cost = Cost((24 + 2 * len(rows)) * length, 4 * len(rows) * length)
    kernel = _accept.configured(pieces=_SLICES, cost=lambda: cost)
    sums = np.zeros((_SLICES, len(rows) + 1, 2))
    with parallel(_useful_threads(vectors.x, threads)):
        kernel(vectors, _history_rows(vectors, rows, change_row), float_array(*penalty), sums, Scratch(2 * BLOCK))
    totals = sums.sum(axis=0)
    return totals[0, 0], totals[0, 1], totals[1:]


def rprop(vectors: Vectors, penalty: Penalty, threads: int) -> Norms:
    _check_alignment(vectors)
    sums = np.zeros((_SLICES, _NORMS_STRIDE))
    with parallel(_useful_threads(vectors.x, threads)):
        _rprop.configured(pieces=_SLICES)(len(vectors.x) // BLOCK, vectors, float_array(*penalty), sums)
    return _total_norms(sums)
