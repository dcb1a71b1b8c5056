"""Step a network through a few histories on a CPU, straight from the arrays of a public `State`.

For so few, the work of a pool would take ten times as long as the arithmetic. Here a call copies its states into a
recorded step, replays it, and copies the results out.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from manystream.kernels import padded
from manystream.kernels.devices import CpuDevice
from manystream.kernels.feed import Feed
from manystream.lm.predictor import LN_10
from manystream.lm.rnn.input_gates import InputGates
from manystream.lm.rnn.network import Network, carried_states
from manystream.lm.rnn.outputs import ExactOutput
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.scoring.distributions import Distributions
from manystream.lm.text.vocabulary import END_ID

MOST_HISTORIES = 128
_ROWS_PER_TILE = 4  # larger batches are rounded up to a multiple of this
_MOST_RECORDED_SCORES = 1 << 16  # more take longer to copy out of a recorded step than the calls that it saves
_WORDS_READY_AT_FIRST = 4096  # whose input products are made in one batch, which is far quicker than one by one
_WORK_WORTH_THREADS = 3e7  # operations; less is over before a thread has started

Arrays = list[np.ndarray]  # as `NetworkStates.export` gives them: the latest words, and then the layers' states


class _Shared:
    """The packed weights that the steps of all batch sizes use."""

    def __init__(self, weights: DeviceWeights) -> None:
        self.threads = weights.device.threads
        self.weights = weights.on(CpuDevice(1, weights.device.precision))
        self.input_gates = InputGates.suiting(self.weights)
        if self.input_gates:
            self.input_gates.rows_of(np.argsort(-weights.vocabulary.counts, kind="stable")[:_WORDS_READY_AT_FIRST])
        self.network = Network(self.weights, 1, 1, input_gates=self.input_gates)
        self.network.pack()
        self.output = ExactOutput(self.weights)
        self.output.pack()

    @cached_property
    def distributions(self) -> Distributions:
        return Distributions(self.weights, direct=None)

    def record(self, step: Callable[[], object], operations: float) -> Callable[[], object]:
        """Record a step of about so many operations."""
        return CpuDevice(self.threads if operations > _WORK_WORTH_THREADS else 1).record(step)


class Batch:
    """The steps for one batch size. Rows that a call does not fill keep earlier values, whose results are ignored."""

    def __init__(self, shared: _Shared, size: int) -> None:
        self._shared = shared
        self._size = size
        self._weights = weights = shared.weights
        self._device = device = weights.device
        self._resets_at_end = weights.config.context == "independent"
        self._network = Network(weights, 1, size, input_gates=shared.input_gates)
        self._network.use_packing_of(shared.network)
        parts = carried_states(weights.config)
        self._before = [self._network.state()[part] for part in parts]
        self._after = [self._network.state(final=True)[part] for part in parts]
        self._top_index = 1 + parts.index(2 * weights.config.layers - 2)  # of the last layer's hidden units
        self._inputs = np.full(size, -1, np.int32)

        self._feed = Feed(device, shared.output.fields(size), {})
        self._fields = self._feed.from_matrix(self._feed.buffer[None])
        self._targets = np.zeros((1, size), np.int32)
        self._history = np.zeros((1, size, weights.config.history), np.int32)
        self._hidden = device.full(size, weights.width, value=0)
        self._losses = device.empty(size)

    @cached_property
    def _advance(self) -> Callable[[], object]:
        keep = self._device.full(self._size, value=1)
        operations = 2 * self._size * len(self._weights.flat)
        return self._shared.record(lambda: self._network.forward(self._inputs, keep), operations)

    def advance(self, arrays: Arrays, ids: np.ndarray) -> Arrays:
        count = len(ids)
        recent_words, *states = arrays
        for state, before in zip(states, self._before, strict=True):
            before[:count] = state
        if self._resets_at_end and END_ID in ids.tolist():
            for before in self._before:
                before[:count][ids == END_ID] = 0
        input_gates = self._shared.input_gates
        self._inputs[:count] = input_gates.rows_of(ids) if input_gates else ids
        self._advance()
        if recent_words.shape[1]:
            recent_words = np.concatenate([ids[:, None], recent_words[:, :-1]], axis=1)
        return [recent_words, *[after[:count].copy() for after in self._after]]

    def _load_output_inputs(self, arrays: Arrays) -> None:
        count = len(arrays[0])
        self._hidden[:count] = arrays[self._top_index]
        self._history[0, :count] = arrays[0]
        self._shared.output.fill(self._fields, self._targets, self._history)

    @cached_property
    def _score(self) -> Callable[[], object]:
        vocabulary = self._weights.vocabulary
        operations = 2 * self._hidden.size * (vocabulary.class_count + len(vocabulary) / vocabulary.class_count)
        return self._shared.record(
            lambda: self._shared.output.score(self._hidden, self._feed, self._losses), operations
        )

    def word_scores(self, arrays: Arrays, ids: np.ndarray) -> np.ndarray:
        self._targets[0, : len(ids)] = ids
        self._load_output_inputs(arrays)
        self._score()
        return np.divide(self._losses[: len(ids)], -LN_10, dtype=np.float64)

    def _compute_next_scores(self, distributions: Distributions, scores: np.ndarray) -> None:
        count = len(scores)
        self._shared.output.add_ngram_vectors(self._hidden, self._feed)
        distributions.compute(self._hidden[:count], self._history[0, :count], -1 / LN_10, scores)

    @cached_property
    def _recorded_next_scores(self) -> tuple[Callable[[], object], np.ndarray]:
        """A recorded step, and the array that it fills."""
        distributions = self._shared.distributions  # its weights must be packed now, and not in the step
        scores = np.empty((self._size, len(self._weights.vocabulary)))
        operations = 2 * scores.size * self._weights.width
        return self._shared.record(lambda: self._compute_next_scores(distributions, scores), operations), scores

    def next_scores(self, arrays: Arrays) -> np.ndarray:
        count = len(arrays[0])
        word_count = len(self._weights.vocabulary)
        self._load_output_inputs(arrays)
        if self._size * word_count <= _MOST_RECORDED_SCORES:
            replay, scores = self._recorded_next_scores
            replay()
            return scores[:count].copy()
        distributions = self._shared.distributions
        scores = np.empty((count, word_count))
        with CpuDevice(self._shared.threads).parallel():
            self._compute_next_scores(distributions, scores)
        return scores


class Stepper:
    """Holds the steps for 1 to `MOST_HISTORIES` histories. Their methods are a model's, for ids of single tokens."""

    def __init__(self, weights: DeviceWeights) -> None:
        self._shared = _Shared(weights)
        self._batches: dict[int, Batch] = {}

    @staticmethod
    def suits(weights: DeviceWeights) -> bool:
        """Return whether a network can be stepped in this way."""
        return weights.device.kind == "cpu" and not weights.config.direct

    def batch(self, histories: int) -> Batch:
        """Return the steps for so many histories."""
        size = histories if histories < _ROWS_PER_TILE else padded(histories, _ROWS_PER_TILE)
        if size not in self._batches:
            self._batches[size] = Batch(self._shared, size)
        return self._batches[size]
