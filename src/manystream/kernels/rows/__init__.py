"""Tables with a row per word: look rows up, and update only those that a batch touched."""

from typing import NamedTuple

from manystream.kernels import Array


class Table(NamedTuple):
    """Rows and their Adagrad state, which is one number a row. Input tables have no bias."""

    weights: Array
    squares: Array = None
    bias: Array = None
    bias_squares: Array = None
