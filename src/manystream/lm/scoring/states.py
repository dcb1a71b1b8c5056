"""A network's states on its device, and the recorded steps that advance and score them.

The states are rows of a few large arrays, the *pools*. A state's row is its *slot*.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from operator import itemgetter

import numpy as np

from manystream.kernels import Array, padded
from manystream.kernels.feed import Feed
from manystream.kernels.prefixes.cpu import tree
from manystream.lm.histories import POOL_SLOTS, START, States, pair_keys
from manystream.lm.rnn.input_gates import InputGates
from manystream.lm.rnn.network import Network, carried_states
from manystream.lm.rnn.outputs import ExactOutput
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.scoring.distributions import Distributions
from manystream.lm.text.corpus import with_unknown_id
from manystream.lm.text.vocabulary import END_ID, UNSEEN_CODE
from manystream.runtime.buffers import with_capacity

# A step is recorded for each of these batch sizes. Work takes the largest that it can fill `_MIN_BATCHES` times.
_BATCHES = {"cpu": (4, 16, 32, 64), "gpu": (128, 1024, 4096)}
_MIN_BATCHES = 4
_SCORING_BATCH_FACTOR = 4  # a step that scores has a batch this many times that of a step that advances
_DISTRIBUTIONS_AT_ONCE = 128
_NO_SLOT = -1  # as a parent it gives a reset state, and it pads a batch


def _in_batches(values: np.ndarray, batch_size: int) -> np.ndarray:
    """Return the values as int32 with a new first axis for the batch. The last batch is padded with −1."""
    padded_length = padded(len(values), batch_size)
    rows = np.full((padded_length, *values.shape[1:]), _NO_SLOT, np.int32)
    rows[: len(values)] = values
    return rows.reshape(padded_length // batch_size, batch_size, *values.shape[1:])


def _stable_order(ids: np.ndarray) -> np.ndarray:
    """Return what a stable `argsort` would. Sorting each id with its index in one integer is faster."""
    keys = (ids.astype(np.int64) << 32) | np.arange(len(ids))
    return np.sort(keys) & 0xFFFFFFFF


class _AdvanceStep:
    """A recorded step that takes a batch of states from the pools, reads a word in each, and stores the results."""

    def __init__(
        self, weights: DeviceWeights, input_gates: InputGates | None, pools: dict[int, Array], batch_size: int
    ) -> None:
        device = weights.device
        self._input_gates = input_gates
        network = Network(weights, 1, batch_size, input_gates=input_gates)
        feed = Feed(device, dict.fromkeys(("parents", "inputs", "slots"), batch_size), {})
        self._feed = feed
        keep = device.full(batch_size, value=1)
        network.pack()

        def step() -> None:
            for part, pool in pools.items():
                device.rows.take(pool, feed["parents"], network.state()[part])
            network.forward(feed["inputs"], keep)
            for part, pool in pools.items():
                device.rows.put(pool, feed["slots"], network.state(final=True)[part])

        unused_result = keep[:1]  # a loop must return something
        self._loop = device.record_loop(step, feed.buffer, unused_result)

    def run(self, parents: np.ndarray, inputs: np.ndarray, slots: np.ndarray) -> None:
        """Run the step once for each row of these arrays of [batches, batch size], in order."""
        rows = self._feed.blank(len(slots))
        rows["parents"] = parents
        rows["inputs"] = inputs
        rows["slots"] = slots
        if self._input_gates:
            self._input_gates.run(self._loop, rows)
        else:
            self._loop(Feed.as_matrix(rows))


class _ScoreStep:
    """A recorded step that computes the loss of one word in each of a batch of states."""

    def __init__(self, weights: DeviceWeights, output: ExactOutput, pool: Array, batch_size: int) -> None:
        device = weights.device
        feed = Feed(device, {"states": batch_size} | output.fields(batch_size), {})
        self._feed = feed
        self._output = output
        hidden = device.empty(batch_size, weights.width)
        losses = device.empty(batch_size, exact=True)

        def step() -> None:
            device.rows.take(pool, feed["states"], hidden)
            output.score(hidden, feed, losses)

        self._loop = device.record_loop(step, feed.buffer, losses)

    def run(self, slots: np.ndarray, targets: np.ndarray, history: np.ndarray) -> np.ndarray:
        """Run the step once for each row of these arrays of [batches, batch size], and return all losses in a row."""
        rows = self._feed.blank(len(slots))
        rows["states"] = slots
        self._output.fill(rows, targets, history)
        return self._loop(Feed.as_matrix(rows)).ravel()


class NetworkStates(States):
    """The states of a recurrent network. A word outside a closed vocabulary gets `unseen_loss`."""

    def __init__(self, weights: DeviceWeights, output: ExactOutput, unseen_loss: float) -> None:
        config = weights.config
        self._weights = weights
        self._device = weights.device
        self._output = output
        self._unseen_loss = unseen_loss
        self._input_gates = InputGates.suiting(weights)
        self._batch_sizes = np.array(_BATCHES[weights.device.kind])
        self._advance_steps: dict[int, _AdvanceStep] = {}
        self._score_steps: dict[int, _ScoreStep] = {}

        # The pools are keyed by their index in `Network.state`.
        parts = carried_states(config)
        self._pools = {part: weights.device.empty(POOL_SLOTS, weights.width) for part in parts}
        # Each state's latest words, last first, for the n-gram vectors and the direct features.
        self._recent_words = np.full((1, config.history), END_ID, np.int32)
        self._fill_start()

    def _fill_start(self) -> None:
        """Compute the state at the start of a sentence: a reset state that has read the start word."""
        batch_size = int(self._batch_sizes[0])
        self._advance_step(batch_size).run(
            parents=_in_batches(np.array([_NO_SLOT]), batch_size),
            inputs=_in_batches(np.array([self._weights.start_id]), batch_size),
            slots=_in_batches(np.array([START]), batch_size),
        )

    @property
    def _top_hidden(self) -> Array:
        """The pool of the last layer's hidden units."""
        return self._pools[2 * self._weights.config.layers - 2]

    def _batch_size_for(self, counts: np.ndarray | int) -> np.ndarray:
        """Return the batch size that suits each of these numbers of states."""
        largest_filled = np.searchsorted(_MIN_BATCHES * self._batch_sizes, counts, side="right") - 1
        return self._batch_sizes[np.maximum(0, largest_filled)]

    def _advance_step(self, batch_size: int) -> _AdvanceStep:
        if batch_size not in self._advance_steps:
            self._advance_steps[batch_size] = _AdvanceStep(self._weights, self._input_gates, self._pools, batch_size)
        return self._advance_steps[batch_size]

    def reserve(self, slots: int) -> None:
        capacity = len(self._top_hidden)
        self._recent_words = with_capacity(self._recent_words, slots)
        if slots <= capacity:
            return
        # The steps were recorded on the old arrays.
        self._advance_steps = {}
        self._score_steps = {}
        for part, old_pool in self._pools.items():
            self._pools[part] = self._device.empty(max(slots, 2 * capacity), self._weights.width)
            self._device.copy(old_pool, self._pools[part][:capacity])

    def advance(
        self, parents: np.ndarray, codes: np.ndarray, slots: np.ndarray, waves: np.ndarray | None = None
    ) -> None:
        """Fill each slot with the state that its parent reaches by reading its code.

        `waves` divides the arrays into consecutive groups of these sizes. A wave's parents may be slots that earlier
        waves fill.
        """
        if waves is None:
            waves = np.array([len(parents)])
        ids = with_unknown_id(codes, self._weights.vocabulary)
        for back in range(self._recent_words.shape[1]):
            self._recent_words[slots, back] = self._recent_words[parents, back - 1] if back else ids
        if self._weights.config.context == "independent":
            parents = np.where(ids == END_ID, _NO_SLOT, parents)

        # Neighbouring waves that take the same batch size are run by one call.
        start = 0
        sized_waves = zip(self._batch_size_for(waves).tolist(), waves.tolist(), strict=True)
        for batch_size, group in groupby(sized_waves, key=itemgetter(0)):
            wave_sizes = np.array([size for _, size in group])
            stop = start + wave_sizes.sum()
            if stop > start:
                self._run_waves(batch_size, wave_sizes, (parents[start:stop], ids[start:stop], slots[start:stop]))
            start = stop

    def _run_waves(self, batch_size: int, wave_sizes: np.ndarray, columns: tuple[np.ndarray, ...]) -> None:
        """Advance consecutive waves, whose parents, word ids and slots are the three `columns`.

        Each wave is padded to whole batches, so that no batch holds both a state and its parent.
        """
        padding = -wave_sizes % batch_size
        indices = np.arange(len(columns[0])) + np.repeat(padding.cumsum() - padding, wave_sizes)
        padded_columns = np.full((3, (wave_sizes + padding).sum()), _NO_SLOT, np.int32)
        padded_columns[:, indices] = columns
        parents, inputs, slots = padded_columns.reshape(3, -1, batch_size)
        self._advance_step(batch_size).run(parents, inputs, slots)

    def _score_each(self, slots: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Return the loss of each word in its state. The softmax is computed anew for every one."""
        losses = np.empty(len(ids), np.float32)
        if len(ids) == 0:
            return losses
        batch_size = _SCORING_BATCH_FACTOR * int(self._batch_size_for(len(ids) // _SCORING_BATCH_FACTOR))
        if batch_size not in self._score_steps:
            self._score_steps[batch_size] = _ScoreStep(self._weights, self._output, self._top_hidden, batch_size)
        order = _stable_order(ids)  # a class is a run of ids, so in this order its rows stay in cache
        ordered_slots = slots[order]
        padded_losses = self._score_steps[batch_size].run(
            slots=_in_batches(ordered_slots, batch_size),
            targets=_in_batches(ids[order], batch_size),
            history=_in_batches(self._recent_words[ordered_slots], batch_size),
        )
        losses[order] = padded_losses[: len(ids)]
        losses[ids == UNSEEN_CODE] = self._unseen_loss
        return losses

    def _output_inputs(self, slots: np.ndarray) -> Array:
        """Return the vectors that the output rows are multiplied by, in these states."""
        hidden = self._top_hidden[self._device.array(slots)]
        if ngrams := self._output.ngrams:
            ngrams.add(hidden, self._device.array(ngrams.rows_of(self._recent_words[slots]).ravel()))
        return hidden

    def _logit_gaps(self, slots: np.ndarray, ids: np.ndarray, other_ids: np.ndarray) -> np.ndarray:
        """Return, in each state, the logit of one word minus that of another."""
        table = self._weights.output_table
        bias = self._weights.arrays["output.bias"]
        ids, other_ids = map(self._device.array, (ids, other_ids))
        products = (self._output_inputs(slots) * (table[ids] - table[other_ids])).sum(1)
        return self._device.get(products + bias[ids] - bias[other_ids])

    def losses(self, slots: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the loss of each code in its state, in nats.

        Words of one class in one state share a softmax, so their losses differ as their logits do. Only the first of
        such a group, its leader, is scored in full. With direct features, only equal words form a group.
        """
        vocabulary = self._weights.vocabulary
        ids = with_unknown_id(codes, vocabulary)
        groups = ids if self._output.direct else np.where(ids >= 0, vocabulary.class_of[ids], UNSEEN_CODE)
        _, leaders, group_of = np.unique(pair_keys(slots, groups), return_index=True, return_inverse=True)
        losses = self._score_each(slots[leaders], ids[leaders])[group_of]
        leader_ids = ids[leaders][group_of]
        followers = np.flatnonzero(ids != leader_ids)
        if len(followers):
            losses[followers] -= self._logit_gaps(slots[followers], ids[followers], leader_ids[followers])
        return losses

    @cached_property
    def _distributions(self) -> Distributions:
        return Distributions(self._weights, self._output.direct)

    def all_losses(self, slots: np.ndarray) -> np.ndarray:
        losses = np.empty((len(slots), len(self._weights.vocabulary)))
        for first in range(0, len(slots), _DISTRIBUTIONS_AT_ONCE):
            rows = slice(first, first + _DISTRIBUTIONS_AT_ONCE)
            hidden = self._output_inputs(slots[rows])
            self._distributions.compute(hidden, self._recent_words[slots[rows]], 1, losses[rows])
        return losses

    def export(self, slots: np.ndarray) -> list[np.ndarray]:
        device_slots = self._device.array(slots)
        states = [self._device.get(pool[device_slots]) for pool in self._pools.values()]
        return [self._recent_words[slots], *states]

    def restore(self, slots: np.ndarray, arrays: Iterator[np.ndarray]) -> None:
        device_slots = self._device.array(slots)
        self._recent_words[slots] = next(arrays)
        for pool in self._pools.values():
            pool[device_slots] = self._device.array(next(arrays))

    def sentences(self, ids: np.ndarray, ends: np.ndarray, follows: np.ndarray | None = None) -> np.ndarray:
        """Return the loss of each id, with every distinct prefix read and scored once. This overwrites the slots.

        Sentence i stops before ids[ends[i]]. It continues the earlier sentence follows[i], unless that is −1.
        """
        if follows is None:
            follows = np.full(len(ends), -1)
        prefixes = tree(ids, ends, follows)

        # Only the nodes that have children need a state, and the root's is START. Each depth is a wave.
        inner_nodes = np.flatnonzero(np.bincount(prefixes.parents[1:]))[1:]
        inner_nodes = inner_nodes[np.argsort(prefixes.depths[inner_nodes], kind="stable")]
        slot_of = np.zeros(len(prefixes.parents), np.int32)
        slot_of[inner_nodes] = 1 + np.arange(len(inner_nodes))
        self.reserve(1 + len(inner_nodes))
        waves = np.bincount(prefixes.depths[inner_nodes])[1:]
        self.advance(slot_of[prefixes.parents[inner_nodes]], prefixes.words[inner_nodes], slot_of[inner_nodes], waves)

        node_losses = self._score_each(slot_of[prefixes.parents[1:]], prefixes.words[1:])  # of all but the root
        return node_losses[prefixes.nodes - 1]
