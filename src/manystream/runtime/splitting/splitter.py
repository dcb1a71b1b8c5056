"""Plan each batch from what the earlier ones showed."""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from manystream.runtime import trace
from manystream.runtime.settings import setting
from manystream.runtime.splitting.batch import Batch, Result
from manystream.runtime.splitting.estimates import Worker, estimate_for
from manystream.runtime.splitting.policies import POLICIES, Policy, Shares, useful

_SHARE_FOR_RETRIES = 0.01  # of all time, for measuring again a worker that was left out
_LEAST_GAIN_FROM_MOVING = 0.04


class Splitter:
    """A batch is a row of pieces, each with a size in rough operations. A worker is given runs of whole pieces.

    Pieces never depend on the split. So neither do results, if each piece's is kept apart or is added in order.
    Without `takes_over`, each worker does just the share that the policy gave it.
    """

    def __init__(self, job: str, workers: Sequence[Worker], policy: str | None = None, takes_over: bool = True) -> None:
        self._job, self._workers, self._takes_over = job, workers, takes_over
        self._estimates = [estimate_for(job, worker) for worker in workers]
        self._policy: Policy = POLICIES[policy or (setting("split.policy") if len(workers) > 1 else "curve")]()
        self._settled: dict[int, range] = {}
        self._moving_seconds = self._lost_seconds = 0.0

    def _in_pieces(self, marks: Sequence[float], shares: Shares) -> dict[int, range]:
        """A piece that straddles a cut goes to the side that it delays less."""
        ranges, first, later = {}, 0, list(shares)
        for worker, reach in zip(shares, accumulate(shares.values()), strict=True):
            cut, later = len(marks) - 1, later[1:]
            if later:
                wanted, own = reach * marks[-1], self._estimates[worker].curve.rate
                cut = bisect_left(marks, wanted, first, cut)
                speed = sum(1 / self._estimates[other].curve.rate for other in later)
                cut -= cut > first and (marks[cut] - wanted) * own > (wanted - marks[cut - 1]) / speed
            ranges[worker], first = range(first, cut), cut
        return ranges

    def _plan(self, marks: Sequence[float], may_retry: bool) -> dict[int, range]:
        estimates, size, piece = self._estimates, marks[-1], marks[-1] / (len(marks) - 1)
        if len(marks) == 2 or len(estimates) == 1:
            return {
                min(range(len(estimates)), key=lambda own: estimates[own].curve.seconds(size)): range(len(marks) - 1)
            }
        chosen = useful(estimates, [worker.kind for worker in self._workers], size)
        shares = self._policy.shares({worker: estimates[worker] for worker in chosen}, size)
        ranges = self._in_pieces(marks, shares)
        for worker, estimate in enumerate(estimates if may_retry else ()):
            if not ranges.get(worker) and estimate.unused * _SHARE_FOR_RETRIES > estimate.curve.seconds(piece):
                donor = max(ranges, key=lambda own: len(ranges[own]))
                if len(ranges[donor]) > 1:
                    ranges[donor], ranges[worker] = ranges[donor][:-1], ranges[donor][-1:]
        return {worker: pieces for worker, pieces in ranges.items() if pieces}

    def _expected(self, marks: Sequence[float], ranges: Mapping[int, range]) -> float:
        return max(self._estimates[own].curve.seconds(marks[to.stop] - marks[to.start]) for own, to in ranges.items())

    def _finish(self, batch: Batch[Result], ranges: Mapping[int, range]) -> list[Result]:
        started, results = time.perf_counter(), batch.finish()
        seconds, own_share = time.perf_counter() - started, {}
        for worker, estimate in enumerate(self._estimates):
            slices = [own for own in batch.slices if own.worker == worker]
            busy = sum(own.end - own.start for own in slices)
            if not slices:
                estimate.unused += seconds
            elif worker in ranges:
                own_share[worker] = busy * batch.size(ranges[worker]) / sum(batch.size(own.pieces) for own in slices)
            if trace.timing:
                trace.timing.worker(self._job, name := self._workers[worker].name, busy, seconds)
                for own in slices:
                    trace.timing.span(name, f"{self._job}, {len(own.pieces)} pieces", own.start, own.end)
        self._policy.learn(own_share)
        return results

    def run(self, sizes: Iterable[float], work: Callable[[int, range], Result]) -> list[Result]:
        """The results of `work(worker, pieces)`, in the order of the pieces."""
        if len(marks := _marks(sizes)) == 1:
            return []
        ranges = self._plan(marks, may_retry=True)
        return self._finish(Batch(marks, ranges, self._estimates, work, self._takes_over), ranges)

    def run_settled(
        self, sizes: Iterable[float], settle: Callable[[Mapping[int, range]], Any], work: Callable[[int, range], Result]
    ) -> list[Result]:
        """For a batch that comes again and again, to workers that must `settle` on their shares at some cost.

        Shares move only once staying has cost as much as the last move did.
        """
        ranges = self._plan(marks := _marks(sizes), may_retry=not self._settled)
        if self._settled:
            staying, moving = self._expected(marks, self._settled), self._expected(marks, ranges)
            is_worse = staying > moving * (1 + _LEAST_GAIN_FROM_MOVING)
            self._lost_seconds = self._lost_seconds + staying - moving if is_worse else 0.0
        if not self._settled or self._lost_seconds > self._moving_seconds:
            started = time.perf_counter()
            settle(ranges)
            self._settled, self._moving_seconds, self._lost_seconds = ranges, time.perf_counter() - started, 0.0
        return self._finish(Batch(marks, self._settled, self._estimates, work, False), self._settled)


def _marks(sizes: Iterable[float]) -> list[float]:
    return [0.0, *accumulate(max(1.0, float(size)) for size in sizes)]
