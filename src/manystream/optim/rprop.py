"""Resilient backpropagation, in the form known as iRPROP−."""

import math

import numpy as np

from manystream.kernels import Array
from manystream.kernels.descent import Vectors
from manystream.optim.base import Iteration, Optimiser, Problem, require_finite


class RPROP(Optimiser):
    """Each weight has a step size, which grows while its gradient keeps its sign. Under l1, a step stops at zero."""

    def __init__(self, problem: Problem, first_step: float = 0.1) -> None:
        self.device = problem.device
        self._problem = problem
        sizes = self.device.zeros(len(problem.x))
        sizes += first_step
        previous = self.device.zeros(len(problem.x))  # the last step's pseudo-gradient
        self.arrays = {"x": problem.x, "gradient": problem.gradient, "sizes": sizes, "previous": previous}
        self.numbers = {"started": False}
        scale = self.device.put(problem.scale)
        self._vectors = Vectors(problem.x, problem.gradient, anchor=sizes, slope=previous, scale=scale, history=None)

    def weights(self) -> Array:
        return self._problem.x

    def step(self) -> Iteration:
        problem = self._problem
        if not self.numbers["started"]:
            l2_gradient = np.float32(2 * problem.penalty.l2) * self.device.get(problem.x)
            self.device.copy(l2_gradient, problem.gradient)
            problem.add_gradient()
            self.numbers["started"] = True
        norms = self.device.descent.rprop(self._vectors, problem.penalty, self.device.threads)
        objective = require_finite(problem.add_gradient() + norms.cost(problem.penalty))
        return Iteration(objective, math.sqrt(norms.squares), round(norms.active))
