"""Gradient clipping and a step of AdamW or of plain momentum, on one flat vector of weights."""

from typing import Protocol

from manystream.kernels import Array

# Places in the `controls` array, which the host fills for each step.
RATE, SHRINK, MOMENTUM, SMOOTHING, LIMIT = range(5)
CONTROLS = 5
EPSILON = 1e-6


class AdamKernels(Protocol):
    """The functions that `device.adam` has on every device."""

    def clip(self, gradient: Array, controls: Array, scale: Array) -> None:
        """scale[0] = the factor, at most 1, that brings the gradient's length within the limit."""

    def update(
        self, weights: Array, gradient: Array, mean: Array, square: Array, controls: Array, scale: Array
    ) -> None:
        """The rate includes Adam's bias corrections. With None for `square`, this is plain momentum."""
