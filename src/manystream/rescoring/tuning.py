"""Fit the weights of a linear score to lists whose errors are known.

Error counts are a step function of the weights, and a few hundred utterances are easily overfitted. So each
list becomes a softmax over its scores. First the hypotheses with fewest errors are made likely, which finds a
sound direction and temperature; then the expected number of errors is lowered from there.
"""

import numpy as np

_PULL = 0.003  # back to the first stage's weights, in errors an utterance for a squared relative step
_RIDGE = 1e-4


def fit(
    features: np.ndarray, errors: np.ndarray, bounds: np.ndarray, start: np.ndarray, fixed: np.ndarray
) -> np.ndarray:
    """Weights for the columns of `features`, equal to `start` where `fixed`. Some fixed weight must not be 0.

    The free weights, and one factor on all the fixed ones, are found together; then that factor is divided out.
    """
    from scipy.optimize import minimize

    firsts, sizes = bounds[:-1], np.diff(bounds)

    def spread(values: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        return np.repeat(combine.reduceat(values, firsts), sizes, axis=0)

    def softmax(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        peaks = spread(scores, np.maximum)
        totals = spread(shares := np.exp(scores - peaks))
        return shares / totals, (peaks + np.log(totals))[firsts]

    columns = np.column_stack([features[:, fixed] @ start[fixed], features[:, ~fixed]])
    columns -= spread(columns) / np.repeat(sizes, sizes)[:, None]
    scales = columns.std(axis=0)
    varies = scales > 1e-9  # the others cannot be learnt, and keep their starting values
    is_best = errors == spread(errors, np.minimum)
    if is_best.all() or not varies[1:].any():
        return start
    x = columns[:, varies] / scales[varies]

    def surprise(w: np.ndarray) -> tuple[float, np.ndarray]:
        (shares, total), (best_shares, best_total) = softmax(x @ w), softmax(np.where(is_best, x @ w, -np.inf))
        return (total - best_total).mean() + _RIDGE * w @ w, (shares - best_shares) @ x / len(sizes) + 2 * _RIDGE * w

    def risk(w: np.ndarray) -> tuple[float, np.ndarray]:
        shares, pull = softmax(x @ w)[0], _PULL / max(first @ first, 1e-12)
        gradient = shares * (errors - spread(shares * errors)) @ x / len(sizes) + 2 * pull * (w - first)
        return shares @ errors / len(sizes) + pull * (w - first) @ (w - first), gradient

    # The factor on the fixed weights stays above 0, or their sense would be lost.
    limits = [(1e-3 if column == 0 else None, None) for column in np.flatnonzero(varies)]
    first = minimize(surprise, np.full(x.shape[1], 0.1), jac=True, method="L-BFGS-B", bounds=limits).x
    found = minimize(risk, first, jac=True, method="L-BFGS-B", bounds=limits).x / scales[varies]
    weights = np.append(1, start[~fixed])
    weights[varies] = found / (found[0] if varies[0] else 1)
    result = start.copy()
    result[~fixed] = weights[1:]
    return result


def chosen(scores: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The rows in order of falling score within each list. Ties keep their order."""
    return np.lexsort((-scores, np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))))
