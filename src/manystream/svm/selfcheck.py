"""Compute kernel rows and take SMO steps with a device's kernels and with the reference's, and compare."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from manystream.kernels.comparison import Comparison
from manystream.kernels.devices import Device, ReferenceDevice, open_device
from manystream.kernels.gram import KINDS, Function, Sums

_TOLERANCES = {"int16": 1e-3, "fp32": 1e-5, "fp64": 1e-10}


def outcome(device: Device, precision: str) -> np.ndarray:
    random, gram, parts = np.random.default_rng(0), device.gram, []
    x = random.normal(0, 0.2, (48, 77))
    points = device.put(gram.prepare(x[:, :37], sparse.csr_array(x[:, 37:] * (x[:, 37:] > 0.2)), precision))
    ids, dtype = (
        device.put(random.permutation(48).astype(np.int32)[None]),
        np.float64 if precision == "fp64" else np.float32,
    )
    for kind in range(len(KINDS)):
        matrix, total = device.zeros((48, 48), dtype), device.zeros(100, np.float64)
        with device.parallel():
            gram.fill(points, ids, points, ids, Function(kind, 0.3, 0.5, 3), matrix, None)
        sums = Sums(np.array([0, 5, 6]), np.arange(6, dtype=np.int32) * 7, random.normal(size=6), np.array([50, 1]))
        with device.parallel():
            gram.add_rows(matrix, device.put(sums), total)
        parts += [matrix, total]
    signs, g = random.choice([-1.0, 1.0], 48), random.normal(size=48)
    states = device.put(np.array([[0 * g, g, np.minimum(signs, 0), np.maximum(signs, 0)]]))
    with device.parallel():
        device.smo.solve(parts[4], states, *device.put((np.array([0.001]), np.array([6]))))
    return np.concatenate([device.get(own).ravel() for own in (*parts, states)])


def compare(device: Device) -> Iterator[Comparison]:
    expected = outcome(ReferenceDevice(), "fp64")
    for precision, tolerance in list(_TOLERANCES.items())[device.kind == "gpu" :]:
        error = np.max(np.abs(outcome(device, precision) - expected) / (1 + np.abs(expected)))
        yield Comparison("SVM", precision, float(error), tolerance)


def check_device(name: str, threads: int) -> Iterator[Comparison]:
    return compare(open_device(name, threads))
