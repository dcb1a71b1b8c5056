"""The recurrent layers over one window of many streams, forward and backward, on any device.

Row t · streams + s of every matrix belongs to time t of stream s.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from manystream.kernels import Array
from manystream.kernels.recurrent import Gradients, Step, Window
from manystream.lm.rnn.config import ModelConfig
from manystream.lm.rnn.input_gates import InputGates
from manystream.lm.rnn.linear import Linear
from manystream.lm.rnn.weights import DeviceWeights


class Dropout(NamedTuple):
    """Dropout rates. A stream keeps its masks for the whole window, which is variational dropout."""

    inputs: float = 0  # on the word vectors
    outputs: float = 0  # on each layer's output
    recurrent: float = 0  # on the recurrent matrices
    seed: Array = None


def carried_states(config: ModelConfig) -> range:
    """Return the indices in `Network.state` of the arrays that the model's cell carries from step to step."""
    return range(0, 2 * config.layers, 1 if config.cell_type.has_cell_state else 2)


# Each place where dropout is applied has a number, from which its masks are drawn.
_INPUT_SITE = 0


def _recurrent_site(layer: int) -> int:
    return 2 * layer + 1


def _output_site(layer: int) -> int:
    return 2 * layer + 2


class _Layer:
    """One recurrent layer, with its activations for a window of `steps` time steps."""

    def __init__(self, weights: DeviceWeights, index: int, steps: int, streams: int) -> None:
        self._device = device = weights.device
        self._cell = weights.config.cell_type
        self._steps = steps
        self._streams = streams
        self.name = f"layers.{index}"
        has_input_matrix = weights.config.has_input_matrix(index)
        self.input = Linear(device, weights.arrays[f"{self.name}.input"]) if has_input_matrix else None
        self.recurrent = Linear(device, weights.arrays[f"{self.name}.recurrent"])
        self._bias = weights.arrays[f"{self.name}.bias"]

        width = weights.width
        tokens = steps * streams
        self._live = device.array((np.arange(width) < weights.config.hidden).astype(np.float32))
        self.gates = device.empty(tokens, len(self._bias))
        self.output = device.empty(tokens, width)
        self._product = device.empty(streams, len(self._bias))
        # These two hold the state before each step, and after the last.
        self._hidden = device.empty(tokens + streams, width)
        self._cell_state = device.empty(tokens + streams, width, exact=True)
        device.clear(self._hidden)
        device.clear(self._cell_state)
        self._window_kernels = None
        if steps > 1:
            self._window_kernels = device.window_kernels(self._cell.kernel, self._cell.gates, width, streams)

    def _at(self, matrix: Array, time: int) -> Array:
        """Return the rows of one time step."""
        return matrix[time * self._streams : (time + 1) * self._streams]

    def _step(self, time: int, keep: Array) -> Step:
        return Step(
            gates=self._at(self.gates, time),
            keep=self._at(keep, time),
            hidden=self._at(self._hidden, time),
            cell_state=self._at(self._cell_state, time),
            next_hidden=self._at(self._hidden, time + 1),
            next_cell_state=self._at(self._cell_state, time + 1),
        )

    def _window(self, keep: Array) -> Window:
        return Window(self.gates, keep, self._hidden, self._cell_state)

    def state(self, final: bool) -> tuple[Array, Array]:
        """Return the hidden units and the cell state before the window, or if `final`, after it."""
        time = self._steps if final else 0
        return self._at(self._hidden, time), self._at(self._cell_state, time)

    def forward(self, inputs: Array, keep: Array) -> None:
        """Fill `output`. For a layer with no input matrix, the inputs must already be in `gates`."""
        if self.input is not None:
            self.input.forward(inputs, self.gates)
        if self._window_kernels:
            self._window_kernels.forward(self._window(keep), self.recurrent.packed, self._bias, self._live, self.output)
            return
        for time in range(self._steps):
            step = self._step(time, keep)
            self.recurrent.forward(step.hidden, self._product)
            output = self._at(self.output, time)
            self._device.recurrent.forward(self._cell.kernel, step, self._product, self._bias, self._live, output)

    def _back_through_time(self, keep: Array, d_output: Array) -> Array:
        """Replace `gates` by their gradient, and return the gradient of the recurrent products."""
        device = self._device
        d_products = device.empty(*self.gates.shape) if self._cell.has_product_gradient else self.gates
        if self._window_kernels:
            self._window_kernels.backward(self._window(keep), self.recurrent.packed, d_output, d_products)
            return d_products
        width = self.output.shape[1]
        d_hidden = device.empty(self._streams, width)
        d_bypass = device.empty(self._streams, width, exact=True)
        device.clear(d_hidden)
        device.clear(d_bypass)
        self.recurrent.pack_transposed()
        for time in reversed(range(self._steps)):
            d = Gradients(self._at(d_output, time), d_hidden, d_bypass, self._at(d_products, time))
            device.recurrent.backward(self._cell.kernel, self._step(time, keep), d)
            if time > 0:
                self.recurrent.backward_inputs(d.product, d_hidden)
        return d_products

    def backward(self, inputs: Array, keep: Array, d_output: Array, gradients: dict[str, Array]) -> Array:
        """Fill this layer's `gradients`, and return the gradient of its inputs, which may overwrite `d_output`."""
        d_products = self._back_through_time(keep, d_output)
        d_gates = self.gates
        self._device.defer(partial(self._device.matmul.sum_columns, d_gates, gradients[f"{self.name}.bias"]))
        packed_gradient = self.recurrent.pack_gradient(d_products)
        hidden_before = self._hidden[: len(d_gates)]
        self.recurrent.backward_weights(hidden_before, packed_gradient, gradients[f"{self.name}.recurrent"])
        if self.input is None:
            return d_gates
        if d_products is not d_gates:
            packed_gradient = self.input.pack_gradient(d_gates)
        self.input.backward_weights(inputs, packed_gradient, gradients[f"{self.name}.input"])
        self.input.pack_transposed()
        self.input.backward_inputs(d_gates, d_output)
        return d_output


class Network:
    """The word vectors and the recurrent layers. It holds the streams' state from one window to the next.

    With `input_gates` it cannot learn, and it takes that table's rows in place of word ids.
    """

    def __init__(
        self, weights: DeviceWeights, steps: int, streams: int, dropout: Dropout | None = None,
        input_gates: InputGates | None = None,
    ) -> None:  # fmt: skip
        self._weights = weights
        self._device = weights.device
        self._dropout = dropout or Dropout()
        self._streams = streams
        layer_class = weights.layer_class or _Layer
        self._layers = [layer_class(weights, index, steps, streams) for index in range(weights.config.layers)]
        first = self._layers[0]
        self._look_up = weights.look_up
        if input_gates:
            first.input = None
            self._look_up = partial(self._device.rows.take, input_gates.table)
        self._vectors = first.gates if first.input is None else self._device.empty(*first.output.shape)

    def _drop_units(self, matrix: Array, rate: float, site: int) -> None:
        if rate > 0:
            self._device.dropout.apply(matrix, matrix, rate, self._dropout.seed, site, self._streams)

    def _drop_weights(self, matrix: Array, out: Array, layer: int) -> None:
        dropout = self._dropout
        self._device.dropout.apply(matrix, out, dropout.recurrent, dropout.seed, _recurrent_site(layer), len(matrix))

    def pack(self) -> None:
        """Prepare for `forward`, after the weights have changed."""
        for index, layer in enumerate(self._layers):
            matrix = layer.recurrent.weights
            if self._dropout.recurrent > 0:
                matrix = self._device.empty(*matrix.shape)
                self._drop_weights(layer.recurrent.weights, matrix, index)
            if layer.input is not None:
                layer.input.pack()
            layer.recurrent.pack(matrix)

    def use_packing_of(self, other: "Network") -> None:
        """Prepare for `forward` at no cost, from another network of the same weights that is packed."""
        for layer, other_layer in zip(self._layers, other._layers, strict=True):
            if layer.input and other_layer.input:
                layer.input.use_packing_of(other_layer.input)
            layer.recurrent.use_packing_of(other_layer.recurrent)

    def forward(self, inputs: Array, keep: Array, out: Array = None) -> Array:
        """Return the top layer's output for these word ids, in `out` if that is given.

        A stream's state is reset after a step whose `keep` is 0.
        """
        if out is not None:
            self._layers[-1].output = out
        self._look_up(inputs, self._vectors)
        self._drop_units(self._vectors, self._dropout.inputs, _INPUT_SITE)
        below = self._vectors
        for index, layer in enumerate(self._layers):
            layer.forward(below, keep)
            below = layer.output
            self._drop_units(below, self._dropout.outputs, _output_site(index))
        return below

    def backward(self, keep: Array, d_output: Array, gradients: dict[str, Array]) -> Array:
        """Fill the layers' `gradients`, and return the gradient of each input's word vector.

        This also waits for any work that the output layer has deferred.
        """
        for index in reversed(range(len(self._layers))):
            layer = self._layers[index]
            self._drop_units(d_output, self._dropout.outputs, _output_site(index))
            below = self._layers[index - 1].output if index else self._vectors
            d_output = layer.backward(below, keep, d_output, gradients)
            if self._dropout.recurrent > 0:
                d_recurrent = gradients[f"{layer.name}.recurrent"]
                self._drop_weights(d_recurrent, d_recurrent, index)
        self._device.join()
        self._drop_units(d_output, self._dropout.inputs, _INPUT_SITE)
        return d_output

    def state(self, final: bool = False) -> list[Array]:
        """Return each layer's hidden units and cell state, before the window or if `final`, after it."""
        return [array for layer in self._layers for array in layer.state(final)]

    def carry(self) -> None:
        """Start the next window where this one ended."""
        before = self.state()
        after = self.state(final=True)
        for index in carried_states(self._weights.config):
            self._device.copy(after[index], before[index])

    def reset(self) -> None:
        """Give every stream a fresh state."""
        for array in self.state():
            self._device.clear(array)
