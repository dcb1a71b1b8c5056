"""Turn written text into the words that are said: no case, no punctuation, and numerals spelt out."""

import re
import unicodedata
from collections.abc import Callable
from types import ModuleType
from typing import Any

from manystream.lm.text import chinese, english
from manystream.lm.text.reading import SPELLINGS
from manystream.lm.text.scripts import UNSPACED_LETTERS, looks_unsegmented
from manystream.lm.text.styles import unwrapped
from manystream.runtime.errors import OptionError

_RULES: dict[str, ModuleType] = {"en": english, "zh": chinese}
_LANGUAGE_NAMES = {"english": "en", "chinese": "zh", "mandarin": "zh"}
_TAG = re.compile(r"(<[!-;=?-~]{1,30}>|\[[!-Z^-~]{1,30}\])")  # <unk>, [noise], and most markup
_OUTSIDE_WORDS = f"\\s'.,{UNSPACED_LETTERS}"
_LOOSE_MARK = re.compile(f"'(?:(?<![^{_OUTSIDE_WORDS}]')|(?![^{_OUTSIDE_WORDS}]))|[.,](?:(?<!\\d.)|(?!\\d))")
_SPECIAL_LETTERS = {"’": "'", "ʼ": "'", "İ": "i", "\u200b": " "} | {mark: mark for mark in "'.,\n"}
_MOST_REMEMBERED = 1 << 19


def checked_language(language: str | None) -> str | None:
    """Return the code of a language that has rules. `EN`, `en-GB` and `English` all give `en`."""
    if language is None:
        return None
    name = re.split("[-_]", str(language).lower())[0]
    code = _LANGUAGE_NAMES.get(name, name)
    if code not in _RULES:
        raise OptionError(
            f"--language {language} has no rules; choose en or zh, or leave it out to fold only case and punctuation"
        )
    return code


class Memo(dict[Any, str]):
    """A function's results, as a table that `map` and `str.translate` read without calling Python."""

    def __init__(self, function: Callable[[Any], str]) -> None:
        self._function = function

    def __missing__(self, key: Any) -> str:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        self[key] = value = self._function(key)
        return value


class Normalizer:
    """Folds case, punctuation and hyphens in any language.

    With `language` "en" or "zh" it also spells out numerals and abbreviations, and simplifies Chinese characters.
    Normalising twice changes nothing.
    """

    def __init__(self, language: str | None = None) -> None:
        self.language = checked_language(language)
        self._rules = _RULES.get(self.language or "")
        self._letters = Memo(self._fold_letter)
        self._words = Memo(lambda word: " ".join(self._fold(word).split()))

    def __reduce__(self) -> tuple[type, tuple[str | None]]:
        return type(self), (self.language,)

    def _fold_letter(self, code: int) -> str:
        letter, category = chr(code), unicodedata.category(chr(code))
        if letter in _SPECIAL_LETTERS:
            return _SPECIAL_LETTERS[letter]
        if category == "Cf" or "VARIATION SELECTOR" in unicodedata.name(letter, ""):
            return ""
        if category[0] not in "LMN":
            return " "
        return "".join(map(self._rules.fold_letter, letter.casefold())) if self._rules else letter.casefold()

    def _fold_untagged(self, text: str) -> str:
        text = self.spell_out(text).translate(self._letters)
        # A dropped character or a change of case can leave a letter and an accent that compose.
        while (composed := unicodedata.normalize("NFKC", text)) != text:
            if (folded := composed.translate(self._letters)) == text:
                break
            text = folded
        text = _LOOSE_MARK.sub(" ", text)
        return self._rules.finish(text) if self._rules else text

    def _fold(self, text: str) -> str:
        """No rule reaches across white space, so a word folds alone as it does within its line."""
        if text.isalpha() and text.isascii() and text.islower():
            return self._rules.finish(text) if self._rules else text
        parts = _TAG.split(text)
        parts[::2] = map(self._fold_untagged, parts[::2])
        parts[1::2] = [SPELLINGS.get(tag, "") for tag in parts[1::2]]
        return " ".join(parts)

    def fold_letters(self, text: str) -> str:
        """Return the text without case, and with spaces for its punctuation. It may be any part of a word."""
        return unicodedata.normalize("NFKC", text).translate(self._letters).replace(".", " ").replace(",", " ")

    def settled_length(self, text: str) -> int:
        """Return how many characters at the start no later text can give another reading."""
        return len(text) - (self._rules or english).pending_length(text)

    def spell_out(self, text: str) -> str:
        """Return the text with its numerals spelt out, and with its case and punctuation."""
        return self._rules.spell_out(text) if self._rules else text

    def join_numerals(self, text: str) -> str:
        """Remove the space after a numeral whose reading depends on the next word."""
        return self._rules.JOINED.sub(r"\1", text) if self._rules else text

    def normalize(self, text: str) -> str:
        """Return the text normalised, with the same line breaks."""
        text = self.join_numerals(unicodedata.normalize("NFKC", text))
        if not text.isascii() and looks_unsegmented(text[:2000]):  # its runs seldom repeat
            return "\n".join([" ".join(line.split()) for line in self._fold(text).split("\n")])
        folded = self._words.__getitem__
        return "\n".join([" ".join(filter(None, map(folded, line.split()))) for line in text.split("\n")])

    def split(self, text: str) -> list[str]:
        """Return the sentences of some paragraphs, as they are written. A paragraph is one line, or hard-wrapped."""
        import sentencex

        language = self.language or "en"  # its other languages differ mostly in their abbreviations
        return [sentence for line in unwrapped(text.split("\n")) for sentence in sentencex.segment(language, line)]

    def sentences(self, text: str) -> list[str]:
        """Return the sentences of some paragraphs, normalised."""
        return list(filter(None, self.normalize("\n".join(self.split(text))).split("\n")))

    def settle(self, text: str) -> tuple[str, str]:
        """For text that arrives a piece at a time, return its start, normalised, and the rest as it was written.

        No later text can change that start. Put the rest before the next piece, and `normalize` it at the end.
        """
        cut = self.settled_length(text)
        return self.normalize(text[:cut]), text[cut:]
