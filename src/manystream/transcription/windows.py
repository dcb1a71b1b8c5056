"""Cut a recording of any length, at its pauses, into windows that a recogniser can take whole."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import soxr
from numpy.typing import ArrayLike

from manystream.runtime.audio import open_audio
from manystream.runtime.channels import Mixer
from manystream.runtime.files import FilePath
from manystream.vad.detection import Stream, open_in_blocks

Audio: TypeAlias = FilePath | ArrayLike  # a file, or samples with a column for each channel

RATE = 16_000  # samples a second
WINDOW_SECONDS = 30


def _in_frames(seconds: float) -> int:
    """Return a duration as a number of the voice detector's frames."""
    return round(seconds / Stream.frame_seconds)


_SAMPLES_PER_FRAME = round(Stream.frame_seconds * RATE)
_WINDOW_FRAMES = _in_frames(WINDOW_SECONDS)
_EARLIEST_CUT = _in_frames(18)
_PAUSE_FRAMES = _in_frames(0.5)
_MARGIN_FRAMES = _in_frames(1)  # of silence, kept before and after speech
_MIN_SPEECH_FRAMES = _in_frames(0.1)
# Thresholds on the detector's scores. A window needs some frames that are surely speech, and keeps all that may be.
_SURELY_SPEECH = 0.5
_MAYBE_SPEECH = 0.25
_MIN_DOUBTFUL_FRAMES = 4  # in a row; noise, and the end of a recording, give shorter runs above `_MAYBE_SPEECH`
_LATE_CUT_BONUS = 0.05  # a cut at the very end wins over the earliest one, unless its score is higher by this


class Window(NamedTuple):
    """Up to 30 seconds of a recording, as one channel at `RATE`."""

    start: float  # seconds
    samples: np.ndarray

    @property
    def end(self) -> float:
        return self.start + len(self.samples) / RATE


def _best_cut(scores: np.ndarray) -> int:
    """Return the frame in the middle of the quietest half second near the end of a full window."""
    means = np.convolve(scores[_EARLIEST_CUT:_WINDOW_FRAMES], np.ones(_PAUSE_FRAMES) / _PAUSE_FRAMES, "valid")
    costs = means - np.linspace(0, _LATE_CUT_BONUS, len(means))
    return _EARLIEST_CUT + _PAUSE_FRAMES // 2 + int(np.argmin(costs))


def _possible_speech(scores: np.ndarray) -> np.ndarray:
    """Return the start and stop [run, 2] of each run of frames that may be speech."""
    runs = np.flatnonzero(np.diff(scores > _MAYBE_SPEECH, prepend=False, append=False)).reshape(-1, 2)
    starts, stops = runs.T
    sure_frames_before = np.append(0, np.cumsum(scores > _SURELY_SPEECH))
    has_sure_frame = sure_frames_before[stops] > sure_frames_before[starts]
    return runs[has_sure_frame | (stops - starts >= _MIN_DOUBTFUL_FRAMES)]


class _Cutter:
    """Holds the samples that are in no window yet, with the voice detector's score for each of their frames."""

    def __init__(self) -> None:
        self._detector = Stream(RATE)
        self._first_frame = 0
        self._samples = np.zeros(0, np.float32)
        self._scores = np.zeros(0, np.float32)

    def _drop(self, frames: int) -> None:
        self._samples = self._samples[frames * _SAMPLES_PER_FRAME :]
        self._scores = self._scores[frames:]
        self._first_frame += frames

    def _skip_silence(self) -> None:
        runs = _possible_speech(self._scores)
        first_speech = int(runs[0, 0]) if len(runs) else len(self._scores)
        self._drop(max(0, first_speech - _MARGIN_FRAMES))

    def _cut_off(self, frames: int) -> Iterator[Window]:
        """Drop this many frames, and yield them as a window if they hold speech."""
        scores = self._scores[:frames]
        if np.count_nonzero(scores > _SURELY_SPEECH) >= _MIN_SPEECH_FRAMES:
            speech_stop = int(_possible_speech(scores)[-1, 1])
            stop = min(frames, speech_stop + _MARGIN_FRAMES)
            start_seconds = self._first_frame * _SAMPLES_PER_FRAME / RATE
            yield Window(start_seconds, self._samples[: stop * _SAMPLES_PER_FRAME].copy())
        self._drop(frames)

    def push(self, samples: np.ndarray, is_last: bool = False) -> Iterator[Window]:
        """Add some samples, and yield the windows that they complete."""
        self._samples = np.append(self._samples, samples)
        self._detector.push(samples)
        self._scores = np.append(self._scores, self._detector.scores)
        if is_last:
            self._detector.finish()
            self._scores = np.append(self._scores, self._detector.scores)
        self._skip_silence()
        while len(self._scores) > _WINDOW_FRAMES:
            yield from self._cut_off(_best_cut(self._scores))
            self._skip_silence()
        if is_last:
            yield from self._cut_off(_WINDOW_FRAMES)


def stated_seconds(path: FilePath) -> float | None:
    """Return the length that a file says it has."""
    with open_audio(path) as audio:
        return audio.stated_seconds


def windows_of(audio: Audio, rate: float | None = None, channel: int | None = None) -> Iterator[Window]:
    """Yield the windows of a file, or of samples at `rate`. Stretches with no speech are in no window."""
    with open_in_blocks(audio, rate) as (blocks, source_rate):
        Stream(source_rate)  # refuses a rate that is not of audio
        mixer = Mixer(source_rate, channel)
        resampler = soxr.ResampleStream(source_rate, RATE, 1)
        cutter = _Cutter()
        for block in blocks:
            yield from cutter.push(resampler.resample_chunk(mixer.push(block)))
        yield from cutter.push(resampler.resample_chunk(np.zeros(0, np.float32), last=True), is_last=True)
