"""Read samples from a table, and decide which columns are features and which holds the labels.

A column is known by its index, counting from 0. `docs/svm.md` states the rules.
"""

import re
import warnings
from collections import Counter
from collections.abc import Iterable

import numpy as np

from manystream.runtime.errors import InputError
from manystream.runtime.tables import Line, Table, column_indices, first_bad_label, is_number, plain_name
from manystream.svm.features import LARGEST
from manystream.svm.parameters import FileLayout, Parameters

_LABEL_NAMES = ("label", "labels", "target")
# Features have the following names too, so they mark the labels only in the first or last column.
_CLASS_NAMES = ("class", "species", "outcome")  # in any other column, these make it a candidate
_FIRST_COLUMN_NAMES = (*_CLASS_NAMES, "y")
_LAST_COLUMN_NAMES = (*_FIRST_COLUMN_NAMES, "category")
_WHOLE_NUMBER = re.compile(r"[-+−]?\d+([.,]0*([eE]\+\d+)?)?")


def _open_table(lines: Iterable[Line], name: str, label_column: str | None, trained_layout: FileLayout) -> Table:
    """Return the table, whose header is recognised by the headings that we expect."""
    expected = [label_column or "", trained_layout.get("label", ""), *trained_layout.get("columns", [])]
    headings = {*_LABEL_NAMES, *_LAST_COLUMN_NAMES, *map(plain_name, expected)} - {"y", ""}
    table = Table(lines, name, lambda cell: plain_name(cell) in headings)
    if not table.sample:
        raise InputError(f"{name}: holds no samples; give a LIBSVM or CSV file with a line for each")
    return table


def _label_by_heading(table: Table, columns: list[int], trained_layout: FileLayout) -> int | None:
    """Return the column whose heading says that it holds the labels, if there is one."""
    label = table.find([plain_name(trained_layout.get("label") or "label"), *_LABEL_NAMES])
    if label is not None or not columns:
        return label
    if plain_name(table.heading(columns[-1])) in _LAST_COLUMN_NAMES:
        label = columns[-1]
    elif plain_name(table.heading(columns[0])) in _FIRST_COLUMN_NAMES:
        label = columns[0]
    is_coordinate = label == table.find(["y"]) and table.find(["x"]) is not None and len(columns) > 2
    return None if is_coordinate else label


def _has_class_name(table: Table, column: int) -> bool:
    return plain_name(table.heading(column)) in _CLASS_NAMES


def _label_candidates(table: Table, columns: list[int]) -> list[int]:
    """Return the columns that may hold the labels: the first, the last, those of text and those named as classes."""
    inner = [column for column in columns if table.is_text(column) or _has_class_name(table, column)]
    return sorted({columns[0], columns[-1], *inner})


def _label_by_contents(table: Table, columns: list[int], cells: dict[int, list[str]]) -> int:
    """Return the only one of the candidates in `cells` that looks like classes: a few words, or a few whole numbers."""
    distinct = {column: set(texts) for column, texts in cells.items()}
    row_count = len(cells[columns[0]])
    words = [column for column in cells if table.is_text(column)]
    few_words = [column for column in words if len(distinct[column]) <= max(2, row_count / 2)]
    numbers = [column for column in cells if column not in words]
    few_numbers = [column for column in numbers if len(distinct[column]) <= max(2, row_count / 3)]
    few_integers = [column for column in few_numbers if all(map(_WHOLE_NUMBER.fullmatch, distinct[column]))]
    class_like = sorted(few_words + few_integers)
    varying = [column for column in class_like if len(distinct[column]) > 1]
    choices = varying or class_like or words
    is_any_named = any(_has_class_name(table, column) for column in choices)
    if few_words == [columns[-1]] and len(distinct[columns[0]]) > 2 and not is_any_named:
        return columns[-1]  # words in the last column outweigh a first column that may hold counts
    if len(choices) != 1:
        examples = f", such as {' or '.join(map(table.heading, choices[:5]))}" if choices else ""
        raise InputError(f"{table.name}: which column holds the labels is not clear; give --label-column{examples}")
    return choices[0]


def _label_by_model(table: Table, columns: list[int], model: Parameters) -> int | None:
    """Return the labels' column in a file to predict, by comparing the file with the model. There may be none."""
    classes = set(map(str, model.classes.tolist()))
    trained_position = model.layout.get("label_place")
    numeric = list(filter(table.holds_numbers, columns))
    if len(numeric) == model.width + 1 and trained_position is not None:
        return numeric[trained_position]
    words = sorted(set(columns) - set(numeric))
    if len(words) == 1 and not any(map(is_number, classes)) and len(numeric) == model.width:
        return words[0] if trained_position in (None, columns.index(words[0])) else None
    for column in words:
        if any(column < len(cells) and cells[column] in classes for _, cells in table.sample):
            return column
    return None


def _columns_by_name(table: Table, names: list[str]) -> list[int]:
    headings = {heading.lower() for heading in table.header or []}
    missing = [name for name in names if name.lower() not in headings]
    if missing:
        raise InputError(f"{table.name}: has no column {missing[0]!r}; give the columns that the model learnt from")
    return column_indices(names, table.header, table.width, table.name)


def _require_moderate_values(x: np.ndarray, line_numbers: np.ndarray, name: str) -> None:
    if max(x.max(), -x.min()) >= LARGEST:
        line = line_numbers[np.abs(x).max(axis=1).argmax()]
        raise InputError(f"{name}, line {line}: holds a number beyond {LARGEST:g}; correct it")


def _checked_labels(labels: list[str], line_numbers: np.ndarray, name: str, is_required: bool) -> list[str] | None:
    """Return the labels. If one is missing and they are not required, return None."""
    row = first_bad_label(labels)
    if row is None:
        return labels
    cause = f"{name}, line {line_numbers[row]}: has no label, but {labels[row][:40]!r}"
    if is_required:
        raise InputError(f"{cause}; add one, or remove the line")
    if len(set(labels)) > 1:  # a column of nothing but placeholders needs no warning
        warnings.warn(f"{cause}; the accuracy is not measured", stacklevel=2)
    return None


def _layout_of(table: Table, features: list[int], label: int) -> FileLayout:
    layout = FileLayout(label_place=sum(column < label for column in features))
    feature_names = [table.heading(column) for column in features]
    label_name = table.heading(label)
    uses = Counter(heading.lower() for heading in table.header or [])
    if all(uses[name.lower()] == 1 for name in [*feature_names, label_name]):
        layout["columns"] = feature_names
        layout["label"] = label_name
    return layout


def read_table(
    lines: Iterable[Line], name: str, label_column: str | None, model: Parameters | None
) -> tuple[np.ndarray, list[str] | None, FileLayout]:
    """Return a table's features [sample, feature], labels and layout. A file to predict comes with a `model`."""
    trained_layout = FileLayout() if model is None else model.layout
    table = _open_table(lines, name, label_column, trained_layout)
    columns = table.data_columns()
    label = table.column_index(label_column) if label_column else _label_by_heading(table, columns, trained_layout)
    is_matched_by_name = bool(table.header and trained_layout.get("columns"))
    if is_matched_by_name:
        columns = _columns_by_name(table, trained_layout["columns"])
        if label in columns:
            label = None
    elif model is not None and label is None:
        label = _label_by_model(table, columns, model)
    numeric = [column for column in columns if column != label and (is_matched_by_name or table.holds_numbers(column))]
    if not numeric:
        raise InputError(f"{name}: has no features; give a LIBSVM file, or a CSV file with labels and numbers")

    # If the labels' column is still open, the candidates are read as text too, and their contents decide.
    if label is not None:
        candidates = [label]
    elif model is None or len(numeric) == model.width + 1:
        candidates = _label_candidates(table, columns)
    else:
        candidates = []
    x, texts, line_numbers = table.read(numeric, candidates)
    cells = dict(zip(candidates, texts, strict=True))
    if label is None and candidates:
        label = _label_by_contents(table, columns, cells)
        if label in numeric:
            x = np.delete(x, numeric.index(label), axis=1)

    features = numeric
    if not is_matched_by_name:
        features = table.without_text([column for column in columns if column != label])
    if not features:
        raise InputError(f"{name}: has no features beside the labels; add columns of numbers")
    _require_moderate_values(x, line_numbers, name)
    if label is None:
        return x, None, {}
    labels = _checked_labels(cells[label], line_numbers, name, is_required=model is None)
    return x, labels, _layout_of(table, features, label)
