"""Sums and products of long float32 vectors, entry by entry. Their length is a multiple of `LANES`."""

from typing import Protocol

from manystream.kernels import Array


class VectorsKernels(Protocol):
    """The functions that `device.vectors` has on every device."""

    def combine(self, out: Array, a: float, first: Array, b: float, second: Array, factors: Array = None) -> None:
        """Set out = a · factors ∘ first + b · second. `out` may be either input, and None stands for factors of 1."""

    def dot(self, first: Array, second: Array, factors: Array, threads: int) -> float:
        """Return Σ factors ∘ first ∘ second, where None stands for factors of 1. This call cannot be recorded."""

    def precondition(self, factors: Array, squares: Array, gradient: Array, rate: float, damping: float) -> None:
        """Move `squares` a fraction `rate` of the way to gradient², and then set factors = 1 / (√squares + damping)."""
