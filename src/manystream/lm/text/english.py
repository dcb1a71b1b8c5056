"""The normaliser's rules for English: numerals, symbols and abbreviations are spelt as they are spoken.

The names of numbers come from Unicode's CLDR.
"""

import re
import unicodedata
from functools import cache, lru_cache
from typing import Any

from manystream.runtime.patterns import lazy_pattern

_SCALES = "thousand|million|billion|trillion"
_WHOLE = r"[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+"
_NUMERAL = lazy_pattern(
    rf"""(?P<hour>[01]?[0-9]|2[0-4]):(?P<minute>[0-5][0-9])(?![0-9])
    | (?<![0-9/])(?P<numerator>[1-9])[/⁄](?P<denominator>[2-9]|10)(?![0-9/])
    | (?P<minus>(?<![^\s(])[-−])? (?P<currency>[$£€])? (?P<whole>{_WHOLE}|(?<![\w.])(?=\.[0-9]))
      (?P<decimals>(?:\.[0-9]+)*) (?:(?P<suffix>st|nd|rd|th|['’]?s|{_SCALES})(?![^\W_]))?""",
    re.VERBOSE | re.IGNORECASE,
)
# "$5 million" is spoken "five million dollars", so its two words are read as one.
JOINED = lazy_pattern(rf"([$£€][0-9.,]*[0-9]) +(?=(?i:{_SCALES})(?![^\W_]))")
# This is matched against the reversed text.
_PENDING_REVERSED = lazy_pattern(r"\S*(?: +[0-9][0-9.,]*[$£€]\S*)*")
_CURRENCIES = {"$": ("dollar", "cent"), "£": ("pound", "pence"), "€": ("euro", "cent")}
_SYMBOLS = str.maketrans({"&": " and ", "%": " percent ", "+": " plus ", "@": " at ", "°": " degrees "})
_FRACTION_NAMES = {2: "half", 4: "quarter"}  # the other denominators are named by their ordinals
# A number with more digits is read digit by digit, as a telephone number is.
_MAX_DIGITS_WITH_COMMAS = 15
_MAX_DIGITS_WITHOUT_COMMAS = 6

# These are also words or other abbreviations, so they count only as written here.
_EXACT_ABBREVIATIONS = {
    "Dr": "doctor", "DR.": "doctor", "dr.": "doctor", "St.": "saint", "ST.": "saint", "Mt.": "mount",
    "Prof.": "professor", "Gen.": "general", "Col.": "colonel", "Gov.": "governor", "Sen.": "senator",
    "Rev.": "reverend", "Hon.": "honorable", "Sr.": "senior", "Co.": "company", "Inc.": "incorporated",
    "Corp.": "corporation", "Ave.": "avenue", "Jan.": "january", "Feb.": "february", "Aug.": "august",
    "Sept.": "september", "Oct.": "october", "Nov.": "november", "Dec.": "december", "e.g.": "for example",
    "E.g.": "for example", "i.e.": "that is", "I.e.": "that is",
}  # fmt: skip
# These count in any case, with or without a point.
_FOLDED_ABBREVIATIONS = {
    "mr": "mister", "mrs": "missus", "messrs": "messieurs", "mme": "madame", "mlle": "mademoiselle", "jr": "junior",
    "capt": "captain", "lt": "lieutenant", "lieut": "lieutenant", "sgt": "sergeant", "esq": "esquire",
    "ltd": "limited", "etc": "et cetera", "vs": "versus", "approx": "approximately", "dept": "department",
}  # fmt: skip
_EXACT_PATTERN = lazy_pattern(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, _EXACT_ABBREVIATIONS))})(?![^\W_])")
_FOLDED_PATTERN = lazy_pattern(rf"(?<!\S)(?:{'|'.join(_FOLDED_ABBREVIATIONS)})(?!\S)")


@cache
def _engine() -> Any:
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language("en")


@lru_cache(1 << 14)
def _number_name(number: int, purpose: str = "CARDINAL") -> str:
    """Return a number in words. `purpose` is CARDINAL, ORDINAL or YEAR."""
    from unicode_rbnf import FormatPurpose

    return _engine().format_number(number, FormatPurpose[purpose]).text


def _spell_digits(digits: str) -> str:
    return " ".join(_number_name(int(digit)) for digit in digits)


def _spell_integer(written: str, purpose: str = "CARDINAL") -> str:
    digits = written.replace(",", "")
    max_digits = _MAX_DIGITS_WITH_COMMAS if "," in written else _MAX_DIGITS_WITHOUT_COMMAS
    if digits[:1] in ("", "0") or len(digits) > max_digits:
        return _spell_digits(digits)
    return _number_name(int(digits), purpose)


def _plural(name: str) -> str:
    if name == "pence":
        return name
    if name.endswith("y"):
        return f"{name[:-1]}ies"
    if name.endswith("x"):
        return f"{name}es"
    return f"{name}s"


def _spell_count(written: str, noun: str) -> str:
    return f"{_spell_integer(written)} {noun if written == '1' else _plural(noun)}"


def _spell_time(hour: int, minute: int) -> str:
    if minute == 0:
        return f"{_number_name(hour)} o'clock"
    if minute < 10:
        return f"{_number_name(hour)} oh {_number_name(minute)}"
    return f"{_number_name(hour)} {_number_name(minute)}"


def _spell_fraction(numerator: str, denominator: int) -> str:
    if int(numerator) >= denominator:  # not a proper fraction, so it is read as two numbers
        return f"{_spell_integer(numerator)} {_number_name(denominator)}"
    noun = _FRACTION_NAMES.get(denominator) or _number_name(denominator, "ORDINAL")
    return _spell_count(numerator, noun)


def _spell_decimal(whole: str, decimals: str) -> str:
    """Spell a number such as 3.14 or 1.2.3. `decimals` is all that follows `whole`, points included."""
    return " point ".join([_spell_integer(whole), *map(_spell_digits, decimals.split(".")[1:])])


def _spell_money(whole: str, decimals: str, suffix: str, currency: str) -> str:
    unit, hundredth = _CURRENCIES[currency]
    is_whole_cents = len(decimals) in (0, len(".00")) and decimals.count(".") <= 1
    if suffix or not is_whole_cents:
        return f"{_spell_decimal(whole, decimals)} {suffix} {_plural(unit)}"
    amounts = {unit: whole.lstrip("0"), hundredth: decimals[1:].lstrip("0")}
    phrases = [_spell_count(count, noun) for noun, count in amounts.items() if count]
    return " ".join(phrases) or _spell_count("0", unit)


def _spell_amount(whole: str, decimals: str, suffix: str, currency: str | None) -> str:
    """Spell a sum of money, an ordinal, a year, a decade or a plain number."""
    if currency:
        return _spell_money(whole, decimals, suffix, currency)
    if suffix in ("st", "nd", "rd", "th") and not decimals:
        return _spell_integer(whole, "ORDINAL")
    is_year = len(whole) == 4 and "1100" <= whole <= "2099" and not decimals
    spoken = _number_name(int(whole), "YEAR") if is_year else _spell_decimal(whole, decimals)
    if suffix.endswith("s"):
        return _plural(spoken)
    return f"{spoken} {suffix}"


def _spell_numeral(match: re.Match[str]) -> str:
    if match["hour"]:
        spoken = _spell_time(int(match["hour"]), int(match["minute"]))
    elif match["numerator"]:
        spoken = _spell_fraction(match["numerator"], int(match["denominator"]))
    else:
        spoken = _spell_amount(match["whole"], match["decimals"], (match["suffix"] or "").lower(), match["currency"])
    return f" minus {spoken} " if match["minus"] else f" {spoken} "


def spell_out(text: str) -> str:
    """Spell out numerals, symbols, and the abbreviations that are recognised by their case or their point."""
    text = _NUMERAL.sub(_spell_numeral, text)
    text = _EXACT_PATTERN.sub(lambda match: f" {_EXACT_ABBREVIATIONS[match[0]]} ", text)
    return text.translate(_SYMBOLS)


def fold_letter(letter: str) -> str:
    """Drop a Latin letter's accent, which English writes or omits at will."""
    base = unicodedata.normalize("NFD", letter)[0]
    return base if base.isascii() else letter


def finish(folded: str) -> str:
    """Spell the remaining abbreviations, in text whose case and punctuation are gone."""
    return _FOLDED_PATTERN.sub(lambda match: _FOLDED_ABBREVIATIONS[match[0]], folded)


def pending_length(text: str) -> int:
    """Return how many characters at the end could be read differently once more text arrives.

    They are the last word, and a sum of money just before it.
    """
    match = _PENDING_REVERSED.match(text[::-1])
    return match.end() if match else 0
