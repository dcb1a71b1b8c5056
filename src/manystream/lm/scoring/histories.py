"""A pool of a network's states on its device, so that each distinct history is computed once."""

from itertools import groupby

import numpy as np

from manystream.kernels import Array
from manystream.kernels.feed import Feed
from manystream.kernels.prefixes.cpu import tree
from manystream.lm.predictor import Histories, with_room
from manystream.lm.rnn.network import Network
from manystream.lm.rnn.outputs import ExactOutput
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.text.corpus import as_known
from manystream.lm.text.vocabulary import END_ID, UNSEEN_CODE

# Each batch size is a recorded step. Work takes the largest that it can fill four times.
_BATCHES = {"cpu": (4, 16, 32, 64), "gpu": (128, 1024, 4096)}
_FIRST_CAPACITY = 1 << 15


def _in_rows(values: np.ndarray, batch: int, padding: int = -1) -> np.ndarray:
    rows = np.full((len(values) + -len(values) % batch, *values.shape[1:]), padding, np.int32)
    rows[: len(values)] = values
    return rows.reshape(len(rows) // batch, batch, *values.shape[1:])


class _Advance:
    """Take states from the pool, read a word in each, and put the results back."""

    def __init__(self, weights: DeviceWeights, pools: dict[int, Array], batch: int) -> None:
        backend, network = weights.backend, Network(weights, 1, batch)
        self._feed = feed = Feed(backend, dict.fromkeys(("parents", "inputs", "slots"), batch), {})
        keep = backend.memory.full(batch, value=1)
        network.pack()

        def step() -> None:
            for part, pool in pools.items():
                backend.rows.take(pool, feed["parents"], network.state()[part])
            network.forward(feed["inputs"], keep)
            for part, pool in pools.items():
                backend.rows.put(pool, feed["slots"], network.state(final=True)[part])

        self._loop = backend.loop(step, feed.words, keep[:1])

    def run(self, parents: np.ndarray, inputs: np.ndarray, slots: np.ndarray) -> None:
        rows = self._feed.blank(len(slots))
        rows["parents"], rows["inputs"], rows["slots"] = parents, inputs, slots
        self._loop.run(Feed.as_words(rows))


class _Score:
    def __init__(self, weights: DeviceWeights, output: ExactOutput, pool: Array, batch: int) -> None:
        backend, self._output = weights.backend, output
        self._feed = feed = Feed(backend, {"states": batch} | output.fields(batch), {})
        hidden, losses = backend.memory.empty(batch, weights.width), backend.memory.empty(batch, exact=True)

        def step() -> None:
            backend.rows.take(pool, feed["states"], hidden)
            output.score(hidden, feed, losses)

        self._loop = backend.loop(step, feed.words, losses)

    def run(self, states: np.ndarray, targets: np.ndarray, history: np.ndarray) -> np.ndarray:
        rows = self._feed.blank(len(states))
        rows["states"] = states
        self._output.fill(rows, targets, history)
        return self._loop.run(Feed.as_words(rows)).ravel()


class NetworkHistories(Histories):
    def __init__(self, weights: DeviceWeights, output: ExactOutput, unseen_loss: float) -> None:
        self._weights, self._output, self._unseen_loss, config = weights, output, unseen_loss, weights.config
        self._batches = np.array(_BATCHES[weights.backend.kind])
        # Keyed by their place in `Network.state`. Only an LSTM has a memory beside its hidden units.
        parts = range(0, 2 * config.layers, 1 if config.cell == "lstm" else 2)
        self._pools = {part: weights.backend.memory.empty(_FIRST_CAPACITY, weights.width) for part in parts}
        self._advances: dict[int, _Advance] = {}
        self._scores: dict[int, _Score] = {}
        self._latest = np.full((1, config.history), END_ID, np.int32)  # each state's words, for direct features
        self._size = 1
        start = np.array([-1]), np.array([weights.start_id]), np.array([0])
        self._advance(self._batches[0]).run(*(_in_rows(values, self._batches[0]) for values in start))

    def reset(self) -> None:
        self._size = 1

    def _batch(self, counts: np.ndarray | int) -> np.ndarray:
        return self._batches[np.maximum(0, np.searchsorted(4 * self._batches, counts, side="right") - 1)]

    def _advance(self, batch: int) -> _Advance:
        if batch not in self._advances:
            self._advances[batch] = _Advance(self._weights, self._pools, int(batch))
        return self._advances[batch]

    def _reserve(self, size: int) -> None:
        memory, capacity = self._weights.backend.memory, len(self._pools[0])
        self._latest = with_room(self._latest, size)
        if size > capacity:
            self._advances, self._scores = {}, {}  # they were recorded on the old arrays
            for part, old in self._pools.items():
                self._pools[part] = memory.empty(max(size, 2 * capacity), self._weights.width)
                memory.copy(old[: self._size], self._pools[part][: self._size])

    def extend(self, states: np.ndarray, codes: np.ndarray, waves: np.ndarray | None = None) -> np.ndarray:
        """`waves` are the sizes of consecutive groups, each of which may extend the states of earlier ones."""
        waves = np.array([len(states)]) if waves is None else waves
        ids, slots = as_known(codes, self._weights.vocabulary), self._size + np.arange(len(states))
        self._reserve(self._size + len(states))
        self._size += len(states)
        for back in range(self._latest.shape[1]):
            self._latest[slots, back] = self._latest[states, back - 1] if back else ids
        if self._weights.config.context == "independent":
            states = np.where(ids == END_ID, -1, states)
        done = 0
        for batch, group in groupby(
            zip(self._batch(waves).tolist(), waves.tolist(), strict=True), lambda pair: pair[0]
        ):
            sizes = np.array([size for _, size in group])
            padding, span = -sizes % batch, slice(done, done + sizes.sum())
            places = np.arange(sizes.sum()) + np.repeat(padding.cumsum() - padding, sizes)
            rows = np.full((3, (sizes + padding).sum()), -1, np.int32)
            rows[:, places] = states[span], ids[span], slots[span]
            if done < (done := span.stop):
                self._advance(batch).run(*rows.reshape(3, -1, batch))
        return slots

    def losses(self, states: np.ndarray, codes: np.ndarray) -> np.ndarray:
        ids, losses = as_known(codes, self._weights.vocabulary), np.empty(len(codes), np.float32)
        if len(ids) == 0:
            return losses
        batch = 4 * int(self._batch(len(ids) // 4))
        if batch not in self._scores:
            top = self._pools[2 * self._weights.config.layers - 2]
            self._scores[batch] = _Score(self._weights, self._output, top, batch)
        # A class is a run of ids, so in this order its rows stay in cache.
        order = np.sort(ids.astype(np.int64) << 32 | np.arange(len(ids))) & 0xFFFFFFFF
        rows = (_in_rows(values, batch) for values in (states[order], ids[order], self._latest[states[order]]))
        losses[order] = self._scores[batch].run(*rows)[: len(ids)]
        losses[ids == UNSEEN_CODE] = self._unseen_loss
        return losses

    def sentences(self, ids: np.ndarray, ends: np.ndarray, follows: np.ndarray | None = None) -> np.ndarray:
        """The loss of each id, with every distinct prefix read and scored once. Resets the pool."""
        prefixes = tree(ids, ends, np.full(len(ends), -1) if follows is None else follows)
        inner = np.flatnonzero(np.bincount(prefixes.parents[1:]))[1:]  # a leaf's state is never needed
        inner = inner[np.argsort(prefixes.depths[inner], kind="stable")]
        states = np.zeros(len(prefixes.parents), np.int32)
        states[inner] = 1 + np.arange(len(inner))
        self.reset()
        self.extend(states[prefixes.parents[inner]], prefixes.words[inner], np.bincount(prefixes.depths[inner])[1:])
        return self.losses(states[prefixes.parents[1:]], prefixes.words[1:])[prefixes.nodes - 1]
