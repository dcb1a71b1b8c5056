"""The loss of every token of a text, many streams at a time."""

from collections.abc import Iterator

import numpy as np

from manystream.kernels.feed import Feed
from manystream.lm.rnn.network import Network
from manystream.lm.rnn.outputs import ExactOutput
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.text.corpus import Corpus, as_known
from manystream.lm.text.streams import Streams, Windows
from manystream.lm.text.vocabulary import END_ID
from manystream.runtime.settings import setting

_STEPS = 16
# On a CPU the layers take a few steps at a time, which stay in cache, and the output layer many, so that a class's
# rows serve more tokens for each trip from memory.
_LONG_STEPS = 64
_BLOCK_TOKENS = 1 << 16
# Running text is cut into streams no shorter than this, and each first reads the end of the one before.
_SHORTEST_STREAM, _LEAD = 2000, 200


def as_read(weights: DeviceWeights, windows: Windows) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The inputs, targets, keep flags and history with which a model reads a text from its start."""
    inputs, targets, history = (
        as_known(ids, weights.vocabulary) for ids in (windows.inputs, windows.targets, windows.history)
    )
    inputs[windows.positions == 0] = weights.start_id
    keep = (windows.positions >= 0) & ((targets != END_ID) | (weights.config.context == "carry"))
    return inputs, np.where(windows.live, targets, -1), keep, history


class _Window:
    """A recorded forward pass of one shape."""

    def __init__(self, weights: DeviceWeights, output: ExactOutput, streams: int, steps: int) -> None:
        device, tokens = weights.device, steps * streams
        piece = setting("lm.cached-steps") * streams if steps == _LONG_STEPS else tokens
        self.network, self._output = Network(weights, piece // streams, streams), output
        self._feed = feed = Feed(device, {"inputs": tokens} | output.fields(tokens), {"keep": tokens})
        hidden, losses = device.empty(tokens, weights.width), device.empty(tokens, exact=True)
        self.network.pack()

        def step() -> None:
            for start in range(0, tokens, piece):
                rows = slice(start, start + piece)
                self.network.forward(feed["inputs"][rows], feed["keep"][rows], hidden[rows])
                self.network.carry()
            output.score(hidden, feed, losses)

        self._loop = weights.record_loop(step, feed, losses)

    def run(self, inputs: np.ndarray, targets: np.ndarray, keep: np.ndarray, history: np.ndarray) -> np.ndarray:
        rows = self._feed.blank(len(inputs))
        rows["inputs"], rows["keep"] = inputs, keep
        self._output.fill(rows, targets, history)
        return self._loop(Feed.as_matrix(rows))


class Scorer:
    """Scores with the weights as they are now; make a new one after they change. Losses are in nats.

    A word outside a closed vocabulary has a loss of 0.
    """

    def __init__(self, weights: DeviceWeights) -> None:
        self._weights = weights
        self.output = ExactOutput(weights)
        self.output.pack()
        self._windows: dict[tuple[int, ...], _Window] = {}
        self._most_streams = 256 if weights.device.kind == "gpu" else max(64, 16 * weights.device.threads)

    def _steps(self, streams: int, tokens: int) -> int:
        is_long = streams >= 32 and tokens >= 8 * _LONG_STEPS * streams and self._weights.device.kind == "cpu"
        return _LONG_STEPS if is_long else _STEPS

    def _fresh_window(self, *shape: int) -> _Window:
        if shape not in self._windows:
            self._windows[shape] = _Window(self._weights, self.output, *shape)
        self._windows[shape].network.reset()
        return self._windows[shape]

    def sentences(self, ids: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The loss of each id, where sentence i stops before ids[ends[i]] and starts from a fresh state."""
        wanted = len(ids) // max(_STEPS, int(np.diff(ends, prepend=0).max()))
        count = min(self._most_streams, 1 << max(0, wanted.bit_length() - 1))
        starts = np.concatenate([[0], ends])
        cuts = starts[np.searchsorted(starts, np.arange(count + 1) * len(ids) // count)]
        is_last = np.zeros(len(ids), bool)
        is_last[ends - 1] = True
        inputs = np.where(np.roll(is_last, 1), self._weights.start_id, np.roll(ids, 1))
        history = np.full((len(ids), self._weights.config.history), END_ID, np.int32)
        for back in range(history.shape[1]):
            earlier = np.roll(history[:, back - 1] if back else ids, 1)
            history[:, back] = np.where(np.roll(is_last, 1), END_ID, earlier)
        if self._weights.config.context == "independent":
            is_last |= ids == END_ID
        steps, losses = self._steps(count, len(ids)), np.empty(len(ids), np.float32)
        window, length = self._fresh_window(count, steps), -(-int(np.diff(cuts).max()) // steps) * steps
        block = steps * -(-_BLOCK_TOKENS // steps // count)
        for first in range(0, length, block):
            positions = np.arange(first, min(first + block, length))[:, None] + cuts[:-1]
            live = (positions < cuts[1:]).reshape(-1, steps * count)
            at = np.minimum(positions, len(ids) - 1).reshape(live.shape)
            losses[at[live]] = window.run(inputs[at], np.where(live, ids[at], -1), ~is_last[at], history[at])[live]
        return losses

    def running_text(self, corpus: Corpus) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of positions and their losses, in no particular order, under the model's own context mode."""
        # The count depends on the text alone, so the result does not depend on device or threads.
        count = min(max(1, len(corpus) // _SHORTEST_STREAM), 32 if len(corpus) < 1_000_000 else 256)
        steps = self._steps(count, len(corpus))
        streams = Streams(corpus, count, steps, lead=_LEAD if count > 1 else 0)
        window, block = self._fresh_window(count, steps), _BLOCK_TOKENS // (steps * count)
        for first in range(0, streams.window_count, block):
            windows = streams.windows(first, block, self._weights.config.history)
            yield windows.positions[windows.live], window.run(*as_read(self._weights, windows))[windows.live]

    def mean_loss(self, corpus: Corpus) -> float:
        total = sum(float(losses.sum(dtype=np.float64)) for _, losses in self.running_text(corpus))
        vocabulary = self._weights.vocabulary
        return total / (int(corpus.counts(len(vocabulary)).sum()) if vocabulary.closed else len(corpus))
