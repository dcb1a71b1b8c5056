"""Dynamic evaluation: score each short window of a text, then learn from it. The model itself never changes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from manystream.kernels import adam
from manystream.lm.rnn.learner import Learner, Recipe
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.scoring.scorer import as_read
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.streams import Streams, Windows
from manystream.runtime.errors import DivergenceError

_STEPS, _BLOCK_WINDOWS = 16, 1024
_RATE = 0.5  # of the training rates for the rows of words
_LAYER_SHARE = 0.2  # the layers learn at this share of that
_SQUARES_PER_COUNT = 0.3  # a frequent word's rows move little, as at the end of training


class _Adapter(Learner):
    def __init__(self, weights: DeviceWeights, recipe: Recipe, corpus: Corpus) -> None:
        super().__init__(weights, recipe, corpus)
        device, vocabulary = weights.device, weights.vocabulary
        class_counts = np.bincount(vocabulary.class_of, vocabulary.counts, vocabulary.class_count)
        for name, squares in self._squares.items():
            if name != "direct.weights":
                counts = class_counts if name.startswith("classes") else vocabulary.counts
                own = squares[: len(counts)]
                device.copy(device.get(own) * (1 + _SQUARES_PER_COUNT * counts), own)

    def _fill_words(self, rows: np.ndarray, windows: Windows, first_step: int, epoch: int) -> None:
        rows["inputs"], targets, rows["keep"], history = as_read(self._weights, windows)
        self._output.fill(rows, targets, history)

    def _fill_rates(self, rows: np.ndarray, first_step: int, factors: np.ndarray) -> None:
        super()._fill_rates(rows, first_step, factors)
        rows["adam"][:, adam.RATE] *= _LAYER_SHARE

    def _decay_tables(self, first_step: int, factors: np.ndarray) -> None:
        """The text is read once, so nothing needs forgetting."""


def score_and_learn(weights: DeviceWeights, corpus: Corpus, rate: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of positions and their losses. No loss depends on its own word or a later one."""
    config = replace(weights.config, output="full") if weights.config.output == "sampled" else weights.config
    copy = DeviceWeights(weights.device, config, weights.vocabulary, weights.export())
    recipe = Recipe(1, _STEPS, 1, _RATE * rate, clip=20, dropout=0, weight_decay=0, samples=0, seed=0)
    adapter, stream = _Adapter(copy, recipe, corpus), Streams(corpus, 1, _STEPS)
    for first in range(0, stream.window_count, _BLOCK_WINDOWS):
        windows = stream.windows(first, _BLOCK_WINDOWS, config.history)
        losses = adapter.learn(windows, first, 0, np.ones(len(windows.live)))[windows.live]
        if not losses.mean() < 40:
            raise DivergenceError(f"dynamic evaluation diverged; lower --dynamic-rate, now {rate:g}")
        yield windows.positions[windows.live], losses
