"""A model's contents, and its file."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, get_args

import numpy as np

from manystream.crf.data.files import CONLLU_COLUMNS
from manystream.crf.options import MAX_LABELS, Task
from manystream.crf.task_templates import PLACES, for_cutting
from manystream.crf.templates import Templates
from manystream.kernels.native.memory import zeros
from manystream.kernels.sparse import Table, starts_of
from manystream.kernels.strings.lexicon import Lexicon, as_bytes
from manystream.optim.base import vector_length
from manystream.runtime.devices import host_memory
from manystream.runtime.errors import DeviceError
from manystream.runtime.modelfile import ModelFile

MODEL = "crf"
CHECKPOINT = "crf-checkpoint"
VERSIONS = {MODEL: 2, CHECKPOINT: 2}
_VERSION_WITHOUT_TASK = 1
_SEGMENTER_PREFIX = "segmenter/"
_LARGEST_WEIGHT = 1e12
_MAX_LABELS_PER_ENTRY = 6  # a full row that is at least this dense takes little more memory than its pairs


class Entries(NamedTuple):
    """Weights of states, sorted by attribute and then by label."""

    attributes: np.ndarray
    labels: np.ndarray
    values: np.ndarray


def build_table(
    label_count: int, attributes: np.ndarray, labels: np.ndarray, is_full: np.ndarray, preferred_order: np.ndarray
) -> tuple[Table, np.ndarray]:
    """Return a table with a weight for each of these attributes and labels, and the attributes in the table's order.

    The attributes that `is_full` marks get full rows and come first. Within both groups they follow `preferred_order`.
    An attribute with no full row and no pair is left out.
    """
    is_pair = ~is_full[attributes]
    pair_counts = np.bincount(attributes[is_pair], minlength=len(is_full))
    with_rows = preferred_order[is_full[preferred_order]]
    with_pairs = preferred_order[pair_counts[preferred_order] > 0]
    keys = np.sort(ranks(with_pairs, len(is_full))[attributes[is_pair]] * label_count + labels[is_pair])
    pair_labels = (keys % label_count).astype(np.int32)
    table = Table(label_count, 1, len(with_rows), starts_of(pair_counts[with_pairs]), pair_labels)
    return table, np.append(with_rows, with_pairs)


def ranks(order: np.ndarray, size: int) -> np.ndarray:
    """Return the index in `order` of each number below `size`, or −1 for one that is not there."""
    indices = np.full(size, -1, np.int64)
    indices[order] = np.arange(len(order))
    return indices


def pair_attributes(table: Table) -> np.ndarray:
    """Return the attribute of each of the table's pairs."""
    return np.repeat(np.arange(table.full, table.attributes), np.diff(table.pair_starts))


def _pair_keys(table: Table) -> np.ndarray:
    """Return attribute · labels + label for each of the table's pairs. These numbers rise."""
    return pair_attributes(table) * table.labels + table.pair_labels


def weight_indices(table: Table, attributes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the index of the weight for each attribute and label. The table must have them all."""
    indices = attributes.astype(np.int64) * table.labels + labels
    is_pair = attributes >= table.full
    indices[is_pair] = table.full * table.labels + np.searchsorted(_pair_keys(table), indices[is_pair])
    return indices


def check_size(labels: int, edges: int) -> None:
    """Refuse a model before it is allocated: a small file can ask for more matrices than any memory holds."""
    if not 0 < labels <= MAX_LABELS:
        raise ValueError(f"{labels:,} labels, where the limit is {MAX_LABELS:,}")
    needed_bytes = 4 * edges * labels**2
    if needed_bytes > host_memory():
        raise DeviceError(
            f"{edges:,} matrices of transitions between {labels:,} labels need {needed_bytes / 1e9:.1f} GB, which is "
            "too much; use fewer labels, or fewer B templates that read the input"
        )


def _check_offsets(offsets: np.ndarray, values: np.ndarray, value_kind: str) -> None:
    """Check that `offsets` cuts `values` into runs. `value_kind` is the letter of the values' `dtype.kind`."""
    if offsets.ndim != 1 or values.ndim != 1 or offsets.dtype.kind != "i" or values.dtype.kind != value_kind:
        raise ValueError("an array has the wrong shape or type")
    if offsets[0] != 0 or offsets[-1] != len(values) or (offsets[1:] < offsets[:-1]).any():
        raise ValueError("its offsets are out of order")


def _read_lexicon(file: ModelFile, name: str) -> Lexicon:
    letters = file.arrays[f"{name}.letters"]
    bounds = file.arrays[f"{name}.bounds"]
    _check_offsets(bounds, letters, "u")
    return Lexicon(letters, bounds)


def _read_table(file: ModelFile, labels: int, attributes: int) -> Table:
    _check_offsets(file.arrays["pair_starts"], file.arrays["pair_labels"], "i")
    pair_starts = file.arrays["pair_starts"].astype(np.int64)
    pair_labels = file.arrays["pair_labels"].astype(np.int32)
    table = Table(labels, 1, attributes - (len(pair_starts) - 1), pair_starts, pair_labels)
    if table.full < 0:
        raise ValueError("its sizes disagree")
    if ((pair_labels < 0) | (pair_labels >= labels)).any():
        raise ValueError("a label is out of range")
    if (np.diff(_pair_keys(table)) <= 0).any():
        raise ValueError("its pairs are out of order")
    return table


@dataclass
class Parameters:
    """Everything that a model consists of."""

    labels: list[str]
    templates: Templates | None  # None if tokens come as attributes
    attributes: Lexicon  # of states
    edges: Lexicon  # the attributes of transitions
    table: Table
    weights: np.ndarray  # those of `table`, then a matrix of transitions for each edge, and then padding of zeros
    label_column: str = "upos"  # in CoNLL-U
    summary: dict[str, Any] = field(default_factory=dict)  # of the training
    task: str | None = None  # what the model finds in raw text, if it takes raw text
    segmenter: "Parameters | None" = None  # with the task "tags", the model that cuts the text into words first

    @classmethod
    def blank(
        cls, labels: list[str], templates: Templates | None, attributes: Lexicon, edges: Lexicon, table: Table
    ) -> "Parameters":
        """Return a model whose weights are all zero."""
        check_size(len(labels), len(edges))
        weights = zeros(vector_length(table.size + len(edges) * len(labels) ** 2))
        return cls(labels, templates, attributes, edges, table, weights)

    @classmethod
    def from_entries(
        cls, labels: list[str], templates: Templates | None, attributes: Lexicon, entries: Entries, edges: Lexicon,
        transitions: np.ndarray,
    ) -> "Parameters":  # fmt: skip
        """Return a model with these weights of states, and these `transitions` as [edge, previous label, label]."""
        is_full = _MAX_LABELS_PER_ENTRY * np.bincount(entries.attributes, minlength=len(attributes)) >= len(labels)
        table, order = build_table(len(labels), entries.attributes, entries.labels, is_full, np.arange(len(is_full)))
        parameters = cls.blank(labels, templates, attributes.take(order), edges, table)
        new_ids = ranks(order, len(attributes))
        parameters.weights[weight_indices(table, new_ids[entries.attributes], entries.labels)] = entries.values
        parameters.transitions[:] = transitions
        return parameters

    @property
    def edge_table(self) -> Table:
        """The layout of the transition weights, which start at `table.size`."""
        return Table.dense(len(self.labels), len(self.labels), len(self.edges))

    @property
    def size(self) -> int:
        """The number of weights, without the padding."""
        return self.table.size + self.edge_table.size

    @property
    def rows(self) -> np.ndarray:
        """A view of the full rows of weights, as [attribute, label]."""
        return self.weights[: self.table.full * len(self.labels)].reshape(-1, len(self.labels))

    @property
    def transitions(self) -> np.ndarray:
        """A view of the transition weights, as [edge, previous label, label]."""
        return self.weights[self.table.size : self.size].reshape(-1, len(self.labels), len(self.labels))

    def entries(self, indices: np.ndarray | None = None) -> Entries:
        """Return the weights of states at these sorted indices, or by default all those that are not zero."""
        if indices is None:
            indices = np.flatnonzero(self.weights[: self.table.size])
        attributes, labels = np.divmod(indices, len(self.labels))
        first_pair = np.searchsorted(indices, self.rows.size)
        pairs = indices[first_pair:] - self.rows.size
        attributes[first_pair:] = pair_attributes(self.table)[pairs]
        labels[first_pair:] = self.table.pair_labels[pairs]
        return Entries(attributes, labels, self.weights[indices])

    def compacted(self) -> "Parameters":
        """Return the same model, without its zeros if they are at least half of the weights."""
        if 2 * np.count_nonzero(self.weights) > self.size:
            return self
        used_edges = np.flatnonzero(self.transitions.any(axis=(1, 2)))
        edges = self.edges.take(used_edges)
        transitions = self.transitions[used_edges]
        compact = self.from_entries(self.labels, self.templates, self.attributes, self.entries(), edges, transitions)
        return replace(self, attributes=compact.attributes, edges=edges, table=compact.table, weights=compact.weights)

    def as_file(self, kind: str = MODEL) -> ModelFile:
        """Return the contents of a model file, or of the model's part of a checkpoint."""
        templates = {"lines": self.templates.lines, "dialect": self.templates.dialect} if self.templates else None
        header = {
            "labels": self.labels,
            "templates": templates,
            "label_column": self.label_column,
            "summary": self.summary,
        }
        arrays = {
            "weights": self.weights[: self.size],
            "pair_starts": self.table.pair_starts,
            "pair_labels": self.table.pair_labels,
            "attributes.letters": self.attributes.letters,
            "attributes.bounds": self.attributes.bounds,
            "edges.letters": self.edges.letters,
            "edges.bounds": self.edges.bounds,
        }
        if self.task is None:
            return ModelFile(kind, _VERSION_WITHOUT_TASK, header, arrays)
        header["task"] = self.task
        if self.segmenter:
            inner = self.segmenter.as_file()
            header["segmenter"] = inner.header
            arrays |= {_SEGMENTER_PREFIX + name: array for name, array in inner.arrays.items()}
        return ModelFile(kind, VERSIONS[kind], header, arrays)

    @classmethod
    def from_file(cls, file: ModelFile) -> "Parameters":
        """Return the model in a file. Raise ValueError if its arrays do not fit together."""
        header = file.header
        labels = list(header["labels"])
        attributes = _read_lexicon(file, "attributes")
        edges = _read_lexicon(file, "edges")
        table = _read_table(file, len(labels), len(attributes))
        weights = file.arrays["weights"]
        if weights.shape != (table.size + len(edges) * len(labels) ** 2,):
            raise ValueError("its sizes disagree")
        if header["label_column"] not in CONLLU_COLUMNS:
            raise ValueError("its label column is unknown")
        templates = None
        if header["templates"] is not None:
            lines = enumerate(header["templates"]["lines"], 1)
            templates = Templates.parse(lines, "the model's templates", header["templates"]["dialect"])
        parameters = cls.blank(labels, templates, attributes, edges, table)
        parameters.weights[: parameters.size] = weights
        parameters.task = header.get("task")
        if parameters.task == "tags":
            names = [name for name in file.arrays if name.startswith(_SEGMENTER_PREFIX)]
            arrays = {name.removeprefix(_SEGMENTER_PREFIX): file.arrays[name] for name in names}
            parameters.segmenter = cls.from_file(ModelFile(MODEL, file.version, header["segmenter"], arrays))
        return replace(parameters, label_column=header["label_column"], summary=dict(header["summary"]))

    def check(self) -> None:
        """Raise ValueError for contents that no training gives."""
        if len(set(self.labels)) < len(self.labels) or b"\0" in as_bytes("".join(self.labels)):
            raise ValueError("its labels are damaged")
        if not (self.attributes.letters.all() and self.edges.letters.all()):
            raise ValueError("an attribute holds a NUL")
        if not -_LARGEST_WEIGHT < self.weights.min() <= self.weights.max() < _LARGEST_WEIGHT:
            raise ValueError("a weight is not a number, or is huge")
        if self.task is not None and not self._suits_task():
            raise ValueError("its labels or templates are not those of its task")
        if self.segmenter:
            self.segmenter.check()

    def _suits_task(self) -> bool:
        if self.task not in get_args(Task) or self.templates is None:
            return False
        if self.task == "words":
            return set(self.labels) <= set(PLACES) and self.templates.lines == for_cutting().lines
        return self.task != "tags" or (self.segmenter is not None and self.segmenter.task == "words")
