"""Read samples from a file in LIBSVM's format, or from a table."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Unpack

import numpy as np

from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, display_name, numbered_lines, read_text, whole_lines
from manystream.runtime.options import validate_options
from manystream.runtime.tables import is_number, parse_number
from manystream.svm.features import Matrix
from manystream.svm.model import Model
from manystream.svm.options import READING, ReadOptions
from manystream.svm.parameters import FileLayout, Parameters
from manystream.svm.sparse_text import SparseLines, counting_from, parse_sparse_lines, require_finite
from manystream.svm.tables import read_table

_LABEL_ALONE = re.compile(r"[^\s:,;|]+")
_LABEL_AND_PAIRS = re.compile(r"([^\s:;]+\s+)?((\d+|qid):[^\s,;]*+\s*+)+")
_NOT_A_CLASS = re.compile(r"[-+]?(nan|inf|\d+(,\d+)+)", re.IGNORECASE)  # the last is a list of labels
_LINES_INSPECTED = 20  # to tell the two formats apart


@dataclass(frozen=True)
class Samples:
    """The contents of a data file. `X` is an array or a sparse matrix, and `labels` is None if the file has none."""

    X: Matrix
    labels: np.ndarray | None
    _layout: FileLayout = field(repr=False)
    _serials: np.ndarray | None = field(default=None, repr=False)  # a precomputed kernel's values at index 0


def as_labels(texts: list[str], name: str = "the labels") -> np.ndarray:
    """Return the labels as numbers if all of them are, so that +1, 1 and 1.0 are one class, and otherwise as text."""
    distinct = sorted(set(texts))
    if not all(map(is_number, distinct)):
        return np.array([unicodedata.normalize("NFC", text) for text in texts])
    numbers = {text: parse_number(text, name) for text in distinct}
    values = np.array([numbers[text] for text in texts])
    are_exact_integers = (np.abs(values) < 2**53).all() and not (values % 1).any()
    return values.astype(int) if are_exact_integers else values


def _libsvm_labels(lines: SparseLines, name: str) -> np.ndarray | None:
    """Return the lines' labels. Either all lines have one, or none has."""
    has_labels = bool(lines.prefixes[0])
    for prefix, line in zip(lines.prefixes, lines.line_numbers, strict=True):
        if len(prefix.split()) > 1 or bool(prefix) != has_labels or _NOT_A_CLASS.fullmatch(prefix):
            raise InputError(
                f"{name}, line {line}: starts with {prefix[:40]!r}; give each line one label, then index:value"
            )
    if not has_labels:
        return None
    labels = as_labels(lines.prefixes, name)
    if labels.dtype.kind == "f":
        require_finite(labels, lines.line_numbers.item, name)
    return labels


def _read_libsvm(blocks: Iterable[str], name: str, model: Parameters | None, is_precomputed: bool) -> Samples:
    lines = parse_sparse_lines(blocks, name)
    if not lines.prefixes:
        raise InputError(f"{name}: holds no samples; give a LIBSVM or CSV file with a line for each")
    labels = _libsvm_labels(lines, name)
    x = lines.x
    if is_precomputed:
        serials = x[:, :1].toarray()[:, 0]
        return Samples(x[:, 1:], labels, {"first_index": 1}, serials)
    lowest_index = int(x.indices.min(initial=1))  # 0 or 1
    first_index = lowest_index if model is None else model.layout.get("first_index", 1)
    return Samples(counting_from(x, first_index), labels, {"first_index": first_index})


def _looks_like_libsvm(first_blocks: list[str], model: Parameters | None) -> bool:
    """Return whether most lines are a label and pairs. One is not enough, as a time of day looks like a pair too."""
    without_comments = (line.partition("#")[0].strip() for _, line in numbered_lines(first_blocks))
    lines = [line for line in without_comments if line]
    with_features = list(islice((line for line in lines if not _LABEL_ALONE.fullmatch(line)), _LINES_INSPECTED))
    if not with_features:  # these may be samples whose features are all 0
        return bool(lines) and model is not None and "first_index" in model.layout
    matching = [line for line in with_features if _LABEL_AND_PAIRS.fullmatch(line)]
    return 2 * len(matching) >= len(with_features)


def read_samples(path: FilePath, options: Mapping[str, Any], model: Parameters | None, is_precomputed: bool) -> Samples:
    """Read a file to train on, or with a `model`, a file to predict. `options` are checked `ReadOptions`."""
    name = display_name(path)
    remaining_blocks = whole_lines(read_text(path, options.get("encoding", "utf-8")))
    first_blocks = list(islice(remaining_blocks, 2))
    blocks = chain(first_blocks, remaining_blocks)
    if _looks_like_libsvm(first_blocks, model):
        return _read_libsvm(blocks, name, model, is_precomputed)
    x, labels, layout = read_table(numbered_lines(blocks), name, options.get("label_column"), model)
    return Samples(x, None if labels is None else as_labels(labels, name), layout)


def read(path: FilePath, model: Model | None = None, **options: Unpack[ReadOptions]) -> Samples:
    """Read a LIBSVM or CSV file.

    With a `model`, the file's columns are matched to those that the model was trained on, and it needs no labels.
    """
    checked_options = validate_options(READING, options)
    if model is None:
        return read_samples(path, checked_options, None, is_precomputed=False)
    parameters = model._parameters
    return read_samples(path, checked_options, parameters, is_precomputed=parameters.kernel.name == "precomputed")
