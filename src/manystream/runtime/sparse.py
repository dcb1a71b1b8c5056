"""Check a user's sparse matrix before compiled code follows its indexes."""

from typing import Any

import numpy as np

from manystream.runtime.errors import DataError


def _is_within(indexes: Any, size: int) -> bool:
    indexes = np.asarray(indexes)
    is_list = indexes.ndim == 1 and indexes.dtype.kind in "iu"
    return is_list and (not indexes.size or 0 <= indexes.min() <= indexes.max() < size)


def _is_sound(matrix: Any) -> bool:
    if matrix.format == "coo":
        axes = zip(matrix.coords, matrix.shape, strict=True)
        return all(_is_within(indexes, size) and np.shape(indexes) == np.shape(matrix.data) for indexes, size in axes)
    if matrix.format == "lil":
        lengths = [list(map(len, lists)) for lists in (matrix.rows, matrix.data)]
        return lengths[0] == lengths[1] and len(matrix.rows) == matrix.shape[0]
    if matrix.format == "dia":
        return np.ndim(matrix.data) == 2 and len(matrix.data) == len(np.unique(matrix.offsets)) == len(matrix.offsets)
    if matrix.format == "dok":  # it checks each key as it is set
        return True
    if np.ndim(matrix.data) != (3 if matrix.format == "bsr" else 1):
        return False
    block = matrix.blocksize if matrix.format == "bsr" else (1, 1)
    rows, columns = (size // side for size, side in zip(matrix.shape, block, strict=True))
    major, minor = (columns, rows) if matrix.format == "csc" else (rows, columns)
    starts = np.asarray(matrix.indptr)
    if starts.shape != (major + 1,) or not _is_within(starts, min(len(matrix.indices), len(matrix.data)) + 1):
        return False
    is_rising = starts[0] == 0 and bool((starts[:-1] <= starts[1:]).all())
    return is_rising and _is_within(matrix.indices[: starts[-1]], minor)


def checked_csr(matrix: Any, name: str = "X") -> Any:
    """Return a SciPy matrix of any format as compressed rows, which may share its arrays.

    SciPy does not check the indexes that a matrix is made from, and its own conversions write out of bounds on them.
    """
    if matrix.ndim != 2:
        raise DataError(f"{name} has the shape {matrix.shape}; give a matrix with rows and columns")
    if not _is_sound(matrix) or not _is_sound(rows := matrix.tocsr()):
        raise DataError(
            f"{name} is a sparse matrix whose indexes do not fit its shape {matrix.shape} or its values; build it again"
        )
    return rows
