import numpy as np


def levels(sources: np.ndarray, targets: np.ndarray, nodes: int) -> np.ndarray:
    """The number of arcs on the longest path to each node, or −1 for a node on or after a cycle."""
    found = np.zeros(nodes, int)
    for _ in range(2 * nodes):
        np.maximum.at(found, targets, found[sources] + 1)
    return np.where(found < nodes, found, -1)


def best_scores(sources: np.ndarray, targets: np.ndarray, scores: np.ndarray, nodes: int, start: int) -> np.ndarray:
    """The highest sum of scores on a path from `start` to each node. Arcs into a node come before those out."""
    best = np.where(np.arange(nodes) == start, 0.0, -np.inf)
    for source, target, score in zip(sources, targets, scores, strict=True):
        best[target] = max(best[target], best[source] + score)
    return best
