"""Baskets from text: a line for each, a long table, or a one-hot table."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any

from manystream.itemsets.baskets import Baskets, from_lists, from_pairs, in_order
from manystream.kernels.sparse import Rows, starts_of
from manystream.kernels.strings import fields
from manystream.kernels.strings.lexicon import Lexicon, as_bytes
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.files import FilePath, display_name, numbered_lines, read_text, whole_lines
from manystream.runtime.tables import Line, Row, is_number, place_of

_FIRST_LINES = 200
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_BASKET = re.compile(r"(transaction|trans|basket|order|invoice|receipt|cart|bill)(id|no|number)?|tid")
_ITEM = re.compile(r"(item|product|article|sku|stockcode|description)(s|id|name|code|description)?")
_WORDS = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(("false", "f", "no", "n", "", "?"), False)


def _separator(lines: list[Line], given: str | None) -> str:
    if given is not None:
        if len(mark := {"tab": "\t", "\\t": "\t", "space": " "}.get(given.lower(), given)) != 1 or mark in '"\r\n':
            raise OptionError(f"--separator cannot be {given!r}; give one character, tab or space")
        return mark
    counts = {mark: sum(mark in line.strip() for _, line in lines) for mark in _SEPARATORS if mark != " "}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] > len(lines) / 10 else " "


def _rows(lines: Iterator[Line], mark: str, name: str) -> Iterator[Row]:
    for number, line in lines:
        own = line.split(None if mark == " " else mark)
        if '"' in line and mark != " ":
            try:
                own = next(csv.reader([line], delimiter=mark, skipinitialspace=True))
            except csv.Error as error:
                raise InputError(f"{name}, line {number}: {error}; check its quotes") from None
        if any(own := [field.strip() for field in own]):
            yield number, own


def long_columns(header: list[str]) -> list[int | None]:
    """The places of the columns that are named as baskets and as items."""
    names = [re.sub(r"[\W_]", "", field.lower()) for field in header]
    return [next((at for at, own in enumerate(names) if kind.fullmatch(own)), None) for kind in (_BASKET, _ITEM)]


def _long(rows: Iterator[Row], name: str, options: Mapping[str, Any]) -> Baskets:
    header = next(rows)
    places = long_columns(header[1])
    has_header = places != [None, None]
    for at, option in enumerate(("basket_column", "item_column")):
        if option in options:
            has_header = has_header or not options[option].isdecimal()
            places[at] = place_of(options[option], header[1] if has_header else None, len(header[1]), name)
    basket = (1 if places[1] == 0 else 0) if places[0] is None else places[0]
    item = (0 if basket == 1 else 1) if places[1] is None else places[1]

    def pairs() -> Iterator[tuple[str, Any]]:
        for number, own in rows if has_header else chain([header], rows):
            if len(own) <= max(basket, item) or not own[basket]:
                raise InputError(f"{name}, line {number}: has no basket and item; complete or remove it")
            yield own[basket], own[item] or None

    return from_pairs(pairs(), f"a long table, with baskets in column {basket + 1} and items in column {item + 1}")


def _is_row_name(heading: str) -> bool:
    return heading.lower() in ("", "id", "index", "unnamed: 0") or long_columns([heading])[0] == 0


@lru_cache(64)
def _mark(cell: str) -> bool | None:
    """What a cell of a one-hot table says, if it could be one."""
    return {0.0: False, 1.0: True}.get(float(cell.replace(",", "."))) if is_number(cell) else _WORDS.get(cell.lower())


def _is_one_hot(rows: list[Row]) -> bool:
    """By most of the cells, so that a wrong one is reported and does not make the table a list of baskets."""
    header, skip = rows[0][1], _is_row_name(rows[0][1][0])
    marks = [_mark(cell) for _, own in rows[1:] for cell in own[skip:] if cell]
    as_wide = sum(len(own) == len(header) for _, own in rows[1:])
    is_table = len(list(filter(None, header))) > 1 and 2 * as_wide > len(rows) - 1
    return is_table and None in map(_mark, header[skip:]) and True in marks and marks.count(None) < 0.3 * len(marks)


def _one_hot(rows: Iterator[Row], name: str) -> Baskets:
    header = next(rows)[1]
    skip = _is_row_name(header[0])

    def baskets() -> Iterator[list[str]]:
        for number, own in rows:
            marks = list(map(_mark, own[skip:]))
            if len(own) != len(header) or None in marks:
                raise InputError(f"{name}, line {number}: is not {len(header) - skip} values of 0 or 1; correct it")
            yield [item for item, mark in zip(header[skip:], marks, strict=True) if mark]

    return from_lists(baskets(), "a one-hot table")


def _lines_of_items(blocks: Iterator[str], mark: str, name: str) -> Baskets:
    words, parts, first = Lexicon(), [], 1
    for block in blocks:
        lines, text = block.count("\n"), block
        if mark != " " and ('"' in block or ("\t" in block and mark != "\t")):
            rows = _rows(enumerate(block.split("\n"), first), mark, name)
            text = "".join("\t".join(field.replace("\t", " ") for field in own) + "\n" for _, own in rows)
        elif mark != " ":
            text = block.replace(mark, "\t")
        ids, counts = fields.split(as_bytes(text), words, mark != " ")
        parts.append(Rows(starts_of(counts[counts > 0]), ids))
        first += lines
    separated = _SEPARATORS.get(mark, repr(mark))
    return in_order(Rows.joined(parts), words.strings(), f"a basket on each line, separated by {separated}")


def read_baskets(path: FilePath, options: Mapping[str, Any]) -> Baskets:
    name, blocks = display_name(path), whole_lines(read_text(path, options.get("encoding", "utf-8")))
    blocks, start = map(partial(unicodedata.normalize, "NFC"), blocks), list[str]()
    while sum(len(own.strip()) for own in start) < 1 << 16 and (block := next(blocks, None)):
        start.append(block)
    lines = list(islice((line for line in numbered_lines(start) if line[1].strip()), _FIRST_LINES))
    mark = _separator(lines, options.get("separator"))
    if not (first := list(_rows(iter(lines), mark, name))):
        raise InputError(f"{name}: holds no baskets; give a line of items for each")
    layout = options.get("layout") or ("long" if options.keys() & {"basket_column", "item_column"} else None)
    # A table may have a title above it. Above plain baskets, one cannot be told from a basket.
    top = next((at for at, (_, own) in enumerate(first[:4]) if len(list(filter(None, own))) > 1), 0)
    for at in range(min(4, len(first))) if layout != "baskets" else []:
        if None not in long_columns(first[at][1]) and layout != "one-hot":
            layout, top = "long", at
            break
        if layout != "long" and mark != " " and _is_one_hot(first[at:]):
            layout, top = "one-hot", at
            break
    if layout in (None, "baskets"):
        return _lines_of_items(chain(start, blocks), mark, name)
    rows = islice(_rows(numbered_lines(chain(start, blocks)), mark, name), top, None)
    return _long(rows, name, options) if layout == "long" else _one_hot(rows, name)
