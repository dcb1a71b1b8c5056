"""Training steps: truncated back-propagation through time, on windows of many streams.

The recurrent layers learn by AdamW. The rows of words and classes learn by Adagrad with one number of state for each
row, which costs no memory and lets a step skip the rows that it did not touch. Gradients are sums over the tokens.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from manystream.kernels import Array, adam, padded
from manystream.kernels.direct import STRETCH
from manystream.kernels.dropout import RESOLUTION, site_key
from manystream.kernels.dropout.reference import mix
from manystream.kernels.feed import Feed
from manystream.kernels.rows import Table
from manystream.lm.cells import REFERENCE_WIDTH
from manystream.lm.rnn.direct import Direct
from manystream.lm.rnn.network import Dropout, Network
from manystream.lm.rnn.ngram_vectors import NgramVectors
from manystream.lm.rnn.outputs import LearningOutput, SampledOutput
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.streams import Windows
from manystream.lm.text.vocabulary import END_ID

_REFERENCE_WINDOW = 512  # tokens, for which the cells' rates were tuned
_WIDEST_SCALED_WINDOW = 2048  # Adam's rate grows no further beyond this many tokens
_MOMENTUM = 0.8
_SMOOTHING = 0.999
_BIAS_RATE = 0.1
# These two rates do not fall with the schedule, so that the end of the text is learnt as well as its beginning.
_DIRECT_RATE = 1.0
_NGRAM_RATE = 0.4
# Adagrad's sums start here, which keeps a rare word's first steps in proportion to its gradient.
FIRST_SQUARES = {
    "embedding": 3,
    "output.weights": 30,
    "classes.weights": 30,
    "output.bias": 10,
    "classes.bias": 10,
    "direct.weights": 10,
    "ngrams.vectors": 1,
}
_FORGETTING = 0.5  # each epoch multiplies the distance of Adagrad's sums from their start by exp(−this)
# These tables would learn the text by heart and leave the network nothing to do. So each epoch starts with this share
# of them. Unlike steady decay, that leaves every part of the text fully learnt when the epoch ends.
KEPT_EACH_EPOCH = {"direct.weights": 0.3, "ngrams.vectors": 0.15}
# A model that carries its state still meets a fresh one now and then, because `score` starts sentences from there.
_RESET_CHANCE = 0.02
_PLAIN_DROPOUT = 0.25  # beyond this rate, recurrent weights and whole words are dropped too


@dataclass(frozen=True)
class Recipe:
    """How a model is trained. Each field is the training option of the same name."""

    streams: int
    bptt: int
    epochs: float
    learning_rate: float
    clip: float
    dropout: float
    weight_decay: float
    samples: int
    seed: int


class Learner:
    """Takes training steps on `weights`, and holds the optimisers' state. Of `corpus` it uses the size and counts."""

    def __init__(self, weights: DeviceWeights, recipe: Recipe, corpus: Corpus) -> None:
        self._weights = weights
        self._recipe = recipe
        self._device = device = weights.device
        window = recipe.streams * recipe.bptt
        self._batch_tokens = window  # whose gradients add up to one step
        self._epoch_tokens = len(corpus)
        self._unknown_stand_ins = self._find_unknown_stand_ins(corpus)
        self._feed = self._make_feed(window)
        self._squares = self._make_squares()
        self._gradient = device.full(len(weights.flat), value=0)
        self._mean = device.full(len(weights.flat), value=0)
        self._square = device.full(len(weights.flat), value=0)
        self._excess_dropout = max(0.0, recipe.dropout - _PLAIN_DROPOUT)
        dropout = Dropout(recipe.dropout, recipe.dropout, min(0.5, 2 * self._excess_dropout), self._feed["seed"])
        self._network = Network(weights, recipe.bptt, recipe.streams, dropout)
        self._output = self._make_output()
        self._losses = device.empty(window, exact=True)
        self._scale = device.empty(1, exact=True)  # of the gradient, after clipping
        self._loop = weights.record_loop(self._step, self._feed, self._losses)

    def _find_unknown_stand_ins(self, corpus: Corpus) -> np.ndarray:
        """Return the ids of the words seen once, if the text has no <unk> to learn from. Otherwise return none."""
        vocabulary = self._weights.vocabulary
        counts = corpus.counts(len(vocabulary))
        if vocabulary.closed or counts[vocabulary.unknown_id]:
            return np.empty(0, np.int64)
        seen_once = np.flatnonzero(counts == 1)
        return seen_once[seen_once != END_ID]

    def _make_feed(self, window: int) -> Feed:
        weights = self._weights
        candidates = 1
        if weights.config.output == "sampled":
            candidates = padded(min(window, len(weights.vocabulary)) + self._recipe.samples)
        integers = {"inputs": window, "targets": window, "columns": window, "candidates": candidates, "seed": 1}
        if weights.config.direct:
            integers |= Direct(weights).fields(window)
        if weights.config.ngram_vectors:
            integers |= NgramVectors(weights).fields(window)
        rates = {"adam": adam.CONTROLS, "input_rates": 1, "output_rates": 2, "direct_rate": 1, "ngram_rate": 1}
        return Feed(self._device, integers, {"keep": window, "offsets": candidates} | rates)

    def _make_squares(self) -> dict[str, Array]:
        """Return Adagrad's sums for each table. Tied word vectors have separate sums as inputs and as outputs."""
        tables = self._weights.arrays | {"output.weights": self._weights.output_table}
        squares = {}
        for name, first_value in FIRST_SQUARES.items():
            if name in tables:
                rows_per_sum = STRETCH if name == "direct.weights" else 1
                squares[name] = self._device.full(len(tables[name]) // rows_per_sum, value=first_value)
        return squares

    def _make_output(self) -> LearningOutput:
        if self._weights.config.output == "sampled":
            return SampledOutput(self._weights, self._squares, self._feed)
        return LearningOutput(self._weights, self._squares)

    # The recorded step

    def _step(self) -> None:
        feed = self._feed
        network = self._network
        network.pack()
        hidden = network.forward(feed["inputs"], feed["keep"])
        d_hidden = self._output.learn(hidden, feed, self._losses)
        d_vectors = network.backward(feed["keep"], d_hidden, self._weights.layer_views(self._gradient))
        network.carry()
        self._update(feed["inputs"], d_vectors)

    def _update(self, inputs: Array, d_vectors: Array) -> None:
        """Apply the layers' gradient, and the gradients of the input words' vectors."""
        device = self._device
        feed = self._feed
        self._clip()
        device.adam.update(self._weights.flat, self._gradient, self._mean, self._square, feed["adam"], self._scale)
        embedding = Table(self._weights.arrays["embedding"], self._squares["embedding"])
        device.rows.update(embedding, inputs, d_vectors, None, feed["input_rates"], self._scale)

    def _clip(self) -> None:
        self._device.adam.clip(self._gradient, self._feed["adam"], self._scale)

    # What the host does around the steps

    def learn(self, windows: Windows, first_step: int, epoch: int, factors: np.ndarray) -> np.ndarray:
        """Take a step on one window for each of `factors`, by which the schedule scales the rates.

        Return each token's loss, as [steps, tokens].
        """
        rows = self._feed.blank(len(factors))
        self._fill_words(rows, Windows(*(array[: len(rows)] for array in windows)), first_step, epoch)
        self._fill_rates(rows, first_step, factors)
        losses = self._loop(Feed.as_matrix(rows))
        self._decay_tables(first_step, factors)
        return losses

    def _ids_in_epoch(self, epoch: int) -> np.ndarray:
        """Return a map of word ids in which half of the stand-ins become <unk>, a different half in each epoch."""
        vocabulary = self._weights.vocabulary
        ids = np.arange(len(vocabulary), dtype=np.int32)
        is_chosen = mix(self._unknown_stand_ins + site_key(epoch)) < RESOLUTION // 2
        ids[self._unknown_stand_ins[is_chosen]] = vocabulary.unknown_id
        return ids

    def _fill_words(self, rows: np.ndarray, windows: Windows, first_step: int, epoch: int) -> None:
        """Fill the feed's words, keep flags and dropout seeds. Random draws depend only on the seed and the step."""
        inputs, targets, live, _, history = windows
        if len(self._unknown_stand_ins):
            ids = self._ids_in_epoch(epoch)
            inputs = ids[inputs]
            targets = ids[targets]
            history = ids[history]
        random = np.random.default_rng([self._recipe.seed, first_step])
        rows["seed"] = random.integers(1 << 31, size=(len(rows), 1))
        if self._excess_dropout:  # drop whole words, each throughout a window
            is_dropped = mix(inputs + rows["seed"]) < 0.4 * self._excess_dropout * RESOLUTION
            inputs = np.where(is_dropped, -1, inputs)
        rows["inputs"] = inputs
        rows["keep"] = targets != END_ID
        if self._weights.config.context == "carry":
            ends = np.nonzero(targets == END_ID)
            rows["keep"][ends] = random.random(len(ends[0])) >= _RESET_CHANCE
        self._output.fill(rows, np.where(live, targets, -1), history)
        if isinstance(self._output, SampledOutput):
            self._output.sample(rows, random)

    def _fill_rates(self, rows: np.ndarray, first_step: int, factors: np.ndarray) -> None:
        """Fill the feed's learning rates and Adam's other controls."""
        recipe = self._recipe
        config = self._weights.config
        rates = config.cell_type.rates(config.hidden)
        scales = factors * recipe.learning_rate
        steps = first_step + 1 + np.arange(len(rows))
        # Adam's step does not grow with the batch, so its rate must, as the root. Adagrad's step does so by itself.
        batch_growth = math.sqrt(min(self._batch_tokens, _WIDEST_SCALED_WINDOW) / _REFERENCE_WINDOW)
        layer_rates = scales * rates.layers * batch_growth * min(1, REFERENCE_WIDTH / config.hidden)
        controls = rows["adam"]
        controls[:, adam.RATE] = layer_rates * np.sqrt(1 - _SMOOTHING**steps) / (1 - _MOMENTUM**steps)
        controls[:, adam.SHRINK] = np.exp(-recipe.weight_decay * self._epochs(factors))
        controls[:, adam.MOMENTUM] = _MOMENTUM
        controls[:, adam.SMOOTHING] = _SMOOTHING
        controls[:, adam.LIMIT] = recipe.clip * math.sqrt(self._batch_tokens)
        rows["input_rates"] = scales[:, None] * rates.inputs
        rows["output_rates"] = scales[:, None] * [rates.outputs, _BIAS_RATE]
        rows["direct_rate"] = recipe.learning_rate * _DIRECT_RATE
        rows["ngram_rate"] = recipe.learning_rate * _NGRAM_RATE

    def _epochs(self, factors: np.ndarray) -> np.ndarray:
        """Return each step's share of an epoch, weighted by the schedule."""
        return factors * min(1, self._batch_tokens / self._epoch_tokens)

    def _decay_tables(self, first_step: int, factors: np.ndarray) -> None:
        """Apply weight decay to the tables. It would touch every row at every step, so it is saved up for sweeps."""
        period = -(-len(self._weights.vocabulary) // self._batch_tokens)  # at most one row is swept for each token
        sweeps = (first_step + len(factors)) // period - first_step // period
        if not sweeps:
            return
        epochs = period * sweeps * float(self._epochs(factors).mean())
        for name in self._squares.keys() - KEPT_EACH_EPOCH.keys():
            weights_kept = 1 if name.endswith("bias") else math.exp(-self._recipe.weight_decay * epochs)
            self._shrink(name, weights_kept, math.exp(-_FORGETTING * epochs))

    def _shrink(self, name: str, weights_kept: float, squares_kept: float) -> None:
        """Scale a table towards 0, and its Adagrad sums towards their first value."""
        if name in self._weights.arrays:
            self._weights.arrays[name] *= weights_kept
        self._squares[name] *= squares_kept
        self._squares[name] += (1 - squares_kept) * FIRST_SQUARES[name]

    def begin_epoch(self) -> None:
        """Reset the streams."""
        self._network.reset()

    @property
    def can_memorise(self) -> bool:
        """Whether the model has a table that `forget` shrinks."""
        return bool(self._squares.keys() & KEPT_EACH_EPOCH.keys())

    def forget(self) -> None:
        """Shrink the tables that would learn the text by heart, before it is read again."""
        for name, kept in KEPT_EACH_EPOCH.items():
            if name in self._squares:
                self._shrink(name, kept, kept)

    # Checkpoints

    def _state(self) -> dict[str, Array]:
        squares = {f"squares.{name}": array for name, array in self._squares.items()}
        streams = {f"streams.{index}": array for index, array in enumerate(self._network.state())}
        return {"mean": self._mean, "square": self._square} | squares | streams

    def state(self) -> dict[str, np.ndarray]:
        """Return the state of the optimisers and of the streams, in main memory."""
        return {name: self._device.get(array) for name, array in self._state().items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Continue from what `state` returned."""
        for name, array in self._state().items():
            self._device.copy(state[name], array)
