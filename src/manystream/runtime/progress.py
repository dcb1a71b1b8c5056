"""Progress on standard error: a bar on a terminal, plain lines otherwise."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SECONDS_BETWEEN_LINES = 15
_NOTICEABLE_SECONDS = 3


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


class Progress:
    """A context manager. When not `enabled` it prints nothing."""

    def __init__(self, enabled: bool) -> None:
        self.is_enabled = enabled
        self._bar: Any = None
        self._last_line = time.monotonic()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def say(self, message: str) -> None:
        self._last_line = time.monotonic()
        if self._bar is not None:
            self._bar.console.out(message, highlight=False)
        elif self.is_enabled:
            print(message, file=sys.stderr, flush=True)

    @contextmanager
    def explaining_delay(self, message: str) -> Iterator[None]:
        """Say `message` only if the work inside keeps the user waiting."""
        timer = threading.Timer(_NOTICEABLE_SECONDS, self.say, [message])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def update(self, fraction: float, status: str) -> None:
        if self.is_enabled and sys.stderr.isatty():
            self._bar = self._bar or _start_bar()
            self._bar.update(self._bar.task_ids[0], completed=fraction, description=status)
        elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self.say(f"{fraction:4.0%}  {status}")


def _start_bar() -> Any:
    from rich import console, progress

    columns = progress.BarColumn(20), progress.TaskProgressColumn(), progress.TextColumn("{task.description}")
    bar = progress.Progress(
        *columns,
        console=console.Console(stderr=True),
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
    )
    bar.add_task("", total=1)
    bar.start()
    return bar
