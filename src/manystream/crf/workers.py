"""The loss and its gradient over a range of sequences, on one device or on several at once."""

from collections.abc import Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from manystream.crf.batches import Batch, Scorer, cpu_sizes, gpu_bytes, make_batch, operation_counts, split_evenly
from manystream.crf.features import Sequences
from manystream.crf.parameters import Parameters
from manystream.kernels import Array
from manystream.kernels.descent.cpu import add as add_vectors
from manystream.kernels.devices import Device
from manystream.kernels.nested import total_bytes
from manystream.kernels.sparse import Postings, Rows
from manystream.runtime.devices import is_out_of_memory
from manystream.runtime.splitting import Splitter

_MAX_GPU_TOKENS = 1 << 22
_PIECES = 512  # into which the sequences are cut, to be shared among devices
_HOST = 0  # the CPU's index among those devices


class _TrainingBatch(NamedTuple):
    """A batch, with what its gradient needs."""

    batch: Batch
    token_index: Rows | Postings | None  # for scatter; None on a GPU, which takes the batch's own rows
    context_index: Rows | Postings | None
    first: int  # its sequences, counted from the worker's first
    last: int


def _gpu_batch_tokens(sequences: Sequences, labels: int, memory: float) -> int:
    """Return how many tokens fit in `memory` bytes, with a matrix for each context or one for each token."""
    token_bytes, matrix_bytes = gpu_bytes(sequences, labels)
    with_all_contexts = (memory - sequences.contexts.height * matrix_bytes) / token_bytes
    with_a_matrix_each = memory / (token_bytes + matrix_bytes)
    return int(max(1, min(_MAX_GPU_TOKENS, max(with_all_contexts, with_a_matrix_each))))


class Worker:
    """Computes the gradient of the sequences from `first` up to `last` on one device, where `x` and `gradient` are.

    Half of `memory`, in bytes, is for the scores of one batch, and half for the batches that stay on the device. Any
    other batches wait in main memory, and are streamed through.
    """

    def __init__(
        self, device: Device, parameters: Parameters, sequences: Sequences, first: int, last: int, x: Array,
        gradient: Array, memory: float = np.inf,
    ) -> None:  # fmt: skip
        assert sequences.weights is not None
        self._device = device
        self._parameters = parameters
        self._sequences = sequences
        self._first = first
        self._last = last
        self._x = x
        self._gradient = gradient
        self._memory = memory
        self._sequences_done = 0  # in the current pass
        self._sequence_weights = sequences.weights[first:last].astype(float)
        self._losses = device.zeros(last - first, np.float64)
        labels = len(parameters.labels)
        self._batch_tokens, piece_tokens = cpu_sizes(sequences, labels, device.threads)
        self._piece_tokens = np.inf if device.kind == "gpu" else piece_tokens
        if device.kind == "gpu":
            self._batch_tokens = _gpu_batch_tokens(sequences, labels, memory / 2)
        self._make_batches()
        self._run_pass = device.record(self._run_batches)

    def _make_batches(self) -> None:
        """Cut the sequences into batches, with a cut where the current pass stands, and place them."""
        device = self._device
        labels = len(self._parameters.labels)
        is_gpu = device.kind == "gpu"
        self.resident: list[_TrainingBatch] = []
        self.streamed: list[_TrainingBatch] = []
        self._scorer = Scorer(device, self._parameters)
        index_tokens = device.sparse.indexer(self._parameters.table)
        index_contexts = device.sparse.indexer(self._parameters.edge_table)

        bounds = split_evenly(self._sequences.starts[self._first : self._last + 1], self._batch_tokens)
        free_bytes = self._memory / 2
        max_tokens = 0
        max_slots = 0
        for first, last in pairwise(np.union1d(bounds, self._sequences_done).tolist()):
            batch = make_batch(self._sequences, labels, self._first + first, self._first + last, self._piece_tokens)
            token_index = None if is_gpu else index_tokens(batch.tokens)
            context_index = None if is_gpu else index_contexts(batch.contexts)
            training_batch = _TrainingBatch(batch, token_index, context_index, first, last)
            free_bytes -= total_bytes(batch)
            if free_bytes >= 0:
                self.resident.append(device.put(training_batch))
            else:
                self.streamed.append(device.pin(training_batch))
            max_tokens = max(max_tokens, batch.tokens.height)
            max_slots = max(max_slots, batch.contexts.height)
        self._batch_tokens = min(self._batch_tokens, max_tokens)

        if max_tokens and not is_gpu:  # a recorded pass needs buffers that do not move
            self._scorer.buffer("scores", max_tokens)
            self._scorer.buffer("transitions", max_slots, labels)
            self._scorer.buffer("pairs", max_slots, labels)

    def _run_batches(self) -> None:
        scorer = self._scorer
        edge_gradient = self._gradient[scorer.table.size :]
        for batch, token_index, context_index, first, last in chain(self.resident, self._device.stream(self.streamed)):
            if first < self._sequences_done:
                continue
            scores, transitions = scorer.scores(batch, self._x)
            pairs = scorer.buffer("pairs", *transitions.shape[:2])
            losses = self._losses[first:last]
            scorer.chain.posteriors(batch.chains, scores, transitions, pairs, batch.gold, batch.weights, losses)
            scorer.sparse.scatter(token_index or batch.tokens, scorer.table, scores, self._gradient)
            scorer.sparse.scatter(context_index or batch.contexts, scorer.edge_table, pairs, edge_gradient)
            self._sequences_done = last

    def add_gradient(self) -> float:
        """Add the gradient of the sequences' loss to `gradient`, and return the loss.

        If the device runs out of memory, the pass goes on with smaller batches. Scatter allocates nothing, so the
        batch that failed has added nothing.
        """
        self._sequences_done = 0
        while True:
            try:
                self._run_pass()
                return float(np.einsum("i,i", self._device.get(self._losses), self._sequence_weights))
            except RuntimeError as error:
                if not is_out_of_memory(error) or self._batch_tokens <= 1:
                    raise
            self._batch_tokens //= 2
            self._memory /= 2
            self._make_batches()


class Cooperation:
    """Computes the gradient on the host and on GPUs together, among which a splitter shares the sequences.

    `x` and `gradient` are in main memory. Each GPU has its own copies, and may spend `memory` bytes on batches.
    """

    def __init__(
        self, host: Device, gpus: Sequence[Device], parameters: Parameters, sequences: Sequences, x: np.ndarray,
        gradient: np.ndarray, memory: float,
    ) -> None:  # fmt: skip
        self._devices = [host, *gpus]
        self._parameters = parameters
        self._sequences = sequences
        self._memory = memory
        self._xs = [x, *(gpu.zeros(len(x)) for gpu in gpus)]
        self._gradients = [gradient, *(gpu.zeros(len(x)) for gpu in gpus)]
        self._returned_gradients = {index: gpu.pinned_zeros(len(x)) for index, gpu in enumerate(gpus, 1)}
        self._piece_bounds = split_evenly(sequences.starts, sequences.tokens.height / _PIECES)
        self._piece_sizes = operation_counts(sequences, len(parameters.labels), self._piece_bounds)
        self._splitter = Splitter("CRF training", [device.worker() for device in self._devices])
        self.workers: dict[int, Worker] = {}  # by the index of their device

    def _assign(self, shares: Mapping[int, range]) -> None:
        """Make a worker for each device's range of pieces."""
        self.workers = {}  # frees the old workers' memory first
        for index, pieces in shares.items():
            self.workers[index] = Worker(
                self._devices[index],
                self._parameters,
                self._sequences,
                first=int(self._piece_bounds[pieces.start]),
                last=int(self._piece_bounds[pieces.stop]),
                x=self._xs[index],
                gradient=self._gradients[index],
                memory=np.inf if index == _HOST else self._memory,
            )

    def _run_worker(self, index: int, pieces: range) -> float:
        """Return the loss of one device's share. A GPU's gradient is left in `_returned_gradients`."""
        if index == _HOST:
            return self.workers[_HOST].add_gradient()
        gpu = self._devices[index]
        with gpu.active():
            gpu.copy(self._xs[_HOST], self._xs[index])
            self._gradients[index][:] = 0
            loss = self.workers[index].add_gradient()
            gpu.copy(self._gradients[index], self._returned_gradients[index])
        return loss

    def add_gradient(self) -> float:
        """Add the gradient of all the sequences' loss to `gradient`, and return the loss."""
        losses = self._splitter.run_settled(self._piece_sizes, self._assign, self._run_worker)
        for index in sorted(self.workers.keys() - {_HOST}):
            add_vectors(self._returned_gradients[index], self._gradients[_HOST], self._devices[_HOST].threads)
        return sum(losses)
