"""Cut a corpus into streams of nearly equal length, which a network reads side by side, a window at a time."""

import math
from typing import NamedTuple

import numpy as np

from manystream.lm.text.corpus import Corpus
from manystream.lm.text.vocabulary import END_ID

_MAX_SHIFT = 128  # how many tokens a cut may move to fall between sentences; a longer sentence may be cut in two


class Windows(NamedTuple):
    """Consecutive windows of all streams. Each array is [windows, steps × streams], with time as the slower axis."""

    inputs: np.ndarray
    targets: np.ndarray
    live: np.ndarray  # False where a stream is only padding or warming up
    positions: np.ndarray  # of the targets in the corpus
    history: np.ndarray  # has a third axis: the input, and then the words before it, latest first


class Streams:
    """A corpus cut into `count` streams, which are read in windows of `steps` tokens.

    Stream s predicts the tokens from starts[s] up to stops[s]. Before them it reads `lead` tokens, which only set its
    state. The first stream starts near `offset`, and the last one wraps around the end of the corpus.
    """

    def __init__(self, corpus: Corpus, count: int, steps: int, offset: int = 0, lead: int = 0) -> None:
        self._corpus = corpus
        self._steps = steps
        self._lead = lead
        max_shift = min(_MAX_SHIFT, len(corpus) // count // 8)
        even_starts = offset + np.arange(count) * len(corpus) // count
        self.starts = corpus.sentence_starts_near(even_starts, max_shift)
        self.stops = np.append(self.starts[1:], self.starts[0] + len(corpus))
        longest = int((self.stops - self.starts).max())
        self.window_count = math.ceil((longest + lead) / steps)

    def windows(self, first: int, count: int, history: int = 0) -> Windows:
        """Return up to `count` windows from number `first` on, with `history` earlier words for each target."""
        count = min(count, self.window_count - first)
        lookback = max(1, history)  # the input is always needed
        times = np.arange(first * self._steps - lookback, (first + count) * self._steps) - self._lead
        positions = times[:, None] + self.starts
        ids = self._corpus.read(positions)
        ids[positions < 0] = END_ID

        positions = positions[lookback:]
        targets = ids[lookback:]
        inputs = ids[lookback - 1 : -1]
        earlier_words = np.empty((*targets.shape, history), np.int32)
        for back in range(history):
            earlier_words[..., back] = ids[lookback - 1 - back : -1 - back]
        live = (positions >= self.starts) & (positions < self.stops)

        shape = (count, self._steps * len(self.starts))
        return Windows(
            inputs=inputs.reshape(shape),
            targets=targets.reshape(shape),
            live=live.reshape(shape),
            positions=positions.reshape(shape),
            history=earlier_words.reshape(*shape, history),
        )
