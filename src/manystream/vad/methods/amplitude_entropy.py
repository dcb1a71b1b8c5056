"""Detect speech by the entropy of a frame's amplitudes, which speech spreads more widely than the noise does."""

import numpy as np

from manystream.vad.framing import WINDOW, Frames
from manystream.vad.methods import Pipeline
from manystream.vad.methods.tracking import against_noise, excess_over_noise

# In bits above the noise's entropy.
_END_THRESHOLD = 0.5
_START_THRESHOLD = 1.0

_OCTAVES = 256  # the histogram has a bin for each exponent of a float32, so that it suits every level
_MANTISSA_BITS = 23
_SMALLEST_AMPLITUDE = np.float32(1e-8)
_COUNTS = np.arange(WINDOW + 1)
_BITS_BY_COUNT = -_COUNTS / WINDOW * np.log2(np.maximum(_COUNTS, 1) / WINDOW)  # −p log₂ p, for a bin with that count


def _measure(frames: Frames) -> np.ndarray:
    """Return each frame's differential entropy −Σ p log₂(p / the bin's width), up to a constant."""
    amplitudes = np.abs(frames.samples) + _SMALLEST_AMPLITUDE
    octaves = amplitudes.view(np.int32) >> _MANTISSA_BITS  # also log₂ of the width of that octave's bin
    bins = octaves + _OCTAVES * np.arange(len(frames))[:, None]  # each frame has a separate histogram
    counts = np.bincount(bins.ravel(), minlength=len(frames) * _OCTAVES).reshape(-1, _OCTAVES)
    return _BITS_BY_COUNT[counts].sum(axis=1) + octaves.mean(axis=1)


def method() -> Pipeline:
    """Return this method, for one stream."""
    return against_noise(_measure, excess_over_noise, _END_THRESHOLD, _START_THRESHOLD)
