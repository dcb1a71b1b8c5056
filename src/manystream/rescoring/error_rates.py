"""Word and character error rates, and whether two systems really differ."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, Unpack

import numpy as np

from manystream.rescoring.sclite import Pair
from manystream.rescoring.units import Counting, Units
from manystream.runtime.errors import InputError, require_range

Transcripts = Mapping[str, str] | Sequence[str]  # by id, or in the same order as the other side
Value = TypeVar("Value")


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


class _Counts(NamedTuple):
    length: int  # with alternatives in a reference, it depends on the hypothesis
    substitutions: int
    deletions: int
    insertions: int


def _counts(units: Units, references: Mapping[str, str], hypotheses: Mapping[str, str]) -> np.ndarray:
    """Return a row of `_Counts` for each reference."""
    rows = []
    for key, text in references.items():
        pairs = units.aligned(text, hypotheses.get(key, ""))
        errors = [pair for pair in pairs if pair[0] != pair[1]]
        insertions = sum(wanted is None for wanted, _ in errors)
        deletions = sum(found is None for _, found in errors)
        rows.append(_Counts(len(pairs) - insertions, len(errors) - insertions - deletions, deletions, insertions))
    if not any(row.length for row in rows):
        raise InputError("the references hold no words; give lines of 'id words...'")
    return np.array(rows)


def with_ids_of(references: Mapping[str, str], hypotheses: Mapping[str, Value]) -> Mapping[str, Value]:
    """Return the hypotheses with each id in its reference's letter case, where that leaves no doubt."""
    if hypotheses.keys() <= references.keys():
        return hypotheses
    unpaired = [references.keys() - hypotheses.keys(), hypotheses.keys() - references.keys()]
    uses = Counter(key.casefold() for keys in unpaired for key in keys)
    spellings = {key.casefold(): key for key in unpaired[0] if uses[key.casefold()] == 2}
    renamed = {key: spellings.get(key.casefold(), key) for key in unpaired[1]}
    return {renamed.get(key, key): text for key, text in hypotheses.items()}


def _paired(references: Transcripts, *systems: Transcripts) -> list[Mapping[str, str]]:
    sides: list[Mapping[str, str]] = []
    for side in (references, *systems):
        side = [side] if isinstance(side, str) else side
        sides.append(side if isinstance(side, Mapping) else {str(index): text for index, text in enumerate(side)})
        if not isinstance(side, Mapping) and len(side) != len(sides[0]):
            raise InputError(f"{len(side)} hypotheses were given for {len(sides[0])} references; give one for each")
    sides[1:] = [with_ids_of(sides[0], side) for side in sides[1:]]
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


def error_rate(references: Transcripts, hypotheses: Transcripts, **how: Unpack[Counting]) -> ErrorRate:
    wanted, found = _paired(references, hypotheses)
    units = Units.choose(wanted, found.values(), **how)
    counts = _counts(units, wanted, found)
    length, *errors = counts.sum(axis=0).tolist()
    return ErrorRate(
        sum(errors) / length, errors[0], errors[1], errors[2], length, units.name, units.normalizer is not None,
        len(wanted), float(counts[:, 1:].any(axis=1).mean()),
        tuple(key for key in wanted if key not in found), tuple(key for key in found if key not in wanted),
    )  # fmt: skip


def oracle_rate(
    references: Mapping[str, str], lists: Mapping[str, Sequence[str]], **how: Unpack[Counting]
) -> ErrorRate:
    """The error rate of always choosing the hypothesis that is closest to the reference."""
    units, best = Units.choose(references, (texts[0] for texts in lists.values() if texts), **how), {}
    for key, texts in with_ids_of(references, lists).items():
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
    counts = [_counts(units, wanted, system) for system in systems]
    columns = [column for own in counts for column in (own[:, 0], own[:, 1:].sum(axis=1))]
    # Utterances with equal counts are interchangeable, so a resample is one multinomial draw over the kinds.
    kinds, sizes = np.unique(np.column_stack(columns), axis=0, return_counts=True)
    random = np.random.default_rng(seed)
    draws = [sizes @ kinds, *(random.multinomial(len(wanted), sizes / len(wanted)) @ kinds for _ in range(resamples))]
    first_length, first_errors, second_length, second_errors = np.transpose(draws)  # the set itself comes first
    before, after = first_errors / np.maximum(first_length, 1), second_errors / np.maximum(second_length, 1)
    change = after - before
    relative = change / np.maximum(before, 1 / np.maximum(first_length, 1))

    def interval(values: np.ndarray) -> tuple[float, float]:
        low, high = np.percentile(values[1:], [2.5, 97.5])
        return float(low), float(high)

    return Comparison(
        difference=float(change[0]),
        interval=interval(change),
        relative=float(relative[0]) if before[0] else None,
        relative_interval=interval(relative) if before[0] else None,
        probability_of_improvement=float((change[1:] < 0).mean()),
    )


def align(reference: str, hypothesis: str, **how: Unpack[Counting]) -> list[Pair]:
    """Pairs of units from the two texts, with None opposite a deletion or an insertion."""
    return Units.choose({"": reference}, [hypothesis], **how).aligned(reference, hypothesis)


def _width(text: str) -> int:
    letters = (letter for letter in text if unicodedata.category(letter) != "Mn")
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in letters)


def draw_alignment(pairs: Sequence[Pair]) -> str:
    """Three lines in columns: reference, hypothesis, and S, D or I under each error."""
    rows: list[list[str]] = [["REF:"], ["HYP:"], ["    "]]
    for wanted, found in pairs:
        width = max(_width(wanted or ""), _width(found or ""))
        mark = "" if wanted == found else "I" if wanted is None else "D" if found is None else "S"
        for row, text in zip(rows, (wanted or "*" * width, found or "*" * width, mark), strict=True):
            row.append(text + " " * (width - _width(text)))
    return "\n".join(" ".join(row).rstrip() for row in rows)
