"""Fit a search's weights to transcribed speech, by a pattern search on the number of errors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from manystream.decoding.weights import Weights
from manystream.rescoring.error_rates import require_overlap, with_ids_of
from manystream.rescoring.units import Units
from manystream.runtime.errors import InputError, OptionError

Values = dict[str, float]
Texts = Callable[[Values], Mapping[str, str]]  # the best text of each recording under some weights

# A step of each weight alone, and steps along the valleys in which one weight makes up for another.
_STEPS: tuple[Values, ...] = (
    {"lm_scale": 0.12, "word_bonus": 0.5},
    {"word_bonus": 1.0},
    {"lm_scale": 0.12},
    {"unigram_scale": 0.08, "word_bonus": -0.55},
    {"lm_scale": 0.12, "drift_penalty": 0.3},
    {"drift_penalty": 0.3},
    {"letter_penalty": 0.4},
    {"hotword_bonus": 1.5},
)
_SIZES = 1.0, 0.5
_LEAST_GAIN = 2  # errors; a step that gains fewer follows noise


@dataclass(frozen=True)
class Tuning:
    weights: Weights
    before: float  # the error rate on the tuning speech, with the weights from which tuning began
    after: float


def references_for(keys: Sequence[str], references: Mapping[str, str]) -> dict[str, str]:
    """Return the references of those of these recordings that have one."""
    references = with_ids_of(dict.fromkeys(keys, ""), references)
    require_overlap(references, keys)
    return {key: references[key] for key in keys if key in references}


def free_weights(weights: Values, given: Weights) -> set[str]:
    if not (free := weights.keys() - given.given().keys()):
        raise OptionError("--tune has no weight to fit; give a model or hot words, and leave some weights out")
    return free


def _stepped(weights: Values, step: Values, size: float) -> Values:
    moved = {name: round(value + size * step.get(name, 0), 4) for name, value in weights.items()}
    return {name: value if name == "word_bonus" else max(0, value) for name, value in moved.items()}


def descend(errors: Callable[[Values], float], start: Values, free: set[str]) -> Values:
    known = cache(lambda items: errors(dict(items)))
    best = start
    for size in _SIZES:
        before = None
        while best != before:
            before = best
            for step in (own for own in _STEPS if own.keys() <= free):
                for sign in (size, -size):
                    while (
                        known(tuple((moved := _stepped(best, step, sign)).items()))
                        <= known(tuple(best.items())) - _LEAST_GAIN
                    ):
                        best = moved
    return best


def tune(
    texts: Texts, start: Values, given: Weights, references: Mapping[str, str], quick_texts: Texts | None = None
) -> tuple[Values, Tuning]:
    """Return the best weights. `quick_texts` choose among those that earlier calls of `texts` came across."""
    free = free_weights(start, given)
    first = texts(start)
    units = Units.choose(references, first.values(), normalize=True)
    if not (length := sum(len(units.split(text)) for text in references.values())):
        raise InputError("the references hold no words; give lines of 'id words...'")
    errors_in = cache(lambda key, text: units.errors(references[key], [text])[0])

    def errors(found: Mapping[str, str]) -> int:
        return sum(errors_in(key, found.get(key, "")) for key in references)

    tried = [(errors(first), start)]
    for _ in range(2 if quick_texts else 1):
        weights = descend(lambda own: errors((quick_texts or texts)(own)), tried[-1][1], free)
        if any(weights == own for _, own in tried):
            break
        tried.append((errors(texts(weights)), weights))
    fewest, best = min(tried, key=lambda pair: pair[0])
    return best, Tuning(Weights(**best), tried[0][0] / length, fewest / length)
