"""Expectations and Kullback-Leibler divergences of the distributions that variational training keeps.

A Wishart is given by its degrees of freedom ν, called `dof`, and its inverse scale S. The first axis of each is the
state, and S is a matrix or its diagonal.
"""

import numpy as np
from scipy.special import digamma, gammaln


def expected_logarithms(counts: np.ndarray) -> np.ndarray:
    """Return E log p under the Dirichlet of each row. A count of 0 rules its outcome out, and gives −∞."""
    return np.where(counts > 0, digamma(counts) - digamma(counts.sum(axis=-1, keepdims=True)), -np.inf)


def dirichlet_divergence(posterior: np.ndarray, prior: np.ndarray) -> float:
    """Return KL(posterior ‖ prior), summed over the rows. Outcomes that both rule out do not count."""
    is_possible = prior > 0
    if not np.array_equal(is_possible, posterior > 0):
        return np.inf
    row_terms = gammaln(posterior.sum(axis=-1)) - gammaln(prior.sum(axis=-1))
    posterior_counts = posterior[is_possible]
    prior_counts = prior[is_possible]
    expected = expected_logarithms(posterior)[is_possible]
    outcome_terms = gammaln(prior_counts) - gammaln(posterior_counts) + (posterior_counts - prior_counts) * expected
    return float(row_terms.sum() + outcome_terms.sum())


def _gamma_arguments(dof: np.ndarray, features: int) -> np.ndarray:
    """Return (ν − i) / 2 for each state and feature i. The multivariate gamma function is a product over these."""
    return (dof[:, None] - np.arange(features)) / 2


def _log_determinants(scales: np.ndarray) -> np.ndarray:
    if scales.ndim == 3:
        return np.linalg.slogdet(scales).logabsdet
    return np.log(scales).sum(axis=1)


def _traces_of_quotients(divisors: np.ndarray, dividends: np.ndarray) -> np.ndarray:
    """Return tr(divisor⁻¹ dividend) for each state."""
    if divisors.ndim == 3:
        return np.einsum("kii->k", np.linalg.solve(divisors, dividends))
    return (dividends / divisors).sum(axis=1)


def log_density_offsets(beta: np.ndarray, dof: np.ndarray, features: int) -> np.ndarray:
    """Return E log N(x | μ, Λ⁻¹) − log N(x | m, S / ν) under each state's normal-Wishart. It does not depend on x."""
    digammas = digamma(_gamma_arguments(dof, features)).sum(axis=1)
    return (digammas + features * (np.log(2 / dof) - 1 / beta)) / 2


def normal_divergences(
    beta: np.ndarray, prior_beta: np.ndarray, squared_distances: np.ndarray, covariances: np.ndarray
) -> np.ndarray:
    """Return the divergence of each state's mean, given (m − m₀)² and the inverse of the expected precision."""
    features = covariances.shape[1]
    ratio = prior_beta / beta
    mahalanobis_squared = _traces_of_quotients(covariances, squared_distances)
    return (features * (ratio - 1 - np.log(ratio)) + prior_beta * mahalanobis_squared) / 2


def wishart_divergences(
    dof: np.ndarray, scales: np.ndarray, prior_dof: np.ndarray, prior_scales: np.ndarray
) -> np.ndarray:
    """Return KL(posterior ‖ prior) of each state's precision."""
    features = scales.shape[1]
    arguments = _gamma_arguments(dof, features)
    prior_arguments = _gamma_arguments(prior_dof, features)
    gamma_terms = gammaln(prior_arguments) - gammaln(arguments) + (arguments - prior_arguments) * digamma(arguments)
    determinant_terms = prior_dof * (_log_determinants(scales) - _log_determinants(prior_scales))
    trace_terms = dof * (_traces_of_quotients(scales, prior_scales) - features)
    return gamma_terms.sum(axis=1) + (determinant_terms + trace_terms) / 2
