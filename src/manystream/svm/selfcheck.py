"""Check a device's SVM kernels against the reference device, on kernel matrices, sums of their rows and SMO steps."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from manystream.kernels.comparison import Comparison
from manystream.kernels.devices import Device, ReferenceDevice, open_device
from manystream.kernels.gram import KINDS, RBF, Function, Sums

_TOLERANCES = {"int16": 1e-3, "fp32": 1e-5, "fp64": 1e-10}
_POINTS = 48
_DENSE_FEATURES = 37
_SPARSE_FEATURES = 40


def run_kernels(device: Device, precision: str) -> np.ndarray:
    """Run each kernel on fixed random data, and return all the results in one vector."""
    random = np.random.default_rng(0)
    x = random.normal(0, 0.2, (_POINTS, _DENSE_FEATURES + _SPARSE_FEATURES))
    dense, rest = np.hsplit(x, [_DENSE_FEATURES])
    points = device.put(device.gram.prepare(dense, sparse.csr_array(rest * (rest > 0.2)), precision))
    ids = device.put(random.permutation(_POINTS).astype(np.int32)[None])
    dtype = np.float64 if precision == "fp64" else np.float32

    matrices = []
    totals = []
    for kind in range(len(KINDS)):
        matrix = device.zeros((_POINTS, _POINTS), dtype)
        with device.parallel():
            device.gram.fill(points, ids, points, ids, Function(kind, gamma=0.3, coef0=0.5, degree=3), matrix, None)
        slots = np.arange(6, dtype=np.int32) * 7
        sums = Sums(starts=np.array([0, 5, 6]), slots=slots, weights=random.normal(size=6), offsets=np.array([50, 1]))
        total = device.zeros(100, np.float64)
        with device.parallel():
            device.gram.add_rows(matrix, device.put(sums), total)
        matrices.append(matrix)
        totals.append(total)

    signs = random.choice([-1.0, 1.0], _POINTS)
    g = random.normal(size=_POINTS)
    states = device.put(np.array([[np.zeros(_POINTS), g, np.minimum(signs, 0), np.maximum(signs, 0)]]))
    tolerances = device.put(np.array([0.001]))
    steps = device.put(np.array([6]))
    with device.parallel():
        device.smo.solve(matrices[RBF], states, tolerances, steps)
    return np.concatenate([device.get(result).ravel() for result in (*matrices, *totals, states)])


def compare(device: Device) -> Iterator[Comparison]:
    """Yield the device's largest error in each of its precisions."""
    expected = run_kernels(ReferenceDevice(), "fp64")
    for precision, tolerance in _TOLERANCES.items():
        if precision == "int16" and device.kind == "gpu":
            continue
        error = np.max(np.abs(run_kernels(device, precision) - expected) / (1 + np.abs(expected)))
        yield Comparison("SVM", precision, float(error), tolerance)


def check_device(name: str, threads: int) -> Iterator[Comparison]:
    """Open the named device and `compare` it, for `manystream doctor`."""
    return compare(open_device(name, threads))
