"""A recurrent network as a predictor."""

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
from manystream.lm.text.corpus import Corpus, as_known
from manystream.runtime.devices import pick_threads, watching_memory
from manystream.runtime.forking import ForkSafeLock
from manystream.runtime.splitting import Splitter

_PIECE_TOKENS = 2048


def _mirror(ends: np.ndarray) -> np.ndarray:
    """The permutation that reverses each sentence and leaves its end mark in place. It is its own inverse."""
    lengths = np.diff(ends, prepend=0)
    order = np.repeat(2 * ends - lengths - 2, lengths) - np.arange(ends[-1])
    order[ends - 1] = ends - 1
    return order


class _Replica:
    """The network on one device."""

    def __init__(self, weights: DeviceWeights, unseen_loss: float) -> None:
        self.weights, self._unseen_loss = weights, unseen_loss

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.weights)

    @cached_property
    def prefixes(self) -> NetworkStates:
        return NetworkStates(self.weights, self.scorer.output, self._unseen_loss)


class RecurrentPredictor(Predictor):
    """Sentences are shared among all devices; all else is done on the first."""

    default_weight = 3.0

    def __init__(self, stored: StoredModel, device: str, threads: int | None) -> None:
        self.vocabulary, self.tokenizer, self.reverse = stored.vocabulary, stored.tokenizer, stored.config.reverse
        self._devices = devices_for_job(device, pick_threads(threads), is_small=False)
        self._splitter = Splitter("sentence scoring", [own.worker() for own in self._devices])
        self._replicas = {0: self._replica(self._devices[0], stored.config, stored.weights)}
        self.weights, self.lock = self._replicas[0].weights, ForkSafeLock()

    def _replica(self, device: Device, config: ModelConfig, weights: Mapping[str, np.ndarray]) -> _Replica:
        with watching_memory("use --device cpu, or a machine with more memory"):
            return _Replica(DeviceWeights(device, config, self.vocabulary, weights), self.unseen_loss)

    @property
    def scorer(self) -> Scorer:
        return self._replicas[0].scorer

    @cached_property
    def fingerprint(self) -> int:
        shape = repr((self.weights.config, len(self.vocabulary))).encode()
        return zlib.crc32(self.weights.device.get(self.weights.flat).data, zlib.crc32(shape))

    def states(self) -> NetworkStates:
        with self.lock:
            return NetworkStates(self.weights, self.scorer.output, self.unseen_loss)

    def _split(self, ids: np.ndarray, ends: np.ndarray, share: bool) -> np.ndarray:
        starts = np.concatenate([[0], ends])
        bounds = np.unique(np.searchsorted(starts, [*range(0, len(ids), _PIECE_TOKENS), len(ids)]))

        def work(worker: int, pieces: range) -> np.ndarray:
            if worker not in self._replicas:
                self._replicas[worker] = self._replica(
                    self._devices[worker], self.weights.config, self.weights.export()
                )
            (first, last), replica = bounds[[pieces.start, pieces.stop]], self._replicas[worker]
            with self._devices[worker].active():
                scoring = replica.prefixes if share else replica.scorer
                return scoring.sentences(ids[starts[first] : starts[last]], ends[first:last] - starts[first])

        sizes = np.diff(starts[bounds]) * 3 * len(self.weights.flat)
        return np.concatenate([np.zeros(0, np.float32), *self._splitter.run(sizes.tolist(), work)])

    def sentences(
        self, codes: np.ndarray, ends: np.ndarray, share: bool = False, follows: np.ndarray | None = None
    ) -> np.ndarray:
        """With `share`, sentence i may continue the earlier sentence follows[i]."""
        order = _mirror(ends) if self.reverse else slice(None)
        ids = as_known(codes, self.vocabulary)[order]
        with self.lock:
            is_chained = share and follows is not None
            losses = (
                self._replicas[0].prefixes.sentences(ids, ends, follows)
                if is_chained
                else self._split(ids, ends, share)
            )
        return self.with_unseen(ids, losses)[order]

    def running(self, corpus: Corpus, adaptation: float = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        text = corpus.reversed() if self.reverse else corpus
        with self.lock:
            blocks = score_and_learn(self.weights, text, adaptation) if adaptation else self.scorer.running_text(text)
            for positions, losses in blocks:
                positions = (len(text) - 2 - positions) % len(text) if self.reverse else positions
                yield positions, self.with_unseen(corpus.read(positions), losses)

    def word_losses(self) -> np.ndarray:
        counts = self.vocabulary.counts + 0.5
        if not self.vocabulary.closed and counts[self.vocabulary.unknown_id] < 1:
            counts[self.vocabulary.unknown_id] += (self.vocabulary.counts == 1).sum() / 2  # they stood in for it
        return np.log(counts.sum() / counts)
