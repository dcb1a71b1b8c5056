"""Tell from a sample how a text is written: its language, case and punctuation, and whether it is raw prose."""

import re
from collections.abc import Collection, Iterable
from typing import Literal

from manystream.lm.text.scripts import HAN_LETTERS, KANA_LETTERS, MIXED_UNIT, UNSPACED_LETTERS

Case = Literal["lower", "upper", "mixed"]

_TAG = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]|\+\+\S+\+\+|(?<!\S)![A-Z_]+")
_HAN, _KANA = re.compile(f"[{HAN_LETTERS}]"), re.compile(f"[{KANA_LETTERS}]")
_WORD = re.compile(f"[{UNSPACED_LETTERS}]|[^\\W\\d_{UNSPACED_LETTERS}]+")
# Frequent in English, and rare in the other languages of the Latin script.
_ENGLISH_WORDS = frozenset(
    """the of and to is that with you this for it not be are have from which they his her she but were been would there
    what when their my your can said has had by or mr mister dollars percent""".split()  # noqa: SIM905
)
_ENGLISH_SHARE, _CHINESE_SHARE = 0.1, 0.3
_PAUSES = ",;:!?，。、！？；：،؟।"
# Punctuation that touches a word. A point counts only where it ends a sentence: prepared text has "mr." and "u.s.".
_ATTACHED = re.compile(
    f"""[^\\s\\d.{_PAUSES}](?:[{_PAUSES}]["'”’)]*(?!\\S)|\\.["'”’)]*(?:[ \\t]*$| +["“]?[A-Z][a-z]))"""
    f"|[{UNSPACED_LETTERS}][{_PAUSES}]",
    re.MULTILINE,
)
_ATTACHED_SHARE = 0.02  # for each word; novels have 0.15, and the prepared Penn Treebank 0.003
_PUNCTUATION = re.compile(f"""[{_PAUSES}"“”«»](?<!\\d.)|[{_PAUSES}](?!\\d)|\\.(?!\\w)""")
_STRAY_SHARE = 0.1  # of the words: so few in another case do not make a text or a vocabulary mixed
_SENTENCE_END = re.compile(r"""[.!?]["'”’)]* +["“]?[^\W\da-z]|[。！？].""")
_LINE_ENDINGS = tuple('.!?:"”’)。！？：')
_WIDEST_WRAP = 120  # characters


def without_tags(text: str) -> str:
    """Return the text without marks and fillers, whose brackets and case say nothing of its style."""
    return _TAG.sub(" ", text)


def language_of(sample: str) -> str | None:
    """Return "zh" for Chinese characters without kana, "en" where English's commonest words abound, or None."""
    words = _WORD.findall(without_tags(sample).lower())
    han = len(_HAN.findall(sample))
    if han > _CHINESE_SHARE * len(words) and len(_KANA.findall(sample)) < han / 10:
        return "zh"
    return "en" if sum(map(_ENGLISH_WORDS.__contains__, words)) > _ENGLISH_SHARE * len(words) else None


def looks_raw(sample: str) -> bool:
    """Whether this is prose as people write it, with punctuation that touches its words."""
    return len(_ATTACHED.findall(sample)) > _ATTACHED_SHARE * len(MIXED_UNIT.findall(sample))


def case_of(words: Iterable[str]) -> Case | None:
    """Return the case in which nearly all of these distinct words are written, or None if their script has none."""
    cased = [word for word in words if word.lower() != word.upper() and word[0] not in "<[!+"]
    if not cased:
        return None
    least = (1 - _STRAY_SHARE) * len(cased)
    if sum(map(str.islower, cased)) > least:
        return "lower"
    return "upper" if sum(map(str.isupper, cased)) > least else "mixed"


def in_case(text: str, case: Case | None) -> str:
    return text.lower() if case == "lower" else text.upper() if case == "upper" else text


def is_plain(words: Collection[str]) -> bool:
    """Whether these distinct words come from a text with no punctuation, either attached or as tokens."""
    has_tokens = any(comma in words and stop in words for comma, stop in (",.", "，。", ",。"))
    return not has_tokens and not looks_raw(" ".join(words))


def count_punctuation(sample: str) -> int:
    """Count the marks that stand for a pause or a quotation. Those inside words and numbers are left out."""
    return len(_PUNCTUATION.findall(sample))


def only_one_has(first: int, second: int) -> bool:
    """Whether one of two counts is next to nothing beside the other."""
    return min(first, second) < _STRAY_SHARE * max(first, second)


def differ_in_style(first: str, second: str) -> bool:
    """Whether only one of two texts has capitals, small letters or punctuation, but for a few strays."""
    texts = without_tags(first), without_tags(second)
    if not all(map(str.strip, texts)):
        return False
    capitals, small = ([sum(map(test, text)) for text in texts] for test in (str.isupper, str.islower))
    both_have_case = capitals[0] + small[0] > 0 and capitals[1] + small[1] > 0
    if both_have_case and (only_one_has(*capitals) or only_one_has(*small)):
        return True
    return only_one_has(*map(count_punctuation, texts))


def unwrapped(lines: list[str]) -> list[str]:
    """Join hard-wrapped lines into paragraphs. Other lines are returned as they are.

    Text is wrapped if many lines are of nearly one width and stop in mid-sentence, while sentences end inside lines.
    """
    filled = [line for line in map(str.rstrip, lines) if line]
    widths = sorted(map(len, filled))
    if not widths or (width := widths[len(widths) * 9 // 10]) > _WIDEST_WRAP:
        return lines
    full = 0.75 * width
    broken = sum(len(line) >= full and not line.endswith(_LINE_ENDINGS) for line in filled)
    if broken < 0.2 * len(filled) or sum(_SENTENCE_END.search(line) is not None for line in filled) < 0.1 * len(filled):
        return lines
    return "".join(line + (" " if len(line) >= full else "\n") for line in map(str.rstrip, lines)).split("\n")
