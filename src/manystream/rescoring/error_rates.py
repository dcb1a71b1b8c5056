"""Word and character error rates, and whether two systems really differ."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, Unpack

import numpy as np

from manystream.rescoring.sclite import Pair
from manystream.rescoring.units import CountingOptions, Units
from manystream.runtime.errors import InputError, require_range
from manystream.runtime.wording import counted

Transcripts = Mapping[str, str] | Sequence[str]  # by id, or in the same order as the other side
Value = TypeVar("Value")


@dataclass(frozen=True)
class ErrorRate:
    """The errors that a set of hypotheses makes against its references."""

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
    """How a second system's error rate differs from a first one's, and how sure that is."""

    difference: float  # the second system's error rate minus the first's
    interval: tuple[float, float]  # holds the difference in 95% of the resamples
    relative: float | None  # the difference over the first's rate, unless that is 0
    relative_interval: tuple[float, float] | None
    probability_of_improvement: float  # the share of resamples in which the second makes fewer errors


class _Counts(NamedTuple):
    length: int  # with alternatives in a reference, it depends on the hypothesis
    substitutions: int
    deletions: int
    insertions: int


def _count_errors(units: Units, references: Mapping[str, str], hypotheses: Mapping[str, str]) -> np.ndarray:
    """Return a matrix [reference, field of `_Counts`]."""
    rows = []
    for key, text in references.items():
        pairs = units.aligned(text, hypotheses.get(key, ""))
        errors = [pair for pair in pairs if pair[0] != pair[1]]
        insertions = sum(reference is None for reference, _ in errors)
        deletions = sum(hypothesis is None for _, hypothesis in errors)
        substitutions = len(errors) - insertions - deletions
        rows.append(_Counts(len(pairs) - insertions, substitutions, deletions, insertions))
    if not any(row.length for row in rows):
        raise InputError("the references hold no words; give lines of 'id words...'")
    return np.array(rows)


def match_id_case(references: Mapping[str, str], hypotheses: Mapping[str, Value]) -> Mapping[str, Value]:
    """Return the hypotheses with each id in its reference's letter case, where that leaves no doubt."""
    if hypotheses.keys() <= references.keys():
        return hypotheses
    missing = references.keys() - hypotheses.keys()
    extra = hypotheses.keys() - references.keys()
    uses = Counter(key.casefold() for key in missing | extra)
    spellings = {key.casefold(): key for key in missing if uses[key.casefold()] == 2}
    renamed = {key: spellings.get(key.casefold(), key) for key in extra}
    return {renamed.get(key, key): value for key, value in hypotheses.items()}


def require_overlap(references: Mapping[str, str], ids: Iterable[str]) -> None:
    """Refuse hypotheses whose `ids` include none of the references' ids."""
    ids = list(ids)
    if ids and references and references.keys().isdisjoint(ids):
        raise InputError(
            f"no id is in both the references ({next(iter(references)):.40}, ...) and the hypotheses "
            f"({ids[0]:.40}, ...); start each line of both with the utterance's id"
        )


def _by_id(transcripts: Transcripts) -> Mapping[str, str]:
    """Return the texts by id. Those in a sequence get their indices for ids, and a string is one text."""
    if isinstance(transcripts, Mapping):
        return transcripts
    texts = [transcripts] if isinstance(transcripts, str) else transcripts
    return {str(index): text for index, text in enumerate(texts)}


def _match_ids(references: Mapping[str, str], hypotheses: Transcripts) -> Mapping[str, str]:
    """Return the hypotheses under the references' ids."""
    by_id = _by_id(hypotheses)
    if not isinstance(hypotheses, Mapping) and len(by_id) != len(references):
        subject = counted(len(by_id), "hypothesis was", "hypotheses were")
        raise InputError(f"{subject} given for {counted(len(references), 'reference')}; give one for each")
    by_id = match_id_case(references, by_id)
    require_overlap(references, by_id)
    return by_id


def error_rate(references: Transcripts, hypotheses: Transcripts, **options: Unpack[CountingOptions]) -> ErrorRate:
    """Count the substitutions, deletions and insertions that turn each reference into its hypothesis."""
    references = _by_id(references)
    hypotheses = _match_ids(references, hypotheses)
    units = Units.choose(references, hypotheses.values(), **options)
    counts = _count_errors(units, references, hypotheses)
    length, substitutions, deletions, insertions = counts.sum(axis=0).tolist()
    has_errors = counts[:, 1:].any(axis=1)
    return ErrorRate(
        error_rate=(substitutions + deletions + insertions) / length,
        substitutions=substitutions,
        deletions=deletions,
        insertions=insertions,
        length=length,
        unit=units.name,
        normalized=units.normalizer is not None,
        utterances=len(references),
        sentence_error_rate=float(has_errors.mean()),
        missing=tuple(key for key in references if key not in hypotheses),
        extra=tuple(key for key in hypotheses if key not in references),
    )


def oracle_rate(
    references: Mapping[str, str], lists: Mapping[str, Sequence[str]], **options: Unpack[CountingOptions]
) -> ErrorRate:
    """Return the error rate of always choosing the hypothesis that is closest to the reference."""
    first_choices = (texts[0] for texts in lists.values() if texts)
    units = Units.choose(references, first_choices, **options)
    closest = {}
    for key, texts in match_id_case(references, lists).items():
        if texts:
            errors = units.errors(references.get(key, ""), texts)
            closest[key] = texts[int(np.argmin(errors))]
        else:
            closest[key] = ""
    return error_rate(references, closest, **units.counting)


def _bootstrap_totals(rows: np.ndarray, resamples: int, seed: int) -> np.ndarray:
    """Return the column sums of `rows`, and then those of each resample of them, as [1 + resamples, column]."""
    # Equal rows are interchangeable, so a resample is one multinomial draw over the distinct ones.
    distinct, frequencies = np.unique(rows, axis=0, return_counts=True)
    probabilities = frequencies / len(rows)
    random = np.random.default_rng(seed)
    totals = [frequencies @ distinct]
    for _ in range(resamples):
        totals.append(random.multinomial(len(rows), probabilities) @ distinct)
    return np.array(totals)


def _interval_95(values: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)


def compare(
    references: Transcripts,
    first: Transcripts,
    second: Transcripts,
    *,
    resamples: int = 10_000,
    seed: int = 0,
    **options: Unpack[CountingOptions],
) -> Comparison:
    """Compare two systems by a paired bootstrap over utterances (Bisani and Ney 2004)."""
    require_range("resamples", resamples, 1, 10**7)
    references = _by_id(references)
    first = _match_ids(references, first)
    second = _match_ids(references, second)
    units = Units.choose(references, first.values(), second.values(), **options)
    columns = []
    for hypotheses in (first, second):
        counts = _count_errors(units, references, hypotheses)
        columns.append(counts[:, 0])
        columns.append(counts[:, 1:].sum(axis=1))

    # In each of these arrays, element 0 is of the test set itself, and the others are of the resamples.
    totals = _bootstrap_totals(np.column_stack(columns), resamples, seed)
    first_length, first_errors, second_length, second_errors = totals.T
    first_rate = first_errors / np.maximum(first_length, 1)
    second_rate = second_errors / np.maximum(second_length, 1)
    difference = second_rate - first_rate
    rate_of_one_error = 1 / np.maximum(first_length, 1)
    relative = difference / np.maximum(first_rate, rate_of_one_error)
    return Comparison(
        difference=float(difference[0]),
        interval=_interval_95(difference[1:]),
        relative=float(relative[0]) if first_rate[0] else None,
        relative_interval=_interval_95(relative[1:]) if first_rate[0] else None,
        probability_of_improvement=float((difference[1:] < 0).mean()),
    )


def align(reference: str, hypothesis: str, **options: Unpack[CountingOptions]) -> list[Pair]:
    """Return pairs of units from the two texts, with None opposite a deletion or an insertion."""
    return Units.choose({"": reference}, [hypothesis], **options).aligned(reference, hypothesis)


def _display_width(text: str) -> int:
    """Return the columns that a text takes in a terminal: none for a combining mark, and two for a wide character."""
    letters = (letter for letter in text if unicodedata.category(letter) != "Mn")
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in letters)


def _error_mark(reference: str | None, hypothesis: str | None) -> str:
    if reference == hypothesis:
        return ""
    if reference is None:
        return "I"
    if hypothesis is None:
        return "D"
    return "S"


def draw_alignment(pairs: Sequence[Pair]) -> str:
    """Return three lines in columns: the reference, the hypothesis, and S, D or I under each error."""
    rows = [["REF:"], ["HYP:"], ["    "]]
    for reference, hypothesis in pairs:
        width = max(_display_width(reference or ""), _display_width(hypothesis or ""))
        gap = "*" * width
        cells = (reference or gap, hypothesis or gap, _error_mark(reference, hypothesis))
        for row, cell in zip(rows, cells, strict=True):
            row.append(cell + " " * (width - _display_width(cell)))
    return "\n".join(" ".join(row).rstrip() for row in rows)
