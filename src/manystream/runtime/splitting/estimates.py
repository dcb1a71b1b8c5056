"""How long a worker takes for a given amount of a job, learnt as it works and kept for later runs."""

import atexit
import math
from contextlib import suppress
from typing import NamedTuple

from manystream.runtime import machine
from manystream.runtime.errors import OutputError

_SURPRISE = 1.3  # a ratio to the expected time. Two in a row mean that the worker's speed has changed
_KEPT_AN_OCTAVE, _FADING = 3, 0.9
_SPREAD_FOR_A_LINE = 1.5  # of the sizes; with less, they say nothing of the fixed cost
_SECONDS_WORTH_KEEPING = 0.25


class Curve(NamedTuple):
    """Seconds for one call."""

    fixed: float
    rate: float  # for each unit of size

    def seconds(self, size: float) -> float:
        return self.fixed + self.rate * size


class Worker(NamedTuple):
    name: str
    kind: str  # workers of a kind share what is remembered
    guess: Curve


def fitted(points: list[tuple[float, float]], fixed: float) -> Curve:
    """Least squares through (size, seconds), oldest first. Noise grows with the time taken, so weights fall with it."""
    total = size = seconds = square = product = scatter = 0.0
    for age, (x, y) in enumerate(reversed(points)):
        weight = _FADING**age / y
        total, size, seconds = total + weight, size + weight * x, seconds + weight * y
        square, product, scatter = square + weight * x * x, product + weight * x * y, scatter + weight * y * y
    if max(points)[0] >= _SPREAD_FOR_A_LINE * min(points)[0]:
        spread = total * square - size * size
        rate = (total * product - size * seconds) / spread
        fixed = (seconds - size * rate) / total
        # Less two standard errors. Too high a cost would stop the small calls that could correct it.
        variance = max(0.0, scatter - fixed * seconds - rate * product) / max(1, len(points) - 2)
        fixed -= 2 * math.sqrt(variance * square / spread)
    fixed = max(0.0, min(fixed, 0.95 * min(y for _, y in points)))
    return Curve(fixed, (product - fixed * size) / square)


class SpeedEstimate:
    def __init__(self, curve: Curve, unused: float = 0.0) -> None:
        self.curve, self.unused = curve, unused  # seconds for which others have worked since this one did
        self.largest = self.worked = self._surprise = 0.0
        self._points: list[tuple[float, float]] = []  # replaced and never changed, for threads may share a estimate

    @property
    def speed(self) -> float:
        """Lately, fixed costs included."""
        latest = self._points[-_KEPT_AN_OCTAVE:]
        return sum(x for x, _ in latest) / sum(y for _, y in latest) if latest else 1 / self.curve.rate

    def observe(self, size: float, seconds: float) -> None:
        points, ratio, is_first = self._points, seconds / self.curve.seconds(size), not self.largest
        self.largest, self.worked, self.unused = max(self.largest, size), self.worked + seconds, 0.0
        if is_first and ratio > _SURPRISE:  # it may have compiled its kernels
            return
        is_familiar = len(points) > 1 and min(points)[0] / _SURPRISE <= size <= max(points)[0] * _SURPRISE
        before, self._surprise = self._surprise, 0.0
        if is_familiar and not 1 / _SURPRISE < ratio < _SURPRISE:
            if not before or (before > 1) != (ratio > 1):
                self._surprise = ratio
                return
            change = min(before, ratio, key=lambda own: abs(math.log(own)))
            points = [(x, y * change) for x, y in points]
        alike = [point for point in points if math.frexp(point[0])[1] == math.frexp(size)[1]]
        dropped = alike[0] if len(alike) >= _KEPT_AN_OCTAVE else None
        self._points = points = [*(point for point in points if point is not dropped), (size, seconds)]
        self.curve = fitted(points, self.curve.fixed)


_estimates: dict[tuple[str, Worker], SpeedEstimate] = {}


def estimate_for(job: str, worker: Worker) -> SpeedEstimate:
    if (job, worker) not in _estimates:
        match machine.load("speeds").get(f"{job} on {worker.kind}"):
            case [float(fixed), float(rate), float(unused)] if 0 <= fixed < math.inf and 0 < rate < math.inf:
                _estimates[job, worker] = SpeedEstimate(Curve(fixed, rate), unused)
            case _:
                _estimates[job, worker] = SpeedEstimate(worker.guess)
    return _estimates[job, worker]


@atexit.register
def save() -> None:
    """Of each kind, the worker that worked longest."""
    jobs = {job for (job, _), estimate in _estimates.items() if estimate.worked >= _SECONDS_WORTH_KEEPING}
    entries = {
        f"{job} on {worker.kind}": [*map(float, estimate.curve), float(estimate.unused)]
        for (job, worker), estimate in sorted(_estimates.items(), key=lambda item: item[1].worked)
        if job in jobs
    }
    if entries:
        with suppress(OutputError):  # the next run will measure again
            machine.store("speeds", entries)
