"""Turn samples of any dtype and any number of channels into one channel of float32."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from manystream.runtime.errors import DataError
from manystream.runtime.wording import counted

# The channels' powers are compared on a subset of the samples, called probes, in windows of about 64 ms.
_PROBES_PER_SECOND = 2000
_WINDOW_PROBES = 128
# Thresholds on the power of the channels' sum, divided by the sum of their powers. That ratio is 0 if the channels
# cancel, 1 if they are unrelated, and 2 if two channels are alike.
_CANCELLING_RATIO = 0.1
_AGREEING_RATIO = 1.5
_LARGEST_SAMPLE = 1e12
_MAX_PLAUSIBLE_CHANNELS = 64  # an array with more columns than this, and than rows, is taken to be transposed


class _Inversion(NamedTuple):
    """From the sample `start` of a chunk on, this channel is inverted, or none is."""

    start: int
    channel: int | None


def _as_matrix(chunk: ArrayLike) -> np.ndarray:
    """Return the chunk as [sample, channel], or raise an error if it cannot be audio."""
    samples = np.asarray(chunk)
    if samples.dtype.kind not in "iuf" or samples.ndim not in (1, 2) or samples.shape[1:] == (0,):
        raise DataError(
            f"samples of type {samples.dtype} and shape {samples.shape} are not audio; give numbers, a column a channel"
        )
    if samples.ndim == 1:
        return samples[:, None]
    if samples.shape[1] > max(len(samples), _MAX_PLAUSIBLE_CHANNELS):
        raise DataError(f"samples of shape {samples.shape} have a row for each channel; transpose them")
    return samples


def _integer_scale(dtype: np.dtype) -> np.float32:
    """Return the factor that turns the full scale of this integer dtype into 1."""
    bits = 8 * dtype.itemsize
    if bits == 64:  # NumPy makes these of Python's integers, which are taken for 16-bit samples
        bits = 16
    return np.float32(2.0 ** (1 - bits))


class Mixer:
    """Takes the mean of a stream's channels, or only `channel`, which counts from 1.

    Where the channels cancel, as when a cable is miswired, the loudest is inverted until they agree again. The result
    does not depend on how the stream is cut into chunks.
    """

    def __init__(self, rate: float, channel: int | None) -> None:
        self._channel = channel
        self._samples_per_probe = max(1, int(rate / _PROBES_PER_SECOND))
        self._samples_seen = 0
        self._pending_probes: np.ndarray | None = None  # [channel, probe], of the window that is not yet complete
        self._inverted_channel: int | None = None

    def _complete_windows(self, samples: np.ndarray) -> np.ndarray:
        """Return the windows [channel, window, probe] that these samples complete, and keep the remaining probes."""
        step = self._samples_per_probe
        probes = samples[step - 1 - self._samples_seen % step :: step].T
        if self._pending_probes is not None:
            if len(self._pending_probes) != len(probes):
                earlier = len(self._pending_probes)
                raise DataError(f"the number of channels changed from {earlier} to {len(probes)}; keep it the same")
            probes = np.hstack([self._pending_probes, probes])
        probes = np.ascontiguousarray(probes)
        complete = probes.shape[1] // _WINDOW_PROBES * _WINDOW_PROBES
        self._pending_probes = probes[:, complete:]
        return probes[:, :complete].reshape(len(probes), -1, _WINDOW_PROBES)

    def _inversions(self, samples: np.ndarray) -> list[_Inversion]:
        """Return the inversion at the start of the chunk, and each change. A window decides for what follows it."""
        inversions = [_Inversion(0, self._inverted_channel)]
        window_samples = self._samples_per_probe * _WINDOW_PROBES
        first_window = self._samples_seen // window_samples
        windows = self._complete_windows(samples)
        powers = windows.var(axis=2)
        sum_of_powers = powers.sum(axis=0)
        power_of_sum = windows.sum(axis=0).var(axis=1)
        cancels = power_of_sum < _CANCELLING_RATIO * sum_of_powers
        agrees = power_of_sum > _AGREEING_RATIO * sum_of_powers
        for window in np.flatnonzero(cancels | agrees).tolist():
            if cancels[window] and self._inverted_channel is None:
                self._inverted_channel = int(powers[:, window].argmax())
            elif agrees[window] and self._inverted_channel is not None:
                self._inverted_channel = None
            else:
                continue
            window_end = (first_window + window + 1) * window_samples - self._samples_seen
            inversions.append(_Inversion(window_end, self._inverted_channel))
        self._samples_seen += len(samples)
        return inversions

    def _mean_of_channels(self, samples: np.ndarray) -> np.ndarray:
        channels = samples.shape[1]
        mean = samples @ np.full(channels, 1 / channels, np.float32)
        inversions = self._inversions(samples)
        ends = [inversion.start for inversion in inversions[1:]] + [len(samples)]
        for (start, channel), end in zip(inversions, ends, strict=True):
            if channel is not None:
                mean[start:end] -= np.float32(2 / channels) * samples[start:end, channel]
        return mean

    def push(self, chunk: ArrayLike) -> np.ndarray:
        """Return a chunk [sample] or [sample, channel] as a float32 vector, in which full scale is 1."""
        samples = _as_matrix(chunk)
        channels = samples.shape[1]
        if self._channel and self._channel > channels:
            amount = counted(channels, "channel")
            raise DataError(f"has {amount}; give a --channel from 1 to {channels}")
        with np.errstate(over="ignore", invalid="ignore"):  # the result is checked below
            if self._channel or channels == 1:
                column = self._channel - 1 if self._channel else 0
                mono = np.ascontiguousarray(samples[:, column], np.float32)
            else:
                mono = self._mean_of_channels(samples.astype(np.float32, copy=False))
        if samples.dtype.kind != "f":
            mono *= _integer_scale(samples.dtype)
        if len(mono) and not -_LARGEST_SAMPLE < mono.min() <= mono.max() < _LARGEST_SAMPLE:
            raise DataError("holds samples that are NaN or huge; repair the recording")
        return mono
