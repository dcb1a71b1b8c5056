"""A table that is read once, as rows of text or as columns of numbers."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat
from typing import NamedTuple

import numpy as np

from manystream.runtime.errors import InputError
from manystream.runtime.tables.cells import TRUTH_VALUES, NumberFormat, is_missing, is_number, plain_name
from manystream.runtime.tables.header import column_of, filled_width, find_top, lacks_row_numbers, usual_width
from manystream.runtime.tables.records import (
    BOUNDARY,
    Line,
    Row,
    cells_of,
    declared_separator,
    find_separator,
    is_comment,
    is_one_column,
    read_records,
)
from manystream.runtime.tables.totals import RowFilter

_SAMPLE_ROWS = 200
_WIDE_SAMPLE_ROWS = 24  # enough, once the sample has this many characters:
_SAMPLE_CHARACTERS = 20_000
_MOST_EMPTY_LINES = 10_000  # that are held in memory
_ROWS_AT_A_TIME = 2000
_NARROW = 4  # columns
_ROW_NAMES = ("id", "index", "unnamed0")
_ORNAMENTS = "$€£¥%()- "  # a column of such amounts is refused as numbers, and not left out as text
# NumPy reads decimal points only. Marks that it must not take for those become commas, which it refuses.
_FOR_NUMPY = {",": str.maketrans(",.", ".,"), None: str.maketrans(".", ",")}


class Columns(NamedTuple):
    numbers: np.ndarray  # [row, column]
    texts: list[list[str]]  # [column][row]
    lines: np.ndarray  # where each row is in the file


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def places_of(columns: Iterable[str], header: list[str] | None, width: int, name: str) -> list[int]:
    """Return the places of columns that are given by their headings, or else by their numbers from 1."""
    exact, in_any_case = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
    for place, heading in enumerate((header or [])[:width]):
        exact[_normal(heading)].append(place)
        in_any_case[_normal(heading).lower()].append(place)

    def find(column: str) -> int:
        wanted = _normal(str(column))
        places = exact[wanted] or in_any_case[wanted.lower()]
        if len(places) > 1:
            raise InputError(f"{name}: has {len(places)} columns named {column!r}; rename them, or give a number")
        if places:
            return places[0]
        if re.fullmatch(r"\d{1,9}", wanted) and 1 <= int(wanted) <= width:
            return int(wanted) - 1
        named = f"one of {', '.join(header[:20])}{', ...' * (len(header) > 20)}, or " if header else ""
        raise InputError(f"{name}: has no column {column!r}; give {named}a number from 1 to {width}")

    return list(map(find, columns))


def place_of(column: str, header: list[str] | None, width: int, name: str) -> int:
    return places_of([column], header, width, name)[0]


def _take_sample(lines: Iterator[Line]) -> list[Line]:
    sample: list[Line] = []
    characters = filled = 0
    for line in lines:
        if line[1] or len(sample) < _MOST_EMPTY_LINES:
            sample.append(line)
        characters += len(line[1])
        filled += bool(line[1]) and not is_comment(line[1])
        if filled >= (_WIDE_SAMPLE_ROWS if characters > _SAMPLE_CHARACTERS else _SAMPLE_ROWS):
            break
    return sample


class Table:
    """The title, header and units are read at once. Then call either `rows` or `read`.

    `is_heading` tells the names that the caller expects, which mark a header even above words.
    `is_value` tells the words that stand for numbers, such as y and n.
    `sample` holds the first rows of data, and is empty if there are none.
    """

    def __init__(
        self,
        lines: Iterable[Line],
        name: str,
        is_heading: Callable[[str], bool] = lambda cell: False,
        separator: str | None = None,
        is_value: Callable[[str], bool] = lambda cell: False,
    ) -> None:
        def is_known(cell: str) -> bool:
            return is_heading(cell) or plain_name(cell) in _ROW_NAMES

        lines = iter(lines)
        start = _take_sample(lines)
        if start and (declared := declared_separator(start[0][1])):
            separator, start = separator or declared, start[1:]
        if separator is None:
            separator = find_separator(start)
            separator = BOUNDARY if is_one_column(start, separator, name, is_known) else separator
        self.name = name
        self.separator = separator
        self.format = NumberFormat(name, separator)

        records = read_records(chain(start, lines), separator, name)
        first_records = _take_sample(records)
        first_rows = [(number, cells_of(record)) for number, record in first_records]
        top = find_top(first_rows, is_known, is_value, separator == " ")
        self.sample: list[Row] = first_rows[top.first_data :]
        self.header: list[str] | None = None if top.header is None else first_rows[top.header][1]
        if self.header and lacks_row_numbers(self.header, self.sample):
            self.header = ["", *self.header]
        self.width = self._find_width()
        self._doubts = [f"line {first_rows[index][0]} is taken for {role}" for index, role in top.doubts]

        # Joining files repeats their header. But data may equal a header that is one word, or numbers.
        header_record = "" if top.header is None else first_records[top.header][1]
        is_distinct = self.width > 1 and any(map(str.isalpha, header_record))
        self._filter = RowFilter(header_record if is_distinct else None, self.sample)
        self.sample = [(number, cells_of(text)) for number, text in self._filter.data(first_records[top.first_data :])]
        self._records = chain(first_records[top.first_data :], records)

    def _warn(self, message: str) -> None:
        warnings.warn(f"{self.name}: {message}", stacklevel=3)

    def _find_width(self) -> int:
        if self.header:
            return max(filled_width(self.header), min(len(self.header), usual_width(self.sample)))
        return usual_width(self.sample)

    def _data(self) -> Iterator[Line]:
        for doubt in self._doubts:
            self._warn(doubt)
        return self._filter.data(self._records, lambda line: self._warn(f"line {line} is left out as a row of totals"))

    def take_first_row_for_header(self) -> None:
        """Use this where only the caller can tell a header of numbers from the data."""
        self.header = self.sample.pop(0)[1]
        self.width = self._find_width()
        next(self._records)

    def heading(self, place: int) -> str:
        """Return a column's name, or else its number from 1."""
        return self.header[place] if self.header and self.header[place] else str(place + 1)

    def column(self, place: int) -> list[str]:
        """Return a column's cells in the sample."""
        return column_of(self.sample, place)

    def place_of(self, column: str) -> int:
        return place_of(column, self.header, self.width, self.name)

    def find(self, names: Iterable[str]) -> int | None:
        """Return the place of the first of `names` that is a heading. Give them as `plain_name` does."""
        headings = [plain_name(heading) for heading in (self.header or [])[: self.width]]
        return next((headings.index(name) for name in names if name in headings), None)

    def places(self, but: Collection[str] = ()) -> list[int]:
        """Return all columns but those that name the rows (id, index, no heading) or have a plain name in `but`."""
        if not self.header:
            return list(range(self.width))
        unwanted = {*_ROW_NAMES, *but}
        headings = enumerate(self.header[: self.width])
        return [place for place, heading in headings if heading and plain_name(heading) not in unwanted]

    def is_text(self, place: int) -> bool:
        """Tell whether most of a column is words. One word among numbers is a slip, which `read` reports."""
        cells = [cell for cell in self.column(place) if not is_missing(cell)]
        words = sum(not (cell.isdecimal() or is_number(cell.strip(_ORNAMENTS))) for cell in cells)
        return 2 * words > len(cells)

    def holds_numbers(self, place: int) -> bool:
        """Tell whether `read` can take a column for numbers. It takes true and false for 1 and 0."""
        cells = self.column(place)
        return not self.is_text(place) or all(cell.lower() in TRUTH_VALUES or is_missing(cell) for cell in cells)

    def without_text(self, places: Sequence[int]) -> list[int]:
        """Leave out the columns of text, and say so."""
        kept = list(filter(self.holds_numbers, places))
        if kept and (left_out := sorted(set(places) - set(kept))):
            self._warn(f"left out as text, not numbers: column {', '.join(map(self.heading, left_out[:20]))}")
        return kept

    def rows(self) -> Iterator[Row]:
        """Yield the rows of data, with stripped cells. They may differ in width."""
        for number, record in self._data():
            yield number, cells_of(record)

    def read(self, numbers: Sequence[int], texts: Sequence[int] = (), dtype: type = np.float64) -> Columns:
        """Read the columns at these places. Each row must be as wide as the table, and each number finite."""
        blocks: list[np.ndarray] = [np.zeros((0, len(numbers)), dtype)]
        lines = [np.zeros(0, int)]
        text_columns: list[list[str]] = [[] for _ in texts]
        data = self._data()
        while block := list(islice(data, _ROWS_AT_A_TIME)):
            line_numbers, records = zip(*block, strict=True)
            if set(map(str.count, records, repeat(BOUNDARY))) != {self.width - 1}:
                records = tuple(map(self._fitted, line_numbers, records))
            lines.append(np.array(line_numbers))
            blocks.append(self._numbers_in(line_numbers, records, numbers, dtype))
            for column, cells in zip(text_columns, self._texts_in(records, texts), strict=True):
                column += cells
        return Columns(np.concatenate(blocks), text_columns, np.concatenate(lines))

    def _fitted(self, number: int, record: str) -> str:
        """Return a record without the blank cells that follow the table's last column."""
        extra = record.count(BOUNDARY) + 1 - self.width
        if extra == 0:
            return record
        fitted, *following = record.rsplit(BOUNDARY, max(extra, 0))
        if extra < 0 or any(map(str.strip, following)):
            count = self.width + extra
            raise InputError(f"{self.name}, line {number}: has {count} values, not {self.width}; correct or remove it")
        return fitted

    def _texts_in(self, records: Sequence[str], places: Sequence[int]) -> Iterator[list[str]]:
        all_cells = BOUNDARY.join(records).split(BOUNDARY) if places and self.width <= _NARROW else None
        for place in places:
            if all_cells:
                cells = all_cells[place :: self.width]
            elif place < self.width / 2:  # splitting from the nearer end spares the strings of a wide row
                cells = [record.split(BOUNDARY, place + 1)[place] for record in records]
            else:
                cells = [record.rsplit(BOUNDARY, self.width - place)[1] for record in records]
            yield list(map(str.strip if "".join(cells).isascii() else _normal, cells))

    def _plain_numbers_in(self, records: Sequence[str], places: Sequence[int], dtype: type) -> np.ndarray | None:
        """Parse a block quickly, if it has only finite numbers with no grouping."""
        marks = _FOR_NUMPY.get(self.format.decimal_mark)
        records = [record.translate(marks) for record in records] if marks else records
        with suppress(ValueError):
            values: np.ndarray = np.loadtxt(records, dtype, delimiter=BOUNDARY, usecols=places, comments=None, ndmin=2)
            if len(values) == len(records) and np.isfinite(values).all():
                return values
        return None

    def _numbers_in(
        self, lines: Sequence[int], records: Sequence[str], places: Sequence[int], dtype: type
    ) -> np.ndarray:
        def rows() -> Iterator[Row]:
            for number, record in zip(lines, records, strict=True):
                cells = record.split(BOUNDARY)
                yield number, [cells[place] for place in places]

        if not places:
            return np.zeros((len(records), 0), dtype)
        values = self._plain_numbers_in(records, places, dtype)
        if values is None and not self.format.decimal_mark:
            self.format.settle(rows())
            values = self._plain_numbers_in(records, places, dtype)
        if values is not None:
            return values
        known: dict[str, float] = {}
        largest = float(np.finfo(dtype).max)
        parsed = []
        for number, cells in rows():
            for place, cell in zip(places, cells, strict=True):
                if cell not in known:
                    where = f"{self.name}, line {number}, column {place + 1}"
                    known[cell] = self.format.value(cell, where)
                    if abs(known[cell]) > largest:
                        raise InputError(f"{where}: {cell.strip()[:40]!r} is too large a number; correct it")
            parsed.append([known[cell] for cell in cells])
        return np.array(parsed, dtype)
