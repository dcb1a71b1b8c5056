"""Training steps: truncated back-propagation through time on windows of many streams.

The recurrent layers learn by AdamW. Word and class rows learn by Adagrad with one number of state a row,
which costs no memory and lets a step skip the rows that it did not touch. Gradients are sums over tokens.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from manystream.kernels import Array, adam, padded
from manystream.kernels.direct import STRETCH
from manystream.kernels.dropout import RESOLUTION, site_key
from manystream.kernels.dropout.reference import mix
from manystream.kernels.feed import Feed
from manystream.kernels.recurrent import GRU, LSTM, SIGMOID, TANH
from manystream.kernels.rows import Table
from manystream.lm.rnn.direct import Direct
from manystream.lm.rnn.network import Dropout, Network
from manystream.lm.rnn.outputs import LearningOutput, SampledOutput
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.streams import Windows
from manystream.lm.text.vocabulary import END_ID


@dataclass(frozen=True)
class Recipe:
    """How a model is trained; `TrainOptions` explains each field."""

    streams: int
    bptt: int
    epochs: float
    learning_rate: float
    clip: float
    dropout: float
    weight_decay: float
    samples: int
    seed: int


class _Rates(NamedTuple):
    layers: float  # Adam's, for a window of _REFERENCE_WINDOW tokens
    inputs: float
    outputs: float


_RATES = {
    SIGMOID: _Rates(0.006, 16, 4),
    TANH: _Rates(0.0015, 4, 2),
    GRU: _Rates(0.003, 1.5, 3),
    LSTM: _Rates(0.004, 1.5, 4),
}
_BIAS_RATE = 0.1
_REFERENCE_WINDOW, _REFERENCE_WIDTH, _WIDEST_SCALED_WINDOW = 512, 192, 2048
_MOMENTUM, _SMOOTHING = 0.8, 0.999
# Adagrad's sums start here, which keeps a rare word's first steps in proportion to its gradient.
FIRST_SQUARES = {
    "embedding": 3, "output.weights": 30, "classes.weights": 30, "output.bias": 10, "classes.bias": 10,
    "direct.weights": 10,
}  # fmt: skip
# Direct weights would learn the text by heart and leave the network nothing to do. So each epoch starts with this
# share of them. Unlike steady decay, that leaves every part of the text fully learnt when the epoch ends.
_DIRECT_RATE, _DIRECT_KEPT = 1.0, 0.3
_FORGETTING = 0.5  # each epoch, the sums' distance from their start shrinks by e to the minus this
# A model that carries state still meets a fresh one now and then, because `score` starts sentences from there.
_RESET_CHANCE = 0.02


class Learner:
    def __init__(self, weights: DeviceWeights, recipe: Recipe, corpus: Corpus) -> None:
        self._weights, self._recipe, self._device = weights, recipe, weights.device
        device, vocabulary = self._device, weights.vocabulary
        window = recipe.streams * recipe.bptt
        self._window, self._epoch_tokens = window * weights.sharing.in_step, len(corpus)
        counts = corpus.counts(len(vocabulary))
        unknown_is_unused = not vocabulary.closed and counts[vocabulary.unknown_id] == 0
        self._stand_ins = np.flatnonzero((counts == 1) & unknown_is_unused & (np.arange(len(counts)) != END_ID))

        sampled = weights.config.output == "sampled"
        candidates = padded(min(window, len(vocabulary)) + recipe.samples) if sampled else 1
        integers = dict.fromkeys(("inputs", "targets", "columns"), window) | {"candidates": candidates, "seed": 1}
        integers |= Direct(weights).fields(window) if weights.config.direct else {}
        rates = {"adam": adam.CONTROLS, "input_rates": 1, "output_rates": 2, "direct_rate": 1}
        self._feed = Feed(self._device, integers, {"keep": window, "offsets": candidates} | rates)
        tables = weights.arrays | {"output.weights": weights.output_table}
        self._squares = {
            name: device.full(len(tables[name]) // (STRETCH if name == "direct.weights" else 1), value=first)
            for name, first in FIRST_SQUARES.items()
            if name in tables
        }
        self._gradient, self._mean, self._square = (device.full(len(weights.flat), value=0) for _ in range(3))
        self._excess_dropout = max(0.0, recipe.dropout - 0.25)  # beyond this, other kinds of noise join in
        dropout = Dropout(recipe.dropout, recipe.dropout, min(0.5, 2 * self._excess_dropout), self._feed["seed"])
        self._network = Network(weights, recipe.bptt, recipe.streams, dropout)
        self._output = (
            SampledOutput(weights, self._squares, self._feed) if sampled else LearningOutput(weights, self._squares)
        )
        self._losses, self._scale = device.empty(window, exact=True), device.empty(1, exact=True)
        self._loop = weights.sharing.loop(self._step, self._feed, self._losses)

    def _step(self) -> None:
        device, weights, feed, network = self._device, self._weights, self._feed, self._network
        network.pack()
        d_hidden = self._output.learn(network.forward(feed["inputs"], feed["keep"]), feed, self._losses)
        gradients = weights.layer_views(self._gradient)
        d_vectors = network.backward(feed["keep"], d_hidden, gradients)
        network.carry()
        inputs, d_vectors = weights.sharing.combine(self._gradient, feed["inputs"], d_vectors)
        biases = [gradient for name, gradient in gradients.items() if name.endswith("bias")]
        weights.sharing.clip(self._gradient, biases, feed["adam"], self._scale)
        device.adam.update(weights.flat, self._gradient, self._mean, self._square, feed["adam"], self._scale)
        embedding = Table(weights.arrays["embedding"], self._squares["embedding"])
        device.rows.update(embedding, inputs, d_vectors, None, feed["input_rates"], self._scale)

    def learn(self, windows: Windows, first_step: int, epoch: int, factors: np.ndarray) -> np.ndarray:
        """Take a step for each of the schedule's `factors`, on the first windows. Returns each token's loss."""
        rows = self._feed.blank(len(factors))
        self._fill_words(rows, Windows(*(array[: len(rows)] for array in windows)), first_step, epoch)
        self._fill_rates(rows, first_step, factors)
        losses = self._loop(Feed.as_matrix(rows))
        self._decay_tables(first_step, factors)
        return losses

    def _fill_words(self, rows: np.ndarray, windows: Windows, first_step: int, epoch: int) -> None:
        vocabulary, (inputs, targets, live, _, history) = self._weights.vocabulary, windows
        if len(self._stand_ins):
            # With no <unk> in the text, half of the words seen once play it, a different half each epoch.
            ids = np.arange(len(vocabulary), dtype=np.int32)
            ids[self._stand_ins[mix(self._stand_ins + site_key(epoch)) < RESOLUTION // 2]] = vocabulary.unknown_id
            inputs, targets, history = ids[inputs], ids[targets], ids[history]
        random = np.random.default_rng([self._recipe.seed, first_step])
        rows["seed"] = random.integers(1 << 31, size=(len(rows), 1))
        if self._excess_dropout:  # drop whole words, each throughout a window
            inputs = np.where(mix(inputs + rows["seed"]) < 0.4 * self._excess_dropout * RESOLUTION, -1, inputs)
        rows["inputs"], rows["keep"] = inputs, targets != END_ID
        if self._weights.config.context == "carry":
            ends = np.nonzero(targets == END_ID)
            rows["keep"][ends] = random.random(len(ends[0])) >= _RESET_CHANCE
        self._output.fill(rows, np.where(live, targets, -1), history)
        if isinstance(self._output, SampledOutput):
            self._output.sample(rows, random)

    def _fill_rates(self, rows: np.ndarray, first_step: int, factors: np.ndarray) -> None:
        recipe, config = self._recipe, self._weights.config
        rates, scaled = _RATES[config.cell_code], factors * recipe.learning_rate
        if config.cell_code == SIGMOID:  # a row's step falls on fewer units in a narrow layer, and saturates them
            narrowness = min(6, max(1, _REFERENCE_WIDTH / config.hidden))
            rates = rates._replace(layers=rates.layers * narrowness**0.67, inputs=rates.inputs / narrowness**0.5)
        steps = first_step + 1 + np.arange(len(rows))
        # Adam's step does not grow with the window, so its rate must, as the root. Adagrad's does by itself.
        growth = math.sqrt(min(self._window, _WIDEST_SCALED_WINDOW) / _REFERENCE_WINDOW)
        rate = scaled * rates.layers * growth * min(1, _REFERENCE_WIDTH / config.hidden)
        controls = rows["adam"]
        controls[:, adam.RATE] = rate * np.sqrt(1 - _SMOOTHING**steps) / (1 - _MOMENTUM**steps)
        controls[:, adam.SHRINK] = np.exp(-recipe.weight_decay * self._epochs(factors))
        controls[:, adam.MOMENTUM], controls[:, adam.SMOOTHING] = _MOMENTUM, _SMOOTHING
        controls[:, adam.LIMIT] = recipe.clip * math.sqrt(self._window)
        rows["input_rates"] = scaled[:, None] * rates.inputs
        rows["output_rates"] = scaled[:, None] * [rates.outputs, _BIAS_RATE]
        rows["direct_rate"] = recipe.learning_rate * _DIRECT_RATE

    def _epochs(self, factors: np.ndarray) -> np.ndarray:
        """Each step's share of an epoch, weighted by the schedule."""
        return factors * min(1, self._window / self._epoch_tokens)

    def _decay_tables(self, first_step: int, factors: np.ndarray) -> None:
        """Weight decay would touch every row at every step, so it is saved up and applied in rare sweeps."""
        period = -(-len(self._weights.vocabulary) // self._window)  # a row swept per token at most
        steps = period * ((first_step + len(factors)) // period - first_step // period)
        epochs = steps * float(self._epochs(factors).mean())
        for name in self._squares.keys() - {"direct.weights"} if steps else ():
            kept = 1 if name.endswith("bias") else math.exp(-self._recipe.weight_decay * epochs)
            self._shrink(name, kept, math.exp(-_FORGETTING * epochs))

    def _shrink(self, name: str, weights_kept: float, squares_kept: float) -> None:
        if name in self._weights.arrays:
            self._weights.arrays[name] *= weights_kept
        self._squares[name] *= squares_kept
        self._squares[name] += (1 - squares_kept) * FIRST_SQUARES[name]

    def begin_epoch(self) -> None:
        self._network.reset()
        if self._weights.config.direct and self._recipe.weight_decay:
            self._shrink("direct.weights", _DIRECT_KEPT, _DIRECT_KEPT)

    def _state(self) -> dict[str, Array]:
        streams = {f"streams.{index}": array for index, array in enumerate(self._network.state())}
        squares = {f"squares.{name}": array for name, array in self._squares.items()}
        return {"mean": self._mean, "square": self._square} | squares | streams

    def state(self) -> dict[str, np.ndarray]:
        return {name: self._device.get(array) for name, array in self._state().items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        for name, array in self._state().items():
            self._device.copy(state[name], array)
