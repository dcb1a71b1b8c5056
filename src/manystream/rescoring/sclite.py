"""sclite's transcripts, with alternatives as in `{ um / uh / @ }` and optional words as in `(farmer)`."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, chain, groupby
from typing import NamedTuple

import numpy as np

from manystream.kernels.alignment import EMPTY, OPTIONAL, PLAIN, Network
from manystream.runtime.errors import InputError
from manystream.runtime.wording import counted

Pair = tuple[str | None, str | None]  # a unit of the reference, and the unit of the hypothesis that is aligned with it
Split = Callable[[str], list[str]]

ALTERNATION = re.compile(r"(?<!\S)\{ (?=[^{}]* / )[^{}]*+\}(?!\S)")
_MAX_CELLS = 500_000_000  # reference words times hypothesis words, at 4 bytes each
_OPTIONAL_WORD = re.compile(r"\(([^()\s]+)\)")
_MARKS = ("{", "/", "}", "@")


class TrnTranscripts(dict[str, str]):
    """Transcripts from a trn file. As references, they are scored by sclite's rules."""


def _tokenize(text: str) -> list[str]:
    """Split a text into words and marks. Braces need no spaces around them, nor does a slash between them."""
    tokens = []
    depth = 0
    for token in re.findall(r"[{}]|[^{}\s]+", text):
        if token == "{":
            depth += 1
        elif token == "}":
            depth -= 1
        if depth < 0:
            break
        tokens += re.findall("/|[^/]+", token) if depth else [token]
    if depth:
        raise InputError(
            f"{text:.60}: its braces do not pair up; write alternatives as {{ um / uh / @ }}, or add --no-sclite"
        )
    return tokens


def check_marks(references: Mapping[str, str]) -> None:
    """Refuse a reference whose braces do not pair up, and name its id."""
    for key, text in references.items():
        if "{" in text or "}" in text:
            try:
                _tokenize(text)
            except InputError as error:
                raise InputError(f"the reference {key:.60}: {error}") from None


def without_marks(text: str) -> str:
    """Return the words of all alternatives, without sclite's marks."""
    words = " ".join(token for token in _tokenize(text) if token not in _MARKS)
    return _OPTIONAL_WORD.sub(r"\1", words)


def _is_special(token: str) -> bool:
    return token in _MARKS or _OPTIONAL_WORD.fullmatch(token) is not None


class _Alternation(NamedTuple):
    """An alternation whose closing brace is still to come."""

    entries: list[int]  # the arcs that lead into each of its choices
    exits: list[int]  # the last arcs of the choices so far


class _NetworkBuilder:
    """Turns one transcript into arcs, as `Network` describes them."""

    def __init__(self, text: str, split: Split) -> None:
        self.units: list[str | None] = [None]
        self.skip_costs = [0.0]
        self._sources: list[list[int]] = [[]]
        self._frontier = [0]  # the arcs that the next word would follow
        self._alternations: list[_Alternation] = []
        for are_special, tokens in groupby(_tokenize(text), _is_special):
            if are_special:
                for token in tokens:
                    self._add_special(token, split)
            else:  # together, since normalising may join words
                self._add_arcs(split(" ".join(tokens)), PLAIN)

    def _add_arcs(self, units: Sequence[str | None], skip_cost: float) -> None:
        for unit in units:
            self.units.append(unit)
            self.skip_costs.append(skip_cost)
            self._sources.append(self._frontier)
            self._frontier = [len(self.units) - 1]

    def _end_choice(self) -> None:
        """End a choice of the innermost alternation. One with no words gets an empty arc."""
        alternation = self._alternations[-1]
        if self._frontier is alternation.entries:
            self._add_arcs([None], EMPTY)
        alternation.exits.extend(self._frontier)

    def _add_special(self, token: str, split: Split) -> None:
        if token == "{":
            self._alternations.append(_Alternation(self._frontier, []))
        elif token == "/" and self._alternations:
            self._end_choice()
            self._frontier = self._alternations[-1].entries
        elif token == "}":
            self._end_choice()
            self._frontier = self._alternations.pop().exits
        elif token == "@":
            self._add_arcs([None], EMPTY)
        elif token == "/":  # outside braces it is a word
            self._add_arcs(split(token), PLAIN)
        else:
            self._add_arcs(split(token[1:-1]), OPTIONAL)

    def network(self, word_ids: dict[str, int]) -> Network:
        """Return the arcs as arrays. Units that `word_ids` lacks are added to it."""
        words = [-1 if unit is None else word_ids.setdefault(unit, len(word_ids)) for unit in self.units]
        sources = [*self._sources, self._frontier]
        return Network(
            words=np.array(words),
            skip_costs=np.array(self.skip_costs, np.float32),
            bounds=np.array([0, *accumulate(map(len, sources))]),
            sources=np.array(list(chain.from_iterable(sources))),
        )


def aligned(reference: str, hypothesis: str, split: Split) -> list[Pair]:
    """Return sclite's alignment. An optional word that is left out stands opposite itself: it counts as correct."""
    from manystream.kernels.alignment.cpu import align

    expected = _NetworkBuilder(reference, split)
    actual = _NetworkBuilder(hypothesis, split)
    if len(expected.units) * len(actual.units) > _MAX_CELLS:
        raise InputError(
            f"{reference:.40}...: {counted(len(expected.units) - 1, 'unit')} against {len(actual.units) - 1:,} "
            "are too many to align as sclite does; cut the utterance, or add --no-sclite"
        )
    word_ids: dict[str, int] = {}
    pairs: list[Pair] = []
    for expected_arc, actual_arc in align(expected.network(word_ids), actual.network(word_ids)):
        expected_unit = expected.units[expected_arc]
        actual_unit = actual.units[actual_arc]
        if actual_unit is None and expected.skip_costs[expected_arc] == OPTIONAL:
            actual_unit = expected_unit
        elif expected_unit is None and actual.skip_costs[actual_arc] == OPTIONAL:
            expected_unit = actual_unit
        if expected_unit or actual_unit:
            pairs.append((expected_unit, actual_unit))
    return pairs
