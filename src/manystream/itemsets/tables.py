"""Read baskets from a table, in one of three layouts. A column is known by its index, counting from 0.

- A long table has a row for each basket and item.
- A one-hot table has a row for each basket, and a column for each item.
- A table with numbered columns has a row for each basket, under headings such as Item1, Item2 and Item3.
"""

import re
import string
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from manystream.itemsets.baskets import Baskets, from_lists, from_pairs
from manystream.runtime.errors import InputError
from manystream.runtime.tables import Row, Table, column_index, is_missing, is_number, parse_number, plain_name
from manystream.runtime.wording import counted

# These patterns match headings, as `plain_name` gives them.
_BASKET = re.compile(r"(transaction|trans|basket|order|invoice|receipt|cart|bill)(id|no|number)?|tid")
_OWNER = re.compile(r"(customer|user|member|session)(id|no|number)?|id")  # an owner may have several baskets
_ITEM = re.compile(r"(item|product|article|sku|stockcode|description)(s|id|name|code|description)?")
_ITEM_LIST = re.compile(r"(item|product|article)s")
_NUMBERED_ITEM = re.compile(r"(item|product|article|sku|v|col|column|unnamed)\d+")
_FIRST_ITEM = re.compile(r"(item|product|article|sku|v|col|column|unnamed)0*1")  # SKU4711 is an item, not a heading

_TRUTH_WORDS = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(("false", "f", "no", "n", "", "?"), False)
_TRUTH_NUMBERS = {0.0: False, 1.0: True}
_COLUMN_OPTIONS = ("basket_column", "item_column")
_MAX_WRONG_SHARE = 0.3  # with fewer cells that are neither true nor false, a table is one-hot, and they are errors
_MAX_HEADINGS_SHOWN = 20

_Pairs: TypeAlias = Iterator[tuple[Hashable, str | None]]  # a basket's name, and an item unless its cell is empty


class LongColumns(NamedTuple):
    """The columns of a long table."""

    basket: list[int]  # those that together name a basket
    item: int


def is_heading(cell: str, options: Mapping[str, Any]) -> bool:
    """Return whether the cell shows its row to be a header: it is a usual heading, or one that the options name."""
    name = plain_name(cell)
    if any(pattern.fullmatch(name) for pattern in (_BASKET, _ITEM, _FIRST_ITEM)):
        return True
    requested = [column for option in _COLUMN_OPTIONS for column in str(options.get(option, "")).split(",")]
    return bool(name) and name in map(plain_name, requested)


def is_yes_or_no(cell: str) -> bool:
    """Return whether the cell is a word for true or false."""
    return cell.lower() in _TRUTH_WORDS


def _columns_matching(header: list[str] | None, pattern: re.Pattern[str]) -> list[int]:
    return [column for column, heading in enumerate(header or []) if pattern.fullmatch(plain_name(heading))]


# Long tables


def _asks_for_long_table(options: Mapping[str, Any]) -> bool:
    return options.get("layout") == "long" or any(option in options for option in _COLUMN_OPTIONS)


def long_columns(header: list[str] | None, width: int, name: str, options: Mapping[str, Any]) -> LongColumns | None:
    """Return the columns of a long table, by the options or else by the header. Return None if it is not long."""
    basket_columns = _columns_matching(header, _BASKET)[:1]
    item_columns = _columns_matching(header, _ITEM)[:1]
    requested = options.get("basket_column")
    if requested is not None:
        names = [requested] if requested in (header or []) else str(requested).split(",")  # a heading may have commas
        basket_columns = [column_index(column, header, width, name) for column in names]
    if "item_column" in options:
        item_columns = [column_index(options["item_column"], header, width, name)]
    if not basket_columns and item_columns and width == 2:
        basket_columns = _columns_matching(header, _OWNER)
    are_both_known = bool(basket_columns and item_columns)
    if not _asks_for_long_table(options):
        return LongColumns(basket_columns, item_columns[0]) if are_both_known else None

    # Whatever is still unknown is taken from the unused columns, from the left.
    used = basket_columns + item_columns
    if not are_both_known and width > len(used) + 1 and header and "layout" not in options:
        raise InputError(f"{name}: has {width} columns; give both --basket-column and --item-column")
    unused = (column for column in range(width) if column not in used)
    basket_columns = basket_columns or [next(unused, 0)]
    item_column = item_columns[0] if item_columns else next(unused, 0)
    if item_column in basket_columns:
        raise InputError(f"{name}: the baskets and the items need a column each; check the columns and separator")
    return LongColumns(basket_columns, item_column)


def _read_pairs_by_column(table: Table, columns: LongColumns) -> _Pairs:
    """Read a table whose rows all have the same width. This is the fast way."""
    _, (items, *key_columns), line_numbers = table.read([], [columns.item, *columns.basket])
    for cells in key_columns:
        if "" in cells:
            line = line_numbers[cells.index("")]
            raise InputError(f"{table.name}, line {line}: names no basket; complete or remove it")
    keys = zip(*key_columns, strict=True) if len(key_columns) > 1 else key_columns[0]
    return zip(keys, [cell or None for cell in items], strict=True)


def _has_one_row_per_basket(rows: list[Row], basket_columns: list[int]) -> bool:
    keys = [tuple(cells[column] for column in basket_columns if column < len(cells)) for _, cells in rows]
    return len(set(keys)) == len(keys)


def _read_pairs_by_row(table: Table, columns: LongColumns, may_list_items: bool) -> _Pairs:
    """Read a table whose rows may lack their last cells, or may list several items."""
    basket_columns, item_column = columns
    rows: Iterable[Row] = table.rows()
    lists_items = False
    if may_list_items:  # the sample cannot tell, for a table may be sorted by its items
        rows = list(rows)
        lists_items = _has_one_row_per_basket(rows, basket_columns)
    has_open_end = lists_items and item_column == table.width - 1  # a list without quotes runs on into further cells
    min_width = max(*basket_columns, item_column) + 1
    for line, cells in rows:
        key = tuple(cells[column] for column in basket_columns) if len(cells) >= min_width else None
        if key is None or not all(key):
            raise InputError(f"{table.name}, line {line}: has no basket and item; complete or remove it")
        if any(cells[table.width :]) and not has_open_end:
            raise InputError(f"{table.name}, line {line}: has {len(cells)} values, not {table.width}; correct it")
        if lists_items:
            item_list = ",".join(cells[item_column:]) if has_open_end else cells[item_column]
            for item in re.split("[,;|]", item_list):
                yield key, item.strip(" []{}'") or None
        else:
            yield key, cells[item_column] or None


def _read_long(table: Table, columns: LongColumns) -> Baskets:
    # Under a plural heading such as Items, a basket that has only one row lists all its items there.
    item_heading = table.heading(columns.item)
    is_plural = bool(_ITEM_LIST.fullmatch(plain_name(item_heading)))
    may_list_items = is_plural and _has_one_row_per_basket(table.sample, columns.basket)
    has_short_rows = any(len(cells) < table.width for _, cells in table.sample)
    if may_list_items or has_short_rows:
        pairs = _read_pairs_by_row(table, columns, may_list_items)
    else:
        pairs = _read_pairs_by_column(table, columns)
    basket_headings = " and ".join(map(table.heading, columns.basket))
    return from_pairs(pairs, f"a long table, with baskets in column {basket_headings} and items in {item_heading}")


def _rows_fit_header(table: Table) -> bool:
    """Tell a long table from plain baskets whose first has the items "order" and "product": those vary in width."""
    fitting_rows = sum(table.width <= len(cells) <= len(table.header or []) for _, cells in table.sample)
    return 2 * fitting_rows >= len(table.sample) or (table.width == 2 and table.separator != " ")


# One-hot tables


@lru_cache(64)
def _truth_value(cell: str) -> bool | None:
    """Return what a cell of a one-hot table says, or None if it is neither true nor false."""
    if is_number(cell):
        return _TRUTH_NUMBERS.get(parse_number(cell, ""))
    return _TRUTH_WORDS.get(cell.lower())


def _truth_values_in(table: Table, column: int) -> list[bool | None]:
    return [_truth_value(cell) for cell in table.column(column) if cell and not is_missing(cell)]


def _is_item_column(table: Table, column: int) -> bool:
    """Return False for a first column that names the rows, and for a column of text."""
    values = _truth_values_in(table, column)
    if column == 0:
        has_basket_heading = 0 in _columns_matching(table.header, _BASKET)
        has_distinct_names = None in values and len(set(table.column(column))) == len(table.sample)
        if has_basket_heading or has_distinct_names:
            return False
    return not table.is_text(column) or 2 * values.count(None) < len(values)


def _item_columns(table: Table) -> list[int]:
    return [column for column in table.data_columns() if _is_item_column(table, column)]


def _is_one_hot(table: Table) -> bool:
    columns = _item_columns(table)
    values = [value for column in columns for value in _truth_values_in(table, column)]
    is_mostly_items = len(columns) > 1 and 2 * len(columns) >= table.width
    return is_mostly_items and True in values and values.count(None) < _MAX_WRONG_SHARE * len(values)


def _has_numeric_headings(table: Table) -> bool:
    """Recognise a one-hot table whose headings are product numbers, and so look like a row of data."""
    if table.header or len(table.sample) < 2:
        return False
    first_row, *other_rows = (cells for _, cells in table.sample)

    def is_one_hot_row(cells: list[str]) -> bool:
        return len(cells) == len(first_row) and None not in map(_truth_value, cells[1:])

    return all(map(is_one_hot_row, other_rows)) and not is_one_hot_row(first_row)


def _one_hot_baskets(table: Table, columns: list[int]) -> Iterator[list[str]]:
    items = list(map(table.heading, columns))
    is_item = np.isin(np.arange(table.width), columns).tolist()
    for line, cells in table.rows():
        has_right_width = len(cells) >= table.width and not any(cells[table.width :])
        values = list(map(_truth_value, compress(cells, is_item))) if has_right_width else None
        if values is None or None in values:
            expected = counted(len(columns), "value")
            raise InputError(f"{table.name}, line {line}: is not {expected} of 0 or 1; correct it")
        yield list(compress(items, values))


def _read_one_hot(table: Table) -> Baskets:
    if _has_numeric_headings(table):
        table.take_first_row_for_header()
    if not table.header:
        raise InputError(f"{table.name}: has no header; name the item of each column above it")
    columns = _item_columns(table)
    left_out = sorted(set(table.data_columns()) - {0, *columns})
    if left_out:
        headings = ", ".join(map(table.heading, left_out[:_MAX_HEADINGS_SHOWN]))
        warnings.warn(f"{table.name}: left out as text, not 0 or 1: column {headings}", stacklevel=2)
    return from_lists(_one_hot_baskets(table, columns), "a one-hot table")


# Tables with numbered columns


def _numbered_columns(table: Table) -> list[int]:
    """Return the columns that are headed Item1, Item2 and so on, or 0, 1 and so on as pandas writes.

    If the cells below look like those headings, the header is really a basket, and no columns are returned.
    """
    header = table.header or []
    with_words = _columns_matching(header, _NUMBERED_ITEM)
    columns = with_words or [column for column, heading in enumerate(header) if heading.isdecimal()]
    cells = {cell for column in columns for cell in table.column(column)} - {""}
    if with_words:  # item1 above item7 is an item too
        stems = {header[column].rstrip(string.digits) for column in columns}
        is_header_a_basket = any(cell.rstrip(string.digits) in stems for cell in cells)
    else:
        is_header_a_basket = all(map(is_number, cells)) or any(header[column] in cells for column in columns)
    return columns if len(columns) > 1 and not is_header_a_basket else []


def _read_numbered(table: Table, columns: list[int]) -> Baskets:
    skipped = set(range(table.width)) - set(columns)  # cells beyond the header's width are items too
    baskets = (
        [cell for column, cell in enumerate(cells) if cell and column not in skipped] for _, cells in table.rows()
    )
    return from_lists(baskets, f"a basket on each line, from column {table.heading(columns[0])} on")


# Choosing the layout


def _refuse_unknown_table(table: Table) -> None:
    """Raise `InputError` for any other table. If it were read as baskets, its ids and dates would become items."""
    row_widths = {len(cells) for _, cells in table.sample}
    if len(table.sample) < 2 or len(row_widths) > 1:
        return
    cells = {cell for _, row in table.sample for cell in row}
    headings = [heading for heading in table.header or [] if heading and not is_number(heading)]
    has_header = bool(headings) and table.separator != " " and cells.isdisjoint(headings)
    has_ids = table.width == 2 and all(map(str.isdecimal, table.column(0))) and not any(map(is_number, table.column(1)))
    if table.width > 2 and cells == {"0", "1"}:
        raise InputError(f"{table.name}: has rows of 0 and 1, and no header; name the item of each column above it")
    if table.width > 1 and (has_header or has_ids):
        raise InputError(
            f"{table.name}: is a table, and its columns are not clear; give --basket-column and --item-column, "
            "or --layout baskets if each line is a basket"
        )


def find_reader(table: Table, options: Mapping[str, Any]) -> Callable[[Table], Baskets] | None:
    """Return the function that reads the table's layout, or None if the file just has a basket on each line."""
    if options.get("layout") == "one-hot":
        return _read_one_hot
    columns = long_columns(table.header, table.width, table.name, options)
    if columns is not None and (_asks_for_long_table(options) or _rows_fit_header(table)):
        return partial(_read_long, columns=columns)
    if table.separator != " " and _has_numeric_headings(table):
        return _read_one_hot
    if table.header and _is_one_hot(table):
        return _read_one_hot
    numbered_columns = _numbered_columns(table)
    if numbered_columns:
        return partial(_read_numbered, columns=numbered_columns)
    _refuse_unknown_table(table)
    return None
