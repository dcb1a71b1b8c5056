"""Interpolate several n-gram models into one.

The result lists every n-gram that any of them lists, with exactly the mixture's probability. Other words back off with
weights that make each history sum to 1, which comes close to the mixture.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from manystream.kernels.arpa import IMPOSSIBLE, Entries
from manystream.kernels.ngram import Trie
from manystream.lm.ngram.arpa_writing import entries_at, entry_spans
from manystream.lm.ngram.backoff import Links, link_suffixes, normalised
from manystream.lm.ngram.levels import Level, TrieBuilder
from manystream.lm.ngram.table import NgramPredictor
from manystream.runtime.threads import map_in_order


class Part(NamedTuple):
    """One of the models. The arrays are indexed by the joint ids, of which the last is that of `<s>`."""

    model: NgramPredictor
    ids: np.ndarray  # the model's id of each word: that of <unk> if it lacks the word, or negative if it lacks both
    is_listed: np.ndarray
    weights: np.ndarray  # the model's weight, times the word's share of <unk> if the model lacks it


def _joint_entries(part: Part, trie: Trie, order: int) -> Iterator[Entries]:
    """Yield a part's n-grams of one order, in the joint ids."""
    joint_ids = np.zeros(len(part.model.vocabulary) + 1, np.int32)
    joint_ids[part.ids[part.is_listed]] = np.flatnonzero(part.is_listed)
    for span in entry_spans(part.model.spans[order - 1]):
        entries = entries_at(trie, order, span)
        yield entries._replace(ids=joint_ids[entries.ids])


def _union(parts: Sequence[Part], threads: int) -> TrieBuilder:
    """Return a model that lists the n-grams of all parts. Its numbers mean nothing."""
    zeros = np.zeros(len(parts[0].ids), np.float32)
    builder = TrieBuilder.of_unigrams(zeros, zeros, threads)
    tries = [part.model.as_trie() for part in parts]
    for order in range(2, max(trie.reach for trie in tries) + 2):
        blocks = [builder.locate(Entries(np.empty((0, order), np.int32), zeros[:0], zeros[:0]))]
        for part, trie in zip(parts, tries, strict=True):
            if order <= trie.reach + 1:
                blocks += map_in_order(builder.locate, _joint_entries(part, trie, order), threads)
        builder.add_level(blocks, allow_repeats=True)
    return builder


def _weighted_probabilities(part: Part, levels: list[Level], links: list[Links]) -> Iterator[np.ndarray]:
    """Yield, for each order, what a part adds to the probability of each n-gram."""
    contexts = np.full((1, part.model.reach), -1, np.int32)  # the part's, after each n-gram of the order below
    for level, level_links in zip(levels, links, strict=True):
        steps = part.model.look_up.step(contexts[level_links.prefixes], part.ids[level.words], part.model.threads)
        contexts = steps.contexts
        yield part.weights[level.words] * np.exp(steps.scores * np.log(10))


def merge(parts: Sequence[Part], threads: int) -> Trie:
    builder = _union(parts, threads)
    links = link_suffixes(builder, threads)
    by_part = [_weighted_probabilities(part, builder.levels, links) for part in parts]
    levels = []
    for level in builder.levels:
        probabilities = sum(map(next, by_part), np.zeros(1))
        probabilities[level.words == len(parts[0].ids) - 1] = 0  # <s> is never predicted
        scores = np.log10(probabilities.clip(10**IMPOSSIBLE, 1)).astype(np.float32)
        levels.append(level._replace(scores=scores))
    return TrieBuilder(list(normalised(levels, links))).trie()._replace(has_suffixes=True)
