"""L-BFGS, which under an l1 penalty is OWL-QN.

The two-loop recursion runs on a small matrix of dot products. It gives the direction as a combination of the stored
vectors, so they are read once to form it and once to update the products, and not four times.
"""

import math
from typing import Any

import numpy as np

from manystream.kernels import Array
from manystream.kernels.descent import BLOCK, Norms, Vectors
from manystream.optim.base import Iteration, Optimiser, Problem, finite
from manystream.runtime.checkpoints import check_numbers

_SUFFICIENT_DECREASE = 1e-4
_NEGLIGIBLE = 1e-8  # a share of the objective that is not worth a step
# Rounding in float32 blurs the objective by up to this share, long before it blurs the gradient. So near the optimum
# a limited number of steps are taken on trust, if the objective neither confirms nor refutes them.
_BLUR, _MOST_ON_TRUST = 2e-6, 30


def bytes_needed(length: int, memories: int) -> int:
    return length * (4 * 4 + 2 + 4 * (memories + 1))


class LBFGS(Optimiser):
    """Pair k is a step s, in row 2k of the history, and the change y of the gradient over it, in row 2k + 1."""

    def __init__(self, problem: Problem, memories: int, most_trials: int = 20) -> None:
        self.device, self._problem, self._most_trials = problem.device, problem, most_trials
        device, length, rows = problem.device, len(problem.x), 2 * memories + 2
        self._passes, self._memories = device.descent, memories
        self.arrays = {"anchor": device.zeros(length), "slope": device.zeros(length)}
        self.arrays["history"] = device.zeros((length // BLOCK, rows, BLOCK), np.int16)
        self._vectors = Vectors(problem.x, problem.gradient, scale=device.put(problem.scale), **self.arrays)
        device.copy(problem.x, self.arrays["anchor"])
        self.numbers = {
            "objective": None,
            "on_trust": 0,
            "pairs": [],  # oldest first
            "slope_squared": 0.0,  # p · p, where p is the pseudo-gradient
            "with_slope": [0.0] * rows,  # each row's product with p
            "with_change": [[0.0] * rows for _ in range(memories + 1)],  # and with the y of each pair that is no older
        }

    def restore(self, numbers: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        super().restore(numbers, arrays)
        pairs = numbers["pairs"]  # they choose rows of the history inside kernels
        check_numbers(pairs, [0] * len(pairs), "the optimiser's pairs")
        if not len(set(pairs)) == len(pairs) <= self._memories or max(pairs, default=0) > self._memories:
            raise ValueError("the optimiser's pairs are not those of its history")
        if pairs and not np.isfinite(self._direction()[0]).all():
            raise ValueError("the optimiser's products give no direction")

    def weights(self) -> Array:
        return self._vectors.anchor

    def step(self) -> Iteration | None:
        if self.numbers["objective"] is None:
            self._accept(finite(self._try(np.zeros(0), 0.0, 0)[0]), [], 0)
        while self.numbers["slope_squared"] > 0:
            if iteration := self._search():
                return iteration
            if not self.numbers["pairs"]:
                break
            self.numbers["pairs"] = []  # what they say of the curvature has misled
        return None

    def _direction(self) -> tuple[np.ndarray, float]:
        """The factors of the pairs' rows, and of p."""
        pairs = self.numbers["pairs"]
        if not pairs:
            return np.zeros(0), -1 / math.sqrt(self.numbers["slope_squared"])
        with_slope = np.array(self.numbers["with_slope"]).reshape(-1, 2)[pairs]
        products = np.array(self.numbers["with_change"])[pairs].reshape(len(pairs), -1, 2)[:, pairs]
        sy, yy = np.tril(products[..., 0]).T, np.tril(products[..., 1]) + np.tril(products[..., 1], -1).T
        gamma = sy[-1, -1] / yy[-1, -1]
        alpha = np.linalg.solve(sy, with_slope[:, 0])  # each loop of the recursion is a triangular solve
        steps = np.linalg.solve(sy.T, np.diag(sy) * alpha - gamma * (with_slope[:, 1] - yy @ alpha))
        return np.stack([-steps, gamma * alpha], axis=1).ravel(), -gamma

    def _try(self, factors: np.ndarray, own_factor: float, pair: int) -> tuple[float, Norms]:
        rows, penalty = _rows(self.numbers["pairs"]), self._problem.penalty
        norms = self._passes.advance(self._vectors, rows, factors, own_factor, 2 * pair, penalty, self.device.threads)
        return self._problem.add_gradient() + norms.cost(penalty), norms

    def _search(self) -> Iteration | None:
        """Backtrack until the objective falls enough, to the lowest point of a parabola where that is sensible."""
        (factors, own_factor), start, size = self._direction(), self.numbers["objective"], 1.0
        pair = min(set(range(self._memories + 1)) - set(self.numbers["pairs"]))
        for trial in range(1, self._most_trials + 1):
            objective, norms = self._try(size * factors, size * own_factor, pair)
            is_lower = objective < start and objective <= start + _SUFFICIENT_DECREASE * norms.descent
            is_blurred = _NEGLIGIBLE * start < -norms.descent < 4 * _BLUR * start and objective < start * (1 + _BLUR)
            if is_lower or (is_blurred and trial == 1 and self.numbers["on_trust"] < _MOST_ON_TRUST):
                self.numbers["on_trust"] += not is_lower
                slope = self._accept(objective, [*self.numbers["pairs"], pair], pair)
                return Iteration(objective, math.sqrt(norms.squares), round(norms.active), slope, trial, size)
            if abs(norms.descent) <= _NEGLIGIBLE * start:
                break
            excess = objective - start - norms.descent
            size *= min(0.5, max(0.1, -norms.descent / (2 * excess))) if excess > 0 else 0.1
        return None

    def _accept(self, objective: float, pairs: list[int], newest: int) -> float:
        rows, numbers = _rows(pairs), self.numbers
        scaled, unscaled, products = self._passes.accept(
            self._vectors, rows, 2 * newest + 1, self._problem.penalty, self.device.threads
        )
        for row, (with_slope, with_change) in zip(rows, products.tolist(), strict=True):
            numbers["with_slope"][row], numbers["with_change"][newest][row] = with_slope, with_change
        if pairs and not min(products[-2:, 1]) > 0:  # rounding has hidden the curvature
            pairs = pairs[:-1]
        numbers.update(objective=objective, pairs=pairs[-self._memories :], slope_squared=finite(float(scaled)))
        return math.sqrt(unscaled)


def _rows(pairs: list[int]) -> list[int]:
    return [row for pair in pairs for row in (2 * pair, 2 * pair + 1)]
