"""The results of a search."""

from dataclasses import dataclass
from typing import NamedTuple


class Word(NamedTuple):
    """A word and its span: in seconds in a transcript, and in frames, without `end` itself, from a `Decoder`."""

    text: str
    start: float
    end: float


@dataclass(frozen=True)
class Hypothesis:
    """One text that a search found. Its scores are natural logarithms."""

    text: str
    score: float  # by which the search ranks it
    acoustic: float  # the recogniser's own part of the score
    words: tuple[Word, ...] = ()
