"""Linear chains on a CPU. Viterbi is here, forward-backward in `scaled`, and transfer matrices in `transfer`."""

import numpy as np

from manystream.kernels import DOUBLE_LANES, LANES, Array, Doubles, Floats, Ints
from manystream.kernels.chain import Chains
from manystream.kernels.chain.scaled import PosteriorArrays, buffer_size, piece_posteriors
from manystream.kernels.chain.transfer import span_transfer
from manystream.kernels.native.compiler import inlined, not_inlined
from manystream.kernels.native.doubles import filled, lanes_of, padded_width
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.vector import address_of, lane_max, load, maximum, part_range, pointer_to, store
from manystream.kernels.sparse import NEVER
from manystream.runtime.trace import Cost

_BELOW_ANY_SCORE = 4 * NEVER


@inlined
def _viterbi_step(labels: int, previous: Floats, matrix: Floats, row: Floats) -> float:
    """Add max(previous[i] + matrix[i, j]) − offset to each row[j], and return the offset.

    The offset is the maximum of `previous`. It keeps the sums small, and so exact enough, in a long sequence.
    """
    lanes = lanes_of(row)
    width = padded_width(row, labels)
    tops = load(previous, 0)
    for i in range(lanes, width, lanes):
        tops = maximum(tops, load(previous, i))
    offset = lane_max(tops)
    for j in range(0, width, 2 * lanes):
        # Two vectors of j, for even and for odd i, make four maxima that need not wait for each other.
        second = j + lanes if j + lanes < width else j
        low = high = odd_low = odd_high = filled(row, _BELOW_ANY_SCORE)
        for i in range(0, labels, 2):
            odd = min(i + 1, labels - 1)
            low = maximum(low, previous[i] + load(matrix, i * width + j))
            high = maximum(high, previous[i] + load(matrix, i * width + second))
            odd_low = maximum(odd_low, previous[odd] + load(matrix, odd * width + j))
            odd_high = maximum(odd_high, previous[odd] + load(matrix, odd * width + second))
        low = maximum(low, odd_low) - offset + load(row, j)
        store(row, second, maximum(high, odd_high) - offset + load(row, second))
        store(row, j, low)
    return offset


@not_inlined
def best_path(length: int, labels: int, slots: Ints, scores: Floats, transitions: Floats, path: Ints) -> float:
    """Run Viterbi on one sequence, write its best path to `path`, and return that path's score.

    The way back works out each step's choice again, which costs less than storing all the choices.
    """
    width = padded_width(scores, labels)
    total = 0.0
    for t in range(1, length):
        matrix = pointer_to(transitions, slots[t] * labels * width)
        total += _viterbi_step(labels, pointer_to(scores, (t - 1) * width), matrix, pointer_to(scores, t * width))
    for t in range(length - 1, -1, -1):
        row = pointer_to(scores, t * width)
        is_last = t == length - 1
        column = transitions if is_last else pointer_to(transitions, slots[t + 1] * labels * width + path[t + 1])
        best_label = 0
        best_score = np.float32(-np.inf)
        for i in range(labels):
            score = row[i] if is_last else row[i] + column[i * width]
            best_label = i if score > best_score else best_label
            best_score = max(score, best_score)
        path[t] = best_label
    return total + scores[(length - 1) * width + path[length - 1]]


@Kernel
def _viterbi(
    part: int, parts: int, piece_count: int, chains: Chains, scores: Floats, transitions: Floats, path: Ints,
    totals: Doubles,
) -> None:  # fmt: skip
    first, last = part_range(piece_count, part, parts)
    for sequence in range(chains.pieces[first], chains.pieces[last]):
        start = chains.starts[sequence]
        length = chains.starts[sequence + 1] - start
        slots = pointer_to(chains.slots, start)
        sequence_scores = pointer_to(scores, start * padded_width(scores, chains.labels))
        total = best_path(length, chains.labels, slots, sequence_scores, transitions, pointer_to(path, start))
        if address_of(totals):
            totals[sequence] = total


@Kernel
def _posteriors(
    part: int, parts: int, piece_count: int, chains: Chains, arrays: PosteriorArrays, buffer: Floats
) -> None:
    first, last = part_range(piece_count, part, parts)
    for piece in range(first, last):
        piece_posteriors(chains, piece, arrays, buffer)


@Kernel
def _transfers(
    part: int, parts: int, count: int, labels: int, starts: Ints, scores: Doubles, transitions: Doubles, best: int,
    out: Doubles, buffer: Doubles,
) -> None:  # fmt: skip
    first, last = part_range(count, part, parts)
    for span in range(first, last):
        length = starts[span + 1] - starts[span]
        span_scores = pointer_to(scores, starts[span] * padded_width(scores, labels))
        span_transfer(length, labels, span_scores, transitions, best, pointer_to(out, span * labels * labels), buffer)


IN_DOUBLES_TOO = (_posteriors, _viterbi)


def _cost(chains: Chains, scores: Array, products: int) -> Cost:
    """Return the cost of a pass that does this many `products` of a vector and the transitions at every token."""
    return Cost(2 * scores.nbytes, 2 * products * len(scores) * chains.labels**2, f"fp{8 * scores.itemsize}")


def posteriors(
    chains: Chains, scores: Array, transitions: Array, pairs: Array, gold: Array, weights: Array, losses: Array
) -> None:
    piece_count = len(chains.pieces) - 1
    lanes = DOUBLE_LANES if scores.itemsize == 8 else LANES
    buffer = Scratch(buffer_size(chains.labels, chains.max_piece_tokens, chains.max_piece_slots, lanes))
    products = 2 if pairs is None else 3
    kernel = _posteriors.for_dtype_of(scores).configured(piece_count, lambda: _cost(chains, scores, products))
    kernel(piece_count, chains, PosteriorArrays(scores, transitions, pairs, gold, weights, losses), buffer)


def viterbi(chains: Chains, scores: Array, transitions: Array, path: Array, totals: Array = None) -> None:
    piece_count = len(chains.pieces) - 1
    kernel = _viterbi.for_dtype_of(scores).configured(piece_count, lambda: _cost(chains, scores, 1))
    kernel(piece_count, chains, scores, transitions, path, totals)


def transfers(chains: Chains, scores: Array, transitions: Array, best: bool, out: Array) -> None:
    doubles = (3 * chains.labels + 1) * scores.shape[1]
    kernel = _transfers.configured(pieces=len(out))
    kernel(len(out), chains.labels, chains.starts, scores, transitions, best, out, Scratch(2 * doubles))
