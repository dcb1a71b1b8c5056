"""Matrix products. The right operand is packed once and may then be used many times."""

from typing import Protocol

from manystream.kernels import Array


class MatmulKernels(Protocol):
    """The functions that `device.matmul` has on every device."""

    def pack(self, matrix: Array, precision: str, transpose: bool = False, reuse: Array = None) -> Array:
        """The matrix, or its transpose, in the form that the products take.

        `reuse` is an earlier result, no smaller and no longer needed, whose memory may be taken.
        """

    def multiply(self, left: Array, right: Array, out: Array, accumulate: bool = False) -> None:
        """out (+)= left · right, with `right` packed."""

    def multiply_transposed(self, left: Array, right: Array, out: Array, accumulate: bool = False) -> None:
        """out (+)= leftᵀ · right, with both packed."""

    def sum_columns(self, matrix: Array, out: Array, accumulate: bool = False) -> None: ...
