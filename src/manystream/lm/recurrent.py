"""A recurrent network as a predictor."""

import threading
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from manystream.kernels.backend import Backend
from manystream.lm.corpus import Corpus, as_known
from manystream.lm.dynamic import score_and_learn
from manystream.lm.histories import NetworkHistories
from manystream.lm.predictor import Predictor
from manystream.lm.scorer import Scorer
from manystream.lm.storage import StoredModel
from manystream.lm.weights import DeviceWeights
from manystream.runtime.devices import pick_device, pick_threads, watching_memory


def _mirror(ends: np.ndarray) -> np.ndarray:
    """The permutation that reverses each sentence and leaves its end mark in place. It is its own inverse."""
    lengths = np.diff(ends, prepend=0)
    order = np.repeat(2 * ends - lengths - 2, lengths) - np.arange(ends[-1])
    order[ends - 1] = ends - 1
    return order


class RecurrentPredictor(Predictor):
    default_weight = 3.0

    def __init__(self, stored: StoredModel, device: str, threads: int | None) -> None:
        self.vocabulary, self.unit, self.reverse = stored.vocabulary, stored.config.unit, stored.config.reverse
        backend = Backend.for_device(pick_device(device), "fp32", pick_threads(threads))
        with watching_memory("use --device cpu, or a machine with more memory"):
            self.weights = DeviceWeights(backend, stored.config, stored.vocabulary, stored.weights)
        self.lock = threading.RLock()

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.weights)

    @cached_property
    def _prefixes(self) -> NetworkHistories:
        return self.histories()

    def histories(self) -> NetworkHistories:
        with self.lock:
            return NetworkHistories(self.weights, self.scorer.output, self.unseen_loss)

    def sentences(
        self, codes: np.ndarray, ends: np.ndarray, share: bool = False, follows: np.ndarray | None = None
    ) -> np.ndarray:
        """With `share`, sentence i may continue the earlier sentence follows[i]."""
        order = _mirror(ends) if self.reverse else slice(None)
        ids = as_known(codes, self.vocabulary)[order]
        with self.lock:
            losses = self._prefixes.sentences(ids, ends, follows) if share else self.scorer.sentences(ids, ends)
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
