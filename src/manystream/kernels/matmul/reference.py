"""Matrix products in plain NumPy, against which the other devices are checked."""

from manystream.kernels import Array


def pack(matrix: Array, precision: str, transpose: bool = False, reuse: Array = None) -> Array:
    return (matrix.T if transpose else matrix).copy()


def multiply(left: Array, right: Array, out: Array, accumulate: bool = False) -> None:
    out[:] = left @ right + (out if accumulate else 0)


def multiply_transposed(left: Array, right: Array, out: Array, accumulate: bool = False) -> None:
    multiply(left.T, right, out, accumulate)


def sum_columns(matrix: Array, out: Array, accumulate: bool = False) -> None:
    out[:] = matrix.sum(axis=0) + (out if accumulate else 0)
