"""Layers on the device, with the forward and backward passes that a step records."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from manystream.dbn.layers import Layer
from manystream.dbn.steps import Examples, Steps
from manystream.dbn.weights import Weights
from manystream.kernels import Array, padded
from manystream.kernels.devices import Device
from manystream.kernels.softmax import ABSENT
from manystream.kernels.units import KINDS, LINEAR, Noise, Units

_VALIDATION_BATCH = 512


class Validation(NamedTuple):
    """How a network does on held-out examples. Of two results, the lesser tuple is the better."""

    error_rate: float
    loss: float  # the mean of an example


Validator = Callable[[], Validation]


def _kernel_kind(unit: str) -> int:
    """Return the kind of unit that `kernels.units` applies. A softmax is left to the loss, so it counts as linear."""
    return LINEAR if unit == "softmax" else KINDS.index(unit)


class Network:
    """A stack of dense layers. Its `weights` hold each layer's matrix and then its bias."""

    def __init__(self, device: Device, layers: Sequence[Layer]) -> None:
        self.device = device
        self.weights = Weights(device, [array for layer in layers for array in (layer.weights, layer.bias)])
        self._unit_names = [layer.unit for layer in layers]
        self._matrices = self.weights.arrays[::2]
        biases = self.weights.arrays[1::2]
        self._units = [
            Units(_kernel_kind(layer.unit), layer.outputs, bias) for layer, bias in zip(layers, biases, strict=True)
        ]
        inputs = layers[0].inputs
        self._input_units = Units(LINEAR, inputs, device.full(padded(inputs), value=0))  # for their dropout
        is_padding = np.arange(len(biases[-1])) >= layers[-1].outputs
        self._padding_bias = device.array(np.where(is_padding, ABSENT, 0.0))  # keeps padding out of the softmax

    def layers(self) -> list[Layer]:
        """Return a copy of the layers on the host, with the current weights."""
        arrays = self.weights.on_host()
        return list(map(Layer.of, self._unit_names, arrays[::2], arrays[1::2]))

    def pack(self) -> list[Any]:
        """Return each layer's matrix as `Device.pack` prepares it. `forward` takes these."""
        return [self.device.pack(matrix) for matrix in self._matrices]

    def forward(self, inputs: Array, packed: list[Any], seed: Array = None, dropout: float = 0) -> list[Array]:
        """Return the inputs followed by each layer's outputs, as [batch, padded width]. A softmax gives its logits."""
        activations = [inputs]
        for site, (matrix, units) in enumerate(zip(packed, self._units, strict=True), 1):
            outputs = self.device.empty(len(inputs), len(units.bias))
            self.device.matmul.multiply(activations[-1], matrix, outputs)
            if dropout and units.kind != LINEAR:
                self.device.units.activate(outputs, units, Noise(seed, site, dropout), scale=1 / (1 - dropout))
            else:
                self.device.units.activate(outputs, units)
            activations.append(outputs)
        return activations

    def differentiate(self, steps: Steps, dropout: float, input_dropout: float, accumulate: bool) -> None:
        """Write each example's loss to the step's result, and the gradient of their sum to `weights.gradient`.

        With `accumulate`, the gradient is added to what is there.
        """
        seed = steps.feed["seed"]
        if input_dropout:
            noise = Noise(seed, len(self._units) + 1, input_dropout)
            self.device.units.activate(steps.inputs, self._input_units, noise, scale=1 / (1 - input_dropout))
        *layer_inputs, logits = self.forward(steps.inputs, self.pack(), seed, dropout)
        self.device.softmax.loss(logits, self._padding_bias, steps.feed["targets"], steps.result, True)
        self._backward(layer_inputs, logits, dropout, accumulate)  # the loss has replaced the logits by their gradient

    def _backward(self, layer_inputs: list[Array], delta: Array, dropout: float, accumulate: bool) -> None:
        """Backpropagate `delta`, the gradient for the last layer's logits."""
        device = self.device
        for index in reversed(range(len(layer_inputs))):
            inputs = layer_inputs[index]
            matrix_gradient, bias_gradient = self.weights.gradients[2 * index : 2 * index + 2]
            device.matmul.multiply_transposed(device.pack(inputs), device.pack(delta), matrix_gradient, accumulate)
            device.matmul.sum_columns(delta, bias_gradient, accumulate)
            if index == 0:
                break
            delta_below = device.empty(*inputs.shape)
            device.matmul.multiply(delta, device.pack(self._matrices[index], transpose=True), delta_below)
            kind_below = self._units[index - 1].kind
            if kind_below != LINEAR:
                device.units.backpropagate(delta_below, inputs, kind_below, 1 / (1 - dropout))
            delta = delta_below

    def _score_batch(self, classes: int, steps: Steps) -> None:
        """Write to the step's result whether each example is misclassified, and then each one's loss."""
        logits = self.forward(steps.inputs, self.pack())[-1]
        targets = steps.feed["targets"]
        self.device.units.mistakes(logits, classes, targets, steps.result[: steps.batch])
        self.device.softmax.loss(logits, self._padding_bias, targets, steps.result[steps.batch :], False)

    def validator(self, examples: Examples, classes: int | None = None) -> Validator:
        """Return a function that validates the network on these examples, with the weights that it has by then.

        Only the first `classes` outputs, by default all, compete for the guess.
        """
        count = len(examples.targets)
        batch = min(_VALIDATION_BATCH, count)
        score_batch = partial(Network._score_batch, self, classes or self._units[-1].size)  # keeps the network alive
        steps = Steps(self.device, examples._replace(distortion=0), batch, score_batch, 2 * batch)

        def validate() -> Validation:
            mistakes, loss = steps.run_in_order().reshape(-1, 2, batch).sum(axis=(0, 2), dtype=float)
            return Validation(float(mistakes) / count, float(loss) / count)

        return validate
