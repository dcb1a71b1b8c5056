"""Leave out the rows among a table's data that are no data: totals, and the header again."""

import re
from collections.abc import Callable, Iterable, Iterator

from manystream.runtime.tables.cells import is_number
from manystream.runtime.tables.records import BOUNDARY, Line, Row, cells_of

_TOTAL = re.compile(
    rf"[\s{BOUNDARY}]*((grand |sub-?)?totals?\b|(sum|summe|gesamt|average|mean|合计|总计|合計|總計)[:：\s]*{BOUNDARY})",
    re.IGNORECASE,
)


def _is_total(record: str) -> bool:
    return bool(_TOTAL.match(record)) and any(map(is_number, cells_of(record)))


class RowFilter:
    def __init__(self, header_record: str | None, sample: list[Row]) -> None:
        self._header_record = header_record
        self._sample = sample
        # Below numbers or dates, a word such as Total cannot be data. Below words it may be a class or an item.
        first_cells = [cells[0] for _, cells in sample]
        numbered = sum(cell[:1].isdecimal() and cell[-1].isdecimal() for cell in first_cells)  # not 1st or 7up
        self._starts_with_digits = 2 * numbered > len(sample)

    def _is_last_total(self, last: Line, previous: Line) -> bool:
        if not _is_total(last[1]):
            return False
        word = next(filter(None, cells_of(last[1])))
        others = [cells for number, cells in self._sample if number != last[0]]
        return not any(word in cells for cells in [*others, cells_of(previous[1])])

    def data(self, records: Iterable[Line], on_total: Callable[[int], None] = lambda line: None) -> Iterator[Line]:
        """Yield the records that are data, and tell `on_total` the line of each row of totals."""
        previous = last = None
        for record in records:
            text = record[1]  # comparing it with A is the quickest test that it starts with no digit
            if self._starts_with_digits and text >= "A" and _is_total(text):
                on_total(record[0])
            elif text != self._header_record:
                if last:
                    yield last
                previous, last = last, record
        if last and previous and self._is_last_total(last, previous):
            on_total(last[0])
        elif last:
            yield last
