"""Power spectra of half-overlapping windows, each less its mean and under the taper 1 − cos(2πn / N)."""

import math
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import as_strided

from manystream.runtime import trace

_BLOCK_WINDOWS = 128  # the temporary arrays of so many windows stay in the cache


@cache
def _taper(size: int) -> np.ndarray:
    return (2 * np.hanning(size + 1)[:-1]).astype(np.float32)


def power_spectra(x: np.ndarray, size: int) -> np.ndarray:
    """Return the power [window, bin] of each window of `size` samples. `x` is a whole number of half windows."""
    hop = size // 2
    count = max(0, len(x) // hop - 1)
    power = np.empty((count, hop + 1), np.float32)
    cost = trace.Cost(x.nbytes + power.nbytes, count * round(2.5 * size * math.log2(size)))
    with trace.counting("spectra.power", cost):
        windows = as_strided(x, (count, size), (hop * x.strides[0], x.strides[0]), writeable=False)
        hop_sums = x.reshape(-1, hop) @ np.ones(hop, np.float32)
        means = (hop_sums[:-1] + hop_sums[1:]) / size
        for first in range(0, count, _BLOCK_WINDOWS):
            block = slice(first, first + _BLOCK_WINDOWS)
            # With the default `norm`, NumPy's FFT of float32 takes far longer.
            spectra = np.fft.rfft(windows[block] * _taper(size), norm="forward")
            # The taper's spectrum is 1 in bin 0, −1/2 in bin 1, and 0 above. So a window's mean is only in those two.
            spectra[:, 0] -= means[block]
            spectra[:, 1] += means[block] / 2
            np.abs(spectra, out=power[block])
        power *= power
    return power
