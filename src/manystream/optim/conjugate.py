"""Nonlinear conjugate gradients, for an objective that may change between steps, as it does from batch to batch.

The classic form is Polak-Ribière's with a careful line search, started afresh on each objective. The improved one
- preconditions with the running root mean square of each weight's gradient,
- keeps its direction across objectives, and restarts only by Powell's test or when the direction is no descent,
- starts each search from the step that the last one's two ends say would have been best. That trial is nearly always
  accepted, and its gradient is the next direction's, so a step costs one evaluation.
"""

import math
from typing import NamedTuple

from manystream.kernels import Array
from manystream.optim.base import Iteration, Optimiser, Problem, finite

_SUFFICIENT_DECREASE, _MOST_TRIALS, _MOST_GROWTH = 1e-4, 20, 4.0
_CAREFUL, _LOOSE = 0.1, 0.9  # the share of the first slope that may be left at the end of a search
_SMOOTHING, _DAMPING = 0.1, 0.1  # of the preconditioner; the second is a share of a typical gradient
_POWELL = 0.9  # restart when successive gradients overlap by this share
_LEAST_GAIN = 1e-3  # of a new objective, expected from the first trial on it
_CARRY = 0.5  # of the direction, into the next objective


class _Point(NamedTuple):
    step: float
    objective: float
    slope: float


def _lowest_between(a: _Point, b: _Point) -> float:
    """The minimum of the cubic through two points with their slopes (Nocedal and Wright, eq. 3.59), or NaN."""
    d1 = a.slope + b.slope - 3 * (a.objective - b.objective) / (a.step - b.step)
    d2 = math.copysign(math.sqrt(square), b.step - a.step) if (square := d1 * d1 - a.slope * b.slope) >= 0 else math.nan
    return b.step - (b.step - a.step) * (b.slope + d2 - d1) / ((b.slope - a.slope + 2 * d2) or math.nan)


def _held(value: float, low: float, high: float, otherwise: float) -> float:
    return min(max(value, low), high) if math.isfinite(value) else otherwise


class ConjugateGradients(Optimiser):
    """It takes an l2 penalty, and neither an l1 penalty nor the problem's `scale`."""

    def __init__(self, problem: Problem, improved: bool) -> None:
        self.device, self._problem, self._improved = problem.device, problem, improved
        self._vectors = self.device.vectors
        names = ["anchor", "direction", "previous"] + ["squares", "factors"] * improved
        self.arrays = {name: self.device.zeros(len(problem.x)) for name in names}
        self.arrays |= {"x": problem.x, "gradient": problem.gradient}
        # "length" is g · M⁻¹g at x, and "step" the next search's first trial.
        self.numbers = {"objective": None, "objectives": 0, "length": 0.0, "slope": 0.0, "step": 0.0}

    def weights(self) -> Array:
        return self._problem.x

    def minimise(self, searches: int) -> float:
        """Take some steps on an objective that may have changed. Returns its value at the start."""
        self._begin()
        first = self.numbers["objective"]
        for _ in range(searches):
            if self.step() is None:
                break
        return first

    def _dot(self, first: str, second: str, factors: str = "") -> float:
        return self._vectors.dot(self.arrays[first], self.arrays[second], self.arrays.get(factors), self.device.threads)

    def _combine(self, out: str, a: float, first: str, b: float, second: str, factors: str = "") -> None:
        own = self.arrays
        with self.device.parallel():
            self._vectors.combine(own[out], a, own[first], b, own[second], own.get(factors))

    def _evaluate(self) -> float:
        l2 = self._problem.penalty.l2
        self._combine("gradient", 2 * l2, "x", 0, "x")
        return self._problem.add_gradient() + (l2 and l2 * self._dot("x", "x"))

    def _turn(self, beta: float) -> None:
        """direction = −M⁻¹g + β · direction, or the first term alone if that would not descend."""
        self._combine("direction", -1, "gradient", beta, "direction", "factors")
        self.numbers["slope"] = self._dot("gradient", "direction") if beta else -self.numbers["length"]
        if beta and self.numbers["slope"] >= 0:
            self._turn(0)

    def _begin(self) -> None:
        numbers, own = self.numbers, self.arrays
        numbers.update(objective=finite(self._evaluate()), objectives=numbers["objectives"] + 1)
        if self._improved:
            rate, typical = (
                max(_SMOOTHING, 1 / numbers["objectives"]),
                self._dot("gradient", "gradient") / len(own["x"]),
            )
            damping = _DAMPING * math.sqrt(typical) + 1e-20
            with self.device.parallel():
                self._vectors.precondition(own["factors"], own["squares"], own["gradient"], rate, damping)
        numbers["length"] = self._dot("gradient", "gradient", "factors")
        self._turn(_CARRY if self._improved else 0)
        if not (self._improved and numbers["step"]):
            numbers["step"] = 1 / math.sqrt(self._dot("direction", "direction") or 1)
        elif numbers["slope"] < 0:  # a kink may have left a step so short that its gain is lost in rounding
            numbers["step"] = max(numbers["step"], _LEAST_GAIN * abs(numbers["objective"]) / -numbers["slope"])

    def _search(self, start: _Point) -> tuple[_Point, int]:
        """Bracket a point that meets the strong Wolfe conditions, and close in. x is left at the point returned."""
        low, high, step = start, None, self.numbers["step"]
        for trial in range(1, _MOST_TRIALS + 1):
            point = self._try(step)
            if not point.objective <= min(low.objective, start.objective + _SUFFICIENT_DECREASE * step * start.slope):
                high = point
            elif abs(point.slope) <= -(_LOOSE if self._improved else _CAREFUL) * start.slope:
                return point, trial
            elif point.slope * (step - low.step) >= 0:
                low, high = point, low
            elif high is None:
                step, low = _held(_lowest_between(low, point), 1.1 * step, _MOST_GROWTH * step, 2 * step), point
                continue
            else:
                low = point
            left, right = sorted((low.step, high.step))
            if -start.slope * (right - left) <= 1e-7 * abs(start.objective):  # lost in rounding
                break
            margin = 0.1 * (right - left)
            step = _held(_lowest_between(low, high), left + margin, right - margin, (left + right) / 2)
        return self._try(low.step), trial + 1

    def _try(self, step: float) -> _Point:
        self._combine("x", step, "direction", 1, "anchor")
        return _Point(step, self._evaluate(), self._dot("gradient", "direction"))

    def step(self) -> Iteration | None:
        numbers = self.numbers
        if numbers["objective"] is None:
            self._begin()
        if not numbers["slope"] < 0:
            return None
        self._combine("anchor", 1, "x", 0, "x")
        self._combine("previous", 1, "gradient", 0, "gradient")
        start = _Point(0.0, numbers["objective"], numbers["slope"])
        end, trials = self._search(start)
        if not end.step:
            return None
        length, overlap = self._dot("gradient", "gradient", "factors"), self._dot("gradient", "previous", "factors")
        beta = max(0.0, (length - overlap) / numbers["length"])
        numbers.update(objective=end.objective, length=length)
        self._turn(0 if self._improved and abs(overlap) >= _POWELL * length else beta)
        if self._improved:
            numbers["step"] = _held(_lowest_between(start, end), end.step / 2, 2 * end.step, end.step)
        else:
            numbers["step"] = end.step * min(_MOST_GROWTH, start.slope / (numbers["slope"] or start.slope))
        return Iteration(end.objective, math.sqrt(self._dot("x", "x")), len(self._problem.x), None, trials, end.step)
