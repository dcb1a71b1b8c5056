"""Compare models that differ in their number of states."""

import copy

import numpy as np

from manystream.hmm.base import BaseHMM
from manystream.hmm.gaussian import GaussianEmissions

_SAMPLE_ROWS = 100_000


def _resolution(values: np.ndarray) -> float:
    gaps = np.diff(np.unique(values))
    return float(np.quantile(gaps, 0.25, method="lower")) if len(gaps) else 0.0


def feature_resolutions(x: np.ndarray) -> np.ndarray:
    """Return the step to which each feature is rounded, estimated as the lower quartile of the gaps between values."""
    sample = x[:: 1 + len(x) // _SAMPLE_ROWS].astype(float)
    return np.array([_resolution(values) for values in sample.T])


def bounded_bic(model: BaseHMM, x: np.ndarray, lengths: np.ndarray, resolutions: np.ndarray) -> float:
    """Return the BIC, with no Gaussian narrower than the resolution of the data.

    A state that holds one value has a density without bound, so rounded data would get a state for every value. With a
    variance of resolution² / 2π, that value has a probability of 1, so a state that is truly constant still wins.
    """
    if isinstance(model, GaussianEmissions):
        model = copy.copy(model)
        lowest_variances = np.maximum(resolutions**2 / (2 * np.pi), model._floor.variances)
        floor = model._floor._replace(variances=lowest_variances)
        attribute = model._ATTRIBUTE_BY_LETTER["c"]
        setattr(model, attribute, floor.apply(getattr(model, attribute), model.covariance_type))
    return model.bic(x, lengths)
