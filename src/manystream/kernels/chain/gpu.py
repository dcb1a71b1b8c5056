"""Linear chains on a GPU, in logarithms. A program takes one sequence, with a tile of label pairs across its threads.

Each step's vector is shifted so that its exponentials sum to one, which keeps float32 exact enough however long the
chain. The vector passes to the next step through memory, from where any `ROWS` of its elements can be read back.
`WIDTH` is the padded number of labels, and `BLOCK` the next power of two.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from manystream.kernels import Array, Floats, Ints
from manystream.kernels.chain import Chains
from manystream.kernels.sparse import NEVER
from manystream.runtime.settings import setting

_TOKENS_PER_PROGRAM = 128  # in `_count_pairs`
_TILE_SIZE = 4096  # label pairs
_WARP_SIZE = 32
_NEVER = tl.constexpr(NEVER)


class _Sequences(NamedTuple):
    """The fields of `Chains` that a GPU needs."""

    order: Ints
    starts: Ints
    slots: Ints


class _Messages(NamedTuple):
    """What forward-backward leaves for `_count_pairs`. Each field has a row or a number for each token."""

    alpha: Floats  # log α_t
    suffixes: Floats  # scores_t + log β_t − log c_t, where c_t is the sum by which α_t was normalised
    weights: Floats  # of the transition into the token, which is 0 at the start of a sequence


@triton.jit
def _log_sum(terms: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    top = tl.max(terms, axis)
    return top + tl.log(tl.sum(tl.exp(terms - tl.expand_dims(top, axis)), axis))


@triton.jit
def _log_add(one: tl.tensor, other: tl.tensor) -> tl.tensor:
    return tl.maximum(one, other) + tl.log(1 + tl.exp(-tl.abs(one - other)))


@triton.jit
def _load_tile(matrix: tl.tensor, i: tl.tensor, j: tl.tensor, LABELS: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    """Return the rows i and the columns j of a transition matrix."""
    mask = (i < LABELS)[:, None] & (j < LABELS)[None, :]
    return tl.load(matrix + i[:, None] * WIDTH + j[None, :], mask=mask, other=_NEVER)


@triton.jit
def _forward_backward(
    sequences: _Sequences, scores: tl.tensor, transitions: tl.tensor, gold: tl.tensor, weights: tl.tensor,
    losses: tl.tensor, messages: _Messages, LABELS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Write one sequence's loss, residuals and `messages`."""
    sequence = tl.load(sequences.order + tl.program_id(0))
    first = tl.load(sequences.starts + sequence).to(tl.int64)
    last = tl.load(sequences.starts + sequence + 1).to(tl.int64)
    j = tl.arange(0, BLOCK)

    loss = tl.zeros((), tl.float64)
    t = first
    while t < last:
        row = tl.load(scores + t * WIDTH + j, mask=j < LABELS, other=_NEVER)
        matrix = transitions + tl.load(sequences.slots + t).to(tl.int64) * (LABELS * WIDTH)
        if gold is not None:
            label = tl.load(gold + t)
            loss -= tl.sum(tl.where(j == label, row, 0.0)).to(tl.float64)
            if t > first:
                loss -= tl.load(matrix + tl.load(gold + t - 1) * WIDTH + label).to(tl.float64)
        incoming = tl.zeros((BLOCK,), tl.float32)
        if t > first:
            incoming = tl.full((BLOCK,), _NEVER, tl.float32)
            for low in range(0, LABELS, ROWS):
                i = low + tl.arange(0, ROWS)
                previous = tl.load(messages.alpha + (t - 1) * WIDTH + i, mask=i < LABELS, other=_NEVER)
                partial = _log_sum(previous[:, None] + _load_tile(matrix, i, j, LABELS, WIDTH), 0)
                if ROWS < LABELS:
                    partial = _log_add(partial, incoming)
                incoming = partial
        log_c = _log_sum(row + incoming, 0)
        loss += log_c.to(tl.float64)
        tl.store(messages.alpha + t * WIDTH + j, row + incoming - log_c, mask=j < LABELS)
        tl.store(messages.suffixes + t * WIDTH + j, row - log_c, mask=j < LABELS)
        tl.debug_barrier()
        t += 1
    tl.store(losses + sequence, loss)

    # On the way back, a token's row of `scores` holds log β until its residuals replace that.
    weight = tl.full((), 1.0, tl.float32)
    if weights is not None:
        weight = tl.load(weights + sequence)
    while t > first:
        t -= 1
        beta = tl.load(scores + t * WIDTH + j, mask=j < tl.where(t < last - 1, LABELS, 0), other=0.0)
        joint = beta + tl.load(messages.alpha + t * WIDTH + j, mask=j < LABELS, other=_NEVER)
        drift = _log_sum(joint, 0)  # 0, except for rounding
        residual = tl.exp(joint - drift)
        if gold is not None:
            residual -= (j == tl.load(gold + t)).to(tl.float32)
        suffix = tl.load(messages.suffixes + t * WIDTH + j, mask=j < LABELS, other=_NEVER) + (beta - drift)
        tl.debug_barrier()  # several threads may hold one element, and all must have read it
        tl.store(scores + t * WIDTH + j, weight * residual, mask=j < LABELS)
        tl.store(messages.suffixes + t * WIDTH + j, suffix, mask=j < LABELS)
        tl.store(messages.weights + t, tl.where(t > first, weight, 0.0))
        if t > first:
            matrix = transitions + tl.load(sequences.slots + t).to(tl.int64) * (LABELS * WIDTH)
            for low in range(0, LABELS, ROWS):
                i = low + tl.arange(0, ROWS)
                previous_beta = _log_sum(_load_tile(matrix, i, j, LABELS, WIDTH) + suffix[None, :], 1)
                tl.store(scores + (t - 1) * WIDTH + i, previous_beta, mask=i < LABELS)
        tl.debug_barrier()


@triton.jit
def _count_pairs(
    slots: tl.tensor, transitions: tl.tensor, gold: tl.tensor, messages: _Messages, pairs: tl.tensor, tokens: int,
    TOKENS: tl.constexpr, LABELS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Add the residuals of `TOKENS` transitions to `pairs`. Sums stay in registers while the tokens share a slot."""
    t = tl.program_id(0).to(tl.int64) * TOKENS
    last = tl.minimum(t + TOKENS, tokens)
    i = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    j = tl.arange(0, BLOCK)
    mask = (i < LABELS)[:, None] & (j < LABELS)[None, :]
    while t < last:
        slot = tl.load(slots + t)
        matrix_start = slot.to(tl.int64) * (LABELS * WIDTH)
        tile = _load_tile(transitions + matrix_start, i, j, LABELS, WIDTH)
        sums = tl.zeros((ROWS, BLOCK), tl.float32)
        while tl.load(slots + t, mask=t < last, other=-1) == slot:
            weight = tl.load(messages.weights + t)
            if weight != 0:
                previous = tl.load(messages.alpha + (t - 1) * WIDTH + i, mask=i < LABELS, other=_NEVER)
                suffix = tl.load(messages.suffixes + t * WIDTH + j, mask=j < LABELS, other=_NEVER)
                residual = tl.exp(previous[:, None] + tile + suffix[None, :])
                if gold is not None:
                    is_gold = (i == tl.load(gold + t - 1))[:, None] & (j == tl.load(gold + t))[None, :]
                    residual -= is_gold.to(tl.float32)
                sums += weight * residual
            t += 1
        tl.atomic_add(pairs + matrix_start + i[:, None] * WIDTH + j[None, :], sums, mask=mask, sem="relaxed")


@triton.jit
def _viterbi(
    sequences: _Sequences, scores: tl.tensor, transitions: tl.tensor, path: tl.tensor, totals: tl.tensor,
    best: tl.tensor, LABELS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Write one sequence's best path. best[t, j] gets the score of the best path to j, less the row's maximum."""
    sequence = tl.load(sequences.order + tl.program_id(0))
    first = tl.load(sequences.starts + sequence).to(tl.int64)
    last = tl.load(sequences.starts + sequence + 1).to(tl.int64)
    j = tl.arange(0, BLOCK)

    total = tl.zeros((), tl.float64)
    t = first
    while t < last:
        row = tl.load(scores + t * WIDTH + j, mask=j < LABELS, other=_NEVER)
        if t > first:
            matrix = transitions + tl.load(sequences.slots + t).to(tl.int64) * (LABELS * WIDTH)
            incoming = tl.full((BLOCK,), _NEVER, tl.float32)
            for low in range(0, LABELS, ROWS):
                i = low + tl.arange(0, ROWS)
                previous = tl.load(best + (t - 1) * WIDTH + i, mask=i < LABELS, other=_NEVER)
                incoming = tl.maximum(incoming, tl.max(previous[:, None] + _load_tile(matrix, i, j, LABELS, WIDTH), 0))
            row += incoming
        total += tl.max(row).to(tl.float64)
        tl.store(best + t * WIDTH + j, row - tl.max(row), mask=j < WIDTH)
        tl.debug_barrier()
        t += 1
    if totals is not None:
        tl.store(totals + sequence, total)

    column = tl.zeros((BLOCK,), tl.float32)  # the transitions into the label that was chosen last
    while t > first:
        t -= 1
        candidates = tl.load(best + t * WIDTH + j, mask=j < LABELS, other=_NEVER) + column
        label = tl.argmax(candidates, 0, tie_break_left=True)
        tl.store(path + t, label)
        matrix = transitions + tl.load(sequences.slots + t).to(tl.int64) * (LABELS * WIDTH)
        column = tl.load(matrix + j * WIDTH + label, mask=j < LABELS, other=0.0)


@triton.jit
def _transfer(
    starts: tl.tensor, scores: tl.tensor, transitions: tl.tensor, out: tl.tensor, buffer: tl.tensor, BEST: tl.constexpr,
    LABELS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Write one row of a transfer matrix, by a forward pass from one label. It uses two rows of `buffer` in turn."""
    span = tl.program_id(0)
    first_label = tl.program_id(1)
    out_row = span.to(tl.int64) * LABELS + first_label
    t = tl.load(starts + span).to(tl.int64)
    last = tl.load(starts + span + 1).to(tl.int64)
    j = tl.arange(0, BLOCK)
    row = tl.load(transitions + first_label * WIDTH + j, mask=j < LABELS, other=_NEVER)
    row += tl.load(scores + t * WIDTH + j, mask=j < LABELS, other=_NEVER)
    total = tl.zeros((), tl.float64)
    while t < last - 1:
        t += 1
        top = tl.max(row)
        total += top.to(tl.float64)
        stored = buffer + (2 * out_row + t % 2) * WIDTH
        tl.store(stored + j, row - top, mask=j < LABELS)
        tl.debug_barrier()
        row = tl.full((BLOCK,), _NEVER, tl.float32)
        for low in range(0, LABELS, ROWS):
            i = low + tl.arange(0, ROWS)
            previous = tl.load(stored + i, mask=i < LABELS, other=_NEVER)
            terms = previous[:, None] + _load_tile(transitions, i, j, LABELS, WIDTH)
            row = tl.maximum(row, tl.max(terms, 0)) if BEST else _log_add(row, _log_sum(terms, 0))
        row += tl.load(scores + t * WIDTH + j, mask=j < LABELS, other=_NEVER)
    tl.store(out + out_row * LABELS + j, total + row.to(tl.float64), mask=j < LABELS)


def _launch_options(labels: int, width: int) -> dict[str, int]:
    """Return the compile-time constants and the number of warps, which all these kernels take."""
    block = triton.next_power_of_2(width)
    rows = min(block, _TILE_SIZE // block)
    warps = 1 if block <= _WARP_SIZE else setting("gpu.chain-warps")
    return {"LABELS": labels, "WIDTH": width, "ROWS": rows, "BLOCK": block, "num_warps": warps}


def _to_float32(chains: Chains, scores: Array) -> tuple[Array, Array]:
    """Return float64 scores as float32, less each row's maximum, and the sum of those maxima for each sequence."""
    tops = scores.amax(1)
    tokens = torch.arange(len(scores), dtype=torch.int32, device=scores.device)
    sequence_of = torch.searchsorted(chains.starts[1:], tokens, right=True)
    offsets = tops.new_zeros(len(chains.order)).index_add_(0, sequence_of, tops)
    return (scores - tops[:, None]).float(), offsets


def posteriors(
    chains: Chains, scores: Array, transitions: Array, pairs: Array, gold: Array, weights: Array, losses: Array
) -> None:
    if scores.dtype == torch.float64:
        float_scores, offsets = _to_float32(chains, scores)
        posteriors(chains, float_scores, transitions.float(), pairs, gold, weights, losses)
        scores.copy_(float_scores)
        if gold is None:  # otherwise the offsets cancel between log Z and the gold path's score
            losses += offsets
        return
    tokens, width = scores.shape
    options = _launch_options(chains.labels, width)
    sequences = _Sequences(chains.order, chains.starts, chains.slots)
    messages = _Messages(torch.empty_like(scores), torch.empty_like(scores), scores.new_empty(tokens))
    _forward_backward[(len(chains.order),)](sequences, scores, transitions, gold, weights, losses, messages, **options)
    if pairs is not None:
        pairs.zero_()
        grid = triton.cdiv(tokens, _TOKENS_PER_PROGRAM), triton.cdiv(chains.labels, options["ROWS"])
        _count_pairs[grid](
            chains.slots, transitions, gold, messages, pairs, tokens, TOKENS=_TOKENS_PER_PROGRAM, **options
        )


def viterbi(chains: Chains, scores: Array, transitions: Array, path: Array, totals: Array = None) -> None:
    float_scores, offsets = _to_float32(chains, scores) if scores.dtype == torch.float64 else (scores, 0)
    options = _launch_options(chains.labels, scores.shape[1])
    sequences = _Sequences(chains.order, chains.starts, chains.slots)
    best = torch.empty_like(float_scores)
    _viterbi[(len(chains.order),)](sequences, float_scores, transitions.float(), path, totals, best, **options)
    scores.copy_(best)
    if totals is not None:
        totals += offsets


def transfers(chains: Chains, scores: Array, transitions: Array, best: bool, out: Array) -> None:
    float_scores, offsets = _to_float32(chains, scores)
    width = scores.shape[1]
    options = _launch_options(chains.labels, width)
    buffer = float_scores.new_empty(2 * len(out) * chains.labels, width)
    grid = len(out), chains.labels
    _transfer[grid](chains.starts, float_scores, transitions.float(), out, buffer, BEST=best, **options)
    out += offsets[:, None, None]
