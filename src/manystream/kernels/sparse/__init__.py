"""Sparse rows times a table of weights: scores from attributes, and the gradient back again.

`gather(rows, table, weights, out)` sets out[r, d, y] = Σ value · weight(attribute, d, y) over row r's entries, and
fills the padding after the labels with `NEVER`. `scatter(indexer(table)(rows), table, residuals, gradient)` adds the
transpose. Both may read `LANES` floats past the table's end.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from manystream.kernels import Array

NEVER = -1e30


class Rows(NamedTuple):
    """Row r holds the attributes ids[starts[r] : starts[r + 1]]. With no `values`, each counts 1."""

    starts: Array  # int64
    ids: Array  # int32
    values: Array | None = None

    @property
    def height(self) -> int:
        return len(self.starts) - 1

    def between(self, first: int, last: int) -> "Rows":
        entries = slice(self.starts[first], self.starts[last])
        values = None if self.values is None else self.values[entries]
        return Rows(self.starts[first : last + 1] - entries.start, self.ids[entries], values)

    def take(self, rows: np.ndarray) -> "Rows":
        lengths = self.starts[rows + 1] - self.starts[rows]
        entries = runs(self.starts[rows], lengths)
        return Rows(starts_of(lengths), self.ids[entries], None if self.values is None else self.values[entries])

    def without_negatives(self) -> "Rows":
        if not len(dropped := np.flatnonzero(self.ids < 0)):
            return self
        kept, starts = self.ids >= 0, self.starts - np.searchsorted(dropped, self.starts)
        return Rows(starts, self.ids[kept], None if self.values is None else self.values[kept])

    def renumbered(self, new_ids: np.ndarray) -> "Rows":
        """An attribute whose new id is negative is dropped."""
        return self._replace(ids=new_ids.astype(np.int32).take(self.ids)).without_negatives()

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        values = None
        if any(part.values is not None for part in parts):
            values = np.concatenate([np.ones(len(p.ids), np.float32) if p.values is None else p.values for p in parts])
        starts = starts_of(np.concatenate([np.diff(part.starts) for part in parts]))
        return Rows(starts, np.concatenate([part.ids for part in parts]), values)


class Table(NamedTuple):
    """Where the weights are. Each of the first `full` attributes has `depth` rows of `labels`, one after another.

    After those come single weights. Attribute `full + k` has those from pair_starts[k] up to pair_starts[k + 1],
    which belong to the labels at the same places in `pair_labels`. A table with pairs has depth 1.
    """

    labels: int
    depth: int
    full: int
    pair_starts: Array  # int64
    pair_labels: Array  # int32

    @property
    def attributes(self) -> int:
        return self.full + len(self.pair_starts) - 1

    @property
    def size(self) -> int:
        return self.full * self.depth * self.labels + len(self.pair_labels)

    @classmethod
    def dense(cls, labels: int, depth: int, attributes: int) -> "Table":
        return cls(labels, depth, attributes, np.zeros(1, np.int64), np.zeros(0, np.int32))


class Pairs(NamedTuple):
    """Each attribute and label that occur together, sorted by attribute and then by label."""

    attributes: np.ndarray
    labels: np.ndarray
    counts: np.ndarray
    sums: np.ndarray  # Σ weight · value
    squares: np.ndarray  # Σ weight · value²


def starts_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def runs(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """range(first, first + length) for each pair, one after another."""
    starts = starts_of(lengths)
    return np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])


class SparseKernels(Protocol):
    """The functions that `device.sparse` has on every device."""

    def gather(self, rows: Rows, table: Table, weights: Array, out: Array) -> None: ...

    def indexer(self, table: Table) -> Callable[[Rows], Rows]: ...

    def scatter(self, rows: Rows, table: Table, residuals: Array, gradient: Array) -> None: ...
