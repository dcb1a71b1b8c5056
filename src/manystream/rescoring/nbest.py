"""N-best lists: the public class, and the flat arrays that rescoring works on."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from manystream.rescoring.collector import Collector
from manystream.rescoring.json_lists import add_records
from manystream.rescoring.json_records import find_records
from manystream.rescoring.weights import Weights
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath
from manystream.runtime.outputs import write_lines

# A single score has a language model in it already, which knows at least how common each word is. These did best over
# ESPnet's and Whisper's development lists, in English and Mandarin, with their scores and with their ranks alone.
_WEIGHTS_FOR_ONE_SCORE = Weights(acoustic_scale=1, lm_scale=0.4, unigram_scale=0.25, word_penalty=0.5, oov_penalty=2)
_WEIGHTS_WITH_GRAPH = Weights(acoustic_scale=0.1)
_DATA_NAME = "the lists"  # what error messages call lists that come from Python objects


class NBest(Mapping[str, Sequence[str]]):
    """Maps each utterance's id to its hypotheses, first choice first. `read_nbest` and `NBest.from_data` make one."""

    def __init__(
        self,
        ids: Sequence[str],
        sizes: Iterable[int],
        texts: Sequence[str],
        scores: np.ndarray | None = None,
        graph: np.ndarray | None = None,
    ) -> None:
        self._index = {key: index for index, key in enumerate(ids)}
        self._bounds = np.cumsum([0, *sizes])
        self._texts = texts
        self._scores = scores
        self._graph = graph

    @classmethod
    def from_data(cls, data: object) -> "NBest":
        """Make lists from `{id: [text or (text, score), ...]}`, or from anything else that a JSON file may hold."""
        if isinstance(data, NBest):
            return data
        collector = Collector()
        add_records(collector, find_records([(data, _DATA_NAME)], file_id=None))
        return build_nbest(collector, _DATA_NAME)

    def _rows(self, key: str) -> slice:
        index = self._index[key]
        return slice(self._bounds[index], self._bounds[index + 1])

    def __getitem__(self, key: str) -> Sequence[str]:
        return self._texts[self._rows(key)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)

    def scores(self, key: str) -> list[float] | None:
        """Return the scores of an utterance's hypotheses, if there are any. After rescoring they are the totals."""
        return None if self._scores is None else self._scores[self._rows(key)].tolist()

    def best(self) -> dict[str, str]:
        """Return each utterance's first hypothesis. An empty list gives an empty text."""
        return {key: next(iter(self[key]), "") for key in self}

    def save(self, path: FilePath) -> None:
        """Write the lists as JSON Lines, which `read_nbest` reads."""
        write_lines(path, map(self._json_line, self))

    def _json_line(self, key: str) -> str:
        rows = self._rows(key)
        columns = {"text": self._texts, "score": self._scores, "graph": self._graph}
        present = {name: column[rows] for name, column in columns.items() if column is not None}
        hypotheses = [dict(zip(present, values, strict=True)) for values in zip(*present.values(), strict=True)]
        return json.dumps({"id": key, "hypotheses": hypotheses}, ensure_ascii=False)


def build_nbest(collector: Collector, file_name: str) -> NBest:
    """Return the lists that a collector has gathered. There must be at least one."""
    if not collector.lists:
        raise InputError(f"{file_name}: holds no hypotheses; give the recogniser's n-best lists")
    sizes = map(len, collector.lists.values())
    return NBest(list(collector.lists), sizes, collector.texts(), collector.scores(), collector.graph_scores())


def all_texts(lists: NBest) -> Sequence[str]:
    """Return the text of every hypothesis, list after list."""
    return lists._texts


def with_texts(lists: NBest, texts: Sequence[str]) -> NBest:
    """Return the same lists and scores, with another text for each hypothesis."""
    return NBest(list(lists), np.diff(lists._bounds), texts, lists._scores, lists._graph)


class FlatLists(NamedTuple):
    """N-best lists laid end to end, with a row for each hypothesis. List i has the rows bounds[i] to bounds[i + 1]."""

    ids: list[str]
    bounds: np.ndarray
    texts: Sequence[str]
    acoustic: np.ndarray
    graph: np.ndarray | None
    weights: Weights  # the defaults that suit scores of this kind


def flatten(lists: NBest) -> FlatLists:
    """Return the lists as arrays. Where the recogniser gave no scores, a hypothesis scores −ln rank."""
    bounds = lists._bounds
    scores = lists._scores
    if scores is None:
        ranks_from_zero = np.arange(bounds[-1]) - np.repeat(bounds[:-1], np.diff(bounds))
        scores = -np.log1p(ranks_from_zero)
    weights = _WEIGHTS_FOR_ONE_SCORE if lists._graph is None else _WEIGHTS_WITH_GRAPH
    return FlatLists(list(lists), bounds, lists._texts, scores, lists._graph, weights)
