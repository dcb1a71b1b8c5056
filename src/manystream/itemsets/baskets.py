"""Convert lists, arrays and data frames to baskets of numbered items."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, compress, count
from typing import Any, NamedTuple

import numpy as np

from manystream.kernels.sparse import Rows, starts_of
from manystream.runtime.errors import DataError
from manystream.runtime.sparse import checked_csr

_MAX_BASKETS = 2**31 - 2  # the kernels number them from 1 in 32 bits
_MAX_COLUMNS = 100_000_000  # each takes memory, even if it is empty


class Baskets(NamedTuple):
    """The input to mining."""

    rows: Rows  # for each basket, indices into `items`
    items: Sequence[Hashable]  # in the order of the output
    description: str = ""  # tells the user how a file was understood


def _sort_key(item: Hashable) -> tuple[int, int, str]:
    """Order whole numbers by value, and put all other items after them. No number is parsed, as it may be huge."""
    text = str(item)
    if not text.isdecimal():
        return 1, 0, text
    digits = text.lstrip("0")
    return 0, len(digits), f"{digits} {text}"


def with_sorted_items(rows: Rows, items: Sequence[Hashable], description: str = "") -> Baskets:
    """Return the baskets with their items renumbered in the order of the output."""
    order = sorted(range(len(items)), key=lambda index: _sort_key(items[index]))
    return Baskets(rows.renumbered(np.argsort(order)), [items[index] for index in order], description)


def from_lists(baskets: Iterable[Iterable[Hashable]], description: str = "") -> Baskets:
    """Convert a list of items for each basket. None and NaN, which pad the short rows of a table, are dropped."""
    lengths = []
    item_ids = defaultdict[Hashable, int](count().__next__)  # gives a new item the next number

    def record_length(basket: Iterable[Hashable]) -> list[Hashable]:
        if isinstance(basket, str):
            raise DataError(f"the basket {basket[:40]!r} is one string; split it into a list of items")
        items = basket if isinstance(basket, list) else list(basket)
        lengths.append(len(items))
        return items

    try:
        all_items = chain.from_iterable(map(record_length, baskets))
        ids = np.fromiter(map(item_ids.__getitem__, all_items), np.int32)
        is_item = np.array([item is not None and item == item for item in item_ids], bool)
    except TypeError as error:
        raise DataError(f"{error}; give a list of baskets, each a list of strings or numbers") from None
    new_ids = np.where(is_item, is_item.cumsum() - 1, -1)
    rows = Rows(starts_of(lengths), ids).renumbered(new_ids)
    return with_sorted_items(rows, list(compress(item_ids, is_item)), description)


def from_pairs(pairs: Iterable[tuple[Hashable, Hashable]], description: str = "") -> Baskets:
    """Convert pairs of a basket's name and one of its items."""
    items_by_basket = defaultdict[Hashable, list[Hashable]](list)
    try:
        for basket, item in pairs:
            items_by_basket[basket].append(item)
    except (TypeError, ValueError) as error:
        raise DataError(f"{error}; give pairs of a basket and an item") from None
    return from_lists(items_by_basket.values(), description)


def require_binary(values: np.ndarray) -> None:
    """Raise `DataError` unless every value is 0 or 1."""
    if values.dtype == bool:
        return
    try:
        wrong = values[(values != 0) & (values != 1)]
    except TypeError:  # pandas.NA has no truth value
        wrong = np.array(["a missing value"])
    if wrong.size:
        raise DataError(
            f"a one-hot table holds only True, False, 0 and 1, not {wrong[0]}; "
            "convert it, as by table > 0, or give apriori null_values=True for missing values"
        )


def is_one_hot_array(data: object) -> bool:
    """Return whether this is an array of Booleans or of 0 and 1. Such rows are not baskets of the items 0 and 1."""
    if not isinstance(data, np.ndarray) or data.dtype.kind not in "biuf":
        return False
    return data.dtype == bool or (data.ndim == 2 and bool(((data == 0) | (data == 1)).all()))


def _require_table(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise DataError(f"the table has the shape {shape}; give a row for each basket, and a column for each item")
    if shape[0] > _MAX_BASKETS or shape[1] > _MAX_COLUMNS:
        raise DataError(f"the table has the shape {shape}; give at most {_MAX_BASKETS:,} x {_MAX_COLUMNS:,}")


def _nonzero_by_row(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts of the rows, and the columns of the entries that are set."""
    height, width = table.shape
    cells = np.flatnonzero(table.astype(bool, copy=False))
    row_offsets = np.arange(height + 1) * width
    starts = cells.searchsorted(row_offsets)
    return starts, cells - row_offsets[:-1].repeat(np.diff(starts))


def _rows_of_dense(table: np.ndarray) -> Rows:
    require_binary(table)
    if not table.flags.f_contiguous:
        starts, items = _nonzero_by_row(table)
        return Rows(starts, items.astype(np.int32))

    from scipy.sparse import csc_array

    # pandas keeps a table column by column. It is read in that order, and transposed once it is sparse.
    starts, baskets = _nonzero_by_row(table.T)
    return _rows_of_csr(csc_array((np.ones(len(baskets), bool), baskets, starts), table.shape).tocsr())


def _rows_of_csr(matrix: Any) -> Rows:
    """Convert a SciPy CSR matrix, which this function may change."""
    matrix.prune()
    require_binary(matrix.data)
    matrix.eliminate_zeros()
    return Rows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32))


def _is_sparse_frame(frame: Any) -> bool:
    """Return whether a data frame has cells, and stores only those that are not 0."""
    if not len(frame) or not len(frame.columns) or not hasattr(frame, "sparse"):
        return False
    return all(dtype.fill_value == 0 for dtype in frame.dtypes)


def from_one_hot(table: Any) -> Baskets:
    """Convert a data frame, an array or a sparse matrix with a row for each basket and a column for each item."""
    is_frame = hasattr(table, "columns")
    names = list(table.columns) if is_frame else None
    if is_frame and _is_sparse_frame(table):
        table = table.sparse.to_coo()
    is_sparse = hasattr(table, "tocsr")
    if not is_sparse:
        try:
            table = np.asarray(table)
        except ValueError:
            raise DataError("the table's rows differ in length; give a column for each item") from None
    _require_table(table.shape)
    rows = _rows_of_csr(checked_csr(table, "the table").copy()) if is_sparse else _rows_of_dense(table)
    return Baskets(rows, names or range(table.shape[1]))
