"""Plain sweeps over a directed graph, against which the compiled ones are tested."""

import numpy as np


def levels(sources: np.ndarray, targets: np.ndarray, nodes: int) -> np.ndarray:
    """Return the number of arcs on the longest path to each node, or −1 for a node on or after a cycle."""
    lengths = np.zeros(nodes, int)
    for _ in range(2 * nodes):  # enough for a cycle to make every path after it longer than any without one
        np.maximum.at(lengths, targets, lengths[sources] + 1)
    return np.where(lengths < nodes, lengths, -1)


def best_scores(sources: np.ndarray, targets: np.ndarray, scores: np.ndarray, nodes: int, start: int) -> np.ndarray:
    """Return the highest sum of scores on a path from `start` to each node."""
    best = np.where(np.arange(nodes) == start, 0.0, -np.inf)
    for source, target, score in zip(sources, targets, scores, strict=True):
        best[target] = max(best[target], best[source] + score)
    return best
