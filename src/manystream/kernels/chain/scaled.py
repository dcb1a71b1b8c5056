"""Forward-backward on a CPU, in probabilities that are scaled to sum to one at each token, four sequences at a time.

With E = exp(scores − their maximum) and M = exp(transitions − their maximum):

    u_t = α_{t−1} M      c_t = u_t · E_t      α_t = u_t ∘ E_t / c_t      q_t = β_t ∘ E_t / c_t      β_{t−1} = M q_t

Marginals are α ∘ β, and expected transitions M ∘ Σ α_{t−1} ⊗ q_t. E, M and α are kept above a floor f, which changes
Z by a factor of at most 1 + f · risk, where risk = Σ (β ∘ (u/c + 1) + q). A sequence whose risk is large is done again
in logarithms. The same code is compiled for floats and for doubles.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from manystream.kernels import LANES, Doubles, Floats, Ints, padded
from manystream.kernels.chain import Chains
from manystream.kernels.chain.logarithmic import exact_posteriors
from manystream.kernels.native import isa
from manystream.kernels.native.compiler import inlined, not_inlined
from manystream.kernels.native.doubles import LOWEST_EXPONENT, exp_of_either, filled, is_double, lanes_of, padded_width
from manystream.kernels.native.vector import (
    Vector,
    address_of,
    doubles_at,
    lane_max,
    lane_sum,
    load,
    maximum,
    pointer_to,
    store,
)

_FLOOR = math.exp(-40)
_DOUBLE_FLOOR = math.exp(LOWEST_EXPONENT)
_MAX_RISK = 1e-6 / _FLOOR
_DOUBLE_MAX_RISK = 1e-30 / _DOUBLE_FLOOR
_AS_ZERO = 1e-100  # is taken off marginals in doubles, so that an impossible label gets 0 and not the floor
_LONGEST_RUN = 256  # tokens that are summed in one go, which limits rounding errors

# Rounding adds up to 10⁻⁷ a token to log Z. In a long sequence that would show in a likely path's probability.
_LONG_SEQUENCE = 1000  # tokens
_LIKELY_LOSS = 20.0

_GROUP_SIZE = 4  # sequences that are worked on together
_ROWS_PER_TOKEN = 4
_MATRICES_PER_SLOT = 3

FourInts: TypeAlias = tuple[int, int, int, int]
FourPointers: TypeAlias = tuple[Floats, Floats, Floats, Floats]


class PosteriorArrays(NamedTuple):
    """The inputs and outputs of `ChainKernels.posteriors`."""

    scores: Floats
    transitions: Floats
    pairs: Floats
    gold: Ints
    weights: Floats
    losses: Doubles


class _Group(NamedTuple):
    """Up to four sequences of similar length, longest first. The unused members have length 0."""

    size: int
    sequences: FourInts
    starts: FourInts  # of their tokens in the batch
    lengths: FourInts
    offsets: FourInts  # of their tokens in the workspace


class _Workspace(NamedTuple):
    """The parts of a thread's buffer."""

    matrices: Floats  # for each slot: M, Mᵀ, and Σ α_{t−1} ⊗ q_t
    maxima: Floats  # of each slot's transitions
    risks: Floats  # a vector of partial sums for each member of the group
    scales: Floats  # 1/c for each token
    rows: Floats  # for each token: E, which becomes q; α; u, which becomes u/c; and β, which becomes α ∘ β


def buffer_size(labels: int, tokens: int, slots: int, lanes: int = LANES) -> int:
    """Return the size in floats of the buffer that `piece_posteriors` needs. `lanes` is that of the scores' dtype."""
    rows = _MATRICES_PER_SLOT * labels * slots + _ROWS_PER_TOKEN * tokens
    numbers = rows * padded(labels, lanes) + padded(slots) + _GROUP_SIZE * LANES + padded(tokens)
    return numbers * LANES // lanes


@inlined
def _store_four(out: FourPointers, j: int, sums: tuple[Vector, Vector, Vector, Vector], add: bool) -> None:
    """Store a vector at offset j of each output, or `add` it. All are loaded first, because an output may repeat."""
    a, b, c, d = sums
    if add:
        a += load(out[0], j)
        b += load(out[1], j)
        c += load(out[2], j)
        d += load(out[3], j)
    store(out[0], j, a)
    store(out[1], j, b)
    store(out[2], j, c)
    store(out[3], j, d)


@inlined
def _four_products(
    vectors: FourPointers, step: int, count: int, matrices: FourPointers, stride: int, width: int, out: FourPointers,
    add: bool,
) -> None:  # fmt: skip
    """Set out[r] = Σ vectors[r][k · step] · (the row at matrices[r] + k · stride) over k < count, for each r < 4."""
    zero = filled(out[0], 0.0)
    lanes = lanes_of(out[0])
    j = 0
    while isa.WIDE_TILES and j + 2 * lanes <= width:
        a = b = c = d = e = f = g = h = zero
        for k in range(count):
            low = k * stride + j
            high = low + lanes
            a += vectors[0][k * step] * load(matrices[0], low)
            b += vectors[1][k * step] * load(matrices[1], low)
            c += vectors[2][k * step] * load(matrices[2], low)
            d += vectors[3][k * step] * load(matrices[3], low)
            e += vectors[0][k * step] * load(matrices[0], high)
            f += vectors[1][k * step] * load(matrices[1], high)
            g += vectors[2][k * step] * load(matrices[2], high)
            h += vectors[3][k * step] * load(matrices[3], high)
        _store_four(out, j, (a, b, c, d), add)
        _store_four(out, j + lanes, (e, f, g, h), add)
        j += 2 * lanes
    while j < width:
        a = b = c = d = zero
        for k in range(count):
            a += vectors[0][k * step] * load(matrices[0], k * stride + j)
            b += vectors[1][k * step] * load(matrices[1], k * stride + j)
            c += vectors[2][k * step] * load(matrices[2], k * stride + j)
            d += vectors[3][k * step] * load(matrices[3], k * stride + j)
        _store_four(out, j, (a, b, c, d), add)
        j += lanes


@inlined
def _four_pointers(base: Floats, indices: FourInts, stride: int) -> FourPointers:
    return (
        pointer_to(base, indices[0] * stride),
        pointer_to(base, indices[1] * stride),
        pointer_to(base, indices[2] * stride),
        pointer_to(base, indices[3] * stride),
    )


@inlined
def _positions_at(starts: FourInts, lengths: FourInts, t: int) -> FourInts:
    """Return starts + t. A sequence that has no token t repeats the work of the first, which is the longest."""
    first = starts[0] + t
    second = starts[1] + t if t < lengths[1] else first
    third = starts[2] + t if t < lengths[2] else first
    fourth = starts[3] + t if t < lengths[3] else first
    return first, second, third, fourth


@inlined
def _step(
    group: _Group, t: int, source: Floats, target: Floats, slots: Ints, matrices: Floats, labels: int, width: int
) -> None:
    """Multiply each member's row of `source` at token t by that token's matrix, into its row of `target`."""
    offsets = _positions_at(group.offsets, group.lengths, t)
    inputs = _four_pointers(source, offsets, _ROWS_PER_TOKEN * width)
    outputs = _four_pointers(target, offsets, _ROWS_PER_TOKEN * width)
    tokens = _positions_at(group.starts, group.lengths, t)
    token_slots = slots[tokens[0]], slots[tokens[1]], slots[tokens[2]], slots[tokens[3]]
    M = _four_pointers(matrices, token_slots, _MATRICES_PER_SLOT * labels * width)
    if token_slots[0] == token_slots[1] and token_slots[0] == token_slots[2] and token_slots[0] == token_slots[3]:
        # This call is compiled separately, and loads each row of the shared matrix only once.
        _four_products(inputs, 1, labels, (M[0], M[0], M[0], M[0]), width, width, outputs, False)
    else:
        _four_products(inputs, 1, labels, M, width, width, outputs, False)


@inlined
def _exponentiate(source: Floats, target: Floats, size: int) -> float:
    """Set target = exp(source − its maximum), and return that maximum."""
    lanes = lanes_of(source)
    tops = load(source, 0)
    for k in range(lanes, size, lanes):
        tops = maximum(tops, load(source, k))
    top = lane_max(tops)
    for k in range(0, size, lanes):
        store(target, k, exp_of_either(load(source, k) - top))
    return top


@inlined
def _forward(group: _Group, labels: int, width: int, slots: Ints, workspace: _Workspace) -> None:
    """Compute α, u/c and 1/c for each token."""
    E = workspace.rows
    alpha = pointer_to(E, width)
    u = pointer_to(E, 2 * width)
    previous_alpha = pointer_to(alpha, -_ROWS_PER_TOKEN * width)
    lanes = lanes_of(E)
    floor = _DOUBLE_FLOOR if is_double(E) else _FLOOR
    for t in range(group.lengths[0]):
        if t:
            _step(group, t, previous_alpha, u, slots, workspace.matrices, labels, width)
        for member in range(group.size):
            if t < group.lengths[member]:
                token = group.offsets[member] + t
                row = token * _ROWS_PER_TOKEN * width
                c = filled(E, 0.0)
                for j in range(row, row + width, lanes):
                    c += load(u, j) * load(E, j)
                scale = np.float32(1) / lane_sum(c)
                workspace.scales[token] = scale
                for j in range(row, row + width, lanes):
                    store(u, j, load(u, j) * scale)
                    store(alpha, j, maximum(floor, load(u, j) * load(E, j)))


@inlined
def _backward(group: _Group, labels: int, width: int, slots: Ints, workspace: _Workspace) -> None:
    """Compute q and the marginals for each token, and add up each member's risk."""
    E = workspace.rows
    alpha = pointer_to(E, width)
    u = pointer_to(E, 2 * width)
    beta = pointer_to(E, 3 * width)
    previous_beta = pointer_to(beta, -_ROWS_PER_TOKEN * width)
    transposed_matrices = pointer_to(workspace.matrices, labels * width)
    lanes = lanes_of(E)
    floor = _DOUBLE_FLOOR if is_double(E) else _FLOOR
    for t in range(group.lengths[0] - 1, -1, -1):
        for member in range(group.size):
            if t < group.lengths[member]:
                token = group.offsets[member] + t
                row = token * _ROWS_PER_TOKEN * width
                risk = load(workspace.risks, member * lanes)
                scale = workspace.scales[token]
                for j in range(row, row + width, lanes):
                    beta_t = maximum(floor, load(beta, j))
                    q = maximum(floor, load(E, j) * scale * beta_t)
                    risk += beta_t * (load(u, j) + 1.0) + q
                    store(E, j, q)
                    marginal = beta_t * load(alpha, j)
                    store(beta, j, maximum(0.0, marginal - _AS_ZERO) if is_double(E) else marginal)
                store(workspace.risks, member * lanes, risk)
        if t:
            _step(group, t, E, previous_beta, slots, transposed_matrices, labels, width)


@not_inlined
def _forward_backward(group: _Group, labels: int, slots: Ints, workspace: _Workspace) -> None:
    lanes = lanes_of(workspace.rows)
    if labels <= lanes:  # the width is a constant here, so the loops over a row of one vector are compiled away
        _forward(group, labels, lanes, slots, workspace)
        _backward(group, labels, lanes, slots, workspace)
    else:
        width = padded_width(workspace.rows, labels)
        _forward(group, labels, width, slots, workspace)
        _backward(group, labels, width, slots, workspace)


@not_inlined
def _add_outer_products(length: int, labels: int, slots: Ints, matrices: Floats, rows: Floats) -> None:
    """Add one sequence's Σ α_{t−1} ⊗ q_t to the sums of its slots, taking together runs of tokens that share a slot."""
    width = padded_width(rows, labels)
    stride = _ROWS_PER_TOKEN * width
    first = 1
    while first < length:
        last = first + 1
        while last < min(length, first + _LONGEST_RUN) and slots[last] == slots[first]:
            last += 1
        q = pointer_to(rows, first * stride)
        previous_alpha = pointer_to(q, width - stride)
        sums = pointer_to(matrices, (_MATRICES_PER_SLOT * slots[first] + 2) * labels * width)
        for i in range(0, labels, 4):
            four_labels = i, min(i + 1, labels - 1), min(i + 2, labels - 1), min(i + 3, labels - 1)
            alphas = _four_pointers(previous_alpha, four_labels, 1)
            sum_rows = _four_pointers(sums, four_labels, width)
            _four_products(alphas, stride, last - first, (q, q, q, q), stride, width, sum_rows, True)
        first = last


@inlined
def _log_of_product(factors: Floats, count: int) -> float:
    """Return log Π factors. A logarithm is slow, so one is taken only when the product nears the limits of float64."""
    total = 0.0
    product = 1.0
    for t in range(count):
        product *= factors[t]
        if not 1e-150 < product < 1e150:
            total += math.log(product)
            product = 1.0
    return total + math.log(product)


@inlined
def _start_slot(slot: int, labels: int, arrays: PosteriorArrays, matrices: Floats) -> float:
    """Compute a slot's M and Mᵀ, clear its sums and its `pairs`, and return the maximum of its transitions."""
    width = padded_width(matrices, labels)
    size = labels * width
    zero = filled(matrices, 0.0)
    M = pointer_to(matrices, _MATRICES_PER_SLOT * size * slot)
    transposed = pointer_to(M, size)
    sums = pointer_to(M, 2 * size)
    top = _exponentiate(pointer_to(arrays.transitions, slot * size), M, size)
    for k in range(0, size, lanes_of(matrices)):
        store(transposed, k, zero)
        store(sums, k, zero)
        if address_of(arrays.pairs):
            store(arrays.pairs, slot * size + k, zero)
    for i in range(labels):
        for j in range(labels):
            transposed[j * width + i] = M[i * width + j]
    return top


@inlined
def _finish_slot(slot: int, labels: int, matrices: Floats, pairs: Floats) -> None:
    """Add a slot's expected transitions, M ∘ its sums, to `pairs`."""
    size = labels * padded_width(matrices, labels)
    M = pointer_to(matrices, _MATRICES_PER_SLOT * size * slot)
    sums = pointer_to(M, 2 * size)
    for k in range(0, size, lanes_of(matrices)):
        expected = load(M, k) * load(sums, k)
        store(pairs, slot * size + k, load(pairs, slot * size + k) + expected)


@inlined
def _length_of(starts: Ints, sequence: int) -> int:
    return starts[sequence + 1] - starts[sequence]


@inlined
def _next_group(starts: Ints, order: Ints, count: int) -> _Group:
    """Group the first of the `count` sequences in `order` with up to three more that are at least half as long."""
    longest = _length_of(starts, order[0])
    size = 1
    while size < min(_GROUP_SIZE, count) and 2 * _length_of(starts, order[size]) >= longest:
        size += 1
    a = order[0]
    b = order[min(1, size - 1)]
    c = order[min(2, size - 1)]
    d = order[size - 1]
    second = _length_of(starts, b) if size > 1 else 0
    third = _length_of(starts, c) if size > 2 else 0
    fourth = _length_of(starts, d) if size > 3 else 0
    return _Group(
        size,
        (a, b, c, d),
        (starts[a], starts[b], starts[c], starts[d]),
        (longest, second, third, fourth),
        (0, longest, longest + second, longest + second + third),
    )


@inlined
def _start_sequence(group: _Group, member: int, chains: Chains, arrays: PosteriorArrays, workspace: _Workspace) -> None:
    """Compute a member's E, and set its first u and its last β to 1. Its loss holds the sum of the maxima for now."""
    lanes = lanes_of(workspace.rows)
    width = padded_width(workspace.rows, chains.labels)
    stride = _ROWS_PER_TOKEN * width
    start = group.starts[member]
    length = group.lengths[member]
    rows = pointer_to(workspace.rows, group.offsets[member] * stride)
    total = 0.0
    for t in range(length):
        total += _exponentiate(pointer_to(arrays.scores, (start + t) * width), pointer_to(rows, t * stride), width)
        total += workspace.maxima[chains.slots[start + t]] if t else 0.0
    arrays.losses[group.sequences[member]] = total
    store(workspace.risks, member * lanes, filled(rows, 0.0))
    for j in range(0, width, lanes):
        store(rows, 2 * width + j, filled(rows, 1.0))
        store(rows, (length - 1) * stride + 3 * width + j, filled(rows, 1.0))


@inlined
def _score_gold(start: int, length: int, weight: float, chains: Chains, arrays: PosteriorArrays) -> float:
    """Return the score of a sequence's gold path, and subtract its weighted transitions from `pairs`."""
    width = padded_width(arrays.scores, chains.labels)
    gold = arrays.gold
    total = 0.0
    for t in range(start, start + length):
        total += arrays.scores[t * width + gold[t]]
        if t > start:
            transition = (chains.slots[t] * chains.labels + gold[t - 1]) * width + gold[t]
            total += arrays.transitions[transition]
            if address_of(arrays.pairs):
                arrays.pairs[transition] -= weight
    return total


@inlined
def _write_marginals(length: int, width: int, weight: float, rows: Floats, out: Floats) -> None:
    """Write one sequence's marginals times `weight` to `out`, and scale its q alike."""
    lanes = lanes_of(rows)
    for t in range(length):
        q = pointer_to(rows, t * _ROWS_PER_TOKEN * width)
        marginals = pointer_to(q, 3 * width)
        mass = filled(rows, 0.0)
        for j in range(0, width, lanes):
            mass += load(marginals, j)
        scale = weight / lane_sum(mass)  # the mass is 1, except for rounding that builds up along the chain
        for j in range(0, width, lanes):
            store(out, t * width + j, load(marginals, j) * scale)
            store(q, j, load(q, j) * scale)


@inlined
def _finish_sequence(
    group: _Group, member: int, chains: Chains, arrays: PosteriorArrays, workspace: _Workspace
) -> None:
    """Write a member's loss and residuals. If the scaled pass was not exact enough, do it again in logarithms."""
    labels = chains.labels
    width = padded_width(workspace.rows, labels)
    sequence = group.sequences[member]
    start = group.starts[member]
    length = group.lengths[member]
    scores = pointer_to(arrays.scores, start * width)
    slots = pointer_to(chains.slots, start)
    rows = pointer_to(workspace.rows, group.offsets[member] * _ROWS_PER_TOKEN * width)
    weight = arrays.weights[sequence] if address_of(arrays.weights) else np.float32(1)
    gold_score = _score_gold(start, length, weight, chains, arrays) if address_of(arrays.gold) else 0.0
    log_z = arrays.losses[sequence] - _log_of_product(pointer_to(workspace.scales, group.offsets[member]), length)

    risk = lane_sum(load(workspace.risks, member * lanes_of(rows)))
    if is_double(rows):
        is_exact_enough = risk < _DOUBLE_MAX_RISK
    else:
        is_long_and_likely = length > _LONG_SEQUENCE and abs(log_z - gold_score) < _LIKELY_LOSS
        is_training = address_of(arrays.pairs) != 0
        is_exact_enough = risk < _MAX_RISK and (is_training or not is_long_and_likely)
    if is_exact_enough:
        _write_marginals(length, width, weight, rows, scores)
        if address_of(arrays.pairs):
            _add_outer_products(length, labels, slots, workspace.matrices, rows)
    else:
        buffer = doubles_at(address_of(rows))
        log_z = exact_posteriors(length, labels, slots, scores, arrays.transitions, arrays.pairs, weight, buffer)

    arrays.losses[sequence] = log_z - gold_score
    if address_of(arrays.gold):
        for t in range(length):
            scores[t * width + arrays.gold[start + t]] -= weight


@not_inlined
def piece_posteriors(chains: Chains, piece: int, arrays: PosteriorArrays, buffer: Floats) -> None:
    """Do `ChainKernels.posteriors` for one piece. `buffer_size` gives the size of `buffer`."""
    labels = chains.labels
    first_slot = chains.piece_slots[piece]
    last_slot = chains.piece_slots[piece + 1]
    slot_count = last_slot - first_slot
    slot_size = _MATRICES_PER_SLOT * labels * padded_width(buffer, labels)

    # The first two pointers are shifted back, so that they take the batch's slot numbers as indices.
    matrices = pointer_to(buffer, -slot_size * first_slot)
    maxima = pointer_to(buffer, slot_size * slot_count - first_slot)
    risks = pointer_to(buffer, slot_size * slot_count + padded_width(buffer, slot_count))
    scales = pointer_to(risks, _GROUP_SIZE * lanes_of(buffer))
    for slot in range(first_slot, last_slot):
        maxima[slot] = _start_slot(slot, labels, arrays, matrices)

    position = chains.pieces[piece]
    end = chains.pieces[piece + 1]
    while position < end:
        group = _next_group(chains.starts, pointer_to(chains.order, position), end - position)
        rows = pointer_to(scales, padded_width(buffer, group.offsets[3] + group.lengths[3]))
        workspace = _Workspace(matrices, maxima, risks, scales, rows)
        for member in range(group.size):
            _start_sequence(group, member, chains, arrays, workspace)
        _forward_backward(group, labels, chains.slots, workspace)
        for member in range(group.size):
            _finish_sequence(group, member, chains, arrays, workspace)
        position += group.size

    if address_of(arrays.pairs):
        for slot in range(first_slot, last_slot):
            _finish_slot(slot, labels, matrices, arrays.pairs)
