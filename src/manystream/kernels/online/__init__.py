"""Passes over linear chains that change the weights after each sequence. They are serial, so they run only on a CPU.

`reference` and `cpu` each have a class `Learner(examples, x)`, which follows the protocol `Learner` here.
"""

from typing import NamedTuple, Protocol

import numpy as np

from manystream.kernels import Doubles, Floats, Halves, Ints
from manystream.kernels.chain import Chains
from manystream.kernels.sparse import Rows, Table


class Examples(NamedTuple):
    """Labelled sequences. The model's weights are those of `table`, and then a matrix for each transition attribute."""

    chains: Chains  # piece s is sequence s alone
    tokens: Rows  # the attributes of each token
    contexts: Rows  # the attributes of each slot's transitions; they have no values
    table: Table
    gold: Ints  # the label of each token
    weights: Floats  # of the sequences
    trainable: Halves  # for each of the model's weights, 1 if it may change and else 0; a pair is always trainable


# The rules for a sequence whose best path has d wrong tokens. Δ is the gold path's features minus the best path's, and
# cost = d^power − w · Δ.
PERCEPTRON = 0  # w += Δ
PASSIVE_AGGRESSIVE = 1  # w += Δ · min(limit, cost / (‖Δ‖² + softness))
AROW = 2  # w += σΔ · cost / (softness + σ · Δ²), and then 1/σ += Δ² / softness
MIRA = 3  # as passive-aggressive, but `limit` bounds the sum of a sequence's steps over all passes


class Rule(NamedTuple):
    """One of the rules above, with its constants."""

    kind: int
    power: float = 1.0
    limit: float = np.inf
    softness: float = 0.0


class RuleState(NamedTuple):
    """What a rule remembers from pass to pass, besides the weights."""

    step_totals: Doubles  # for each sequence, the sum of MIRA's steps
    timed_changes: Doubles = None  # for each weight, Σ change · the number of its visit; None if nothing is averaged
    variances: Floats = None  # for each weight, AROW's σ


class Mistakes(NamedTuple):
    """What a pass found in each sequence. Both are 0 for a sequence that was right, or was not visited."""

    wrong_tokens: Ints
    costs: Doubles


class Learner(Protocol):
    """Makes passes over examples, and changes `x` in place. A visit is the work on one sequence."""

    x: np.ndarray  # the model's weights
    count: int  # of sequences
    lengths: np.ndarray  # of the sequences
    weights: np.ndarray  # of the sequences

    def descend(self, order: np.ndarray, gains: np.ndarray, decays: np.ndarray) -> float:
        """Take a gradient step for each sequence in `order`, and return the weighted sum of their losses.

        At visit k the model's weights are decays[k] · x, and x moves by −gains[k] times the sequence's gradient.
        """

    def correct(self, order: np.ndarray, rule: Rule, visits: int, state: RuleState) -> Mistakes:
        """Decode each sequence in `order`, and apply the rule if its path is wrong. `visits` counts earlier visits."""
