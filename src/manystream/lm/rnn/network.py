"""The recurrent layers over one window of many streams, forward and backward, on any device.

Row t · streams + s of every matrix belongs to time t of stream s.
"""

from typing import NamedTuple

import numpy as np

from manystream.kernels import Array
from manystream.kernels.recurrent import GRU, LSTM, Step
from manystream.lm.rnn.weights import DeviceWeights


class Dropout(NamedTuple):
    """Rates on the word vectors, on each layer's output and on the recurrent matrices.

    A stream keeps its masks for the whole window (variational dropout).
    """

    inputs: float = 0
    outputs: float = 0
    recurrent: float = 0
    seed: Array = None


class _Layer:
    def __init__(self, weights: DeviceWeights, index: int, steps: int, streams: int) -> None:
        self.device, self.sharing, self.cell = weights.device, weights.sharing, weights.config.cell_code
        self.steps, self.streams, self.name = steps, streams, f"layers.{index}"
        self.input_matrix = weights.arrays.get(f"{self.name}.input")
        self.recurrent_matrix = weights.arrays[f"{self.name}.recurrent"]
        self.bias = weights.arrays[f"{self.name}.bias"]
        device, width, rows = self.device, weights.width, steps * streams
        self.live = device.array((np.arange(width) < weights.config.hidden).astype(np.float32))
        self.gates = device.empty(rows, len(self.bias))
        self.output, self.product = device.empty(rows, width), device.empty(streams, len(self.bias))
        # The state before each step, and after the last.
        self.hidden, self.memory = (
            device.empty(rows + streams, width),
            device.empty(rows + streams, width, exact=True),
        )
        device.clear(self.hidden)
        device.clear(self.memory)

    def at(self, matrix: Array, time: int) -> Array:
        return matrix[time * self.streams : (time + 1) * self.streams]

    def _step(self, time: int, keep: Array) -> Step:
        now = (self.at(array, time) for array in (self.gates, keep, self.hidden, self.memory))
        return Step(*now, self.at(self.hidden, time + 1), self.at(self.memory, time + 1))  # type: ignore[call-arg]

    def pack(self, recurrent_matrix: Array) -> None:
        self.packed_input = None if self.input_matrix is None else self.device.pack(self.input_matrix)
        self.packed_recurrent = self.device.pack(recurrent_matrix)
        self._matrix_in_use = recurrent_matrix

    def forward(self, inputs: Array, keep: Array) -> None:
        """Without an input matrix, the inputs must already be in `gates`."""
        device = self.device
        if self.packed_input is not None:
            self.sharing.multiply(inputs, self.packed_input, self.gates)
        product = self.product
        for time in range(self.steps):
            step = self._step(time, keep)
            self.sharing.multiply(step.hidden, self.packed_recurrent, product)
            device.recurrent.forward(self.cell, step, product, self.bias, self.live, self.at(self.output, time))

    def backward(self, inputs: Array, keep: Array, d_output: Array, gradients: dict[str, Array]) -> Array:
        """Fills this layer's `gradients` and returns that of its inputs, which may reuse `d_output`."""
        device, device, matmul = self.device, self.device, self.device.matmul
        sharing, width = self.sharing, self.output.shape[1]
        d_hidden, d_memory = device.empty(self.streams, width), device.empty(self.streams, width, exact=True)
        device.clear(d_hidden)
        device.clear(d_memory)
        d_recurrent = device.empty(*self.gates.shape) if self.cell == GRU else self.gates
        transposed = device.pack(self._matrix_in_use, transpose=True)
        for time in reversed(range(self.steps)):
            step, d_product = self._step(time, keep), self.at(d_recurrent, time)
            device.recurrent.backward(self.cell, step, self.at(d_output, time), d_hidden, d_memory, d_product)
            if time > 0:
                matmul.multiply(sharing.own_columns(d_product), transposed, d_hidden)
                sharing.add_parts(d_hidden)

        matmul.sum_columns(self.gates, gradients[f"{self.name}.bias"])
        d_own = sharing.own_columns(d_recurrent)
        packed = device.pack(d_own)
        previous = device.pack(self.hidden[: len(self.gates)])
        matmul.multiply_transposed(previous, packed, gradients[f"{self.name}.recurrent"])
        if self.input_matrix is None:
            return self.gates
        if self.cell == GRU:
            d_own = sharing.own_columns(self.gates)
            packed = device.pack(d_own)
        matmul.multiply_transposed(device.pack(inputs), packed, gradients[f"{self.name}.input"])
        matmul.multiply(d_own, device.pack(self.input_matrix, transpose=True), d_output)
        sharing.add_parts(d_output)
        return d_output


class Network:
    """Holds the streams' state from one window to the next."""

    def __init__(self, weights: DeviceWeights, steps: int, streams: int, dropout: Dropout | None = None) -> None:
        self._device, self._dropout, self._streams = weights.device, dropout or Dropout(), streams
        self._embedding, self._sharing = weights.arrays["embedding"], weights.sharing
        self._layers = [_Layer(weights, index, steps, streams) for index in range(weights.config.layers)]
        first = self._layers[0]
        self._vectors = first.gates if first.input_matrix is None else self._device.empty(*first.output.shape)

    def _drop(self, matrix: Array, rate: float, site: int, out: Array = None, period: int = 0) -> None:
        if rate > 0:
            out = matrix if out is None else out
            self._device.dropout.apply(matrix, out, rate, self._dropout.seed, site, period or self._streams)

    def _drop_weights(self, matrix: Array, layer: int, out: Array = None) -> None:
        self._drop(matrix, self._dropout.recurrent, 2 * layer + 1, out, period=len(matrix))

    def pack(self) -> None:
        """Call after the weights have changed, before `forward`."""
        for index, layer in enumerate(self._layers):
            matrix = layer.recurrent_matrix
            if self._dropout.recurrent > 0:
                matrix = self._device.empty(*matrix.shape, exact=True)
                self._drop_weights(layer.recurrent_matrix, index, matrix)
            layer.pack(matrix)

    def forward(self, inputs: Array, keep: Array, out: Array = None) -> Array:
        """The top layer's output for these word ids. A stream's state is reset after a step whose `keep` is 0."""
        if out is not None:
            self._layers[-1].output = out
        self._device.rows.take(self._embedding, inputs, self._vectors)
        self._sharing.add_parts(self._vectors)
        self._drop(self._vectors, self._dropout.inputs, site=0)
        below = self._vectors
        for index, layer in enumerate(self._layers):
            layer.forward(below, keep)
            below = layer.output
            self._drop(below, self._dropout.outputs, site=2 * index + 2)
        return below

    def backward(self, keep: Array, d_output: Array, gradients: dict[str, Array]) -> Array:
        """Fills the layers' `gradients` and returns the gradient of each input's word vector."""
        for index, layer in reversed(list(enumerate(self._layers))):
            self._drop(d_output, self._dropout.outputs, site=2 * index + 2)
            below = self._layers[index - 1].output if index else self._vectors
            d_output = layer.backward(below, keep, d_output, gradients)
            self._drop_weights(gradients[f"{layer.name}.recurrent"], index)
        self._drop(d_output, self._dropout.inputs, site=0)
        return d_output

    def state(self, final: bool = False) -> list[Array]:
        """Each layer's hidden and memory rows before the window, or after it."""
        return [
            layer.at(array, layer.steps if final else 0)
            for layer in self._layers
            for array in (layer.hidden, layer.memory)
        ]

    def carry(self) -> None:
        """Start the next window where this one ended."""
        parts = slice(None, None, 1 if self._layers[0].cell == LSTM else 2)  # only an LSTM has a memory
        for source, target in zip(self.state(final=True)[parts], self.state()[parts], strict=True):
            self._device.copy(source, target)

    def reset(self) -> None:
        for array in self.state():
            self._device.clear(array)
