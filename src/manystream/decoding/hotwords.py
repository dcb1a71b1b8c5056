"""Hot words and phrases as an Aho-Corasick automaton over symbols.

A finished phrase earns a reward. One that is begun holds a credit, which keeps it in the beam and is lost if it fails.
"""

import math
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np

from manystream.decoding.tries import ByteTrie, as_symbols, byte_trie
from manystream.kernels.ctc import SPACE, Automaton
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, display_name, nonblank_lines

Phrases = FilePath | Iterable[str]  # a string names a file

MAX_PHRASES = 200_000
MAX_PHRASE_LENGTH = 200  # characters
# A phrase earns √(symbols / 7), up to 2. A short one is more easily heard where it was not said.
_USUAL_SYMBOLS = 7
_MAX_REWARD = 2
_SHORT_LIST = 20  # phrases
_LONG_LIST = 5000
_CACHED_WALKS = 1 << 16
_SEPARATOR = re.compile(r"[\t;，、；]|(?<!\d),|,(?!\d)")
_BOOST_SUFFIX = re.compile(r"\s+:\s*-?[\d.]+\s*$")  # such as " :2.5" in sherpa-onnx's lists; it is ignored


def _phrases_in_file(path: FilePath, encoding: str) -> Iterator[str]:
    for _, line in nonblank_lines(path, encoding):
        yield from _SEPARATOR.split(_BOOST_SUFFIX.sub("", line))


def read_phrases(phrases: Phrases | None, encoding: str = "utf-8") -> list[str]:
    """Return the distinct phrases of a list or a file, where line breaks, tabs, commas and semicolons separate them."""
    source_name = "the hot words"
    if isinstance(phrases, str | os.PathLike):
        source_name = display_name(phrases)
        phrases = _phrases_in_file(phrases, encoding)
    distinct: dict[str, None] = {}
    for phrase in phrases or ():
        if len(phrase) > MAX_PHRASE_LENGTH or len(distinct) == MAX_PHRASES:
            raise InputError(
                f"{source_name}: too long at {phrase[:30]!r}; list up to {MAX_PHRASES:,} phrases of up to "
                f"{MAX_PHRASE_LENGTH} characters, one a line, or give running text to --text"
            )
        distinct[" ".join(phrase.split()).strip('"')] = None
    return [phrase for phrase in distinct if any(map(str.isalpha, phrase))]


def _patterns(folded_phrases: Iterable[str], is_literal: bool) -> list[bytes]:
    """Return the phrases' symbols, sorted, with a space at each end so that only whole words match."""
    patterns = set()
    for phrase in folded_phrases:
        symbols = phrase.encode() if is_literal else as_symbols(phrase)
        if words := symbols.split():
            patterns.add(b" " + b" ".join(words) + b" ")
    return sorted(patterns)


class HotWords:
    """The automaton of some phrases. With `is_literal`, only spaces cut them into words, and every phrase earns 1."""

    def __init__(self, folded_phrases: Iterable[str], is_literal: bool = False) -> None:
        patterns = _patterns(folded_phrases, is_literal)
        self.words = {word for pattern in patterns for word in pattern.split()}
        self.count = len(patterns)

        lengths = np.array([len(pattern) - 1 for pattern in patterns], float)  # without the opening space
        if is_literal:
            phrase_rewards = np.ones(self.count)
        else:
            phrase_rewards = np.sqrt(np.minimum((lengths - 1) / _USUAL_SYMBOLS, _MAX_REWARD**2))
        # A phrase's credit is its reward times the square of the share that is matched.
        trie = byte_trie(patterns, phrase_rewards / lengths**2, np.maximum)

        self._edges: dict[tuple[int, int], int] = {}  # from a node and a symbol to the child
        self._fails = [0] * len(trie.symbols)
        self.automaton = self._build_automaton(trie, phrase_rewards)
        self.start = self._follow(0, SPACE)
        self.walk = lru_cache(_CACHED_WALKS)(self._walk)

    def _build_automaton(self, trie: ByteTrie, phrase_rewards: np.ndarray) -> Automaton:
        """Fill in the edges and failure links, breadth first. A node inherits from the node that it fails to."""
        rewards, credits, depths = np.zeros((3, len(trie.symbols)))
        rewards[trie.ends] = phrase_rewards
        for node, (first, stop) in enumerate(pairwise(trie.children.tolist())):
            credit = 0
            if node and stop > first:
                credit = trie.totals[first:stop].max() * (depths[node] - 1) ** 2
            credits[node] = max(credit, credits[self._fails[node]])
            for child, symbol in enumerate(trie.symbols[first:stop].tolist(), first):
                self._fails[child] = self._follow(self._fails[node], symbol) if node else 0
                self._edges[node, symbol] = child
                depths[child] = depths[node] + 1
                rewards[child] += rewards[self._fails[child]]
        return Automaton(trie.symbols, trie.children, np.array(self._fails, np.int32), rewards, credits)

    def _follow(self, node: int, symbol: int) -> int:
        while node and (node, symbol) not in self._edges:
            node = self._fails[node]
        return self._edges.get((node, symbol), 0)

    def _walk(self, node: int, symbols: bytes) -> tuple[int, float]:
        """Return the node after these symbols, and the sum of the rewards on the way."""
        reward = 0.0
        for symbol in symbols:
            node = self._follow(node, symbol)
            reward += self.automaton.rewards[node]
        return node, reward

    @property
    def rarity(self) -> float:
        """ln(5,000 / the number of phrases). Each phrase of a short list is likelier to be said."""
        return math.log(_LONG_LIST / max(self.count, _SHORT_LIST))
