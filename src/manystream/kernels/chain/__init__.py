"""Sums and maxima over the label paths of many linear chains at once.

A path y scores Σ scores[t, y_t] + Σ transitions[slots[t], y_{t−1}, y_t], where the second sum starts at the second
token. `scores` has the shape [tokens, padded labels], and `transitions` the shape [slots, labels, padded labels]. Their
padding holds `sparse.NEVER`. Both are float32 or both float64, and a GPU computes in float32 either way.
"""

from typing import NamedTuple, Protocol

import numpy as np

from manystream.kernels import Array, Ints


class Chains(NamedTuple):
    """The structure of a batch of sequences. A slot is the index of a transition matrix.

    The sequences are grouped in pieces, and a thread takes whole pieces. No two pieces share a slot, so no two threads
    add to the same sum.
    """

    labels: int  # how many there are
    starts: Ints  # sequence s has the tokens from starts[s] up to starts[s + 1], and at least one
    slots: Ints  # the slot of the transition into each token
    pieces: Ints  # piece p has the sequences from pieces[p] up to pieces[p + 1]
    piece_slots: Ints  # and the slots from piece_slots[p] up to piece_slots[p + 1]
    order: Ints  # the sequences of each piece, longest first
    max_piece_tokens: (
        int  # in any one piece; it sizes a buffer, for which those of the four longest sequences are enough
    )
    max_piece_slots: int  # in any one piece

    @classmethod
    def single(cls, labels: int, slots: np.ndarray, slot_count: int) -> "Chains":
        """Return a batch of one sequence, whose tokens have these slots."""
        return cls(
            labels,
            starts=np.array([0, len(slots)], np.int32),
            slots=slots.astype(np.int32),
            pieces=np.array([0, 1], np.int32),
            piece_slots=np.array([0, slot_count], np.int32),
            order=np.zeros(1, np.int32),
            max_piece_tokens=len(slots),
            max_piece_slots=slot_count,
        )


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
    ) -> None:
        """Run forward-backward, and give each sequence's loss and the loss's gradient.

        Each score is replaced by weight · (its label's marginal − 1 if that is the `gold` label). `pairs`, which has
        the shape of `transitions`, is set to the same for pairs of labels, summed over the tokens of each slot.
        `losses`, in float64, is set to log Z − the gold path's score for each sequence.

        If `gold` is None, these are the marginals, the expected counts and log Z. `weights` has a number for each
        sequence. It and `pairs` may be None.
        """

    def viterbi(self, chains: Chains, scores: Array, transitions: Array, path: Array, totals: Array = None) -> None:
        """Write each token's label on the best path to `path`. A tie goes to the lowest label.

        Each score is replaced by that of the best path that ends there, less a constant for each token. `totals`, if
        given, gets the score of each sequence's best path, in float64.
        """

    def transfers(self, chains: Chains, scores: Array, transitions: Array, best: bool, out: Array) -> None:
        """Compute each sequence's transfer matrix, in float64, from one matrix of transitions.

        out[s, i, j] is set to the log-sum-exp, or with `best` the maximum, of the scores of the paths through sequence
        s that come from label i at an imagined token before it, and end in label j.
        """
