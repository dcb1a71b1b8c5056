"""A lattice as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from manystream.kernels.graph.cpu import best_scores, levels
from manystream.runtime.errors import InputError

NO_WORD, SENTENCE_END = -1, -2
MOST_ARCS = 10_000_000  # in a lattice that is read; the node lines of SLF count too
_LARGEST_SCORE = 1e30  # so that sums stay finite, also as 32-bit numbers
# Labels that stand for no word at all. Fillers such as <sil> stay on their arcs, and models pass over them.
_EMPTY = {"", "<eps>", "!null", "!sent_start", "!sent_end", "!enter", "!exit", "<s>", "</s>"}


@dataclass(frozen=True)
class Arcs:
    """Nodes are numbered along the paths: all start at node 0 and end, by a SENTENCE_END arc, at the last.

    Arcs are in order of their targets.
    """

    sources: np.ndarray
    targets: np.ndarray
    words: np.ndarray  # places in `labels`, NO_WORD or SENTENCE_END
    features: np.ndarray  # [arc, column], with the columns of `weights`
    origins: np.ndarray  # each arc's place in the file, or −1
    times: np.ndarray  # of each node, in seconds; NaN if unknown
    labels: Sequence[str]

    @property
    def nodes(self) -> int:
        return len(self.times)

    def __len__(self) -> int:
        return len(self.words)

    def take(self, arcs: np.ndarray, **changes: Any) -> "Arcs":
        names = "sources", "targets", "words", "features", "origins"
        return replace(self, **{name: getattr(self, name)[arcs] for name in names} | changes)

    def forward(self, scores: np.ndarray, start: int = 0) -> np.ndarray:
        return best_scores(self.sources, self.targets, scores, self.nodes, start)

    def backward(self, scores: np.ndarray, end: int = -1) -> np.ndarray:
        return best_scores(self.targets[::-1], self.sources[::-1], scores[::-1], self.nodes, end)

    def trimmed(self, start: int = 0, end: int = -1) -> "Arcs":
        """Without what lies on no path from `start` to `end`."""
        zeros = np.zeros(len(self))
        useful = np.isfinite(self.forward(zeros, start) + self.backward(zeros, end))
        numbers, kept = useful.cumsum() - 1, np.flatnonzero(useful[self.sources] & useful[self.targets])
        ends = {"sources": numbers[self.sources[kept]], "targets": numbers[self.targets[kept]]}
        return self.take(kept, times=self.times[useful], **ends)

    def flipped(self) -> "Arcs":
        """The same paths from right to left."""
        last = self.nodes - 1
        order = np.argsort(-self.sources, kind="stable")
        return Arcs(
            np.append(last - self.targets[order], last),
            np.append(last - self.sources[order], last + 1),
            np.append(np.maximum(self.words[order], NO_WORD), SENTENCE_END),
            np.pad(self.features[order], [(0, 1), (0, 0)]),
            np.append(self.origins[order], -1),
            np.append(self.times[::-1], self.times[0]),
            self.labels,
        )


Row = tuple[int, int | None, str, float, float]  # source, target, word, acoustic and graph score


def require_size(arcs: int, place: str) -> None:
    if arcs > MOST_ARCS:
        raise InputError(f"{place}: the lattice is larger than the limit of {MOST_ARCS:,} arcs; prune it first")


def from_rows(rows: Sequence[Row], start: int, times: dict[int, float], place: str) -> Arcs:
    """A row with no target ends the sentence. Nodes may have any numbers, and dead ends are cut off."""
    sources, targets, names, *scores = zip(*rows, strict=True)
    features = np.transpose(scores).astype(float)
    if not (np.abs(features) < _LARGEST_SCORE).all():
        raise InputError(f"{place}: the lattice has a score beyond ±{_LARGEST_SCORE:g}; repair it, or leave it out")
    nodes = {node: number for number, node in enumerate(dict.fromkeys([start, None, *sources, *targets]))}
    labels = {name: number for number, name in enumerate(n for n in dict.fromkeys(names) if n.lower() not in _EMPTY)}
    tails, heads = (np.fromiter(map(nodes.__getitem__, ends), np.int64, len(rows)) for ends in (sources, targets))
    words = np.array([labels.get(name, NO_WORD) for name in names])
    depths = levels(tails, heads, len(nodes))
    if (depths < 0).any():
        raise InputError(f"{place}: the lattice has a cycle; give lattices whose arcs only lead forward in time")
    order = np.argsort(depths, kind="stable")
    numbers, known = np.argsort(order), np.array([times.get(node, np.nan) for node in nodes])  # type: ignore[arg-type]
    known[1] = max(times.values(), default=np.nan)
    words[heads == 1] = SENTENCE_END
    arcs = Arcs(numbers[tails], numbers[heads], words, features, np.arange(len(rows)), known[order], list(labels))
    arcs = arcs.take(np.argsort(arcs.targets, kind="stable")).trimmed(numbers[0], numbers[1])
    if len(arcs) == 0:
        raise InputError(
            f"{place}: no path leads from the lattice's start to its end; decode it again, or leave it out"
        )
    return arcs
