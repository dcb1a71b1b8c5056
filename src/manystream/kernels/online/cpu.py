"""The online passes, each as one kernel call on one thread."""

from typing import NamedTuple

import numpy as np

from manystream.kernels import LANES, Doubles, Floats, Halves, Int64s, Ints, padded
from manystream.kernels.chain.cpu import best_path
from manystream.kernels.chain.scaled import PosteriorArrays, buffer_size, piece_posteriors
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.lanes import load_halves, store_first
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import empty
from manystream.kernels.native.vector import address_of, load, pointer_to, store
from manystream.kernels.online import AROW, MIRA, PERCEPTRON, Examples, Mistakes, Rule, RuleState
from manystream.kernels.sparse import Table
from manystream.kernels.sparse.cpu import gather_rows, padded_width, value_at

_ALL_ATTRIBUTES = 1 << 31  # more than any id


class _Model(NamedTuple):
    x: Floats
    edge_start: int  # the index in `x` of the first transition weight


class _Buffers(NamedTuple):
    """The arrays for the sequence that is being visited."""

    scores: Floats
    transitions: Floats
    pairs: Floats
    path: Ints


class _Delta(NamedTuple):
    """The sparse vector Δ: the gold path's features minus the best path's."""

    sums: Floats  # a number for each weight, all 0 between visits
    indices: Int64s  # the weights that were touched, some of them more than once
    amounts: Floats  # Δ at each of `indices`, or 0 where an index repeats


@inlined
def _score(examples: Examples, sequence: int, model: _Model, buffers: _Buffers) -> None:
    """Write a sequence's scores and transition matrices at the start of the buffers."""
    chains = examples.chains
    table = examples.table
    gather_rows(chains.starts[sequence], chains.starts[sequence + 1], examples.tokens, table, model.x, buffers.scores)
    edge_table = Table(table.labels, table.labels, _ALL_ATTRIBUTES, table.pair_starts, table.pair_labels)
    edge_weights = pointer_to(model.x, model.edge_start)
    first_slot = chains.piece_slots[sequence]
    last_slot = chains.piece_slots[sequence + 1]
    gather_rows(first_slot, last_slot, examples.contexts, edge_table, edge_weights, buffers.transitions)


@inlined
def _scale(values: Floats, size: int, factor: float) -> None:
    for k in range(0, size, LANES):
        store(values, k, load(values, k) * factor)


@inlined
def _add_row(x: Floats, trainable: Halves, start: int, labels: int, row: Floats, factor: float) -> None:
    """Add factor · row to the trainable weights in x[start : start + labels]."""
    for y in range(0, labels, LANES):
        change = factor * load(row, y) * load_halves(trainable, start + y)
        store_first(x, start + y, labels - y, load(x, start + y) + change)


@inlined
def _add_gradient(examples: Examples, sequence: int, arrays: PosteriorArrays, gain: float, model: _Model) -> None:
    """Add `gain` times a sequence's gradient to the weights, from the residuals that forward-backward left."""
    chains = examples.chains
    tokens = examples.tokens
    contexts = examples.contexts
    table = examples.table
    labels = table.labels
    width = padded_width(labels)
    for token in range(chains.starts[sequence], chains.starts[sequence + 1]):
        residuals = pointer_to(arrays.scores, token * width)
        for entry in range(tokens.starts[token], tokens.starts[token + 1]):
            attribute = tokens.ids[entry]
            factor = gain * value_at(tokens.values, entry)
            if attribute < table.full:
                _add_row(model.x, examples.trainable, attribute * labels, labels, residuals, factor)
            else:
                k = attribute - table.full
                for pair in range(table.pair_starts[k], table.pair_starts[k + 1]):
                    model.x[table.full * labels + pair] += factor * residuals[table.pair_labels[pair]]
    for slot in range(chains.piece_slots[sequence], chains.piece_slots[sequence + 1]):
        for entry in range(contexts.starts[slot], contexts.starts[slot + 1]):
            for i in range(labels):
                start = model.edge_start + (contexts.ids[entry] * labels + i) * labels
                residuals = pointer_to(arrays.pairs, (slot * labels + i) * width)
                _add_row(model.x, examples.trainable, start, labels, residuals, gain)


@Kernel
def _descend(
    part: int, parts: int, count: int, order: Ints, examples: Examples, model: _Model, buffers: _Buffers,
    chain_buffer: Floats, gains: Doubles, decays: Doubles, losses: Doubles,
) -> None:  # fmt: skip
    chains = examples.chains
    width = padded_width(chains.labels)
    matrix_size = chains.labels * width
    for visit in range(count):
        sequence = order[visit]
        first = chains.starts[sequence]
        first_slot = chains.piece_slots[sequence]
        _score(examples, sequence, model, buffers)
        _scale(buffers.scores, (chains.starts[sequence + 1] - first) * width, decays[visit])
        _scale(buffers.transitions, (chains.piece_slots[sequence + 1] - first_slot) * matrix_size, decays[visit])
        # The pointers are shifted back, so that they take the tokens and slots of all the examples as indices.
        arrays = PosteriorArrays(
            pointer_to(buffers.scores, -first * width),
            pointer_to(buffers.transitions, -first_slot * matrix_size),
            pointer_to(buffers.pairs, -first_slot * matrix_size),
            examples.gold,
            examples.weights,
            losses,
        )
        piece_posteriors(chains, sequence, arrays, chain_buffer)
        _add_gradient(examples, sequence, arrays, np.float32(-gains[visit]), model)


@inlined
def _weight_index(table: Table, attribute: int, label: int) -> int:
    """Return the index of an attribute's weight for a label, or −1 if it has none."""
    if attribute < table.full:
        return attribute * table.labels + label
    k = attribute - table.full
    for pair in range(table.pair_starts[k], table.pair_starts[k + 1]):
        if table.pair_labels[pair] == label:
            return table.full * table.labels + pair
    return -1


@inlined
def _add_to_delta(delta: _Delta, size: int, index: int, amount: float, trainable: Halves) -> int:
    """Add `amount` to Δ at `index` if that is a trainable weight, and return Δ's new number of indices."""
    if index < 0 or not trainable[index]:
        return size
    delta.sums[index] += amount
    delta.indices[size] = index
    return size + 1


@inlined
def _compare_paths(examples: Examples, sequence: int, path: Ints, edge_start: int, delta: _Delta) -> tuple[int, int]:
    """Add up Δ for a sequence's best `path`. Return the number of wrong tokens, and Δ's number of indices."""
    chains = examples.chains
    tokens = examples.tokens
    contexts = examples.contexts
    labels = chains.labels
    first = chains.starts[sequence]
    gold = examples.gold
    guess = pointer_to(path, -first)
    wrong_tokens = 0
    size = 0
    for t in range(first, chains.starts[sequence + 1]):
        if guess[t] != gold[t]:
            wrong_tokens += 1
            for entry in range(tokens.starts[t], tokens.starts[t + 1]):
                for label, sign in ((gold[t], 1.0), (guess[t], -1.0)):
                    index = _weight_index(examples.table, tokens.ids[entry], label)
                    size = _add_to_delta(delta, size, index, sign * value_at(tokens.values, entry), examples.trainable)
        if t > first and (guess[t] != gold[t] or guess[t - 1] != gold[t - 1]):
            slot = chains.slots[t]
            for entry in range(contexts.starts[slot], contexts.starts[slot + 1]):
                for y, sign in ((gold, 1.0), (guess, -1.0)):
                    index = edge_start + (contexts.ids[entry] * labels + y[t - 1]) * labels + y[t]
                    size = _add_to_delta(delta, size, index, sign, examples.trainable)
    return wrong_tokens, size


@Kernel
def _correct(
    part: int, parts: int, count: int, order: Ints, examples: Examples, model: _Model, buffers: _Buffers, delta: _Delta,
    rule: Doubles, visits: int, state: RuleState, mistakes: Mistakes,
) -> None:  # fmt: skip
    """Make one pass with a `Rule`, whose fields come as an array."""
    kind = rule[0]
    power = rule[1]
    limit = rule[2]
    softness = rule[3]
    chains = examples.chains
    matrix_size = chains.labels * padded_width(chains.labels)
    sigma = state.variances
    for visit in range(count):
        sequence = order[visit]
        first = chains.starts[sequence]
        length = chains.starts[sequence + 1] - first
        _score(examples, sequence, model, buffers)
        transitions = pointer_to(buffers.transitions, -chains.piece_slots[sequence] * matrix_size)
        best_path(length, chains.labels, pointer_to(chains.slots, first), buffers.scores, transitions, buffers.path)
        wrong_tokens, size = _compare_paths(examples, sequence, buffers.path, model.edge_start, delta)

        cost = wrong_tokens**power
        squared_norm = 0.0
        for k in range(size):
            index = delta.indices[k]
            delta.amounts[k] = delta.sums[index]
            delta.sums[index] = 0
            cost -= delta.amounts[k] * model.x[index]
            squared_norm += delta.amounts[k] ** 2 * (sigma[index] if kind == AROW else 1.0)
        mistakes.wrong_tokens[sequence] = wrong_tokens
        mistakes.costs[sequence] = cost if wrong_tokens else 0.0
        if not wrong_tokens or not squared_norm:
            continue

        weight = np.float64(examples.weights[sequence])
        if kind == PERCEPTRON:
            step = weight
        elif kind == AROW:
            step = weight * cost / (softness + weight * weight * squared_norm)
        else:
            step = min(limit - state.step_totals[sequence], max(cost, 0.0) / (squared_norm + softness))
            if kind == MIRA:
                state.step_totals[sequence] += step
            step *= weight

        for k in range(size):
            index = delta.indices[k]
            change = step * delta.amounts[k]
            if kind == AROW:
                change *= sigma[index]
                sigma[index] = 1 / (1 / sigma[index] + (weight * delta.amounts[k]) ** 2 / softness)
            model.x[index] += change
            if address_of(state.timed_changes):
                state.timed_changes[index] += (visits + visit + 1) * change


class Learner:
    """The compiled version of `online.Learner`. It holds the buffers that the passes work in."""

    def __init__(self, examples: Examples, x: np.ndarray) -> None:
        chains = examples.chains
        self.x = x
        self.count = len(examples.weights)
        self.lengths = np.diff(chains.starts)
        self.weights = examples.weights
        self._examples = examples
        self._model = _Model(x, examples.table.size)

        width = padded(chains.labels)
        self._buffers = _Buffers(
            scores=empty((chains.max_piece_tokens, width)),
            transitions=empty((chains.max_piece_slots, chains.labels, width)),
            pairs=empty((chains.max_piece_slots, chains.labels, width)),
            path=np.empty(chains.max_piece_tokens, np.int32),
        )
        token_entries = np.diff(examples.tokens.starts[chains.starts]).max()
        context_entries = chains.max_piece_tokens * np.diff(examples.contexts.starts).max()
        capacity = 2 * (token_entries + context_entries)  # each entry touches a weight on each of the two paths
        self._delta = _Delta(np.zeros_like(x), np.empty(capacity, np.int64), np.empty(capacity, np.float32))

    def descend(self, order: np.ndarray, gains: np.ndarray, decays: np.ndarray) -> float:
        chains = self._examples.chains
        chain_buffer = empty(buffer_size(chains.labels, chains.max_piece_tokens, chains.max_piece_slots))
        losses = np.zeros(self.count)
        order = order.astype(np.int32)
        _descend(len(order), order, self._examples, self._model, self._buffers, chain_buffer, gains, decays, losses)
        return float(losses @ self.weights)

    def correct(self, order: np.ndarray, rule: Rule, visits: int, state: RuleState) -> Mistakes:
        mistakes = Mistakes(np.zeros(self.count, np.int32), np.zeros(self.count))
        order = order.astype(np.int32)
        numbers = np.array(rule, float)
        _correct(
            len(order), order, self._examples, self._model, self._buffers, self._delta, numbers, visits, state, mistakes
        )
        return mistakes
