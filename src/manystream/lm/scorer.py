"""The loss of every token of a text, many streams at a time."""

from collections.abc import Iterator

import numpy as np

from manystream.lm.corpus import Corpus, as_known
from manystream.lm.feed import Feed
from manystream.lm.network import Network
from manystream.lm.outputs import ExactOutput
from manystream.lm.streams import Streams
from manystream.lm.vocabulary import END_ID
from manystream.lm.weights import DeviceWeights

_STEPS = 16
_BLOCK_TOKENS = 1 << 16
# Running text is cut into streams no shorter than this, and each first reads the end of the one before.
_SHORTEST_STREAM, _LEAD = 2000, 200


class _Window:
    """A recorded forward pass of one shape."""

    def __init__(self, weights: DeviceWeights, output: ExactOutput, streams: int) -> None:
        backend, tokens = weights.backend, _STEPS * streams
        self.network, self._output = Network(weights, _STEPS, streams), output
        self._feed = feed = Feed(backend, dict.fromkeys(("inputs", "targets", "columns"), tokens), {"keep": tokens})
        losses = backend.memory.empty(tokens, exact=True)
        self.network.pack()

        def step() -> None:
            output.score(self.network.forward(feed["inputs"], feed["keep"]), feed, losses)
            self.network.carry()

        self._loop = backend.loop(step, feed.words, losses)

    def run(self, inputs: np.ndarray, targets: np.ndarray, keep: np.ndarray) -> np.ndarray:
        rows = self._feed.blank(len(inputs))
        rows["inputs"], rows["keep"] = inputs, keep
        self._output.fill(rows, targets)
        return self._loop.run(Feed.as_words(rows))


class Scorer:
    """Scores with the weights as they are now; make a new one after they change. Losses are in nats."""

    def __init__(self, weights: DeviceWeights) -> None:
        self._weights = weights
        self.output = ExactOutput(weights)
        self.output.pack()
        self._windows: dict[int, _Window] = {}
        self._most_streams = 256 if weights.backend.kind == "gpu" else max(64, 16 * weights.backend.threads)

    def _fresh_window(self, streams: int) -> _Window:
        if streams not in self._windows:
            self._windows[streams] = _Window(self._weights, self.output, streams)
        self._windows[streams].network.reset()
        return self._windows[streams]

    def sentences(self, ids: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The loss of each id, where sentence i stops before ids[ends[i]] and starts from a fresh state."""
        wanted = len(ids) // max(_STEPS, int(np.diff(ends, prepend=0).max()))
        count = min(self._most_streams, 1 << max(0, wanted.bit_length() - 1))
        starts = np.concatenate([[0], ends])
        cuts = starts[np.searchsorted(starts, np.arange(count + 1) * len(ids) // count)]
        is_last = np.zeros(len(ids), bool)
        is_last[ends - 1] = True
        inputs = np.where(np.roll(is_last, 1), END_ID, np.roll(ids, 1))
        if self._weights.config.context == "independent":
            is_last |= ids == END_ID
        window, losses = self._fresh_window(count), np.empty(len(ids), np.float32)
        length, block = (
            -(-int(np.diff(cuts).max()) // _STEPS) * _STEPS,
            _STEPS * -(-_BLOCK_TOKENS // _STEPS // count),
        )
        for first in range(0, length, block):
            positions = np.arange(first, min(first + block, length))[:, None] + cuts[:-1]
            live = (positions < cuts[1:]).reshape(-1, _STEPS * count)
            at = np.minimum(positions, len(ids) - 1).reshape(live.shape)
            losses[at[live]] = window.run(inputs[at], np.where(live, ids[at], -1), ~is_last[at])[live]
        return losses

    def running_text(self, corpus: Corpus) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of ids and their losses, in no particular order, under the model's own context mode."""
        vocabulary, carry = self._weights.vocabulary, self._weights.config.context == "carry"
        # The count depends on the text alone, so the result does not depend on device or threads.
        count = min(max(1, len(corpus) // _SHORTEST_STREAM), 32 if len(corpus) < 1_000_000 else 256)
        streams = Streams(corpus, count, _STEPS, lead=_LEAD if count > 1 else 0)
        window, block = self._fresh_window(count), _BLOCK_TOKENS // (_STEPS * count)
        for first in range(0, streams.window_count, block):
            inputs, targets, live = streams.windows(first, block)
            keep = (targets != END_ID) | (carry & (inputs != END_ID))
            losses = window.run(as_known(inputs, vocabulary), np.where(live, as_known(targets, vocabulary), -1), keep)
            yield targets[live], losses[live]

    def mean_loss(self, corpus: Corpus) -> float:
        return sum(float(losses.sum(dtype=np.float64)) for _, losses in self.running_text(corpus)) / len(corpus)
