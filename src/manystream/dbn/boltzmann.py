"""Restricted Boltzmann machines, trained by contrastive divergence."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from manystream.dbn.layers import Layer
from manystream.dbn.network import Network
from manystream.dbn.stage import Stage, update_controls
from manystream.dbn.steps import Examples, Steps
from manystream.dbn.weights import Weights
from manystream.kernels import Array
from manystream.kernels.devices import Device
from manystream.kernels.units import KINDS, Noise, Units

_INITIAL_DEVIATION = 0.01  # of a weight
_MIN_PROBABILITY = 1e-3  # keeps the first bias of a binary unit finite


class Machine(NamedTuple):
    """A machine's parameters on the host.

    Kinds of unit are named as in a layer: binary units are "sigmoid", and Gaussian ones, of variance 1, "linear".
    """

    visible: str
    hidden: str
    weights: np.ndarray  # [visible, hidden]
    hidden_bias: np.ndarray
    visible_bias: np.ndarray

    @classmethod
    def initial(
        cls, visible: str, hidden: str, means: np.ndarray, hidden_size: int, random: np.random.Generator
    ) -> "Machine":
        """Return an untrained machine. Its visible units give the data's `means`, so the rest need not learn those."""
        visible_bias = means
        if visible == "sigmoid":
            probabilities = means.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
            visible_bias = np.log(probabilities / (1 - probabilities))
        weights = random.normal(0, _INITIAL_DEVIATION, (len(means), hidden_size))
        return cls(visible, hidden, weights, np.zeros(hidden_size), visible_bias)

    @property
    def layer(self) -> Layer:
        """The layer that computes the hidden units' activations from the visible units."""
        return Layer.of(self.hidden, self.weights, self.hidden_bias)


class Rule(NamedTuple):
    """The options of contrastive divergence. Checkpoints store the fields by name."""

    batch: int
    rate: float  # multiplies the mean gradient. Momentum smooths the steps, and does not lengthen them
    momentum: float = 0.9
    decay: float = 0.0  # weight decay, relative to the rate
    gibbs_steps: int = 1
    persistent: bool = False  # whether the Gibbs chains go on from step to step, or restart from the data
    anneal: bool = True  # whether the rate falls to 0 over the second half of the schedule


class ContrastiveDivergence(Stage):
    """Trains one machine on the examples, or on the outputs of the layers `below` if there are any."""

    loss_name = "reconstruction error"

    def __init__(
        self, device: Device, machine: Machine, rule: Rule, examples: Examples, below: list[Layer], key: tuple[int, ...]
    ) -> None:
        weights = Weights(device, [machine.weights, machine.hidden_bias, machine.visible_bias])
        super().__init__(weights, examples, rule.batch, key)
        self._device = device
        self._rule = rule
        self._matrix, hidden_bias, visible_bias = weights.arrays
        self._hidden = Units(KINDS.index(machine.hidden), len(machine.hidden_bias), hidden_bias)
        self._visible = Units(KINDS.index(machine.visible), len(machine.visible_bias), visible_bias)
        self._below = Network(device, below) if below else None
        self._packed_below = self._below.pack() if self._below else []
        self._chains = device.empty(self.batch, len(hidden_bias))  # the hidden state of each Gibbs chain
        device.clear(self._chains)
        self._gradient_scale = device.full(1, value=1)
        self.arrays = {"weights": weights.flat, "mean": weights.zeros(), "chains": self._chains}
        self._steps = Steps(device, examples, self.batch, self._step, result_size=len(visible_bias))

    def machine(self) -> Machine:
        """Return a copy of the machine with its current weights."""
        weights, hidden_bias, visible_bias = self.weights.on_host()
        return Machine(KINDS[self._visible.kind], KINDS[self._hidden.kind], weights, hidden_bias, visible_bias)

    def advance(self, first_step: int, progress: np.ndarray) -> float:
        rule = self._rule
        annealing = np.minimum(1, 2 - 2 * progress) if rule.anneal else np.ones(len(progress))
        rate = rule.rate * annealing
        controls = update_controls(rate / self.batch, 1 - rate * rule.decay, rule.momentum)
        rows, seeds = self.batches(first_step, len(progress))
        squared_errors = self._steps.run(rows, seeds, controls)
        return float(squared_errors.sum(dtype=float)) / len(progress) / self.batch

    def _step(self, steps: Steps) -> None:
        """Update the weights from one batch, and write each visible unit's squared reconstruction error."""
        device = self._device
        weights = self.weights
        data = steps.inputs
        if self._below:
            data = self._below.forward(data, self._packed_below)[-1]
        visible, hidden = self._run_both_phases(data, steps.feed["seed"])

        matrix_gradient, hidden_bias_gradient, visible_bias_gradient = weights.gradients
        device.matmul.multiply_transposed(device.pack(visible), device.pack(hidden), matrix_gradient)
        device.matmul.sum_columns(hidden, hidden_bias_gradient)
        device.units.contrast(data, visible[self.batch :], visible_bias_gradient, steps.result)
        controls = steps.feed["controls"]
        device.adam.update(weights.flat, weights.gradient, self.arrays["mean"], None, controls, self._gradient_scale)

    def _run_both_phases(self, data: Array, seed: Array) -> tuple[Array, Array]:
        """Return the visible and the hidden units, each as [2 · batch, width], with the data's rows above the model's.

        The data's hidden units are negated, so the gradient of the weights is the single product visibleᵀ · hidden.
        """
        device = self._device
        batch = self.batch
        persistent = self._rule.persistent
        visible_width, hidden_width = self._matrix.shape
        visible = device.empty(2 * batch, visible_width)
        hidden = device.empty(2 * batch, hidden_width)
        upward = device.pack(self._matrix)
        downward = device.pack(self._matrix, transpose=True)
        sites = itertools.count(1)

        def infer(inputs: Array, packed: Any, units: Units, means: Array, samples: Array, scale: float = 1) -> None:
            """Compute one side's activations from the other side, and draw its states unless `samples` is None."""
            device.matmul.multiply(inputs, packed, means)
            noise = None if samples is None else Noise(seed, next(sites))
            device.units.activate(means, units, noise, samples, scale)

        device.copy(data, visible[:batch])
        infer(data, upward, self._hidden, hidden[:batch], None if persistent else self._chains, scale=-1)

        model_visible = visible[batch:]
        model_hidden = hidden[batch:]
        for steps_left in reversed(range(self._rule.gibbs_steps)):
            # A chain that ends here gives its means, which are less noisy than samples.
            goes_on = steps_left > 0 or persistent
            infer(self._chains, downward, self._visible, model_visible, model_visible if goes_on else None)
            infer(model_visible, upward, self._hidden, model_hidden, self._chains if goes_on else None)
        return visible, hidden
