"""Replay a tape on a team of threads."""

import ctypes
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from manystream.kernels.native import isa
from manystream.kernels.native.launch import MAX_ARGUMENTS, MOST_PARTS_EACH, Kernel, Tape, empty
from manystream.kernels.native.vector import Words, address_of, emit_call, inlined, shifted
from manystream.runtime import trace

_WORD = ir.IntType(64)
_SPINS_BEFORE_YIELD = 2000
_STOPS_TO_COUNT = 8
_ABORTED = 8  # the abort flag's place among the counters, a cache line away from the barrier's
_CLAIMS = 16  # then a cache line for each thread, with the last turn at which each of its parts was taken


@intrinsic
def _call(typing: Any, row: Any, part: Any, parts: Any) -> Any:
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
def _swap(typing: Any, word: Any, value: Any) -> Any:
    return types.int64(word, types.int64), lambda c, builder, s, v: builder.atomic_rmw("xchg", *v, "monotonic")


@intrinsic
def _poll(typing: Any, counter: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if "sse2" in isa.FEATURES:
            emit_call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        return builder.load_atomic(values[0], "acquire", 8)

    return types.int64(counter), lower


@intrinsic
def _ticks(typing: Any) -> Any:
    return types.int64(), lambda c, builder, s, v: emit_call(builder, "llvm.readcyclecounter", _WORD)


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


@inlined
def _share_out(call: Words, each: int, thread: int, threads: int, claims: Words, turn: int) -> None:
    """A thread does its own parts from the front, and then what is left of the others' from the back."""
    for distance in range(threads):
        owner = (thread + distance) % threads
        for step in range(each):
            part = each - 1 - step if distance else step
            if _swap(shifted(claims, owner * MOST_PARTS_EACH + part), turn) == turn:
                break  # whoever took it goes on in this direction, or has come from there
            _call(call, owner * each + part, threads * each)


@Kernel
def _replay(
    thread: int, threads: int, rows: Words, calls: int, repeats: int, counters: Words, give_way: int, clocks: Words
) -> None:
    """`clocks`, if given, gets three counts of ticks for each call: its total, and its last start and end."""
    for turn in range(1, repeats * calls + 1):
        row, start = shifted(rows, (turn - 1) % calls * (MAX_ARGUMENTS + 2)), _ticks() if address_of(clocks) else 0
        if row[0] == 1:
            _call(shifted(row, 1), thread, threads)
        else:
            _share_out(shifted(row, 1), row[0], thread, threads, shifted(counters, _CLAIMS), turn)
        if address_of(clocks):
            own, end = shifted(clocks, (turn - 1) % calls * 3), _ticks()
            own[0], own[1], own[2] = own[0] + end - start, start, end
        if threads > 1 and not _wait(counters, turn * threads, give_way):
            return


@Kernel
def _read_ticks(part: int, parts: int, out: Words) -> None:
    out[0] = _ticks()


def _moment() -> tuple[int, float]:
    _read_ticks.run(0, 1, out := np.zeros(1, np.int64))
    return int(out[0]), time.perf_counter()


def _yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Team:
    """Threads that replay one tape. They exist only during `replay`, so the process stays safe to fork."""

    def __init__(self, tape: Tape, threads: int) -> None:
        self._tape, self._copies = tape, [tape.for_thread(threads) for _ in range(threads)]
        self._give_way = _yield_address()
        _replay.compiled()

    def replay(self, repeats: int) -> None:
        """A profile stops now and then to count, because a call's cost may depend on the step's data."""
        stops = min(repeats, _STOPS_TO_COUNT) if trace.timing else 1
        for stop in range(stops):
            self._replay((repeats + stop) // stops)

    def _replay(self, repeats: int) -> None:
        threads = len(self._copies)
        counters = empty(_CLAIMS + threads * MOST_PARTS_EACH, np.int64)
        counters[:] = 0
        clocks = np.zeros((threads, len(self._tape.calls) + 3, 3), np.int64) if trace.timing else [None] * threads
        began = _moment() if trace.timing else (0, 0.0)
        own, *others = (
            (thread, threads, rows, len(rows), repeats, counters, self._give_way, clocks[thread])
            for thread, (rows, _) in enumerate(self._copies)
        )
        helpers = []
        try:
            for arguments in others:
                helper = threading.Thread(target=_replay.run, args=arguments)
                helper.start()
                helpers.append(helper)
            _replay.run(*own)
        except BaseException:  # Ctrl-C before this thread joined in would leave the others waiting for ever
            counters[_ABORTED] = 1
            raise
        finally:
            for helper in helpers:
                helper.join()
        if trace.timing:
            self._record(trace.timing, np.asarray(clocks), repeats, began)

    def _record(self, recording: trace.Recording, clocks: np.ndarray, repeats: int, began: tuple[int, float]) -> None:
        """The timeline shows only the last repeat's kernels."""
        (first_tick, start), (last_tick, end) = began, _moment()
        tick = (end - start) / max(1, last_tick - first_tick)
        for call, total in zip(self._tape.calls, clocks[..., 0].sum(axis=0).tolist(), strict=False):
            recording.kernel(call.kernel.name, repeats, total * tick, call.cost())
        for thread, own in enumerate(clocks):
            recording.worker("kernel teams", track := f"team thread {thread}", own[:, 0].sum() * tick, end - start)
            recording.span(track, f"{repeats} x {len(self._tape.calls)} kernels", start, end)
            for call, span in zip(self._tape.calls, (start + (own[:, 1:] - first_tick) * tick).tolist(), strict=False):
                recording.span(track, call.kernel.name, *span)


@contextmanager
def together(threads: int) -> Iterator[None]:
    """The kernels called inside run in order, on `threads` threads. Their results are there only afterwards."""
    if threads == 1:
        yield
        return
    tape = Tape()
    with tape.recording():
        yield
    Team(tape, threads).replay(1)
