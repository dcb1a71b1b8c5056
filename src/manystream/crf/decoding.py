"""Best paths, marginals and probabilities of many sequences."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from manystream.crf.batches import Batch, Scorer, cpu_sizes, gpu_bytes, make_batch, operation_counts, split_evenly
from manystream.crf.evaluation import Scheme
from manystream.crf.features import Sequences
from manystream.crf.nbest import best_paths
from manystream.crf.parameters import Parameters
from manystream.kernels import Array
from manystream.kernels.devices import Device
from manystream.kernels.pool import DevicePool, LazyMap, Stages

NBestList: TypeAlias = list[tuple[np.ndarray, float]]  # one sequence's best paths, each with its log probability


class Decoded(NamedTuple):
    """The result of decoding. The fields after `path` are filled only if they were asked for."""

    path: np.ndarray  # each token's label
    log_probabilities: np.ndarray  # of each sequence's path; they come with the marginals
    marginals: np.ndarray  # [token, label]
    alternatives: list[NBestList]


class _Lattice(NamedTuple):
    """What Viterbi leaves of a batch, from which `best_paths` finds more paths."""

    best: Array  # [token, label]
    transitions: Array
    slots: Array
    starts: Array


class _BatchResult(NamedTuple):
    path: Array
    losses: Array  # −log p(path) for each sequence, or None
    residuals: Array  # the marginals, less 1 on the path, or None
    lattice: _Lattice | None


class _BatchDecoder:
    """Decodes one batch at a time, for one worker of the pool."""

    def __init__(self, device: Device, parameters: Parameters, weights: Array, constrain: bool) -> None:
        self._scorer = Scorer(device, parameters)
        self._weights = weights
        self._labels = len(parameters.labels)
        self._constraints = device.put(Scheme.of(parameters.labels).constraints()) if constrain else None

    def _scores(self, batch: Batch) -> tuple[Array, Array]:
        scores, transitions = self._scorer.scores(batch, self._weights)
        if self._constraints:
            starts = batch.chains.starts
            scores[starts[:-1], : self._labels] += self._constraints.first
            scores[starts[1:] - 1, : self._labels] += self._constraints.last
            transitions[..., : self._labels] += self._constraints.transitions
        return scores, transitions

    def decode(self, batch: Batch, marginals: bool, nbest: bool) -> _BatchResult:
        device = self._scorer.device
        chains = batch.chains
        labels = self._labels
        path = batch.gold
        lattice = None
        if path is None:
            path = device.zeros(batch.tokens.height, np.int32)
            best, transitions = self._scores(batch)
            self._scorer.chain.viterbi(chains, best, transitions, path)
            if nbest:  # the buffers are used again below, and adding 0 makes a copy on any device
                lattice = _Lattice(best[:, :labels] + 0, transitions[..., :labels] + 0, chains.slots, chains.starts)
        if not marginals:
            return _BatchResult(path, None, None, lattice)
        losses = device.zeros(len(chains.order), np.float64)
        scores, transitions = self._scores(batch)
        self._scorer.chain.posteriors(chains, scores, transitions, None, path, None, losses)
        return _BatchResult(path, losses, scores[:, :labels], lattice)


def _nbest_lists(lattice: _Lattice, path: np.ndarray, log_probabilities: list[float], nbest: int) -> list[NBestList]:
    """Return the list for each sequence of a batch, given its best `path` and that path's log probability."""
    lists = []
    for (first, last), log_probability in zip(pairwise(lattice.starts.tolist()), log_probabilities, strict=True):
        tokens = slice(first, last)
        paths = best_paths(lattice.best[tokens], lattice.transitions, lattice.slots[tokens], path[tokens], nbest)
        lists.append([(labels, log_probability - regret) for labels, regret in paths])
    return lists


class Decoder:
    """Decodes sequences on a pool of devices. Only one thread at a time may use it.

    `weights_on` returns the model's weights on a device. With `constrain`, only well-formed chunks are allowed.
    """

    def __init__(
        self, devices: Sequence[Device], parameters: Parameters, weights_on: Callable[[Device], Array],
        constrain: bool = False,
    ) -> None:  # fmt: skip
        self._pool = DevicePool("CRF tagging", devices)
        self._labels = len(parameters.labels)
        worker_devices = self._pool.workers

        def make_batch_decoder(worker: int) -> _BatchDecoder:
            device = worker_devices[worker]
            return _BatchDecoder(device, parameters, weights_on(device), constrain)

        self._batch_decoders = LazyMap(make_batch_decoder)

    def decode(self, sequences: Sequences, marginals: bool = False, nbest: int = 0) -> Decoded:
        """Decode the sequences. If they have `gold` labels, those are taken as the path."""
        labels = self._labels
        token_count = sequences.tokens.height
        needs_marginals = marginals or nbest > 0
        decoded = Decoded(
            path=np.empty(token_count, np.int32),
            log_probabilities=np.empty(sequences.size),
            marginals=np.empty((token_count if needs_marginals else 0, labels), np.float32),
            alternatives=[],
        )
        batch_tokens, piece_tokens = cpu_sizes(sequences, labels, threads=2)
        bounds = split_evenly(sequences.starts, batch_tokens)

        def load(worker: int, segment: range) -> Batch:
            is_gpu = self._pool.workers[worker].kind == "gpu"
            first = bounds[segment.start]
            last = bounds[segment.stop]
            return make_batch(sequences, labels, first, last, np.inf if is_gpu else piece_tokens)

        def compute(worker: int, segment: range, batch: Batch) -> _BatchResult:
            return self._batch_decoders[worker].decode(batch, needs_marginals, nbest > 0)

        def finish(worker: int, segment: range, result: _BatchResult) -> list[NBestList]:
            first = bounds[segment.start]
            last = bounds[segment.stop]
            tokens = slice(sequences.starts[first], sequences.starts[last])
            decoded.path[tokens] = result.path
            if needs_marginals:
                decoded.log_probabilities[first:last] = np.minimum(0, -result.losses)
                decoded.marginals[tokens] = result.residuals
            if result.lattice is None:
                return []
            return _nbest_lists(result.lattice, result.path, decoded.log_probabilities[first:last].tolist(), nbest)

        token_bytes, matrix_bytes = gpu_bytes(sequences, labels)
        batch_sizes = np.diff(sequences.starts[bounds])
        batch_bytes = token_bytes * batch_sizes + matrix_bytes * np.minimum(batch_sizes, sequences.contexts.height)
        operations = operation_counts(sequences, labels, bounds)
        for nbest_lists in self._pool.run(operations, batch_bytes.tolist(), Stages(load, compute, finish)):
            decoded.alternatives.extend(nbest_lists)
        if needs_marginals:
            decoded.marginals[np.arange(token_count), decoded.path] += 1
            np.clip(decoded.marginals, 0, 1, out=decoded.marginals)
        return decoded
