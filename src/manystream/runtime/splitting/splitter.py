"""Plan each batch from the speeds that the earlier ones showed."""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate

from manystream.runtime import trace
from manystream.runtime.settings import setting
from manystream.runtime.splitting.batch import Batch, Result, Slice
from manystream.runtime.splitting.estimates import Worker, estimate_for
from manystream.runtime.splitting.policies import POLICIES, Shares, useful_workers
from manystream.runtime.wording import counted

Plan = dict[int, range]  # the pieces of each worker

_RETRY_SHARE = 0.01  # of all time, for measuring again a worker that was left out
_MIN_GAIN_FROM_MOVING = 0.04


class Splitter:
    """Divides the batches of one job among workers.

    A batch is a row of pieces, each with a size that is a rough count of operations. A worker gets runs of whole
    pieces. Pieces never depend on the split, so neither do results, if those of the pieces are kept apart or are added
    in order. Without `takes_over`, each worker does only the share that the policy gave it.
    """

    def __init__(self, job: str, workers: Sequence[Worker], policy: str | None = None, takes_over: bool = True) -> None:
        if not policy:  # with one worker the setting has no effect, and reading it would make a profile tune it
            policy = setting("split.policy") if len(workers) > 1 else "curve"
        self._job = job
        self._workers = workers
        self._takes_over = takes_over
        self._estimates = [estimate_for(job, worker) for worker in workers]
        self._policy = POLICIES[policy]()
        self._settled_plan: Plan = {}
        self._move_seconds = 0.0  # that the last change of the settled plan took
        self._lost_seconds = 0.0  # by keeping the settled plan while there was a better one

    def run(self, sizes: Iterable[float], work: Callable[[int, range], Result]) -> list[Result]:
        """Call `work(worker, pieces)` until all pieces are done, and return the results in the order of the pieces."""
        bounds = _bounds_of(sizes)
        if len(bounds) == 1:
            return []
        plan = self._plan(bounds, may_retry=True)
        return self._run_batch(Batch(bounds, plan, self._estimates, work, self._takes_over), plan)

    def run_settled(
        self,
        sizes: Iterable[float],
        settle: Callable[[Mapping[int, range]], object],
        work: Callable[[int, range], Result],
    ) -> list[Result]:
        """Like `run`, for a batch that is repeated, on workers that must first load the data of their pieces.

        `settle(plan)` does that loading. Since it takes time, the plan changes only when keeping it has cost as much
        as the last change did.
        """
        bounds = _bounds_of(sizes)
        plan = self._plan(bounds, may_retry=not self._settled_plan)
        if self._settled_plan:
            self._count_lost_time(bounds, plan)
        if not self._settled_plan or self._lost_seconds > self._move_seconds:
            started = time.perf_counter()
            settle(plan)
            self._move_seconds = time.perf_counter() - started
            self._settled_plan = plan
            self._lost_seconds = 0.0
        batch = Batch(bounds, self._settled_plan, self._estimates, work, takes_over=False)
        return self._run_batch(batch, self._settled_plan)

    def _plan(self, bounds: Sequence[float], may_retry: bool) -> Plan:
        """Return the pieces of each worker that gets any."""
        estimates = self._estimates
        size = bounds[-1]
        piece_count = len(bounds) - 1
        if piece_count == 1 or len(estimates) == 1:
            fastest = min(range(len(estimates)), key=lambda worker: estimates[worker].curve.seconds(size))
            return {fastest: range(piece_count)}
        chosen = useful_workers(estimates, [worker.kind for worker in self._workers], size)
        shares = self._policy.shares({worker: estimates[worker] for worker in chosen}, size)
        plan = self._round_to_pieces(bounds, shares)
        if may_retry:
            self._retry_idle_workers(plan, size / piece_count)
        return {worker: pieces for worker, pieces in plan.items() if pieces}

    def _round_to_pieces(self, bounds: Sequence[float], shares: Shares) -> Plan:
        """Turn shares into runs of whole pieces. A piece that straddles a cut goes to the side that it delays less."""
        plan = {}
        first_piece = 0
        later_workers = list(shares)
        for worker, cumulative_share in zip(shares, accumulate(shares.values()), strict=True):
            later_workers = later_workers[1:]
            cut = len(bounds) - 1
            if later_workers:
                wanted_bound = cumulative_share * bounds[-1]
                cut = bisect_left(bounds, wanted_bound, first_piece, cut)
                later_speed = sum(1 / self._estimates[other].curve.rate for other in later_workers)
                delay_here = (bounds[cut] - wanted_bound) * self._estimates[worker].curve.rate
                delay_later = (wanted_bound - bounds[cut - 1]) / later_speed
                if cut > first_piece and delay_here > delay_later:
                    cut -= 1
            plan[worker] = range(first_piece, cut)
            first_piece = cut
        return plan

    def _retry_idle_workers(self, plan: Plan, piece_size: float) -> None:
        """Give one piece to each worker that has been left out for long, in case it has become faster."""
        for worker, estimate in enumerate(self._estimates):
            if not plan.get(worker) and estimate.idle_seconds * _RETRY_SHARE > estimate.curve.seconds(piece_size):
                donor = max(plan, key=lambda other: len(plan[other]))
                pieces = plan[donor]
                if len(pieces) > 1:
                    plan[donor] = pieces[:-1]
                    plan[worker] = pieces[-1:]

    def _expected_seconds(self, bounds: Sequence[float], plan: Plan) -> float:
        return max(
            self._estimates[worker].curve.seconds(bounds[pieces.stop] - bounds[pieces.start])
            for worker, pieces in plan.items()
        )

    def _count_lost_time(self, bounds: Sequence[float], new_plan: Plan) -> None:
        """Add what one more batch by the settled plan will lose, or start again from 0 if that plan is good enough."""
        settled_seconds = self._expected_seconds(bounds, self._settled_plan)
        new_seconds = self._expected_seconds(bounds, new_plan)
        if settled_seconds > new_seconds * (1 + _MIN_GAIN_FROM_MOVING):
            self._lost_seconds = self._lost_seconds + settled_seconds - new_seconds
        else:
            self._lost_seconds = 0.0

    def _run_batch(self, batch: Batch[Result], plan: Plan) -> list[Result]:
        """Return a batch's results, and tell the policy how long each planned share took or would have taken."""
        started = time.perf_counter()
        results = batch.finish()
        batch_seconds = time.perf_counter() - started
        share_seconds = {}
        for worker, estimate in enumerate(self._estimates):
            slices = [done for done in batch.slices if done.worker == worker]
            busy_seconds = sum(done.end - done.start for done in slices)
            if not slices:
                estimate.idle_seconds += batch_seconds
            elif worker in plan:
                size_done = sum(batch.size(done.pieces) for done in slices)
                share_seconds[worker] = busy_seconds * batch.size(plan[worker]) / size_done
            if trace.timing:
                trace.timing.add_worker_time(self._job, self._workers[worker].name, busy_seconds, batch_seconds)
                self._record_slices(trace.timing, slices)
        self._policy.learn(share_seconds)
        return results

    def _record_slices(self, recording: trace.Recording, slices: Iterable[Slice]) -> None:
        for done in slices:
            name = f"{self._job}, {counted(len(done.pieces), 'piece')}"
            recording.add_span(self._workers[done.worker].name, name, done.start, done.end)


def _bounds_of(sizes: Iterable[float]) -> list[float]:
    """Return the running totals of the pieces' sizes, from 0. A size below 1 counts as 1."""
    return [0.0, *accumulate(max(1.0, float(size)) for size in sizes)]
