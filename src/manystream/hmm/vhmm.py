"""The two models that are trained by variational Bayes, as in `hmmlearn.vhmm`."""

from typing import Any, ClassVar

import numpy as np

from manystream.hmm import checks, conjugates, covariances
from manystream.hmm.builtin import BuiltIn, with_emissions
from manystream.hmm.covariances import expanded, has_matrices, squared
from manystream.hmm.discrete import Categorical, normalised
from manystream.hmm.emissions import Moments, Symbols, Vectors
from manystream.hmm.gaussian import Single
from manystream.hmm.starting import Start
from manystream.hmm.variational import VariationalBaseHMM, prior_and_posterior
from manystream.kernels.sparse import NEVER
from manystream.runtime.errors import DataError, require_choice

__all__ = ["VariationalCategoricalHMM", "VariationalGaussianHMM"]

_SMALL_VARIANCE = 1e-3  # hmmlearn's default for the prior's scale, which it also adds at the start
_MOST_COUNTS = 1e100


class _Variational(BuiltIn, VariationalBaseHMM):
    def _compute_subnorm_log_likelihood(self, X: np.ndarray) -> np.ndarray:
        return self._scores(self._training_emission(), X)


@with_emissions
class VariationalCategoricalHMM(Categorical, _Variational):
    """`X` is one column of symbols, numbered from 0. Each state's symbols have a Dirichlet prior."""

    _LEARNT: ClassVar = VariationalBaseHMM._LEARNT | {"e": "emissionprob_"}
    _DISTRIBUTIONS: ClassVar = VariationalBaseHMM._DISTRIBUTIONS | prior_and_posterior("emissionprob", "e")
    _EVENNESS: ClassVar[float | None] = 0.3  # uneven transitions let it drop spare states sooner
    emissionprob_prior_: np.ndarray
    emissionprob_posterior_: np.ndarray

    def __init__(
        self, n_components: int = 1, startprob_prior: Any = None, transmat_prior: Any = None,
        emissionprob_prior: Any = None, n_features: int | None = None, algorithm: str = "viterbi",
        random_state: Any = None, n_iter: int = 100, tol: float = 1e-6, verbose: bool = False, params: str = "ste",
        init_params: str = "ste", implementation: str = "log", *, topology: str = "ergodic", n_init: int = 1,
        device: str = "auto", threads: int | None = None,
    ) -> None:  # fmt: skip
        self._keep(locals())

    def _initialise(self, start: Start) -> None:
        self._start_dirichlet("emissionprob", self._first_table(start) * len(start.x) / self.n_components)

    def _emission(self) -> Symbols:
        symbols = self.n_features or checks.width("emissionprob_posterior_", self.emissionprob_posterior_)
        self._check_dirichlet("emissionprob", (self.n_components, symbols))
        return super()._emission()

    def _estep_begin(self) -> None:
        super()._estep_begin()
        self.emissionprob_log_subnorm_ = conjugates.expected_logarithms(self.emissionprob_posterior_)

    def _training_emission(self) -> Symbols:
        floored = np.maximum(self.emissionprob_log_subnorm_, NEVER)
        return Symbols.of_logarithms(checks.shaped("emissionprob_log_subnorm_", floored, self.emissionprob_.shape))

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        divergence = conjugates.dirichlet_divergence(self.emissionprob_posterior_, self.emissionprob_prior_)
        return super()._compute_lower_bound(curr_logprob) - divergence

    def _maximise(self, emitted: np.ndarray) -> None:
        if "e" in self.params:
            self._update_dirichlet("emissionprob", emitted)


@with_emissions
class VariationalGaussianHMM(Single, _Variational):
    """Each state's precision Λ has a Wishart prior (dof, inverse scale), and its mean a normal one of precision βΛ.

    As in hmmlearn, a diagonal or spherical type only restricts the form of the Wishart's scale.
    """

    _LEARNT: ClassVar = VariationalBaseHMM._LEARNT | {"c": "_covars_"}  # `means_` is the posterior's own array
    _DISTRIBUTIONS: ClassVar = (
        VariationalBaseHMM._DISTRIBUTIONS
        | prior_and_posterior("means", "m")
        | prior_and_posterior("beta", "m")
        | prior_and_posterior("dof", "c")
        | prior_and_posterior("scale", "c")
    )
    scale_prior: Any
    means_prior_: np.ndarray
    means_posterior_: np.ndarray
    beta_prior_: np.ndarray
    beta_posterior_: np.ndarray
    dof_prior_: Any  # one number if the covariances are tied
    dof_posterior_: Any
    scale_prior_: np.ndarray
    scale_posterior_: np.ndarray

    def __init__(
        self, n_components: int = 1, covariance_type: str = "full", startprob_prior: Any = None,
        transmat_prior: Any = None, means_prior: Any = None, beta_prior: Any = None, dof_prior: Any = None,
        scale_prior: Any = None, algorithm: str = "viterbi", random_state: Any = None, n_iter: int = 100,
        tol: float = 1e-6, verbose: bool = False, params: str = "stmc", init_params: str = "stmc",
        implementation: str = "log", *, topology: str = "ergodic", n_init: int = 1, device: str = "auto",
        threads: int | None = None,
    ) -> None:  # fmt: skip
        self._keep(locals())

    @property
    def means_(self) -> np.ndarray:
        return self.means_posterior_

    @means_.setter
    def means_(self, value: np.ndarray) -> None:
        self.means_posterior_ = value

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each prior, which is also that of its posterior."""
        states, features = self.n_components, self.n_features
        dof = () if self.covariance_type == "tied" else (states,)
        return {"means": (states, features), "beta": (states,), "dof": dof, "scale": self._own_shape(features)}

    def _start_priors(self, start: Start) -> None:
        unit = np.eye(self.n_features) if has_matrices(self.covariance_type) else 1.0
        defaults = {"means": start.x.mean(axis=0), "beta": 1, "dof": self.n_features, "scale": _SMALL_VARIANCE * unit}
        for name, shape in self._shapes().items():
            if self._wants(f"{name}_prior_"):
                prior = self._given_prior(f"{name}_prior", defaults[name], shape)
                if name == "scale" and np.ndim(self.scale_prior) == 0:
                    prior *= unit
                setattr(self, f"{name}_prior_", prior)

    def _initialise(self, start: Start) -> None:
        self._start_priors(start)
        wanted = {name for name in self._shapes() if self._wants(f"{name}_posterior_")}
        if not wanted:
            return
        groups = start.groups()
        counts = normalised(np.array([len(group) for group in groups])) * len(start.x)
        if "means" in wanted:
            self.means_posterior_ = np.array([group.mean(axis=0) for group in groups])
        if "beta" in wanted:
            self.beta_posterior_ = counts
        if "dof" in wanted:
            self.dof_posterior_ = np.maximum(
                counts.sum() if self.covariance_type == "tied" else counts, self.n_features
            )
        if "scale" in wanted:
            self._covars_ = np.full(self._shapes()["scale"], self._first_covariance(start, _SMALL_VARIANCE))
            dof = checks.shaped("dof_posterior_", self.dof_posterior_, self._shapes()["dof"])
            self.scale_posterior_ = self._covars_ * expanded(dof, self._covars_)

    def _check_normal_wishart(self, stage: str) -> None:
        """`stage` is "prior" or "posterior"."""
        arrays = {}
        for name, shape in self._shapes().items():
            attribute = f"{name}_{stage}_"
            arrays[name] = checks.shaped(attribute, getattr(self, attribute), shape)
            setattr(self, attribute, arrays[name] if shape else float(arrays[name]))
        for name, least in (("beta", 0), ("dof", self.n_features - 1)):
            if not least < arrays[name].min() <= arrays[name].max() < _MOST_COUNTS:
                raise DataError(f"{name}_{stage}_ is out of range; give numbers above {least}, below {_MOST_COUNTS:g}")
        covariances.require_positive(arrays["scale"], has_matrices(self.covariance_type), f"scale_{stage}_")

    def _expected_covariances(self) -> np.ndarray:
        """Return the inverse of the expected precision, S / ν, in the type's own shape."""
        return self.scale_posterior_ / expanded(self.dof_posterior_, self.scale_posterior_)

    def _emission(self) -> Vectors:
        require_choice("covariance_type", self.covariance_type, covariances.TYPES)
        self.n_features = checks.width("means_posterior_", self.means_posterior_)
        self._check_normal_wishart("prior")
        self._check_normal_wishart("posterior")
        if not hasattr(self, "_covars_"):
            self._covars_ = self._expected_covariances()
        return super()._emission()

    def _training_emission(self) -> Vectors:
        self._check_normal_wishart("posterior")
        states, features = self.n_components, self.n_features
        spreads = self._for_each_state(self._expected_covariances(), features)
        gaussians = Vectors.gaussian(np.ones((states, 1)), self.means_posterior_[:, None], spreads[:, None])
        dof = np.broadcast_to(self.dof_posterior_, states)
        left_out = features / 2 * np.log(2 * np.pi)  # hmmlearn's lower bound lacks this constant, and so does ours
        return gaussians.raised(conjugates.log_density_offsets(self.beta_posterior_, dof, features) + left_out)

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        states, features = self.n_components, self.n_features
        gaps = squared(self.means_posterior_ - self.means_prior_, has_matrices(self.covariance_type))
        spreads = self._for_each_state(self._expected_covariances(), features)
        of_means = conjugates.normal_divergences(self.beta_posterior_, self.beta_prior_, gaps, spreads)
        of_precisions = conjugates.wishart_divergences(
            np.broadcast_to(self.dof_posterior_, states),
            self._for_each_state(self.scale_posterior_, features),
            np.broadcast_to(self.dof_prior_, states),
            self._for_each_state(self.scale_prior_, features),
        )
        precisions = 1 if self.covariance_type == "tied" else states
        return super()._compute_lower_bound(curr_logprob) - float(of_means.sum() + of_precisions[:precisions].sum())

    def _maximise(self, emitted: Moments) -> None:
        """β = β₀ + N, m = (β₀ m₀ + Σ w x) / β, ν = ν₀ + N and S = S₀ + Σ w (x − m)² + β₀ (m − m₀)²."""
        kind, matrices = self.covariance_type, has_matrices(self.covariance_type)
        moments, shift = Moments(*(part[:, 0] for part in emitted)), np.zeros_like(self.means_posterior_)
        if "m" in self.params:
            self.beta_posterior_ = self.beta_prior_ + moments.counts
            pull = self.beta_prior_[:, None] * (self.means_prior_ - self.means_posterior_)
            shift = (pull + moments.firsts) / self.beta_posterior_[:, None]
            self.means_posterior_ = self.means_posterior_ + shift
        if "c" in self.params:
            gaps = squared(self.means_posterior_ - self.means_prior_, matrices)
            scatter = covariances.scatter(moments, shift, matrices) + expanded(self.beta_prior_, gaps) * gaps
            counts = moments.counts
            if kind == "tied":
                scatter, counts = scatter.sum(axis=0), counts.sum()
            elif kind == "spherical":
                scatter = scatter.mean(axis=1)
            self.dof_posterior_ = self.dof_prior_ + counts
            dof = expanded(self.dof_posterior_, scatter)
            self._covars_ = self._floored((self.scale_prior_ + scatter) / dof)
            self.scale_posterior_ = self._covars_ * dof

    def _free_emission_parameters(self) -> dict[str, int]:
        """hmmlearn counts β and the degrees of freedom too."""
        free = super()._free_emission_parameters()
        precisions = 1 if self.covariance_type == "tied" else self.n_components
        return {"m": free["m"] + self.n_components, "c": free["c"] + precisions}
