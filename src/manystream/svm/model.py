"""A trained model, and prediction in blocks of samples."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from manystream.kernels import Array, padded
from manystream.kernels.devices import Device
from manystream.kernels.gram import Sums
from manystream.kernels.pool import DevicePool, LazyMap, Stages
from manystream.runtime.errors import DataError, require_choice
from manystream.runtime.files import FilePath
from manystream.runtime.settings import setting
from manystream.runtime.wording import counted
from manystream.svm.features import Matrix, checked_samples, csr_from
from manystream.svm.gram import KERNEL_VALUE_WORK, Gram, PrecomputedGram, devices_for
from manystream.svm.parameters import Parameters
from manystream.svm.probability import class_probabilities

_DECISION_TOLERANCE = 1e-3
_VALUES_WORTH_THREADS = 1 << 21  # of the kernel function
_PREFERRED_MIN_BLOCK = 128  # samples

# Takes a block's decision values [sample, pair], and returns a result for each sample.
Finish: TypeAlias = Callable[[np.ndarray], np.ndarray]


def count_votes(decisions: np.ndarray, class_count: int, soft: bool = False) -> np.ndarray:
    """Return the votes [sample, class] that decision values [sample, pair] give.

    With `soft`, as in scikit-learn, a value of 0 is a vote for the pair's first class, and ties are broken by adding
    less than a third of a vote, which grows with the sum of the class's decision values.
    """
    votes = np.zeros((class_count, len(decisions)))
    sums = np.zeros_like(votes)
    first_pair = 0
    for label in range(class_count - 1):
        opponents = slice(label + 1, None)
        last_pair = first_pair + class_count - label - 1
        values = decisions.T[first_pair:last_pair]
        wins = values >= 0 if soft else values > 0
        votes[label] += wins.sum(axis=0)
        votes[opponents] += ~wins
        if soft:
            sums[label] += values.sum(axis=0)
            sums[opponents] -= values
        first_pair = last_pair
    return (votes + sums / (3 * (np.abs(sums) + 1))).T


def _has_fewer_hyperplanes(parameters: Parameters) -> bool:
    """Return whether the model is linear, and has fewer pairs of classes than support vectors."""
    pair_count, vector_count = parameters.weights.shape
    return parameters.kernel.name == "linear" and pair_count < vector_count


def _hyperplanes(weights: Matrix, vectors: Matrix) -> Matrix:
    """Return weights @ vectors. For sparse vectors, only the features that occur take memory."""
    if not sparse.issparse(vectors):
        return weights @ vectors
    ids, columns = np.unique(vectors.indices, return_inverse=True)
    compact = weights @ csr_from(vectors.data, columns, vectors.indptr, len(ids))
    compact.sort_indices()
    return csr_from(compact.data, ids[compact.indices], compact.indptr, vectors.shape[1])


class _DeviceModel(NamedTuple):
    """A model's support vectors and weights on one device."""

    gram: Gram | PrecomputedGram
    sums: Sums  # one for each pair of classes. The offsets depend on the block, and are set later

    @classmethod
    def of(cls, device: Device, parameters: Parameters) -> "_DeviceModel":
        weights = parameters.weights
        gram: Gram | PrecomputedGram
        if parameters.kernel.name == "precomputed":
            gram = PrecomputedGram(device, parameters.vectors, parameters.vectors[:, 0])
        elif _has_fewer_hyperplanes(parameters):
            gram = Gram(device, _hyperplanes(weights, parameters.vectors), parameters.kernel, "fp64")
            weights = sparse.eye_array(weights.shape[0], format="csr")
        else:
            gram = Gram(device, parameters.vectors, parameters.kernel, parameters.precision)
        longest_row = np.sqrt(weights.power(2).sum(axis=1).max())
        gram.ensure_accuracy(longest_row, np.abs(weights.data).max(), _DECISION_TOLERANCE)
        sums = Sums(weights.indptr.astype(np.int64), weights.indices.astype(np.int32), weights.data, offsets=None)
        return cls(gram, device.put(sums))


class _Block(NamedTuple):
    """Samples that are ready for a device."""

    queries: Any  # from the Gram's `prepare_queries`
    offsets: Array  # where each pair's decision values start in the result
    width: int  # the number of samples, with padding


class _Prediction:
    """One pass over the samples `x`, in blocks that a pool of devices shares out."""

    def __init__(
        self, parameters: Parameters, x: Matrix, pool: DevicePool, models: LazyMap[_DeviceModel], finish: Finish
    ) -> None:
        self._parameters = parameters
        self._x = x
        self._pool = pool
        self._models = models  # by device
        self._finish = finish
        self._pair_count, self._vector_count = parameters.weights.shape
        if _has_fewer_hyperplanes(parameters):
            self._vector_count = self._pair_count
        self._block_size = self._choose_block_size()
        self._buffers: dict[int, Array] = {}  # each worker's, for kernel values

    def _choose_block_size(self) -> int:
        """Return the number of samples in a block, so that its arrays stay in the cache and each worker has a block."""
        sample_count = self._x.shape[0]
        budget = 256 * setting("svm.block-kb")  # in float32 numbers
        workers = 1 if sample_count * self._vector_count < _VALUES_WORTH_THREADS else len(self._pool.workers)
        for_kernel_values = max(budget // self._vector_count, _PREFERRED_MIN_BLOCK)
        for_decisions = budget // (4 * self._pair_count) + 1
        for_samples = budget // 512
        even_share = -(-sample_count // workers)
        return padded(min(for_kernel_values, for_decisions, for_samples, even_share))

    def run(self) -> np.ndarray:
        sample_count = self._x.shape[0]
        features = self._x.size / sample_count  # in an average sample
        heights = np.minimum(self._block_size, sample_count - np.arange(0, sample_count, self._block_size))
        work = heights * self._vector_count * (features + KERNEL_VALUE_WORK)
        block_bytes = heights * 8 * (self._vector_count + self._pair_count + features)
        stages = Stages(self._load, self._compute, self._decide)
        return np.concatenate(self._pool.run(work.tolist(), block_bytes.tolist(), stages))

    def _load(self, worker: int, blocks: range) -> _Block:
        gram = self._models[self._pool.workers[worker]].gram
        samples = self._x[blocks.start * self._block_size : blocks.stop * self._block_size]
        if self._parameters.scaling is not None:
            samples = self._parameters.scaling.apply(samples)
        width = padded(samples.shape[0])
        return _Block(gram.prepare_queries(samples), np.arange(self._pair_count) * width, width)

    def _compute(self, worker: int, blocks: range, block: _Block) -> Array:
        """Return the weighted sums of the kernel's values, as [pair, sample]."""
        device = self._pool.workers[worker]
        gram, sums = self._models[device]
        size = self._vector_count * block.width
        if len(self._buffers.get(worker, ())) < size:
            self._buffers[worker] = device.zeros(size, gram.dtype)
        kernel_values = self._buffers[worker][:size].reshape(-1, block.width)
        totals = device.zeros(self._pair_count * block.width, np.float64)
        gram.fill_queries(block.queries, kernel_values)
        device.gram.add_rows(kernel_values, sums._replace(offsets=block.offsets), totals)
        return totals.reshape(self._pair_count, -1)

    def _decide(self, worker: int, blocks: range, totals: np.ndarray) -> np.ndarray:
        remaining = self._x.shape[0] - blocks.start * self._block_size  # only the last block has padding
        decisions = totals[:, :remaining].T + self._parameters.intercepts
        if not np.isfinite(decisions).all():
            raise DataError("the kernel's values overflow; scale the samples as those in training were")
        return self._finish(decisions)


class Model:
    """A trained SVM, made by `train`, `load` or `SVC.fit`.

    Its methods take an array or a sparse matrix, with a row for each sample.
    """

    def __init__(self, parameters: Parameters, device: str = "auto", threads: int | None = None) -> None:
        self._parameters = parameters
        self.device = device
        self.threads = threads
        self._device_models: dict[tuple[str, str], _DeviceModel] = {}  # by the device's name and the precision

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_device_models": {}}

    @property
    def classes(self) -> np.ndarray:
        """The labels, in the order that the other results follow."""
        return self._parameters.classes

    @property
    def features(self) -> int | None:
        """The number of features in the training data, or None for a model from a LIBSVM file."""
        return self._parameters.features

    @property
    def precision(self) -> str:
        """The precision of the products: "auto", "int16", "fp32" or "fp64"."""
        return self._parameters.precision

    @precision.setter
    def precision(self, precision: str) -> None:
        self._parameters.precision = precision

    @property
    def has_probabilities(self) -> bool:
        return self._parameters.sigmoids is not None

    def decision_function(self, X: Any) -> np.ndarray:
        """Return decision values [sample, pair]. A value above 0 is a vote for the pair's first class.

        The pairs of `classes` are in the order (0, 1), (0, 2), ... (1, 2), ...
        """
        return self._map_decisions(X, lambda decisions: decisions)

    def predict(self, X: Any) -> np.ndarray:
        """Return the class with the most votes for each sample. A tie goes to the earlier of `classes`."""

        def winners(decisions: np.ndarray) -> np.ndarray:
            return count_votes(decisions, len(self.classes)).argmax(axis=1)

        return self.classes[self._map_decisions(X, winners)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities [sample, class]."""
        sigmoids = self._parameters.sigmoids
        if sigmoids is None:
            raise DataError("this model has no probabilities; train it with --probability")
        return self._map_decisions(X, lambda decisions: class_probabilities(decisions, sigmoids, len(self.classes)))

    def save(self, path: FilePath, format: str = "manystream") -> None:
        """Write the model to a file. `format` is "manystream" or "libsvm"."""
        from manystream.svm import libsvm_format, manystream_format

        require_choice("--format", format, ("manystream", "libsvm"))
        if format == "libsvm":
            libsvm_format.write(self._parameters, path)
        else:
            manystream_format.write(self._parameters, path)

    def _map_decisions(self, data: Any, finish: Finish) -> np.ndarray:
        """Apply `finish` to the decision values of each block of samples, and return the joined results."""
        parameters = self._parameters
        x = checked_samples(data)
        self._check_width(x)
        if not parameters.weights.nnz:
            return finish(np.tile(parameters.intercepts, (x.shape[0], 1)))
        work = parameters.vectors.shape[0] * (x.size + KERNEL_VALUE_WORK * x.shape[0])
        pool = DevicePool("SVM prediction", devices_for(self.device, self.threads, work))
        return _Prediction(parameters, x, pool, LazyMap(self._on_device), finish).run()

    def _check_width(self, x: Matrix) -> None:
        """Require an array to be as wide as the training data, and any matrix to hold a precomputed kernel."""
        width = x.shape[1]
        min_width = 0
        if self._parameters.kernel.name == "precomputed":
            min_width = self._parameters.vectors.max(initial=0) + 1
        is_mismatched_array = not sparse.issparse(x) and self.features not in (None, width)
        if width < min_width or is_mismatched_array:
            features = counted(width, "feature")
            raise DataError(f"X has {features} but the model needs {self.features or min_width}; give the same")

    def _on_device(self, device: Device) -> _DeviceModel:
        key = device.name, self.precision
        if key not in self._device_models:
            self._device_models[key] = _DeviceModel.of(device, self._parameters)
        return self._device_models[key]
