"""Compiled sweeps over a directed graph."""

import numpy as np

from manystream.kernels import Doubles, Int64s
from manystream.kernels.native.launch import Kernel


@Kernel
def _levels(
    part: int, parts: int, bounds: Int64s, targets: Int64s, in_degrees: Int64s, queue: Int64s, nodes: int, out: Int64s
) -> None:
    """Run Kahn's algorithm. The arcs out of node i lead to targets[bounds[i] : bounds[i + 1]].

    `in_degrees` counts down as arcs are followed, and a node joins the queue when it reaches 0.
    """
    queued = 0
    for node in range(nodes):
        if in_degrees[node] == 0:
            queue[queued] = node
            queued += 1
    visited = 0
    while visited < queued:
        node = queue[visited]
        visited += 1
        for arc in range(bounds[node], bounds[node + 1]):
            target = targets[arc]
            out[target] = max(out[target], out[node] + 1)
            in_degrees[target] -= 1
            if in_degrees[target] == 0:
                queue[queued] = target
                queued += 1


@Kernel
def _relax(part: int, parts: int, sources: Int64s, targets: Int64s, scores: Doubles, arcs: int, best: Doubles) -> None:
    for arc in range(arcs):
        best[targets[arc]] = max(best[targets[arc]], best[sources[arc]] + scores[arc])


def levels(sources: np.ndarray, targets: np.ndarray, nodes: int) -> np.ndarray:
    """Return the number of arcs on the longest path to each node, or −1 for a node on or after a cycle."""
    order = np.argsort(sources, kind="stable")
    bounds = np.searchsorted(sources[order], np.arange(nodes + 1))
    in_degrees = np.bincount(targets, minlength=nodes)
    queue = np.empty(nodes, np.int64)
    lengths = np.zeros(nodes, np.int64)
    _levels(bounds, targets[order].astype(np.int64), in_degrees, queue, nodes, lengths)
    return np.where(in_degrees == 0, lengths, -1)


def best_scores(sources: np.ndarray, targets: np.ndarray, scores: np.ndarray, nodes: int, start: int) -> np.ndarray:
    """Return the highest sum of scores on a path from `start` to each node."""
    sources = np.ascontiguousarray(sources, np.int64)
    targets = np.ascontiguousarray(targets, np.int64)
    scores = np.ascontiguousarray(scores, np.float64)
    best = np.full(nodes, -np.inf)
    best[start] = 0
    _relax(sources, targets, scores, len(scores), best)
    return best
