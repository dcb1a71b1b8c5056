"""The two models that are trained by variational Bayes, as in `hmmlearn.vhmm`."""

from typing import Any, ClassVar, Literal

import numpy as np

from manystream.hmm import checks, conjugates, covariances
from manystream.hmm.builtin import BuiltInHMM, with_emission_hooks
from manystream.hmm.covariances import outer_square, with_trailing_axes
from manystream.hmm.discrete import CategoricalEmissions, normalised
from manystream.hmm.emissions import Moments, Symbols, Vectors
from manystream.hmm.gaussian import SingleGaussians
from manystream.hmm.initialisation import Initialiser
from manystream.hmm.variational import VariationalBaseHMM, prior_and_posterior
from manystream.kernels.sparse import NEVER
from manystream.runtime.errors import DataError, require_choice

__all__ = ["VariationalCategoricalHMM", "VariationalGaussianHMM"]

_SMALL_VARIANCE = 1e-3  # hmmlearn's default for the prior's scale, which it also adds to the initial variances
_MAX_COUNT = 1e100


class _BuiltInVariationalHMM(BuiltInHMM, VariationalBaseHMM):
    """A model with built-in emissions that is trained by variational Bayes."""

    def _compute_subnorm_log_likelihood(self, X: np.ndarray) -> np.ndarray:
        return self._score_on_cpu(self._training_emission(), X)


@with_emission_hooks
class VariationalCategoricalHMM(CategoricalEmissions, _BuiltInVariationalHMM):
    """A categorical HMM with a Dirichlet prior on each state's symbols. `X` is a column of symbols, numbered from 0."""

    _ATTRIBUTE_BY_LETTER: ClassVar = VariationalBaseHMM._ATTRIBUTE_BY_LETTER | {"e": "emissionprob_"}
    _LETTER_BY_DISTRIBUTION: ClassVar = {
        **VariationalBaseHMM._LETTER_BY_DISTRIBUTION,
        **prior_and_posterior("emissionprob", "e"),
    }
    _INITIAL_CONCENTRATION: ClassVar[float | None] = 0.3  # with uneven transitions, spare states drop out sooner
    emissionprob_prior_: np.ndarray
    emissionprob_posterior_: np.ndarray

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = None,
        transmat_prior: Any = None,
        emissionprob_prior: Any = None,
        n_features: int | None = None,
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

    def _initialise_emission(self, initialiser: Initialiser) -> None:
        counts = self._initial_emissionprob(initialiser) * len(initialiser.x) / self.n_components
        self._initialise_dirichlet("emissionprob", counts)

    def _kernel_emission(self) -> Symbols:
        symbols = self.n_features or checks.width("emissionprob_posterior_", self.emissionprob_posterior_)
        self._check_prior_and_posterior("emissionprob", (self.n_components, symbols))
        return super()._kernel_emission()

    def _estep_begin(self) -> None:
        super()._estep_begin()
        self.emissionprob_log_subnorm_ = conjugates.expected_logarithms(self.emissionprob_posterior_)

    def _training_emission(self) -> Symbols:
        logarithms = np.maximum(self.emissionprob_log_subnorm_, NEVER)
        return Symbols.of_logarithms(checks.shaped("emissionprob_log_subnorm_", logarithms, self.emissionprob_.shape))

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        divergence = conjugates.dirichlet_divergence(self.emissionprob_posterior_, self.emissionprob_prior_)
        return super()._compute_lower_bound(curr_logprob) - divergence

    def _update_emission(self, emission_sums: np.ndarray) -> None:
        if "e" in self.params:
            self._update_dirichlet("emissionprob", emission_sums)


@with_emission_hooks
class VariationalGaussianHMM(SingleGaussians, _BuiltInVariationalHMM):
    """A Gaussian HMM with a normal-Wishart prior on each state's mean and precision.

    The precision Λ has a Wishart distribution with ν degrees of freedom (`dof`) and the inverse scale S (`scale`).
    Given Λ, the mean has a normal distribution about m (`means`) with the precision βΛ. As in hmmlearn, a diagonal or
    spherical `covariance_type` only restricts the form of S.
    """

    # There is no entry for "m", because `means_` is the same array as `means_posterior_`.
    _ATTRIBUTE_BY_LETTER: ClassVar = VariationalBaseHMM._ATTRIBUTE_BY_LETTER | {"c": "_covars_"}
    _LETTER_BY_DISTRIBUTION: ClassVar = {
        **VariationalBaseHMM._LETTER_BY_DISTRIBUTION,
        **prior_and_posterior("means", "m"),
        **prior_and_posterior("beta", "m"),
        **prior_and_posterior("dof", "c"),
        **prior_and_posterior("scale", "c"),
    }
    scale_prior: Any
    means_prior_: np.ndarray
    means_posterior_: np.ndarray
    beta_prior_: np.ndarray
    beta_posterior_: np.ndarray
    dof_prior_: Any  # a float if the covariances are tied, and otherwise an array
    dof_posterior_: Any
    scale_prior_: np.ndarray
    scale_posterior_: np.ndarray

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "full",
        startprob_prior: Any = None,
        transmat_prior: Any = None,
        means_prior: Any = None,
        beta_prior: Any = None,
        dof_prior: Any = None,
        scale_prior: Any = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 100,
        tol: float = 1e-6,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        *,
        topology: str = "ergodic",
        n_init: int = 1,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    @property
    def means_(self) -> np.ndarray:
        """The expected means [state, feature], which are `means_posterior_`."""
        return self.means_posterior_

    @means_.setter
    def means_(self, value: np.ndarray) -> None:
        self.means_posterior_ = value

    def _normal_wishart_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each parameter of the prior, which is also its shape in the posterior."""
        states = self.n_components
        return {
            "means": (states, self.n_features),
            "beta": (states,),
            "dof": () if self.covariance_type == "tied" else (states,),
            "scale": self._covars_shape(self.n_features),
        }

    def _initialise_priors(self, initialiser: Initialiser) -> None:
        identity = np.eye(self.n_features) if self._has_matrices else 1.0
        defaults = {
            "means": initialiser.x.mean(axis=0),
            "beta": 1,
            "dof": self.n_features,
            "scale": _SMALL_VARIANCE * identity,
        }
        for name, shape in self._normal_wishart_shapes().items():
            if self._should_initialise(f"{name}_prior_"):
                prior = self._prior_from_argument(f"{name}_prior", defaults[name], shape)
                if name == "scale" and np.ndim(self.scale_prior) == 0:  # one number stands for a diagonal matrix
                    prior *= identity
                setattr(self, f"{name}_prior_", prior)

    def _initialise_emission(self, initialiser: Initialiser) -> None:
        self._initialise_priors(initialiser)
        shapes = self._normal_wishart_shapes()
        names = {name for name in shapes if self._should_initialise(f"{name}_posterior_")}
        if not names:
            return
        groups = initialiser.state_groups()
        counts = normalised(np.array([len(group) for group in groups])) * len(initialiser.x)
        if "means" in names:
            self.means_posterior_ = np.array([group.mean(axis=0) for group in groups])
        if "beta" in names:
            self.beta_posterior_ = counts
        if "dof" in names:
            pooled_counts = counts.sum() if self.covariance_type == "tied" else counts
            self.dof_posterior_ = np.maximum(pooled_counts, self.n_features)
        if "scale" in names:
            self._covars_ = np.full(shapes["scale"], self._initial_covariance(initialiser, _SMALL_VARIANCE))
            dof = checks.shaped("dof_posterior_", self.dof_posterior_, shapes["dof"])
            self.scale_posterior_ = self._covars_ * with_trailing_axes(dof, self._covars_)

    def _check_normal_wishart(self, stage: Literal["prior", "posterior"]) -> None:
        arrays = {}
        for name, shape in self._normal_wishart_shapes().items():
            attribute = f"{name}_{stage}_"
            array = checks.shaped(attribute, getattr(self, attribute), shape)
            setattr(self, attribute, array if array.ndim else float(array))
            arrays[name] = array
        for name, limit in (("beta", 0), ("dof", self.n_features - 1)):
            if not limit < arrays[name].min() <= arrays[name].max() < _MAX_COUNT:
                raise DataError(f"{name}_{stage}_ is out of range; give numbers above {limit}, below {_MAX_COUNT:g}")
        covariances.require_positive(arrays["scale"], self._has_matrices, f"scale_{stage}_")

    def _expected_covariances(self) -> np.ndarray:
        """Return the inverse of the expected precision, S / ν, in the type's compact shape."""
        return self.scale_posterior_ / with_trailing_axes(self.dof_posterior_, self.scale_posterior_)

    def _squared_distances_from_prior(self) -> np.ndarray:
        """Return (m − m₀)² for each state, as a matrix or its diagonal."""
        return outer_square(self.means_posterior_ - self.means_prior_, self._has_matrices)

    def _kernel_emission(self) -> Vectors:
        require_choice("covariance_type", self.covariance_type, covariances.TYPES)
        self.n_features = checks.width("means_posterior_", self.means_posterior_)
        self._check_normal_wishart("prior")
        self._check_normal_wishart("posterior")
        if not hasattr(self, "_covars_"):
            self._covars_ = self._expected_covariances()
        return super()._kernel_emission()

    def _training_emission(self) -> Vectors:
        self._check_normal_wishart("posterior")
        states = self.n_components
        features = self.n_features
        state_covariances = self._for_each_state(self._expected_covariances(), features)
        gaussians = Vectors.gaussian(np.ones((states, 1)), self.means_posterior_[:, None], state_covariances[:, None])
        dof = np.broadcast_to(self.dof_posterior_, states)
        offsets = conjugates.log_density_offsets(self.beta_posterior_, dof, features)
        # hmmlearn's lower bound lacks the Gaussian's term −½ log 2π. Cancelling it makes the two bounds comparable.
        return gaussians.with_offsets(offsets + features / 2 * np.log(2 * np.pi))

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        states = self.n_components
        features = self.n_features
        mean_divergences = conjugates.normal_divergences(
            self.beta_posterior_,
            self.beta_prior_,
            self._squared_distances_from_prior(),
            self._for_each_state(self._expected_covariances(), features),
        )
        precision_divergences = conjugates.wishart_divergences(
            np.broadcast_to(self.dof_posterior_, states),
            self._for_each_state(self.scale_posterior_, features),
            np.broadcast_to(self.dof_prior_, states),
            self._for_each_state(self.scale_prior_, features),
        )
        divergence = mean_divergences.sum() + precision_divergences[: self._distinct_covariances].sum()
        return super()._compute_lower_bound(curr_logprob) - float(divergence)

    def _update_emission(self, emission_sums: Moments) -> None:
        moments = emission_sums.of_single_component()
        shift = self._update_normal(moments) if "m" in self.params else np.zeros_like(self.means_posterior_)
        if "c" in self.params:
            self._update_wishart(moments, shift)

    def _update_normal(self, moments: Moments) -> np.ndarray:
        """Set β = β₀ + N and m = (β₀ m₀ + Σ w x) / β, and return how far m has moved."""
        self.beta_posterior_ = self.beta_prior_ + moments.counts
        weighted_prior_offsets = self.beta_prior_[:, None] * (self.means_prior_ - self.means_posterior_)
        shift = (weighted_prior_offsets + moments.firsts) / self.beta_posterior_[:, None]
        self.means_posterior_ = self.means_posterior_ + shift
        return shift

    def _update_wishart(self, moments: Moments, shift: np.ndarray) -> None:
        """Set ν = ν₀ + N and S = S₀ + Σ w (x − m)² + β₀ (m − m₀)², where m has just moved by `shift`."""
        squared_distances = self._squared_distances_from_prior()
        prior_scatter = with_trailing_axes(self.beta_prior_, squared_distances) * squared_distances
        scatter = covariances.scatter_about(moments, shift, self._has_matrices) + prior_scatter
        counts = moments.counts
        if self.covariance_type == "tied":
            scatter = scatter.sum(axis=0)
            counts = counts.sum()
        elif self.covariance_type == "spherical":
            scatter = scatter.mean(axis=1)
        self.dof_posterior_ = self.dof_prior_ + counts
        dof = with_trailing_axes(self.dof_posterior_, scatter)
        self._covars_ = self._raised_to_floor((self.scale_prior_ + scatter) / dof)
        self.scale_posterior_ = self._covars_ * dof

    def _free_emission_parameters(self) -> dict[str, int]:
        """Count β and the degrees of freedom too, as hmmlearn does."""
        gaussian = super()._free_emission_parameters()
        return {"m": gaussian["m"] + self.n_components, "c": gaussian["c"] + self._distinct_covariances}
