"""Power spectra of half-overlapping windows, as two rounds of small matrix products with a window in each column.

Let the window's length be N = A · B, with B = 16. With the sample n = Ba + b and the frequency k = j + Al,

    X[k] = Σ_b e^(−2πi·bk/N) Σ_a x[n] e^(−2πi·aj/A).

The first round sums over a, and the second over b. Real input needs only j ≤ A/2. That is three times an FFT's
arithmetic, but matrix products run at many times an FFT's rate.
"""

import numpy as np

from manystream.kernels.windows import in_phases
from manystream.runtime import trace

_B = 16
# The temporary arrays of so many windows stay in the cache. With a power of two, their rows would compete for its sets.
_BLOCK_WINDOWS = 112


class Spectra:
    """Computes the power spectra of windows that are as long as `taper`, and are multiplied by it."""

    def __init__(self, taper: np.ndarray) -> None:
        size = len(taper)
        self._hop = size // 2
        a = np.arange(size // _B)
        b = np.arange(_B)
        j = np.arange(len(a) // 2 + 1)
        k = j[:, None] + len(a) * b  # [j, l]

        # A complex number is held as its real and its imaginary part, so that all products are of real matrices.
        first = np.exp(-2j * np.pi * j[:, None] * a / len(a)) * taper.reshape(-1, _B).T[:, None] / size  # [b, j, a]
        self._first_round = np.stack([first.real, first.imag], axis=2).reshape(_B, -1, len(a)).astype(np.float32)
        second = np.exp(-2j * np.pi * k[..., None] * b / size)  # [j, l, b]
        self._second_round = np.block([[second.real, -second.imag], [second.imag, second.real]]).astype(np.float32)

        # With real input, the frequencies k and N − k have the same power.
        _, self._row_of_bin = np.unique(np.minimum(k, size - k), return_index=True)

    def _centred_windows(self, phases: np.ndarray) -> np.ndarray:
        """Return the windows [half, sample, window] of `phases` [sample, hop], each less its mean."""
        hop_sums = np.ones(self._hop, np.float32) @ phases
        means = (hop_sums[:-1] + hop_sums[1:]) / np.float32(2 * self._hop)
        centred = np.empty((2, self._hop, len(means)), np.float32)
        np.subtract(phases[:, :-1], means, out=centred[0])
        np.subtract(phases[:, 1:], means, out=centred[1])
        return centred

    def _block_power(self, phases: np.ndarray) -> np.ndarray:
        """Return the power [bin, window] of the windows in `phases` [sample, hop]."""
        windows = phases.shape[1] - 1
        samples = self._centred_windows(phases).reshape(-1, _B, windows)  # [a, b, window]
        sums_over_a = np.empty((self._first_round.shape[1], _B, windows), np.float32)
        np.matmul(self._first_round, samples.swapaxes(0, 1), out=sums_over_a.swapaxes(0, 1))
        spectrum = self._second_round @ sums_over_a.reshape(-1, 2 * _B, windows)  # real parts above imaginary parts
        spectrum *= spectrum
        power = spectrum[:, :_B] + spectrum[:, _B:]
        return power.reshape(-1, windows)[self._row_of_bin]

    def power(self, x: np.ndarray, is_plain: bool = False) -> np.ndarray:
        """Return the power [bin, window] of each window of `x`, after subtracting that window's mean.

        `x` is a whole number of hops, and a hop is half a window. `is_plain` is passed on to `in_phases`.
        """
        hop = self._hop
        windows = max(0, len(x) // hop - 1)
        out = np.empty((hop + 1, windows), np.float32)
        cost = trace.Cost(x.nbytes + out.nbytes, 2 * windows * (self._first_round.size + self._second_round.size))
        with trace.counting("spectra.power", cost):
            for first in range(0, windows, _BLOCK_WINDOWS):
                last = first + _BLOCK_WINDOWS
                phases = in_phases(x[first * hop : (last + 1) * hop], hop, is_plain)
                out[:, first:last] = self._block_power(phases)
        return out
