"""CSV files with an image in each row, and lists of labels."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from manystream.runtime.errors import InputError
from manystream.runtime.tables import Line, Table, find_separator, first_bad_label, plain_name

_LABEL_NAMES = ("label", "labels", "class", "target", "y", "digit", "character")
_NOT_PIXELS = ("imageid",)
_FEWEST_PIXELS = 4


def _is_label_heading(cell: str) -> bool:
    return plain_name(cell) in _LABEL_NAMES and len(cell) > 1  # y is a character too


def _require_labels(labels: list[str], lines: np.ndarray, name: str) -> list[str]:
    if (row := first_bad_label(labels)) is not None:
        raise InputError(
            f"{name}, line {lines[row]}: has no label, but {labels[row][:40]!r}; add one, or remove the line"
        )
    return labels


def _label_candidates(table: Table, places: list[int], pixels: int | None, asked: str | None) -> list[int]:
    if asked:
        ends = {"first": 0, "last": table.width - 1}
        is_end = asked.lower() in ends and table.find([asked.lower()]) is None
        return [ends[asked.lower()] if is_end else table.place_of(asked)]
    if (named := table.find(_LABEL_NAMES)) is not None:
        return [named]
    count = len(places) - sum(not table.holds_numbers(place) for place in places[1:-1])
    if count == (pixels or math.isqrt(count) ** 2):
        return []
    return [place for place in (places[0], places[-1]) if table.is_text(place)][:1] or [places[0], places[-1]]


def read_table(
    lines: Iterator[Line], name: str, pixels: int | None, label_column: str | None
) -> tuple[np.ndarray, list[str] | None]:
    table = Table(lines, name, _is_label_heading)
    places = table.places(but=_NOT_PIXELS)
    if not table.sample or sum(map(table.holds_numbers, places)) < _FEWEST_PIXELS:
        raise InputError(f"{name}: holds no rows of pixels; give an IDX, NumPy, GNT or CSV file, or a folder of images")
    candidates = _label_candidates(table, places, pixels, label_column)
    numeric = table.without_text([place for place in places if [place] != candidates])
    values, texts, line_numbers = table.read(numeric, candidates, np.float32)
    if len(candidates) == 2:
        # A corner pixel is nearly always paper, and labels vary.
        first_sameness, last_sameness = (max(Counter(column).values()) for column in texts)
        values, texts = (values[:, 1:], texts[:1]) if first_sameness <= last_sameness else (values[:, :-1], texts[1:])
    return values, _require_labels(texts[0], line_numbers, name) if texts else None


def _labels_in_table(table: Table) -> Any:
    label = table.find(_LABEL_NAMES)
    places = table.places(but=_NOT_PIXELS)
    if label is None and len(places) > 1:  # one-hot rows, or QMNIST's eight columns
        return table.read(places).numbers
    _, (labels,), line_numbers = table.read([], [table.width - 1 if label is None else label])
    return _require_labels(labels, line_numbers, table.name)


def read_labels(lines: Iterator[Line], name: str) -> Any:
    """Read a label from each line, perhaps under a heading, or the labels of a table."""
    filled = [(number, text) for number, line in lines if (text := unicodedata.normalize("NFC", line.strip()))]
    separator = find_separator(filled[:100])
    # A label may be any character, so a list is a table only if every line has a separator and more.
    if filled and separator != " " and all(separator in text and len(text) > 1 for _, text in filled[1:100]):
        return _labels_in_table(Table(filled, name, _is_label_heading, separator))
    labels = [text[1:-1] if len(text) > 2 and text[0] == text[-1] == '"' else text for _, text in filled]
    return labels[1:] if labels and _is_label_heading(labels[0]) else labels
