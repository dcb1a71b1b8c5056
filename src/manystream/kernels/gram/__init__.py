"""Blocks of a kernel matrix, and weighted sums of its rows.

A point has a dense part, which goes through matrix products, and a sparse part for the features that few points have.
`prepare(dense, sparse, precision)` makes `Points` of them in main memory, and adds a point of zeros for padding.

`fill(left, rows, right, columns, function, out, slots)` takes rows [batch, m] and columns [batch, n]. It sets
out[slots[b · m + i], j] = K(left[rows[b, i]], right[columns[b, j]]). With no `slots`, out's rows go in order.
No point but the padding is twice in a batch's columns. `out` is float64 for "fp64", and float32 otherwise.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from manystream.kernels import Array

KINDS = ("linear", "poly", "rbf", "sigmoid")
LINEAR, POLYNOMIAL, RBF, SIGMOID = range(4)


class Function(NamedTuple):
    kind: int
    gamma: float
    coef0: float
    degree: int


class Points(NamedTuple):
    dense: Array
    scales: Array | None  # if the dense part holds pairs of int16
    norms: Array  # squared, of the points as they were rounded
    starts: Array
    ids: Array  # int64
    values: Array  # float64
    extra: Any = None  # the device's own


class Sums(NamedTuple):
    """target[offsets[s] :] += Σ weights[e] · rows[slots[e]], over starts[s] ≤ e < starts[s + 1]. No two overlap."""

    starts: Array  # int64
    slots: Array  # int32
    weights: Array  # float64
    offsets: Array  # int64


def unrounded(dense: np.ndarray, sparse: Any, dtype: Any) -> Points:
    """`sparse` is a matrix of compressed rows."""
    whole, values = np.zeros((len(dense) + 1, dense.shape[1]), dtype), sparse.data.astype(float)
    whole[:-1], starts = dense, np.append(sparse.indptr, sparse.nnz).astype(np.int64)
    norms = np.bincount(np.arange(len(whole)).repeat(np.diff(starts)), values**2, len(whole))
    norms = norms + np.einsum("ij,ij->i", whole, whole, dtype=float)
    return Points(whole, None, norms, starts, sparse.indices.astype(np.int64), values)


class GramKernels(Protocol):
    """The functions that `device.gram` has on every device."""

    def prepare(self, dense: np.ndarray, sparse: Any, precision: str) -> Points: ...

    def fill(
        self, left: Points, rows: Array, right: Points, columns: Array, function: Function, out: Array, slots: Array
    ) -> None: ...

    def add_rows(self, rows: Array, sums: Sums, target: Array) -> None: ...
