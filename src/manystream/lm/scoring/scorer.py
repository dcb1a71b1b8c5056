"""Compute the loss of every token of a text, by reading it in many streams at once."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from manystream.kernels.feed import Feed
from manystream.lm.rnn.input_gates import CAPACITY, InputGates
from manystream.lm.rnn.network import Network
from manystream.lm.rnn.outputs import ExactOutput
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.text.corpus import Corpus, with_unknown_id
from manystream.lm.text.streams import Streams, Windows
from manystream.lm.text.vocabulary import END_ID
from manystream.runtime.settings import setting

_STEPS = 16  # in a window
# A large text is read in longer windows. On a CPU the layers still take a few steps at a time, which stay in cache. The
# output layer takes all of them, so that a class's rows serve more tokens for each trip from memory.
_LONG_STEPS = 64
_MIN_STREAMS_FOR_LONG_WINDOWS = 32
_MIN_LONG_WINDOWS = 8
_BLOCK_TOKENS = 1 << 16

_FEW_STREAMS = 32
_MANY_STREAMS = 256
_MANY_STREAMS_TOKENS = 1_000_000  # running text of this length or more gets `_MANY_STREAMS`
_SHORTEST_STREAM = 2000  # tokens of running text
_LEAD = 200  # each stream of running text first reads this many tokens of the one before
_NO_TARGET = -1


class ScoringBatch(NamedTuple):
    """What the network is fed for some windows. Each array is [windows, steps × streams]."""

    inputs: np.ndarray
    targets: np.ndarray  # negative where nothing is scored
    keep: np.ndarray  # False where the state is reset after this step
    history: np.ndarray  # has a third axis, as in `Windows`


def scoring_batch(weights: DeviceWeights, windows: Windows) -> ScoringBatch:
    """Return the batch with which a model reads these windows of a text that begins from a fresh state."""
    inputs = with_unknown_id(windows.inputs, weights.vocabulary)
    targets = with_unknown_id(windows.targets, weights.vocabulary)
    history = with_unknown_id(windows.history, weights.vocabulary)
    inputs[windows.positions == 0] = weights.start_id
    keep = windows.positions >= 0
    if weights.config.context != "carry":
        keep &= targets != END_ID
    return ScoringBatch(inputs, np.where(windows.live, targets, _NO_TARGET), keep, history)


def _earlier_words(ids: np.ndarray, is_first: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` words before each token, latest first. END_ID stands for those before its sentence."""
    history = np.empty((len(ids), count), np.int32)
    words = ids
    for back in range(count):
        words = np.where(is_first, END_ID, np.roll(words, 1))
        history[:, back] = words
    return history


class _ForwardPass:
    """A recorded forward pass over one window of `streams` × `steps` tokens."""

    def __init__(
        self, weights: DeviceWeights, output: ExactOutput, input_gates: InputGates | None, streams: int, steps: int
    ) -> None:
        device = weights.device
        tokens = steps * streams
        self._input_gates = input_gates if tokens <= CAPACITY else None
        chunk_steps = setting("lm.cached-steps") if steps == _LONG_STEPS and device.kind == "cpu" else steps
        chunk_tokens = chunk_steps * streams
        self.network = network = Network(weights, chunk_steps, streams, input_gates=self._input_gates)
        self._output = output
        feed = Feed(device, {"inputs": tokens} | output.fields(tokens), {"keep": tokens})
        self._feed = feed
        hidden = device.empty(tokens, weights.width)
        losses = device.empty(tokens, exact=True)
        self.network.pack()

        def step() -> None:
            for start in range(0, tokens, chunk_tokens):
                rows = slice(start, start + chunk_tokens)
                network.forward(feed["inputs"][rows], feed["keep"][rows], hidden[rows])
                network.carry()
            output.score(hidden, feed, losses)

        self._loop = weights.record_loop(step, feed, losses)

    def run(self, batch: ScoringBatch) -> np.ndarray:
        """Read the windows in order, going on from the network's state, and return the loss of each target."""
        rows = self._feed.blank(len(batch.inputs))
        rows["inputs"] = batch.inputs
        rows["keep"] = batch.keep
        self._output.fill(rows, batch.targets, batch.history)
        return self._input_gates.run(self._loop, rows) if self._input_gates else self._loop(Feed.as_matrix(rows))


class Scorer:
    """Scores text with the weights as they are now; call `refresh` after they change.

    Losses are in nats. A word outside a closed vocabulary has a loss of 0.
    """

    def __init__(self, weights: DeviceWeights) -> None:
        self._weights = weights
        self.output = ExactOutput(weights)
        self.output.pack()
        self._input_gates = InputGates.suiting(weights)
        self._passes: dict[tuple[int, int], _ForwardPass] = {}
        device = weights.device
        self._max_streams = _MANY_STREAMS if device.kind == "gpu" else max(64, 16 * device.threads)

    def refresh(self) -> None:
        """Take up the current weights. A GPU keeps its graphs, because it packs into the same memory."""
        self.output.pack()
        if self._weights.device.kind != "gpu":
            self._input_gates = InputGates.suiting(self._weights)
            self._passes.clear()
        for forward in self._passes.values():
            forward.network.pack()

    def _window_steps(self, streams: int, tokens: int) -> int:
        is_large = streams >= _MIN_STREAMS_FOR_LONG_WINDOWS and tokens >= _MIN_LONG_WINDOWS * _LONG_STEPS * streams
        return _LONG_STEPS if is_large else _STEPS

    def _fresh_pass(self, streams: int, steps: int) -> _ForwardPass:
        """Return the forward pass of this shape, with its state reset. Each shape is recorded once."""
        if (streams, steps) not in self._passes:
            self._passes[streams, steps] = _ForwardPass(self._weights, self.output, self._input_gates, streams, steps)
        forward = self._passes[streams, steps]
        forward.network.reset()
        return forward

    def _stream_bounds(self, ends: np.ndarray, tokens: int) -> np.ndarray:
        """Return the bounds of streams that hold whole sentences and are of nearly equal length.

        Their number is a power of two, so that few shapes are recorded.
        """
        longest_sentence = int(np.diff(ends, prepend=0).max())
        useful_streams = tokens // max(_STEPS, longest_sentence)
        streams = min(self._max_streams, 1 << max(0, useful_streams.bit_length() - 1))
        starts = np.concatenate([[0], ends])
        return starts[np.searchsorted(starts, np.arange(streams + 1) * tokens // streams)]

    def _sentence_tokens(self, ids: np.ndarray, ends: np.ndarray) -> ScoringBatch:
        """Return what the network is fed for each token of these sentences, before they are dealt into windows."""
        config = self._weights.config
        is_last = np.zeros(len(ids), bool)
        is_last[ends - 1] = True
        is_first = np.roll(is_last, 1)
        inputs = np.where(is_first, self._weights.start_id, np.roll(ids, 1))
        keep = ~is_last
        if config.context == "independent":
            keep &= ids != END_ID
        return ScoringBatch(inputs, ids, keep, _earlier_words(ids, is_first, config.history))

    def sentences(self, ids: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the loss of each id. Sentence i stops before ids[ends[i]], and starts from a fresh state."""
        tokens = self._sentence_tokens(ids, ends)
        bounds = self._stream_bounds(ends, len(ids))
        streams = len(bounds) - 1
        steps = self._window_steps(streams, len(ids))
        forward = self._fresh_pass(streams, steps)
        total_steps = steps * math.ceil(int(np.diff(bounds).max()) / steps)
        block_steps = steps * math.ceil(_BLOCK_TOKENS / (steps * streams))

        losses = np.empty(len(ids), np.float32)
        for first_step in range(0, total_steps, block_steps):
            times = np.arange(first_step, min(first_step + block_steps, total_steps))
            positions = times[:, None] + bounds[:-1]
            # A stream that has ended reads on into the next one, and its losses are ignored.
            live = (positions < bounds[1:]).reshape(-1, steps * streams)
            positions = np.minimum(positions, len(ids) - 1).reshape(live.shape)
            batch = ScoringBatch(
                inputs=tokens.inputs[positions],
                targets=np.where(live, tokens.targets[positions], _NO_TARGET),
                keep=tokens.keep[positions],
                history=tokens.history[positions],
            )
            losses[positions[live]] = forward.run(batch)[live]
        return losses

    def running_text(self, corpus: Corpus) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield blocks of positions and their losses, in no particular order, under the model's context mode."""
        # The number of streams depends on the text alone, so the result does not depend on device or threads.
        max_streams = _FEW_STREAMS if len(corpus) < _MANY_STREAMS_TOKENS else _MANY_STREAMS
        stream_count = min(max(1, len(corpus) // _SHORTEST_STREAM), max_streams)
        steps = self._window_steps(stream_count, len(corpus))
        streams = Streams(corpus, stream_count, steps, lead=_LEAD if stream_count > 1 else 0)
        forward = self._fresh_pass(stream_count, steps)
        block_windows = _BLOCK_TOKENS // (steps * stream_count)
        for first_window in range(0, streams.window_count, block_windows):
            windows = streams.windows(first_window, block_windows, self._weights.config.history)
            losses = forward.run(scoring_batch(self._weights, windows))
            yield windows.positions[windows.live], losses[windows.live]

    def mean_loss(self, corpus: Corpus) -> float:
        """Return the mean loss of running text. Words outside a closed vocabulary are left out."""
        total = sum(float(losses.sum(dtype=np.float64)) for _, losses in self.running_text(corpus))
        vocabulary = self._weights.vocabulary
        scored_tokens = int(corpus.counts(len(vocabulary)).sum()) if vocabulary.closed else len(corpus)
        return total / scored_tokens
