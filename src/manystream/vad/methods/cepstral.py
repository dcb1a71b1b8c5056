"""Detect speech by the distance between a frame's LPC cepstrum and the noise's."""

import numpy as np

from manystream.vad.framing import WINDOW, Frames
from manystream.vad.methods import Pipeline
from manystream.vad.methods.tracking import against_noise

# In dB between the two spectral envelopes.
_END_THRESHOLD = 3.0
_START_THRESHOLD = 5.0

_ORDER = 12  # of the linear predictor
_WHITE_NOISE_SHARE = 1e-4  # noise at −40 dB is added, so that an empty band does not count
# This matrix [lag, bin] turns a power spectrum into an autocorrelation. Each inner bin stands for two frequencies.
_COSINES = np.cos(2 * np.pi / WINDOW * np.outer(np.arange(_ORDER + 1), np.arange(WINDOW // 2 + 1)))
_COSINES[:, [0, -1]] /= 2


def _levinson(correlations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the predictor's coefficients [lag, frame], of which row 0 is unused, and each frame's prediction error."""
    a = np.zeros_like(correlations)
    error = correlations[0].copy()
    for m in range(1, len(correlations)):
        predicted = (a[1:m] * correlations[m - 1 : 0 : -1]).sum(axis=0)
        reflection = (correlations[m] - predicted) / error
        a[1:m] -= reflection * a[m - 1 : 0 : -1]
        a[m] = reflection
        error *= 1 - reflection**2
    return a, error


def cepstrum(correlations: np.ndarray) -> np.ndarray:
    """Return the LPC cepstrum [coefficient, frame] of autocorrelations [lag, frame]. Row 0 is the log of the error."""
    a, error = _levinson(correlations)
    c = a.copy()
    for n in range(2, len(c)):  # c_n = a_n + Σ (k/n) c_k a_{n−k}
        c[n] += np.arange(1, n) / n @ (c[1:n] * a[n - 1 : 0 : -1])
    c[0] = np.log(error)
    return c


def _measure(frames: Frames) -> np.ndarray:
    correlations = _COSINES @ frames.power.T
    correlations[0] *= 1 + _WHITE_NOISE_SHARE
    return cepstrum(correlations).T


def _distance(cepstra: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the root mean square difference in dB of the envelopes. Each coefficient but the first counts twice."""
    squares = np.square(cepstra - noise)
    return 10 / np.log(10) * np.sqrt(2 * squares.sum(axis=1) - squares[:, 0])


def method() -> Pipeline:
    """Return this method, for one stream."""
    return against_noise(_measure, _distance, _END_THRESHOLD, _START_THRESHOLD)
