"""The product of sparse rows and a table of weights: scores from attributes, and the gradient back again."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from manystream.kernels import Array, Doubles, Floats, Int64s, Ints

NEVER = -1e30  # the score of a label that cannot occur; it is finite, so that differences of scores are never NaN


class Rows(NamedTuple):
    """A sparse matrix in compressed rows. Row r holds the attributes ids[starts[r] : starts[r + 1]].

    An entry is one position in `ids`. If `values` is None, every entry has the value 1.
    """

    starts: Int64s
    ids: Ints
    values: Floats = None

    @property
    def height(self) -> int:
        """The number of rows."""
        return len(self.starts) - 1

    def _select(self, starts: np.ndarray, entries: slice | np.ndarray) -> "Rows":
        values = None if self.values is None else self.values[entries]
        return Rows(starts, self.ids[entries], values)

    def between(self, first: int, last: int) -> "Rows":
        """Return the rows from `first` up to `last`. Their ids and values are views."""
        entries = slice(self.starts[first], self.starts[last])
        return self._select(self.starts[first : last + 1] - entries.start, entries)

    def take(self, rows: np.ndarray) -> "Rows":
        """Return a copy of the rows at these indices."""
        lengths = self.starts[rows + 1] - self.starts[rows]
        return self._select(starts_of(lengths), runs(self.starts[rows], lengths))

    def without_negatives(self) -> "Rows":
        """Return the rows without the entries whose id is negative."""
        dropped = np.flatnonzero(self.ids < 0)
        if not len(dropped):
            return self
        return self._select(self.starts - np.searchsorted(dropped, self.starts), self.ids >= 0)

    def renumbered(self, new_ids: np.ndarray) -> "Rows":
        """Return the rows with each id replaced by new_ids[id]. An entry whose new id is negative is dropped."""
        return self._replace(ids=new_ids.astype(np.int32).take(self.ids)).without_negatives()

    def _values_or_ones(self) -> np.ndarray:
        return np.ones(len(self.ids), np.float32) if self.values is None else self.values

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        """Return the rows of all the parts, one part after another."""
        if len(parts) == 1:
            return parts[0]
        values = None
        if any(part.values is not None for part in parts):
            values = np.concatenate([part._values_or_ones() for part in parts])
        starts = starts_of(np.concatenate([np.diff(part.starts) for part in parts]))
        return Rows(starts, np.concatenate([part.ids for part in parts]), values)


class Table(NamedTuple):
    """The positions of the attributes' weights in one flat vector.

    Each of the first `full` attributes has `depth` full rows, with a weight for every label. The other attributes have
    weights for only some labels, and each such weight is a "pair". The pairs follow the full rows. Attribute `full + k`
    has the pairs from pair_starts[k] up to pair_starts[k + 1], and `pair_labels` gives the label of each.
    """

    labels: int  # how many there are
    depth: int  # 1 for states, and `labels` for transitions; a table with pairs has depth 1
    full: int
    pair_starts: Int64s
    pair_labels: Ints

    @property
    def attributes(self) -> int:
        """The number of attributes."""
        return self.full + len(self.pair_starts) - 1

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.full * self.depth * self.labels + len(self.pair_labels)

    @classmethod
    def dense(cls, labels: int, depth: int, attributes: int) -> "Table":
        """Return a table in which every attribute has full rows."""
        return cls(labels, depth, attributes, np.zeros(1, np.int64), np.zeros(0, np.int32))


class Postings(NamedTuple):
    """The transpose of some `Rows`: attributes[k] occurs in the rows rows[starts[k] : starts[k + 1]]."""

    attributes: Ints
    starts: Ints
    rows: Ints
    values: Floats  # one for each of `rows`, or None for ones


class Pairs(NamedTuple):
    """Each attribute and label that occur together, sorted by attribute and then by label."""

    attributes: Ints
    labels: Ints
    counts: Ints
    sums: Doubles  # Σ weight · value
    squares: Doubles  # Σ weight · value²


def starts_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return where each run of these lengths starts when they lie end to end, and then the total, as int64."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def runs(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of range(first, first + length) for each first and length."""
    starts = starts_of(lengths)
    return np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])


class SparseKernels(Protocol):
    """The functions that `device.sparse` has on every device.

    Both products may read `LANES` floats past the table's last weight.
    """

    def gather(self, rows: Rows, table: Table, weights: Array, out: Array) -> None:
        """Set out[r, d, y] to Σ value · weight(attribute, d, y) over the entries of row r.

        `out` has the shape [rows, depth, padded labels], and its padding is filled with `NEVER`.
        """

    def indexer(self, table: Table) -> Callable[[Rows], Rows | Postings]:
        """Return a function that turns rows in main memory into the `index` that this device's `scatter` takes."""

    def scatter(self, index: Rows | Postings, table: Table, residuals: Array, gradient: Array) -> None:
        """Add the transpose of `gather` to `gradient`: each entry adds value · residuals[r, d, y] to its weights."""
