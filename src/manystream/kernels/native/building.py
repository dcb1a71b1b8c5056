"""Get a kernel's machine code from the cache, or compile it. Helper processes compile kernels on the other cores.

A helper reads the identities of kernels from its standard input, and answers with their code.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple, Protocol

from manystream.kernels.native.machine_code import MachineCode, read_cached, write_cached

_MOST_HELPERS = 7  # each takes about 200 MB, and a second to start
_MIN_KERNELS_PER_HELPER = 3
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000  # the compiler makes millions of objects


class Identity(NamedTuple):
    """What tells one kernel of the package from every other, in any process."""

    module: str
    function: str
    in_doubles: bool
    digest: str  # of its sources and of the processor's features

    @property
    def file_name(self) -> str:
        """The kernel's name in the cache."""
        variant = "-doubles" if self.in_doubles else ""
        return f"{self.module}.{self.function}{variant}-{self.digest}.kernel"


class Buildable(Protocol):
    """What this module needs of a kernel."""

    identity: Identity | None  # None for a kernel from outside the package, which is never cached

    def compile(self) -> MachineCode:
        """Compile the kernel in this process."""


class _Backlog:
    """The kernels that wait to be compiled, and the helpers that take them in order."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: dict[Identity, Buildable] = {}
        self._with_helpers: set[Identity] = set()
        self._finished: dict[Identity, MachineCode] = {}  # held here too, in case no cache can be written
        self._helper_count = 0

    def add(self, kernels: dict[Identity, Buildable], cores: int) -> None:
        """Queue those of the kernels that are not under way, and start as many helpers as they are worth."""
        with self._changed:
            for identity, kernel in kernels.items():
                if identity not in self._with_helpers and identity not in self._finished:
                    self._waiting[identity] = kernel
            wanted = min(_MOST_HELPERS, cores - 1, len(self._waiting) // _MIN_KERNELS_PER_HELPER)
            has_python = sys.executable and not getattr(sys, "frozen", False)
            while has_python and self._helper_count < wanted:
                threading.Thread(target=self._drive_helper, daemon=True).start()
                self._helper_count += 1

    def _take_for_helper(self) -> Identity | None:
        with self._changed:
            identity = next(iter(self._waiting), None)
            if identity:
                del self._waiting[identity]
                self._with_helpers.add(identity)
            return identity

    def _finish(self, identity: Identity, code: MachineCode | None) -> None:
        if code:
            write_cached(identity.file_name, code)
        with self._changed:
            if code:
                self._finished[identity] = code
            self._with_helpers.discard(identity)
            self._changed.notify_all()

    def _feed(self, ask: Callable[[Identity], MachineCode]) -> None:
        while identity := self._take_for_helper():
            code = None
            try:
                code = ask(identity)
            finally:
                self._finish(identity, code)

    def _drive_helper(self) -> None:
        """Feed one helper until nothing waits. If it fails, its kernel is compiled here, where the error can show."""
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, "-P", "-c", f"import {__name__} as building; building.serve()"]
        pipe = subprocess.PIPE
        with (
            suppress(OSError, EOFError, pickle.UnpicklingError),
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment) as helper,
        ):
            requests, answers = helper.stdin, helper.stdout
            assert requests
            assert answers

            def ask(identity: Identity) -> MachineCode:
                requests.write(pickle.dumps(identity))
                requests.flush()
                return pickle.load(answers)

            pickle.load(answers)  # it has started; until then, this process is the quicker to compile anything
            self._feed(ask)
        with self._changed:
            self._helper_count -= 1

    def _take_own(self, identity: Identity, kernel: Buildable) -> tuple[Identity, Buildable] | None:
        """Return what to compile here next on the way to this kernel, or None once it is finished."""
        with self._changed:
            self._changed.wait_for(lambda: identity not in self._with_helpers or self._waiting)
            if identity in self._finished:
                return None
            if identity in self._with_helpers:
                return self._waiting.popitem()
            self._waiting.pop(identity, None)
            return identity, kernel

    def code_of(self, identity: Identity, kernel: Buildable) -> MachineCode:
        """Return a kernel's code. While a helper is busy with it, compile others."""
        while next_up := self._take_own(identity, kernel):
            next_identity, next_kernel = next_up
            self._finish(next_identity, next_kernel.compile())
        return self._finished[identity]


_backlogs: dict[int, _Backlog] = {}  # by process, since a forked child has none of its parent's helpers


def _backlog() -> _Backlog:
    return _backlogs.setdefault(os.getpid(), _Backlog())


def compile_ahead(kernels: Iterable[Buildable], cores: int) -> None:
    """Start to compile those of the kernels that are not cached, on other cores. The slowest should come first."""
    identified = {kernel.identity: kernel for kernel in kernels if kernel.identity}
    missing = {identity: kernel for identity, kernel in identified.items() if not read_cached(identity.file_name)}
    if missing:
        _backlog().add(missing, cores)


def machine_code_of(kernel: Buildable) -> MachineCode:
    """Return a kernel's code, from the cache if it is there."""
    if kernel.identity is None:
        return kernel.compile()
    return read_cached(kernel.identity.file_name) or _backlog().code_of(kernel.identity, kernel)


def serve() -> None:
    """Be a helper, until standard input ends."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that nothing else is taken for an answer

    def answer(value: object) -> None:
        answers.write(pickle.dumps(value))
        answers.flush()

    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    import_module("manystream.kernels.native.numba_internals").install_symbols()
    answer("ready")
    with suppress(EOFError):
        while identity := pickle.load(sys.stdin.buffer):
            kernel = getattr(import_module(identity.module), identity.function)
            if identity.in_doubles:
                kernel = kernel.doubles_version
            if kernel.identity != identity:  # this process sees other sources or settings
                break
            answer(kernel.compile())
    os._exit(0)  # an orderly exit would spend time on freeing Numba's objects
