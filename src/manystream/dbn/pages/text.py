"""What a picture says: its characters, and their text with spaces and rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# A space is a gap that is wide in heights of a character, and that stands out from the usual gap and the usual pitch.
_MIN_SPACE = 0.72
_MIN_EXTRA_GAP = 0.5
_MIN_PITCH_RATIO = 1.35
_CERTAIN_SPACE = 2.2
_MIN_SPACE_BESIDE_MARK = 0.9


class Candidate(NamedTuple):
    """A label that an image may have."""

    label: str
    probability: float


class Box(NamedTuple):
    """A rectangle in a picture's pixels, as Pillow gives one. The right and the bottom lie just outside it."""

    left: int
    top: int
    right: int
    bottom: int


@dataclass(frozen=True)
class Character:
    """One character in a picture."""

    text: str  # its label, a mark, or "?" if it cannot be read
    is_readable: bool
    row: int  # from 0
    box: Box
    candidates: list[Candidate]  # the likeliest labels, the best first. A mark has none


@dataclass(frozen=True)
class Reading:
    """All the writing in a picture."""

    text: str  # with a line break between rows
    characters: list[Character]  # in the order of the text, without its spaces


class Extent(NamedTuple):
    """Where a character lies along its row, in heights of a character."""

    left: float
    right: float
    is_mark: bool


def _gaps_and_pitches(row: Sequence[Extent]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return for each pair of neighbours the gap, the distance between their middles, and whether one is a mark."""
    left, right, is_mark = np.array(row).reshape(-1, 3).T
    return left[1:] - right[:-1], np.diff(left + right) / 2, is_mark[1:] + is_mark[:-1] > 0


def find_spaces(rows: Sequence[Sequence[Extent]]) -> list[np.ndarray]:
    """Return for each row whether a space follows each of its characters but the last.

    Narrow characters in boxes have wide gaps, and wide ones that nearly touch have a large pitch. A space has both.
    """
    measures = list(map(_gaps_and_pitches, rows))
    gaps, pitches, has_mark = map(np.concatenate, zip(*measures, strict=True))
    usual_gap = usual_pitch = 0.0
    if not has_mark.all():
        usual_gap, usual_pitch = (np.quantile(values[~has_mark], 0.4, method="lower") for values in (gaps, pitches))
    spaces = []
    for gaps, pitches, has_mark in measures:
        is_wide = gaps > np.maximum(usual_gap + _MIN_EXTRA_GAP, np.where(has_mark, _MIN_SPACE_BESIDE_MARK, _MIN_SPACE))
        spaces.append((is_wide & (has_mark | (pitches > _MIN_PITCH_RATIO * usual_pitch))) | (gaps > _CERTAIN_SPACE))
    return spaces
