"""The softmax loss on a CPU."""

from manystream.kernels import LANES, Floats, Ints
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.rowwise import softmax_row
from manystream.kernels.native.vector import load, part_range, pointer_to, splat, store

_LOGITS_PER_PIECE = 1 << 14


@Kernel
def _loss(
    part: int, parts: int, logits: Floats, rows: int, width: int, bias: Floats, targets: Ints, losses: Floats,
    gradient: int,
) -> None:  # fmt: skip
    first, last = part_range(rows, part, parts)
    for row in range(first, last):
        scores = pointer_to(logits, row * width)
        counted = targets[row] >= 0
        for j in range(0, width, LANES):
            store(scores, j, load(scores, j) + load(bias, j) if counted else splat(0.0))
        losses[row] = softmax_row(scores, width, targets[row], gradient) if counted else 0.0


def loss(logits: Floats, bias: Floats, targets: Ints, losses: Floats, gradient: bool) -> None:
    rows, width = logits.shape
    _loss.configured(pieces=logits.size // _LOGITS_PER_PIECE)(logits, rows, width, bias, targets, losses, gradient)
