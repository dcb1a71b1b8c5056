"""Mel-frequency cepstral coefficients (MFCCs), and the features of a word that are made from them."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy import fft

from manystream.runtime.channels import Mixer
from manystream.runtime.errors import require_range

# Kaldi's defaults.
COEFFICIENTS = 13
FRAMES_PER_SECOND = 100
_FRAME_SECONDS = 0.025
_PRE_EMPHASIS = 0.97
_WINDOW_POWER = 0.85  # of a Hann window; Kaldi calls the result "povey"
_BANDS = 23
_LOWEST_HZ = 20
_LIFTER = 22
_FULL_SCALE = 32768
_LEAST_POWER = np.finfo(np.float32).eps

FEATURES = 3 * COEFFICIENTS
LOWEST_RATE = 2000
HIGHEST_RATE = 768_000
_FRAMES_PER_BLOCK = 4096
_SLOPE_RADIUS = 2  # frames
# Stored models rely on these. All are in dB from the word's loudest frame, but the last, which is from the quietest.
_BAND_FLOOR_DB = 70  # so that digital silence and a quiet room look alike
_WORD_RANGE_DB = 40
_ABOVE_NOISE_DB = 6
_MIN_NOISE_FRAMES = 10  # that are about as quiet as the quietest; with fewer, the recording was cropped to the word
_MAX_PAUSE_FRAMES = 35  # inside a word
_MARGIN_FRAMES = 2


def _mel(hertz: np.ndarray | float) -> np.ndarray:
    return 1127 * np.log1p(hertz / 700)


@lru_cache(8)
def _mel_filters(rate: int, fft_size: int) -> np.ndarray:
    """Return triangular filters [bin, band] that are evenly spaced on the mel scale."""
    mels = _mel(fft.rfftfreq(fft_size, 1 / rate))
    corners = np.linspace(_mel(_LOWEST_HZ), _mel(rate / 2), _BANDS + 2)
    return np.transpose([np.interp(mels, triangle, [0, 1, 0]) for triangle in sliding_window_view(corners, 3)])


def _powers(samples: np.ndarray, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the energy of each whole frame of 25 ms, one every 10 ms, and its power in each band as [frame, band]."""
    size = int(_FRAME_SECONDS * rate)
    if len(samples) < size:
        return np.zeros(0), np.zeros((0, _BANDS))
    fft_size = 1 << (size - 1).bit_length()
    window = np.hanning(size) ** _WINDOW_POWER
    all_frames = sliding_window_view(samples, size)[:: rate // FRAMES_PER_SECOND]
    energies = []
    bands = []
    for first in range(0, len(all_frames), _FRAMES_PER_BLOCK):
        frames = all_frames[first : first + _FRAMES_PER_BLOCK] * np.float64(_FULL_SCALE)
        frames -= frames.mean(axis=1, keepdims=True)
        energies.append(np.einsum("ij,ij->i", frames, frames))
        frames[:, 1:] -= _PRE_EMPHASIS * frames[:, :-1]  # the window is 0 at the first sample
        spectra = fft.rfft(frames * window, fft_size)
        bands.append((spectra.real**2 + spectra.imag**2) @ _mel_filters(rate, fft_size))
    return np.concatenate(energies), np.concatenate(bands)


def _cepstra(energies: np.ndarray, bands: np.ndarray) -> np.ndarray:
    cepstra = fft.dct(np.log(np.maximum(bands, _LEAST_POWER)), norm="ortho")[:, :COEFFICIENTS]
    cepstra *= 1 + _LIFTER / 2 * np.sin(np.pi * np.arange(COEFFICIENTS) / _LIFTER)
    cepstra[:, 0] = np.log(np.maximum(energies, _LEAST_POWER))
    return cepstra


def mfcc(samples: ArrayLike, rate: int) -> np.ndarray:
    """Return 13 MFCCs for every 10 ms, as Kaldi computes them by default, but without its dither.

    `samples` is [sample] or [sample, channel]: floats with 1 for full scale, or integers. The first coefficient is the
    logarithm of the frame's energy.
    """
    require_range("rate", rate, LOWEST_RATE, HIGHEST_RATE)
    return _cepstra(*_powers(Mixer(rate, None).push(samples), int(rate)))


def _slopes(rows: np.ndarray) -> np.ndarray:
    """Return each column's least-squares slope over the five frames around each frame."""
    offsets = np.arange(-_SLOPE_RADIUS, _SLOPE_RADIUS + 1)
    neighbours = np.clip(np.arange(len(rows))[:, None] + offsets, 0, len(rows) - 1)
    return offsets / (offsets @ offsets) @ rows[neighbours]


def _spoken_frames(levels: np.ndarray) -> slice:
    """Return the frames around the loudest that are well above the noise, with the short pauses between them."""
    quietest = levels[levels > 0].min(initial=levels.max())  # digital silence is padding, and no noise
    has_noise = np.count_nonzero((levels > 0) & (levels < quietest + _ABOVE_NOISE_DB)) >= _MIN_NOISE_FRAMES
    threshold = max(levels.max() - _WORD_RANGE_DB, quietest + _ABOVE_NOISE_DB if has_noise else -np.inf)
    loud = np.flatnonzero(levels >= min(threshold, levels.max() - 2 * _ABOVE_NOISE_DB))
    runs = np.split(loud, np.flatnonzero(np.diff(loud) > _MAX_PAUSE_FRAMES) + 1)
    word = max(runs, key=lambda run: np.sum(10 ** (levels[run] / 20)))
    return slice(max(0, word[0] - _MARGIN_FRAMES), word[-1] + 1 + _MARGIN_FRAMES)


def word_features(samples: np.ndarray, rate: int) -> tuple[np.ndarray, slice]:
    """Return the MFCCs of the word in a recording with their first and second slopes, and which frames those are.

    The silence around the word is left out, and the recording's gain does not matter. Silence alone has no frames.
    """
    energies, bands = _powers(samples, rate)
    if not energies.any():
        return np.zeros((0, FEATURES)), slice(0, 0)
    frames = _spoken_frames(10 * np.log10(np.maximum(bands.sum(axis=1), _LEAST_POWER)))
    energies, bands = energies[frames], bands[frames]
    floor = 10 ** (-_BAND_FLOOR_DB / 10)
    cepstra = _cepstra(energies / energies.max() + floor, bands / bands.sum(axis=1).max() + floor)
    slopes = _slopes(cepstra)
    return np.hstack([cepstra, slopes, _slopes(slopes)]), slice(frames.start, frames.start + len(cepstra))
