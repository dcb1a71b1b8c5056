"""Tables with a row per word: look rows up, and update only those that a batch touched."""

from typing import NamedTuple, Protocol

from manystream.kernels import Array


class Table(NamedTuple):
    """Rows and their Adagrad state, which is one number a row. Input tables have no bias."""

    weights: Array
    squares: Array = None
    bias: Array = None
    bias_squares: Array = None


class RowsKernels(Protocol):
    """The functions that `device.rows` has on every device."""

    def take(self, weights: Array, ids: Array, out: Array) -> None:
        """out = weights[ids]. An id of −1 gives zeros."""

    def put(self, weights: Array, ids: Array, values: Array) -> None:
        """weights[ids] = values, for distinct ids. An id of −1 is skipped."""

    def take_bias(self, bias: Array, ids: Array, offsets: Array, out: Array) -> None:
        """out = bias[ids] + offsets. An id of −1 gives the offset alone."""

    def update(
        self, table: Table, ids: Array, gradient: Array, bias_gradient: Array, rates: Array, scale: Array
    ) -> None:
        """An Adagrad step on the rows `ids`: s += ‖g‖², w −= rates[0] · g / √s, and the same for the bias.

        g is `scale[0]` times the sum of the gradient's rows that have this id; −1 is skipped. The bias moves
        at rates[1] and is not scaled. The gradients' contents are undefined afterwards.
        """
