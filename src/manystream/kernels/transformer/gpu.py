"""PyTorch's own fused kernels."""

import numpy as np
import torch
from torch.nn import functional

from manystream.kernels import Array
from manystream.kernels.transformer import NORM_EPSILON


def add_and_normalize(stream: Array, update: Array, bias: Array, gain: Array, shift: Array, out: Array) -> None:
    stream.add_(update).add_(bias)
    out.copy_(functional.layer_norm(stream, gain.shape, gain, shift, NORM_EPSILON))


def gelu(values: Array, bias: Array) -> None:
    values.copy_(functional.gelu(values + bias))


def new_memory(sequences: int, length: int, width: int, heads: int, precision: str, like: Array) -> Array:
    return like.new_zeros(2, sequences, heads, length, width // heads)


def remember(memory: Array, sequence: int, keys: Array, values: Array, spare: Array) -> None:
    for target, rows in zip(memory[:, sequence], (keys, values), strict=True):
        target.copy_(rows.view(len(rows), len(target), -1).transpose(0, 1))


def attend(queries: Array, bias: Array, memory: Array, bounds: np.ndarray, out: Array) -> None:
    """Every sequence is padded to the most queries that one has, so that all go in one call."""
    counts, (_, _, heads, _, head_width) = np.diff(bounds), memory.shape
    most = int(counts.max())
    places = np.repeat(np.arange(len(counts)) * most - bounds[:-1], counts) + np.arange(len(queries))
    rows = torch.from_numpy(places).to(queries.device)
    padded = queries.new_zeros(len(counts) * most, queries.shape[1])
    padded[rows] = (queries + bias).to(queries.dtype)
    by_head = padded.view(len(counts), most, heads, head_width).transpose(1, 2)
    keys, values = memory[:, : len(counts)]
    mixed = functional.scaled_dot_product_attention(by_head, keys, values, scale=1.0)
    out.copy_(mixed.transpose(1, 2).reshape(padded.shape)[rows])


def attend_to_past(queries: Array, bias: Array, cache: Array, ancestry: Array, heads: int, out: Array) -> None:
    slots = torch.where(ancestry >= 0, ancestry, ancestry[:, :1])  # an unused row of the cache may hold NaN
    keys, values = cache[slots].view(*ancestry.shape, 2, heads, -1).permute(2, 0, 3, 1, 4)
    by_head = (queries + bias).to(queries.dtype).view(len(queries), heads, 1, -1)
    mixed = functional.scaled_dot_product_attention(by_head, keys, values, (ancestry >= 0)[:, None, None], scale=1.0)
    out.copy_(mixed.reshape(out.shape))


def best_tokens(logits: Array, bias: Array, wanted: Array, ids: Array, scores: Array) -> None:
    all_scores = functional.log_softmax(logits + bias, dim=1)
    columns = torch.cat([all_scores.topk(ids.shape[1] - 1).indices, wanted[:, None]], dim=1)
    ids.copy_(columns)
    scores.copy_(all_scores.gather(1, columns))
