"""`VectorsKernels` in plain NumPy."""

import numpy as np

from manystream.kernels import Array


def combine(out: Array, a: float, first: Array, b: float, second: Array, factors: Array = None) -> None:
    out[:] = a * first * (1 if factors is None else factors) + b * second


def dot(first: Array, second: Array, factors: Array, threads: int) -> float:
    return float(np.sum(first * second * (1 if factors is None else factors), dtype=float))


def precondition(factors: Array, squares: Array, gradient: Array, rate: float, damping: float) -> None:
    squares += rate * (gradient * gradient - squares)
    factors[:] = 1 / (np.sqrt(squares) + damping)
