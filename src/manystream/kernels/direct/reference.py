"""Hashed maximum-entropy features, in NumPy."""

from collections.abc import Iterator

import numpy as np

from manystream.kernels import Floats
from manystream.kernels.direct import STRETCH, Runs


def _each_run(weights: Floats, runs: Runs) -> Iterator[tuple[int, int, int]]:
    """Yield the token, start and length of every run."""
    for token, starts in enumerate(runs.starts.reshape(-1, runs.orders)):
        length = runs.sizes[token]
        for start in starts:
            if start < 0:
                break
            length = min(length, len(weights) - start)
            yield token, start, length


def add(weights: Floats, runs: Runs, out: Floats, accumulate: bool) -> None:
    if not accumulate:
        for token, size in enumerate(runs.sizes):
            out[token, :size] = 0
    for token, start, length in _each_run(weights, runs):
        out[token, :length] += weights[start : start + length]


def update(weights: Floats, squares: Floats, runs: Runs, gradient: Floats, rate: Floats) -> None:
    for token, start, _ in _each_run(weights, runs):
        squares[start // STRETCH] += np.sum(gradient[token, : runs.sizes[token]] ** 2)
    for token, start, length in _each_run(weights, runs):
        weights[start : start + length] -= rate[0] * gradient[token, :length] / np.sqrt(squares[start // STRETCH])
