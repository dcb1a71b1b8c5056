"""L-BFGS, which under an l1 penalty is OWL-QN.

The two-loop recursion runs on a small matrix of dot products. It gives the direction as a combination of the stored
vectors, so they are read once to form it and once to update the products, and not four times. As in `kernels.descent`,
p is the pseudo-gradient.
"""

import math
from typing import Any

import numpy as np

from manystream.kernels import Array
from manystream.kernels.descent import BLOCK, Norms, Vectors
from manystream.optim.base import Iteration, Optimiser, Problem, require_finite
from manystream.runtime.checkpoints import check_numbers

_SUFFICIENT_DECREASE = 1e-4  # Armijo's constant
_NEGLIGIBLE = 1e-8  # a fraction of the objective that is not worth a step
_MIN_BACKTRACK = 0.1  # bounds on the factor by which a failed trial shortens the step
_MAX_BACKTRACK = 0.5

# Rounding in float32 blurs the objective by up to this fraction, long before it blurs the gradient. So near the optimum
# a limited number of steps are taken on trust, if the objective neither confirms nor refutes them.
_ROUNDING = 2e-6
_MAX_STEPS_ON_TRUST = 30


def bytes_needed(length: int, memories: int) -> int:
    """Return the bytes in L-BFGS's vectors: four of float32, the scale, and the history's rows of bfloat16."""
    return length * (4 * 4 + 2 + 2 * _history_height(memories))


def _history_height(memories: int) -> int:
    """Return the number of rows in the history. It has one spare pair, for the step that is being tried."""
    return 2 * (memories + 1)


def _rows_of(pairs: list[int]) -> list[int]:
    return [row for pair in pairs for row in (2 * pair, 2 * pair + 1)]


def _backtracking_factor(change: float, expected_change: float) -> float:
    """Return the factor that shortens a failed step to the lowest point of a parabola, where that is sensible."""
    excess = change - expected_change
    if excess > 0:
        return min(_MAX_BACKTRACK, max(_MIN_BACKTRACK, -expected_change / (2 * excess)))
    return _MIN_BACKTRACK


class LBFGS(Optimiser):
    """Remembers up to `memories` pairs, and tries up to `most_trials` step sizes in each line search.

    Pair k is a step s, in row 2k of the history, and the change y of the gradient over that step, in row 2k + 1.
    """

    def __init__(self, problem: Problem, memories: int, most_trials: int = 20) -> None:
        self.device = device = problem.device
        self._problem = problem
        self._memories = memories
        self._most_trials = most_trials
        length = len(problem.x)
        height = _history_height(memories)
        self.arrays = {
            "anchor": device.zeros(length),
            "slope": device.zeros(length),
            "history": device.zeros((length // BLOCK, height, BLOCK), np.int16),
        }
        self._vectors = Vectors(problem.x, problem.gradient, scale=device.put(problem.scale), **self.arrays)
        device.copy(problem.x, self._vectors.anchor)
        self.numbers = {
            "objective": None,  # at the anchor
            "on_trust": 0,  # steps that were taken although the objective did not confirm them
            "pairs": [],  # those in use, oldest first
            "slope_squared": 0.0,  # p · p
            "with_slope": [0.0] * height,  # each row's product with p
            # [pair, row]: the product of a pair's y with each row that is no newer
            "with_change": [[0.0] * height for _ in range(memories + 1)],
        }

    def restore(self, numbers: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        super().restore(numbers, arrays)
        pairs = numbers["pairs"]  # they choose rows of the history inside kernels, which check no bounds
        check_numbers(pairs, [0] * len(pairs), "the optimiser's pairs")
        has_repeats = len(set(pairs)) < len(pairs)
        if has_repeats or len(pairs) > self._memories or max(pairs, default=0) > self._memories:
            raise ValueError("the optimiser's pairs are not those of its history")
        if pairs:
            row_factors, _ = self._direction()
            if not np.isfinite(row_factors).all():
                raise ValueError("the optimiser's products give no direction")

    def weights(self) -> Array:
        return self._vectors.anchor

    def step(self) -> Iteration | None:
        if self.numbers["objective"] is None:
            objective, _ = self._try_step(np.zeros(0), pseudo_factor=0.0, pair=0)
            self._accept(require_finite(objective), pairs=[], newest=0)
        while self.numbers["slope_squared"] > 0:
            iteration = self._line_search()
            if iteration is not None:
                return iteration
            if not self.numbers["pairs"]:
                break
            self.numbers["pairs"] = []  # their picture of the curvature has misled the search
        return None

    def _direction(self) -> tuple[np.ndarray, float]:
        """Return the search direction, as a factor for each row of the pairs and a factor for p."""
        pairs = self.numbers["pairs"]
        if not pairs:
            return np.zeros(0), -1 / math.sqrt(self.numbers["slope_squared"])
        with_slope = np.array(self.numbers["with_slope"]).reshape(-1, 2)[pairs]
        sp = with_slope[:, 0]
        yp = with_slope[:, 1]
        with_change = np.array(self.numbers["with_change"])[pairs].reshape(len(pairs), -1, 2)[:, pairs]
        sy = np.tril(with_change[..., 0]).T  # sᵢ · yⱼ for i ≤ j
        yy = np.tril(with_change[..., 1]) + np.tril(with_change[..., 1], -1).T
        gamma = sy[-1, -1] / yy[-1, -1]
        # Each loop of the recursion is a triangular solve.
        alpha = np.linalg.solve(sy, sp)
        alpha_minus_beta = np.linalg.solve(sy.T, np.diag(sy) * alpha - gamma * (yp - yy @ alpha))
        return np.stack([-alpha_minus_beta, gamma * alpha], axis=1).ravel(), -gamma

    def _try_step(self, row_factors: np.ndarray, pseudo_factor: float, pair: int) -> tuple[float, Norms]:
        """Move x away from the anchor, keep that step as the s of `pair`, and return the objective and norms there."""
        rows = _rows_of(self.numbers["pairs"])
        penalty = self._problem.penalty
        norms = self.device.descent.advance(
            self._vectors, rows, row_factors, pseudo_factor, 2 * pair, penalty, self.device.threads
        )
        return self._problem.add_gradient() + norms.cost(penalty), norms

    def _may_trust(self, objective: float, expected_change: float) -> bool:
        """Return whether a step's gain is small enough for rounding to hide it, and such steps are still allowed."""
        start = self.numbers["objective"]
        is_hidden = _NEGLIGIBLE * start < -expected_change < 4 * _ROUNDING * start
        is_no_worse = objective < start * (1 + _ROUNDING)
        return is_hidden and is_no_worse and self.numbers["on_trust"] < _MAX_STEPS_ON_TRUST

    def _line_search(self) -> Iteration | None:
        """Backtrack until the objective falls enough, and accept that point. Return None if it never does."""
        row_factors, pseudo_factor = self._direction()
        start = self.numbers["objective"]
        free_pair = min(set(range(self._memories + 1)) - set(self.numbers["pairs"]))
        size = 1.0
        for trial in range(1, self._most_trials + 1):
            objective, norms = self._try_step(size * row_factors, size * pseudo_factor, free_pair)
            is_lower = objective < start and objective <= start + _SUFFICIENT_DECREASE * norms.descent
            if is_lower or (trial == 1 and self._may_trust(objective, norms.descent)):
                if not is_lower:
                    self.numbers["on_trust"] += 1
                gradient_norm = self._accept(objective, [*self.numbers["pairs"], free_pair], free_pair)
                return Iteration(objective, math.sqrt(norms.squares), round(norms.active), gradient_norm, trial, size)
            if abs(norms.descent) <= _NEGLIGIBLE * start:
                break
            size *= _backtracking_factor(objective - start, norms.descent)
        return None

    def _accept(self, objective: float, pairs: list[int], newest: int) -> float:
        """Move the anchor to x, complete the `newest` pair and its products, and return the gradient's norm."""
        numbers = self.numbers
        rows = _rows_of(pairs)
        scaled_square, unscaled_square, products = self.device.descent.accept(
            self._vectors, rows, 2 * newest + 1, self._problem.penalty, self.device.threads
        )
        for row, (with_slope, with_change) in zip(rows, products.tolist(), strict=True):
            numbers["with_slope"][row] = with_slope
            numbers["with_change"][newest][row] = with_change
        if pairs:
            sy, yy = products[-2:, 1]
            if not min(sy, yy) > 0:  # rounding has hidden the curvature
                pairs = pairs[:-1]
        numbers.update(
            objective=objective, pairs=pairs[-self._memories :], slope_squared=require_finite(float(scaled_square))
        )
        return math.sqrt(unscaled_square)
