"""What a layer of units does around its matrix product: bias, activation, dropout and sampling, in one pass."""

from typing import NamedTuple, Protocol

from manystream.kernels import Array, Floats

KINDS = ("linear", "sigmoid", "relu")
LINEAR, SIGMOID, RELU = range(len(KINDS))

# A normal draw is made from the sum of four uniform ones, which has mean 2 and variance 1/3.
NORMAL_STRIDE = 0x1F123BB5  # the distance between their random keys
NORMAL_SCALE = 3**0.5


class Units(NamedTuple):
    """The units of one layer. Each has a column in the layer's matrices."""

    kind: int  # LINEAR, SIGMOID or RELU
    size: int  # the number of units. Later columns only pad the width, and are kept at 0
    bias: Floats  # [width]


class Noise(NamedTuple):
    """The source of one call's random numbers."""

    seed: Array  # one int32, which changes from step to step
    site: int  # differs between the calls of a step, so that they draw different numbers
    dropout: float = 0.0  # the probability that a unit's output is set to 0


class UnitsKernels(Protocol):
    """The functions that `device.units` has on every device. Matrices are [rows, width], with a row for an example."""

    def activate(
        self, matrix: Array, units: Units, noise: Noise | None = None, samples: Array = None, scale: float = 1.0
    ) -> None:
        """Set matrix = scale · f(x), where x = matrix + bias, with 0 for the units that drop out.

        With `noise`, `samples` is then filled with random states of the units. It may be `matrix` itself. A sigmoid
        unit draws 0 or 1, a linear one x + N(0, 1), and a rectifier max(0, x + N(0, σ(x))).
        """

    def backpropagate(self, gradient: Array, outputs: Array, kind: int, scale: float) -> None:
        """Turn the gradient for the `outputs` of `activate` into the gradient for its inputs, in place.

        `scale` is the one that `activate` was given. `kind` must not be LINEAR.
        """

    def contrast(self, data: Array, model: Array, sums: Array, squares: Array) -> None:
        """Write each column's sum of model − data to `sums`, and of (model − data)² to `squares`. Both are [width]."""

    def mistakes(self, logits: Array, classes: int, targets: Array, out: Array) -> None:
        """Set `out` [rows] to 1 for each row that is classified wrongly, and to 0 for the others.

        A row is right if its target's logit is above all others among the first `classes`, or if its target is −1.
        """
