"""Decide when training stops."""

import math
import sys
from collections import deque


class ConvergenceMonitor:
    """Keeps the objective of each iteration in `history`, as hmmlearn's class of this name does."""

    _template = "{iter:10} {log_prob:16.8f} {delta:+16.8f}"

    def __init__(self, tol: float, n_iter: int, verbose: bool) -> None:
        self.tol = tol
        self.n_iter = n_iter
        self.verbose = verbose
        self.history: deque[float] = deque()
        self.iter = 0

    def __repr__(self) -> str:
        attributes = vars(self) | {"history": list(self.history)}
        lines = [f"    {name}={attributes[name]}," for name in sorted(attributes)]
        return "\n".join([f"{type(self).__name__}(", *lines, ")"])

    def _reset(self) -> None:
        self.history = type(self.history)()  # a new object, since a caller may have kept the old one
        self.iter = 0

    @property
    def _gain(self) -> float:
        """How much the last iteration raised the objective, or NaN before the second iteration."""
        if len(self.history) < 2:
            return math.nan
        return self.history[-1] - self.history[-2]

    def report(self, log_prob: float) -> None:
        """Record one iteration's objective, and print it if `verbose`."""
        self.history.append(log_prob)
        self.iter += 1
        if self.verbose:
            print(self._template.format(iter=self.iter, log_prob=log_prob, delta=self._gain), file=sys.stderr)

    @property
    def converged(self) -> bool:
        """Whether the last gain was below `tol`. As in hmmlearn, it is also true once the iterations have run out."""
        return self.iter >= self.n_iter or self._gain < self.tol
