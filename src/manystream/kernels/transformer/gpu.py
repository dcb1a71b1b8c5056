"""The transformer's operations on PyTorch's fused kernels.

A key-value cache is [2, sequences, heads, length, head width].
"""

import numpy as np
import torch
from torch.nn import functional

from manystream.kernels import Array
from manystream.kernels.transformer import NORM_EPSILON


def add_and_normalize(residual: Array, update: Array, bias: Array, gain: Array, shift: Array, out: Array) -> None:
    residual.add_(update).add_(bias)
    out.copy_(functional.layer_norm(residual, gain.shape, gain, shift, NORM_EPSILON))


def gelu(values: Array, bias: Array) -> None:
    values.copy_(functional.gelu(values + bias))


def new_kv_cache(sequences: int, length: int, width: int, heads: int, precision: str, like: Array) -> Array:
    return like.new_zeros(2, sequences, heads, length, width // heads)


def fill_kv_cache(cache: Array, sequence: int, keys: Array, values: Array, buffer: Array) -> None:
    _, _, heads, length, head_width = cache.shape
    cache[0, sequence].copy_(keys.view(length, heads, head_width).transpose(0, 1))
    cache[1, sequence].copy_(values.view(length, heads, head_width).transpose(0, 1))


def attend(queries: Array, bias: Array, cache: Array, bounds: np.ndarray, out: Array) -> None:
    _, _, heads, _, head_width = cache.shape
    query_counts = np.diff(bounds)
    sequences = len(query_counts)

    # Every sequence is padded to the largest number of queries, so that all go in one call.
    max_queries = int(query_counts.max())
    shifts = np.arange(sequences) * max_queries - bounds[:-1]
    padded_rows = torch.from_numpy(np.repeat(shifts, query_counts) + np.arange(len(queries))).to(queries.device)
    padded = queries.new_zeros(sequences * max_queries, queries.shape[1])
    padded[padded_rows] = (queries + bias).to(queries.dtype)

    by_head = padded.view(sequences, max_queries, heads, head_width).transpose(1, 2)
    keys, values = cache[:, :sequences]
    attended = functional.scaled_dot_product_attention(by_head, keys, values, scale=1.0)
    out.copy_(attended.transpose(1, 2).reshape(padded.shape)[padded_rows])


def attend_to_past(queries: Array, bias: Array, cache: Array, ancestry: Array, heads: int, out: Array) -> None:
    is_used = ancestry >= 0
    slots = torch.where(is_used, ancestry, ancestry[:, :1])  # an unused slot may hold NaN, which a mask cannot hide
    keys, values = cache[slots].view(*ancestry.shape, 2, heads, -1).permute(2, 0, 3, 1, 4)
    by_head = (queries + bias).to(queries.dtype).view(len(queries), heads, 1, -1)
    attended = functional.scaled_dot_product_attention(by_head, keys, values, is_used[:, None, None], scale=1.0)
    out.copy_(attended.reshape(out.shape))


def best_tokens(logits: Array, bias: Array, wanted: Array, ids: Array, scores: Array) -> None:
    all_scores = functional.log_softmax(logits + bias, dim=1)
    tokens = torch.cat([all_scores.topk(ids.shape[1] - 1).indices, wanted[:, None]], dim=1)
    ids.copy_(tokens)
    scores.copy_(all_scores.gather(1, tokens))
