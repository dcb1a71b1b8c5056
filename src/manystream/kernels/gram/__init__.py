"""Blocks of an SVM's kernel matrix (its Gram matrix), and weighted sums of that matrix's rows.

A point has a dense part, which goes through matrix products, and a sparse part for the features that few points have.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from manystream.kernels import Array, Doubles, Int64s, Ints

KINDS = ("linear", "poly", "rbf", "sigmoid")
LINEAR, POLYNOMIAL, RBF, SIGMOID = range(len(KINDS))


class Function(NamedTuple):
    """A kernel function K(a, b).

    It is a · b, (gamma a · b + coef0) ^ degree, exp(−gamma ‖a − b‖²) or tanh(gamma a · b + coef0).
    """

    kind: int  # an index into `KINDS`
    gamma: float
    coef0: float
    degree: int


class Points(NamedTuple):
    """Samples in the layout that `fill` takes. The last point is all zeros, and serves as padding.

    The sparse part of point p is at starts[p] up to starts[p + 1] in `ids` and `values`.
    """

    dense: Array  # [point, feature]. In int16 precision, each float32 holds two features
    scales: Array | None  # [point]: what the int16 values are multiplied by; None in other precisions
    norms: Array  # [point] float64: the squared length, after any rounding
    starts: Array  # int64
    ids: Array  # int64: the feature of each sparse entry
    values: Array  # float64
    extra: Any = None  # whatever else the device's `fill` needs


class Sums(NamedTuple):
    """Weighted sums of rows. Sum s has the terms weights[e] · rows[slots[e]], for starts[s] ≤ e < starts[s + 1]."""

    starts: Int64s
    slots: Ints
    weights: Doubles
    offsets: Int64s  # where in the target each sum is added


def float_points(dense: np.ndarray, sparse: Any, dtype: DTypeLike) -> Points:
    """Return points whose dense part is kept in floats of `dtype`. `sparse` is a SciPy CSR matrix."""
    count = len(dense) + 1
    padded_dense = np.zeros((count, dense.shape[1]), dtype)
    padded_dense[:-1] = dense
    values = sparse.data.astype(float)
    starts = np.append(sparse.indptr, sparse.nnz).astype(np.int64)
    point_of_entry = np.arange(count).repeat(np.diff(starts))
    sparse_norms = np.bincount(point_of_entry, values**2, count)
    dense_norms = np.einsum("ij,ij->i", padded_dense, padded_dense, dtype=float)
    return Points(padded_dense, None, sparse_norms + dense_norms, starts, sparse.indices.astype(np.int64), values)


class GramKernels(Protocol):
    """The functions that `device.gram` has on every device."""

    def prepare(self, dense: np.ndarray, sparse: Any, precision: str) -> Points:
        """Return `Points` in main memory, from an array [point, feature] and a CSR matrix of the other features.

        `precision` is "int16", "fp32" or "fp64". Only the CPU has int16.
        """

    def fill(
        self, left: Points, rows: Array, right: Points, columns: Array, function: Function, out: Array, slots: Array
    ) -> None:
        """Compute a batch of blocks of the kernel matrix.

        `rows` [batch, m] and `columns` [batch, n] are int32 indices of points. The result is
        out[slots[b · m + i], j] = K(left[rows[b, i]], right[columns[b, j]]). If `slots` is None, the rows of `out` are
        filled in order. Only the padding point may occur twice in one batch's columns. `out` is float64 in "fp64"
        precision, and float32 otherwise.
        """

    def add_rows(self, rows: Array, sums: Sums, target: Array) -> None:
        """Add each of the sums of `rows` [slot, width] to the float64 target[offset : offset + width].

        No two of those ranges may overlap.
        """
