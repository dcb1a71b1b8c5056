"""Optimisers that change the weights after each example. An iteration is one pass over the examples."""

import math
from typing import NamedTuple

import numpy as np

from manystream.kernels.devices import CpuDevice
from manystream.kernels.online import AROW, MIRA, PERCEPTRON, Learner, Rule, RuleState
from manystream.optim.base import Iteration, Optimiser, require_finite


class Calibration(NamedTuple):
    """How the first learning rate is found: by trying multiples of `eta` on a sample. The names are CRFsuite's."""

    eta: float = 0.1  # the first rate to try
    rate: float = 2.0  # the factor between one trial's rate and the next
    samples: int = 1000  # examples in the sample
    candidates: int = 10  # rates that lower the loss, to be found in each direction
    max_trials: int = 20


def _squared_norm(x: np.ndarray) -> float:
    return float(np.einsum("i,i", x, x, dtype=float))


def _iteration(objective: float, x: np.ndarray, step: float = 1.0) -> Iteration:
    return Iteration(require_finite(objective), math.sqrt(_squared_norm(x)), int(np.count_nonzero(x)), step=step)


def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


class StochasticGradient(Optimiser):
    """Stochastic gradient descent with an L2 penalty. The weights of the best pass are kept.

    At visit t the learning rate is η / (1 + ηλt), where λ = 2 · l2 / examples.
    """

    def __init__(self, learner: Learner, l2: float, calibration: Calibration, seed: int) -> None:
        self.device = CpuDevice()
        self.numbers = {"epochs": 0, "eta": None, "best": math.inf}
        self.arrays = {"x": learner.x, "best": learner.x.copy()}
        self._learner = learner
        self._calibration = calibration
        self._seed = seed
        self._lambda = 2 * l2 / learner.count

    def weights(self) -> np.ndarray:
        return self.arrays["best"]

    def step(self) -> Iteration:
        numbers = self.numbers
        count = self._learner.count
        if not numbers["eta"]:
            numbers["eta"] = self._calibrate()
        visits = numbers["epochs"] * count
        numbers["epochs"] += 1
        objective = self._run_pass(_shuffled(count, self._seed, numbers["epochs"]), numbers["eta"], visits)
        if objective < numbers["best"]:
            numbers["best"] = objective
            self.arrays["best"][:] = self._learner.x
        last_rate = 1 / (1 / numbers["eta"] + self._lambda * (visits + count))
        return _iteration(objective, self._learner.x, last_rate)

    def _run_pass(self, order: np.ndarray, eta: float, visits: int) -> float:
        """Visit the examples in `order`, after `visits` earlier visits. Return their losses plus their penalty."""
        rates = eta / (1 + eta * self._lambda * (visits + np.arange(len(order))))
        # The penalty shrinks all weights at each visit. One running factor stands for that until the pass ends.
        decays = np.cumprod(1 - rates * self._lambda)
        loss = self._learner.descend(order, rates / decays, decays)
        self._learner.x *= np.float32(decays[-1])
        return loss + self._lambda / 2 * len(order) * _squared_norm(self._learner.x)

    def _try_rate(self, sample: np.ndarray, eta: float) -> float:
        """Return the loss of a pass over the sample, or infinity if it diverges. The weights are put back."""
        with np.errstate(all="ignore"):
            loss = self._run_pass(sample, eta, 0)
        self._learner.x[:] = self.arrays["best"]
        return loss if math.isfinite(loss) else math.inf

    def _calibrate(self) -> float:
        """Return the best rate on a sample. Higher rates are tried while they lower the loss, and then lower ones."""
        options = self._calibration
        sample = _shuffled(self._learner.count, self._seed, 0)[: options.samples]
        initial_loss = self._run_pass(sample, 0.0, 0)
        first_eta = min(options.eta, 0.5 / self._lambda) if self._lambda else options.eta
        losses: dict[float, float] = {}
        for eta, factor in ((first_eta, options.rate), (first_eta / options.rate, 1 / options.rate)):
            candidates = 0
            while candidates < options.candidates and len(losses) < options.max_trials and eta * self._lambda < 1:
                losses[eta] = self._try_rate(sample, eta)
                if losses[eta] < initial_loss:
                    candidates += 1
                elif factor > 1:
                    break
                eta *= factor
        return min(losses, key=losses.__getitem__)


class Corrections(Optimiser):
    """The perceptron and its relatives, which change the weights only where the best path is wrong.

    The objective is the pass's own loss: the sum of the examples' error rates for the perceptron, or else of their
    costs. Training ends after a quiet pass, which is one whose mean loss is at most `epsilon`.

    MIRA takes the examples in order, and skips those that were right `patience` times in a row. Its pass is quiet if
    only examples that have used up their limit have a cost. It then takes all the examples again, and ends if that pass
    is quiet too.
    """

    def __init__(
        self, learner: Learner, rule: Rule, averaged: bool, epsilon: float, seed: int, variance: float, patience: int
    ) -> None:
        self.device = CpuDevice()
        self._learner = learner
        self._rule = rule
        self._epsilon = epsilon
        self._seed = seed
        self._patience = patience
        self.numbers = {"epochs": 0, "quiet_passes": 0}
        self.arrays = {"x": learner.x, "spent": np.zeros(learner.count), "streaks": np.zeros(learner.count, np.int32)}
        if averaged:
            self.arrays["timed"] = np.zeros(len(learner.x))
        if rule.kind == AROW:
            self.arrays["variances"] = np.full(len(learner.x), variance, np.float32)
        self._state = RuleState(self.arrays["spent"], self.arrays.get("timed"), self.arrays.get("variances"))

    def weights(self) -> np.ndarray:
        if self._state.timed_changes is None:
            return self._learner.x
        # The mean of the weights over all visits is x − Σ change · (its visit's number) / (visits + 1).
        visits = self.numbers["epochs"] * self._learner.count
        return (self._learner.x - self._state.timed_changes / (visits + 1)).astype(np.float32)

    def step(self) -> Iteration | None:
        learner = self._learner
        is_mira = self._rule.kind == MIRA
        if self.numbers["quiet_passes"] >= (2 if is_mira else 1):
            return None
        streaks = self.arrays["streaks"]  # how many times in a row each example was right
        visits = self.numbers["epochs"] * learner.count
        order = np.flatnonzero(streaks < self._patience) if is_mira else _shuffled(learner.count, self._seed, visits)
        wrong_tokens, costs = learner.correct(order, self._rule, visits, self._state)
        streaks[order] = np.where(wrong_tokens[order], 0, streaks[order] + 1)
        losses = wrong_tokens / learner.lengths if self._rule.kind == PERCEPTRON else costs
        loss = float(losses @ learner.weights)
        if is_mira:
            is_quiet = not (costs[self._state.step_totals < self._rule.limit] > 0).any()
            if is_quiet:
                streaks[:] = 0
        else:
            is_quiet = loss <= self._epsilon * learner.count
        self.numbers["epochs"] += 1
        self.numbers["quiet_passes"] = self.numbers["quiet_passes"] + 1 if is_quiet else 0
        return _iteration(loss, self.weights())
