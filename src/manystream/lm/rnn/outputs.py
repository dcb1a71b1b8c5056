"""The output layers. Each is a softmax over some columns: all words, the classes, or a sample of words."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from manystream.kernels import Array, padded
from manystream.kernels.class_softmax import Classes, Learning, Tokens
from manystream.kernels.feed import Feed
from manystream.kernels.rows import Table
from manystream.kernels.softmax import ABSENT
from manystream.lm.rnn import ngram_vectors
from manystream.lm.rnn.direct import Direct
from manystream.lm.rnn.weights import DeviceWeights

Fields = Feed | dict[str, Array]

# Logits exist for a chunk of tokens at a time: about this many numbers, but never too few rows to multiply well.
_CHUNK_LOGITS = {"gpu": 1 << 26, "cpu": 1 << 21, "reference": 1 << 21}
_MIN_CHUNK_ROWS = {"gpu": 256, "cpu": 64, "reference": 64}
_MOST_CPU_SCORING_ROWS = 256  # so that a chunk stays in the nearest large cache
# int16 resolves 3e-5 of a row's length, which would drop the many tiny probabilities of a wide softmax.
_WIDEST_INT16_GRADIENT = 4096


class ExactOutput:
    """Exactly normalised losses: a softmax over all words, or over the classes and then within the target's class."""

    def __init__(self, weights: DeviceWeights) -> None:
        self._weights = weights
        self._device = weights.device
        self._vocabulary = weights.vocabulary
        self._words = Table(weights.output_table, bias=weights.arrays["output.bias"])
        self._columns = self._words  # the rows of the first softmax
        self._classes = None
        if weights.config.output == "class":
            self._columns = Table(weights.arrays["classes.weights"], bias=weights.arrays["classes.bias"])
            self._classes = Classes(self._device.array(weights.class_bounds), self._vocabulary.largest_class)
        self.direct = Direct(weights) if weights.config.direct else None
        self.ngrams = ngram_vectors.NgramVectors(weights) if weights.config.ngram_vectors else None
        self._matrix: Array = None

    def fields(self, tokens: int) -> dict[str, int]:
        """Return the integer fields that `fill` needs in a feed, and their sizes."""
        fields = {"targets": tokens, "columns": tokens}
        if self.direct:
            fields |= self.direct.fields(tokens)
        if self.ngrams:
            fields |= self.ngrams.fields(tokens)
        return fields

    def fill(self, rows: Any, targets: np.ndarray, history: np.ndarray | None = None) -> None:
        """Fill a feed's rows with each target and its column. A negative target is skipped.

        Direct features and n-gram vectors need each target's `history`, with the latest word first.
        """
        rows["targets"] = targets
        if self.ngrams and history is not None:
            self.ngrams.fill(rows, history)
        if self._classes is None:
            rows["columns"] = targets
            return
        classes = np.where(targets >= 0, self._vocabulary.class_of.take(targets, mode="clip"), -1)
        rows["columns"] = classes
        if self.direct and history is not None:
            self.direct.fill(rows, classes, history)

    def _class_tokens(self, hidden: Array, feed: Fields) -> Tokens:
        """Return the tokens for the softmax within classes, with what the direct features add to their logits."""
        extra_logits = None
        if self.direct:
            extra_logits = self._device.empty(len(hidden), padded(self._vocabulary.largest_class), exact=True)
            self._device.direct.add(self.direct.weights, self.direct.word_runs(feed), extra_logits, accumulate=False)
        return Tokens(hidden, feed["targets"], feed["columns"], extra_logits)

    def pack(self) -> None:
        """Prepare for `score`, after the weights have changed."""
        self._matrix = self._device.rounded(self._columns.weights, reuse=self._matrix)
        self._packed = self._device.pack(self._matrix, transpose=True)

    def _chunk_rows(self, is_learning: bool) -> int:
        kind = self._device.kind
        rows = max(_MIN_CHUNK_ROWS[kind], _CHUNK_LOGITS[kind] // len(self._columns.bias) // 32 * 32)
        return rows if is_learning or kind == "gpu" else min(rows, _MOST_CPU_SCORING_ROWS)

    def _column_losses(
        self, hidden: Array, feed: Fields, losses: Array, gradient: bool
    ) -> Iterator[tuple[slice, Array]]:
        """Set `losses` to those of the first softmax, a chunk at a time.

        Yield each chunk's rows, and its buffer of logits, which with `gradient` holds their gradient.
        """
        device = self._device
        bias = self._columns.bias
        chunk_rows = self._chunk_rows(gradient)
        buffer = device.empty(min(chunk_rows, len(hidden)), len(bias))
        for start in range(0, len(hidden), chunk_rows):
            rows = slice(start, start + chunk_rows)
            logits = buffer[: len(hidden[rows])]
            device.matmul.multiply(hidden[rows], self._packed, logits)
            if self.direct:
                device.direct.add(self.direct.weights, self.direct.class_runs(feed, rows), logits, accumulate=True)
            self._weights.softmax_loss(logits, bias, feed["columns"][rows], losses[rows], gradient)
            yield rows, logits

    def add_ngram_vectors(self, hidden: Array, feed: Fields) -> None:
        """Turn the top layer's output into what the output rows are multiplied by."""
        if self.ngrams:
            self.ngrams.add(hidden, feed[ngram_vectors.FIELD])

    def score(self, hidden: Array, feed: Fields, losses: Array) -> None:
        """Set `losses` to each target's loss, in nats, given the top layer's output `hidden`, which is overwritten."""
        self.add_ngram_vectors(hidden, feed)
        for _ in self._column_losses(hidden, feed, losses, gradient=False):
            pass
        if self._classes is not None:
            self._device.class_softmax.loss(self._class_tokens(hidden, feed), self._classes, self._words, losses)


class LearningOutput(ExactOutput):
    """The same losses, with their gradient and an update of the output rows. `squares` are Adagrad's sums, by name."""

    def __init__(self, weights: DeviceWeights, squares: dict[str, Array]) -> None:
        super().__init__(weights)
        self._words = self._words._replace(squares=squares["output.weights"], bias_squares=squares["output.bias"])
        self._column_table = self._words  # the table that the columns come from, at the rows `_column_ids`
        if self._classes is not None:
            self._column_table = self._columns._replace(
                squares=squares["classes.weights"], bias_squares=squares["classes.bias"]
            )
        self._column_ids = self._device.array(np.arange(len(self._columns.bias)))
        self._direct_squares = squares.get("direct.weights")
        self._ngram_squares = squares.get("ngrams.vectors")
        self._unscaled = self._device.full(1, value=1)

    def learn(self, hidden: Array, feed: Feed, losses: Array) -> Array:
        """Set `losses`, update the output layer, and return the gradient of `hidden`.

        The update is deferred, so the output rows are up to date only after `Device.join`.
        """
        d_hidden = self._device.empty(*hidden.shape)
        self.pack()
        self.add_ngram_vectors(hidden, feed)
        tokens = self._class_tokens(hidden, feed)  # before any direct weight moves
        d_matrix, d_bias = self._differentiate_columns(hidden, feed, losses, d_hidden)
        self._device.defer(partial(self._update_columns, self._column_ids, d_matrix, d_bias, feed["output_rates"]))
        if self._classes is not None:
            d_extra_logits = self._device.empty(*tokens.extra_logits.shape, exact=True) if self.direct else None
            self._learn_within_classes(tokens, losses, Learning(d_hidden, feed["output_rates"], d_extra_logits))
            if self.direct:
                runs = self.direct.word_runs(feed)
                rate = feed["direct_rate"]
                self._device.direct.update(self.direct.weights, self._direct_squares, runs, d_extra_logits, rate)
        if self.ngrams:
            table_rows = feed[ngram_vectors.FIELD]
            self.ngrams.update(self._ngram_squares, table_rows, d_hidden, feed["ngram_rate"], self._unscaled)
        return d_hidden

    def _differentiate_columns(self, hidden: Array, feed: Feed, losses: Array, d_hidden: Array) -> tuple[Array, Array]:
        """Set `losses` and `d_hidden` for the first softmax, and return the gradients of its matrix and its bias."""
        device = self._device
        matrix = self._matrix
        d_matrix = device.empty(*matrix.shape, exact=True)
        d_bias = device.empty(len(matrix), exact=True)
        is_too_wide = device.precision == "int16" and len(matrix) > _WIDEST_INT16_GRADIENT
        packed_matrix = device.matmul.pack(matrix, "fp32" if is_too_wide else device.precision)
        packed_gradient = None
        for rows, d_logits in self._column_losses(hidden, feed, losses, gradient=True):
            accumulate = rows.start > 0
            device.matmul.multiply(d_logits, packed_matrix, d_hidden[rows])
            packed_gradient = device.pack(d_logits, reuse=packed_gradient)
            device.matmul.multiply_transposed(packed_gradient, device.pack(hidden[rows]), d_matrix, accumulate)
            device.defer(partial(device.matmul.sum_columns, d_logits, d_bias, accumulate))
            if rows.stop < len(hidden):  # the next chunk overwrites the logits
                device.join()
            if self.direct:
                runs = self.direct.class_runs(feed, rows)
                device.direct.update(self.direct.weights, self._direct_squares, runs, d_logits, feed["direct_rate"])
        return d_matrix, d_bias

    def _update_columns(self, ids: Array, d_matrix: Array, d_bias: Array, rates: Array) -> None:
        self._device.rows.update(self._column_table, ids, d_matrix, d_bias, rates, self._unscaled)

    def _learn_within_classes(self, tokens: Tokens, losses: Array, learning: Learning) -> None:
        assert self._classes is not None
        self._device.class_softmax.loss(tokens, self._classes, self._words, losses, learning)


class SampledOutput(LearningOutput):
    """A softmax over the window's own targets and a sample of other words, for training only.

    A word that is drawn with chance q in each of n draws has ln(n · q) taken from its logit. The sum over the columns
    is then an unbiased estimate of the sum over the vocabulary.
    """

    def __init__(self, weights: DeviceWeights, squares: dict[str, Array], feed: Feed) -> None:
        super().__init__(weights, squares)
        self._column_ids = feed["candidates"]
        count = len(self._column_ids)
        matrix = self._device.empty(count, weights.width)
        self._columns = Table(matrix, bias=self._device.empty(count, exact=True))
        roots = np.sqrt(self._vocabulary.counts + 1.0)
        self._chances = roots / roots.sum()
        self._cumulative = np.cumsum(self._chances)[:-1]

    def sample(self, rows: np.ndarray, random: np.random.Generator) -> None:
        """Fill the feed's `candidates` and `offsets`, and point its `columns` at the targets among them."""
        for row in rows:
            counted = row["targets"] >= 0
            targets, columns = np.unique(row["targets"][counted], return_inverse=True)
            row["columns"][counted] = columns
            draws = len(self._column_ids) - len(targets)
            quantiles = (np.arange(draws) + random.random(draws)) / draws  # stratified
            drawn = np.searchsorted(self._cumulative, quantiles)
            is_target = np.isin(drawn, targets, kind="sort")
            row["candidates"][:] = np.concatenate([targets, np.where(is_target, -1, drawn)])
            row["offsets"][len(targets) :] = np.where(is_target, ABSENT, -np.log(draws * self._chances[drawn]))

    def learn(self, hidden: Array, feed: Feed, losses: Array) -> Array:
        self._device.rows.take(self._words.weights, self._column_ids, self._columns.weights)
        self._device.rows.take_bias(self._words.bias, self._column_ids, feed["offsets"], self._columns.bias)
        return super().learn(hidden, feed, losses)
