"""Compile CPU kernels on first use, and run them at once or record them for replay.

A kernel is a C function of pointers and integers. Its first two parameters, `part` and `parts`, say which share of
the job one call does. The result never depends on how the job is cut.
"""

import ctypes
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from types import ModuleType
from typing import Any, Concatenate, Generic, ParamSpec

import numpy as np

from manystream.kernels.native import building, compiler
from manystream.kernels.native.digest import source_digest
from manystream.kernels.native.graph import MAX_ARGUMENTS, Call, active_graph
from manystream.kernels.native.machine_code import Linker, MachineCode
from manystream.kernels.native.memory import thread_scratch
from manystream.kernels.native.signature import Signature
from manystream.runtime import trace
from manystream.runtime.forking import ForkSafeLock
from manystream.runtime.trace import Cost

Arguments = ParamSpec("Arguments")

_compiling = ForkSafeLock(is_inner=True)  # the compiler's own lock is held only inside it
# In Numba's calling convention, the first two arguments are where a function puts its result and its exception.
_unused_result = ctypes.c_void_p()
_unused_exception = ctypes.c_void_p()


class Kernel(Generic[Arguments]):
    """Decorates a function `(part, parts, ...)`. Callers give the arguments after those two, by position.

    `signature` says how the parameters are annotated.
    """

    def __init__(self, function: Callable[Concatenate[int, int, Arguments], None], in_doubles: bool = False) -> None:
        self._function: Any = function
        self._in_doubles = in_doubles
        self._address = 0
        self.identity: building.Identity | None = None
        module = function.__module__
        if module.startswith("manystream."):
            self.identity = building.Identity(module, function.__qualname__, in_doubles, source_digest(module))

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
        return self.doubles_version if array.dtype == np.float64 else self

    @cached_property
    def doubles_version(self) -> "Kernel[Arguments]":
        """The same source, with `Doubles` in place of `Floats`. Its module must list the kernel in `IN_DOUBLES_TOO`."""
        if self not in vars(sys.modules[self._function.__module__]).get("IN_DOUBLES_TOO", ()):
            raise TypeError(f"{self.name}: list it in its module's IN_DOUBLES_TOO, so that `doctor --compile` finds it")
        return Kernel(self._function, in_doubles=True)

    def compile(self) -> MachineCode:
        """Compile the kernel in this process, whatever the cache holds."""
        return compiler.compile_function(self._function, self._signature.numba_types()).machine_code()

    def assembly(self) -> str:
        """Compile the kernel, and return a listing of its instructions."""
        return compiler.compile_function(self._function, self._signature.numba_types()).assembly()

    @property
    def is_loaded(self) -> bool:
        """Whether the kernel's code is in this process."""
        return self._address != 0

    @property
    def address(self) -> int:
        """The address of the machine code, which is compiled or read from the cache on first use."""
        if not self._address:
            with _compiling:
                self._address = self._address or _link(building.machine_code_of(self))
        return self._address

    @cached_property
    def entry(self) -> Callable[..., None]:
        """The C function. It takes integers, addresses and `bytes` unchecked, and releases the interpreter's lock."""
        word_types = [ctypes.c_void_p] * (4 + self._signature.word_count)
        function = ctypes.CFUNCTYPE(None, *word_types)(self.address)
        return partial(function, ctypes.addressof(_unused_result), ctypes.addressof(_unused_exception))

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
        return Call(self.name, self, arguments, encoded, pieces, cost)

    def _run_timed(self, recording: trace.Recording, arguments: Sequence[Any], cost: Callable[[], Cost]) -> None:
        _ = self.address  # so that compiling is not timed
        start = time.perf_counter()
        self.run(0, 1, *arguments)  # type: ignore[call-arg]
        end = time.perf_counter()
        recording.add_kernel_calls(self.name, 1, end - start, count_cost(cost))
        recording.add_span(f"thread {threading.get_ident()}", self.name, start, end)


def _link(code: MachineCode) -> int:
    linker = Linker(code)
    # On Windows, LLVM also calls functions of Numba's that the code does not list.
    if sys.platform == "win32" or not linker.has_all_imports:
        compiler.internals.install_symbols()
    return linker.link()


def kernels_of(module: ModuleType) -> list[Kernel]:
    """Return all the kernels that a module holds."""
    kernels = [value for value in vars(module).values() if isinstance(value, Kernel)]
    return kernels + [kernel.doubles_version for kernel in vars(module).get("IN_DOUBLES_TOO", ())]


def compile_ahead(kernels: Iterable[Kernel], cores: int) -> None:
    """Say that these kernels will be needed, so that those that are not cached are compiled on so many cores."""
    building.compile_ahead((kernel for kernel in kernels if not kernel.is_loaded), cores)


def count_cost(cost: Callable[[], Cost]) -> Cost:
    """Call `cost`. A profile that finds this function on the stack knows that the time is its own overhead."""
    return cost()
