"""Which weights of a language model one tensor-parallel worker holds, and how parts are cut from each other's files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from manystream.kernels import LANES, padded
from manystream.lm.rnn.config import ModelConfig, Shapes
from manystream.lm.rnn.weights import WORD_MATRICES, initial_weights
from manystream.lm.text.vocabulary import Vocabulary
from manystream.runtime.modelfile import translate_read_errors, verify

# Tensor parallelism is tested for these cells. Any other architecture trains with a whole copy on each worker.
TENSOR_PARALLEL_CELLS = ("elman", "gru", "lstm")

_ROWS_AT_ONCE = 1 << 14


def most_parts(config: ModelConfig, vocabulary: Vocabulary) -> int:
    """Return the largest number of parts into which a model can be divided."""
    if config.cell not in TENSOR_PARALLEL_CELLS:
        return 1
    output_groups = vocabulary.class_count if config.output == "class" else len(vocabulary)
    return min(output_groups, config.gates * padded(config.hidden) // LANES)


def is_layer(name: str) -> bool:
    """Return whether an array, or the optimiser's state for one, belongs to a recurrent layer and not to a table."""
    return "layers." in name


def _split_axis(name: str) -> int:
    return -1 if is_layer(name) else 0


class Part:
    """Part `index` of `count`. It holds a run of each layer's columns, and every count-th class with its words.

    With no classes it holds every count-th word. Either way, frequent and rare words are spread evenly.
    """

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary, index: int, count: int) -> None:
        self.config = config
        self.vocabulary = vocabulary
        self.index = index
        self.count = count
        groups = vocabulary.class_of if config.output == "class" else np.arange(len(vocabulary))
        word_owners = groups % count
        self.words = np.flatnonzero(word_owners == index)
        self.classes = np.arange(index, vocabulary.class_count, count)
        self.most_words = int(np.bincount(word_owners).max())  # that any part holds
        vectors = config.gates * padded(config.hidden) // LANES
        # Every part's columns, and this part's, among the padded gates of a layer.
        self.column_bounds = (np.arange(count + 1) * vectors // count * LANES).tolist()
        self.columns = slice(self.column_bounds[index], self.column_bounds[index + 1])

    def layer_columns(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns of a layer's array that are no padding: their indices here, and in the whole model.

        Every part holds all the biases.
        """
        columns = np.arange(self.column_bounds[-1])
        if not name.endswith("bias"):
            columns = columns[self.columns]
        gates, units = np.divmod(columns, padded(self.config.hidden))
        unpadded = np.flatnonzero(units < self.config.hidden)
        return unpadded, (gates * self.config.hidden + units)[unpadded]

    def held(self, name: str) -> np.ndarray:
        """Return the indices of what this part holds of a whole array: a layer's columns, or a table's rows."""
        if is_layer(name):
            _, in_whole_model = self.layer_columns(name)
            return in_whole_model
        return self.classes if "classes." in name else self.words

    def _held_shape(self, name: str, shape: Sequence[int]) -> tuple[int, ...]:
        held_shape = list(shape)
        held_shape[_split_axis(name)] = len(self.held(name))
        return tuple(held_shape)

    def shapes(self) -> Shapes:
        """Return the shape of each of this part's weights."""
        whole_shapes = self.config.shapes(len(self.vocabulary), self.vocabulary.class_count)
        return {name: self._held_shape(name, shape) for name, shape in whole_shapes.items()}

    def cut(self, name: str, whole: np.ndarray) -> np.ndarray:
        """Return this part of a whole array."""
        return whole.take(self.held(name), _split_axis(name))

    def first_weights(self, seed: int) -> dict[str, np.ndarray]:
        """Return this part of a new model's weights."""
        weights = initial_weights(self.config, self.vocabulary, seed, self.words)
        return {name: array if name in WORD_MATRICES else self.cut(name, array) for name, array in weights.items()}

    def assemble(self, paths: Sequence[Path]) -> dict[str, np.ndarray]:
        """Return this part's arrays, from the files of all parts of any division. It needs little spare memory."""
        arrays: dict[str, np.ndarray] = {}
        for index, path in enumerate(paths):
            stored_part = Part(self.config, self.vocabulary, index, len(paths))
            verify(path)
            with translate_read_errors(path), safe_open(path, "np") as file:
                names = file.keys()
                if index and set(names) != arrays.keys():
                    raise ValueError("it holds other arrays than the part before it")
                for name in names:
                    shape = file.get_slice(name).get_shape()
                    if shape[_split_axis(name)] != len(stored_part.held(name)):
                        raise ValueError(f"{name} has the wrong shape")
                    if name not in arrays:
                        arrays[name] = np.empty(self._held_shape(name, shape), np.float32)
                    self._copy_overlap(file, name, stored_part, arrays[name])
        return arrays

    def _copy_overlap(self, file: Any, name: str, stored_part: "Part", array: np.ndarray) -> None:
        """Copy into `array` what both this part and the one in the open file hold."""
        _, targets, sources = np.intersect1d(
            self.held(name), stored_part.held(name), assume_unique=True, return_indices=True
        )
        if is_layer(name):
            array[..., targets] = file.get_tensor(name)[..., sources]
            return
        stored = file.get_slice(name)
        for first in range(0, len(sources), _ROWS_AT_ONCE):
            rows = sources[first : first + _ROWS_AT_ONCE]
            block = stored[int(rows[0]) : int(rows[-1]) + 1]
            array[targets[first : first + len(rows)]] = block[rows - rows[0]]
