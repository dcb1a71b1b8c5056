"""English numerals, symbols and abbreviations, spelt as they are said. Number names come from Unicode's CLDR."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import Any

_SCALES = "thousand|million|billion|trillion"
_WHOLE = r"[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+"
_NUMERAL = re.compile(
    rf"""(?P<hour>[01]?[0-9]|2[0-4]):(?P<minute>[0-5][0-9])(?![0-9])
    | (?<![0-9/])(?P<numerator>[1-9])[/⁄](?P<denominator>[2-9]|10)(?![0-9/])
    | (?P<minus>(?<![^\s(])[-−])? (?P<currency>[$£€])? (?P<whole>{_WHOLE}|(?<![\w.])(?=\.[0-9]))
      (?P<decimals>(?:\.[0-9]+)*) (?:(?P<suffix>st|nd|rd|th|['’]?s|{_SCALES})(?![^\W_]))?""",
    re.VERBOSE | re.IGNORECASE,
)
# "$5 million" is said "five million dollars", so its two words are read as one.
JOINED = re.compile(rf"([$£€][0-9.,]*[0-9]) +(?=(?i:{_SCALES})(?![^\W_]))")
_PENDING_REVERSED = re.compile(r"\S*(?: +[0-9][0-9.,]*[$£€]\S*)*")
_CURRENCIES = {"$": ("dollar", "cent"), "£": ("pound", "pence"), "€": ("euro", "cent")}
_SYMBOLS = str.maketrans({"&": " and ", "%": " percent ", "+": " plus ", "@": " at ", "°": " degrees "})
_LONGEST_NUMBER, _LONGEST_UNGROUPED = 15, 6  # digits; a longer one is read digit by digit, as a telephone number is

# These are also words or other abbreviations, so they count only as written here.
_AS_WRITTEN = {
    "Dr": "doctor", "DR.": "doctor", "dr.": "doctor", "St.": "saint", "ST.": "saint", "Mt.": "mount",
    "Prof.": "professor", "Gen.": "general", "Col.": "colonel", "Gov.": "governor", "Sen.": "senator",
    "Rev.": "reverend", "Hon.": "honorable", "Sr.": "senior", "Co.": "company", "Inc.": "incorporated",
    "Corp.": "corporation", "Ave.": "avenue", "Jan.": "january", "Feb.": "february", "Aug.": "august",
    "Sept.": "september", "Oct.": "october", "Nov.": "november", "Dec.": "december", "e.g.": "for example",
    "E.g.": "for example", "i.e.": "that is", "I.e.": "that is",
}  # fmt: skip
# These count in any case, with or without a point.
_FOLDED = {
    "mr": "mister", "mrs": "missus", "messrs": "messieurs", "mme": "madame", "mlle": "mademoiselle", "jr": "junior",
    "capt": "captain", "lt": "lieutenant", "lieut": "lieutenant", "sgt": "sergeant", "esq": "esquire",
    "ltd": "limited", "etc": "et cetera", "vs": "versus", "approx": "approximately", "dept": "department",
}  # fmt: skip
_WRITTEN_ABBREVIATION = re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, _AS_WRITTEN))})(?![^\W_])")
_FOLDED_ABBREVIATION = re.compile(rf"(?<!\S)(?:{'|'.join(_FOLDED)})(?!\S)")


@cache
def _engine() -> Any:
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language("en")


@lru_cache(1 << 14)
def _named(number: int, purpose: str = "CARDINAL") -> str:
    from unicode_rbnf import FormatPurpose

    return _engine().format_number(number, FormatPurpose[purpose]).text


def _digits(digits: str) -> str:
    return " ".join(_named(int(digit)) for digit in digits)


def _whole_number(written: str, purpose: str = "CARDINAL") -> str:
    digits = written.replace(",", "")
    if digits[:1] in ("", "0") or len(digits) > (_LONGEST_NUMBER if "," in written else _LONGEST_UNGROUPED):
        return _digits(digits)
    return _named(int(digits), purpose)


def _plural(name: str) -> str:
    if name.endswith("y"):
        return f"{name[:-1]}ies"
    return name if name == "pence" else f"{name}es" if name.endswith("x") else f"{name}s"


def _counted(written: str, noun: str) -> str:
    return f"{_whole_number(written)} {noun if written == '1' else _plural(noun)}"


def _time(hour: int, minute: int) -> str:
    past = "o'clock" if minute == 0 else f"oh {_named(minute)}" if minute < 10 else _named(minute)
    return f"{_named(hour)} {past}"


def _fraction(numerator: str, denominator: int) -> str:
    if int(numerator) >= denominator:
        return f"{_whole_number(numerator)} {_named(denominator)}"
    return _counted(numerator, {2: "half", 4: "quarter"}.get(denominator) or _named(denominator, "ORDINAL"))


def _amount(whole: str, decimals: str, suffix: str, currency: str | None) -> str:
    said = " point ".join([_whole_number(whole), *map(_digits, decimals.split(".")[1:])])
    if currency:
        unit, hundredth = _CURRENCIES[currency]
        if suffix or len(decimals) not in (0, 3) or decimals.count(".") > 1:
            return f"{said} {suffix} {_plural(unit)}"
        counts = (whole.lstrip("0"), unit), (decimals[1:].lstrip("0"), hundredth)
        return " ".join(_counted(count, noun) for count, noun in counts if count) or _counted("0", unit)
    if suffix in ("st", "nd", "rd", "th") and not decimals:
        return _whole_number(whole, "ORDINAL")
    if len(whole) == 4 and "1100" <= whole <= "2099" and not decimals:
        said = _named(int(whole), "YEAR")
    return _plural(said) if suffix.endswith("s") else f"{said} {suffix}"


def _numeral(match: re.Match[str]) -> str:
    if match["hour"]:
        said = _time(int(match["hour"]), int(match["minute"]))
    elif match["numerator"]:
        said = _fraction(match["numerator"], int(match["denominator"]))
    else:
        said = _amount(match["whole"], match["decimals"], (match["suffix"] or "").lower(), match["currency"])
    return f" minus {said} " if match["minus"] else f" {said} "


def spell_out(text: str) -> str:
    """Spell numerals, symbols, and the abbreviations that only their case or their point gives away."""
    text = _WRITTEN_ABBREVIATION.sub(lambda match: f" {_AS_WRITTEN[match[0]]} ", _NUMERAL.sub(_numeral, text))
    return text.translate(_SYMBOLS)


def fold_letter(letter: str) -> str:
    """Drop a Latin letter's accent, which English writes or omits at will."""
    base = unicodedata.normalize("NFD", letter)[0]
    return base if base.isascii() else letter


def finish(folded: str) -> str:
    """Spell the remaining abbreviations, in text whose case and punctuation are gone."""
    return _FOLDED_ABBREVIATION.sub(lambda match: _FOLDED[match[0]], folded)


def pending_length(text: str) -> int:
    """Return how many characters at the end may still change: the last word, and a sum of money before it."""
    return _PENDING_REVERSED.match(text[::-1]).end()  # type: ignore[union-attr]
