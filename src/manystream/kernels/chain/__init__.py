"""Sums and maxima over the label paths of many chains at once.

A path y scores Σ scores[t, y_t] + Σ transitions[slots[t], y_{t−1}, y_t], the second sum from the second token on.
Both arrays are padded in their last axis with `sparse.NEVER`. They are float32 or float64, and a GPU computes in
float32 either way.

`posteriors(chains, scores, transitions, pairs, gold, weights, losses)` replaces the scores by weight · (marginal −
gold indicator), sets `pairs` to the same for transitions, and `losses` to log Z − the gold path's score, in float64.
With no `gold` these are marginals, expected counts and log Z. `weights` and `pairs` may be None.

`viterbi(chains, scores, transitions, path, totals)` finds the best paths; a tie goes to the lowest label. It
replaces each score by that of the best path ending there, less a constant for each token. `totals`, if given, gets the
paths' scores in float64.

`transfers(chains, scores, transitions, best, out)` takes one transition matrix, in float64. It sets
out[s, i, j] to the log-sum, or the `best`, of the paths of sequence s that come from label i at a token before
it, and end in label j.
"""

from typing import NamedTuple, Protocol

from manystream.kernels import Array


class Chains(NamedTuple):
    """Sequences are grouped in pieces. A piece has its own transition matrices, so threads share no sums."""

    labels: int
    starts: Array  # sequence s has the tokens from starts[s] up to starts[s + 1], and at least one
    slots: Array  # each token's transition matrix
    pieces: Array  # bounds among the sequences
    piece_slots: Array  # bounds among the matrices
    order: Array  # the sequences of each piece, longest first
    most_tokens: int  # in one piece
    most_slots: int


class ChainKernels(Protocol):
    """The functions that `device.chain` has on every device."""

    def posteriors(
        self,
        chains: Chains,
        scores: Array,
        transitions: Array,
        pairs: Array,
        gold: Array,
        weights: Array,
        losses: Array,
    ) -> None: ...

    def viterbi(self, chains: Chains, scores: Array, transitions: Array, path: Array, totals: Array = None) -> None: ...

    def transfers(self, chains: Chains, scores: Array, transitions: Array, best: bool, out: Array) -> None: ...
