"""A model's contents, and its file."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from manystream.crf.data.files import CONLLU_COLUMNS
from manystream.crf.options import MAX_LABELS
from manystream.crf.templates import Templates
from manystream.kernels.native.memory import zeros
from manystream.kernels.sparse import Table, starts_of
from manystream.kernels.strings.lexicon import Lexicon, as_bytes
from manystream.optim.base import vector_length
from manystream.runtime.devices import host_memory
from manystream.runtime.errors import DeviceError
from manystream.runtime.modelfile import ModelFile

MODEL, CHECKPOINT = "crf", "crf-checkpoint"
VERSIONS = {MODEL: 1, CHECKPOINT: 1}
_LARGEST_WEIGHT = 1e12


class Entries(NamedTuple):
    """Weights of states, sorted by attribute and then by label."""

    attributes: np.ndarray
    labels: np.ndarray
    values: np.ndarray


def arrange(
    labels: int, attributes: np.ndarray, pair_labels: np.ndarray, is_full: np.ndarray, preferred: np.ndarray
) -> tuple[Table, np.ndarray]:
    """A table for these pairs, and its attributes, as near the `preferred` order as can be.

    Those with no pair and no full row are left out.
    """
    single = ~is_full[attributes]
    counts = np.bincount(attributes[single], minlength=len(is_full))
    rows, others = preferred[is_full[preferred]], preferred[counts[preferred] > 0]
    keys = np.sort(ranks(others, len(is_full))[attributes[single]] * labels + pair_labels[single])
    return Table(labels, 1, len(rows), starts_of(counts[others]), (keys % labels).astype(np.int32)), np.append(
        rows, others
    )


def ranks(order: np.ndarray, size: int) -> np.ndarray:
    """Where each of range(size) stands in `order`, or −1."""
    places = np.full(size, -1, np.int64)
    places[order] = np.arange(len(order))
    return places


def pair_owners(table: Table) -> np.ndarray:
    return np.repeat(np.arange(table.full, table.attributes), np.diff(table.pair_starts))


def places_in(table: Table, attributes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Of pairs that the table holds."""
    places = attributes.astype(np.int64) * table.labels + labels
    single, keys = attributes >= table.full, pair_owners(table) * table.labels + table.pair_labels
    places[single] = table.full * table.labels + np.searchsorted(keys, places[single])
    return places


def check_size(labels: int, edges: int) -> None:
    """Refuse before allocating, since a small file can ask for matrices of transitions that no memory holds."""
    if not 0 < labels <= MAX_LABELS:
        raise ValueError(f"{labels:,} labels, where the limit is {MAX_LABELS:,}")
    if (needed := 4 * edges * labels**2) > host_memory():
        raise DeviceError(
            f"{edges:,} matrices of transitions between {labels:,} labels need {needed / 1e9:.1f} GB, which is too "
            "much; use fewer labels, or fewer B templates that read the input"
        )


def _check_offsets(offsets: np.ndarray, values: np.ndarray, value_kinds: str) -> None:
    if (offsets.ndim, values.ndim, offsets.dtype.kind) != (1, 1, "i") or values.dtype.kind not in value_kinds:
        raise ValueError("an array has the wrong shape or type")
    if offsets[0] != 0 or offsets[-1] != len(values) or (offsets[1:] < offsets[:-1]).any():
        raise ValueError("its offsets are out of order")


@dataclass
class Parameters:
    """`weights` holds those of `table`, then a matrix of transitions for each of `edges`, and then zeros."""

    labels: list[str]
    templates: Templates | None  # None if tokens come as attributes
    attributes: Lexicon
    edges: Lexicon  # the attributes of transitions
    table: Table
    weights: np.ndarray
    label_column: str = "upos"  # in CoNLL-U
    summary: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def blank(
        cls, labels: list[str], templates: Templates | None, attributes: Lexicon, edges: Lexicon, table: Table
    ) -> "Parameters":
        check_size(len(labels), len(edges))
        return cls(
            labels,
            templates,
            attributes,
            edges,
            table,
            zeros(vector_length(table.size + len(edges) * len(labels) ** 2)),
        )

    @classmethod
    def from_entries(
        cls, labels: list[str], templates: Templates | None, attributes: Lexicon, entries: Entries, edges: Lexicon,
        transitions: np.ndarray,
    ) -> "Parameters":  # fmt: skip
        """An attribute gets a full row where that takes little more room than its pairs."""
        counts = np.bincount(entries.attributes, minlength=len(attributes))
        table, order = arrange(len(labels), *entries[:2], 6 * counts >= len(labels), np.arange(len(counts)))
        made = cls.blank(labels, templates, attributes.take(order), edges, table)
        made.weights[places_in(table, ranks(order, len(attributes))[entries.attributes], entries.labels)] = (
            entries.values
        )
        made.transitions[:] = transitions
        return made

    @property
    def edge_table(self) -> Table:
        return Table.dense(len(self.labels), len(self.labels), len(self.edges))

    @property
    def size(self) -> int:
        return self.table.size + self.edge_table.size

    @property
    def rows(self) -> np.ndarray:
        return self.weights[: self.table.full * len(self.labels)].reshape(-1, len(self.labels))

    @property
    def transitions(self) -> np.ndarray:
        return self.weights[self.table.size : self.size].reshape(-1, len(self.labels), len(self.labels))

    def entries(self, places: np.ndarray | None = None) -> Entries:
        """Those at these sorted places, or else all that are not zero."""
        places = np.flatnonzero(self.weights[: self.table.size]) if places is None else places
        attributes, labels = np.divmod(places, len(self.labels))
        pairs = places[np.searchsorted(places, self.rows.size) :] - self.rows.size
        attributes[len(places) - len(pairs) :] = pair_owners(self.table)[pairs]
        labels[len(places) - len(pairs) :] = self.table.pair_labels[pairs]
        return Entries(attributes, labels, self.weights[places])

    def compacted(self) -> "Parameters":
        """The same model, without its zeros if they are many."""
        if 2 * np.count_nonzero(self.weights) > self.size:
            return self
        used = np.flatnonzero(self.transitions.any(axis=(1, 2)))
        made = self.from_entries(
            self.labels, self.templates, self.attributes, self.entries(), self.edges.take(used), self.transitions[used]
        )
        return replace(made, label_column=self.label_column, summary=self.summary)

    def as_file(self, kind: str = MODEL) -> ModelFile:
        templates = self.templates and {"lines": self.templates.lines, "dialect": self.templates.dialect}
        header = {"labels": self.labels, "templates": templates, "label_column": self.label_column}
        arrays = {
            "weights": self.weights[: self.size],
            "pair_starts": self.table.pair_starts,
            "pair_labels": self.table.pair_labels,
        }
        for name, lexicon in (("attributes", self.attributes), ("edges", self.edges)):
            arrays |= {f"{name}.letters": lexicon.letters, f"{name}.bounds": lexicon.bounds}
        return ModelFile(kind, VERSIONS[kind], header | {"summary": self.summary}, arrays)

    @classmethod
    def from_file(cls, file: ModelFile) -> "Parameters":
        header, arrays = file.header, file.arrays
        _check_offsets(arrays["pair_starts"], arrays["pair_labels"], "i")
        for name in ("attributes", "edges"):
            _check_offsets(arrays[f"{name}.bounds"], arrays[f"{name}.letters"], "u")
        attributes, edges = (
            Lexicon(arrays[f"{name}.letters"], arrays[f"{name}.bounds"]) for name in ("attributes", "edges")
        )
        labels, templates = list(header["labels"]), header["templates"]
        starts, pair_labels = arrays["pair_starts"].astype(np.int64), arrays["pair_labels"].astype(np.int32)
        table = Table(len(labels), 1, len(attributes) + 1 - len(starts), starts, pair_labels)
        if table.full < 0 or arrays["weights"].shape != (table.size + len(edges) * len(labels) ** 2,):
            raise ValueError("its sizes disagree")
        if ((pair_labels < 0) | (pair_labels >= len(labels))).any() or header["label_column"] not in CONLLU_COLUMNS:
            raise ValueError("a label is out of range")
        if (np.diff(pair_owners(table) * len(labels) + pair_labels) <= 0).any():
            raise ValueError("its pairs are out of order")
        if templates is not None:
            templates = Templates.parse(enumerate(templates["lines"], 1), "the model's templates", templates["dialect"])
        made = cls.blank(labels, templates, attributes, edges, table)
        made.weights[: made.size] = arrays["weights"]
        return replace(made, label_column=header["label_column"], summary=dict(header["summary"]))

    def check(self) -> None:
        """Raises ValueError for contents that no training gives."""
        if len(set(self.labels)) < len(self.labels) or b"\0" in as_bytes("".join(self.labels)):
            raise ValueError("its labels are damaged")
        if not (self.attributes.letters.all() and self.edges.letters.all()):
            raise ValueError("an attribute holds a NUL")
        if not -_LARGEST_WEIGHT < self.weights.min() <= self.weights.max() < _LARGEST_WEIGHT:
            raise ValueError("a weight is not a number, or is huge")
