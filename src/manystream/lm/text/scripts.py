"""Scripts that are written without spaces, and the units in which such text is counted."""

from manystream.runtime.patterns import lazy_pattern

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

UNSPACED = lazy_pattern(f"[{UNSPACED_LETTERS}]")
# A character of those scripts, or a word of any other.
MIXED_UNIT = lazy_pattern(f"[{UNSPACED_LETTERS}{_WIDE_MARKS}]|[^\\s{UNSPACED_LETTERS}{_WIDE_MARKS}]+")
# Spaces between two characters of those scripts.
_GAP = lazy_pattern(f" (?<=[{UNSPACED_LETTERS}] ) *(?=[{UNSPACED_LETTERS}])")
_PAIR = lazy_pattern(f"[{UNSPACED_LETTERS}]{{2}}")
_RUN = lazy_pattern(f"[{UNSPACED_LETTERS}]+")
# A long text is judged from about `_SAMPLE_COUNT` samples, spread evenly over it.
_SAMPLE_COUNT = 20
_SAMPLE_CHARACTERS = 1000
_MIN_UNSPACED_SHARE = 0.3  # of the characters, in a text that is mostly in such a script


def has_unsegmented_runs(text: str) -> bool:
    """Return whether over a twentieth of a text's units are in scripts without spaces, and are not cut into words.

    In text that is cut, over a fifth of all pairs of neighbouring such characters have a space between them, however
    short its lines are.
    """
    if text.isascii():
        return False
    letters = len(UNSPACED.findall(text))
    spaced_pairs = len(_GAP.findall(text))
    touching_pairs = letters - len(_RUN.findall(text))
    return 20 * letters > len(MIXED_UNIT.findall(text)) and touching_pairs > 4 * spaced_pairs


def looks_unsegmented(text: str) -> bool:
    """Return whether a text is mostly in a script without spaces, and has not been cut into words."""
    stride = max(_SAMPLE_CHARACTERS, len(text) // _SAMPLE_COUNT)
    sample = "".join(text[start : start + _SAMPLE_CHARACTERS] for start in range(0, len(text), stride))
    if not has_unsegmented_runs(sample):
        return False
    visible_characters = len("".join(sample.split()))
    return len(UNSPACED.findall(sample)) > _MIN_UNSPACED_SHARE * visible_characters


def is_spaced_out(text: str) -> bool:
    """Return whether all the characters of such a script are apart, so that the spaces mark no words."""
    return _GAP.search(text) is not None and _PAIR.search(text) is None


def without_gaps(text: str) -> str:
    """Return the text without the spaces between characters of those scripts."""
    return text if text.isascii() else _GAP.sub("", text)
