"""What the classic methods share: each compares a frame's measures with those of the noise near it."""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from manystream.vad.framing import Frames, SlidingStage
from manystream.vad.methods import Pipeline, logistic
from manystream.vad.smoothing import RELEASE

# The noise is the quietest 0.15 s in the last 3 s or the next 0.5 s. Looking ahead finds speech at the very start.
_SEARCH_FRAMES_BEFORE = 190
_SEARCH_FRAMES_AFTER = 32
_NOISE_RADIUS = 4  # frames on each side of the middle of those 0.15 s
_SMOOTHING_RADIUS = 3  # frames on each side, over which the evidence is averaged


def _moving_mean(rows: np.ndarray, radius: int) -> np.ndarray:
    """Return the mean of each row and `radius` rows on each side, for the rows that have so many neighbours."""
    window = 2 * radius + 1
    count = len(rows) - 2 * radius
    total = rows[:count]
    for offset in range(1, window):
        total = total + rows[offset : offset + count]
    return total / np.float32(window)


def excess_over_noise(measures: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return how far a single measure [frame, 1] is above the noise's. This is the simplest kind of evidence."""
    return (measures - noise)[:, 0]


def against_noise(
    measure: Callable[[Frames], np.ndarray],
    evidence: Callable[[np.ndarray, np.ndarray], np.ndarray],
    end_threshold: float,
    start_threshold: float,
) -> Pipeline:
    """Return a method that scores each frame by how much it differs from the noise.

    `measure` returns one or more numbers for each frame. `evidence` takes those of the frames and of their noise, both
    as [frame, measure], and returns a number for each frame. With the default `threshold` option, evidence above
    `start_threshold` starts speech, and evidence below `end_threshold` ends it.
    """
    # With this slope, the two thresholds become the scores 0.5 and 0.5 · RELEASE.
    slope = math.log(2 / RELEASE - 1) / (start_threshold - end_threshold)
    frames_before = _SEARCH_FRAMES_BEFORE + _NOISE_RADIUS
    frames_after = _SEARCH_FRAMES_AFTER + _NOISE_RADIUS

    def level_and_measures(frames: Frames) -> np.ndarray:
        return np.column_stack([frames.level, measure(frames)])

    def compare_with_noise(rows: np.ndarray) -> np.ndarray:
        averaged = _moving_mean(rows, _NOISE_RADIUS)
        levels = np.ascontiguousarray(averaged[:, 0])
        searched_levels = sliding_window_view(levels, _SEARCH_FRAMES_BEFORE + 1 + _SEARCH_FRAMES_AFTER)
        count = len(searched_levels)
        quietest_rows = np.arange(count) + searched_levels.argmin(axis=1)
        return evidence(rows[frames_before : frames_before + count, 1:], averaged[quietest_rows, 1:])

    def to_scores(evidence_by_frame: np.ndarray) -> np.ndarray:
        return logistic(slope * (_moving_mean(evidence_by_frame, _SMOOTHING_RADIUS) - start_threshold))

    stages = [
        SlidingStage(compare_with_noise, frames_before, frames_after),
        SlidingStage(to_scores, _SMOOTHING_RADIUS, _SMOOTHING_RADIUS),
    ]
    return Pipeline(level_and_measures, stages)
