"""Rows of delimited text, as spreadsheets and scripts save them."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice

_FIRST_LINES, _SEPARATORS = 12, ",;\t|"
Line = tuple[int, str]
Row = tuple[int, list[str]]


class _Layout:
    """How rows are split, from the widest of the first lines."""

    def __init__(self, start: list[Line]) -> None:
        counts = {mark: max(line.count(mark) for _, line in start) for mark in _SEPARATORS}
        # Beside decimal commas, there may be as many commas as separators, or one more.
        self.separator = max(counts, key=lambda mark: counts[mark] + 2 * (mark != "," and counts[mark] > 0))
        self.separator = self.separator if counts[self.separator] else " "

    def fields(self, line: str) -> list[str]:
        if self.separator == " ":
            return line.split()
        fields = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True)) if '"' in line else None
        return fields or line.split(self.separator)

    def rows(self, lines: Iterable[Line]) -> Iterator[Row]:
        blank = self.separator + ' \t"'
        return (
            (number, self.fields(line)) for number, line in lines if line.strip(blank) and not line.startswith("# ")
        )


def split_rows(lines: Iterator[Line]) -> Iterator[Row]:
    """Without blank rows, comments, or a title above the table."""
    start = list(islice((line for line in lines if line[1].strip()), _FIRST_LINES))
    rows = _Layout(start or [(0, "")]).rows(chain(start, lines))
    first = list(islice(rows, _FIRST_LINES))
    filled = [sum(map(bool, fields)) for _, fields in first]
    return chain(first[next((at for at, count in enumerate(filled) if count > max(filled) / 2), 0) :], rows)
