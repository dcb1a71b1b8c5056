import numpy as np

from manystream.kernels import LANES, Doubles, Floats, Halves, Int64s, Ints, padded
from manystream.kernels.chain.cpu import best_path, room_needed
from manystream.kernels.chain.scaled import piece_posteriors
from manystream.kernels.native.lanes import load_halves, store_first
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import empty
from manystream.kernels.native.vector import address_of, floats_at, inlined, load, pointer_to, store
from manystream.kernels.online import AROW, MIRA, PERCEPTRON, Examples, Rule
from manystream.kernels.sparse.cpu import gather_rows, value_at


@inlined
def _scale(values: Floats, size: int, factor: float) -> None:
    for at in range(0, size, LANES):
        store(values, at, load(values, at) * factor)


@inlined
def _add_row(x: Floats, allowed: Halves, place: int, labels: int, row: Floats, factor: float) -> None:
    for at in range(0, labels, LANES):
        change = factor * load(row, at) * load_halves(allowed, place + at)
        store_first(x, place + at, labels - at, load(x, place + at) + change)


@Kernel
def _descend(
    part: int, parts: int, count: int, order: Ints, labels: int, starts: Ints, slots: Ints, piece_slots: Ints,
    token_starts: Int64s, ids: Ints, values: Floats, context_starts: Int64s, context_ids: Ints, full: int,
    pair_starts: Int64s, pair_labels: Ints, edge_offset: int, gold: Ints, weights: Floats, allowed: Halves, x: Floats,
    scores: Floats, transitions: Floats, pairs: Floats, room: Floats, gains: Doubles, decays: Doubles, losses: Doubles,
) -> None:  # fmt: skip
    """At visit k the weights are decays[k] · x, and x moves by −gains[k] times the sequence's gradient."""
    width, edges = -(-labels // LANES) * LANES, pointer_to(x, edge_offset)
    for visit in range(count):
        sequence, gain = order[visit], np.float32(-gains[visit])
        first, last, low, high = (
            starts[sequence],
            starts[sequence + 1],
            piece_slots[sequence],
            piece_slots[sequence + 1],
        )
        gather_rows(first, last, token_starts, ids, values, labels, 1, full, pair_starts, pair_labels, x, scores)
        gather_rows(
            low, high, context_starts, context_ids, floats_at(0), labels, labels,
            1 << 31, pair_starts, pair_labels, edges, transitions,
        )  # fmt: skip
        _scale(scores, (last - first) * width, decays[visit])
        _scale(transitions, (high - low) * labels * width, decays[visit])
        residuals, counts = pointer_to(scores, -first * width), pointer_to(pairs, -low * labels * width)
        piece_posteriors(
            1, pointer_to(order, visit), low, high, labels, starts, slots, residuals,
            pointer_to(transitions, -low * labels * width), counts, gold, weights, losses, room,
        )  # fmt: skip
        for token in range(first, last):
            row = pointer_to(residuals, token * width)
            for entry in range(token_starts[token], token_starts[token + 1]):
                factor = gain * value_at(values, entry)
                if ids[entry] < full:
                    _add_row(x, allowed, ids[entry] * labels, labels, row, factor)
                else:
                    for pair in range(pair_starts[ids[entry] - full], pair_starts[ids[entry] - full + 1]):
                        x[full * labels + pair] += factor * row[pair_labels[pair]]
        for slot in range(low, high):
            for entry in range(context_starts[slot], context_starts[slot + 1]):
                for i in range(labels):
                    place = edge_offset + (context_ids[entry] * labels + i) * labels
                    _add_row(x, allowed, place, labels, pointer_to(counts, (slot * labels + i) * width), gain)


@inlined
def _place(attribute: int, label: int, labels: int, full: int, pair_starts: Int64s, pair_labels: Ints) -> int:
    if attribute < full:
        return attribute * labels + label
    for pair in range(pair_starts[attribute - full], pair_starts[attribute - full + 1]):
        if pair_labels[pair] == label:
            return full * labels + pair
    return -1


@inlined
def _note(place: int, amount: float, allowed: Halves, delta: Floats, touched: Int64s, count: int) -> int:
    if place < 0 or not allowed[place]:
        return count
    delta[place] += amount
    touched[count] = place
    return count + 1


@Kernel
def _correct(
    part: int, parts: int, count: int, order: Ints, labels: int, starts: Ints, slots: Ints, piece_slots: Ints,
    token_starts: Int64s, ids: Ints, values: Floats, context_starts: Int64s, context_ids: Ints, full: int,
    pair_starts: Int64s, pair_labels: Ints, edge_offset: int, gold: Ints, weights: Floats, allowed: Halves, x: Floats,
    scores: Floats, transitions: Floats, path: Ints, delta: Floats, touched: Int64s, amounts: Floats, rule: Doubles,
    visits: int, timed: Doubles, variances: Floats, spent: Doubles, mistakes: Ints, costs: Doubles,
) -> None:  # fmt: skip
    width, edges = -(-labels // LANES) * LANES, pointer_to(x, edge_offset)
    kind, power, limit, softness = rule[0], rule[1], rule[2], rule[3]
    for visit in range(count):
        sequence = order[visit]
        first, last, low, high = (
            starts[sequence],
            starts[sequence + 1],
            piece_slots[sequence],
            piece_slots[sequence + 1],
        )
        gather_rows(first, last, token_starts, ids, values, labels, 1, full, pair_starts, pair_labels, x, scores)
        gather_rows(
            low, high, context_starts, context_ids, floats_at(0), labels, labels,
            1 << 31, pair_starts, pair_labels, edges, transitions,
        )  # fmt: skip
        best_path(
            last - first, labels, pointer_to(slots, first), scores, pointer_to(transitions, -low * labels * width), path
        )
        guess, wrong, noted = pointer_to(path, -first), 0, 0
        for token in range(first, last):
            if guess[token] != gold[token]:
                wrong += 1
                for entry in range(token_starts[token], token_starts[token + 1]):
                    for label, sign in ((gold[token], 1.0), (guess[token], -1.0)):
                        place = _place(ids[entry], label, labels, full, pair_starts, pair_labels)
                        noted = _note(place, sign * value_at(values, entry), allowed, delta, touched, noted)
            if token > first and (guess[token] != gold[token] or guess[token - 1] != gold[token - 1]):
                for entry in range(context_starts[slots[token]], context_starts[slots[token] + 1]):
                    for route, sign in ((gold, 1.0), (guess, -1.0)):
                        place = edge_offset + (context_ids[entry] * labels + route[token - 1]) * labels + route[token]
                        noted = _note(place, sign, allowed, delta, touched, noted)
        cost, length = wrong**power, 0.0
        for k in range(noted):  # a place that was touched twice gives its whole amount the first time
            amounts[k], delta[touched[k]] = delta[touched[k]], 0
            cost -= amounts[k] * x[touched[k]]
            length += amounts[k] ** 2 * (variances[touched[k]] if kind == AROW else 1.0)
        mistakes[sequence], costs[sequence], weight = wrong, cost if wrong else 0.0, np.float64(weights[sequence])
        if not wrong or not length:
            continue
        if kind == PERCEPTRON:
            step = weight
        elif kind == AROW:
            step = weight * cost / (softness + weight * weight * length)
        else:
            step = min(limit - spent[sequence], max(cost, 0.0) / (length + softness))
            spent[sequence] += step if kind == MIRA else 0.0
            step *= weight
        for k in range(noted):
            change = step * amounts[k]
            if kind == AROW:
                change *= variances[touched[k]]
                variances[touched[k]] = 1 / (1 / variances[touched[k]] + (weight * amounts[k]) ** 2 / softness)
            x[touched[k]] += change
            if address_of(timed):
                timed[touched[k]] += (visits + visit + 1) * change


class Learner:
    """Holds the room that the passes work in."""

    def __init__(self, examples: Examples, x: np.ndarray) -> None:
        chains, tokens, contexts, table, gold, self.weights, allowed = examples
        self.count, self.lengths, self.x = len(self.weights), np.diff(chains.starts), x
        self._chains, width = chains, padded(chains.labels)
        self._pairs = empty((chains.most_slots, chains.labels, width))
        room = empty((chains.most_tokens, width)), empty(self._pairs.shape)
        self._shared = (
            chains.labels, chains.starts, chains.slots, chains.piece_slots, *tokens, *contexts[:2], *table[2:],
            table.size, gold, self.weights, allowed, self.x, *room,
        )  # fmt: skip
        entries = np.diff(tokens.starts[chains.starts]).max() + chains.most_tokens * np.diff(contexts.starts).max()
        self._delta = np.zeros_like(x), np.empty(2 * entries, np.int64), np.empty(2 * entries, np.float32)

    def descend(self, order: np.ndarray, gains: np.ndarray, decays: np.ndarray) -> float:
        """A gradient step for each sequence in `order`. Returns the sum of the losses met on the way."""
        room, losses = empty(room_needed(self._chains.labels, *self._chains[-2:])), np.zeros(self.count)
        _descend(len(order), order.astype(np.int32), *self._shared, self._pairs, room, gains, decays, losses)
        return float(losses @ self.weights)

    def correct(
        self, order: np.ndarray, rule: Rule, visits: int, timed: np.ndarray | None, variances: np.ndarray | None,
        spent: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
        """Returns each sequence's wrong tokens and cost. `timed` sums each change times the number of its visit."""
        path, found = (
            np.empty(self._chains.most_tokens, np.int32),
            (np.zeros(self.count, np.int32), np.zeros(self.count)),
        )
        _correct(
            len(order), order.astype(np.int32), *self._shared, path, *self._delta, np.array(rule, float), visits, timed,
            variances, spent, *found,
        )  # fmt: skip
        return found
