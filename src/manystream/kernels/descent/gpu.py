"""Triton kernels for `DescentKernels`.

There is a program for each block. Each leaves its partial sums in a separate row, and the rows are added in float64.
"""

import numpy as np
import torch
import triton
import triton.language as tl

from manystream.kernels import descent
from manystream.kernels.descent import BLOCK, Norms, Penalty, Vectors

_GROWTH = tl.constexpr(descent.GROWTH)
_SHRINKAGE = tl.constexpr(descent.SHRINKAGE)
_SMALLEST_STEP = tl.constexpr(descent.SMALLEST_STEP)
_LARGEST_STEP = tl.constexpr(descent.LARGEST_STEP)
_TINY_SCALE = tl.constexpr(descent.TINY_SCALE)


@triton.jit
def _load_halves(pointers: tl.tensor) -> tl.tensor:
    return (tl.load(pointers).to(tl.int32) << 16).to(tl.float32, bitcast=True)


@triton.jit
def _store_halves(pointers: tl.tensor, values: tl.tensor) -> None:
    tl.store(pointers, (values.to(tl.int32, bitcast=True) >> 16).to(tl.int16))


@triton.jit
def _to_half(values: tl.tensor) -> tl.tensor:
    """Round to the nearest float32 that bfloat16 can hold."""
    return ((values.to(tl.int32, bitcast=True) + 0x8000) >> 16 << 16).to(tl.float32, bitcast=True)


@triton.jit
def _pseudo_gradient(x: tl.tensor, slope: tl.tensor, l1: tl.tensor) -> tl.tensor:
    l1_slope_at_zero = tl.maximum(-l1, tl.minimum(l1, -slope))
    return slope + tl.where(x > 0, l1, tl.where(x < 0, -l1, l1_slope_at_zero))


@triton.jit
def _project_to_orthant(new: tl.tensor, old: tl.tensor, pseudo: tl.tensor) -> tl.tensor:
    """Return `new` with 0 for each weight that changed sign, or left zero uphill."""
    side = tl.where(old == 0, -pseudo, old)
    return tl.where(((side > 0) & (new > 0)) | ((side < 0) & (new < 0)), new, 0.0)


@triton.jit
def _move(x: tl.tensor, gradient: tl.tensor, new: tl.tensor, l2: float, sums: tl.tensor) -> None:
    """Store new weights, the gradient of their l2 term, and the last three fields of their `Norms`."""
    tl.store(x, new)
    tl.store(gradient, 2 * l2 * new)
    tl.store(sums + 1, tl.sum(new * new))
    tl.store(sums + 2, tl.sum(tl.abs(new)))
    tl.store(sums + 3, tl.sum((new != 0).to(tl.float32)))


@triton.jit
def _advance(
    vectors: Vectors, factors: tl.tensor, sums: tl.tensor, pseudo_factor: float, l1: float, l2: float,
    HEIGHT: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """`factors` has one for each of the history's HEIGHT rows, and then the index of the step's row."""
    block = tl.program_id(0).to(tl.int64)
    index = block * BLOCK + tl.arange(0, BLOCK)
    history = vectors.history + block * (HEIGHT * BLOCK) + tl.arange(0, BLOCK)
    old = tl.load(vectors.anchor + index)
    scale = _load_halves(vectors.scale + index)
    pseudo = _pseudo_gradient(old, tl.load(vectors.slope + index), l1 * scale)
    step = pseudo_factor * pseudo
    for row in range(HEIGHT):
        factor = tl.load(factors + row)
        if factor != 0:
            step += factor * _load_halves(history + row * BLOCK)
    step = _to_half(step)
    new = old + scale * step
    if l1 > 0:
        new = _project_to_orthant(new, old, pseudo)
        step = tl.where(new == 0, _to_half(-old / tl.maximum(scale, _TINY_SCALE)), step)
    step_row = tl.load(factors + HEIGHT).to(tl.int32)
    _store_halves(history + step_row * BLOCK, step)
    tl.store(sums + 4 * block, tl.sum(pseudo * step))
    _move(vectors.x + index, vectors.gradient + index, new, l2, sums + 4 * block)


@triton.jit(do_not_specialize=["change_row"])
def _accept(
    vectors: Vectors, sums: tl.tensor, change_row: int, l1: float, HEIGHT: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """`sums` is [block, HEIGHT + 1, 2]: each row's products with p and y, and then the two squared norms of p."""
    block = tl.program_id(0).to(tl.int64)
    index = block * BLOCK + tl.arange(0, BLOCK)
    history = vectors.history + block * (HEIGHT * BLOCK) + tl.arange(0, BLOCK)
    block_sums = sums + block * (2 * HEIGHT + 2)
    new = tl.load(vectors.x + index)
    scale = _load_halves(vectors.scale + index)
    slope = scale * tl.load(vectors.gradient + index)
    change = _to_half(slope - tl.load(vectors.slope + index))
    if l1 > 0:
        change = tl.where((new == 0) & (tl.load(vectors.anchor + index) == 0), 0.0, change)
    pseudo = _pseudo_gradient(new, slope, l1 * scale)
    unscaled = pseudo / tl.maximum(scale, _TINY_SCALE)
    tl.store(block_sums + 2 * HEIGHT, tl.sum(pseudo * pseudo))
    tl.store(block_sums + 2 * HEIGHT + 1, tl.sum(unscaled * unscaled))
    for row in range(HEIGHT):
        values = tl.where(row == change_row, change, _load_halves(history + row * BLOCK))
        tl.store(block_sums + 2 * row, tl.sum(values * pseudo))
        tl.store(block_sums + 2 * row + 1, tl.sum(values * change))
    tl.store(vectors.slope + index, slope)
    tl.store(vectors.anchor + index, new)
    _store_halves(history + change_row * BLOCK, change)


@triton.jit
def _rprop(
    x: tl.tensor, gradient: tl.tensor, sizes: tl.tensor, previous: tl.tensor, scales: tl.tensor, sums: tl.tensor,
    l1: float, l2: float, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    block = tl.program_id(0).to(tl.int64)
    index = block * BLOCK + tl.arange(0, BLOCK)
    old = tl.load(x + index)
    scale = _load_halves(scales + index)
    pseudo = _pseudo_gradient(old, scale * tl.load(gradient + index), l1 * scale)
    agreement = pseudo * tl.load(previous + index)
    factor = tl.where(agreement > 0, _GROWTH, tl.where(agreement < 0, _SHRINKAGE, 1.0))
    size = tl.maximum(_SMALLEST_STEP, tl.minimum(_LARGEST_STEP, tl.load(sizes + index) * factor))
    followed = tl.where(agreement < 0, 0.0, pseudo)  # after a change of sign, a weight rests
    tl.store(sizes + index, size)
    tl.store(previous + index, followed)
    new = old - tl.where(followed > 0, size, tl.where(followed < 0, -size, 0.0))
    if l1 > 0:
        new = _project_to_orthant(new, old, pseudo)
    _move(x + index, gradient + index, new, l2, sums + 4 * block)


def _total_over_blocks(sums: torch.Tensor) -> np.ndarray:
    return sums.sum(0, dtype=torch.float64).cpu().numpy()


def advance(
    vectors: Vectors, rows: list[int], factors: np.ndarray, pseudo_factor: float, step_row: int, penalty: Penalty,
    threads: int,
) -> Norms:  # fmt: skip
    blocks, height, _ = vectors.history.shape
    row_factors = np.zeros(height + 1, np.float32)
    row_factors[rows] = factors
    row_factors[height] = step_row
    sums = vectors.x.new_empty(blocks, 4)
    on_device = torch.from_numpy(row_factors).to(sums.device)
    _advance[(blocks,)](
        vectors, on_device, sums, float(pseudo_factor), float(penalty.l1), float(penalty.l2), HEIGHT=height, BLOCK=BLOCK
    )
    return Norms(*_total_over_blocks(sums).tolist())


def accept(
    vectors: Vectors, rows: list[int], change_row: int, penalty: Penalty, threads: int
) -> tuple[float, float, np.ndarray]:
    blocks, height, _ = vectors.history.shape
    sums = vectors.x.new_empty(blocks, height + 1, 2)
    _accept[(blocks,)](vectors, sums, change_row, float(penalty.l1), HEIGHT=height, BLOCK=BLOCK)
    totals = _total_over_blocks(sums)
    return totals[height, 0], totals[height, 1], totals[rows]


def rprop(vectors: Vectors, penalty: Penalty, threads: int) -> Norms:
    blocks = len(vectors.x) // BLOCK
    sums = vectors.x.new_zeros(blocks, 4)
    _rprop[(blocks,)](
        vectors.x, vectors.gradient, vectors.anchor, vectors.slope, vectors.scale, sums, float(penalty.l1),
        float(penalty.l2), BLOCK=BLOCK,
    )  # fmt: skip
    return Norms(*_total_over_blocks(sums).tolist())
