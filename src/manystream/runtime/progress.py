"""Progress on standard error: a bar on a terminal, plain lines otherwise."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BETWEEN_LINES = 15
_NOTICEABLE_SECONDS = 3
_BAR_WIDTH = 20  # characters


def format_duration(seconds: float) -> str:
    """Return a duration as H:MM:SS."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}"


class Progress:
    """Reports on long work, unless it is not `enabled`. Use it as a context manager, which removes the bar."""

    def __init__(self, enabled: bool) -> None:
        self.is_enabled = enabled
        self._bar: rich.progress.Progress | None = None
        self._last_line_time = time.monotonic()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def say(self, message: str) -> None:
        """Print a line, above the bar if there is one."""
        self._last_line_time = time.monotonic()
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
        """Show that `fraction` of the work is done. Without a terminal, a line is printed only now and then."""
        if self.is_enabled and sys.stderr.isatty():
            if self._bar is None:
                self._bar = _start_bar()
            self._bar.update(self._bar.task_ids[0], completed=fraction, description=status)
        elif time.monotonic() - self._last_line_time > _SECONDS_BETWEEN_LINES:
            self.say(f"{fraction:4.0%}  {status}")


def _start_bar() -> "rich.progress.Progress":
    from rich import console, progress

    bar = progress.Progress(
        progress.BarColumn(_BAR_WIDTH),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.description}"),
        console=console.Console(stderr=True),
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
    )
    bar.add_task("", total=1)
    bar.start()
    return bar
