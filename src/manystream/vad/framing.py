"""Samples become frames: 32 ms at 16 kHz, every 16 ms. How they are cut into chunks changes nothing."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from manystream.kernels.spectra import Spectra
from manystream.runtime.errors import DataError

RATE, HOP, WINDOW = 16_000, 256, 512
FRAME_SECONDS = HOP / RATE
SILENT_DB = -115.0
_MARGIN = (WINDOW - HOP) // 2
_SPECTRA = Spectra(2 * np.hanning(WINDOW + 1)[:-1])
_LEAST_POWER = np.float32(1e-16)


def decibels(power: np.ndarray) -> np.ndarray:
    return np.log(power) * np.float32(10 / np.log(10))


def entropy(weights: np.ndarray) -> np.ndarray:
    """Of each row of positive weights."""
    shares = weights / weights.sum(axis=1, keepdims=True)
    return -np.einsum("ij,ij->i", shares, np.log(shares))


class Frames:
    """Its arrays have a row for each frame."""

    def __init__(self, hops: np.ndarray) -> None:
        self._hops = hops

    def __len__(self) -> int:
        return max(0, len(self._hops) // HOP - 1)

    @cached_property
    def samples(self) -> np.ndarray:
        windows = sliding_window_view(self._hops, WINDOW)[::HOP]
        return windows - windows.mean(axis=1, keepdims=True)

    @cached_property
    def power(self) -> np.ndarray:
        """In bins of 31.25 Hz."""
        out = _SPECTRA.power(self._hops)
        out += _LEAST_POWER
        return out.T

    @cached_property
    def level(self) -> np.ndarray:
        """In dB of full scale, above the rumble."""
        return decibels(self.power[:, 3:].sum(axis=1))

    def bands(self, first: int, count: int, width: int) -> np.ndarray:
        return self.power.T[first : first + count * width].reshape(count, width, -1).sum(axis=1).T


class Framer:
    """Frame i stands for the samples from i · HOP up to (i + 1) · HOP, and is centred on them."""

    def __init__(self, rate: float) -> None:
        if not 1000 <= rate <= 768_000:
            raise DataError(f"the sample rate is {rate:g} Hz; give audio of 1,000 to 768,000 Hz")
        self._rate, self._resampler = rate, None
        if rate != RATE:
            import soxr

            self._resampler = soxr.ResampleStream(rate, RATE, 1)
        self._pending, self._offset, self.seconds, self._samples = np.zeros(_MARGIN, np.float32), None, 0.0, 0

    def delay(self) -> float:
        """The most seconds from a frame's end to its release. The resampler works in blocks, so it is tried."""
        trial, step, frames, most = Framer(self._rate), np.zeros(int(self._rate / 1000), np.float32), 0, 0.0
        for _ in range(0 if self._resampler is None else 4000):
            most = max(most, trial.seconds + 0.001 - (frames + 1) * FRAME_SECONDS)
            frames += len(trial.push(step, False))
        return most + FRAME_SECONDS if most else _MARGIN / RATE

    def push(self, x: np.ndarray, is_last: bool) -> Frames:
        self._samples += len(x)
        self.seconds = self._samples / self._rate
        if len(x):  # a DC offset would be a step at the start
            self._offset = x[0] if self._offset is None else self._offset
        offset = self._offset or np.float32(0)
        if self._resampler:
            x = np.concatenate([self._pending, self._resampler.resample_chunk(x - offset, last=is_last)])
        else:  # with one copy, not two
            x = np.concatenate([self._pending, x])
            x[len(self._pending) :] -= offset
        if is_last:
            x = np.pad(x, (0, _MARGIN + (_MARGIN - len(x)) % HOP), "reflect")
        count = max(0, (len(x) - WINDOW) // HOP + 1)
        self._pending = x[count * HOP :]
        return Frames(x[: (count + 1) * HOP])


class Context:
    """Applies a function that needs rows `before` and `after` each row, and returns none for those at the ends.

    Beyond the stream's ends, the first and last rows repeat.
    """

    def __init__(self, function: Callable[[np.ndarray], np.ndarray], before: int, after: int) -> None:
        self._function, self._before, self.after = function, before, after
        self._kept: np.ndarray | None = None

    def push(self, rows: np.ndarray | None, is_last: bool) -> np.ndarray | None:
        parts = [part for part in (self._kept, rows) if part is not None and len(part)]
        if not parts:
            return None
        start = [] if self._kept is not None else [parts[0][:1].repeat(self._before, axis=0)]
        whole = np.concatenate([*start, *parts, *[parts[-1][-1:]] * (self.after * is_last)])
        ready = max(0, len(whole) - self._before - self.after)
        self._kept = whole[ready:]
        return self._function(whole) if ready else None
