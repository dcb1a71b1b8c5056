"""Samples of any type and number of channels become one channel of floats."""

from typing import Any

import numpy as np

from manystream.runtime.errors import DataError

_POINTS_A_SECOND = 2000  # enough of the samples to compare powers
_WINDOW = 128  # points: 64 ms
# The power of the channels' sum over the sum of their powers is 0 if they cancel, 1 if they are unrelated, and 2 if
# two are alike.
_CANCELLING, _AGREEING = 0.1, 1.5


class Mixer:
    """Takes the mean of the channels, or one of them. How the samples are cut into chunks changes nothing.

    Where the channels cancel, as when a cable is miswired, the loudest is inverted until they agree again.
    """

    def __init__(self, rate: float, channel: int | None) -> None:
        self._channel = channel
        self._step = max(1, int(rate / _POINTS_A_SECOND))
        self._count = 0  # of the samples so far
        self._points: np.ndarray | None = None  # of the window that is not yet whole, with a row for each channel
        self._inverted: int | None = None

    def _changes(self, samples: np.ndarray) -> list[tuple[int, int | None]]:
        """Return each sample from which another channel, or none, is inverted. A window decides for what follows."""
        first_window = self._count // (self._step * _WINDOW)
        points = samples[self._step - 1 - self._count % self._step :: self._step].T
        if self._points is not None and len(self._points) != len(points):
            raise DataError(f"samples have {len(points)} channels after {len(self._points)}; keep their number")
        points = np.ascontiguousarray(points if self._points is None else np.hstack([self._points, points]))
        whole = points.shape[1] // _WINDOW * _WINDOW
        windows = points[:, :whole].reshape(len(points), -1, _WINDOW)
        self._points = points[:, whole:]
        powers = windows.var(axis=2)
        power_of_sum = windows.sum(axis=0).var(axis=1)
        cancels = power_of_sum < _CANCELLING * powers.sum(axis=0)
        agrees = power_of_sum > _AGREEING * powers.sum(axis=0)
        changes = []
        for window in np.flatnonzero(cancels | agrees).tolist():
            if cancels[window] == (self._inverted is None):
                self._inverted = int(powers[:, window].argmax()) if cancels[window] else None
                changes.append(((first_window + window + 1) * _WINDOW * self._step - self._count, self._inverted))
        self._count += len(samples)
        return changes

    def _mixed(self, samples: np.ndarray) -> np.ndarray:
        channels = samples.shape[1]
        mean = samples @ np.full(channels, 1 / channels, np.float32)
        runs = [(0, self._inverted), *self._changes(samples)]
        ends = [start for start, _ in runs[1:]] + [len(samples)]
        for (start, inverted), end in zip(runs, ends, strict=True):
            if inverted is not None:
                mean[start:end] -= np.float32(2 / channels) * samples[start:end, inverted]
        return mean

    def push(self, chunk: Any) -> np.ndarray:
        """Return floats with 1 for full scale, from an array with a column for each channel."""
        samples = _checked(chunk)
        channels = samples.shape[1]
        if self._channel and self._channel > channels:
            raise DataError(f"has {channels} channel{'s' * (channels > 1)}; give a --channel from 1 to {channels}")
        with np.errstate(over="ignore", invalid="ignore"):  # the result is checked
            if self._channel or channels == 1:
                mono = np.ascontiguousarray(samples[:, (self._channel or 1) - 1], np.float32)
            else:
                mono = self._mixed(samples.astype(np.float32, copy=False))
        if samples.dtype.kind != "f":  # Python's integers count as 16 bits
            mono *= np.float32(2.0 ** (1 - 8 * samples.itemsize) if samples.itemsize < 8 else 2.0**-15)
        if len(mono) and not -1e12 < mono.min() <= mono.max() < 1e12:
            raise DataError("holds samples that are NaN or huge; repair the recording")
        return mono


def _checked(chunk: Any) -> np.ndarray:
    samples = np.asarray(chunk)
    if samples.dtype.kind not in "iuf" or samples.ndim not in (1, 2) or samples.shape[1:] == (0,):
        raise DataError(
            f"samples of type {samples.dtype} and shape {samples.shape} are not audio; give numbers, a column a channel"
        )
    if samples.ndim == 2 and samples.shape[1] > max(len(samples), 64):
        raise DataError(f"samples of shape {samples.shape} have a row for each channel; transpose them")
    return samples if samples.ndim == 2 else samples[:, None]
