"""The loss and its gradient over a range of sequences, on one device or on several at once."""

from collections.abc import Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from manystream.crf.batches import Scorer, cpu_sizes, cuts, gpu_bytes, make_batch, operations
from manystream.crf.features import Sequences
from manystream.crf.parameters import Parameters
from manystream.kernels import Array
from manystream.kernels.descent.cpu import add as add_vectors
from manystream.kernels.devices import Device
from manystream.kernels.nested import total_bytes
from manystream.runtime.devices import is_out_of_memory
from manystream.runtime.splitting import Splitter

_MOST_GPU_TOKENS = 1 << 22
_PIECES = 512


def gpu_batch_tokens(sequences: Sequences, labels: int, memory: float) -> int:
    """As many as fit."""
    each, matrix = gpu_bytes(sequences, labels)
    fitting = max((memory - sequences.contexts.height * matrix) / each, memory / (each + matrix))
    return int(max(1, min(_MOST_GPU_TOKENS, fitting)))


class Worker:
    """`x` and `gradient` are on the device. Batches beyond its `memory` wait in main memory, and stream through."""

    def __init__(
        self, device: Device, parameters: Parameters, sequences: Sequences, first: int, last: int, x: Array,
        gradient: Array, memory: float = np.inf,
    ) -> None:  # fmt: skip
        assert sequences.weights is not None
        self._device, self._parameters, self._sequences, self._span = device, parameters, sequences, (first, last)
        self._x, self._gradient, self._memory, self._done = x, gradient, memory, 0
        self._weights, self._losses = (
            sequences.weights[first:last].astype(float),
            device.zeros(last - first, np.float64),
        )
        self._tokens, self._piece = cpu_sizes(sequences, len(parameters.labels), device.threads)
        if device.kind == "gpu":
            self._tokens = gpu_batch_tokens(sequences, len(parameters.labels), memory / 2)
        self._lay_out()
        self._run = device.record(self._all_batches)

    def _lay_out(self) -> None:
        device, parameters, sequences, (first, last) = self._device, self._parameters, self._sequences, self._span
        self.resident: list[Any] = []
        self.streamed: list[Any] = []
        self._scorer = scorer = Scorer(device, parameters)
        index, index_edges = scorer.sparse.indexer(parameters.table), scorer.sparse.indexer(parameters.edge_table)
        labels, is_gpu, spare, slots, most = len(parameters.labels), device.kind == "gpu", self._memory / 2, 0, 0
        for low, high in pairwise(
            np.union1d(cuts(sequences.starts[first : last + 1], self._tokens), self._done).tolist()
        ):
            batch = make_batch(sequences, labels, first + low, first + high, np.inf if is_gpu else self._piece)
            postings = (None, None) if is_gpu else (index(batch.tokens), index_edges(batch.contexts))
            slots, most = max(slots, batch.contexts.height), max(most, batch.tokens.height)
            if (spare := spare - total_bytes(batch)) >= 0:
                self.resident.append(device.put((batch, *postings, low, high)))
            else:
                self.streamed.append(device.pin((batch, *postings, low, high)))
        self._tokens = min(self._tokens, most)
        if not is_gpu:  # a recording needs room that does not move
            for name, shape in {"scores": (most,), "transitions": (slots, labels), "pairs": (slots, labels)}.items():
                scorer.room(name, *shape) if most else None

    def _all_batches(self) -> None:
        scorer, gradient = self._scorer, self._gradient
        for batch, tokens, contexts, low, high in chain(self.resident, scorer.device.stream(self.streamed)):
            if low < self._done:
                continue
            scores, transitions = scorer.scores(batch, self._x)
            pairs, losses = scorer.room("pairs", *transitions.shape[:2]), self._losses[low:high]
            scorer.chain.posteriors(batch.chains, scores, transitions, pairs, batch.gold, batch.weights, losses)
            scorer.sparse.scatter(tokens or batch.tokens, scorer.table, scores, gradient)
            scorer.sparse.scatter(contexts or batch.contexts, scorer.edge_table, pairs, gradient[scorer.table.size :])
            self._done = high

    def add_gradient(self) -> float:
        """Scatter allocates nothing, so a batch that runs out of memory has added nothing."""
        self._done = 0
        while True:
            try:
                self._run()
                return float(np.einsum("i,i", self._device.get(self._losses), self._weights))
            except RuntimeError as error:
                if not is_out_of_memory(error) or self._tokens <= 1:
                    raise
            self._tokens, self._memory = self._tokens // 2, self._memory / 2
            self._lay_out()


class Cooperation:
    """The host holds `x` and `gradient`, and each helper its own copies. The splitter gives each some sequences."""

    def __init__(
        self, host: Device, helpers: Sequence[Device], parameters: Parameters, sequences: Sequences, x: np.ndarray,
        gradient: np.ndarray, memory: float,
    ) -> None:  # fmt: skip
        self._devices, self._job, self._memory = [host, *helpers], (parameters, sequences), memory
        self._vectors = [(x, gradient), *((helper.zeros(len(x)), helper.zeros(len(x))) for helper in helpers)]
        self._returned = {number: helper.pinned_zeros(len(x)) for number, helper in enumerate(helpers, 1)}
        self._bounds = cuts(sequences.starts, sequences.tokens.height / _PIECES)
        self._sizes = operations(sequences, len(parameters.labels), self._bounds)
        self._splitter = Splitter("CRF training", [device.worker() for device in self._devices])
        self.workers: dict[int, Worker] = {}

    def _settle(self, shares: Mapping[int, range]) -> None:
        self.workers = {}  # frees the old ones' memory
        for number, pieces in shares.items():
            first, last = self._bounds[[pieces.start, pieces.stop]].tolist()
            memory = self._memory if number else np.inf
            self.workers[number] = Worker(
                self._devices[number], *self._job, first, last, *self._vectors[number], memory
            )

    def _work(self, number: int, _: range) -> float:
        if not number:
            return self.workers[0].add_gradient()
        helper, (x, gradient) = self._devices[number], self._vectors[number]
        with helper.active():
            helper.copy(self._vectors[0][0], x)
            gradient[:] = 0
            loss = self.workers[number].add_gradient()
            helper.copy(gradient, self._returned[number])
        return loss

    def add_gradient(self) -> float:
        losses, host = self._splitter.run_settled(self._sizes, self._settle, self._work), self._devices[0]
        for number in sorted(self.workers.keys() - {0}):
            add_vectors(self._returned[number], self._vectors[0][1], host.threads)
        return sum(losses)
