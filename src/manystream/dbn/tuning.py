"""Fine-tuning the whole network, on small batches or on large ones."""

from typing import NamedTuple

import numpy as np

from manystream.dbn.network import Network
from manystream.dbn.stage import Stage, controls
from manystream.dbn.steps import Examples, Steps
from manystream.kernels.descent import Penalty
from manystream.kernels.descent.reference import to_halves
from manystream.optim.base import Problem
from manystream.optim.conjugate import ConjugateGradients
from manystream.optim.rprop import RPROP

_MOMENTUM, _SMOOTHING, _WARM_UP = 0.9, 0.999, 0.03
_DECAY = 0.05  # times Adam's rate
_LONGEST_GRADIENT = 10.0  # of an example, on average
_SEARCHES = 3  # on each batch, as in Hinton and Salakhutdinov (2006)
_CHUNK = {"gpu": 4096, "cpu": 512, "reference": 512}
_FIRST_RPROP_STEP, _LARGEST_RPROP_STEP = 1e-3, 1e-2


class Tuning(NamedTuple):
    trainer: str
    batch: int
    rate: float
    dropout: float
    input_dropout: float


class MiniBatch(Stage):
    """Adam or momentum. The rate rises briefly, and then falls in a straight line to 0."""

    def __init__(self, network: Network, examples: Examples, tuning: Tuning, key: tuple[int, ...]) -> None:
        super().__init__(network.weights, examples, tuning.batch, key)
        self.network, self._tuning, weights = network, tuning, network.weights
        self.arrays = {"weights": weights.flat, "mean": weights.zeros()}
        if tuning.trainer == "adam":
            self.arrays["square"] = weights.zeros()
        self._scale = network.device.full(1, value=1)
        self._steps = Steps(network.device, examples, self.batch, self._work, self.batch)

    def _work(self, steps: Steps) -> None:
        adam, weights, settings = self.network.device.adam, self.network.weights, steps.feed["controls"]
        self.network.differentiate(steps, self._tuning.dropout, self._tuning.input_dropout, accumulate=False)
        adam.clip(weights.gradient, settings, self._scale)
        adam.update(
            weights.flat, weights.gradient, self.arrays["mean"], self.arrays.get("square"), settings, self._scale
        )

    def advance(self, first: int, progress: np.ndarray) -> float:
        rate = self._tuning.rate * np.minimum(0.05 + progress / _WARM_UP, 1 - progress)
        limit, taken = _LONGEST_GRADIENT * self.batch, first + 1 + np.arange(len(rate))
        if "square" in self.arrays:
            corrected = rate * np.sqrt(1 - _SMOOTHING**taken) / (1 - _MOMENTUM**taken)
            rows = controls(corrected, 1 - rate * _DECAY, _MOMENTUM, _SMOOTHING, limit)
        else:
            rows = controls(rate / (1 - _MOMENTUM) / self.batch, 1, _MOMENTUM, limit=limit)
        return float(self._steps.run(*self.batches(first, len(rate)), rows).mean(dtype=float))


class LargeBatch(Stage):
    """Conjugate gradients or RPROP. Within a step, the batch, its distortion and its dropout stay the same."""

    def __init__(self, network: Network, examples: Examples, tuning: Tuning, key: tuple[int, ...]) -> None:
        super().__init__(network.weights, examples, tuning.batch, key)
        device, weights = network.device, network.weights
        chunk = -(-self.batch // -(-self.batch // _CHUNK[device.kind]))
        self._steps = Steps(
            device, examples, chunk, lambda steps: network.differentiate(steps, *tuning[3:], True), chunk
        )
        ones = to_halves(np.ones(len(weights.flat)))
        problem = Problem(device, weights.flat, weights.gradient, self._add_gradient, ones, Penalty(0, 0))
        self._optimiser = (
            RPROP(problem, _FIRST_RPROP_STEP)
            if tuning.trainer == "rprop"
            else ConjugateGradients(problem, improved=tuning.trainer == "cg")
        )
        self.arrays, self.numbers = dict(self._optimiser.arrays), self._optimiser.numbers

    def _add_gradient(self) -> float:
        return float(self._steps.run(self._rows, self._seeds).sum(dtype=float))

    def advance(self, first: int, progress: np.ndarray) -> float:
        losses, chunks, optimiser = [], -(-self.batch // self._steps.batch), self._optimiser
        for step in range(first, first + len(progress)):
            self._rows, self._seeds = self.batches(step, 1)[0], self.order.seeds(step * chunks, chunks)
            if isinstance(optimiser, ConjugateGradients):
                losses.append(optimiser.minimise(_SEARCHES))
            else:
                losses.append(optimiser.step().objective)
                self.arrays["sizes"][...] = self.arrays["sizes"].clip(max=_LARGEST_RPROP_STEP)
        return float(np.mean(losses)) / self.batch


def tuner(network: Network, examples: Examples, tuning: Tuning, key: tuple[int, ...]) -> Stage:
    return (MiniBatch if tuning.trainer in ("adam", "momentum") else LargeBatch)(network, examples, tuning, key)
