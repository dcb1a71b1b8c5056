"""Record where a process's time goes, if `manystream profile` started it. Times are from `time.perf_counter`."""

import atexit
import json
import os
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

VARIABLE = "MANYSTREAM_TRACE"  # names the folder for the records
SETTINGS_ONLY = "settings-only"  # a file of this name in that folder asks for the settings, and for no timing
_MAX_SPANS = 200_000
_SECONDS_BETWEEN_SAMPLES = 0.004

# The activities that a profile names in words. Any other is named after a function.
COMPILING = "compiling or loading kernels"
IMPORTING = "importing"
KERNELS = "in kernels"
WAITING = "waiting for workers"
PROFILING = "counting for this profile"

# Functions are recognised by their qualified names, so renaming one needs a change here.
_ACTIVITY_OF_FUNCTION = {"Kernel.run": KERNELS, "Team._replay": KERNELS, "Batch.finish": WAITING}
_PROFILING_FUNCTIONS = ("count_cost", "Team._report")


class Cost(NamedTuple):
    """The least work that a kernel's call must do."""

    bytes: float  # if each array is read once and written once
    operations: float = 0  # a multiply-add counts as two
    form: str = "fp32"  # the precision of the operations, or "integer" for sums and bitwise operations on 32 bits


class Span(NamedTuple):
    """A bar on a timeline. `track` names its row, which is a thread or a worker."""

    track: str
    name: str
    start: float
    end: float


def _activity(frame: FrameType | None) -> str:
    """Return what a thread is doing, given its innermost frame.

    That is compiling, importing or profiling if any frame of the stack does so, and otherwise our innermost function.
    """
    activity = None
    while frame:
        module = frame.f_globals.get("__name__", "")
        function = frame.f_code.co_qualname
        if module.endswith(("native.building", "native.machine_code")):
            return COMPILING
        if module.startswith(("importlib._bootstrap", "_frozen_importlib")):
            return IMPORTING
        if module.startswith("manystream."):
            if function in _PROFILING_FUNCTIONS:
                return PROFILING
            activity = activity or _function_activity(module, function)
        frame = frame.f_back
    return activity or "outside manystream"


def _function_activity(module: str, function: str) -> str:
    """Return the name under which one of our functions is counted. A nested one counts for the one around it."""
    if function in _ACTIVITY_OF_FUNCTION:
        return _ACTIVITY_OF_FUNCTION[function]
    outer_function = function.partition(".<")[0]
    return f"{module.removeprefix('manystream.')}.{outer_function}"


class Recording:
    """All that one process records for a profile. Any thread may add to it."""

    def __init__(self, is_timed: bool = True) -> None:
        self.is_timed = is_timed
        self.started = time.perf_counter()
        self.settings: dict[str, object] = {}  # those that were read
        self.kernels: dict[str, Counter[str]] = defaultdict(Counter)  # totals, by "kernel|precision"
        self.workers: dict[str, Counter[str]] = defaultdict(Counter)  # busy and idle seconds, by "job|worker"
        self.activities: dict[str, float] = defaultdict(float)  # the main thread's seconds
        self.spans: list[Span] = []
        self.gpu_profiler: Any = None  # PyTorch's, once a GPU is used
        self._lock = threading.Lock()

    def add_span(self, track: str, name: str, start: float, end: float) -> None:
        """Add a bar to the timeline, unless it is full."""
        if len(self.spans) < _MAX_SPANS:
            self.spans.append(Span(track, name, start, end))

    def add_kernel_calls(self, name: str, calls: int, seconds: float, cost: Cost) -> None:
        """Count calls of a kernel. `seconds` is their total over all threads, and `cost` is that of one call."""
        totals = {
            "calls": calls,
            "seconds": seconds,
            "bytes": calls * cost.bytes,
            "operations": calls * cost.operations,
        }
        with self._lock:
            self.kernels[f"{name}|{cost.form}"].update(totals)

    def add_worker_time(self, job: str, name: str, busy: float, seconds: float) -> None:
        """Count a stretch of `seconds`, during `busy` of which a worker worked."""
        with self._lock:
            self.workers[f"{job}|{name}"].update({"busy": busy, "idle": max(0.0, seconds - busy)})

    def watch_gpus(self) -> None:
        """Start PyTorch's profiler, which sees every GPU kernel and copy, those inside CUDA graphs too."""
        if self.is_timed and self.gpu_profiler is None:
            from torch import profiler

            self.gpu_profiler = profiler.profile(activities=[profiler.ProfilerActivity.CUDA])
            self.gpu_profiler.start()
            atexit.register(self.gpu_profiler.stop)

    def sample_main_thread(self) -> None:
        """Note the main thread's activity at short intervals. It never returns, so it needs a daemon thread."""
        main_thread = threading.main_thread().ident or 0
        last_sample = time.perf_counter()
        while True:
            time.sleep(_SECONDS_BETWEEN_SAMPLES)
            activity = _activity(sys._current_frames().get(main_thread))
            now = time.perf_counter()
            self.activities[activity] += now - last_sample
            last_sample = now

    def save(self, folder: Path) -> None:
        """Write the recording to PID.json in `folder`, and the GPUs' events to PID.gpu."""
        record = {
            "started": self.started,
            "settings": self.settings,
            "kernels": self.kernels,
            "workers": self.workers,
            "spans": self.spans,
            "activities": dict(self.activities),  # a copy, since the sampling thread goes on
            "ended": time.perf_counter(),
            "clock": time.time() - time.perf_counter(),  # added to one of these times, it gives the Unix time
        }
        if self.gpu_profiler:
            self.gpu_profiler.export_chrome_trace(str(folder / f"{os.getpid()}.gpu"))
        (folder / f"{os.getpid()}.json").write_text(json.dumps(record))


def _start_if_profiled() -> Recording | None:
    if not os.path.isdir(os.environ.get(VARIABLE, "")):
        return None
    folder = Path(os.environ[VARIABLE])
    recording = Recording(is_timed=not (folder / SETTINGS_ONLY).exists())
    if recording.is_timed:
        threading.Thread(target=recording.sample_main_thread, daemon=True).start()
    atexit.register(recording.save, folder)
    return recording


active = _start_if_profiled()  # this process's recording, or None
timing = active if active and active.is_timed else None  # the same, if it wants times too


@contextmanager
def counting(name: str, cost: Cost) -> Iterator[None]:
    """Make a profile show the work inside this context, such as a library's call, as one kernel."""
    start = time.perf_counter()
    yield
    if timing:
        end = time.perf_counter()
        timing.add_kernel_calls(name, 1, end - start, cost)
        timing.add_span(f"thread {threading.get_ident()}", name, start, end)
