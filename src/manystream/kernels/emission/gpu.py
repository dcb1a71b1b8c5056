"""The emission kernels as float64 matrix products.

A square must be expanded to become a matrix product. Expanding it about the first observation, and not about 0, avoids
the loss of digits when the data lies far from 0.
"""

import torch

from manystream.kernels import Array
from manystream.kernels.emission import DIAGONAL, LINEAR, Densities
from manystream.kernels.sparse import NEVER


def _score_diagonal(x: Array, densities: Densities, out: Array) -> None:
    """With y = x − x[0] and s = shifts − F x[0]:  −(F y − s)² = 2 F s y − F² y² − s²."""
    factors = densities.factors
    y = x - x[0]
    s = densities.shifts - factors * x[0, :, None]
    powers = torch.cat([y, y * y], 1)
    coefficients = torch.cat([2 * factors * s, -factors * factors])
    torch.addmm(densities.constants - (s * s).sum(0), powers, coefficients, out=out)


def _score_triangular(x: Array, densities: Densities, out: Array) -> None:
    out.copy_(densities.constants)
    row_lengths = list(range(1, x.shape[1] + 1))
    for i, factor_row in enumerate(densities.factors.split(row_lengths)):
        whitened = torch.addmm(densities.shifts[i], x[:, : i + 1], factor_row, beta=-1)
        out.addcmul_(whitened, whitened, value=-1)


def score(x: Array, densities: Densities, out: Array) -> None:
    if densities.structure == LINEAR:
        torch.addmm(densities.constants, x, densities.factors, out=out)
    elif densities.structure == DIAGONAL:
        _score_diagonal(x, densities, out)
    else:
        _score_triangular(x, densities, out)
    out.clamp_(min=NEVER)


def mix(components: Array, out: Array) -> None:
    steps, width = out.shape
    by_component = components.view(steps, -1, width)
    torch.logsumexp(by_component, 1, out=out)
    by_component.sub_(out[:, None]).exp_()


def spread(posteriors: Array, shares: Array) -> None:
    steps, width = posteriors.shape
    shares.view(steps, -1, width).mul_(posteriors[:, None])


def moments(x: Array, weights: Array, centres: Array, out: Array) -> None:
    features = x.shape[1]
    first_cross_row = 1 + 2 * features
    y = x - x[0]
    c = centres - x[0, :, None]  # so that d = y − c
    counts = weights.sum(0)
    sums_of_y = y.T @ weights
    sums_of_d = sums_of_y - counts * c
    out[0] += counts
    out[1 : 1 + features] += sums_of_d
    out[1 + features : first_cross_row] += (y * y).T @ weights - c * (sums_of_y + sums_of_d)
    if len(out) <= first_cross_row:
        return
    for i in range(1, features):
        products = (y[:, :i] * y[:, i, None]).T @ weights
        row = first_cross_row + i * (i - 1) // 2
        out[row : row + i] += products - c[i] * sums_of_y[:i] - c[:i] * sums_of_d[i]


def look_up(symbols: Array, table: Array, out: Array) -> None:
    torch.index_select(table, 0, symbols, out=out)


def tally(symbols: Array, weights: Array, table: Array) -> None:
    table.index_add_(0, symbols, weights)
