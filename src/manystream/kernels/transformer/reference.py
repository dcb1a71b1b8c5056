from itertools import pairwise

import numpy as np
from scipy import special

from manystream.kernels import Array
from manystream.kernels.transformer import NORM_EPSILON


def add_and_normalize(stream: Array, update: Array, bias: Array, gain: Array, shift: Array, out: Array) -> None:
    stream += update + bias
    centred = stream - stream.mean(axis=1, keepdims=True)
    out[:] = centred / np.sqrt(centred.var(axis=1, keepdims=True) + NORM_EPSILON) * gain + shift


def gelu(values: Array, bias: Array) -> None:
    values[:] = (values + bias) * special.ndtr(values + bias)


def new_memory(sequences: int, length: int, width: int, heads: int, precision: str, like: Array) -> Array:
    return np.full((2, sequences, length, heads, width // heads), np.nan)


def remember(memory: Array, sequence: int, keys: Array, values: Array, spare: Array) -> None:
    memory[:, sequence] = np.reshape([keys, values], memory[:, sequence].shape)


def _attention(queries: Array, keys: Array, values: Array) -> Array:
    scores = np.einsum("qhd,khd->qhk", queries.reshape(len(queries), *keys.shape[1:]), keys)
    return np.einsum("qhk,khd->qhd", special.softmax(scores, axis=2), values).reshape(queries.shape)


def attend(queries: Array, bias: Array, memory: Array, bounds: np.ndarray, out: Array) -> None:
    for sequence, (first, stop) in enumerate(pairwise(bounds)):
        out[first:stop] = _attention(queries[first:stop] + bias, *memory[:, sequence])


def attend_to_past(queries: Array, bias: Array, cache: Array, ancestry: Array, heads: int, out: Array) -> None:
    for row, slots in enumerate(ancestry):
        past = cache[slots[slots >= 0]].reshape(-1, 2, heads, queries.shape[1] // heads)
        out[row] = _attention(queries[row : row + 1] + bias, past[:, 0], past[:, 1])


def best_tokens(logits: Array, bias: Array, wanted: Array, ids: Array, scores: Array) -> None:
    all_scores = special.log_softmax(logits + bias, axis=1)
    ids[:, :-1], ids[:, -1] = np.argsort(-all_scores, axis=1, kind="stable")[:, : ids.shape[1] - 1], wanted
    scores[:] = np.take_along_axis(all_scores, ids, axis=1)
