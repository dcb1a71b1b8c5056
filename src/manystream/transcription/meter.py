"""Show progress through some recordings."""

import time

from manystream.runtime.progress import Progress, format_duration
from manystream.transcription.windows import Window


class Meter:
    """Reports the position among the recordings, and the speed as a multiple of real time."""

    def __init__(self, progress: Progress, recording_count: int) -> None:
        self._progress = progress
        self._recording_count = recording_count
        self._recording_number = 0
        self._recording_seconds: float | None = None
        self._audio_seconds_done = 0.0
        self._start_time = time.monotonic()

    def begin_recording(self, seconds: float | None) -> None:
        """Move on to the next recording, whose length may be unknown."""
        self._recording_number += 1
        self._recording_seconds = seconds

    def finish_window(self, window: Window) -> None:
        self._audio_seconds_done += window.end - window.start
        share_of_recording = min(1, window.end / self._recording_seconds) if self._recording_seconds else 0
        speed = self._audio_seconds_done / max(time.monotonic() - self._start_time, 1e-3)
        position = f"recording {self._recording_number} of {self._recording_count} at {format_duration(window.end)}"
        share_done = (self._recording_number - 1 + share_of_recording) / self._recording_count
        self._progress.update(share_done, f"{position}, {speed:.0f}x real time")
