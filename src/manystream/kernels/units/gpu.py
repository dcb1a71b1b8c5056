"""Triton kernels for `UnitsKernels`."""

import torch
import triton
import triton.language as tl

from manystream.kernels import Array
from manystream.kernels.dropout import RESOLUTION, site_key
from manystream.kernels.dropout.gpu import mix, uniform
from manystream.kernels.units import NORMAL_SCALE, NORMAL_STRIDE, RELU, SIGMOID, Noise, Units

_SIGMOID = tl.constexpr(SIGMOID)
_RELU = tl.constexpr(RELU)
_NORMAL_SCALE = tl.constexpr(NORMAL_SCALE)
_NORMAL_STRIDE = tl.constexpr(NORMAL_STRIDE)
_BLOCK = 1024  # elements for one program
_TILE = 32  # rows and columns that a program sums at a time


@triton.jit
def _draw(x: tl.tensor, keys: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    """Return random states of units whose inputs are x."""
    if KIND == _SIGMOID:
        drawn = (tl.sigmoid(x) > uniform(keys)).to(tl.float32)
    else:
        normal = uniform(keys) - 2.0
        for k in tl.static_range(1, 4):
            normal += uniform(keys + k * _NORMAL_STRIDE)
        normal *= _NORMAL_SCALE
        drawn = tl.maximum(x + tl.sqrt(tl.sigmoid(x)) * normal, 0.0) if KIND == _RELU else x + normal
    return drawn


@triton.jit
def _activate(
    matrix: tl.tensor, bias: tl.tensor, seed: tl.tensor, samples: tl.tensor, size: int, width: int, units: int,
    scale: float, site: int, threshold: int, KIND: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < size
    column = index % width
    is_unit = column < units
    x = tl.load(matrix + index, mask=inside, other=0.0).to(tl.float32) + tl.load(bias + column)
    out = x
    if KIND == _SIGMOID:
        out = tl.sigmoid(x)
    if KIND == _RELU:
        out = tl.where(x < 0, 0.0, x)  # lets a NaN through
    if seed is not None:
        keys = index + (tl.load(seed) ^ site)
        out = tl.where(mix(keys) >= threshold, out, 0.0)
    tl.store(matrix + index, tl.where(is_unit, out * scale, 0.0), mask=inside)
    if samples is not None:
        tl.store(samples + index, tl.where(is_unit, _draw(x, keys, KIND), 0.0), mask=inside)


@triton.jit
def _backpropagate(
    gradient: tl.tensor, outputs: tl.tensor, size: int, scale: float, KIND: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < size
    out = tl.load(outputs + index, mask=inside, other=0.0).to(tl.float32)
    slope = out * (1 - out / scale) if KIND == _SIGMOID else tl.where(out > 0, scale, 0.0)
    incoming = tl.load(gradient + index, mask=inside, other=0.0).to(tl.float32)
    tl.store(gradient + index, incoming * slope, mask=inside)


@triton.jit
def _contrast(
    data: tl.tensor, model: tl.tensor, sums: tl.tensor, squares: tl.tensor, width: int, ROWS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:  # fmt: skip
    columns = tl.program_id(0) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    total_square = tl.zeros((TILE, TILE), tl.float32)
    for top in range(0, ROWS, TILE):
        rows = top + tl.arange(0, TILE).to(tl.int64)
        index = rows[:, None] * width + columns[None, :]
        inside = (rows < ROWS)[:, None] & (columns < width)[None, :]
        difference = tl.load(model + index, mask=inside, other=0.0).to(tl.float32)
        difference -= tl.load(data + index, mask=inside, other=0.0).to(tl.float32)
        total += difference
        total_square += difference * difference
    tl.store(sums + columns, tl.sum(total, 0), mask=columns < width)
    tl.store(squares + columns, tl.sum(total_square, 0), mask=columns < width)


def activate(
    matrix: Array, units: Units, noise: Noise | None = None, samples: Array = None, scale: float = 1.0
) -> None:
    size = matrix.numel()
    noise = noise or Noise(seed=None, site=0)
    threshold = int(noise.dropout * RESOLUTION)
    _activate[(triton.cdiv(size, _BLOCK),)](
        matrix, units.bias, noise.seed, samples, size, matrix.shape[1], units.size, float(scale), site_key(noise.site),
        threshold, KIND=units.kind, BLOCK=_BLOCK,
    )  # fmt: skip


def backpropagate(gradient: Array, outputs: Array, kind: int, scale: float) -> None:
    size = gradient.numel()
    _backpropagate[(triton.cdiv(size, _BLOCK),)](gradient, outputs, size, float(scale), KIND=kind, BLOCK=_BLOCK)


def contrast(data: Array, model: Array, sums: Array, squares: Array) -> None:
    rows, width = data.shape
    _contrast[(triton.cdiv(width, _TILE),)](data, model, sums, squares, width, ROWS=rows, TILE=_TILE)


def mistakes(logits: Array, classes: int, targets: Array, out: Array) -> None:
    target_logits = torch.gather(logits, 1, targets.clamp(min=0).long()[:, None])
    beaten = (logits[:, :classes] < target_logits).sum(dim=1)
    out.copy_((beaten < classes - 1) & (targets >= 0))
