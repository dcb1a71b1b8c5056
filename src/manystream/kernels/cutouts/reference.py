"""Mask each cutout, and multiply it by a matrix of overlaps on each side."""

import numpy as np

from manystream.kernels.cutouts import Cutouts


def _overlaps(corner: float, step: float, frame_side: int, picture_side: int) -> np.ndarray:
    """Return how much of each pixel of the picture lies in each pixel of the frame, along one axis."""
    starts = corner + step * np.arange(frame_side)[:, None]
    pixels = np.arange(picture_side)
    return np.maximum(np.minimum(starts + step, pixels + 1) - np.maximum(starts, pixels), 0)


def resample(ink: np.ndarray, seams: np.ndarray, cutouts: Cutouts, out: np.ndarray) -> None:
    for frame, (first, last), (top, left, bottom, right), (y, x, step) in zip(out, *cutouts, strict=True):
        kept = np.zeros(ink.shape)
        columns = np.arange(ink.shape[1])
        is_between = (columns >= seams[first, :, None]) & (columns < seams[last, :, None])
        kept[top:bottom, left:right] = (ink * is_between)[top:bottom, left:right]
        sums = _overlaps(y, step, len(frame), len(ink)) @ kept @ _overlaps(x, step, frame.shape[1], ink.shape[1]).T
        frame[:] = sums * (255 / max(sums.max(), 1)) + 0.5
