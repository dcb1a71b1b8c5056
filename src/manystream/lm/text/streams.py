"""Splice sentences into streams of near-equal length, and serve them in windows."""

from typing import NamedTuple

import numpy as np

from manystream.lm.text.corpus import Corpus
from manystream.lm.text.vocabulary import END_ID

_REACH = 128  # how far a cut moves to fall between sentences; a longer sentence may be cut in two


class Windows(NamedTuple):
    """Arrays of [window, time × stream]."""

    inputs: np.ndarray
    targets: np.ndarray
    live: np.ndarray  # False where a stream is only padding or warming up
    positions: np.ndarray  # of the targets in the corpus
    history: np.ndarray  # has a third axis: the input, and the words before it


class Streams:
    """Stream s predicts the corpus from starts[s] to stops[s], after `lead` tokens that only set its state."""

    def __init__(self, corpus: Corpus, count: int, steps: int, offset: int = 0, lead: int = 0) -> None:
        reach = min(_REACH, len(corpus) // count // 8)
        even = offset + np.arange(count) * len(corpus) // count
        self.starts = corpus.sentence_starts_near(even, reach)
        self.stops = np.append(self.starts[1:], self.starts[0] + len(corpus))
        self._corpus, self._steps, self._lead = corpus, steps, lead
        self.window_count = -(-(int((self.stops - self.starts).max()) + lead) // steps)

    def windows(self, first: int, count: int, history: int = 0) -> Windows:
        count, past = min(count, self.window_count - first), max(1, history)
        times = np.arange(first * self._steps - past, (first + count) * self._steps) - self._lead
        positions = times[:, None] + self.starts
        ids = self._corpus.read(positions)
        ids[positions < 0] = END_ID
        positions, earlier = positions[past:], np.empty((*ids[past:].shape, history), np.int32)
        for back in range(history):
            earlier[..., back] = ids[past - 1 - back : -1 - back]
        live, shape = (positions >= self.starts) & (positions < self.stops), (count, self._steps * len(self.starts))
        arrays = (array.reshape(shape) for array in (ids[past - 1 : -1], ids[past:], live, positions))
        return Windows(*arrays, earlier.reshape(*shape, history))  # type: ignore[call-arg]
