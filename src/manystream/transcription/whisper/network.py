"""Whisper's encoder and decoder, on any device.

Within `device.parallel()` a CPU only records the calls, and runs them at the end. So the code there must not read a
result, and may copy only between contiguous float32 arrays of one size.
"""

from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from manystream.kernels import LANES, Array, padded
from manystream.kernels.devices import Device
from manystream.kernels.transformer import KeyValueCache
from manystream.transcription.whisper.weights import (
    Attention,
    FeedForward,
    LayerNorm,
    Linear,
    TokenAttention,
    WhisperWeights,
)

OnQueries = Callable[[int, np.ndarray], None]  # takes a layer's index and its cross-attention queries, [rows, width]

_INITIAL_SLOTS = 1024


class _Activations:
    """The residual stream of some rows, and buffers for a layer's work.

    A block leaves its result in `update` and `update_bias`. The next block's layer norm adds them to the stream.
    """

    def __init__(self, weights: WhisperWeights, rows: int) -> None:
        device = weights.device
        width = weights.shape.width
        self._matmul = device.matmul
        self._kernels = device.transformer
        self._heads = weights.shape.heads
        self.residual = device.empty(rows, width, exact=True)
        self.normalized = device.empty(rows, width)
        self.queries = device.empty(rows, width)
        self._attended = device.empty(rows, width)
        self.update = device.empty(rows, width)
        self._inner = device.empty(rows, weights.shape.inner_width)
        self.update_bias = device.full(width, value=0)

    def add_and_normalize(self, norm: LayerNorm) -> None:
        """Add the last block's result to the residual stream, and put the stream's layer norm in `normalized`."""
        self._kernels.add_and_normalize(
            self.residual, self.update, self.update_bias, norm.gain, norm.shift, self.normalized
        )

    def _project_output(self, inputs: Array, output: Linear) -> None:
        self._matmul.multiply(inputs, output.matrix, self.update)
        self.update_bias = output.bias

    def make_queries(self, block: Attention | TokenAttention) -> None:
        """Begin an attention block. `queries` lack their bias, which the attention kernels add."""
        self.add_and_normalize(block.norm)
        self._matmul.multiply(self.normalized, block.query.matrix, self.queries)

    def attend_to_frames(self, block: Attention, cache: KeyValueCache, bounds: np.ndarray) -> None:
        """Finish an attention block. The rows from bounds[w] up to bounds[w + 1] attend to window w of the cache."""
        self._kernels.attend(self.queries, block.query.bias, cache, bounds, self._attended)
        self._project_output(self._attended, block.output)

    def attend_to_tokens(self, block: TokenAttention, cache: Array, ancestry: Array) -> None:
        """Finish the decoder's self-attention block."""
        self._kernels.attend_to_past(self.queries, block.query.bias, cache, ancestry, self._heads, self._attended)
        self._project_output(self._attended, block.output)

    def feed_forward(self, block: FeedForward) -> None:
        self.add_and_normalize(block.norm)
        self._matmul.multiply(self.normalized, block.widen.matrix, self._inner)
        self._kernels.gelu(self._inner, block.widen.bias)
        self._project_output(self._inner, block.output)


class _KeyValueProjector:
    """Projects a window's frames to keys and values, and stores those in a key-value cache."""

    def __init__(self, weights: WhisperWeights) -> None:
        self._device = weights.device
        self._shape = weights.shape
        frames = weights.shape.frames
        width = weights.shape.width
        self._keys = self._device.empty(frames, width)
        self._values = self._device.empty(frames, width)
        self._buffer = self._device.empty(frames + LANES, width)

    def new_cache(self, windows: int) -> KeyValueCache:
        shape = self._shape
        return self._device.transformer.new_kv_cache(
            windows, shape.frames, shape.width, shape.heads, self._device.precision, like=self._keys
        )

    def keys(self, frames: Array, block: Attention) -> Array:
        """Return the frames' keys, in a buffer that the next call overwrites."""
        self._device.matmul.multiply(frames, block.key, self._keys)
        return self._keys

    def fill(self, cache: KeyValueCache, window: int, frames: Array, block: Attention) -> None:
        keys = self.keys(frames, block)
        self._device.matmul.multiply(frames, block.value, self._values)
        self._device.transformer.fill_kv_cache(cache, window, keys, self._values, self._buffer)


class _Convolution:
    """A convolution over three frames and its GELU, as a matrix product. It always reads the array `source`."""

    def __init__(self, device: Device, layer: Linear, source: Array, stride: int) -> None:
        self._device = device
        self._layer = layer
        self._source = source
        neighbours = np.arange(0, len(source), stride)[:, None] + [-1, 0, 1]
        neighbours[neighbours == len(source)] = -1  # which gives zeros
        self._neighbours = device.array(neighbours.ravel())
        self._gathered = device.empty(neighbours.size, source.shape[1])

    def write_to(self, out: Array) -> None:
        self._device.rows.take(self._source, self._neighbours, self._gathered)
        self._device.matmul.multiply(self._gathered.reshape(len(out), -1), self._layer.matrix, out)
        self._device.transformer.gelu(out, self._layer.bias)


class Encoder:
    """Turns one window's spectrogram into frames. Its buffers are reused, so only one thread may call it at a time."""

    def __init__(self, weights: WhisperWeights) -> None:
        shape = weights.shape
        device = weights.device
        self._weights = weights
        self._activations = _Activations(weights, shape.frames)
        self._zero_bias = self._activations.update_bias
        self._projector = _KeyValueProjector(weights)
        self._cache = self._projector.new_cache(1)
        self._features = device.empty(2 * shape.frames, shape.bands, exact=True)
        self._convolved = device.empty(2 * shape.frames, shape.width)
        self._first_convolution = _Convolution(device, weights.first_convolution, self._features, stride=1)
        self._second_convolution = _Convolution(device, weights.second_convolution, self._convolved, stride=2)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return [frames, width] in main memory, from a spectrogram of [2 · frames, bands]."""
        weights = self._weights
        device = weights.device
        activations = self._activations
        bounds = np.array([0, weights.shape.frames])
        device.copy(features, self._features)
        activations.update_bias = self._zero_bias
        with device.parallel():
            self._first_convolution.write_to(self._convolved)
            self._second_convolution.write_to(activations.update)
            device.copy(weights.frame_embedding, activations.residual)
            for self_attention, feed_forward in weights.encoder_layers:
                activations.make_queries(self_attention)
                self._projector.fill(self._cache, 0, activations.normalized, self_attention)
                activations.attend_to_frames(self_attention, self._cache, bounds)
                activations.feed_forward(feed_forward)
            activations.add_and_normalize(weights.encoder_norm)
        return device.get(activations.normalized).copy()


class Decoder:
    """Steps many beams of up to `windows` windows at once, with two key-value caches in each layer.

    The cross-attention cache holds each window's keys and values once, for all its beams. The self-attention cache has
    a *slot* for each token's key and value, so beams that begin alike share slots. A row's *ancestry* lists the slots
    of its tokens so far, padded with −1.
    """

    def __init__(self, weights: WhisperWeights, windows: int) -> None:
        shape = weights.shape
        device = weights.device
        self._weights = weights
        self._device = device
        self._projector = _KeyValueProjector(weights)
        self._frames = device.empty(shape.frames, shape.width)
        self._cross_caches = [self._projector.new_cache(windows) for _ in weights.decoder_layers]
        self._self_caches = [device.empty(_INITIAL_SLOTS, 2 * shape.width) for _ in weights.decoder_layers]
        self._logits = device.empty(0, padded(shape.vocabulary_size))

    def load_window(self, window: int, frames: np.ndarray) -> None:
        """Fill the cross-attention caches at index `window` from the encoder's frames."""
        self._device.copy(frames, self._frames)
        with self._device.parallel():
            for layer, cache in zip(self._weights.decoder_layers, self._cross_caches, strict=True):
                self._projector.fill(cache, window, self._frames, layer.cross_attention)

    def cross_attention_keys(self, frames: np.ndarray, layer: int) -> np.ndarray:
        """Return the keys that one layer makes of the encoder's frames, as [frames, width] in main memory."""
        self._device.copy(frames, self._frames)
        keys = self._projector.keys(self._frames, self._weights.decoder_layers[layer].cross_attention)
        return self._device.get(keys).copy()

    def _grow_self_caches(self, slot_count: int) -> None:
        for layer, old in enumerate(self._self_caches):
            grown = self._device.empty(slot_count, old.shape[1])
            self._device.copy(old, grown[: len(old)])
            self._self_caches[layer] = grown

    def free_slots(self, ancestry: np.ndarray, count: int) -> np.ndarray:
        """Return `count` slots that are not in `ancestry`. The caches grow if they have too few."""
        slot_count = len(self._self_caches[0])
        is_free = np.ones(slot_count, bool)
        is_free[ancestry[ancestry >= 0]] = False
        if count > np.count_nonzero(is_free):
            self._grow_self_caches(2 * slot_count + count)
            return self.free_slots(ancestry, count)
        return np.flatnonzero(is_free)[:count].astype(np.int32)

    def read(
        self, windows: np.ndarray, tokens: np.ndarray, ancestry: np.ndarray, on_queries: OnQueries | None = None
    ) -> Array:
        """Read one token in each row, and return the last layer's output, [rows, width].

        `windows` gives each row's window, and ascends. The token's own slot is the last one in the row's ancestry.
        """
        weights = self._weights
        device = self._device
        positions = np.count_nonzero(ancestry >= 0, axis=1) - 1
        new_slots = device.array(ancestry[np.arange(len(tokens)), positions])
        device_ancestry = device.array(ancestry)
        bounds = np.append(0, np.bincount(windows).cumsum())
        activations = _Activations(weights, len(tokens))
        keys_and_values = device.empty(len(tokens), 2 * weights.shape.width)
        device.copy(weights.position_embedding[positions], activations.residual)
        device.copy(weights.token_embedding[tokens], activations.update)
        with nullcontext() if on_queries else device.parallel():  # `on_queries` needs results at once
            for index, (self_attention, cross_attention, feed_forward) in enumerate(weights.decoder_layers):
                activations.make_queries(self_attention)
                device.matmul.multiply(activations.normalized, self_attention.key_and_value, keys_and_values)
                device.rows.put(self._self_caches[index], new_slots, keys_and_values)
                activations.attend_to_tokens(self_attention, self._self_caches[index], device_ancestry)

                activations.make_queries(cross_attention)
                if on_queries:
                    on_queries(index, device.get(activations.queries + cross_attention.query.bias))
                activations.attend_to_frames(cross_attention, self._cross_caches[index], bounds)

                activations.feed_forward(feed_forward)
            activations.add_and_normalize(weights.decoder_norm)
        return activations.normalized

    def best_tokens(self, hidden: Array, bias: Array, wanted: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids and log probabilities of each row's `count` likeliest tokens, and then of its `wanted` one.

        `hidden` is a result of `read`, and `bias` is added to the logits.
        """
        device = self._device
        rows = len(hidden)
        if len(self._logits) < rows:
            self._logits = device.empty(rows, self._logits.shape[1])
        logits = self._logits[:rows]
        ids = device.array(np.zeros((rows, count + 1), np.int32))
        scores = device.empty(rows, count + 1, exact=True)
        with device.parallel():
            device.matmul.multiply(hidden, self._weights.output_projection, logits)
            device.transformer.best_tokens(logits, bias, device.array(wanted), ids, scores)
        return device.get(ids), device.get(scores)
