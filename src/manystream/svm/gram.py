"""The kernel matrix, computed in blocks and in the cheapest precision whose measured error is small enough."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from manystream.kernels import Array, padded
from manystream.kernels.devices import Device, devices_for_job
from manystream.kernels.gram import KINDS, Function, Points
from manystream.kernels.native import isa
from manystream.runtime.devices import pick_threads
from manystream.runtime.settings import setting
from manystream.svm.features import FeatureSplit, Matrix, evenly_spaced_rows, to_dense

# Work is counted in multiplications.
KERNEL_VALUE_WORK = 100  # for one value of the kernel function, beside its dot product
_WORK_WORTH_A_GPU = 3e11  # for each CPU thread
_WORK_WORTH_THREADS = 2e7  # in one call

# For each pair of samples, a feature that a share p of them have costs p² sparse steps, or 1/64 of a cycle if dense.
_DENSE_SHARE_ON_GPU = 0.003
_MIN_INT16_FEATURES = 32
_SMALL_DATA = 50_000  # with fewer numbers than this, speed does not matter
_PROBE_POINTS = 96  # on which the error of a precision is measured


class KernelFunction(NamedTuple):
    """An SVM's kernel function, as it is stored in a model file."""

    name: str
    gamma: float
    coef0: float
    degree: int


def devices_for(name: str, threads: int | None, work: float) -> list[Device]:
    """Return the devices for a job of `work` multiplications. With "auto", a small job stays on the CPU."""
    thread_count = pick_threads(threads)
    is_small = work < _WORK_WORTH_A_GPU * thread_count
    return devices_for_job(name, thread_count, is_small)


def parallel_if_large(device: Device, work: float) -> AbstractContextManager[None]:
    """Return a context whose kernels run on all the threads, if `work` multiplications are enough to pay for that."""
    return device.parallel() if work > _WORK_WORTH_THREADS else nullcontext()


def padded_ids(ids: np.ndarray, padding: int) -> np.ndarray:
    """Return the ids as int32, followed by as many copies of `padding` as fill the last vector."""
    return np.pad(ids.astype(np.int32), (0, padded(len(ids)) - len(ids)), constant_values=padding)


def _dtype_of(precision: str) -> type[np.floating]:
    return np.float64 if precision == "fp64" else np.float32


class _Error(NamedTuple):
    """How far the kernel's values in one precision are from those in fp64."""

    root_mean_square: float
    largest: float


class _Queries(NamedTuple):
    """Samples to predict, with the indices that `fill` needs to compare them with all the rows of x."""

    rows: Array
    points: Points
    columns: Array


class Gram:
    """The kernel's values among the rows of `x`, and between those and other samples.

    Call `ensure_accuracy` before anything is filled.
    """

    def __init__(self, device: Device, x: Matrix, kernel: KernelFunction, precision: str) -> None:
        self.device = device
        self._x = x
        self._function = Function(KINDS.index(kernel.name), kernel.gamma, kernel.coef0, kernel.degree)
        dense_share = _DENSE_SHARE_ON_GPU if device.kind == "gpu" else setting("svm.dense-percent") / 100
        self._split = FeatureSplit.of(x, dense_share, centred=kernel.name == "rbf")
        self._precisions = self._precisions_to_try(precision)  # the first is in use
        self._errors: dict[str, _Error] = {}
        self._points: Points | None = None  # the rows of x on the device, in the precision in use

    def _precisions_to_try(self, requested: str) -> list[str]:
        has_int16 = self.device.kind == "cpu" and isa.AVX2 and len(self._split.common) >= _MIN_INT16_FEATURES
        fastest_first = ["int16", "fp32", "fp64"] if has_int16 else ["fp32", "fp64"]
        if requested == "auto":
            return ["fp64"] if self._x.size < _SMALL_DATA else fastest_first
        if requested == "int16":
            return fastest_first[:1]
        return [requested]

    @property
    def precision(self) -> str:
        return self._precisions[0]

    @property
    def dtype(self) -> type[np.floating]:
        """The dtype of the arrays that are filled."""
        return _dtype_of(self.precision)

    def _prepare(self, x: Matrix, precision: str) -> Points:
        dense, rare = self._split.parts(x)
        return self.device.gram.prepare(dense, rare, precision)

    def _probe(self, precision: str) -> np.ndarray:
        """Return the kernel matrix of a few rows, computed in this precision."""
        sample = evenly_spaced_rows(self._x, _PROBE_POINTS)
        count = sample.shape[0]
        points = self.device.put(self._prepare(sample, precision))
        ids = self.device.put(padded_ids(np.arange(count), count)[None])
        out = self.device.zeros((padded(count), padded(count)), _dtype_of(precision))
        self.device.gram.fill(points, ids, points, ids, self._function, out, None)
        return self.device.get(out)[:count, :count]

    def _error(self) -> _Error:
        if self.precision not in self._errors:
            errors = np.abs(self._probe(self.precision) - self._probe("fp64"))
            self._errors[self.precision] = _Error(np.sqrt(np.mean(errors**2)), errors.max())
        return self._errors[self.precision]

    def ensure_accuracy(self, beta_length: float, beta_largest: float, tolerance: float) -> bool:
        """Raise the precision until K β is within the tolerance, for a β of this length and largest magnitude.

        Return whether the precision was set or changed, in which case earlier values must be computed again.
        """
        with np.errstate(all="ignore"):
            while len(self._precisions) > 1:
                error = self._error()
                if error.root_mean_square * beta_length < tolerance and error.largest * beta_largest < tolerance:
                    break
                del self._precisions[0]
                self._points = None
            if self._points is not None:
                return False
            self._points = self.device.put(self._prepare(self._x, self.precision))
        return True

    def fill(self, rows: np.ndarray, columns: np.ndarray, out: Array, slots: np.ndarray | None = None) -> None:
        """Compute blocks of the kernel matrix, as `GramKernels.fill` does. The indices are in main memory."""
        assert self._points is not None
        work = rows.size * columns.shape[1] * (len(self._split.common) + KERNEL_VALUE_WORK)
        rows, columns, slots = self.device.put((rows, columns, slots))
        with parallel_if_large(self.device, work):
            self.device.gram.fill(self._points, rows, self._points, columns, self._function, out, slots)

    def prepare_queries(self, samples: Matrix) -> _Queries:
        """Return what `fill_queries` needs for these samples, in main memory."""
        with np.errstate(all="ignore"):
            points = self._prepare(samples, self.precision)
        count = samples.shape[0]
        rows = np.arange(self._x.shape[0], dtype=np.int32)
        return _Queries(rows[None], points, padded_ids(np.arange(count), count)[None])

    def fill_queries(self, queries: _Queries, out: Array) -> None:
        """Set out[row of x, sample] to the kernel's values, on the calling thread."""
        assert self._points is not None
        self.device.gram.fill(self._points, queries.rows, queries.points, queries.columns, self._function, out, None)


class PrecomputedGram:
    """The methods of `Gram`, for a kernel matrix that the user computed: K(i, j) is x[i, columns[j]]."""

    precision = "fp64"
    dtype = np.float64

    def __init__(self, device: Device, x: np.ndarray, columns: np.ndarray) -> None:
        self.device = device
        self._x = x
        self._columns = columns

    def ensure_accuracy(self, beta_length: float, beta_largest: float, tolerance: float) -> bool:
        return False

    def fill(self, rows: np.ndarray, columns: np.ndarray, out: Array, slots: np.ndarray | None = None) -> None:
        # The padding is read as the last sample, which does no harm, since its β stays 0.
        x_rows = np.minimum(rows, len(self._x) - 1)[..., None]
        x_columns = self._columns.take(columns, mode="clip")[:, None]
        block = self._x[x_rows, x_columns].reshape(-1, out.shape[1]).astype(float, copy=False)
        out_rows = slice(len(block)) if slots is None else self.device.put(slots)
        out[out_rows] = self.device.put(block)

    def prepare_queries(self, samples: Matrix) -> np.ndarray:
        return to_dense(samples[:, self._columns]).T

    def fill_queries(self, queries: Array, out: Array) -> None:
        out[:, : queries.shape[1]] = queries
