"""The methods that hmmlearn lets a subclass override, with their defaults for the chain of states."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from manystream.hmm import checks, lattices, notices
from manystream.hmm.emissions import Given
from manystream.hmm.inference import Parameters
from manystream.hmm.monitor import ConvergenceMonitor
from manystream.hmm.options import MAX_STATES
from manystream.hmm.starting import Start

Statistics = dict[str, Any]

# While a subclass leaves a group of methods alone, the kernels do their work for all sequences at once.
SCORING = ("_compute_log_likelihood", "_compute_likelihood")
EXPECTED_SCORING = ("_compute_subnorm_log_likelihood", "_compute_subnorm_likelihood")  # in variational training
SUMMING = (*SCORING, *EXPECTED_SCORING, "_accumulate_sufficient_statistics")
TRAINING = (*SUMMING, "_initialize_sufficient_statistics", "_do_estep", "_do_mstep")


def _is_ours(function: Any) -> bool:
    """Tell by its globals, since `functools.wraps` copies a function's module name."""
    return getattr(function, "__globals__", {}).get("__package__") == __package__


def log_of(densities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(densities)


def exp_of(scores: np.ndarray) -> np.ndarray:
    with np.errstate(under="ignore"):
        return np.exp(scores)


class Hooks(BaseEstimator):
    """`_LEARNT` names the attribute for each letter of `params`.

    In a variational model those attributes are derived, and `_DISTRIBUTIONS` gives each prior's and posterior's letter.
    """

    _LEARNT: ClassVar[dict[str, str]]
    _DISTRIBUTIONS: ClassVar[dict[str, str]] = {}
    _EVENNESS: ClassVar[float | None] = None  # of the first transitions; see `Start.transitions`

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
    # These have defaults, for a subclass's constructor knows only hmmlearn's arguments.
    topology: str = "ergodic"
    n_init: int = 1
    device: str = "auto"
    threads: int | None = None
    _is_restart = False

    def _overrides(self, *names: str) -> bool:
        return any(hasattr(self, name) and not _is_ours(getattr(self, name)) for name in names)

    def _observations(self, data: Any, lengths: Any) -> tuple[np.ndarray, np.ndarray]:
        return checks.observations(data, lengths)

    def _init(self, X: Any, lengths: Any = None) -> None:
        """Set the parameters that training starts from."""
        self._begin(X, lengths)

    def _begin(self, data: Any, lengths: Any) -> Start:
        """Initialise the chain, and return what the emissions are initialised from."""
        x, lengths = self._observations(data, lengths)
        self._check_and_set_n_features(x)
        random = checks.random_source(self.random_state)
        start = Start(x, lengths, self.n_components, self.topology != "ergodic", random, self._is_restart)
        self._initialise_chain(start)
        free = self._get_n_fit_scalars_per_param() or {}
        fitted = sum(count for letter, count in free.items() if letter in self.params)
        if x.size < fitted:
            notices.too_little_data(fitted, x.size)
        return start

    def _initialise_chain(self, start: Start) -> None:
        raise NotImplementedError

    def _needs_init(self, code: str, name: str) -> bool:
        """Return whether to initialise an attribute, whose letter in `init_params` is `code`."""
        is_set, is_asked_for = hasattr(self, name), code in self.init_params
        if is_set and is_asked_for:
            notices.overwritten(name.lstrip("_"), code)
        return is_asked_for or not is_set

    def _letters(self) -> dict[str, str]:
        """Return the letter of each attribute that training needs."""
        return self._DISTRIBUTIONS or {name: letter for letter, name in self._LEARNT.items()}

    def _wants(self, name: str) -> bool:
        return self._needs_init(self._letters()[name], name)

    def _check_and_set_n_features(self, X: np.ndarray) -> None:
        self.n_features = X.shape[1]

    def _get_n_fit_scalars_per_param(self) -> dict[str, int] | None:
        """Return the number of free parameters for each letter of `params`, if it is known."""
        return None

    def _check(self) -> None:
        """Raise an error if the parameters cannot be used."""
        self._check_chain()

    def _check_chain(self) -> None:
        self.startprob_, self.transmat_ = self._chain()
        self._check_sum_1("startprob_")
        self._check_sum_1("transmat_")

    def _check_sum_1(self, name: str) -> None:
        checks.require_sums_of_1(name, checks.floats(name, getattr(self, name)))

    def _require_set(self, *names: str) -> None:
        if missing := [name for name in names if not hasattr(self, name)]:
            raise NotFittedError(f"the model has no {missing[0].lstrip('_')}; call fit, or set it")

    def _chain(self, names: tuple[str, str] = ("startprob_", "transmat_")) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and transitions, checked for the kernel whatever a subclass's `_check` lets through."""
        self._require_set(*names)
        states, (start, transitions) = self.n_components, names
        checks.require_whole("n_components", states, 1, MAX_STATES)
        return (
            checks.nonnegative(start, getattr(self, start), (states,)),
            checks.nonnegative(transitions, getattr(self, transitions), (states, states)),
        )

    def _training_chain(self) -> tuple[np.ndarray, np.ndarray]:
        return self._chain()

    def _compute_log_likelihood(self, X: np.ndarray) -> np.ndarray:
        """Return the log density of each row of one sequence, in each state."""
        if not self._overrides("_compute_likelihood"):
            raise NotImplementedError(f"{type(self).__name__} must define one of {' and '.join(SCORING)}")
        return log_of(self._compute_likelihood(X))

    def _compute_likelihood(self, X: np.ndarray) -> np.ndarray:
        """Return the density of each row of one sequence, in each state."""
        return exp_of(self._compute_log_likelihood(X))

    def _sequence_scores(self, x: np.ndarray, methods: tuple[str, str] = SCORING) -> np.ndarray:
        """Return log densities from whichever of the two methods a subclass overrides."""
        logarithmic, plain = methods
        if self._overrides(plain) and not self._overrides(logarithmic):
            return log_of(getattr(self, plain)(x))
        return getattr(self, logarithmic)(x)

    def _training_scores(self, x: np.ndarray) -> np.ndarray:
        return self._sequence_scores(x)

    def _generate_sample_from_state(self, state: int, random_state: Any) -> Any:
        """Return one observation. With no emissions it is empty, so that only states are sampled."""
        return np.empty(0)

    def _initialize_sufficient_statistics(self) -> Statistics:
        """Return the sums of a pass, before any sequence is added. "nobs" counts the sequences."""
        states = self.n_components
        return {"nobs": 0, "start": np.zeros(states), "trans": np.zeros((states, states))}

    def _accumulate_sufficient_statistics(
        self, stats: Statistics, X: np.ndarray, lattice: Any, posteriors: np.ndarray, fwdlattice: Any, bwdlattice: Any
    ) -> None:
        """Add one sequence to the sums."""
        transitions = lattices.kernel_transitions(lattice, fwdlattice, bwdlattice)
        if transitions is None:
            matrix, is_scaled = self._training_chain()[1], self.implementation == "scaling"
            transitions = lattices.expected_transitions(matrix, lattice, fwdlattice, bwdlattice, is_scaled)
        stats["nobs"] += 1
        stats["start"] += posteriors[0]
        stats["trans"] += transitions

    def _estep_begin(self) -> None:
        """Prepare for a pass over the sequences."""

    def _do_estep(self, X: Any, lengths: Any) -> tuple[Statistics, float]:
        """Return the sums over all sequences, and their log-likelihood."""
        x, lengths = self._observations(X, lengths)
        stats, total = self._initialize_sufficient_statistics(), 0.0
        self._estep_begin()
        chain = lattices.Chain(Parameters.of(*self._training_chain(), Given(self.n_components)))
        for first_row, sequence in lattices.each_sequence(x, lengths):
            scores = lattices.checked_scores(self._training_scores(sequence), self.n_components, first_row)
            found = lattices.Lattices(chain, scores, first_row, self.implementation == "scaling")
            forward, backward = lattices.Deferred(found, 0), lattices.Deferred(found, 1)
            self._accumulate_sufficient_statistics(
                stats, sequence, found.densities, found.posteriors, forward, backward
            )
            total += found.total
        return stats, total

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        """Return the objective that training raises, given a pass's log-likelihood."""
        return curr_logprob

    def _do_mstep(self, stats: Statistics) -> None:
        """Update the parameters from the sums."""
        self._update_chain(stats["start"], stats["trans"])

    def _update_chain(self, starts: np.ndarray, transitions: np.ndarray) -> None:
        raise NotImplementedError
