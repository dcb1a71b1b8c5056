"""Turn decision values into probabilities.

Each pair of classes has Platt's sigmoid. The pairs are coupled by the second method of Wu, Lin and Weng.
"""

import numpy as np
from scipy.special import expit

_MIN_PROBABILITY = 1e-7  # of one class of a pair
_MAX_NEWTON_STEPS = 100
_MAX_HALVINGS = 34  # of a step, in the line search
_GRADIENT_TOLERANCE = 1e-5
_SUFFICIENT_DECREASE = 1e-4  # Armijo's constant
_LOSS_ROUNDING = 1e-9
_RIDGE = 1e-12  # keeps the Hessian invertible


def fit_sigmoids(decisions: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """Return [pair, 2] with A and B of P(+1) = 1 / (1 + exp(A f + B)), fitted by Newton's method.

    The decision values f and the true `signs` are [pair, sample]. A sample whose sign is 0 is left out.
    """
    positives = (signs > 0).sum(axis=1, keepdims=True)
    negatives = (signs < 0).sum(axis=1, keepdims=True)
    targets = np.where(signs > 0, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    is_counted = signs != 0
    inputs = np.stack([decisions * is_counted, is_counted], axis=1)
    sigmoids = np.hstack([np.zeros(positives.shape), np.log((negatives + 1) / (positives + 1))])

    def exponents(parameters: np.ndarray) -> np.ndarray:
        return np.einsum("pk,pkn->pn", parameters, inputs)

    def loss(parameters: np.ndarray) -> np.ndarray:
        z = exponents(parameters)
        return ((np.logaddexp(0, z) - (1 - targets) * z) * is_counted).sum(axis=1)

    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = expit(-exponents(sigmoids))
        gradients = np.einsum("pkn,pn->pk", inputs, targets - probabilities)
        is_unfinished = np.abs(gradients).max(axis=1) > _GRADIENT_TOLERANCE
        if not is_unfinished.any():
            break
        hessians = (inputs * (probabilities * (1 - probabilities))[:, None]) @ inputs.mT + _RIDGE * np.eye(2)
        steps = -np.linalg.solve(hessians, gradients[..., None])[..., 0] * is_unfinished[:, None]
        old_loss = loss(sigmoids)
        for _ in range(_MAX_HALVINGS):
            acceptable_loss = old_loss + _SUFFICIENT_DECREASE * (gradients * steps).sum(axis=1) + _LOSS_ROUNDING
            is_too_long = loss(sigmoids + steps) > acceptable_loss
            if not is_too_long.any():
                break
            steps[is_too_long] /= 2
        sigmoids += steps
    return sigmoids


def class_probabilities(decisions: np.ndarray, sigmoids: np.ndarray, class_count: int) -> np.ndarray:
    """Return probabilities p [sample, class] for decision values [sample, pair].

    p minimises Σ (r_ji p_i − r_ij p_j)² with Σ p = 1, where r_ij is the probability that class i beats class j.
    """
    first_wins = expit(-(decisions * sigmoids[:, 0] + sigmoids[:, 1])).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    first, second = np.triu_indices(class_count, 1)
    r = np.zeros((len(decisions), class_count, class_count))
    r[:, first, second] = first_wins
    r[:, second, first] = 1 - first_wins
    # Adding 1 to each entry makes the matrix invertible, and leaves the direction of the solution as it is.
    matrices = 1 - r * r.mT + np.square(r).sum(axis=1)[:, None] * np.eye(class_count)
    p = np.linalg.solve(matrices, np.ones(class_count)).clip(0)
    return p / p.sum(axis=1, keepdims=True)
