"""SMO in plain NumPy."""

import numpy as np

from manystream.kernels import Array
from manystream.kernels.smo import HUGE, MIN_CURVATURE


def _solve_one(matrix: np.ndarray, state: np.ndarray, tolerance: float, max_steps: int) -> int:
    """Optimise one problem, and return the number of steps taken."""
    beta, g, low, high = state
    for taken in range(max_steps):
        rising = np.where(beta < high, g, -HUGE)
        i = rising.argmax()
        gaps = np.where(beta > low, np.maximum(rising[i] - g, 0), 0)
        if gaps.max() < tolerance:
            return taken
        curvatures = np.maximum(matrix[i, i] + matrix.diagonal() - 2 * matrix[i], MIN_CURVATURE)
        j = (gaps**2 / curvatures).argmax()
        step = min(gaps[j] / curvatures[j], high[i] - beta[i], beta[j] - low[j])
        # A variable that reaches its bound is set to it exactly.
        beta[i] = high[i] if step == high[i] - beta[i] else beta[i] + step
        beta[j] = low[j] if step == beta[j] - low[j] else beta[j] - step
        g -= step * (matrix[i] - matrix[j])
    return max_steps


def solve(matrices: Array, states: Array, tolerances: Array, steps: Array) -> None:
    q = states.shape[2]
    for problem, state in enumerate(states):
        matrix = matrices[problem * q : (problem + 1) * q].astype(float)
        steps[problem] = _solve_one(matrix, state, tolerances[problem], steps[problem])
