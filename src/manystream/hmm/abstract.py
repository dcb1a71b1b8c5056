"""The public methods that all the models share: training, scoring, decoding and sampling."""

import warnings
from bisect import bisect_right
from collections import deque
from collections.abc import Container
from typing import Any, NamedTuple, Self

import numpy as np

from manystream.hmm import checks, lattices, notices
from manystream.hmm.emissions import Given
from manystream.hmm.hooks import Hooks
from manystream.hmm.inference import Parameters, Sequences
from manystream.hmm.monitor import ConvergenceMonitor
from manystream.hmm.options import MAX_STATES
from manystream.hmm.starting import TOPOLOGIES
from manystream.kernels.devices import devices_for_job
from manystream.runtime.devices import pick_threads
from manystream.runtime.errors import OptionError, require_choice
from manystream.runtime.files import FilePath

ALGORITHMS = ("viterbi", "map")
_WORK_WORTH_A_GPU = 3e10  # multiplications for each thread
_ROUNDING = 1e-8  # as a share of the objective


class _Outcome(NamedTuple):
    """What training from one start led to."""

    merit: float
    attributes: dict[str, Any]
    history: deque[float]
    iterations: int
    visits: np.ndarray | None


class AbstractHMM(Hooks):
    """Everything here goes through the methods that a subclass may override."""

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)
        self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)

    def __setattr__(self, name: str, value: Any) -> None:
        """The monitor has copies of three settings. Whichever was set last counts."""
        super().__setattr__(name, value)
        if name in ("tol", "n_iter", "verbose") and hasattr(self, "monitor_"):
            setattr(self.monitor_, name, value)

    def __sklearn_is_fitted__(self) -> bool:
        return all(hasattr(self, name) for name in self._letters())

    def _check_settings(self) -> None:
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

    def _sequences(self, x: np.ndarray, lengths: np.ndarray, passes: int = 1) -> Sequences:
        threads = pick_threads(self.threads)
        work = passes * len(x) * self.n_components * (self.n_components + x.shape[1])
        devices = devices_for_job(self.device, threads, work < _WORK_WORTH_A_GPU * threads)
        return Sequences(devices, x, lengths, self.n_components)

    def _parameters(self) -> Parameters:
        """Return the parameters as the kernels take them, for scoring and decoding."""
        return Parameters.of(*self._chain(), Given(self.n_components))

    def _ready(self, data: Any, lengths: Any) -> tuple[Sequences, Parameters, np.ndarray]:
        """Return what the kernels need, and the part of each sequence's log-likelihood that they leave out."""
        self._check()
        parameters = AbstractHMM._parameters(self)  # not those of built-in emissions
        x, lengths = self._observations(data, lengths)
        scores = [
            lattices.checked_scores(self._sequence_scores(sequence), self.n_components, first_row)
            for first_row, sequence in lattices.each_sequence(x, lengths)
        ]
        lengths = np.array([len(rows) for rows in scores])  # an autoregressive model may skip its first rows
        return self._sequences(np.concatenate(scores), lengths), parameters, np.zeros(len(lengths))

    def fit(self, X: Any, lengths: Any = None) -> Self:
        """`X` has the rows of all sequences, one after another, and `lengths` says how many each has."""
        self._check_settings()
        x, lengths = self._observations(X, lengths)
        before = vars(self).copy()
        try:
            visits = self._fit_best(x, lengths) if self._has_restarts() else self._fit_once(x, lengths)
        except Exception:
            self._restore(before)
            raise
        if visits is not None:
            self._warn(visits)
        return self

    def _restore(self, attributes: dict[str, Any]) -> None:
        self.__dict__ = attributes.copy()

    def _has_restarts(self) -> bool:
        is_drawn = any(letter in self.init_params for letter in self._letters().values())
        return self.n_init > 1 and (is_drawn or not self.__sklearn_is_fitted__() or self._overrides("_init"))

    def _fit_best(self, x: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
        """Train from `n_init` starts, and keep the best."""
        before, random = vars(self).copy(), checks.random_source(self.random_state)
        best: _Outcome | None = None
        for attempt in range(self.n_init):
            # A subclass may update arrays in place.
            self._restore({name: own.copy() if isinstance(own, np.ndarray) else own for name, own in before.items()})
            self.random_state, self._is_restart = random, attempt > 0
            with notices.muted(self._is_restart):
                visits = self._fit_once(x, lengths)
            merit = self._merit(x, lengths)
            if best is None or merit > best.merit:
                best = _Outcome(merit, vars(self).copy(), self.monitor_.history.copy(), self.monitor_.iter, visits)
        assert best
        self._restore(best.attributes | {"random_state": before["random_state"], "_is_restart": False})
        self.monitor_.history, self.monitor_.iter = best.history, best.iterations
        return best.visits

    def _merit(self, x: np.ndarray, lengths: np.ndarray) -> float:
        """Return the figure by which starts are compared."""
        return self.score(x, lengths)

    def _fit_once(self, x: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
        self._init(x, lengths)
        self._check()
        if not self._overrides("_do_mstep"):  # a subclass may give the priors other meanings
            for name, shape in self._prior_shapes().items():
                checks.broadcast(name, getattr(self, name), shape)
        self.monitor_._reset()
        return self._climb(x, lengths)

    def _climb(self, x: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
        """Iterate until the monitor says to stop. Return each state's expected steps, if they are known."""
        earlier = -np.inf
        for _ in range(self.n_iter):
            stats, total = self._do_estep(x, lengths)
            objective = self._compute_lower_bound(total)
            self._do_mstep(stats)
            if objective < earlier - _ROUNDING * (1 + abs(earlier)):
                notices.not_converging(earlier, objective)
            earlier = objective
            self.monitor_.report(objective)
            if self.monitor_.converged:
                break
        return None

    def _warn(self, visits: np.ndarray) -> None:
        """Warn of what went wrong in training."""

    def score(self, X: Any, lengths: Any = None) -> float:
        """The log-likelihood, which is −∞ if an observation is impossible."""
        return float(self.score_sequences(X, lengths).sum())

    def score_sequences(self, X: Any, lengths: Any = None) -> np.ndarray:
        """Each sequence's log-likelihood, in one pass."""
        sequences, parameters, constants = self._ready(X, lengths)
        return sequences.posteriors(parameters, None) + constants

    def score_samples(self, X: Any, lengths: Any = None) -> tuple[float, np.ndarray]:
        """The log-likelihood, and each state's posterior at each step."""
        sequences, parameters, constants = self._ready(X, lengths)
        posteriors = np.empty((sequences.starts[-1], self.n_components))
        totals = sequences.posteriors(parameters, posteriors)
        sequences.require_possible(parameters, totals)
        return float((totals + constants).sum()), posteriors

    def predict_proba(self, X: Any, lengths: Any = None) -> np.ndarray:
        return self.score_samples(X, lengths)[1]

    def decode(self, X: Any, lengths: Any = None, algorithm: str | None = None) -> tuple[float, np.ndarray]:
        """The best path's log probability and states; with "map", the sum of the best posteriors and their states."""
        require_choice("algorithm", algorithm or self.algorithm, ALGORITHMS)
        if (algorithm or self.algorithm) == "map":
            posteriors = self.predict_proba(X, lengths)
            return float(posteriors.max(axis=1).sum()), posteriors.argmax(axis=1)
        sequences, parameters, constants = self._ready(X, lengths)
        totals, path = sequences.best_paths(parameters)
        try:
            sequences.require_possible(parameters, totals)
        except checks.RowError as error:  # programs compare the scores of several models, so −∞ is an answer
            warnings.warn(str(error), stacklevel=2)
        return float((totals + constants).sum()), path

    def _path(self, x: np.ndarray, lengths: np.ndarray, algorithm: str) -> np.ndarray:
        """As `predict`, but an impossible observation is an error."""
        with warnings.catch_warnings(action="ignore"):
            total, path = self.decode(x, lengths, algorithm)
        if total == -np.inf:
            self.score_samples(x, lengths)
        return path

    def predict(self, X: Any, lengths: Any = None) -> np.ndarray:
        return self.decode(X, lengths)[1]

    def sample(
        self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Observations and their states. The first state is `currstate`, if given."""
        self._check()
        start, transitions = self._chain()
        checks.require_whole("n_samples", n_samples, 1, 2**40)
        if currstate is not None:
            checks.require_whole("currstate", currstate, 0, self.n_components - 1)
        random = checks.random_source(self.random_state if random_state is None else random_state)
        sums = np.vstack([transitions, start]).cumsum(axis=1)
        if not sums[:, -1].all():
            raise OptionError("a row of transmat_, or startprob_, is all zeros, so it cannot be sampled; normalise it")
        return self._sampled((sums / sums[:, -1:]).tolist(), n_samples, currstate, random)

    def _sampled(
        self, bounds: list[list[float]], steps: int, first: int | None, random: np.random.RandomState
    ) -> tuple[np.ndarray, np.ndarray]:
        """`bounds` are the running sums of each state's transitions, and last those of the start."""
        states, rows = [bisect_right(bounds[-1], random.rand()) if first is None else int(first)], []
        for step in range(steps):
            if step:
                states.append(bisect_right(bounds[states[-1]], random.rand()))
            rows.append(self._generate_sample_from_state(states[-1], random_state=random))
        x = np.array(rows)
        return x[:, None] if x.ndim == 1 else x, np.array(states)

    def get_stationary_distribution(self) -> np.ndarray:
        """A solution of π A = π and Σ π = 1."""
        self._require_set("transmat_")
        states = checks.width("transmat_", self.transmat_)
        transitions = checks.distributions("transmat_", self.transmat_, (states, states))
        equations = np.vstack([transitions.T - np.eye(states), np.ones(states)])
        return np.maximum(np.linalg.lstsq(equations, np.eye(states + 1)[-1])[0], 0)

    def _free_parameters(self) -> int:
        free = self._get_n_fit_scalars_per_param()
        if free is None:
            raise NotImplementedError(f"{type(self).__name__} must define _get_n_fit_scalars_per_param")
        return int(sum(free.values()))

    def aic(self, X: Any, lengths: Any = None) -> float:
        return -2 * self.score(X, lengths) + 2 * self._free_parameters()

    def bic(self, X: Any, lengths: Any = None) -> float:
        x, lengths = self._observations(X, lengths)
        return -2 * self.score(x, lengths) + float(np.log(len(x))) * self._free_parameters()

    def save(self, path: FilePath) -> None:
        name = type(self).__name__
        raise OptionError(f"{name} has emissions of its own, and a model file holds no code; save it with pickle")
