"""The normaliser's rules for Chinese. cn2an spells numerals out, and OpenCC simplifies traditional characters."""

import re
from functools import cache, lru_cache
from typing import Any

from manystream.lm.text.scripts import HAN_LETTERS
from manystream.runtime.patterns import lazy_pattern

_UNITS = {"km": "公里", "kg": "公斤", "cm": "厘米", "mm": "毫米", "°C": "摄氏度", "°": "度"}
# Before these measure words, 2 is read 两 (liang) instead of 二.
_COUNTED_WITH_LIANG = "个個位名人次家种種条條件只张張辆輛台天周岁歲年倍项項场場万萬亿億千百元块塊米"
_NUMERAL = lazy_pattern(
    rf"""(?=[-−~0-9])(?:(?P<hour>[01]?[0-9]|2[0-4]):(?P<minute>[0-5][0-9])(?![0-9])
    | (?<![0-9/])(?P<numerator>[1-9])[/⁄](?P<denominator>[1-9][0-9]?)(?![0-9/])
    | (?:(?<=[0-9%])(?P<range>[-~])|(?<![0-9A-Za-z-])(?P<minus>[-−]))?
      (?P<whole>[0-9]{{1,3}}(?:,[0-9]{{3}})+(?![0-9])|[0-9]+) (?P<decimals>(?:\.[0-9]+)*)
      (?P<unit>%|(?:{"|".join(_UNITS)})(?![A-Za-z]))?)""",
    re.VERBOSE,
)
# A numeral's reading depends on the character after it, even across a space.
JOINED = lazy_pattern(f"([0-9]) +(?=[%{_COUNTED_WITH_LIANG}])")
_PENDING_REVERSED = lazy_pattern(f"[^{HAN_LETTERS}]*第?")  # is matched against the reversed text
_AFTER_YEAR = "年-~至到款"  # these show that the four digits before them are a year
_DIGITS = str.maketrans("0123456789.", "零一二三四五六七八九点")
# A number with more digits is read digit by digit, as a telephone number is.
_MAX_DIGITS_WITH_COMMAS = 15
_MAX_DIGITS_WITHOUT_COMMAS = 6


@lru_cache(1 << 14)
def _spell_integer(written: str) -> str:
    import cn2an

    digits = written.replace(",", "")
    max_digits = _MAX_DIGITS_WITH_COMMAS if "," in written else _MAX_DIGITS_WITHOUT_COMMAS
    if digits[0] == "0" or len(digits) > max_digits:
        return digits.translate(_DIGITS)
    return re.sub("^二(?=[千万亿])", "两", cn2an.an2cn(digits))


def _spell_amount(match: re.Match[str]) -> str:
    """Spell a year, a count, or a number with its decimals and unit."""
    whole, decimals, unit = match.group("whole", "decimals", "unit")
    next_letter = match.string[match.end() : match.end() + 1]
    if next_letter and not decimals and not unit:
        if next_letter in _AFTER_YEAR and len(whole) == 4 and "1000" < whole <= "2099":
            return whole.translate(_DIGITS)
        is_ordinal = match.string.endswith("第", 0, match.start())
        if next_letter in _COUNTED_WITH_LIANG and whole == "2" and not is_ordinal:
            return "两"
    spoken = _spell_integer(whole) + decimals.translate(_DIGITS)
    if unit == "%":
        return f"百分之{spoken}"
    return spoken + _UNITS.get(unit, "")


def _spell_numeral(match: re.Match[str]) -> str:
    if match["hour"]:
        hour = _spell_integer(str(int(match["hour"])))
        if match["minute"] == "00":
            return f"{hour}点"
        return f"{hour}点{_spell_integer(match['minute'])}分"
    if match["numerator"]:
        return f"{_spell_integer(match['denominator'])}分之{_spell_integer(match['numerator'])}"
    if match["range"]:
        return "到" + _spell_amount(match)
    if match["minus"]:
        return "负" + _spell_amount(match)
    return _spell_amount(match)


def spell_out(text: str) -> str:
    """Return the text with its numerals written in Chinese characters, as they are spoken."""
    return _NUMERAL.sub(_spell_numeral, text)


@cache
def _simplifier() -> Any:
    import opencc

    return opencc.OpenCC("t2s")


def fold_letter(letter: str) -> str:
    """Simplify a character on its own. OpenCC's phrases would make it depend on text that has not yet arrived."""
    if letter.isascii():
        return letter
    simplified = _simplifier().convert(letter.replace("〇", "零"))
    return simplified if simplified == letter else fold_letter(simplified)


def finish(folded: str) -> str:
    """Return the text unchanged. Unlike English, Chinese has no rule to apply after case folding."""
    return folded


def pending_length(text: str) -> int:
    """Return how many characters at the end could be read differently once more text arrives.

    They are those after the last Chinese character, and that character too if it is the 第 of an ordinal.
    """
    match = _PENDING_REVERSED.match(text[::-1])
    return match.end() if match else 0
