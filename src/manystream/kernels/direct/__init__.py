"""Hashed maximum-entropy features: each n-gram history names a run of weights, which is added to the logits."""

from typing import NamedTuple, Protocol

from manystream.kernels import Floats, Ints

# Adagrad keeps one sum for all the runs that start within a stretch of this many weights.
STRETCH = 16


class Runs(NamedTuple):
    """Each token's runs of weights, one for each n-gram order.

    A run stops at the end of the table, and the runs of the token's higher orders are then cut to the same length.
    """

    starts: Ints  # [tokens · orders], token by token. A start of −1 ends that token's orders
    sizes: Ints  # [tokens]: the length of the token's runs
    orders: int


class DirectKernels(Protocol):
    """The functions that `device.direct` has on every device."""

    def add(self, weights: Floats, runs: Runs, out: Floats, accumulate: bool) -> None:
        """Set out[token, :size] to the sum of the token's runs, or add that sum. The rest of `out` is left alone."""

    def update(self, weights: Floats, squares: Floats, runs: Runs, gradient: Floats, rate: Floats) -> None:
        """Take an Adagrad step with each token's row g: s += ‖g‖² for all runs, and then w −= rate[0] · g / √s."""
