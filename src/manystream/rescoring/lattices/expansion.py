"""Split a lattice's nodes by language-model history, so that each arc has one score.

As in token passing, a token is a node together with the last few words before it. It takes the model's state from the
best of the paths that meet in it. Many lattices advance together, a level of nodes at a time, so that the model gets
large batches. A node's level is the number of arcs on the longest path to it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from manystream.kernels.graph.cpu import levels
from manystream.lm.histories import Histories
from manystream.lm.scoring.spelling import Speller
from manystream.lm.text.corpus import spans
from manystream.lm.text.reading import LINE_END
from manystream.rescoring.lattices.arcs import SENTENCE_END, Arcs
from manystream.runtime.buffers import with_capacity

_EMPTY_HISTORY = 0
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)
_HASH_SHIFT = np.uint64(29)


class WordScorer:
    """Steps a model through the lattices' words, each of which may be any number of the model's codes.

    A word is an index into `labels`, NO_WORD or SENTENCE_END. Equal histories share a state, and are computed once.
    """

    def __init__(self, speller: Speller, histories: Histories, labels: Sequence[str]) -> None:
        self._vocabulary = speller.predictor.vocabulary
        self._histories = histories
        # The two extra labels are reached by the indices SENTENCE_END and NO_WORD.
        spelled = speller.spell([*labels, LINE_END, "<s>"])
        self._spellings = spelled.mirrored() if speller.predictor.reverse else spelled
        self.codes, self._starts, self.lengths = self._spellings
        self.reset()

    def word_sums(self, values: np.ndarray) -> np.ndarray:
        """Return each word's total, given a value for each of `codes`."""
        running = np.append(0, np.cumsum(values))
        return running[self._starts + self.lengths] - running[self._starts]

    def reset(self) -> None:
        """Forget all states but state 0, the start of a sentence."""
        self._histories.reset()

    def losses(self, states: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Return −ln P(word | state) for each pair."""
        return self._histories.word_losses(states, self._spellings.pick(words), self._vocabulary.charged)

    def advance(self, states: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Return the state after each word. NO_WORD and SENTENCE_END leave a state as it is."""
        spelled = self._spellings.pick(words)
        lengths = np.where(words >= 0, spelled.lengths, 0)
        return self._histories.after_words(states, spelled._replace(lengths=lengths))


class Job(NamedTuple):
    """A lattice that is to be expanded under one model, and the limits on that."""

    arcs: Arcs  # their words index the scorer's labels
    vector: np.ndarray  # the weights of their features
    column: int  # the model's column of the features, which is still 0
    beams: np.ndarray  # for each node, how far a path may be below the best path to that node
    max_tokens: int  # at one node


class Expanded(NamedTuple):
    """A lattice whose nodes are tokens."""

    arcs: Arcs  # may have dead ends
    losses: np.ndarray  # the model's, for each arc
    tightened: bool  # whether a node had more than `max_tokens`


class _Transitions(NamedTuple):
    """Arcs between tokens."""

    sources: np.ndarray
    targets: np.ndarray
    arcs: np.ndarray  # the lattice's arc that each one follows
    losses: np.ndarray


class _Paths(NamedTuple):
    """Paths that each extend a token by one arc."""

    tokens: np.ndarray
    arcs: np.ndarray
    nodes: np.ndarray  # where they lead
    words: np.ndarray
    losses: np.ndarray  # of that last word
    scores: np.ndarray  # of the whole path


def _run_starts(nodes: np.ndarray) -> np.ndarray:
    """Return, for each of these sorted nodes, the first index that has the same node."""
    is_start = np.diff(nodes, prepend=-1) != 0
    return np.maximum.accumulate(np.where(is_start, np.arange(len(nodes)), 0))


class _Search:
    """The jobs' lattices as one graph, and the tokens so far. A node's tokens are consecutive."""

    def __init__(self, jobs: Sequence[Job], scorer: WordScorer, history: int) -> None:
        self._scorer = scorer
        node_counts = [job.arcs.nodes for job in jobs]
        arc_counts = [len(job.arcs) for job in jobs]
        self.node_starts = np.cumsum([0, *node_counts])
        self.arc_starts = np.cumsum([0, *arc_counts])
        start_nodes = self.node_starts[:-1]
        nodes = sum(node_counts)

        # By arc.
        offsets = np.repeat(start_nodes, arc_counts)
        self._sources = offsets + np.concatenate([job.arcs.sources for job in jobs])
        self._targets = offsets + np.concatenate([job.arcs.targets for job in jobs])
        self._words = np.concatenate([job.arcs.words for job in jobs])
        self._arc_scores = np.concatenate([job.arcs.features @ job.vector for job in jobs])
        self._lm_scales = np.repeat([job.vector[job.column] for job in jobs], arc_counts)
        self._arc_levels = levels(self._sources, self._targets, nodes)[self._targets]

        # By node. Each lattice starts with one token, at its first node.
        self._beams = np.concatenate([job.beams for job in jobs])
        self._max_tokens = np.repeat([job.max_tokens for job in jobs], node_counts)
        self.is_crowded = np.zeros(nodes, bool)
        self._first_tokens = np.zeros(nodes, int)
        self._first_tokens[start_nodes] = np.arange(len(jobs))
        self._token_counts = np.zeros(nodes, int)
        self._token_counts[start_nodes] = 1

        # A history longer than every path is the whole path, which a running hash can stand for.
        self._hashes_paths = history >= self._arc_levels.max()
        width = 1 if self._hashes_paths else history
        self._hash_factors = np.cumprod(np.full(width, _HASH_FACTOR))
        fields = [("node", int), ("state", int), ("score", float), ("history", np.uint64, (width,))]
        self._tokens = np.zeros(len(jobs), fields)
        self._tokens["node"] = start_nodes
        self._size = len(jobs)  # of the part of `_tokens` that is in use

    @property
    def token_nodes(self) -> np.ndarray:
        """The node of each token."""
        return self._tokens["node"][: self._size]

    def _extend(self, arcs: np.ndarray) -> _Paths:
        """Extend every token at the source of each arc by that arc."""
        counts = self._token_counts[self._sources[arcs]]
        tokens = spans(self._first_tokens[self._sources[arcs]], counts)
        arcs = np.repeat(arcs, counts)
        words = self._words[arcs]
        losses = self._scorer.losses(self._tokens["state"][tokens], words)
        scores = self._tokens["score"][tokens] + self._arc_scores[arcs] - self._lm_scales[arcs] * losses
        return _Paths(tokens, arcs, self._targets[arcs], words, losses, scores)

    def _within_beams(self, paths: _Paths) -> np.ndarray:
        """Return the indices of the paths that are within their node's beam, by node and then best first."""
        order = np.lexsort((-paths.scores, paths.nodes))
        scores = paths.scores[order]
        nodes = paths.nodes[order]
        best_scores = scores[_run_starts(nodes)]
        return order[scores >= best_scores - self._beams[nodes]]

    def _histories_after(self, tokens: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Return each token's history with a word added, latest word first. A word with no codes is not added."""
        before = self._tokens["history"][tokens]
        latest = (words + 1).astype(np.uint64)[:, None]
        if self._hashes_paths:
            after = (before ^ (before >> _HASH_SHIFT)) * _HASH_FACTOR + latest
        else:
            after = np.hstack([latest, before])[:, :-1]
        is_scored = self._scorer.lengths[words] > 0
        histories = np.where(is_scored[:, None], after, before)
        histories[words == SENTENCE_END] = _EMPTY_HISTORY  # so that all paths end in one token
        return histories

    def _within_token_limits(self, nodes: np.ndarray) -> np.ndarray:
        """Return which of the candidates at these sorted nodes become tokens, and mark the nodes that lose some."""
        ranks = np.arange(len(nodes)) - _run_starts(nodes)
        fits = ranks < self._max_tokens[nodes]
        self.is_crowded[nodes[~fits]] = True
        return fits

    def _add_tokens(self, paths: _Paths, chosen: np.ndarray, histories: np.ndarray) -> np.ndarray:
        """Make a token at the end of each chosen path, and return their indices. The paths are sorted by node."""
        nodes = paths.nodes[chosen]
        new_tokens = self._size + np.arange(len(chosen))
        self._first_tokens[nodes[::-1]] = new_tokens[::-1]  # of several writes to one node, the last stays
        np.add.at(self._token_counts, nodes, 1)
        self._size += len(chosen)
        self._tokens = with_capacity(self._tokens, self._size)
        states_before = self._tokens["state"][paths.tokens[chosen]]
        self._tokens["state"][new_tokens] = self._scorer.advance(states_before, paths.words[chosen])
        self._tokens["node"][new_tokens] = nodes
        self._tokens["score"][new_tokens] = paths.scores[chosen]
        self._tokens["history"][new_tokens] = histories
        return new_tokens

    def _step(self, arcs: np.ndarray) -> _Transitions:
        """Follow the arcs into one level, make that level's tokens, and return the transitions into them."""
        paths = self._extend(arcs)
        survivors = self._within_beams(paths)
        nodes = paths.nodes[survivors]
        histories = self._histories_after(paths.tokens[survivors], paths.words[survivors])

        # Paths with the same node and history form a group. Its first path, the leader, is its best.
        keys = histories @ self._hash_factors * _HASH_FACTOR + nodes.astype(np.uint64)
        _, leaders, groups = np.unique(keys, return_index=True, return_inverse=True)
        winners = np.sort(leaders)  # by node, and then best first
        winners = winners[self._within_token_limits(nodes[winners])]

        token_of_winner = np.full(len(survivors), -1)
        token_of_winner[winners] = self._add_tokens(paths, survivors[winners], histories[winners])
        targets = token_of_winner[leaders[groups]]
        has_target = targets >= 0
        kept = survivors[has_target]
        return _Transitions(paths.tokens[kept], targets[has_target], paths.arcs[kept], paths.losses[kept])

    def run(self) -> _Transitions:
        """Make the tokens of all levels, and return all transitions between them."""
        order = np.argsort(self._arc_levels, kind="stable")
        level_ends = np.bincount(self._arc_levels).cumsum()[1:-1]  # no arc leads to level 0
        steps = [self._step(arcs) for arcs in np.split(order, level_ends)]
        return _Transitions(*map(np.concatenate, zip(*steps, strict=True)))


def _sort_by_node(transitions: _Transitions, token_nodes: np.ndarray) -> tuple[_Transitions, np.ndarray]:
    """Renumber the tokens in the order of their nodes. Return the transitions sorted by target, and those nodes.

    Each lattice's tokens are then together, and still in topological order.
    """
    token_order = np.argsort(token_nodes, kind="stable")
    new_tokens = np.argsort(token_order)
    order = np.argsort(new_tokens[transitions.targets], kind="stable")
    renumbered = _Transitions(
        sources=new_tokens[transitions.sources[order]],
        targets=new_tokens[transitions.targets[order]],
        arcs=transitions.arcs[order],
        losses=transitions.losses[order],
    )
    return renumbered, token_nodes[token_order]


def expand(jobs: Sequence[Job], scorer: WordScorer, history: int) -> list[Expanded]:
    """Return each job's lattice with its nodes split by their last `history` words."""
    search = _Search(jobs, scorer, history)
    transitions = search.run()
    transitions, token_nodes = _sort_by_node(transitions, search.token_nodes)
    token_starts = np.searchsorted(token_nodes, search.node_starts)
    transition_starts = np.searchsorted(transitions.targets, token_starts)
    results = []
    for index, job in enumerate(jobs):
        first_token = token_starts[index]
        nodes = token_nodes[first_token : token_starts[index + 1]]
        rows = slice(transition_starts[index], transition_starts[index + 1])
        arcs = job.arcs.reconnect(
            transitions.arcs[rows] - search.arc_starts[index],
            sources=transitions.sources[rows] - first_token,
            targets=transitions.targets[rows] - first_token,
            times=job.arcs.times[nodes - search.node_starts[index]],
        )
        results.append(Expanded(arcs, transitions.losses[rows], tightened=bool(search.is_crowded[nodes].any())))
    return results
