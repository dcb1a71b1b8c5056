"""Nonlinear conjugate gradients, for an objective that may change between steps, as it does from batch to batch.

The classic form is Polak-Ribière's with a careful line search, started afresh on each objective. The improved one
- preconditions with the running root mean square of each weight's gradient,
- keeps its direction across objectives, and restarts only by Powell's test or when the direction is no descent,
- starts each search from the step size that would have been best in the last search, judged from its two ends. That
  trial is nearly always accepted, and its gradient gives the next direction, so a step costs one evaluation.

Below, g is the gradient and M⁻¹ the diagonal preconditioner, which is the identity in the classic form.
"""

import math
from typing import NamedTuple

from manystream.kernels import Array
from manystream.optim.base import Iteration, Optimiser, Problem, require_finite

# The line search.
_SUFFICIENT_DECREASE = 1e-4  # Armijo's constant
_MAX_TRIALS = 20
_MAX_GROWTH = 4.0  # of the step size, from one trial or search to the next
_ROUNDING = 1e-7  # a fraction of the objective that is lost in rounding
_CLASSIC_SLOPE_LEFT = 0.1  # the fraction of the first slope that may be left at the end of a search
_IMPROVED_SLOPE_LEFT = 0.9

# The improved form.
_SMOOTHING = 0.1  # the weight of the newest gradient in the preconditioner
_DAMPING = 0.1  # of the preconditioner, as a fraction of a typical gradient
_POWELL_OVERLAP = 0.9  # restart when successive gradients overlap by this fraction
_MIN_FIRST_GAIN = 1e-3  # the fraction of a new objective that the first trial on it is expected to gain
_CARRY_OVER = 0.5  # the fraction of the direction that is kept for the next objective


class _Point(NamedTuple):
    """A point on the line that is being searched."""

    step: float
    objective: float
    slope: float


def _cubic_minimum(a: _Point, b: _Point) -> float:
    """Return the step at the minimum of the cubic through two points (Nocedal and Wright, eq. 3.59), or NaN."""
    d1 = a.slope + b.slope - 3 * (a.objective - b.objective) / (a.step - b.step)
    discriminant = d1 * d1 - a.slope * b.slope
    if discriminant < 0:
        return math.nan
    d2 = math.copysign(math.sqrt(discriminant), b.step - a.step)
    denominator = b.slope - a.slope + 2 * d2
    if denominator == 0:
        return math.nan
    return b.step - (b.step - a.step) * (b.slope + d2 - d1) / denominator


def _clamp(value: float, low: float, high: float, fallback: float) -> float:
    """Return the value held between two bounds, or `fallback` if it is not finite."""
    return min(max(value, low), high) if math.isfinite(value) else fallback


class ConjugateGradients(Optimiser):
    """Takes an l2 penalty into account, but ignores an l1 penalty and the problem's `scale`."""

    def __init__(self, problem: Problem, improved: bool) -> None:
        self.device = problem.device
        self._problem = problem
        self._improved = improved
        names = ["anchor", "direction", "previous"]  # a search starts at the anchor, where g was `previous`
        if improved:
            names += ["squares", "factors"]  # the running mean of g², and M⁻¹
        self.arrays = {name: self.device.zeros(len(problem.x)) for name in names}
        self.arrays |= {"x": problem.x, "gradient": problem.gradient}
        self._preconditioner = self.arrays.get("factors")
        self.numbers = {
            "objective": None,  # at x
            "objectives": 0,  # how many different ones have been seen
            "length": 0.0,  # g · M⁻¹g
            "slope": 0.0,  # g · direction
            "step": 0.0,  # the size of the next search's first trial
        }

    def weights(self) -> Array:
        return self._problem.x

    def minimise(self, searches: int) -> float:
        """Take up to this many steps on an objective that may have changed, and return its value before them."""
        self._start_objective()
        first_objective = self.numbers["objective"]
        for _ in range(searches):
            if self.step() is None:
                break
        return first_objective

    def step(self) -> Iteration | None:
        numbers = self.numbers
        if numbers["objective"] is None:
            self._start_objective()
        if not numbers["slope"] < 0:
            return None
        self._combine("anchor", 1, "x", 0, "x")
        self._combine("previous", 1, "gradient", 0, "gradient")
        start = _Point(0.0, numbers["objective"], numbers["slope"])
        end, trials = self._line_search(start)
        if not end.step:
            return None
        numbers["objective"] = end.objective
        self._next_direction()
        numbers["step"] = self._next_step_size(start, end)
        weight_norm = math.sqrt(self._dot("x", "x"))
        return Iteration(end.objective, weight_norm, len(self._problem.x), trials=trials, step=end.step)

    def _dot(self, first: str, second: str, factors: Array = None) -> float:
        """Return Σ factors ∘ first ∘ second, for two of `arrays`."""
        return self.device.vectors.dot(self.arrays[first], self.arrays[second], factors, self.device.threads)

    def _combine(self, out: str, a: float, first: str, b: float, second: str, factors: Array = None) -> None:
        """Set out = a · factors ∘ first + b · second, for three of `arrays`."""
        arrays = self.arrays
        with self.device.parallel():
            self.device.vectors.combine(arrays[out], a, arrays[first], b, arrays[second], factors)

    def _evaluate(self) -> float:
        """Compute the gradient at x, and return the objective there."""
        l2 = self._problem.penalty.l2
        self._combine("gradient", 2 * l2, "x", 0, "x")
        objective = self._problem.add_gradient()
        if l2:
            objective += l2 * self._dot("x", "x")
        return objective

    def _set_direction(self, beta: float) -> None:
        """Set direction = −M⁻¹g + β · direction, or to the first term alone if the sum would not descend."""
        self._combine("direction", -1, "gradient", beta, "direction", self._preconditioner)
        if not beta:
            self.numbers["slope"] = -self.numbers["length"]
            return
        self.numbers["slope"] = self._dot("gradient", "direction")
        if self.numbers["slope"] >= 0:
            self._set_direction(0)

    def _next_direction(self) -> None:
        """Turn by Polak and Ribière's β, or restart if Powell's test says so."""
        length = self._dot("gradient", "gradient", self._preconditioner)
        overlap = self._dot("gradient", "previous", self._preconditioner)
        beta = max(0.0, (length - overlap) / self.numbers["length"])
        self.numbers["length"] = length
        must_restart = self._improved and abs(overlap) >= _POWELL_OVERLAP * length
        self._set_direction(0 if must_restart else beta)

    def _next_step_size(self, start: _Point, end: _Point) -> float:
        """Return the first trial for the new direction, from the two ends of the search that has just finished."""
        if self._improved:
            return _clamp(_cubic_minimum(start, end), end.step / 2, 2 * end.step, fallback=end.step)
        new_slope = self.numbers["slope"] or start.slope
        return end.step * min(_MAX_GROWTH, start.slope / new_slope)

    def _update_preconditioner(self) -> None:
        rate = max(_SMOOTHING, 1 / self.numbers["objectives"])
        mean_square = self._dot("gradient", "gradient") / len(self._problem.x)
        damping = _DAMPING * math.sqrt(mean_square) + 1e-20
        arrays = self.arrays
        with self.device.parallel():
            self.device.vectors.precondition(arrays["factors"], arrays["squares"], arrays["gradient"], rate, damping)

    def _start_objective(self) -> None:
        """Evaluate a new objective at x, and choose the first direction and step size for it."""
        numbers = self.numbers
        numbers["objective"] = require_finite(self._evaluate())
        numbers["objectives"] += 1
        if self._improved:
            self._update_preconditioner()
        numbers["length"] = self._dot("gradient", "gradient", self._preconditioner)
        self._set_direction(_CARRY_OVER if self._improved else 0)
        if not (self._improved and numbers["step"]):
            numbers["step"] = 1 / math.sqrt(self._dot("direction", "direction") or 1)
        elif numbers["slope"] < 0:  # a kink may have left a step so short that its gain is lost in rounding
            numbers["step"] = max(numbers["step"], _MIN_FIRST_GAIN * abs(numbers["objective"]) / -numbers["slope"])

    def _try_step(self, step: float) -> _Point:
        self._combine("x", step, "direction", 1, "anchor")
        objective = self._evaluate()
        return _Point(step, objective, self._dot("gradient", "direction"))

    def _line_search(self, start: _Point) -> tuple[_Point, int]:
        """Bracket a point that meets the strong Wolfe conditions, and close in on it.

        Return the point at which x is left, and the number of trials.
        """
        slope_left = _IMPROVED_SLOPE_LEFT if self._improved else _CLASSIC_SLOPE_LEFT
        low = start  # the lowest point so far
        high = None  # the other end of the bracket, once there is one
        step = self.numbers["step"]
        for trial in range(1, _MAX_TRIALS + 1):
            point = self._try_step(step)
            highest_allowed = min(low.objective, start.objective + _SUFFICIENT_DECREASE * step * start.slope)
            if not point.objective <= highest_allowed:  # which a NaN is not either
                high = point
            elif abs(point.slope) <= -slope_left * start.slope:
                return point, trial
            elif point.slope * (step - low.step) >= 0:  # the minimum lies back towards `low`
                high = low
                low = point
            elif high is None:  # still descending, so go further
                step = _clamp(_cubic_minimum(low, point), 1.1 * step, _MAX_GROWTH * step, fallback=2 * step)
                low = point
                continue
            else:
                low = point
            left, right = sorted((low.step, high.step))
            if -start.slope * (right - left) <= _ROUNDING * abs(start.objective):
                break
            margin = 0.1 * (right - left)
            step = _clamp(_cubic_minimum(low, high), left + margin, right - margin, fallback=(left + right) / 2)
        return self._try_step(low.step), trial + 1
