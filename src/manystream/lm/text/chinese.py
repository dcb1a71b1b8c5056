"""Chinese numerals spelt as they are said, by cn2an, and traditional characters simplified, by OpenCC."""

import re
from functools import cache, lru_cache
from typing import Any

from manystream.lm.text.scripts import HAN_LETTERS

_UNITS = {"km": "公里", "kg": "公斤", "cm": "厘米", "mm": "毫米", "°C": "摄氏度", "°": "度"}
_COUNTED_WITH_LIANG = "个個位名人次家种種条條件只张張辆輛台天周岁歲年倍项項场場万萬亿億千百元块塊米"
_NUMERAL = re.compile(
    rf"""(?=[-−~0-9])(?:(?P<hour>[01]?[0-9]|2[0-4]):(?P<minute>[0-5][0-9])(?![0-9])
    | (?<![0-9/])(?P<numerator>[1-9])[/⁄](?P<denominator>[1-9][0-9]?)(?![0-9/])
    | (?:(?<=[0-9%])(?P<range>[-~])|(?<![0-9A-Za-z-])(?P<minus>[-−]))?
      (?P<whole>[0-9]{{1,3}}(?:,[0-9]{{3}})+(?![0-9])|[0-9]+) (?P<decimals>(?:\.[0-9]+)*)
      (?P<unit>%|(?:{"|".join(_UNITS)})(?![A-Za-z]))?)""",
    re.VERBOSE,
)
# A numeral's reading depends on the character after it, even across a space.
JOINED = re.compile(f"([0-9]) +(?=[%{_COUNTED_WITH_LIANG}])")
_PENDING_REVERSED = re.compile(f"[^{HAN_LETTERS}]*第?")
_DIGITS = str.maketrans("0123456789.", "零一二三四五六七八九点")
_LONGEST_NUMBER, _LONGEST_UNGROUPED = 15, 6  # digits; a longer one is read digit by digit, as a telephone number is


@lru_cache(1 << 14)
def _whole_number(written: str) -> str:
    import cn2an

    digits = written.replace(",", "")
    if digits[0] == "0" or len(digits) > (_LONGEST_NUMBER if "," in written else _LONGEST_UNGROUPED):
        return digits.translate(_DIGITS)
    return re.sub("^二(?=[千万亿])", "两", cn2an.an2cn(digits))


def _amount(match: re.Match[str]) -> str:
    whole, decimals, unit = match.group("whole", "decimals", "unit")
    before = match.string[max(0, match.start() - 1) : match.start()]
    after = "" if decimals or unit else match.string[match.end() : match.end() + 1]
    if after and after in "年-~至到款" and len(whole) == 4 and "1000" < whole <= "2099":
        return whole.translate(_DIGITS)
    if after and after in _COUNTED_WITH_LIANG and whole == "2" and before != "第":
        return "两"
    said = _whole_number(whole) + decimals.translate(_DIGITS)
    return f"百分之{said}" if unit == "%" else said + _UNITS.get(unit, "")


def _numeral(match: re.Match[str]) -> str:
    if match["hour"]:
        hour, minute = _whole_number(str(int(match["hour"]))), match["minute"]
        return f"{hour}点" if minute == "00" else f"{hour}点{_whole_number(minute)}分"
    if match["numerator"]:
        return f"{_whole_number(match['denominator'])}分之{_whole_number(match['numerator'])}"
    return ("到" if match["range"] else "负" if match["minus"] else "") + _amount(match)


def spell_out(text: str) -> str:
    return _NUMERAL.sub(_numeral, text)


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
    return folded


def pending_length(text: str) -> int:
    """Return how many characters at the end may still change: all after the last Chinese one, and an ordinal's 第."""
    return _PENDING_REVERSED.match(text[::-1]).end()  # type: ignore[union-attr]
