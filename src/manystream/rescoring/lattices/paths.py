"""The best paths of a lattice."""

import heapq

import numpy as np

from manystream.lm.scoring.spelling import is_filler
from manystream.rescoring.lattices.arcs import Arcs


def best_paths(arcs: Arcs, vector: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """The best distinct word sequences, in order, each with the summed features of its best path.

    An A* search whose estimate is exact. A node's arcs are ranked by what they lose against its best, so each
    step offers two successors: go on by the best arc, or take the next arc instead of this one.
    """
    scores = arcs.features @ vector
    rest = arcs.backward(scores)
    regrets = rest[arcs.sources] - scores - rest[arcs.targets]
    order = np.lexsort((regrets, arcs.sources))
    firsts = np.searchsorted(arcs.sources[order], np.arange(arcs.nodes + 1)).tolist()
    sources, targets, words, losses = (
        array[order].tolist() for array in (arcs.sources, arcs.targets, arcs.words, regrets)
    )
    spoken = [not is_filler(label) for label in arcs.labels]

    steps: list[tuple[int, int]] = []  # the step before, and the arc taken
    sequences: dict[tuple[int, int], int] = {}  # a sequence and a word, to the longer sequence
    reached: set[tuple[int, int]] = set()  # node and sequence
    queue, found = [(0.0, 1, 0, -1, 0)], dict[str, np.ndarray]()  # regret, later first, arc, step before, sequence
    while queue and len(found) < count:
        regret, _, arc, before, sequence = heapq.heappop(queue)
        if arc + 1 < firsts[sources[arc] + 1]:
            heapq.heappush(queue, (regret + losses[arc + 1] - losses[arc], 1, arc + 1, before, sequence))
        if words[arc] >= 0 and spoken[words[arc]]:
            sequence = sequences.setdefault((sequence, words[arc]), len(sequences) + 1)
        if (node := targets[arc], sequence) in reached:
            continue
        reached.add((node, sequence))
        steps.append((before, arc))
        if node < arcs.nodes - 1:
            heapq.heappush(queue, (regret, -len(steps), firsts[node], len(steps) - 1, sequence))
            continue
        path, step = [], len(steps) - 1
        while step >= 0:
            step, arc = steps[step]
            path.append(arc)
        text = " ".join(arcs.labels[words[arc]] for arc in reversed(path) if words[arc] >= 0 and spoken[words[arc]])
        found.setdefault(text, arcs.features[order[path]].sum(axis=0))
    return found
