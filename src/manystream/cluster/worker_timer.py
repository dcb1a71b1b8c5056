"""The checkpoint timer of a Spark worker."""

from collections.abc import Iterator
from contextlib import contextmanager

from manystream.runtime.checkpoint_timer import CheckpointTimer


class WorkerTimer(CheckpointTimer):
    """A worker stops when the driver asks it to. A signal must end it at once, so that Spark can start it again."""

    @contextmanager
    def handling_signals(self) -> Iterator[None]:
        yield
