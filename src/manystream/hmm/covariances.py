"""Arithmetic on the covariances of Gaussians, for each `covariance_type`.

The types "full" and "tied" have matrices [..., feature, feature], and the others have only the diagonals
[..., feature]. A parameter `as_matrices` says which of the two a function works with.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np

from manystream.hmm.emissions import Moments
from manystream.runtime.errors import DataError

TYPES = ("diag", "full", "tied", "spherical")
_LOWEST_FLOOR = 1e-12  # as a share of a feature's variance
_DELIBERATE_FLOOR = 0.01
_FLOOR_SAMPLE_ROWS = 4096
_SYMMETRY_TOLERANCE = 1e-5


def has_matrices(covariance_type: str) -> bool:
    """Return whether this type has whole matrices, and not only their diagonals."""
    return covariance_type in ("full", "tied")


def free_parameters(covariance_type: str, features: int) -> int:
    """Return the number of free parameters in one covariance."""
    if has_matrices(covariance_type):
        return features * (features + 1) // 2
    return features if covariance_type == "diag" else 1


def outer(left: np.ndarray, right: np.ndarray, as_matrices: bool) -> np.ndarray:
    """Return the outer products of the vectors along the last axis, or only their diagonals."""
    return left[..., :, None] * right[..., None, :] if as_matrices else left * right


def outer_square(vectors: np.ndarray, as_matrices: bool) -> np.ndarray:
    """Return the outer product of each vector with itself, or only its diagonal."""
    return outer(vectors, vectors, as_matrices)


def with_trailing_axes(values: Any, like: np.ndarray) -> np.ndarray:
    """Return `values` with axes of length 1 added at the end, so that it has as many axes as `like`."""
    added_axes = (1,) * (like.ndim - np.ndim(values))
    return np.reshape(values, np.shape(values) + added_axes)


def scatter_about(moments: Moments, shift: np.ndarray, as_matrices: bool) -> np.ndarray:
    """Return Σ w (d − shift)², which is the scatter about centres that have moved by `shift`."""
    cross_terms = outer(shift, moments.firsts, as_matrices) + outer(moments.firsts, shift, as_matrices)
    counts = with_trailing_axes(moments.counts, cross_terms)
    return moments.seconds - cross_terms + counts * outer_square(shift, as_matrices)


def recentred(moments: Moments, shift: np.ndarray, as_matrices: bool) -> Moments:
    """Return the moments about centres that have moved by `shift`."""
    firsts = moments.firsts - moments.counts[..., None] * shift
    return Moments(moments.counts, firsts, scatter_about(moments, shift, as_matrices))


def compact(matrices: np.ndarray, covariance_type: str) -> np.ndarray:
    """Return matrices [state, feature, feature] as the one matrix that they share if "tied", or as their diagonals."""
    is_tied = covariance_type == "tied"
    if matrices.size and matrices.shape[1] == matrices.shape[2]:
        if is_tied:
            compacted = rebuilt = matrices[0]
        else:
            compacted = np.einsum("kii->ki", matrices)
            rebuilt = compacted[..., None] * np.eye(compacted.shape[1])
        if np.allclose(matrices, rebuilt, atol=0):
            return compacted.copy()
    needed = "the same square matrix for all states" if is_tied else "diagonal matrices"
    raise DataError(f"covars_ of type {covariance_type!r} must be {needed}; give those, or use covariance_type='full'")


def require_positive(covariances: np.ndarray, as_matrices: bool, name: str = "covars_") -> None:
    """Require positive variances, or symmetric and positive definite matrices."""
    if not as_matrices:
        if (covariances <= 0).any():
            raise DataError(f"{name} must be positive; raise the variances that are not")
        return
    if covariances.ndim < 2 or covariances.shape[-1] != covariances.shape[-2]:
        raise DataError(f"{name} has shape {covariances.shape}; this type of covariance needs square matrices")
    try:
        np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:
        raise DataError(f"{name} must be positive definite; add a little to the diagonal") from None
    deviations = np.sqrt(np.einsum("...ii->...i", covariances))
    if (np.abs(covariances - covariances.mT) > _SYMMETRY_TOLERANCE * outer_square(deviations, True)).any():
        raise DataError(f"{name} must be symmetric; average each matrix with its transpose")


def of_data(x: np.ndarray, covariance_type: str, added_variance: float) -> np.ndarray:
    """Return the covariance of all rows of `x`, or its diagonal, with a variance added to each feature."""
    matrix = np.atleast_2d(np.cov(x.T, bias=len(x) == 1))  # the unbiased estimate needs two rows
    matrix = matrix + added_variance * np.eye(x.shape[1])
    return matrix if has_matrices(covariance_type) else np.diag(matrix)


def sample_gaussians(
    means: np.ndarray, covariances: np.ndarray, indices: np.ndarray, random: np.random.RandomState
) -> np.ndarray:
    """Return a random row from the Gaussian at each of `indices`. `means` is [Gaussian, feature]."""
    noise = random.standard_normal((len(indices), means.shape[1]))
    if covariances.ndim == 2:
        return means[indices] + noise * np.sqrt(covariances)[indices]
    for index, factor in enumerate(np.linalg.cholesky(covariances)):
        noise[indices == index] @= factor.T
    return means[indices] + noise


class Floor(NamedTuple):
    """The lowest variance that training allows along each feature."""

    variances: np.ndarray  # [feature]
    is_constant: np.ndarray  # [feature]
    is_deliberate: bool  # the floor is so high that reaching it is no sign that a state has collapsed

    @classmethod
    def of(cls, x: np.ndarray, share: float) -> "Floor":
        """Return the floor that is this share of each feature's variance in `x`."""
        sample = x[:: 1 + len(x) // _FLOOR_SAMPLE_ROWS]
        variances = sample.var(axis=0)
        is_constant = np.ptp(sample, axis=0) == 0
        for feature in np.flatnonzero(is_constant):  # the sample may have missed the few rows that differ
            values = x[:, feature]
            is_constant[feature] = np.ptp(values) == 0
            variances[feature] = max(1, values[0] ** 2) if is_constant[feature] else values.var()
        return cls(max(share, _LOWEST_FLOOR) * variances, is_constant, share >= _DELIBERATE_FLOOR)

    def apply(self, covariances: np.ndarray, covariance_type: str) -> np.ndarray:
        """Return the covariances, raised to the floor where they are below it."""
        if not np.isfinite(covariances).all():
            raise DataError("the covariances became NaN or infinite; look for a huge mean or a negative prior weight")
        if covariance_type == "spherical":
            return np.maximum(covariances, self.variances.mean())
        if not has_matrices(covariance_type):
            return np.maximum(covariances, self.variances)
        # In units of the floor, no eigenvalue may be below 1, or so far below the largest that rounding would lose it.
        units = outer_square(np.sqrt(self.variances), True)
        eigenvalues, eigenvectors = np.linalg.eigh(covariances / units)
        lowest = np.maximum(1, _LOWEST_FLOOR * eigenvalues[..., -1:])
        shortfalls = np.maximum(lowest - eigenvalues, 0)
        return covariances + (eigenvectors * shortfalls[..., None, :]) @ eigenvectors.mT * units

    def _is_reached_by(self, covariances: np.ndarray, covariance_type: str) -> bool:
        slightly_lower = 0.999 * covariances
        return not np.array_equal(self.apply(slightly_lower, covariance_type), slightly_lower)

    def warn(self, covariances: np.ndarray, covariance_type: str) -> None:
        """Warn if a feature is constant, or else if a variance has collapsed to the floor."""
        if self.is_constant.any():
            features = ", ".join(map(str, np.flatnonzero(self.is_constant)))
            message = f"feature {features} (counting from 0) is constant and only inflates scores; drop it"
            warnings.warn(message, stacklevel=4)
        elif not self.is_deliberate and self._is_reached_by(covariances, covariance_type):
            message = (
                "a variance fell to its floor: a state holds rows that are alike, or features repeat each other; "
                "unless that is expected, use fewer states or features"
            )
            warnings.warn(message, stacklevel=4)
