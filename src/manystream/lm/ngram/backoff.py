"""A back-off model in memory, in the form in which it is pruned or merged.

For a history h, h′ is h without its first word. The suffix of the n-gram "h w" is "h′ w".
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from manystream.kernels.arpa import IMPOSSIBLE
from manystream.lm.ngram.levels import Level, TrieBuilder

_LEAST_MASS = 1e-12  # a probability that is left over counts as at least this


class Links(NamedTuple):
    """For each n-gram of one order, indices in the order below."""

    prefixes: np.ndarray
    suffixes: np.ndarray


def _links_or_gap(builder: TrieBuilder, threads: int) -> list[Links]:
    """Return the links of each order, up to the first order in which a suffix is missing and so has the index −1."""
    no_history = np.zeros(len(builder.levels[0].words), np.int32)
    links = [Links(no_history, no_history)]
    for below, level in zip(builder.levels, builder.levels[1:], strict=False):
        prefixes = level.prefixes()
        suffixes = level.words if len(links) == 1 else below.find(links[-1].suffixes[prefixes], level.words, threads)
        links.append(Links(prefixes, suffixes))
        if suffixes.min(initial=0) < 0:
            break
    return links


def link_suffixes(builder: TrieBuilder, threads: int) -> list[Links]:
    """Add any suffixes that are missing, with no scores, and return the links of each order."""
    while True:
        links = _links_or_gap(builder, threads)
        lacking = np.flatnonzero(links[-1].suffixes < 0)
        if len(lacking) == 0:
            return links
        builder.add_bare(builder.ids_of(len(links), lacking)[:, 1:])


def fill_bare(levels: list[Level], links: list[Links]) -> None:
    """Give each n-gram that has no score the one that backing off gives it."""
    for index in range(1, len(levels)):
        level = levels[index]
        below = levels[index - 1]
        bare = np.flatnonzero(np.isnan(level.scores))
        if len(bare):
            scores = level.scores.copy()
            scores[bare] = below.backoffs[links[index].prefixes[bare]] + below.scores[links[index].suffixes[bare]]
            levels[index] = level._replace(scores=np.minimum(scores, 0))


def probabilities_of(level: Level, start_id: int) -> np.ndarray:
    """Return each n-gram's probability. That of `<s>` is 0, whatever the file says."""
    return np.where(level.words == start_id, 0, np.exp(level.scores * np.log(10), dtype=np.float64))


class LeftOver(NamedTuple):
    """For each history h, what the words that are not listed after it share. Their ratio is h's back-off weight."""

    mass: np.ndarray  # 1 − Σ p(w | h), over the listed words
    lower_mass: np.ndarray  # 1 − Σ p(w | h′), over the same words

    @classmethod
    def of(cls, links: Links, probabilities: np.ndarray, lower: np.ndarray) -> "LeftOver":
        """`probabilities` are those of the n-grams of one order, and `lower` those of the order below."""
        mass = 1 - np.bincount(links.prefixes, probabilities, len(lower))
        lower_mass = 1 - np.bincount(links.prefixes, lower[links.suffixes], len(lower))
        return cls(np.maximum(mass, _LEAST_MASS), np.maximum(lower_mass, _LEAST_MASS))


def normalised(levels: list[Level], links: list[Links]) -> Iterator[Level]:
    """Yield the levels with the back-off weights that make each history's probabilities sum to 1."""
    start_id = len(levels[0].words) - 1
    lower = probabilities_of(levels[0], start_id)
    for below, level, level_links in zip(levels, levels[1:], links[1:], strict=False):
        probabilities = probabilities_of(level, start_id)
        left_over = LeftOver.of(level_links, probabilities, lower)
        is_full = left_over.lower_mass == _LEAST_MASS  # every word is listed, so the weight is never used
        backoffs = np.where(is_full, 0, np.log10(left_over.mass / left_over.lower_mass))
        yield below._replace(backoffs=np.maximum(backoffs, IMPOSSIBLE).astype(np.float32))
        lower = probabilities
    yield levels[-1]
