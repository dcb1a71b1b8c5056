"""The connected patches of ink in a picture."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from manystream.dbn.frame import STROKE_THRESHOLD

EIGHT_NEIGHBOURS = np.ones((3, 3), bool)
_FRINGE = 56  # paler ink counts, down to this, where it joins a stroke


def boxes_of(numbers: np.ndarray, count: int) -> np.ndarray:
    """Return [top, left, bottom, right] around the pixels of each number from 1. An absent one has an inverted box."""
    absent = (*numbers.shape, 0, 0)
    found = ndimage.find_objects(numbers, count)
    boxes = [(box[0].start, box[1].start, box[0].stop, box[1].stop) if box else absent for box in found]
    return np.array(boxes, np.int32).reshape(-1, 4)


def weighted_quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    """Return the value at or below which this share of the weight lies."""
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


class Blots(NamedTuple):
    """The pixels of all blots, and each blot's extent."""

    y: np.ndarray  # [pixel]
    x: np.ndarray
    ink: np.ndarray
    blot: np.ndarray  # the index of the pixel's blot
    boxes: np.ndarray  # [blot, 4]: top, left, bottom and right
    areas: np.ndarray  # in pixels; 0 for a blot that is too pale, whose pixels are left out

    @classmethod
    def of(cls, ink: np.ndarray) -> "Blots":
        """Return the blots in a picture."""
        is_ink = ink >= _FRINGE
        numbers, count = ndimage.label(is_ink, EIGHT_NEIGHBOURS)
        pixels = np.flatnonzero(is_ink)
        values = ink.ravel()[pixels]
        blot = numbers.ravel()[pixels] - 1
        is_kept = np.bincount(blot[values >= STROKE_THRESHOLD], minlength=count).astype(bool)[blot]
        y, x = np.divmod(pixels[is_kept], ink.shape[1])
        blot = blot[is_kept]
        return cls(y, x, values[is_kept], blot, boxes_of(numbers, count), np.bincount(blot, minlength=count))

    @property
    def heights(self) -> np.ndarray:
        return self.boxes[:, 2] - self.boxes[:, 0]

    @property
    def widths(self) -> np.ndarray:
        return self.boxes[:, 3] - self.boxes[:, 1]

    def character_size(self, are_square: bool) -> float:
        """Return the usual height of a character, or 0 if there is no ink. Square ones, such as 三, come in parts."""
        if not self.areas.any():
            return 0
        weights = np.sqrt(self.areas)  # so that neither many specks nor one large smudge decides
        weights[self.areas < 0.05 * weighted_quantile(self.areas, self.areas, 0.3)] = 0
        if are_square:
            return weighted_quantile(np.maximum(self.heights, np.minimum(self.widths, 12 * self.heights)), weights, 0.8)
        return weighted_quantile(self.heights, weights, 0.55)
