"""The kernel matrix in plain NumPy, a row at a time and always in float64."""

from typing import Any

import numpy as np

from manystream.kernels import Array
from manystream.kernels.gram import POLYNOMIAL, RBF, SIGMOID, Function, Points, Sums, float_points


def prepare(dense: np.ndarray, sparse: Any, precision: str) -> Points:
    return float_points(dense, sparse, float)


def _sparse_features(points: Points, point: int) -> dict[int, float]:
    entries = slice(points.starts[point], points.starts[point + 1])
    return dict(zip(points.ids[entries].tolist(), points.values[entries].tolist(), strict=True))


def _sparse_dot(left: dict[int, float], right: dict[int, float]) -> float:
    return sum(left.get(feature, 0) * value for feature, value in right.items())


def fill(
    left: Points, rows: Array, right: Points, columns: Array, function: Function, out: Array, slots: Array
) -> None:
    for index, (batch, row) in enumerate(np.ndindex(rows.shape)):
        point = rows[batch, row]
        others = columns[batch]
        features = _sparse_features(left, point)
        dots = right.dense[others] @ left.dense[point]
        dots += [_sparse_dot(features, _sparse_features(right, other)) for other in others]
        if function.kind == RBF:
            values = np.exp(function.gamma * np.minimum(0, 2 * dots - left.norms[point] - right.norms[others]))
        elif function.kind == POLYNOMIAL:
            values = (function.gamma * dots + function.coef0) ** function.degree
        elif function.kind == SIGMOID:
            values = np.tanh(function.gamma * dots + function.coef0)
        else:
            values = dots
        out[index if slots is None else slots[index]] = values


def add_rows(rows: Array, sums: Sums, target: Array) -> None:
    for offset, first, last in zip(sums.offsets, sums.starts, sums.starts[1:], strict=False):
        target[offset : offset + rows.shape[1]] += sums.weights[first:last] @ rows[sums.slots[first:last]]
