"""What a transformer does between its matrix products, for inference.

A matrix has a row for each token or frame. Its `width` columns are those of the attention heads, side by side.
"""

from typing import Any, Protocol, TypeAlias

import numpy as np

from manystream.kernels import Array

NORM_EPSILON = 1e-5

# The keys and values of several sequences of one length. Each device lays them out in its own way.
KeyValueCache: TypeAlias = Any


class TransformerKernels(Protocol):
    """The functions that `device.transformer` has on every device."""

    def add_and_normalize(
        self, residual: Array, update: Array, bias: Array, gain: Array, shift: Array, out: Array
    ) -> None:
        """Add `update` and `bias` to the residual stream in place, and write the sum's layer norm to `out`.

        `residual`, `update` and `out` are [rows, width]. `bias`, `gain` and `shift` are [width].
        """

    def gelu(self, values: Array, bias: Array) -> None:
        """Replace `values` [rows, width] by GELU(values + bias)."""

    def new_kv_cache(
        self, sequences: int, length: int, width: int, heads: int, precision: str, like: Array
    ) -> KeyValueCache:
        """Return an unfilled key-value cache for `attend`, on the same device as the array `like`."""

    def fill_kv_cache(self, cache: KeyValueCache, sequence: int, keys: Array, values: Array, buffer: Array) -> None:
        """Store one sequence's `keys` and `values`, each [length, width]. `buffer` is [length + 16, width]."""

    def attend(self, queries: Array, bias: Array, cache: KeyValueCache, bounds: np.ndarray, out: Array) -> None:
        """Compute out = softmax((queries + bias) · keysᵀ) · values for each head, without a mask or a scale.

        `queries` and `out` are [rows, width]. The rows from bounds[s] up to bounds[s + 1] attend to sequence s of the
        cache. `bounds` stays in main memory.
        """

    def attend_to_past(
        self, queries: Array, bias: Array, cache: Array, ancestry: Array, heads: int, out: Array
    ) -> None:
        """Compute a decoder's self-attention: like `attend`, but each query has its own list of keys and values.

        `cache` is [slots, 2 · width], and holds a key and then a value in each slot. `ancestry` is [rows, longest],
        and lists the slots that each query attends to, padded with −1.
        """

    def best_tokens(self, logits: Array, bias: Array, wanted: Array, ids: Array, scores: Array) -> None:
        """Write each row's likeliest tokens to `ids`, best first, and their log softmax(logits + bias) to `scores`.

        `logits` is [rows, tokens]. `ids` and `scores` are [rows, count + 1], and their last column is for the token
        that `wanted` [rows] names, whatever its rank.
        """
