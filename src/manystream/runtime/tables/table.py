"""A table that is read once, as rows of text or as columns of numbers. Columns are indexed from 0."""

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
from manystream.runtime.tables.header import (
    CellTest,
    column_of,
    filled_width,
    find_preamble,
    omits_row_number_heading,
    usual_width,
)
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
from manystream.runtime.wording import counted

# The separator and the header are found from a sample of rows. Fewer rows are enough if they have many characters.
_SAMPLE_ROWS = 200
_WIDE_SAMPLE_ROWS = 24
_SAMPLE_CHARACTERS = 20_000
_MAX_EMPTY_LINES = 10_000  # that a sample holds in memory
_BLOCK_ROWS = 2000
_MAX_NARROW_WIDTH = 4  # columns
_MAX_LISTED_COLUMNS = 20  # in a message
_ROW_NAME_HEADINGS = ("id", "index", "unnamed0")
_AMOUNT_SIGNS = "$€£¥%()- "  # a column of such amounts is refused as numbers, and not left out as text
# NumPy reads decimal points only. Marks that it must not take for those become commas, which it refuses.
_FOR_NUMPY = {",": str.maketrans(",.", ".,"), None: str.maketrans(".", ",")}  # by the file's decimal mark


class Columns(NamedTuple):
    """The columns that `Table.read` was asked for."""

    numbers: np.ndarray  # [row, column]
    texts: list[list[str]]  # [column][row]
    lines: np.ndarray  # the line number of each row in the file


def _normalize(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _unknown_column_error(column: str, header: list[str] | None, width: int, file_name: str) -> InputError:
    choices = f"a number from 1 to {width}"
    if header:
        headings = header[:_MAX_LISTED_COLUMNS]
        if len(header) > _MAX_LISTED_COLUMNS:
            headings.append("...")
        choices = f"one of {', '.join(headings)}, or {choices}"
    return InputError(f"{file_name}: has no column {column!r}; give {choices}")


def column_indices(columns: Iterable[str], header: list[str] | None, width: int, name: str) -> list[int]:
    """Return the indices of columns that are given by their headings, or else by their numbers from 1.

    A heading may be given in another letter case, if none matches exactly. `name` is the file's.
    """
    by_heading: dict[str, list[int]] = defaultdict(list)
    by_lower_case: dict[str, list[int]] = defaultdict(list)
    for index, heading in enumerate((header or [])[:width]):
        by_heading[_normalize(heading)].append(index)
        by_lower_case[_normalize(heading).lower()].append(index)

    indices = []
    for column in columns:
        text = _normalize(str(column))
        matches = by_heading[text] or by_lower_case[text.lower()]
        if len(matches) > 1:
            raise InputError(f"{name}: has {len(matches)} columns named {column!r}; rename them, or give a number")
        if matches:
            indices.append(matches[0])
        elif re.fullmatch(r"\d{1,9}", text) and 1 <= int(text) <= width:
            indices.append(int(text) - 1)
        else:
            raise _unknown_column_error(column, header, width, name)
    return indices


def column_index(column: str, header: list[str] | None, width: int, name: str) -> int:
    """Return the index of one column, as `column_indices` does."""
    return column_indices([column], header, width, name)[0]


def _take_sample(lines: Iterator[Line]) -> list[Line]:
    """Take the first lines or records off the iterator."""
    sample: list[Line] = []
    characters = 0
    nonblank_lines = 0
    for number, text in lines:
        if text or len(sample) < _MAX_EMPTY_LINES:
            sample.append((number, text))
        characters += len(text)
        if text and not is_comment(text):
            nonblank_lines += 1
        enough = _WIDE_SAMPLE_ROWS if characters > _SAMPLE_CHARACTERS else _SAMPLE_ROWS
        if nonblank_lines >= enough:
            break
    return sample


def _open_records(
    lines: Iterable[Line], separator: str | None, file_name: str, is_heading: CellTest
) -> tuple[str, Iterator[Line]]:
    """Return the separator and the records. Unless it is given, the file declares the separator or shows it."""
    lines = iter(lines)
    first_lines = _take_sample(lines)
    declared = declared_separator(first_lines[0][1]) if first_lines else None
    if declared:
        del first_lines[0]
        separator = separator or declared
    if separator is None:
        separator = find_separator(first_lines)
        if is_one_column(first_lines, separator, file_name, is_heading):
            separator = BOUNDARY
    return separator, read_records(chain(first_lines, lines), separator, file_name)


def _split_records(records: Iterable[Line]) -> list[Row]:
    return [(number, cells_of(record)) for number, record in records]


def _pick_cells(line_numbers: Sequence[int], records: Sequence[str], indices: Sequence[int]) -> Iterator[Row]:
    """Yield each record's line number and its cells in these columns."""
    for number, record in zip(line_numbers, records, strict=True):
        cells = record.split(BOUNDARY)
        yield number, [cells[index] for index in indices]


class Table:
    """A table in a text file. Making one reads the title, header and units. Then call either `rows` or `read`, once.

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
        def is_known_heading(cell: str) -> bool:
            return is_heading(cell) or plain_name(cell) in _ROW_NAME_HEADINGS

        self.name = name
        self.separator, records = _open_records(lines, separator, name, is_known_heading)
        self.format = NumberFormat(name, self.separator)

        first_records = _take_sample(records)
        first_rows = _split_records(first_records)
        preamble = find_preamble(first_rows, is_known_heading, is_value, is_spaced=self.separator == " ")
        self._doubts = [f"line {first_rows[index][0]} is taken for {role}" for index, role in preamble.doubts]
        data_rows = first_rows[preamble.first_data :]
        data_records = first_records[preamble.first_data :]

        self.header: list[str] | None = None
        header_record = ""
        if preamble.header is not None:
            _, header_record = first_records[preamble.header]
            _, self.header = first_rows[preamble.header]
            if omits_row_number_heading(self.header, data_rows):
                self.header = ["", *self.header]
        self.width = self._find_width(data_rows)

        # Joining files repeats their header. But data may equal a header that is one word, or numbers.
        drops_repeats = self.width > 1 and any(map(str.isalpha, header_record))
        self._filter = RowFilter(header_record if drops_repeats else None, data_rows)
        self.sample: list[Row] = _split_records(self._filter.data(data_records))
        self._records = chain(data_records, records)

    def _warn(self, message: str) -> None:
        warnings.warn(f"{self.name}: {message}", stacklevel=3)

    def _warn_of_total(self, line: int) -> None:
        self._warn(f"line {line} is left out as a row of totals")

    def _find_width(self, data_rows: list[Row]) -> int:
        """Return the number of columns. Empty headings at the header's end count as far as there is data below."""
        data_width = usual_width(data_rows)
        if not self.header:
            return data_width
        return max(filled_width(self.header), min(len(self.header), data_width))

    def _data_records(self) -> Iterator[Line]:
        """Return the records of data, and warn of each row that is left out though it might be one."""
        for doubt in self._doubts:
            self._warn(doubt)
        return self._filter.data(self._records, self._warn_of_total)

    def take_first_row_for_header(self) -> None:
        """Make the first row of data the header. Use this where only the caller can tell a header of numbers."""
        _, self.header = self.sample.pop(0)
        self.width = self._find_width(self.sample)
        next(self._records)

    def heading(self, index: int) -> str:
        """Return a column's name, or else its number from 1."""
        return self.header[index] if self.header and self.header[index] else str(index + 1)

    def column(self, index: int) -> list[str]:
        """Return a column's cells in the sample."""
        return column_of(self.sample, index)

    def column_index(self, column: str) -> int:
        """Return the index of a column that is given by its heading, or else by its number from 1."""
        return column_index(column, self.header, self.width, self.name)

    def find(self, names: Iterable[str]) -> int | None:
        """Return the index of the first of `names` that is a heading. Give them as `plain_name` does."""
        headings = [plain_name(heading) for heading in (self.header or [])[: self.width]]
        return next((headings.index(name) for name in names if name in headings), None)

    def data_columns(self, excluding: Collection[str] = ()) -> list[int]:
        """Return the indices of the columns of data.

        Those that name the rows (id, index, no heading) are left out, as are those whose plain name is in `excluding`.
        """
        if not self.header:
            return list(range(self.width))
        excluded = {*_ROW_NAME_HEADINGS, *excluding}
        headings = enumerate(self.header[: self.width])
        return [index for index, heading in headings if heading and plain_name(heading) not in excluded]

    def is_text(self, index: int) -> bool:
        """Return whether most of a column is words. One word among numbers is a mistake, which `read` reports."""
        cells = [cell for cell in self.column(index) if not is_missing(cell)]
        numbers = sum(cell.isdecimal() or is_number(cell.strip(_AMOUNT_SIGNS)) for cell in cells)
        return 2 * numbers < len(cells)

    def holds_numbers(self, index: int) -> bool:
        """Return whether `read` can take a column for numbers. It takes true and false for 1 and 0."""
        if not self.is_text(index):
            return True
        return all(cell.lower() in TRUTH_VALUES or is_missing(cell) for cell in self.column(index))

    def without_text(self, indices: Sequence[int]) -> list[int]:
        """Return those of these columns that hold numbers. If there are any, a warning names the others."""
        kept = list(filter(self.holds_numbers, indices))
        left_out = sorted(set(indices) - set(kept))
        if kept and left_out:
            headings = ", ".join(map(self.heading, left_out[:_MAX_LISTED_COLUMNS]))
            self._warn(f"left out as text, not numbers: column {headings}")
        return kept

    def rows(self) -> Iterator[Row]:
        """Yield the rows of data, with stripped cells. They may differ in width."""
        for number, record in self._data_records():
            yield number, cells_of(record)

    def read(self, numbers: Sequence[int], texts: Sequence[int] = (), dtype: type = np.float64) -> Columns:
        """Read the columns at the indices `numbers` as numbers, and those at `texts` as text.

        Each row must be as wide as the table, and each number finite.
        """
        number_blocks: list[np.ndarray] = [np.zeros((0, len(numbers)), dtype)]
        line_blocks = [np.zeros(0, int)]
        text_columns: list[list[str]] = [[] for _ in texts]
        data = self._data_records()
        while block := list(islice(data, _BLOCK_ROWS)):
            line_numbers, records = zip(*block, strict=True)
            boundary_counts = set(map(str.count, records, repeat(BOUNDARY)))
            if boundary_counts != {self.width - 1}:
                records = tuple(map(self._trim_to_width, line_numbers, records))
            line_blocks.append(np.array(line_numbers))
            number_blocks.append(self._parse_numbers(line_numbers, records, numbers, dtype))
            for column, cells in zip(text_columns, self._text_columns(records, texts), strict=True):
                column.extend(cells)
        return Columns(np.concatenate(number_blocks), text_columns, np.concatenate(line_blocks))

    def _trim_to_width(self, line: int, record: str) -> str:
        """Return a record without the blank cells that follow the table's last column. Any other misfit is refused."""
        count = record.count(BOUNDARY) + 1
        if count == self.width:
            return record
        if count > self.width:
            trimmed, *extra_cells = record.rsplit(BOUNDARY, count - self.width)
            if not any(map(str.strip, extra_cells)):
                return trimmed
        values = counted(count, "value")
        raise InputError(f"{self.name}, line {line}: has {values}, not {self.width}; correct or remove it")

    def _text_columns(self, records: Sequence[str], indices: Sequence[int]) -> Iterator[list[str]]:
        """Yield the normalised cells of each of these columns."""
        is_narrow = self.width <= _MAX_NARROW_WIDTH
        all_cells = BOUNDARY.join(records).split(BOUNDARY) if indices and is_narrow else []
        for index in indices:
            if is_narrow:
                cells = all_cells[index :: self.width]
            elif index < self.width / 2:  # splitting from the nearer end spares the strings of a wide row
                cells = [record.split(BOUNDARY, index + 1)[index] for record in records]
            else:
                cells = [record.rsplit(BOUNDARY, self.width - index)[1] for record in records]
            clean = str.strip if "".join(cells).isascii() else _normalize
            yield list(map(clean, cells))

    def _parse_with_numpy(self, records: Sequence[str], indices: Sequence[int], dtype: type) -> np.ndarray | None:
        """Parse a block quickly. Return None unless it has only finite numbers with no grouping."""
        translation = _FOR_NUMPY.get(self.format.decimal_mark)
        if translation:
            records = [record.translate(translation) for record in records]
        with suppress(ValueError):
            values: np.ndarray = np.loadtxt(records, dtype, delimiter=BOUNDARY, usecols=indices, comments=None, ndmin=2)
            if len(values) == len(records) and np.isfinite(values).all():
                return values
        return None

    def _parse_cell_by_cell(self, rows: Iterable[Row], indices: Sequence[int], dtype: type) -> np.ndarray:
        """Parse numbers in any notation. The first cell that is none is named in an error."""
        cache: dict[str, float] = {}
        largest = float(np.finfo(dtype).max)
        values = []
        for line, cells in rows:
            for index, cell in zip(indices, cells, strict=True):
                if cell not in cache:
                    location = f"{self.name}, line {line}, column {index + 1}"
                    cache[cell] = self.format.value(cell, location)
                    if abs(cache[cell]) > largest:
                        raise InputError(f"{location}: {cell.strip()[:40]!r} is too large a number; correct it")
            values.append([cache[cell] for cell in cells])
        return np.array(values, dtype)

    def _parse_numbers(
        self, line_numbers: Sequence[int], records: Sequence[str], indices: Sequence[int], dtype: type
    ) -> np.ndarray:
        """Return these columns of a block as a matrix [row, column]."""
        if not indices:
            return np.zeros((len(records), 0), dtype)
        values = self._parse_with_numpy(records, indices, dtype)
        if values is None and not self.format.decimal_mark:
            self.format.infer_decimal_mark(_pick_cells(line_numbers, records, indices))
            values = self._parse_with_numpy(records, indices, dtype)
        if values is None:
            values = self._parse_cell_by_cell(_pick_cells(line_numbers, records, indices), indices, dtype)
        return values
