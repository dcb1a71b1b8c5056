"""The online rules as their equations, on dense vectors of features."""

import numpy as np

from manystream.kernels import padded
from manystream.kernels.chain import Chains
from manystream.kernels.chain.reference import posteriors, viterbi
from manystream.kernels.online import AROW, MIRA, PERCEPTRON, Examples, Mistakes, Rule, RuleState
from manystream.kernels.sparse import Table
from manystream.kernels.sparse.reference import gather, scatter


class _Sequence:
    """One of the examples, as a batch of its own."""

    def __init__(self, examples: Examples, index: int) -> None:
        first, last = examples.chains.starts[index : index + 2]
        first_slot, last_slot = examples.chains.piece_slots[index : index + 2]
        labels = examples.chains.labels
        self.chains = Chains.single(labels, examples.chains.slots[first:last] - first_slot, last_slot - first_slot)
        self.gold = examples.gold[first:last]
        self._examples = examples
        self._tokens = examples.tokens.between(first, last)
        self._contexts = examples.contexts.between(first_slot, last_slot)
        self._edge_table = Table.dense(labels, labels, len(examples.trainable))

    def _zeros(self) -> tuple[np.ndarray, np.ndarray]:
        labels = self.chains.labels
        width = padded(labels)
        return np.zeros((self._tokens.height, width)), np.zeros((self._contexts.height, labels, width))

    def scores(self, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores of states and of transitions under the weights w."""
        states, transitions = self._zeros()
        gather(self._tokens, self._examples.table, w, states)
        gather(self._contexts, self._edge_table, w[self._examples.table.size :], transitions)
        return states, transitions

    def features(self, states: np.ndarray, transitions: np.ndarray) -> np.ndarray:
        """Return the trainable features of these amounts of each state and each transition."""
        features = np.zeros(len(self._examples.trainable))
        scatter(self._tokens, self._examples.table, states, features)
        scatter(self._contexts, self._edge_table, transitions, features[self._examples.table.size :])
        return np.where(self._examples.trainable, features, 0)

    def path_features(self, path: np.ndarray) -> np.ndarray:
        """Return the trainable features of one path."""
        states, transitions = self._zeros()
        states[np.arange(len(path)), path] = 1
        np.add.at(transitions, (self.chains.slots[1:], path[:-1], path[1:]), 1)
        return self.features(states, transitions)


class Learner:
    """The plain version of `online.Learner`."""

    def __init__(self, examples: Examples, x: np.ndarray) -> None:
        self.x = x
        self.count = len(examples.weights)
        self.lengths = np.diff(examples.chains.starts)
        self.weights = examples.weights
        self._sequences = [_Sequence(examples, index) for index in range(self.count)]

    def descend(self, order: np.ndarray, gains: np.ndarray, decays: np.ndarray) -> float:
        losses = np.zeros(self.count)
        for index, gain, decay in zip(order, gains, decays, strict=True):
            sequence = self._sequences[index]
            states, transitions = sequence.scores(decay * self.x)
            pairs = np.empty_like(transitions)
            posteriors(sequence.chains, states, transitions, pairs, sequence.gold, None, losses[index : index + 1])
            self.x -= gain * self.weights[index] * sequence.features(states, pairs)
        return float(losses @ self.weights)

    def correct(self, order: np.ndarray, rule: Rule, visits: int, state: RuleState) -> Mistakes:
        mistakes = Mistakes(np.zeros(self.count, np.int32), np.zeros(self.count))
        for visit, index in enumerate(order, visits + 1):
            sequence = self._sequences[index]
            path = np.empty_like(sequence.gold)
            states, transitions = sequence.scores(self.x)
            viterbi(sequence.chains, states, transitions, path)
            wrong_tokens = np.count_nonzero(path != sequence.gold)
            if not wrong_tokens:
                continue
            delta = sequence.path_features(sequence.gold) - sequence.path_features(path)
            cost = wrong_tokens**rule.power - self.x @ delta
            mistakes.wrong_tokens[index] = wrong_tokens
            mistakes.costs[index] = cost
            if delta.any():
                change = self._change(index, delta, cost, rule, state)
                self.x += change
                if state.timed_changes is not None:
                    state.timed_changes[:] += visit * change
        return mistakes

    def _change(self, index: int, delta: np.ndarray, cost: float, rule: Rule, state: RuleState) -> np.ndarray:
        """Return what the rule adds to the weights, and update its state."""
        weighted_delta = self.weights[index] * delta
        if rule.kind == PERCEPTRON:
            return weighted_delta
        if rule.kind == AROW:
            sigma = state.variances
            change = sigma * weighted_delta * cost / (rule.softness + sigma @ weighted_delta**2)
            sigma[:] = 1 / (1 / sigma + weighted_delta**2 / rule.softness)
            return change
        step = min(rule.limit - state.step_totals[index], max(cost, 0) / (delta @ delta + rule.softness))
        if rule.kind == MIRA:
            state.step_totals[index] += step
        return step * weighted_delta
