"""How far a growing text has drifted from its anchor.

A model mends a word here and there, but a decoder that has lost its place changes every word. So each edit to the
anchor costs more the more edits there were just before it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_FADING = 0.9  # of an edit's weight, with each further word


class Drift(NamedTuple):
    """A row for each text."""

    distances: np.ndarray  # the edit distance to each prefix of the anchor
    recent: np.ndarray  # the edits so far, faded
    cost: np.ndarray

    def take(self, rows: np.ndarray) -> "Drift":
        return Drift._make(array[rows] for array in self)

    def add_edits(self, rows: np.ndarray, edits: np.ndarray) -> None:
        self.cost[rows] += edits * (self.recent[rows] + edits / 2)
        self.recent[rows] = _FADING * (self.recent[rows] + edits)


class AnchorWords:
    def __init__(self, anchors: Sequence[Sequence[bytes]]) -> None:
        self.lengths = np.array(list(map(len, anchors)))
        self._hashes = np.zeros((len(anchors), self.lengths.max()), np.int64)
        for row, words in zip(self._hashes, anchors, strict=True):
            row[: len(words)] = list(map(hash, words))
        self._places = np.arange(self.lengths.max() + 1, dtype=np.int32)

    def start(self) -> Drift:
        return Drift(np.tile(self._places, (len(self.lengths), 1)), *np.zeros((2, len(self.lengths))))

    def read(self, drift: Drift, windows: np.ndarray, words: Sequence[Sequence[bytes]], ends: np.ndarray) -> None:
        """Add some words to each text. One that `ends` has also deleted the rest of its anchor."""
        counts = np.fromiter(map(len, words), int, len(words))
        for place in range(counts.max(initial=0)):
            rows = np.flatnonzero(counts > place)
            hashes = np.array([hash(words[row][place]) for row in rows.tolist()])
            old = drift.distances[rows]
            new = old + 1
            np.minimum(new[:, 1:], old[:, :-1] + (self._hashes[windows[rows]] != hashes[:, None]), out=new[:, 1:])
            drift.distances[rows] = new = np.minimum.accumulate(new - self._places, axis=1) + self._places
            drift.add_edits(rows, new.min(axis=1) - old.min(axis=1))
        rows = np.flatnonzero(ends)
        drift.add_edits(rows, drift.distances[rows, self.lengths[windows[rows]]] - drift.distances[rows].min(axis=1))
