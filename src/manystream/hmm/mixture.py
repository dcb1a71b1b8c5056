"""A mixture of Gaussians for each state."""

from typing import Any, ClassVar

import numpy as np

from manystream.hmm import checks, covariances
from manystream.hmm.base import NO_DATA, BaseHMM, estimated
from manystream.hmm.batches import Workspace
from manystream.hmm.builtin import draws, with_emissions
from manystream.hmm.covariances import expanded, has_matrices, squared
from manystream.hmm.emissions import Moments, Vectors, in_lanes
from manystream.hmm.gaussian import EstimatedNormal
from manystream.hmm.hooks import Statistics
from manystream.hmm.options import MAX_STATES
from manystream.hmm.starting import Start, clusters
from manystream.kernels.devices import CpuDevice
from manystream.runtime.errors import require_choice

_POOLED_AXES = {"tied": 1, "spherical": 2}  # of the components, and of the features


@with_emissions
class GMMHMM(EstimatedNormal):
    """A "tied" covariance is shared by one state's components."""

    _LEARNT: ClassVar = BaseHMM._LEARNT | {"m": "means_", "c": "covars_", "w": "weights_"}
    n_mix: int
    weights_prior: Any
    weights_: np.ndarray
    covars_: np.ndarray

    def __init__(
        self, n_components: int = 1, n_mix: int = 1, min_covar: float = 1e-3, startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0, weights_prior: Any = 1.0, means_prior: Any = 0.0, means_weight: Any = 0.0,
        covars_prior: Any = None, covars_weight: Any = None, algorithm: str = "viterbi", covariance_type: str = "diag",
        random_state: Any = None, n_iter: int = 10, tol: float = 1e-2, verbose: bool = False, params: str = "stmcw",
        init_params: str = "stmcw", implementation: str = "log", *, variance_floor: float = 0.0,
        topology: str = "ergodic", n_init: int = 1, device: str = "auto", threads: int | None = None,
    ) -> None:  # fmt: skip
        self._keep(locals())

    def _shape(self) -> tuple[int, ...]:
        """Of `covars_`."""
        states, mix, features = self.n_components, self.n_mix, self.n_features
        shapes = {"diag": (mix, features), "full": (mix, features, features), "tied": (features, features)}
        return states, *shapes.get(self.covariance_type, (mix,))

    def _spread_out(self) -> np.ndarray:
        kind, own = self.covariance_type, self.covars_
        own = own[:, None] if kind == "tied" else own[..., None] if kind == "spherical" else own
        return np.broadcast_to(own, (*self.means_.shape, self.n_features)[: 3 + has_matrices(kind)])

    def _check_settings(self) -> None:
        super()._check_settings()
        checks.require_whole("n_mix", self.n_mix, 1, MAX_STATES)

    def _prior_shapes(self) -> dict[str, tuple[int, ...]]:
        components, spreads = (self.n_components, self.n_mix), self._shape()
        shapes = {
            "weights_prior": components,
            "means_weight": components,
            "means_prior": (*components, self.n_features),
        }
        if self.covars_prior is not None:
            shapes["covars_prior"] = spreads
        if self.covars_weight is not None:
            shapes["covars_weight"] = spreads[:-2] if has_matrices(self.covariance_type) else spreads
        return super()._prior_shapes() | shapes

    def _initialise(self, start: Start) -> None:
        if self._wants("weights_"):
            self.weights_ = np.full((self.n_components, self.n_mix), 1 / self.n_mix)
        if self._wants("means_"):
            parts = (clusters(group, self.n_mix, start.random) for group in start.groups_by_company(self.n_mix))
            self.means_ = np.array([[part.mean(axis=0) for part in own] for own in parts])
        if self._wants("covars_"):
            self.covars_ = np.full(self._shape(), self._first_covariance(start, self.min_covar))

    def _emission(self) -> Vectors:
        require_choice("covariance_type", self.covariance_type, covariances.TYPES)
        checks.require_whole("n_mix", self.n_mix, 1, MAX_STATES)
        self.n_features = checks.width("means_", self.means_)
        self.weights_ = checks.distributions("weights_", self.weights_, (self.n_components, self.n_mix))
        self.means_ = checks.shaped("means_", self.means_, (*self.weights_.shape, self.n_features))
        self.covars_ = checks.shaped("covars_", self.covars_, self._shape())
        covariances.require_positive(self.covars_, has_matrices(self.covariance_type))
        return Vectors.gaussian(self.weights_, self.means_, self._spread_out())

    def _weighted_prior_means(self) -> np.ndarray:
        return np.broadcast_to(self.means_weight, self.weights_.shape)[..., None] * self.means_prior

    def _no_sums(self) -> Statistics:
        counts = {"post_mix_sum": np.zeros(self.weights_.shape), "post_sum": np.zeros(self.n_components)}
        weighted_means = self._weighted_prior_means() + np.zeros(self.means_.shape)
        return counts | {"m_n": weighted_means, "c_n": np.zeros(self._shape())}

    def _plain_sums(self, emitted: Moments) -> Statistics:
        """The squares stay about the means, and are pooled as the covariances are."""
        counts, kind = emitted.counts, self.covariance_type
        sums = {"post_mix_sum": counts, "post_sum": counts.sum(axis=1)}
        sums["m_n"] = emitted.firsts + counts[..., None] * self.means_
        sums["c_n"] = emitted.seconds.sum(axis=_POOLED_AXES.get(kind, ()))
        return sums

    def _add_sequence(self, stats: Statistics, x: np.ndarray, posteriors: np.ndarray) -> None:
        emission, device, states = self._emission(), CpuDevice(), self.n_components
        x = self._kernel_rows(self._observations(x, None)[0])
        shares, weights = Workspace(device, states).scores(emission, x)
        weights[:] = in_lanes(checks.shaped("posteriors", posteriors, (len(x), states)).T[:, None])
        sums = np.zeros(emission.sums_shape)
        emission.add(device, x, shares, weights, sums)
        self._add_emitted(stats, emission.unpack(sums, states))

    def _emitted(self, stats: Statistics) -> Moments:
        """Pooled squares are shared out evenly, which leaves their sum as it is."""
        counts, squares = stats["post_mix_sum"], stats["c_n"]
        firsts = stats["m_n"] - self._weighted_prior_means() - counts[..., None] * self.means_
        if axis := _POOLED_AXES.get(self.covariance_type):
            shares = self.means_.shape[axis]
            squares = np.repeat(np.expand_dims(squares / shares, axis), shares, axis)
        return Moments(counts, firsts, squares)

    def _with_priors(self, scatter: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An inverse Wishart for matrices, and an inverse gamma for the rest. The defaults are hmmlearn's."""
        kind, features, prior, weight = self.covariance_type, self.n_features, self.covars_prior, self.covars_weight
        if has_matrices(kind):
            if kind == "tied":
                scatter, counts = scatter.sum(axis=1), counts.sum(axis=1)
            if weight is not None:
                counts = counts + (np.asarray(weight) + features + 1 + (self.n_mix if kind == "tied" else 1))
            return scatter + (0 if prior is None else prior), expanded(counts, scatter)
        if kind == "diag":
            counts = counts[..., None] + (0 if prior is None else 2 * np.asarray(prior) + 3)
        else:
            added = -self.n_mix if prior is None else 2 * np.asarray(prior) + 2
            scatter, counts = scatter.sum(axis=-1), features * (counts + 1) + added
        return scatter + (0 if weight is None else 2 * np.asarray(weight)), counts

    def _maximise(self, emitted: Moments) -> None:
        weight = np.broadcast_to(self.means_weight, self.weights_.shape)[..., None]
        self.means_ = self.means_ + self._mean_shift(emitted, self.means_, self.means_prior, weight)
        if "w" in self.params:
            self.weights_ = estimated(self.weights_, emitted.counts, self.weights_prior)
        if "c" in self.params:  # about the means of the last iteration, as in hmmlearn
            pull = squared(np.sqrt(weight) * (self.means_ - self.means_prior), has_matrices(self.covariance_type))
            scatter, counts = self._with_priors(emitted.seconds + pull, emitted.counts)
            known = (counts > NO_DATA) & (scatter.ndim != 2 or emitted.counts > NO_DATA)
            new = np.where(known, scatter / np.maximum(counts, NO_DATA), self.covars_)
            self.covars_ = self._floored(new)

    def _draw(self, states: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        chosen = states * self.n_mix + draws(self.weights_, states, random)
        return covariances.draw(np.concatenate(self.means_), np.concatenate(self._spread_out()), chosen, random)

    def _free_emission_parameters(self) -> dict[str, int]:
        """hmmlearn counts the weights once, not for each state, and so do we."""
        owners = self.n_components * (1 if self.covariance_type == "tied" else self.n_mix)
        spreads = owners * covariances.free_numbers(self.covariance_type, self.n_features)
        return {"m": self.n_components * self.n_mix * self.n_features, "c": spreads, "w": self.n_mix - 1}
