"""Check a user's sparse matrix before compiled code follows its indexes."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from manystream.runtime.errors import DataError

SparseMatrix: TypeAlias = Any  # any of SciPy's sparse arrays and matrices, which have no type annotations


def _are_indexes_below(indexes: ArrayLike, size: int) -> bool:
    """Return whether `indexes` is a vector of integers from 0 to `size` − 1."""
    vector = np.asarray(indexes)
    if vector.ndim != 1 or vector.dtype.kind not in "iu":
        return False
    return not vector.size or 0 <= vector.min() <= vector.max() < size


def _is_valid_coo(matrix: SparseMatrix) -> bool:
    return all(
        _are_indexes_below(indexes, size) and np.shape(indexes) == np.shape(matrix.data)
        for indexes, size in zip(matrix.coords, matrix.shape, strict=True)
    )


def _is_valid_lil(matrix: SparseMatrix) -> bool:
    """Check only the lengths of the lists. The indexes in them are checked after the conversion."""
    index_counts = [len(indexes) for indexes in matrix.rows]
    value_counts = [len(values) for values in matrix.data]
    return index_counts == value_counts and len(matrix.rows) == matrix.shape[0]


def _is_valid_dia(matrix: SparseMatrix) -> bool:
    return np.ndim(matrix.data) == 2 and len(matrix.data) == len(np.unique(matrix.offsets)) == len(matrix.offsets)


def _is_valid_compressed(matrix: SparseMatrix) -> bool:
    """Check a matrix in the format CSR, CSC or BSR."""
    has_blocks = matrix.format == "bsr"
    if np.ndim(matrix.data) != (3 if has_blocks else 1):
        return False
    block_height, block_width = matrix.blocksize if has_blocks else (1, 1)
    rows = matrix.shape[0] // block_height
    columns = matrix.shape[1] // block_width
    major_size, minor_size = (columns, rows) if matrix.format == "csc" else (rows, columns)
    starts = np.asarray(matrix.indptr)
    stored_count = min(len(matrix.indices), len(matrix.data))
    if starts.shape != (major_size + 1,) or not _are_indexes_below(starts, stored_count + 1):
        return False
    if starts[0] != 0 or (starts[:-1] > starts[1:]).any():
        return False
    return _are_indexes_below(matrix.indices[: starts[-1]], minor_size)


def _is_valid(matrix: SparseMatrix) -> bool:
    match matrix.format:
        case "coo":
            return _is_valid_coo(matrix)
        case "lil":
            return _is_valid_lil(matrix)
        case "dia":
            return _is_valid_dia(matrix)
        case "dok":  # it checks each key as it is set
            return True
        case _:
            return _is_valid_compressed(matrix)


def checked_csr(matrix: SparseMatrix, name: str = "X") -> SparseMatrix:
    """Return a SciPy matrix of any format as compressed rows, which may share its arrays.

    SciPy does not check the indexes that a matrix is made from, and its own conversions write out of bounds on them.
    """
    if matrix.ndim != 2:
        raise DataError(f"{name} has the shape {matrix.shape}; give a matrix with rows and columns")
    if _is_valid(matrix):
        compressed_rows = matrix.tocsr()
        if _is_valid(compressed_rows):
            return compressed_rows
    raise DataError(
        f"{name} is a sparse matrix whose indexes do not fit its shape {matrix.shape} or its values; build it again"
    )
