"""Group sequences into batches whose scores stay in the cache, and group the batches into pieces for the splitter."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from manystream.hmm.emissions import Emission
from manystream.kernels import DOUBLE_LANES, Array, padded
from manystream.kernels.chain import Chains
from manystream.kernels.devices import Device
from manystream.runtime.settings import setting

_INTERLEAVED = 4  # the chain kernel advances so many sequences together
_WORK_WORTH_A_THREAD = 1 << 22  # steps times states times columns
_MAX_PIECES = 1024
# Each piece keeps separate sums, so that they can be added in a fixed order. This limits their total size.
_MAX_NUMBERS_IN_SUMS = 1 << 21
_BYTES_PER_SCORE = 8
_SCORES_PER_KB = 1024 // _BYTES_PER_SCORE

# Rough costs, by which the splitter sizes the pieces.
_OPERATIONS_PER_SCORE = 60
_OPERATIONS_PER_TERM = 4
_OPERATIONS_PER_TRANSITION = 12
_COPIES_OF_SCORES = 4
_COPIES_OF_TERMS = 2


class Batch(NamedTuple):
    """Neighbouring sequences that go through the kernels together."""

    sequences: slice  # among all sequences
    rows: slice  # among all rows
    chains: Chains
    first_rows: Array  # of each sequence, counted from the start of the batch
    last_rows: Array


def chains_of(starts: np.ndarray, states: int, slots: np.ndarray) -> Chains:
    """Describe sequences to the chain kernel, as one piece with one transition matrix.

    Sequence s has the rows from starts[s] up to starts[s + 1]. `slots` holds an int32 zero for each row.
    """
    lengths = np.diff(starts)
    longest_first = np.argsort(-lengths, kind="stable").astype(np.int32)
    interleaved_rows = int(lengths[longest_first[:_INTERLEAVED]].sum())
    sequence_bounds = np.array([0, len(lengths)], np.int32)
    slot_bounds = np.array([0, 1], np.int32)
    return Chains(
        states, starts.astype(np.int32), slots, sequence_bounds, slot_bounds, longest_first, interleaved_rows, 1
    )


def _batch_bounds(starts: np.ndarray, columns: int, threads: int) -> np.ndarray:
    """Return the first sequence of each batch, and then the number of sequences."""
    rows = int(starts[-1])
    sequences = len(starts) - 1
    scores_per_batch = _SCORES_PER_KB * setting("hmm.batch-kb")
    batch_count = padded(math.ceil(rows * columns / scores_per_batch), threads)
    bounds = np.searchsorted(starts, np.linspace(0, rows, batch_count + 1))
    if sequences >= _INTERLEAVED * threads:
        rounded_up = (bounds + _INTERLEAVED - 1) // _INTERLEAVED * _INTERLEAVED
        bounds = np.minimum(rounded_up, sequences)
    return np.unique(bounds)


class Layout:
    """The division of sequences into batches and pieces. Sequence s has the rows from starts[s] up to starts[s + 1]."""

    def __init__(self, starts: np.ndarray, states: int, emission: Emission, threads: int) -> None:
        self.starts = starts
        self._states = states
        moments, columns = emission.sums_shape
        threads = min(threads, 1 + int(starts[-1]) * states * columns // _WORK_WORTH_A_THREAD)
        self._batch_bounds = _batch_bounds(starts, columns, threads)

        batch_count = len(self._batch_bounds) - 1
        affordable_pieces = _MAX_NUMBERS_IN_SUMS // (moments * columns + states**2)
        piece_count = min(_MAX_PIECES, max(threads, affordable_pieces), batch_count)
        self._piece_bounds = np.arange(piece_count + 1) * batch_count // piece_count  # among the batches

        piece_rows = np.diff(starts[self._batch_bounds[self._piece_bounds]])
        emission_operations = columns * (_OPERATIONS_PER_TERM * emission.terms + _OPERATIONS_PER_SCORE)
        operations_per_row = emission_operations + _OPERATIONS_PER_TRANSITION * states**2
        bytes_per_row = _BYTES_PER_SCORE * (_COPIES_OF_SCORES * columns + _COPIES_OF_TERMS * emission.terms)
        self.piece_operations = (piece_rows * operations_per_row).tolist()
        self.piece_bytes = (piece_rows * bytes_per_row).tolist()

        longest_batch = np.diff(starts[self._batch_bounds]).max()
        self._shared_slots = np.zeros(longest_batch, np.int32)
        self._batches_by_piece: dict[int, list[Batch]] = {}

    def _batch(self, first: int, stop: int, slots: np.ndarray | None) -> Batch:
        """Return the batch of the sequences from `first` up to `stop`."""
        starts = self.starts[first : stop + 1] - self.starts[first]
        if slots is None:
            slots = np.zeros(starts[-1], np.int32)
        rows = slice(int(self.starts[first]), int(self.starts[stop]))
        return Batch(slice(first, stop), rows, chains_of(starts, self._states, slots), starts[:-1], starts[1:] - 1)

    def batches(self, device: Device, segment: range) -> list[Batch]:
        """Return the batches of a range of pieces. A GPU gets them joined, and a CPU asks for one piece at a time."""
        first_batch = self._piece_bounds[segment.start]
        stop_batch = self._piece_bounds[segment.stop]
        bounds = self._batch_bounds[first_batch : stop_batch + 1].tolist()
        if device.kind == "gpu":
            return [self._batch(bounds[0], bounds[-1], None)]
        if segment.start not in self._batches_by_piece:
            batches = [self._batch(first, stop, self._shared_slots) for first, stop in pairwise(bounds)]
            self._batches_by_piece[segment.start] = batches
        return self._batches_by_piece[segment.start]


class Workspace:
    """One thread's buffer for scores, which it reuses from batch to batch."""

    def __init__(self, device: Device, states: int) -> None:
        self._device = device
        self._width = padded(states, DOUBLE_LANES)
        self._buffer = device.zeros(0, np.float64)

    def score(self, emission: Emission, x: Array) -> tuple[Array, Array]:
        """Return the components' shares [step, column] and the states' scores [step, width], as views of the buffer.

        If each state has one component, both results are the same array of scores.
        """
        columns = emission.sums_shape[1]
        is_mixture = columns > self._width
        components_size = len(x) * columns
        size = components_size + len(x) * self._width if is_mixture else components_size
        if len(self._buffer) < size:
            self._buffer = self._device.zeros(size + size // 16, np.float64)  # the next batch may be a little larger
        components = self._buffer[:components_size].reshape(-1, columns)
        scores = self._buffer[components_size:size].reshape(-1, self._width) if is_mixture else components
        emission.score(self._device, x, components, scores)
        return components, scores
