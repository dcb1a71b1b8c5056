"""Turn the many scores and scales of an SLF file into an acoustic score, a graph score and weights."""

import math

from manystream.rescoring.lattices.kaldi import ACOUSTIC_SCALE
from manystream.rescoring.weights import Weights

# Further scores that count as acoustic ones, each with the field that holds its scale, and that scale's default.
_OTHER_SCORES = {"r": ("prscale", 1), "ds": ("duscale", 0)} | {f"x{n}": (f"x{n}scale", 0) for n in range(1, 10)}
_RARE_SCORES = {"n", *_OTHER_SCORES}
NODE_SCORES = {"a", *_OTHER_SCORES}  # those that may stand on a node


class Scales:
    """What a header says of scores. A link's total is acscale·a + lmscale·l + ngscale·n + prscale·r + wdpenalty."""

    def __init__(self, header: dict[str, str]) -> None:
        self._header = header
        base = self._number("base", math.e)
        if base < 0 or base == 1:
            raise ValueError(f"no logarithm has the base {base:g}")
        self._log_base = math.log(base) if base else None  # a base of 0 says that scores are plain probabilities
        self._acoustic, self._ngram = self._number("acscale", 1), self._number("ngscale", 1)
        self._language = self._number("lmscale", 1 / ACOUSTIC_SCALE if "acscale" not in header else 1)
        # All is divided by this, which gives a language model's score the weight 1.
        self._unit = self._language or self._number("ngscale", 0) or 1 / ACOUSTIC_SCALE

    def _number(self, name: str, default: float) -> float:
        if not math.isfinite(value := float(self._header.get(name, default))):
            raise ValueError(f"{name} is not a finite number")
        return value

    def _log(self, text: str) -> float:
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
        acoustic = self._log(fields["a"]) if "a" in fields else 0.0
        graph = self._log(fields["l"]) if "l" in fields and self._language else 0.0
        if not _RARE_SCORES.isdisjoint(fields):
            if "n" in fields and self._ngram:
                graph += self._log(fields["n"]) * self._ngram / self._unit
            for name, (scale_name, default) in _OTHER_SCORES.items():
                if name in fields and (scale := self._number(scale_name, default)):
                    acoustic += self._log(fields[name]) * scale / (self._acoustic or 1)
        return acoustic, graph

    def weights(self, has_graph: bool) -> Weights:
        """Return the header's weights. Alone, `acscale` says how acoustic scores weigh against the file's others."""
        unit = self._unit if has_graph or "lmscale" in self._header else 1 / ACOUSTIC_SCALE
        penalty = self._number("wdpenalty", 0)
        if self._log_base is not None or penalty > 0:  # beside plain probabilities, any other is a log already
            penalty = self._log(str(penalty))
        acoustic_scale, word_penalty = self._acoustic / unit, -penalty / unit
        if not abs(acoustic_scale) + abs(word_penalty) < 1e9:
            raise ValueError("its scales are too far apart")
        return Weights(acoustic_scale=acoustic_scale, word_penalty=word_penalty)
