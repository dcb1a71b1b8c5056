"""The interface of every optimiser, and the rule for when to stop one."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from manystream.kernels import LANES, Array, padded
from manystream.kernels.descent import BLOCK, Penalty
from manystream.kernels.devices import Device
from manystream.runtime.checkpoints import check_arrays, check_numbers
from manystream.runtime.errors import DivergenceError


def vector_length(weights: int) -> int:
    """Return the length of a vector for this many weights: whole blocks, in which a load may pass the last weight."""
    return padded(weights + LANES, BLOCK)


class Problem(NamedTuple):
    """What an optimiser minimises. The vectors are on the device, and their length comes from `vector_length`."""

    device: Device
    x: Array
    gradient: Array
    add_gradient: Callable[[], float]  # adds the gradient of the loss at `x` to `gradient`, and returns the loss
    scale: np.ndarray  # bfloat16, on the host: about 1 / √(each weight's curvature), or 0 to hold the weight at 0
    penalty: Penalty


class Iteration(NamedTuple):
    """What one step of an optimiser reached."""

    objective: float
    weight_norm: float
    active: int  # the number of weights that are not zero
    gradient_norm: float | None = None
    trials: int = 1  # evaluations of the loss
    step: float = 1.0  # the step size that was taken


class Stopping(NamedTuple):
    """Stop when `period` iterations move the objective by less than a fraction `tolerance` of it."""

    tolerance: float
    period: int
    epsilon: float = 0.0  # or stop when ‖gradient‖ ≤ epsilon · max(1, ‖x‖)

    def reached(self, history: list[Iteration]) -> bool:
        """Return whether to stop after the last of these iterations."""
        last = history[-1]
        if last.gradient_norm is not None and last.gradient_norm <= self.epsilon * max(1, last.weight_norm):
            return True
        recent = [iteration.objective for iteration in history[-self.period - 1 :]]
        is_level = max(recent) - min(recent) <= self.tolerance * last.objective
        return self.tolerance > 0 and len(recent) > self.period and is_level


class Optimiser:
    """An iterative minimiser. `numbers` and `arrays` are its whole state, so restoring both continues a run exactly."""

    device: Device
    numbers: dict[str, Any]  # a checkpoint stores these as JSON
    arrays: dict[str, Array]

    def step(self) -> Iteration | None:
        """Take one step, and describe it. Return None if the objective can be lowered no further."""
        raise NotImplementedError

    def weights(self) -> Array:
        """Return the best estimate so far, on the device. The next step may change the array."""
        raise NotImplementedError

    def restore(self, numbers: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        """Continue from a saved state. Raise ValueError or KeyError if this optimiser cannot have had it."""
        check_numbers(numbers, self.numbers, "the optimiser's state")
        self.numbers = dict(numbers)
        for name, array in self.arrays.items():
            check_arrays(arrays, {name: self.device.get(array)})
            self.device.copy(arrays[name], array)


def require_finite(objective: float) -> float:
    """Return the objective, or raise `DivergenceError` if it is NaN or infinite."""
    if not math.isfinite(objective):
        raise DivergenceError("the objective is not finite; scale the attributes' values down to about 1")
    return objective
