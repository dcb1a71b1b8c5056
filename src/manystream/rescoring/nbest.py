"""Lists of hypotheses, and their JSON form."""

import json
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from manystream.rescoring.fields import as_natural_logs
from manystream.rescoring.weights import Weights
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath
from manystream.runtime.outputs import write_lines

# A single score has a language model in it already, which knows at least how common each word is. These did best over
# ESPnet's and Whisper's development lists, in English and Mandarin, with their scores and with their ranks alone.
_FOR_ONE_SCORE = Weights(acoustic_scale=1, lm_scale=0.4, unigram_scale=0.25, word_penalty=0.5, oov_penalty=2)


class Hypothesis(NamedTuple):
    text: str
    score: float | None = None  # natural log; the acoustic part if there is a graph score
    graph: float | None = None


def as_score(value: Any, place: str) -> float:
    try:
        score = float(value) if isinstance(value, float | str | numbers.Real) else math.nan
    except (ValueError, OverflowError):
        score = math.nan
    if not math.isfinite(score):
        raise InputError(f"{place}: the score {value!r:.40} is not a finite number; repair or remove that hypothesis")
    return score


def require_one_word(key: str, place: str) -> None:
    if key.split() != [key]:
        raise InputError(f"{place}: the id {key!r:.60} is empty or holds a space; give ids of one word")


class Collector:
    """Gathers lists by id, and refuses an id that comes twice."""

    def __init__(self) -> None:
        self.lists: dict[str, list[Hypothesis]] = {}
        self.score_name = "score"  # of the field or column that the scores came from
        self._places: dict[str, str] = {}

    def add(self, key: str, hypotheses: list[Hypothesis], place: str, may_continue: bool = False) -> None:
        require_one_word(key, place)
        if key in self.lists and not (may_continue and key == next(reversed(self.lists))):
            raise InputError(
                f"{place}: the id {key:.60} is also at {self._places[key]}; "
                "give each utterance its own id, with its hypotheses together"
            )
        self._places.setdefault(key, place)
        self.lists.setdefault(key, []).extend(hypotheses)

    def _column(self, part: int, is_optional: bool = False) -> np.ndarray | None:
        """Return one score of every hypothesis, or None if they do not have it."""
        column = [item[part] for items in self.lists.values() for item in items]
        if 0 < column.count(None) < len(column) and not is_optional:
            key = next(key for key, items in self.lists.items() if any(item[part] is None for item in items))
            raise InputError(f"{self._places[key]}: a hypothesis of {key} has no score; give all a score, or none")
        return None if None in column else np.array(column, float)

    def finish(self, name: str) -> "NBest":
        if not self.lists:
            raise InputError(f"{name}: holds no hypotheses; give the recogniser's n-best lists")
        # Some services give a confidence for their first choice alone. The ranks then say more.
        later = (item for items in self.lists.values() for item in items[1:])
        scores = self._column(1, self.score_name == "confidence" and all(item.score is None for item in later))
        if scores is not None:
            scores = as_natural_logs(scores, self.score_name)
        texts = [item.text for items in self.lists.values() for item in items]
        return NBest(list(self.lists), map(len, self.lists.values()), texts, scores, self._column(2))


class NBest(Mapping[str, Sequence[str]]):
    """Each utterance's hypotheses, first choice first. Made by `read_nbest` or `NBest.from_data`."""

    def __init__(
        self,
        ids: Sequence[str],
        sizes: Iterable[int],
        texts: Sequence[str],
        scores: np.ndarray | None = None,
        graph: np.ndarray | None = None,
    ) -> None:
        self._index, self._bounds = {key: index for index, key in enumerate(ids)}, np.cumsum([0, *sizes])
        self._texts, self._scores, self._graph = texts, scores, graph

    @classmethod
    def from_data(cls, data: Any) -> "NBest":
        """From {id: [text, or (text, score), ...]}, or whatever else a JSON file of lists may hold."""
        from manystream.rescoring.json_lists import lists_from_data

        return data if isinstance(data, NBest) else lists_from_data(data)

    def _span(self, key: str) -> slice:
        return slice(*self._bounds[self._index[key] : self._index[key] + 2])

    def __getitem__(self, key: str) -> Sequence[str]:
        return self._texts[self._span(key)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)

    def scores(self, key: str) -> list[float] | None:
        """The scores of an utterance's hypotheses, if there are any. After rescoring they are the totals."""
        return None if self._scores is None else self._scores[self._span(key)].tolist()

    def best(self) -> dict[str, str]:
        """Each utterance's first hypothesis. An empty list gives an empty text."""
        return {key: next(iter(self[key]), "") for key in self}

    def save(self, path: FilePath) -> None:
        """As JSON Lines, which `read_nbest` reads."""

        def line(key: str) -> str:
            span, columns = self._span(key), {"text": self._texts, "score": self._scores, "graph": self._graph}
            present = {name: column[span] for name, column in columns.items() if column is not None}
            rows = [dict(zip(present, values, strict=True)) for values in zip(*present.values(), strict=True)]
            return json.dumps({"id": key, "hypotheses": rows}, ensure_ascii=False)

        write_lines(path, map(line, self))


def all_texts(lists: NBest) -> Sequence[str]:
    return lists._texts


def with_texts(lists: NBest, texts: Sequence[str]) -> NBest:
    """Return the same lists and scores, with each hypothesis spelled anew."""
    return NBest(list(lists), np.diff(lists._bounds), texts, lists._scores, lists._graph)


class Flat(NamedTuple):
    """Lists laid end to end. Utterance i has the rows bounds[i] to bounds[i + 1]."""

    ids: list[str]
    bounds: np.ndarray
    texts: Sequence[str]
    acoustic: np.ndarray
    graph: np.ndarray | None
    weights: Weights  # that suit scores of this kind


def flatten(lists: NBest) -> Flat:
    bounds, scores = lists._bounds, lists._scores
    if scores is None:  # the rank is all that the recogniser said
        scores = -np.log1p(np.arange(bounds[-1]) - np.repeat(bounds[:-1], np.diff(bounds)))
    weights = _FOR_ONE_SCORE if lists._graph is None else Weights(acoustic_scale=0.1)
    return Flat(list(lists), bounds, lists._texts, scores, lists._graph, weights)
