"""A lattice as arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from manystream.kernels.graph.cpu import best_scores, levels
from manystream.runtime.errors import InputError

# What an arc may carry in place of a word. Both are negative, so a table by word can have them as its last entries.
NO_WORD = -1
SENTENCE_END = -2
MAX_ARCS = 10_000_000  # in a lattice that is read; the node lines of SLF count too
_LARGEST_SCORE = 1e30  # so that sums stay finite, also as 32-bit numbers
# Labels that stand for no word at all. Fillers such as <sil> stay on their arcs, and models pass over them.
_EMPTY_LABELS = {"", "<eps>", "!null", "!sent_start", "!sent_end", "!enter", "!exit", "<s>", "</s>"}

# An arc as a file gives it: source, target, word, acoustic score and graph score. With no target, it ends the sentence.
# It is a plain tuple because readers make one for each line.
ArcRow = tuple[int, int | None, str, float, float]


@dataclass(frozen=True)
class Arcs:
    """The arcs of a lattice, sorted by target.

    Nodes are in topological order. Every path starts at node 0, and reaches the last node by a SENTENCE_END arc.
    """

    sources: np.ndarray
    targets: np.ndarray
    words: np.ndarray  # an index into `labels`, NO_WORD or SENTENCE_END
    features: np.ndarray  # [arc, column], with the columns of `rescoring.weights`
    origins: np.ndarray  # the index of the file's arc that each one comes from, or −1
    times: np.ndarray  # of each node, in seconds; NaN if unknown
    labels: Sequence[str]

    @property
    def nodes(self) -> int:
        """The number of nodes."""
        return len(self.times)

    def __len__(self) -> int:
        return len(self.words)

    def take(self, indices: np.ndarray) -> "Arcs":
        """Return the arcs at these indices, between the same nodes."""
        return self.reconnect(indices, self.sources[indices], self.targets[indices], self.times)

    def reconnect(self, indices: np.ndarray, sources: np.ndarray, targets: np.ndarray, times: np.ndarray) -> "Arcs":
        """Return the arcs at these indices, between new nodes that have these `times`."""
        return Arcs(
            sources, targets, self.words[indices], self.features[indices], self.origins[indices], times, self.labels
        )

    def forward(self, scores: np.ndarray, start: int = 0) -> np.ndarray:
        """Return the highest sum of the arcs' `scores` on a path from `start` to each node."""
        return best_scores(self.sources, self.targets, scores, self.nodes, start)

    def backward(self, scores: np.ndarray, end: int = -1) -> np.ndarray:
        """Return the highest sum of the arcs' `scores` on a path from each node to `end`."""
        return best_scores(self.targets[::-1], self.sources[::-1], scores[::-1], self.nodes, end)

    def trimmed(self, start: int = 0, end: int = -1) -> "Arcs":
        """Return only the nodes and arcs that lie on a path from `start` to `end`."""
        zeros = np.zeros(len(self))
        is_on_path = np.isfinite(self.forward(zeros, start) + self.backward(zeros, end))
        new_nodes = is_on_path.cumsum() - 1
        kept = np.flatnonzero(is_on_path[self.sources] & is_on_path[self.targets])
        sources = new_nodes[self.sources[kept]]
        targets = new_nodes[self.targets[kept]]
        return self.reconnect(kept, sources, targets, self.times[is_on_path])

    def flipped(self) -> "Arcs":
        """Return the same paths from right to left. The old SENTENCE_END arcs become empty, and a new one is added."""
        last = self.nodes - 1
        order = np.argsort(-self.sources, kind="stable")
        return replace(
            self,
            sources=np.append(last - self.targets[order], last),
            targets=np.append(last - self.sources[order], last + 1),
            words=np.append(np.maximum(self.words[order], NO_WORD), SENTENCE_END),
            features=np.pad(self.features[order], [(0, 1), (0, 0)]),
            origins=np.append(self.origins[order], -1),
            times=np.append(self.times[::-1], self.times[0]),
        )


def require_size(arc_count: int, location: str) -> None:
    """Refuse a lattice that has grown too large while it is read."""
    if arc_count > MAX_ARCS:
        raise InputError(f"{location}: the lattice is larger than the limit of {MAX_ARCS:,} arcs; prune it first")


def _index_words(words: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Return each word's index among the distinct labels, or NO_WORD, and those labels."""
    labels = [word for word in dict.fromkeys(words) if word.lower() not in _EMPTY_LABELS]
    index_of = {label: index for index, label in enumerate(labels)}
    return np.array([index_of.get(word, NO_WORD) for word in words]), labels


def from_rows(rows: Sequence[ArcRow], start: int, times: Mapping[int, float], location: str) -> Arcs:
    """Return a file's arcs, sorted and without dead ends. Its nodes may have any numbers, and `times` may lack some."""
    file_sources, file_targets, file_words, *scores = zip(*rows, strict=True)
    features = np.transpose(scores).astype(float)
    if not (np.abs(features) < _LARGEST_SCORE).all():
        raise InputError(f"{location}: the lattice has a score beyond ±{_LARGEST_SCORE:g}; repair it, or leave it out")

    # Number the nodes without gaps. None, the target of every final arc, becomes the end node.
    file_nodes = dict.fromkeys([start, None, *file_sources, *file_targets])
    index_of = {node: index for index, node in enumerate(file_nodes)}
    start_node = index_of[start]
    end_node = index_of[None]
    sources = np.fromiter(map(index_of.__getitem__, file_sources), np.int64, len(rows))
    targets = np.fromiter(map(index_of.__getitem__, file_targets), np.int64, len(rows))
    end_time = max(times.values(), default=np.nan)
    node_times = np.array([end_time if node is None else times.get(node, np.nan) for node in file_nodes])
    words, labels = _index_words(file_words)
    words[targets == end_node] = SENTENCE_END

    # Number them again, in topological order.
    depths = levels(sources, targets, len(file_nodes))
    if (depths < 0).any():
        raise InputError(f"{location}: the lattice has a cycle; give lattices whose arcs only lead forward in time")
    order = np.argsort(depths, kind="stable")
    new_nodes = np.argsort(order)
    origins = np.arange(len(rows))
    arcs = Arcs(new_nodes[sources], new_nodes[targets], words, features, origins, node_times[order], labels)
    arcs = arcs.take(np.argsort(arcs.targets, kind="stable"))
    arcs = arcs.trimmed(new_nodes[start_node], new_nodes[end_node])
    if len(arcs) == 0:
        raise InputError(
            f"{location}: no path leads from the lattice's start to its end; decode it again, or leave it out"
        )
    return arcs
