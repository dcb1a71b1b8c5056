"""A Gaussian for each state."""

from typing import Any, ClassVar

import numpy as np

from manystream.hmm import checks, covariances
from manystream.hmm.base import NO_DATA, BaseHMM
from manystream.hmm.builtin import BuiltIn, Estimated, with_emissions
from manystream.hmm.covariances import Floor, expanded, has_matrices, squared
from manystream.hmm.emissions import Moments, Vectors
from manystream.hmm.hooks import Statistics
from manystream.hmm.starting import Start
from manystream.runtime.errors import require_choice


class Normal(BuiltIn):
    """What all Gaussian emissions share."""

    covariance_type: str
    means_prior: Any
    means_: np.ndarray
    variance_floor: float = 0.0
    _floor: Floor  # set once training has seen the data

    def _spread_out(self) -> np.ndarray:
        """A covariance, or its diagonal, for each state and component."""
        raise NotImplementedError

    def _check_settings(self) -> None:
        super()._check_settings()
        require_choice("covariance_type", self.covariance_type, covariances.TYPES)
        checks.require_number("variance_floor", self.variance_floor, 0, 1)

    def _fit_once(self, x: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
        if self._overrides("_init"):  # which need not call ours
            self._floor = Floor.of(self._prepared(x), self.variance_floor)
        return super()._fit_once(x, lengths)

    def _begin(self, data: Any, lengths: Any) -> Start:
        start = super()._begin(data, lengths)
        start = start._replace(x=self._prepared(start.x))
        self._floor = Floor.of(start.x, self.variance_floor)
        return start

    def _floored(self, estimates: np.ndarray) -> np.ndarray:
        # A subclass may model only some of the columns.
        if not hasattr(self, "_floor") or len(self._floor.variances) != self.n_features:
            return estimates
        return self._floor.applied(estimates, self.covariance_type)

    def _first_covariance(self, start: Start, added: float) -> np.ndarray:
        whole = self._floored(covariances.overall(start.x[start.sample_rows()], self.covariance_type, added))
        return whole.mean() if self.covariance_type == "spherical" else whole


class EstimatedNormal(Normal, Estimated):
    """What a single Gaussian and a mixture share under Baum-Welch."""

    min_covar: float
    means_weight: Any
    covars_prior: Any
    covars_weight: Any

    def _check_settings(self) -> None:
        super()._check_settings()
        checks.require_number("min_covar", self.min_covar, 0, 1e200)

    def _mean_shift(self, moments: Moments, means: np.ndarray, prior: Any, weight: Any) -> np.ndarray:
        totals = weight + moments.counts[..., None]
        shift = (weight * (prior - means) + moments.firsts) / np.maximum(totals, NO_DATA)
        return np.where(totals > NO_DATA, shift, 0) * ("m" in self.params)

    def _warn(self, visits: np.ndarray) -> None:
        super()._warn(visits)
        if "c" in self.params:
            self._floor.warn(self._spread_out(), self.covariance_type)


class Single(Normal):
    """What the two models with one Gaussian for each state share."""

    @property
    def covars_(self) -> np.ndarray:
        """A matrix for each state, whatever the type. It is set in the type's own shape, or in this one."""
        if self.covariance_type == "full":
            return self._covars_  # not a copy, so that one state's matrix can be set
        own = self._spread_out()[:, 0]
        return own.copy() if own.ndim == 3 else own[..., None] * np.eye(own.shape[1])

    @covars_.setter
    def covars_(self, value: Any) -> None:
        kind, given = self.covariance_type, checks.floats("covars_", value).copy()
        require_choice("covariance_type", kind, covariances.TYPES)
        if kind == "spherical" and given.size == self.n_components:
            given = given.ravel()
        elif given.ndim == 3 and kind != "full":
            given = covariances.compact(given, kind)
        covariances.require_positive(given, has_matrices(kind))
        self._covars_ = given

    def _own_shape(self, features: int) -> tuple[int, ...]:
        """Return the shape in which this type of covariance is set."""
        states = self.n_components
        shapes = {"full": (states, features, features), "tied": (features, features), "diag": (states, features)}
        return shapes.get(self.covariance_type, (states,))

    def _for_each_state(self, own: np.ndarray, features: int) -> np.ndarray:
        """Turn an array in the type's own shape into a matrix, or its diagonal, for each state."""
        shape = (self.n_components, features, features)[: 2 + has_matrices(self.covariance_type)]
        return np.broadcast_to(own[:, None] if own.ndim == 1 else own, shape)

    def _spread_out(self) -> np.ndarray:
        given = self._covars_
        features = checks.width("means_", self.means_) if hasattr(self, "means_") else self.n_features
        shapes = [self._own_shape(features)]
        if self.covariance_type == "spherical":
            shapes += [(self.n_components, 1), (self.n_components, features)]
        return self._for_each_state(checks.shaped("covars_", given, *shapes), features)[:, None]

    def _emission(self) -> Vectors:
        require_choice("covariance_type", self.covariance_type, covariances.TYPES)
        self.n_features = checks.width("means_", self.means_)
        self.means_ = checks.shaped("means_", self.means_, (self.n_components, self.n_features))
        covariances.require_positive(own := self._spread_out(), has_matrices(self.covariance_type))
        return Vectors.gaussian(np.ones((self.n_components, 1)), self.means_[:, None], own)

    @property
    def _squares_key(self) -> str:
        return "obs*obs.T" if has_matrices(self.covariance_type) else "obs**2"

    def _no_sums(self) -> Statistics:
        states, features = self.n_components, self.n_features
        sums = {"post": np.zeros(states), "obs": np.zeros((states, features)), "obs**2": np.zeros((states, features))}
        if has_matrices(self.covariance_type):
            sums["obs*obs.T"] = np.zeros((states, features, features))
        return sums

    def _plain_sums(self, emitted: Moments) -> Statistics:
        about_zero = covariances.moved(emitted, -self.means_[:, None], has_matrices(self.covariance_type))
        return {key: sums[:, 0] for key, sums in zip(("post", "obs", self._squares_key), about_zero, strict=True)}

    def _add_sequence(self, stats: Statistics, x: np.ndarray, posteriors: np.ndarray) -> None:
        x = self._prepared(x)
        stats["post"] += posteriors.sum(axis=0)
        stats["obs"] += posteriors.T @ x
        if has_matrices(self.covariance_type):
            for state, weights in enumerate(posteriors.T):
                stats["obs*obs.T"][state] += (x.T * weights) @ x
        else:
            stats["obs**2"] += posteriors.T @ np.square(x)

    def _emitted(self, stats: Statistics) -> Moments:
        about_zero = Moments(*(stats[key][:, None] for key in ("post", "obs", self._squares_key)))
        return covariances.moved(about_zero, self.means_[:, None], has_matrices(self.covariance_type))

    def _draw(self, states: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        return covariances.draw(self.means_, self._spread_out()[:, 0], states, random)

    def _free_emission_parameters(self) -> dict[str, int]:
        owners = 1 if self.covariance_type == "tied" else self.n_components
        spreads = owners * covariances.free_numbers(self.covariance_type, self.n_features)
        return {"m": self.n_components * self.n_features, "c": spreads}


@with_emissions
class GaussianHMM(Single, EstimatedNormal):
    """`variance_floor` is a share of each feature's variance in all the data. `min_covar` is added at the start."""

    _LEARNT: ClassVar = BaseHMM._LEARNT | {"m": "means_", "c": "_covars_"}

    def __init__(
        self, n_components: int = 1, covariance_type: str = "diag", min_covar: float = 1e-3, startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0, means_prior: Any = 0, means_weight: Any = 0, covars_prior: Any = 1e-2,
        covars_weight: Any = 1, algorithm: str = "viterbi", random_state: Any = None, n_iter: int = 10,
        tol: float = 1e-2, verbose: bool = False, params: str = "stmc", init_params: str = "stmc",
        implementation: str = "log", *, variance_floor: float = 0.0, topology: str = "ergodic", n_init: int = 1,
        device: str = "auto", threads: int | None = None,
    ) -> None:  # fmt: skip
        self._keep(locals())

    def _prior_shapes(self) -> dict[str, tuple[int, ...]]:
        means = self.n_components, self.n_features
        spreads = self._own_shape(self.n_features) if has_matrices(self.covariance_type) else means
        shapes = {"means_prior": means, "means_weight": means, "covars_prior": spreads, "covars_weight": spreads}
        return super()._prior_shapes() | shapes

    def _initialise(self, start: Start) -> None:
        if self._wants("means_"):
            self.means_ = np.array([group.mean(axis=0) for group in start.groups()])
        if self._wants("_covars_"):
            self._covars_ = np.full(self._own_shape(self.n_features), self._first_covariance(start, self.min_covar))

    def _maximise(self, emitted: Moments) -> None:
        kind, moments = self.covariance_type, Moments(*(part[:, 0] for part in emitted))
        shift = self._mean_shift(moments, self.means_, self.means_prior, self.means_weight)
        matrices = has_matrices(kind)
        self.means_ = self.means_ + shift
        if "c" not in self.params:
            return
        pull = squared(np.sqrt(self.means_weight) * (self.means_ - self.means_prior), matrices)
        scatter = covariances.scatter(moments, shift, matrices) + pull
        counts = expanded(moments.counts, scatter)
        if kind == "tied":
            scatter, counts = scatter.sum(axis=0), counts.sum()
        counts = counts + np.maximum(np.subtract(self.covars_weight, self.n_features if matrices else 1), 0)
        new = (self.covars_prior + scatter) / np.maximum(counts, NO_DATA if matrices else 1e-5)
        if kind == "spherical":
            new[:] = new.mean(axis=1, keepdims=True)
        if kind != "tied":
            new = np.where(counts > NO_DATA, new, self._spread_out()[:, 0])
        self._covars_ = self._floored(new)
