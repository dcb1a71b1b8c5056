"""Scripts that are written without spaces, and the units in which such text is counted."""

import re

HAN_LETTERS = "\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
KANA_LETTERS = "\u3040-\u30ff"
UNSPACED_LETTERS = f"\u0e00-\u0e7f{KANA_LETTERS}{HAN_LETTERS}"  # Thai first
_WIDE_MARKS = "\u3001-\u303f\uff01-\uff0f\uff1a-\uff20"  # Chinese punctuation

UNSPACED = re.compile(f"[{UNSPACED_LETTERS}]")
# A character of those scripts, or a word of any other.
MIXED_UNIT = re.compile(f"[{UNSPACED_LETTERS}{_WIDE_MARKS}]|[^\\s{UNSPACED_LETTERS}{_WIDE_MARKS}]+")
_GAP = re.compile(f" (?<=[{UNSPACED_LETTERS}] ) *(?=[{UNSPACED_LETTERS}])")
_PAIR = re.compile(f"[{UNSPACED_LETTERS}]{{2}}")


def looks_unsegmented(text: str) -> bool:
    """Whether the text starts in a script without spaces, and has not been cut into words."""
    sample = text[:20_000]
    runs = [run for run in sample.split() if UNSPACED.search(run)]
    unspaced = len(UNSPACED.findall(sample))
    return unspaced > 0.3 * len("".join(sample.split())) and unspaced > 4 * len(runs)


def is_spaced_out(text: str) -> bool:
    """Whether there is a space between all the characters of such a script, which marks no words."""
    return _GAP.search(text) is not None and _PAIR.search(text) is None


def without_gaps(text: str) -> str:
    """Return the text without the spaces between characters of those scripts."""
    return text if text.isascii() else _GAP.sub("", text)
