"""Compare a device's HMM kernels with the reference kernels, for `manystream doctor`."""

from collections.abc import Iterator

import numpy as np

from manystream.hmm.emissions import Emission, Symbols, Vectors
from manystream.hmm.inference import Parameters, Sequences
from manystream.kernels.comparison import Comparison
from manystream.kernels.devices import Device, ReferenceDevice, open_device
from manystream.kernels.nested import map_arrays

_STATES = 5
_FEATURES = 3
_SYMBOLS = 20
_LENGTHS = np.array([1, 5, 6, 8])
_SPAN_STARTS = np.array([1, 9])
_SPAN_LENGTHS = np.array([5, 6])
_TOLERANCE = 1e-4


def _cases() -> Iterator[tuple[str, np.ndarray, Parameters]]:
    """Yield a name, observations and parameters for each kind of emission."""
    random = np.random.default_rng(0)
    chain = random.dirichlet(np.ones(_STATES), _STATES + 1)
    counts = random.poisson(2, (_LENGTHS.sum(), _FEATURES)).astype(float)
    means = random.uniform(1, 3, (_STATES, 2, _FEATURES))
    symbol_probabilities = random.dirichlet(np.ones(_SYMBOLS), _STATES)

    def with_chain(emission: Emission) -> Parameters:
        return Parameters.of(chain[0], chain[1:], emission)

    yield "symbols", counts[:, :1].astype(np.int32), with_chain(Symbols.of(symbol_probabilities))
    rates = means[:, 0]
    yield "counts", counts, with_chain(Vectors.linear(-rates.sum(axis=1), np.log(rates)))
    variances = means[:, 1:]
    yield "Gaussians", counts, with_chain(Vectors.gaussian(np.ones((_STATES, 1)), means[:, :1], variances))
    matrices = means[..., None] * np.eye(_FEATURES) + 1
    yield "mixtures", counts, with_chain(Vectors.gaussian(np.full((_STATES, 2), 0.5), means, matrices))


def _all_results(device: Device, x: np.ndarray, parameters: Parameters) -> np.ndarray:
    """Return the transfer matrices, the expected counts and the best paths, flattened into one vector."""
    sequences = Sequences([device], x, _LENGTHS, _STATES)
    arrays = [sequences._transfers(parameters, is_viterbi, _SPAN_STARTS, _SPAN_LENGTHS) for is_viterbi in (False, True)]
    map_arrays(arrays.append, sequences.counts(parameters))
    map_arrays(arrays.append, sequences.best_paths(parameters))
    return np.concatenate([array.ravel() for array in arrays])


def compare(device: Device) -> Iterator[Comparison]:
    """Yield the device's largest error for each kind of emission."""
    precision = "fp32" if device.kind == "gpu" else "fp64"
    for name, x, parameters in _cases():
        actual = _all_results(device, x, parameters)
        expected = _all_results(ReferenceDevice(), x, parameters)
        error = np.max(np.abs(actual - expected) / (1 + np.abs(expected)))
        yield Comparison(f"HMM, {name}", precision, float(error), _TOLERANCE)


def check_device(name: str, threads: int) -> Iterator[Comparison]:
    """Open the device of this name, and compare it with the reference."""
    return compare(open_device(name, threads))
