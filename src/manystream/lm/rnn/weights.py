"""A network's weights: their first values, and their padded copy on a device."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from manystream.kernels import Array, padded
from manystream.kernels.devices import Device, Loop
from manystream.kernels.feed import Feed
from manystream.kernels.softmax import ABSENT
from manystream.lm.rnn.config import ModelConfig, Shapes
from manystream.lm.text.vocabulary import END_ID, Vocabulary

WORD_MATRICES = ("embedding", "output.weights")  # the matrices that have a row for each word

_WORD_VECTOR_LIMIT = 0.05
_ROWS_AT_ONCE = 1 << 12


def _uniform(random: np.random.Generator, shape: tuple[int, ...], limit: float, rows: np.ndarray | None) -> np.ndarray:
    """Draw a matrix from ±limit, and return its sorted `rows`, or all of it. The rest is never all in memory."""
    height, width = shape
    rows = np.arange(height) if rows is None else rows
    kept = np.empty((len(rows), width), np.float32)
    for first in range(0, height, _ROWS_AT_ONCE):
        drawn = random.random((min(_ROWS_AT_ONCE, height - first), width), np.float32)
        in_block = slice(*np.searchsorted(rows, [first, first + _ROWS_AT_ONCE]))
        kept[in_block] = (drawn[rows[in_block] - first] - 0.5) * (2 * limit)
    return kept


def initial_weights(
    config: ModelConfig, vocabulary: Vocabulary, seed: int, words: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Return small random matrices, and output biases that already give the words' frequencies.

    Given the sorted ids of some `words`, the matrices of word vectors have only their rows.
    """
    random = np.random.default_rng(seed)
    weights = {}
    for name, shape in config.shapes(len(vocabulary), vocabulary.class_count).items():
        if len(shape) == 1 or name == "ngrams.vectors":
            weights[name] = np.zeros(shape, np.float32)
        else:
            limit = 1 / math.sqrt(config.hidden) if name.startswith("layers") else _WORD_VECTOR_LIMIT
            weights[name] = _uniform(random, shape, limit, words if name in WORD_MATRICES else None)
    counts = vocabulary.counts + 0.5
    class_counts = np.add.reduceat(counts, vocabulary.class_bounds[:-1])
    weights["output.bias"][:] = np.log(counts / class_counts[vocabulary.class_of])
    if config.output == "class":
        weights["classes.bias"][:] = np.log(class_counts / class_counts.sum())
    for layer in range(config.layers):
        recurrent = weights[f"layers.{layer}.recurrent"]
        config.cell_type.initialise(recurrent, weights[f"layers.{layer}.bias"], config.hidden)
    return weights


class DeviceWeights:
    """A network's weights on a device, by name in `arrays`, and the basic operations that read them.

    Every axis is padded to whole vectors. The units that pad have zero weights, and training keeps them so. The
    recurrent layers' arrays are views of one vector, `flat`, so that the optimiser makes a single pass.
    """

    layer_class: Callable[..., Any] | None = None  # stands in for the network's own class of layers

    def __init__(
        self, device: Device, config: ModelConfig, vocabulary: Vocabulary, weights: Mapping[str, np.ndarray]
    ) -> None:
        self.device = device
        self.config = config
        self.vocabulary = vocabulary
        self.width = padded(config.hidden)
        self.start_id = len(vocabulary) if config.imported else END_ID  # the first input after a fresh state
        self.class_bounds = vocabulary.class_bounds  # among the rows of `output_table`
        self._layer_shapes, self._table_shapes = self._shapes()
        self.flat = device.full(sum(map(math.prod, self._layer_shapes.values())), value=0)
        self.arrays = self.layer_views(self.flat)
        for name, shape in self._table_shapes.items():
            is_vector = len(shape) == 1
            self.arrays[name] = device.full(*map(padded, shape), value=ABSENT if is_vector else 0)
        for name, array in weights.items():
            view = self._unpadded(name)
            device.copy(array.reshape(tuple(view.shape)), view)
        self.output_table = self.arrays["embedding" if config.tied else "output.weights"]

    def on(self, device: Device) -> "DeviceWeights":
        """Return the same arrays for another device that can read them: a CPU with other threads or precision."""
        view = copy.copy(self)
        view.device = device
        return view

    def _shapes(self) -> tuple[Shapes, Shapes]:
        """Return the shapes of the layers' arrays, padded, and those of the tables, unpadded."""
        tables = self.config.table_shapes(len(self.vocabulary), self.vocabulary.class_count)
        return self.config.layer_shapes(self.width), tables

    def layer_views(self, flat: Array) -> dict[str, Array]:
        """Return the layers' arrays inside a vector that is laid out like `self.flat`."""
        views = {}
        start = 0
        for name, shape in self._layer_shapes.items():
            stop = start + math.prod(shape)
            views[name] = flat[start:stop].reshape(shape)
            start = stop
        return views

    def _unpadded(self, name: str) -> Array:
        """Return a view of an array without its padding. That of a layer has an axis for the gates."""
        if name in self._table_shapes:
            return self.arrays[name][tuple(map(slice, self._table_shapes[name]))]
        by_gate = self.arrays[name].reshape(-1, self.config.gates, self.width)
        return by_gate[: self.config.hidden, :, : self.config.hidden]

    def export(self) -> dict[str, np.ndarray]:
        """Return the weights in main memory, without padding. They may share memory with the device's."""
        shapes = self.config.shapes(len(self.vocabulary), self.vocabulary.class_count)
        return {name: self.device.get(self._unpadded(name)).reshape(shape) for name, shape in shapes.items()}

    def look_up(self, ids: Array, vectors: Array) -> None:
        """Fill `vectors` with the input vectors of these words."""
        self.device.rows.take(self.arrays["embedding"], ids, vectors)

    def softmax_loss(self, logits: Array, bias: Array, targets: Array, losses: Array, gradient: bool) -> None:
        """Apply `softmax.loss` to logits that have a column for each row of an output table."""
        self.device.softmax.loss(logits, bias, targets, losses, gradient)

    def record_loop(self, step: Callable[[], None], feed: Feed, losses: Array) -> Loop:
        """Record a step that reads word ids from `feed`, and leaves each token's loss in `losses`."""
        return self.device.record_loop(step, feed.buffer, losses)
