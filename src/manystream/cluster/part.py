"""One worker's part of a language model, and how parts are cut from each other's files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from safetensors import safe_open

from manystream.kernels import LANES, Array, padded
from manystream.kernels.devices import Device
from manystream.lm.rnn.config import ModelConfig
from manystream.lm.rnn.weights import DeviceWeights, initial_weights
from manystream.lm.text.vocabulary import Vocabulary
from manystream.runtime.modelfile import translate_read_errors, verify

_ROWS_AT_ONCE = 1 << 14


def most_parts(config: ModelConfig, vocabulary: Vocabulary) -> int:
    groups = vocabulary.class_count if config.output == "class" else len(vocabulary)
    return min(groups, config.gates * padded(config.hidden) // LANES)


class Part:
    """Part `index` of `count` holds a run of each layer's neurons, and every count-th class with its words.

    With no classes it holds every count-th word. Either way frequent and rare words are spread evenly.
    """

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary, index: int, count: int) -> None:
        self.config, self.vocabulary, self.index, self.count = config, vocabulary, index, count
        owners = (vocabulary.class_of if config.output == "class" else np.arange(len(vocabulary))) % count
        self.words, self.classes = np.flatnonzero(owners == index), np.arange(index, vocabulary.class_count, count)
        self.most_words = int(np.bincount(owners).max())
        self.bounds = (np.arange(count + 1) * (config.gates * padded(config.hidden) // LANES) // count * LANES).tolist()
        self.columns = slice(*self.bounds[index : index + 2])  # among the padded gates

    def neurons(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Where a layer's array has its neurons here, and where in the whole model. Every part has all biases."""
        columns = np.arange(self.bounds[-1])[slice(None) if name.endswith("bias") else self.columns]
        gates, units = np.divmod(columns, padded(self.config.hidden))
        real = np.flatnonzero(units < self.config.hidden)
        return real, (gates * self.config.hidden + units)[real]

    def held(self, name: str) -> np.ndarray:
        """Indices into the whole model's array: along the last axis in a layer, and the first in a table."""
        return self.neurons(name)[1] if "layers." in name else self.classes if "classes." in name else self.words

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each of this part's weights."""
        shapes = self.config.shapes(len(self.vocabulary), self.vocabulary.class_count)
        return {
            name: (*shape[:-1], len(self.held(name))) if "layers." in name else (len(self.held(name)), *shape[1:])
            for name, shape in shapes.items()
        }

    def cut(self, name: str, whole: np.ndarray) -> np.ndarray:
        return whole.take(self.held(name), -1 if "layers." in name else 0)

    def first_weights(self, seed: int) -> dict[str, np.ndarray]:
        weights = initial_weights(self.config, self.vocabulary, seed, self.words)
        return {
            n: array if n in ("embedding", "output.weights") else self.cut(n, array) for n, array in weights.items()
        }

    def assemble(self, paths: Sequence[Path]) -> dict[str, np.ndarray]:
        """This part's arrays, from the files of all parts of some division. It needs little spare memory."""
        arrays: dict[str, np.ndarray] = {}
        for index, path in enumerate(paths):
            other = Part(self.config, self.vocabulary, index, len(paths))
            verify(path)
            with translate_read_errors(path), safe_open(path, "np") as file:
                if index and set(file.keys()) != arrays.keys():
                    raise ValueError("it holds other arrays than the part before it")
                for name in file.keys():  # noqa: SIM118
                    own, theirs, stored = self.held(name), other.held(name), file.get_slice(name)
                    _, targets, sources = np.intersect1d(own, theirs, assume_unique=True, return_indices=True)
                    shape, axis = list(stored.get_shape()), -1 if "layers." in name else 0
                    if shape[axis] != len(theirs):
                        raise ValueError(f"{name} has the wrong shape")
                    shape[axis] = len(own)
                    array = arrays.setdefault(name, np.empty(shape, np.float32))
                    if axis:
                        array[..., targets] = file.get_tensor(name)[..., sources]
                    for first in range(0, 0 if axis else len(sources), _ROWS_AT_ONCE):
                        rows = sources[first : first + _ROWS_AT_ONCE]
                        array[targets[first : first + len(rows)]] = stored[int(rows[0]) : int(rows[-1]) + 1][
                            rows - rows[0]
                        ]
        return arrays


class PartWeights(DeviceWeights):
    """Tables have room for the largest part, so that all parts take the same steps."""

    def __init__(self, device: Device, part: Part, weights: Mapping[str, np.ndarray]) -> None:
        self.part = part
        super().__init__(device, part.config, part.vocabulary, {})
        for name, array in weights.items():
            self.write(name, self.arrays[name], array)
        if part.config.output == "class":
            self.class_bounds = np.cumsum([0, *np.diff(part.vocabulary.class_bounds)[part.classes]])

    def _shapes(self) -> tuple[dict[str, tuple[int, ...]], dict[str, tuple[int, ...]]]:
        part, columns = self.part, self.part.columns.stop - self.part.columns.start
        layers = self.config.layer_shapes(self.width)
        tables = self.config.table_shapes(part.most_words, -(-self.vocabulary.class_count // part.count))
        return {name: (self.width, columns) if len(shape) == 2 else shape for name, shape in layers.items()}, tables

    def _corner(self, name: str, array: Array) -> Array:
        if "layers." in name:
            return array[: self.config.hidden] if array.ndim == 2 else array
        rows = array[: len(self.part.held(name))]
        return rows[:, : self.config.hidden] if array.ndim == 2 else rows

    def read(self, name: str, array: Array) -> np.ndarray:
        """A device array that is laid out like the weights of this name, without its padding."""
        values = self.device.get(self._corner(name, array))
        return values[..., self.part.neurons(name)[0]] if "layers." in name else values

    def write(self, name: str, array: Array, values: np.ndarray) -> None:
        corner = self._corner(name, array)
        if "layers." in name:
            values, given = np.zeros(tuple(corner.shape), np.float32), values
            values[..., self.part.neurons(name)[0]] = given
        self.device.copy(values, corner)

    def export(self) -> dict[str, np.ndarray]:
        return {name: self.read(name, array) for name, array in self.arrays.items()}
