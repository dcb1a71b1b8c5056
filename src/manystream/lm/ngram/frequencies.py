"""How often a back-off model uses each of its n-grams, in text that is drawn from the model itself.

The model is a Markov chain, whose state is the longest history that it lists. `states[n]` holds the probabilities of
the states of n words, from the empty history up. Lists that have an array for each order start with the 1-grams.
"""

import numpy as np

from manystream.lm.ngram.backoff import Links, probabilities_of
from manystream.lm.ngram.levels import Level
from manystream.lm.text.vocabulary import END_ID

_MOST_ROUNDS = 100
_TOLERANCE = 0.02  # of the probability that still moves in a round
_INERTIA = 0.25  # the share that stays in its state; without it, sentences that all have one length would never mix
_TINY = 1e-300


class Chain:
    """A model with its scores as probabilities."""

    def __init__(self, levels: list[Level], links: list[Links]) -> None:
        self.levels = levels
        self.links = links
        self.probabilities = [probabilities_of(level, len(levels[0].words) - 1) for level in levels]
        self._weights = [np.exp(level.backoffs * np.log(10), dtype=np.float64) for level in levels[:-1]]

    def uses(self, states: list[np.ndarray]) -> list[np.ndarray]:
        """Return, for each n-gram, the probability that it is the one that gives the next word."""
        uses = []
        arriving = states[-1]  # at each history, by being there or by backing off
        shadowed: np.ndarray | float = 0.0  # the part of that which has found the word at a higher order
        for index in reversed(range(len(self.levels))):
            prefixes, suffixes = self.links[index]
            uses.append(np.maximum(arriving[prefixes] - shadowed, 0) * self.probabilities[index])
            if index:
                backing_off = arriving * self._weights[index - 1]
                shadowed = np.bincount(suffixes, backing_off[prefixes], len(arriving))
                shorter = states[index - 1]
                arriving = shorter + np.bincount(self.links[index - 1].suffixes, backing_off, len(shorter))
        return uses[::-1]

    def _next_states(self, states: list[np.ndarray]) -> list[np.ndarray]:
        *following, highest = self.uses(states)
        following[-1] += np.bincount(self.links[-1].suffixes, highest, len(following[-1]))
        for level, chances in zip(self.levels, following, strict=False):  # after </s>, the state is <s>
            is_end = level.words == END_ID
            following[0][-1] += chances[is_end].sum()
            chances[is_end] = 0
        total = max(sum(chances.sum() for chances in following), _TINY)
        return [np.zeros(1), *(chances / total for chances in following)]

    def long_run_states(self) -> list[np.ndarray]:
        """Return the states' probabilities after many words, by power iteration."""
        states = [np.ones(1), *(np.zeros(len(level.words)) for level in self.levels[:-1])]
        for _ in self.levels:  # until the longest histories are reached
            states = self._next_states(states)
        for _ in range(_MOST_ROUNDS):
            changes = [new - old for new, old in zip(self._next_states(states), states, strict=True)]
            states = [old + (1 - _INERTIA) * change for old, change in zip(states, changes, strict=True)]
            if sum(np.abs(change).sum() for change in changes) < _TOLERANCE:
                break
        return states

    def with_longer(self, values: list[np.ndarray]) -> list[np.ndarray]:
        """Return each n-gram's value plus those of all the longer ones that end with it."""
        totals = list(values)
        for index in range(len(values) - 1, 0, -1):
            shorter = values[index - 1]
            totals[index - 1] = shorter + np.bincount(self.links[index].suffixes, totals[index], len(shorter))
        return totals

    def without_longer(self, totals: list[np.ndarray]) -> list[np.ndarray]:
        """Undo `with_longer`."""
        values = list(totals)
        for index in range(1, len(totals)):
            shorter = totals[index - 1]
            longer = np.bincount(self.links[index].suffixes, totals[index], len(shorter))
            values[index - 1] = np.maximum(shorter - longer, 0)
        return values

    def back_offs(self, states: list[np.ndarray], uses: list[np.ndarray]) -> list[np.ndarray]:
        """Return, for each history, the probability that the next word is found only by backing off from it."""
        remaining = [
            chances - np.bincount(links.prefixes, used, len(chances))
            for chances, links, used in zip(states[1:], self.links[1:], uses[1:], strict=True)
        ]
        return [np.zeros(1), *(np.maximum(total, 0) for total in self.with_longer(remaining))]
