"""Where each n-gram's run of maximum-entropy weights starts. The hash is rnnlm's, so that its models load.

For order a, key = Σ over b = 1..a of M[a, b] · (history[b − 1] + 1). The classes' run starts at
(BASE + key) mod S/2, and the run for the words of class c at S/2 + (BASE · (c + 1) + key) mod S/2.
"""

from typing import Any

import numpy as np

from manystream.kernels import Array
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.text.vocabulary import END_ID

_PRIMES = (
    108641969, 116049371, 125925907, 133333309, 145678979, 175308587, 197530793, 234567803, 251851741,
    264197411, 330864029, 399999781, 407407183, 459258997, 479012069, 545678687, 560493491, 607407037,
    629629243, 656789717, 716048933, 718518067, 725925469, 733332871, 753085943, 755555077, 782715551,
    790122953, 812345159, 814814293, 893826581, 923456189, 940740127, 953085797, 985184539, 990122807,
)  # fmt: skip
_BASE = _PRIMES[0] * _PRIMES[1] % 2**32


class Direct:
    def __init__(self, weights: DeviceWeights) -> None:
        config, self._device, self._vocabulary = weights.config, weights.device, weights.vocabulary
        self.weights = weights.arrays["direct.weights"][: config.direct_size]
        self._orders, self._half = config.direct_order, config.direct_size // 2
        self._crosses_sentences = config.imported and config.context == "carry"
        self._class_sizes = np.diff(self._vocabulary.class_bounds)

    def fields(self, tokens: int) -> dict[str, int]:
        runs = tokens * self._orders
        return {"class_runs": runs, "word_runs": runs, "class_sizes": tokens, "word_sizes": tokens}

    def _keys(self, history: np.ndarray) -> np.ndarray:
        """A key for each order, or −1 where the history has a word outside the vocabulary."""
        history = history.astype(np.int64)
        if not self._crosses_sentences:
            history[np.logical_or.accumulate(history == END_ID, axis=-1)] = END_ID
        keys = np.zeros((*history.shape[:-1], self._orders), np.int64)
        for a in range(1, self._orders):
            for b in range(1, a + 1):
                keys[..., a] += _PRIMES[(a * _PRIMES[b] + b) % 2**32 % len(_PRIMES)] * (history[..., b - 1] + 1)
        keys[..., 1:][history < 0] = -1
        return keys

    def _class_starts(self, keys: np.ndarray) -> np.ndarray:
        starts = (_BASE + keys) % self._half
        return np.where((keys < 0) | (starts == 0), -1, starts)  # rnnlm takes a start of 0 for "none"

    def _word_starts(self, keys: np.ndarray, classes: np.ndarray) -> np.ndarray:
        starts = self._half + (_BASE * (classes.astype(np.int64)[..., None] + 1) + keys) % self._half
        return np.where(keys < 0, -1, starts)

    def fill(self, rows: Any, classes: np.ndarray, history: np.ndarray) -> None:
        """A class of −1 is skipped."""
        keys, counted, flat = self._keys(history), classes >= 0, (*classes.shape[:-1], -1)
        sizes = np.where(counted, self._class_sizes[classes], 0)
        rows["class_runs"] = np.where(counted[..., None], self._class_starts(keys), -1).reshape(flat)
        rows["word_runs"] = np.where(sizes[..., None] > 1, self._word_starts(keys, classes), -1).reshape(flat)
        rows["class_sizes"], rows["word_sizes"] = counted * len(self._class_sizes), sizes

    def class_runs(self, feed: Any, tokens: slice) -> tuple[Array, Array]:
        starts = feed["class_runs"][tokens.start * self._orders : tokens.stop * self._orders]
        return starts, feed["class_sizes"][tokens]

    def all_logits(self, history: np.ndarray, of_classes: bool) -> np.ndarray:
        """For each history, what is added to the logit of every class, or of every word."""
        keys, classes, device = self._keys(history), len(self._class_sizes), self._device
        if of_classes:
            sizes, starts = np.array([classes]), self._class_starts(keys)[:, None]
        else:
            sizes, starts = self._class_sizes, self._word_starts(keys[:, None], np.arange(classes))
        out, used = device.empty(len(sizes), int(sizes.max()), exact=True), np.arange(sizes.max()) < sizes[:, None]
        logits = np.empty((len(history), sizes.sum()), np.float32)
        for row, own in zip(logits, starts, strict=True):
            self._device.direct.add(self.weights, device.array(own.ravel()), device.array(sizes), out, False)
            row[:] = device.get(out)[used]
        return logits
