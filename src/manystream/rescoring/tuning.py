"""Fit the weights of a linear score to lists whose errors are known.

Error counts are a step function of the weights, and a few hundred utterances are easily overfitted. So each
list becomes a softmax over its scores. First the hypotheses with fewest errors are made likely, which finds a
sound direction and temperature; then the expected number of errors is lowered from there. Both sums grow with the
data, while a prior around the starting weights does not, so the less data there is, the less the weights move.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from manystream.rescoring.weights import ACOUSTIC, FIRST_LM, GRAPH, OOV, WORDS

_FOLDS = 5
_SHARPENING = 4  # of the softmax in the second stage, which brings expected errors close to real ones
# The prior is Student's t, whose long tails let plenty of data overrule a start that is far out.
_DEGREES_OF_FREEDOM = 4
# Its scales for the weights of scores and of counts, as multiples of the language scores' starting weight.
_SCORE_SCALE = 0.3
_COUNT_SCALE = 1.0
_FACTOR_SCALE = 0.25  # of the log of a factor on all free weights, for a recogniser whose scores have another scale
_SPREAD_SCALE = 2.0  # of a normal prior on the log of the spread of scores within a list, which is the temperature
_LOG_SPREAD_BOUNDS = (-20, 20)
_FACTOR_BOUNDS = (-50, 50)
_MIN_DEVIATION = 1e-9  # a feature that varies less within lists cannot be learnt

# Takes a score for each hypothesis, and returns a loss and its gradient with respect to the scores.
_Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


class _Lists:
    """Lists laid end to end. From each feature, its mean within the list is subtracted."""

    def __init__(self, features: Sequence[np.ndarray], errors: Sequence[np.ndarray]) -> None:
        self._sizes = np.array(list(map(len, errors)))
        self._starts = self._sizes.cumsum() - self._sizes
        self._errors = np.concatenate(errors).astype(float)
        self._is_oracle = self._errors == self._per_list(self._errors, np.minimum)
        self.features = np.vstack(features)
        self.features -= self._per_list(self.features) / np.repeat(self._sizes, self._sizes)[:, None]

    def _per_list(self, values: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        """Combine the values within each list, and give each row its list's result."""
        return np.repeat(combine.reduceat(values, self._starts), self._sizes, axis=0)

    def _softmax(self, scores: np.ndarray) -> tuple[np.ndarray, float]:
        """Return each hypothesis's probability within its list, and the sum of the lists' log normalisers."""
        peaks = self._per_list(scores, np.maximum)
        exponentials = np.exp(scores - peaks)
        totals = self._per_list(exponentials)
        log_normalisers = (peaks + np.log(totals))[self._starts]
        return exponentials / totals, log_normalisers.sum()

    def oracle_log_loss(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """Return −Σ log P(a hypothesis with fewest errors), and its gradient with respect to the scores."""
        probabilities, log_total = self._softmax(scores)
        oracle_probabilities, oracle_log_total = self._softmax(np.where(self._is_oracle, scores, -np.inf))
        return log_total - oracle_log_total, probabilities - oracle_probabilities

    def expected_errors(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the expected number of errors, and its gradient with respect to the scores."""
        probabilities, _ = self._softmax(scores)
        list_means = self._per_list(probabilities * self._errors)
        return probabilities @ self._errors, probabilities * (self._errors - list_means)


def _prior_scales(start: np.ndarray, varies: np.ndarray) -> np.ndarray:
    """Return the scale of the prior around each starting weight."""
    magnitudes = np.where(varies, np.abs(start), 0.0)
    language_weight = magnitudes[FIRST_LM:].sum() or magnitudes[GRAPH] or magnitudes[ACOUSTIC] or 1.0
    scales = _SCORE_SCALE * np.maximum(language_weight, np.abs(start))
    scales[[WORDS, OOV]] = _COUNT_SCALE * language_weight
    scales[ACOUSTIC] = _SCORE_SCALE * (magnitudes[ACOUSTIC] or language_weight)
    return scales


def _prior_loss(point: np.ndarray) -> tuple[float, np.ndarray]:
    """Return −log prior, up to a constant, and its gradient. `_Objective` says what a point holds."""
    log_spread = point[0]
    moves = point[1:]
    student = (_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(moves**2 / _DEGREES_OF_FREEDOM).sum()
    normal = (log_spread / _SPREAD_SCALE) ** 2 / 2
    d_log_spread = log_spread / _SPREAD_SCALE**2
    d_moves = (_DEGREES_OF_FREEDOM + 1) * moves / (_DEGREES_OF_FREEDOM + moves**2)
    return student + normal, np.append(d_log_spread, d_moves)


class _Objective:
    """A loss plus the prior, as a function of the point that the optimiser moves.

    point[0] is the log of the scores' spread, point[1] the log of a factor on all free weights, and point[2:] the
    distance of each free weight from its start. All but the first are in units of the prior's scales.
    """

    def __init__(self, features: np.ndarray, start: np.ndarray, free: np.ndarray, scales: np.ndarray) -> None:
        self._fixed_totals = features[:, ~free] @ start[~free]
        self._features = features[:, free]
        self._start = start[free]
        self._scales = scales[free]

    def free_weights(self, point: np.ndarray) -> np.ndarray:
        """Return the free weights that a point stands for."""
        return np.exp(_FACTOR_SCALE * point[1]) * (self._start + self._scales * point[2:])

    def __call__(self, point: np.ndarray, loss_of: _Loss) -> tuple[float, np.ndarray]:
        """Return the value and the gradient. `d_x` is the loss's derivative with respect to x."""
        weights = self.free_weights(point)
        totals = self._fixed_totals + self._features @ weights
        # The totals are scaled so that their root mean square is the spread.
        sum_of_squares = totals @ totals + 1e-12
        sharpness = np.exp(point[0]) / np.sqrt(sum_of_squares / len(totals))
        loss, d_scores = loss_of(sharpness * totals)

        d_log_spread = sharpness * d_scores @ totals
        d_weights = (sharpness * d_scores - d_log_spread * totals / sum_of_squares) @ self._features
        d_factor = _FACTOR_SCALE * d_weights @ weights
        d_distances = np.exp(_FACTOR_SCALE * point[1]) * self._scales * d_weights
        gradient = np.append([d_log_spread, d_factor], d_distances)
        prior, prior_gradient = _prior_loss(point)
        return loss + prior, gradient + prior_gradient


class Problem(NamedTuple):
    """The lists of a development set, none of which is empty, and the weights that tuning starts from."""

    features: Sequence[np.ndarray]  # for each list, [hypothesis, column]
    errors: Sequence[np.ndarray]  # for each list, [hypothesis]
    start: np.ndarray
    fixed: np.ndarray  # True where a weight stays as it starts

    def fit(self) -> np.ndarray:
        """Return the tuned weight of each column."""
        from scipy.optimize import minimize

        if not any(map(np.ptp, self.errors)):  # no choice changes the errors
            return self.start
        lists = _Lists(self.features, self.errors)
        varies = lists.features.std(axis=0) > _MIN_DEVIATION
        free = varies & ~self.fixed
        if not free.any():
            return self.start
        objective = _Objective(lists.features, self.start, free, _prior_scales(self.start, varies))

        bounds: list[tuple[float | None, float | None]] = [_LOG_SPREAD_BOUNDS, _FACTOR_BOUNDS]
        bounds += [(None, None)] * np.count_nonzero(free)
        point = minimize(objective, np.zeros(len(bounds)), (lists.oracle_log_loss,), jac=True, bounds=bounds).x
        # Expected errors alone would make the softmax a step again, so the temperature is held.
        point[0] += np.log(_SHARPENING)
        bounds[0] = (point[0], point[0])
        point = minimize(objective, point, (lists.expected_errors,), jac=True, bounds=bounds).x

        weights = self.start.copy()
        weights[free] = objective.free_weights(point)
        return weights

    def _subset(self, indices: list[int]) -> "Problem":
        features = [self.features[index] for index in indices]
        errors = [self.errors[index] for index in indices]
        return self._replace(features=features, errors=errors)

    def held_out_choices(self) -> list[int]:
        """Return each list's best row under weights that were fitted without it."""
        count = len(self.errors)
        folds = np.arange(count) * _FOLDS // max(1, count)  # consecutive lists, which keeps speakers together
        choices = []
        for fold in np.unique(folds):
            weights = self._subset(np.flatnonzero(folds != fold).tolist()).fit()
            for index in np.flatnonzero(folds == fold).tolist():
                choices.append(int(np.argmax(self.features[index] @ weights)))
        return choices
