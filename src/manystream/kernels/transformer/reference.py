"""The transformer's operations in plain NumPy. A key-value cache is [2, sequences, length, heads, head width]."""

from itertools import pairwise

import numpy as np
from scipy import special

from manystream.kernels import Array
from manystream.kernels.transformer import NORM_EPSILON


def add_and_normalize(residual: Array, update: Array, bias: Array, gain: Array, shift: Array, out: Array) -> None:
    residual += update + bias
    centred = residual - residual.mean(axis=1, keepdims=True)
    out[:] = centred / np.sqrt(centred.var(axis=1, keepdims=True) + NORM_EPSILON) * gain + shift


def gelu(values: Array, bias: Array) -> None:
    x = values + bias
    values[:] = x * special.ndtr(x)


def new_kv_cache(sequences: int, length: int, width: int, heads: int, precision: str, like: Array) -> Array:
    return np.full((2, sequences, length, heads, width // heads), np.nan)


def fill_kv_cache(cache: Array, sequence: int, keys: Array, values: Array, buffer: Array) -> None:
    cache[:, sequence] = np.reshape([keys, values], cache[:, sequence].shape)


def _attention(queries: Array, keys: Array, values: Array) -> Array:
    """Return the attention of `queries` [rows, width] to `keys` and `values` [length, heads, head width]."""
    queries_by_head = queries.reshape(len(queries), *keys.shape[1:])
    scores = np.einsum("qhd,khd->qhk", queries_by_head, keys)
    return np.einsum("qhk,khd->qhd", special.softmax(scores, axis=2), values).reshape(queries.shape)


def attend(queries: Array, bias: Array, cache: Array, bounds: np.ndarray, out: Array) -> None:
    for sequence, (first, stop) in enumerate(pairwise(bounds)):
        keys, values = cache[:, sequence]
        out[first:stop] = _attention(queries[first:stop] + bias, keys, values)


def attend_to_past(queries: Array, bias: Array, cache: Array, ancestry: Array, heads: int, out: Array) -> None:
    for row, slots in enumerate(ancestry):
        past = cache[slots[slots >= 0]].reshape(-1, 2, heads, queries.shape[1] // heads)
        out[row] = _attention(queries[row : row + 1] + bias, keys=past[:, 0], values=past[:, 1])


def best_tokens(logits: Array, bias: Array, wanted: Array, ids: Array, scores: Array) -> None:
    all_scores = special.log_softmax(logits + bias, axis=1)
    ids[:, :-1] = np.argsort(-all_scores, axis=1, kind="stable")[:, : ids.shape[1] - 1]
    ids[:, -1] = wanted
    scores[:] = np.take_along_axis(all_scores, ids, axis=1)
