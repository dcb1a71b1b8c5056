"""A word at a time, for decoders and for sampling."""

import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from manystream.kernels import Array
from manystream.lm.rnn.network import Network
from manystream.lm.rnn.outputs import ExactOutput
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.text.vocabulary import END_ID
from manystream.runtime.errors import OptionError

_BATCH = 128


class State:
    """What a model remembers of some histories, a row for each. A state never changes."""

    def __init__(self, rows: np.ndarray, words: np.ndarray, model: int) -> None:
        self._model = model  # a checksum, so that a copy of the model in another process knows its states too
        self._rows = rows  # [history, hidden and memory of each layer, unit]
        self._words = words  # [history, latest words first], for direct features

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> "State":
        """Pick, repeat or reorder histories."""
        picked = np.atleast_1d(np.arange(len(self))[list(index) if isinstance(index, tuple) else index])
        return State(self._rows[picked], self._words[picked], self._model)

    @staticmethod
    def concatenate(states: Sequence["State"]) -> "State":
        if len({state._model for state in states}) != 1:
            raise OptionError("only states of one model can be joined; give at least one, all from that model")
        rows = np.concatenate([state._rows for state in states])
        return State(rows, np.concatenate([state._words for state in states]), states[0]._model)


def _log_softmax(scores: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Within each run of columns."""
    bounds = np.unique(bounds)  # a class of rnnlm's may be empty
    sizes = np.diff(bounds)
    scores = scores - np.repeat(np.maximum.reduceat(scores, bounds[:-1], axis=1), sizes, axis=1)
    totals = np.add.reduceat(np.exp(scores), bounds[:-1], axis=1, dtype=np.float64)
    return scores - np.repeat(np.log(totals), sizes, axis=1)


class Stepper:
    """Logarithms are natural."""

    def __init__(self, weights: DeviceWeights, output: ExactOutput) -> None:
        self._weights, self._output, self._memory = weights, output, weights.backend.memory
        self._networks: dict[int, Network] = {}
        shape = repr((weights.config, len(weights.vocabulary))).encode()
        self._checksum = zlib.crc32(self._memory.download(weights.flat).data, zlib.crc32(shape))

    def check_own(self, state: State) -> None:
        """Kernels would read another model's state out of bounds, or as nonsense."""
        if not isinstance(state, State) or state._model != self._checksum:
            raise OptionError("this is no state of this model; get one from its own start and advance")

    def start(self, count: int) -> State:
        blank = np.zeros((1, 2 * self._weights.config.layers, self._weights.width), np.float32)
        words = np.full((1, self._weights.config.history), END_ID, np.int32)
        started = self.advance(State(blank, words, self._checksum), np.array([self._weights.start_id]))
        return State(started._rows, words, self._checksum)[np.zeros(count, int)]

    def advance(self, state: State, ids: np.ndarray) -> State:
        rows = state._rows.copy()
        if self._weights.config.context == "independent":
            rows[ids == END_ID] = 0
        for first in range(0, len(rows), _BATCH):
            batch = rows[first : first + _BATCH]
            count, size = len(batch), 1 << (len(batch) - 1).bit_length()
            if size not in self._networks:
                self._networks[size] = Network(self._weights, 1, size)
                self._networks[size].pack()
            network = self._networks[size]
            for part, array in enumerate(network.state()):
                self._memory.assign(array[:count], batch[:, part])
            network.forward(self._memory.upload(np.resize(ids[first:], size)), self._memory.full(size, value=1))
            for part, array in enumerate(network.state(final=True)):
                batch[:, part] = self._memory.download(array[:count])
        return State(rows, np.column_stack([ids, state._words])[:, :-1], self._checksum)

    def _top_layer(self, state: State) -> Iterator[tuple[slice, Array]]:
        for first in range(0, len(state), _BATCH):
            rows = state._rows[first : first + _BATCH, -2]
            hidden = self._memory.empty(*rows.shape)
            self._memory.assign(hidden, rows)
            yield slice(first, first + _BATCH), hidden

    def log_probabilities(self, state: State, ids: np.ndarray) -> np.ndarray:
        results = np.empty(len(state))
        for rows, hidden in self._top_layer(state):
            fields: dict[str, np.ndarray] = {}
            self._output.fill(fields, ids[rows], state._words[rows])
            losses = self._memory.empty(len(hidden), exact=True)
            self._output.score(hidden, {name: self._memory.upload(array) for name, array in fields.items()}, losses)
            results[rows] = -self._memory.download(losses)
        return results

    @cached_property
    def _factors(self) -> list[tuple[Any, np.ndarray, np.ndarray]]:
        """Packed rows, bias and normalisation runs: of the words, then of the classes if there are any."""
        weights, vocabulary = self._weights, self._weights.vocabulary
        tables = [(weights.output_table, "output.bias", vocabulary.class_bounds)]
        if weights.config.output == "class":
            tables.append((weights.arrays["classes.weights"], "classes.bias", np.array([0, vocabulary.class_count])))
        return [
            (weights.backend.pack(table, transpose=True), self._memory.download(weights.arrays[bias]), bounds)
            for table, bias, bounds in tables
        ]

    def distributions(self, state: State) -> np.ndarray:
        vocabulary = self._weights.vocabulary
        results = np.zeros((len(state), len(vocabulary)))
        for rows, hidden in self._top_layer(state):
            for level, (packed, bias, bounds) in enumerate(self._factors):
                logits = self._memory.empty(len(hidden), len(bias))
                self._weights.backend.matmul.multiply(hidden, packed, logits)
                scores = (self._memory.download(logits) + bias)[:, : bounds[-1]]
                if self._output.direct:
                    scores += self._output.direct.all_logits(state._words[rows], of_classes=level == 1)
                scores = _log_softmax(scores, bounds)
                results[rows] += scores[:, vocabulary.class_of] if level else scores
        return results
