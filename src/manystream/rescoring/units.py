"""Choose the units in which errors are counted, and align two texts in them."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from itertools import zip_longest
from typing import NamedTuple, TypedDict, Unpack

from rapidfuzz.distance import Levenshtein

from manystream.lm.text import chinese
from manystream.lm.text.normalizer import Normalizer
from manystream.lm.text.reading import SENTENCE_MARK
from manystream.lm.text.scripts import MIXED_UNIT, UNSPACED, has_unsegmented_runs, looks_unsegmented
from manystream.lm.text.styles import differ_in_style, language_of, only_one_has
from manystream.rescoring import sclite
from manystream.rescoring.sclite import Pair
from manystream.runtime.errors import OptionError, require_choice

_SAMPLE_TEXTS, _SAMPLE_CHARACTERS = 1000, 20_000
_LONG_UTTERANCE = 10_000  # units
_LATIN_WORD_OR_CHARACTER = re.compile(r"[!-~À-ɏ]+|\S")
_CHARACTER = re.compile(r"\S")


class Counting(TypedDict, total=False):
    """How errors are counted. Whatever is left out, or None, is told from the texts."""

    unit: str | None  # "word", "char" or "mixed"
    normalize: bool | None  # ignore case and punctuation; by default, if only one side has them
    language: str | None  # "en" or "zh", whose numerals are spelt out when normalising
    sclite: bool | None  # follow sclite's marks and costs; by default, for a trn file or one with alternations


def _tidied(text: str) -> str:
    """Sentence marks are no words, and an accent is the same however it is encoded."""
    text = SENTENCE_MARK.sub(" ", text) if "<" in text else text
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def _sample(texts: Iterable[str], has_marks: bool) -> str:
    """Return the starts of texts from all over the set, so that their order does not decide."""
    texts = list(texts)
    chosen = texts[:: len(texts) // _SAMPLE_TEXTS + 1]
    share = max(200, _SAMPLE_CHARACTERS // max(1, len(chosen)))
    return "\n".join(_tidied((sclite.without_marks(text) if has_marks else text)[:share]) for text in chosen)


def _written_differently(references: str, hypotheses: str) -> bool:
    """Chinese has no case, so there a second script on one side counts too."""
    if differ_in_style(references, hypotheses):
        return True
    if language_of(references) != "zh":
        return False
    traditional = (sum(chinese.fold_letter(letter) != letter for letter in side) for side in (references, hypotheses))
    return only_one_has(*traditional)


def _default_unit(sides: list[str]) -> str:
    if any(map(looks_unsegmented, sides)):
        return "char"
    return "mixed" if any(map(has_unsegmented_runs, sides)) else "word"


def _cutter(unit: str, references: str) -> Callable[[str], list[str]]:
    """Where most units are of a script without spaces, a word in Latin letters counts as one character."""
    if unit != "char":
        return str.split if unit == "word" else MIXED_UNIT.findall
    is_unspaced = 2 * len(UNSPACED.findall(references)) > len(_LATIN_WORD_OR_CHARACTER.findall(references))
    return (_LATIN_WORD_OR_CHARACTER if is_unspaced else _CHARACTER).findall


class Units(NamedTuple):
    name: str
    cut: Callable[[str], list[str]]
    normalizer: Normalizer | None
    as_sclite: bool

    @classmethod
    def choose(cls, references: Mapping[str, str], *others: Iterable[str], **how: Unpack[Counting]) -> "Units":
        if unknown := how.keys() - Counting.__annotations__.keys():
            raise OptionError(f"there is no option {unknown.pop()!r}; choose from unit, normalize, language and sclite")
        normalize, language, as_sclite = how.get("normalize"), how.get("language"), how.get("sclite")
        if as_sclite is None:
            is_trn = isinstance(references, sclite.TrnTranscripts)
            as_sclite = is_trn or any(map(sclite.ALTERNATION.search, references.values()))
        if as_sclite:
            sclite.check_marks(references)
        wanted, *found = sides = [_sample(texts, as_sclite) for texts in (references.values(), *others)]
        unit = how.get("unit") or _default_unit(sides)
        require_choice("--unit", unit, ("word", "char", "mixed"))
        if normalize is None:
            # sclite ignores case, so there case alone is no difference of style.
            fold = str.lower if as_sclite else str
            normalize = language is not None or any(_written_differently(fold(wanted), fold(side)) for side in found)
        normalizer = Normalizer(language or language_of(wanted)) if normalize else None
        return cls(unit, _cutter(unit, wanted), normalizer, as_sclite)

    @property
    def counting(self) -> Counting:
        """The options that give these same units for any texts."""
        language = self.normalizer.language if self.normalizer else None
        normalizes = self.normalizer is not None
        return {"unit": self.name, "normalize": normalizes, "language": language, "sclite": self.as_sclite}

    def split(self, text: str) -> list[str]:
        text = _tidied(text)
        if self.normalizer:
            return self.cut(self.normalizer.normalize(text))
        return self.cut(text.lower() if self.as_sclite else text)

    def aligned(self, reference: str, hypothesis: str) -> list[Pair]:
        """Return pairs of units from the two texts, with None opposite a deletion or an insertion."""
        if self.as_sclite:
            return sclite.aligned(reference, hypothesis, self.split)
        wanted, found = self.split(reference), self.split(hypothesis)
        hint = 1 if len(wanted) > _LONG_UTTERANCE else None  # time then grows with the errors, not the length
        blocks = Levenshtein.opcodes(wanted, found, score_hint=hint).as_list()
        return [pair for _, a, b, c, d in blocks for pair in zip_longest(wanted[a:b], found[c:d])]

    def errors(self, reference: str, hypotheses: Iterable[str]) -> list[int]:
        if self.as_sclite:
            return [sum(above != below for above, below in self.aligned(reference, text)) for text in hypotheses]
        wanted = self.split(reference)
        return [Levenshtein.distance(wanted, self.split(text)) for text in hypotheses]
