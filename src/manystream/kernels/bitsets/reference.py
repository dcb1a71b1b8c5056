"""Counting candidates in plain NumPy."""

import numpy as np

from manystream.kernels import Array
from manystream.kernels.bitsets import Bitmaps, Candidates


def count(bitmaps: Bitmaps, candidates: Candidates, counts: Array) -> None:
    rows = np.split(bitmaps.words.view(np.uint64), bitmaps.starts[1:])
    parents, offsets, _ = candidates
    for parent in range(len(offsets) - 1):
        for sibling, candidate in enumerate(range(offsets[parent], offsets[parent + 1]), parent + 1):
            if counts[candidate] >= 0:
                items = [*parents[parent], parents[sibling, -1]]
                shared = np.bitwise_and.reduce([rows[item] for item in items])
                counts[candidate] += np.bitwise_count(shared).sum()
