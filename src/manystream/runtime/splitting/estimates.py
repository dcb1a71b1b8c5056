"""How long a worker takes for a given amount of a job. It is learnt during the work, and kept for later runs."""

import atexit
import math
from contextlib import suppress
from typing import NamedTuple

from manystream.runtime import machine
from manystream.runtime.errors import OutputError

Timing = tuple[float, float]  # the size of a call, and its seconds

# A call that takes this many times more or less than expected is a surprise. Two in a row mean a change of speed.
_SURPRISING_RATIO = 1.3
_TIMINGS_PER_OCTAVE = 3  # so many are kept among the sizes between two powers of 2
_RECENT_TIMINGS = 3
_WEIGHT_DECAY = 0.9  # a timing's weight in the fit shrinks by this factor with each later one
_MIN_SIZE_RATIO = 1.5  # sizes that are closer together say nothing about the fixed cost
_MAX_FIXED_SHARE = 0.95  # of the quickest call
_MIN_SECONDS_TO_SAVE = 0.25  # a shorter job says too little to be remembered
_TOPIC = "speeds"


class Curve(NamedTuple):
    """The time of one call, as a linear function of its size."""

    fixed: float  # seconds for each call
    rate: float  # seconds for each unit of size

    def seconds(self, size: float) -> float:
        return self.fixed + self.rate * size


class Worker(NamedTuple):
    """A thread or a device that can take part in a batch."""

    name: str
    kind: str  # workers of one kind share the curve that is saved for later runs
    guess: Curve  # used until there is a measurement


def fit_curve(timings: list[Timing], fixed: float) -> Curve:
    """Return the weighted least-squares line through `timings`, which are listed oldest first.

    Old timings weigh less. So do long ones, because noise grows with the time taken. If the sizes are too much alike
    to show the fixed cost, `fixed` is used for it.
    """
    # Weighted sums, where x is the size and y the seconds.
    sum_weights = sum_x = sum_y = sum_xx = sum_xy = sum_yy = 0.0
    for age, (x, y) in enumerate(reversed(timings)):
        weight = _WEIGHT_DECAY**age / y
        sum_weights += weight
        sum_x += weight * x
        sum_y += weight * y
        sum_xx += weight * x * x
        sum_xy += weight * x * y
        sum_yy += weight * y * y
    if max(timings)[0] >= _MIN_SIZE_RATIO * min(timings)[0]:
        determinant = sum_weights * sum_xx - sum_x * sum_x
        rate = (sum_weights * sum_xy - sum_x * sum_y) / determinant
        fixed = (sum_y - sum_x * rate) / sum_weights
        # Subtract two standard errors: too high a fixed cost would prevent the small calls that could correct it.
        variance = max(0.0, sum_yy - fixed * sum_y - rate * sum_xy) / max(1, len(timings) - 2)
        fixed -= 2 * math.sqrt(variance * sum_xx / determinant)
    quickest = min(seconds for _, seconds in timings)
    fixed = max(0.0, min(fixed, _MAX_FIXED_SHARE * quickest))
    return Curve(fixed, (sum_xy - fixed * sum_x) / sum_xx)


def _with_timing(timings: list[Timing], size: float, seconds: float) -> list[Timing]:
    """Return `timings` and a new one, without the oldest of a similar size if there are enough of those."""
    octave = math.frexp(size)[1]
    similar = [timing for timing in timings if math.frexp(timing[0])[1] == octave]
    if len(similar) >= _TIMINGS_PER_OCTAVE:
        timings = [timing for timing in timings if timing is not similar[0]]
    return [*timings, (size, seconds)]


class SpeedEstimate:
    """What is known about the speed of one worker at one job."""

    def __init__(self, curve: Curve, idle_seconds: float = 0.0) -> None:
        self.curve = curve
        self.idle_seconds = idle_seconds  # for which others have worked since this worker last did
        self.busy_seconds = 0.0
        self.largest = 0.0  # the size of its largest call so far
        self._surprise = 0.0  # the last call's ratio to its expected time if that was surprising, or else 0
        self._timings: list[Timing] = []  # replaced and never changed in place, since threads may share an estimate

    @property
    def speed(self) -> float:
        """The size that the latest calls did in a second, fixed costs included."""
        recent = self._timings[-_RECENT_TIMINGS:]
        if not recent:
            return 1 / self.curve.rate
        return sum(size for size, _ in recent) / sum(seconds for _, seconds in recent)

    def observe(self, size: float, seconds: float) -> None:
        """Learn from a call of this size that took so many seconds."""
        timings = self._timings
        ratio = seconds / self.curve.seconds(size)
        is_first_call = not self.largest
        self.largest = max(self.largest, size)
        self.busy_seconds += seconds
        self.idle_seconds = 0.0
        if is_first_call and ratio > _SURPRISING_RATIO:  # it may have compiled its kernels
            return
        last_surprise = self._surprise
        self._surprise = 0.0
        if _is_surprising(timings, size, ratio):
            if not last_surprise or (last_surprise > 1) != (ratio > 1):
                self._surprise = ratio
                return
            # The speed has changed. Scale the earlier timings by the milder of the two surprises.
            change = min(last_surprise, ratio, key=lambda factor: abs(math.log(factor)))
            timings = [(old_size, old_seconds * change) for old_size, old_seconds in timings]
        timings = _with_timing(timings, size, seconds)
        self._timings = timings
        self.curve = fit_curve(timings, self.curve.fixed)


def _is_surprising(timings: list[Timing], size: float, ratio: float) -> bool:
    """Return whether a call was far from its expected time, though calls of about its size have been timed."""
    if len(timings) < 2:
        return False
    is_familiar_size = min(timings)[0] / _SURPRISING_RATIO <= size <= max(timings)[0] * _SURPRISING_RATIO
    return is_familiar_size and not 1 / _SURPRISING_RATIO < ratio < _SURPRISING_RATIO


_estimates: dict[tuple[str, Worker], SpeedEstimate] = {}


def _entry_name(job: str, worker: Worker) -> str:
    return f"{job} on {worker.kind}"


def _load(job: str, worker: Worker) -> SpeedEstimate:
    """Return the estimate that an earlier run saved, or the worker's guess if there is no valid one."""
    match machine.load(_TOPIC).get(_entry_name(job, worker)):
        case [float(fixed), float(rate), float(idle_seconds)] if 0 <= fixed < math.inf and 0 < rate < math.inf:
            return SpeedEstimate(Curve(fixed, rate), idle_seconds)
    return SpeedEstimate(worker.guess)


def estimate_for(job: str, worker: Worker) -> SpeedEstimate:
    """Return this process's one estimate for a worker at a job."""
    if (job, worker) not in _estimates:
        _estimates[job, worker] = _load(job, worker)
    return _estimates[job, worker]


@atexit.register
def save() -> None:
    """Save the estimates for later runs. Each kind of worker is represented by the one that was measured longest."""
    long_jobs = {job for (job, _), estimate in _estimates.items() if estimate.busy_seconds >= _MIN_SECONDS_TO_SAVE}
    entries = {}
    for (job, worker), estimate in sorted(_estimates.items(), key=lambda item: item[1].busy_seconds):
        if job in long_jobs:
            fixed, rate = estimate.curve
            entries[_entry_name(job, worker)] = [float(fixed), float(rate), float(estimate.idle_seconds)]
    if entries:
        with suppress(OutputError):  # the next run will measure again
            machine.store(_TOPIC, entries)
