"""Compare models that differ in their number of states."""

import copy

import numpy as np

from manystream.hmm.base import BaseHMM
from manystream.hmm.covariances import Floor
from manystream.hmm.gaussian import Normal

_MOST_ROWS = 100_000


def resolution(x: np.ndarray) -> np.ndarray:
    """Return the step to which each feature is recorded: the lower quartile of the gaps between its values."""
    gaps = [np.diff(np.unique(feature)) for feature in x[:: 1 + len(x) // _MOST_ROWS].T.astype(float)]
    return np.array([np.quantile(own, 0.25, method="lower") if len(own) else 0.0 for own in gaps])


def bounded_bic(model: BaseHMM, x: np.ndarray, lengths: np.ndarray, steps: np.ndarray) -> float:
    """Return the BIC, with no Gaussian narrower than the data's resolution.

    A state that holds one value has a density without bound, so rounded data would get a state for every value.
    With a variance of step² / 2π that value has a probability of 1: a state that is truly constant still wins.
    """
    if isinstance(model, Normal):
        model, name = copy.copy(model), model._LEARNT["c"]
        least = np.maximum(steps**2 / (2 * np.pi), model._floor.variances)
        floor: Floor = model._floor._replace(variances=least)
        setattr(model, name, floor.applied(getattr(model, name), model.covariance_type))
    return model.bic(x, lengths)
