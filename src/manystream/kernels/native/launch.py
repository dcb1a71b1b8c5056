"""Compile CPU kernels on first use, and run them at once or record them for replay.

A kernel is a C function of pointers and integers. Its first two arguments, `worker` and `workers`, say
which share of the job one thread takes. A `Tape` is the CPU's counterpart of a CUDA graph: a list of such
calls that a team of threads replays with a barrier after each, never touching Python or its lock.
"""

import ctypes
import hashlib
import inspect
import threading
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types

from manystream.kernels.native import isa

MAX_ARGUMENTS = 20
_CACHE_LINE = 64
_compiling = threading.Lock()
_recording: ContextVar["Tape | None"] = ContextVar("recording", default=None)


def empty(shape: int | tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


@cache
def _shared_source_digest() -> str:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join([*sources, bytes(isa.WIDE_TILES)])).hexdigest()[:8]


class Kernel:
    """Decorates a function whose arguments are annotated `Floats`, `Ints` or `int`."""

    def __init__(self, function: Callable[..., None]) -> None:
        hints = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
        self._dtypes = [None if hint is int else np.dtype(typing.get_args(hint)[1]) for hint in hints]
        self._function = function
        self._compiled: Any = None
        # Numba's cache notices edits to the kernel's own file only. Helpers from other files live in this
        # folder, so its digest goes into the name under which the kernel is cached.
        function.__qualname__ += "_" + _shared_source_digest()

    def compiled(self) -> Any:
        with _compiling:
            if self._compiled is None:
                kinds = [types.int64 if d is None else types.CPointer(numba.from_dtype(d)) for d in self._dtypes]
                signature, options = types.void(*kinds), {"error_model": "numpy", "_nrt": False}
                try:
                    self._compiled = numba.cfunc(signature, cache=True, **options)(self._function)
                except (RuntimeError, OSError):  # no cache folder is writable, or its disk is full
                    self._compiled = numba.cfunc(signature, **options)(self._function)
        return self._compiled

    def words(self, arguments: tuple[Any, ...]) -> list[int]:
        """The arguments after `worker` and `workers`, as machine words. None is a null pointer."""
        words = []
        for argument, dtype in zip(arguments, self._dtypes[2:], strict=True):
            if dtype is None or argument is None:
                words.append(int(argument or 0))
            elif argument.dtype == dtype and argument.flags.c_contiguous:
                words.append(argument.ctypes.data)
            else:
                raise TypeError(f"{self._function.__name__} takes contiguous {dtype} arrays")
        return words

    def run(self, worker: int, workers: int, *arguments: Any) -> None:
        """Do one worker's share on this thread, with the interpreter's lock released."""
        prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(self._dtypes))
        prototype(self.compiled().address)(worker, workers, *self.words(arguments))

    def __call__(self, *arguments: Any) -> None:
        tape = _recording.get()
        if tape is None:
            self.run(0, 1, *arguments)
        else:
            tape.append(self, arguments)


class Tape:
    """Recorded kernel calls: a row of address and arguments for each. Keeps their arrays alive."""

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self.rows: list[list[int]] = []
        self.scratch = empty(0)
        self._arguments: list[tuple[Any, ...]] = []

    def append(self, kernel: Kernel, arguments: tuple[Any, ...]) -> None:
        words = kernel.words(arguments)
        self.rows.append([kernel.compiled().address, *words, *[0] * (MAX_ARGUMENTS - len(words))])
        self._arguments.append(arguments)

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _recording.set(self)
        try:
            yield
        finally:
            _recording.reset(token)


def scratch(size: int) -> tuple[np.ndarray, int]:
    """Room for `size` floats per worker that lasts for one call, and the distance between workers' parts."""
    tape = _recording.get()
    if tape is None:
        return empty(size), size
    if len(tape.scratch) < size * tape.workers:
        tape.scratch = empty(-(-size // 1024) * 1024 * tape.workers)
    return tape.scratch, len(tape.scratch) // tape.workers
