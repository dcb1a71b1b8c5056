"""The classes to derive from, as in `hmmlearn.base`."""

import string
from typing import Any, ClassVar

import numpy as np

from manystream.hmm.abstract import ALGORITHMS, AbstractHMM
from manystream.hmm.monitor import ConvergenceMonitor
from manystream.hmm.starting import Start
from manystream.hmm.variational import VariationalBaseHMM

__all__ = ["DECODER_ALGORITHMS", "BaseHMM", "ConvergenceMonitor", "VariationalBaseHMM", "_AbstractHMM", "_BaseHMM"]

DECODER_ALGORITHMS = frozenset(ALGORITHMS)
NO_DATA = 1e-25  # expected steps; less is within the kernel's error


def estimated(old: np.ndarray, counts: np.ndarray, prior: Any) -> np.ndarray:
    """The mode of a Dirichlet posterior. Zeros stay, and so does a row that got no data."""
    weights = np.where(np.equal(old, 0), 0, np.maximum(np.asarray(prior) - 1 + counts, 0))
    totals = weights.sum(axis=-1, keepdims=True)
    return np.where(totals <= NO_DATA, old, weights / np.maximum(totals, NO_DATA))


class BaseHMM(AbstractHMM):
    """A chain of states that is trained by Baum-Welch. A subclass supplies the emissions."""

    _LEARNT: ClassVar = {"s": "startprob_", "t": "transmat_"}

    def __init__(
        self, n_components: int = 1, startprob_prior: Any = 1.0, transmat_prior: Any = 1.0, algorithm: str = "viterbi",
        random_state: Any = None, n_iter: int = 10, tol: float = 1e-2, verbose: bool = False,
        params: str = string.ascii_letters, init_params: str = string.ascii_letters, implementation: str = "log", *,
        topology: str = "ergodic", n_init: int = 1, device: str = "auto", threads: int | None = None,
    ) -> None:  # fmt: skip
        self._keep(locals())

    def _prior_shapes(self) -> dict[str, tuple[int, ...]]:
        states = self.n_components
        return {"startprob_prior": (states,), "transmat_prior": (states, states)}

    def _initialise_chain(self, start: Start) -> None:
        if self._wants("startprob_"):
            self.startprob_ = start.first_states(self._EVENNESS)
        if self._wants("transmat_"):
            self.transmat_ = start.transitions(self._EVENNESS)

    def _update_chain(self, starts: np.ndarray, transitions: np.ndarray) -> None:
        if "s" in self.params:
            self.startprob_ = estimated(self.startprob_, starts, self.startprob_prior)
        if "t" in self.params:
            self.transmat_ = estimated(self.transmat_, transitions, self.transmat_prior)


_AbstractHMM, _BaseHMM = AbstractHMM, BaseHMM
