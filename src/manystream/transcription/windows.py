"""Cut a recording of any length, at its pauses, into windows that a recogniser can take whole."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import soxr

from manystream.runtime.audio import open_audio
from manystream.runtime.files import FilePath
from manystream.vad.channels import Mixer
from manystream.vad.detection import Stream, in_blocks

RATE, WINDOW_SECONDS = 16_000, 30
_FRAME = round(Stream.frame_seconds * RATE)  # samples
# In frames:
_LONGEST, _EARLIEST_CUT, _PAUSE, _MARGIN, _LEAST_SPEECH = (
    round(seconds / Stream.frame_seconds) for seconds in (WINDOW_SECONDS, 18, 0.5, 1, 0.1)
)
# A window needs some frames that are surely speech, and it keeps all that may be.
_SURELY, _MAYBE = 0.5, 0.25
_WISH_TO_FILL = 0.05  # a cut at the very end wins over one at the earliest place, unless its score is higher by this


class Window(NamedTuple):
    start: float  # seconds
    samples: np.ndarray

    @property
    def end(self) -> float:
        return self.start + len(self.samples) / RATE


def _best_cut(scores: np.ndarray) -> int:
    """Return the middle of the quietest half second near the end of a full window."""
    means = np.convolve(scores[_EARLIEST_CUT:_LONGEST], np.ones(_PAUSE) / _PAUSE, "valid")
    return _EARLIEST_CUT + _PAUSE // 2 + int(np.argmin(means - np.linspace(0, _WISH_TO_FILL, len(means))))


class _Cutter:
    def __init__(self) -> None:
        self._detector, self._first_frame = Stream(RATE), 0
        self._samples, self._scores = np.zeros(0, np.float32), np.zeros(0, np.float32)

    def _drop(self, frames: int) -> None:
        self._samples, self._scores = self._samples[frames * _FRAME :], self._scores[frames:]
        self._first_frame += frames

    def _skip_silence(self) -> None:
        first_speech = int(np.argmax(np.append(self._scores > _MAYBE, True)))
        self._drop(max(0, first_speech - _MARGIN))

    def _window(self, frames: int) -> Iterator[Window]:
        scores = self._scores[:frames]
        if np.count_nonzero(scores > _SURELY) >= _LEAST_SPEECH:
            stop = min(frames, int(np.flatnonzero(scores > _MAYBE)[-1]) + _MARGIN)
            yield Window(self._first_frame * _FRAME / RATE, self._samples[: stop * _FRAME].copy())
        self._drop(frames)

    def push(self, samples: np.ndarray, is_last: bool) -> Iterator[Window]:
        self._samples = np.append(self._samples, samples)
        self._detector.push(samples)
        self._scores = np.append(self._scores, self._detector.scores)
        if is_last:
            self._detector.finish()
            self._scores = np.append(self._scores, self._detector.scores)
        self._skip_silence()
        while len(self._scores) > _LONGEST:
            yield from self._window(_best_cut(self._scores))
            self._skip_silence()
        if is_last:
            yield from self._window(_LONGEST)


def seconds_of(path: FilePath) -> float | None:
    """Return the length that a file says it has."""
    with open_audio(path) as audio:
        return audio.stated_seconds


def windows_of(audio: Any, rate: float | None = None, channel: int | None = None) -> Iterator[Window]:
    """`audio` is a file, or samples at `rate`. Stretches with no speech are in no window."""
    with in_blocks(audio, rate) as (blocks, own_rate):
        Stream(own_rate)  # refuses a rate that is not of audio
        mixer, resampler, cutter = Mixer(own_rate, channel), soxr.ResampleStream(own_rate, RATE, 1), _Cutter()
        for block in chain(blocks, [None]):
            mono = np.zeros(0, np.float32) if block is None else mixer.push(block)
            yield from cutter.push(resampler.resample_chunk(mono, last=block is None), block is None)
