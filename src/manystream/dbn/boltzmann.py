"""Restricted Boltzmann machines, trained by contrastive divergence."""

from typing import NamedTuple

import numpy as np

from manystream.dbn.layers import Layer
from manystream.dbn.network import Network, Weights
from manystream.dbn.stage import Stage, controls
from manystream.dbn.steps import Examples, Steps
from manystream.kernels import Array
from manystream.kernels.devices import Device
from manystream.kernels.units import KINDS, Noise, Units

_FIRST_SPREAD = 0.01


class Machine(NamedTuple):
    """Units are named as in a layer: binary ones are "sigmoid", and Gaussian ones, of variance 1, "linear"."""

    visible: str
    hidden: str
    weights: np.ndarray  # [visible, hidden]
    hidden_bias: np.ndarray
    visible_bias: np.ndarray

    @classmethod
    def fresh(cls, visible: str, hidden: str, means: np.ndarray, units: int, random: np.random.Generator) -> "Machine":
        """The visible units start with the data's means, so the hidden ones need not learn those."""
        held = means.clip(1e-3, 1 - 1e-3)
        bias = np.log(held / (1 - held)) if visible == "sigmoid" else means
        return cls(visible, hidden, random.normal(0, _FIRST_SPREAD, (len(means), units)), np.zeros(units), bias)

    @property
    def layer(self) -> Layer:
        return Layer.of(self.hidden, self.weights, self.hidden_bias)


class Rule(NamedTuple):
    batch: int
    rate: float  # times the mean gradient; momentum smooths the steps, and does not lengthen them
    momentum: float = 0.9
    decay: float = 0.0
    gibbs_steps: int = 1
    persistent: bool = False
    anneal: bool = True  # whether the rate falls to 0 over the second half


class Contrastive(Stage):
    """Its data are the examples, or what the layers `below` make of them."""

    loss_name = "reconstruction error"

    def __init__(
        self,
        device: Device,
        machine: Machine,
        rule: Rule,
        examples: Examples,
        below: list[Layer],
        key: tuple[int, ...],
    ) -> None:
        super().__init__(Weights(device, machine[2:]), examples, rule.batch, key)
        self._device, self._kinds, self._rule = device, machine[:2], rule
        _, hidden_bias, visible_bias = self.weights.arrays
        self._hidden = Units(KINDS.index(machine.hidden), len(machine.hidden_bias), hidden_bias)
        self._visible = Units(KINDS.index(machine.visible), len(machine.visible_bias), visible_bias)
        self._below = Network(device, below) if below else None
        self._packed_below = self._below.pack() if self._below else []
        self._chains, self._one = device.empty(self.batch, len(hidden_bias)), device.full(1, value=1)
        device.clear(self._chains)
        self.arrays = {"weights": self.weights.flat, "mean": self.weights.zeros(), "chains": self._chains}
        self._steps = Steps(device, examples, self.batch, self._work, len(visible_bias))

    def machine(self) -> Machine:
        return Machine(*self._kinds, *self.weights.on_host())

    def _work(self, steps: Steps) -> None:
        """With the data's rows above the model's, and the data's hidden units negated, the gradient is one product."""
        device, batch, rule, seed = self._device, self.batch, self._rule, steps.feed["seed"]
        kernels, (matrix, *_), gradients = device.units, self.weights.arrays, self.weights.gradients
        visible, hidden = (device.empty(2 * batch, width) for width in matrix.shape)
        up, down, sites = device.pack(matrix), device.pack(matrix, transpose=True), iter(range(1, 1 << 30))

        def infer(given: Array, packed: Array, units: Units, out: Array, samples: Array, scale: float = 1) -> None:
            device.matmul.multiply(given, packed, out)
            kernels.activate(out, units, None if samples is None else Noise(seed, next(sites)), samples, scale)

        data = self._below.forward(steps.inputs, self._packed_below)[-1] if self._below else steps.inputs
        device.copy(data, visible[:batch])
        infer(data, up, self._hidden, hidden[:batch], None if rule.persistent else self._chains, -1)
        for left in reversed(range(rule.gibbs_steps)):
            # A chain that ends here gives its means, which are less noisy than samples.
            goes_on = left > 0 or rule.persistent
            infer(self._chains, down, self._visible, visible[batch:], visible[batch:] if goes_on else None)
            infer(visible[batch:], up, self._hidden, hidden[batch:], self._chains if goes_on else None)
        device.matmul.multiply_transposed(device.pack(visible), device.pack(hidden), gradients[0])
        device.matmul.sum_columns(hidden, gradients[1])
        kernels.contrast(data, visible[batch:], gradients[2], steps.result)
        weights = self.weights
        device.adam.update(weights.flat, weights.gradient, self.arrays["mean"], None, steps.feed["controls"], self._one)

    def advance(self, first: int, progress: np.ndarray) -> float:
        rule = self._rule
        rate = rule.rate * np.minimum(1, 2 - 2 * progress * rule.anneal)
        rows = controls(rate / self.batch, 1 - rate * rule.decay, rule.momentum)
        return float(self._steps.run(*self.batches(first, len(rate)), rows).sum(dtype=float)) / len(rate) / self.batch
