"""Covariances of one or more components a state, as [state, component, feature] or with a matrix at the end."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from manystream.hmm.emissions import Moments
from manystream.runtime.errors import DataError

TYPES = ("diag", "full", "tied", "spherical")
LEAST_FLOOR = 1e-12
_SAMPLE = 4096


def has_matrices(kind: str) -> bool:
    return kind in ("full", "tied")


def free_numbers(kind: str, features: int) -> int:
    return features * (features + 1) // 2 if has_matrices(kind) else features if kind == "diag" else 1


def squared(vectors: np.ndarray, matrices: bool, others: np.ndarray | None = None) -> np.ndarray:
    others = vectors if others is None else others
    return vectors[..., :, None] * others[..., None, :] if matrices else vectors * others


def expanded(numbers: Any, like: np.ndarray) -> np.ndarray:
    """With axes added at the end."""
    return np.reshape(numbers, np.shape(numbers) + (1,) * (like.ndim - np.ndim(numbers)))


def scatter(moments: Moments, shift: np.ndarray, matrices: bool) -> np.ndarray:
    """Σ w (d − shift)²"""
    crossed = squared(shift, matrices, moments.firsts) + squared(moments.firsts, matrices, shift)
    return moments.seconds - crossed + expanded(moments.counts, crossed) * squared(shift, matrices)


def moved(moments: Moments, shift: np.ndarray, matrices: bool) -> Moments:
    """Return the same sums about centres that are `shift` further on."""
    return Moments(
        moments.counts, moments.firsts - moments.counts[..., None] * shift, scatter(moments, shift, matrices)
    )


def compact(matrices: np.ndarray, kind: str) -> np.ndarray:
    """Return the one matrix, or the diagonals, that a matrix for each state stands for."""
    if matrices.size and matrices.shape[1] == matrices.shape[2]:
        kept = matrices[0] if kind == "tied" else np.einsum("kii->ki", matrices)
        whole = kept if kind == "tied" else kept[..., None] * np.eye(kept.shape[1])
        if np.allclose(matrices, whole, atol=0):
            return kept.copy()
    needed = "the same square matrix for all states" if kind == "tied" else "diagonal matrices"
    raise DataError(f"covars_ of type {kind!r} must be {needed}; give those, or use covariance_type='full'")


def require_positive(covariances: np.ndarray, matrices: bool, name: str = "covars_") -> None:
    if not matrices:
        if (covariances <= 0).any():
            raise DataError(f"{name} must be positive; raise the variances that are not")
        return
    if covariances.ndim < 2 or covariances.shape[-1] != covariances.shape[-2]:
        raise DataError(f"{name} has shape {covariances.shape}; this type of covariance needs square matrices")
    diagonal = np.einsum("...ii->...i", covariances)
    try:
        np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:
        raise DataError(f"{name} must be positive definite; add a little to the diagonal") from None
    if (np.abs(covariances - covariances.mT) > 1e-5 * squared(np.sqrt(diagonal), True)).any():
        raise DataError(f"{name} must be symmetric; average each matrix with its transpose")


def overall(x: np.ndarray, kind: str, added: float) -> np.ndarray:
    matrix = np.atleast_2d(np.cov(x.T, bias=len(x) == 1)) + added * np.eye(x.shape[1])
    return matrix if has_matrices(kind) else np.diag(matrix)


def draw(means: np.ndarray, covariances: np.ndarray, chosen: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """From the Gaussian that each of `chosen` numbers."""
    noise = random.standard_normal((len(chosen), means.shape[1]))
    if covariances.ndim == 2:
        return means[chosen] + noise * np.sqrt(covariances)[chosen]
    for number, factor in enumerate(np.linalg.cholesky(covariances)):
        noise[chosen == number] @= factor.T
    return means[chosen] + noise


class Floor(NamedTuple):
    """The least variance along each feature."""

    variances: np.ndarray
    constant: np.ndarray
    is_deliberate: bool  # so high that reaching it is no sign of a collapse

    @classmethod
    def of(cls, x: np.ndarray, share: float) -> "Floor":
        sample = x[:: 1 + len(x) // _SAMPLE]
        variances, constant = sample.var(axis=0), np.ptp(sample, axis=0) == 0
        for feature in np.flatnonzero(constant):
            constant[feature] = np.ptp(x[:, feature]) == 0
            variances[feature] = max(1, x[0, feature] ** 2) if constant[feature] else x[:, feature].var()
        return cls(max(share, LEAST_FLOOR) * variances, constant, share >= 0.01)

    def applied(self, covariances: np.ndarray, kind: str) -> np.ndarray:
        if not np.isfinite(covariances).all():
            raise DataError("the covariances became NaN or infinite; look for a huge mean or a negative prior weight")
        if not has_matrices(kind):
            return np.maximum(covariances, self.variances.mean() if kind == "spherical" else self.variances)
        units = squared(np.sqrt(self.variances), True)
        values, vectors = np.linalg.eigh(covariances / units)
        least = np.maximum(1, LEAST_FLOOR * values[..., -1:])
        return covariances + (vectors * np.maximum(least - values, 0)[..., None, :]) @ vectors.mT * units

    def warn(self, covariances: np.ndarray, kind: str) -> None:
        if self.constant.any():
            features = ", ".join(map(str, np.flatnonzero(self.constant)))
            warnings.warn(
                f"feature {features} (counting from 0) is constant and only inflates scores; drop it", stacklevel=4
            )
        elif not self.is_deliberate and not np.array_equal(
            self.applied(0.999 * covariances, kind), 0.999 * covariances
        ):
            message = "a variance fell to its floor: a state holds rows that are alike, or features repeat each other"
            warnings.warn(f"{message}; unless that is expected, use fewer states or features", stacklevel=4)
