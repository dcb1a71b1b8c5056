"""Steps taken together: by parts that each hold some neurons, by copies that each read some streams, or both.

Parts hold the same activations. They join their products at each time step, and a softmax's maxima and sums.
Copies send each other the layers' gradient and the rows that they touched, once a step.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from manystream.cluster.group import Group
from manystream.cluster.part import Part
from manystream.cluster.stages import PausingStep
from manystream.kernels import Array, adam
from manystream.kernels.devices import Device
from manystream.kernels.feed import Feed
from manystream.kernels.rows import Table
from manystream.kernels.softmax import ABSENT
from manystream.lm.rnn.sharing import Sharing

_ELSEWHERE = -2  # a target that counts, and that another part holds
tensor = torch.as_tensor


class Together(Sharing):
    """`parts` or `copies` is None where there is only one."""

    def __init__(self, device: Device, part: Part, parts: Group | None, copies: Group | None) -> None:
        super().__init__(device)
        self._part, self._parts, self._copies, self._stages = part, parts, copies, PausingStep(device)
        self.in_step, self._device, self._pause = copies.size if copies else 1, device, self._stages.pause
        self._rows = np.full(len(part.vocabulary) + 1, -1, np.int32)  # the last is for −1
        self._rows[part.words] = np.arange(len(part.words))
        self._output: tuple[Any, ...] = ()

    def loop(self, step: Callable[[], None], feed: Feed, losses: Array) -> Any:
        steps = self._stages.record_loop(step, feed.buffer, losses)

        def run(words: np.ndarray) -> np.ndarray:
            if not self._parts:
                return steps(words)
            self._localise(feed.from_matrix(words))
            self._parts.start_adding([found := steps(words)])()
            return found

        return run

    def _localise(self, rows: np.ndarray) -> None:
        """Turn the ids of words and columns into those of this part's rows."""
        part, columns, counted = self._part, rows["columns"], rows["columns"] >= 0
        rows["inputs"], rows["targets"] = self._rows[rows["inputs"]], self._rows[rows["targets"]]
        if part.config.output == "class":
            own = columns // part.count
        elif part.config.output == "sampled" and "candidates" in (rows.dtype.names or ()):
            own, rows["candidates"] = columns, self._rows[rows["candidates"]]
            rows["offsets"][rows["candidates"] < 0] = ABSENT
        else:
            own = rows["targets"]
        rows["columns"] = np.where(rows["targets"] >= 0, own, np.where(counted, _ELSEWHERE, -1))

    def add_parts(self, array: Array) -> None:
        if parts := self._parts:
            self._pause(lambda: parts.start_adding([array])())

    def own_columns(self, gates: Array) -> Array:
        if not self._parts:
            return gates
        columns = self._part.columns
        own = self._device.empty(len(gates), columns.stop - columns.start)
        self._pause(lambda: tensor(own).copy_(tensor(gates)[:, columns]))
        return own

    def multiply(self, inputs: Array, packed: Any, gates: Array) -> None:
        if not (parts := self._parts):
            super().multiply(inputs, packed, gates)
            return
        widths = np.diff(self._part.bounds).tolist()
        message = self._device.empty(len(gates) * max(widths))  # all must be of one size
        super().multiply(inputs, packed, message[: len(gates) * widths[parts.rank]].reshape(len(gates), -1))

        def join() -> None:
            [products] = parts.start_gathering([message])()
            for product, columns in zip(products, tensor(gates).split(widths, dim=1), strict=True):
                columns.copy_(product[: columns.numel()].view(columns.shape))

        self._pause(join)

    def softmax(self, logits: Array, bias: Array, targets: Array, losses: Array, gradient: bool) -> None:
        """A token's loss is left with the part that holds its target."""
        if not (parts := self._parts):
            super().softmax(logits, bias, targets, losses, gradient)
            return

        def normalise() -> None:
            scores, wanted = tensor(logits).float().add_(tensor(bias)), tensor(targets)
            columns, is_own = wanted.clamp(min=0).long()[:, None], wanted >= 0
            chosen, top = scores.gather(1, columns)[:, 0], scores.amax(dim=1)
            total = scores.sub_(top[:, None]).clamp_(min=-80).exp_().sum(dim=1)  # tinier numbers are slow
            tops, totals = parts.start_gathering([top, total])()
            log_z = torch.logsumexp(tops + totals.log(), dim=0)
            tensor(losses).copy_((log_z - chosen) * is_own)
            if gradient:
                scores.mul_(((top - log_z).exp() * (wanted != -1))[:, None]).masked_fill_(tensor(bias) <= ABSENT / 2, 0)
                tensor(logits).copy_(scores.scatter_add_(1, columns, -is_own.float()[:, None]))

        self._pause(normalise)

    def _room_for_all(self, array: Array) -> Array:
        shape = self.in_step * len(array), *array.shape[1:]
        if not tensor(array).is_floating_point():
            return self._device.array(np.zeros(shape, np.int32))
        return self._device.empty(*shape, exact=tensor(array).dtype == torch.float32)

    def _exchange(self, summed: list[Array], gathered: list[Array]) -> list[Array]:
        """The sums and the lists travel at the same time."""
        copies, joined = self._copies, [self._room_for_all(array) for array in gathered]
        assert copies

        def exchange() -> None:
            adding = copies.start_adding(summed) if summed else None
            for target, arrived in zip(joined, copies.start_gathering(gathered)(), strict=True):
                tensor(target).copy_(arrived.flatten(0, 1))
            if adding:
                adding()

        self._pause(exchange)
        return joined

    def learn_classes(self, *arguments: Any) -> None:
        """A window touches most rows of its classes. So the tokens are sent instead, and each copy learns from all."""
        if not self._copies:
            super().learn_classes(*arguments)
            return
        hidden, targets, columns, classes, words, losses, d_hidden, rates, *_ = arguments
        own = slice(self._copies.rank * len(hidden), (self._copies.rank + 1) * len(hidden))
        tokens, found = self._exchange([], [hidden, targets, columns]), [*map(self._room_for_all, (losses, d_hidden))]
        self._pause(lambda: [tensor(array).zero_() for array in found])
        super().learn_classes(*tokens, classes, words, *found, rates)
        self._pause(lambda: [tensor(a).add_(tensor(b)[own]) for a, b in zip((losses, d_hidden), found, strict=True)])

    def update_output(self, table: Table, ids: Array, d_rows: Array, d_bias: Array, rates: Array, scale: Array) -> None:
        self._output = table, ids, d_rows, d_bias, rates, scale
        if not self._copies:
            super().update_output(*self._output)

    def combine(self, gradient: Array, inputs: Array, d_vectors: Array) -> tuple[Array, Array]:
        if not self._copies:
            return inputs, d_vectors
        table, ids, d_rows, d_bias, *how = self._output
        if self._part.config.output == "sampled":
            inputs, ids, d_vectors, d_rows, d_bias = self._exchange(
                [gradient], [inputs, ids, d_vectors, d_rows, d_bias]
            )
        else:
            inputs, d_vectors = self._exchange([gradient, d_rows, d_bias], [inputs, d_vectors])
        super().update_output(table, ids, d_rows, d_bias, *how)
        return inputs, d_vectors

    def clip(self, gradient: Array, biases: list[Array], controls: Array, scale: Array) -> None:
        if not (parts := self._parts):
            super().clip(gradient, biases, controls, scale)
            return

        def limit() -> None:
            squares, most = tensor(gradient).dot(tensor(gradient))[None], tensor(controls)[adam.LIMIT]
            for bias in map(tensor, biases if parts.rank else ()):
                squares -= bias.dot(bias)
            parts.start_adding([squares])()
            tensor(scale).copy_(most / squares.sqrt().clamp(min=most))

        self._pause(limit)
