"""Turn a stream of scores into segments of speech.

Speech starts at one threshold and ends at a lower one. Then short pauses are bridged, short speech is dropped, and what
remains is padded. Speech that grows too long is cut at its best pause.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from manystream.runtime.errors import OptionError
from manystream.vad.framing import FRAME_SECONDS

RELEASE = 0.7  # the lower threshold, as a share of the upper one
_LOOKBACK_FRAMES = 8  # how far the start of speech may move back, over scores between the two thresholds
_LOW, _MIDDLE, _HIGH = range(3)  # a score is below, between or above the thresholds


class Segment(NamedTuple):
    """A stretch of a recording, in seconds from its start."""

    start: float
    end: float


def _best_pause(scores: np.ndarray, max_frames: int, lowest_speech: float) -> range:
    """Return the frames to leave out, so that the speech before them has at most `max_frames`.

    They are the longest pause, or if there is none, the empty range before the lowest score. The first quarter is not
    searched, since a cut there would leave a fragment.
    """
    earliest = max(1, max_frames // 4)
    pauses = np.flatnonzero(np.diff(scores < lowest_speech, prepend=False, append=False)).reshape(-1, 2)
    pauses = pauses[(pauses[:, 0] <= max_frames) & (pauses[:, 1] > earliest)]
    if len(pauses):
        return range(*pauses[::-1][np.diff(pauses[::-1]).argmax()].tolist())
    lowest = max_frames - int(scores[earliest : max_frames + 1][::-1].argmin())
    return range(lowest, lowest)


class Smoother:
    """Finds the segments in a stream of scores. The arguments are those of `DetectOptions`."""

    def __init__(
        self, threshold: float = 0.5, min_speech: float = 0.1, min_silence: float = 0.15, padding: float = 0.03,
        max_speech: float = math.inf,
    ) -> None:  # fmt: skip
        self._max_frames = (max_speech - 2 * padding - 1e-3) // FRAME_SECONDS if max_speech < math.inf else math.inf
        if self._max_frames < 2:
            raise OptionError(f"--max-speech {max_speech:g} leaves no room inside the padding; raise it")
        self._threshold = threshold
        self._padding = padding
        self._min_speech_frames = min_speech / FRAME_SECONDS
        # A pause that the padding would close is bridged too, so that segments never touch.
        self._min_pause_frames = max(min_silence, 2 * padding + 1e-3) / FRAME_SECONDS
        # The most seconds of scores from the end of speech until its segment is returned.
        self.delay = (self._min_pause_frames + _LOOKBACK_FRAMES + 1) * FRAME_SECONDS

        self._frames_seen = 0
        self._last_low_end = 0  # the frame after the latest low score
        self._is_triggered = False  # whether there has been a high score since then
        self._open_frames: range | None = None  # speech that has not been returned, because it may still go on
        self._padding_after_cut: float | None = None  # at the start of the open speech, if that follows a cut
        self._kept_scores = np.zeros(0, np.float32)  # with a limit, the latest, from before the open speech on

    @property
    def is_speaking(self) -> bool:
        """Whether enough speech for a segment has been seen, and has not been returned yet."""
        if self._open_frames is None:
            return False
        return self._padding_after_cut is not None or len(self._open_frames) >= self._min_speech_frames

    def _padded(self, frames: range, end_padding: float, duration: float) -> Segment:
        start_padding = self._padding if self._padding_after_cut is None else self._padding_after_cut
        start = max(0.0, frames.start * FRAME_SECONDS - start_padding)
        end = frames.stop * FRAME_SECONDS + end_padding
        return Segment(round(start, 3), min(duration, round(end, 3)))

    def _close(self, duration: float) -> list[Segment]:
        """End the open speech. Return it as a padded segment, unless it is too short."""
        frames = self._open_frames if self.is_speaking else None
        segments = [] if frames is None else [self._padded(frames, self._padding, duration)]
        self._open_frames = self._padding_after_cut = None
        return segments

    def _cut_if_long(self, scores_end: int, duration: float) -> list[Segment]:
        """Return the parts that must be cut off the open speech. The kept scores end before the frame `scores_end`."""
        segments = []
        while self._open_frames is not None and len(self._open_frames) > self._max_frames:
            start, stop = self._open_frames.start, self._open_frames.stop
            first_kept = scores_end - len(self._kept_scores)
            scores = self._kept_scores[start - first_kept : stop - first_kept]
            pause = _best_pause(scores, int(self._max_frames), RELEASE * self._threshold)
            padding = min(self._padding, len(pause) * FRAME_SECONDS / 2)
            segments.append(self._padded(range(start, start + pause.start), padding, duration))
            self._open_frames = range(start + pause.stop, stop)
            self._padding_after_cut = padding
        return segments

    def _earliest_start(self, high_frame: int) -> int:
        """Return the frame at which speech starts, if its first high score is at `high_frame`."""
        return max(self._last_low_end, high_frame - _LOOKBACK_FRAMES)

    def _is_after_long_pause(self, frame: int) -> bool:
        """Return whether there is open speech, and speech that starts at this frame is too late to join it."""
        return self._open_frames is not None and frame - self._open_frames.stop >= self._min_pause_frames

    def _extend(self, start: int, stop: int) -> None:
        """Make the open speech reach up to `stop`. If there is none, it begins at `start`."""
        if self._open_frames is not None:
            start = self._open_frames.start
        self._open_frames = range(start, stop)

    def push(self, scores: np.ndarray, duration: float, is_last: bool) -> list[Segment]:
        """Return the segments that these scores complete. No segment goes past `duration`, the seconds heard so far."""
        grades = np.full(len(scores), _LOW, np.int8)
        grades[scores >= RELEASE * self._threshold] = _MIDDLE
        grades[scores >= self._threshold] = _HIGH
        changes = np.flatnonzero(grades[1:] != grades[:-1]) + 1
        run_bounds = [0, *changes.tolist(), len(grades)] if len(grades) else []

        scores_end = self._frames_seen + len(scores)
        if self._max_frames < math.inf:
            needed = self._frames_seen - self._open_frames.start if self._open_frames else _LOOKBACK_FRAMES
            self._kept_scores = np.append(self._kept_scores[-needed:], scores)

        segments = []
        for first, last in pairwise(run_bounds):  # each run of equal grades
            start = self._frames_seen + first
            stop = self._frames_seen + last
            if grades[first] == _LOW:
                self._is_triggered = False
                self._last_low_end = stop
            elif self._is_triggered:
                self._extend(start, stop)
            elif grades[first] == _HIGH:
                self._is_triggered = True
                start = self._earliest_start(start)
                if self._is_after_long_pause(start):
                    segments += self._close(duration)
                self._extend(start, stop)
            segments += self._cut_if_long(scores_end, duration)
        self._frames_seen = scores_end

        next_possible_start = self._earliest_start(self._frames_seen)
        if is_last or (not self._is_triggered and self._is_after_long_pause(next_possible_start)):
            segments += self._close(duration)
        return segments
