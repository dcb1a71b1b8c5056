"""Layers on the device, with the forward and backward passes that a step records."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from manystream.dbn.layers import Layer
from manystream.dbn.steps import Examples, Steps
from manystream.kernels import Array, padded
from manystream.kernels.devices import Device
from manystream.kernels.softmax import ABSENT
from manystream.kernels.units import KINDS, LINEAR, Noise, Units
from manystream.optim.base import vector_length

_SCORING_BATCH = 512


class Weights:
    """Arrays, padded to whole lanes, that lie end to end in one vector. The gradient is laid out alike."""

    def __init__(self, device: Device, arrays: Sequence[np.ndarray]) -> None:
        self._device, self._shapes = device, [array.shape for array in arrays]
        self._padded = [tuple(map(padded, shape)) for shape in self._shapes]
        self._bounds = list(accumulate(map(math.prod, self._padded), initial=0))
        self.flat = device.array(self.laid_out(arrays))
        self.gradient = self.zeros()
        self.arrays, self.gradients = self.views(self.flat), self.views(self.gradient)

    def zeros(self) -> Array:
        return self._device.full(len(self.flat), value=0)

    def views(self, vector: Array) -> list[Array]:
        return [vector[a:b].reshape(shape) for (a, b), shape in zip(pairwise(self._bounds), self._padded, strict=True)]

    def laid_out(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        vector = np.zeros(vector_length(self._bounds[-1]), np.float32)
        for view, array in zip(self._unpadded(vector), arrays, strict=True):
            view[...] = array
        return vector

    def _unpadded(self, vector: np.ndarray) -> list[np.ndarray]:
        return [view[tuple(map(slice, shape))] for view, shape in zip(self.views(vector), self._shapes, strict=True)]

    def on_host(self, vector: Array = None) -> list[np.ndarray]:
        return self._unpadded(np.array(self._device.get(self.flat if vector is None else vector), np.float32))


class Network:
    def __init__(self, device: Device, layers: Sequence[Layer]) -> None:
        self.device, self._kernels, self._kinds = device, device.units, [own.unit for own in layers]
        self.weights = Weights(device, [array for layer in layers for array in (layer.weights, layer.bias)])
        self._matrices, self._inputs = self.weights.arrays[::2], layers[0].inputs
        self._units = [
            Units(LINEAR if layer.unit == "softmax" else KINDS.index(layer.unit), len(layer.bias), bias)
            for layer, bias in zip(layers, self.weights.arrays[1::2], strict=True)
        ]
        self._no_bias = device.full(padded(self._inputs), value=0)
        self._absent = device.array((np.arange(len(self._units[-1].bias)) >= len(layers[-1].bias)) * ABSENT)

    def layers(self, vector: Array = None) -> list[Layer]:
        arrays = self.weights.on_host(vector)
        return list(map(Layer.of, self._kinds, arrays[::2], arrays[1::2]))

    def pack(self) -> list[Any]:
        return [self.device.pack(matrix) for matrix in self._matrices]

    def forward(self, inputs: Array, packed: list[Any], seed: Array = None, dropout: float = 0) -> list[Array]:
        """The inputs, and each layer's outputs. The last layer's are logits."""
        outputs = [inputs]
        for site, (matrix, units) in enumerate(zip(packed, self._units, strict=True), 1):
            outputs.append(self.device.empty(len(inputs), len(units.bias)))
            self.device.matmul.multiply(outputs[-2], matrix, outputs[-1])
            rate = dropout * (units.kind != LINEAR)
            self._kernels.activate(outputs[-1], units, Noise(seed, site, rate) if rate else None, scale=1 / (1 - rate))
        return outputs

    def differentiate(self, steps: Steps, dropout: float, input_dropout: float, accumulate: bool) -> None:
        """Leaves each example's loss in the result, and their summed gradient in that of the weights."""
        device, seed, gradients = self.device, steps.feed["seed"], self.weights.gradients
        if input_dropout:
            units, noise = Units(LINEAR, self._inputs, self._no_bias), Noise(seed, len(self._units) + 1, input_dropout)
            self._kernels.activate(steps.inputs, units, noise, scale=1 / (1 - input_dropout))
        *outputs, delta = self.forward(steps.inputs, self.pack(), seed, dropout)
        device.softmax.loss(delta, self._absent, steps.feed["targets"], steps.result, True)
        for index, below in reversed(list(enumerate(outputs))):
            device.matmul.multiply_transposed(device.pack(below), device.pack(delta), gradients[2 * index], accumulate)
            device.matmul.sum_columns(delta, gradients[2 * index + 1], accumulate)
            if index:
                above, delta = delta, device.empty(*below.shape)
                device.matmul.multiply(above, device.pack(self._matrices[index], transpose=True), delta)
                if (kind := self._units[index - 1].kind) != LINEAR:
                    self._kernels.backpropagate(delta, below, kind, 1 / (1 - dropout))

    def _judge(self, steps: Steps) -> None:
        logits, targets = self.forward(steps.inputs, self.pack())[-1], steps.feed["targets"]
        self._kernels.mistakes(logits, self._units[-1].number, targets, steps.result[: steps.batch])
        self.device.softmax.loss(logits, self._absent, targets, steps.result[steps.batch :], False)

    def judge(self, examples: Examples) -> "Judge":
        batch = min(_SCORING_BATCH, len(examples.targets))
        return Judge(Steps(self.device, examples._replace(distortion=0), batch, self._judge, 2 * batch), examples)


class Judge:
    def __init__(self, steps: Steps, examples: Examples) -> None:
        self._steps, self._count = steps, len(examples.targets)

    def __call__(self) -> tuple[float, float]:
        """The error rate and the mean loss of the network as it is now."""
        sums = self._steps.in_order().reshape(-1, 2, self._steps.batch).sum(axis=(0, 2), dtype=float)
        return float(sums[0]) / self._count, float(sums[1]) / self._count
