"""Word and character error rates, and whether two systems really differ."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import NamedTuple, TypedDict, Unpack

import numpy as np
from rapidfuzz.distance import Levenshtein

from manystream.lm.text import chinese
from manystream.lm.text.normalizer import Normalizer
from manystream.lm.text.scripts import MIXED_UNIT, UNSPACED, looks_unsegmented
from manystream.lm.text.styles import differ_in_style, language_of, only_one_has
from manystream.runtime.errors import InputError, OptionError, require_choice, require_range

Transcripts = Mapping[str, str] | Sequence[str]  # by id, or in the same order as the other side

_SAMPLE_TEXTS = 1000


@dataclass(frozen=True)
class ErrorRate:
    error_rate: float  # a fraction of `length`
    substitutions: int
    deletions: int
    insertions: int
    length: int  # units in the references
    unit: str
    normalized: bool  # whether case and punctuation were ignored
    utterances: int
    sentence_error_rate: float
    missing: tuple[str, ...]  # references with no hypothesis; their words count as deleted
    extra: tuple[str, ...]  # hypotheses with no reference; they are not counted


@dataclass(frozen=True)
class Comparison:
    difference: float  # the second system's error rate less the first's
    interval: tuple[float, float]  # holds the difference in 95% of the resamples
    relative: float | None  # the difference over the first's rate, unless that is 0
    relative_interval: tuple[float, float] | None
    probability_of_improvement: float  # the share of resamples in which the second makes fewer errors


class Counting(TypedDict, total=False):
    """How errors are counted. Whatever is left out, or None, is told from the texts."""

    unit: str | None  # "word", "char" or "mixed"
    normalize: bool | None  # ignore case and punctuation; by default, if only one side has them
    language: str | None  # "en" or "zh", whose numerals are spelt out when normalising


def _sample(texts: Iterable[str]) -> str:
    return "\n".join(islice(texts, _SAMPLE_TEXTS))


def _written_differently(references: str, hypotheses: str) -> bool:
    """Chinese has no case, so there a second script on one side counts too."""
    if differ_in_style(references, hypotheses):
        return True
    if language_of(references) != "zh":
        return False
    traditional = (sum(chinese.fold_letter(letter) != letter for letter in side) for side in (references, hypotheses))
    return only_one_has(*traditional)


class Units(NamedTuple):
    name: str
    split: Callable[[str], list[str]]
    normalizer: Normalizer | None

    @classmethod
    def choose(cls, references: Mapping[str, str], *others: Iterable[str], **how: Unpack[Counting]) -> "Units":
        """Words, unless some side is unsegmented. Among Chinese characters, an English word is one unit."""
        if unknown := how.keys() - Counting.__annotations__.keys():
            raise OptionError(f"there is no option {unknown.pop()!r}; choose from unit, normalize and language")
        unit, normalize, language = how.get("unit"), how.get("normalize"), how.get("language")
        wanted, *found = sides = list(map(_sample, (references.values(), *others)))
        if unit is None:
            unit = "char" if any(map(looks_unsegmented, sides)) else "word"
        require_choice("--unit", unit, ("word", "char", "mixed"))
        cut: Callable[[str], list[str]] = str.split
        if unit == "mixed" or (unit == "char" and any(map(UNSPACED.search, references.values()))):
            cut = MIXED_UNIT.findall
        elif unit == "char":
            cut = re.compile(r"\S").findall
        if normalize is None:
            normalize = language is not None or any(_written_differently(wanted, side) for side in found)
        if not normalize:
            return cls(unit, cut, None)
        normalizer = Normalizer(language or language_of(wanted))
        return cls(unit, lambda text: cut(normalizer.normalize(text)), normalizer)

    @property
    def counting(self) -> Counting:
        """The options that give these same units for any texts."""
        language = self.normalizer.language if self.normalizer else None
        return {"unit": self.name, "normalize": self.normalizer is not None, "language": language}

    def errors(self, reference: str, hypotheses: Iterable[str]) -> list[int]:
        wanted = self.split(reference)
        return [Levenshtein.distance(wanted, self.split(text)) for text in hypotheses]


def _paired(references: Transcripts, *systems: Transcripts) -> list[Mapping[str, str]]:
    sides = []
    for side in (references, *systems):
        side = [side] if isinstance(side, str) else side
        sides.append(side if isinstance(side, Mapping) else {str(index): text for index, text in enumerate(side)})
        if not isinstance(side, Mapping) and len(side) != len(sides[0]):
            raise InputError(f"{len(side)} hypotheses were given for {len(sides[0])} references; give one for each")
    for side in sides[1:]:
        require_overlap(sides[0], side)
    return sides


def require_overlap(references: Mapping[str, str], ids: Iterable[str]) -> None:
    ids = list(ids)
    if ids and references and references.keys().isdisjoint(ids):
        raise InputError(
            f"no id is in both the references ({next(iter(references)):.40}, ...) and the hypotheses "
            f"({ids[0]:.40}, ...); start each line of both with the utterance's id"
        )


def _length(units: Units, references: Mapping[str, str]) -> np.ndarray:
    lengths = np.array([len(units.split(text)) for text in references.values()])
    if not lengths.any():
        raise InputError("the references hold no words; give lines of 'id words...'")
    return lengths


def error_rate(references: Transcripts, hypotheses: Transcripts, **how: Unpack[Counting]) -> ErrorRate:
    wanted, found = _paired(references, hypotheses)
    units = Units.choose(wanted, found.values(), **how)
    length, counts, wrong = int(_length(units, wanted).sum()), Counter[str](), 0
    for key, text in wanted.items():
        edits = Levenshtein.editops(units.split(text), units.split(found.get(key, "")))
        counts.update(edit.tag for edit in edits)
        wrong += len(edits) > 0
    return ErrorRate(
        counts.total() / length, counts["replace"], counts["delete"], counts["insert"], length, units.name,
        units.normalizer is not None, len(wanted), wrong / len(wanted),
        tuple(key for key in wanted if key not in found), tuple(key for key in found if key not in wanted),
    )  # fmt: skip


def oracle_rate(
    references: Mapping[str, str], lists: Mapping[str, Sequence[str]], **how: Unpack[Counting]
) -> ErrorRate:
    """The error rate of always choosing the hypothesis that is closest to the reference."""
    units, best = Units.choose(references, (texts[0] for texts in lists.values() if texts), **how), {}
    for key, texts in lists.items():
        best[key] = texts[int(np.argmin(units.errors(references.get(key, ""), texts)))] if texts else ""
    return error_rate(references, best, **units.counting)


def compare(
    references: Transcripts,
    first: Transcripts,
    second: Transcripts,
    *,
    resamples: int = 10_000,
    seed: int = 0,
    **how: Unpack[Counting],
) -> Comparison:
    """A paired bootstrap over utterances (Bisani and Ney 2004)."""
    require_range("resamples", resamples, 1, 10**7)
    wanted, *systems = _paired(references, first, second)
    units = Units.choose(wanted, *(system.values() for system in systems), **how)
    errors = [units.errors(text, (system.get(key, "") for system in systems)) for key, text in wanted.items()]
    # Utterances with equal counts are interchangeable, so a resample is one multinomial draw over the kinds.
    kinds, counts = np.unique(np.column_stack([_length(units, wanted), errors]), axis=0, return_counts=True)
    random, (length, before, after) = np.random.default_rng(seed), counts @ kinds
    lengths, befores, afters = np.transpose(
        [random.multinomial(len(wanted), counts / len(wanted)) @ kinds for _ in range(resamples)]
    )

    def interval(divisors: np.ndarray) -> tuple[float, float]:
        low, high = np.percentile((afters - befores) / np.maximum(divisors, 1), [2.5, 97.5])
        return float(low), float(high)

    return Comparison(
        difference=float((after - before) / length),
        interval=interval(lengths),
        relative=float((after - before) / before) if before else None,
        relative_interval=interval(befores) if before else None,
        probability_of_improvement=float((afters < befores).mean()),
    )


def align(reference: str, hypothesis: str, **how: Unpack[Counting]) -> list[tuple[str | None, str | None]]:
    """Pairs of units from the two texts, with None opposite a deletion or an insertion."""
    return aligned(Units.choose({"": reference}, [hypothesis], **how), reference, hypothesis)


def aligned(units: Units, reference: str, hypothesis: str) -> list[tuple[str | None, str | None]]:
    wanted, found = units.split(reference), units.split(hypothesis)
    blocks = Levenshtein.opcodes(wanted, found).as_list()
    return [pair for _, a, b, c, d in blocks for pair in zip_longest(wanted[a:b], found[c:d])]


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def draw_alignment(pairs: Sequence[tuple[str | None, str | None]]) -> str:
    """Three lines in columns: reference, hypothesis, and S, D or I under each error."""
    rows: list[list[str]] = [["REF:"], ["HYP:"], ["    "]]
    for wanted, found in pairs:
        width = max(_width(wanted or ""), _width(found or ""))
        mark = "" if wanted == found else "I" if wanted is None else "D" if found is None else "S"
        for row, text in zip(rows, (wanted or "*" * width, found or "*" * width, mark), strict=True):
            row.append(text + " " * (width - _width(text)))
    return "\n".join(" ".join(row).rstrip() for row in rows)
