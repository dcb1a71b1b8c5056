"""The emission distributions of the states, in the layout that the kernels take.

The rest of the package indexes parameters as [state, component, ...]. The kernels take them as [..., column], with the
columns that `kernels.emission` describes. A score is a log density.
"""

from typing import NamedTuple

import numpy as np

from manystream.kernels import DOUBLE_LANES, Array, padded
from manystream.kernels.devices import Device
from manystream.kernels.emission import DIAGONAL, LINEAR, TRIANGULAR, Densities
from manystream.kernels.sparse import NEVER
from manystream.runtime.errors import DataError

_LARGEST_TERM = 1e200  # its product with an observation is finite, so no score is ∞ − ∞


def finite_log(probabilities: np.ndarray) -> np.ndarray:
    """Return the logarithms, with `NEVER` in place of −∞, as the kernels need."""
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(probabilities), NEVER)


def with_infinities(logarithms: np.ndarray) -> np.ndarray:
    """Return a kernel's logarithms with −∞ in place of those that are near `NEVER` or below it."""
    return np.where(logarithms > NEVER / 2, logarithms, -np.inf)


def to_columns(array: np.ndarray, padding: float = 0.0) -> np.ndarray:
    """Return an array [state, component, ...] as [..., column]. The columns that no state has hold `padding`."""
    states, components, *other_axes = array.shape
    out = np.full((*other_axes, components, padded(states, DOUBLE_LANES)), padding)
    out[..., :states] = np.moveaxis(array, (0, 1), (-1, -2))
    return out.reshape(*other_axes, -1)


class Moments(NamedTuple):
    """Each component's sums over the steps, where w is its posterior and d is the observation less its centre."""

    counts: np.ndarray  # Σ w, as [state, component]
    firsts: np.ndarray  # Σ w d, as [state, component, feature]
    seconds: np.ndarray  # Σ w d² in the same shape, or Σ w d ⊗ d with one more axis

    def of_single_component(self) -> "Moments":
        """Return the sums without their axis of components, for a model that has one component a state."""
        return Moments(self.counts[:, 0], self.firsts[:, 0], self.seconds[:, 0])


class Vectors(NamedTuple):
    """Emissions of observations that are rows of numbers: Gaussians, their mixtures, and counts."""

    densities: Densities
    centres: Array  # [feature, column]: the points about which the moments are summed

    @classmethod
    def linear(cls, constants: np.ndarray, factors: np.ndarray) -> "Vectors":
        """Return emissions whose score is `constants` [state] + x · `factors` [state, feature]."""
        factor_columns = to_columns(factors[:, None])
        densities = Densities(LINEAR, to_columns(constants[:, None], NEVER), factor_columns, None)
        return cls(densities, np.zeros_like(factor_columns))

    @classmethod
    def gaussian(cls, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> "Vectors":
        """Return mixtures of Gaussians with `weights` [state, component] and `means` [state, component, feature].

        `covariances` has a matrix or its diagonal for each component. With Σ = L Lᵀ, the kernel's F is L⁻¹ / √2.
        """
        features = means.shape[-1]
        if covariances.ndim == means.ndim:
            structure = DIAGONAL
            factors = diagonal = np.sqrt(0.5 / covariances)
            shifts = factors * means
        else:
            structure = TRIANGULAR
            matrices = np.tril(np.linalg.inv(np.linalg.cholesky(covariances))) * np.sqrt(0.5)
            factors = matrices[..., *np.tril_indices(features)]
            diagonal = np.einsum("kmii->kmi", matrices)
            shifts = np.einsum("kmij,kmj->kmi", matrices, means)
        constants = finite_log(weights) + np.log(diagonal).sum(axis=-1) - features / 2 * np.log(np.pi)
        if not np.abs(factors).max() < _LARGEST_TERM or not np.abs(shifts).max() < _LARGEST_TERM:
            raise DataError("covars_ are too small, or means_ too large, to compute with; rescale the data and model")
        densities = Densities(structure, to_columns(constants, NEVER), to_columns(factors), to_columns(shifts))
        return cls(densities, to_columns(means))

    def with_offsets(self, offsets: np.ndarray) -> "Vectors":
        """Return these emissions with `offsets` [state] added to the scores. Each state must have one component."""
        constants = self.densities.constants + to_columns(offsets[:, None])
        return self._replace(densities=self.densities._replace(constants=constants))

    @property
    def terms(self) -> int:
        """The number of terms in one component's score, from which the cost of a batch is estimated."""
        return len(self.densities.factors)

    @property
    def sums_shape(self) -> tuple[int, int]:
        """The shape [moment, column] of the array that `accumulate` adds to."""
        features, columns = self.centres.shape
        return 1 + features + len(self.densities.factors), columns

    def score(self, device: Device, x: Array, components: Array, out: Array) -> None:
        """Set `out` to the states' scores, and `components` to each component's share of its state's density.

        If each state has one component, `components` must be the same array as `out`.
        """
        device.emission.score(x, self.densities, components)
        if components is not out:
            device.emission.mix(components, out)

    def accumulate(self, device: Device, x: Array, components: Array, posteriors: Array, sums: Array) -> None:
        """Add the moments of `x` to `sums`. `components` is as `score` left it, and is overwritten."""
        if components is not posteriors:
            device.emission.spread(posteriors, components)
        device.emission.moments(x, components, self.centres, sums)

    def unpack(self, sums: np.ndarray, states: int) -> Moments:
        """Return what `accumulate` has summed, indexed by state and component."""
        features = len(self.centres)
        by_state = sums.reshape(len(sums), -1, padded(states, DOUBLE_LANES))[..., :states].T
        counts, firsts, seconds, cross_products = np.split(by_state, [1, 1 + features, 1 + 2 * features], axis=-1)
        if self.densities.structure == TRIANGULAR:
            seconds = seconds[..., None] * np.eye(features)
            i, j = np.tril_indices(features, -1)
            seconds[..., i, j] = seconds[..., j, i] = cross_products
        return Moments(counts[..., 0], firsts, seconds)


class Symbols(NamedTuple):
    """Emissions of observations that are one column of int32 symbols. The methods match those of `Vectors`."""

    table: Array  # [symbol, column]: log probabilities

    @classmethod
    def of(cls, probabilities: np.ndarray) -> "Symbols":
        """Return the emissions with these probabilities [state, symbol]."""
        return cls.of_logarithms(finite_log(probabilities))

    @classmethod
    def of_logarithms(cls, logarithms: np.ndarray) -> "Symbols":
        """Return the emissions with these finite log probabilities [state, symbol]."""
        return cls(to_columns(logarithms[:, None], NEVER))

    @property
    def terms(self) -> int:
        return 1

    @property
    def sums_shape(self) -> tuple[int, int]:
        return tuple(self.table.shape)

    def score(self, device: Device, x: Array, components: Array, out: Array) -> None:
        device.emission.look_up(x[:, 0], self.table, out)

    def accumulate(self, device: Device, x: Array, components: Array, posteriors: Array, sums: Array) -> None:
        device.emission.tally(x[:, 0], posteriors, sums)

    def unpack(self, sums: np.ndarray, states: int) -> np.ndarray:
        """Return the expected counts [state, symbol]."""
        return sums[:, :states].T


class Precomputed(NamedTuple):
    """Emissions whose scores a subclass has computed, so that the "observations" are those scores [step, state]."""

    states: int

    @property
    def terms(self) -> int:
        return self.states

    @property
    def sums_shape(self) -> tuple[int, int]:
        return 1, padded(self.states, DOUBLE_LANES)

    def score(self, device: Device, x: Array, components: Array, out: Array) -> None:
        out[:, : self.states] = x
        out[:, self.states :] = NEVER

    def accumulate(self, device: Device, x: Array, components: Array, posteriors: Array, sums: Array) -> None:
        """Do nothing, since the subclass keeps the sums."""

    def unpack(self, sums: np.ndarray, states: int) -> None:
        return None


Emission = Vectors | Symbols | Precomputed
