"""A program for each row makes one pass for the normaliser, and one that overwrites the logits with their gradient."""

import triton
import triton.language as tl

from manystream.kernels import Floats, Ints

WIDEST_BLOCK = 4096


@triton.jit
def _scores(logits: tl.tensor, bias: tl.tensor, columns: tl.tensor, width: int) -> tl.tensor:
    mask = columns < width
    values = tl.load(logits + columns, mask=mask, other=0.0).to(tl.float32)
    return values + tl.load(bias + columns, mask=mask, other=float("-inf"))


@triton.jit
def _loss(
    logits: tl.tensor, bias: tl.tensor, targets: tl.tensor, losses: tl.tensor, WIDTH: tl.constexpr,
    GRADIENT: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0)
    logits += row.to(tl.int64) * WIDTH
    target = tl.load(targets + row)
    peak = tl.full((), -1e30, tl.float32)
    total = tl.full((), 0.0, tl.float32)  # Σ exp(score − peak)
    target_score = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, WIDTH, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        scores = _scores(logits, bias, columns, WIDTH)
        target_score += tl.where(columns == target, scores, 0.0)
        new_peak = tl.maximum(peak, tl.max(scores))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(scores - new_peak))
        peak = new_peak
    normaliser = peak + tl.log(total)
    tl.store(losses + row, tl.where(target >= 0, normaliser - tl.sum(target_score), 0.0))
    if GRADIENT:
        for start in range(0, WIDTH, BLOCK):
            columns = start + tl.arange(0, BLOCK)
            probabilities = tl.exp(_scores(logits, bias, columns, WIDTH) - normaliser)
            gradient = probabilities - tl.where(columns == target, 1.0, 0.0)
            tl.store(logits + columns, tl.where(target >= 0, gradient, 0.0), mask=columns < WIDTH)


def loss(logits: Floats, bias: Floats, targets: Ints, losses: Floats, gradient: bool) -> None:
    rows, width = logits.shape
    block = min(WIDEST_BLOCK, max(256, triton.next_power_of_2(width)))
    warps = 4 if block < 2048 else 8
    _loss[(rows,)](logits, bias, targets, losses, WIDTH=width, GRADIENT=gradient, BLOCK=block, num_warps=warps)
