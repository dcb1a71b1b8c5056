"""Baskets from a table with a header: long, one-hot, or with numbered columns of items."""

import re
import string
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import compress
from typing import Any

import numpy as np

from manystream.itemsets.baskets import Baskets, from_lists, from_pairs
from manystream.runtime.errors import InputError
from manystream.runtime.tables import Row, Table, is_missing, is_number, number_of, place_of, plain_name

_BASKET = re.compile(r"(transaction|trans|basket|order|invoice|receipt|cart|bill)(id|no|number)?|tid")
_OWNER = re.compile(r"(customer|user|member|session)(id|no|number)?|id")  # one may have several baskets
_ITEM = re.compile(r"(item|product|article|sku|stockcode|description)(s|id|name|code|description)?")
_ITEM_LIST = re.compile(r"(item|product|article)s")
_NUMBERED_ITEM = re.compile(r"(item|product|article|sku|v|col|column|unnamed)\d+")
_FIRST_ITEM = re.compile(r"(item|product|article|sku|v|col|column|unnamed)0*1")  # SKU4711 is an item, not a heading
_MARKS = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(("false", "f", "no", "n", "", "?"), False)
_COLUMN_OPTIONS = ("basket_column", "item_column")
_MOST_WRONG_MARKS = 0.3  # a wrong cell is then reported, and does not make the table a list of baskets


def is_heading(cell: str, options: Mapping[str, Any]) -> bool:
    name = plain_name(cell)
    asked = [plain_name(column) for option in _COLUMN_OPTIONS for column in str(options.get(option, "")).split(",")]
    return any(kind.fullmatch(name) for kind in (_BASKET, _ITEM, _FIRST_ITEM)) or (bool(name) and name in asked)


def _named(header: list[str] | None, kind: re.Pattern[str]) -> list[int]:
    return [place for place, heading in enumerate(header or []) if kind.fullmatch(plain_name(heading))]


def long_columns(
    header: list[str] | None, width: int, name: str, options: Mapping[str, Any]
) -> tuple[list[int], int] | None:
    """Return the places of the columns that together name a basket, and of the items, if the table is long."""
    baskets, items = _named(header, _BASKET)[:1], _named(header, _ITEM)[:1]
    if (asked := options.get("basket_column")) is not None:
        columns = [asked] if asked in (header or []) else str(asked).split(",")
        baskets = [place_of(column, header, width, name) for column in columns]
    if "item_column" in options:
        items = [place_of(options["item_column"], header, width, name)]
    if not baskets and items and width == 2:
        baskets = _named(header, _OWNER)
    if options.get("layout") == "long" or options.keys() & set(_COLUMN_OPTIONS):
        unused = (place for place in range(width) if place not in baskets + items)
        if width > len(baskets + items) + 1 and header and "layout" not in options and not (baskets and items):
            raise InputError(f"{name}: has {width} columns; give both --basket-column and --item-column")
        baskets, items = baskets or [next(unused, 0)], items or [next(unused, 0)]
        if items[0] in baskets:
            raise InputError(f"{name}: the baskets and the items need a column each; check the columns and separator")
    return (baskets, items[0]) if baskets and items else None


def _pairs_in_columns(table: Table, baskets: list[int], item: int) -> Iterator[tuple[Any, str | None]]:
    _, (items, *keys), lines = table.read([], [item, *baskets])
    for key in keys:
        if "" in key:
            raise InputError(f"{table.name}, line {lines[key.index('')]}: names no basket; complete or remove it")
    return zip(zip(*keys, strict=True) if len(keys) > 1 else keys[0], [cell or None for cell in items], strict=True)


def _has_a_row_each(rows: list[Row], baskets: list[int]) -> bool:
    keys = [tuple(cells[place] for place in baskets if place < len(cells)) for _, cells in rows]
    return len(set(keys)) == len(keys)


def _pairs_in_rows(table: Table, baskets: list[int], item: int, is_listed: bool) -> Iterator[tuple[Any, str | None]]:
    """Read rows that may lack their last cells, or list several items."""
    rows: Iterable[Row] = table.rows()
    if is_listed:  # the sample cannot tell, for a table may be sorted by its items
        rows = list(rows)
        is_listed = _has_a_row_each(rows, baskets)
    has_open_end = is_listed and item == table.width - 1
    for number, cells in rows:
        if len(cells) <= max(*baskets, item) or not all(key := tuple(cells[place] for place in baskets)):
            raise InputError(f"{table.name}, line {number}: has no basket and item; complete or remove it")
        if any(cells[table.width :]) and not has_open_end:
            raise InputError(f"{table.name}, line {number}: has {len(cells)} values, not {table.width}; correct it")
        if is_listed:
            listed = re.split("[,;|]", ",".join(cells[item:]) if has_open_end else cells[item])
            yield from ((key, text.strip(" []{}'") or None) for text in listed)
        else:
            yield key, cells[item] or None


def _read_long(table: Table, baskets: list[int], item: int) -> Baskets:
    # Under a heading such as Items, a basket that has one row lists all its items there.
    is_listed = bool(_ITEM_LIST.fullmatch(plain_name(table.heading(item)))) and _has_a_row_each(table.sample, baskets)
    if is_listed or any(len(cells) < table.width for _, cells in table.sample):
        pairs = _pairs_in_rows(table, baskets, item, is_listed)
    else:
        pairs = _pairs_in_columns(table, baskets, item)
    key_names = " and ".join(map(table.heading, baskets))
    return from_pairs(pairs, f"a long table, with baskets in column {key_names} and items in {table.heading(item)}")


@lru_cache(64)
def _mark(cell: str) -> bool | None:
    """Return what a cell of a one-hot table says, if it could be one."""
    return {0.0: False, 1.0: True}.get(number_of(cell, "")) if is_number(cell) else _MARKS.get(cell.lower())


def is_answer(cell: str) -> bool:
    return cell.lower() in _MARKS


def _marks_in(table: Table, place: int) -> list[bool | None]:
    return [_mark(cell) for cell in table.column(place) if cell and not is_missing(cell)]


def _one_hot_places(table: Table) -> list[int]:
    """Return the columns of items. Others name the rows, or hold text."""

    def is_item(place: int) -> bool:
        marks = _marks_in(table, place)
        has_no_repeats = len(set(table.column(place))) == len(table.sample)
        if place == 0 and (_named(table.header, _BASKET)[:1] == [0] or (None in marks and has_no_repeats)):
            return False
        return not table.is_text(place) or 2 * marks.count(None) < len(marks)

    return list(filter(is_item, table.places()))


def _is_one_hot(table: Table) -> bool:
    places = _one_hot_places(table)
    marks = [mark for place in places for mark in _marks_in(table, place)]
    has_most_columns = len(places) > 1 and 2 * len(places) >= table.width
    return has_most_columns and True in marks and marks.count(None) < _MOST_WRONG_MARKS * len(marks)


def _has_numbers_for_items(table: Table) -> bool:
    """Recognise a one-hot table whose headings are product numbers, and so look like a row of data."""
    if table.header or len(table.sample) < 2:
        return False
    first, *others = (cells for _, cells in table.sample)
    is_marked = all(len(cells) == len(first) and None not in map(_mark, cells[1:]) for cells in others)
    return is_marked and None in map(_mark, first[1:])


def _read_one_hot(table: Table) -> Baskets:
    if _has_numbers_for_items(table):
        table.take_first_row_for_header()
    if not table.header:
        raise InputError(f"{table.name}: has no header; name the item of each column above it")
    places = _one_hot_places(table)
    items = list(map(table.heading, places))
    is_item = np.isin(np.arange(table.width), places).tolist()
    if left_out := sorted(set(table.places()) - {0, *places}):
        headings = ", ".join(map(table.heading, left_out[:20]))
        warnings.warn(f"{table.name}: left out as text, not 0 or 1: column {headings}", stacklevel=2)

    def baskets() -> Iterator[list[str]]:
        for number, cells in table.rows():
            is_fitting = len(cells) >= table.width and not any(cells[table.width :])
            if not is_fitting or None in (marks := list(map(_mark, compress(cells, is_item)))):
                raise InputError(f"{table.name}, line {number}: is not {len(places)} values of 0 or 1; correct it")
            yield list(compress(items, marks))

    return from_lists(baskets(), "a one-hot table")


def _read_numbered(table: Table, places: list[int]) -> Baskets:
    others = set(range(table.width)) - set(places)
    baskets = ([cell for place, cell in enumerate(cells) if cell and place not in others] for _, cells in table.rows())
    return from_lists(baskets, f"a basket on each line, from column {table.heading(places[0])} on")


def _numbered_places(table: Table) -> list[int]:
    """Return the columns that are headed Item1, Item2 and so on, or 0, 1 and so on as pandas writes."""
    header = table.header or []
    named = _named(header, _NUMBERED_ITEM)
    places = named or [place for place, heading in enumerate(header) if heading.isdecimal()]
    below = {cell for place in places for cell in table.column(place)} - {""}
    if named:  # item1 above item7 is an item too
        stems = {header[place].rstrip(string.digits) for place in named}
        are_items = any(cell.rstrip(string.digits) in stems for cell in below)
    else:
        are_items = all(map(is_number, below)) or any(header[place] in below for place in places)
    return places if len(places) > 1 and not are_items else []


def _refuse_unknown_table(table: Table) -> None:
    """Read as baskets, a table's headings, ids and dates would all become items."""
    if len(table.sample) < 2 or any(len(cells) != len(table.sample[0][1]) for _, cells in table.sample):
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


def _fits_header(table: Table) -> bool:
    """A basket may have the items order and product too, but the lines below it are of any width."""
    as_wide = sum(table.width <= len(cells) <= len(table.header or []) for _, cells in table.sample)
    return 2 * as_wide >= len(table.sample) or (table.width == 2 and table.separator != " ")


def find_reader(table: Table, options: Mapping[str, Any]) -> Callable[[Table], Baskets] | None:
    """Return the function that reads the table, or None if it is no table but a basket on each line."""
    layout = options.get("layout")
    if layout != "one-hot" and (columns := long_columns(table.header, table.width, table.name, options)):
        is_asked = bool(options.keys() & {"layout", *_COLUMN_OPTIONS})
        if is_asked or _fits_header(table):
            return partial(_read_long, baskets=columns[0], item=columns[1])
    if table.separator != " " and _has_numbers_for_items(table):
        return _read_one_hot
    if layout == "one-hot" or (table.header and _is_one_hot(table)):
        return _read_one_hot
    if places := _numbered_places(table):
        return partial(_read_numbered, places=places)
    _refuse_unknown_table(table)
    return None
