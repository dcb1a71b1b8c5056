"""How a hypothesis's scores add up. All are natural logs:

acoustic_scale · acoustic + graph_scale · graph − old_lm_scale · old model + Σ lm_scale · new model
− unigram_scale · the new model without context − word_penalty · words − oov_penalty · unknown words
"""

import json
import math
import numbers
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.files import FilePath, display_name, read_text
from manystream.runtime.options import flag
from manystream.runtime.outputs import write_lines

# The columns of a feature matrix. There is one from FIRST_LM on for each group of models.
ACOUSTIC, GRAPH, OLD_LM, WORDS, OOV, UNIGRAM, FIRST_LM = range(7)
_SIGNS = {
    "acoustic_scale": 1,
    "graph_scale": 1,
    "old_lm_scale": -1,
    "word_penalty": -1,
    "oov_penalty": -1,
    "unigram_scale": -1,
}


@dataclass(frozen=True, kw_only=True)
class Weights:
    """Whatever is None takes a default that suits the input, and is free to be tuned.

    Models of one unit and direction form a group, mixed word by word. `lm_scale` has a value for each group,
    and `mixture` one for each model.
    """

    acoustic_scale: float | None = None
    graph_scale: float | None = None
    old_lm_scale: float | None = None
    word_penalty: float | None = None
    oov_penalty: float | None = None
    unigram_scale: float | None = None
    lm_scale: tuple[float, ...] | float | None = None
    mixture: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            values = tuple(value) if name not in _SIGNS and isinstance(value, list | tuple) else (value,)
            if not all(isinstance(item, numbers.Real) and math.isfinite(item) for item in values):
                raise OptionError(f"{flag(name)} cannot be {value!r:.60}; give a finite number")
            object.__setattr__(self, name, float(value) if name in _SIGNS else tuple(map(float, values)))

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def over(self, defaults: "Weights") -> "Weights":
        """These weights, with the gaps filled from `defaults`."""
        return replace(defaults, **self.given())

    def save(self, path: FilePath) -> None:
        write_lines(path, [json.dumps(self.given(), indent=1)])

    @classmethod
    def load(cls, path: FilePath) -> "Weights":
        try:
            return cls(**json.loads("".join(islice(read_text(path), 1))))  # the first block holds any weights
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise InputError(
                f"{display_name(path)}: not a file of weights ({error}); give one from --save-weights"
            ) from None


def as_vector(weights: Weights, groups: int) -> np.ndarray:
    """The factor on each column of a feature matrix, or NaN where it is not given. One scale serves all groups."""
    given = weights.given()
    scales = given.get("lm_scale", (math.nan,))
    if len(scales) not in (1, groups):
        raise OptionError(f"{len(scales)} scales were given for {groups} group(s) of models; give one --lm-scale each")
    return np.append([sign * given.get(name, math.nan) for name, sign in _SIGNS.items()], np.resize(scales, groups))


def from_vector(vector: np.ndarray) -> Weights:
    rounded = [float(f"{value:.4g}") for value in vector]
    named: dict[str, Any] = {
        name: sign * value + 0 for (name, sign), value in zip(_SIGNS.items(), rounded, strict=False)
    }
    return Weights(**named, lm_scale=tuple(rounded[FIRST_LM:]) or None)


def defaults(own: Weights, keeps_corrections: bool, has_graph: bool, has_old_lm: bool, groups: int) -> Weights:
    """Fill the gaps in `own`, which is what the input says of itself.

    With graph scores, the new models take the place of an old one that is given, and otherwise half of the graph's
    weight. Corrections are a unigram scale and the penalties that were chosen with it.
    """
    blended = has_graph and groups > 0 and not has_old_lm
    (scale,) = own.given().get("lm_scale", (0.5 if blended else 1.0,))
    has_corrections = own.unigram_scale is not None  # a lattice's header may give a word penalty, which stays
    corrections = Weights(unigram_scale=0, word_penalty=0, oov_penalty=0)
    if has_corrections and not keeps_corrections:
        own = corrections.over(own)
    others = Weights(graph_scale=0.5 if blended else 1, old_lm_scale=scale * has_old_lm)
    return replace(own, lm_scale=scale / max(1, groups)).over(corrections).over(others)
