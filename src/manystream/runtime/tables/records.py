"""Find a table's separator, and split its lines into cells."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from manystream.runtime.errors import InputError
from manystream.runtime.tables.cells import is_number

Line = tuple[int, str]  # a line's number and its text
Row = tuple[int, list[str]]  # the number of a row's first line, and its cells
# A record is a row whose cells are joined by BOUNDARY, so that NumPy parses numbers with no string made for each.
BOUNDARY = "\0"  # text files cannot hold it, so as a separator it leaves each line whole
_SEPARATORS = "\t;,|"  # in the order that settles a tie
_COMMENTS = ("# ", "```")  # Markdown's code fences come along when a table is copied
_CELLS_JUDGED = 20  # of each line
_QUOTED = re.compile(r'(?<![^\s;,|])"[^"]*(?:""[^"]*)*"')


def is_comment(text: str) -> bool:
    return text.startswith(_COMMENTS)


def declared_separator(text: str) -> str | None:
    """Read the first line with which a file tells Excel its separator."""
    match = re.fullmatch(r'"?sep=([^\w"])"?[,;]*', text, re.IGNORECASE)
    return match and match[1]


def _length_of_numbers(text: str, separator: str) -> int:
    """Count the characters in the numbers that a separator finds in a line. One number alone may be chance."""
    cells = [cell for cell in text.split(separator, _CELLS_JUDGED) if cell]
    if separator == " " and not all(map(is_number, cells[:2])):  # free text has spaces and numbers too
        return 0
    numbers = [cell.strip() for cell in cells if is_number(cell)]
    return sum(map(len, numbers)) if len(numbers) > 1 else 0


def find_separator(lines: Iterable[Line]) -> str:
    """Return the mark that splits a file's first lines into the most numbers, or else is in the most lines.

    A space stands for any run of spaces and tabs.
    """
    unquoted = _QUOTED.sub("_", "\n".join(text for _, text in lines if not is_comment(text)))
    texts = [text.strip() for text in unquoted.split("\n") if text.strip(f" {_SEPARATORS}")]
    line_counts = {mark: sum(mark in text for text in texts) for mark in _SEPARATORS}
    candidates = {mark: count for mark, count in line_counts.items() if count > len(texts) / 10} | {" ": 0}
    if len(candidates) == 1:
        return " "
    return max(candidates, key=lambda mark: (sum(_length_of_numbers(text, mark) for text in texts), candidates[mark]))


def is_one_column(lines: list[Line], separator: str, name: str, is_heading: Callable[[str], bool]) -> bool:
    """Tell whether the commas or spaces in a file's first lines are parts of its values, and separate nothing."""
    filled = [(number, text.strip()) for number, text in lines if text.strip() and not is_comment(text)]
    if not filled or separator not in (",", " "):
        return False
    heading = filled[0][1] if separator not in filled[0][1] and not is_number(filled[0][1]) else None
    rows = filled[1:] if heading else filled
    texts = [text for _, text in rows]
    if not all(map(is_number, texts)):  # symbols such as "light rain"
        return separator == " " and bool(heading and is_heading(heading)) and not any(map(is_number, texts))
    if separator == "," and any(" " in text for text in texts):  # 1 758,2
        return True
    pair = r"-?\d+,\d+" if heading else r"-?\d+\.\d{3},\d+"
    if rows and all(re.fullmatch(pair, text) for text in texts):
        raise InputError(
            f"{name}, line {rows[0][0]}: values like {texts[0]} may be one number or two; "
            "write decimal points and no thousands separators, or a heading for each column"
        )
    return bool(heading)


def _parse_quoted(first: Line, following: Iterator[Line], separator: str, name: str) -> list[str]:
    """Parse a row that has quotes, and take further lines while a quoted cell is open."""
    number, text = first
    taken: list[str] = []

    def texts() -> Iterator[str]:
        for _, line in chain([first], following):
            taken.append(f"{line}\n")
            yield taken[-1]
        raise csv.Error("a quoted cell never ends")

    try:
        if separator == " ":
            return next(csv.reader([" ".join(text.split())], delimiter=" "))
        cells = next(csv.reader(texts(), delimiter=separator, skipinitialspace=True))
        if len(taken) > 1:  # two stray quotes must not swallow the rows between them
            next(csv.reader(taken, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise InputError(f"{name}, line {number}: {error}; check the quotes from here on") from None
    return cells


def read_records(lines: Iterable[Line], separator: str, name: str, comments: bool = True) -> Iterator[Line]:
    """Yield each row that is not blank, as a record."""
    lines = iter(lines)
    is_spaced = separator == " "
    # In a single column, "" is a missing value and not a blank row.
    blank = f" \t\u00a0\u3000{separator}" + ("" if separator in (" ", BOUNDARY) else '"')
    for number, text in lines:
        if not text.strip(blank) or (comments and text.startswith(_COMMENTS)):
            continue
        if '"' in text and (not is_spaced or _QUOTED.search(text)):
            record = BOUNDARY.join(_parse_quoted((number, text), lines, separator, name))
        else:
            record = BOUNDARY.join(text.split()) if is_spaced else text.replace(separator, BOUNDARY)
        yield number, record


def cells_of(record: str) -> list[str]:
    return list(map(str.strip, record.split(BOUNDARY)))


def read_rows(lines: Iterable[Line], separator: str, name: str) -> Iterator[Row]:
    """Yield the cells of every row that is not blank, for a file that has no title, header or comments."""
    return ((number, cells_of(record)) for number, record in read_records(lines, separator, name, comments=False))
