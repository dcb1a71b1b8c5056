"""Softmax, cross-entropy and its gradient in one pass over the logits."""

from typing import Protocol

from manystream.kernels import Array

# The bias of a column that only pads the width. It fits half precision, and its exponential is 0.
ABSENT = -10000.0


class SoftmaxKernels(Protocol):
    """The functions that `device.softmax` has on every device."""

    def loss(self, logits: Array, bias: Array, targets: Array, losses: Array, gradient: bool) -> None:
        """losses = −ln softmax(logits + bias)[target]. A target of −1 gives 0.

        With `gradient`, the logits are replaced by the loss's gradient; without, their contents are undefined.
        """
