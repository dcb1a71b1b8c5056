"""Split a lattice's nodes by language-model history, so that each arc has one score.

A token is a node together with its last few words. Of the paths that meet in a token, the best one lends it
the model's state. Many lattices advance together, a level of nodes at a time, so the model gets large batches.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from manystream.kernels.graph.cpu import levels
from manystream.lm.histories import Histories, with_room
from manystream.lm.scoring.spelling import Speller
from manystream.lm.text.corpus import spans
from manystream.lm.text.reading import LINE_END
from manystream.rescoring.lattices.arcs import SENTENCE_END, Arcs

_EMPTY_HISTORY, _HISTORY_FACTOR = 0, np.uint64(0x9E3779B97F4A7C15)


class Reader:
    """A model that reads the lattices' words, each as any number of its own tokens, and nothing twice."""

    def __init__(self, speller: Speller, histories: Histories, labels: Sequence[str]) -> None:
        self._vocabulary, self._histories = speller.predictor.vocabulary, histories
        # The two extra labels are reached by the indices SENTENCE_END and NO_WORD.
        spelled = speller.spell([*labels, LINE_END, "<s>"])
        self._words = spelled.mirrored() if speller.predictor.reverse else spelled
        self.codes, self._starts, self.lengths = self._words
        self.afresh()

    def word_sums(self, values: np.ndarray) -> np.ndarray:
        """From a value for each of `codes`, return each label's total."""
        running = np.append(0, np.cumsum(values))
        return running[self._starts + self.lengths] - running[self._starts]

    def afresh(self) -> "Reader":
        """Forget the states so far."""
        self._histories.reset()
        return self

    def losses(self, states: np.ndarray, words: np.ndarray) -> np.ndarray:
        return self._histories.word_losses(states, self._words.pick(words), self._vocabulary.charged)

    def advance(self, states: np.ndarray, words: np.ndarray) -> np.ndarray:
        spelled = self._words.pick(words)
        return self._histories.after_words(states, spelled._replace(lengths=spelled.lengths * (words >= 0)))


class Job(NamedTuple):
    arcs: Arcs  # their words index the reader's labels
    vector: np.ndarray  # the weights of their features
    column: int  # this model's, which is still 0
    beams: np.ndarray  # for each node, how far below its best a path may be
    most: int  # tokens at a node


class Expanded(NamedTuple):
    arcs: Arcs  # may have dead ends
    losses: np.ndarray
    tightened: bool


def _firsts(is_first: np.ndarray) -> np.ndarray:
    """For each element of some runs, the index at which its run begins."""
    return np.maximum.accumulate(np.where(is_first, np.arange(len(is_first)), 0))


class _Search:
    """The jobs' lattices as one graph, and its tokens. A node's tokens are consecutive."""

    def __init__(self, jobs: Sequence[Job], reader: Reader, history: int) -> None:
        self._reader, sizes = reader, [job.arcs.nodes for job in jobs]
        self.node_starts, self.arc_starts = np.cumsum([0, *sizes]), np.cumsum([0, *(len(job.arcs) for job in jobs)])
        offsets, nodes = np.repeat(self.node_starts[:-1], np.diff(self.arc_starts)), sum(sizes)
        self._sources = offsets + np.concatenate([job.arcs.sources for job in jobs])
        self._targets = offsets + np.concatenate([job.arcs.targets for job in jobs])
        self._words = np.concatenate([job.arcs.words for job in jobs])
        self._scores = np.concatenate([job.arcs.features @ job.vector for job in jobs])
        self._scales = np.repeat([job.vector[job.column] for job in jobs], np.diff(self.arc_starts))
        self._beams, self._most = (
            np.concatenate([job.beams for job in jobs]),
            np.repeat([job.most for job in jobs], sizes),
        )
        self.levels = levels(self._sources, self._targets, nodes)[self._targets]
        self.crowded, self._first, self._count = np.zeros(nodes, bool), np.zeros(nodes, int), np.zeros(nodes, int)
        self._first[self.node_starts[:-1]], self._count[self.node_starts[:-1]] = np.arange(len(jobs)), 1

        # A history longer than every path is the whole path, which a running hash can stand for.
        self._is_whole = history >= self.levels.max()
        width = 1 if self._is_whole else history
        self._factors = np.cumprod(np.full(width, _HISTORY_FACTOR))
        self.tokens = np.zeros(
            len(jobs), [("node", int), ("state", int), ("score", float), ("recent", np.uint64, (width,))]
        )
        self.tokens["node"], self.size = self.node_starts[:-1], len(jobs)

    def _recent(self, tokens: np.ndarray, words: np.ndarray) -> np.ndarray:
        before, latest = self.tokens["recent"][tokens], (words + 1).astype(np.uint64)[:, None]
        after = (
            (before ^ before >> np.uint64(29)) * _HISTORY_FACTOR + latest
            if self._is_whole
            else np.hstack([latest, before])[:, :-1]
        )
        recent = np.where((self._reader.lengths[words] > 0)[:, None], after, before)
        recent[words == SENTENCE_END] = _EMPTY_HISTORY
        return recent

    def step(self, arcs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Follow the arcs into one level. Returns the source and target tokens, arc and loss of those kept."""
        counts = self._count[self._sources[arcs]]
        tokens, arcs = spans(self._first[self._sources[arcs]], counts), np.repeat(arcs, counts)
        nodes, words = self._targets[arcs], self._words[arcs]
        losses = self._reader.losses(self.tokens["state"][tokens], words)
        scores = self.tokens["score"][tokens] + self._scores[arcs] - self._scales[arcs] * losses

        order = np.lexsort((-scores, nodes))
        best = scores[order][_firsts(np.diff(nodes[order], prepend=-1) != 0)]
        order = order[scores[order] >= best - self._beams[nodes[order]]]
        recent = self._recent(tokens[order], words[order])
        keys = recent @ self._factors * _HISTORY_FACTOR + nodes[order].astype(np.uint64)
        _, leaders, groups = np.unique(keys, return_index=True, return_inverse=True)

        # In this order the first path with each key is its best, and a node's tokens come best first.
        ranked = np.sort(leaders)
        owners = nodes[order[ranked]]
        fits = np.arange(len(ranked)) - _firsts(np.diff(owners, prepend=-1) != 0) < self._most[owners]
        self.crowded[owners[~fits]] = True
        ranked, owners, numbers = ranked[fits], owners[fits], np.full(len(order), -1)
        numbers[ranked] = new = self.size + np.arange(len(ranked))
        self._first[owners[::-1]] = new[::-1]
        np.add.at(self._count, owners, 1)

        winners, self.size = order[ranked], self.size + len(new)
        self.tokens = with_room(self.tokens, self.size)
        self.tokens["state"][new] = self._reader.advance(self.tokens["state"][tokens[winners]], words[winners])
        self.tokens["node"][new], self.tokens["score"][new] = owners, scores[winners]
        self.tokens["recent"][new] = recent[ranked]
        targets = numbers[leaders[groups]]
        kept = order[targets >= 0]
        return tokens[kept], targets[targets >= 0], arcs[kept], losses[kept]


def expand(jobs: Sequence[Job], reader: Reader, history: int) -> list[Expanded]:
    search = _Search(jobs, reader, history)
    by_level = np.split(np.argsort(search.levels, kind="stable"), np.bincount(search.levels).cumsum()[1:-1])
    sources, targets, arcs, losses = map(np.concatenate, zip(*map(search.step, by_level), strict=True))
    # Number the tokens by node: each lattice's are then together, and still in the order of its paths.
    nodes = search.tokens["node"][: search.size]
    order = np.argsort(nodes, kind="stable")
    numbers, nodes = np.argsort(order), nodes[order]
    ranks = np.argsort(numbers[targets], kind="stable")
    sources, targets, arcs, losses = numbers[sources[ranks]], numbers[targets[ranks]], arcs[ranks], losses[ranks]
    token_starts = np.searchsorted(nodes, search.node_starts)
    arc_starts, results = np.searchsorted(targets, token_starts), []
    for index, job in enumerate(jobs):
        first, rows = token_starts[index], slice(*arc_starts[index : index + 2])
        own_nodes = nodes[first : token_starts[index + 1]]
        ends = {"sources": sources[rows] - first, "targets": targets[rows] - first}
        times = job.arcs.times[own_nodes - search.node_starts[index]]
        grown = job.arcs.take(arcs[rows] - search.arc_starts[index], times=times, **ends)
        results.append(Expanded(grown, losses[rows], bool(search.crowded[own_nodes].any())))
    return results
