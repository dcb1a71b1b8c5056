"""Gradient clipping, and a step of AdamW or of plain momentum, on one flat vector of weights."""

from typing import Protocol

from manystream.kernels import Floats

# Indices into the `controls` array, which the host fills for each step.
RATE = 0  # the learning rate, with Adam's bias corrections included
SHRINK = 1  # the factor by which weight decay multiplies the weights
MOMENTUM = 2  # β₁
SMOOTHING = 3  # β₂
LIMIT = 4  # the largest norm of the gradient
CONTROLS = 5  # the length of that array

EPSILON = 1e-6


class AdamKernels(Protocol):
    """The functions that `device.adam` has on every device."""

    def clip(self, gradient: Floats, controls: Floats, scale: Floats) -> None:
        """Set scale[0] to the factor, at most 1, that brings the gradient's norm within the limit."""

    def update(
        self, weights: Floats, gradient: Floats, mean: Floats, square: Floats, controls: Floats, scale: Floats
    ) -> None:
        """Take a step with scale[0] times the gradient.

        `mean` and `square` are the running averages of the gradient and of its square. With None for `square`, the
        step is that of plain momentum.
        """
