"""CSV files with an image in each row, and lists of labels."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from manystream.runtime.errors import InputError
from manystream.runtime.tables import ROWS_AT_A_TIME, Line, is_number, numbers_in, place_of, require_width, split_rows

_LABEL_NAMES = ("label", "labels", "class", "target", "y", "digit", "character")
_NOT_PIXELS = ("", "id", "index", "imageid", "unnamed: 0")


def _label_place(
    header: list[str] | None, rows: list[list[str]], pixels: int | None, asked: str | None, name: str
) -> int | None:
    names, width = [field.strip().lower() for field in header or []], len(rows[0])
    places = {"first": 0, "last": width - 1} | {field: place for place, field in enumerate(names)}
    if asked:
        return places[asked.lower()] if asked.lower() in places else place_of(asked, header, width, name)
    if named := [places[own] for own in _LABEL_NAMES if own in places]:
        return named[0]
    count = width - sum(field in _NOT_PIXELS for field in names)
    if count == (pixels or math.isqrt(count) ** 2):
        return None
    # A corner pixel is nearly always paper, and labels vary.
    first = next((place for place, field in enumerate(names) if field not in _NOT_PIXELS), 0)
    sameness = [np.unique([row[at] for row in rows], return_counts=True)[1].max() for at in (first, width - 1)]
    return first if sameness[0] <= sameness[1] else width - 1


def read_table(
    lines: Iterator[Line], name: str, pixels: int | None, label_column: str | None
) -> tuple[np.ndarray, list[str] | None]:
    """A title and a header may stand above the rows."""
    rows = split_rows(lines)
    block = list(islice(rows, ROWS_AT_A_TIME))
    header = None
    if block and _is_header(block[0][1]):
        header = block.pop(0)[1]
    if not block or len(block[0][1]) < 4:
        raise InputError(f"{name}: holds no rows of pixels; give an IDX, NumPy, GNT or CSV file, or a folder of images")
    width = len(header or block[0][1])
    used = 1 + max(at for _, fields in block for at in range(min(width, len(fields))) if fields[at].strip())
    whole = [fields[:used] for _, fields in block if len(fields) >= used]
    label = _label_place(header and header[:used], whole, pixels, label_column, name)
    places = [at for at in range(used) if at != label and not (header and header[at].strip().lower() in _NOT_PIXELS)]
    arrays, labels = [], []
    while block:
        for number, fields in block:
            require_width(number, fields, used, name)
            if label is not None and not fields[label].strip():
                raise InputError(f"{name}, line {number}: has no label; give it one, or remove the line")
        arrays.append(numbers_in(block, places, name))
        labels += [] if label is None else [fields[label].strip() for _, fields in block]
        block = list(islice(rows, ROWS_AT_A_TIME))
    return np.concatenate(arrays), None if label is None else labels


def _is_header(fields: list[str]) -> bool:
    """Mostly words, or between its two ends the count that pandas writes above unnamed columns."""
    inner = [field.strip() for field in fields[1:-1]]
    if inner and inner[0].isdecimal() and inner == [str(int(inner[0]) + at) for at in range(len(inner))]:
        return True
    return 2 * sum(any(map(str.isalpha, field)) and not is_number(field) for field in inner) > len(inner)


def read_labels(lines: Iterator[Line]) -> list[str]:
    """One a line, perhaps under a heading."""
    labels = [
        text[1:-1] if len(text) > 2 and text[0] == text[-1] == '"' else text
        for _, line in lines
        if (text := line.strip())
    ]
    return labels[1:] if labels and labels[0].lower() in _LABEL_NAMES and len(labels[0]) > 1 else labels
