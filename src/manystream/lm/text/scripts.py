"""Scripts that are written without spaces, and the units in which such text is counted."""

import re

HAN_LETTERS = "\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
KANA_LETTERS = "\u3040-\u30ff\u31f0-\u31ff\uff66-\uff9f"
# Unicode's line-breaking class SA, whose words only a dictionary finds: Thai, Lao, Burmese, Khmer and the Tai scripts.
_SOUTHEAST_ASIAN = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\ua9e0-\ua9ff\uaa60-\uaadf\U00011700-\U0001174f"
)
# Tibetan, Balinese, Bopomofo, Yi and Javanese.
_OTHER_UNSPACED = "\u0f00-\u0fff\u1b00-\u1b7f\u3105-\u312f\ua000-\ua48f\ua980-\ua9df"
UNSPACED_LETTERS = f"{_SOUTHEAST_ASIAN}{_OTHER_UNSPACED}{KANA_LETTERS}{HAN_LETTERS}"
_WIDE_MARKS = "\u3001-\u303f\uff01-\uff0f\uff1a-\uff20"  # Chinese punctuation

UNSPACED = re.compile(f"[{UNSPACED_LETTERS}]")
# A character of those scripts, or a word of any other.
MIXED_UNIT = re.compile(f"[{UNSPACED_LETTERS}{_WIDE_MARKS}]|[^\\s{UNSPACED_LETTERS}{_WIDE_MARKS}]+")
_GAP = re.compile(f" (?<=[{UNSPACED_LETTERS}] ) *(?=[{UNSPACED_LETTERS}])")
_PAIR = re.compile(f"[{UNSPACED_LETTERS}]{{2}}")
_RUN = re.compile(f"[{UNSPACED_LETTERS}]+")
_STRETCH, _STRETCHES = 1000, 20  # characters and places, from which a long text is judged


def has_unsegmented_runs(text: str) -> bool:
    """Whether a twentieth of a text's units are of scripts without spaces, and have not been cut into words.

    In text that is cut, over a fifth of the places between two such characters have a space, however short its lines.
    """
    if text.isascii():
        return False
    letters, gaps = len(UNSPACED.findall(text)), len(_GAP.findall(text))
    neighbours = letters - len(_RUN.findall(text))
    return 20 * letters > len(MIXED_UNIT.findall(text)) and neighbours > 4 * gaps


def looks_unsegmented(text: str) -> bool:
    """Whether a text is mostly in a script without spaces, and has not been cut into words."""
    step = max(_STRETCH, len(text) // _STRETCHES)
    sample = "".join(text[start : start + _STRETCH] for start in range(0, len(text), step))
    return has_unsegmented_runs(sample) and len(UNSPACED.findall(sample)) > 0.3 * len("".join(sample.split()))


def is_spaced_out(text: str) -> bool:
    """Whether there is a space between all the characters of such a script, which marks no words."""
    return _GAP.search(text) is not None and _PAIR.search(text) is None


def without_gaps(text: str) -> str:
    """Return the text without the spaces between characters of those scripts."""
    return text if text.isascii() else _GAP.sub("", text)
