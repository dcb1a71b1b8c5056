from collections.abc import Iterator

import numpy as np

from manystream.kernels import Array
from manystream.kernels.direct import STRETCH


def _runs(weights: Array, starts: Array, sizes: Array) -> Iterator[tuple[int, int, int]]:
    for token, row in enumerate(starts.reshape(len(sizes), -1)):
        length = sizes[token]
        for start in row:
            if start < 0:
                break
            length = min(length, len(weights) - start)
            yield token, start, length


def add(weights: Array, starts: Array, sizes: Array, out: Array, accumulate: bool) -> None:
    for token, size in enumerate(sizes):
        out[token, :size] = out[token, :size] if accumulate else 0
    for token, start, length in _runs(weights, starts, sizes):
        out[token, :length] += weights[start : start + length]


def update(weights: Array, squares: Array, starts: Array, sizes: Array, gradient: Array, rate: Array) -> None:
    for token, start, _ in _runs(weights, starts, sizes):
        squares[start // STRETCH] += np.sum(gradient[token, : sizes[token]] ** 2)
    for token, start, length in _runs(weights, starts, sizes):
        weights[start : start + length] -= rate[0] * gradient[token, :length] / np.sqrt(squares[start // STRETCH])
