"""Fit the weights of a linear score to lists whose errors are known.

Error counts are a step function of the weights, and a few hundred utterances are easily overfitted. So each
list becomes a softmax over its scores. First the hypotheses with fewest errors are made likely, which finds a
sound direction and temperature; then the expected number of errors is lowered from there. Both sums grow with the
data, while a prior around the starting weights does not, so the less data there is, the less the weights move.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from manystream.rescoring.weights import ACOUSTIC, FIRST_LM, GRAPH, OOV, WORDS

_FOLDS = 5
_SHARPENING = 4  # of the softmax in the second stage, which brings expected errors close to real ones
# The prior is Student's t, whose long tails let plenty of data overrule a start that is far out. Its scales are
# multiples of the language scores' starting weight.
_DEGREES, _SCORE_SCALE, _COUNT_SCALE = 4, 0.3, 1.0
_FACTOR_SCALE = 0.25  # of the log of a factor on all free weights, for a recogniser whose scores have another scale
_SPREAD_SCALE = 2.0  # of a normal prior on the log of the spread of scores within a list, which is the temperature


class _Lists:
    """Lists laid end to end, with each feature less its mean within the list."""

    def __init__(self, features: Sequence[np.ndarray], errors: Sequence[np.ndarray]) -> None:
        self._sizes = np.array(list(map(len, errors)))
        self._firsts = self._sizes.cumsum() - self._sizes
        self.features, self._errors = np.vstack(features), np.concatenate(errors).astype(float)
        self.features -= self._spread(self.features) / np.repeat(self._sizes, self._sizes)[:, None]
        self._is_best = self._errors == self._spread(self._errors, np.minimum)

    def _spread(self, values: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        """Combine the values within each list, and give each row its list's result."""
        return np.repeat(combine.reduceat(values, self._firsts), self._sizes, axis=0)

    def _softmax(self, scores: np.ndarray) -> tuple[np.ndarray, float]:
        peaks = self._spread(scores, np.maximum)
        totals = self._spread(shares := np.exp(scores - peaks))
        return shares / totals, (peaks + np.log(totals))[self._firsts].sum()

    def surprise(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """Return −Σ log P(a hypothesis with fewest errors), and its gradient by the scores."""
        shares, total = self._softmax(scores)
        best_shares, best_total = self._softmax(np.where(self._is_best, scores, -np.inf))
        return total - best_total, shares - best_shares

    def risk(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the expected number of errors, and its gradient by the scores."""
        shares, _ = self._softmax(scores)
        return shares @ self._errors, shares * (self._errors - self._spread(shares * self._errors))


def _prior_scales(start: np.ndarray, varies: np.ndarray) -> np.ndarray:
    sizes = np.abs(start) * varies
    unit = sizes[FIRST_LM:].sum() or sizes[GRAPH] or sizes[ACOUSTIC] or 1.0
    scales = _SCORE_SCALE * np.maximum(unit, np.abs(start))
    scales[[WORDS, OOV]] = _COUNT_SCALE * unit
    scales[ACOUSTIC] = _SCORE_SCALE * (sizes[ACOUSTIC] or unit)
    return scales


class Problem(NamedTuple):
    features: Sequence[np.ndarray]  # of each list, none of which is empty
    errors: Sequence[np.ndarray]
    start: np.ndarray
    fixed: np.ndarray  # where the weights stay as they start

    def fit(self) -> np.ndarray:
        from scipy.optimize import minimize

        if not any(map(np.ptp, self.errors)):
            return self.start
        lists = _Lists(self.features, self.errors)
        varies = lists.features.std(axis=0) > 1e-9  # the others cannot be learnt
        free = varies & ~self.fixed
        if not free.any():
            return self.start
        scales = _prior_scales(self.start, varies)[free]
        base, steps = lists.features[:, ~free] @ self.start[~free], lists.features[:, free]

        def free_weights(point: np.ndarray) -> np.ndarray:
            """point[1] is a factor on all of them, and the rest move each. Both are in units of the prior's scales."""
            return np.exp(_FACTOR_SCALE * point[1]) * (self.start[free] + scales * point[2:])

        def objective(point: np.ndarray, is_first_stage: bool) -> tuple[float, np.ndarray]:
            """point[0] is the log of the scores' spread."""
            log_spread, moves, weights = point[0], point[1:], free_weights(point)
            totals = base + steps @ weights
            squares = totals @ totals + 1e-12
            sharpness = np.exp(log_spread) / np.sqrt(squares / len(totals))
            loss, slopes = lists.surprise(sharpness * totals) if is_first_stage else lists.risk(sharpness * totals)
            by_spread = sharpness * slopes @ totals
            by_weights = (sharpness * slopes - by_spread * totals / squares) @ steps
            by_factor = _FACTOR_SCALE * by_weights @ weights
            gradient = np.append([by_spread, by_factor], np.exp(_FACTOR_SCALE * point[1]) * scales * by_weights)
            prior = (_DEGREES + 1) / 2 * np.log1p(moves**2 / _DEGREES).sum() + (log_spread / _SPREAD_SCALE) ** 2 / 2
            by_prior = np.append(log_spread / _SPREAD_SCALE**2, (_DEGREES + 1) * moves / (_DEGREES + moves**2))
            return loss + prior, gradient + by_prior

        limits = [(-20, 20), (-50, 50), *[(None, None)] * len(scales)]
        point = minimize(objective, np.zeros(len(limits)), (True,), jac=True, bounds=limits).x
        # Expected errors alone would make the softmax a step again, so the temperature is held.
        point[0] += np.log(_SHARPENING)
        point = minimize(objective, point, (False,), jac=True, bounds=[(point[0], point[0]), *limits[1:]]).x
        weights = self.start.copy()
        weights[free] = free_weights(point)
        return weights

    def held_out_choices(self) -> list[int]:
        """Return each list's best row under weights that were fitted without it."""
        folds = (
            np.arange(len(self.errors)) * _FOLDS // max(1, len(self.errors))
        )  # in runs, which keep speakers together
        weights = {}
        for fold in set(folds.tolist()):
            others = np.flatnonzero(folds != fold).tolist()
            features, errors = [self.features[index] for index in others], [self.errors[index] for index in others]
            weights[fold] = self._replace(features=features, errors=errors).fit()
        return [int(np.argmax(own @ weights[fold])) for own, fold in zip(self.features, folds.tolist(), strict=True)]


def chosen(scores: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The rows in order of falling score within each list. Ties keep their order."""
    return np.lexsort((-scores, np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))))
