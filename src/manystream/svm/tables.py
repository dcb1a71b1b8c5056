"""Samples from a table: which columns are features, and which holds the labels."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from manystream.runtime.errors import InputError
from manystream.runtime.tables import Line, Table, first_bad_label, is_number, places_of, plain_name
from manystream.svm.features import LARGEST

_LABEL_NAMES = ("label", "labels", "target")
# Features have these names too, so they mark the labels only at an end of the table.
_INNER_NAMES = ("class", "species", "outcome")  # elsewhere these make a column a candidate
_FIRST_NAMES = (*_INNER_NAMES, "y")
_LAST_NAMES = (*_FIRST_NAMES, "category")
_WHOLE_NUMBER = re.compile(r"[-+−]?\d+([.,]0*([eE]\+\d+)?)?")


def _named_label(table: Table, places: list[int], known: Mapping[str, Any]) -> int | None:
    if (place := table.find([plain_name(known.get("label") or "label"), *_LABEL_NAMES])) is not None:
        return place
    ends = [(places[-1], _LAST_NAMES), (places[0], _FIRST_NAMES)] if places else []
    label = next((place for place, names in ends if plain_name(table.heading(place)) in names), None)
    is_coordinate = label == table.find(["y"]) and table.find(["x"]) is not None and len(places) > 2
    return None if is_coordinate else label


def _is_named_as_classes(table: Table, place: int) -> bool:
    return plain_name(table.heading(place)) in _INNER_NAMES


def _guess_label(table: Table, places: list[int], cells: dict[int, list[str]]) -> int:
    """Return the only column that looks like classes: a few words, or a few whole numbers."""
    distinct = {place: set(column) for place, column in cells.items()}
    rows, first, last = len(cells[places[0]]), places[0], places[-1]
    words = [place for place in cells if table.is_text(place)]
    few_words = [place for place in words if len(distinct[place]) <= max(2, rows / 2)]
    few_numbers = [place for place in cells if place not in words and len(distinct[place]) <= max(2, rows / 3)]
    few_numbers = [place for place in few_numbers if all(map(_WHOLE_NUMBER.fullmatch, distinct[place]))]
    fitting = sorted(few_words + few_numbers)
    fitting = [place for place in fitting if len(distinct[place]) > 1] or fitting or words
    is_any_named = any(_is_named_as_classes(table, place) for place in fitting)
    if few_words == [last] and len(distinct[first]) > 2 and not is_any_named:  # they outweigh a first column of counts
        fitting = [last]
    if len(fitting) != 1:
        choices = f", such as {' or '.join(map(table.heading, fitting[:5]))}" if fitting else ""
        raise InputError(f"{table.name}: which column holds the labels is not clear; give --label-column{choices}")
    return fitting[0]


def _label_by_model(table: Table, places: list[int], known: Mapping[str, Any]) -> int | None:
    """Find the labels of a file to predict, which has one more column than the model's features, or no labels."""
    numeric = list(filter(table.holds_numbers, places))
    if len(numeric) == known["features"] + 1 and "label_place" in known:
        return numeric[known["label_place"]]
    words = sorted(set(places) - set(numeric))
    if len(words) == 1 and not any(map(is_number, known["classes"])) and len(numeric) == known["features"]:
        return words[0] if places.index(words[0]) == known.get("label_place", places.index(words[0])) else None
    with_classes = (place for place in words for _, cells in table.sample if {*cells[place:][:1]} & known["classes"])
    return next(with_classes, None)


def _known_features(table: Table, columns: list[str]) -> list[int]:
    headings = {heading.lower() for heading in table.header or []}
    if missing := [column for column in columns if column.lower() not in headings]:
        raise InputError(f"{table.name}: has no column {missing[0]!r}; give the columns that the model learnt from")
    return places_of(columns, table.header, table.width, table.name)


def _checked_labels(labels: list[str], lines: np.ndarray, name: str, is_needed: bool) -> list[str] | None:
    if (row := first_bad_label(labels)) is None:
        return labels
    cause = f"{name}, line {lines[row]}: has no label, but {labels[row][:40]!r}"
    if is_needed:
        raise InputError(f"{cause}; add one, or remove the line")
    if len(set(labels)) > 1:
        warnings.warn(f"{cause}; the accuracy is not measured", stacklevel=2)
    return None


def read_table(
    lines: Iterable[Line], name: str, label_column: str | None, known: Mapping[str, Any]
) -> tuple[np.ndarray, list[str] | None, dict[str, Any]]:
    """Return the features, the labels, and what a model remembers of the layout, which comes back as `known`."""
    expected = [label_column or "", known.get("label", ""), *known.get("columns", [])]
    headings = {*_LABEL_NAMES, *_LAST_NAMES, *map(plain_name, expected)} - {"y", ""}
    table = Table(lines, name, lambda cell: plain_name(cell) in headings)
    if not table.sample:
        raise InputError(f"{name}: holds no samples; give a LIBSVM or CSV file with a line for each")
    places = table.places()
    label = table.place_of(label_column) if label_column else _named_label(table, places, known)
    if is_matched := bool(table.header and known.get("columns")):
        places = _known_features(table, known["columns"])
        label = None if label in places else label
    elif known and label is None:
        label = _label_by_model(table, places, known)
    numeric = [place for place in places if place != label and (is_matched or table.holds_numbers(place))]
    if not numeric:
        raise InputError(f"{name}: has no features; give a LIBSVM file, or a CSV file with labels and numbers")

    candidates = [] if label is None else [label]
    if label is None and (not known or len(numeric) == known["features"] + 1):
        inner = (place for place in places if table.is_text(place) or _is_named_as_classes(table, place))
        candidates = sorted({places[0], places[-1], *inner})
    x, texts, line_numbers = table.read(numeric, candidates)
    cells = dict(zip(candidates, texts, strict=True))
    if label is None and candidates:
        label = _guess_label(table, places, cells)
        x = np.delete(x, numeric.index(label), axis=1) if label in numeric else x
    features = numeric if is_matched else table.without_text([place for place in places if place != label])
    if not features:
        raise InputError(f"{name}: has no features beside the labels; add columns of numbers")
    if max(x.max(), -x.min()) >= LARGEST:
        line = line_numbers[np.abs(x).max(axis=1).argmax()]
        raise InputError(f"{name}, line {line}: holds a number beyond {LARGEST:g}; correct it")
    if label is None:
        return x, None, {}

    source: dict[str, Any] = {"label_place": sum(place < label for place in features)}
    names = [table.heading(place) for place in [*features, label]]
    uses = Counter(heading.lower() for heading in table.header or [])
    if all(uses[name.lower()] == 1 for name in names):
        source |= {"columns": names[:-1], "label": names[-1]}
    return x, _checked_labels(cells[label], line_numbers, name, not known), source
