"""Samples from LIBSVM's format, or from CSV."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Unpack

import numpy as np

from manystream.kernels.sparse import starts_of
from manystream.kernels.strings.features import parse
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, display_name, numbered_lines, read_text, whole_lines
from manystream.runtime.options import checked_against
from manystream.runtime.tables import is_number, number_of
from manystream.svm.features import LARGEST, Matrix, rows_of
from manystream.svm.options import READING, ReadOptions
from manystream.svm.tables import read_table

_LABEL_ALONE = re.compile(r"[^\s:,;|]+")
_LABEL_AND_PAIRS = re.compile(r"([^\s:;]+\s+)?((\d+|qid):[^\s,;]*+\s*+)+")
_NO_CLASS = re.compile(r"[-+]?(nan|inf|\d+(,\d+)+)", re.IGNORECASE)  # the last is a list of labels
_LINES_JUDGED = 20
_UNSEEN = 2**62  # a column that no model has


@dataclass(frozen=True)
class Samples:
    """`X` is an array, or a sparse matrix. `labels` is None if the file has none."""

    X: Any
    labels: np.ndarray | None
    _source: dict[str, Any] = field(repr=False)
    _serials: np.ndarray | None = field(default=None, repr=False)  # index 0, with a precomputed kernel


def as_labels(texts: list[str], name: str = "the labels") -> np.ndarray:
    """Return numbers if all labels are, so that +1, 1 and 1.0 are one class."""
    distinct = sorted(set(texts))
    if not all(map(is_number, distinct)):
        return np.array([unicodedata.normalize("NFC", text) for text in texts])
    numbers = {text: number_of(text, name) for text in distinct}
    values = np.array([numbers[text] for text in texts])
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
    if not heads:
        raise InputError(f"{name}: holds no samples; give a LIBSVM or CSV file with a line for each")
    for head, line in zip(heads, lines, strict=True):
        if len(head.split()) > 1 or bool(head) != bool(heads[0]) or _NO_CLASS.fullmatch(head):
            raise InputError(
                f"{name}, line {line}: starts with {head[:40]!r}; give each line one label, then index:value"
            )
    labels = as_labels(heads, name) if heads[0] else None
    if labels is not None and labels.dtype.kind == "f":
        _require_finite(labels, lines.__getitem__, name)
    if is_kernel:
        return Samples(x[:, 1:], labels, {"first_index": 1}, x[:, :1].toarray()[:, 0])
    first = int(x.indices.min(initial=1) > 0) if known is None else known.get("first_index", 1)
    return Samples(from_index(x, first), labels, {"first_index": first})


def _is_libsvm(start: list[str], known: Mapping[str, Any]) -> bool:
    """Most lines must be a label and pairs, for a table's times of day look like pairs too."""
    lines = [text for _, line in numbered_lines(start) if (text := line.partition("#")[0].strip())]
    with_features = list(islice((line for line in lines if not _LABEL_ALONE.fullmatch(line)), _LINES_JUDGED))
    if not with_features:  # samples whose features are all 0
        return "first_index" in known and bool(lines)
    return 2 * sum(bool(_LABEL_AND_PAIRS.fullmatch(line)) for line in with_features) >= len(with_features)


def read_samples(
    path: FilePath, options: Mapping[str, Any], known: Mapping[str, Any] | None, is_kernel: bool
) -> Samples:
    """`known` is what a model knows of its training file."""
    name, blocks = display_name(path), whole_lines(read_text(path, options.get("encoding", "utf-8")))
    start = list(islice(blocks, 2))
    if _is_libsvm(start, known or {}):
        return _read_libsvm(chain(start, blocks), name, known, is_kernel)
    x, labels, source = read_table(numbered_lines(chain(start, blocks)), name, options.get("label_column"), known or {})
    return Samples(x, None if labels is None else as_labels(labels, name), source)


def read(path: FilePath, model: Any = None, **options: Unpack[ReadOptions]) -> Samples:
    """A LIBSVM or CSV file. With a `model`, the file is matched to the one it learnt from, and needs no labels."""
    given = checked_against(READING, options)
    if model is None:
        return read_samples(path, given, None, False)
    features = model.features or model._vectors.shape[1]
    known = model._source | {"features": features, "classes": set(map(str, model.classes.tolist()))}
    return read_samples(path, given, known, model._kernel.name == "precomputed")
