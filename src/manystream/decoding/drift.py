"""How far a growing text has drifted from its anchor, the transcript that the recogniser gave alone.

A model mends a word here and there, but a decoder that has lost its place changes every word. So each edit to the
anchor costs more the more edits there were just before it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_DECAY = 0.9  # of an edit's weight, with each further word


class Drift(NamedTuple):
    """The drift of some texts, with a row for each."""

    distances: np.ndarray  # the edit distance in words to each prefix of the anchor
    recent_edits: np.ndarray  # the edits so far, decayed
    cost: np.ndarray

    def take(self, rows: np.ndarray) -> "Drift":
        return Drift(self.distances[rows], self.recent_edits[rows], self.cost[rows])

    def add_edits(self, rows: np.ndarray, edits: np.ndarray) -> None:
        """Charge each of these rows for its number of new edits."""
        self.cost[rows] += edits * (self.recent_edits[rows] + edits / 2)
        self.recent_edits[rows] = _DECAY * (self.recent_edits[rows] + edits)


class AnchorWords:
    """The words of each window's anchor."""

    def __init__(self, anchors: Sequence[Sequence[bytes]]) -> None:
        self.lengths = np.array(list(map(len, anchors)))
        self._hashes = np.zeros((len(anchors), self.lengths.max()), np.int64)
        for row, words in zip(self._hashes, anchors, strict=True):
            row[: len(words)] = list(map(hash, words))
        self._prefix_lengths = np.arange(self.lengths.max() + 1, dtype=np.int32)

    def start(self) -> Drift:
        """Return the drift of an empty text in each window."""
        count = len(self.lengths)
        return Drift(np.tile(self._prefix_lengths, (count, 1)), np.zeros(count), np.zeros(count))

    def _next_distances(self, distances: np.ndarray, windows: np.ndarray, word_hashes: np.ndarray) -> np.ndarray:
        """Return each text's next row of the edit distance table, after one more word."""
        best = distances + 1  # the word is inserted
        substituted = distances[:, :-1] + (self._hashes[windows] != word_hashes[:, None])
        np.minimum(best[:, 1:], substituted, out=best[:, 1:])
        # With deletions, d[j] = min over i ≤ j of (best[i] + j − i).
        return np.minimum.accumulate(best - self._prefix_lengths, axis=1) + self._prefix_lengths

    def add_words(
        self, drift: Drift, windows: np.ndarray, words: Sequence[Sequence[bytes]], is_end: np.ndarray
    ) -> None:
        """Add some words to each text, in place. A text that ends is also charged for the rest of its anchor."""
        counts = np.fromiter(map(len, words), int, len(words))
        for position in range(counts.max(initial=0)):
            rows = np.flatnonzero(counts > position)
            word_hashes = np.array([hash(words[row][position]) for row in rows.tolist()])
            before = drift.distances[rows]
            after = self._next_distances(before, windows[rows], word_hashes)
            drift.distances[rows] = after
            drift.add_edits(rows, after.min(axis=1) - before.min(axis=1))
        ended = np.flatnonzero(is_end)
        to_whole_anchor = drift.distances[ended, self.lengths[windows[ended]]]
        drift.add_edits(ended, to_whole_anchor - drift.distances[ended].min(axis=1))
