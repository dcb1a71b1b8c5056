"""The passes of batch optimisers over long vectors, fused so that an iteration reads each vector once or twice.

The objective is loss(x) + l1 · Σ|x| + l2 · Σx². Steps and gradients are kept in the space z = x / scale, where the
problem is better conditioned. The pseudo-gradient p is the gradient with the l1 term included: where a weight is 0,
it is the slope on the side that descends, or 0 if neither side does.
"""

from typing import NamedTuple, Protocol

import numpy as np

from manystream.kernels import Floats, Halves

BLOCK = 1024  # weights
TINY_SCALE = 1e-30  # stands in for a scale of 0 in a division

# RPROP multiplies a weight's step size by one of two factors, and holds it between two bounds.
GROWTH = 1.2
SHRINKAGE = 0.5
SMALLEST_STEP = 1e-8
LARGEST_STEP = 50.0


class Vectors(NamedTuple):
    """An optimiser's vectors. They come from a device's `zeros`, and their length is a multiple of `BLOCK`."""

    x: Floats
    gradient: Floats  # at x, of all but the l1 term
    anchor: Floats  # the last x that was accepted
    slope: Floats  # scale ∘ the gradient at the anchor
    scale: Halves  # a weight whose scale is 0 stays at 0
    history: Halves  # [block, row, BLOCK], so that all rows are read as one stream


class Penalty(NamedTuple):
    """The factors of Σ|x| and of Σx² in the objective."""

    l1: float
    l2: float


class Norms(NamedTuple):
    """Sums that a pass takes while it moves x."""

    descent: float  # p · s: the change in the objective that the step s makes, to first order
    squares: float  # Σx² of the new x
    magnitudes: float  # Σ|x|
    active: float  # the number of weights that are not zero

    def cost(self, penalty: Penalty) -> float:
        """Return the penalty terms of the objective."""
        return penalty.l1 * self.magnitudes + penalty.l2 * self.squares


class DescentKernels(Protocol):
    """The functions that `device.descent` has on every device. They return sums, so they cannot be recorded."""

    def advance(
        self, vectors: Vectors, rows: list[int], factors: np.ndarray, pseudo_factor: float, step_row: int,
        penalty: Penalty, threads: int,
    ) -> Norms:  # fmt: skip
        """Set x = anchor + scale ∘ s, where s = pseudo_factor · p + Σ factors[k] · history[rows[k]].

        The step s is rounded to bfloat16, and kept in the history's `step_row`. Under l1, a weight that would change
        sign, or leave zero uphill, is set to zero. The gradient is reset to 2 · l2 · x, ready for the loss's part.
        """

    def accept(
        self, vectors: Vectors, rows: list[int], change_row: int, penalty: Penalty, threads: int
    ) -> tuple[float, float, np.ndarray]:
        """Move the anchor to x, and keep the change y of the scaled gradient in the history's `change_row`.

        Return p · p, the same for p / scale, and a [len(rows), 2] array of each row's products with p and with y.
        The number of `rows` must be even.
        """

    def rprop(self, vectors: Vectors, penalty: Penalty, threads: int) -> Norms:
        """Take a step of iRPROP−, and reset the gradient to 2 · l2 · x.

        `anchor` holds each weight's step size, and `slope` the previous step's p. `history` is not used.
        """
