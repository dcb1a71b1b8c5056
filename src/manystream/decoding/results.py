"""What a search gives."""

from dataclasses import dataclass
from typing import NamedTuple


class Word(NamedTuple):
    text: str
    start: float
    end: float


@dataclass(frozen=True)
class Hypothesis:
    text: str
    score: float  # the natural log by which the search ranks it
    acoustic: float  # the recogniser's own part of that
    words: tuple[Word, ...] = ()  # from a CTC search, their times are frames
