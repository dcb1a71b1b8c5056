"""A kernel matrix, computed in blocks in the cheapest precision whose measured error is small enough."""

from typing import Any, NamedTuple

import numpy as np

from manystream.kernels import Array, padded
from manystream.kernels.devices import Device, devices_for_job
from manystream.kernels.gram import KINDS, Function, Points
from manystream.kernels.native import isa
from manystream.runtime.devices import pick_threads
from manystream.runtime.settings import setting
from manystream.svm.features import Matrix, Split

# A feature in a share p of the samples costs p² sparse steps for each pair, against 1/64 of a cycle when dense.
_COMMON_ON_GPU = 0.003
_SMALL, _PROBES = 50_000, 96  # numbers in a set that needs no speed; points on which errors are measured
_WORK_WORTH_A_GPU, _WORK_WORTH_THREADS = 3e11, 2e7  # multiplications for each thread; in one call


class KernelFunction(NamedTuple):
    name: str
    gamma: float
    coef0: float
    degree: int


def devices_for(name: str, threads: int | None, work: float) -> list[Device]:
    count = pick_threads(threads)
    return devices_for_job(name, count, work < _WORK_WORTH_A_GPU * count)


def launch(device: Device, work: float, kernel: Any, *arguments: Any) -> None:
    if work > _WORK_WORTH_THREADS:
        with device.parallel():
            kernel(*arguments)
    else:
        kernel(*arguments)


def padded_ids(ids: np.ndarray, padding: int) -> np.ndarray:
    return np.pad(ids.astype(np.int32), (0, padded(len(ids)) - len(ids)), constant_values=padding)


class Gram:
    """The kernel between the rows of x, and from them to other samples. Call `suit` before `fill`."""

    def __init__(self, device: Device, x: Matrix, kernel: KernelFunction, precision: str) -> None:
        self.device, self._x, self._kernels = device, x, device.gram
        self._function = Function(KINDS.index(kernel.name), *kernel[1:])
        common = _COMMON_ON_GPU if device.kind == "gpu" else setting("svm.dense-percent") / 100
        self._split = Split.of(x, common, kernel.name == "rbf")
        has_int16 = device.kind == "cpu" and isa.AVX2 and len(self._split.common) >= 32
        self._ladder = ["int16"] * has_int16 + ["fp32", "fp64"]
        if precision != "auto" or x.size < _SMALL:
            self._ladder = [{"auto": "fp64", "int16": self._ladder[0]}.get(precision, precision)]
        self._errors: dict[str, tuple[float, float]] = {}
        self._own: Points | None = None

    @property
    def precision(self) -> str:
        return self._ladder[0]

    @property
    def dtype(self) -> Any:
        return np.float64 if self.precision == "fp64" else np.float32

    def _prepared(self, x: Matrix, precision: str) -> Points:
        return self.device.put(self._kernels.prepare(*self._split.parts(x), precision))

    def _probe(self, precision: str) -> np.ndarray:
        count = min(_PROBES, self._x.shape[0])
        points = self._prepared(self._x[np.linspace(0, self._x.shape[0] - 1, count).astype(int)], precision)
        ids = self.device.put(padded_ids(np.arange(count), count)[None])
        out = self.device.zeros((padded(count),) * 2, np.float64 if precision == "fp64" else np.float32)
        self._kernels.fill(points, ids, points, ids, self._function, out, None)
        return self.device.get(out)[:count, :count]

    def suit(self, length: float, largest: float, tolerance: float) -> bool:
        """Make K β good to the tolerance, for β of this length and largest entry. True if the precision changed."""
        with np.errstate(all="ignore"):
            while len(self._ladder) > 1:
                if self.precision not in self._errors:
                    errors = np.abs(self._probe(self.precision) - self._probe("fp64"))
                    self._errors[self.precision] = np.sqrt(np.mean(errors**2)), errors.max()
                typical, worst = self._errors[self.precision]
                if typical * length < tolerance and worst * largest < tolerance:
                    break
                self._ladder, self._own = self._ladder[1:], None
            has_changed, self._own = self._own is None, self._own or self._prepared(self._x, self.precision)
        return has_changed

    def fill(self, rows: np.ndarray, columns: np.ndarray, out: Array, slots: np.ndarray | None = None) -> None:
        work = rows.size * columns.shape[1] * (len(self._split.common) + 100)
        rows, columns, slots = self.device.put((rows, columns, slots))
        launch(self.device, work, self._kernels.fill, self._own, rows, self._own, columns, self._function, out, slots)

    def load(self, samples: Matrix, vectors: int) -> Any:
        """What `fill_for` needs, in main memory."""
        with np.errstate(all="ignore"):
            points, count = self._kernels.prepare(*self._split.parts(samples), self.precision), samples.shape[0]
        return np.arange(vectors, dtype=np.int32)[None], points, padded_ids(np.arange(count), count)[None]

    def fill_for(self, loaded: Any, out: Array) -> None:
        """A column for each sample, on this thread."""
        self._kernels.fill(self._own, *loaded, self._function, out, None)


class GivenGram:
    """The same for a matrix that the user computed: K(i, j) is x[i, columns[j]]."""

    precision, dtype = "fp64", np.float64

    def __init__(self, device: Device, x: np.ndarray, columns: np.ndarray) -> None:
        self.device, self._x, self._columns = device, x, columns

    def suit(self, length: float, largest: float, tolerance: float) -> bool:
        return False

    def fill(self, rows: np.ndarray, columns: np.ndarray, out: Array, slots: np.ndarray | None = None) -> None:
        own = np.minimum(rows, len(self._x) - 1)[..., None], self._columns.take(columns, mode="clip")[:, None]
        block = self._x[own].reshape(-1, out.shape[1]).astype(float, copy=False)
        out[slice(len(block)) if slots is None else self.device.put(slots)] = self.device.put(block)

    def load(self, samples: Matrix, vectors: int) -> Any:
        block = samples[:, self._columns]
        return (block if isinstance(block, np.ndarray) else block.toarray()).T

    def fill_for(self, loaded: Any, out: Array) -> None:
        out[:, : loaded.shape[1]] = loaded
