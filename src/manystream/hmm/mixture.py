"""The model with a mixture of Gaussians for each state."""

from typing import Any, ClassVar

import numpy as np

from manystream.hmm import checks, covariances
from manystream.hmm.base import NEGLIGIBLE_COUNT, BaseHMM, dirichlet_mode
from manystream.hmm.batches import Workspace
from manystream.hmm.builtin import sample_categories, with_emission_hooks
from manystream.hmm.covariances import with_trailing_axes
from manystream.hmm.emissions import Moments, Vectors, to_columns
from manystream.hmm.gaussian import BaumWelchGaussians
from manystream.hmm.hooks import Statistics
from manystream.hmm.initialisation import Initialiser, cluster_rows
from manystream.hmm.options import MAX_STATES
from manystream.kernels.devices import CpuDevice
from manystream.runtime.errors import require_choice

# The axis of [state, component, feature] along which these types share a covariance.
_POOLED_AXIS = {"tied": 1, "spherical": 2}


@with_emission_hooks
class GMMHMM(BaumWelchGaussians):
    """An HMM with a mixture of `n_mix` Gaussians for each state.

    A "tied" covariance is shared by the components of one state. `min_covar` and `variance_floor` are as in
    `GaussianHMM`.
    """

    _ATTRIBUTE_BY_LETTER: ClassVar = BaseHMM._ATTRIBUTE_BY_LETTER | {"m": "means_", "c": "covars_", "w": "weights_"}
    n_mix: int
    weights_prior: Any
    weights_: np.ndarray
    covars_: np.ndarray

    def __init__(
        self,
        n_components: int = 1,
        n_mix: int = 1,
        min_covar: float = 1e-3,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        weights_prior: Any = 1.0,
        means_prior: Any = 0.0,
        means_weight: Any = 0.0,
        covars_prior: Any = None,
        covars_weight: Any = None,
        algorithm: str = "viterbi",
        covariance_type: str = "diag",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmcw",
        init_params: str = "stmcw",
        implementation: str = "log",
        *,
        variance_floor: float = 0.0,
        topology: str = "ergodic",
        n_init: int = 1,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    def _covars_shape(self) -> tuple[int, ...]:
        states = self.n_components
        features = self.n_features
        match self.covariance_type:
            case "full":
                return states, self.n_mix, features, features
            case "tied":
                return states, features, features
            case "diag":
                return states, self.n_mix, features
            case _:
                return states, self.n_mix

    def _component_covariances(self) -> np.ndarray:
        compact = self.covars_
        if self.covariance_type in _POOLED_AXIS:
            compact = np.expand_dims(compact, _POOLED_AXIS[self.covariance_type])
        shape = (*self.means_.shape, self.n_features) if self._has_matrices else self.means_.shape
        return np.broadcast_to(compact, shape)

    def _check_settings(self) -> None:
        super()._check_settings()
        checks.require_whole("n_mix", self.n_mix, 1, MAX_STATES)

    def _prior_shapes(self) -> dict[str, tuple[int, ...]]:
        weights_shape = (self.n_components, self.n_mix)
        covars_shape = self._covars_shape()
        shapes = super()._prior_shapes() | {
            "weights_prior": weights_shape,
            "means_weight": weights_shape,
            "means_prior": (*weights_shape, self.n_features),
        }
        if self.covars_prior is not None:
            shapes["covars_prior"] = covars_shape
        if self.covars_weight is not None:
            shapes["covars_weight"] = covars_shape[:-2] if self._has_matrices else covars_shape
        return shapes

    def _initialise_emission(self, initialiser: Initialiser) -> None:
        if self._should_initialise("weights_"):
            self.weights_ = np.full((self.n_components, self.n_mix), 1 / self.n_mix)
        if self._should_initialise("means_"):
            means = []
            for state_rows in initialiser.mixture_state_groups(self.n_mix):
                clusters = cluster_rows(state_rows, self.n_mix, initialiser.random)
                means.append([cluster.mean(axis=0) for cluster in clusters])
            self.means_ = np.array(means)
        if self._should_initialise("covars_"):
            self.covars_ = np.full(self._covars_shape(), self._initial_covariance(initialiser, self.min_covar))

    def _kernel_emission(self) -> Vectors:
        require_choice("covariance_type", self.covariance_type, covariances.TYPES)
        checks.require_whole("n_mix", self.n_mix, 1, MAX_STATES)
        self.n_features = checks.width("means_", self.means_)
        self.weights_ = checks.distributions("weights_", self.weights_, (self.n_components, self.n_mix))
        self.means_ = checks.shaped("means_", self.means_, (*self.weights_.shape, self.n_features))
        self.covars_ = checks.shaped("covars_", self.covars_, self._covars_shape())
        covariances.require_positive(self.covars_, self._has_matrices)
        return Vectors.gaussian(self.weights_, self.means_, self._component_covariances())

    def _mean_prior_weights(self) -> np.ndarray:
        """Return `means_weight` as [state, component, 1]."""
        return np.broadcast_to(self.means_weight, self.weights_.shape)[..., None]

    # In hmmlearn's `stats`, "m_n" starts from the weighted prior means and adds Σ w x. "c_n" holds the squares about
    # the means, pooled as the covariances are.

    def _empty_emission_stats(self) -> Statistics:
        return {
            "post_mix_sum": np.zeros(self.weights_.shape),
            "post_sum": np.zeros(self.n_components),
            "m_n": np.zeros(self.means_.shape) + self._mean_prior_weights() * self.means_prior,
            "c_n": np.zeros(self._covars_shape()),
        }

    def _stats_from_sums(self, emission_sums: Moments) -> Statistics:
        counts, firsts, seconds = emission_sums
        return {
            "post_mix_sum": counts,
            "post_sum": counts.sum(axis=1),
            "m_n": firsts + counts[..., None] * self.means_,
            "c_n": seconds.sum(axis=_POOLED_AXIS.get(self.covariance_type, ())),
        }

    def _add_sequence_to_stats(self, stats: Statistics, x: np.ndarray, posteriors: np.ndarray) -> None:
        emission = self._kernel_emission()
        device = CpuDevice()
        states = self.n_components
        x, _ = self._checked_observations(x, None)
        x = self._kernel_rows(x)
        # Scoring again gives the components' shares. The states' scores are not needed, so their buffer is reused.
        shares, padded_posteriors = Workspace(device, states).score(emission, x)
        posteriors = checks.shaped("posteriors", posteriors, (len(x), states))
        padded_posteriors[:] = to_columns(posteriors.T[:, None])
        sums = np.zeros(emission.sums_shape)
        emission.accumulate(device, x, shares, padded_posteriors, sums)
        self._add_sums_to_stats(stats, emission.unpack(sums, states))

    def _sums_from_stats(self, stats: Statistics) -> Moments:
        counts = stats["post_mix_sum"]
        firsts = stats["m_n"] - self._mean_prior_weights() * self.means_prior - counts[..., None] * self.means_
        seconds = stats["c_n"]
        if self.covariance_type in _POOLED_AXIS:  # sharing the squares out evenly leaves their pooled sum as it is
            axis = _POOLED_AXIS[self.covariance_type]
            pool_size = self.means_.shape[axis]
            seconds = np.repeat(np.expand_dims(seconds / pool_size, axis), pool_size, axis)
        return Moments(counts, firsts, seconds)

    # The next two methods pool the scatter and the counts as the covariances are pooled, and add the prior to both.
    # Their quotient is the new covariance. An argument that is None has hmmlearn's default.

    def _with_inverse_wishart_prior(self, scatter: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pooled_components = 1
        if self.covariance_type == "tied":
            pooled_components = self.n_mix
            scatter = scatter.sum(axis=1)
            counts = counts.sum(axis=1)
        if self.covars_weight is not None:
            counts = counts + (np.asarray(self.covars_weight) + self.n_features + 1 + pooled_components)
        prior_scatter = 0 if self.covars_prior is None else self.covars_prior
        return scatter + prior_scatter, with_trailing_axes(counts, scatter)

    def _with_inverse_gamma_prior(self, scatter: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        alpha = self.covars_prior
        beta = self.covars_weight
        if self.covariance_type == "diag":
            prior_count = 0 if alpha is None else 2 * np.asarray(alpha) + 3
            counts = counts[..., None] + prior_count
        else:
            prior_count = -self.n_mix if alpha is None else 2 * np.asarray(alpha) + 2
            counts = self.n_features * (counts + 1) + prior_count
            scatter = scatter.sum(axis=-1)
        prior_scatter = 0 if beta is None else 2 * np.asarray(beta)
        return scatter + prior_scatter, counts

    def _estimated_covariances(self, moments: Moments) -> np.ndarray:
        """Return the new covariances. As in hmmlearn, the squares are about the means of the previous iteration."""
        scatter = moments.seconds + self._mean_prior_scatter(self._mean_prior_weights())
        if self._has_matrices:
            scatter, counts = self._with_inverse_wishart_prior(scatter, moments.counts)
        else:
            scatter, counts = self._with_inverse_gamma_prior(scatter, moments.counts)
        has_data = counts > NEGLIGIBLE_COUNT
        if self.covariance_type == "spherical":  # its counts may be positive even with no data and no prior
            has_data = has_data & (moments.counts > NEGLIGIBLE_COUNT)
        return np.where(has_data, scatter / np.maximum(counts, NEGLIGIBLE_COUNT), self.covars_)

    def _update_emission(self, emission_sums: Moments) -> None:
        self.means_ = self.means_ + self._mean_shift(emission_sums, self._mean_prior_weights())
        if "w" in self.params:
            self.weights_ = dirichlet_mode(self.weights_, emission_sums.counts, self.weights_prior)
        if "c" in self.params:
            self.covars_ = self._raised_to_floor(self._estimated_covariances(emission_sums))

    def _sample_observations(self, states: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        gaussians = states * self.n_mix + sample_categories(self.weights_, states, random)
        all_means = np.concatenate(self.means_)
        all_covariances = np.concatenate(self._component_covariances())
        return covariances.sample_gaussians(all_means, all_covariances, gaussians, random)

    def _free_emission_parameters(self) -> dict[str, int]:
        gaussians = self.n_components * self.n_mix
        distinct_covariances = self.n_components if self.covariance_type == "tied" else gaussians
        return {
            "m": gaussians * self.n_features,
            "c": distinct_covariances * covariances.free_parameters(self.covariance_type, self.n_features),
            "w": self.n_mix - 1,  # hmmlearn counts the weights of one state only, and this matches it
        }
