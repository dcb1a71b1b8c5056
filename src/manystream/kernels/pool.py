"""Devices that share one job. The splitter gives each worker a run of pieces, which it takes in segments."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from manystream.kernels.devices import Device
from manystream.runtime import trace
from manystream.runtime.devices import is_out_of_memory
from manystream.runtime.splitting import Splitter

Value = TypeVar("Value")


class Stages(NamedTuple):
    """The three functions of a job. Each takes a worker's index and a segment, which is a range of pieces.

    On a CPU a segment is always one piece. `load` and `compute` are called again if the device runs out of memory, so
    only `finish` may have effects.
    """

    load: Callable[[int, range], Any]  # returns nested arrays in main memory
    compute: Callable[[int, range, Any], Any]  # takes those arrays on the device, and returns others there
    finish: Callable[[int, range, Any], Any]  # takes these in main memory, perhaps in a buffer that is used again


class LazyMap(Generic[Value]):
    """A value for each key, made when it is first asked for, so that a device that is left out costs nothing."""

    def __init__(self, make: Callable[[Any], Value]) -> None:
        self._make = make
        self._values: dict[Any, Value] = {}
        self._locks: dict[Any, threading.Lock] = {}

    def __getitem__(self, key: Any) -> Value:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._values:
                self._values[key] = self._make(key)
            return self._values[key]


def _segments(pieces: range, piece_bytes: Sequence[float], segment_bytes: float) -> Iterator[range]:
    """Cut `pieces` into runs that stay below `segment_bytes`. A run has at least one piece."""
    first = pieces.start
    total = 0.0
    for piece in pieces:
        if piece > first and total + piece_bytes[piece] >= segment_bytes:
            yield range(first, piece)
            first = piece
            total = 0.0
        total += piece_bytes[piece]
    yield range(first, pieces.stop)


class DevicePool:
    """Each thread of each device is a worker, and calls kernels by itself. `workers` holds each worker's device."""

    def __init__(self, job: str, devices: Sequence[Device]) -> None:
        self._job = job
        self.workers = [device for device in devices for _ in range(device.threads)]

    @cached_property
    def _splitter(self) -> Splitter:
        return Splitter(self._job, [device.worker(index) for index, device in enumerate(self.workers)])

    def run(self, sizes: Sequence[float], piece_bytes: Sequence[float], stages: Stages) -> list[Any]:
        """Take every piece through the stages, and return what `finish` gave for each segment, in order.

        `sizes` are the pieces' rough numbers of operations, and `piece_bytes` the memory that they need on a GPU.
        """

        def work(worker: int, pieces: range) -> list[Any]:
            with self.workers[worker].active():
                return self._run_pieces(worker, pieces, piece_bytes, stages)

        has_one_device = self.workers[0] is self.workers[-1]
        if len(sizes) == 1 and has_one_device and not trace.timing:
            return work(0, range(1))
        return [result for results in self._splitter.run(sizes, work) for result in results]

    def _run_pieces(self, worker: int, pieces: range, piece_bytes: Sequence[float], stages: Stages) -> list[Any]:
        """Run one worker's pieces. After running out of memory, go on with segments of half the size."""
        device = self.workers[worker]
        last_loaded = pieces
        results = []

        def load_segments(segments: list[range]) -> Iterator[tuple[range, Any]]:
            nonlocal last_loaded
            for segment in segments:
                last_loaded = segment
                yield segment, stages.load(worker, segment)

        def compute_segment(loaded: tuple[range, Any]) -> tuple[range, Any]:
            segment, arrays = loaded
            return segment, stages.compute(worker, segment, arrays)

        while pieces:
            segments = list(_segments(pieces, piece_bytes, device.segment_bytes))
            try:
                for segment, arrays in device.pipeline(load_segments(segments), compute_segment):
                    results.append(stages.finish(worker, segment, arrays))
                    pieces = range(segment.stop, pieces.stop)
            except RuntimeError as error:
                if not is_out_of_memory(error) or len(last_loaded) == 1:
                    raise
                device.segment_bytes = sum(piece_bytes[last_loaded.start : last_loaded.stop]) / 2
        return results
