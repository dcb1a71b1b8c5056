"""Expectations and Kullback-Leibler divergences of the distributions that variational training keeps.

A Wishart is given by its degrees of freedom ν and its inverse scale S, which is a matrix or its diagonal.
"""

import numpy as np
from scipy.special import digamma, gammaln


def expected_logarithms(counts: np.ndarray) -> np.ndarray:
    """Return E log p under a Dirichlet for each row. A count of 0 rules its outcome out."""
    return np.where(counts > 0, digamma(counts) - digamma(counts.sum(axis=-1, keepdims=True)), -np.inf)


def dirichlet_divergence(posterior: np.ndarray, prior: np.ndarray) -> float:
    """Return the sum over the rows. Outcomes that both rule out do not count."""
    possible = prior > 0
    if not np.array_equal(possible, posterior > 0):
        return np.inf
    totals = gammaln(posterior.sum(axis=-1)) - gammaln(prior.sum(axis=-1))
    after, before = posterior[possible], prior[possible]
    outcomes = gammaln(before) - gammaln(after) + (after - before) * expected_logarithms(posterior)[possible]
    return float(totals.sum() + outcomes.sum())


def _halves(dof: np.ndarray, features: int) -> np.ndarray:
    """Return (ν − i) / 2 for each feature i, which the multivariate gamma function is a product over."""
    return (dof[:, None] - np.arange(features)) / 2


def _log_determinants(scales: np.ndarray) -> np.ndarray:
    return np.linalg.slogdet(scales)[1] if scales.ndim == 3 else np.log(scales).sum(axis=1)


def _traces(scales: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return tr(S⁻¹ B) for each state."""
    return np.einsum("kii->k", np.linalg.solve(scales, others)) if scales.ndim == 3 else (others / scales).sum(axis=1)


def log_density_offsets(beta: np.ndarray, dof: np.ndarray, features: int) -> np.ndarray:
    """Return E log N(x | μ, Λ⁻¹) − log N(x | m, S / ν) under a normal-Wishart, which does not depend on x."""
    return (digamma(_halves(dof, features)).sum(axis=1) + features * (np.log(2 / dof) - 1 / beta)) / 2


def normal_divergences(
    beta: np.ndarray, prior_beta: np.ndarray, squared_gaps: np.ndarray, covariances: np.ndarray
) -> np.ndarray:
    """Return each state's divergence of the mean, given (m − m₀)² and the inverse of the expected precision."""
    ratio, features = prior_beta / beta, covariances.shape[1]
    return (features * (ratio - 1 - np.log(ratio)) + prior_beta * _traces(covariances, squared_gaps)) / 2


def wishart_divergences(
    dof: np.ndarray, scales: np.ndarray, prior_dof: np.ndarray, prior_scales: np.ndarray
) -> np.ndarray:
    features = scales.shape[1]
    halves, prior_halves = _halves(dof, features), _halves(prior_dof, features)
    gammas = gammaln(prior_halves) - gammaln(halves) + (halves - prior_halves) * digamma(halves)
    volumes = prior_dof * (_log_determinants(scales) - _log_determinants(prior_scales))
    return gammas.sum(axis=1) + (volumes + dof * (_traces(scales, prior_scales) - features)) / 2
