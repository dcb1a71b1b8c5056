"""What every optimiser offers, and when to stop one."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from manystream.kernels import LANES, Array
from manystream.kernels.descent import BLOCK, Penalty
from manystream.kernels.devices import Device
from manystream.runtime.checkpoints import check_arrays, check_numbers
from manystream.runtime.errors import DivergenceError


def vector_length(weights: int) -> int:
    """Whole blocks, with room for a vector register to read past the last weight."""
    return -(-(weights + LANES) // BLOCK) * BLOCK


class Problem(NamedTuple):
    """`add_gradient` adds the gradient of the loss at `x` to `gradient`, and returns the loss."""

    device: Device
    x: Array
    gradient: Array
    add_gradient: Callable[[], float]
    scale: np.ndarray  # bfloat16: about 1 / √(each weight's curvature), or 0 to hold the weight at 0
    penalty: Penalty


class Iteration(NamedTuple):
    objective: float
    weight_norm: float
    active: int  # weights that are not zero
    gradient_norm: float | None = None
    trials: int = 1  # evaluations of the loss
    step: float = 1.0


class Stopping(NamedTuple):
    """Stop when `period` iterations move the objective by less than a fraction `tolerance` of it."""

    tolerance: float
    period: int
    epsilon: float = 0.0  # or when ‖gradient‖ ≤ epsilon · max(1, ‖x‖)

    def reached(self, history: list[Iteration]) -> bool:
        last, recent = history[-1], [iteration.objective for iteration in history[-self.period - 1 :]]
        if last.gradient_norm is not None and last.gradient_norm <= self.epsilon * max(1, last.weight_norm):
            return True
        is_level = max(recent) - min(recent) <= self.tolerance * last.objective
        return self.tolerance > 0 and len(recent) > self.period and is_level


class Optimiser:
    """`numbers` and `arrays` are its whole state. Restoring both continues a run exactly."""

    device: Device
    numbers: dict[str, Any]
    arrays: dict[str, Array]

    def step(self) -> Iteration | None:
        """None when it can improve no further."""
        raise NotImplementedError

    def weights(self) -> Array:
        """The best estimate so far, on the device. The next step may change it."""
        raise NotImplementedError

    def restore(self, numbers: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        """Raises ValueError or KeyError for a state that this optimiser cannot have had."""
        check_numbers(numbers, self.numbers, "the optimiser's state")
        self.numbers = dict(numbers)
        for name, array in self.arrays.items():
            check_arrays(arrays, {name: self.device.get(array)})
            self.device.copy(arrays[name], array)


def finite(objective: float) -> float:
    if not math.isfinite(objective):
        raise DivergenceError("the objective is not finite; scale the attributes' values down to about 1")
    return objective
