"""Fine-tuning of the whole network, on small batches or on large ones."""

from typing import NamedTuple

import numpy as np

from manystream.dbn.network import Network
from manystream.dbn.stage import Stage, update_controls
from manystream.dbn.steps import Examples, Steps
from manystream.kernels.descent import Penalty
from manystream.kernels.descent.reference import to_halves
from manystream.optim.base import Optimiser, Problem
from manystream.optim.conjugate import ConjugateGradients
from manystream.optim.rprop import RPROP

MINI_BATCH_TRAINERS = ("adam", "momentum")

_MOMENTUM = 0.9
_SMOOTHING = 0.999  # Adam's β₂
_WEIGHT_DECAY = 0.05  # relative to Adam's rate
_FIRST_RATE = 0.05  # as a fraction of the highest
_WARM_UP = 0.03  # the fraction of the schedule over which the rate rises
_GRADIENT_LIMIT = 10.0  # on the norm of a batch's mean gradient

_LINE_SEARCHES = 3  # on each batch, as in Hinton and Salakhutdinov (2006)
_MAX_CHUNK = {"gpu": 4096, "cpu": 512, "reference": 512}  # examples of a large batch in one pass through the network
_FIRST_RPROP_STEP = 1e-3
_LARGEST_RPROP_STEP = 1e-2


class Tuning(NamedTuple):
    """The options of fine-tuning. Checkpoints store the fields by name."""

    trainer: str
    batch: int
    rate: float  # the highest learning rate, or 0 for a trainer that finds its own steps
    dropout: float
    input_dropout: float


class MiniBatch(Stage):
    """Trains by Adam or momentum. The rate rises briefly, and then falls in a straight line to 0."""

    def __init__(self, network: Network, examples: Examples, tuning: Tuning, key: tuple[int, ...]) -> None:
        super().__init__(network.weights, examples, tuning.batch, key)
        self.network = network
        self._tuning = tuning
        self.arrays = {"weights": self.weights.flat, "mean": self.weights.zeros()}
        if tuning.trainer == "adam":
            self.arrays["square"] = self.weights.zeros()
        self._clipping_scale = network.device.full(1, value=1)
        self._steps = Steps(network.device, examples, self.batch, self._step, result_size=self.batch)

    def _step(self, steps: Steps) -> None:
        adam = self.network.device.adam
        controls = steps.feed["controls"]
        gradient = self.weights.gradient
        self.network.differentiate(steps, self._tuning.dropout, self._tuning.input_dropout, accumulate=False)
        adam.clip(gradient, controls, self._clipping_scale)
        mean_square = self.arrays.get("square")
        adam.update(self.weights.flat, gradient, self.arrays["mean"], mean_square, controls, self._clipping_scale)

    def _controls(self, first_step: int, progress: np.ndarray) -> np.ndarray:
        rate = self._tuning.rate * np.minimum(_FIRST_RATE + progress / _WARM_UP, 1 - progress)
        limit = _GRADIENT_LIMIT * self.batch
        if self._tuning.trainer != "adam":
            return update_controls(rate / (1 - _MOMENTUM) / self.batch, 1, _MOMENTUM, limit=limit)
        steps_taken = first_step + 1 + np.arange(len(rate))
        bias_corrected = rate * np.sqrt(1 - _SMOOTHING**steps_taken) / (1 - _MOMENTUM**steps_taken)
        return update_controls(bias_corrected, 1 - rate * _WEIGHT_DECAY, _MOMENTUM, _SMOOTHING, limit)

    def advance(self, first_step: int, progress: np.ndarray) -> float:
        rows, seeds = self.batches(first_step, len(progress))
        losses = self._steps.run(rows, seeds, self._controls(first_step, progress))
        return float(losses.mean(dtype=float))


class LargeBatch(Stage):
    """Trains by conjugate gradients or RPROP. A batch goes through the network in chunks, whose gradients add up.

    A step may evaluate its batch many times, always with the same distortion and dropout.
    """

    def __init__(self, network: Network, examples: Examples, tuning: Tuning, key: tuple[int, ...]) -> None:
        super().__init__(network.weights, examples, tuning.batch, key)
        device = network.device

        def add_chunk_gradient(steps: Steps) -> None:
            network.differentiate(steps, tuning.dropout, tuning.input_dropout, accumulate=True)

        fewest_chunks = -(-self.batch // _MAX_CHUNK[device.kind])
        chunk_size = -(-self.batch // fewest_chunks)
        self._chunks = -(-self.batch // chunk_size)
        self._steps = Steps(device, examples, chunk_size, add_chunk_gradient, result_size=chunk_size)

        scale = to_halves(np.ones(len(self.weights.flat)))
        problem = Problem(device, self.weights.flat, self.weights.gradient, self._add_gradient, scale, Penalty(0, 0))
        self._optimiser: Optimiser
        if tuning.trainer == "rprop":
            self._optimiser = RPROP(problem, _FIRST_RPROP_STEP)
        else:
            self._optimiser = ConjugateGradients(problem, improved=tuning.trainer == "cg")
        self.arrays = dict(self._optimiser.arrays)
        self.numbers = self._optimiser.numbers

    def _add_gradient(self) -> float:
        return float(self._steps.run(self._rows, self._seeds).sum(dtype=float))

    def _train_on_batch(self) -> float:
        """Take one step on the current batch, and return the batch's summed loss."""
        if isinstance(self._optimiser, ConjugateGradients):
            return self._optimiser.minimise(_LINE_SEARCHES)
        iteration = self._optimiser.step()
        assert iteration is not None  # RPROP never gives up
        step_sizes = self.arrays["sizes"]
        step_sizes[...] = step_sizes.clip(max=_LARGEST_RPROP_STEP)
        return iteration.objective

    def advance(self, first_step: int, progress: np.ndarray) -> float:
        losses = []
        for step in range(first_step, first_step + len(progress)):
            self._rows = self.order.rows(step * self.batch, (step + 1) * self.batch)
            self._seeds = self.order.seeds(step * self._chunks, self._chunks)
            losses.append(self._train_on_batch())
        return float(np.mean(losses)) / self.batch


def fine_tuning_stage(network: Network, examples: Examples, tuning: Tuning, key: tuple[int, ...]) -> Stage:
    """Return the stage that runs `tuning.trainer`."""
    if tuning.trainer in MINI_BATCH_TRAINERS:
        return MiniBatch(network, examples, tuning, key)
    return LargeBatch(network, examples, tuning, key)
