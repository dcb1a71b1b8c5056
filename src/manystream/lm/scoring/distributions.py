"""The loss of every word of the vocabulary, after each of some histories."""

from typing import Any, NamedTuple

import numpy as np

from manystream.kernels import Array
from manystream.kernels.distribution import Logits, Runs
from manystream.kernels.distribution.cpu import losses
from manystream.lm.rnn.direct import Direct
from manystream.lm.rnn.weights import DeviceWeights


class _Softmax(NamedTuple):
    """The softmax over the words of each class, or that over the classes."""

    packed_weights: Any
    bias: np.ndarray
    is_over_classes: bool


class Distributions:
    """Multiplies hidden units by all the rows of the output layer, on their device, and normalises the result."""

    def __init__(self, weights: DeviceWeights, direct: Direct | None) -> None:
        self._device = device = weights.device
        self._direct = direct
        self._runs = Runs(weights.vocabulary.class_bounds, weights.vocabulary.class_count)
        arrays = weights.arrays
        word_rows = weights.output_table[: len(arrays["output.bias"])]
        self._words = _Softmax(device.pack(word_rows, transpose=True), device.get(arrays["output.bias"]), False)
        self._classes = None
        if weights.config.output == "class":
            class_weights = device.pack(arrays["classes.weights"], transpose=True)
            self._classes = _Softmax(class_weights, device.get(arrays["classes.bias"]), True)

    def _logits(self, softmax: _Softmax, hidden: Array, recent_words: np.ndarray) -> Logits:
        products = self._device.empty(len(hidden), len(softmax.bias))
        self._device.matmul.multiply(hidden, softmax.packed_weights, products)
        products = self._device.get(products)
        if self._direct:
            direct_logits = self._direct.all_logits(recent_words, softmax.is_over_classes)
            products[:, : direct_logits.shape[1]] += direct_logits
        return Logits(products, softmax.bias, len(softmax.bias))

    def compute(self, hidden: Array, recent_words: np.ndarray, factor: float, out: np.ndarray) -> None:
        """Set `out` to `factor` times every word's loss. On a CPU, and without direct weights, this can be recorded."""
        words = self._logits(self._words, hidden, recent_words)
        classes = self._logits(self._classes, hidden, recent_words) if self._classes else None
        losses(words, classes, self._runs, factor, out)
