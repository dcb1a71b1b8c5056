"""Tell a table's title, header and row of units from its data.

Here a value is a cell of a kind that headings are not: a number, a time, a date, true or false. Any other cell that is
not missing is a word. A value column is one whose data is mostly values, so that a word in it suggests a header.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from manystream.runtime.tables.cells import is_missing, is_number
from manystream.runtime.tables.records import Row

CellTest = Callable[[str], bool]

_MAX_ROWS_ABOVE_DATA = 50
_SURE_INDEX_LENGTH = 4  # a row of data seldom counts from 0 for this long
_ANSWERS = {"true", "false", "yes", "no"}
_TIME_OR_DATE = re.compile(r"\d+[-:./][-\d:.,/ TZ+]+")
_UNIT = re.compile(
    r"[(\[].*[)\]]|.{0,8}[°%/µ²³$€£¥].{0,8}|[kmcnuhdg]?(m|g|s|l|w|wh|v|a|pa|hz|n|j|b|bar|mol)|[cfkh]|deg ?[cf]?"
    r"|sec(ond)?s?|min(ute)?s?|hours?|days?|years?|units?|counts?|pcs|rpm|ppm|bpm|psi|mph|rad|lbs?|ft|in|usd|eur"
    r"|degrees?|celsius|percent|(kilo)?(watt|gram|meter|metre)s?|volts?",
    re.IGNORECASE,
)


class Preamble(NamedTuple):
    """What stands above a table's data. The numbers are indices into its first rows."""

    header: int | None
    first_data: int
    doubts: list[tuple[int, str]]  # rows that are left out though they might be data, and what they were taken for


class _HeaderRank(NamedTuple):
    """How good a header a row would be. An earlier field outweighs the later ones."""

    has_known_names: bool
    distinct_names: int
    touches_next_row: bool
    tie_breaker: int


def filled_width(cells: list[str]) -> int:
    """Return the number of cells up to the last one that is not empty."""
    return next((column + 1 for column in reversed(range(len(cells))) if cells[column]), 0)


def usual_width(rows: list[Row]) -> int:
    """Return the commonest width of the rows, and at least 1. In a tie, the larger wins."""
    counts = Counter(filled_width(cells) for _, cells in rows)
    commonest = max(counts, key=lambda width: (counts[width], width), default=0)
    return max(1, commonest)


def column_of(rows: list[Row], column: int) -> list[str]:
    """Return a column's cells, from those rows that reach it."""
    return [cells[column] for _, cells in rows if column < len(cells)]


def omits_row_number_heading(header: list[str], rows: list[Row]) -> bool:
    """Return whether the header is one cell short as R writes it, with no heading above the row numbers 1, 2, ..."""
    if len(rows) < 2 or any(filled_width(cells) != len(header) + 1 for _, cells in rows):
        return False
    return column_of(rows, 0) == [str(number) for number in range(1, len(rows) + 1)]


class _FirstRows:
    """The first rows of a table. Their lower half shows what its data looks like. An `index` picks one of them."""

    def __init__(self, rows: list[Row], is_heading: CellTest, is_extra_value: CellTest, is_spaced: bool) -> None:
        self._rows = rows
        self._cells = [cells for _, cells in rows]
        self._is_heading = is_heading
        self._is_extra_value = is_extra_value
        self._is_spaced = is_spaced
        lower_half = rows[len(rows) // 2 :]
        self._width = usual_width(lower_half)
        self._has_separators = any(len(cells) > 1 for _, cells in lower_half)
        self._value_columns = self._find_value_columns(lower_half)

    def _is_value(self, cell: str) -> bool:
        if cell.isdecimal() or is_number(cell) or _TIME_OR_DATE.fullmatch(cell):
            return True
        return bool(cell) and (cell.lower() in _ANSWERS or self._is_extra_value(cell))

    def _count_values_and_words(self, cells: Iterable[str]) -> tuple[int, int]:
        are_values = [self._is_value(cell) for cell in cells if not is_missing(cell)]
        values = sum(are_values)
        return values, len(are_values) - values

    def _find_value_columns(self, rows: list[Row]) -> list[int]:
        if self._width == 1 and any(cell.lower() in _ANSWERS for cell in column_of(rows, 0)):
            return []  # these are symbols, and the word above them may be one too
        value_columns = []
        for column in range(self._width):
            values, words = self._count_values_and_words(column_of(rows, column))
            if values >= max(words, 1):
                value_columns.append(column)
        return value_columns

    def _in_value_columns(self, index: int) -> list[str]:
        cells = self._cells[index]
        return [cells[column] for column in self._value_columns if column < len(cells)]

    def _recurs(self, index: int, column: int) -> bool:
        """Return whether a cell is also further down its column, and so is data.

        Copies of the whole row do not count, since joined files repeat their header.
        """
        cells = self._cells[index]
        below = self._rows[index + 1 :]
        if len(cells) != 1:
            below = [(number, other) for number, other in below if other != cells]
        return cells[column] in column_of(below, column)

    def _has_known_heading(self, index: int) -> bool:
        """Return whether a row has a name that the caller expects."""
        for column, cell in enumerate(self._cells[index]):
            if cell and not is_number(cell) and self._is_heading(cell) and not self._recurs(index, column):
                return True
        return False

    def _is_column_numbers(self, index: int) -> bool:
        """Return whether a row is the 0, 1, 2, ... that pandas writes above unnamed columns."""
        cells = self._cells[index]
        numbers = [cell for cell in cells if self._is_value(cell)]
        if not numbers or numbers != [str(number) for number in range(len(numbers))]:
            return False
        if not cells[0] or len(numbers) >= _SURE_INDEX_LENGTH:
            return True
        if len(numbers) == 1 or len(numbers) != filled_width(cells):
            return False
        columns_below = [column_of(self._rows[index + 1 :], column) for column in range(len(cells))]
        has_fractions = any(len(below) > 1 and all("." in cell for cell in below) for below in columns_below)
        return has_fractions or not self._value_columns

    def _has_names(self, index: int) -> bool:
        values, words = self._count_values_and_words(self._in_value_columns(index))
        return words > values or self._has_known_heading(index) or self._is_column_numbers(index)

    def _is_full_width(self, index: int) -> bool:
        return filled_width(self._cells[index]) == self._width

    def _precedes_gap(self, index: int) -> bool:
        """Return whether a skipped line follows the row, as a blank one usually follows a title."""
        if index + 1 == len(self._rows):
            return False
        line, _ = self._rows[index]
        next_line, _ = self._rows[index + 1]
        return next_line > line + 1

    def _is_surely_data(self, index: int) -> bool:
        if not self._is_full_width(index) or self._has_names(index):
            return False
        values, words = self._count_values_and_words(self._in_value_columns(index))
        if values:
            return words == 0
        return not self._precedes_gap(index)

    def _is_wide_enough_for_header(self, index: int) -> bool:
        if self._is_full_width(index):
            return True
        cells = self._cells[index]
        if sum(map(bool, cells)) < 2 or not self._has_separators:
            return False
        width = filled_width(cells)
        if omits_row_number_heading(cells, self._rows[index + 1 :]):
            width += 1
        spans_values = width > max(self._value_columns, default=0)
        # Decimal commas may have split each value in two. Taken for a title, such a header would hide that.
        spans_half = not self._is_spaced and 2 * width >= self._width
        return spans_values or spans_half

    def _may_be_header(self, index: int) -> bool:
        return self._is_wide_enough_for_header(index) and self._has_names(index)

    def _is_units(self, index: int) -> bool:
        cells = [cell for cell in self._in_value_columns(index) if not is_missing(cell)]
        units = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
        return units > 0 and 2 * units >= len(cells) and not any(map(self._is_value, cells))

    def _is_title(self, index: int) -> bool:
        """Return whether a row of a table with no header is a title, and not a short row of data."""
        cells = self._cells[index]
        if self._is_full_width(index) or not any(cells):
            return False
        values, words = self._count_values_and_words(self._in_value_columns(index))
        if words >= max(values, 1) and 2 * filled_width(cells) < self._width:
            return True
        first_filled = next(filter(None, cells))
        if self._is_value(first_filled) or is_missing(first_filled) or (cells[0] and self._recurs(index, 0)):
            return False
        if not self._value_columns:
            return not self._is_spaced and sum(map(bool, cells)) == 1
        return self._value_columns[0] == 0 or not values

    def _rank_as_header(self, index: int) -> _HeaderRank:
        distinct_names = len(set(self._cells[index][: self._width]) - {""})
        # Of two rows that are alike, the lower has units or a mistake. Above one column, the upper is a title.
        prefers_lower = self._width == 1 and not self._is_units(index)
        return _HeaderRank(
            has_known_names=self._has_known_heading(index) and distinct_names > self._width / 2,
            distinct_names=distinct_names,
            touches_next_row=not self._precedes_gap(index),
            tie_breaker=index if prefers_lower else -index,
        )

    def _header_resembles_data(self, index: int) -> bool:
        if all(map(is_number, self._cells[index])):
            return True
        values, words = self._count_values_and_words(self._in_value_columns(index))
        return values > 0 and words == 0 and not self._is_column_numbers(index)

    def preamble(self) -> Preamble:
        """Pick the best header among the rows above the first that is surely data."""
        limit = min(len(self._rows), _MAX_ROWS_ABOVE_DATA)
        sure_data = next(filter(self._is_surely_data, range(limit)), limit)
        candidates = filter(self._may_be_header, range(sure_data))
        header = max(candidates, key=self._rank_as_header, default=None)
        if header is None:
            first_data = next((index for index in range(sure_data) if not self._is_title(index)), sure_data)
            return Preamble(None, first_data, [])

        doubts = [(index, "a title") for index in range(header) if self._is_full_width(index)]
        if self._header_resembles_data(header):
            doubts.append((header, "a header, though it has numbers"))
        first_data = header + 1
        if first_data < len(self._rows) and self._is_units(first_data):
            doubts.append((first_data, "a row of units"))
            first_data += 1
        return Preamble(header, first_data, doubts)


def find_preamble(rows: list[Row], is_heading: CellTest, is_value: CellTest, is_spaced: bool) -> Preamble:
    """Find where the header and the data are in a table's first rows.

    A header has words above numbers, a name that `is_heading` knows, or a count from 0. `is_value` tells further words
    that stand for numbers, and `is_spaced` says that cells are separated by spaces.
    """
    return _FirstRows(rows, is_heading, is_value, is_spaced).preamble()
