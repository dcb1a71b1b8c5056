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
_INSPECTED_CELLS = 20  # of each line
_QUOTED = re.compile(r'(?<![^\s;,|])"[^"]*(?:""[^"]*)*"')


def is_comment(text: str) -> bool:
    """Return whether a line is a comment or a code fence."""
    return text.startswith(_COMMENTS)


def declared_separator(text: str) -> str | None:
    """Return the separator that a first line such as `sep=;` declares for Excel, or None for any other line."""
    match = re.fullmatch(r'"?sep=([^\w"])"?[,;]*', text, re.IGNORECASE)
    return match[1] if match else None


def _length_of_numbers(text: str, separator: str) -> int:
    """Count the characters in the numbers that a separator finds in a line. One number alone may be chance."""
    cells = [cell for cell in text.split(separator, _INSPECTED_CELLS) if cell]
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
    line_counts = {}  # of the marks that are in over a tenth of the lines
    for mark in _SEPARATORS:
        count = sum(mark in text for text in texts)
        if count > len(texts) / 10:
            line_counts[mark] = count
    if not line_counts:
        return " "
    line_counts[" "] = 0  # so that it wins only by finding more numbers

    def merit(mark: str) -> tuple[int, int]:
        return sum(_length_of_numbers(text, mark) for text in texts), line_counts[mark]

    return max(line_counts, key=merit)


def is_one_column(lines: list[Line], separator: str, file_name: str, is_heading: Callable[[str], bool]) -> bool:
    """Return whether the commas or spaces in a file's first lines are parts of its values, and separate nothing."""
    filled = [(number, text.strip()) for number, text in lines if text.strip() and not is_comment(text)]
    if not filled or separator not in (",", " "):
        return False
    _, first_text = filled[0]
    has_heading = separator not in first_text and not is_number(first_text)
    rows = filled[1:] if has_heading else filled
    texts = [text for _, text in rows]
    if not all(map(is_number, texts)):  # symbols such as "light rain"
        return separator == " " and has_heading and is_heading(first_text) and not any(map(is_number, texts))
    if separator == "," and any(" " in text for text in texts):  # 1 758,2
        return True
    ambiguous = r"-?\d+,\d+" if has_heading else r"-?\d+\.\d{3},\d+"
    if rows and all(re.fullmatch(ambiguous, text) for text in texts):
        number, text = rows[0]
        raise InputError(
            f"{file_name}, line {number}: values like {text} may be one number or two; "
            "write decimal points and no thousands separators, or a heading for each column"
        )
    return has_heading


def _parse_quoted(first: Line, following: Iterator[Line], separator: str, file_name: str) -> list[str]:
    """Parse a row that has quotes, and take further lines while a quoted cell is open."""
    number, text = first
    taken: list[str] = []

    def take_lines() -> Iterator[str]:
        for _, line in chain([first], following):
            taken.append(f"{line}\n")
            yield taken[-1]
        raise csv.Error("a quoted cell never ends")

    try:
        if separator == " ":
            return next(csv.reader([" ".join(text.split())], delimiter=" "))
        cells = next(csv.reader(take_lines(), delimiter=separator, skipinitialspace=True))
        if len(taken) > 1:  # parse again, strictly: two stray quotes must not swallow the rows between them
            next(csv.reader(taken, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise InputError(f"{file_name}, line {number}: {error}; check the quotes from here on") from None
    return cells


def read_records(lines: Iterable[Line], separator: str, file_name: str, skip_comments: bool = True) -> Iterator[Line]:
    """Yield each row that is not blank as a record, with the number of its first line."""
    lines = iter(lines)
    is_spaced = separator == " "
    blank = f" \t\u00a0\u3000{separator}"  # the characters of a row that holds nothing
    if separator not in (" ", BOUNDARY):  # in a single column, "" is a missing value and not a blank row
        blank += '"'
    for number, text in lines:
        if not text.strip(blank) or (skip_comments and text.startswith(_COMMENTS)):
            continue
        if '"' in text and (not is_spaced or _QUOTED.search(text)):
            record = BOUNDARY.join(_parse_quoted((number, text), lines, separator, file_name))
        elif is_spaced:
            record = BOUNDARY.join(text.split())
        else:
            record = text.replace(separator, BOUNDARY)
        yield number, record


def cells_of(record: str) -> list[str]:
    """Return the stripped cells of a record."""
    return list(map(str.strip, record.split(BOUNDARY)))


def read_rows(lines: Iterable[Line], separator: str, name: str) -> Iterator[Row]:
    """Yield the cells of every row that is not blank, for a file that has no title, header or comments."""
    for number, record in read_records(lines, separator, name, skip_comments=False):
        yield number, cells_of(record)
