"""The public class for a lattice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from manystream.rescoring.lattices.arcs import Arcs
from manystream.rescoring.lattices.paths import best_paths
from manystream.rescoring.weights import ACOUSTIC, GRAPH, WORDS, Weights
from manystream.runtime.errors import require_range


@dataclass(frozen=True, repr=False, eq=False)
class Lattice:
    """The word lattice of one utterance. `read_lattices` and `Rescorer.rescore_lattices` make them."""

    id: str
    _arcs: Arcs
    _header: Weights  # the scales that its file gives
    _vector: np.ndarray  # the weight of each column of the arcs' features, under which paths are ranked
    # For Kaldi: the transition ids of each arc in the file, as text or packed, and each word's number.
    _alignments: Sequence[str | bytes] = ()
    _word_numbers: Mapping[str, str] = field(default_factory=dict)
    tightened: bool = False  # whether `max_arcs` narrowed the beam

    def __repr__(self) -> str:
        return f"<Lattice {self.id}: {self._arcs.nodes:,} nodes, {len(self._arcs):,} arcs>"

    def nbest(self, count: int) -> list[tuple[str, float]]:
        """Return the best distinct transcripts with their scores, without silences and fillers."""
        require_range("--nbest", count, 1, 100_000)
        paths = best_paths(self._arcs, self._vector, count)
        return [(text, float(features @ self._vector)) for text, features in paths.items()]

    def best(self) -> str:
        """Return the transcript of the best path."""
        text, _ = self.nbest(1)[0]
        return text


def new_lattice(key: str, arcs: Arcs, header: Weights) -> Lattice:
    """Return a lattice as a file gives it. `arcs` have acoustic and graph scores, and get the column of word counts."""
    columns = WORDS + 1
    features = np.pad(arcs.features, [(0, 0), (0, columns - arcs.features.shape[1])])
    features[:, WORDS] = arcs.words >= 0
    vector = np.zeros(columns)
    vector[ACOUSTIC] = header.acoustic_scale
    vector[GRAPH] = 1
    if header.word_penalty:
        vector[WORDS] = -header.word_penalty
    return Lattice(key, replace(arcs, features=features), header, vector)


def stored_scores(lattice: Lattice) -> tuple[list[float], list[float]]:
    """Return the two scores that files keep of each arc.

    The acoustic score is unscaled. The graph score is the weighted sum of all else but the word penalty.
    """
    features = lattice._arcs.features
    graph_weights = lattice._vector.copy()
    graph_weights[[ACOUSTIC, WORDS]] = 0
    return features[:, ACOUSTIC].tolist(), (features @ graph_weights).tolist()
