"""Optimisers that change the weights after each example. An iteration is one pass over the examples."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from manystream.kernels.devices import CpuDevice
from manystream.kernels.online import AROW, MIRA, PERCEPTRON, Rule
from manystream.optim.base import Iteration, Optimiser, finite


class Learner(Protocol):
    count: int
    x: np.ndarray
    lengths: np.ndarray
    weights: np.ndarray

    def descend(self, order: np.ndarray, gains: np.ndarray, decays: np.ndarray) -> float: ...

    def correct(
        self, order: np.ndarray, rule: Rule, visits: int, timed: np.ndarray | None, variances: np.ndarray | None,
        spent: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]: ...  # fmt: skip


class Calibration(NamedTuple):
    """How the first learning rate is found: by trying multiples of `eta` on a sample."""

    eta: float = 0.1
    rate: float = 2.0
    samples: int = 1000
    candidates: int = 10
    max_trials: int = 20


def _squares(x: np.ndarray) -> float:
    return float(np.einsum("i,i", x, x, dtype=float))


def _iteration(objective: float, x: np.ndarray, step: float = 1.0) -> Iteration:
    return Iteration(finite(objective), math.sqrt(_squares(x)), int(np.count_nonzero(x)), step=step)


def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


class StochasticGradient(Optimiser):
    """At visit t the rate is η / (1 + ηλt), where λ = 2 · l2 / examples. The best pass's weights are kept."""

    def __init__(self, learner: Learner, l2: float, calibration: Calibration, seed: int) -> None:
        self.device, self._learner, self._calibration, self._seed = CpuDevice(), learner, calibration, seed
        self._decay = 2 * l2 / learner.count
        self.numbers = {"epochs": 0, "eta": None, "best": math.inf}
        self.arrays = {"x": learner.x, "best": learner.x.copy()}

    def weights(self) -> np.ndarray:
        return self.arrays["best"]

    def step(self) -> Iteration:
        numbers, count = self.numbers, self._learner.count
        numbers["eta"] = numbers["eta"] or self._calibrate()
        numbers["epochs"] += 1
        order, visits = _shuffled(count, self._seed, numbers["epochs"]), (numbers["epochs"] - 1) * count
        objective = self._pass(order, numbers["eta"], visits)
        if objective < numbers["best"]:
            numbers["best"], self.arrays["best"][:] = objective, self._learner.x
        return _iteration(objective, self._learner.x, 1 / (1 / numbers["eta"] + self._decay * (visits + count)))

    def _pass(self, order: np.ndarray, eta: float, visits: int) -> float:
        # The penalty shrinks all weights at each visit. One running factor stands for that until the pass ends.
        rates = eta / (1 + eta * self._decay * (visits + np.arange(len(order))))
        decays = np.cumprod(1 - rates * self._decay)
        loss = self._learner.descend(order, rates / decays, decays)
        self._learner.x *= np.float32(decays[-1])
        return loss + self._decay / 2 * len(order) * _squares(self._learner.x)

    def _calibrate(self) -> float:
        """Raise the rate while a pass over the sample still lowers the loss, then lower it. The best one wins."""
        how, start = self._calibration, self.arrays["best"]
        sample = _shuffled(self._learner.count, self._seed, 0)[: how.samples]
        losses: dict[float, float] = {}
        before = self._pass(sample, 0.0, 0)
        first = min(how.eta, 0.5 / self._decay) if self._decay else how.eta
        for eta, factor in ((first, how.rate), (first / how.rate, 1 / how.rate)):
            good = 0
            while good < how.candidates and len(losses) < how.max_trials and eta * self._decay < 1:
                with np.errstate(all="ignore"):
                    loss = self._pass(sample, eta, 0)
                self._learner.x[:], losses[eta] = start, loss if math.isfinite(loss) else math.inf
                if not loss < before and factor > 1:
                    break
                good, eta = good + (loss < before), eta * factor
        return min(losses, key=losses.__getitem__)


class Corrections(Optimiser):
    """The perceptron and its relatives, which move only where the best path is wrong.

    The objective is the pass's own loss: the sum of the examples' error rates for the perceptron, or else of their
    costs. Training ends once its mean is at most `epsilon`. MIRA takes the examples in order, sets aside those that
    were right `patience` times running, and ends after two passes in which no step was needed in full.
    """

    def __init__(
        self, learner: Learner, rule: Rule, averaged: bool, epsilon: float, seed: int, variance: float, patience: int
    ) -> None:
        self.device, self._learner, self._rule = CpuDevice(), learner, rule
        self._epsilon, self._seed, self._patience = epsilon, seed, patience
        self.numbers = {"epochs": 0, "quiet_passes": 0}
        self.arrays = {"x": learner.x, "spent": np.zeros(learner.count), "streaks": np.zeros(learner.count, np.int32)}
        if averaged:
            self.arrays["timed"] = np.zeros(len(learner.x))
        if rule.kind == AROW:
            self.arrays["variances"] = np.full(len(learner.x), variance, np.float32)

    def weights(self) -> np.ndarray:
        if "timed" not in self.arrays:
            return self._learner.x
        visits = self.numbers["epochs"] * self._learner.count
        return (self._learner.x - self.arrays["timed"] / (visits + 1)).astype(np.float32)

    def step(self) -> Iteration | None:
        learner, numbers, arrays, is_mira = self._learner, self.numbers, self.arrays, self._rule.kind == MIRA
        if numbers["quiet_passes"] > is_mira:
            return None
        streaks, visits = arrays["streaks"], numbers["epochs"] * learner.count
        order = np.flatnonzero(streaks < self._patience) if is_mira else _shuffled(learner.count, self._seed, visits)
        state = arrays.get("timed"), arrays.get("variances"), arrays["spent"]
        mistakes, costs = learner.correct(order, self._rule, visits, *state)
        loss = float((mistakes / learner.lengths if self._rule.kind == PERCEPTRON else costs) @ learner.weights)
        streaks[order] = np.where(mistakes[order], 0, streaks[order] + 1)
        if is_mira:
            quiet = not (costs[arrays["spent"] < self._rule.limit] > 0).any()
            streaks *= not quiet
        else:
            quiet = loss <= self._epsilon * learner.count
        numbers.update(epochs=numbers["epochs"] + 1, quiet_passes=numbers["quiet_passes"] + 1 if quiet else 0)
        return _iteration(loss, self.weights())
