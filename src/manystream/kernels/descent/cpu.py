"""Sums are taken over fixed slices of the vectors, so they do not depend on the number of threads."""

import numpy as np

from manystream.kernels import LANES, Doubles, Floats, Halves, Int64s
from manystream.kernels.descent import BLOCK, GROWTH, LARGEST_STEP, SHRINKAGE, SMALLEST_STEP, Norms, Penalty, Vectors
from manystream.kernels.native.lanes import if_positive, load_halves, magnitude, store_halves, store_past_cache, to_half
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.team import parallel
from manystream.kernels.native.vector import (
    Vector,
    inlined,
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
_BLOCKS_WORTH_A_THREAD = 64


@inlined
def _sign(value: Vector) -> Vector:
    return if_positive(value, splat(1.0), if_positive(0.0 - value, splat(-1.0), splat(0.0)))


@inlined
def _pseudo_gradient(x: Vector, slope: Vector, l1: Vector) -> Vector:
    return slope + if_positive(magnitude(x), l1 * _sign(x), maximum(0.0 - l1, minimum(l1, 0.0 - slope)))


@inlined
def _in_orthant(new: Vector, old: Vector, pseudo: Vector) -> Vector:
    return if_positive(new * _sign(if_positive(magnitude(old), old, 0.0 - pseudo)), new, splat(0.0))


@inlined
def _move(x: Floats, gradient: Floats, at: int, new: Vector, l2: float, norms: Vector) -> Vector:
    store_past_cache(x, at, new)
    store_past_cache(gradient, at, new * (l2 + l2))
    return (
        norms[0] + new * new,
        norms[1] + magnitude(new),
        norms[2] + if_positive(magnitude(new), splat(1.0), splat(0.0)),
    )


@inlined
def _add_norms(sums: Doubles, descent: Vector, norms: Vector) -> None:
    sums[0] += lane_sum(descent)
    sums[1] += lane_sum(norms[0])
    sums[2] += lane_sum(norms[1])
    sums[3] += lane_sum(norms[2])


@Kernel
def _advance(
    part: int, parts: int, blocks: int, height: int, x: Floats, gradient: Floats, anchor: Floats, slope: Floats,
    scale: Halves, history: Halves, count: int, rows: Int64s, factors: Floats, step_row: int, sums: Doubles,
) -> None:  # fmt: skip
    own_factor, l1, l2, zero = factors[count], factors[count + 1], factors[count + 2], splat(0.0)
    first, last = part_range(_SLICES, part, parts)
    for piece in range(first, last):
        low, high = part_range(blocks, piece, _SLICES)
        for block in range(low, high):
            past, descent, norms = pointer_to(history, (height - 1) * block * BLOCK), zero, (zero, zero, zero)
            for at in range(block * BLOCK, (block + 1) * BLOCK, LANES):
                for line in range((at + BLOCK) * height, (at + BLOCK + LANES) * height, 2 * LANES):
                    prefetch(history, line)  # the next block's rows, which are too short for the hardware to foresee
                old, pseudo, unit = load(anchor, at), load(slope, at), load_halves(scale, at)
                if l1:
                    pseudo = _pseudo_gradient(old, pseudo, l1 * unit)
                step = own_factor * pseudo
                for k in range(count):
                    step += factors[k] * load_halves(past, rows[k] * BLOCK + at)
                step = to_half(step)
                new = old + unit * step
                if l1:
                    new = _in_orthant(new, old, pseudo)
                    step = if_positive(magnitude(new), step, to_half((0.0 - old) / maximum(1e-30, unit)))
                store_halves(past, step_row * BLOCK + at, step)
                descent, norms = descent + pseudo * step, _move(x, gradient, at, new, l2, norms)
            _add_norms(pointer_to(sums, 8 * piece), descent, norms)


@Kernel
def _accept(
    part: int, parts: int, blocks: int, height: int, x: Floats, gradient: Floats, anchor: Floats, slope: Floats,
    scale: Halves, history: Halves, count: int, rows: Int64s, change_row: int, penalty: Floats, sums: Doubles,
    room: Floats,
) -> None:  # fmt: skip
    l1, zero = penalty[0], splat(0.0)
    first, last = part_range(_SLICES, part, parts)
    for piece in range(first, last):
        own = pointer_to(sums, piece * (2 * count + 2))
        low, high = part_range(blocks, piece, _SLICES)
        for block in range(low, high):
            past, scaled, unscaled = pointer_to(history, height * block * BLOCK), zero, zero
            for place in range(0, BLOCK, LANES):
                at = block * BLOCK + place
                for line in range(place * height, (place + LANES) * height, 2 * LANES):
                    prefetch(past, line)  # the rows arrive while the other vectors do
                new, unit = load(x, at), load_halves(scale, at)
                pseudo = unit * load(gradient, at)
                change = to_half(pseudo - load(slope, at))
                store(slope, at, pseudo)
                if l1:  # weights that stay at zero say nothing of the curvature where the others move
                    change = if_positive(magnitude(new) + magnitude(load(anchor, at)), change, zero)
                    pseudo = _pseudo_gradient(new, pseudo, l1 * unit)
                store_past_cache(anchor, at, new)
                store_halves(past, change_row * BLOCK + place, change)
                store(room, place, pseudo)
                store(room, BLOCK + place, change)
                plain = pseudo / maximum(1e-30, unit)
                scaled, unscaled = scaled + pseudo * pseudo, unscaled + plain * plain
            own[0] += lane_sum(scaled)
            own[1] += lane_sum(unscaled)
            for k in range(0, count, 2):
                a, b, c, d = zero, zero, zero, zero
                for place in range(0, BLOCK, LANES):
                    one, two = (
                        load_halves(past, rows[k] * BLOCK + place),
                        load_halves(past, rows[k + 1] * BLOCK + place),
                    )
                    pseudo, change = load(room, place), load(room, BLOCK + place)
                    a, b, c, d = a + one * pseudo, b + one * change, c + two * pseudo, d + two * change
                own[2 * k + 2] += lane_sum(a)
                own[2 * k + 3] += lane_sum(b)
                own[2 * k + 4] += lane_sum(c)
                own[2 * k + 5] += lane_sum(d)


@Kernel
def _rprop(
    part: int, parts: int, blocks: int, x: Floats, gradient: Floats, sizes: Floats, previous: Floats, scale: Halves,
    penalty: Floats, sums: Doubles,
) -> None:  # fmt: skip
    l1, l2, zero = penalty[0], penalty[1], splat(0.0)
    first, last = part_range(_SLICES, part, parts)
    for piece in range(first, last):
        low, high = part_range(blocks, piece, _SLICES)
        for block in range(low, high):
            norms = zero, zero, zero
            for at in range(block * BLOCK, (block + 1) * BLOCK, LANES):
                old, unit = load(x, at), load_halves(scale, at)
                pseudo = _pseudo_gradient(old, unit * load(gradient, at), l1 * unit)
                agreement = pseudo * load(previous, at)
                factor = if_positive(
                    agreement, splat(GROWTH), if_positive(0.0 - agreement, splat(SHRINKAGE), splat(1.0))
                )
                size = maximum(SMALLEST_STEP, minimum(LARGEST_STEP, load(sizes, at) * factor))
                kept = if_positive(0.0 - agreement, zero, pseudo)
                store(sizes, at, size)
                store(previous, at, kept)
                new = old - _sign(kept) * size
                norms = _move(x, gradient, at, _in_orthant(new, old, pseudo) if l1 else new, l2, norms)
            _add_norms(pointer_to(sums, 8 * piece), zero, norms)


@Kernel
def _add(part: int, parts: int, size: int, source: Floats, target: Floats) -> None:
    first, last = part_range(size // LANES, part, parts)
    for at in range(first * LANES, last * LANES, LANES):
        store(target, at, load(target, at) + load(source, at))


def add(source: np.ndarray, target: np.ndarray, threads: int) -> None:
    with parallel(_team(target, threads)):
        _add(len(source), source, target)


def _team(vector: np.ndarray, threads: int) -> int:
    return max(1, min(threads, len(vector) // BLOCK // _BLOCKS_WORTH_A_THREAD))


def _team_for(vectors: Vectors, threads: int) -> int:
    assert not any(vector.ctypes.data % (4 * LANES) for vector in vectors[:3]), "a vector must start on a cache line"
    return _team(vectors.x, threads)


def advance(
    vectors: Vectors, rows: list[int], factors: np.ndarray, own_factor: float, step_row: int, penalty: Penalty,
    threads: int,
) -> Norms:  # fmt: skip
    sums, numbers = np.zeros((_SLICES, 8)), np.array([*factors, own_factor, *penalty], np.float32)
    with parallel(_team_for(vectors, threads)):
        _advance.configured(
            pieces=_SLICES, cost=lambda: Cost((20 + 2 * len(rows)) * len(vectors.x), 2 * len(rows) * len(vectors.x))
        )(*vectors.history.shape[:2], *vectors, len(rows), np.array(rows, np.int64), numbers, step_row, sums)
    return Norms(*sums.sum(axis=0)[:4].tolist())


def accept(
    vectors: Vectors, rows: list[int], change_row: int, penalty: Penalty, threads: int
) -> tuple[float, float, np.ndarray]:
    """`rows` come in pairs."""
    sums, numbers = np.zeros((_SLICES, len(rows) + 1, 2)), np.array(penalty, np.float32)
    with parallel(_team_for(vectors, threads)):
        _accept.configured(
            pieces=_SLICES, cost=lambda: Cost((24 + 2 * len(rows)) * len(vectors.x), 4 * len(rows) * len(vectors.x))
        )(
            *vectors.history.shape[:2],
            *vectors,
            len(rows),
            np.array(rows, np.int64),
            change_row,
            numbers,
            sums,
            Scratch(2 * BLOCK),
        )
    totals = sums.sum(axis=0)
    return totals[0, 0], totals[0, 1], totals[1:]


def rprop(vectors: Vectors, penalty: Penalty, threads: int) -> Norms:
    sums = np.zeros((_SLICES, 8))
    with parallel(_team_for(vectors, threads)):
        _rprop.configured(pieces=_SLICES)(len(vectors.x) // BLOCK, *vectors[:5], np.array(penalty, np.float32), sums)
    return Norms(*sums.sum(axis=0)[:4].tolist())
