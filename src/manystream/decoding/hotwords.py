"""Hot words and phrases as an Aho-Corasick automaton over symbols.

A finished phrase earns a reward. One that is begun holds a credit, which keeps it in the beam and is lost if it fails.
"""

import math
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

import numpy as np

from manystream.decoding.tries import as_symbols, byte_trie
from manystream.kernels.ctc import SPACE, Automaton
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, display_name, filled_lines

Phrases = FilePath | Iterable[str]  # a string is a file
MOST_PHRASES, LONGEST_PHRASE = 200_000, 200
_USUAL_SYMBOLS = 7  # a phrase of this length earns 1. A short one is more easily heard where it was not said
_SEPARATOR = re.compile(r"[\t;，、；]|(?<!\d),|,(?!\d)")
_OWN_BOOST = re.compile(r"\s+:\s*-?[\d.]+\s*$")  # as in sherpa-onnx's lists


def read_phrases(phrases: Phrases | None, encoding: str = "utf-8") -> list[str]:
    """In a file, line breaks, tabs, commas and semicolons all separate phrases."""
    name = "the hot words"
    if isinstance(phrases, str | os.PathLike):
        name, lines = display_name(phrases), filled_lines(phrases, encoding)
        phrases = (phrase for _, line in lines for phrase in _SEPARATOR.split(_OWN_BOOST.sub("", line)))
    distinct: dict[str, None] = {}
    for phrase in phrases or ():
        if len(phrase) > LONGEST_PHRASE or len(distinct) == MOST_PHRASES:
            raise InputError(
                f"{name}: too much at {phrase[:30]!r}; list up to {MOST_PHRASES:,} words or short phrases, one a "
                "line, or give running text to --text"
            )
        distinct[" ".join(phrase.split()).strip('"')] = None
    return [phrase for phrase in distinct if any(map(str.isalpha, phrase))]


class HotWords:
    """With `is_literal`, only spaces cut the phrases into words, and every phrase earns 1."""

    def __init__(self, folded_phrases: Iterable[str], is_literal: bool = False) -> None:
        listed = ((phrase.encode() if is_literal else as_symbols(phrase)).split() for phrase in folded_phrases)
        patterns = sorted({b" %s " % b" ".join(words) for words in listed if words})
        self.words = {word for pattern in patterns for word in pattern.split()}
        self.count = len(patterns)
        lengths = np.array([len(pattern) - 1 for pattern in patterns], float)
        worths = np.ones(self.count) if is_literal else np.sqrt(np.minimum((lengths - 1) / _USUAL_SYMBOLS, 4))
        trie = byte_trie(patterns, worths / lengths**2, np.maximum)
        self._edges, self._fails = dict[tuple[int, int], int](), [0] * len(trie.symbols)
        rewards, credits, depths = np.zeros((3, len(trie.symbols)))
        rewards[trie.ends] = worths
        for node, (first, stop) in enumerate(pairwise(trie.children.tolist())):
            # The credit is the reward times the square of the share that is matched.
            own_credit = trie.totals[first:stop].max() * (depths[node] - 1) ** 2 if node and stop > first else 0
            credits[node] = max(own_credit, credits[self._fails[node]])
            for child, symbol in enumerate(trie.symbols[first:stop].tolist(), first):
                self._fails[child] = self._follow(self._fails[node], symbol) if node else 0
                self._edges[node, symbol], depths[child] = child, depths[node] + 1
                rewards[child] += rewards[self._fails[child]]
        self.automaton = Automaton(trie.symbols, trie.children, np.array(self._fails, np.int32), rewards, credits)
        self.start = self._follow(0, SPACE)
        self.walk = lru_cache(1 << 16)(self._walk)

    def _follow(self, node: int, symbol: int) -> int:
        while node and (node, symbol) not in self._edges:
            node = self._fails[node]
        return self._edges.get((node, symbol), 0)

    def _walk(self, node: int, symbols: bytes) -> tuple[int, float]:
        """Return the node after these symbols, and the rewards on the way."""
        reward = 0.0
        for symbol in symbols:
            node = self._follow(node, symbol)
            reward += self.automaton.rewards[node]
        return node, reward

    @property
    def rarity(self) -> float:
        """How many times e fewer phrases there are than 5,000. Each phrase of a short list is likelier to be said."""
        return math.log(5000 / max(self.count, 20))
