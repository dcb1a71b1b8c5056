"""Matrix products. The right operand is packed once and may then be used many times."""

from typing import Protocol

from manystream.kernels import Array


class MatmulKernels(Protocol):
    """The functions that `device.matmul` has on every device.

    The width of every matrix is a multiple of 16. With `accumulate`, a function adds its result to `out`.
    """

    def pack(self, matrix: Array, precision: str, transpose: bool = False, reuse: Array = None) -> Array:
        """Return the matrix, or its transpose, in the layout and the precision that the products take.

        `reuse` is an earlier result that is at least as large and is no longer needed, so its memory may be taken.
        """

    def multiply(self, left: Array, right: Array, out: Array, accumulate: bool = False) -> None:
        """Compute out = left · right, for `left` of [rows, depth] and a packed `right` of [depth, width]."""

    def multiply_transposed(self, left: Array, right: Array, out: Array, accumulate: bool = False) -> None:
        """Compute out = leftᵀ · right, for a packed `left` of [depth, rows] and a packed `right` of [depth, width]."""

    def sum_columns(self, matrix: Array, out: Array, accumulate: bool = False) -> None:
        """Set out[j] to the sum of column j of a matrix that is not packed."""
