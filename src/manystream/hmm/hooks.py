"""The methods that hmmlearn lets a subclass override, with their defaults for the chain of states."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from manystream.hmm import checks, lattices, notices
from manystream.hmm.emissions import Precomputed
from manystream.hmm.inference import Parameters
from manystream.hmm.initialisation import Initialiser
from manystream.hmm.monitor import ConvergenceMonitor
from manystream.hmm.options import MAX_STATES

Statistics = dict[str, Any]  # hmmlearn's `stats`: the sufficient statistics of a pass, by name

# As long as a subclass overrides no method of a group, the kernels do that group's work for all sequences at once.
SCORING_HOOKS = ("_compute_log_likelihood", "_compute_likelihood")
VARIATIONAL_SCORING_HOOKS = ("_compute_subnorm_log_likelihood", "_compute_subnorm_likelihood")
E_STEP_HOOKS = (*SCORING_HOOKS, *VARIATIONAL_SCORING_HOOKS, "_accumulate_sufficient_statistics")
TRAINING_HOOKS = (*E_STEP_HOOKS, "_initialize_sufficient_statistics", "_do_estep", "_do_mstep")


def _is_defined_in_this_package(function: object) -> bool:
    # The function's globals tell. Its `__module__` does not, since `functools.wraps` copies that from the parent's.
    return getattr(function, "__globals__", {}).get("__package__") == __package__


def quiet_log(densities: np.ndarray) -> np.ndarray:
    """Return the logarithms, with no warning about log 0."""
    with np.errstate(divide="ignore"):
        return np.log(densities)


def quiet_exp(scores: np.ndarray) -> np.ndarray:
    """Return the exponentials, with no warning about underflow."""
    with np.errstate(under="ignore"):
        return np.exp(scores)


class Hooks(BaseEstimator):
    """The base of all models. The "chain" is the part that every model has: `startprob_` and `transmat_`."""

    # The attribute that each letter of `params` stands for. A variational model derives these from its posteriors.
    _ATTRIBUTE_BY_LETTER: ClassVar[dict[str, str]]
    # In a variational model, the letter that governs each prior and posterior.
    _LETTER_BY_DISTRIBUTION: ClassVar[dict[str, str]] = {}
    # The higher this is, the more even are the first transitions. See `Initialiser.transitions`.
    _INITIAL_CONCENTRATION: ClassVar[float | None] = None

    n_components: int
    n_features: Any
    startprob_prior: Any
    transmat_prior: Any
    algorithm: str
    random_state: Any
    n_iter: int
    tol: float
    verbose: bool
    params: str
    init_params: str
    implementation: str
    monitor_: ConvergenceMonitor
    startprob_: np.ndarray
    transmat_: np.ndarray
    # These have defaults here, because a subclass's constructor may know only hmmlearn's arguments.
    topology: str = "ergodic"
    n_init: int = 1
    device: str = "auto"
    threads: int | None = None
    _is_restart = False

    def _overrides(self, *names: str) -> bool:
        """Return whether code outside this package has replaced any of these methods."""
        return any(hasattr(self, name) and not _is_defined_in_this_package(getattr(self, name)) for name in names)

    def _checked_observations(self, data: Any, lengths: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the observations [step, feature], and the length of each sequence."""
        return checks.observations(data, lengths)

    # Initialising

    def _init(self, X: Any, lengths: Any = None) -> None:
        """Set the parameters that training starts from."""
        self._begin_initialising(X, lengths)

    def _begin_initialising(self, data: Any, lengths: Any) -> Initialiser:
        """Initialise the chain, and return the object from which the emissions can be initialised."""
        x, lengths = self._checked_observations(data, lengths)
        self._check_and_set_n_features(x)
        initialiser = Initialiser(
            x=x,
            lengths=lengths,
            states=self.n_components,
            is_left_to_right=self.topology != "ergodic",
            random=checks.random_source(self.random_state),
            is_restart=self._is_restart,
        )
        self._initialise_chain(initialiser)
        count_by_letter = self._get_n_fit_scalars_per_param() or {}
        trained_count = sum(count for letter, count in count_by_letter.items() if letter in self.params)
        if x.size < trained_count:
            notices.log_too_little_data(trained_count, x.size)
        return initialiser

    def _initialise_chain(self, initialiser: Initialiser) -> None:
        raise NotImplementedError

    def _needs_init(self, code: str, name: str) -> bool:
        """Return whether to initialise an attribute, whose letter in `init_params` is `code`."""
        is_set = hasattr(self, name)
        is_requested = code in self.init_params
        if is_set and is_requested:
            notices.log_overwritten(name.lstrip("_"), code)
        return is_requested or not is_set

    def _letter_by_attribute(self) -> dict[str, str]:
        """Return the letter of each attribute that training needs."""
        if self._LETTER_BY_DISTRIBUTION:
            return self._LETTER_BY_DISTRIBUTION
        return {name: letter for letter, name in self._ATTRIBUTE_BY_LETTER.items()}

    def _should_initialise(self, name: str) -> bool:
        return self._needs_init(self._letter_by_attribute()[name], name)

    def _check_and_set_n_features(self, X: np.ndarray) -> None:
        self.n_features = X.shape[1]

    def _get_n_fit_scalars_per_param(self) -> dict[str, int] | None:
        """Return the number of free parameters for each letter of `params`, if it is known."""
        return None

    # Checking the parameters

    def _check(self) -> None:
        """Raise an error if the parameters cannot be used."""
        self._check_chain()

    def _check_chain(self) -> None:
        self.startprob_, self.transmat_ = self._chain_arrays()
        self._check_sum_1("startprob_")
        self._check_sum_1("transmat_")

    def _check_sum_1(self, name: str) -> None:
        checks.require_sums_of_1(name, checks.floats(name, getattr(self, name)))

    def _require_set(self, *names: str) -> None:
        for name in names:
            if not hasattr(self, name):
                raise NotFittedError(f"the model has no {name.lstrip('_')}; call fit, or set it")

    def _chain_arrays(
        self, start_name: str = "startprob_", transitions_name: str = "transmat_"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and the transitions. They are safe for the kernel, whatever a subclass's `_check` allows."""
        self._require_set(start_name, transitions_name)
        states = self.n_components
        checks.require_whole("n_components", states, 1, MAX_STATES)
        start = checks.nonnegative(start_name, getattr(self, start_name), (states,))
        transitions = checks.nonnegative(transitions_name, getattr(self, transitions_name), (states, states))
        return start, transitions

    def _training_chain_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and the transitions that the E-step uses."""
        return self._chain_arrays()

    # Scoring and sampling

    def _compute_log_likelihood(self, X: np.ndarray) -> np.ndarray:
        """Return the log density [step, state] of each row of one sequence."""
        if not self._overrides("_compute_likelihood"):
            raise NotImplementedError(f"{type(self).__name__} must define one of {' and '.join(SCORING_HOOKS)}")
        return quiet_log(self._compute_likelihood(X))

    def _compute_likelihood(self, X: np.ndarray) -> np.ndarray:
        """Return the density [step, state] of each row of one sequence."""
        return quiet_exp(self._compute_log_likelihood(X))

    def _sequence_scores(self, x: np.ndarray, hooks: tuple[str, str] = SCORING_HOOKS) -> np.ndarray:
        """Return log densities [step, state] from whichever of the two hooks a subclass overrides."""
        log_density_hook, density_hook = hooks
        if self._overrides(density_hook) and not self._overrides(log_density_hook):
            return quiet_log(getattr(self, density_hook)(x))
        return getattr(self, log_density_hook)(x)

    def _training_scores(self, x: np.ndarray) -> np.ndarray:
        """Return the log densities [step, state] that the E-step uses for one sequence."""
        return self._sequence_scores(x)

    def _generate_sample_from_state(self, state: int, random_state: Any) -> Any:
        """Return one observation. With no emissions it is empty, so that only states are sampled."""
        return np.empty(0)

    # One iteration of training

    def _initialize_sufficient_statistics(self) -> Statistics:
        """Return the statistics of a pass, before any sequence is added. "nobs" counts the sequences."""
        states = self.n_components
        return {"nobs": 0, "start": np.zeros(states), "trans": np.zeros((states, states))}

    def _accumulate_sufficient_statistics(
        self, stats: Statistics, X: np.ndarray, lattice: Any, posteriors: np.ndarray, fwdlattice: Any, bwdlattice: Any
    ) -> None:
        """Add one sequence to the statistics."""
        transitions = lattices.kernel_transitions(lattice, fwdlattice, bwdlattice)
        if transitions is None:
            _, matrix = self._training_chain_arrays()
            is_scaled = self.implementation == "scaling"
            transitions = lattices.expected_transitions(matrix, lattice, fwdlattice, bwdlattice, is_scaled)
        stats["nobs"] += 1
        stats["start"] += posteriors[0]
        stats["trans"] += transitions

    def _estep_begin(self) -> None:
        """Prepare for a pass over the sequences."""

    def _do_estep(self, X: Any, lengths: Any) -> tuple[Statistics, float]:
        """Return the statistics of all sequences, and their total log-likelihood."""
        x, lengths = self._checked_observations(X, lengths)
        stats = self._initialize_sufficient_statistics()
        self._estep_begin()
        start, transitions = self._training_chain_arrays()
        forward_backward = lattices.ForwardBackward(Parameters.of(start, transitions, Precomputed(self.n_components)))
        log_likelihood = 0.0
        for first_row, sequence in lattices.each_sequence(x, lengths):
            scores = lattices.checked_scores(self._training_scores(sequence), self.n_components, first_row)
            result = lattices.Lattices(forward_backward, scores, first_row, self.implementation == "scaling")
            forward = lattices.LazyLattice(result, lattices.FORWARD)
            backward = lattices.LazyLattice(result, lattices.BACKWARD)
            self._accumulate_sufficient_statistics(
                stats, sequence, result.densities, result.posteriors, forward, backward
            )
            log_likelihood += result.log_likelihood
        return stats, log_likelihood

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        """Return the objective that training raises, given a pass's log-likelihood."""
        return curr_logprob

    def _do_mstep(self, stats: Statistics) -> None:
        """Update the parameters from the statistics."""
        self._update_chain(stats["start"], stats["trans"])

    def _update_chain(self, start_counts: np.ndarray, transition_counts: np.ndarray) -> None:
        raise NotImplementedError
