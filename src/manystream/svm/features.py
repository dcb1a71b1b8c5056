"""Matrices of samples: checking them, scaling them, and splitting them into dense and sparse features.

A sparse matrix may have billions of columns, so nothing here allocates memory for each of its columns.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from manystream.runtime.errors import DataError
from manystream.runtime.sparse import checked_csr

Matrix: TypeAlias = Any  # a NumPy array or a SciPy CSR array, with a row for each sample

LARGEST = 1e100  # the limit on a feature's magnitude; its square is far from overflowing
_SAMPLED_ROWS = 2000  # from which `FeatureSplit` estimates how common each feature is
_FEW_FEATURES = 32  # up to so many, all features count as dense
_VARIANCE_BLOCK = 2**16


def csr_from(values: np.ndarray, ids: np.ndarray, starts: np.ndarray, width: int) -> Matrix:
    """Return a CSR array whose row r has the entries from starts[r] up to starts[r + 1]."""
    return sparse.csr_array((values, ids, starts), (len(starts) - 1, width))


def to_dense(x: Matrix) -> np.ndarray:
    """Return the matrix as a NumPy array."""
    return x.toarray() if sparse.issparse(x) else np.asarray(x)


def evenly_spaced_rows(x: Matrix, count: int) -> Matrix:
    """Return `count` rows from all over the matrix, or all its rows if it has fewer."""
    rows = np.linspace(0, x.shape[0] - 1, min(count, x.shape[0]))
    return x[rows.astype(int)]


def _as_matrix(data: Any) -> Matrix:
    if sparse.issparse(data):
        x = sparse.csr_array(checked_csr(data), dtype=float)
        if not x.has_canonical_format:
            x = x.copy()
            x.sum_duplicates()
        return x
    is_float32 = getattr(data, "dtype", None) == np.float32
    try:
        return np.asarray(data, np.float32 if is_float32 else float)
    except (TypeError, ValueError) as error:
        raise DataError(f"X is not a table of numbers ({error}); give a row for each sample") from None


def checked_samples(data: Any) -> Matrix:
    """Return a user's samples as a `Matrix` of floats. Raise `DataError` for a wrong shape, NaN or huge values."""
    x = _as_matrix(data)
    if x.ndim != 2 or not x.shape[0]:
        raise DataError(f"X has the shape {x.shape}; give a row for each sample, and a column for each feature")
    values = x.data if sparse.issparse(x) else x
    if not -LARGEST < float(values.min(initial=0)) <= float(values.max(initial=0)) < LARGEST:
        index = np.argwhere(~(np.abs(values, dtype=float) < LARGEST))[0]
        row = x.indptr.searchsorted(index[0], "right") if sparse.issparse(x) else index[0] + 1
        raise DataError(f"row {row} of X holds {values[tuple(index)]}; fill in NaN, and scale infinity or huge values")
    return x


def variance(x: Matrix) -> float:
    """Return the variance of all the matrix's cells together. It works in blocks, to save memory."""
    values = x.data if sparse.issparse(x) else x.ravel("K")
    cell_count = max(1.0, float(x.shape[0]) * x.shape[1])
    mean = values.sum(dtype=float) / cell_count
    squares = 0.0
    for first in range(0, len(values), _VARIANCE_BLOCK):
        deviations = np.subtract(values[first : first + _VARIANCE_BLOCK], mean, dtype=float)
        squares += np.einsum("i,i", deviations, deviations)
    unstored_zeros = cell_count - len(values)
    return (squares + unstored_zeros * mean**2) / cell_count


def _indices_in(sorted_ids: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Return the index of each of `ids` in `sorted_ids`, or −1 where it is absent."""
    table_size = int(sorted_ids.max(initial=0)) + 2
    if table_size <= len(ids):
        table = np.full(table_size, -1, np.int32)
        table[sorted_ids] = np.arange(len(sorted_ids))
        return table.take(ids, mode="clip")
    indices = sorted_ids.searchsorted(ids)
    return np.where(np.append(sorted_ids, -1)[indices] == ids, indices, -1)


def _select_entries(x: Matrix, mask: np.ndarray) -> Matrix:
    entries = np.flatnonzero(mask)
    return csr_from(x.data[entries], x.indices[entries], entries.searchsorted(x.indptr), x.shape[1])


class FeatureSplit(NamedTuple):
    """Which features are common enough to go through dense matrix products. The others stay sparse."""

    common: np.ndarray  # the ids of those features, sorted
    centre: np.ndarray  # is subtracted from them. That saves digits, where the kernel depends only on distances

    @classmethod
    def of(cls, x: Matrix, min_share: float, centred: bool) -> "FeatureSplit":
        """Return the split in which a feature is common if at least `min_share` of the samples have it."""
        sample = evenly_spaced_rows(x, _SAMPLED_ROWS)
        if sparse.issparse(x):
            ids, counts = np.unique(sample.indices, return_counts=True)
        else:
            ids = np.arange(x.shape[1])
            counts = np.count_nonzero(sample, axis=0)
        if len(ids) > _FEW_FEATURES:
            ids = ids[counts >= min_share * sample.shape[0]]
        uncentred = cls(ids.astype(np.int64), np.zeros(len(ids)))
        if not centred:
            return uncentred
        dense, _ = uncentred.parts(sample)
        return uncentred._replace(centre=dense.mean(axis=0))

    def parts(self, x: Matrix) -> tuple[np.ndarray, Matrix]:
        """Return the common features as an array [sample, common feature], and the others as a CSR array."""
        if not sparse.issparse(x) and x.shape[1] > self.common.max(initial=0):
            dense, rare = self._parts_of_array(x)
        else:
            dense, rare = self._parts_of_csr(sparse.csr_array(x))
        dense -= self.centre
        return dense, rare

    def _parts_of_array(self, x: np.ndarray) -> tuple[np.ndarray, Matrix]:
        height, width = x.shape
        is_rare = x != 0
        is_rare &= ~np.isin(np.arange(width), self.common)
        rows, ids = np.divmod(np.flatnonzero(is_rare), width)
        rare = csr_from(x[rows, ids], ids, rows.searchsorted(np.arange(height + 1)), width)
        return x.take(self.common, axis=1).astype(float, copy=False), rare

    def _parts_of_csr(self, x: Matrix) -> tuple[np.ndarray, Matrix]:
        columns = _indices_in(self.common, x.indices)
        # An extra first column takes the rare entries, whose column is −1, and is then dropped.
        wide = np.zeros((x.shape[0], len(self.common) + 1))
        row_starts = np.arange(x.shape[0]) * wide.shape[1] + 1
        wide.ravel()[row_starts.repeat(np.diff(x.indptr)) + columns] = x.data
        return wide[:, 1:], _select_entries(x, columns < 0)


class Scaling(NamedTuple):
    """Gives each of the features `ids` a range of 1, as (x − shift) · factor. Other features are dropped.

    The shift is the point of the range that is nearest to 0, so a sparse feature's zeros stay zeros.
    """

    ids: np.ndarray
    shifts: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, x: Matrix) -> "Scaling":
        """Return the scaling of those features that vary in `x`."""
        x = sparse.csr_array(x, dtype=float)
        ids, columns = np.unique(x.indices, return_inverse=True)
        compact = csr_from(x.data, columns, x.indptr, max(1, len(ids))).tocsc()
        low = compact.min(axis=0).toarray().ravel()[: len(ids)]
        high = compact.max(axis=0).toarray().ravel()[: len(ids)]
        varies = high - low > np.finfo(float).tiny  # a smaller range has no finite inverse
        return cls(ids[varies].astype(np.int64), np.clip(0, low, high)[varies], 1 / (high - low)[varies])

    def apply(self, x: Matrix) -> Matrix:
        """Return the scaled samples as a CSR array."""
        x = sparse.csr_array(x, dtype=float)
        height = x.shape[0]
        width = max(x.shape[1], int(self.ids.max(initial=0)) + 1)
        factors = np.append(self.factors, 0)[_indices_in(self.ids, x.indices)]
        scaled = csr_from(x.data * factors, x.indices, x.indptr, width)
        shifted = np.flatnonzero(self.shifts)
        offsets = np.tile((self.shifts * self.factors)[shifted], height)
        offset_ids = np.tile(self.ids[shifted], height)
        return scaled - csr_from(offsets, offset_ids, np.arange(height + 1) * len(shifted), width)
