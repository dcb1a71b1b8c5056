"""Tell a table's title, header and row of units from its data."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from manystream.runtime.tables.cells import is_missing, is_number
from manystream.runtime.tables.records import Row

CellTest = Callable[[str], bool]
_MOST_ROWS_ABOVE = 50
_SURE_COUNT = 4  # a row of data seldom counts from 0 for this long
_ANSWERS = {"true", "false", "yes", "no"}
_TIME_OR_DATE = re.compile(r"\d+[-:./][-\d:.,/ TZ+]+")
_UNIT = re.compile(
    r"[(\[].*[)\]]|.{0,8}[°%/µ²³$€£¥].{0,8}|[kmcnuhdg]?(m|g|s|l|w|wh|v|a|pa|hz|n|j|b|bar|mol)|[cfkh]|deg ?[cf]?"
    r"|sec(ond)?s?|min(ute)?s?|hours?|days?|years?|units?|counts?|pcs|rpm|ppm|bpm|psi|mph|rad|lbs?|ft|in|usd|eur"
    r"|degrees?|celsius|percent|(kilo)?(watt|gram|meter|metre)s?|volts?",
    re.IGNORECASE,
)


class Top(NamedTuple):
    """What stands above a table's data. The numbers are indexes into its first rows."""

    header: int | None
    first_data: int
    doubts: list[tuple[int, str]]  # rows that are left out though they might be data, and what they were taken for


def filled_width(cells: list[str]) -> int:
    return next((place + 1 for place in reversed(range(len(cells))) if cells[place]), 0)


def usual_width(rows: list[Row]) -> int:
    """Return the commonest width of the rows; in a tie, the larger."""
    widths = Counter(filled_width(cells) for _, cells in rows)
    return max(1, max(widths, key=lambda width: (widths[width], width), default=0))


def column_of(rows: list[Row], place: int) -> list[str]:
    return [cells[place] for _, cells in rows if place < len(cells)]


def lacks_row_numbers(header: list[str], rows: list[Row]) -> bool:
    """R numbers its rows from 1, and writes no heading for that column."""
    is_short = all(filled_width(cells) == len(header) + 1 for _, cells in rows)
    return len(rows) > 1 and is_short and column_of(rows, 0) == [str(row + 1) for row in range(len(rows))]


class _FirstRows:
    """The first rows of a table. Their lower half shows what its data looks like."""

    def __init__(self, rows: list[Row], is_heading: CellTest, is_own_value: CellTest, is_spaced: bool) -> None:
        self._rows = rows
        self._is_heading = is_heading
        self._is_own_value = is_own_value
        self._is_spaced = is_spaced
        lower = rows[len(rows) // 2 :]
        self._width = usual_width(lower)
        self._is_split = any(len(cells) > 1 for _, cells in lower)
        counts = [self._count_values_and_words(column_of(lower, place)) for place in range(self._width)]
        self._value_places = [place for place, (values, words) in enumerate(counts) if values >= max(words, 1)]
        if self._width == 1 and any(cell.lower() in _ANSWERS for cell in column_of(lower, 0)):
            self._value_places = []  # these are symbols, and the word above them may be one too

    def _is_value(self, cell: str) -> bool:
        """Tell whether a cell is of a kind that headings are not: a number, a time, a date, true or false."""
        if cell.isdecimal() or is_number(cell) or _TIME_OR_DATE.fullmatch(cell):
            return True
        return bool(cell) and (cell.lower() in _ANSWERS or self._is_own_value(cell))

    def _count_values_and_words(self, cells: Iterable[str]) -> tuple[int, int]:
        are_values = [self._is_value(cell) for cell in cells if not is_missing(cell)]
        return sum(are_values), len(are_values) - sum(are_values)

    def _above_values(self, index: int) -> list[str]:
        cells = self._rows[index][1]
        return [cells[place] for place in self._value_places if place < len(cells)]

    def _recurs(self, index: int, place: int) -> bool:
        """A word that is also further down its column is data, unless the whole row recurs, as in joined files."""
        cells = self._rows[index][1]
        others = [row for row in self._rows[index + 1 :] if len(cells) == 1 or row[1] != cells]
        return cells[place] in column_of(others, place)

    def _count_known(self, index: int) -> int:
        names = [(place, cell) for place, cell in enumerate(self._rows[index][1]) if cell and not is_number(cell)]
        return sum(self._is_heading(cell) and not self._recurs(index, place) for place, cell in names)

    def _is_count(self, index: int) -> bool:
        """Recognise the 0, 1, 2, ... that pandas writes above unnamed columns."""
        cells = self._rows[index][1]
        numbers = [cell for cell in cells if self._is_value(cell)]
        if not numbers or numbers != [str(count) for count in range(len(numbers))]:
            return False
        if not cells[0] or len(numbers) >= _SURE_COUNT:
            return True
        below = [column_of(self._rows[index + 1 :], place) for place in range(len(cells))]
        has_fractions = any(len(column) > 1 and all("." in cell for cell in column) for column in below)
        return 1 < len(numbers) == filled_width(cells) and (has_fractions or not self._value_places)

    def _has_names(self, index: int) -> bool:
        values, words = self._count_values_and_words(self._above_values(index))
        return words > values or self._count_known(index) > 0 or self._is_count(index)

    def _is_whole(self, index: int) -> bool:
        return filled_width(self._rows[index][1]) == self._width

    def _is_set_off(self, index: int) -> bool:
        """A blank line usually follows a title."""
        return index + 1 < len(self._rows) and self._rows[index + 1][0] > self._rows[index][0] + 1

    def _is_surely_data(self, index: int) -> bool:
        if not self._is_whole(index) or self._has_names(index):
            return False
        values, words = self._count_values_and_words(self._above_values(index))
        return words == 0 if values else not self._is_set_off(index)

    def _may_be_header(self, index: int) -> bool:
        cells = self._rows[index][1]
        width = filled_width(cells) + lacks_row_numbers(cells, self._rows[index + 1 :])
        spans_values = width > max(self._value_places, default=0)
        has_several = sum(map(bool, cells)) > 1 and self._is_split
        # Decimal commas may have split each value in two. Taken for a title, such a header would hide that.
        spans_half = not self._is_spaced and 2 * width >= self._width
        is_wide = self._is_whole(index) or (has_several and (spans_values or spans_half))
        return is_wide and self._has_names(index)

    def _is_units(self, index: int) -> bool:
        cells = [cell for cell in self._above_values(index) if not is_missing(cell)]
        units = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
        return 0 < units >= len(cells) / 2 and not any(map(self._is_value, cells))

    def _is_title(self, index: int) -> bool:
        cells = self._rows[index][1]
        if self._is_whole(index) or not any(cells):
            return False
        values, words = self._count_values_and_words(self._above_values(index))
        if words >= max(values, 1) and 2 * filled_width(cells) < self._width:
            return True
        first_filled = next(filter(None, cells))
        if self._is_value(first_filled) or is_missing(first_filled) or (cells[0] and self._recurs(index, 0)):
            return False
        if not self._value_places:
            return not self._is_spaced and sum(map(bool, cells)) == 1
        return self._value_places[0] == 0 or not values

    def _rank_as_header(self, index: int) -> tuple[bool, int, int, int]:
        cells = self._rows[index][1]
        # Of two rows that are alike, the lower has units or a slip. Above one column, the upper is a title.
        order = index if self._width == 1 and not self._is_units(index) else -index
        distinct = len(set(cells[: self._width]) - {""})
        is_known = self._count_known(index) > 0 and distinct > self._width / 2
        return is_known, distinct, not self._is_set_off(index), order

    def top(self) -> Top:
        most = min(len(self._rows), _MOST_ROWS_ABOVE)
        above = range(next(filter(self._is_surely_data, range(most)), most))
        header = max(filter(self._may_be_header, above), key=self._rank_as_header, default=None)
        if header is None:
            return Top(None, next((index for index in above if not self._is_title(index)), len(above)), [])
        doubts = [(index, "a title") for index in range(header) if self._is_whole(index)]
        cells = self._rows[header][1]
        values, words = self._count_values_and_words(self._above_values(header))
        is_named_count = self._is_count(header) and not all(map(is_number, cells))
        if (values and not words and not is_named_count) or all(map(is_number, cells)):
            doubts.append((header, "a header, though it has numbers"))
        if header + 1 < len(self._rows) and self._is_units(header + 1):
            return Top(header, header + 2, [*doubts, (header + 1, "a row of units")])
        return Top(header, header + 1, doubts)


def find_top(rows: list[Row], is_heading: CellTest, is_value: CellTest, is_spaced: bool) -> Top:
    """A header has words above numbers, a name that `is_heading` knows, or a count from 0."""
    return _FirstRows(rows, is_heading, is_value, is_spaced).top()
