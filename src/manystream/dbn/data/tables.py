"""CSV files with an image in each row, and text files of labels."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterator

import numpy as np

from manystream.runtime.errors import InputError
from manystream.runtime.tables import Line, Table, find_separator, first_bad_label, plain_name

LABEL_HEADINGS = ("label", "labels", "class", "target", "y", "digit", "character")
_IGNORED_HEADINGS = ("imageid",)
_MIN_PIXELS = 4
_SAMPLE_LINES = 100


def _is_label_heading(cell: str) -> bool:
    return plain_name(cell) in LABEL_HEADINGS and len(cell) > 1  # y is a character too


def require_labels(labels: list[str], line_numbers: np.ndarray, name: str) -> list[str]:
    """Return a column of labels, after checking that none is missing."""
    row = first_bad_label(labels)
    if row is not None:
        raise InputError(
            f"{name}, line {line_numbers[row]}: has no label, but {labels[row][:40]!r}; add one, or remove the line"
        )
    return labels


def requested_column(table: Table, label_column: str) -> int:
    """Return the index that --label-column means. A column that is named "first" or "last" wins over that position."""
    ends = {"first": 0, "last": table.width - 1}
    word = label_column.lower()
    if word in ends and table.find([word]) is None:
        return ends[word]
    return table.column_index(label_column)


def _possible_label_columns(table: Table, columns: list[int], pixels: int | None) -> list[int]:
    """Return no index if the table has no labels, the index of their column, or two if they may be at either end."""
    named = table.find(LABEL_HEADINGS)
    if named is not None:
        return [named]
    inner_text_columns = sum(not table.holds_numbers(column) for column in columns[1:-1])
    count = len(columns) - inner_text_columns
    if count == (pixels or math.isqrt(count) ** 2):  # every column is needed for a pixel
        return []
    ends = [columns[0], columns[-1]]
    for column in ends:
        if table.is_text(column):
            return [column]
    return ends


def _commonest_count(cells: list[str]) -> int:
    return max(Counter(cells).values())


def read_table(
    lines: Iterator[Line], name: str, pixels: int | None, label_column: str | None
) -> tuple[np.ndarray, list[str] | None]:
    """Read a table's pixels as [image, pixel], and any labels. With None for `pixels`, images are square."""
    table = Table(lines, name, _is_label_heading)
    columns = table.data_columns(excluding=_IGNORED_HEADINGS)
    if not table.sample or sum(map(table.holds_numbers, columns)) < _MIN_PIXELS:
        raise InputError(f"{name}: holds no rows of pixels; give an IDX, NumPy, GNT or CSV file, or a folder of images")
    if label_column:
        label_columns = [requested_column(table, label_column)]
    else:
        label_columns = _possible_label_columns(table, columns, pixels)
    if len(label_columns) == 1:
        columns = [column for column in columns if column not in label_columns]
    values, texts, line_numbers = table.read(table.without_text(columns), label_columns, np.float32)
    if not texts:
        return values, None
    if len(texts) == 1:
        return values, require_labels(texts[0], line_numbers, name)
    # Both ends were read as pixels and as labels. A corner pixel is nearly always paper, and labels vary.
    first, last = texts
    if _commonest_count(first) <= _commonest_count(last):
        return values[:, 1:], require_labels(first, line_numbers, name)
    return values[:, :-1], require_labels(last, line_numbers, name)


def _labels_in_table(table: Table) -> np.ndarray | list[str]:
    label_column = table.find(LABEL_HEADINGS)
    if label_column is None:
        columns = table.data_columns(excluding=_IGNORED_HEADINGS)
        if len(columns) > 1:  # one-hot rows, or QMNIST's eight columns
            return table.read(columns).numbers
        label_column = table.width - 1
    _, (labels,), line_numbers = table.read([], [label_column])
    return require_labels(labels, line_numbers, table.name)


def _unquote(text: str) -> str:
    is_quoted = len(text) > 2 and text[0] == text[-1] == '"'
    return text[1:-1] if is_quoted else text


def read_labels(lines: Iterator[Line], name: str) -> np.ndarray | list[str]:
    """Read a label from each line, perhaps under a heading, or the labels of a table."""
    stripped = ((number, unicodedata.normalize("NFC", line.strip())) for number, line in lines)
    filled = [(number, text) for number, text in stripped if text]
    if not filled:
        return []
    sample = filled[:_SAMPLE_LINES]
    separator = find_separator(sample)
    # A label may be any character, so a list is a table only if every line has a separator and more.
    if separator != " " and all(separator in text and len(text) > 1 for _, text in sample[1:]):
        return _labels_in_table(Table(filled, name, _is_label_heading, separator))
    labels = [_unquote(text) for _, text in filled]
    return labels[1:] if _is_label_heading(labels[0]) else labels
