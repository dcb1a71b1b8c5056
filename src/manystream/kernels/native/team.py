"""Replay a call graph on a team of threads, which never return to Python.

A call is cut into parts, and is over when all of them are done, by whichever thread. Nobody waits for a thread that
holds no part, so one that starts late, or loses its core to another program, only leaves its parts to the others.
"""

import _thread
import ctypes
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir

from manystream.kernels import Int64s
from manystream.kernels.native import isa
from manystream.kernels.native.compiler import inlined, internals, intrinsic, types
from manystream.kernels.native.graph import CALL_WORDS, MAX_ARGUMENTS, CallGraph
from manystream.kernels.native.launch import Kernel, compile_ahead, count_cost
from manystream.kernels.native.memory import zeros
from manystream.kernels.native.vector import address_of, emit_call, pointer_to
from manystream.runtime import trace

MOST_PARTS_PER_THREAD = 8  # their claims fill one cache line

_INT64 = ir.IntType(64)
_SPINS_BEFORE_STEALING = 100  # a call of one part for each thread
_SPINS_BEFORE_YIELD = 2000
_PROFILE_SAMPLES = 8

# The threads share some counters. The first cache line has the number of parts that are done. From `_CLAIMS` on, a line
# for each thread holds the last turn at which each of its parts was taken.
_CLAIMS = 8

# A profile keeps these counts of ticks for each call.
_TOTAL, _LAST_START, _LAST_END = range(3)
_CLOCK_WORDS = 3
_SPARE_CLOCKS = 3  # keep two threads' clocks off one cache line


@intrinsic
def _call_kernel(typing: Any, call: Any, part: Any, parts: Any) -> Any:
    """Call the kernel whose address is call[0], with the arguments that follow it."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        call, part, parts = values
        # The caller owns the stack in every 64-bit C convention, so a kernel ignores surplus arguments.
        address, *arguments = (builder.load(builder.gep(call, [_INT64(i)])) for i in range(1 + MAX_ARGUMENTS))
        unused_results = [builder.ptrtoint(internals.alloca_once_value(builder, _INT64(0)), _INT64) for _ in range(2)]
        function_type = ir.FunctionType(ir.VoidType(), [_INT64] * (4 + MAX_ARGUMENTS))
        builder.call(builder.inttoptr(address, function_type.as_pointer()), [*unused_results, part, parts, *arguments])

    return types.void(call, types.int64, types.int64), lower


@intrinsic
def _call_without_arguments(typing: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.call(builder.inttoptr(values[0], ir.FunctionType(ir.VoidType(), []).as_pointer()), [])

    return types.void(types.int64), lower


@intrinsic
def _atomic_add(typing: Any, counter: Any, amount: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", *values, "acq_rel")

    return types.int64(counter, types.int64), lower


@intrinsic
def _atomic_raise(typing: Any, word: Any, value: Any) -> Any:
    """Set a word to `value` if it is lower, and return what it held."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("max", *values, "monotonic")

    return types.int64(word, types.int64), lower


@intrinsic
def _poll(typing: Any, counter: Any) -> Any:
    """Read a counter that another thread writes, after the short pause that suits a spin loop."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if "sse2" in isa.FEATURES:
            emit_call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        return builder.load_atomic(values[0], "acquire", 8)

    return types.int64(counter), lower


@intrinsic
def _ticks(typing: Any) -> Any:
    """Read the processor's cycle counter, or on ARM its timer."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if binding.get_process_triple().startswith(("aarch64", "arm64")):
            # Older versions of LLVM would read a register that only the operating system may.
            binding.initialize_native_asmparser()
            return builder.asm(ir.FunctionType(_INT64, []), "mrs $0, cntvct_el0", "=r", [], side_effect=True)
        return emit_call(builder, "llvm.readcyclecounter", _INT64)

    return types.int64(), lower


@inlined
def _take_parts(call: Int64s, parts_each: int, thread: int, threads: int, reach: int, shared: Int64s, turn: int) -> int:
    """Do this thread's parts of a call from the front, and then what is left of some others' parts from the back.

    `reach` counts the threads whose parts are tried, with this one. Return how many parts were done.
    """
    done = 0
    for distance in range(reach):
        owner = (thread + distance) % threads
        for step in range(parts_each):
            part = parts_each - 1 - step if distance else step
            if _atomic_raise(pointer_to(shared, _CLAIMS + owner * MOST_PARTS_PER_THREAD + part), turn) >= turn:
                break  # whoever took it goes on in this direction, or has come from there
            _call_kernel(call, owner * parts_each + part, threads * parts_each)
            done += 1
    return done


@Kernel
def _replay(
    thread: int, threads: int, table: Int64s, calls: int, repeats: int, shared: Int64s, yield_address: int,
    clocks: Int64s,
) -> None:  # fmt: skip
    """Help with every call in `table`, `repeats` times over. `clocks` is None unless a profile runs."""
    is_timed = address_of(clocks) != 0
    parts_due = 0  # in all calls up to this one
    parts_done = 0  # as far as this thread knows
    for turn in range(1, repeats * calls + 1):
        index = (turn - 1) % calls
        parts_each = table[index * CALL_WORDS]
        call = pointer_to(table, index * CALL_WORDS + 1)
        parts_due += parts_each * threads
        spins = 0
        while parts_done < parts_due:
            if spins in (0, _SPINS_BEFORE_STEALING):
                # Looking at another's claims costs it a cache miss, which a call of few parts does not repay.
                reach = threads if spins or parts_each > 1 else 1
                start = _ticks() if is_timed else 0
                taken = _take_parts(call, parts_each, thread, threads, reach, shared, turn)
                if taken:
                    parts_done = _atomic_add(shared, taken) + taken
                if taken and is_timed:
                    end = _ticks()
                    clock = pointer_to(clocks, index * _CLOCK_WORDS)
                    clock[_TOTAL] += end - start
                    clock[_LAST_START] = start
                    clock[_LAST_END] = end
            else:
                parts_done = _poll(shared)
                if spins > _SPINS_BEFORE_YIELD:  # the thread that holds a part may need this core
                    _call_without_arguments(yield_address)
            spins += 1


@Kernel
def _read_ticks(part: int, parts: int, out: Int64s) -> None:
    out[0] = _ticks()


class _Moment(NamedTuple):
    """The cycle counter and `time.perf_counter`, read together."""

    ticks: int
    seconds: float

    @classmethod
    def now(cls) -> "_Moment":
        ticks = np.zeros(1, np.int64)
        _read_ticks.run(0, 1, ticks)
        return cls(int(ticks[0]), time.perf_counter())


@cache
def _yield_address() -> int:
    """Return the address of the system's function that gives the core to another thread."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Team:
    """Threads that replay one call graph. They work only during `replay`, so the process stays safe to fork."""

    def __init__(self, graph: CallGraph, threads: int) -> None:
        self._graph = graph
        self._threads = threads
        compile_ahead([*(call.kernel for call in graph.calls), _replay], threads)
        self._tables = [graph.table(threads) for _ in range(threads)]
        self._yield_address = _yield_address()
        # A small step on one thread takes microseconds, so its arguments are prepared once.
        self._own_counters = self._new_counters()
        table, _ = self._tables[0]
        self._replay_alone = partial(_replay.entry, 0, 1, table.ctypes.data, len(table))
        self._own_counters_address = self._own_counters.ctypes.data

    def _new_counters(self) -> np.ndarray:
        return zeros(_CLAIMS + self._threads * MOST_PARTS_PER_THREAD, np.int64)

    def replay(self, repeats: int = 1) -> None:
        """Run all the calls in order, `repeats` times."""
        if not trace.timing:
            self._replay(repeats, None)
            return
        # A call's cost may depend on the step's data, so a profile stops now and then to count it.
        samples = min(repeats, _PROFILE_SAMPLES)
        for sample in range(samples):
            sample_repeats = (repeats + sample) // samples
            clocks = np.zeros((self._threads, len(self._graph.calls) + _SPARE_CLOCKS, _CLOCK_WORDS), np.int64)
            start = _Moment.now()
            self._replay(sample_repeats, clocks)
            self._report(trace.timing, clocks, sample_repeats, start)

    def _replay(self, repeats: int, clocks: Any) -> None:
        if self._threads == 1 and clocks is None:
            self._own_counters.fill(0)
            self._replay_alone(repeats, self._own_counters_address, self._yield_address, None)
            return
        counters = self._new_counters()  # a helper of the last replay may not have seen yet that it is over
        helpers_left = threading.Semaphore(0)

        def run_thread(thread: int) -> None:
            table, _ = self._tables[thread]
            own_clocks = None if clocks is None else clocks[thread]
            _replay.run(thread, self._threads, table, len(table), repeats, counters, self._yield_address, own_clocks)
            if thread and clocks is not None:
                helpers_left.release()

        helper_count = 0
        try:
            with suppress(RuntimeError):  # the system allows no more threads
                for thread in range(1, self._threads):
                    _thread.start_new_thread(run_thread, (thread,))  # `Thread.start` would wait until it has a core
                    helper_count += 1
        finally:  # after Ctrl-C too, or the helpers would go on writing to the caller's arrays
            run_thread(0)
        if clocks is not None:
            for _ in range(helper_count):
                helpers_left.acquire()

    def _report(self, recording: trace.Recording, clocks: np.ndarray, repeats: int, start: _Moment) -> None:
        """Add the calls' times to a profile. Its timeline shows only the kernels of the last repeat."""
        end = _Moment.now()
        calls = self._graph.calls
        tick_seconds = (end.seconds - start.seconds) / max(1, end.ticks - start.ticks)
        busy_seconds = clocks[..., _TOTAL] * tick_seconds  # [threads, calls]
        spans = start.seconds + (clocks[..., [_LAST_START, _LAST_END]] - start.ticks) * tick_seconds
        for call, seconds in zip(calls, busy_seconds.sum(axis=0).tolist(), strict=False):
            recording.add_kernel_calls(call.name, repeats, seconds, count_cost(call.cost))
        for thread in range(self._threads):
            track = f"team thread {thread}"
            recording.add_worker_time("kernel teams", track, busy_seconds[thread].sum(), end.seconds - start.seconds)
            recording.add_span(track, f"{repeats} x {len(calls)} kernels", start.seconds, end.seconds)
            for call, span, seconds in zip(calls, spans[thread].tolist(), busy_seconds[thread], strict=False):
                if seconds:
                    recording.add_span(track, call.name, *span)


@contextmanager
def parallel(threads: int) -> Iterator[None]:
    """Run the kernels called inside on `threads` threads, in order. Their results are there only afterwards."""
    if threads == 1:
        yield
        return
    with CallGraph().recording() as graph:
        yield
    Team(graph, threads).replay()
