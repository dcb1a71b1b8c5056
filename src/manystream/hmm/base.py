"""The classes to derive from, as in `hmmlearn.base`."""

import string
from typing import Any, ClassVar

import numpy as np

from manystream.hmm.abstract import ALGORITHMS, AbstractHMM
from manystream.hmm.initialisation import Initialiser
from manystream.hmm.monitor import ConvergenceMonitor
from manystream.hmm.variational import VariationalBaseHMM

__all__ = ["DECODER_ALGORITHMS", "BaseHMM", "ConvergenceMonitor", "VariationalBaseHMM", "_AbstractHMM", "_BaseHMM"]

DECODER_ALGORITHMS = frozenset(ALGORITHMS)
NEGLIGIBLE_COUNT = 1e-25  # a smaller expected number of steps is within the kernel's error, so it counts as no data


def dirichlet_mode(previous: np.ndarray, counts: np.ndarray, prior: Any) -> np.ndarray:
    """Return the mode of the Dirichlet posterior for each row of `counts`.

    A probability that is 0 in `previous` stays 0, and a row that got no data keeps its previous probabilities.
    """
    weights = np.maximum(np.asarray(prior) - 1 + counts, 0)
    weights = np.where(np.equal(previous, 0), 0, weights)
    totals = weights.sum(axis=-1, keepdims=True)
    return np.where(totals <= NEGLIGIBLE_COUNT, previous, weights / np.maximum(totals, NEGLIGIBLE_COUNT))


class BaseHMM(AbstractHMM):
    """A chain of states that is trained by Baum-Welch. A subclass supplies the emissions."""

    _ATTRIBUTE_BY_LETTER: ClassVar = {"s": "startprob_", "t": "transmat_"}

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = string.ascii_letters,
        init_params: str = string.ascii_letters,
        implementation: str = "log",
        *,
        topology: str = "ergodic",
        n_init: int = 1,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    def _prior_shapes(self) -> dict[str, tuple[int, ...]]:
        states = self.n_components
        return {"startprob_prior": (states,), "transmat_prior": (states, states)}

    def _initialise_chain(self, initialiser: Initialiser) -> None:
        if self._should_initialise("startprob_"):
            self.startprob_ = initialiser.start_probabilities(self._INITIAL_CONCENTRATION)
        if self._should_initialise("transmat_"):
            self.transmat_ = initialiser.transitions(self._INITIAL_CONCENTRATION)

    def _update_chain(self, start_counts: np.ndarray, transition_counts: np.ndarray) -> None:
        if "s" in self.params:
            self.startprob_ = dirichlet_mode(self.startprob_, start_counts, self.startprob_prior)
        if "t" in self.params:
            self.transmat_ = dirichlet_mode(self.transmat_, transition_counts, self.transmat_prior)


# hmmlearn's other names for the two classes.
_AbstractHMM = AbstractHMM
_BaseHMM = BaseHMM
