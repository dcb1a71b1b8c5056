"""The public methods that all the models share: training, scoring, decoding and sampling."""

import warnings
from bisect import bisect_right
from collections import deque
from collections.abc import Container
from typing import Any, NamedTuple, Self

import numpy as np

from manystream.hmm import checks, lattices, notices
from manystream.hmm.emissions import Precomputed
from manystream.hmm.hooks import Hooks
from manystream.hmm.inference import Parameters, Sequences
from manystream.hmm.initialisation import TOPOLOGIES
from manystream.hmm.monitor import ConvergenceMonitor
from manystream.hmm.options import MAX_STATES
from manystream.kernels.devices import devices_for_job
from manystream.runtime.devices import pick_threads
from manystream.runtime.errors import OptionError, require_choice
from manystream.runtime.files import FilePath

ALGORITHMS = ("viterbi", "map")
_WORK_WORTH_A_GPU = 3e10  # multiplications for each CPU thread
_RELATIVE_ROUNDING = 1e-8  # an objective that falls by a smaller share of itself is taken not to have fallen


class InferenceInputs(NamedTuple):
    """What scoring and decoding need."""

    sequences: Sequences
    parameters: Parameters
    constants: np.ndarray  # the part of each sequence's log-likelihood that the kernels leave out


class CumulativeChain(NamedTuple):
    """The chain's cumulative probabilities, which turn a uniform random number into a state."""

    start: list[float]
    transitions: list[list[float]]


class _Attempt(NamedTuple):
    """The result of training from one initialisation."""

    quality: float
    attributes: dict[str, Any]
    history: deque[float]
    iterations: int
    occupancy: np.ndarray | None


def _with_arrays_copied(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in attributes.items()}


class AbstractHMM(Hooks):
    """A model whose public methods all go through the hooks that a subclass may override.

    In each method, `X` [step, feature] has the rows of all sequences, one sequence after another, and `lengths` says
    how many rows each has. With no `lengths`, `X` is one sequence, or a list of sequences.
    """

    def _store_arguments(self, arguments: dict[str, Any]) -> None:
        """Set an attribute for each argument in a constructor's `locals()`, as scikit-learn requires."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)
        self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)

    def __setattr__(self, name: str, value: Any) -> None:
        """Set the attribute, and also the monitor's copy of it, so that the value that was set last takes effect."""
        super().__setattr__(name, value)
        if name in ("tol", "n_iter", "verbose") and hasattr(self, "monitor_"):
            setattr(self.monitor_, name, value)

    def __sklearn_is_fitted__(self) -> bool:
        return all(hasattr(self, name) for name in self._letter_by_attribute())

    def _check_settings(self) -> None:
        """Raise an error if an argument of the constructor cannot be used."""
        checks.require_whole("n_components", self.n_components, 1, MAX_STATES)
        checks.require_whole("n_init", self.n_init, 1, 10**6)
        checks.require_whole("n_iter", self.n_iter, 0, 2**63)
        checks.require_number("tol", self.tol, -np.inf, np.inf)
        require_choice("topology", self.topology, TOPOLOGIES)
        require_choice("algorithm", self.algorithm, ALGORITHMS)
        checks.random_source(self.random_state)
        for name in ("params", "init_params"):
            if not isinstance(getattr(self, name), Container):
                raise OptionError(f"{name} cannot be {getattr(self, name)!r}; give letters, such as 'st'")

    def _prior_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape to which each prior among the arguments must broadcast."""
        return {}

    def _sequences_on_devices(self, x: np.ndarray, lengths: np.ndarray, passes: int = 1) -> Sequences:
        """Return the sequences, with devices that suit so many passes over them."""
        threads = pick_threads(self.threads)
        multiplications = passes * len(x) * self.n_components * (self.n_components + x.shape[1])
        is_small = multiplications < _WORK_WORTH_A_GPU * threads
        return Sequences(devices_for_job(self.device, threads, is_small), x, lengths, self.n_components)

    def _inference_inputs(self, data: Any, lengths: Any) -> InferenceInputs:
        """Check the model and the data, and score the emissions with a subclass's hooks."""
        self._check()
        start, transitions = self._chain_arrays()
        parameters = Parameters.of(start, transitions, Precomputed(self.n_components))
        x, lengths = self._checked_observations(data, lengths)
        scores_by_sequence = [
            lattices.checked_scores(self._sequence_scores(sequence), self.n_components, first_row)
            for first_row, sequence in lattices.each_sequence(x, lengths)
        ]
        # An autoregressive model may give no scores for the first rows of a sequence.
        lengths = np.array([len(scores) for scores in scores_by_sequence])
        sequences = self._sequences_on_devices(np.concatenate(scores_by_sequence), lengths)
        return InferenceInputs(sequences, parameters, np.zeros(len(lengths)))

    # Training. The "occupancy" is each state's expected number of steps, or None if the hooks hide it.

    def fit(self, X: Any, lengths: Any = None) -> Self:
        """Train the model, and return it. If training raises an error, the model's attributes are put back."""
        self._check_settings()
        x, lengths = self._checked_observations(X, lengths)
        original_attributes = vars(self).copy()
        try:
            occupancy = self._fit_best(x, lengths) if self._has_restarts() else self._fit_once(x, lengths)
        except Exception:
            self._restore_attributes(original_attributes)
            raise
        if occupancy is not None:
            self._warn_after_training(occupancy)
        return self

    def _restore_attributes(self, attributes: dict[str, Any]) -> None:
        self.__dict__ = attributes.copy()

    def _has_restarts(self) -> bool:
        """Return whether `n_init` asks for restarts, and they could begin from different parameters."""
        if self.n_init <= 1:
            return False
        is_any_initialised = any(letter in self.init_params for letter in self._letter_by_attribute().values())
        return is_any_initialised or not self.__sklearn_is_fitted__() or self._overrides("_init")

    def _fit_best(self, x: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
        """Train `n_init` times, keep the best result, and return its occupancy."""
        original_attributes = vars(self).copy()
        random = checks.random_source(self.random_state)
        best: _Attempt | None = None
        for attempt in range(self.n_init):
            self._restore_attributes(_with_arrays_copied(original_attributes))  # a subclass may update them in place
            self.random_state = random
            self._is_restart = attempt > 0
            with notices.muted(self._is_restart):
                occupancy = self._fit_once(x, lengths)
            quality = self._quality_of_fit(x, lengths)
            if best is None or quality > best.quality:
                best = _Attempt(quality, vars(self).copy(), self.monitor_.history.copy(), self.monitor_.iter, occupancy)
        assert best is not None
        self._restore_attributes(best.attributes)
        self.random_state = original_attributes["random_state"]
        self._is_restart = False
        self.monitor_.history = best.history
        self.monitor_.iter = best.iterations
        return best.occupancy

    def _quality_of_fit(self, x: np.ndarray, lengths: np.ndarray) -> float:
        """Return the figure by which restarts are compared. Higher is better."""
        return self.score(x, lengths)

    def _fit_once(self, x: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
        """Initialise and train the model, and return the occupancy."""
        self._init(x, lengths)
        self._check()
        if not self._overrides("_do_mstep"):  # a subclass may give the priors other meanings
            for name, shape in self._prior_shapes().items():
                checks.broadcast(name, getattr(self, name), shape)
        self.monitor_._reset()
        return self._iterate_em(x, lengths)

    def _iterate_em(self, x: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
        """Alternate E-steps and M-steps until the monitor says to stop, and return the occupancy."""
        previous_objective = -np.inf
        for _ in range(self.n_iter):
            stats, log_likelihood = self._do_estep(x, lengths)
            objective = self._compute_lower_bound(log_likelihood)
            self._do_mstep(stats)
            if objective < previous_objective - _RELATIVE_ROUNDING * (1 + abs(previous_objective)):
                notices.log_not_converging(previous_objective, objective)
            previous_objective = objective
            self.monitor_.report(objective)
            if self.monitor_.converged:
                break
        return None

    def _warn_after_training(self, occupancy: np.ndarray) -> None:
        """Warn about signs that the trained model is degenerate."""

    # Scoring and decoding

    def score(self, X: Any, lengths: Any = None) -> float:
        """Return the total log-likelihood, which is −∞ if an observation is impossible."""
        return float(self.score_sequences(X, lengths).sum())

    def score_sequences(self, X: Any, lengths: Any = None) -> np.ndarray:
        """Return each sequence's log-likelihood. One pass computes them all."""
        sequences, parameters, constants = self._inference_inputs(X, lengths)
        return sequences.posteriors(parameters, None) + constants

    def score_samples(self, X: Any, lengths: Any = None) -> tuple[float, np.ndarray]:
        """Return the total log-likelihood, and the posteriors [step, state]."""
        sequences, parameters, constants = self._inference_inputs(X, lengths)
        posteriors = np.empty((sequences.starts[-1], self.n_components))
        log_likelihoods = sequences.posteriors(parameters, posteriors)
        sequences.require_possible(parameters, log_likelihoods)
        return float((log_likelihoods + constants).sum()), posteriors

    def predict_proba(self, X: Any, lengths: Any = None) -> np.ndarray:
        """Return the posteriors [step, state]."""
        return self.score_samples(X, lengths)[1]

    def decode(self, X: Any, lengths: Any = None, algorithm: str | None = None) -> tuple[float, np.ndarray]:
        """Return the best path's log probability, and its state at each step.

        With the algorithm "map", return the sum of each step's highest posterior, and the states that have them.
        """
        algorithm = algorithm or self.algorithm
        require_choice("algorithm", algorithm, ALGORITHMS)
        if algorithm == "map":
            posteriors = self.predict_proba(X, lengths)
            return float(posteriors.max(axis=1).sum()), posteriors.argmax(axis=1)
        sequences, parameters, constants = self._inference_inputs(X, lengths)
        log_probabilities, path = sequences.best_paths(parameters)
        try:
            sequences.require_possible(parameters, log_probabilities)
        except checks.RowError as error:  # programs compare the scores of several models, so −∞ is an answer
            warnings.warn(str(error), stacklevel=2)
        return float((log_probabilities + constants).sum()), path

    def _path(self, x: np.ndarray, lengths: np.ndarray, algorithm: str) -> np.ndarray:
        """Return the states as `predict` does, but raise an error if an observation is impossible."""
        with warnings.catch_warnings(action="ignore"):
            log_probability, path = self.decode(x, lengths, algorithm)
        if log_probability == -np.inf:
            self.score_samples(x, lengths)  # raises the error that names the row
        return path

    def predict(self, X: Any, lengths: Any = None) -> np.ndarray:
        """Return the state at each step, found by the model's `algorithm`."""
        return self.decode(X, lengths)[1]

    # Sampling

    def sample(
        self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one random sequence [step, feature] and its states. The first state is `currstate`, if given."""
        self._check()
        start, transitions = self._chain_arrays()
        checks.require_whole("n_samples", n_samples, 1, 2**40)
        if currstate is not None:
            checks.require_whole("currstate", currstate, 0, self.n_components - 1)
        random = checks.random_source(self.random_state if random_state is None else random_state)
        running_sums = np.vstack([start, transitions]).cumsum(axis=1)
        row_totals = running_sums[:, -1:]
        if not row_totals.all():
            raise OptionError("a row of transmat_, or startprob_, is all zeros, so it cannot be sampled; normalise it")
        cumulative = (running_sums / row_totals).tolist()
        return self._sample_sequence(CumulativeChain(cumulative[0], cumulative[1:]), n_samples, currstate, random)

    def _sample_sequence(
        self, chain: CumulativeChain, steps: int, first_state: int | None, random: np.random.RandomState
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw a state and then its observation, step by step, which uses the random numbers in hmmlearn's order."""
        state = bisect_right(chain.start, random.rand()) if first_state is None else int(first_state)
        states = []
        rows = []
        for step in range(steps):
            if step > 0:
                state = bisect_right(chain.transitions[state], random.rand())
            states.append(state)
            rows.append(self._generate_sample_from_state(state, random_state=random))
        x = np.array(rows)
        if x.ndim == 1:
            x = x[:, None]
        return x, np.array(states)

    # Other properties of the model

    def get_stationary_distribution(self) -> np.ndarray:
        """Return a distribution π over the states such that π A = π, where A is the transition matrix."""
        self._require_set("transmat_")
        states = checks.width("transmat_", self.transmat_)
        transitions = checks.distributions("transmat_", self.transmat_, (states, states))
        # (Aᵀ − I) π = 0, and Σ π = 1
        equations = np.vstack([transitions.T - np.eye(states), np.ones(states)])
        right_side = np.append(np.zeros(states), 1)
        solution = np.linalg.lstsq(equations, right_side)[0]
        return np.maximum(solution, 0)

    def _free_parameter_count(self) -> int:
        """Return the number of free parameters, by which AIC and BIC penalise the model."""
        count_by_letter = self._get_n_fit_scalars_per_param()
        if count_by_letter is None:
            raise NotImplementedError(f"{type(self).__name__} must define _get_n_fit_scalars_per_param")
        return int(sum(count_by_letter.values()))

    def aic(self, X: Any, lengths: Any = None) -> float:
        """Return the Akaike information criterion. Lower is better."""
        return -2 * self.score(X, lengths) + 2 * self._free_parameter_count()

    def bic(self, X: Any, lengths: Any = None) -> float:
        """Return the Bayesian information criterion. Lower is better."""
        x, lengths = self._checked_observations(X, lengths)
        return -2 * self.score(x, lengths) + float(np.log(len(x))) * self._free_parameter_count()

    def save(self, path: FilePath) -> None:
        """Write a model file that `hmm.load` reads. Only models with built-in emissions can be saved."""
        name = type(self).__name__
        raise OptionError(f"{name} has emissions of its own, and a model file holds no code; save it with pickle")
