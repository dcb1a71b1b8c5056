"""The running of one batch. A worker does its share in shrinking slices, and then takes work from the slowest."""

import threading
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from manystream.runtime.splitting.estimates import SpeedEstimate

Result = TypeVar("Result")

_SLICE_SHARE = 1 / 3  # of what is left, so that others can make up for a worker that becomes three times slower
_MAX_GROWTH = 4  # over the largest slice so far, in case the worker is far slower than was thought
_MIN_FIXED_COSTS = 30  # a slice takes at least so many times the fixed cost of a call
_MIN_SLICE_SECONDS = 1e-3
_MIN_SLICE_SHARE = 0.02  # of the worker's share of the batch
_MAX_LAST_SLICE = 1.5  # a rest of up to so many slices is done in one call
_CLOCK_RESOLUTION = 1e-7  # seconds


class Slice(NamedTuple):
    """The pieces that a worker did in one call, with the times at which it started and ended."""

    worker: int
    pieces: range
    start: float
    end: float


class _Call(NamedTuple):
    """The call that a worker is busy with."""

    start: float
    expected_seconds: float


class _Forecast(NamedTuple):
    """How long a worker will take for all that it has left, and its present seconds for each unit of size."""

    seconds: float
    rate: float


class Batch(Generic[Result]):
    """Calls `work(worker, pieces)` until all pieces are done, on a thread for each worker in `shares`.

    Piece i has the size `bounds[i + 1] − bounds[i]`. Without `takes_over`, each share is done in one call.
    """

    def __init__(
        self,
        bounds: Sequence[float],
        shares: Mapping[int, range],
        estimates: Sequence[SpeedEstimate],
        work: Callable[[int, range], Result],
        takes_over: bool,
    ) -> None:
        self.slices: list[Slice] = []
        self._bounds = bounds
        self._estimates = estimates
        self._work = work
        self._takes_over = takes_over and len(shares) > 1
        self._lock = threading.Lock()
        self._remaining = dict(shares)  # each worker's pieces that are not started yet
        self._min_sizes = {worker: _MIN_SLICE_SHARE * self.size(pieces) for worker, pieces in shares.items()}
        self._calls: dict[int, _Call] = {}
        self._results: dict[int, Result] = {}  # by the first piece of the slice, as are the failures
        self._failures: dict[int, BaseException] = {}

    def size(self, pieces: range) -> float:
        return self._bounds[pieces.stop] - self._bounds[pieces.start]

    def _forecast(self, worker: int, now: float) -> _Forecast:
        call = self._calls.get(worker, _Call(now, 0.0))
        curve = self._estimates[worker].curve
        rate = curve.rate
        if call.expected_seconds:  # a worker whose call is overdue is slower than its curve says
            rate *= max(1.0, (now - call.start) / call.expected_seconds)
        rest_of_call = max(0.0, call.start + call.expected_seconds - now)
        return _Forecast(rest_of_call + curve.fixed + rate * self.size(self._remaining[worker]), rate)

    def _take_over(self, worker: int, now: float) -> None:
        """Give an idle worker the last pieces of the one that would end last, as many as lets both end soonest."""
        forecasts = {other: self._forecast(other, now) for other, pieces in self._remaining.items() if pieces}
        if not forecasts:
            return
        slowest = max(forecasts, key=forecasts.__getitem__)
        forecast = forecasts[slowest]
        pieces = self._remaining[slowest]
        curve = self._estimates[worker].curve

        def seconds_for_both(cut: int) -> float:
            taken = self.size(range(cut, pieces.stop))
            return max(forecast.seconds - forecast.rate * taken, curve.seconds(taken) if taken else 0)

        ideal_size = (forecast.seconds - curve.fixed) / (forecast.rate + curve.rate)
        cut_after = bisect_left(self._bounds, self._bounds[pieces.stop] - ideal_size, pieces.start, pieces.stop)
        cut_before = max(pieces.start, cut_after - 1)
        cut = min(cut_after, cut_before, key=seconds_for_both)
        self._remaining[slowest] = range(pieces.start, cut)
        self._remaining[worker] = range(cut, pieces.stop)

    def _fair_size(self, worker: int) -> float:
        """Return a worker's share of all that remains, in proportion to the latest speeds."""
        speeds = {other: 1 / self._estimates[other].curve.rate for other in self._remaining}
        remaining_size = sum(map(self.size, self._remaining.values()))
        return remaining_size * speeds[worker] / sum(speeds.values())

    def _first_slice(self, worker: int, pieces: range) -> range:
        """Return the first few of a worker's pieces, at least one, for it to do in one call."""
        estimate = self._estimates[worker]
        size = _SLICE_SHARE * min(self.size(pieces), self._fair_size(worker))
        size = max(size, self._min_sizes[worker])
        size = min(size, _MAX_GROWTH * estimate.largest)
        min_seconds = max(_MIN_FIXED_COSTS * estimate.curve.fixed, _MIN_SLICE_SECONDS)
        size = max(size, min_seconds / estimate.curve.rate)
        if self.size(pieces) < _MAX_LAST_SLICE * size:
            return pieces
        wanted_bound = self._bounds[pieces.start] + size
        stop = bisect_right(self._bounds, wanted_bound, pieces.start + 2, pieces.stop + 1) - 1
        return range(pieces.start, stop)

    def _claim_slice(self, worker: int) -> range:
        """Return the pieces for a worker's next call, or none if it is done."""
        with self._lock:
            now = time.perf_counter()
            if self._takes_over and not self._remaining[worker]:
                self._take_over(worker, now)
            pieces = self._remaining[worker]
            if self._takes_over and pieces:
                pieces = self._first_slice(worker, pieces)
            self._remaining[worker] = self._remaining[worker][len(pieces) :]
            self._calls[worker] = _Call(now, self._estimates[worker].curve.seconds(self.size(pieces)))
            return pieces

    def _cancel_from(self, first_piece: int) -> None:
        """Give up this piece and all later ones, unless they have been started."""
        with self._lock:
            self._remaining = {
                worker: pieces[: max(0, first_piece - pieces.start)] for worker, pieces in self._remaining.items()
            }

    def _run_worker(self, worker: int) -> None:
        while pieces := self._claim_slice(worker):
            start = time.perf_counter()
            try:
                self._results[pieces.start] = self._work(worker, pieces)
            except Exception as error:  # the earlier pieces go on, so the same error is reported whatever the split
                self._failures[pieces.start] = error
                self._cancel_from(pieces.start)
                continue
            end = time.perf_counter()
            self.slices.append(Slice(worker, pieces, start, end))
            self._estimates[worker].observe(self.size(pieces), max(_CLOCK_RESOLUTION, end - start))

    def finish(self) -> list[Result]:
        """Do all the work, and return the result of each call in the order of the pieces.

        Threads exist only during this call, so the process stays safe to fork. `runtime.trace` knows this method by
        its name, and counts the time in it as waiting for workers, so the threads must be joined here.
        """
        first_worker, *other_workers = self._remaining
        threads = []
        try:
            for worker in other_workers:
                thread = threading.Thread(target=self._run_worker, args=[worker])
                thread.start()
                threads.append(thread)
            self._run_worker(first_worker)
            for thread in threads:
                thread.join()
        except BaseException:  # Ctrl-C
            self._cancel_from(0)
            for thread in threads:
                thread.join()
            raise
        if self._failures:
            raise self._failures[min(self._failures)]
        return [self._results[first_piece] for first_piece in sorted(self._results)]
