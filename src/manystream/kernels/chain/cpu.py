import numpy as np

from manystream.kernels import LANES, Array, Doubles, Floats, Ints, padded
from manystream.kernels.chain import Chains
from manystream.kernels.chain.scaled import piece_posteriors
from manystream.kernels.chain.transfer import span_transfer
from manystream.kernels.native.doubles import filled, lanes_of, width_of
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.vector import (
    address_of,
    lane_max,
    load,
    maximum,
    not_inlined,
    part_range,
    pointer_to,
    store,
)
from manystream.kernels.sparse import NEVER
from manystream.runtime.trace import Cost


@not_inlined
def best_path(length: int, labels: int, slots: Ints, scores: Floats, transitions: Floats, path: Ints) -> float:
    """Returns its score. Going back, each step's choice is found again, which costs less than keeping all choices."""
    lanes, width, total = lanes_of(scores), width_of(scores, labels), 0.0
    for t in range(1, length):
        before, row = pointer_to(scores, (t - 1) * width), pointer_to(scores, t * width)
        matrix, top = pointer_to(transitions, slots[t] * labels * width), load(before, 0)
        for at in range(lanes, width, lanes):
            top = maximum(top, load(before, at))
        offset = lane_max(top)  # keeps the sums small, and so exact enough, in a long sequence
        total += offset
        for at in range(0, width, 2 * lanes):
            second = at + lanes if at + lanes < width else at
            low = high = odd_low = odd_high = filled(scores, 4 * NEVER)
            for i in range(0, labels, 2):
                odd = min(i + 1, labels - 1)
                low = maximum(low, before[i] + load(matrix, i * width + at))
                high = maximum(high, before[i] + load(matrix, i * width + second))
                odd_low = maximum(odd_low, before[odd] + load(matrix, odd * width + at))
                odd_high = maximum(odd_high, before[odd] + load(matrix, odd * width + second))
            low = maximum(low, odd_low) - offset + load(row, at)
            store(row, second, maximum(high, odd_high) - offset + load(row, second))
            store(row, at, low)
    for t in range(length - 1, -1, -1):
        row, is_last, choice, best = pointer_to(scores, t * width), t == length - 1, 0, np.float32(-np.inf)
        column = transitions if is_last else pointer_to(transitions, slots[t + 1] * labels * width + path[t + 1])
        for i in range(labels):
            score = row[i] if is_last else row[i] + column[i * width]
            choice, best = (i if score > best else choice), max(score, best)
        path[t] = choice
    return total + scores[(length - 1) * width + path[length - 1]]


@Kernel
def _viterbi(
    part: int, parts: int, count: int, labels: int, starts: Ints, slots: Ints, pieces: Ints, scores: Floats,
    transitions: Floats, path: Ints, totals: Doubles,
) -> None:  # fmt: skip
    first, last = part_range(count, part, parts)
    for sequence in range(pieces[first], pieces[last]):
        start = starts[sequence]
        length, own = starts[sequence + 1] - start, pointer_to(scores, start * width_of(scores, labels))
        total = best_path(length, labels, pointer_to(slots, start), own, transitions, pointer_to(path, start))
        if address_of(totals):
            totals[sequence] = total


@Kernel
def _posteriors(
    part: int, parts: int, count: int, labels: int, starts: Ints, slots: Ints, pieces: Ints, piece_slots: Ints,
    order: Ints, scores: Floats, transitions: Floats, pairs: Floats, gold: Ints, weights: Floats, losses: Doubles,
    room: Floats,
) -> None:  # fmt: skip
    first, last = part_range(count, part, parts)
    for piece in range(first, last):
        piece_posteriors(
            pieces[piece + 1] - pieces[piece], pointer_to(order, pieces[piece]), piece_slots[piece],
            piece_slots[piece + 1], labels, starts, slots, scores, transitions, pairs, gold, weights, losses, room,
        )  # fmt: skip


@Kernel
def _transfers(
    part: int, parts: int, count: int, labels: int, starts: Ints, scores: Doubles, transitions: Doubles, best: int,
    out: Doubles, room: Doubles,
) -> None:  # fmt: skip
    first, last = part_range(count, part, parts)
    for span in range(first, last):
        own, length = pointer_to(scores, starts[span] * width_of(scores, labels)), starts[span + 1] - starts[span]
        span_transfer(length, labels, own, transitions, best, pointer_to(out, span * labels * labels), room)


def room_needed(labels: int, tokens: int, slots: int, lanes: int = LANES) -> int:
    """Floats' worth of room that `piece_posteriors` works in."""
    numbers = (3 * labels * slots + 4 * tokens) * padded(labels, lanes) + padded(slots) + 4 * LANES + padded(tokens)
    return numbers * LANES // lanes


def _cost(chains: Chains, scores: Array, products: int) -> Cost:
    """Each of the `products` takes a vector through the transitions, at every token."""
    return Cost(2 * scores.nbytes, 2 * products * len(scores) * chains.labels**2, f"fp{8 * scores.itemsize}")


def posteriors(
    chains: Chains, scores: Array, transitions: Array, pairs: Array, gold: Array, weights: Array, losses: Array
) -> None:
    count, lanes = len(chains.pieces) - 1, 4 * LANES // scores.itemsize
    room = Scratch(room_needed(chains.labels, chains.most_tokens, chains.most_slots, lanes))
    arrays = scores, transitions, pairs, gold, weights, losses
    _posteriors.for_dtype_of(scores).configured(
        pieces=count, cost=lambda: _cost(chains, scores, 2 + (pairs is not None))
    )(count, *chains[:6], *arrays, room)


def viterbi(chains: Chains, scores: Array, transitions: Array, path: Array, totals: Array = None) -> None:
    count = len(chains.pieces) - 1
    _viterbi.for_dtype_of(scores).configured(pieces=count, cost=lambda: _cost(chains, scores, 1))(
        count, *chains[:4], scores, transitions, path, totals
    )


def transfers(chains: Chains, scores: Array, transitions: Array, best: bool, out: Array) -> None:
    room = Scratch(2 * (3 * chains.labels + 1) * scores.shape[1])
    _transfers.configured(pieces=len(out))(len(out), chains.labels, chains.starts, scores, transitions, best, out, room)
