"""Baskets from lists, arrays and data frames."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, compress, count
from typing import Any, NamedTuple

import numpy as np

from manystream.kernels.sparse import Rows, starts_of
from manystream.runtime.errors import DataError
from manystream.runtime.sparse import checked_csr

_MOST_BASKETS = 2**31 - 2  # the kernels number them from 1 in 32 bits
_MOST_COLUMNS = 100_000_000  # each takes memory, even if it is empty


class Baskets(NamedTuple):
    rows: Rows
    items: Sequence[Hashable]  # in the order of the output
    description: str = ""


def _natural(item: Any) -> tuple[int, Any, str]:
    """Whole numbers by value, then the rest."""
    text = str(item)
    return (0, len(text.lstrip("0")), text.lstrip("0") + " " + text) if text.isdecimal() else (1, 0, text)


def in_order(rows: Rows, items: list[Any], description: str = "") -> Baskets:
    order = sorted(range(len(items)), key=lambda at: _natural(items[at]))
    return Baskets(rows.renumbered(np.argsort(order)), [items[at] for at in order], description)


def from_lists(baskets: Iterable[Iterable[Hashable]], description: str = "") -> Baskets:
    lengths, numbers = [], defaultdict[Any, int](count().__next__)

    def counted(basket: Any) -> Iterable[Hashable]:
        if isinstance(basket, str):
            raise DataError(f"the basket {basket[:40]!r} is one string; split it into a list of items")
        own = basket if isinstance(basket, list) else list(basket)
        lengths.append(len(own))
        return own

    try:
        ids = np.fromiter(map(numbers.__getitem__, chain.from_iterable(map(counted, baskets))), np.int32)
        is_item = np.array([item is not None and item == item for item in numbers], bool)  # NaN pads short rows
    except TypeError as error:
        raise DataError(f"{error}; give a list of baskets, each a list of strings or numbers") from None
    rows = Rows(starts_of(lengths), ids).renumbered(np.where(is_item, is_item.cumsum() - 1, -1))
    return in_order(rows, list(compress(numbers, is_item)), description)


def from_pairs(pairs: Iterable[tuple[Hashable, Hashable]], description: str = "") -> Baskets:
    grouped = defaultdict[Hashable, list[Hashable]](list)
    try:
        for basket, item in pairs:
            grouped[basket].append(item)
    except (TypeError, ValueError) as error:
        raise DataError(f"{error}; give pairs of a basket and an item") from None
    return from_lists(grouped.values(), description)


def require_binary(values: np.ndarray) -> None:
    try:
        wrong = values[:0] if values.dtype == bool else values[(values != 0) & (values != 1)]
    except TypeError:  # pandas.NA has no truth value
        wrong = np.array(["a missing value"])
    if wrong.size:
        raise DataError(
            f"a one-hot table holds only True, False, 0 and 1, not {wrong[0]}; "
            "convert it, as by table > 0, or give apriori null_values=True for missing values"
        )


def is_one_hot_array(data: Any) -> bool:
    """Rows of nothing but 0 and 1 are not baskets of those two items."""
    if not isinstance(data, np.ndarray) or data.dtype.kind not in "biuf":
        return False
    return data.dtype == bool or (data.ndim == 2 and bool(((data == 0) | (data == 1)).all()))


def _require_table(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise DataError(f"the table has the shape {shape}; give a row for each basket, and a column for each item")
    if shape[0] > _MOST_BASKETS or shape[1] > _MOST_COLUMNS:
        raise DataError(f"the table has the shape {shape}; give at most {_MOST_BASKETS:,} x {_MOST_COLUMNS:,}")


def _from_dense(table: np.ndarray) -> Rows:
    require_binary(table)
    by_item = table.flags.f_contiguous  # as pandas keeps it
    grid = (table.T if by_item else table).astype(bool, copy=False)
    places = np.flatnonzero(grid)
    starts = places.searchsorted(np.arange(len(grid) + 1) * grid.shape[1])
    ids = places - (np.arange(len(grid)) * grid.shape[1]).repeat(np.diff(starts))
    if not by_item:
        return Rows(starts, ids.astype(np.int32))
    from scipy.sparse import csc_array

    return _from_sparse(csc_array((np.ones(len(ids), bool), ids, starts), table.shape).tocsr())


def _from_sparse(matrix: Any) -> Rows:
    """Convert compressed rows, which this function may change."""
    matrix.prune()
    require_binary(matrix.data)
    matrix.eliminate_zeros()
    return Rows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32))


def from_one_hot(table: Any) -> Baskets:
    """Take a data frame, an array or a sparse matrix."""
    items = list(table.columns) if hasattr(table, "columns") else None
    if items and len(table) and hasattr(table, "sparse") and all(dtype.fill_value == 0 for dtype in table.dtypes):
        table = table.sparse.to_coo()
    elif not hasattr(table, "tocsr"):
        try:
            table = np.asarray(table)
        except ValueError:
            raise DataError("the table's rows differ in length; give a column for each item") from None
    _require_table(table.shape)
    rows = _from_sparse(checked_csr(table, "the table").copy()) if hasattr(table, "tocsr") else _from_dense(table)
    return Baskets(rows, items or range(table.shape[1]))
