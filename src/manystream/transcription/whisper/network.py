"""Whisper's encoder and decoder, on any device."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from manystream.kernels import LANES, Array, padded
from manystream.transcription.whisper.weights import Attention, FeedForward, Linear, Norm, Weights

_FIRST_SLOTS = 1024


class _Rows:
    """The residual stream of some rows, with room for a layer's work. `normed` is what the next block reads."""

    def __init__(self, weights: Weights, count: int) -> None:
        device, width = weights.device, weights.shape.width
        self.matmul, self.operations = weights.device.matmul, weights.device.transformer
        self.stream = device.empty(count, width, exact=True)
        self.normed, self.queries, self.mixed, self.update = (device.empty(count, width) for _ in range(4))
        self.inner = device.empty(count, weights.shape.inner_width)
        self.bias = device.full(width, value=0)  # of `update`

    def enter(self, norm: Norm) -> None:
        """Add the last block's result to the stream."""
        self.operations.add_and_normalize(self.stream, self.update, self.bias, *norm, self.normed)

    def leave(self, inputs: Array, output: Linear) -> None:
        self.matmul.multiply(inputs, output.matrix, self.update)
        self.bias = output.bias

    def ask(self, attention: Attention) -> None:
        self.enter(attention.norm)
        self.matmul.multiply(self.normed, attention.query.matrix, self.queries)

    def attend(self, attention: Attention, memory: Any, bounds: np.ndarray) -> None:
        self.operations.attend(self.queries, attention.query.bias, memory, bounds, self.mixed)
        self.leave(self.mixed, attention.output)

    def feed_forward(self, block: FeedForward) -> None:
        self.enter(block.norm)
        self.matmul.multiply(self.normed, block.widen.matrix, self.inner)
        self.operations.gelu(self.inner, block.widen.bias)
        self.leave(self.inner, block.output)


class _Listener:
    """Makes the keys and values of a window's frames."""

    def __init__(self, weights: Weights) -> None:
        self._weights, shape, device = weights, weights.shape, weights.device
        self._operations = weights.device.transformer
        self.keys, self._values = device.empty(shape.frames, shape.width), device.empty(shape.frames, shape.width)
        self._spare = device.empty(shape.frames + LANES, shape.width)

    def new_memory(self, windows: int) -> Any:
        shape, precision = self._weights.shape, self._weights.device.precision
        return self._operations.new_memory(windows, shape.frames, shape.width, shape.heads, precision, self.keys)

    def remember(self, frames: Array, attention: Attention, memory: Any, window: int) -> None:
        for matrix, out in zip(attention.sources, (self.keys, self._values), strict=True):
            self._weights.device.matmul.multiply(frames, matrix, out)
        self._operations.remember(memory, window, self.keys, self._values, self._spare)


class Encoder:
    def __init__(self, weights: Weights) -> None:
        self._weights, shape, device = weights, weights.shape, weights.device
        self._rows, self._listener = _Rows(weights, shape.frames), _Listener(weights)
        self._memory, self._no_bias = self._listener.new_memory(1), self._rows.bias
        self._features = device.empty(2 * shape.frames, shape.bands, exact=True)
        self._convolved = device.empty(2 * shape.frames, shape.width)
        self._neighbourhoods = []  # for each convolution: the frames that it reads, and room for them
        for stride, source in ((1, self._features), (2, self._convolved)):
            frames = np.arange(0, len(source), stride)[:, None] + [-1, 0, 1]
            frames[frames == len(source)] = -1
            self._neighbourhoods.append((device.array(frames.ravel()), device.empty(frames.size, source.shape[1])))

    def _convolve(self, layer: int, source: Array, out: Array) -> None:
        device, (frames, room) = self._weights.device, self._neighbourhoods[layer]
        matrix, bias = self._weights.convolutions[layer]
        device.rows.take(source, frames, room)
        device.matmul.multiply(room.reshape(len(out), -1), matrix, out)
        self._rows.operations.gelu(out, bias)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return a window's frames, in main memory."""
        weights, rows, device = self._weights, self._rows, self._weights.device
        device.copy(features, self._features)
        rows.bias = self._no_bias
        with device.parallel():
            self._convolve(0, self._features, self._convolved)
            self._convolve(1, self._convolved, rows.update)
            device.copy(weights.frame_vectors, rows.stream)
            for attention, feed_forward in weights.encoder:
                rows.ask(attention)
                self._listener.remember(rows.normed, attention, self._memory, 0)
                rows.attend(attention, self._memory, np.array([0, len(rows.stream)]))
                rows.feed_forward(feed_forward)
            rows.enter(weights.encoder_norm)
        return device.get(rows.normed).copy()


class Decoder:
    """All beams of a window share its keys and values, and beams that begin alike share those of their tokens.

    A token's own keys and values lie in a slot. A row's ancestry lists the slots of its tokens so far, then −1s.
    """

    def __init__(self, weights: Weights, windows: int) -> None:
        self._weights, self._device, self._listener = weights, weights.device, _Listener(weights)
        self._operations = weights.device.transformer
        self._frames = self._device.empty(weights.shape.frames, weights.shape.width)
        self._memories = [self._listener.new_memory(windows) for _ in weights.decoder]
        self._caches = [self._device.empty(_FIRST_SLOTS, 2 * weights.shape.width) for _ in weights.decoder]
        self._logits = self._device.empty(0, padded(weights.shape.tokens))

    def listen(self, window: int, frames: np.ndarray) -> None:
        """Put the encoder's result in one of the places for windows."""
        self._device.copy(frames, self._frames)
        with self._device.parallel():
            for (_, attention, _), memory in zip(self._weights.decoder, self._memories, strict=True):
                self._listener.remember(self._frames, attention, memory, window)

    def keys(self, frames: np.ndarray, layer: int) -> np.ndarray:
        """Return the keys that one layer makes of these frames."""
        self._device.copy(frames, self._frames)
        self._device.matmul.multiply(self._frames, self._weights.decoder[layer][1].sources[0], self._listener.keys)
        return self._device.get(self._listener.keys).copy()

    def free_slots(self, ancestry: np.ndarray, count: int) -> np.ndarray:
        """Return slots that none of these rows uses."""
        is_free = np.ones(len(self._caches[0]), bool)
        is_free[ancestry[ancestry >= 0]] = False
        if count > np.count_nonzero(is_free):
            for layer, old in enumerate(self._caches):
                self._caches[layer] = self._device.empty(2 * len(old) + count, old.shape[1])
                self._device.copy(old, self._caches[layer][: len(old)])
            return self.free_slots(ancestry, count)
        return np.flatnonzero(is_free)[:count].astype(np.int32)

    def read(
        self,
        windows: np.ndarray,
        tokens: np.ndarray,
        ancestry: np.ndarray,
        on_queries: Callable[[int, np.ndarray], None] | None = None,
    ) -> Array:
        """Return the last layer's output after each row's token, whose slot is the last of its ancestry.

        `windows` ascends. `on_queries` is given each layer's number, and its queries to the frames.
        """
        weights, device, device = self._weights, self._device, self._device
        positions = np.count_nonzero(ancestry >= 0, axis=1) - 1
        slots, past = device.array(ancestry[np.arange(len(tokens)), positions]), device.array(ancestry)
        bounds = np.append(0, np.bincount(windows).cumsum())
        rows, own = _Rows(weights, len(tokens)), device.empty(len(tokens), 2 * weights.shape.width)
        device.copy(weights.position_vectors[positions], rows.stream)
        device.copy(weights.token_vectors[tokens], rows.update)
        with nullcontext() if on_queries else device.parallel():
            for layer, (to_past, to_frames, feed_forward) in enumerate(weights.decoder):
                rows.ask(to_past)
                device.matmul.multiply(rows.normed, to_past.sources[0], own)
                device.rows.put(cache := self._caches[layer], slots, own)
                heads = weights.shape.heads
                self._operations.attend_to_past(rows.queries, to_past.query.bias, cache, past, heads, rows.mixed)
                rows.leave(rows.mixed, to_past.output)
                rows.ask(to_frames)
                if on_queries:
                    on_queries(layer, device.get(rows.queries + to_frames.query.bias))
                rows.attend(to_frames, self._memories[layer], bounds)
                rows.feed_forward(feed_forward)
            rows.enter(weights.decoder_norm)
        return rows.normed

    def best_tokens(self, hidden: Array, bias: Array, wanted: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids and log probabilities of each row's `count` likeliest tokens, and then of its `wanted` one."""
        device = self._device
        if len(self._logits) < len(hidden):
            self._logits = device.empty(len(hidden), self._logits.shape[1])
        logits, ids = self._logits[: len(hidden)], device.array(np.zeros((len(hidden), count + 1), np.int32))
        scores = device.empty(*ids.shape, exact=True)
        with self._device.parallel():
            self._device.matmul.multiply(hidden, self._weights.logits, logits)
            self._operations.best_tokens(logits, bias, device.array(wanted), ids, scores)
        return device.get(ids), device.get(scores)
