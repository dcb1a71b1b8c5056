"""What a layer of units does around its matrix product: bias, activation, dropout and sampling, in one pass."""

from typing import NamedTuple, Protocol

from manystream.kernels import Array

KINDS = ("linear", "sigmoid", "relu")
LINEAR, SIGMOID, RELU = range(3)
# A normal draw is the sum of four uniform ones, whose keys lie this far apart. Their variance is 1/3.
NORMAL_STRIDE, NORMAL_SCALE = 0x1F123BB5, 3**0.5


class Units(NamedTuple):
    kind: int
    number: int  # the columns after these only pad the width, and are kept at 0
    bias: Array


class Noise(NamedTuple):
    seed: Array
    site: int
    dropout: float = 0.0


class UnitsKernels(Protocol):
    """The functions that `device.units` has on every device."""

    def activate(
        self, matrix: Array, units: Units, noise: Noise | None = None, samples: Array = None, scale: float = 1.0
    ) -> None:
        """matrix = scale · f(matrix + bias), less the units that drop out. Then `samples`, which may be `matrix`, is drawn.

        For an input x, a sigmoid unit draws 0 or 1, a linear one x + N(0, 1), and a rectifier max(0, x + N(0, σ(x))).
        """

    def backpropagate(self, gradient: Array, outputs: Array, kind: int, scale: float) -> None:
        """Turn the gradient for the `outputs` of `activate` into that for its inputs. Not for linear units."""

    def contrast(self, data: Array, model: Array, sums: Array, squares: Array) -> None:
        """For each column, the sum of model − data, and of its square."""

    def mistakes(self, logits: Array, number: int, targets: Array, out: Array) -> None:
        """0 where the target's logit is above all others among the first `number`, or the target is −1. Otherwise 1."""
