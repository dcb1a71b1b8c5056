"""Rows of delimited text, as spreadsheets and scripts save them."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from manystream.runtime.errors import InputError

ROWS_AT_A_TIME, _FIRST_LINES, _SEPARATORS = 2000, 12, ",;\t|"
Line = tuple[int, str]
Row = tuple[int, list[str]]


def is_number(text: str) -> bool:
    try:
        float(text.replace(",", "."))
    except ValueError:
        return False
    return text.isascii()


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


def require_width(number: int, fields: list[str], width: int, name: str) -> None:
    """Blank fields may follow."""
    if len(fields) < width or any(field.strip() for field in fields[width:]):
        raise InputError(f"{name}, line {number}: has {len(fields)} values, not {width}; correct or remove it")


def numbers_in(rows: list[Row], places: list[int], name: str, dtype: type = np.float32) -> np.ndarray:
    try:
        text = ("\t".join(fields).replace(",", ".") for _, fields in rows)
        return np.loadtxt(text, dtype, delimiter="\t", usecols=places, comments=None, ndmin=2)
    except ValueError:
        number, place, field = next(
            ((n, at, fields[at]) for n, fields in rows for at in places if not is_number(fields[at])),
            (rows[0][0], 0, "a value here or below"),
        )
        raise InputError(f"{name}, line {number}, column {place + 1}: {field!r} is not a number; correct it") from None
