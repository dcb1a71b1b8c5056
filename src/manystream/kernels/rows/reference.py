"""Look-up and update of table rows, in NumPy."""

import numpy as np

from manystream.kernels import Floats, Ints
from manystream.kernels.rows import Table


def take(weights: Floats, ids: Ints, out: Floats) -> None:
    out[:] = weights[ids] * (ids >= 0)[:, None]


def put(weights: Floats, ids: Ints, values: Floats) -> None:
    weights[ids[ids >= 0]] = values[ids >= 0]


def take_bias(bias: Floats, ids: Ints, offsets: Floats, out: Floats) -> None:
    out[:] = bias[ids] * (ids >= 0) + offsets


def update(table: Table, ids: Ints, gradient: Floats, bias_gradient: Floats, rates: Floats, scale: Floats) -> None:
    for row in np.unique(ids[ids >= 0]):
        total = gradient[ids == row].sum(axis=0) * scale[0]
        table.squares[row] += total @ total
        table.weights[row] -= rates[0] * total / np.sqrt(table.squares[row])
        if table.bias is not None:
            total = bias_gradient[ids == row].sum()
            table.bias_squares[row] += total**2
            table.bias[row] -= rates[1] * total / np.sqrt(table.bias_squares[row])
