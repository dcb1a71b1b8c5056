"""The passes of batch optimisers over long vectors, fused so that an iteration reads each vector once or twice.

The objective is loss(x) + l1 · Σ|x| + l2 · Σx². Steps and gradients are kept in the space z = x / scale, where the
problem is better conditioned. The pseudo-gradient p is the slope of the steepest descent, the l1 term included.

`advance(vectors, rows, factors, own_factor, step_row, penalty, threads)` sets x = anchor + scale ∘ s, where
s = own_factor · p + Σ factors[k] · history[rows[k]], rounded to bfloat16 and kept in `step_row`. Under l1, a weight
that would change sign, or leave zero uphill, is set to zero. The gradient restarts from 2 · l2 · x.

`accept(vectors, rows, change_row, penalty, threads)` moves the anchor to x, and keeps the change y of the gradient in
`change_row`. It returns p · p, the same unscaled, and for each of `rows` its products with p and with y.

`rprop(vectors, penalty, threads)` takes a step of iRPROP−, with the step sizes in `anchor` and the last p in `slope`.
"""

from typing import NamedTuple, Protocol

import numpy as np

from manystream.kernels import Array

BLOCK = 1024
GROWTH, SHRINKAGE, SMALLEST_STEP, LARGEST_STEP = 1.2, 0.5, 1e-8, 50.0  # of RPROP


class Vectors(NamedTuple):
    """They come from a device's `zeros`, and their length is a multiple of `BLOCK`."""

    x: Array
    gradient: Array  # of all but the l1 term
    anchor: Array  # the last x that was accepted
    slope: Array  # scale ∘ its gradient
    scale: Array  # bfloat16; a weight whose scale is 0 stays at 0
    history: Array  # bfloat16, [block, row, place in the block], so that all rows are read as one stream


class Penalty(NamedTuple):
    l1: float
    l2: float


class Norms(NamedTuple):
    """Of the new x."""

    descent: float  # p · s
    squares: float
    magnitudes: float
    active: float  # weights that are not zero

    def cost(self, penalty: Penalty) -> float:
        return penalty.l1 * self.magnitudes + penalty.l2 * self.squares


class DescentKernels(Protocol):
    """The functions that `device.descent` has on every device."""

    def advance(
        self,
        vectors: Vectors,
        rows: list[int],
        factors: np.ndarray,
        own_factor: float,
        step_row: int,
        penalty: Penalty,
        threads: int,
    ) -> Norms: ...

    def accept(
        self, vectors: Vectors, rows: list[int], change_row: int, penalty: Penalty, threads: int
    ) -> tuple[float, float, np.ndarray]: ...

    def rprop(self, vectors: Vectors, penalty: Penalty, threads: int) -> Norms: ...
