"""`DescentKernels` in plain NumPy."""

import numpy as np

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


def from_halves(halves: np.ndarray) -> np.ndarray:
    """Return bfloat16 numbers, which are held as int16, as a flat float32 vector."""
    return (halves.astype(np.int32) << 16).view(np.float32).reshape(-1)


def to_halves(values: np.ndarray) -> np.ndarray:
    """Return the values rounded to bfloat16, held as int16."""
    return ((values.astype(np.float32).view(np.int32) + 0x8000) >> 16).astype(np.int16)


def _round_to_halves(values: np.ndarray) -> np.ndarray:
    return from_halves(to_halves(values))


def _pseudo_gradient(x: np.ndarray, slope: np.ndarray, l1: np.ndarray) -> np.ndarray:
    return np.where(x == 0, slope - np.clip(slope, -l1, l1), slope + l1 * np.sign(x))


def _project_to_orthant(new: np.ndarray, old: np.ndarray, pseudo: np.ndarray) -> np.ndarray:
    """Return `new` with 0 for each weight that changed sign, or left zero uphill."""
    allowed_sign = np.where(old == 0, -np.sign(pseudo), np.sign(old))
    return np.where(new * allowed_sign > 0, new, 0)


def _move(vectors: Vectors, x: np.ndarray, descent: float, penalty: Penalty) -> Norms:
    """Store the new x and the gradient of its l2 term, and return its norms."""
    vectors.x[:] = x
    vectors.gradient[:] = 2 * penalty.l2 * x
    return Norms(descent, np.square(x, dtype=float).sum(), np.abs(x).sum(dtype=float), float(np.count_nonzero(x)))


def advance(
    vectors: Vectors, rows: list[int], factors: np.ndarray, pseudo_factor: float, step_row: int, penalty: Penalty,
    threads: int,
) -> Norms:  # fmt: skip
    scale = from_halves(vectors.scale)
    anchor = vectors.anchor
    pseudo = _pseudo_gradient(anchor, vectors.slope, penalty.l1 * scale)
    step = pseudo_factor * pseudo
    for row, factor in zip(rows, factors, strict=True):
        step = step + factor * from_halves(vectors.history[:, row])
    step = _round_to_halves(step)
    x = anchor + scale * step
    if penalty.l1:
        x = _project_to_orthant(x, anchor, pseudo)
        step_to_zero = _round_to_halves(-anchor / np.maximum(scale, TINY_SCALE))
        step = np.where(x == 0, step_to_zero, step)
    vectors.history[:, step_row] = to_halves(step).reshape(-1, BLOCK)
    return _move(vectors, x, pseudo.astype(float) @ step, penalty)


def accept(
    vectors: Vectors, rows: list[int], change_row: int, penalty: Penalty, threads: int
) -> tuple[float, float, np.ndarray]:
    scale = from_halves(vectors.scale)
    slope = scale * vectors.gradient
    change = slope - vectors.slope
    if penalty.l1:
        change[(vectors.x == 0) & (vectors.anchor == 0)] = 0
    vectors.history[:, change_row] = to_halves(change).reshape(-1, BLOCK)
    vectors.slope[:] = slope
    vectors.anchor[:] = vectors.x

    pseudo = _pseudo_gradient(vectors.x, slope, penalty.l1 * scale).astype(float)
    unscaled = pseudo / np.maximum(scale, TINY_SCALE)
    pseudo_and_change = np.stack([pseudo, from_halves(vectors.history[:, change_row])], axis=1)
    products = np.array([from_halves(vectors.history[:, row]) @ pseudo_and_change for row in rows]).reshape(-1, 2)
    return pseudo @ pseudo, np.square(unscaled).sum(), products


def rprop(vectors: Vectors, penalty: Penalty, threads: int) -> Norms:
    scale = from_halves(vectors.scale)
    sizes = vectors.anchor
    previous = vectors.slope
    pseudo = _pseudo_gradient(vectors.x, scale * vectors.gradient, penalty.l1 * scale)
    agreement = pseudo * previous
    sizes *= np.select([agreement > 0, agreement < 0], [GROWTH, SHRINKAGE], 1)
    sizes[:] = np.clip(sizes, SMALLEST_STEP, LARGEST_STEP)
    previous[:] = np.where(agreement < 0, 0, pseudo)  # a weight whose gradient changed sign rests for a step
    x = vectors.x - np.sign(previous) * sizes
    if penalty.l1:
        x = _project_to_orthant(x, vectors.x, pseudo)
    return _move(vectors, x, 0.0, penalty)
