from manystream.kernels import LANES, Array, Floats, Ints
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.rowwise import softmax_row
from manystream.kernels.native.vector import load, part_range, pointer_to, splat, store


@Kernel
def _loss(
    part: int, parts: int, logits: Floats, rows: int, width: int, bias: Floats, targets: Ints, losses: Floats,
    gradient: int,
) -> None:  # fmt: skip
    first, last = part_range(rows, part, parts)
    for row in range(first, last):
        scores, counted = pointer_to(logits, row * width), targets[row] >= 0
        for j in range(0, width, LANES):
            store(scores, j, load(scores, j) + load(bias, j) if counted else splat(0.0))
        losses[row] = softmax_row(scores, width, targets[row], gradient) if counted else 0.0


def loss(logits: Array, bias: Array, targets: Array, losses: Array, gradient: bool) -> None:
    _loss.configured(pieces=logits.size >> 14)(logits, *logits.shape, bias, targets, losses, gradient)
