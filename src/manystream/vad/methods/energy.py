"""Detect speech by short-time energy, with two thresholds. The rate of zero crossings keeps weak fricatives in it."""

import numpy as np

from manystream.vad.framing import Frames
from manystream.vad.methods import Pipeline
from manystream.vad.methods.tracking import against_noise

# In dB above the noise's level.
_END_THRESHOLD = 3.0
_START_THRESHOLD = 6.0

_FRICATIVE_EXTRA_CROSSINGS = 0.15  # zero crossings a sample, above the noise's


def _measure(frames: Frames) -> np.ndarray:
    """Return each frame's level and its zero crossings a sample, as two columns."""
    is_positive = frames.samples > 0
    crossing_rate = (is_positive[:, 1:] != is_positive[:, :-1]).mean(axis=1, dtype=np.float32)
    return np.column_stack([frames.level, crossing_rate])


def _evidence(measures: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the level above the noise. A weak fricative gets enough to continue speech, but not to start it."""
    extra_level, extra_crossings = (measures - noise).T
    is_fricative = (extra_crossings > _FRICATIVE_EXTRA_CROSSINGS) & (extra_level > _END_THRESHOLD / 2)
    return np.where(is_fricative, np.maximum(extra_level, _END_THRESHOLD), extra_level)


def method() -> Pipeline:
    """Return this method, for one stream."""
    return against_noise(_measure, _evidence, _END_THRESHOLD, _START_THRESHOLD)
