"""Text with its words or entities, and how it becomes a sequence of labelled tokens."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from manystream.crf.characters import UNSPACED, glue_of
from manystream.kernels.segmentation import DIGIT, LETTER
from manystream.runtime.patterns import lazy_pattern

OUTSIDE = "O"
_LETTER = f"[^\\W\\d_{UNSPACED}]"
_token = lazy_pattern(f"{_LETTER}(?:{_LETTER}|[\u0300-\u036f\u0900-\u0dff])*|\\d+|\\S", re.UNICODE)


class TaggedWord(NamedTuple):
    """A word and its part of speech."""

    word: str
    tag: str


class Entity(NamedTuple):
    """A name in a text: `text` is the whole text's [start:end]."""

    text: str
    label: str
    start: int
    end: int


class Paragraph(NamedTuple):
    """A line of a corpus, with what the corpus says about it."""

    location: str  # for messages
    text: str
    words: Sequence[str] = ()
    tags: Sequence[str] = ()
    entities: Sequence[Entity] = ()  # in order, and not overlapping


def spaced_where_needed(words: Sequence[str]) -> list[str]:
    """Return the words as raw text has them: with a space before each that would run into the word before it."""
    pieces = list(words[:1])
    for before, word in pairwise(words):
        glue = glue_of(word[0])
        runs_on = glue in (LETTER, DIGIT) and glue == glue_of(before[-1])
        pieces.append(f" {word}" if runs_on else word)
    return pieces


@cache
def places(length: int, label: str = "") -> tuple[str, ...]:
    """Return the labels of a chunk of tokens: S for a single one, or B, M and E, each followed by any "-label"."""
    suffix = f"-{label}" if label else ""
    marks = "S" if length == 1 else "B" + "M" * (length - 2) + "E"
    return tuple(mark + suffix for mark in marks)


def tokens_of(text: str) -> list[re.Match[str]]:
    """Return the tokens among which entities are found: runs of letters, runs of digits, and other characters."""
    return list(_token.finditer(text))


def entity_labels(starts: Sequence[int], ends: Sequence[int], entities: Sequence[Entity]) -> list[str]:
    """Return a label for each token, given their offsets. A token that an entity covers in part belongs to it."""
    labels = [OUTSIDE] * len(starts)
    covered = 0
    for entity in entities:
        first = max(covered, bisect_right(ends, entity.start))
        stop = bisect_left(starts, entity.end)
        if stop > first:
            labels[first:stop] = places(stop - first, entity.label)
            covered = stop
    return labels


def chunks_of(labels: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """Yield the first token, the end and the type of each chunk in well-formed labels that `places` gave."""
    first = 0
    for index, label in enumerate(labels):
        if label[0] in "BS":
            first = index
        if label[0] in "ES":
            yield first, index + 1, label[2:]
