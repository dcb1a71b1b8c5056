"""Group sequences in batches whose scores stay in a cache, and those in pieces for the splitter."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from manystream.hmm.emissions import Emission
from manystream.kernels import DOUBLE_LANES, Array, padded
from manystream.kernels.chain import Chains
from manystream.kernels.devices import Device
from manystream.runtime.settings import setting

_IN_STEP = 4  # sequences that the chain kernel advances together
_WORK_WORTH_A_THREAD = 1 << 22  # rows times states times columns
_NUMBERS_IN_SUMS = 1 << 21  # of all pieces, each of which keeps its own so that they can be added in order
_MOST_PIECES, _STEPS_A_SCORE, _COPIES_OF_SCORES = 1024, 60, 4


class Batch(NamedTuple):
    members: slice
    rows: slice
    chains: Chains
    firsts: Array  # each member's first row in the batch
    lasts: Array


def chains_of(starts: np.ndarray, states: int, slots: np.ndarray) -> Chains:
    """Describe sequences that share one transition matrix, as one piece."""
    lengths, piece = np.diff(starts), np.array([0, 1], np.int32)
    order = np.argsort(-lengths, kind="stable").astype(np.int32)
    in_step = int(lengths[order[:_IN_STEP]].sum())
    return Chains(states, starts.astype(np.int32), slots, piece * np.int32(len(lengths)), piece, order, in_step, 1)


class Layout:
    def __init__(self, starts: np.ndarray, states: int, emission: Emission, threads: int) -> None:
        self.starts, self._states, (terms, columns) = starts, states, emission.sums_shape
        total, members = int(starts[-1]), len(starts) - 1
        threads = min(threads, 1 + total * states * columns // _WORK_WORTH_A_THREAD)
        count = padded(-(-total * columns // (128 * setting("hmm.batch-kb"))), threads)
        bounds = np.searchsorted(starts, np.linspace(0, total, count + 1))
        if members >= _IN_STEP * threads:
            bounds = np.minimum(-(-bounds // _IN_STEP) * _IN_STEP, members)
        self._bounds = np.unique(bounds)
        most = min(_MOST_PIECES, max(threads, _NUMBERS_IN_SUMS // (terms * columns + states**2)), len(self._bounds) - 1)
        self._pieces = np.arange(most + 1) * (len(self._bounds) - 1) // most
        rows, features = np.diff(starts[self._bounds[self._pieces]]), emission.terms
        self.sizes = (rows * (columns * (4 * features + _STEPS_A_SCORE) + 12 * states**2)).tolist()
        self.footprints = (8 * rows * (_COPIES_OF_SCORES * columns + 2 * features)).tolist()
        self._slots, self._kept = np.zeros(np.diff(starts[self._bounds]).max(), np.int32), dict[int, list[Batch]]()

    def _batch(self, first: int, last: int, slots: np.ndarray | None) -> Batch:
        own = self.starts[first : last + 1] - self.starts[first]
        chains = chains_of(own, self._states, np.zeros(own[-1], np.int32) if slots is None else slots)
        return Batch(slice(first, last), slice(*self.starts[[first, last]].tolist()), chains, own[:-1], own[1:] - 1)

    def batches(self, device: Device, segment: range) -> list[Batch]:
        bounds = self._bounds[self._pieces[segment.start] : self._pieces[segment.stop] + 1].tolist()
        if device.kind == "gpu":
            return [self._batch(bounds[0], bounds[-1], None)]
        if segment.start not in self._kept:
            self._kept[segment.start] = [self._batch(*own, self._slots) for own in pairwise(bounds)]
        return self._kept[segment.start]


class Workspace:
    """One thread's room for scores, which it keeps from batch to batch."""

    def __init__(self, device: Device, states: int) -> None:
        self._device, self._width = device, padded(states, DOUBLE_LANES)
        self._room = device.zeros(0, np.float64)

    def scores(self, emission: Emission, x: Array) -> tuple[Array, Array]:
        """Of the components, and of the states."""
        columns = emission.sums_shape[1]
        size = len(x) * (columns + self._width * (columns > self._width))
        if len(self._room) < size:
            self._room = self._device.zeros(size + size // 16, np.float64)
        components = scores = self._room[: len(x) * columns].reshape(-1, columns)
        if columns > self._width:
            scores = self._room[len(x) * columns : size].reshape(-1, self._width)
        emission.score(self._device, x, components, scores)
        return components, scores
