"""Detect speech by the variance of the magnitudes across bands, which formants make large."""

import numpy as np

from manystream.vad.framing import Frames, decibels
from manystream.vad.methods import Pipeline
from manystream.vad.methods.tracking import against_noise, excess_over_noise

# In dB above the noise's variance.
_END_THRESHOLD = 4.0
_START_THRESHOLD = 8.0

_SMALLEST_VARIANCE = np.float32(1e-16)


def _measure(frames: Frames) -> np.ndarray:
    magnitudes = np.sqrt(frames.bands(first_bin=4, count=32, bins_per_band=4))
    return decibels(magnitudes.var(axis=1) + _SMALLEST_VARIANCE)


def method() -> Pipeline:
    """Return this method, for one stream."""
    return against_noise(_measure, excess_over_noise, _END_THRESHOLD, _START_THRESHOLD)
