"""The public face of a lattice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from manystream.rescoring.lattices.arcs import Arcs
from manystream.rescoring.lattices.paths import best_paths
from manystream.rescoring.weights import ACOUSTIC, WORDS, Weights
from manystream.runtime.errors import require_range


@dataclass(frozen=True, repr=False, eq=False)
class Lattice:
    """Made by `read_lattices` or `Rescorer.rescore_lattices`."""

    id: str
    _arcs: Arcs
    _header: Weights  # what its file says of scales
    _vector: np.ndarray  # the weights under which paths are ranked
    # For Kaldi: each original arc's transition ids, as text or packed, and each word's number.
    _alignments: Sequence[str | bytes] = ()
    _numbers: Mapping[str, str] = field(default_factory=dict)
    tightened: bool = False  # whether `max_arcs` narrowed the beam

    def __repr__(self) -> str:
        return f"<Lattice {self.id}: {self._arcs.nodes:,} nodes, {len(self._arcs):,} arcs>"

    def nbest(self, count: int) -> list[tuple[str, float]]:
        """The best distinct transcripts with their scores, without silences and fillers."""
        require_range("--nbest", count, 1, 100_000)
        paths = best_paths(self._arcs, self._vector, count)
        return [(text, float(features @ self._vector)) for text, features in paths.items()]

    def best(self) -> str:
        return self.nbest(1)[0][0]


def new_lattice(key: str, arcs: Arcs, header: Weights, **kaldi: object) -> Lattice:
    """`arcs` have acoustic and graph scores, and get the column that counts words."""
    features = np.pad(arcs.features, [(0, 0), (0, WORDS - 1)])
    features[:, WORDS] = arcs.words >= 0
    vector = np.array([header.acoustic_scale, 1, 0, -(header.word_penalty or 0)])
    return Lattice(key, arcs.take(np.arange(len(arcs)), features=features), header, vector, **kaldi)  # type: ignore[arg-type]


def two_scores(lattice: Lattice) -> tuple[list[float], list[float]]:
    """What files keep of each arc: its acoustic score unscaled, and all else but the word penalty, scaled."""
    features, vector = lattice._arcs.features, lattice._vector.copy()
    vector[[ACOUSTIC, WORDS]] = 0
    return features[:, ACOUSTIC].tolist(), (features @ vector).tolist()
