"""Models whose observations are symbols or counts."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import gammaln

from manystream.hmm import checks
from manystream.hmm.base import NEGLIGIBLE_COUNT, BaseHMM, dirichlet_mode
from manystream.hmm.builtin import BaumWelchHMM, BuiltInHMM, sample_categories, with_emission_hooks
from manystream.hmm.emissions import Moments, Symbols, Vectors, finite_log
from manystream.hmm.hooks import SCORING_HOOKS, Statistics, quiet_exp, quiet_log
from manystream.hmm.initialisation import Initialiser
from manystream.runtime.errors import DataError, OptionError

_MAX_SYMBOLS = 10**7
_MAX_PROBABILITIES = 10**9  # states times symbols
_MAX_SAMPLED_COUNT = 1e18  # it must fit in a 64-bit integer
_UNUSED_MOMENT = np.empty(0)


def normalised(weights: np.ndarray) -> np.ndarray:
    """Return the weights, scaled so that each row sums to 1."""
    return weights / weights.sum(axis=-1, keepdims=True)


class _SymbolProbabilities(BuiltInHMM):
    """A model in which each state has a distribution over `n_features` symbols."""

    emissionprob_: np.ndarray  # [state, symbol]

    def _checked_emissionprob(self) -> np.ndarray:
        """Check `emissionprob_`, set `n_features` by it, and return it."""
        table = np.atleast_2d(checks.floats("emissionprob_", self.emissionprob_))
        symbols = getattr(self, "n_features", None) or checks.width("emissionprob_", table)
        self.emissionprob_ = checks.distributions("emissionprob_", table, (self.n_components, symbols))
        self.n_features = table.shape[1]
        return self.emissionprob_

    def _empty_emission_stats(self) -> Statistics:
        return {"obs": np.zeros((self.n_components, self.n_features))}

    def _free_emission_parameters(self) -> dict[str, int]:
        return {"e": self.n_components * (self.n_features - 1)}


class CategoricalEmissions(_SymbolProbabilities):
    """What `CategoricalHMM` and `VariationalCategoricalHMM` share."""

    # The states' emissions start alike, so uneven transitions must tell the states apart.
    _INITIAL_CONCENTRATION: ClassVar[float | None] = 1.0
    emissionprob_prior: Any

    def _checked_observations(self, data: Any, lengths: Any) -> tuple[np.ndarray, np.ndarray]:
        x, checked_lengths = checks.observations(data, lengths)
        if len(x) == 1 and lengths is None and not self._overrides(*SCORING_HOOKS):  # a single row is one sequence
            return x.T, np.array([x.shape[1]])
        return x, checked_lengths

    def _converted_rows(self, x: np.ndarray) -> np.ndarray:
        if x.shape[1] != 1:
            raise DataError(f"X has {x.shape[1]} columns; give one column of symbols, or use MultinomialHMM for counts")
        checks.require_counts(x, "a symbol")
        checks.require_rows(x, x < _MAX_SYMBOLS, "is too large for a symbol; number the symbols from 0, without gaps")
        return np.ascontiguousarray(x, np.int32)

    def _check_against_n_features(self, x: np.ndarray) -> None:
        cause = f"is not among the model's symbols, 0 to {self.n_features - 1}; train with a larger n_features"
        checks.require_rows(x, x < self.n_features, cause)

    def _check_and_set_n_features(self, X: np.ndarray) -> None:
        # A subclass that scores the emissions itself may have several symbols at each step.
        x = self._converted_rows(X.reshape(-1, 1) if self._overrides(*SCORING_HOOKS) else X)
        self.n_features = self.n_features or int(x.max()) + 1
        checks.require_whole("n_features", self.n_features, 1, _MAX_SYMBOLS)
        if self.n_features * self.n_components > _MAX_PROBABILITIES:
            raise OptionError(f"{self.n_features:,} symbols in {self.n_components} states are too many; use fewer")
        self._check_against_n_features(x)

    def _symbol_counts(self, x: np.ndarray) -> np.ndarray:
        """Return how often each symbol occurs. Other numbers are ignored, since a subclass may use them for gaps."""
        is_symbol = (x >= 0) & (x < self.n_features)
        return np.bincount(x[is_symbol].astype(np.intp), minlength=self.n_features)

    def _initial_emissionprob(self, initialiser: Initialiser) -> np.ndarray:
        """Return the symbols' frequencies in each state's share of the sequences, or else in all data, with noise."""
        frequencies = normalised(self._symbol_counts(initialiser.x) + 1.0)
        if initialiser.is_left_to_right:
            counts = np.array([self._symbol_counts(group) for group in initialiser.state_groups()])
            return normalised(frequencies + counts)
        noise = initialiser.random.exponential(size=(self.n_components, self.n_features))
        return normalised(frequencies * noise)

    def _kernel_emission(self) -> Symbols:
        return Symbols.of(self._checked_emissionprob())

    def _symbol_vector(self, x: np.ndarray) -> np.ndarray:
        return self._kernel_rows(np.reshape(x, (-1, 1)))[:, 0]

    def _compute_likelihood(self, X: np.ndarray) -> np.ndarray:
        self.n_features = self.n_features or self._checked_emissionprob().shape[1]
        return np.asarray(self.emissionprob_).T[self._symbol_vector(X)]

    def _compute_log_likelihood(self, X: np.ndarray) -> np.ndarray:
        return quiet_log(self._compute_likelihood(X))

    def _stats_from_sums(self, emission_sums: np.ndarray) -> Statistics:
        return {"obs": emission_sums}

    def _add_sequence_to_stats(self, stats: Statistics, x: np.ndarray, posteriors: np.ndarray) -> None:
        np.add.at(stats["obs"].T, self._symbol_vector(x), posteriors)

    def _sums_from_stats(self, stats: Statistics) -> np.ndarray:
        return stats["obs"]

    def _sample_observations(self, states: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        return sample_categories(self.emissionprob_, states, random)[:, None]


@with_emission_hooks
class CategoricalHMM(CategoricalEmissions, BaumWelchHMM):
    """An HMM that emits one symbol at each step. `X` is one column of symbols, numbered from 0."""

    _ATTRIBUTE_BY_LETTER: ClassVar = BaseHMM._ATTRIBUTE_BY_LETTER | {"e": "emissionprob_"}

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        *,
        emissionprob_prior: Any = 1.0,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        topology: str = "ergodic",
        n_init: int = 1,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    def _prior_shapes(self) -> dict[str, tuple[int, ...]]:
        return super()._prior_shapes() | {"emissionprob_prior": (self.n_components, self.n_features)}

    def _check_and_set_n_features(self, X: np.ndarray) -> None:
        if hasattr(self, "emissionprob_") and "e" not in self.init_params:
            self.n_features = self.n_features or checks.width("emissionprob_", self.emissionprob_)
        super()._check_and_set_n_features(X)

    def _initialise_emission(self, initialiser: Initialiser) -> None:
        if self._should_initialise("emissionprob_"):
            self.emissionprob_ = self._initial_emissionprob(initialiser)

    def _update_emission(self, emission_sums: np.ndarray) -> None:
        if "e" in self.params:
            self.emissionprob_ = dirichlet_mode(self.emissionprob_, emission_sums, self.emissionprob_prior)


class _CountEmissions(BuiltInHMM):
    """A model in which each feature is a count."""

    def _converted_rows(self, x: np.ndarray) -> np.ndarray:
        checks.require_counts(x, "a count")
        return super()._converted_rows(x)

    def _compute_likelihood(self, X: np.ndarray) -> np.ndarray:
        """As in hmmlearn, this does not call `_compute_log_likelihood`, so a subclass may build that on this."""
        return quiet_exp(self._score_on_cpu(self._kernel_emission(), X))

    def _add_sequence_to_stats(self, stats: Statistics, x: np.ndarray, posteriors: np.ndarray) -> None:
        stats["obs"] += posteriors.T @ x


@with_emission_hooks
class MultinomialHMM(_SymbolProbabilities, _CountEmissions, BaumWelchHMM):
    """An HMM that emits several symbols at each step. A row of `X` has the count of each symbol.

    Only sampling needs `n_trials`, which is the sum of a row.
    """

    _ATTRIBUTE_BY_LETTER: ClassVar = CategoricalHMM._ATTRIBUTE_BY_LETTER
    n_trials: Any

    def __init__(
        self,
        n_components: int = 1,
        n_trials: Any = None,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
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

    def _check_and_set_n_features(self, X: np.ndarray) -> None:
        if X.shape[1] == 1:
            raise DataError("X has one column, but needs a count for each symbol; for symbols, use CategoricalHMM")
        trials = self._converted_rows(X).sum(axis=1, keepdims=True)
        if self.n_trials is not None:
            expected = checks.broadcast("n_trials", self.n_trials, (len(X),))[:, None]
            cause = "is the sum of the counts, and not n_trials; leave n_trials out"
            checks.require_rows(trials, trials == expected, cause)
        self.n_features = X.shape[1]
        self._trials = np.unique([trials.min(), trials.max()])  # a single number if all rows agree

    def _initialise_emission(self, initialiser: Initialiser) -> None:
        if self._should_initialise("emissionprob_"):
            smoothed_frequencies = normalised(self._converted_rows(initialiser.x) + 1 / self.n_features)
            groups = initialiser._replace(x=smoothed_frequencies).state_groups()
            self.emissionprob_ = np.array([group.mean(axis=0) for group in groups])

    def _kernel_emission(self) -> Vectors:
        return Vectors.linear(np.zeros(self.n_components), finite_log(self._checked_emissionprob()))

    def _row_constants(self, x: np.ndarray) -> np.ndarray:
        """Return the logarithm of each row's multinomial coefficient."""
        return gammaln(x.sum(axis=1) + 1) - gammaln(x + 1).sum(axis=1)

    def _stats_from_sums(self, emission_sums: Moments) -> Statistics:
        return {"obs": emission_sums.firsts[:, 0]}

    def _sums_from_stats(self, stats: Statistics) -> Moments:
        return Moments(_UNUSED_MOMENT, stats["obs"][:, None], _UNUSED_MOMENT)

    def _update_emission(self, emission_sums: Moments) -> None:
        if "e" in self.params:
            self.emissionprob_ = dirichlet_mode(self.emissionprob_, emission_sums.firsts[:, 0], prior=1)

    def _sample_observations(self, states: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        n_trials = getattr(self, "_trials", []) if self.n_trials is None else self.n_trials
        distinct_trials = np.unique(checks.floats("n_trials", n_trials))
        if len(distinct_trials) != 1 or not 0 <= distinct_trials[0] <= _MAX_SAMPLED_COUNT:
            raise OptionError("sampling needs one number of trials, from 0 up; set n_trials")
        generator = np.random.default_rng(random.randint(2**31))  # a RandomState takes only one distribution a call
        return generator.multinomial(int(distinct_trials[0]), normalised(self.emissionprob_)[states])


@with_emission_hooks
class PoissonHMM(_CountEmissions, BaumWelchHMM):
    """An HMM in which each feature is a count, with a Poisson distribution for each state."""

    _ATTRIBUTE_BY_LETTER: ClassVar = BaseHMM._ATTRIBUTE_BY_LETTER | {"l": "lambdas_"}
    lambdas_prior: Any
    lambdas_weight: Any
    lambdas_: np.ndarray  # the rates, as [state, feature]

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        lambdas_prior: Any = 0.0,
        lambdas_weight: Any = 0.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stl",
        init_params: str = "stl",
        implementation: str = "log",
        *,
        topology: str = "ergodic",
        n_init: int = 1,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    def _prior_shapes(self) -> dict[str, tuple[int, ...]]:
        shape = (self.n_components, self.n_features)
        return super()._prior_shapes() | {"lambdas_prior": shape, "lambdas_weight": shape}

    def _initialise_emission(self, initialiser: Initialiser) -> None:
        if self._should_initialise("lambdas_"):
            x = self._converted_rows(initialiser.x)
            group_means = np.array([group.mean(axis=0) for group in initialiser._replace(x=x).state_groups()])
            # Some of the overall mean is mixed in, because a rate that starts at 0 would stay 0.
            self.lambdas_ = 0.9 * group_means + 0.1 * x.mean(axis=0)

    def _kernel_emission(self) -> Vectors:
        self.n_features = checks.width("lambdas_", self.lambdas_)
        shape = (self.n_components, self.n_features)
        self.lambdas_ = checks.nonnegative("lambdas_", np.atleast_2d(self.lambdas_), shape)
        return Vectors.linear(-self.lambdas_.sum(axis=1), finite_log(self.lambdas_))

    def _row_constants(self, x: np.ndarray) -> np.ndarray:
        """Return −Σ log x! for each row."""
        return -np.einsum("tf->t", gammaln(x + 1))  # faster than `sum` along a short axis

    def _empty_emission_stats(self) -> Statistics:
        return {"post": np.zeros(self.n_components), "obs": np.zeros((self.n_components, self.n_features))}

    def _stats_from_sums(self, emission_sums: Moments) -> Statistics:
        return {"post": emission_sums.counts[:, 0], "obs": emission_sums.firsts[:, 0]}

    def _add_sequence_to_stats(self, stats: Statistics, x: np.ndarray, posteriors: np.ndarray) -> None:
        super()._add_sequence_to_stats(stats, x, posteriors)
        stats["post"] += posteriors.sum(axis=0)

    def _sums_from_stats(self, stats: Statistics) -> Moments:
        return Moments(stats["post"][:, None], stats["obs"][:, None], _UNUSED_MOMENT)

    def _update_emission(self, emission_sums: Moments) -> None:
        if "l" not in self.params:
            return
        counts = emission_sums.counts  # [state, 1]
        means = emission_sums.firsts[:, 0] / np.maximum(counts, NEGLIGIBLE_COUNT)
        # As in hmmlearn, the prior is weighed against all the steps, and not only against those of the state.
        steps = counts.sum()
        rates = (self.lambdas_prior + steps * np.maximum(means, 0)) / np.add(self.lambdas_weight, steps)
        self.lambdas_ = np.where(counts > NEGLIGIBLE_COUNT, rates, self.lambdas_)

    def _sample_observations(self, states: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        if self.lambdas_.max() > _MAX_SAMPLED_COUNT:
            raise DataError(f"lambdas_ holds a rate too large to sample; give rates up to {_MAX_SAMPLED_COUNT:g}")
        return random.poisson(self.lambdas_[states])

    def _free_emission_parameters(self) -> dict[str, int]:
        return {"l": self.n_components * self.n_features}
