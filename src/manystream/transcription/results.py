"""Transcripts. Times are seconds from the start of the recording."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from manystream.decoding.results import Word
from manystream.lm.text.scripts import MIXED_UNIT


def joined(texts: Iterable[str]) -> str:
    """Join with spaces, but for where a script without spaces meets itself or its punctuation."""
    parts: list[str] = []
    for text in filter(None, texts):
        is_unspaced = parts and (_stands_alone(parts[-1][-1]) or _stands_alone(text[0]))
        parts.append(text if is_unspaced or not parts else f" {text}")
    return "".join(parts)


def _stands_alone(character: str) -> bool:
    return not character.isascii() and len(MIXED_UNIT.findall(character * 2)) == 2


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
        words = tuple(map(Word._make, fields.pop("words")))
        return cls(**fields, words=words)


@dataclass(frozen=True)
class Transcript:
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
