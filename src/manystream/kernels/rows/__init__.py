"""Tables with a row for each word. Rows are looked up by id, and only those that a batch touched are updated."""

from typing import NamedTuple, Protocol

from manystream.kernels import Floats, Ints


class Table(NamedTuple):
    """Rows of weights, with their biases and their Adagrad state. A field that is not needed is None."""

    weights: Floats  # [rows, width]
    squares: Floats = None  # [rows]: the sum of each row's squared gradients so far
    bias: Floats = None  # [rows]
    bias_squares: Floats = None


class RowsKernels(Protocol):
    """The functions that `device.rows` has on every device. An id of −1 stands for no row."""

    def take(self, weights: Floats, ids: Ints, out: Floats) -> None:
        """Set out = weights[ids], with zeros for no row."""

    def put(self, weights: Floats, ids: Ints, values: Floats) -> None:
        """Set weights[ids] = values. The ids must be distinct, apart from −1."""

    def take_bias(self, bias: Floats, ids: Ints, offsets: Floats, out: Floats) -> None:
        """Set out = bias[ids] + offsets, with the offset alone for no row."""

    def update(
        self, table: Table, ids: Ints, gradient: Floats, bias_gradient: Floats, rates: Floats, scale: Floats
    ) -> None:
        """Take an Adagrad step on the rows `ids`: s += ‖g‖², and then w −= rates[0] · g / √s.

        g is scale[0] times the sum of the gradient's rows that have this id. The bias, if the table has one, moves
        likewise at rates[1], and is not scaled. The contents of both gradients are undefined afterwards.
        """
