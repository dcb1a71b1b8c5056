from manystream.kernels import Array


def pack(matrix: Array, precision: str, transpose: bool = False, reuse: Array = None) -> Array:
    """The matrix, or its transpose, in the form that the products take.

    `reuse` is an earlier result, no smaller and no longer needed, whose memory may be taken.
    """
    return (matrix.T if transpose else matrix).copy()


def multiply(left: Array, right: Array, out: Array, accumulate: bool = False) -> None:
    """out (+)= left · right, with `right` packed."""
    out[:] = left @ right + (out if accumulate else 0)


def multiply_transposed(left: Array, right: Array, out: Array, accumulate: bool = False) -> None:
    """out (+)= leftᵀ · right, with both packed."""
    multiply(left.T, right, out, accumulate)


def sum_columns(matrix: Array, out: Array, accumulate: bool = False) -> None:
    out[:] = matrix.sum(axis=0) + (out if accumulate else 0)
