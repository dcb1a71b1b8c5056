"""Whisper's input: a log-mel spectrogram, with 25 ms windows every 10 ms."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from manystream.transcription.windows import RATE

HOP, _WINDOW = 160, 400
_RANGE = 8  # decades below the loudest value
_BREAK_MELS, _HERTZ_A_MEL, _LOG_STEP = 15, 200 / 3, np.log(6.4) / 27  # Slaney's scale is linear up to 1 kHz


@cache
def _filters(bands: int) -> np.ndarray:
    """Triangles of equal area, with a column for each band."""
    mels = np.linspace(0, _BREAK_MELS + np.log(RATE / 2 / 1000) / _LOG_STEP, bands + 2)
    edges = np.where(mels < _BREAK_MELS, mels * _HERTZ_A_MEL, 1000 * np.exp((mels - _BREAK_MELS) * _LOG_STEP))
    hertz = np.linspace(0, RATE / 2, _WINDOW // 2 + 1)
    triangles = [np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(bands)]
    return (np.transpose(triangles) * 2 / (edges[2:] - edges[:-2])).astype(np.float32)


def log_mel(samples: np.ndarray, frames: int, bands: int) -> np.ndarray:
    """Return a row for each frame. Silence fills the time after the samples."""
    padded = np.pad(np.pad(samples, (0, frames * HOP - len(samples))), _WINDOW // 2, mode="reflect")
    heard = min(frames, (len(samples) + _WINDOW) // HOP)
    taper = np.hanning(_WINDOW + 1)[:-1].astype(np.float32)
    spectra = fft.rfft(sliding_window_view(padded, _WINDOW)[: heard * HOP : HOP] * taper)
    powers = np.zeros((frames, bands), np.float32)
    powers[:heard] = (spectra.real**2 + spectra.imag**2) @ _filters(bands)
    decades = np.log10(np.maximum(powers, 1e-10))
    return (np.maximum(decades, decades.max() - _RANGE) + 4) / 4
