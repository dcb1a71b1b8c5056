"""Variational Bayes for the chain of states.

Each distribution has a Dirichlet prior and posterior. A pass is forward-backward with exp(E log p) in place of each
probability p, which hmmlearn calls "subnormalised". Its expected counts plus the prior are the next posterior. Scoring
uses the posteriors' means.

A distribution's `name`, such as "transmat", gives its argument `transmat_prior`, its attributes `transmat_prior_` and
`transmat_posterior_`, and the posterior's mean `transmat_`.
"""

from typing import Any, ClassVar

import numpy as np

from manystream.hmm import checks, conjugates
from manystream.hmm.abstract import AbstractHMM
from manystream.hmm.hooks import VARIATIONAL_SCORING_HOOKS, quiet_exp, quiet_log
from manystream.hmm.initialisation import Initialiser
from manystream.runtime.errors import DataError


def prior_and_posterior(name: str, letter: str) -> dict[str, str]:
    """Return the entries of `_LETTER_BY_DISTRIBUTION` for one distribution."""
    return {f"{name}_prior_": letter, f"{name}_posterior_": letter}


def _dirichlet_posterior(prior: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the prior plus the counts. An outcome that the prior rules out stays ruled out."""
    return np.where(prior > 0, prior + counts, 0)


class VariationalBaseHMM(AbstractHMM):
    """A chain of states that is trained by variational Bayes. A subclass supplies the emissions."""

    _ATTRIBUTE_BY_LETTER: ClassVar = {"s": "startprob_", "t": "transmat_"}
    _LETTER_BY_DISTRIBUTION: ClassVar = prior_and_posterior("startprob", "s") | prior_and_posterior("transmat", "t")
    _INITIAL_CONCENTRATION: ClassVar[float | None] = 20.0
    startprob_prior_: np.ndarray
    startprob_posterior_: np.ndarray
    transmat_prior_: np.ndarray
    transmat_posterior_: np.ndarray

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = None,
        transmat_prior: Any = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 100,
        tol: float = 1e-6,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        *,
        topology: str = "ergodic",
        n_init: int = 1,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    def _prior_from_argument(self, argument: str, default: Any, shape: tuple[int, ...]) -> np.ndarray:
        """Return the constructor's argument of that name, or the default if it is None, as an array of this shape."""
        value = getattr(self, argument)
        return checks.broadcast(argument, default if value is None else value, shape).copy()

    def _initialise_dirichlet(self, name: str, counts: np.ndarray) -> None:
        """Initialise a prior and its posterior, as `init_params` asks. A count of 0 is ruled out by the topology."""
        if self._should_initialise(f"{name}_prior_"):
            prior = self._prior_from_argument(f"{name}_prior", 1 / counts.shape[-1], counts.shape)
            setattr(self, f"{name}_prior_", np.where(counts > 0, prior, 0))
        if self._should_initialise(f"{name}_posterior_"):
            prior = self._checked_dirichlet(f"{name}_prior_", counts.shape)
            self._set_posterior_and_mean(name, _dirichlet_posterior(prior, counts))

    def _set_posterior_and_mean(self, name: str, posterior: np.ndarray) -> None:
        setattr(self, f"{name}_posterior_", posterior)
        setattr(self, f"{name}_", posterior / posterior.sum(axis=-1, keepdims=True))

    def _checked_dirichlet(self, attribute: str, shape: tuple[int, ...]) -> np.ndarray:
        self._require_set(attribute)
        counts = checks.nonnegative(attribute, getattr(self, attribute), shape)
        if not counts.sum(axis=-1).all():
            raise DataError(f"{attribute} has a row of zeros; give each row a positive count")
        return counts

    def _check_prior_and_posterior(self, name: str, shape: tuple[int, ...]) -> None:
        """Check a Dirichlet prior and its posterior, and set the posterior's mean if the model has none."""
        for attribute in (f"{name}_prior_", f"{name}_posterior_"):
            setattr(self, attribute, self._checked_dirichlet(attribute, shape))
        if not hasattr(self, f"{name}_"):
            self._set_posterior_and_mean(name, getattr(self, f"{name}_posterior_"))

    def _initialise_chain(self, initialiser: Initialiser) -> None:
        start = initialiser.start_probabilities(self._INITIAL_CONCENTRATION)
        self._initialise_dirichlet("startprob", start * len(initialiser.lengths))
        transitions = initialiser.transitions(self._INITIAL_CONCENTRATION)
        self._initialise_dirichlet("transmat", transitions * len(initialiser.x) / self.n_components)

    def _check_chain(self) -> None:
        self._check_prior_and_posterior("startprob", (self.n_components,))
        self._check_prior_and_posterior("transmat", (self.n_components, self.n_components))
        super()._check_chain()

    def _estep_begin(self) -> None:
        self.startprob_subnorm_ = quiet_exp(conjugates.expected_logarithms(self.startprob_posterior_))
        self.transmat_subnorm_ = quiet_exp(conjugates.expected_logarithms(self.transmat_posterior_))

    def _training_chain_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return self._chain_arrays("startprob_subnorm_", "transmat_subnorm_")

    def _compute_subnorm_log_likelihood(self, X: np.ndarray) -> np.ndarray:
        """Return the expected log density [step, state] of each row of one sequence."""
        if not self._overrides("_compute_subnorm_likelihood"):
            hooks = " and ".join(VARIATIONAL_SCORING_HOOKS)
            raise NotImplementedError(f"{type(self).__name__} must define one of {hooks}")
        return quiet_log(self._compute_subnorm_likelihood(X))

    def _compute_subnorm_likelihood(self, X: np.ndarray) -> np.ndarray:
        """Return the exponential of the expected log density [step, state] of each row of one sequence."""
        return quiet_exp(self._compute_subnorm_log_likelihood(X))

    def _training_scores(self, x: np.ndarray) -> np.ndarray:
        return self._sequence_scores(x, VARIATIONAL_SCORING_HOOKS)

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        start_divergence = conjugates.dirichlet_divergence(self.startprob_posterior_, self.startprob_prior_)
        transition_divergence = conjugates.dirichlet_divergence(self.transmat_posterior_, self.transmat_prior_)
        return curr_logprob - start_divergence - transition_divergence

    def _update_dirichlet(self, name: str, counts: np.ndarray) -> None:
        prior = getattr(self, f"{name}_prior_")
        self._set_posterior_and_mean(name, _dirichlet_posterior(prior, counts))

    def _update_chain(self, start_counts: np.ndarray, transition_counts: np.ndarray) -> None:
        if "s" in self.params:
            self._update_dirichlet("startprob", start_counts)
        if "t" in self.params:
            self._update_dirichlet("transmat", transition_counts)

    def _quality_of_fit(self, x: np.ndarray, lengths: np.ndarray) -> float:
        """Return the last lower bound."""
        return self.monitor_.history[-1] if self.monitor_.history else -np.inf
