"""Cut sequences into batches whose scores fit in a CPU's cache or in a GPU's memory, and score a batch."""

import math
from typing import NamedTuple

import numpy as np

from manystream.crf.features import Sequences, take_optional
from manystream.crf.parameters import Parameters
from manystream.kernels import Array, padded
from manystream.kernels.chain import Chains
from manystream.kernels.devices import Device
from manystream.kernels.nested import total_bytes
from manystream.kernels.sparse import Rows
from manystream.runtime.settings import setting

_MATRIX_BYTES_PER_THREAD = 1 << 23
_MIN_BATCH_TOKENS = 64
_GPU_BYTES_PER_SCORE = 4.5  # a float32, in a buffer that is an eighth larger than it has to be
_INDEX_BYTES_PER_TOKEN = 16  # for its label, its slot and its share of the arrays of sequences


class Batch(NamedTuple):
    """Consecutive sequences, in the form that the kernels take."""

    chains: Chains
    tokens: Rows  # the attributes of each token
    contexts: Rows  # the edges of each slot's transition matrix
    gold: Array  # or None
    weights: Array  # or None


def split_evenly(starts: np.ndarray, tokens: float) -> np.ndarray:
    """Return the bounds of runs of sequences. The runs are about equal, and have about `tokens` tokens or fewer."""
    parts = max(1, int(np.ceil((starts[-1] - starts[0]) / tokens)))
    return np.unique(np.searchsorted(starts, np.linspace(starts[0], starts[-1], parts + 1)))


def cpu_sizes(sequences: Sequences, labels: int, threads: int) -> tuple[int, int]:
    """Return the number of tokens in a batch for this many threads, and in one of its pieces."""
    row_bytes = 4 * padded(labels)
    matrix_bytes = labels * row_bytes
    piece_tokens = setting("crf.piece-tokens")
    thread_tokens = max(2 * piece_tokens, 1024 * setting("crf.batch-kb") // row_bytes)
    if sequences.context_of is not None and sequences.contexts.height * matrix_bytes > _MATRIX_BYTES_PER_THREAD:
        # At worst, every token has a matrix of its own.
        thread_tokens = min(thread_tokens, max(_MIN_BATCH_TOKENS, _MATRIX_BYTES_PER_THREAD // matrix_bytes))
    return thread_tokens * threads, min(piece_tokens, thread_tokens // 2)


def operation_counts(sequences: Sequences, labels: int, bounds: np.ndarray) -> list[float]:
    """Return a rough number of operations for each run of sequences between `bounds`."""
    token_bounds = sequences.starts[bounds]
    entries = np.diff(sequences.tokens.starts[token_bounds])
    return (padded(labels) * (8 * entries + 4 * labels * np.diff(token_bounds))).tolist()


def gpu_bytes(sequences: Sequences, labels: int) -> tuple[float, float]:
    """Return the memory that a GPU needs for each token of a batch, and for each transition matrix.

    A token has three rows of scores, and its data is in two batches at once. A matrix has two copies.
    """
    row_bytes = _GPU_BYTES_PER_SCORE * padded(labels)
    data_bytes = total_bytes(sequences.tokens) / max(1, sequences.tokens.height) + _INDEX_BYTES_PER_TOKEN
    return 3 * row_bytes + 2 * data_bytes, 2 * labels * row_bytes


def _assign_slots(piece_sizes: np.ndarray, context_of: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give each piece a slot for each context in it. Return each token's slot, and each slot's piece and context."""
    pieces = np.arange(len(piece_sizes))
    if context_of is None:
        return np.repeat(pieces, piece_sizes), pieces, np.zeros_like(pieces)
    keys, slots = np.unique(np.repeat(pieces << 32, piece_sizes) | context_of, return_inverse=True)
    return slots, keys >> 32, keys & 0xFFFFFFFF


def make_batch(sequences: Sequences, labels: int, first: int, last: int, piece_tokens: float) -> Batch:
    """Return the sequences from `first` up to `last`, in pieces of about `piece_tokens`. With 1, each is a piece."""
    tokens = slice(sequences.starts[first], sequences.starts[last])
    starts = sequences.starts[first : last + 1] - tokens.start
    pieces = np.arange(len(starts)) if piece_tokens <= 1 else split_evenly(starts, piece_tokens)
    piece_sizes = np.diff(starts[pieces])
    piece_of_sequence = np.repeat(np.arange(len(piece_sizes)), np.diff(pieces))
    order = np.lexsort((-np.diff(starts), piece_of_sequence))
    slots, piece_of_slot, context_of_slot = _assign_slots(piece_sizes, take_optional(sequences.context_of, tokens))
    piece_slots = np.searchsorted(piece_of_slot, np.arange(len(pieces)))
    chains = Chains(
        labels,
        starts.astype(np.int32),
        slots.astype(np.int32),
        pieces.astype(np.int32),
        piece_slots.astype(np.int32),
        order.astype(np.int32),
        max_piece_tokens=int(piece_sizes.max()),
        max_piece_slots=int(np.diff(piece_slots).max()),
    )
    return Batch(
        chains,
        sequences.tokens.between(tokens.start, tokens.stop),
        sequences.contexts.take(context_of_slot),
        take_optional(sequences.gold, tokens),
        take_optional(sequences.weights, slice(first, last)),
    )


class Scorer:
    """A model's tables on a device, with buffers for the scores of one batch at a time."""

    def __init__(self, device: Device, parameters: Parameters) -> None:
        self.device = device
        self.sparse = device.sparse
        self.chain = device.chain
        self.table, self.edge_table = device.put((parameters.table, parameters.edge_table))
        self._labels = len(parameters.labels)
        self._buffers: dict[str, Array] = {}

    def buffer(self, name: str, *shape: int) -> Array:
        """Return an array [*shape, padded labels], in memory that later calls with this name use again."""
        size = math.prod(shape) * padded(self._labels)
        if len(self._buffers.get(name, ())) < size:
            self._buffers.pop(name, None)  # frees the old memory first
            self._buffers[name] = self.device.zeros(size + size // 8)
        return self._buffers[name][:size].reshape(*shape, -1)

    def scores(self, batch: Batch, weights: Array) -> tuple[Array, Array]:
        """Return the batch's scores of states and its transition matrices. The next call overwrites them."""
        scores = self.buffer("scores", batch.tokens.height)
        transitions = self.buffer("transitions", batch.contexts.height, self._labels)
        self.sparse.gather(batch.contexts, self.edge_table, weights[self.table.size :], transitions)
        self.sparse.gather(batch.tokens, self.table, weights, scores)
        return scores, transitions
