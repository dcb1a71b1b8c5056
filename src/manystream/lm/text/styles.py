"""Tell from a sample how a text is written: its language, case and punctuation, and whether it is raw prose."""

import re
from collections.abc import Collection, Iterable
from typing import Literal

from manystream.lm.text.scripts import HAN_LETTERS, KANA_LETTERS, MIXED_UNIT, UNSPACED_LETTERS
from manystream.runtime.patterns import lazy_pattern

Case = Literal["lower", "upper", "mixed"]

_TAG = lazy_pattern(r"<[^<>\s]+>|\[[^\[\]\s]+\]|\+\+\S+\+\+|(?<!\S)![A-Z_]+")
_HAN = lazy_pattern(f"[{HAN_LETTERS}]")
_KANA = lazy_pattern(f"[{KANA_LETTERS}]")
_WORD = lazy_pattern(f"[{UNSPACED_LETTERS}]|[^\\W\\d_{UNSPACED_LETTERS}]+")
# Frequent in English, and rare in the other languages of the Latin script.
_ENGLISH_WORDS = frozenset(
    """the of and to is that with you this for it not be are have from which they his her she but were been would there
    what when their my your can said has had by or mr mister dollars percent""".split()  # noqa: SIM905
)
_ENGLISH_SHARE = 0.1  # in English, more of the words than this are among those above
_CHINESE_SHARE = 0.3  # in Chinese, more of the words than this are Chinese characters
_PAUSES = ",;:!?，。、！？；：،؟।"
# Punctuation that touches a word. A point counts only where it ends a sentence: prepared text has "mr." and "u.s.".
_ATTACHED = lazy_pattern(
    f"""[^\\s\\d.{_PAUSES}](?:[{_PAUSES}]["'”’)]*(?!\\S)|\\.["'”’)]*(?:[ \\t]*$| +["“]?[A-Z][a-z]))"""
    f"|[{UNSPACED_LETTERS}][{_PAUSES}]",
    re.MULTILINE,
)
_ATTACHED_SHARE = 0.02  # raw prose has more such marks per word; novels have 0.15, the prepared Penn Treebank 0.003
_PUNCTUATION = lazy_pattern(f"""[{_PAUSES}"“”«»](?<!\\d.)|[{_PAUSES}](?!\\d)|\\.(?!\\w)""")
_STRAY_SHARE = 0.1  # a smaller share of words in another case does not make a text or a vocabulary mixed
_SENTENCE_END = lazy_pattern(r"""[.!?]["'”’)]* +["“]?[^\W\da-z]|[。！？].""")
_LINE_ENDINGS = tuple('.!?:"”’)。！？：')
_WIDEST_WRAP = 120  # characters
_FULL_LINE_SHARE = 0.75  # a line that fills this share of the width is taken to go on in the next line
_MIN_BROKEN_SHARE = 0.2  # in wrapped text, this share of the lines is full and stops in mid-sentence
_MIN_INNER_END_SHARE = 0.1  # and this share has the end of a sentence inside it


def without_tags(text: str) -> str:
    """Return the text without marks and fillers, whose brackets and case say nothing of its style."""
    return _TAG.sub(" ", text)


def language_of(sample: str) -> str | None:
    """Return "zh" for Chinese characters without kana, "en" where English's commonest words abound, or None."""
    words = _WORD.findall(without_tags(sample).lower())
    han_count = len(_HAN.findall(sample))
    if han_count > _CHINESE_SHARE * len(words) and len(_KANA.findall(sample)) < han_count / 10:
        return "zh"
    english_count = sum(map(_ENGLISH_WORDS.__contains__, words))
    if english_count > _ENGLISH_SHARE * len(words):
        return "en"
    return None


def looks_raw(sample: str) -> bool:
    """Return whether this is prose as people write it, with punctuation that touches its words."""
    return len(_ATTACHED.findall(sample)) > _ATTACHED_SHARE * len(MIXED_UNIT.findall(sample))


def case_of(words: Iterable[str]) -> Case | None:
    """Return the case in which nearly all of these distinct words are written, or None if their script has none."""
    # Words that begin with one of these signs are marks and fillers.
    cased = [word for word in words if word.lower() != word.upper() and word[0] not in "<[!+"]
    if not cased:
        return None
    threshold = (1 - _STRAY_SHARE) * len(cased)
    if sum(map(str.islower, cased)) > threshold:
        return "lower"
    return "upper" if sum(map(str.isupper, cased)) > threshold else "mixed"


def in_case(text: str, case: Case | None) -> str:
    """Return the text in lower or upper case. Any other `case` leaves it as it is."""
    if case == "lower":
        return text.lower()
    if case == "upper":
        return text.upper()
    return text


def is_plain(words: Collection[str]) -> bool:
    """Return whether these distinct words come from a text with no punctuation, either attached or as tokens."""
    has_punctuation_tokens = any(comma in words and stop in words for comma, stop in (",.", "，。", ",。"))
    return not has_punctuation_tokens and not looks_raw(" ".join(words))


def count_punctuation(sample: str) -> int:
    """Count the marks that stand for a pause or a quotation. Those inside words and numbers are left out."""
    return len(_PUNCTUATION.findall(sample))


def only_one_has(first: int, second: int) -> bool:
    """Return whether one of two counts is negligible beside the other."""
    return min(first, second) < _STRAY_SHARE * max(first, second)


def _count_cases(text: str) -> tuple[int, int]:
    """Return the numbers of capitals and of small letters."""
    return sum(map(str.isupper, text)), sum(map(str.islower, text))


def differ_in_style(first: str, second: str) -> bool:
    """Return whether only one of two texts has capitals, small letters or punctuation, apart from a few strays."""
    first = without_tags(first)
    second = without_tags(second)
    if not first.strip() or not second.strip():
        return False
    first_capitals, first_small = _count_cases(first)
    second_capitals, second_small = _count_cases(second)
    both_have_case = first_capitals + first_small > 0 and second_capitals + second_small > 0
    if both_have_case and (only_one_has(first_capitals, second_capitals) or only_one_has(first_small, second_small)):
        return True
    return only_one_has(count_punctuation(first), count_punctuation(second))


def _full_line_length(lines: list[str]) -> float | None:
    """Return the length from which a line of hard-wrapped text counts as full, or None if it is not wrapped.

    Text is wrapped if many lines are of nearly one width and stop in mid-sentence, while sentences end inside lines.
    """
    filled = [line for line in map(str.rstrip, lines) if line]
    if not filled:
        return None
    width = sorted(map(len, filled))[len(filled) * 9 // 10]  # the 90th percentile
    if width > _WIDEST_WRAP:
        return None
    full_length = _FULL_LINE_SHARE * width
    broken_lines = sum(len(line) >= full_length and not line.endswith(_LINE_ENDINGS) for line in filled)
    if broken_lines < _MIN_BROKEN_SHARE * len(filled):
        return None
    inner_ends = sum(_SENTENCE_END.search(line) is not None for line in filled)
    if inner_ends < _MIN_INNER_END_SHARE * len(filled):
        return None
    return full_length


def unwrapped(lines: list[str]) -> list[str]:
    """Join hard-wrapped lines into paragraphs. Other lines are returned as they are."""
    full_length = _full_line_length(lines)
    if full_length is None:
        return lines
    text = "".join(line + (" " if len(line) >= full_length else "\n") for line in map(str.rstrip, lines))
    return text.split("\n")
