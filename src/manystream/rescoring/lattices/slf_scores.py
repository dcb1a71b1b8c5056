"""Turn the many scores and scales of an SLF file into an acoustic score, a graph score and weights."""

import math

from manystream.rescoring.lattices.kaldi import ACOUSTIC_SCALE
from manystream.rescoring.weights import Weights

# Further scores that count as acoustic ones, each with the field that holds its scale, and that scale's default.
_OTHER_SCORES = {"r": ("prscale", 1), "ds": ("duscale", 0)} | {f"x{n}": (f"x{n}scale", 0) for n in range(1, 10)}
_RARE_SCORES = {"n", *_OTHER_SCORES}
NODE_SCORES = {"a", *_OTHER_SCORES}  # those that may stand on a node
_DEFAULT_LM_SCALE = 1 / ACOUSTIC_SCALE
_LARGEST_WEIGHT = 1e9


class Scales:
    """The scales in a header. A link's total is acscale·a + lmscale·l + ngscale·n + prscale·r + wdpenalty."""

    def __init__(self, header: dict[str, str]) -> None:
        self._header = header
        base = self._number("base", math.e)
        if base < 0 or base == 1:
            raise ValueError(f"no logarithm has the base {base:g}")
        self._log_base = math.log(base) if base else None  # a base of 0 says that scores are plain probabilities
        self._acoustic_scale = self._number("acscale", 1)
        self._ngram_scale = self._number("ngscale", 1)
        self._lm_scale = self._number("lmscale", 1 if "acscale" in header else _DEFAULT_LM_SCALE)
        # The total is divided by this, which gives a language model's score the weight 1.
        self._divisor = self._lm_scale or self._number("ngscale", 0) or _DEFAULT_LM_SCALE

    def _number(self, name: str, default: float) -> float:
        value = float(self._header.get(name, default))
        if not math.isfinite(value):
            raise ValueError(f"{name} is not a finite number")
        return value

    def _natural_log(self, text: str) -> float:
        """Return a score as a natural log, which is −inf for a link that cannot be taken."""
        value = float(text)
        if not value < math.inf:
            raise ValueError(f"the score {text:.40} is not a finite number")
        if self._log_base is not None:
            return value * self._log_base
        if value < 0:
            raise ValueError(f"the score {text:.40} is no probability, and the header says base=0")
        return math.log(value) if value else -math.inf

    def scores(self, fields: dict[str, str]) -> tuple[float, float]:
        """Return the acoustic and the graph score of a link."""
        acoustic = self._natural_log(fields["a"]) if "a" in fields else 0.0
        graph = self._natural_log(fields["l"]) if "l" in fields and self._lm_scale else 0.0
        if _RARE_SCORES.isdisjoint(fields):
            return acoustic, graph
        if "n" in fields and self._ngram_scale:
            graph += self._natural_log(fields["n"]) * self._ngram_scale / self._divisor
        for name, (scale_name, default_scale) in _OTHER_SCORES.items():
            scale = self._number(scale_name, default_scale) if name in fields else 0
            if scale:
                acoustic += self._natural_log(fields[name]) * scale / (self._acoustic_scale or 1)
        return acoustic, graph

    def weights(self, has_graph: bool) -> Weights:
        """Return the acoustic scale and the word penalty, relative to a language model's score."""
        # Without lmscale, acscale only says how acoustic scores weigh against the file's graph scores, if it has any.
        divisor = self._divisor if has_graph or "lmscale" in self._header else _DEFAULT_LM_SCALE
        penalty = self._number("wdpenalty", 0)
        # Where scores are plain probabilities, a penalty of 0 or less can only be a log already.
        if self._log_base is not None or penalty > 0:
            penalty = self._natural_log(str(penalty))
        acoustic_scale = self._acoustic_scale / divisor
        word_penalty = -penalty / divisor
        if not abs(acoustic_scale) + abs(word_penalty) < _LARGEST_WEIGHT:
            raise ValueError("its scales are too far apart")
        return Weights(acoustic_scale=acoustic_scale, word_penalty=word_penalty)
