"""The `Predictor` for a recurrent network."""

import zlib
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from manystream.kernels.devices import Device, devices_for_job
from manystream.lm.predictor import Predictor
from manystream.lm.rnn.config import ModelConfig
from manystream.lm.rnn.storage import StoredModel
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.scoring.dynamic import score_and_learn
from manystream.lm.scoring.scorer import Scorer
from manystream.lm.scoring.states import NetworkStates
from manystream.lm.text.corpus import Corpus, with_unknown_id
from manystream.runtime.devices import pick_threads, watching_memory
from manystream.runtime.forking import ForkSafeLock
from manystream.runtime.splitting import Splitter

_PIECE_TOKENS = 2048  # sentences are shared among the devices in pieces of about this size
_OPERATIONS_PER_WEIGHT = 3  # for each token; the splitter measures work in operations


def _mirror_order(ends: np.ndarray) -> np.ndarray:
    """Return the permutation that reverses each sentence and leaves its end mark in place. It is its own inverse."""
    lengths = np.diff(ends, prepend=0)
    # Token i swaps with (first + last − i), where first is end − length, and the last word is at end − 2.
    order = np.repeat(2 * ends - lengths - 2, lengths) - np.arange(ends[-1])
    order[ends - 1] = ends - 1
    return order


class _Replica:
    """The network on one device, with its two ways of scoring sentences."""

    def __init__(self, weights: DeviceWeights, unseen_loss: float) -> None:
        self.weights = weights
        self._unseen_loss = unseen_loss

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.weights)

    @cached_property
    def prefix_scorer(self) -> NetworkStates:
        return NetworkStates(self.weights, self.scorer.output, self._unseen_loss)


class RecurrentPredictor(Predictor):
    """Scores with a network. Separate sentences are shared among all devices; all else runs on the first."""

    default_weight = 3.0

    def __init__(self, stored: StoredModel, device: str, threads: int | None) -> None:
        self.vocabulary = stored.vocabulary
        self.tokenizer = stored.tokenizer
        self.reverse = stored.config.reverse
        self._devices = devices_for_job(device, pick_threads(threads), is_small=False)
        self._splitter = Splitter("sentence scoring", [member.worker() for member in self._devices])
        self._replicas = {0: self._new_replica(self._devices[0], stored.config, stored.weights)}
        self.weights = self._replicas[0].weights
        self.lock = ForkSafeLock()

    def _new_replica(self, device: Device, config: ModelConfig, weights: Mapping[str, np.ndarray]) -> _Replica:
        with watching_memory("use --device cpu, or a machine with more memory"):
            return _Replica(DeviceWeights(device, config, self.vocabulary, weights), self.unseen_loss)

    def _replica(self, worker: int) -> _Replica:
        """Return the network on a worker's device. It is copied there when that device first gets work."""
        if worker not in self._replicas:
            device = self._devices[worker]
            self._replicas[worker] = self._new_replica(device, self.weights.config, self.weights.export())
        return self._replicas[worker]

    @property
    def scorer(self) -> Scorer:
        """The scorer on the first device."""
        return self._replicas[0].scorer

    @cached_property
    def fingerprint(self) -> int:
        shape = repr((self.weights.config, len(self.vocabulary))).encode()
        return zlib.crc32(self.weights.device.get(self.weights.flat).data, zlib.crc32(shape))

    def states(self) -> NetworkStates:
        with self.lock:
            return NetworkStates(self.weights, self.scorer.output, self.unseen_loss)

    def _score_on_all_devices(self, ids: np.ndarray, ends: np.ndarray, share_prefixes: bool) -> np.ndarray:
        starts = np.concatenate([[0], ends])
        # Piece p holds the sentences from piece_bounds[p] up to piece_bounds[p + 1].
        piece_bounds = np.unique(np.searchsorted(starts, [*range(0, len(ids), _PIECE_TOKENS), len(ids)]))

        def score_pieces(worker: int, pieces: range) -> np.ndarray:
            replica = self._replica(worker)
            first = piece_bounds[pieces.start]
            stop = piece_bounds[pieces.stop]
            with self._devices[worker].active():
                scorer = replica.prefix_scorer if share_prefixes else replica.scorer
                return scorer.sentences(ids[starts[first] : starts[stop]], ends[first:stop] - starts[first])

        piece_costs = np.diff(starts[piece_bounds]) * _OPERATIONS_PER_WEIGHT * len(self.weights.flat)
        losses = self._splitter.run(piece_costs.tolist(), score_pieces)
        return np.concatenate([np.zeros(0, np.float32), *losses])

    def sentences(
        self, codes: np.ndarray, ends: np.ndarray, share: bool = False, follows: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the loss of each code, as `Predictor.sentences` does.

        With `share`, sentence i starts from the state after the earlier sentence follows[i], unless that is −1.
        """
        order = _mirror_order(ends) if self.reverse else slice(None)
        ids = with_unknown_id(codes, self.vocabulary)[order]
        with self.lock:
            if share and follows is not None:
                losses = self._replicas[0].prefix_scorer.sentences(ids, ends, follows)
            else:
                losses = self._score_on_all_devices(ids, ends, share)
        return self.with_unseen(ids, losses)[order]

    def running(self, corpus: Corpus, adaptation: float = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        text = corpus.reversed() if self.reverse else corpus
        with self.lock:
            blocks = score_and_learn(self.weights, text, adaptation) if adaptation else self.scorer.running_text(text)
            for positions, losses in blocks:
                if self.reverse:  # back to positions in `corpus`; the final end mark stays last
                    positions = (len(text) - 2 - positions) % len(text)
                yield positions, self.with_unseen(corpus.read(positions), losses)

    def word_losses(self) -> np.ndarray:
        counts = self.vocabulary.counts + 0.5
        if not self.vocabulary.closed and counts[self.vocabulary.unknown_id] < 1:
            # The training text had no <unk>, so half of the words that were seen once stood in for it.
            counts[self.vocabulary.unknown_id] += (self.vocabulary.counts == 1).sum() / 2
        return np.log(counts.sum() / counts)
