"""Record kernel calls for replay. A `CallGraph` is the CPU's counterpart of a CUDA graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from manystream.kernels.native.memory import empty
from manystream.runtime.settings import setting
from manystream.runtime.trace import Cost

MAX_ARGUMENTS = 32  # of a recorded call, after `part` and `parts`. Each field of a record counts as one
CALL_WORDS = 2 + MAX_ARGUMENTS  # in a row of `CallGraph.table`

_active: ContextVar["CallGraph | None"] = ContextVar("active call graph", default=None)


class Encoded(NamedTuple):
    """A call's arguments as machine words. The words that stand for scratch are filled in by each thread."""

    words: list[int]
    scratch_indices: list[int]  # among the words
    scratch_size: int  # floats

    def with_scratch(self, scratch: np.ndarray) -> list[int]:
        """Return all the words, for a thread whose scratch buffer this is."""
        words = self.words.copy()
        for index in self.scratch_indices:
            words[index] = scratch.ctypes.data
        return words


class Call(NamedTuple):
    """One recorded call of a kernel."""

    name: str
    kernel: Any  # the `Kernel`, which is compiled only when the graph is about to be replayed
    arguments: Sequence[Any]  # kept so that the arrays stay alive
    encoded: Encoded
    pieces: int  # into which the job can be cut at no cost
    cost: Callable[[], Cost]


class CallGraph:
    """A list of kernel calls, which a `Team` replays in order."""

    def __init__(self, calls: Sequence[Call] = ()) -> None:
        self.calls = list(calls)

    @contextmanager
    def recording(self) -> Iterator["CallGraph"]:
        """Within this context, the kernels that this thread calls are added to the graph, and do not run."""
        token = _active.set(self)
        try:
            yield self
        finally:
            _active.reset(token)

    def table(self, threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the calls as one of `threads` threads replays them, and the scratch buffer that they point to.

        The table has a row for each call: the number of parts for each thread, the address, and the arguments.
        """
        scratch = empty(max((call.encoded.scratch_size for call in self.calls), default=0))
        most_parts = 1 if threads == 1 else setting("team.parts")
        table = np.zeros((len(self.calls), CALL_WORDS), np.int64)
        for row, call in zip(table, self.calls, strict=True):
            parts_per_thread = min(most_parts, max(1, call.pieces // threads))
            words = parts_per_thread, call.kernel.address, *call.encoded.with_scratch(scratch)
            row[: len(words)] = words
        return table, scratch


def active_graph() -> CallGraph | None:
    """Return the graph that this thread is recording, if there is one."""
    return _active.get()
