from itertools import islice

import numpy as np
import pytest
from devices import make_device
from sklearn.linear_model import ElasticNet

from manystream import DivergenceError
from manystream.kernels.descent import Penalty
from manystream.kernels.descent.reference import to_halves
from manystream.optim.base import Problem, vector_length
from manystream.optim.conjugate import ConjugateGradients
from manystream.optim.lbfgs import LBFGS
from manystream.optim.rprop import RPROP

RANDOM = np.random.default_rng(0)
DESIGN = RANDOM.normal(size=(80, 30)) * RANDOM.uniform(0.3, 3, 30) + 0.3
TARGET = DESIGN[:, :8] @ RANDOM.normal(size=8) + RANDOM.normal(size=80)


def least_squares(penalty, scale=1.0, target=TARGET):
    device = make_device("cpu")
    x, gradient, scales = (device.zeros(vector_length(30)) for _ in range(3))
    scales[:30] = scale

    def add_gradient():
        residual = DESIGN @ x[:30] - target
        gradient[:30] += DESIGN.T @ residual
        return residual @ residual / 2

    return Problem(device, x, gradient, add_gradient, to_halves(scales), penalty)


@pytest.mark.parametrize("make", [lambda problem: LBFGS(problem, 4), RPROP], ids=["lbfgs", "rprop"])
@pytest.mark.parametrize("penalty", [Penalty(0, 2), Penalty(25, 0), Penalty(10, 3)])
@pytest.mark.filterwarnings("ignore:.*(did not converge|no L1)")
def test_the_minimum_is_that_of_coordinate_descent(make, penalty):
    optimiser = make(least_squares(penalty, np.linalg.norm(DESIGN, axis=0) ** -1))
    for _ in range(400):
        if optimiser.step() is None:
            break
    total = penalty.l1 + 2 * penalty.l2
    peer = ElasticNet(total / 80, l1_ratio=penalty.l1 / total, fit_intercept=False, tol=1e-12).fit(DESIGN, TARGET)
    np.testing.assert_allclose(optimiser.weights()[:30], peer.coef_, atol=2e-3)
    np.testing.assert_array_equal(optimiser.weights()[:30] == 0, peer.coef_ == 0)


def test_directions_are_those_of_the_two_loop_recursion():
    optimiser, points = LBFGS(least_squares(Penalty(0, 0)), 3), [np.zeros(30)]
    for _ in range(8):
        size = optimiser.step().step
        gradients = [DESIGN.T @ (DESIGN @ point - TARGET) for point in points]
        pairs = list(zip(np.diff(points, axis=0), np.diff(gradients, axis=0), strict=True))[-3:]
        direction = -gradients[-1]
        alphas = []
        for s, y in pairs[::-1]:
            alphas.append(s @ direction / (s @ y))
            direction = direction - alphas[-1] * y
        direction *= (
            pairs[-1][0] @ pairs[-1][1] / (pairs[-1][1] @ pairs[-1][1]) if pairs else 1 / np.linalg.norm(direction)
        )
        for (s, y), alpha in zip(pairs, alphas[::-1], strict=True):
            direction += (alpha - y @ direction / (s @ y)) * s
        points.append(optimiser.weights()[:30].astype(float))
        assert np.linalg.norm(points[-1] - points[-2] - size * direction) < 0.02 * np.linalg.norm(size * direction)


def test_rounding_in_the_loss_does_not_stop_the_descent_early():
    problem, random = least_squares(Penalty(0, 2), np.logspace(-1, 0, 30)), np.random.default_rng(0)
    optimiser = LBFGS(problem._replace(add_gradient=lambda: problem.add_gradient() + 5e4 + random.normal(0, 0.02)), 8)
    assert len(list(iter(optimiser.step, None))) < 200
    best = np.linalg.solve(DESIGN.T @ DESIGN + 4 * np.eye(30), DESIGN.T @ TARGET)
    gap = optimiser.weights()[:30] - best
    assert (np.square(DESIGN @ gap).sum() + 4 * gap @ gap) / 2 < 0.01


def test_a_loss_that_is_not_finite_is_reported():
    with pytest.raises(DivergenceError, match="not finite"):
        LBFGS(least_squares(Penalty(0, 1), target=TARGET * np.nan), 3).step()


@pytest.mark.parametrize("improved", [False, True])
def test_conjugate_gradients_solve_the_normal_equations(improved):
    optimiser = ConjugateGradients(least_squares(Penalty(0, 2)), improved)
    objectives = [iteration.objective for iteration in islice(iter(optimiser.step, None), 150)]
    assert objectives == sorted(objectives, reverse=True)
    exact = np.linalg.solve(DESIGN.T @ DESIGN + 4 * np.eye(30), DESIGN.T @ TARGET)
    np.testing.assert_allclose(optimiser.weights()[:30], exact, atol=5e-3)
