"""Show progress through some recordings."""

import time

from manystream.runtime.progress import Progress, format_duration
from manystream.transcription.windows import Window


class Meter:
    def __init__(self, progress: Progress, count: int) -> None:
        self._progress, self._count, self._begun, self._started = progress, count, 0, time.monotonic()
        self._seconds: float | None = None
        self._heard = 0.0

    def begin(self, seconds: float | None) -> None:
        self._begun, self._seconds = self._begun + 1, seconds

    def show(self, window: Window) -> None:
        self._heard += window.end - window.start
        within = min(1, window.end / self._seconds) if self._seconds else 0
        speed = self._heard / max(time.monotonic() - self._started, 1e-3)
        status = f"recording {self._begun} of {self._count} at {format_duration(window.end)}, {speed:.0f}x real time"
        self._progress.update((self._begun - 1 + within) / self._count, status)
