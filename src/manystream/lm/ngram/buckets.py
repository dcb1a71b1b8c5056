"""Rows of integers that are dealt into buckets on disk, and then read back one bucket at a time."""

import numpy as np

from manystream.runtime.spill import SpillFile


class BucketFile:
    """Holds blocks of int32 rows, each already in order of bucket, and remembers where each bucket's rows lie."""

    def __init__(self, columns: int, folder: str | None) -> None:
        self._columns = columns
        self._file = SpillFile(np.int32, folder)
        self._bounds: list[np.ndarray] = []

    def append(self, rows: np.ndarray, bounds: np.ndarray) -> None:
        """Add a block whose bucket b is the rows from bounds[b] up to bounds[b + 1]."""
        self._bounds.append(bounds + len(self._file) // self._columns)
        self._file.append(rows)

    def read(self, bucket: int) -> np.ndarray:
        """Return all the rows of one bucket."""
        spans = [bounds[bucket : bucket + 2].tolist() for bounds in self._bounds]
        rows = np.empty((sum(stop - start for start, stop in spans), self._columns), np.int32)
        filled = 0
        for start, stop in spans:
            self._file.read_into(start * self._columns, rows[filled : filled + stop - start])
            filled += stop - start
        return rows

    def close(self) -> None:
        self._file.close()
