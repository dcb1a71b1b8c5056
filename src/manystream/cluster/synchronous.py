"""Synchronous data parallelism: copies of a model read different streams, and exchange gradients at every step."""

import numpy as np
import torch

from manystream.cluster.group import Group
from manystream.cluster.part_weights import PartWeights
from manystream.kernels import Array
from manystream.kernels.class_softmax import Learning, Tokens
from manystream.kernels.feed import Feed
from manystream.lm.rnn.outputs import LearningOutput, SampledOutput


class Exchange:
    """The messages between copies, inside a recorded step. `copies` is their group."""

    def __init__(self, weights: PartWeights, copies: Group) -> None:
        self.copies = copies
        self.pause = weights.pausing.pause
        self._device = weights.device

    def buffer_for_all(self, array: Array) -> Array:
        """Return a buffer for the rows of `array` from every copy."""
        shape = self.copies.size * len(array), *array.shape[1:]
        tensor = torch.as_tensor(array)
        if not tensor.is_floating_point():
            return self._device.array(np.zeros(shape, np.int32))
        return self._device.empty(*shape, exact=tensor.dtype == torch.float32)

    def add_and_gather(self, summed: list[Array], gathered: list[Array]) -> list[Array]:
        """Sum some arrays over the copies, in place, and return others with the rows of every copy.

        The two messages travel at the same time.
        """
        buffers = [self.buffer_for_all(array) for array in gathered]

        def exchange() -> None:
            wait_for_sums = self.copies.start_adding(summed) if summed else None
            for buffer, arrived in zip(buffers, self.copies.start_gathering(gathered)(), strict=True):
                torch.as_tensor(buffer).copy_(arrived.flatten(0, 1))
            if wait_for_sums:
                wait_for_sums()

        self.pause(exchange)
        return buffers


class WorkerOutput(LearningOutput):
    """The output layer on one worker of many. `exchange` is set if the worker has synchronous copies."""

    exchange: Exchange | None = None
    _weights: PartWeights

    def learn(self, hidden: Array, feed: Feed, losses: Array) -> Array:
        d_hidden = super().learn(hidden, feed, losses)
        self._weights.add_over_parts(d_hidden)
        return d_hidden

    def _update_columns(self, ids: Array, d_matrix: Array, d_bias: Array, rates: Array) -> None:
        if self.exchange is None:
            super()._update_columns(ids, d_matrix, d_bias, rates)
        else:
            self._pending_update = ids, d_matrix, d_bias, rates  # it waits for `combine`

    def _learn_within_classes(self, tokens: Tokens, losses: Array, learning: Learning) -> None:
        """A window touches most rows of its classes. So copies send their tokens instead, and each learns from all."""
        exchange = self.exchange
        if exchange is None:
            super()._learn_within_classes(tokens, losses, learning)
            return
        all_tokens = Tokens(*exchange.add_and_gather([], [tokens.hidden, tokens.targets, tokens.classes]))
        all_losses = exchange.buffer_for_all(losses)
        all_d_hidden = exchange.buffer_for_all(learning.d_hidden)
        first_row = exchange.copies.rank * len(tokens.hidden)
        local_rows = slice(first_row, first_row + len(tokens.hidden))

        def add_local_rows() -> None:
            torch.as_tensor(losses).add_(torch.as_tensor(all_losses)[local_rows])
            torch.as_tensor(learning.d_hidden).add_(torch.as_tensor(all_d_hidden)[local_rows])

        self._device.clear(all_losses)
        self._device.clear(all_d_hidden)
        super()._learn_within_classes(all_tokens, all_losses, Learning(all_d_hidden, learning.rates))
        exchange.pause(add_local_rows)

    def combine(self, layer_gradient: Array, inputs: Array, d_vectors: Array) -> tuple[Array, Array]:
        """Exchange a step's gradients in one round, and update the output rows with those of all copies.

        `layer_gradient` is summed in place. Return the input ids of all copies, and the gradients of their vectors.
        """
        if self.exchange is None:
            return inputs, d_vectors
        ids, d_matrix, d_bias, rates = self._pending_update
        if isinstance(self, SampledOutput):  # each copy has drawn other rows
            inputs, ids, d_vectors, d_matrix, d_bias = self.exchange.add_and_gather(
                [layer_gradient], [inputs, ids, d_vectors, d_matrix, d_bias]
            )
        else:
            inputs, d_vectors = self.exchange.add_and_gather([layer_gradient, d_matrix, d_bias], [inputs, d_vectors])
        super()._update_columns(ids, d_matrix, d_bias, rates)
        return inputs, d_vectors


class WorkerSampledOutput(WorkerOutput, SampledOutput):
    """The same, with a sampled softmax."""
