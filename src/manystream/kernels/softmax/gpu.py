"""A program per row: one pass for the normaliser, and one that overwrites the logits with their gradient."""

import triton
import triton.language as tl

from manystream.kernels import Array

WIDEST_BLOCK = 4096


@triton.jit
def _scores(logits: tl.tensor, bias: tl.tensor, columns: tl.tensor, width: int) -> tl.tensor:
    mask = columns < width
    return tl.load(logits + columns, mask=mask, other=0.0).to(tl.float32) + tl.load(
        bias + columns, mask=mask, other=float("-inf")
    )


@triton.jit
def _loss(
    logits: tl.tensor, bias: tl.tensor, targets: tl.tensor, losses: tl.tensor, WIDTH: tl.constexpr,
    GRADIENT: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0)
    logits += row.to(tl.int64) * WIDTH
    target = tl.load(targets + row)
    peak, total = tl.full((), -1e30, tl.float32), tl.full((), 0.0, tl.float32)
    chosen = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, WIDTH, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        scores = _scores(logits, bias, columns, WIDTH)
        chosen += tl.where(columns == target, scores, 0.0)
        higher = tl.maximum(peak, tl.max(scores))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(scores - higher))
        peak = higher
    normaliser = peak + tl.log(total)
    tl.store(losses + row, tl.where(target >= 0, normaliser - tl.sum(chosen), 0.0))
    if GRADIENT:
        for start in range(0, WIDTH, BLOCK):
            columns = start + tl.arange(0, BLOCK)
            gradient = tl.exp(_scores(logits, bias, columns, WIDTH) - normaliser) - tl.where(
                columns == target, 1.0, 0.0
            )
            tl.store(logits + columns, tl.where(target >= 0, gradient, 0.0), mask=columns < WIDTH)


def loss(logits: Array, bias: Array, targets: Array, losses: Array, gradient: bool) -> None:
    rows, width = logits.shape
    block = min(WIDEST_BLOCK, max(256, triton.next_power_of_2(width)))
    _loss[(rows,)](
        logits,
        bias,
        targets,
        losses,
        WIDTH=width,
        GRADIENT=gradient,
        BLOCK=block,
        num_warps=4 if block < 2048 else 8,
    )
