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

_SAMPLE_TEXTS = 1000
_SAMPLE_CHARACTERS = 20_000  # shared among those texts
_MIN_CHARACTERS_PER_TEXT = 200
_LONG_UTTERANCE = 10_000  # units
_LATIN_WORD_OR_CHARACTER = re.compile(r"[!-~À-ɏ]+|\S")
_CHARACTER = re.compile(r"\S")


class CountingOptions(TypedDict, total=False):
    """How errors are counted. An option that is left out, or None, is inferred from the texts."""

    unit: str | None  # "word", "char" or "mixed"
    normalize: bool | None  # ignore case and punctuation; by default, if only one side has them
    language: str | None  # "en" or "zh", whose numerals are spelt out when normalising
    sclite: bool | None  # follow sclite's marks and costs; by default, for a trn file or one with alternations


def _clean(text: str) -> str:
    """Remove sentence marks, which are not words, and give each accented letter one encoding."""
    if "<" in text:
        text = SENTENCE_MARK.sub(" ", text)
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def _sample(texts: Iterable[str], has_sclite_marks: bool) -> str:
    """Return the starts of texts from all over the set, a line each, so that their order does not decide."""
    texts = list(texts)
    stride = len(texts) // _SAMPLE_TEXTS + 1
    chosen = texts[::stride]
    length = max(_MIN_CHARACTERS_PER_TEXT, _SAMPLE_CHARACTERS // max(1, len(chosen)))
    if has_sclite_marks:
        chosen = list(map(sclite.without_marks, chosen))
    return "\n".join(_clean(text[:length]) for text in chosen)


def _count_traditional(text: str) -> int:
    return sum(chinese.fold_letter(letter) != letter for letter in text)


def _written_differently(references: str, hypotheses: str, ignore_case: bool) -> bool:
    """Return whether only one side has letter case, punctuation or, in Chinese, traditional characters."""
    if ignore_case:
        references = references.lower()
        hypotheses = hypotheses.lower()
    if differ_in_style(references, hypotheses):
        return True
    if language_of(references) != "zh":
        return False
    return only_one_has(_count_traditional(references), _count_traditional(hypotheses))


def _follows_sclite(references: Mapping[str, str]) -> bool:
    """Return whether the references come from a trn file, or have alternations."""
    return isinstance(references, sclite.TrnTranscripts) or any(map(sclite.ALTERNATION.search, references.values()))


def _default_unit(samples: list[str]) -> str:
    if any(map(looks_unsegmented, samples)):
        return "char"
    return "mixed" if any(map(has_unsegmented_runs, samples)) else "word"


def _choose_tokenizer(unit: str, references: str) -> Callable[[str], list[str]]:
    if unit == "word":
        return str.split
    if unit == "mixed":
        return MIXED_UNIT.findall
    # Where most units are of a script without spaces, a word in Latin letters counts as one character.
    if 2 * len(UNSPACED.findall(references)) > len(_LATIN_WORD_OR_CHARACTER.findall(references)):
        return _LATIN_WORD_OR_CHARACTER.findall
    return _CHARACTER.findall


class Units(NamedTuple):
    """One way of splitting texts into units and aligning them, with no option left open."""

    name: str  # "word", "char" or "mixed"
    tokenize: Callable[[str], list[str]]
    normalizer: Normalizer | None
    as_sclite: bool

    @classmethod
    def choose(
        cls, references: Mapping[str, str], *systems: Iterable[str], **options: Unpack[CountingOptions]
    ) -> "Units":
        """Infer the options that are not given, from the references and from each system's hypotheses."""
        if unknown := options.keys() - CountingOptions.__annotations__.keys():
            raise OptionError(f"there is no option {unknown.pop()!r}; choose from unit, normalize, language and sclite")
        as_sclite = options.get("sclite")
        if as_sclite is None:
            as_sclite = _follows_sclite(references)
        if as_sclite:
            sclite.check_marks(references)

        reference_sample = _sample(references.values(), as_sclite)
        system_samples = [_sample(texts, as_sclite) for texts in systems]
        unit = options.get("unit") or _default_unit([reference_sample, *system_samples])
        require_choice("--unit", unit, ("word", "char", "mixed"))

        language = options.get("language")
        normalize = options.get("normalize")
        if normalize is None:
            # sclite ignores case, so there case alone is no difference of style.
            normalize = language is not None or any(
                _written_differently(reference_sample, sample, ignore_case=as_sclite) for sample in system_samples
            )
        normalizer = Normalizer(language or language_of(reference_sample)) if normalize else None
        return cls(unit, _choose_tokenizer(unit, reference_sample), normalizer, as_sclite)

    @property
    def counting(self) -> CountingOptions:
        """The options that give these same units for any texts."""
        return {
            "unit": self.name,
            "normalize": self.normalizer is not None,
            "language": self.normalizer.language if self.normalizer else None,
            "sclite": self.as_sclite,
        }

    def split(self, text: str) -> list[str]:
        """Return a text's units, in the spelling in which they are compared."""
        text = _clean(text)
        if self.normalizer:
            return self.tokenize(self.normalizer.normalize(text))
        return self.tokenize(text.lower() if self.as_sclite else text)

    def aligned(self, reference: str, hypothesis: str) -> list[Pair]:
        """Return pairs of units from the two texts, with None opposite a deletion or an insertion."""
        if self.as_sclite:
            return sclite.aligned(reference, hypothesis, self.split)
        expected = self.split(reference)
        actual = self.split(hypothesis)
        hint = 1 if len(expected) > _LONG_UTTERANCE else None  # time then grows with the errors, not the length
        blocks = Levenshtein.opcodes(expected, actual, score_hint=hint).as_list()
        pairs: list[Pair] = []
        for _, expected_start, expected_stop, actual_start, actual_stop in blocks:
            pairs += zip_longest(expected[expected_start:expected_stop], actual[actual_start:actual_stop])
        return pairs

    def errors(self, reference: str, hypotheses: Iterable[str]) -> list[int]:
        """Return the number of errors in each hypothesis."""
        if self.as_sclite:
            alignments = (self.aligned(reference, text) for text in hypotheses)
            return [sum(expected != actual for expected, actual in pairs) for pairs in alignments]
        reference_units = self.split(reference)
        return [Levenshtein.distance(reference_units, self.split(text)) for text in hypotheses]
