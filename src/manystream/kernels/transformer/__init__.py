"""What a transformer does between its matrix products, for inference.

A `memory` holds the keys and values of several sequences of one length, in the device's own form. Rows of queries
are grouped by sequence: those from bounds[s] to bounds[s + 1] attend to sequence s. `bounds` stays on the host.
"""

from typing import Protocol

import numpy as np

from manystream.kernels import Array

NORM_EPSILON = 1e-5


class TransformerKernels(Protocol):
    """The functions that `device.transformer` has on every device."""

    def add_and_normalize(
        self, stream: Array, update: Array, bias: Array, gain: Array, shift: Array, out: Array
    ) -> None:
        """Add `update` and `bias` to the residual stream, and put its layer norm in `out`."""

    def gelu(self, values: Array, bias: Array) -> None: ...

    def new_memory(self, sequences: int, length: int, width: int, heads: int, precision: str, like: Array) -> Array: ...

    def remember(self, memory: Array, sequence: int, keys: Array, values: Array, spare: Array) -> None:
        """`spare` is room for 16 more rows than the keys have."""

    def attend(self, queries: Array, bias: Array, memory: Array, bounds: np.ndarray, out: Array) -> None:
        """out = softmax((queries + bias) · keysᵀ) · values, for each head."""

    def attend_to_past(
        self, queries: Array, bias: Array, cache: Array, ancestry: Array, heads: int, out: Array
    ) -> None:
        """As `attend`. A row of `cache` is a key and then a value; `ancestry` lists each query's rows, and then −1s."""

    def best_tokens(self, logits: Array, bias: Array, wanted: Array, ids: Array, scores: Array) -> None:
        """List each row's likeliest tokens in order, with log softmax(logits + bias). The last column is for `wanted`."""
