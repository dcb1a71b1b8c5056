"""Replay a tape on a team of threads."""

import ctypes
import sys
import threading
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from manystream.kernels.native import isa
from manystream.kernels.native.launch import MAX_ARGUMENTS, Kernel, Tape
from manystream.kernels.native.vector import Words, emit_call, inlined, shifted

_WORD = ir.IntType(64)
_SPINS_BEFORE_YIELD = 2000
_ABORTED = 8  # the abort flag's place among the counters, a cache line away from the barrier's


@intrinsic
def _call(typing: Any, row: Any, worker: Any, workers: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        # The caller owns the stack in every 64-bit C convention, so a kernel ignores surplus arguments.
        words = [builder.load(builder.gep(values[0], [_WORD(i)])) for i in range(MAX_ARGUMENTS + 1)]
        kind = ir.FunctionType(ir.VoidType(), [_WORD] * (MAX_ARGUMENTS + 2))
        builder.call(builder.inttoptr(words[0], kind.as_pointer()), [*values[1:], *words[1:]])

    return types.void(row, types.int64, types.int64), lower


@intrinsic
def _call_without_arguments(typing: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.call(builder.inttoptr(values[0], ir.FunctionType(ir.VoidType(), []).as_pointer()), [])

    return types.void(types.int64), lower


@intrinsic
def _arrive(typing: Any, counter: Any) -> Any:
    return types.int64(counter), lambda c, builder, s, v: builder.atomic_rmw("add", v[0], _WORD(1), "acq_rel")


@intrinsic
def _poll(typing: Any, counter: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if "sse2" in isa.FEATURES:
            emit_call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        return builder.load_atomic(values[0], "acquire", 8)

    return types.int64(counter), lower


@inlined
def _wait(counters: Words, arrivals: int, give_way: int) -> bool:
    """Spin until `arrivals` threads have arrived in all. False if the run was aborted."""
    _arrive(counters)
    spins = 0
    while _poll(counters) < arrivals:
        spins += 1
        if spins > _SPINS_BEFORE_YIELD:  # the thread we wait for may need this core
            if _poll(shifted(counters, _ABORTED)):
                return False
            _call_without_arguments(give_way)
    return True


@Kernel
def _replay(worker: int, workers: int, rows: Words, calls: int, repeats: int, counters: Words, give_way: int) -> None:
    arrivals = 0
    for _ in range(repeats):
        for call in range(calls):
            _call(shifted(rows, call * (MAX_ARGUMENTS + 1)), worker, workers)
            arrivals += workers
            if workers > 1 and not _wait(counters, arrivals, give_way):
                return


def _yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Team:
    """Threads that replay one tape. They exist only during `replay`, so the process stays safe to fork."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._rows = np.array(tape.rows, np.int64)
        self._give_way = _yield_address()
        _replay.compiled()

    def replay(self, repeats: int) -> None:
        workers = self._tape.workers
        counters = np.zeros(2 * _ABORTED, np.int64)
        arguments = (workers, self._rows, len(self._rows), repeats, counters, self._give_way)
        helpers = []
        try:
            for worker in range(1, workers):
                helper = threading.Thread(target=_replay.run, args=(worker, *arguments))
                helper.start()
                helpers.append(helper)
            _replay.run(0, *arguments)
        except BaseException:  # Ctrl-C before this thread joined in would leave the others waiting for ever
            counters[_ABORTED] = 1
            raise
        finally:
            for helper in helpers:
                helper.join()
