"""Whisper's input: a log-mel spectrogram, with 25 ms windows every 10 ms."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from manystream.transcription.windows import RATE

_HOP = 160  # samples
_FFT_SIZE = 400
_MIN_POWER = 1e-10
_DYNAMIC_RANGE = 8  # decades below the loudest value

# Slaney's mel scale is linear up to a break, and logarithmic above it.
_BREAK_HERTZ = 1000
_BREAK_MELS = 15
_HERTZ_PER_MEL = 200 / 3
_LOG_STEP = np.log(6.4) / 27


@cache
def _mel_filters(bands: int) -> np.ndarray:
    """Return triangular filters of equal area, as [frequencies, bands]."""
    mels = np.linspace(0, _BREAK_MELS + np.log(RATE / 2 / _BREAK_HERTZ) / _LOG_STEP, bands + 2)
    logarithmic_edges = _BREAK_HERTZ * np.exp((mels - _BREAK_MELS) * _LOG_STEP)
    edges = np.where(mels < _BREAK_MELS, mels * _HERTZ_PER_MEL, logarithmic_edges)
    hertz = np.linspace(0, RATE / 2, _FFT_SIZE // 2 + 1)
    triangles = [np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(bands)]
    return (np.transpose(triangles) * 2 / (edges[2:] - edges[:-2])).astype(np.float32)


def log_mel(samples: np.ndarray, frames: int, bands: int) -> np.ndarray:
    """Return the spectrogram as [frames, bands], scaled as Whisper expects. Silence fills the time after `samples`."""
    full_length = np.pad(samples, (0, frames * _HOP - len(samples)))
    padded = np.pad(full_length, _FFT_SIZE // 2, mode="reflect")
    sounding_frames = min(frames, (len(samples) + _FFT_SIZE) // _HOP)
    taper = np.hanning(_FFT_SIZE + 1)[:-1].astype(np.float32)
    spectra = fft.rfft(sliding_window_view(padded, _FFT_SIZE)[: sounding_frames * _HOP : _HOP] * taper)
    powers = np.zeros((frames, bands), np.float32)
    powers[:sounding_frames] = (spectra.real**2 + spectra.imag**2) @ _mel_filters(bands)
    decades = np.log10(np.maximum(powers, _MIN_POWER))
    return (np.maximum(decades, decades.max() - _DYNAMIC_RANGE) + 4) / 4
