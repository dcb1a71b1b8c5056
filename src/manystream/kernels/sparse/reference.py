"""Gather and scatter, one term at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from manystream.kernels import Array
from manystream.kernels.sparse import NEVER, Rows, Table


def _terms(rows: Rows, table: Table) -> Iterator[tuple[tuple[int, int, int], int, float]]:
    """Yield each term of the product: the index of a score, the index of a weight, and the value that joins them."""
    block_size = table.depth * table.labels
    for row in range(rows.height):
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            attribute = int(rows.ids[entry])
            value = 1.0 if rows.values is None else float(rows.values[entry])
            if attribute < table.full:
                for offset in range(block_size):
                    level, label = divmod(offset, table.labels)
                    yield (row, level, label), attribute * block_size + offset, value
            else:
                k = attribute - table.full
                for pair in range(table.pair_starts[k], table.pair_starts[k + 1]):
                    yield (row, 0, table.pair_labels[pair]), table.full * block_size + pair, value


def gather(rows: Rows, table: Table, weights: Array, out: Array) -> None:
    scores = np.zeros((rows.height, table.depth, out.shape[-1]))
    scores[..., table.labels :] = NEVER
    for score_index, weight_index, value in _terms(rows, table):
        scores[score_index] += value * weights[weight_index]
    out[...] = scores.reshape(out.shape)


def indexer(table: Table) -> Callable[[Rows], Rows]:
    return lambda rows: rows


def scatter(index: Rows, table: Table, residuals: Array, gradient: Array) -> None:
    residuals = residuals.reshape(index.height, table.depth, residuals.shape[-1])
    for score_index, weight_index, value in _terms(index, table):
        gradient[weight_index] += value * residuals[score_index]
