"""Apply the user's own spelling to a finished transcript: one Chinese script, and the capitals of listed names."""

import re
from collections.abc import Callable, Sequence

from manystream.lm.text.scripts import HAN_LETTERS

_HAN = re.compile(f"[{HAN_LETTERS}]")
_LATIN_WORD = re.compile(r"[A-Za-z][A-Za-z0-9]+")
_TRADITIONAL_TAG = re.compile(r"zh[-_](?:tw|hk|mo|hant)", re.IGNORECASE)
_TRADITIONAL_SHARE = 0.05  # a text is traditional if simplifying it changes more than this share of its characters


def _converter(to_traditional: bool) -> Callable[[str], str]:
    import opencc

    return opencc.OpenCC("s2t" if to_traditional else "t2s").convert


def is_traditional(language: str | None, sample: str) -> bool:
    """Return whether the user writes traditional characters. The language's tag decides, or else a sample of text."""
    if language and language.lower() != "zh":
        return _TRADITIONAL_TAG.match(language) is not None
    characters = "".join(_HAN.findall(sample))
    if not characters:
        return False
    simplified = _converter(to_traditional=False)(characters)
    changed_count = sum(map(str.__ne__, characters, simplified))
    return changed_count > _TRADITIONAL_SHARE * len(characters)


def has_unusual_case(word: str) -> bool:
    """Return whether a word is like PyTorch: neither all capitals, nor lower case after its first letter."""
    return not word.isupper() and not word[1:].islower()


class Spelling:
    """Respells a recogniser's text.

    Whisper changes script from one window to the next, and it cannot know that a name is written PyTorch.
    """

    def __init__(self, phrases: Sequence[str], traditional: bool) -> None:
        words = (word for phrase in phrases for word in _LATIN_WORD.findall(phrase))
        self._names = {word.lower(): word for word in words if has_unusual_case(word)}
        self._convert_script = _converter(traditional)

    def _as_listed(self, match: re.Match[str]) -> str:
        return self._names.get(match[0].lower(), match[0])

    def __call__(self, text: str, language: str) -> str:
        if self._names and not text.isupper():
            text = _LATIN_WORD.sub(self._as_listed, text)
        return self._convert_script(text) if language == "zh" else text
