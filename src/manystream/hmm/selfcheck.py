"""Count and decode with a device's kernels and with the reference's, and compare."""

from collections.abc import Iterator

import numpy as np

from manystream.hmm.emissions import Symbols, Vectors
from manystream.hmm.inference import Parameters, Sequences
from manystream.kernels.comparison import Comparison
from manystream.kernels.devices import Device, ReferenceDevice, open_device
from manystream.kernels.nested import map_arrays

_STATES, _TOLERANCE = 5, 1e-4


def outcomes(device: Device) -> Iterator[tuple[str, np.ndarray]]:
    random, lengths = np.random.default_rng(0), np.array([1, 5, 6, 8])
    chain = random.dirichlet(np.ones(_STATES), _STATES + 1)
    counts, means = random.poisson(2, (20, 3)).astype(float), random.uniform(1, 3, (_STATES, 2, 3))
    cases: dict[str, tuple[np.ndarray, Symbols | Vectors]] = {
        "symbols": (counts[:, :1].astype(np.int32), Symbols.of(random.dirichlet(np.ones(20), _STATES))),
        "counts": (counts, Vectors.linear(-means[:, 0].sum(axis=1), np.log(means[:, 0]))),
        "Gaussians": (counts, Vectors.gaussian(np.ones((_STATES, 1)), means[:, :1], means[:, 1:])),
        "mixtures": (counts, Vectors.gaussian(np.full((_STATES, 2), 0.5), means, means[..., None] * np.eye(3) + 1)),
    }
    for name, (x, emission) in cases.items():
        sequences, parameters = Sequences([device], x, lengths, _STATES), Parameters.of(chain[0], chain[1:], emission)
        parts = [sequences._transfers(parameters, best, np.array([1, 9]), lengths[1:3]) for best in (False, True)]
        map_arrays(parts.append, (sequences.counts(parameters), sequences.best_paths(parameters)))
        yield f"HMM, {name}", np.concatenate([part.ravel() for part in parts])


def compare(device: Device) -> Iterator[Comparison]:
    for (name, found), (_, expected) in zip(outcomes(device), outcomes(ReferenceDevice()), strict=True):
        error = np.max(np.abs(found - expected) / (1 + np.abs(expected)))
        yield Comparison(name, "fp32" if device.kind == "gpu" else "fp64", float(error), _TOLERANCE)


def check_device(name: str, threads: int) -> Iterator[Comparison]:
    return compare(open_device(name, threads))
