"""Compile CPU kernels on first use, and run them at once or record them for replay.

A kernel is a C function of pointers and integers. Its first two arguments, `part` and `parts`, say which
share of the job one call does; the result never depends on how the job is cut. A `Tape` is the CPU's
counterpart of a CUDA graph: a list of such calls that a team of threads replays with a barrier after each,
never touching Python or its lock.
"""

import ctypes
import inspect
import math
import threading
import time
import typing
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from manystream.kernels.native.compiling import c_function
from manystream.kernels.native.digest import source_digest
from manystream.runtime import trace
from manystream.runtime.forking import ForkSafeLock
from manystream.runtime.settings import setting
from manystream.runtime.trace import Cost

MAX_ARGUMENTS = 20
MOST_PARTS_EACH = 8
_CACHE_LINE = 64
_compiling = ForkSafeLock(is_inner=True)  # the compiler's own lock is held only inside it
_recording: ContextVar["Tape | None"] = ContextVar("recording", default=None)


class _Arena(threading.local):
    """NumPy asks for huge pages from 4 MB up. Mid-sized arrays are cut from such blocks, which spares the TLB."""

    SMALLEST, LARGEST, BLOCK = 1 << 15, 1 << 22, 1 << 23
    MOST_KEPT = 1 << 22  # floats
    free = kept = np.empty(0, np.uint8)

    def scratch(self, size: int) -> np.ndarray:
        """The same room from call to call, because fresh pages cost more than a short kernel."""
        if size > self.MOST_KEPT:
            return empty(size)
        if size > len(self.kept):
            self.kept = empty(size + size // 8)
        return self.kept

    def take(self, size: int) -> np.ndarray:
        if not self.SMALLEST <= size < self.LARGEST:
            return np.empty(size, np.uint8)
        if len(self.free) < size:
            self.free = np.empty(self.BLOCK, np.uint8)
        taken, self.free = self.free[:size], self.free[size:]
        return taken


_arena = _Arena()


def _bytes(shape: int | tuple[int, ...], dtype: Any) -> int:
    return int(math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize


def _aligned(raw: np.ndarray, size: int) -> np.ndarray:
    return raw[-raw.ctypes.data % _CACHE_LINE :][:size]


def empty(shape: int | tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = _bytes(shape, dtype)
    return _aligned(_arena.take(size + _CACHE_LINE), size).view(dtype).reshape(shape)


def zeros(shape: int | tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """As `empty`. The system supplies a large array's zeros when each page is first used."""
    size = _bytes(shape, dtype)
    return _aligned(np.zeros(size + _CACHE_LINE, np.uint8), size).view(dtype).reshape(shape)


def numbers(*values: float) -> np.ndarray:
    """Kernels take no floats by value."""
    return np.array(values, np.float32)


class Scratch(NamedTuple):
    """An argument that stands for room for `size` floats, which is the thread's own and lasts for one call."""

    size: int


class Call(NamedTuple):
    kernel: "Kernel"
    arguments: tuple[Any, ...]
    pieces: int
    costing: Callable[[], Cost] | None

    def cost(self) -> Cost:
        """Unless the caller knows better, every array is passed over once."""
        return self.costing() if self.costing else Cost(sum(getattr(own, "nbytes", 0) for own in self.arguments))


class Kernel:
    """Decorates a function whose arguments are annotated `Floats`, `Ints` or `int`."""

    def __init__(self, function: Callable[..., None]) -> None:
        hints = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
        self._dtypes = [None if hint is int else np.dtype(typing.get_args(hint)[1]) for hint in hints]
        self._function = function
        self._compiled: Any = None
        function.__qualname__ += "_" + source_digest(function.__module__)

    @property
    def name(self) -> str:
        return f"{self._function.__module__.split('.')[2]}.{self._function.__name__.lstrip('_')}"

    def suiting(self, array: np.ndarray) -> "Kernel":
        """For a float64 array, the same source with `Doubles` in place of `Floats`."""
        return self._in_doubles if array.dtype == np.float64 else self

    @cached_property
    def _in_doubles(self) -> "Kernel":
        twin, own = object.__new__(Kernel), self._function
        twin._compiled = None
        twin._dtypes = [np.dtype(np.float64) if dtype == np.float32 else dtype for dtype in self._dtypes]
        twin._function = FunctionType(own.__code__, own.__globals__)
        twin._function.__qualname__ = f"{own.__qualname__}_doubles"
        return twin

    def compiled(self) -> Any:
        with _compiling:
            if self._compiled is None:
                kinds = [types.int64 if d is None else types.CPointer(numba.from_dtype(d)) for d in self._dtypes]
                self._compiled = c_function(self._function, kinds)
        return self._compiled

    @cached_property
    def entry(self) -> Callable[..., None]:
        """The C function. It takes integers, addresses and `bytes` unchecked, and releases the interpreter's lock."""
        return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(self._dtypes))(self.compiled().address)

    def words(self, arguments: tuple[Any, ...], scratch: np.ndarray) -> list[int]:
        """The arguments after `part` and `parts`, as machine words. None is a null pointer."""
        words = []
        for argument, dtype in zip(arguments, self._dtypes[2:], strict=True):
            if isinstance(argument, Scratch):
                words.append(scratch.ctypes.data)
            elif dtype is None or argument is None:
                words.append(int(argument or 0))
            elif argument.dtype == dtype and argument.flags.c_contiguous:
                words.append(argument.ctypes.data)
            else:
                raise TypeError(f"{self._function.__name__} takes contiguous {dtype} arrays")
        return words

    def run(self, part: int, parts: int, *arguments: Any) -> None:
        """Do one part on this thread, unseen by a profile."""
        scratch = _arena.scratch(_scratch_size(arguments))
        self.entry(part, parts, *self.words(arguments, scratch))

    def __call__(self, *arguments: Any, pieces: int = 1, cost: Callable[[], Cost] | None = None) -> None:
        """A job that can be cut into more `pieces` than threads, at no cost, lets a quick thread help a slow one.

        `cost` is called only by a profile, after the kernel has run.
        """
        if (tape := _recording.get()) is not None:
            tape.calls.append(Call(self, arguments, pieces, cost))
        elif trace.timing:
            self.compiled()
            start = time.perf_counter()
            self.run(0, 1, *arguments)
            end = time.perf_counter()
            trace.timing.kernel(self.name, 1, end - start, Call(self, arguments, pieces, cost).cost())
            trace.timing.span(f"thread {threading.get_ident()}", self.name, start, end)
        else:
            self.run(0, 1, *arguments)


def _scratch_size(arguments: Iterable[Any]) -> int:
    return max((argument.size for argument in arguments if isinstance(argument, Scratch)), default=0)


class Tape:
    """Recorded kernel calls. Keeps their arrays alive."""

    def __init__(self) -> None:
        self.calls: list[Call] = []

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _recording.set(self)
        try:
            yield
        finally:
            _recording.reset(token)

    def for_thread(self, threads: int) -> tuple[np.ndarray, np.ndarray]:
        """A row for each call (parts for each thread, address, arguments), and the scratch room that they use."""
        scratch = empty(_scratch_size(argument for call in self.calls for argument in call.arguments))
        rows = np.zeros((len(self.calls), 2 + MAX_ARGUMENTS), np.int64)
        for row, (kernel, arguments, pieces, _) in zip(rows, self.calls, strict=True):
            each = 1 if threads == 1 else min(setting("team.parts"), max(1, pieces // threads))
            row[: 2 + len(arguments)] = each, kernel.compiled().address, *kernel.words(arguments, scratch)
        return rows, scratch
