"""Look up the names, gather the scores and run Viterbi, with the reference kernels."""

from array import array

import numpy as np

from manystream.kernels import padded
from manystream.kernels.chain import Chains
from manystream.kernels.chain.reference import viterbi
from manystream.kernels.sparse import Rows, Table
from manystream.kernels.sparse.reference import gather
from manystream.kernels.strings.lexicon import Lexicon


class PathFinder:
    """Finds the best path of one sequence at a time."""

    def __init__(self, names: Lexicon, table: Table, weights: np.ndarray, transitions: np.ndarray) -> None:
        self._ids = {name: index for index, name in enumerate(names.raw())}
        self._table = table
        self._weights = weights
        self._transitions = transitions

    def __call__(self, text: bytes, starts: array, values: array | None) -> list[int]:
        ids = np.array([self._ids.get(name, -1) for name in text.split(b"\0")[:-1]], np.int32)
        rows = Rows(np.array(starts), ids, None if values is None else np.array(values)).without_negatives()
        scores = np.empty((rows.height, padded(self._table.labels)))
        gather(rows, self._table, self._weights, scores)
        path = np.empty(rows.height, np.int32)
        if rows.height:
            viterbi(Chains.single(self._table.labels, np.zeros(rows.height), 1), scores, self._transitions, path)
        return path.tolist()
