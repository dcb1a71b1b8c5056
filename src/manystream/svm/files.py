"""Samples from LIBSVM's format, or from CSV."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Unpack

import numpy as np

from manystream.kernels.sparse import starts_of
from manystream.kernels.strings.features import parse
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, display_name, numbered_lines, read_text, whole_lines
from manystream.runtime.options import checked_against
from manystream.runtime.tables import ROWS_AT_A_TIME, Row, is_number, numbers_in, place_of, require_width, split_rows
from manystream.svm.features import LARGEST, Matrix, rows_of
from manystream.svm.options import READING, ReadOptions

_LABELS = ("label", "labels", "class", "target", "y", "category", "species", "outcome")
_NOT_FEATURES = ("", "unnamed: 0", "index", "id")
_UNSEEN = 2**62  # a column that no model has


@dataclass(frozen=True)
class Samples:
    """`X` is an array, or a sparse matrix. `labels` is None if the file has none."""

    X: Any
    labels: np.ndarray | None
    _source: dict[str, Any] = field(repr=False)
    _serials: np.ndarray | None = field(default=None, repr=False)  # index 0, with a precomputed kernel


def as_labels(texts: list[str]) -> np.ndarray:
    """Numbers if all are, so that +1, 1 and 1.0 are one class."""
    if not all(map(is_number, set(texts))):
        return np.array([unicodedata.normalize("NFC", text) for text in texts])
    values = np.array([text.replace(",", ".") for text in texts], float)
    return values.astype(int) if (np.abs(values) < 2**53).all() and not (values % 1).any() else values


def _require_finite(values: np.ndarray, line_of: Any, name: str) -> None:
    if len(wrong := np.argwhere(~(np.abs(values) < LARGEST))):
        value = values[tuple(wrong[0])]
        raise InputError(f"{name}, line {line_of(wrong[0, 0])}: holds {value}; fill it in, or remove the line")


def sparse_lines(blocks: Iterable[str], name: str, first: int = 1) -> tuple[list[str], Matrix, np.ndarray]:
    """Of each line that is not blank: what comes before its pairs, those by index, and its number."""
    heads, parts = [], []
    for block in blocks:
        found = parse(text := block.encode())
        if found.wrong >= 0:
            line, pair = first + text.count(b"\n", 0, found.wrong), text[found.wrong :].split(None, 1)[0].decode()
            raise InputError(f"{name}, line {line}: {pair[:40]!r} is not index:value, with a finite number; correct it")
        lengths = np.diff(found.starts)
        rows = np.flatnonzero((lengths > 0) | (found.heads[:, 1] > found.heads[:, 0]))
        heads += [text[start:end].decode().strip() for start, end in found.heads[rows].tolist()]
        parts.append((lengths[rows], found.ids, found.values, first + rows))
        first += len(lengths)
    lengths, ids, values, lines = map(np.concatenate, zip(*parts, strict=True))
    x = rows_of(values, ids, starts_of(lengths), int(ids.max(initial=0)) + 1)
    if not x.has_canonical_format:
        x.sort_indices()
        twice = np.setdiff1d(np.flatnonzero(np.diff(x.indices) == 0) + 1, x.indptr)
        if len(twice):
            line = lines[x.indptr.searchsorted(twice[0], "right") - 1]
            raise InputError(f"{name}, line {line}: has index {x.indices[twice[0]]} twice; keep one")
    _require_finite(x.data, lambda entry: lines[x.indptr.searchsorted(entry, "right") - 1], name)
    return heads, x, lines


def from_index(x: Matrix, first: int) -> Matrix:
    """Index `first` becomes column 0."""
    if not first or x.indices.min(initial=1):
        return rows_of(x.data, x.indices - first, x.indptr, max(1, x.shape[1] - first))
    ids = np.where(x.indices, x.indices.astype(np.int64) - 1, _UNSEEN)
    return rows_of(x.data, ids, x.indptr.astype(np.int64), _UNSEEN + 1).sorted_indices()


def _read_libsvm(blocks: Iterable[str], name: str, known: Mapping[str, Any] | None, is_kernel: bool) -> Samples:
    heads, x, lines = sparse_lines(blocks, name)
    for head, line in zip(heads, lines, strict=True):
        if len(head.split()) > 1 or bool(head) != bool(heads[0]) or ("," in head and is_number(head)):
            raise InputError(
                f"{name}, line {line}: starts with {head[:40]!r}; give each line one label, then index:value"
            )
    labels = as_labels(heads) if heads[0] else None
    if labels is not None and labels.dtype.kind == "f":
        _require_finite(labels, lines.__getitem__, name)
    if is_kernel:
        return Samples(x[:, 1:], labels, {"first_index": 1}, x[:, :1].toarray()[:, 0])
    first = int(x.indices.min(initial=1) > 0) if known is None else known.get("first_index", 1)
    return Samples(from_index(x, first), labels, {"first_index": first})


def _is_header(first: list[str], second: list[str], options: Mapping[str, Any]) -> bool:
    words = [not is_number(own) for own in first]
    if any(word and is_number(below) for word, below in zip(words, second, strict=False)):
        return True
    named = {*_LABELS, options.get("label_column", "").lower()} - {"y", "", *(own.lower() for own in second)}
    return any(word and own.lower() in named for word, own in zip(words, first, strict=True))


def _guess_label(block: list[Row], places: list[int], name: str) -> int:
    """The one column of words; or the first or last, if only one of them looks like classes."""
    cells = {at: {own[at].strip() for _, own in block} for at in places}
    words = [at for at in places if 2 * sum(not is_number(own) for own in cells[at]) > len(cells[at])]
    ends = {at for at in (places[0], places[-1]) if len(cells[at]) <= max(2, len(block) / 3)}
    whole = [at for at in ends if all(re.fullmatch(r"[-+]?\d+([.,]0*(e\+00)?)?", own) for own in cells[at])]
    if len(fits := words or [at for at in whole if len(cells[at]) > 1] or whole) != 1:
        raise InputError(f"{name}: which column holds the labels is not clear; give --label-column")
    return fits[0]


def _layout(
    block: list[Row], header: list[str] | None, name: str, options: Mapping[str, Any], known: Mapping[str, Any] | None
) -> tuple[list[int], int | None]:
    """The places of the features and of the label."""
    names = [own.lower() for own in header or []]
    width = max(at + 1 for own in (names, block[0][1]) for at, cell in enumerate(own) if cell.strip())
    places = [at for at in range(width) if at >= len(names) or names[at] not in _NOT_FEATURES]
    wanted = [own.lower() for own in [(known or {}).get("label") or "label", *_LABELS]]
    label = next((names.index(own) for own in wanted if own in names), None)
    if "label_column" in options:
        label = place_of(options["label_column"], header, len(header or block[0][1]), name)
    if known and header and known.get("columns"):
        if missing := [own for own in known["columns"] if own.lower() not in names]:
            raise InputError(f"{name}: has no column {missing[0]!r}; give the columns that the model learnt from")
        places = [names.index(own.lower()) for own in known["columns"]]
        return places, None if label in places else label
    for number, own in block:
        require_width(number, own, width, name)
    if label is None and (known is None or len(places) != known["features"]):
        is_known = known and "label_place" in known and len(places) == known["features"] + 1
        label = places[known["label_place"]] if known and is_known else _guess_label(block, places, name)
    return [at for at in places if at != label], label


def _read_table(rows: Iterator[Row], name: str, options: Mapping[str, Any], known: Mapping[str, Any] | None) -> Samples:
    block = list(islice(rows, ROWS_AT_A_TIME))
    top = [[cell.strip() for cell in own] for _, own in block[:2]]
    if header := top[0] if top and _is_header(top[0], top[-1] * (len(top) - 1), options) else None:
        del block[0]
    if not block:
        raise InputError(f"{name}: holds no samples; give a LIBSVM or CSV file with a line for each")
    places, label = _layout(block, header, name, options, known)
    if not places:
        raise InputError(f"{name}: has no features; give a LIBSVM or CSV file with labels and features")
    width, arrays, texts = max(len(header or []), max(places) + 1, (label or 0) + 1), [], []
    while block:
        for number, own in block:
            require_width(number, own, width, name)
            if label is not None and own[label].strip().lower() in ("", "nan") and known is None:
                raise InputError(f"{name}, line {number}: has no label; add it, or remove the line")
        arrays.append(numbers_in(block, places, name, np.float64))
        _require_finite(arrays[-1], [number for number, _ in block].__getitem__, name)
        texts += [] if label is None else [own[label].strip() for _, own in block]
        block = list(islice(rows, ROWS_AT_A_TIME))
    source: dict[str, Any] = {} if label is None else {"label_place": sum(at < label for at in places)}
    if header and label is not None and width == len(header) == len({own.lower() for own in header}):
        source |= {"columns": [header[at] for at in places], "label": header[label]}
    return Samples(np.concatenate(arrays), as_labels(texts) if any(texts) else None, source)


def read_samples(
    path: FilePath, options: Mapping[str, Any], known: Mapping[str, Any] | None, is_kernel: bool
) -> Samples:
    """`known` is what a model knows of its training file."""
    name, blocks = display_name(path), whole_lines(read_text(path, options.get("encoding", "utf-8")))
    start = list(islice(blocks, 2))
    if any(re.search(r"^(?!#)[^\n:,;]*(?<!\S)(\d+|qid):[^\s,;]*(?!\S)", block, re.MULTILINE) for block in start):
        return _read_libsvm(chain(start, blocks), name, known, is_kernel)
    return _read_table(split_rows(numbered_lines(chain(start, blocks))), name, options, known)


def read(path: FilePath, model: Any = None, **options: Unpack[ReadOptions]) -> Samples:
    """A LIBSVM or CSV file. With a `model`, the file is matched to the one it learnt from, and needs no labels."""
    given = checked_against(READING, options)
    if model is None:
        return read_samples(path, given, None, False)
    known = model._source | {"features": model.features or model._vectors.shape[1]}
    return read_samples(path, given, known, model._kernel.name == "precomputed")
