"""Leave out the rows among a table's data that are not data: totals, and repeats of the header."""

import re
from collections.abc import Callable, Iterable, Iterator

from manystream.runtime.tables.cells import is_number
from manystream.runtime.tables.records import BOUNDARY, Line, Row, cells_of

_TOTAL = re.compile(
    rf"[\s{BOUNDARY}]*((grand |sub-?)?totals?\b|(sum|summe|gesamt|average|mean|合计|总计|合計|總計)[:：\s]*{BOUNDARY})",
    re.IGNORECASE,
)


def _is_total(record: str) -> bool:
    """Return whether a record starts with a word such as Total, and holds a number."""
    return bool(_TOTAL.match(record)) and any(map(is_number, cells_of(record)))


def _is_number_or_date(cell: str) -> bool:
    return cell[:1].isdecimal() and cell[-1].isdecimal()  # which 1st and 7up are not


class RowFilter:
    """Drops rows of totals, and rows that equal `header_record`. `sample` holds the first rows of data."""

    def __init__(self, header_record: str | None, sample: list[Row]) -> None:
        self._header_record = header_record
        self._sample = sample
        # Below numbers or dates, a word such as Total cannot be data. Below words it may be a class or an item.
        numeric_rows = sum(_is_number_or_date(cells[0]) for _, cells in sample)
        self._first_column_is_numeric = 2 * numeric_rows > len(sample)

    def _is_final_total(self, last: Line, previous: Line) -> bool:
        """Return whether the last row is a total, whose first word is neither in the sample nor in the row above."""
        last_number, last_record = last
        _, previous_record = previous
        if not _is_total(last_record):
            return False
        word = next(filter(None, cells_of(last_record)))
        if word in cells_of(previous_record):
            return False
        return not any(word in cells for number, cells in self._sample if number != last_number)

    def data(self, records: Iterable[Line], on_total: Callable[[int], None] = lambda line: None) -> Iterator[Line]:
        """Yield the records that are data, and tell `on_total` the line of each row of totals."""
        previous = None
        held = None  # each record is held back until the next one shows that it is not the last
        for line in records:
            number, record = line
            # Comparing with "A" is the quickest test that a record starts with no digit.
            if self._first_column_is_numeric and record >= "A" and _is_total(record):
                on_total(number)
            elif record != self._header_record:
                if held:
                    yield held
                previous = held
                held = line
        if held and previous and self._is_final_total(held, previous):
            on_total(held[0])
        elif held:
            yield held
