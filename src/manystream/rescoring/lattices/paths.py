"""Find the best paths of a lattice."""

import heapq
from collections.abc import Iterator

import numpy as np

from manystream.lm.scoring.spelling import is_filler
from manystream.rescoring.lattices.arcs import Arcs

_NO_STEP = -1
_EMPTY_SEQUENCE = 0
_LAST_IN_TIES = 1  # a tie-breaker in the queue, where those of paths that go on are negative


def _trace_back(steps: list[tuple[int, int]]) -> list[int]:
    """Return the arcs of the path that ends in the latest step, last arc first."""
    path = []
    step = len(steps) - 1
    while step != _NO_STEP:
        step, arc = steps[step]
        path.append(arc)
    return path


def _paths_best_first(arcs: Arcs, scores: np.ndarray, is_spoken: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the best path of each distinct sequence of spoken words, best first. A path is its arcs, last arc first.

    This is an A* search whose estimate is exact. An arc's regret is what a path loses by taking it instead of the best
    arc out of the same node. Each node's arcs are ranked by regret, so a step has just two successors: go on by the
    best arc, or take the next arc instead of this one.
    """
    best_to_end = arcs.backward(scores)
    arc_regrets = best_to_end[arcs.sources] - scores - best_to_end[arcs.targets]
    order = np.lexsort((arc_regrets, arcs.sources))
    # From here on, an arc is an index into `order`. Lists are quicker than arrays to read an item at a time.
    first_arcs = np.searchsorted(arcs.sources[order], np.arange(arcs.nodes + 1)).tolist()
    sources = arcs.sources[order].tolist()
    targets = arcs.targets[order].tolist()
    words = np.where(is_spoken, arcs.words, -1)[order].tolist()
    regrets = arc_regrets[order].tolist()
    end_node = arcs.nodes - 1

    steps: list[tuple[int, int]] = []  # the step before, and the arc taken
    sequences: dict[tuple[int, int], int] = {}  # the id of the word sequence that a sequence and a word make
    reached: set[tuple[int, int]] = set()  # pairs of a node and a sequence
    # An entry has a path's regret, a tie-breaker, the arc to take, the step before it, and the sequence before it.
    queue = [(0.0, _LAST_IN_TIES, 0, _NO_STEP, _EMPTY_SEQUENCE)]
    while queue:
        regret, _, arc, previous_step, sequence = heapq.heappop(queue)
        if arc + 1 < first_arcs[sources[arc] + 1]:
            next_regret = regret + regrets[arc + 1] - regrets[arc]
            heapq.heappush(queue, (next_regret, _LAST_IN_TIES, arc + 1, previous_step, sequence))
        if words[arc] >= 0:
            sequence = sequences.setdefault((sequence, words[arc]), len(sequences) + 1)
        node = targets[arc]
        if (node, sequence) in reached:
            continue
        reached.add((node, sequence))
        steps.append((previous_step, arc))
        if node < end_node:  # in a tie the latest path goes on, so that one is finished before others are begun
            heapq.heappush(queue, (regret, -len(steps), first_arcs[node], len(steps) - 1, sequence))
        else:
            yield order[_trace_back(steps)]


def best_paths(arcs: Arcs, vector: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """Return the `count` best distinct texts, in order, each with the summed features of its best path."""
    # The two extra entries are reached by the indices SENTENCE_END and NO_WORD.
    is_spoken_label = np.array([not is_filler(label) for label in arcs.labels] + [False, False])
    is_spoken = is_spoken_label[arcs.words]
    features_by_text: dict[str, np.ndarray] = {}
    for path in _paths_best_first(arcs, arcs.features @ vector, is_spoken):
        spoken_arcs = path[is_spoken[path]][::-1]
        text = " ".join([arcs.labels[word] for word in arcs.words[spoken_arcs].tolist()])
        features_by_text.setdefault(text, arcs.features[path].sum(axis=0))
        if len(features_by_text) == count:
            break
    return features_by_text
