"""Transcripts. Times are seconds from the start of the recording."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from manystream.decoding.results import Word
from manystream.lm.text.scripts import MIXED_UNIT


def _is_unspaced(character: str) -> bool:
    """Return whether a character is of a script without spaces, where two of it in a row are two units."""
    return not character.isascii() and len(MIXED_UNIT.findall(character * 2)) == 2


def joined(texts: Iterable[str]) -> str:
    """Join texts with spaces, except next to a character of a script without spaces."""
    parts: list[str] = []
    for text in filter(None, texts):
        if parts and not _is_unspaced(parts[-1][-1]) and not _is_unspaced(text[0]):
            parts.append(" ")
        parts.append(text)
    return "".join(parts)


@dataclass(frozen=True)
class Segment:
    """A stretch of speech, of up to 30 seconds, that the recogniser took at once."""

    start: float
    end: float
    text: str
    words: tuple[Word, ...]
    text_without_model: str

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Segment":
        """Return the segment that `dataclasses.asdict` and JSON turned into these fields."""
        words = tuple(map(Word._make, fields.pop("words")))
        return cls(**fields, words=words)


@dataclass(frozen=True)
class Transcript:
    """One recording's segments, in order. Stretches with no speech are in none of them."""

    id: str
    segments: tuple[Segment, ...]

    @property
    def text(self) -> str:
        return joined(segment.text for segment in self.segments)

    @property
    def text_without_model(self) -> str:
        """The recogniser's own transcript, if `compare` was asked for."""
        return joined(segment.text_without_model for segment in self.segments)

    @property
    def words(self) -> tuple[Word, ...]:
        return tuple(word for segment in self.segments for word in segment.words)
