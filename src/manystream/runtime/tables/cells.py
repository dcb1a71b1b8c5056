"""Tell what one cell of a table holds: a number, a missing value or a name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from manystream.runtime.errors import InputError

TRUTH_VALUES = {"true": 1.0, "false": 0.0}
_MISSING = {"", "nan", "-nan", "inf", "-inf", "na", "n/a", "#n/a", "<na>", "null", "none", "?", "-", "--", "."}
_NO_LABEL = ("", "nan", "n/a", "#n/a")
_LONGEST_NUMBER = 400  # characters; the largest float has 309 digits
_CSV_SPECIALS = ',;"\t\r\n'


def _number_pattern(decimal_mark: str, group_mark: str) -> re.Pattern[str]:
    in_threes = rf"[1-9]\d{{0,2}}(?:[{group_mark} ']\d{{3}})+"
    # India groups the digits above the thousands in twos.
    in_twos = rf"[1-9]\d?(?:[{group_mark}]\d\d)+[{group_mark}]\d{{3}}"
    whole = rf"(?:\d+|{in_threes}|{in_twos})"
    # A comma needs digits on both sides, or the "1," of "1, 2" would be a number.
    mantissa = rf"{whole}(?:\.\d*)?|\.\d+" if decimal_mark == "." else rf"{whole}(?:,\d+)?"
    return re.compile(rf"[-+]?(?:{mantissa})(?:[eE][-+]?\d+)?", re.ASCII)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}  # by decimal mark
_TYPOGRAPHY = str.maketrans("−–’\u00a0\u202f\u2009．，＋－０１２３４５６７８９", "--'   .,+-0123456789")


def _in_ascii(cell: str) -> str:
    """Return the stripped cell with plain signs, spaces and digits in place of typographic ones."""
    return cell.strip().translate(_TYPOGRAPHY)


@lru_cache(4096)
def _fitting_marks(cell: str) -> str:
    """Return the decimal marks under which the cell is a number: none, one, or both, as for 12 and 8,200."""
    if len(cell) > _LONGEST_NUMBER:
        return ""
    text = _in_ascii(cell)
    return "".join(mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(text))


def is_number(cell: str) -> bool:
    """Return whether the cell is a number under either decimal mark. `NumberFormat` gives its value."""
    return bool(_fitting_marks(cell))


def is_missing(cell: str) -> bool:
    """Return whether the cell is empty, or a sign for a missing value such as NaN or n/a."""
    return cell.strip().lower() in _MISSING


def first_bad_label(labels: list[str]) -> int | None:
    """Return the index of the first class label that is missing, or is a stray word among numbers.

    None, NA and - may be classes where the others are words, and any single character may be one.
    """
    counts = Counter(labels)
    words = [label for label in counts if not is_number(label)]
    bad = {word for word in words if word.lower() in _NO_LABEL}
    are_mostly_numbers = 2 * sum(counts[word] for word in words) < len(labels)
    if are_mostly_numbers:
        bad |= {word for word in words if len(word) > 1 and (is_missing(word) or counts[word] == 1)}
    if words == ["?"]:
        bad.add("?")
    return next((index for index, label in enumerate(labels) if label in bad), None)


@lru_cache(1024)
def plain_name(heading: str) -> str:
    """Return a heading in lower case, without spaces and punctuation, so that Order_ID matches orderid."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", heading).casefold())


def _has_thousands(column: list[str]) -> bool:
    """Return whether a column shows that its marks group thousands.

    A program pads the decimals of all of a column's numbers or of none, so 8,200 beside 950 is no fraction.
    """
    return any(re.search(r"[.,]\d\d0$", cell) for cell in column) and any(cell.isdecimal() for cell in column)


class NumberFormat:
    """The one decimal mark of a file. The other mark, a space or an apostrophe may group the thousands."""

    def __init__(self, name: str, separator: str = ",", decimal_mark: str | None = None) -> None:
        self.decimal_mark = decimal_mark  # None until the numbers have shown it
        self._file_name = name
        self._separator = separator

    def infer_decimal_mark(self, rows: Iterable[tuple[int, list[str]]]) -> None:
        """Take the decimal mark from rows of numbers, if it is not yet known and they have a point or a comma."""
        if self.decimal_mark:
            return
        columns: dict[int, list[str]] = {}
        ambiguous: dict[str, tuple[int, str]] = {}  # for each mark, the line and the first number like 8,200 or 1.758
        for line, cells in rows:
            for column, cell in enumerate(map(_in_ascii, cells)):
                columns.setdefault(column, []).append(cell)
                marks = "" if cell.isdecimal() else _fitting_marks(cell)
                if len(marks) == 1:
                    self.decimal_mark = marks
                    return
                for mark in marks:
                    if mark in cell:
                        ambiguous.setdefault(mark, (line, cell))
        if ambiguous:
            has_thousands = any(map(_has_thousands, columns.values()))
            self.decimal_mark = self._customary_mark(ambiguous, has_thousands)

    def _customary_mark(self, ambiguous: dict[str, tuple[int, str]], has_thousands: bool) -> str:
        """Return the likely decimal mark where every number could be read in both ways. docs/tables.md has the rule."""
        if self._separator != ";" and ("." in ambiguous or has_thousands):
            return "."
        # Spreadsheets separate by semicolons where the comma is the decimal mark.
        if self._separator == ";" and not has_thousands:
            return "," if "," in ambiguous else "."
        line, cell = min(ambiguous.values())
        raise InputError(
            f"{self._file_name}, line {line}: {cell!r} may be {re.sub('[.,]', '', cell)} or a fraction; "
            "save the numbers without thousands separators, and with another number of decimals than three"
        )

    def value(self, cell: str, location: str) -> float:
        """Return the number in a cell. `location` names its file and line in an error."""
        mark = self.decimal_mark or "."
        fitting_marks = _fitting_marks(cell)
        if mark in fitting_marks:
            whole, _, fraction = _in_ascii(cell).partition(mark)
            whole = re.sub("[.,' ]", "", whole)
            return float(f"{whole}.{fraction}" if fraction else whole)
        shown = repr(cell.strip()[:40])
        if fitting_marks:
            raise InputError(
                f"{location}: {shown} has another decimal mark than the numbers before it; write them alike"
            )
        if is_missing(cell):
            raise InputError(f"{location}: {shown} is a missing value; fill it in, or remove the line")
        truth_value = TRUTH_VALUES.get(cell.strip().lower())
        if truth_value is None:
            raise InputError(f"{location}: {shown} is not a number; correct it")
        return truth_value


def parse_number(text: str, location: str) -> float:
    """Return the value of a number that stands in no column. If it has one mark only, that is its decimal mark."""
    marks = _fitting_marks(text)
    has_decimal_comma = "," in marks and ("," in text or "." not in marks)
    number_format = NumberFormat(location, decimal_mark="," if has_decimal_comma else ".")
    return number_format.value(text, location)


def csv_cell(text: str) -> str:
    """Quote users' text for CSV, so that a spreadsheet does not take it for a formula."""
    if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number(text):
        text = f"'{text}"
    if any(mark in text for mark in _CSV_SPECIALS):
        escaped = text.replace('"', '""')
        return f'"{escaped}"'
    return text
