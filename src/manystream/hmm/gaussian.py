"""Models with one Gaussian for each state, and what they share with mixtures."""

from typing import Any, ClassVar

import numpy as np

from manystream.hmm import checks, covariances
from manystream.hmm.base import NEGLIGIBLE_COUNT, BaseHMM
from manystream.hmm.builtin import BaumWelchHMM, BuiltInHMM, with_emission_hooks
from manystream.hmm.covariances import Floor, has_matrices, outer_square, with_trailing_axes
from manystream.hmm.emissions import Moments, Vectors
from manystream.hmm.hooks import Statistics
from manystream.hmm.initialisation import Initialiser
from manystream.runtime.errors import require_choice

_SMALLEST_DIAGONAL_DIVISOR = 1e-5  # as in hmmlearn


class GaussianEmissions(BuiltInHMM):
    """What all models with Gaussian emissions share: the covariance type and the variance floor."""

    covariance_type: str
    means_prior: Any
    means_: np.ndarray
    variance_floor: float = 0.0
    _floor: Floor  # set once training has seen the data

    @property
    def _has_matrices(self) -> bool:
        return has_matrices(self.covariance_type)

    def _component_covariances(self) -> np.ndarray:
        """Return a matrix or its diagonal for each state and component, even where they share one."""
        raise NotImplementedError

    def _check_settings(self) -> None:
        super()._check_settings()
        require_choice("covariance_type", self.covariance_type, covariances.TYPES)
        checks.require_number("variance_floor", self.variance_floor, 0, 1)

    def _fit_once(self, x: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
        if self._overrides("_init"):  # a subclass's `_init` need not call the one that sets the floor
            self._floor = Floor.of(self._converted_rows(x), self.variance_floor)
        return super()._fit_once(x, lengths)

    def _begin_initialising(self, data: Any, lengths: Any) -> Initialiser:
        initialiser = super()._begin_initialising(data, lengths)
        x = self._converted_rows(initialiser.x)
        self._floor = Floor.of(x, self.variance_floor)
        return initialiser._replace(x=x)

    def _raised_to_floor(self, estimates: np.ndarray) -> np.ndarray:
        # A subclass may model only some of the columns that the floor was made for.
        if not hasattr(self, "_floor") or len(self._floor.variances) != self.n_features:
            return estimates
        return self._floor.apply(estimates, self.covariance_type)

    def _initial_covariance(self, initialiser: Initialiser, added_variance: float) -> np.ndarray:
        """Return the covariance that every Gaussian starts with, which is that of a sample of all the data."""
        sample = initialiser.x[initialiser.sample_rows()]
        covariance = self._raised_to_floor(covariances.of_data(sample, self.covariance_type, added_variance))
        return covariance.mean() if self.covariance_type == "spherical" else covariance


class BaumWelchGaussians(GaussianEmissions, BaumWelchHMM):
    """What `GaussianHMM` and `GMMHMM` share."""

    min_covar: float
    means_weight: Any
    covars_prior: Any
    covars_weight: Any

    def _check_settings(self) -> None:
        super()._check_settings()
        checks.require_number("min_covar", self.min_covar, 0, 1e200)

    def _mean_shift(self, moments: Moments, prior_weight: Any) -> np.ndarray:
        """Return how far the M-step moves each mean. It is 0 for a mean that is held fixed or got no data."""
        if "m" not in self.params:
            return np.zeros(moments.firsts.shape)
        total_weights = prior_weight + moments.counts[..., None]
        weighted_offsets = prior_weight * (self.means_prior - self.means_) + moments.firsts
        shift = weighted_offsets / np.maximum(total_weights, NEGLIGIBLE_COUNT)
        return np.where(total_weights > NEGLIGIBLE_COUNT, shift, 0)

    def _mean_prior_scatter(self, prior_weight: Any) -> np.ndarray:
        """Return what the prior of the means adds to the scatter: its weight times (mean − prior mean)²."""
        return outer_square(np.sqrt(prior_weight) * (self.means_ - self.means_prior), self._has_matrices)

    def _warn_after_training(self, occupancy: np.ndarray) -> None:
        super()._warn_after_training(occupancy)
        if "c" in self.params:
            self._floor.warn(self._component_covariances(), self.covariance_type)


class SingleGaussians(GaussianEmissions):
    """What `GaussianHMM` and `VariationalGaussianHMM` share. `_covars_` has the shape that `_covars_shape` gives."""

    @property
    def covars_(self) -> np.ndarray:
        """The covariances [state, feature, feature]. They may be set in this shape, or in their type's compact one."""
        if self.covariance_type == "full":
            return self._covars_  # not a copy, so that one state's matrix can be set
        by_state = self._component_covariances()[:, 0]
        if self._has_matrices:
            return by_state.copy()
        return by_state[..., None] * np.eye(by_state.shape[1])

    @covars_.setter
    def covars_(self, value: Any) -> None:
        array = checks.floats("covars_", value).copy()
        require_choice("covariance_type", self.covariance_type, covariances.TYPES)
        if self.covariance_type == "spherical" and array.size == self.n_components:
            array = array.ravel()
        elif array.ndim == 3 and self.covariance_type != "full":
            array = covariances.compact(array, self.covariance_type)
        covariances.require_positive(array, self._has_matrices)
        self._covars_ = array

    def _covars_shape(self, features: int) -> tuple[int, ...]:
        """Return the compact shape of this type of covariance."""
        states = self.n_components
        match self.covariance_type:
            case "full":
                return states, features, features
            case "tied":
                return features, features
            case "diag":
                return states, features
            case _:
                return (states,)

    def _for_each_state(self, compact: np.ndarray, features: int) -> np.ndarray:
        """Return a view of an array in the type's compact shape, with a matrix or its diagonal for each state."""
        if compact.ndim == 1:
            compact = compact[:, None]
        if self._has_matrices:
            return np.broadcast_to(compact, (self.n_components, features, features))
        return np.broadcast_to(compact, (self.n_components, features))

    def _component_covariances(self) -> np.ndarray:
        stored = self._covars_
        features = checks.width("means_", self.means_) if hasattr(self, "means_") else self.n_features
        shapes = [self._covars_shape(features)]
        if self.covariance_type == "spherical":  # training repeats a state's variance for each feature
            shapes += [(self.n_components, 1), (self.n_components, features)]
        return self._for_each_state(checks.shaped("covars_", stored, *shapes), features)[:, None]

    def _kernel_emission(self) -> Vectors:
        require_choice("covariance_type", self.covariance_type, covariances.TYPES)
        self.n_features = checks.width("means_", self.means_)
        self.means_ = checks.shaped("means_", self.means_, (self.n_components, self.n_features))
        component_covariances = self._component_covariances()
        covariances.require_positive(component_covariances, self._has_matrices)
        return Vectors.gaussian(np.ones((self.n_components, 1)), self.means_[:, None], component_covariances)

    @property
    def _squares_key(self) -> str:
        """The key in hmmlearn's `stats` of the second moments that this type of covariance uses."""
        return "obs*obs.T" if self._has_matrices else "obs**2"

    def _empty_emission_stats(self) -> Statistics:
        states = self.n_components
        features = self.n_features
        stats = {"post": np.zeros(states), "obs": np.zeros((states, features)), "obs**2": np.zeros((states, features))}
        if self._has_matrices:
            stats["obs*obs.T"] = np.zeros((states, features, features))
        return stats

    def _stats_from_sums(self, emission_sums: Moments) -> Statistics:
        about_zero = covariances.recentred(emission_sums, -self.means_[:, None], self._has_matrices)
        counts, firsts, seconds = about_zero.of_single_component()
        return {"post": counts, "obs": firsts, self._squares_key: seconds}

    def _add_sequence_to_stats(self, stats: Statistics, x: np.ndarray, posteriors: np.ndarray) -> None:
        x = self._converted_rows(x)
        stats["post"] += posteriors.sum(axis=0)
        stats["obs"] += posteriors.T @ x
        if self._has_matrices:
            for state, weights in enumerate(posteriors.T):
                stats["obs*obs.T"][state] += (x.T * weights) @ x
        else:
            stats["obs**2"] += posteriors.T @ np.square(x)

    def _sums_from_stats(self, stats: Statistics) -> Moments:
        about_zero = Moments(stats["post"][:, None], stats["obs"][:, None], stats[self._squares_key][:, None])
        return covariances.recentred(about_zero, self.means_[:, None], self._has_matrices)

    def _sample_observations(self, states: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        return covariances.sample_gaussians(self.means_, self._component_covariances()[:, 0], states, random)

    @property
    def _distinct_covariances(self) -> int:
        return 1 if self.covariance_type == "tied" else self.n_components

    def _free_emission_parameters(self) -> dict[str, int]:
        per_covariance = covariances.free_parameters(self.covariance_type, self.n_features)
        return {"m": self.n_components * self.n_features, "c": self._distinct_covariances * per_covariance}


@with_emission_hooks
class GaussianHMM(SingleGaussians, BaumWelchGaussians):
    """An HMM with one Gaussian for each state.

    `min_covar` is added to the initial variances. `variance_floor` is the lowest variance that training allows, as a
    share of each feature's variance in all the data.
    """

    _ATTRIBUTE_BY_LETTER: ClassVar = BaseHMM._ATTRIBUTE_BY_LETTER | {"m": "means_", "c": "_covars_"}

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float = 1e-3,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        means_prior: Any = 0,
        means_weight: Any = 0,
        covars_prior: Any = 1e-2,
        covars_weight: Any = 1,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        *,
        variance_floor: float = 0.0,
        topology: str = "ergodic",
        n_init: int = 1,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    def _prior_shapes(self) -> dict[str, tuple[int, ...]]:
        means_shape = (self.n_components, self.n_features)
        covars_shape = self._covars_shape(self.n_features) if self._has_matrices else means_shape
        return super()._prior_shapes() | {
            "means_prior": means_shape,
            "means_weight": means_shape,
            "covars_prior": covars_shape,
            "covars_weight": covars_shape,
        }

    def _initialise_emission(self, initialiser: Initialiser) -> None:
        if self._should_initialise("means_"):
            self.means_ = np.array([group.mean(axis=0) for group in initialiser.state_groups()])
        if self._should_initialise("_covars_"):
            covariance = self._initial_covariance(initialiser, self.min_covar)
            self._covars_ = np.full(self._covars_shape(self.n_features), covariance)

    def _update_emission(self, emission_sums: Moments) -> None:
        moments = emission_sums.of_single_component()
        shift = self._mean_shift(moments, self.means_weight)
        self.means_ = self.means_ + shift
        if "c" in self.params:
            self._covars_ = self._raised_to_floor(self._estimated_covariances(moments, shift))

    def _estimated_covariances(self, moments: Moments, shift: np.ndarray) -> np.ndarray:
        """Return the covariances about the new means, which lie `shift` away from the centres of the moments."""
        scatter = covariances.scatter_about(moments, shift, self._has_matrices)
        scatter = scatter + self._mean_prior_scatter(self.means_weight)
        counts = with_trailing_axes(moments.counts, scatter)
        if self.covariance_type == "tied":
            scatter = scatter.sum(axis=0)
            counts = counts.sum()

        prior_dimensions = self.n_features if self._has_matrices else 1
        counts = counts + np.maximum(np.subtract(self.covars_weight, prior_dimensions), 0)
        smallest_divisor = NEGLIGIBLE_COUNT if self._has_matrices else _SMALLEST_DIAGONAL_DIVISOR
        estimates = (self.covars_prior + scatter) / np.maximum(counts, smallest_divisor)
        if self.covariance_type == "tied":
            return estimates
        if self.covariance_type == "spherical":
            estimates[:] = estimates.mean(axis=1, keepdims=True)
        has_data = counts > NEGLIGIBLE_COUNT
        return np.where(has_data, estimates, self._component_covariances()[:, 0])
