"""Sums and products of long vectors, entry by entry. `factors`, a diagonal matrix, may be None for the identity."""

from typing import Protocol

from manystream.kernels import Array


class VectorsKernels(Protocol):
    """The functions that `device.vectors` has on every device."""

    def combine(self, out: Array, a: float, first: Array, b: float, second: Array, factors: Array = None) -> None:
        """out = a · factors ∘ first + b · second. `out` may be either."""

    def dot(self, first: Array, second: Array, factors: Array, threads: int) -> float: ...

    def precondition(self, factors: Array, squares: Array, gradient: Array, rate: float, damping: float) -> None:
        """Move `squares` towards the gradient's by a share `rate`. Then factors = 1 / (√squares + damping)."""
