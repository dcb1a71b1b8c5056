"""Who takes part in a batch, and the three ways to choose their shares."""

import math
from collections.abc import Mapping, Sequence

from manystream.runtime.splitting.estimates import Curve, SpeedEstimate

Shares = dict[int, float]  # by worker; they add up to 1
_SECONDS_TO_START = 2e-4  # a thread, and to win the interpreter's lock for it
_LEAST_GAIN = 0.04  # from a kind of worker. Less is lost again in getting in the others' way
_FIRST_STEP, _SMALLEST_STEP, _LARGEST_STEP = 0.3, 0.005, 0.6  # of a share's logarithm


def balanced(curves: Mapping[int, Curve], size: float) -> tuple[float, Shares]:
    """The time T at which all end together: Σ (T − fixed) / rate = size, over those whose fixed cost is below T."""
    taken: Shares = {}
    seconds, speed, head_start = math.inf, 0.0, 0.0
    for worker in sorted(curves, key=lambda own: curves[own].fixed):
        fixed, rate = curves[worker].fixed + _SECONDS_TO_START * len(taken), curves[worker].rate
        if fixed >= seconds:
            break
        taken[worker], speed, head_start = fixed, speed + 1 / rate, head_start + fixed / rate
        seconds = (size + head_start) / speed
    return seconds, {worker: (seconds - taken[worker]) / curves[worker].rate / size for worker in sorted(taken)}


def useful(estimates: Sequence[SpeedEstimate], kinds: Sequence[str], size: float) -> list[int]:
    curves = {worker: estimate.curve for worker, estimate in enumerate(estimates)}
    seconds, shares = balanced(curves, size)
    for kind in sorted(set(kinds), key=lambda own: sum(share for at, share in shares.items() if kinds[at] == own)):
        others = {worker: curve for worker, curve in curves.items() if kinds[worker] != kind}
        if others and (without := balanced(others, size))[0] < seconds * (1 + _LEAST_GAIN):
            curves, shares = others, without[1]
    return list(shares)


def _normalised(weights: Shares) -> Shares:
    total = sum(weights.values())
    return {worker: weight / total for worker, weight in weights.items()}


class Policy:
    def shares(self, estimates: Mapping[int, SpeedEstimate], size: float) -> Shares:
        raise NotImplementedError

    def learn(self, seconds: Mapping[int, float]) -> None:
        """How long each worker's share took."""


class Proportional(Policy):
    def shares(self, estimates: Mapping[int, SpeedEstimate], size: float) -> Shares:
        return _normalised({worker: estimate.speed for worker, estimate in estimates.items()})


class Fitted(Policy):
    def shares(self, estimates: Mapping[int, SpeedEstimate], size: float) -> Shares:
        return balanced({worker: estimate.curve for worker, estimate in estimates.items()}, size)[1]


class Search(Policy):
    """After each batch, those who ended early get more. A step grows while it keeps its direction, and else halves."""

    def __init__(self) -> None:
        self._weights: Shares = {}
        self._steps: Shares = {}

    def shares(self, estimates: Mapping[int, SpeedEstimate], size: float) -> Shares:
        if self._weights.keys() != estimates.keys():
            self._weights, self._steps = Proportional().shares(estimates, size), {}
        return self._weights

    def learn(self, seconds: Mapping[int, float]) -> None:
        middle, weights = sum(seconds.values()) / len(seconds), dict(self._weights)
        for worker in weights:
            direction, last = 1 if seconds.get(worker, 0) < middle else -1, self._steps.get(worker, 0)
            step = abs(last) * (1.6 if last * direction > 0 else 0.4) if last else _FIRST_STEP
            self._steps[worker] = direction * min(_LARGEST_STEP, max(_SMALLEST_STEP, step))
            weights[worker] = max(1e-6, weights[worker] * math.exp(self._steps[worker]))
        self._weights = _normalised(weights)


POLICIES: dict[str, type[Policy]] = {"proportional": Proportional, "curve": Fitted, "search": Search}
