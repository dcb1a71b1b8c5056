"""Softmax, cross-entropy and its gradient in one pass over the logits."""

from typing import Protocol

from manystream.kernels import Floats, Ints

# The bias of a column that only pads the width. It fits half precision, and its exponential is 0.
ABSENT = -10000.0


class SoftmaxKernels(Protocol):
    """The functions that `device.softmax` has on every device."""

    def loss(self, logits: Floats, bias: Floats, targets: Ints, losses: Floats, gradient: bool) -> None:
        """Set each row's loss to −ln softmax(logits + bias)[target], or to 0 for a target of −1.

        With `gradient`, the logits are replaced by the loss's gradient; without, their contents are undefined.
        """
