"""A model's weights: their first values, and their padded copy on a device."""

import math
from collections.abc import Mapping

import numpy as np

from manystream.kernels import Array, padded
from manystream.kernels.backend import Backend
from manystream.kernels.recurrent import SIGMOID
from manystream.kernels.softmax import ABSENT
from manystream.lm.config import ModelConfig
from manystream.lm.vocabulary import END_ID, Vocabulary

_WORD_VECTOR_REACH = 0.05


def initial_weights(config: ModelConfig, vocabulary: Vocabulary, seed: int) -> dict[str, np.ndarray]:
    """Small random matrices, and output biases that already give the words' frequencies."""
    random = np.random.default_rng(seed)
    weights = {}
    for name, shape in config.shapes(len(vocabulary), vocabulary.class_count).items():
        if len(shape) == 1:
            weights[name] = np.zeros(shape, np.float32)
        else:
            reach = 1 / math.sqrt(config.hidden) if name.startswith("layers") else _WORD_VECTOR_REACH
            weights[name] = random.random(shape, np.float32)
            weights[name] -= 0.5
            weights[name] *= 2 * reach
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
        self, backend: Backend, config: ModelConfig, vocabulary: Vocabulary, weights: Mapping[str, np.ndarray]
    ) -> None:
        self.backend, self.config, self.vocabulary = backend, config, vocabulary
        self.width = padded(config.hidden)
        self.start_id = len(vocabulary) if config.imported else END_ID  # the first input after a fresh state
        self._layer_shapes = config.layer_shapes(self.width)
        self._table_shapes = config.table_shapes(len(vocabulary), vocabulary.class_count)
        memory = backend.memory
        self.flat = memory.full(sum(map(math.prod, self._layer_shapes.values())), value=0)
        self.arrays = self.layer_views(self.flat)
        for name, shape in self._table_shapes.items():
            self.arrays[name] = memory.full(*map(padded, shape), value=ABSENT if len(shape) == 1 else 0)
        for name, array in weights.items():
            view = self._unpadded(name)
            memory.assign(view, array.reshape(tuple(view.shape)))
        self.output_table = self.arrays["embedding" if config.tied else "output.weights"]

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
        return {
            name: self.backend.memory.download(self._unpadded(name)).reshape(shape) for name, shape in shapes.items()
        }
