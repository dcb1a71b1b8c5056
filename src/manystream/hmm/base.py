"""What all the models share: Baum-Welch, decoding and sampling, with hmmlearn's methods and attributes."""

import copy
import operator
import warnings
from bisect import bisect_right
from itertools import accumulate
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from manystream.hmm import checks, storage
from manystream.hmm.emissions import Emission
from manystream.hmm.inference import Counts, Parameters, Sequences
from manystream.hmm.monitor import ConvergenceMonitor
from manystream.hmm.options import MAX_STATES
from manystream.hmm.starting import TOPOLOGIES, Start
from manystream.kernels.device import Device
from manystream.runtime.devices import pick_threads
from manystream.runtime.errors import DataError, require_choice, require_range
from manystream.runtime.files import FilePath

NO_DATA = 1e-25  # expected steps; less is within the kernel's error
_WORK_WORTH_A_GPU = 3e10  # multiplications for each thread
_IMPOSSIBLE = "this observation is impossible: no state that can be reached here emits it"


def estimated(old: np.ndarray, counts: np.ndarray, prior: Any) -> np.ndarray:
    """The mode of a Dirichlet posterior. Zeros stay, and so does a row that got no data."""
    weights = np.where(old == 0, 0, np.maximum(np.asarray(prior) - 1 + counts, 0))
    totals = weights.sum(axis=-1, keepdims=True)
    return np.where(totals > NO_DATA, weights / np.maximum(totals, NO_DATA), old)


def draws(rows: np.ndarray, states: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """A column for each of `states`, with the chances in its row."""
    out = np.empty(len(states), int)
    for state in np.unique(states):
        own = states == state
        out[own] = random.choice(rows.shape[1], own.sum(), p=rows[state] / rows[state].sum())
    return out


class BaseHMM(BaseEstimator):
    """Subclasses supply the emissions. `_LEARNT` names the attribute for each letter of `params`."""

    _LEARNT: ClassVar[dict[str, str]]
    _EVENNESS: ClassVar[float] = 20.0  # of the first transitions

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
    topology: str
    n_init: int
    device: str
    threads: int | None
    startprob_: np.ndarray
    transmat_: np.ndarray

    def _keep(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update({name: arguments[name] for name in self._get_param_names()})
        self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)

    def _prepared(self, x: np.ndarray) -> np.ndarray:
        """Checked for this kind of emission."""
        return x

    def _study(self, x: np.ndarray) -> None:
        """Note what training needs to know of the data as a whole."""
        self.n_features = x.shape[1]

    def _initialise(self, start: Start, wanted: set[str]) -> None:
        raise NotImplementedError

    def _emission(self) -> Emission:
        """Checks the attributes, and sets `n_features` by them."""
        raise NotImplementedError

    def _maximise(self, emitted: Any) -> None:
        raise NotImplementedError

    def _draw(self, states: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        raise NotImplementedError

    def _free_emission_parameters(self) -> int:
        raise NotImplementedError

    def _constant(self, x: np.ndarray) -> float:
        """The part of the log-likelihood that no parameter changes."""
        return 0.0

    def _check_width(self, x: np.ndarray) -> None:
        if x.shape[1] != self.n_features:
            raise DataError(f"X has {x.shape[1]} features but the model has {self.n_features}; give the same columns")

    def __sklearn_is_fitted__(self) -> bool:
        return all(hasattr(self, name) for name in self._LEARNT.values())

    def _parameters(self) -> Parameters:
        if missing := [name for name in self._LEARNT.values() if not hasattr(self, name)]:
            raise NotFittedError(f"the model has no {missing[0].lstrip('_')}; call fit, or set it")
        states = self.n_components
        self.startprob_ = checks.distributions("startprob_", self.startprob_, (states,))
        self.transmat_ = checks.distributions("transmat_", self.transmat_, (states, states))
        return Parameters.of(self.startprob_, self.transmat_, self._emission())

    def _devices(self, x: np.ndarray, passes: int) -> list[Device]:
        threads = pick_threads(self.threads)
        work = passes * len(x) * self.n_components * (self.n_components + x.shape[1])
        return Device.for_job(self.device, threads, work < _WORK_WORTH_A_GPU * threads)

    def _ready(self, data: Any, lengths: Any) -> tuple[Sequences, Parameters, float]:
        parameters, (x, lengths) = self._parameters(), checks.observations(data, lengths)
        x = self._prepared(x)
        self._check_width(x)
        return Sequences(self._devices(x, 1), x, lengths, self.n_components), parameters, self._constant(x)

    def fit(self, X: Any, lengths: Any = None) -> Self:
        """`X` has the rows of all sequences, one after another, and `lengths` says how many each has."""
        require_range("n_components", operator.index(self.n_components), 1, MAX_STATES)
        require_range("n_init", self.n_init, 1, 10**6)
        require_choice("topology", self.topology, TOPOLOGIES)
        x, lengths = checks.observations(X, lengths)
        x = self._prepared(x)
        wanted = {code for code, name in self._LEARNT.items() if code in self.init_params or not hasattr(self, name)}
        if not self.monitor_.iter and (lost := "".join(c for c in sorted(wanted) if hasattr(self, self._LEARNT[c]))):
            warnings.warn(f"parameters that were set are overwritten; take {lost!r} out of init_params", stacklevel=2)
        sequences = Sequences(self._devices(x, self.n_iter * self.n_init), x, lengths, self.n_components)
        random, best, most = check_random_state(self.random_state), None, -np.inf
        for attempt in range(self.n_init if wanted else 1):
            run = copy.copy(self)  # so that a failure leaves this model as it was
            run._study(x)
            start = Start(x, lengths, self.n_components, self.topology != "ergodic", random, attempt > 0)
            run.startprob_ = start.first_states() if "s" in wanted else self.startprob_
            run.transmat_ = start.transitions(self._EVENNESS) if "t" in wanted else self.transmat_
            run._initialise(start, wanted)
            visits = run._climb(sequences, x)
            score = sequences.posteriors(run._parameters(), None).sum() if self.n_init > 1 else 0.0
            if best is None or score > most:
                best, most = (run, visits), score
        assert best
        self.__dict__.update(vars(best[0]))
        self._warn(best[1])
        return self

    def _warn(self, visits: np.ndarray) -> None:
        if len(empty := np.flatnonzero(visits < 1e-6)):
            states = ", ".join(map(str, empty))
            warnings.warn(f"no data fell to state {states}, so little is known of it; use fewer states", stacklevel=3)

    def _climb(self, sequences: Sequences, x: np.ndarray) -> np.ndarray:
        """Returns each state's expected steps."""
        if type(self.monitor_) is ConvergenceMonitor:
            self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)
        else:
            self.monitor_ = copy.copy(self.monitor_)
            self.monitor_.iter, self.monitor_.history = 0, type(self.monitor_.history)()
        parameters, constant, visits = self._parameters(), self._constant(x), np.ones(self.n_components)
        self._check_width(x)
        for _ in range(self.n_iter):
            totals, counts = sequences.counts(parameters)
            self._require_possible(sequences, parameters, totals)
            self._update(counts)
            parameters, visits = self._parameters(), counts.starts + counts.transitions.sum(axis=0)
            self.monitor_.report(float(totals.sum() + constant))
            if self.monitor_.converged:
                break
        return visits

    def _update(self, counts: Counts) -> None:
        if "s" in self.params:
            self.startprob_ = estimated(self.startprob_, counts.starts, self.startprob_prior)
        if "t" in self.params:
            self.transmat_ = estimated(self.transmat_, counts.transitions, self.transmat_prior)
        self._maximise(counts.emitted)

    @staticmethod
    def _require_possible(sequences: Sequences, parameters: Parameters, totals: np.ndarray) -> None:
        if np.isinf(totals).any():
            row = sequences.first_impossible_row(parameters, int(totals.argmin()))
            raise checks.RowError(row, f"{_IMPOSSIBLE}; drop it, or train with it or with a prior above 1")

    def score(self, X: Any, lengths: Any = None) -> float:
        """The log-likelihood, which is −∞ if an observation is impossible."""
        sequences, parameters, constant = self._ready(X, lengths)
        return float(sequences.posteriors(parameters, None).sum() + constant)

    def score_sequences(self, X: Any, lengths: Any = None) -> np.ndarray:
        """Each sequence's log-likelihood, in one pass."""
        x, lengths = checks.observations(X, lengths)
        sequences, parameters, constant = self._ready(x, lengths)
        constants = [self._constant(own) for own in np.split(x, sequences.starts[1:-1])] if constant else 0.0
        return sequences.posteriors(parameters, None) + constants

    def score_samples(self, X: Any, lengths: Any = None) -> tuple[float, np.ndarray]:
        """The log-likelihood, and each state's posterior at each step."""
        sequences, parameters, constant = self._ready(X, lengths)
        posteriors = np.empty((sequences.starts[-1], self.n_components))
        totals = sequences.posteriors(parameters, posteriors)
        self._require_possible(sequences, parameters, totals)
        return float(totals.sum() + constant), posteriors

    def predict_proba(self, X: Any, lengths: Any = None) -> np.ndarray:
        return self.score_samples(X, lengths)[1]

    def decode(self, X: Any, lengths: Any = None, algorithm: str | None = None) -> tuple[float, np.ndarray]:
        """The best path's log probability and states; with "map", the sum of the best posteriors and their states."""
        require_choice("algorithm", algorithm or self.algorithm, ("viterbi", "map"))
        if (algorithm or self.algorithm) == "map":
            posteriors = self.predict_proba(X, lengths)
            return float(posteriors.max(axis=1).sum()), posteriors.argmax(axis=1)
        sequences, parameters, constant = self._ready(X, lengths)
        totals, path = sequences.best_paths(parameters)
        try:
            self._require_possible(sequences, parameters, totals)
        except checks.RowError as error:  # programs compare the scores of several models, so −∞ is an answer
            warnings.warn(str(error), stacklevel=2)
        return float(totals.sum() + constant), path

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
        self._parameters()
        require_range("n_samples", n_samples, 1, 2**40)
        require_range("currstate", currstate, 0, self.n_components - 1)
        random = check_random_state(self.random_state if random_state is None else random_state)
        sums = np.vstack([self.transmat_, self.startprob_]).cumsum(axis=1)
        bounds, chances = (sums / sums[:, -1:]).tolist(), random.rand(n_samples).tolist()
        first = bisect_right(bounds[-1], chances[0]) if currstate is None else int(currstate)
        walk = accumulate(chances[1:], lambda state, chance: bisect_right(bounds[state], chance), initial=first)
        states = np.fromiter(walk, int, n_samples)
        return self._draw(states, random), states

    def get_stationary_distribution(self) -> np.ndarray:
        """A solution of π A = π and Σ π = 1."""
        states = len(self.transmat_)
        equations = np.vstack([np.transpose(self.transmat_) - np.eye(states), np.ones(states)])
        return np.maximum(np.linalg.lstsq(equations, np.eye(states + 1)[-1])[0], 0)

    def _free_parameters(self) -> int:
        chain = self.n_components**2 - 1 if self.topology == "ergodic" else self.n_components - 1
        return chain + self._free_emission_parameters()

    def aic(self, X: Any, lengths: Any = None) -> float:
        return -2 * self.score(X, lengths) + 2 * self._free_parameters()

    def bic(self, X: Any, lengths: Any = None) -> float:
        x, lengths = checks.observations(X, lengths)
        return -2 * self.score(x, lengths) + float(np.log(len(x))) * self._free_parameters()

    def save(self, path: FilePath) -> None:
        self._parameters()
        storage.to_file(self).save(path)
