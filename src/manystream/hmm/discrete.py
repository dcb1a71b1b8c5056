"""Emissions that are symbols or counts."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import gammaln

from manystream.hmm import checks
from manystream.hmm.base import NO_DATA, BaseHMM, estimated
from manystream.hmm.builtin import BuiltIn, Estimated, draws, with_emissions
from manystream.hmm.emissions import Moments, Symbols, Vectors, logarithm
from manystream.hmm.hooks import SCORING, Statistics, exp_of, log_of
from manystream.hmm.starting import Start
from manystream.runtime.errors import DataError, OptionError

_MOST_SYMBOLS, _MOST_PROBABILITIES = 10**7, 10**9
_MOST_EVENTS = 1e18  # in one sampled count, which is a 64-bit integer


def normalised(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=-1, keepdims=True)


class _Tabled(BuiltIn):
    """A distribution over `n_features` symbols for each state."""

    emissionprob_: np.ndarray

    def _table(self) -> np.ndarray:
        table = np.atleast_2d(checks.floats("emissionprob_", self.emissionprob_))
        symbols = getattr(self, "n_features", None) or checks.width("emissionprob_", table)
        self.emissionprob_ = checks.distributions("emissionprob_", table, (self.n_components, symbols))
        self.n_features = table.shape[1]
        return self.emissionprob_

    def _no_sums(self) -> Statistics:
        return {"obs": np.zeros((self.n_components, self.n_features))}

    def _free_emission_parameters(self) -> dict[str, int]:
        return {"e": self.n_components * (self.n_features - 1)}


class Categorical(_Tabled):
    """What the two models of symbols share."""

    # The emissions start alike, so the transitions must tell the states apart.
    _EVENNESS: ClassVar[float | None] = 1.0
    emissionprob_prior: Any

    def _observations(self, data: Any, lengths: Any) -> tuple[np.ndarray, np.ndarray]:
        x, found_lengths = checks.observations(data, lengths)
        if len(x) == 1 and lengths is None and not self._overrides(*SCORING):  # one row is one sequence
            return x.T, np.array([x.shape[1]])
        return x, found_lengths

    def _prepared(self, x: np.ndarray) -> np.ndarray:
        if x.shape[1] != 1:
            raise DataError(f"X has {x.shape[1]} columns; give one column of symbols, or use MultinomialHMM for counts")
        checks.require_counts(x, "a symbol")
        checks.require_rows(x, x < _MOST_SYMBOLS, "is too large for a symbol; number the symbols from 0, without gaps")
        return np.ascontiguousarray(x, np.int32)

    def _check_width(self, x: np.ndarray) -> None:
        cause = f"is no symbol of a model that has 0 to {self.n_features - 1}; train with a larger n_features"
        checks.require_rows(x, x < self.n_features, cause)

    def _check_and_set_n_features(self, X: np.ndarray) -> None:
        x = self._prepared(X.reshape(-1, 1) if self._overrides(*SCORING) else X)
        self.n_features = self.n_features or int(x.max()) + 1
        checks.require_whole("n_features", self.n_features, 1, _MOST_SYMBOLS)
        if self.n_features * self.n_components > _MOST_PROBABILITIES:
            raise OptionError(f"{self.n_features:,} symbols in {self.n_components} states are too many; use fewer")
        self._check_width(x)

    def _symbol_counts(self, x: np.ndarray) -> np.ndarray:
        """Other numbers are left out, for a subclass may mark missing symbols with them."""
        return np.bincount(x[(x >= 0) & (x < self.n_features)].astype(np.intp), minlength=self.n_features)

    def _first_table(self, start: Start) -> np.ndarray:
        overall = normalised(self._symbol_counts(start.x) + 1.0)
        if start.in_order:
            return normalised(overall + [self._symbol_counts(group) for group in start.groups()])
        return normalised(overall * start.random.exponential(size=(self.n_components, self.n_features)))

    def _emission(self) -> Symbols:
        return Symbols.of(self._table())

    def _compute_likelihood(self, X: np.ndarray) -> np.ndarray:
        self.n_features = self.n_features or self._table().shape[1]
        return np.asarray(self.emissionprob_).T[self._kernel_rows(np.reshape(X, (-1, 1)))[:, 0]]

    def _compute_log_likelihood(self, X: np.ndarray) -> np.ndarray:
        return log_of(self._compute_likelihood(X))

    def _plain_sums(self, emitted: np.ndarray) -> Statistics:
        return {"obs": emitted}

    def _add_sequence(self, stats: Statistics, x: np.ndarray, posteriors: np.ndarray) -> None:
        np.add.at(stats["obs"].T, self._kernel_rows(x.reshape(-1, 1))[:, 0], posteriors)

    def _emitted(self, stats: Statistics) -> np.ndarray:
        return stats["obs"]

    def _draw(self, states: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        return draws(self.emissionprob_, states, random)[:, None]


@with_emissions
class CategoricalHMM(Categorical, Estimated):
    """`X` is one column of symbols, numbered from 0."""

    _LEARNT: ClassVar = BaseHMM._LEARNT | {"e": "emissionprob_"}

    def __init__(
        self, n_components: int = 1, startprob_prior: Any = 1.0, transmat_prior: Any = 1.0, *,
        emissionprob_prior: Any = 1.0, n_features: int | None = None, algorithm: str = "viterbi",
        random_state: Any = None, n_iter: int = 10, tol: float = 1e-2, verbose: bool = False, params: str = "ste",
        init_params: str = "ste", implementation: str = "log", topology: str = "ergodic", n_init: int = 1,
        device: str = "auto", threads: int | None = None,
    ) -> None:  # fmt: skip
        self._keep(locals())

    def _prior_shapes(self) -> dict[str, tuple[int, ...]]:
        return super()._prior_shapes() | {"emissionprob_prior": (self.n_components, self.n_features)}

    def _check_and_set_n_features(self, X: np.ndarray) -> None:
        if hasattr(self, "emissionprob_") and "e" not in self.init_params:
            self.n_features = self.n_features or checks.width("emissionprob_", self.emissionprob_)
        super()._check_and_set_n_features(X)

    def _initialise(self, start: Start) -> None:
        if self._wants("emissionprob_"):
            self.emissionprob_ = self._first_table(start)

    def _maximise(self, emitted: np.ndarray) -> None:
        if "e" in self.params:
            self.emissionprob_ = estimated(self.emissionprob_, emitted, self.emissionprob_prior)


class _Counted(BuiltIn):
    """Each feature is a count."""

    def _prepared(self, x: np.ndarray) -> np.ndarray:
        checks.require_counts(x, "a count")
        return super()._prepared(x)

    def _compute_likelihood(self, X: np.ndarray) -> np.ndarray:
        """As in hmmlearn, this does not call a subclass's log-likelihood, which may therefore be built on it."""
        return exp_of(self._scores(self._emission(), X))

    def _add_sequence(self, stats: Statistics, x: np.ndarray, posteriors: np.ndarray) -> None:
        stats["obs"] += posteriors.T @ x


@with_emissions
class MultinomialHMM(_Tabled, _Counted, Estimated):
    """A row of `X` counts each symbol. Only sampling needs `n_trials`."""

    _LEARNT: ClassVar = CategoricalHMM._LEARNT
    n_trials: Any

    def __init__(
        self, n_components: int = 1, n_trials: Any = None, startprob_prior: Any = 1.0, transmat_prior: Any = 1.0,
        algorithm: str = "viterbi", random_state: Any = None, n_iter: int = 10, tol: float = 1e-2,
        verbose: bool = False, params: str = "ste", init_params: str = "ste", implementation: str = "log", *,
        topology: str = "ergodic", n_init: int = 1, device: str = "auto", threads: int | None = None,
    ) -> None:  # fmt: skip
        self._keep(locals())

    def _check_and_set_n_features(self, X: np.ndarray) -> None:
        if X.shape[1] == 1:
            raise DataError("X has one column, but needs a count for each symbol; for symbols, use CategoricalHMM")
        trials = self._prepared(X).sum(axis=1, keepdims=True)
        if self.n_trials is not None:
            is_right = trials == checks.broadcast("n_trials", self.n_trials, (len(X),))[:, None]
            checks.require_rows(trials, is_right, "is the sum of the counts, and not n_trials; leave n_trials out")
        self.n_features, self._trials = X.shape[1], np.unique([trials.min(), trials.max()])

    def _initialise(self, start: Start) -> None:
        if self._wants("emissionprob_"):
            groups = start._replace(x=normalised(self._prepared(start.x) + 1 / self.n_features)).groups()
            self.emissionprob_ = np.array([group.mean(axis=0) for group in groups])

    def _emission(self) -> Vectors:
        return Vectors.linear(np.zeros(self.n_components), logarithm(self._table()))

    def _constants(self, x: np.ndarray) -> np.ndarray:
        return gammaln(x.sum(axis=1) + 1) - gammaln(x + 1).sum(axis=1)

    def _plain_sums(self, emitted: Moments) -> Statistics:
        return {"obs": emitted.firsts[:, 0]}

    def _emitted(self, stats: Statistics) -> Moments:
        return Moments(np.empty(0), stats["obs"][:, None], np.empty(0))

    def _maximise(self, emitted: Moments) -> None:
        if "e" in self.params:
            self.emissionprob_ = estimated(self.emissionprob_, emitted.firsts[:, 0], 1)

    def _draw(self, states: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        given = getattr(self, "_trials", []) if self.n_trials is None else self.n_trials
        trials = np.unique(checks.floats("n_trials", given))
        if len(trials) != 1 or not 0 <= trials[0] <= _MOST_EVENTS:
            raise OptionError("sampling needs one number of trials, from 0 up; set n_trials")
        generator = np.random.default_rng(random.randint(2**31))
        return generator.multinomial(int(trials[0]), normalised(self.emissionprob_)[states])


@with_emissions
class PoissonHMM(_Counted, Estimated):
    """Each feature is a count, with a rate for each state."""

    _LEARNT: ClassVar = BaseHMM._LEARNT | {"l": "lambdas_"}
    lambdas_prior: Any
    lambdas_weight: Any
    lambdas_: np.ndarray

    def __init__(
        self, n_components: int = 1, startprob_prior: Any = 1.0, transmat_prior: Any = 1.0, lambdas_prior: Any = 0.0,
        lambdas_weight: Any = 0.0, algorithm: str = "viterbi", random_state: Any = None, n_iter: int = 10,
        tol: float = 1e-2, verbose: bool = False, params: str = "stl", init_params: str = "stl",
        implementation: str = "log", *, topology: str = "ergodic", n_init: int = 1, device: str = "auto",
        threads: int | None = None,
    ) -> None:  # fmt: skip
        self._keep(locals())

    def _prior_shapes(self) -> dict[str, tuple[int, ...]]:
        shape = self.n_components, self.n_features
        return super()._prior_shapes() | {"lambdas_prior": shape, "lambdas_weight": shape}

    def _initialise(self, start: Start) -> None:
        if self._wants("lambdas_"):  # a rate of 0 would stay 0
            start = start._replace(x=self._prepared(start.x))
            self.lambdas_ = 0.9 * np.array([own.mean(axis=0) for own in start.groups()]) + 0.1 * start.x.mean(axis=0)

    def _emission(self) -> Vectors:
        self.n_features = checks.width("lambdas_", self.lambdas_)
        shape = self.n_components, self.n_features
        self.lambdas_ = checks.nonnegative("lambdas_", np.atleast_2d(self.lambdas_), shape)
        return Vectors.linear(-self.lambdas_.sum(axis=1), logarithm(self.lambdas_))

    def _constants(self, x: np.ndarray) -> np.ndarray:
        return -np.einsum("tf->t", gammaln(x + 1))  # faster than `sum` along a short axis

    def _no_sums(self) -> Statistics:
        return {"post": np.zeros(self.n_components), "obs": np.zeros((self.n_components, self.n_features))}

    def _plain_sums(self, emitted: Moments) -> Statistics:
        return {"post": emitted.counts[:, 0], "obs": emitted.firsts[:, 0]}

    def _add_sequence(self, stats: Statistics, x: np.ndarray, posteriors: np.ndarray) -> None:
        super()._add_sequence(stats, x, posteriors)
        stats["post"] += posteriors.sum(axis=0)

    def _emitted(self, stats: Statistics) -> Moments:
        return Moments(stats["post"][:, None], stats["obs"][:, None], np.empty(0))

    def _maximise(self, emitted: Moments) -> None:
        if "l" in self.params:  # the prior weighs against all steps, not the state's own, as in hmmlearn
            steps, means = emitted.counts.sum(), emitted.firsts[:, 0] / np.maximum(emitted.counts, NO_DATA)
            rates = (self.lambdas_prior + steps * np.maximum(means, 0)) / np.add(self.lambdas_weight, steps)
            self.lambdas_ = np.where(emitted.counts > NO_DATA, rates, self.lambdas_)

    def _draw(self, states: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        if self.lambdas_.max() > _MOST_EVENTS:
            raise DataError(f"lambdas_ holds a rate too large to sample; give rates up to {_MOST_EVENTS:g}")
        return random.poisson(self.lambdas_[states])

    def _free_emission_parameters(self) -> dict[str, int]:
        return {"l": self.n_components * self.n_features}
