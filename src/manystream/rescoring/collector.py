"""Gather hypotheses by utterance while a file of n-best lists is read.

Throughout the readers, a `location` is the text with which an error message starts, such as "dev.jsonl, line 7".
"""

import math
import numbers
from typing import NamedTuple

import numpy as np

from manystream.rescoring.fields import as_natural_logs
from manystream.runtime.errors import InputError


class Hypothesis(NamedTuple):
    """One entry of an n-best list. Scores are natural logs. Beside a `graph` score, `score` is the acoustic part."""

    text: str
    score: float | None = None
    graph: float | None = None


def parse_score(value: object, location: str) -> float:
    """Return a number, or the text of one, as a finite float."""
    try:
        score = float(value) if isinstance(value, float | str | numbers.Real) else math.nan
    except (ValueError, OverflowError):
        score = math.nan
    if not math.isfinite(score):
        raise InputError(
            f"{location}: the score {value!r:.40} is not a finite number; repair or remove that hypothesis"
        )
    return score


def _require_one_word(key: str, location: str) -> None:
    if key.split() != [key]:
        raise InputError(f"{location}: the id {key!r:.60} is empty or holds a space; give ids of one word")


class Collector:
    """Gathers each utterance's hypotheses under its id, and refuses an id that comes twice."""

    def __init__(self) -> None:
        self.lists: dict[str, list[Hypothesis]] = {}
        self.score_name = "score"  # the name of the field or column that the scores came from
        self._locations: dict[str, str] = {}

    def add(self, key: str, hypotheses: list[Hypothesis], location: str, may_continue: bool = False) -> None:
        """Add an utterance. With `may_continue`, the hypotheses may instead extend the list that was added last."""
        _require_one_word(key, location)
        if key in self.lists and not (may_continue and key == next(reversed(self.lists))):
            raise InputError(
                f"{location}: the id {key:.60} is also at {self._locations[key]}; "
                "give each utterance its own id, with its hypotheses together"
            )
        self._locations.setdefault(key, location)
        self.lists.setdefault(key, []).extend(hypotheses)

    def texts(self) -> list[str]:
        """Return the text of every hypothesis, list after list."""
        return [hypothesis.text for hypotheses in self.lists.values() for hypothesis in hypotheses]

    def scores(self) -> np.ndarray | None:
        """Return the score of every hypothesis as a natural log, or None if they have no scores."""
        # Some services give a confidence for their first choice alone. The ranks then say more.
        if self.score_name == "confidence" and self._only_first_choices_have_scores():
            scores = self._column("score", may_have_gaps=True)
        else:
            scores = self._column("score")
        return None if scores is None else as_natural_logs(scores, self.score_name)

    def graph_scores(self) -> np.ndarray | None:
        """Return the graph score of every hypothesis, or None if they have no graph scores."""
        return self._column("graph")

    def _only_first_choices_have_scores(self) -> bool:
        return all(hypothesis.score is None for hypotheses in self.lists.values() for hypothesis in hypotheses[1:])

    def _column(self, field: str, may_have_gaps: bool = False) -> np.ndarray | None:
        """Return one field of every hypothesis, or None if any lacks it."""
        index = Hypothesis._fields.index(field)
        column = [hypothesis[index] for hypotheses in self.lists.values() for hypothesis in hypotheses]
        gaps = column.count(None)
        if gaps == 0:
            return np.array(column, float)
        if gaps < len(column) and not may_have_gaps:
            for key, hypotheses in self.lists.items():
                if any(hypothesis[index] is None for hypothesis in hypotheses):
                    raise InputError(
                        f"{self._locations[key]}: a hypothesis of {key} has no score; give all a score, or none"
                    )
        return None
