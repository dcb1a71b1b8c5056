"""When a trainer saves a checkpoint: at intervals, and before it stops on Ctrl-C or SIGTERM."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from manystream.runtime.checkpoints import HOW_TO_CONTINUE
from manystream.runtime.signals import Interrupted, deferred_signals

_WORK_PER_SAVE = 20  # by default, training goes on for this many times as long as a save takes


class CheckpointTimer:
    """Calls a trainer's `save` when a checkpoint is due, and ends training after a signal.

    Checkpoints are `every` seconds apart, if the user gave that. Otherwise they are `default_seconds` apart, or
    further if saving is slow. With None for `path`, nothing is saved, and a signal still waits for the step to end.
    """

    def __init__(self, path: Path | None, every: float | None, default_seconds: float) -> None:
        self.path = path
        self.save_seconds = 0.0  # that the last save took. A trainer may set a guess before the first
        self._every = every
        self._default_seconds = default_seconds
        self._saved_at = time.monotonic()
        self._signals: list[int] = []

    @contextmanager
    def handling_signals(self) -> Iterator[None]:
        """Within this context, a signal waits for the next `after_step`. A second signal interrupts at once."""
        with deferred_signals() as signals:
            self._signals = signals
            yield

    def request_stop(self) -> None:
        """Act as if SIGTERM had arrived."""
        self._signals.append(signal.SIGTERM)

    @property
    def is_stopping(self) -> bool:
        return bool(self._signals)

    def restart(self) -> None:
        """Count the time to the next checkpoint from now."""
        self._saved_at = time.monotonic()

    def is_due(self) -> bool:
        """Return whether the interval since the last checkpoint has passed."""
        interval = self._every
        if interval is None:
            interval = max(self._default_seconds, _WORK_PER_SAVE * self.save_seconds)
        return time.monotonic() - self._saved_at >= interval

    def after_step(self, save: Callable[[Path], None], is_due: bool | None = None) -> None:
        """Call `save` if a checkpoint is due or a signal has come. After a signal, raise `Interrupted`.

        `is_due`, if given, takes the place of the clock.
        """
        if is_due is None:
            is_due = self.is_due()
        if not (is_due or self.is_stopping):
            return
        if self.path is not None:
            started = time.monotonic()
            save(self.path)
            self.restart()
            self.save_seconds = self._saved_at - started
        if self.is_stopping:
            message = "stopped" if self.path is None else f"stopped; saved {self.path}; {HOW_TO_CONTINUE}"
            raise Interrupted(message, self._signals[0])
