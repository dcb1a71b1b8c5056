"""Fit a search's weights to transcribed speech, by a pattern search on the number of errors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from manystream.decoding.weights import Weights
from manystream.rescoring.error_rates import match_id_case, require_overlap
from manystream.rescoring.units import Units
from manystream.runtime.errors import InputError, OptionError

WeightValues = dict[str, float]
Texts = Callable[[WeightValues], Mapping[str, str]]  # returns the best text of each recording under some weights

# A step of each weight alone, and steps along the valleys in which one weight makes up for another.
_STEPS: tuple[WeightValues, ...] = (
    {"lm_scale": 0.12, "word_bonus": 0.5},
    {"word_bonus": 1.0},
    {"lm_scale": 0.12},
    {"unigram_scale": 0.08, "word_bonus": -0.55},
    {"lm_scale": 0.12, "drift_penalty": 0.3},
    {"drift_penalty": 0.3},
    {"letter_penalty": 0.4},
    {"hotword_bonus": 1.5},
)
_STEP_SIZES = (1.0, 0.5)
_MIN_GAIN = 2  # errors; a step that gains fewer follows noise


@dataclass(frozen=True)
class Tuning:
    """The fitted weights, and the error rate on the tuning speech before and after."""

    weights: Weights
    before: float
    after: float


class _Trial(NamedTuple):
    weights: WeightValues
    errors: int


def references_for(keys: Sequence[str], references: Mapping[str, str]) -> dict[str, str]:
    """Return the reference of each of these recordings that has one."""
    references = match_id_case(dict.fromkeys(keys, ""), references)
    require_overlap(references, keys)
    return {key: references[key] for key in keys if key in references}


def require_free_weights(weights: WeightValues, fixed: Weights) -> set[str]:
    """Return the names of the weights that tuning may change. There must be some."""
    free = weights.keys() - fixed.given().keys()
    if not free:
        raise OptionError("--tune has no weight to fit; give a model or hot words, and leave some weights out")
    return free


def _take_step(weights: WeightValues, step: WeightValues, size: float) -> WeightValues:
    """Return the weights after a step. Only the word bonus may become negative."""
    moved = {name: round(value + size * step.get(name, 0), 4) for name, value in weights.items()}
    return {name: value if name == "word_bonus" else max(0, value) for name, value in moved.items()}


def _pattern_search(count_errors: Callable[[WeightValues], int], start: WeightValues, free: set[str]) -> WeightValues:
    """Return weights from which no step gains enough. Each point's errors are counted only once."""
    errors_by_point: dict[tuple[float, ...], int] = {}

    def errors_at(weights: WeightValues) -> int:
        point = tuple(weights.values())
        if point not in errors_by_point:
            errors_by_point[point] = count_errors(weights)
        return errors_by_point[point]

    def step_while_gaining(weights: WeightValues, step: WeightValues, size: float) -> WeightValues:
        while True:
            moved = _take_step(weights, step, size)
            if errors_at(moved) > errors_at(weights) - _MIN_GAIN:
                return weights
            weights = moved

    steps = [step for step in _STEPS if step.keys() <= free]
    best = start
    for size in _STEP_SIZES:
        previous = None
        while best != previous:
            previous = best
            for step in steps:
                best = step_while_gaining(best, step, size)
                best = step_while_gaining(best, step, -size)
    return best


def tune(
    texts: Texts, start: WeightValues, fixed: Weights, references: Mapping[str, str], quick_texts: Texts | None = None
) -> tuple[WeightValues, Tuning]:
    """Return the weights with the fewest errors, and a report. Those in `fixed` stay as they are.

    `quick_texts` is a cheap stand-in for `texts`, which chooses among the texts that earlier searches came across.
    With it there are two rounds of pattern search, and a real search checks the result of each.
    """
    free = require_free_weights(start, fixed)
    first_texts = texts(start)
    units = Units.choose(references, first_texts.values(), normalize=True)
    reference_length = sum(len(units.split(text)) for text in references.values())
    if not reference_length:
        raise InputError("the references hold no words; give lines of 'id words...'")

    @cache
    def errors_in(key: str, text: str) -> int:
        return units.errors(references[key], [text])[0]

    def total_errors(hypotheses: Mapping[str, str]) -> int:
        return sum(errors_in(key, hypotheses.get(key, "")) for key in references)

    def estimated_errors(weights: WeightValues) -> int:
        return total_errors((quick_texts or texts)(weights))

    trials = [_Trial(start, total_errors(first_texts))]
    for _ in range(2 if quick_texts else 1):
        weights = _pattern_search(estimated_errors, trials[-1].weights, free)
        if any(weights == trial.weights for trial in trials):
            break
        trials.append(_Trial(weights, total_errors(texts(weights))))
    best = min(trials, key=lambda trial: trial.errors)
    report = Tuning(Weights(**best.weights), trials[0].errors / reference_length, best.errors / reference_length)
    return best.weights, report
