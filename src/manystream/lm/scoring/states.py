"""A network's states on its device, and the recorded steps that advance and score them."""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from manystream.kernels import Array
from manystream.kernels.feed import Feed
from manystream.kernels.prefixes.cpu import tree
from manystream.lm.histories import POOL_SLOTS, START, States, with_room
from manystream.lm.rnn.network import Network
from manystream.lm.rnn.outputs import ExactOutput
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.text.corpus import as_known
from manystream.lm.text.vocabulary import END_ID, UNSEEN_CODE

# Each batch size is a recorded step. Work takes the largest that it can fill four times.
_BATCHES = {"cpu": (4, 16, 32, 64), "gpu": (128, 1024, 4096)}
_DISTRIBUTIONS_AT_ONCE = 128


def _in_rows(values: np.ndarray, batch: int, padding: int = -1) -> np.ndarray:
    rows = np.full((len(values) + -len(values) % batch, *values.shape[1:]), padding, np.int32)
    rows[: len(values)] = values
    return rows.reshape(len(rows) // batch, batch, *values.shape[1:])


def _log_softmax(scores: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Within each run of columns."""
    bounds = np.unique(bounds)  # a class of rnnlm's may be empty
    sizes = np.diff(bounds)
    scores = scores - np.repeat(np.maximum.reduceat(scores, bounds[:-1], axis=1), sizes, axis=1)
    totals = np.add.reduceat(np.exp(scores), bounds[:-1], axis=1, dtype=np.float64)
    return scores - np.repeat(np.log(totals), sizes, axis=1)


class _Advance:
    """Take states from the pool, read a word in each, and put the results back."""

    def __init__(self, weights: DeviceWeights, pools: dict[int, Array], batch: int) -> None:
        device, network = weights.device, Network(weights, 1, batch)
        self._feed = feed = Feed(device, dict.fromkeys(("parents", "inputs", "slots"), batch), {})
        keep = device.full(batch, value=1)
        network.pack()

        def step() -> None:
            for part, pool in pools.items():
                device.rows.take(pool, feed["parents"], network.state()[part])
            network.forward(feed["inputs"], keep)
            for part, pool in pools.items():
                device.rows.put(pool, feed["slots"], network.state(final=True)[part])

        self._loop = device.record_loop(step, feed.buffer, keep[:1])

    def run(self, parents: np.ndarray, inputs: np.ndarray, slots: np.ndarray) -> None:
        rows = self._feed.blank(len(slots))
        rows["parents"], rows["inputs"], rows["slots"] = parents, inputs, slots
        self._loop(Feed.as_matrix(rows))


class _Score:
    def __init__(self, weights: DeviceWeights, output: ExactOutput, pool: Array, batch: int) -> None:
        device, self._output = weights.device, output
        self._feed = feed = Feed(device, {"states": batch} | output.fields(batch), {})
        hidden, losses = device.empty(batch, weights.width), device.empty(batch, exact=True)

        def step() -> None:
            device.rows.take(pool, feed["states"], hidden)
            output.score(hidden, feed, losses)

        self._loop = device.record_loop(step, feed.buffer, losses)

    def run(self, states: np.ndarray, targets: np.ndarray, history: np.ndarray) -> np.ndarray:
        rows = self._feed.blank(len(states))
        rows["states"] = states
        self._output.fill(rows, targets, history)
        return self._loop(Feed.as_matrix(rows)).ravel()


class NetworkStates(States):
    def __init__(self, weights: DeviceWeights, output: ExactOutput, unseen_loss: float) -> None:
        self._weights, self._output, self._unseen_loss, config = weights, output, unseen_loss, weights.config
        self._batches = np.array(_BATCHES[weights.device.kind])
        # Keyed by their place in `Network.state`. Only an LSTM has a memory beside its hidden units.
        parts = range(0, 2 * config.layers, 1 if config.cell == "lstm" else 2)
        self._pools = {part: weights.device.empty(POOL_SLOTS, weights.width) for part in parts}
        self._advances: dict[int, _Advance] = {}
        self._scores: dict[int, _Score] = {}
        self._latest = np.full((1, config.history), END_ID, np.int32)  # each state's words, for direct features
        self._device = weights.device
        start = np.array([-1]), np.array([weights.start_id]), np.array([START])
        self._advance(self._batches[0]).run(*(_in_rows(values, self._batches[0]) for values in start))

    @property
    def _top(self) -> Array:
        """The last layer's hidden units."""
        return self._pools[2 * self._weights.config.layers - 2]

    def _batch(self, counts: np.ndarray | int) -> np.ndarray:
        return self._batches[np.maximum(0, np.searchsorted(4 * self._batches, counts, side="right") - 1)]

    def _advance(self, batch: int) -> _Advance:
        if batch not in self._advances:
            self._advances[batch] = _Advance(self._weights, self._pools, int(batch))
        return self._advances[batch]

    def reserve(self, slots: int) -> None:
        capacity = len(self._top)
        self._latest = with_room(self._latest, slots)
        if slots > capacity:
            self._advances, self._scores = {}, {}  # they were recorded on the old arrays
            for part, old in self._pools.items():
                self._pools[part] = self._device.empty(max(slots, 2 * capacity), self._weights.width)
                self._device.copy(old, self._pools[part][:capacity])

    def advance(
        self, parents: np.ndarray, codes: np.ndarray, slots: np.ndarray, waves: np.ndarray | None = None
    ) -> None:
        """`waves` are the sizes of consecutive groups, each of which may extend the states of earlier ones."""
        waves = np.array([len(parents)]) if waves is None else waves
        ids = as_known(codes, self._weights.vocabulary)
        for back in range(self._latest.shape[1]):
            self._latest[slots, back] = self._latest[parents, back - 1] if back else ids
        if self._weights.config.context == "independent":
            parents = np.where(ids == END_ID, -1, parents)
        done = 0
        for batch, group in groupby(
            zip(self._batch(waves).tolist(), waves.tolist(), strict=True), lambda pair: pair[0]
        ):
            sizes = np.array([size for _, size in group])
            padding, span = -sizes % batch, slice(done, done + sizes.sum())
            places = np.arange(sizes.sum()) + np.repeat(padding.cumsum() - padding, sizes)
            rows = np.full((3, (sizes + padding).sum()), -1, np.int32)
            rows[:, places] = parents[span], ids[span], slots[span]
            if done < (done := span.stop):
                self._advance(batch).run(*rows.reshape(3, -1, batch))

    def _scored(self, slots: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Return each word's loss, with a normaliser of its own."""
        losses = np.empty(len(ids), np.float32)
        if len(ids) == 0:
            return losses
        batch = 4 * int(self._batch(len(ids) // 4))
        if batch not in self._scores:
            self._scores[batch] = _Score(self._weights, self._output, self._top, batch)
        # A class is a run of ids, so in this order its rows stay in cache.
        order = np.sort(ids.astype(np.int64) << 32 | np.arange(len(ids))) & 0xFFFFFFFF
        rows = (_in_rows(values, batch) for values in (slots[order], ids[order], self._latest[slots[order]]))
        losses[order] = self._scores[batch].run(*rows)[: len(ids)]
        losses[ids == UNSEEN_CODE] = self._unseen_loss
        return losses

    def _logit_gaps(self, slots: np.ndarray, ids: np.ndarray, other_ids: np.ndarray) -> np.ndarray:
        table, bias = self._weights.output_table, self._weights.arrays["output.bias"]
        slots, ids, other_ids = map(self._device.array, (slots, ids, other_ids))
        products = (self._top[slots] * (table[ids] - table[other_ids])).sum(1)
        return self._device.get(products + bias[ids] - bias[other_ids])

    def losses(self, slots: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Words of one class after one history share a normaliser, so their losses differ as their logits do."""
        vocabulary = self._weights.vocabulary
        ids = as_known(codes, vocabulary)
        groups = ids if self._output.direct else np.where(ids >= 0, vocabulary.class_of[ids], UNSEEN_CODE)
        keys = slots.astype(np.int64) << 32 | groups - UNSEEN_CODE
        _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        losses, leaders = self._scored(slots[firsts], ids[firsts])[inverse], ids[firsts][inverse]
        if len(others := np.flatnonzero(ids != leaders)):
            losses[others] -= self._logit_gaps(slots[others], ids[others], leaders[others])
        return losses

    @cached_property
    def _factors(self) -> list[tuple[Any, np.ndarray, np.ndarray]]:
        """Packed rows, bias and normalisation runs: of the words, then of the classes if there are any."""
        weights, vocabulary = self._weights, self._weights.vocabulary
        tables = [(weights.output_table, "output.bias", vocabulary.class_bounds)]
        if weights.config.output == "class":
            tables.append((weights.arrays["classes.weights"], "classes.bias", np.array([0, vocabulary.class_count])))
        return [
            (weights.device.pack(table, transpose=True), self._device.get(weights.arrays[bias]), bounds)
            for table, bias, bounds in tables
        ]

    def all_losses(self, slots: np.ndarray) -> np.ndarray:
        vocabulary = self._weights.vocabulary
        losses = np.zeros((len(slots), len(vocabulary)))
        for first in range(0, len(slots), _DISTRIBUTIONS_AT_ONCE):
            rows = slice(first, first + _DISTRIBUTIONS_AT_ONCE)
            hidden = self._top[self._device.array(slots[rows])]
            for level, (packed, bias, bounds) in enumerate(self._factors):
                logits = self._device.empty(len(hidden), len(bias))
                self._weights.device.matmul.multiply(hidden, packed, logits)
                scores = (self._device.get(logits) + bias)[:, : bounds[-1]]
                if self._output.direct:
                    scores += self._output.direct.all_logits(self._latest[slots[rows]], of_classes=level == 1)
                scores = _log_softmax(scores, bounds)
                losses[rows] -= scores[:, vocabulary.class_of] if level else scores
        return losses

    def export(self, slots: np.ndarray) -> list[np.ndarray]:
        places = self._device.array(slots)
        return [self._latest[slots], *(self._device.get(pool[places]) for pool in self._pools.values())]

    def restore(self, slots: np.ndarray, arrays: Iterator[np.ndarray]) -> None:
        places, self._latest[slots] = self._device.array(slots), next(arrays)
        for pool in self._pools.values():
            pool[places] = self._device.array(next(arrays))

    def sentences(self, ids: np.ndarray, ends: np.ndarray, follows: np.ndarray | None = None) -> np.ndarray:
        """The loss of each id, with every distinct prefix read and scored once. Overwrites the slots."""
        prefixes = tree(ids, ends, np.full(len(ends), -1) if follows is None else follows)
        inner = np.flatnonzero(np.bincount(prefixes.parents[1:]))[1:]  # a leaf's state is never needed
        inner = inner[np.argsort(prefixes.depths[inner], kind="stable")]
        states = np.zeros(len(prefixes.parents), np.int32)
        states[inner] = 1 + np.arange(len(inner))
        self.reserve(1 + len(inner))
        waves = np.bincount(prefixes.depths[inner])[1:]
        self.advance(states[prefixes.parents[inner]], prefixes.words[inner], states[inner], waves)
        return self._scored(states[prefixes.parents[1:]], prefixes.words[1:])[prefixes.nodes - 1]
