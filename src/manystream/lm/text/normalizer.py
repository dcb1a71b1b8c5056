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
from manystream.runtime.patterns import lazy_pattern

# Each of these modules has JOINED, spell_out, fold_letter, finish and pending_length.
_RULES: dict[str, ModuleType] = {"en": english, "zh": chinese}
_LANGUAGE_NAMES = {"english": "en", "chinese": "zh", "mandarin": "zh"}
_TAG = lazy_pattern(r"(<[!-;=?-~]{1,30}>|\[[!-Z^-~]{1,30}\])")  # <unk>, [noise], and most markup
_OUTSIDE_WORDS = f"\\s'.,{UNSPACED_LETTERS}"
# An apostrophe that is not inside a word, or a point or comma that is not inside a number.
_LOOSE_MARK = lazy_pattern(f"'(?:(?<![^{_OUTSIDE_WORDS}]')|(?![^{_OUTSIDE_WORDS}]))|[.,](?:(?<!\\d.)|(?!\\d))")
_SPECIAL_LETTERS = {"’": "'", "ʼ": "'", "İ": "i", "\u200b": " "} | {mark: mark for mark in "'.,\n"}
_MAX_MEMO_SIZE = 1 << 19
_SCRIPT_SAMPLE_CHARACTERS = 2000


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
    """A cache of a function's results, as a dict that `map` and `str.translate` read without calling Python."""

    def __init__(self, function: Callable[[Any], str]) -> None:
        self._function = function

    def __missing__(self, key: Any) -> str:
        if len(self) > _MAX_MEMO_SIZE:
            self.clear()
        value = self._function(key)
        self[key] = value
        return value


class Normalizer:
    """Folds case, punctuation and hyphens in any language.

    With `language` "en" or "zh" it also spells out numerals and abbreviations, and simplifies Chinese characters.
    Normalising twice changes nothing.
    """

    def __init__(self, language: str | None = None) -> None:
        self.language = checked_language(language)
        self._rules = _RULES.get(self.language or "")
        self._folded_letters = Memo(self._fold_letter)
        self._folded_words = Memo(self._fold_word)

    def __reduce__(self) -> tuple[type, tuple[str | None]]:
        return type(self), (self.language,)

    def _fold_letter(self, code_point: int) -> str:
        """Return what a character becomes: a letter loses its case, and punctuation becomes a space."""
        letter = chr(code_point)
        if letter in _SPECIAL_LETTERS:
            return _SPECIAL_LETTERS[letter]
        category = unicodedata.category(letter)
        is_invisible = category == "Cf" or "VARIATION SELECTOR" in unicodedata.name(letter, "")
        if is_invisible:
            return ""
        if category[0] not in "LMN":  # Unicode's letters, marks and numbers
            return " "
        if self._rules:
            return "".join(map(self._rules.fold_letter, letter.casefold()))
        return letter.casefold()

    def _fold_untagged(self, text: str) -> str:
        text = self.spell_out(text).translate(self._folded_letters)
        # A dropped character or a change of case can leave a letter and an accent that compose.
        while (composed := unicodedata.normalize("NFKC", text)) != text:
            folded = composed.translate(self._folded_letters)
            if folded == text:
                break
            text = folded
        text = _LOOSE_MARK.sub(" ", text)
        return self._rules.finish(text) if self._rules else text

    def _fold(self, text: str) -> str:
        """Return the text normalised, but with spare spaces. Tags are dropped, except `<s>`, `</s>` and `<unk>`."""
        if text.isalpha() and text.isascii() and text.islower():
            return self._rules.finish(text) if self._rules else text
        parts = _TAG.split(text)  # text and tags alternate
        parts[::2] = map(self._fold_untagged, parts[::2])
        parts[1::2] = [SPELLINGS.get(tag, "") for tag in parts[1::2]]
        return " ".join(parts)

    def _fold_word(self, word: str) -> str:
        """Normalise one word. No rule reaches across white space, so the result is the same as within a line."""
        return " ".join(self._fold(word).split())

    def fold_letters(self, text: str) -> str:
        """Return the text without case, and with spaces for its punctuation. It may be any part of a word."""
        folded = unicodedata.normalize("NFKC", text).translate(self._folded_letters)
        return folded.replace(".", " ").replace(",", " ")

    def settled_length(self, text: str) -> int:
        """Return how many characters at the start are read the same way whatever text follows."""
        return len(text) - (self._rules or english).pending_length(text)

    def spell_out(self, text: str) -> str:
        """Return the text with its numerals spelt out. Its case and punctuation are kept."""
        return self._rules.spell_out(text) if self._rules else text

    def join_numerals(self, text: str) -> str:
        """Remove the space after a numeral whose reading depends on the next word."""
        return self._rules.JOINED.sub(r"\1", text) if self._rules else text

    def normalize(self, text: str) -> str:
        """Return the text normalised, with the same line breaks."""
        text = self.join_numerals(unicodedata.normalize("NFKC", text))
        if not text.isascii() and looks_unsegmented(text[:_SCRIPT_SAMPLE_CHARACTERS]):
            # The runs between its spaces seldom repeat, so caching them would not help.
            lines = [" ".join(line.split()) for line in self._fold(text).split("\n")]
        else:
            fold_word = self._folded_words.__getitem__
            lines = [" ".join(filter(None, map(fold_word, line.split()))) for line in text.split("\n")]
        return "\n".join(lines)

    def split(self, text: str) -> list[str]:
        """Return the sentences of some paragraphs, as they are written. A paragraph is one line, or hard-wrapped."""
        import sentencex

        language = self.language or "en"  # sentencex's other languages differ mostly in their abbreviations
        paragraphs = unwrapped(text.split("\n"))
        return [sentence for paragraph in paragraphs for sentence in sentencex.segment(language, paragraph)]

    def sentences(self, text: str) -> list[str]:
        """Return the sentences of some paragraphs, normalised."""
        normalized = self.normalize("\n".join(self.split(text)))
        return list(filter(None, normalized.split("\n")))

    def settle(self, text: str) -> tuple[str, str]:
        """For text that arrives a piece at a time, return its start, normalised, and the rest as it was written.

        No later text can change that start. Put the rest before the next piece, and `normalize` it at the end.
        """
        cut = self.settled_length(text)
        return self.normalize(text[:cut]), text[cut:]
