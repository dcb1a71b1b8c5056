"""Dynamic evaluation: score each short window of a text, then learn from it. The model itself never changes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from manystream.kernels import adam
from manystream.lm.rnn.learner import KEPT_EACH_EPOCH, Learner, Recipe
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.scoring.scorer import scoring_batch
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.streams import Streams, Windows
from manystream.runtime.errors import DivergenceError

_WINDOW_STEPS = 16
_BLOCK_WINDOWS = 1024
_GRADIENT_CLIP = 20
_DIVERGED_LOSS = 40  # nats a token
_WORD_RATE = 0.5  # the rows of words learn at this share of their rate in training
_LAYER_SHARE = 0.2  # the layers learn at this share of that
# Adagrad's sums of squares start larger for frequent words, so that their rows move as little as late in training.
_SQUARES_PER_COUNT = 0.3


class _Adapter(Learner):
    """A learner that reads text exactly as the scorer does, and learns at lower rates than training."""

    def __init__(self, weights: DeviceWeights, recipe: Recipe, corpus: Corpus) -> None:
        super().__init__(weights, recipe, corpus)
        device = weights.device
        vocabulary = weights.vocabulary
        class_counts = np.bincount(vocabulary.class_of, vocabulary.counts, vocabulary.class_count)
        for name, squares in self._squares.items():
            if name in KEPT_EACH_EPOCH:  # their rows are not those of words or classes
                continue
            counts = class_counts if name.startswith("classes") else vocabulary.counts
            counted_rows = squares[: len(counts)]
            device.copy(device.get(counted_rows) * (1 + _SQUARES_PER_COUNT * counts), counted_rows)

    def _fill_words(self, rows: np.ndarray, windows: Windows, first_step: int, epoch: int) -> None:
        batch = scoring_batch(self._weights, windows)
        rows["inputs"] = batch.inputs
        rows["keep"] = batch.keep
        self._output.fill(rows, batch.targets, batch.history)

    def _fill_rates(self, rows: np.ndarray, first_step: int, factors: np.ndarray) -> None:
        super()._fill_rates(rows, first_step, factors)
        rows["adam"][:, adam.RATE] *= _LAYER_SHARE

    def _decay_tables(self, first_step: int, factors: np.ndarray) -> None:
        """Do nothing: the text is read only once, so the tables cannot learn it by heart."""


def score_and_learn(weights: DeviceWeights, corpus: Corpus, rate: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield blocks of positions and their losses, while a copy of the network learns at `rate` times the usual rate.

    A token is always scored before it, or any later token, is learnt from.
    """
    config = weights.config
    if config.output == "sampled":  # the losses must be exact
        config = replace(config, output="full")
    weights_copy = DeviceWeights(weights.device, config, weights.vocabulary, weights.export())
    recipe = Recipe(
        streams=1,
        bptt=_WINDOW_STEPS,
        epochs=1,
        learning_rate=_WORD_RATE * rate,
        clip=_GRADIENT_CLIP,
        dropout=0,
        weight_decay=0,
        samples=0,
        seed=0,
    )
    adapter = _Adapter(weights_copy, recipe, corpus)
    stream = Streams(corpus, 1, _WINDOW_STEPS)
    for first_window in range(0, stream.window_count, _BLOCK_WINDOWS):
        windows = stream.windows(first_window, _BLOCK_WINDOWS, config.history)
        rate_factors = np.ones(len(windows.live))
        losses = adapter.learn(windows, first_window, 0, rate_factors)[windows.live]
        if not losses.mean() < _DIVERGED_LOSS:  # NaN counts too
            raise DivergenceError(f"dynamic evaluation diverged; lower --dynamic-rate, now {rate:g}")
        yield windows.positions[windows.live], losses
