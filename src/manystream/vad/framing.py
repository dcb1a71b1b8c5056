"""Cut a stream of samples into frames of 32 ms at 16 kHz, one every 16 ms.

The frames do not depend on how the stream is cut into chunks.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from manystream.kernels.spectra import power_spectra
from manystream.runtime.errors import DataError

RATE = 16_000  # Hz
HOP = 256  # samples from one frame to the next
WINDOW = 512  # samples in a frame
FRAME_SECONDS = HOP / RATE
SILENT_DB = -115.0  # a frame below this level is never speech

_LOWEST_RATE = 1000
_HIGHEST_RATE = 768_000
_MARGIN = (WINDOW - HOP) // 2  # samples by which a frame's window reaches past each end of its hop
_POWER_FLOOR = np.float32(1e-16)  # keeps logarithms finite
_RUMBLE_BINS = 3
_DELAY_TRIAL_MILLISECONDS = 4000


def decibels(power: np.ndarray) -> np.ndarray:
    """Return 10 log₁₀ of the power."""
    return np.log(power) * np.float32(10 / np.log(10))


def _row_sums(matrix: np.ndarray) -> np.ndarray:
    """Return the sum of each row. For short rows, a product is several times as fast as `sum`."""
    return matrix @ np.ones(matrix.shape[1], matrix.dtype)


def entropy(weights: np.ndarray) -> np.ndarray:
    """Return the entropy in nats of each row of positive weights, once the row is scaled to sum to 1."""
    shares = weights / _row_sums(weights)[:, None]
    return -np.einsum("ij,ij->i", shares, np.log(shares))


class Frames:
    """Consecutive frames, whose measures are computed when they are first used. `signal` is a whole number of hops."""

    def __init__(self, signal: np.ndarray) -> None:
        self._signal = signal

    def __len__(self) -> int:
        return max(0, len(self._signal) // HOP - 1)

    @cached_property
    def samples(self) -> np.ndarray:
        """The samples [frame, WINDOW], less each frame's mean."""
        windows = sliding_window_view(self._signal, WINDOW)[::HOP]
        return windows - windows.mean(axis=1, keepdims=True)

    @cached_property
    def power(self) -> np.ndarray:
        """The power spectrum [frame, bin], in bins of 31.25 Hz."""
        power = power_spectra(self._signal, WINDOW)
        power += _POWER_FLOOR
        return power

    @cached_property
    def level(self) -> np.ndarray:
        """Each frame's level in dB of full scale, without the rumble in the lowest bins."""
        return decibels(_row_sums(self.power[:, _RUMBLE_BINS:]))

    def bands(self, first_bin: int, count: int, bins_per_band: int) -> np.ndarray:
        """Return the power [frame, band] in `count` adjacent bands of equal width."""
        bins = self.power[:, first_bin : first_bin + count * bins_per_band]
        return _row_sums(bins.reshape(-1, bins_per_band)).reshape(-1, count)


class Framer:
    """Resamples a stream to `RATE`, and cuts it into frames.

    Frame i stands for the samples from i · HOP up to (i + 1) · HOP, and its window is centred on them.
    """

    def __init__(self, rate: float) -> None:
        if not _LOWEST_RATE <= rate <= _HIGHEST_RATE:
            raise DataError(f"the sample rate is {rate:g} Hz; give audio of {_LOWEST_RATE:,} to {_HIGHEST_RATE:,} Hz")
        self._rate = rate
        self._resampler = None
        if rate != RATE:
            import soxr

            self._resampler = soxr.ResampleStream(rate, RATE, 1)
        self._pending = np.zeros(_MARGIN, np.float32)  # samples at `RATE` that the next frames need
        self._first_sample: np.float32 | None = None
        self._samples_seen = 0

    @property
    def seconds(self) -> float:
        """The duration of the audio so far."""
        return self._samples_seen / self._rate

    def delay(self) -> float:
        """Return the most seconds of audio that can arrive after a frame's end before `push` returns the frame."""
        longest_wait = 0.0
        if self._resampler is not None:  # it works in blocks of a size that it does not tell, so this measures it
            trial = Framer(self._rate)
            millisecond = np.zeros(int(self._rate / 1000), np.float32)
            frames_returned = 0
            for _ in range(_DELAY_TRIAL_MILLISECONDS):
                next_frame_end = (frames_returned + 1) * FRAME_SECONDS
                longest_wait = max(longest_wait, trial.seconds + 0.001 - next_frame_end)
                frames_returned += len(trial.push(millisecond, is_last=False))
        return longest_wait + FRAME_SECONDS if longest_wait else _MARGIN / RATE

    def _after_pending(self, samples: np.ndarray, is_last: bool) -> np.ndarray:
        """Return the pending samples followed by these, at `RATE`."""
        # Silence precedes the stream, so a DC offset would look like a step. Subtracting the first sample avoids that.
        if self._first_sample is None and len(samples):
            self._first_sample = samples[0]
        offset = self._first_sample or np.float32(0)
        if self._resampler is not None:
            return np.concatenate([self._pending, self._resampler.resample_chunk(samples - offset, last=is_last)])
        signal = np.concatenate([self._pending, samples])
        signal[len(self._pending) :] -= offset  # in place, which saves a copy
        return signal

    def push(self, samples: np.ndarray, is_last: bool) -> Frames:
        """Return the frames that these float32 samples complete, or if `is_last`, all the frames that remain."""
        self._samples_seen += len(samples)
        signal = self._after_pending(samples, is_last)
        if is_last:
            missing_in_last_hop = (_MARGIN - len(signal)) % HOP
            signal = np.pad(signal, (0, missing_in_last_hop + _MARGIN), "reflect")
        frame_count = max(0, (len(signal) - WINDOW) // HOP + 1)
        self._pending = signal[frame_count * HOP :]
        return Frames(signal[: (frame_count + 1) * HOP])


class SlidingStage:
    """Applies a function to a stream of rows, when each result needs some rows `before` and `after` its row.

    The function gets an array with that context at both ends, and returns results only for the rows in between. Beyond
    the ends of the stream, the first and the last row are repeated.
    """

    def __init__(self, function: Callable[[np.ndarray], np.ndarray], before: int, after: int) -> None:
        self._function = function
        self._before = before
        self.after = after
        self._kept_rows: np.ndarray | None = None  # None until the first rows arrive

    def push(self, rows: np.ndarray | None, is_last: bool) -> np.ndarray | None:
        """Return the results that these rows complete, or None if they complete none."""
        parts = [part for part in (self._kept_rows, rows) if part is not None and len(part)]
        if not parts:
            return None
        if self._kept_rows is None:
            parts.insert(0, parts[0][:1].repeat(self._before, axis=0))
        if is_last:
            last_row = parts[-1][-1:]
            parts += [last_row] * self.after
        with_context = np.concatenate(parts)
        ready_count = max(0, len(with_context) - self._before - self.after)
        self._kept_rows = with_context[ready_count:]
        return self._function(with_context) if ready_count else None
