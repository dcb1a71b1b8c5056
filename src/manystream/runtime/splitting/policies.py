"""Which workers take part in a batch, and the three policies that choose their shares."""

import math
from collections.abc import Mapping, Sequence

from manystream.runtime.splitting.estimates import Curve, SpeedEstimate

Shares = dict[int, float]  # by worker; they add up to 1

_THREAD_START_SECONDS = 2e-4  # to start a thread, and to win the interpreter's lock for it
_MIN_GAIN = 0.04  # from a kind of worker. A smaller gain is lost again by getting in the others' way

# The search's steps, which are added to the logarithm of a share.
_FIRST_STEP = 0.3
_MIN_STEP = 0.005
_MAX_STEP = 0.6
_STEP_GROWTH = 1.6
_STEP_SHRINKAGE = 0.4
_MIN_SHARE = 1e-6


def balance(curves: Mapping[int, Curve], size: float) -> tuple[float, Shares]:
    """Return the seconds T after which all workers can end together, and the shares with which they do.

    T solves Σ (T − fixed) / rate = size, over the workers whose fixed cost is below T. The others get no share.
    """
    fixed_costs: dict[int, float] = {}
    seconds = math.inf
    total_speed = 0.0
    forgone_size = 0.0  # what the workers could have done in the time of their fixed costs
    for worker in sorted(curves, key=lambda worker: curves[worker].fixed):
        curve = curves[worker]
        fixed = curve.fixed + _THREAD_START_SECONDS * len(fixed_costs)
        if fixed >= seconds:
            break
        fixed_costs[worker] = fixed
        total_speed += 1 / curve.rate
        forgone_size += fixed / curve.rate
        seconds = (size + forgone_size) / total_speed
    shares = {worker: (seconds - fixed_costs[worker]) / curves[worker].rate / size for worker in sorted(fixed_costs)}
    return seconds, shares


def useful_workers(estimates: Sequence[SpeedEstimate], kinds: Sequence[str], size: float) -> list[int]:
    """Return the workers that are worth using for a batch. Kinds that gain little are left out, the weakest first."""
    curves = {worker: estimate.curve for worker, estimate in enumerate(estimates)}
    best_seconds, shares = balance(curves, size)

    def share_of_kind(kind: str) -> float:
        return sum(share for worker, share in shares.items() if kinds[worker] == kind)

    for kind in sorted(set(kinds), key=share_of_kind):
        other_curves = {worker: curve for worker, curve in curves.items() if kinds[worker] != kind}
        if not other_curves:
            continue
        seconds_without, shares_without = balance(other_curves, size)
        if seconds_without < best_seconds * (1 + _MIN_GAIN):
            curves = other_curves
            shares = shares_without
    return list(shares)


def _normalise(weights: Mapping[int, float]) -> Shares:
    total = sum(weights.values())
    return {worker: weight / total for worker, weight in weights.items()}


class Policy:
    """A way to divide batches among workers."""

    def shares(self, estimates: Mapping[int, SpeedEstimate], size: float) -> Shares:
        """Return each worker's share of a batch of this size."""
        raise NotImplementedError

    def learn(self, seconds: Mapping[int, float]) -> None:
        """Take note of how long each worker's share of the last batch took."""


class ProportionalPolicy(Policy):
    """Gives shares in proportion to the latest speeds."""

    def shares(self, estimates: Mapping[int, SpeedEstimate], size: float) -> Shares:
        return _normalise({worker: estimate.speed for worker, estimate in estimates.items()})


class CurvePolicy(Policy):
    """Gives the shares with which all workers end together according to their curves, which allow for fixed costs."""

    def shares(self, estimates: Mapping[int, SpeedEstimate], size: float) -> Shares:
        _, shares = balance({worker: estimate.curve for worker, estimate in estimates.items()}, size)
        return shares


class SearchPolicy(Policy):
    """Gives more, after each batch, to the workers that ended early, and less to the others."""

    def __init__(self) -> None:
        self._shares: Shares = {}
        self._steps: dict[int, float] = {}

    def shares(self, estimates: Mapping[int, SpeedEstimate], size: float) -> Shares:
        if self._shares.keys() != estimates.keys():
            self._shares = ProportionalPolicy().shares(estimates, size)
            self._steps = {}
        return self._shares

    def learn(self, seconds: Mapping[int, float]) -> None:
        mean_seconds = sum(seconds.values()) / len(seconds)
        weights = {}
        for worker, share in self._shares.items():
            direction = 1 if seconds.get(worker, 0) < mean_seconds else -1
            step = _next_step(self._steps.get(worker, 0), direction)
            self._steps[worker] = step
            weights[worker] = max(_MIN_SHARE, share * math.exp(step))
        self._shares = _normalise(weights)


def _next_step(last_step: float, direction: int) -> float:
    """Return a step that is longer than the last if it keeps that one's direction, and shorter if it turns."""
    if not last_step:
        length = _FIRST_STEP
    elif last_step * direction > 0:
        length = abs(last_step) * _STEP_GROWTH
    else:
        length = abs(last_step) * _STEP_SHRINKAGE
    return direction * min(_MAX_STEP, max(_MIN_STEP, length))


POLICIES: dict[str, type[Policy]] = {"proportional": ProportionalPolicy, "curve": CurvePolicy, "search": SearchPolicy}
