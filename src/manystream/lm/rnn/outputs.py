"""The output layers. Each is a softmax over some columns: words, classes, or a sample of words."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from manystream.kernels import Array, padded
from manystream.kernels.class_softmax import Classes
from manystream.kernels.feed import Feed
from manystream.kernels.rows import Table
from manystream.kernels.softmax import ABSENT
from manystream.lm.rnn.direct import Direct
from manystream.lm.rnn.weights import DeviceWeights

Fields = Feed | dict[str, Array]

# Logits exist for a few tokens at a time: about this many numbers, but never too few rows to multiply well.
_CHUNK_LOGITS = {"gpu": 1 << 26, "cpu": 1 << 21, "reference": 1 << 21}
_MIN_CHUNK_ROWS = {"gpu": 256, "cpu": 64, "reference": 64}
# int16 resolves 3e-5 of a row's length, which would drop the many tiny probabilities of a wide softmax.
_WIDEST_INT16_GRADIENT = 4096


class ExactOutput:
    """Exactly normalised losses: a softmax over all words, or over classes and then within the class."""

    def __init__(self, weights: DeviceWeights) -> None:
        self._device, self._sharing, self._vocabulary = weights.device, weights.sharing, weights.vocabulary
        self._words = self._columns = Table(weights.output_table, bias=weights.arrays["output.bias"])
        self._classes = None
        if weights.config.output == "class":
            self._columns = Table(weights.arrays["classes.weights"], bias=weights.arrays["classes.bias"])
            bounds = self._device.array(weights.class_bounds)
            self._classes = Classes(bounds, self._vocabulary.largest_class)
        self.direct = Direct(weights) if weights.config.direct else None

    def fields(self, tokens: int) -> dict[str, int]:
        """The integer fields that `fill` needs in a feed, and their sizes."""
        return {"targets": tokens, "columns": tokens} | (self.direct.fields(tokens) if self.direct else {})

    def fill(self, rows: Any, targets: np.ndarray, history: np.ndarray | None = None) -> None:
        """A negative target is skipped. Direct features need the `history` of each, latest word first."""
        rows["targets"] = rows["columns"] = targets
        if self._classes is not None:
            rows["columns"] = columns = np.where(targets >= 0, self._vocabulary.class_of.take(targets, mode="clip"), -1)
            if self.direct and history is not None:
                self.direct.fill(rows, columns, history)

    def _word_extras(self, feed: Fields, tokens: int) -> Array:
        """What the direct features add to the logits within each token's class."""
        if self.direct is None:
            return None
        extras = self._device.empty(tokens, padded(self._vocabulary.largest_class), exact=True)
        self._device.direct.add(self.direct.weights, feed["word_runs"], feed["word_sizes"], extras, False)
        return extras

    def pack(self) -> None:
        """Call after the weights have changed, before `score`."""
        self._packed = self._device.pack(self._columns.weights, transpose=True)

    def _chunks(self, hidden: Array, feed: Fields, losses: Array, gradient: bool) -> Iterator[tuple[slice, Array]]:
        """Computes the losses over the columns, yielding each chunk's rows and what is left in its logits."""
        device, bias = self._device, self._columns.bias
        size = max(_MIN_CHUNK_ROWS[device.kind], _CHUNK_LOGITS[device.kind] // len(bias) // 32 * 32)
        size = size if gradient or device.kind == "gpu" else min(size, 256)  # stays in the nearest large cache
        room = device.empty(min(size, len(hidden)), len(bias))
        for start in range(0, len(hidden), size):
            rows = slice(start, start + size)
            logits = room[: len(hidden[rows])]
            device.matmul.multiply(hidden[rows], self._packed, logits)
            if self.direct:
                device.direct.add(self.direct.weights, *self.direct.class_runs(feed, rows), logits, True)
            self._sharing.softmax(logits, bias, feed["columns"][rows], losses[rows], gradient)
            yield rows, logits

    def score(self, hidden: Array, feed: Fields, losses: Array) -> None:
        for _ in self._chunks(hidden, feed, losses, gradient=False):
            pass
        if self._classes is not None:
            extras = self._word_extras(feed, len(hidden))
            self._device.class_softmax.loss(
                hidden, feed["targets"], feed["columns"], self._classes, self._words, losses, extra=extras
            )


class LearningOutput(ExactOutput):
    """The same losses, with their gradient and an update of the output rows."""

    def __init__(self, weights: DeviceWeights, squares: dict[str, Array]) -> None:
        super().__init__(weights)
        self._words = self._words._replace(squares=squares["output.weights"], bias_squares=squares["output.bias"])
        self._updated = self._words
        if self._classes is not None:
            self._updated = self._columns._replace(
                squares=squares["classes.weights"], bias_squares=squares["classes.bias"]
            )
        self._ids = self._device.array(np.arange(len(self._columns.bias)))
        self._direct_squares = squares.get("direct.weights")
        self._unscaled = self._device.full(1, value=1)

    def learn(self, hidden: Array, feed: Feed, losses: Array) -> Array:
        """Returns the gradient of `hidden`."""
        device, device, matrix = self._device, self._device, self._columns.weights
        d_hidden = device.empty(*hidden.shape)
        d_matrix, d_bias = device.empty(*matrix.shape, exact=True), device.empty(len(matrix), exact=True)
        self.pack()
        too_wide = device.precision == "int16" and len(matrix) > _WIDEST_INT16_GRADIENT
        packed = device.matmul.pack(matrix, "fp32" if too_wide else device.precision)
        packed_logits, extras = None, self._word_extras(feed, len(hidden))  # before any direct weight moves
        for rows, d_logits in self._chunks(hidden, feed, losses, gradient=True):
            device.matmul.multiply(d_logits, packed, d_hidden[rows])
            packed_logits = device.pack(d_logits, reuse=packed_logits)
            device.matmul.multiply_transposed(packed_logits, device.pack(hidden[rows]), d_matrix, rows.start > 0)
            device.matmul.sum_columns(d_logits, d_bias, rows.start > 0)
            if self.direct:
                runs = self.direct.class_runs(feed, rows)
                device.direct.update(self.direct.weights, self._direct_squares, *runs, d_logits, feed["direct_rate"])
        self._sharing.update_output(self._updated, self._ids, d_matrix, d_bias, feed["output_rates"], self._unscaled)
        if self._classes is not None:
            d_extras = None if extras is None else device.empty(*extras.shape, exact=True)
            self._sharing.learn_classes(
                hidden, feed["targets"], feed["columns"], self._classes, self._words, losses, d_hidden,
                feed["output_rates"], extras, d_extras,
            )  # fmt: skip
            if self.direct:
                runs = feed["word_runs"], feed["word_sizes"]
                device.direct.update(self.direct.weights, self._direct_squares, *runs, d_extras, feed["direct_rate"])
        self._sharing.add_parts(d_hidden)
        return d_hidden


class SampledOutput(LearningOutput):
    """A softmax over the window's own targets and a sample of other words, for training only.

    A word drawn with chance q in each of n draws has ln(n · q) taken from its logit. The sum over the columns
    is then an unbiased estimate of the sum over the vocabulary.
    """

    def __init__(self, weights: DeviceWeights, squares: dict[str, Array], feed: Feed) -> None:
        super().__init__(weights, squares)
        self._ids, device = feed["candidates"], self._device
        count = len(self._ids)
        self._columns = Table(device.empty(count, weights.width, exact=True), bias=device.empty(count, exact=True))
        chances = np.sqrt(self._vocabulary.counts + 1.0)
        self._chances = chances / chances.sum()
        self._cumulative = np.cumsum(self._chances)[:-1]

    def sample(self, rows: np.ndarray, random: np.random.Generator) -> None:
        """Fill the feed's `candidates` and `offsets`, and point `columns` at them."""
        for row in rows:
            counted = row["targets"] >= 0
            own, row["columns"][counted] = np.unique(row["targets"][counted], return_inverse=True)
            draws = len(self._ids) - len(own)
            drawn = np.searchsorted(self._cumulative, (np.arange(draws) + random.random(draws)) / draws)
            repeated = np.isin(drawn, own, kind="sort")
            row["candidates"][:] = np.concatenate([own, np.where(repeated, -1, drawn)])
            row["offsets"][len(own) :] = np.where(repeated, ABSENT, -np.log(draws * self._chances[drawn]))

    def learn(self, hidden: Array, feed: Feed, losses: Array) -> Array:
        self._device.rows.take(self._words.weights, self._ids, self._columns.weights)
        self._device.rows.take_bias(self._words.bias, self._ids, feed["offsets"], self._columns.bias)
        return super().learn(hidden, feed, losses)
