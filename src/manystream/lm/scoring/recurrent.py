"""The `Predictor` for a recurrent network."""

import os
import zlib
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from manystream.kernels.devices import CpuDevice, Device, devices_for_job
from manystream.kernels.native.isa import AVX2
from manystream.lm.options import SCORING_PRECISIONS
from manystream.lm.predictor import Predictor
from manystream.lm.rnn.config import ModelConfig, scoring_cost
from manystream.lm.rnn.storage import StoredModel
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.scoring.dynamic import score_and_learn
from manystream.lm.scoring.scorer import Scorer
from manystream.lm.scoring.states import NetworkStates
from manystream.lm.text.corpus import Corpus, with_unknown_id
from manystream.runtime.devices import pick_device, pick_threads, watching_memory
from manystream.runtime.errors import require_choice
from manystream.runtime.forking import ForkSafeLock
from manystream.runtime.splitting import Splitter

_PIECE_TOKENS = 2048  # sentences are shared among the devices in pieces of about this size
_WORK_WORTH_A_GPU = 5e11  # operations for each CPU thread; less ends before PyTorch has started
_LARGE_BATCH_TOKENS = 4096  # smaller batches gain too little to count towards that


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
    """Scores with a network. Separate sentences are shared among all devices, and running text goes to the fastest.

    Steps run where `weights` are. Under "auto" that is the CPU, and GPUs join once enough work has come.
    `precision` is that of a CPU's products. With None, they are in fp32, except inside a search.
    """

    default_weight = 3.0

    def __init__(self, stored: StoredModel, device: str, threads: int | None, precision: str | None = None) -> None:
        if precision is not None:
            require_choice("--precision", precision, SCORING_PRECISIONS)
        self.precision = precision
        self.vocabulary = stored.vocabulary
        self.tokenizer = stored.tokenizer
        self.reverse = stored.config.reverse
        self.device_name = device
        self.threads = pick_threads(threads)
        self._use_devices(devices_for_job(device, self.threads, is_small=True))
        for cpu in self._devices:
            if cpu.kind == "cpu":
                cpu.precision = precision or "fp32"
        self._home = self._new_replica(self._devices[0], stored.config, stored.weights)
        self._replicas = {self._devices[0]: self._home}
        self._large_work = 0.0  # operations in large batches, until GPUs join
        self._process = os.getpid()
        self.weights = self._home.weights
        self._token_operations = scoring_cost(stored.config, len(self.vocabulary), self.vocabulary.class_count)
        self.lock = ForkSafeLock()

    def _use_devices(self, devices: list[Device]) -> None:
        self._devices = devices
        self._splitter = Splitter("sentence scoring", [device.worker() for device in devices])

    def _choose_devices(self, tokens: int) -> None:
        """Under "auto", add the GPUs if this batch and the earlier ones are work enough."""
        if self.device_name != "auto":
            return
        cpu = self.weights.device
        if self._process != os.getpid():  # a forked child cannot use its parent's GPUs
            self._process = os.getpid()
            self._use_devices([cpu])
        if len(self._devices) > 1 or tokens < _LARGE_BATCH_TOKENS:
            return
        self._large_work += tokens * self._token_operations
        if self._large_work > _WORK_WORTH_A_GPU * self.threads and pick_device("auto") == "cuda":
            self._use_devices([*devices_for_job("cuda", self.threads, is_small=False), cpu])

    def _new_replica(self, device: Device, config: ModelConfig, weights: Mapping[str, np.ndarray]) -> _Replica:
        with watching_memory("use --device cpu, or a machine with more memory"):
            return _Replica(DeviceWeights(device, config, self.vocabulary, weights), self.unseen_loss)

    def _replica(self, worker: int) -> _Replica:
        """Return the network on a worker's device. It is copied there when that device first gets work."""
        device = self._devices[worker]
        if device not in self._replicas:
            self._replicas[device] = self._new_replica(device, self.weights.config, self.weights.export())
        return self._replicas[device]

    @property
    def scorer(self) -> Scorer:
        """The scorer on the device of `weights`."""
        return self._home.scorer

    @cached_property
    def fingerprint(self) -> int:
        shape = repr((self.weights.config, len(self.vocabulary))).encode()
        return zlib.crc32(self.weights.device.get(self.weights.flat).data, zlib.crc32(shape))

    @cached_property
    def _searching(self) -> _Replica:
        """The network as a search steps it."""
        if self.precision or self.weights.device.kind != "cpu" or not AVX2:  # only AVX2 multiplies int16 faster
            return self._home
        device = CpuDevice(self.weights.device.threads, "int16")
        return _Replica(self.weights.on(device), self.unseen_loss)

    def states(self, for_search: bool = False) -> NetworkStates:
        with self.lock:
            replica = self._searching if for_search else self._home
            return NetworkStates(replica.weights, replica.scorer.output, self.unseen_loss)

    def _score_on_all_devices(self, ids: np.ndarray, ends: np.ndarray, share_prefixes: bool) -> np.ndarray:
        self._choose_devices(len(ids))
        starts = np.concatenate([[0], ends])
        # Piece p holds the sentences from piece_bounds[p] up to piece_bounds[p + 1].
        piece_bounds = sorted(set(np.searchsorted(starts, [*range(0, len(ids), _PIECE_TOKENS), len(ids)]).tolist()))

        def score_pieces(worker: int, pieces: range) -> np.ndarray:
            first = piece_bounds[pieces.start]
            stop = piece_bounds[pieces.stop]
            with self._devices[worker].active():
                replica = self._replica(worker)
                scorer = replica.prefix_scorer if share_prefixes else replica.scorer
                return scorer.sentences(ids[starts[first] : starts[stop]], ends[first:stop] - starts[first])

        piece_costs = np.diff(starts[piece_bounds]) * self._token_operations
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
                losses = self._home.prefix_scorer.sentences(ids, ends, follows)
            else:
                losses = self._score_on_all_devices(ids, ends, share)
        return self.with_unseen(ids, losses)[order]

    def running(self, corpus: Corpus, adaptation: float = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        text = corpus.reversed() if self.reverse else corpus
        with self.lock:
            self._choose_devices(len(text))
            replica = self._replica(0)
            if adaptation:
                blocks = score_and_learn(replica.weights, text, adaptation)
            else:
                blocks = replica.scorer.running_text(text)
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
