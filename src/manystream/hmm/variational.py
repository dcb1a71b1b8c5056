"""Variational Bayes for the chain of states.

Each distribution has a Dirichlet prior and posterior. A pass is forward-backward with exp(E log p) in place of each
probability, and its expected counts plus the prior are the next posterior. Scoring uses the posteriors' means.
"""

from typing import Any, ClassVar

import numpy as np

from manystream.hmm import checks, conjugates
from manystream.hmm.abstract import AbstractHMM
from manystream.hmm.hooks import EXPECTED_SCORING, exp_of, log_of
from manystream.hmm.starting import Start
from manystream.runtime.errors import DataError


def prior_and_posterior(name: str, letter: str) -> dict[str, str]:
    return {f"{name}_prior_": letter, f"{name}_posterior_": letter}


class VariationalBaseHMM(AbstractHMM):
    """A chain of states that is trained by variational Bayes. A subclass supplies the emissions."""

    _LEARNT: ClassVar = {"s": "startprob_", "t": "transmat_"}
    _DISTRIBUTIONS: ClassVar = prior_and_posterior("startprob", "s") | prior_and_posterior("transmat", "t")
    _EVENNESS: ClassVar[float | None] = 20.0
    startprob_prior_: np.ndarray
    startprob_posterior_: np.ndarray
    transmat_prior_: np.ndarray
    transmat_posterior_: np.ndarray

    def __init__(
        self, n_components: int = 1, startprob_prior: Any = None, transmat_prior: Any = None,
        algorithm: str = "viterbi", random_state: Any = None, n_iter: int = 100, tol: float = 1e-6,
        verbose: bool = False, params: str = "ste", init_params: str = "ste", implementation: str = "log", *,
        topology: str = "ergodic", n_init: int = 1, device: str = "auto", threads: int | None = None,
    ) -> None:  # fmt: skip
        self._keep(locals())

    def _given_prior(self, name: str, default: Any, shape: tuple[int, ...]) -> np.ndarray:
        """Return the constructor's argument of that name, or the default, in its full shape."""
        given = getattr(self, name)
        return checks.broadcast(name, default if given is None else given, shape).copy()

    def _start_dirichlet(self, name: str, counts: np.ndarray) -> None:
        """Set the prior and posterior that are wanted. An outcome with no count is ruled out by the topology."""
        prior_name, posterior_name = f"{name}_prior_", f"{name}_posterior_"
        if self._wants(prior_name):
            prior = self._given_prior(f"{name}_prior", 1 / counts.shape[-1], counts.shape)
            setattr(self, prior_name, np.where(counts > 0, prior, 0))
        if self._wants(posterior_name):
            prior = self._dirichlet(prior_name, counts.shape)
            self._set_dirichlet(name, np.where(prior > 0, prior + counts, 0))

    def _set_dirichlet(self, name: str, posterior: np.ndarray) -> None:
        setattr(self, f"{name}_posterior_", posterior)
        setattr(self, f"{name}_", posterior / posterior.sum(axis=-1, keepdims=True))

    def _dirichlet(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        self._require_set(name)
        counts = checks.nonnegative(name, getattr(self, name), shape)
        if not counts.sum(axis=-1).all():
            raise DataError(f"{name} has a row of zeros; give each row a positive count")
        return counts

    def _check_dirichlet(self, name: str, shape: tuple[int, ...]) -> None:
        """Check a prior and its posterior, and set the posterior's mean if the model has none."""
        for own in (f"{name}_prior_", f"{name}_posterior_"):
            setattr(self, own, self._dirichlet(own, shape))
        if not hasattr(self, f"{name}_"):
            self._set_dirichlet(name, getattr(self, f"{name}_posterior_"))

    def _initialise_chain(self, start: Start) -> None:
        self._start_dirichlet("startprob", start.first_states(self._EVENNESS) * len(start.lengths))
        self._start_dirichlet("transmat", start.transitions(self._EVENNESS) * len(start.x) / self.n_components)

    def _check_chain(self) -> None:
        self._check_dirichlet("startprob", (self.n_components,))
        self._check_dirichlet("transmat", (self.n_components, self.n_components))
        super()._check_chain()

    def _estep_begin(self) -> None:
        self.startprob_subnorm_ = exp_of(conjugates.expected_logarithms(self.startprob_posterior_))
        self.transmat_subnorm_ = exp_of(conjugates.expected_logarithms(self.transmat_posterior_))

    def _training_chain(self) -> tuple[np.ndarray, np.ndarray]:
        return self._chain(("startprob_subnorm_", "transmat_subnorm_"))

    def _compute_subnorm_log_likelihood(self, X: np.ndarray) -> np.ndarray:
        """Return the expected log density of each row of one sequence, in each state."""
        if not self._overrides("_compute_subnorm_likelihood"):
            raise NotImplementedError(f"{type(self).__name__} must define one of {' and '.join(EXPECTED_SCORING)}")
        return log_of(self._compute_subnorm_likelihood(X))

    def _compute_subnorm_likelihood(self, X: np.ndarray) -> np.ndarray:
        return exp_of(self._compute_subnorm_log_likelihood(X))

    def _training_scores(self, x: np.ndarray) -> np.ndarray:
        return self._sequence_scores(x, EXPECTED_SCORING)

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        start = conjugates.dirichlet_divergence(self.startprob_posterior_, self.startprob_prior_)
        transitions = conjugates.dirichlet_divergence(self.transmat_posterior_, self.transmat_prior_)
        return curr_logprob - start - transitions

    def _update_dirichlet(self, name: str, counts: np.ndarray) -> None:
        prior = getattr(self, f"{name}_prior_")
        self._set_dirichlet(name, np.where(prior > 0, prior + counts, 0))

    def _update_chain(self, starts: np.ndarray, transitions: np.ndarray) -> None:
        if "s" in self.params:
            self._update_dirichlet("startprob", starts)
        if "t" in self.params:
            self._update_dirichlet("transmat", transitions)

    def _merit(self, x: np.ndarray, lengths: np.ndarray) -> float:
        return self.monitor_.history[-1] if self.monitor_.history else -np.inf
