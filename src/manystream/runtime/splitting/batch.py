"""One batch being worked through. A worker does its share in shrinking slices, and then takes over from the slowest."""

import threading
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from manystream.runtime.splitting.estimates import SpeedEstimate

Result = TypeVar("Result")
_SLICE = 1 / 3  # of what is left, so that others can make up for a worker that becomes three times slower
_GROWTH = 4  # from the largest slice so far, in case the worker is far slower than was thought
_CALLS_WORTH = 30  # a slice takes at least so many times a call's fixed cost
_LEAST_SECONDS, _LEAST_SHARE = 1e-3, 0.02  # the latter of a worker's part of the batch


class Slice(NamedTuple):
    worker: int
    pieces: range
    start: float
    end: float


class Batch(Generic[Result]):
    """Piece i is of size marks[i + 1] − marks[i]. If not `is_flexible`, each share is done in one call."""

    def __init__(
        self, marks: Sequence[float], shares: Mapping[int, range], estimates: Sequence[SpeedEstimate],
        work: Callable[[int, range], Result], is_flexible: bool,
    ) -> None:  # fmt: skip
        self._marks, self._left, self._estimates, self._work = marks, dict(shares), estimates, work
        self._is_flexible, self._lock = is_flexible and len(shares) > 1, threading.Lock()
        self._least = {worker: _LEAST_SHARE * self.size(pieces) for worker, pieces in shares.items()}
        self._doing: dict[int, tuple[float, float]] = {}  # since when, and for how long by its curve
        self._results: dict[int, Result] = {}
        self._failures: dict[int, BaseException] = {}
        self.slices: list[Slice] = []

    def size(self, pieces: range) -> float:
        return self._marks[pieces.stop] - self._marks[pieces.start]

    def _outlook(self, worker: int, now: float) -> tuple[float, float]:
        """The seconds until it ends, and its rate. One that is overdue is slower than its curve says."""
        (since, expected), curve = self._doing.get(worker, (now, 0.0)), self._estimates[worker].curve
        rate = curve.rate * (max(1.0, (now - since) / expected) if expected else 1.0)
        return max(0.0, since + expected - now) + curve.fixed + rate * self.size(self._left[worker]), rate

    def _take_over(self, worker: int, now: float) -> None:
        """As much of the latest worker's end as lets both finish soonest."""
        outlooks = {other: self._outlook(other, now) for other, pieces in self._left.items() if pieces}
        if not outlooks:
            return
        other = max(outlooks, key=outlooks.__getitem__)
        (seconds, rate), pieces, curve = outlooks[other], self._left[other], self._estimates[worker].curve

        def ending(cut: int) -> float:
            size = self.size(range(cut, pieces.stop))
            return max(seconds - rate * size, curve.seconds(size) if size else 0)

        even = self._marks[pieces.stop] - (seconds - curve.fixed) / (rate + curve.rate)
        cut = bisect_left(self._marks, even, pieces.start, pieces.stop)
        cut = min(cut, max(pieces.start, cut - 1), key=ending)
        self._left[other], self._left[worker] = range(pieces.start, cut), range(cut, pieces.stop)

    def _due(self, worker: int) -> float:
        """Its share of all that is left, by the latest speeds."""
        speeds = {own: 1 / self._estimates[own].curve.rate for own in self._left}
        return sum(map(self.size, self._left.values())) * speeds[worker] / sum(speeds.values())

    def _next(self, worker: int) -> range:
        with self._lock:
            now, estimate = time.perf_counter(), self._estimates[worker]
            if self._is_flexible and not self._left[worker]:
                self._take_over(worker, now)
            pieces = self._left[worker]
            if self._is_flexible and pieces:
                least = max(_CALLS_WORTH * estimate.curve.fixed, _LEAST_SECONDS) / estimate.curve.rate
                wanted = max(self._least[worker], _SLICE * min(self.size(pieces), self._due(worker)))
                size = max(least, min(wanted, _GROWTH * estimate.largest))
                reach = bisect_right(self._marks, self._marks[pieces.start] + size, pieces.start + 2, pieces.stop + 1)
                pieces = pieces if self.size(pieces) < 1.5 * size else range(pieces.start, reach - 1)
            self._left[worker] = self._left[worker][len(pieces) :]
            self._doing[worker] = now, estimate.curve.seconds(self.size(pieces))
            return pieces

    def _drop_from(self, piece: int) -> None:
        with self._lock:
            self._left = {worker: own[: max(0, piece - own.start)] for worker, own in self._left.items()}

    def _serve(self, worker: int) -> None:
        while pieces := self._next(worker):
            start = time.perf_counter()
            try:
                self._results[pieces.start] = self._work(worker, pieces)
            except Exception as error:  # the earlier pieces go on, so the same error is reported whatever the split
                self._failures[pieces.start] = error
                self._drop_from(pieces.start)
                continue
            self.slices.append(done := Slice(worker, pieces, start, time.perf_counter()))
            self._estimates[worker].observe(self.size(pieces), max(1e-7, done.end - start))

    def finish(self) -> list[Result]:
        """Threads exist only during this call, so the process stays safe to fork."""
        own, *others = self._left
        helpers = []
        try:
            for worker in others:
                (helper := threading.Thread(target=self._serve, args=[worker])).start()
                helpers.append(helper)
            self._serve(own)
            for helper in helpers:
                helper.join()
        except BaseException:  # Ctrl-C
            self._drop_from(0)
            for helper in helpers:
                helper.join()
            raise
        if self._failures:
            raise self._failures[min(self._failures)]
        return [self._results[first] for first in sorted(self._results)]
