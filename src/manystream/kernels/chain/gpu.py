"""A program for each sequence, with a tile of label pairs across its threads. All in logarithms.

Each step's vector is shifted so that its exponentials sum to one, which keeps float32 exact enough however long the
chain. It passes to the next step through memory, where a tile of any rows can be read back.
"""

import torch
import triton
import triton.language as tl

from manystream.kernels import Array
from manystream.kernels.chain import Chains
from manystream.runtime.settings import setting

_TOKENS_EACH = 128


@triton.jit
def _log_sum(terms: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    top = tl.max(terms, axis)
    return top + tl.log(tl.sum(tl.exp(terms - tl.expand_dims(top, axis)), axis))


@triton.jit
def _log_add(one: tl.tensor, other: tl.tensor) -> tl.tensor:
    return tl.maximum(one, other) + tl.log(1 + tl.exp(-tl.abs(one - other)))


@triton.jit
def _tile(matrix: tl.tensor, i: tl.tensor, j: tl.tensor, LABELS: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    mask = (i < LABELS)[:, None] & (j < LABELS)[None, :]
    return tl.load(matrix + i[:, None] * WIDTH + j[None, :], mask=mask, other=-1e30)


@triton.jit
def _forward_backward(
    order: tl.tensor, starts: tl.tensor, slots: tl.tensor, scores: tl.tensor, transitions: tl.tensor,
    gold: tl.tensor, weights: tl.tensor, losses: tl.tensor, alpha: tl.tensor, later: tl.tensor, shares: tl.tensor,
    LABELS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Leaves later_t = scores_t + β_t − log c_t, and in `shares` the weight of each token's incoming transition."""
    sequence, j = tl.load(order + tl.program_id(0)), tl.arange(0, BLOCK)
    first, last = tl.load(starts + sequence).to(tl.int64), tl.load(starts + sequence + 1).to(tl.int64)
    loss, t = tl.zeros((), tl.float64), first
    while t < last:
        row = tl.load(scores + t * WIDTH + j, mask=j < LABELS, other=-1e30)
        matrix = transitions + tl.load(slots + t).to(tl.int64) * (LABELS * WIDTH)
        if gold is not None:
            label = tl.load(gold + t)
            loss -= tl.sum(tl.where(j == label, row, 0.0)).to(tl.float64)
            if t > first:
                loss -= tl.load(matrix + tl.load(gold + t - 1) * WIDTH + label).to(tl.float64)
        incoming = tl.zeros((BLOCK,), tl.float32)
        if t > first:
            incoming = tl.full((BLOCK,), -1e30, tl.float32)
            for low in range(0, LABELS, ROWS):
                i = low + tl.arange(0, ROWS)
                before = tl.load(alpha + (t - 1) * WIDTH + i, mask=i < LABELS, other=-1e30)
                part = _log_sum(before[:, None] + _tile(matrix, i, j, LABELS, WIDTH), 0)
                if ROWS < LABELS:
                    part = _log_add(part, incoming)
                incoming = part
        total = _log_sum(row + incoming, 0)
        loss += total.to(tl.float64)
        tl.store(alpha + t * WIDTH + j, row + incoming - total, mask=j < LABELS)
        tl.store(later + t * WIDTH + j, row - total, mask=j < LABELS)
        tl.debug_barrier()
        t += 1
    tl.store(losses + sequence, loss)
    weight = tl.full((), 1.0, tl.float32)
    if weights is not None:
        weight = tl.load(weights + sequence)
    while t > first:
        t -= 1
        beta = tl.load(scores + t * WIDTH + j, mask=j < tl.where(t < last - 1, LABELS, 0), other=0.0)
        joint = beta + tl.load(alpha + t * WIDTH + j, mask=j < LABELS, other=-1e30)
        drift = _log_sum(joint, 0)  # 0, but for rounding
        residual = tl.exp(joint - drift)
        if gold is not None:
            residual -= (j == tl.load(gold + t)).to(tl.float32)
        ahead = tl.load(later + t * WIDTH + j, mask=j < LABELS, other=-1e30) + (beta - drift)
        tl.debug_barrier()  # several threads may hold one element, and all must have read it
        tl.store(scores + t * WIDTH + j, weight * residual, mask=j < LABELS)
        tl.store(later + t * WIDTH + j, ahead, mask=j < LABELS)
        tl.store(shares + t, tl.where(t > first, weight, 0.0))
        if t > first:
            matrix = transitions + tl.load(slots + t).to(tl.int64) * (LABELS * WIDTH)
            for low in range(0, LABELS, ROWS):
                i = low + tl.arange(0, ROWS)
                earlier = _log_sum(_tile(matrix, i, j, LABELS, WIDTH) + ahead[None, :], 1)
                tl.store(scores + (t - 1) * WIDTH + i, earlier, mask=i < LABELS)
        tl.debug_barrier()


@triton.jit
def _count_pairs(
    slots: tl.tensor, transitions: tl.tensor, gold: tl.tensor, alpha: tl.tensor, later: tl.tensor, shares: tl.tensor,
    pairs: tl.tensor, tokens: int, EACH: tl.constexpr, LABELS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Sums stay in registers for as long as the tokens share a matrix."""
    t, i, j = tl.program_id(0).to(tl.int64) * EACH, tl.program_id(1) * ROWS + tl.arange(0, ROWS), tl.arange(0, BLOCK)
    last, mask = tl.minimum(t + EACH, tokens), (i < LABELS)[:, None] & (j < LABELS)[None, :]
    while t < last:
        slot = tl.load(slots + t)
        place = slot.to(tl.int64) * (LABELS * WIDTH)
        tile, sums = _tile(transitions + place, i, j, LABELS, WIDTH), tl.zeros((ROWS, BLOCK), tl.float32)
        while tl.load(slots + t, mask=t < last, other=-1) == slot:
            weight = tl.load(shares + t)
            if weight != 0:
                before = tl.load(alpha + (t - 1) * WIDTH + i, mask=i < LABELS, other=-1e30)
                ahead = tl.load(later + t * WIDTH + j, mask=j < LABELS, other=-1e30)
                residual = tl.exp(before[:, None] + tile + ahead[None, :])
                if gold is not None:
                    residual -= ((i == tl.load(gold + t - 1))[:, None] & (j == tl.load(gold + t))[None, :]).to(
                        tl.float32
                    )
                sums += weight * residual
            t += 1
        tl.atomic_add(pairs + place + i[:, None] * WIDTH + j[None, :], sums, mask=mask, sem="relaxed")


@triton.jit
def _viterbi(
    order: tl.tensor, starts: tl.tensor, slots: tl.tensor, scores: tl.tensor, transitions: tl.tensor, path: tl.tensor,
    totals: tl.tensor, best: tl.tensor, LABELS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    sequence, j = tl.load(order + tl.program_id(0)), tl.arange(0, BLOCK)
    first, last = tl.load(starts + sequence).to(tl.int64), tl.load(starts + sequence + 1).to(tl.int64)
    total, t = tl.zeros((), tl.float64), first
    while t < last:
        row = tl.load(scores + t * WIDTH + j, mask=j < LABELS, other=-1e30)
        if t > first:
            matrix = transitions + tl.load(slots + t).to(tl.int64) * (LABELS * WIDTH)
            incoming = tl.full((BLOCK,), -1e30, tl.float32)
            for low in range(0, LABELS, ROWS):
                i = low + tl.arange(0, ROWS)
                before = tl.load(best + (t - 1) * WIDTH + i, mask=i < LABELS, other=-1e30)
                incoming = tl.maximum(incoming, tl.max(before[:, None] + _tile(matrix, i, j, LABELS, WIDTH), 0))
            row += incoming
        total += tl.max(row).to(tl.float64)
        tl.store(best + t * WIDTH + j, row - tl.max(row), mask=j < WIDTH)
        tl.debug_barrier()
        t += 1
    if totals is not None:
        tl.store(totals + sequence, total)
    column = tl.zeros((BLOCK,), tl.float32)
    while t > first:
        t -= 1
        options = tl.load(best + t * WIDTH + j, mask=j < LABELS, other=-1e30) + column
        label = tl.argmax(options, 0, tie_break_left=True)
        tl.store(path + t, label)
        matrix = transitions + tl.load(slots + t).to(tl.int64) * (LABELS * WIDTH)
        column = tl.load(matrix + j * WIDTH + label, mask=j < LABELS, other=0.0)


@triton.jit
def _transfer(
    starts: tl.tensor, scores: tl.tensor, transitions: tl.tensor, out: tl.tensor, rows: tl.tensor, BEST: tl.constexpr,
    LABELS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A forward pass from one label. Its two rows take turns."""
    span, j = tl.program_id(0), tl.arange(0, BLOCK)
    own = span.to(tl.int64) * LABELS + tl.program_id(1)
    t, last = tl.load(starts + span).to(tl.int64), tl.load(starts + span + 1).to(tl.int64)
    row = tl.load(transitions + tl.program_id(1) * WIDTH + j, mask=j < LABELS, other=-1e30)
    row += tl.load(scores + t * WIDTH + j, mask=j < LABELS, other=-1e30)
    total = tl.zeros((), tl.float64)
    while t < last - 1:
        t += 1
        top, before = tl.max(row), rows + (2 * own + t % 2) * WIDTH
        total += top.to(tl.float64)
        tl.store(before + j, row - top, mask=j < LABELS)
        tl.debug_barrier()
        row = tl.full((BLOCK,), -1e30, tl.float32)
        for low in range(0, LABELS, ROWS):
            i = low + tl.arange(0, ROWS)
            terms = tl.load(before + i, mask=i < LABELS, other=-1e30)[:, None] + _tile(transitions, i, j, LABELS, WIDTH)
            row = tl.maximum(row, tl.max(terms, 0)) if BEST else _log_add(row, _log_sum(terms, 0))
        row += tl.load(scores + t * WIDTH + j, mask=j < LABELS, other=-1e30)
    tl.store(out + own * LABELS + j, total + row.to(tl.float64), mask=j < LABELS)


def _shape(labels: int, width: int) -> dict[str, int]:
    block = triton.next_power_of_2(width)
    rows, warps = min(block, 4096 // block), 1 if block <= 32 else setting("gpu.chain-warps")
    return {"LABELS": labels, "WIDTH": width, "ROWS": rows, "BLOCK": block, "num_warps": warps}


def _narrowed(chains: Chains, scores: Array) -> tuple[Array, Array]:
    """Float64 scores as float32, less each row's maximum, and the sum of those maxima for each sequence."""
    tops, tokens = scores.amax(1), torch.arange(len(scores), dtype=torch.int32, device=scores.device)
    owners = torch.searchsorted(chains.starts[1:], tokens, right=True)
    return (scores - tops[:, None]).float(), tops.new_zeros(len(chains.order)).index_add_(0, owners, tops)


def posteriors(
    chains: Chains, scores: Array, transitions: Array, pairs: Array, gold: Array, weights: Array, losses: Array
) -> None:
    if scores.dtype == torch.float64:
        own, offsets = _narrowed(chains, scores)
        posteriors(chains, own, transitions.float(), pairs, gold, weights, losses)
        scores.copy_(own)
        losses += offsets if gold is None else 0
        return
    shape, tokens = _shape(chains.labels, scores.shape[1]), len(scores)
    work = torch.empty_like(scores), torch.empty_like(scores), scores.new_empty(tokens)
    _forward_backward[(len(chains.order),)](
        chains.order, chains.starts, chains.slots, scores, transitions, gold, weights, losses, *work, **shape
    )
    if pairs is not None:
        grid = triton.cdiv(tokens, _TOKENS_EACH), triton.cdiv(chains.labels, shape["ROWS"])
        _count_pairs[grid](chains.slots, transitions, gold, *work, pairs.zero_(), tokens, EACH=_TOKENS_EACH, **shape)


def viterbi(chains: Chains, scores: Array, transitions: Array, path: Array, totals: Array = None) -> None:
    own, offsets = _narrowed(chains, scores) if scores.dtype == torch.float64 else (scores, 0)
    best, shape = torch.empty_like(own), _shape(chains.labels, scores.shape[1])
    arrays = chains.order, chains.starts, chains.slots, own, transitions.float(), path, totals, best
    _viterbi[(len(chains.order),)](*arrays, **shape)
    scores.copy_(best)
    if totals is not None:
        totals += offsets


def transfers(chains: Chains, scores: Array, transitions: Array, best: bool, out: Array) -> None:
    (own, offsets), shape = _narrowed(chains, scores), _shape(chains.labels, scores.shape[1])
    rows = own.new_empty(2 * len(out) * chains.labels, scores.shape[1])
    _transfer[len(out), chains.labels](chains.starts, own, transitions.float(), out, rows, BEST=best, **shape)
    out += offsets[:, None, None]
