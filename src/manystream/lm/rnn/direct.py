"""Where each n-gram's run of maximum-entropy weights starts. The hash is rnnlm's, so that its models load.

For order a, key = Σ over b = 1..a of M[a, b] · (history[b − 1] + 1). With S weights in all, the run for the classes
starts at (BASE + key) mod S/2, and the run for the words of class c at S/2 + (BASE · (c + 1) + key) mod S/2.
"""

from typing import Any

import numpy as np

from manystream.kernels.direct import Runs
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
    """A network's direct features. A history is a row of word ids, with the latest word first."""

    def __init__(self, weights: DeviceWeights) -> None:
        config = weights.config
        self.weights = weights.arrays["direct.weights"][: config.direct_size]
        self._device = weights.device
        self._orders = config.direct_order
        self._half_size = config.direct_size // 2
        self._crosses_sentences = config.imported and config.context == "carry"
        self._class_sizes = np.diff(weights.vocabulary.class_bounds)

    def fields(self, tokens: int) -> dict[str, int]:
        """Return the integer fields that `fill` needs in a feed, and their sizes."""
        runs = tokens * self._orders
        return {"class_runs": runs, "word_runs": runs, "class_sizes": tokens, "word_sizes": tokens}

    def _keys(self, history: np.ndarray) -> np.ndarray:
        """Return a key for each order, or −1 where the history has a word outside the vocabulary."""
        history = history[..., : self._orders - 1].astype(np.int64)
        if not self._crosses_sentences:
            history[np.logical_or.accumulate(history == END_ID, axis=-1)] = END_ID
        keys = np.zeros((*history.shape[:-1], self._orders), np.int64)
        for a in range(1, self._orders):
            for b in range(1, a + 1):
                multiplier = _PRIMES[(a * _PRIMES[b] + b) % 2**32 % len(_PRIMES)]
                keys[..., a] += multiplier * (history[..., b - 1] + 1)
        keys[..., 1:][history < 0] = -1
        return keys

    def _class_starts(self, keys: np.ndarray) -> np.ndarray:
        starts = (_BASE + keys) % self._half_size
        return np.where((keys < 0) | (starts == 0), -1, starts)  # rnnlm takes a start of 0 for "none"

    def _word_starts(self, keys: np.ndarray, classes: np.ndarray) -> np.ndarray:
        class_keys = _BASE * (classes.astype(np.int64)[..., None] + 1)
        starts = self._half_size + (class_keys + keys) % self._half_size
        return np.where(keys < 0, -1, starts)

    def fill(self, rows: Any, classes: np.ndarray, history: np.ndarray) -> None:
        """Fill a feed's rows for targets of these classes. A class of −1 is skipped."""
        keys = self._keys(history)
        counted = classes >= 0
        sizes = np.where(counted, self._class_sizes[classes], 0)
        row_shape = *classes.shape[:-1], -1
        rows["class_runs"] = np.where(counted[..., None], self._class_starts(keys), -1).reshape(row_shape)
        rows["word_runs"] = np.where(sizes[..., None] > 1, self._word_starts(keys, classes), -1).reshape(row_shape)
        rows["class_sizes"] = counted * len(self._class_sizes)
        rows["word_sizes"] = sizes

    def class_runs(self, feed: Any, tokens: slice) -> Runs:
        """Return the runs that are added to the logits of the classes, for some of a feed's tokens."""
        starts = feed["class_runs"][tokens.start * self._orders : tokens.stop * self._orders]
        return Runs(starts, feed["class_sizes"][tokens], self._orders)

    def word_runs(self, feed: Any) -> Runs:
        """Return the runs that are added to the logits of the words within each token's class."""
        return Runs(feed["word_runs"], feed["word_sizes"], self._orders)

    def all_logits(self, history: np.ndarray, of_classes: bool) -> np.ndarray:
        """Return for each history what is added to the logit of every class, or of every word."""
        device = self._device
        keys = self._keys(history)
        class_count = len(self._class_sizes)
        if of_classes:
            sizes = np.array([class_count])
            starts = self._class_starts(keys)[:, None]
        else:
            sizes = self._class_sizes
            starts = self._word_starts(keys[:, None], np.arange(class_count))
        sums = device.empty(len(sizes), int(sizes.max()), exact=True)
        is_used = np.arange(sizes.max()) < sizes[:, None]
        logits = np.empty((len(history), sizes.sum()), np.float32)
        for index, history_starts in enumerate(starts):
            runs = Runs(device.array(history_starts.ravel()), device.array(sizes), self._orders)
            device.direct.add(self.weights, runs, sums, accumulate=False)
            logits[index] = device.get(sums)[is_used]
        return logits
