"""Where arrays live and kernels run, for work whose arrays have types and shapes of their own."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from manystream.kernels import Array
from manystream.runtime.devices import gpus_for
from manystream.runtime.splitting import Curve, Worker

Nested = TypeVar("Nested")  # an array, or tuples that hold arrays
_THREAD = Curve(3e-5, 1e-10)  # until it has been measured


def each_array(change: Callable[[Array], Array], nested: Any) -> Any:
    if isinstance(nested, tuple):
        parts = [each_array(change, part) for part in nested]
        return type(nested)(*parts) if hasattr(nested, "_fields") else tuple(parts)
    return change(nested) if hasattr(nested, "shape") and not isinstance(nested, np.generic) else nested


def bytes_in(nested: Any) -> int:
    sizes: list[int] = []
    each_array(lambda array: sizes.append(array.nbytes), nested)
    return sum(sizes)


class Device:
    """Main memory. `kind` is "cpu" or "reference"."""

    def __init__(self, kind: str = "cpu", threads: int = 1) -> None:
        self.kind, self.threads, self.name = kind, threads, kind
        self.segment_bytes = 0.0  # of neighbouring pieces of a job that it takes in one go

    @staticmethod
    def named(name: str, threads: int) -> "Device":
        """`name` is "cpu" or "cuda"."""
        return Device("cpu", threads) if name == "cpu" else import_module("manystream.kernels.gpu_device").GpuDevice()

    @staticmethod
    def for_job(name: str, threads: int, is_small: bool) -> "list[Device]":
        """Every GPU unless `name` is "cpu", then the CPU unless it is "cuda". A thread is kept to drive each GPU."""
        gpus = [
            import_module("manystream.kernels.gpu_device").GpuDevice(f"cuda:{n}")
            for n in range(gpus_for(name, is_small))
        ]
        return gpus if name == "cuda" or threads <= len(gpus) else [*gpus, Device("cpu", threads - len(gpus))]

    def worker(self, thread: int | None = None) -> Worker:
        """For the splitter: one of its threads, or all as a team."""
        if thread is not None:
            return Worker(f"CPU thread {thread}", f"a {self.kind} thread", _THREAD)
        team = f"{self.threads} {self.kind} thread{'s' * (self.threads > 1)}"
        return Worker(team, team, _THREAD._replace(rate=_THREAD.rate / self.threads))

    def active(self) -> AbstractContextManager[Any]:
        """Within it, this thread's kernels go to this device."""
        return nullcontext()

    def free_memory(self) -> float:
        """For arrays that it `put`s."""
        return np.inf

    def operation(self, name: str) -> Any:
        return import_module(f"manystream.kernels.{name}.{self.kind}")

    def zeros(self, shape: int | tuple[int, ...], dtype: Any = np.float32) -> Array:
        from manystream.kernels.native.launch import zeros

        return zeros(shape, dtype)

    def shared(self, size: int) -> np.ndarray:
        """Zeros in main memory, which this device copies to and from at its full speed."""
        return Device().zeros(size)

    def put(self, nested: Nested) -> Nested:
        return nested

    def get(self, array: Array) -> np.ndarray:
        """On a CPU this is the array itself."""
        return array

    def copy(self, source: Array, target: Array) -> None:
        """Either may be in main memory."""
        target[...] = source

    def stage(self, nested: Nested) -> Nested:
        """Prepare arrays in main memory for `stream`."""
        return nested

    def stream(self, staged: Iterable[Nested]) -> Iterator[Nested]:
        """Each in turn on the device."""
        return iter(staged)

    def pipeline(self, items: Iterable[Nested], compute: Callable[[Nested], Any]) -> Iterator[Any]:
        """Each item goes to the device and through `compute`, and its result comes back."""
        return map(compute, items)

    def repeatable(self, work: Callable[[], None]) -> Callable[[], None]:
        """`work` calls only kernels, on the same arrays each time. The result does so on all threads."""
        if self.kind != "cpu":
            return work
        from manystream.kernels.native.launch import Tape
        from manystream.kernels.native.team import Team

        tape = Tape()
        with tape.recording():
            work()
        team = Team(tape, self.threads)
        return lambda: team.replay(1)

    def once(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Call `work`, which launches only kernels, with those on all threads."""
        if self.threads == 1:
            return work(*arguments)
        from manystream.kernels.native.team import together

        with together(self.threads):
            return work(*arguments)
