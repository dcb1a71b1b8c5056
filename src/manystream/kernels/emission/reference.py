"""The emission kernels in plain NumPy."""

import numpy as np

from manystream.kernels import Array
from manystream.kernels.emission import DIAGONAL, LINEAR, Densities
from manystream.kernels.sparse import NEVER


def score(x: Array, densities: Densities, out: Array) -> None:
    structure, constants, factors, shifts = densities
    if structure == LINEAR:
        out[...] = np.maximum(NEVER, constants + x @ factors)
        return
    features = x.shape[1]
    entries = np.diag_indices(features) if structure == DIAGONAL else np.tril_indices(features)
    matrices = np.zeros((features, features, len(constants)))
    matrices[entries] = factors
    whitened = np.einsum("ijc,tj->tic", matrices, x) - shifts
    out[...] = np.maximum(NEVER, constants - np.square(whitened).sum(axis=1))


def mix(components: Array, out: Array) -> None:
    steps, width = out.shape
    by_component = components.reshape(steps, -1, width)
    out[...] = np.logaddexp.reduce(by_component, axis=1)
    by_component[...] = np.exp(by_component - out[:, None])


def spread(posteriors: Array, shares: Array) -> None:
    components_per_state = shares.shape[1] // posteriors.shape[1]
    shares *= np.tile(posteriors, components_per_state)


def moments(x: Array, weights: Array, centres: Array, out: Array) -> None:
    d = x[:, :, None] - centres
    i, j = np.tril_indices(x.shape[1], -1)
    terms = np.concatenate([np.ones_like(d[:, :1]), d, d**2, d[:, i] * d[:, j]], axis=1)
    out += np.einsum("tc,tfc->fc", weights, terms[:, : len(out)])


def look_up(symbols: Array, table: Array, out: Array) -> None:
    out[...] = table[symbols]


def tally(symbols: Array, weights: Array, table: Array) -> None:
    np.add.at(table, symbols, weights)
