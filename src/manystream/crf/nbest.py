"""The exact n best paths of one sequence, from the scores that Viterbi leaves.

Every path but the best comes from a better path by a deviation: one label is changed, and the labels before it become
the best way to reach the new one. The score that this loses, its regret, is known beforehand. A path may deviate only
before its own last deviation, so no path is found twice.
"""

import heapq
from itertools import count

import numpy as np

_IMPOSSIBLE = 1e8  # a regret that only a forbidden label has


def _regrets(best: np.ndarray, transitions: np.ndarray, slots: np.ndarray, path: np.ndarray, limit: int) -> np.ndarray:
    """Return the regret of each deviation from `path` before the token `limit`, as [token, label]."""
    scores = best[:limit].astype(float)
    followed = min(limit, len(path) - 1)  # how many of these tokens have another after them
    scores[:followed] += transitions[slots[1 : followed + 1], :, path[1 : followed + 1]]
    on_path = np.arange(limit), path[:limit]
    regrets = np.maximum(scores[on_path][:, None] - scores, 0)
    regrets[on_path] = np.inf
    return regrets


def _deviate(
    best: np.ndarray, transitions: np.ndarray, slots: np.ndarray, parent: np.ndarray, token: int, label: int
) -> np.ndarray:
    """Return `parent` with `label` at `token`, and with the best labels before it."""
    path = parent.copy()
    for t in range(token, -1, -1):
        if label == parent[t]:  # the paths have merged
            break
        path[t] = label
        label = (best[t - 1] + transitions[slots[t], :, label]).argmax()
    return path


def best_paths(
    best: np.ndarray, transitions: np.ndarray, slots: np.ndarray, best_path: np.ndarray, wanted: int
) -> list[tuple[np.ndarray, float]]:
    """Return up to `wanted` paths, best first, each with how much less it scores than `best_path`.

    best[t, y] is the score of the best path that ends in label y at token t, less any constant for each token.
    """
    paths = [(best_path, 0.0)]
    candidates: list[tuple[float, int, np.ndarray, int]] = []  # regret, tie-breaker, parent and deviation
    tie_breakers = count()
    limit = len(best_path)
    while len(paths) < wanted:
        path, regret = paths[-1]
        regrets = _regrets(best, transitions, slots, path, limit).ravel()
        for deviation in np.argsort(regrets, kind="stable")[: wanted - len(paths)].tolist():
            if regrets[deviation] < _IMPOSSIBLE:
                heapq.heappush(candidates, (regret + regrets[deviation], next(tie_breakers), path, deviation))
        if not candidates:
            break
        regret, _, parent, deviation = heapq.heappop(candidates)
        limit, label = divmod(deviation, best.shape[1])
        paths.append((_deviate(best, transitions, slots, parent, limit, label), regret))
    return paths
