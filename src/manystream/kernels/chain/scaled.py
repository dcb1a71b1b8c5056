"""Forward-backward on a CPU, in probabilities scaled to sum to one at each token, four sequences in step.

With E = exp(scores − their maximum) and M = exp(transitions − their maximum):

    u_t = α_{t−1} M      c_t = u_t · E_t      α_t = u_t ∘ E_t / c_t      q_t = β_t ∘ E_t / c_t      β_{t−1} = M q_t

Marginals are α ∘ β, and expected transitions M ∘ Σ α_{t−1} ⊗ q_t. E, M and α are kept above a floor f, which changes
Z by a factor of at most 1 + f · Σ (β ∘ (u/c + 1) + q). Where that is large, the sequence is done again in logarithms.
The same code is compiled for floats and for doubles.
"""

import math
from typing import Any

import numpy as np

from manystream.kernels import Doubles, Floats, Ints
from manystream.kernels.chain.logarithmic import exact_posteriors
from manystream.kernels.native import isa
from manystream.kernels.native.doubles import LOWEST_EXPONENT, exp_of_either, filled, is_double, lanes_of, width_of
from manystream.kernels.native.vector import (
    address_of,
    inlined,
    lane_max,
    lane_sum,
    load,
    maximum,
    not_inlined,
    pointer_to,
    store,
)

_FLOOR, _DOUBLE_FLOOR = math.exp(-40), math.exp(LOWEST_EXPONENT)
_RISK_ALLOWED, _DOUBLE_RISK_ALLOWED = 1e-6 / _FLOOR, 1e-30 / _DOUBLE_FLOOR
_AS_ZERO = 1e-100  # in doubles, so that an impossible label's marginal is not the floor
_LONGEST_RUN = 256  # tokens summed at a stretch, for the sake of rounding
# Rounding adds up to 10⁻⁷ a token to log Z. In a long sequence that would show in a likely path's probability.
_LONG, _LIKELY = 1000, 20.0

Four = Any  # a tuple of four pointers or integers


@inlined
def _tile(rows: Four, step: int, count: int, matrices: Four, stride: int, width: int, out: Four, add: bool) -> None:
    """out[r] = Σ rows[r][k · step] · (the row at matrices[r] + k · stride), over k < count. An r may be repeated."""
    at, zero, lanes = 0, filled(out[0], 0.0), lanes_of(out[0])
    while isa.WIDE_TILES and at + 2 * lanes <= width:
        a, b, c, d, e, f, g, h = zero, zero, zero, zero, zero, zero, zero, zero
        for k in range(count):
            low, high = k * stride + at, k * stride + at + lanes
            a += rows[0][k * step] * load(matrices[0], low)
            b += rows[1][k * step] * load(matrices[1], low)
            c += rows[2][k * step] * load(matrices[2], low)
            d += rows[3][k * step] * load(matrices[3], low)
            e += rows[0][k * step] * load(matrices[0], high)
            f += rows[1][k * step] * load(matrices[1], high)
            g += rows[2][k * step] * load(matrices[2], high)
            h += rows[3][k * step] * load(matrices[3], high)
        _put(out, at, (a, b, c, d), add)
        _put(out, at + lanes, (e, f, g, h), add)
        at += 2 * lanes
    while at < width:
        a, b, c, d = zero, zero, zero, zero
        for k in range(count):
            a += rows[0][k * step] * load(matrices[0], k * stride + at)
            b += rows[1][k * step] * load(matrices[1], k * stride + at)
            c += rows[2][k * step] * load(matrices[2], k * stride + at)
            d += rows[3][k * step] * load(matrices[3], k * stride + at)
        _put(out, at, (a, b, c, d), add)
        at += lanes


@inlined
def _put(out: Four, at: int, sums: Four, add: bool) -> None:
    a, b, c, d = sums
    if add:
        a, b, c, d = a + load(out[0], at), b + load(out[1], at), c + load(out[2], at), d + load(out[3], at)
    store(out[0], at, a)
    store(out[1], at, b)
    store(out[2], at, c)
    store(out[3], at, d)


@inlined
def _each(base: Floats, at: Four, size: int) -> Four:
    return (
        pointer_to(base, at[0] * size),
        pointer_to(base, at[1] * size),
        pointer_to(base, at[2] * size),
        pointer_to(base, at[3] * size),
    )


@inlined
def _reaching(values: Four, lengths: Four, t: int) -> Four:
    """values + t. A sequence that has no token t repeats the work of the first, which is the longest."""
    first = values[0] + t
    second, third = (values[1] + t if t < lengths[1] else first), (values[2] + t if t < lengths[2] else first)
    return first, second, third, (values[3] + t if t < lengths[3] else first)


@inlined
def _step(
    source: Floats, target: Floats, rows: Four, tokens: Four, slots: Ints, matrices: Floats, labels: int, width: int
) -> None:
    inputs, outputs = _each(source, rows, 4 * width), _each(target, rows, 4 * width)
    chosen = slots[tokens[0]], slots[tokens[1]], slots[tokens[2]], slots[tokens[3]]
    own = _each(matrices, chosen, 3 * labels * width)
    if chosen[0] == chosen[1] and chosen[0] == chosen[2] and chosen[0] == chosen[3]:
        _tile(inputs, 1, labels, (own[0], own[0], own[0], own[0]), width, width, outputs, False)
    else:
        _tile(inputs, 1, labels, own, width, width, outputs, False)


@inlined
def _exponentiate(source: Floats, target: Floats, size: int) -> float:
    top, lanes = load(source, 0), lanes_of(source)
    for at in range(lanes, size, lanes):
        top = maximum(top, load(source, at))
    offset = lane_max(top)
    for at in range(0, size, lanes):
        store(target, at, exp_of_either(load(source, at) - offset))
    return offset


@inlined
def _sweep_rows(
    members: int, tokens: Four, lengths: Four, places: Four, labels: int, width: int, slots: Ints, matrices: Floats,
    work: Floats, risks: Floats,
) -> None:  # fmt: skip
    """A token has four rows of `work`: E, which becomes q; α; u, which becomes u/c; β, which becomes α ∘ β."""
    lanes, floor = lanes_of(work), _DOUBLE_FLOOR if is_double(work) else _FLOOR
    alpha, u, beta = pointer_to(work, width), pointer_to(work, 2 * width), pointer_to(work, 3 * width)
    for t in range(lengths[0]):
        rows = _reaching(places, lengths, t)
        if t:
            _step(pointer_to(alpha, -4 * width), u, rows, _reaching(tokens, lengths, t), slots, matrices, labels, width)
        for member in range(members):
            if t < lengths[member]:
                row, total = (places[member] + t) * 4 * width, filled(work, 0.0)
                for at in range(row, row + width, lanes):
                    total += load(u, at) * load(work, at)
                scale = np.float32(1) / lane_sum(total)
                risks[lanes * 4 + places[member] + t] = scale
                for at in range(row, row + width, lanes):
                    store(u, at, load(u, at) * scale)
                    store(alpha, at, maximum(floor, load(u, at) * load(work, at)))
    for t in range(lengths[0] - 1, -1, -1):
        for member in range(members):
            if t < lengths[member]:
                row, risk = (places[member] + t) * 4 * width, load(risks, member * lanes)
                scale = risks[lanes * 4 + places[member] + t]
                for at in range(row, row + width, lanes):
                    later = maximum(floor, load(beta, at))
                    q = maximum(floor, load(work, at) * scale * later)
                    risk += later * (load(u, at) + 1.0) + q
                    store(work, at, q)
                    marginal = later * load(alpha, at)
                    store(beta, at, maximum(0.0, marginal - _AS_ZERO) if is_double(work) else marginal)
                store(risks, member * lanes, risk)
        if t:
            rows, transposed = _reaching(places, lengths, t), pointer_to(matrices, labels * width)
            _step(
                work,
                pointer_to(beta, -4 * width),
                rows,
                _reaching(tokens, lengths, t),
                slots,
                transposed,
                labels,
                width,
            )


@not_inlined
def _sweep(
    members: int, tokens: Four, lengths: Four, places: Four, labels: int, slots: Ints, matrices: Floats, work: Floats,
    risks: Floats,
) -> None:  # fmt: skip
    if labels <= lanes_of(work):  # spelt out, so that the loops over a row of one vector are compiled away
        _sweep_rows(members, tokens, lengths, places, labels, lanes_of(work), slots, matrices, work, risks)
    else:
        _sweep_rows(members, tokens, lengths, places, labels, width_of(work, labels), slots, matrices, work, risks)


@not_inlined
def _add_counts(length: int, labels: int, slots: Ints, matrices: Floats, work: Floats) -> None:
    """Σ α_{t−1} ⊗ q_t, over runs of tokens that share a matrix."""
    width, first = width_of(work, labels), 1
    while first < length:
        last = first + 1
        while last < min(length, first + _LONGEST_RUN) and slots[last] == slots[first]:
            last += 1
        q, sums = pointer_to(work, first * 4 * width), pointer_to(matrices, (3 * slots[first] + 2) * labels * width)
        for i in range(0, labels, 4):
            four = i, min(i + 1, labels - 1), min(i + 2, labels - 1), min(i + 3, labels - 1)
            alphas = _each(pointer_to(q, -3 * width), four, 1)
            _tile(alphas, 4 * width, last - first, (q, q, q, q), 4 * width, width, _each(sums, four, width), True)
        first = last


@inlined
def _log_of_product(factors: Floats, count: int) -> float:
    total, product = 0.0, 1.0
    for t in range(count):
        product *= factors[t]
        if not 1e-150 < product < 1e150:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)


@not_inlined
def piece_posteriors(
    count: int, order: Ints, first_slot: int, last_slot: int, labels: int, starts: Ints, slots: Ints, scores: Floats,
    transitions: Floats, pairs: Floats, gold: Ints, weights: Floats, losses: Doubles, room: Floats,
) -> None:  # fmt: skip
    """`room` holds M, Mᵀ and the sums for each slot, then the slots' maxima, the risks, each 1/c, and the rows."""
    lanes, width = lanes_of(room), width_of(room, labels)
    allowed, zero = _DOUBLE_RISK_ALLOWED if is_double(room) else _RISK_ALLOWED, filled(room, 0.0)
    size, slot_count = labels * width, last_slot - first_slot
    matrices, tops = pointer_to(room, -3 * size * first_slot), pointer_to(room, 3 * size * slot_count - first_slot)
    risks = pointer_to(room, 3 * size * slot_count + -(-slot_count // lanes) * lanes)
    for slot in range(first_slot, last_slot):
        matrix = pointer_to(matrices, 3 * size * slot)
        tops[slot] = _exponentiate(pointer_to(transitions, slot * size), matrix, size)
        for at in range(0, size, lanes):
            store(matrix, size + at, zero)
            store(matrix, 2 * size + at, zero)
            if address_of(pairs):
                store(pairs, slot * size + at, zero)
        for i in range(labels):
            for j in range(labels):
                matrix[size + j * width + i] = matrix[i * width + j]

    done = 0
    while done < count:
        members, longest = 1, starts[order[done] + 1] - starts[order[done]]
        while members < min(4, count - done):
            if 2 * (starts[order[done + members] + 1] - starts[order[done + members]]) < longest:
                break
            members += 1
        a, b = order[done], order[done + min(1, members - 1)]
        c, d = order[done + min(2, members - 1)], order[done + members - 1]
        group = a, b, c, d
        tokens = np.int64(starts[a]), np.int64(starts[b]), np.int64(starts[c]), np.int64(starts[d])
        second, third = (starts[b + 1] - starts[b]) * (members > 1), (starts[c + 1] - starts[c]) * (members > 2)
        fourth = (starts[d + 1] - starts[d]) * (members > 3)
        lengths = np.int64(longest), np.int64(second), np.int64(third), np.int64(fourth)
        places = np.int64(0), lengths[0], lengths[0] + second, lengths[0] + second + third
        work = pointer_to(risks, 4 * lanes + -(-(places[3] + lengths[3]) // lanes) * lanes)
        for member in range(members):
            start, rows, total = tokens[member], pointer_to(work, places[member] * 4 * width), 0.0
            for t in range(lengths[member]):
                total += _exponentiate(pointer_to(scores, (start + t) * width), pointer_to(rows, t * 4 * width), width)
                total += tops[slots[start + t]] if t else 0.0
            losses[group[member]] = total
            store(risks, member * lanes, zero)
            for at in range(0, width, lanes):
                store(rows, 2 * width + at, zero + 1.0)
                store(rows, (4 * lengths[member] - 1) * width + at, zero + 1.0)
        _sweep(members, tokens, lengths, places, labels, slots, matrices, work, risks)

        for member in range(members):
            sequence, length, start = group[member], lengths[member], tokens[member]
            own, own_slots = pointer_to(scores, start * width), pointer_to(slots, start)
            rows, path = pointer_to(work, places[member] * 4 * width), pointer_to(gold, start)
            weight, gold_score = weights[sequence] if address_of(weights) else np.float32(1), 0.0
            for t in range(length if address_of(gold) else 0):
                gold_score += own[t * width + path[t]]
                if t:
                    gold_score += transitions[own_slots[t] * size + path[t - 1] * width + path[t]]
                    if address_of(pairs):
                        pairs[own_slots[t] * size + path[t - 1] * width + path[t]] -= weight
            log_z = losses[sequence] - _log_of_product(pointer_to(risks, 4 * lanes + places[member]), length)
            needs_digits = length > _LONG and not address_of(pairs) and abs(log_z - gold_score) < _LIKELY
            if lane_sum(load(risks, member * lanes)) < allowed and (is_double(room) or not needs_digits):
                for t in range(length):
                    row, mass = pointer_to(rows, t * 4 * width), zero
                    for at in range(0, width, lanes):
                        mass += load(row, 3 * width + at)
                    scale = weight / lane_sum(mass)  # the mass is 1, but for rounding that builds up along the chain
                    for at in range(0, width, lanes):
                        store(own, t * width + at, load(row, 3 * width + at) * scale)
                        store(row, at, load(row, at) * scale)
                if address_of(pairs):
                    _add_counts(length, labels, own_slots, matrices, rows)
            else:
                log_z = exact_posteriors(length, labels, own_slots, own, transitions, pairs, weight, address_of(rows))
            losses[sequence] = log_z - gold_score
            for t in range(length if address_of(gold) else 0):
                own[t * width + path[t]] -= weight
        done += members

    for slot in range(first_slot, last_slot if address_of(pairs) else first_slot):
        matrix = pointer_to(matrices, 3 * size * slot)
        for at in range(0, size, lanes):
            expected = load(matrix, at) * load(matrix, 2 * size + at)
            store(pairs, slot * size + at, load(pairs, slot * size + at) + expected)
