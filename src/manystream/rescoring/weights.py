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
# The weights of the columns before FIRST_LM, in that order, each with its sign in the total.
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
    """The weights in a hypothesis's total. One that is None takes a default that suits the input, and may be tuned.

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
            is_scalar = name in _SIGNS
            values = tuple(value) if not is_scalar and isinstance(value, list | tuple) else (value,)
            if not all(isinstance(item, numbers.Real) and math.isfinite(item) for item in values):
                raise OptionError(f"{flag(name)} cannot be {value!r:.60}; give a finite number")
            object.__setattr__(self, name, float(value) if is_scalar else tuple(map(float, values)))

    def given(self) -> dict[str, Any]:
        """Return the weights that are not None, by name."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def over(self, defaults: "Weights") -> "Weights":
        """Return these weights, with the gaps filled from `defaults`."""
        return replace(defaults, **self.given())

    def save(self, path: FilePath) -> None:
        """Write the weights that are not None, as JSON."""
        write_lines(path, [json.dumps(self.given(), indent=1)])

    @classmethod
    def load(cls, path: FilePath) -> "Weights":
        """Read a file that `save` wrote."""
        try:
            first_block = "".join(islice(read_text(path), 1))  # a file of weights is never longer
            return cls(**json.loads(first_block))
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise InputError(
                f"{display_name(path)}: not a file of weights ({error}); give one from --save-weights"
            ) from None


def as_vector(weights: Weights, groups: int) -> np.ndarray:
    """Return the factor on each column of a feature matrix, or NaN where the weight is None.

    A single `lm_scale` serves all groups of models.
    """
    given = weights.given()
    lm_scales = given.get("lm_scale", (math.nan,))
    if len(lm_scales) not in (1, groups):
        noun = "group" if groups == 1 else "groups"
        raise OptionError(f"{len(lm_scales)} scales were given for {groups} {noun} of models; give one --lm-scale each")
    factors = [sign * given.get(name, math.nan) for name, sign in _SIGNS.items()]
    return np.append(factors, np.resize(lm_scales, groups))


def from_vector(vector: np.ndarray) -> Weights:
    """Return the weights that `as_vector` would turn into this vector, rounded to four significant digits."""
    rounded = [float(f"{value:.4g}") for value in vector]
    scalars: dict[str, Any] = {}
    for (name, sign), factor in zip(_SIGNS.items(), rounded, strict=False):
        scalars[name] = sign * factor + 0  # adding 0 turns −0.0 into 0.0
    return Weights(**scalars, lm_scale=tuple(rounded[FIRST_LM:]) or None)


def default_weights(
    suggested: Weights, *, keeps_corrections: bool, has_graph: bool, has_old_lm: bool, groups: int
) -> Weights:
    """Fill the gaps in the weights that the input suggests, by its kind of scores or by its header.

    With graph scores, the new models replace an old one that is given, and otherwise take half of the graph's weight.
    Corrections are a unigram scale and the penalties that were chosen with it.
    """
    shares_with_graph = has_graph and groups > 0 and not has_old_lm
    graph_scale = 0.5 if shares_with_graph else 1.0
    (lm_scale,) = suggested.given().get("lm_scale", (graph_scale,))
    no_corrections = Weights(unigram_scale=0, word_penalty=0, oov_penalty=0)
    has_corrections = suggested.unigram_scale is not None  # a lattice's header may give a word penalty, which stays
    if has_corrections and not keeps_corrections:
        suggested = no_corrections.over(suggested)
    first_pass = Weights(graph_scale=graph_scale, old_lm_scale=lm_scale if has_old_lm else 0)
    return replace(suggested, lm_scale=lm_scale / max(1, groups)).over(no_corrections).over(first_pass)
