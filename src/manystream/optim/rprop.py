"""iRPROP−: each weight has its own step, which grows while its gradient keeps its sign. Under l1 it stops at zero."""

import math

import numpy as np

from manystream.kernels import Array
from manystream.kernels.descent import Vectors
from manystream.optim.base import Iteration, Optimiser, Problem, finite


class RPROP(Optimiser):
    def __init__(self, problem: Problem, first_step: float = 0.1) -> None:
        self.device, self._problem, length = problem.device, problem, len(problem.x)
        sizes, previous = self.device.zeros(length), self.device.zeros(length)
        sizes += first_step
        self.arrays = {"x": problem.x, "gradient": problem.gradient, "sizes": sizes, "previous": previous}
        self._vectors = Vectors(problem.x, problem.gradient, sizes, previous, self.device.put(problem.scale), None)
        self.numbers = {"started": False}

    def weights(self) -> Array:
        return self._problem.x

    def step(self) -> Iteration:
        problem = self._problem
        if not self.numbers["started"]:
            self.device.copy(np.float32(2 * problem.penalty.l2) * self.device.get(problem.x), problem.gradient)
            problem.add_gradient()
            self.numbers["started"] = True
        norms = self.device.descent.rprop(self._vectors, problem.penalty, self.device.threads)
        objective = finite(problem.add_gradient() + norms.cost(problem.penalty))
        return Iteration(objective, math.sqrt(norms.squares), round(norms.active))
