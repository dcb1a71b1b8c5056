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

VARIABLE, SETTINGS_ONLY = "MANYSTREAM_TRACE", "settings-only"  # a folder; a file in it that asks for no timing
_MOST_SPANS = 200_000
_SECONDS_BETWEEN_SAMPLES = 0.004
COMPILING, IMPORTING, KERNELS = "compiling or loading kernels", "importing", "in kernels"
WAITING, PROFILING = "waiting for workers", "counting for this profile"


class Cost(NamedTuple):
    """What a kernel's call must do: each array is read once and written once. A multiply-add is two operations."""

    bytes: float
    operations: float = 0
    form: str = "fp32"


def _activity(frame: FrameType | None) -> str:
    """What a stack is doing: its innermost function of ours, unless that only stands for something else."""
    own = None
    while frame:
        module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_qualname
        if module.endswith("native.numba_internals"):
            return COMPILING
        if module.startswith(("importlib._bootstrap", "_frozen_importlib")):
            return IMPORTING
        if module.startswith("manystream.") and name in ("count_cost", "Team._report"):
            return PROFILING
        if own is None and module.startswith("manystream."):
            own = {"Kernel.run": KERNELS, "Team._replay": KERNELS, "Batch.finish": WAITING}.get(name)
            own = own or f"{module.removeprefix('manystream.')}.{name.partition('.<')[0]}"
        frame = frame.f_back
    return own or "outside manystream"


class Recording:
    def __init__(self, is_timed: bool = True) -> None:
        self.is_timed, self.started, self._lock = is_timed, time.perf_counter(), threading.Lock()
        self.settings: dict[str, Any] = {}  # those that were read
        self.kernels: dict[str, Counter[str]] = defaultdict(Counter)
        self.workers: dict[str, Counter[str]] = defaultdict(Counter)
        self.activities: dict[str, float] = defaultdict(float)
        self.spans: list[tuple[str, str, float, float]] = []  # track, name, start, end
        self.gpu_profiler: Any = None

    def span(self, track: str, name: str, start: float, end: float) -> None:
        if len(self.spans) < _MOST_SPANS:
            self.spans.append((track, name, start, end))

    def kernel(self, name: str, calls: int, seconds: float, cost: Cost) -> None:
        """`seconds` are added over threads."""
        totals = {
            "calls": calls,
            "seconds": seconds,
            "bytes": calls * cost.bytes,
            "operations": calls * cost.operations,
        }
        with self._lock:
            self.kernels[f"{name}|{cost.form}"].update(totals)

    def worker(self, job: str, name: str, busy: float, seconds: float) -> None:
        with self._lock:
            self.workers[f"{job}|{name}"].update({"busy": busy, "idle": max(0.0, seconds - busy)})

    def watch_gpus(self) -> None:
        """CUPTI sees every kernel and copy, those inside CUDA graphs too."""
        if self.is_timed and self.gpu_profiler is None:
            from torch import profiler

            self.gpu_profiler = profiler.profile(activities=[profiler.ProfilerActivity.CUDA])
            self.gpu_profiler.start()
            atexit.register(self.gpu_profiler.stop)

    def sample_main_thread(self) -> None:
        main, last = threading.main_thread().ident or 0, time.perf_counter()
        while True:
            time.sleep(_SECONDS_BETWEEN_SAMPLES)
            activity, now = _activity(sys._current_frames().get(main)), time.perf_counter()
            self.activities[activity], last = self.activities[activity] + now - last, now

    def save(self, folder: Path) -> None:
        parts = ("started", "settings", "kernels", "workers", "spans")
        record = {name: getattr(self, name) for name in parts} | {"activities": dict(self.activities)}
        record |= {"ended": time.perf_counter(), "clock": time.time() - time.perf_counter()}
        if self.gpu_profiler:
            self.gpu_profiler.export_chrome_trace(str(folder / f"{os.getpid()}.gpu"))
        (folder / f"{os.getpid()}.json").write_text(json.dumps(record))


def _begin(folder: Path) -> Recording:
    recording = Recording(not (folder / SETTINGS_ONLY).exists())
    if recording.is_timed:
        threading.Thread(target=recording.sample_main_thread, daemon=True).start()
    atexit.register(recording.save, folder)
    return recording


active = _begin(Path(os.environ[VARIABLE])) if os.path.isdir(os.environ.get(VARIABLE, "")) else None
timing = active if active and active.is_timed else None


@contextmanager
def counting(name: str, cost: Cost) -> Iterator[None]:
    """A profile shows the work inside, which calls a library, as one kernel."""
    start = time.perf_counter()
    yield
    if timing:
        timing.kernel(name, 1, (end := time.perf_counter()) - start, cost)
        timing.span(f"thread {threading.get_ident()}", name, start, end)
