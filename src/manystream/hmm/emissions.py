"""What states emit, laid out for the kernels. Outside this file, arrays are [state, component, ...]."""

from typing import NamedTuple

import numpy as np

from manystream.kernels import DOUBLE_LANES, Array, padded
from manystream.kernels.devices import Device
from manystream.kernels.emission import DIAGONAL, LINEAR, TRIANGULAR, Densities
from manystream.kernels.sparse import NEVER
from manystream.runtime.errors import DataError

_LARGEST_TERM = 1e200  # its product with an observation is finite, so no score is ∞ − ∞


def logarithm(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(probabilities), NEVER)


def in_lanes(array: np.ndarray, fill: float = 0.0) -> np.ndarray:
    """[state, component, ...] becomes [..., column]."""
    states, components, *rest = array.shape
    out = np.full((*rest, components, padded(states, DOUBLE_LANES)), fill)
    out[..., :states] = np.moveaxis(array, (0, 1), (-1, -2))
    return out.reshape(*rest, -1)


class Moments(NamedTuple):
    """Weighted sums of 1, of d and of d² or d ⊗ d, where d is an observation less the component's centre."""

    counts: np.ndarray
    firsts: np.ndarray
    seconds: np.ndarray


class Vectors(NamedTuple):
    """Observations that are rows of numbers."""

    densities: Densities
    centres: Array

    @classmethod
    def linear(cls, constants: np.ndarray, factors: np.ndarray) -> "Vectors":
        own = in_lanes(factors[:, None])
        return cls(Densities(LINEAR, in_lanes(constants[:, None], NEVER), own, None), np.zeros_like(own))

    @classmethod
    def gaussian(cls, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> "Vectors":
        """`covariances` are matrices, or their diagonals. With Σ = L Lᵀ, the factors are L⁻¹ / √2."""
        features = means.shape[-1]
        if covariances.ndim == means.ndim:
            form, factors = DIAGONAL, np.sqrt(0.5 / covariances)
            shifts, diagonal = factors * means, factors
        else:
            inverse = np.tril(np.linalg.inv(np.linalg.cholesky(covariances))) * np.sqrt(0.5)
            form, factors = TRIANGULAR, inverse[..., *np.tril_indices(features)]
            shifts, diagonal = np.einsum("kmij,kmj->kmi", inverse, means), np.einsum("kmii->kmi", inverse)
        constants = logarithm(weights) + np.log(diagonal).sum(axis=-1) - features / 2 * np.log(np.pi)
        if not np.abs(factors).max() < _LARGEST_TERM or not np.abs(shifts).max() < _LARGEST_TERM:
            raise DataError("covars_ are too small, or means_ too large, to compute with; rescale the data and model")
        return cls(Densities(form, in_lanes(constants, NEVER), in_lanes(factors), in_lanes(shifts)), in_lanes(means))

    def raised(self, offsets: np.ndarray) -> "Vectors":
        """Add a number to each state's log density. A state has one component."""
        constants = self.densities.constants + in_lanes(offsets[:, None])
        return self._replace(densities=self.densities._replace(constants=constants))

    @property
    def terms(self) -> int:
        """In one component's score."""
        return len(self.densities.factors)

    @property
    def sums_shape(self) -> tuple[int, int]:
        features, columns = self.centres.shape
        return 1 + features + len(self.densities.factors), columns

    def score(self, device: Device, x: Array, components: Array, out: Array) -> None:
        """With one component to a state, `components` is `out`."""
        device.emission.score(x, self.densities, components)
        if components is not out:
            device.emission.mix(components, out)

    def add(self, device: Device, x: Array, components: Array, posteriors: Array, sums: Array) -> None:
        if components is not posteriors:
            device.emission.spread(posteriors, components)
        device.emission.moments(x, components, self.centres, sums)

    def unpack(self, sums: np.ndarray, states: int) -> Moments:
        features = len(self.centres)
        own = sums.reshape(len(sums), -1, padded(states, DOUBLE_LANES))[..., :states].T
        counts, firsts, seconds, crossed = np.split(own, [1, 1 + features, 1 + 2 * features], axis=-1)
        if self.densities.form == TRIANGULAR:
            seconds, (i, j) = seconds[..., None] * np.eye(features), np.tril_indices(features, -1)
            seconds[..., i, j] = seconds[..., j, i] = crossed
        return Moments(counts[..., 0], firsts, seconds)


class Symbols(NamedTuple):
    table: Array

    @classmethod
    def of(cls, probabilities: np.ndarray) -> "Symbols":
        return cls.of_logarithms(logarithm(probabilities))

    @classmethod
    def of_logarithms(cls, logarithms: np.ndarray) -> "Symbols":
        return cls(in_lanes(logarithms[:, None], NEVER))

    @property
    def terms(self) -> int:
        return 1

    @property
    def sums_shape(self) -> tuple[int, int]:
        return tuple(self.table.shape)

    def score(self, device: Device, x: Array, components: Array, out: Array) -> None:
        device.emission.look_up(x[:, 0], self.table, out)

    def add(self, device: Device, x: Array, components: Array, posteriors: Array, sums: Array) -> None:
        device.emission.tally(x[:, 0], posteriors, sums)

    def unpack(self, sums: np.ndarray, states: int) -> np.ndarray:
        return sums[:, :states].T


class Given(NamedTuple):
    """Each row of observations is already the states' log densities, which a subclass computed."""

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

    def add(self, device: Device, x: Array, components: Array, posteriors: Array, sums: Array) -> None:
        """The subclass keeps its own sums."""

    def unpack(self, sums: np.ndarray, states: int) -> None:
        return None


Emission = Vectors | Symbols | Given
