"""The places in a step where processes that train one model would meet. This `Sharing` works alone."""

from collections.abc import Callable
from typing import Any

from manystream.kernels import Array
from manystream.kernels.devices import Device
from manystream.kernels.feed import Feed
from manystream.kernels.rows import Table


class Sharing:
    in_step = 1  # copies of the model whose gradients are added at every step

    def __init__(self, device: Device) -> None:
        self.device = device

    def loop(self, step: Callable[[], None], feed: Feed, losses: Array) -> Any:
        return self.device.record_loop(step, feed.buffer, losses)

    def add_parts(self, array: Array) -> None:
        """Sum it over the processes that each hold a part of the model."""

    def own_columns(self, gates: Array) -> Array:
        """Those whose weights are held here."""
        return gates

    def multiply(self, inputs: Array, packed: Any, gates: Array) -> None:
        """By a layer's whole matrix, of which `packed` is the part held here."""
        self.device.matmul.multiply(inputs, packed, gates)

    def softmax(self, logits: Array, bias: Array, targets: Array, losses: Array, gradient: bool) -> None:
        self.device.softmax.loss(logits, bias, targets, losses, gradient)

    def learn_classes(self, *arguments: Any) -> None:
        self.device.class_softmax.loss(*arguments)

    def update_output(self, table: Table, ids: Array, d_rows: Array, d_bias: Array, rates: Array, scale: Array) -> None:
        """It may be put off until `combine`."""
        self.device.rows.update(table, ids, d_rows, d_bias, rates, scale)

    def combine(self, gradient: Array, inputs: Array, d_vectors: Array) -> tuple[Array, Array]:
        """Add the other copies' `gradient` of the layers. Returns the inputs and `d_vectors` of all copies."""
        return inputs, d_vectors

    def clip(self, gradient: Array, biases: list[Array], controls: Array, scale: Array) -> None:
        """Every part holds the `biases` among the gradient."""
        self.device.adam.clip(gradient, controls, scale)
