"""Hashed maximum-entropy features: each n-gram history names a run of weights, which is added to the logits.

`starts` holds, token by token, where the run of each order begins. A start of −1 ends that token's orders.
A run is `sizes[token]` long, but stops at the end of the table, and then the higher orders stop there too.
"""

from typing import Protocol

from manystream.kernels import Array

# Adagrad keeps one sum for the runs that start within each stretch of this many weights.
STRETCH = 16


class DirectKernels(Protocol):
    """The functions that `device.direct` has on every device."""

    def add(self, weights: Array, starts: Array, sizes: Array, out: Array, accumulate: bool) -> None:
        """out[token, :size] (+)= the sum of the token's runs. The rest of `out` is left alone."""

    def update(self, weights: Array, squares: Array, starts: Array, sizes: Array, gradient: Array, rate: Array) -> None:
        """s += ‖g‖² for all runs, and then w −= rate[0] · g / √s."""
