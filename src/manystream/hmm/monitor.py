"""When to stop."""

import math
import sys
from collections import deque


class ConvergenceMonitor:
    """As hmmlearn's: `converged` is also true once the iterations have run out."""

    _template = "{iter:10} {log_prob:16.8f} {delta:+16.8f}"

    def __init__(self, tol: float, n_iter: int, verbose: bool) -> None:
        self.tol, self.n_iter, self.verbose = tol, n_iter, verbose
        self.history: deque[float] = deque()
        self.iter = 0

    def __repr__(self) -> str:
        shown = vars(self) | {"history": list(self.history)}
        lines = [f"    {name}={shown[name]}," for name in sorted(shown)]
        return "\n".join([f"{type(self).__name__}(", *lines, ")"])

    def _reset(self) -> None:
        self.history = type(self.history)()  # a program may have kept the last one
        self.iter = 0

    @property
    def _gain(self) -> float:
        return self.history[-1] - self.history[-2] if len(self.history) > 1 else math.nan

    def report(self, log_prob: float) -> None:
        self.history.append(log_prob)
        self.iter += 1
        if self.verbose:
            print(self._template.format(iter=self.iter, log_prob=log_prob, delta=self._gain), file=sys.stderr)

    @property
    def converged(self) -> bool:
        return self.iter >= self.n_iter or self._gain < self.tol
