"""One worker's part of a language model on its device, with the operations that make it tensor parallel.

All parts of a model compute the same activations. They join their columns of each product, add up their word vectors
and their gradients of activations, and exchange the maxima and sums of a softmax.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from manystream.cluster.group import Group
from manystream.cluster.part import Part, is_layer
from manystream.cluster.pausing import PausingStep
from manystream.kernels import Array
from manystream.kernels.devices import Device, Loop
from manystream.kernels.feed import Feed
from manystream.kernels.softmax import ABSENT
from manystream.lm.rnn.config import Shapes
from manystream.lm.rnn.linear import Linear
from manystream.lm.rnn.weights import DeviceWeights

_HELD_ELSEWHERE = -2  # the column of a target that counts, and that another part holds
_LOWEST_EXPONENT = -80  # smaller exponentials are denormal, and slow


class PartWeights(DeviceWeights):
    """The weights that `part` names. Tables have rows for the largest part, so that all parts take the same steps.

    `group` is the workers that hold the model's parts. It stays None for a model that is in one part.
    """

    def __init__(self, device: Device, part: Part, weights: Mapping[str, np.ndarray]) -> None:
        self.part = part
        self.group: Group | None = None
        self.pausing = PausingStep(device)
        self.has_synchronous_copies = False
        super().__init__(device, part.config, part.vocabulary, {})
        for name, values in weights.items():
            self.write(name, self.arrays[name], values)
        if part.config.output == "class":
            class_sizes = np.diff(part.vocabulary.class_bounds)
            self.class_bounds = np.cumsum([0, *class_sizes[part.classes]])
        self._row_of_word = np.full(len(part.vocabulary) + 1, -1, np.int32)  # the last entry serves the id −1
        self._row_of_word[part.words] = np.arange(len(part.words))

    def _shapes(self) -> tuple[Shapes, Shapes]:
        part = self.part
        matrix_shape = self.width, part.columns.stop - part.columns.start
        whole_layers = self.config.layer_shapes(self.width)
        layers = {name: matrix_shape if len(shape) == 2 else shape for name, shape in whole_layers.items()}
        most_classes = -(-self.vocabulary.class_count // part.count)
        return layers, self.config.table_shapes(part.most_words, most_classes)

    def _used_region(self, name: str, array: Array) -> Array:
        """Return a view of an array without its padding, except for that among a layer's columns."""
        if is_layer(name):
            return array[: self.config.hidden] if array.ndim == 2 else array
        rows = array[: len(self.part.held(name))]
        return rows[:, : self.config.hidden] if array.ndim == 2 else rows

    def read(self, name: str, array: Array) -> np.ndarray:
        """Return the values, without padding, of a device array that is laid out like the weights of this name."""
        values = self.device.get(self._used_region(name, array))
        if not is_layer(name):
            return values
        columns, _ = self.part.layer_columns(name)
        return values[..., columns]

    def write(self, name: str, array: Array, values: np.ndarray) -> None:
        """Put into `array` the values that `read` returns."""
        region = self._used_region(name, array)
        if is_layer(name):
            columns, _ = self.part.layer_columns(name)
            padded_values = np.zeros(tuple(region.shape), np.float32)
            padded_values[..., columns] = values
            values = padded_values
        self.device.copy(values, region)

    def export(self) -> dict[str, np.ndarray]:
        return {name: self.read(name, array) for name, array in self.arrays.items()}

    def add_over_parts(self, array: Array) -> None:
        """Inside a step, replace `array` by its sum over all the parts."""
        group = self.group
        if group is not None:
            self.pausing.pause(lambda: group.start_adding([array])())

    def linear(self, name: str) -> Linear:
        return super().linear(name) if self.group is None else _ColumnParallelLinear(self, self.group, name)

    def look_up(self, ids: Array, vectors: Array) -> None:
        super().look_up(ids, vectors)  # zeros, for the words that other parts hold
        self.add_over_parts(vectors)

    def softmax_loss(self, logits: Array, bias: Array, targets: Array, losses: Array, gradient: bool) -> None:
        group = self.group
        if group is None:
            super().softmax_loss(logits, bias, targets, losses, gradient)
            return
        tensors = [torch.as_tensor(array) for array in (logits, bias, targets, losses)]
        self.pausing.pause(lambda: _parallel_softmax_loss(group, *tensors, gradient=gradient))

    def record_loop(self, step: Callable[[], None], feed: Feed, losses: Array) -> Loop:
        if self.group is None and not self.has_synchronous_copies:  # then no step pauses
            return super().record_loop(step, feed, losses)
        local_loop = self.pausing.record_loop(step, feed.buffer, losses)
        group = self.group
        if group is None:
            return local_loop

        def loop(matrix: np.ndarray) -> np.ndarray:
            self._localise_ids(feed.from_matrix(matrix))
            step_losses = local_loop(matrix)
            group.start_adding([step_losses])()
            return step_losses

        return loop

    def _localise_ids(self, rows: np.ndarray) -> None:
        """In a feed's rows, turn the ids of words and columns into those of this part's tables."""
        output = self.config.output
        columns = rows["columns"]
        rows["inputs"] = self._row_of_word[rows["inputs"]]
        rows["targets"] = self._row_of_word[rows["targets"]]
        if output == "class":
            local_columns = columns // self.part.count
        elif output == "sampled" and "candidates" in (rows.dtype.names or ()):
            local_columns = columns
            rows["candidates"] = self._row_of_word[rows["candidates"]]
            rows["offsets"][rows["candidates"] < 0] = ABSENT
        else:
            local_columns = rows["targets"]
        other_columns = np.where(columns >= 0, _HELD_ELSEWHERE, -1)
        rows["columns"] = np.where(rows["targets"] >= 0, local_columns, other_columns)


class _ColumnParallelLinear(Linear):
    """A matrix of which this worker holds some columns. Its inputs, outputs and their gradients are whole."""

    def __init__(self, weights: PartWeights, group: Group, name: str) -> None:
        super().__init__(weights.device, weights.arrays[name])
        self._part_weights = weights
        self._group = group

    def forward(self, inputs: Array, outputs: Array) -> None:
        rows = len(outputs)
        widths = np.diff(self._part_weights.part.column_bounds).tolist()
        message = self._device.empty(rows * max(widths))  # every part must send the same size
        super().forward(inputs, message[: rows * widths[self._group.rank]].reshape(rows, -1))

        def join_columns() -> None:
            [products] = self._group.start_gathering([message])()
            for product, columns in zip(products, torch.as_tensor(outputs).split(widths, dim=1), strict=True):
                columns.copy_(product[: columns.numel()].view(columns.shape))

        self._part_weights.pausing.pause(join_columns)

    def _held_columns(self, matrix: Array) -> Array:
        """Return a contiguous copy of the columns that belong to this worker."""
        columns = self._part_weights.part.columns
        held = self._device.empty(len(matrix), columns.stop - columns.start)
        self._part_weights.pausing.pause(lambda: torch.as_tensor(held).copy_(torch.as_tensor(matrix)[:, columns]))
        return held

    def backward_inputs(self, d_outputs: Array, d_inputs: Array) -> None:
        super().backward_inputs(self._held_columns(d_outputs), d_inputs)
        self._part_weights.add_over_parts(d_inputs)

    def pack_gradient(self, d_outputs: Array) -> Any:
        return super().pack_gradient(self._held_columns(d_outputs))


def _parallel_softmax_loss(group: Group, *tensors: torch.Tensor, gradient: bool) -> None:
    """Do `softmax.loss` over the columns of all parts. A token's loss is left with the part that holds its target."""
    logits, bias, targets, losses = tensors
    scores = logits.float().add_(bias)
    target_columns = targets.clamp(min=0).long()[:, None]
    holds_target = targets >= 0
    target_scores = scores.gather(1, target_columns)[:, 0]
    peaks = scores.amax(dim=1)
    exponentials = scores.sub_(peaks[:, None]).clamp_(min=_LOWEST_EXPONENT).exp_()
    all_peaks, all_sums = group.start_gathering([peaks, exponentials.sum(dim=1)])()
    log_normalisers = torch.logsumexp(all_peaks + all_sums.log(), dim=0)
    losses.copy_((log_normalisers - target_scores) * holds_target)
    if gradient:
        factors = (peaks - log_normalisers).exp() * (targets != -1)
        probabilities = exponentials.mul_(factors[:, None]).masked_fill_(bias <= ABSENT / 2, 0)
        logits.copy_(probabilities.scatter_add_(1, target_columns, -holds_target.float()[:, None]))
