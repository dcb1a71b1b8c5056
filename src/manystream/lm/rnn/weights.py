"""A model's weights: their first values, and their padded copy on a device."""

import math
from collections.abc import Mapping

import numpy as np

from manystream.kernels import Array, padded
from manystream.kernels.devices import Device
from manystream.kernels.recurrent import SIGMOID
from manystream.kernels.softmax import ABSENT
from manystream.lm.rnn.config import ModelConfig
from manystream.lm.rnn.sharing import Sharing
from manystream.lm.text.vocabulary import END_ID, Vocabulary

_WORD_VECTOR_REACH = 0.05
_ROWS_AT_ONCE = 1 << 12


def _uniform(random: np.random.Generator, shape: tuple[int, ...], reach: float, rows: np.ndarray | None) -> np.ndarray:
    """Only these `rows` are kept, and the others are never all in memory."""
    rows = np.arange(shape[0]) if rows is None else rows
    kept = np.empty((len(rows), shape[1]), np.float32)
    for first in range(0, shape[0], _ROWS_AT_ONCE):
        drawn = random.random((min(_ROWS_AT_ONCE, shape[0] - first), shape[1]), np.float32)
        own = slice(*np.searchsorted(rows, [first, first + _ROWS_AT_ONCE]))
        kept[own] = (drawn[rows[own] - first] - 0.5) * (2 * reach)
    return kept


def initial_weights(
    config: ModelConfig, vocabulary: Vocabulary, seed: int, words: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Small random matrices, and output biases that already give the words' frequencies.

    Given sorted `words`, the matrices of word vectors have only their rows.
    """
    random = np.random.default_rng(seed)
    weights = {}
    for name, shape in config.shapes(len(vocabulary), vocabulary.class_count).items():
        if len(shape) == 1:
            weights[name] = np.zeros(shape, np.float32)
        else:
            reach = 1 / math.sqrt(config.hidden) if name.startswith("layers") else _WORD_VECTOR_REACH
            weights[name] = _uniform(random, shape, reach, words if name in ("embedding", "output.weights") else None)
    counts = vocabulary.counts + 0.5
    class_counts = np.add.reduceat(counts, vocabulary.class_bounds[:-1])
    weights["output.bias"][:] = np.log(counts / class_counts[vocabulary.class_of])
    if config.output == "class":
        weights["classes.bias"][:] = np.log(class_counts / class_counts.sum())
    for layer in range(config.layers):
        bias, recurrent = weights[f"layers.{layer}.bias"], weights[f"layers.{layer}.recurrent"]
        if config.cell == "lstm":  # the forget gate starts open
            bias[config.hidden : 2 * config.hidden] = 1
        elif config.cell_code == SIGMOID:  # σ(x) = (1 + tanh(x/2))/2, so this starts with a tanh network's memory
            recurrent *= 4
            bias -= recurrent.sum(axis=0) / 2
    return weights


def _corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(map(slice, shape))


class DeviceWeights:
    """Every axis is padded to whole vectors; padding units have zero weights, and training keeps them so.

    The recurrent layers share one flat vector, so that the optimiser makes one pass.
    """

    def __init__(
        self, device: Device, config: ModelConfig, vocabulary: Vocabulary, weights: Mapping[str, np.ndarray]
    ) -> None:
        self.device, self.config, self.vocabulary = device, config, vocabulary
        self.width = padded(config.hidden)
        self.start_id = len(vocabulary) if config.imported else END_ID  # the first input after a fresh state
        self.sharing, self.class_bounds = Sharing(device), vocabulary.class_bounds
        self._layer_shapes, self._table_shapes = self._shapes()
        self.flat = device.full(sum(map(math.prod, self._layer_shapes.values())), value=0)
        self.arrays = self.layer_views(self.flat)
        for name, shape in self._table_shapes.items():
            self.arrays[name] = device.full(*map(padded, shape), value=ABSENT if len(shape) == 1 else 0)
        for name, array in weights.items():
            view = self._unpadded(name)
            device.copy(array.reshape(tuple(view.shape)), view)
        self.output_table = self.arrays["embedding" if config.tied else "output.weights"]

    def _shapes(self) -> tuple[dict[str, tuple[int, ...]], dict[str, tuple[int, ...]]]:
        config, vocabulary = self.config, self.vocabulary
        return config.layer_shapes(self.width), config.table_shapes(len(vocabulary), vocabulary.class_count)

    def layer_views(self, flat: Array) -> dict[str, Array]:
        """The layers' arrays inside a vector laid out like `self.flat`."""
        views, at = {}, 0
        for name, shape in self._layer_shapes.items():
            views[name] = flat[at : at + math.prod(shape)].reshape(shape)
            at += math.prod(shape)
        return views

    def _unpadded(self, name: str) -> Array:
        if name in self._table_shapes:
            return self.arrays[name][_corner(self._table_shapes[name])]
        by_gate = self.arrays[name].reshape(-1, self.config.gates, self.width)
        return by_gate[: self.config.hidden, :, : self.config.hidden]

    def export(self) -> dict[str, np.ndarray]:
        """Host arrays without padding. They may share memory with the device's."""
        shapes = self.config.shapes(len(self.vocabulary), self.vocabulary.class_count)
        return {name: self.device.get(self._unpadded(name)).reshape(shape) for name, shape in shapes.items()}
