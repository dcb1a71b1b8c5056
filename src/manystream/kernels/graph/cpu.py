import numpy as np

from manystream.kernels import Doubles, Int64s
from manystream.kernels.native.launch import Kernel


@Kernel
def _levels(
    part: int, parts: int, firsts: Int64s, targets: Int64s, waiting: Int64s, queue: Int64s, nodes: int, found: Int64s
) -> None:
    """Kahn's algorithm: a node is ready once no arc into it is waiting."""
    size = done = 0
    for node in range(nodes):
        if waiting[node] == 0:
            queue[size] = node
            size += 1
    while done < size:
        node = queue[done]
        done += 1
        for arc in range(firsts[node], firsts[node + 1]):
            target = targets[arc]
            found[target] = max(found[target], found[node] + 1)
            waiting[target] -= 1
            if waiting[target] == 0:
                queue[size] = target
                size += 1


@Kernel
def _relax(part: int, parts: int, sources: Int64s, targets: Int64s, scores: Doubles, arcs: int, best: Doubles) -> None:
    for arc in range(arcs):
        best[targets[arc]] = max(best[targets[arc]], best[sources[arc]] + scores[arc])


def levels(sources: np.ndarray, targets: np.ndarray, nodes: int) -> np.ndarray:
    order = np.argsort(sources, kind="stable")
    firsts, waiting = np.searchsorted(sources[order], np.arange(nodes + 1)), np.bincount(targets, minlength=nodes)
    found = np.zeros(nodes, np.int64)
    _levels(firsts, targets[order].astype(np.int64), waiting, np.empty(nodes, np.int64), nodes, found)
    return np.where(waiting == 0, found, -1)


def best_scores(sources: np.ndarray, targets: np.ndarray, scores: np.ndarray, nodes: int, start: int) -> np.ndarray:
    best = np.full(nodes, -np.inf)
    best[start] = 0
    ends = (np.ascontiguousarray(array, np.int64) for array in (sources, targets))
    _relax(*ends, np.ascontiguousarray(scores, np.float64), len(scores), best)
    return best
