"""Best paths, marginals and probabilities of many sequences."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from manystream.crf.batches import Batch, Scorer, cpu_sizes, cuts, gpu_bytes, make_batch, operations
from manystream.crf.evaluation import Scheme
from manystream.crf.features import Sequences
from manystream.crf.nbest import best_paths
from manystream.crf.parameters import Parameters
from manystream.kernels import Array
from manystream.kernels.devices import Device
from manystream.kernels.pool import DevicePool, LazyMap, Stages


class Decoded(NamedTuple):
    path: np.ndarray
    log_probabilities: np.ndarray  # of each sequence's path, if marginals were asked for
    marginals: np.ndarray  # [token, label]
    alternatives: list[list[tuple[np.ndarray, float]]]  # each sequence's best paths, with their log probabilities


class _Member:
    def __init__(self, device: Device, parameters: Parameters, weights: Array, constrain: bool) -> None:
        self._scorer, self._weights, self._labels = Scorer(device, parameters), weights, len(parameters.labels)
        self._constraints = device.put(Scheme.of(parameters.labels).constraints()) if constrain else None

    def _scores(self, batch: Batch) -> tuple[Array, Array]:
        scores, transitions = self._scorer.scores(batch, self._weights)
        if self._constraints:
            starts, (first, step, last) = batch.chains.starts, self._constraints
            scores[starts[:-1], : self._labels] += first
            scores[starts[1:] - 1, : self._labels] += last
            transitions[..., : self._labels] += step
        return scores, transitions

    def decode(self, batch: Batch, marginals: bool, nbest: bool) -> tuple[Array, Any, Any]:
        """The path; its losses and the marginals less its indicator; and what `best_paths` needs."""
        device, chains, path, posteriors, lattice = self._scorer.device, batch.chains, batch.gold, None, None
        if path is None:
            path, (best, transitions) = device.zeros(batch.tokens.height, np.int32), self._scores(batch)
            self._scorer.chain.viterbi(chains, best, transitions, path)
            if nbest:  # copies, for their room is needed again
                lattice = best[:, : self._labels] + 0, transitions[..., : self._labels] + 0, chains.slots, chains.starts
        if marginals:
            losses, (scores, transitions) = device.zeros(len(chains.order), np.float64), self._scores(batch)
            self._scorer.chain.posteriors(chains, scores, transitions, None, path, None, losses)
            posteriors = losses, scores[:, : self._labels]
        return path, posteriors, lattice


class Decoder:
    """For one thread at a time."""

    def __init__(
        self, devices: Sequence[Device], parameters: Parameters, weights_on: Callable[[Device], Array],
        constrain: bool = False,
    ) -> None:  # fmt: skip
        self._pool, self._labels = DevicePool("CRF tagging", devices), len(parameters.labels)
        own = self._pool.workers
        self._members = LazyMap(lambda number: _Member(own[number], parameters, weights_on(own[number]), constrain))

    def decode(self, sequences: Sequences, marginals: bool = False, nbest: int = 0) -> Decoded:
        """If the sequences have `gold` labels, those are the path."""
        labels, tokens, wide = self._labels, sequences.tokens.height, marginals or nbest > 0
        out = Decoded(
            np.empty(tokens, np.int32), np.empty(sequences.size), np.empty((tokens * wide, labels), np.float32), []
        )
        size, piece = cpu_sizes(sequences, labels, 2)
        bounds = cuts(sequences.starts, size)

        def load(member: int, segment: range) -> Batch:
            first, last = bounds[[segment.start, segment.stop]]
            return make_batch(
                sequences, labels, first, last, np.inf if self._pool.workers[member].kind == "gpu" else piece
            )

        def finish(_: int, segment: range, results: Any) -> list[list[tuple[np.ndarray, float]]]:
            (path, posteriors, lattice), ends = results, bounds[[segment.start, segment.stop]]
            own, members = slice(*sequences.starts[ends]), slice(*ends)
            out.path[own] = path
            if wide:
                out.log_probabilities[members], out.marginals[own] = np.minimum(0, -posteriors[0]), posteriors[1]
            return _ranked(lattice, path, out.log_probabilities[members].tolist(), nbest) if nbest else []

        (each, matrix), counts = gpu_bytes(sequences, labels), np.diff(sequences.starts[bounds])
        footprints = (each * counts + matrix * np.minimum(counts, sequences.contexts.height)).tolist()
        stages = Stages(load, lambda member, _, batch: self._members[member].decode(batch, wide, nbest > 0), finish)
        for alternatives in self._pool.run(operations(sequences, labels, bounds), footprints, stages):
            out.alternatives.extend(alternatives)
        if wide:
            out.marginals[np.arange(tokens), out.path] += 1
            np.clip(out.marginals, 0, 1, out=out.marginals)
        return out


def _ranked(lattice: Any, path: np.ndarray, tops: list[float], wanted: int) -> list[list[tuple[np.ndarray, float]]]:
    best, transitions, slots, starts = lattice
    spans = (slice(*span) for span in pairwise(starts.tolist()))
    return [
        [(labels, top - regret) for labels, regret in best_paths(best[own], transitions, slots[own], path[own], wanted)]
        for own, top in zip(spans, tops, strict=True)
    ]
