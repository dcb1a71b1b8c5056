"""Detect speech by the entropy of the spectrum, once that is divided by the noise's. Only noise is then flat."""

import numpy as np

from manystream.vad.framing import Frames, entropy
from manystream.vad.methods import Pipeline
from manystream.vad.methods.tracking import against_noise

# In nats below the entropy of a flat spectrum.
_END_THRESHOLD = 0.42
_START_THRESHOLD = 0.7

_BANDS = 28


def _measure(frames: Frames) -> np.ndarray:
    return frames.bands(first_bin=4, count=_BANDS, bins_per_band=4)


def _unevenness(powers: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return np.log(_BANDS) - entropy(powers.astype(np.float64) / noise)


def method() -> Pipeline:
    """Return this method, for one stream."""
    return against_noise(_measure, _unevenness, _END_THRESHOLD, _START_THRESHOLD)
