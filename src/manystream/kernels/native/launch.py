"""Compile CPU kernels on first use, and run them at once or record them for replay.

A kernel is a C function of pointers and integers. Its first two parameters, `part` and `parts`, say which share of
the job one call does. The result never depends on how the job is cut.
"""

import ctypes
import threading
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from types import FunctionType
from typing import Any, Concatenate, Generic, ParamSpec

import numpy as np

from manystream.kernels.native.digest import source_digest
from manystream.kernels.native.graph import MAX_ARGUMENTS, Call, active_graph
from manystream.kernels.native.memory import thread_scratch
from manystream.kernels.native.numba_internals import compile_cached
from manystream.kernels.native.signature import Signature
from manystream.runtime import trace
from manystream.runtime.forking import ForkSafeLock
from manystream.runtime.trace import Cost

Arguments = ParamSpec("Arguments")

_compiling = ForkSafeLock(is_inner=True)  # the compiler's own lock is held only inside it


class Kernel(Generic[Arguments]):
    """Decorates a function `(part, parts, ...)`. Callers give the arguments after those two, by position.

    `signature` says how the parameters are annotated.
    """

    def __init__(self, function: Callable[Concatenate[int, int, Arguments], None], in_doubles: bool = False) -> None:
        self._function: Any = function
        self._in_doubles = in_doubles
        self._compiled: Any = None
        # Numba names its cache files after this.
        function.__qualname__ += "_doubles" if in_doubles else f"_{source_digest(function.__module__)}"

    @cached_property
    def name(self) -> str:
        """The name under which a profile shows the kernel, such as "matmul.multiply"."""
        package = self._function.__module__.split(".")[2:3]
        return ".".join([*package, self._function.__name__.lstrip("_")])

    @cached_property
    def _signature(self) -> Signature:
        return Signature(self._function, self._in_doubles)

    def for_dtype_of(self, array: np.ndarray) -> "Kernel[Arguments]":
        """Return this kernel, or for a float64 array, the same source with `Doubles` in place of `Floats`."""
        return self._doubles_version if array.dtype == np.float64 else self

    @cached_property
    def _doubles_version(self) -> "Kernel[Arguments]":
        copy = FunctionType(self._function.__code__, self._function.__globals__)
        copy.__qualname__ = self._function.__qualname__
        copy.__annotations__ = self._function.__annotations__
        return Kernel(copy, in_doubles=True)

    def compiled(self) -> Any:
        """Return Numba's compiled function, which is built or read from the cache on the first call."""
        with _compiling:
            if self._compiled is None:
                self._compiled = compile_cached(self._function, self._signature.numba_types)
        return self._compiled

    @cached_property
    def entry(self) -> Callable[..., None]:
        """The C function. It takes integers, addresses and `bytes` unchecked, and releases the interpreter's lock."""
        word_types = [ctypes.c_void_p] * (2 + self._signature.word_count)
        return ctypes.CFUNCTYPE(None, *word_types)(self.compiled().address)

    def encode(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> list[int]:
        """Return the words that `entry` takes after `part` and `parts`. The caller must keep the arrays alive."""
        encoded = self._signature.encode(arguments, **keywords)
        if encoded.scratch_indices:
            raise TypeError(f"{self.name}: a call through `entry` needs a real array in place of `Scratch`")
        return encoded.words

    def run(self, part: int, parts: int, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
        """Do one part of the job on this thread, at once. A profile does not see the call."""
        encoded = self._signature.encode(arguments, **keywords)
        if encoded.scratch_indices:
            scratch = thread_scratch(encoded.scratch_size)
            self.entry(part, parts, *encoded.with_scratch(scratch))
        else:
            self.entry(part, parts, *encoded.words)

    def __call__(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
        """Do the whole job on this thread, or add the call to the graph that is being recorded."""
        self._launch(1, None, *arguments, **keywords)

    def configured(self, pieces: int = 1, cost: Callable[[], Cost] | None = None) -> Callable[Arguments, None]:
        """Return this kernel with hints for one call.

        A job that can be cut into more `pieces` than there are threads lets a quick thread help a slow one. Only a
        profile calls `cost`, after the kernel has run. Without it, a profile counts one pass over every array.
        """
        return partial(self._launch, pieces, cost)

    def _launch(self, pieces: int, cost: Callable[[], Cost] | None, *arguments: Any) -> None:
        graph = active_graph()
        if graph is not None:
            graph.calls.append(self._recorded(arguments, pieces, cost or partial(self._one_pass, arguments)))
        elif trace.timing:
            self._run_timed(trace.timing, arguments, cost or partial(self._one_pass, arguments))
        else:
            self.run(0, 1, *arguments)  # type: ignore[call-arg]

    def _one_pass(self, arguments: Sequence[Any]) -> Cost:
        return Cost(sum(getattr(argument, "nbytes", 0) for argument in self._signature.flatten(arguments)))

    def _recorded(self, arguments: Sequence[Any], pieces: int, cost: Callable[[], Cost]) -> Call:
        if self._signature.word_count > MAX_ARGUMENTS:
            raise TypeError(
                f"{self.name} takes {self._signature.word_count} arguments, counting each field of a record, and a "
                f"recorded call holds at most {MAX_ARGUMENTS}; pass fewer, or put its integers in one array"
            )
        encoded = self._signature.encode(arguments)
        return Call(self.name, self.compiled().address, arguments, encoded, pieces, cost)

    def _run_timed(self, recording: trace.Recording, arguments: Sequence[Any], cost: Callable[[], Cost]) -> None:
        self.compiled()
        start = time.perf_counter()
        self.run(0, 1, *arguments)  # type: ignore[call-arg]
        end = time.perf_counter()
        recording.add_kernel_calls(self.name, 1, end - start, count_cost(cost))
        recording.add_span(f"thread {threading.get_ident()}", self.name, start, end)


def count_cost(cost: Callable[[], Cost]) -> Cost:
    """Call `cost`. A profile that finds this function on the stack knows that the time is its own overhead."""
    return cost()
