"""Samples as a dense array or compressed rows. Nothing here takes room for each column, for there may be billions."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from manystream.runtime.errors import DataError
from manystream.runtime.sparse import checked_csr

Matrix = Any
LARGEST = 1e100  # its square is far from overflowing
_SAMPLE, _FEW_COLUMNS = 2000, 32


def rows_of(values: np.ndarray, ids: np.ndarray, starts: np.ndarray, width: int) -> Matrix:
    return sparse.csr_array((values, ids, starts), (len(starts) - 1, width))


def checked(data: Any) -> Matrix:
    if sparse.issparse(data):
        x = sparse.csr_array(checked_csr(data), dtype=float)
        if not x.has_canonical_format:
            (x := x.copy()).sum_duplicates()
    else:
        try:
            x = np.asarray(data, np.float32 if getattr(data, "dtype", None) == np.float32 else float)
        except (TypeError, ValueError) as error:
            raise DataError(f"X is not a table of numbers ({error}); give a row for each sample") from None
    if x.ndim != 2 or not x.shape[0]:
        raise DataError(f"X has the shape {x.shape}; give a row for each sample, and a column for each feature")
    values = x.data if sparse.issparse(x) else x
    if not -LARGEST < float(values.min(initial=0)) <= float(values.max(initial=0)) < LARGEST:
        place = np.argwhere(~(np.abs(values, dtype=float) < LARGEST))[0]
        row = x.indptr.searchsorted(place[0], "right") if sparse.issparse(x) else place[0] + 1
        raise DataError(f"row {row} of X holds {values[tuple(place)]}; fill in NaN, and scale infinity or huge values")
    return x


def variance(x: Matrix) -> float:
    """Of all cells together."""
    values, cells = (x.data if sparse.issparse(x) else x.ravel("K")), max(1.0, float(x.shape[0]) * x.shape[1])
    mean = values.sum(dtype=float) / cells
    parts = (np.subtract(values[at : at + 2**16], mean, dtype=float) for at in range(0, len(values), 2**16))
    return (sum(np.einsum("i,i", own, own) for own in parts) + (cells - len(values)) * mean**2) / cells


def _places(known: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Of each id among the sorted `known`, or −1."""
    if (size := int(known.max(initial=0)) + 2) <= len(ids):
        table = np.full(size, -1, np.int32)
        table[known] = np.arange(len(known))
        return table.take(ids, mode="clip")
    places = known.searchsorted(ids)
    return np.where(np.append(known, -1)[places] == ids, places, -1)


def _kept(x: Matrix, mask: np.ndarray) -> Matrix:
    places = np.flatnonzero(mask)
    return rows_of(x.data[places], x.indices[places], places.searchsorted(x.indptr), x.shape[1])


class Split(NamedTuple):
    """Which features go through matrix products. Those are centred if the kernel allows, which saves digits."""

    common: np.ndarray
    centre: np.ndarray

    @classmethod
    def of(cls, x: Matrix, share: float, centred: bool) -> "Split":
        """A common feature is in `share` of the samples."""
        some = x[np.linspace(0, x.shape[0] - 1, min(_SAMPLE, x.shape[0])).astype(int)]
        if sparse.issparse(x):
            ids, counts = np.unique(some.indices, return_counts=True)
        else:
            ids, counts = np.arange(x.shape[1]), np.count_nonzero(some, axis=0)
        common = ids[(counts >= share * some.shape[0]) | (len(ids) <= _FEW_COLUMNS)].astype(np.int64)
        split = cls(common, np.zeros(len(common)))
        return cls(common, split.parts(some)[0].mean(axis=0)) if centred else split

    def parts(self, x: Matrix) -> tuple[np.ndarray, Matrix]:
        if not sparse.issparse(x) and x.shape[1] > self.common.max(initial=0):
            is_rare = x != 0
            is_rare &= ~np.isin(np.arange(x.shape[1]), self.common)
            rows, ids = np.divmod(np.flatnonzero(is_rare), x.shape[1])
            rest = rows_of(x[rows, ids], ids, rows.searchsorted(np.arange(len(x) + 1)), x.shape[1])
            dense = x.take(self.common, axis=1).astype(float, copy=False)
        else:
            x = sparse.csr_array(x)
            places, wide = _places(self.common, x.indices), np.zeros((x.shape[0], len(self.common) + 1))
            wide.ravel()[(np.arange(x.shape[0]) * wide.shape[1] + 1).repeat(np.diff(x.indptr)) + places] = x.data
            dense, rest = wide[:, 1:], _kept(x, places < 0)
        dense -= self.centre
        return dense, rest


class Scaling(NamedTuple):
    """x becomes (x − shift) · factor, with a range of 1. Zeros stay, and a feature that never varied is dropped."""

    ids: np.ndarray
    shifts: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, x: Matrix) -> "Scaling":
        x = sparse.csr_array(x, dtype=float)
        ids, places = np.unique(x.indices, return_inverse=True)
        compact = rows_of(x.data, places, x.indptr, max(1, len(ids))).tocsc()
        low, high = (own.toarray().ravel()[: len(ids)] for own in (compact.min(axis=0), compact.max(axis=0)))
        varies = high - low > np.finfo(float).tiny  # a smaller range has no finite inverse
        return cls(ids[varies].astype(np.int64), np.clip(0, low, high)[varies], 1 / (high - low)[varies])

    def applied(self, x: Matrix) -> Matrix:
        x, moved = sparse.csr_array(x, dtype=float), np.flatnonzero(self.shifts)
        rows, width = x.shape[0], max(x.shape[1], int(self.ids.max(initial=0)) + 1)
        scaled = rows_of(x.data * np.append(self.factors, 0)[_places(self.ids, x.indices)], x.indices, x.indptr, width)
        shifts = np.tile((self.shifts * self.factors)[moved], rows), np.tile(self.ids[moved], rows)
        return scaled - rows_of(*shifts, np.arange(rows + 1) * len(moved), width)
