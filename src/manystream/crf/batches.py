"""Cut sequences into batches whose scores stay in a cache, or in a GPU's memory, and score one."""

from typing import NamedTuple

import numpy as np

from manystream.crf.features import Sequences
from manystream.crf.parameters import Parameters
from manystream.kernels import Array, padded
from manystream.kernels.chain import Chains
from manystream.kernels.devices import Device
from manystream.kernels.nested import total_bytes
from manystream.kernels.sparse import Rows
from manystream.runtime.settings import setting

_MATRIX_BYTES_PER_THREAD = 1 << 23


class Batch(NamedTuple):
    chains: Chains
    tokens: Rows
    contexts: Rows  # a row for each transition matrix
    gold: Array  # or None
    weights: Array  # or None


def cuts(starts: np.ndarray, tokens: float) -> np.ndarray:
    """Bounds of runs of sequences, about equal and of about `tokens` tokens or fewer."""
    parts = max(1, int(np.ceil((starts[-1] - starts[0]) / tokens)))
    return np.unique(np.searchsorted(starts, np.linspace(starts[0], starts[-1], parts + 1)))


def cpu_sizes(sequences: Sequences, labels: int, threads: int) -> tuple[int, int]:
    """Tokens in a batch and in a piece."""
    row, piece = 4 * padded(labels), setting("crf.piece-tokens")
    tokens = max(2 * piece, 1024 * setting("crf.batch-kb") // row)
    if sequences.contexts.height * labels * row > _MATRIX_BYTES_PER_THREAD and sequences.context_of is not None:
        tokens = min(tokens, max(64, _MATRIX_BYTES_PER_THREAD // (labels * row)))
    return tokens * threads, min(piece, tokens // 2)


def operations(sequences: Sequences, labels: int, bounds: np.ndarray) -> list[float]:
    """Roughly, for each run of sequences."""
    tokens = sequences.starts[bounds]
    return (padded(labels) * (8 * np.diff(sequences.tokens.starts[tokens]) + 4 * labels * np.diff(tokens))).tolist()


def gpu_bytes(sequences: Sequences, labels: int) -> tuple[float, float]:
    """For a token: three rows of scores, and its data in two batches. For a transition matrix: two copies."""
    row = 4.5 * padded(labels)
    return 3 * row + 2 * (total_bytes(sequences.tokens) / max(1, sequences.tokens.height) + 16), 2 * labels * row


def make_batch(sequences: Sequences, labels: int, first: int, last: int, piece_tokens: float) -> Batch:
    low, high = sequences.starts[first], sequences.starts[last]
    starts = sequences.starts[first : last + 1] - low
    pieces = np.arange(len(starts)) if piece_tokens <= 1 else cuts(starts, piece_tokens)
    numbers, piece_sizes = np.arange(len(pieces) - 1), np.diff(starts[pieces])
    order = np.lexsort((-np.diff(starts), np.repeat(numbers, np.diff(pieces))))
    if sequences.context_of is None:
        slots, owners, contexts = np.repeat(numbers, piece_sizes), numbers, np.zeros_like(numbers)
    else:
        keys, slots = np.unique(
            np.repeat(numbers << 32, piece_sizes) | sequences.context_of[low:high], return_inverse=True
        )
        owners, contexts = keys >> 32, keys & 0xFFFFFFFF
    piece_slots = np.searchsorted(owners, np.arange(len(pieces)))
    arrays = [array.astype(np.int32) for array in (starts, slots, pieces, piece_slots, order)]
    return Batch(
        Chains._make([labels, *arrays, int(piece_sizes.max()), int(np.diff(piece_slots).max())]),
        sequences.tokens.between(low, high),
        sequences.contexts.take(contexts),
        None if sequences.gold is None else sequences.gold[low:high],
        None if sequences.weights is None else sequences.weights[first:last],
    )


class Scorer:
    """The tables on a device, and room for the scores of one batch at a time."""

    def __init__(self, device: Device, parameters: Parameters) -> None:
        self.device, self.sparse, self.chain = device, device.sparse, device.chain
        self.table, self.edge_table = device.put((parameters.table, parameters.edge_table))
        self._labels, self._room = len(parameters.labels), {}  # type: ignore[var-annotated]

    def room(self, name: str, *shape: int) -> Array:
        """Rows of padded labels, in memory that later calls with this name use again."""
        size = int(np.prod(shape)) * padded(self._labels)
        if len(self._room.get(name, ())) < size:
            self._room.pop(name, None)
            self._room[name] = self.device.zeros(size + size // 8)
        return self._room[name][:size].reshape(*shape, -1)

    def scores(self, batch: Batch, weights: Array) -> tuple[Array, Array]:
        scores = self.room("scores", batch.tokens.height)
        transitions = self.room("transitions", batch.contexts.height, self._labels)
        self.sparse.gather(batch.contexts, self.edge_table, weights[self.table.size :], transitions)
        self.sparse.gather(batch.tokens, self.table, weights, scores)
        return scores, transitions
