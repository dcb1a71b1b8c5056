"""The user's own spelling, in a finished transcript: one Chinese script, and the capitals of listed names."""

import re
from collections.abc import Callable, Sequence

from manystream.lm.text.scripts import HAN_LETTERS

_HAN, _WORD = re.compile(f"[{HAN_LETTERS}]"), re.compile(r"[A-Za-z][A-Za-z0-9]+")
_TRADITIONAL_TAG = re.compile(r"zh[-_](?:tw|hk|mo|hant)", re.IGNORECASE)
_TRADITIONAL_SHARE = 0.05  # of a text's characters


def _converter(conversion: str) -> Callable[[str], str]:
    import opencc

    return opencc.OpenCC(conversion).convert


def is_traditional(language: str | None, sample: str) -> bool:
    """The language's tag decides, and with none a sample of the user's text."""
    if language and language.lower() != "zh":
        return _TRADITIONAL_TAG.match(language) is not None
    letters = "".join(_HAN.findall(sample))
    return bool(letters) and sum(map(str.__ne__, letters, _converter("t2s")(letters))) > _TRADITIONAL_SHARE * len(
        letters
    )


class Spelling:
    """Whisper changes script from one window to the next, and it cannot know that a name is written PyTorch."""

    def __init__(self, phrases: Sequence[str], traditional: bool) -> None:
        words = (word for phrase in phrases for word in _WORD.findall(phrase))
        self._names = {word.lower(): word for word in words if not word.isupper() and not word[1:].islower()}
        self._convert = _converter("s2t" if traditional else "t2s")

    def __call__(self, text: str, language: str) -> str:
        if self._names and not text.isupper():
            text = _WORD.sub(lambda match: self._names.get(match[0].lower(), match[0]), text)
        return self._convert(text) if language == "zh" else text
