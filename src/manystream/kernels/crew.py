"""Devices that share a job. The splitter gives each a run of pieces, which passes through it in segments."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from manystream.kernels.device import Device
from manystream.runtime import trace
from manystream.runtime.devices import is_out_of_memory
from manystream.runtime.splitting import Splitter

Made = TypeVar("Made")


class Stages(NamedTuple):
    """Each takes a member's number and a segment, which is a range of pieces. On a CPU that is always one piece.

    `load` and `compute` are done again if the device runs out of memory, so only `finish` may have effects.
    """

    load: Callable[[int, range], Any]  # gives tuples of arrays in main memory
    compute: Callable[[int, range, Any], Any]  # takes those on the device, and gives others there
    finish: Callable[[int, range, Any], Any]  # takes these in main memory, perhaps in room that is used again


class Each(Generic[Made]):
    """Something for each key, made when it is first asked for: a device that is left out should cost nothing."""

    def __init__(self, make: Callable[[Any], Made]) -> None:
        self._make, self._made, self._locks = make, dict[Any, Made](), dict[Any, threading.Lock]()

    def __getitem__(self, key: Any) -> Made:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._made:
                self._made[key] = self._make(key)
            return self._made[key]


def _segments(pieces: range, footprints: Sequence[float], most: float) -> Iterator[range]:
    first, total = pieces.start, 0.0
    for piece in pieces:
        if piece > first and total + footprints[piece] >= most:
            yield range(first, piece)
            first, total = piece, 0.0
        total += footprints[piece]
    yield range(first, pieces.stop)


class Crew:
    """Each thread of a device is a member, and calls kernels by itself."""

    def __init__(self, job: str, devices: Sequence[Device]) -> None:
        self._job, self.members = job, [device for device in devices for _ in range(device.threads)]

    @cached_property
    def _splitter(self) -> Splitter:
        return Splitter(self._job, [device.worker(number) for number, device in enumerate(self.members)])

    def run(self, sizes: Sequence[float], footprints: Sequence[float], stages: Stages) -> list[Any]:
        """What `finish` gave, in order. A piece's size is in rough operations, and its footprint in bytes on a GPU."""

        def work(member: int, pieces: range) -> list[Any]:
            with self.members[member].active():
                return self._pass_through(member, pieces, footprints, stages)

        if len(sizes) == 1 and self.members[0] is self.members[-1] and not trace.timing:
            return work(0, range(1))
        return [result for results in self._splitter.run(sizes, work) for result in results]

    def _pass_through(self, member: int, pieces: range, footprints: Sequence[float], stages: Stages) -> list[Any]:
        device, results, latest = self.members[member], [], pieces

        def loaded(segments: list[range]) -> Iterator[tuple[range, Any]]:
            nonlocal latest
            for latest in segments:
                yield latest, stages.load(member, latest)

        while pieces:
            segments = list(_segments(pieces, footprints, device.segment_bytes))
            try:
                for segment, out in device.pipeline(
                    loaded(segments), lambda own: (own[0], stages.compute(member, *own))
                ):
                    results.append(stages.finish(member, segment, out))
                    pieces = range(segment.stop, pieces.stop)
            except RuntimeError as error:
                if not is_out_of_memory(error) or len(latest) == 1:
                    raise
                device.segment_bytes = sum(footprints[latest.start : latest.stop]) / 2
        return results
