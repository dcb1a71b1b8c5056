"""sclite's transcripts, with alternatives as in `{ um / uh / @ }` and optional words as in `(farmer)`."""

import re
from collections.abc import Callable, Mapping
from itertools import accumulate, chain, groupby

import numpy as np

from manystream.kernels.alignment import EMPTY, OPTIONAL, PLAIN, Network
from manystream.runtime.errors import InputError

Pair = tuple[str | None, str | None]
Split = Callable[[str], list[str]]

ALTERNATION = re.compile(r"(?<!\S)\{ (?=[^{}]* / )[^{}]*+\}(?!\S)")
MOST_CELLS = 500_000_000  # reference words times hypothesis words, at 4 bytes each
_OPTIONAL = re.compile(r"\(([^()\s]+)\)")
_MARKS = ("{", "/", "}", "@")


class TrnTranscripts(dict[str, str]):
    """Transcripts from a trn file. As references, they are scored by sclite's rules."""


def _tokens(text: str) -> list[str]:
    """Braces need no spaces around them, nor does a slash between them."""
    tokens, depth = [], 0
    for token in re.findall(r"[{}]|[^{}\s]+", text):
        depth += (token == "{") - (token == "}")
        if depth < 0:
            break
        tokens += re.findall("/|[^/]+", token) if depth else [token]
    if depth:
        raise InputError(
            f"{text:.60}: its braces do not pair up; write alternatives as {{ um / uh / @ }}, or add --no-sclite"
        )
    return tokens


def check_marks(references: Mapping[str, str]) -> None:
    for key, text in references.items():
        if "{" in text or "}" in text:
            try:
                _tokens(text)
            except InputError as error:
                raise InputError(f"the reference {key:.60}: {error}") from None


def without_marks(text: str) -> str:
    return _OPTIONAL.sub(r"\1", " ".join(token for token in _tokens(text) if token not in _MARKS))


class _Builder:
    """The arcs of one transcript. `ends` are those that the next word would follow."""

    def __init__(self, text: str, split: Split) -> None:
        self.units: list[str | None] = [None]
        self.costs: list[float] = [0.0]
        self.sources: list[list[int]] = [[]]
        self.ends = [0]
        self._open: list[tuple[list[int], list[int]]] = []  # each alternation's start, and the ends of its choices

        def is_special(token: str) -> bool:
            return token in _MARKS or _OPTIONAL.fullmatch(token) is not None

        for are_special, tokens in groupby(_tokens(text), is_special):
            if are_special:
                for token in tokens:
                    self._add_special(token, split)
            else:  # together, since normalising may join words
                self._add(split(" ".join(tokens)), PLAIN)

    def _add(self, units: list[str] | list[None], cost: float) -> None:
        for unit in units:
            self.units.append(unit)
            self.costs.append(cost)
            self.sources.append(self.ends)
            self.ends = [len(self.units) - 1]

    def _add_special(self, token: str, split: Split) -> None:
        if token == "{":
            self._open.append((self.ends, []))
        elif token in ("/", "}") and self._open:
            start, ends = self._open[-1]
            if self.ends is start:
                self._add([None], EMPTY)
            ends += self.ends
            self.ends = start if token == "/" else self._open.pop()[1]
        elif token == "@":
            self._add([None], EMPTY)
        elif token == "/":
            self._add(split(token), PLAIN)
        else:
            self._add(split(token[1:-1]), OPTIONAL)

    def network(self, numbers: dict[str, int]) -> Network:
        words = [-1 if unit is None else numbers.setdefault(unit, len(numbers)) for unit in self.units]
        sources = [*self.sources, self.ends]
        bounds = np.array([0, *accumulate(map(len, sources))])
        return Network(np.array(words), np.array(self.costs, np.float32), bounds, np.array([*chain(*sources)]))


def aligned(reference: str, hypothesis: str, split: Split) -> list[Pair]:
    """Return sclite's alignment. An optional word that is left out stands opposite itself: it counts as correct."""
    from manystream.kernels.alignment.cpu import align

    wanted, found = _Builder(reference, split), _Builder(hypothesis, split)
    if len(wanted.units) * len(found.units) > MOST_CELLS:
        raise InputError(
            f"{reference:.40}...: {len(wanted.units) - 1:,} units against {len(found.units) - 1:,} are too many to "
            "align as sclite does; cut the utterance, or add --no-sclite"
        )
    numbers: dict[str, int] = {}
    pairs: list[Pair] = []
    for a, b in align(wanted.network(numbers), found.network(numbers)):
        above, below = wanted.units[a], found.units[b]
        if below is None and wanted.costs[a] == OPTIONAL:
            below = above
        elif above is None and found.costs[b] == OPTIONAL:
            above = below
        if above or below:
            pairs.append((above, below))
    return pairs
