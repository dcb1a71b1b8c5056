"""What kind of character a character is, and which characters count as the same."""

import unicodedata
from functools import cache

from manystream.kernels import segmentation
from manystream.runtime.patterns import lazy_pattern

# Thai, Lao, Tibetan, Myanmar, Khmer, Chinese, Japanese and Korean: scripts whose words a model must find.
UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u2e80-\u2fdf\u3005-\u3007\u3040-\u9fff\uac00-\ud7ff"
    "\uf900-\ufaff\uff66-\uffdc\U00020000-\U000323af"
)
KINDS = "0一年aア.字"  # digits, numerals, units of dates, letters, katakana, punctuation and symbols, and all others
_NUMERALS = frozenset("〇○零一二三四五六七八九十百千万亿两萬億兩")
_DATE_UNITS = frozenset("年月日时時分秒")
_MAX_KINDS = 5  # of a word's first characters
_ZERO_WIDTH_JOINER = "\u200d"
_SKIN_TONES = range(0x1F3FB, 0x1F400)
_unspaced_letter = lazy_pattern(f"[{UNSPACED}]")


def has_unspaced_letter(text: str) -> bool:
    """Return whether the text has a letter of a script that is written without spaces between words."""
    return _unspaced_letter.search(text) is not None


@cache
def spelling_of(character: str) -> str:
    """Return a character's usual width, in lower case. The result is always one character."""
    folded = unicodedata.normalize("NFKC", character).lower()
    return folded if len(folded) == 1 and folded.isspace() == character.isspace() else character


def spelling(word: str) -> str:
    """Return the form under which a dictionary lists a word."""
    return "".join(map(spelling_of, " ".join(word.split())))


@cache
def _folded(character: str) -> str:
    return "0" if character.isdecimal() else spelling_of(character)


def fold(word: str) -> str:
    """Return a word with each character in its usual width and in lower case, and with 0 for each digit."""
    return "".join(map(_folded, word))


@cache
def _kind_of(character: str) -> str:
    character = _folded(character)
    if character == "0":
        return "0"
    if character in _NUMERALS:
        return "一"
    if character in _DATE_UNITS:
        return "年"
    if "\u30a1" <= character <= "\u30ff":
        return "ア"
    if has_unspaced_letter(character):
        return "字"
    return "a" if character.isalpha() else "."


def kinds(word: str) -> str:
    """Return one of `KINDS` for each of a word's first five characters: 1998年 → 0000年."""
    return "".join(map(_kind_of, word[:_MAX_KINDS]))


@cache
def glue_of(character: str) -> int:
    """Return how a character holds to its neighbours, as `kernels.segmentation` numbers it."""
    if character.isspace():
        return segmentation.LINE_END if character == "\n" else segmentation.SPACE
    if character == _ZERO_WIDTH_JOINER:
        return segmentation.JOINER
    if unicodedata.category(character).startswith("M") or ord(character) in _SKIN_TONES:
        return segmentation.MARK
    if character.isdecimal():
        return segmentation.DIGIT
    return segmentation.LETTER if character.isalpha() and not has_unspaced_letter(character) else segmentation.FREE
