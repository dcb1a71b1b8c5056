"""A trained machine, and prediction in batches."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from manystream.kernels import padded
from manystream.kernels.devices import Device
from manystream.kernels.gram import Sums
from manystream.kernels.pool import DevicePool, LazyMap, Stages
from manystream.runtime.errors import DataError
from manystream.runtime.files import FilePath
from manystream.runtime.settings import setting
from manystream.svm.features import Matrix, Scaling, checked, rows_of
from manystream.svm.gram import GivenGram, Gram, KernelFunction, devices_for
from manystream.svm.probability import couple

_TOLERANCE = 1e-3  # of a decision value
_WORK_WORTH_THREADS = 1 << 21  # kernel values


def votes_of(decisions: np.ndarray, classes: int, soft: bool = False) -> np.ndarray:
    """With `soft`, ties are broken by the decision values, and 0 counts for the first class, as in scikit-learn."""
    (votes, sums), first = np.zeros((2, classes, len(decisions))), 0
    for own in range(classes - 1):
        values = decisions.T[first : (first := first + classes - own - 1)]
        wins = values >= 0 if soft else values > 0
        votes[own], votes[own + 1 :] = votes[own] + wins.sum(axis=0), votes[own + 1 :] + ~wins
        if soft:
            sums[own], sums[own + 1 :] = sums[own] + values.sum(axis=0), sums[own + 1 :] - values
    return (votes + sums / (3 * (np.abs(sums) + 1))).T


def _combined(weights: Matrix, vectors: Matrix) -> Matrix:
    if not sparse.issparse(vectors):
        return weights @ vectors
    ids, places = np.unique(vectors.indices, return_inverse=True)
    (compact := weights @ rows_of(vectors.data, places, vectors.indptr, len(ids))).sort_indices()
    return rows_of(compact.data, ids[compact.indices], compact.indptr, vectors.shape[1])


class Model:
    """Made by `train`, `load` or `SVC.fit`. Its methods take an array, or a sparse matrix, with a row for each sample.

    Each pair of `classes`, in the order (0, 1), (0, 2), ... (1, 2), ..., has a decision value. Above 0, the first wins.
    """

    def __init__(
        self, kernel: KernelFunction, classes: np.ndarray, counts: np.ndarray, vectors: Matrix, weights: Matrix,
        intercepts: np.ndarray, sigmoids: np.ndarray | None,
    ) -> None:  # fmt: skip
        self._kernel, self.classes, self._counts, self._vectors = kernel, classes, counts, vectors
        self._weights, self._intercepts, self._sigmoids = weights, intercepts, sigmoids  # [pair, ...]
        self._scaling: Scaling | None = None
        self._source: dict[str, Any] = {}  # how the file that it learnt from was laid out
        self.features: int | None = None  # a LIBSVM model does not say
        self.device, self.precision = "auto", "auto"
        self.threads: int | None = None
        self._ready: dict[tuple[str, str], tuple[Gram | GivenGram, Sums]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ready": {}}

    @property
    def has_probabilities(self) -> bool:
        return self._sigmoids is not None

    def _prepared(self, device: Device) -> tuple[Gram | GivenGram, Sums]:
        vectors, weights = self._vectors, self._weights
        if (key := (device.name, self.precision)) not in self._ready:
            if self._kernel.name == "precomputed":
                gram: Any = GivenGram(device, vectors, vectors[:, 0])
            elif self._kernel.name == "linear" and weights.shape[0] < weights.shape[1]:
                gram = Gram(device, _combined(weights, vectors), self._kernel, "fp64")
                weights = sparse.eye_array(weights.shape[0], format="csr")
            else:
                gram = Gram(device, vectors, self._kernel, self.precision)
            gram.suit(np.sqrt(weights.power(2).sum(axis=1).max()), np.abs(weights.data).max(), _TOLERANCE)
            sums = Sums(
                weights.indptr.astype(np.int64), weights.indices.astype(np.int32), weights.data, weights.shape[1]
            )
            self._ready[key] = gram, device.put(sums)
        return self._ready[key]

    def _in_blocks(self, data: Any, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        x, pairs = checked(data), len(self._intercepts)
        needed = self._vectors.max(initial=0) + 1 if self._kernel.name == "precomputed" else 0
        if x.shape[1] < needed or (not sparse.issparse(x) and self.features not in (None, x.shape[1])):
            raise DataError(f"X has {x.shape[1]} features but the model needs {self.features or needed}; give the same")
        if not self._weights.nnz:
            return finish(np.tile(self._intercepts, (x.shape[0], 1)))
        count, stored = x.shape[0], self._vectors.shape[0]
        pool = DevicePool("SVM prediction", devices_for(self.device, self.threads, stored * (x.size + 100 * count)))
        ready, rooms = LazyMap(self._prepared), dict[int, Any]()
        vectors = pairs if self._kernel.name == "linear" and pairs < stored else stored
        most, threads = 256 * setting("svm.block-kb"), 1 if count * vectors < _WORK_WORTH_THREADS else len(pool.workers)
        size = padded(min(max(most // vectors, 128), most // (4 * pairs) + 1, most // 512, -(-count // threads)))

        def load(member: int, blocks: range) -> tuple[Any, np.ndarray, int]:
            samples, (gram, _) = x[blocks.start * size : blocks.stop * size], ready[pool.workers[member]]
            width = padded(samples.shape[0])
            samples = self._scaling.applied(samples) if self._scaling else samples
            return gram.load(samples, vectors), np.arange(pairs) * width, width

        def compute(member: int, _: range, loaded: tuple[Any, Any, int]) -> Any:
            (samples, offsets, width), (gram, sums) = loaded, ready[device := pool.workers[member]]
            if len(rooms.get(member, ())) < vectors * width:
                rooms[member] = device.zeros(vectors * width, gram.dtype)
            rows, out = rooms[member][: vectors * width].reshape(-1, width), device.zeros(pairs * width, np.float64)
            gram.fill_for(samples, rows)
            device.gram.add_rows(rows, sums._replace(offsets=offsets), out)
            return out.reshape(pairs, -1)

        def decide(_: int, blocks: range, out: np.ndarray) -> np.ndarray:
            decisions = out[:, : count - blocks.start * size].T + self._intercepts
            if not np.isfinite(decisions).all():
                raise DataError("the kernel's values overflow; scale the samples as those in training were")
            return finish(decisions)

        heights, features = np.minimum(size, count - np.arange(0, count, size)), x.size / count
        sizes, footprints = heights * vectors * (features + 100), heights * 8 * (vectors + pairs + features)
        return np.concatenate(pool.run(sizes.tolist(), footprints.tolist(), Stages(load, compute, decide)))

    def decision_function(self, X: Any) -> np.ndarray:
        return self._in_blocks(X, lambda decisions: decisions)

    def predict(self, X: Any) -> np.ndarray:
        """The class with the most votes; of several, the first."""
        return self.classes[self._in_blocks(X, lambda own: votes_of(own, len(self.classes)).argmax(axis=1))]

    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each of `classes`."""
        if (sigmoids := self._sigmoids) is None:
            raise DataError("this model has no probabilities; train it with --probability")
        return self._in_blocks(X, lambda decisions: couple(decisions, sigmoids, len(self.classes)))

    def _dual_coefficients(self) -> np.ndarray:
        """LIBSVM's layout: a support vector's column has its weight against each other class."""
        entries, owners = self._weights.tocoo(), np.arange(len(self.classes)).repeat(self._counts)
        first, second = (own[entries.row] for own in np.triu_indices(len(self.classes), 1))
        out = np.zeros((len(self.classes) - 1, len(owners)))
        out[np.where(owners[entries.col] == first, second - 1, first), entries.col] = entries.data
        return out

    def save(self, path: FilePath, format: str = "manystream") -> None:
        """`format` may also be "libsvm"."""
        from manystream.svm.storage import save

        save(self, path, format)
