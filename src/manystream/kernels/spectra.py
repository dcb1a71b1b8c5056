"""Power spectra of half-overlapping windows, as two rounds of small matrix products with a window in each column.

With n = 16a + b and k = j + Al, where the length N is 16A:  X[k] = Σ_b e^(−2πi·bk/N) Σ_a x[n] e^(−2πi·aj/A).
Real input needs only j ≤ A/2. That is three times an FFT's arithmetic, done at many times its rate.
"""

import numpy as np

from manystream.kernels.windows import in_phases
from manystream.runtime import trace

_B = 16
_AT_A_TIME = 112  # windows whose temporary arrays stay in the cache. A power of two would crowd its sets


class Spectra:
    def __init__(self, taper: np.ndarray) -> None:
        size, self._hop = len(taper), len(taper) // 2
        a, b, j = np.arange(size // _B), np.arange(_B), np.arange(size // _B // 2 + 1)
        first = np.exp(-2j * np.pi * j[:, None] * a / len(a)) * taper.reshape(-1, _B).T[:, None] / size
        self._first = np.stack([first.real, first.imag], axis=2).reshape(_B, -1, len(a)).astype(np.float32)
        k = j[:, None] + len(a) * b
        second = np.exp(-2j * np.pi * k[..., None] * b / size)
        self._second = np.block([[second.real, -second.imag], [second.imag, second.real]]).astype(np.float32)
        self._bins = np.unique(np.minimum(k, size - k), return_index=True)[1]

    def _of_block(self, phases: np.ndarray) -> np.ndarray:
        sums, count = np.ones(self._hop, np.float32) @ phases, phases.shape[1] - 1
        means, centred = (sums[:-1] + sums[1:]) / np.float32(2 * self._hop), np.empty((2, self._hop, count), "f")
        np.subtract(phases[:, :-1], means, out=centred[0])
        np.subtract(phases[:, 1:], means, out=centred[1])
        halfway = np.empty((self._first.shape[1], _B, count), np.float32)
        np.matmul(self._first, centred.reshape(-1, _B, count).swapaxes(0, 1), out=halfway.swapaxes(0, 1))
        parts = self._second @ halfway.reshape(-1, 2 * _B, count)
        parts *= parts
        return (parts[:, :_B] + parts[:, _B:]).reshape(-1, count)[self._bins]

    def power(self, x: np.ndarray, is_plain: bool = False) -> np.ndarray:
        """A row for each bin and a column for each window, less its mean. `x` is a whole number of hops."""
        hop, count = self._hop, max(0, len(x) // self._hop - 1)
        out = np.empty((hop + 1, count), np.float32)
        cost = trace.Cost(x.nbytes + out.nbytes, 2 * count * (self._first.size + self._second.size))
        with trace.counting("spectra.power", cost):
            for at in range(0, count, _AT_A_TIME):
                phases = in_phases(x[at * hop : (at + _AT_A_TIME + 1) * hop], hop, is_plain)
                out[:, at : at + _AT_A_TIME] = self._of_block(phases)
        return out
