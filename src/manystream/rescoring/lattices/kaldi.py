"""Kaldi's archives of lattices: compact or not, as text or as OpenFst's binary vector FSTs. Costs are −ln."""

import math
import struct
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

import numpy as np

from manystream.rescoring.kaldi_tables import WordTable, are_numbers, numbers_error
from manystream.rescoring.lattices.arcs import SENTENCE_END, Row, from_rows, require_size
from manystream.rescoring.lattices.lattice import Lattice, new_lattice, two_scores
from manystream.rescoring.weights import Weights
from manystream.runtime.errors import InputError

FST_MAGIC = struct.pack("<i", 2125659606)
ACOUSTIC_SCALE = 0.1  # the default of Kaldi's decoders
_LONGEST_FIELD = 1 << 26


class Builder:
    """Makes the lattices of archives. The first labels of each archive show whether its words are numbers."""

    def __init__(self, table: WordTable | None) -> None:
        self._table, self._numbers = table, table.numbers if table else {}
        self._is_numbered: bool | None = None

    def start_archive(self) -> None:
        self._is_numbered = None

    def spellings(self, labels: set[str], place: str) -> dict[str, str]:
        """Return the word that each label stands for."""
        filled = sorted(labels - {"0", ""})
        if self._is_numbered is None and filled:
            self._is_numbered = self._table.is_needed_for(filled) if self._table else are_numbers(filled)
        empty = {"": "", "0": "0" if self._is_numbered is False and "0" in self._numbers else ""}
        if not self._is_numbered:
            return {label: label for label in filled} | empty
        if self._table is None:
            raise numbers_error(place)
        return {label: self._table.spell(label, place) for label in filled} | empty

    def build(self, key: str, rows: list[Row], start: int, alignments: list[str] | list[bytes], place: str) -> Lattice:
        """An archive may hold a lattice with no states, for an utterance that failed. It gives an empty text."""
        words = self.spellings({row[2] for row in rows}, place)
        rows = [(source, target, words[word], -acoustic, -graph) for source, target, word, acoustic, graph in rows]
        arcs = from_rows(rows or [(start, None, "", 0, 0)], start, {}, place)
        weights = Weights(acoustic_scale=ACOUSTIC_SCALE)
        return new_lattice(key, arcs, weights, _alignments=alignments or [""], _numbers=self._numbers)


def _text_row(fields: list[str]) -> tuple[Row, str]:
    """`from to word weight`, `from to transition word weight`, or `state weight`. The weight may be missing."""
    weight = fields.pop() if "," in fields[-1] and len(fields) not in (1, 3) else "0,0"
    graph, acoustic, *alignment = weight.split(",")
    if len(fields) not in (1, 3, 4) or len(alignment) > 1:
        raise ValueError("expected 'from to word graph,acoustic,alignment' or a final state")
    costs = float(acoustic), float(graph)
    if not all(cost > -math.inf for cost in costs):
        raise ValueError(f"the weight {weight:.40} is not a number")
    if len(fields) == 1:
        return (int(fields[0]), None, "", *costs), "".join(alignment)
    transitions = fields[2] if len(fields) == 4 and fields[2] != "0" else ""
    return (int(fields[0]), int(fields[1]), fields[-1], *costs), "".join(alignment) or transitions


def read_text(lines: Iterable[tuple[int, str]], name: str, builder: Builder) -> Iterator[tuple[str, Lattice]]:
    key, place, rows, alignments = None, name, list[Row](), list[str]()
    for number, line in chain(lines, [(0, "")]):
        if not (fields := line.split()):
            if key is not None:
                yield place, builder.build(key, rows, rows[0][0] if rows else 0, alignments, place)
            key, rows, alignments = None, [], []
            continue
        try:
            if key is not None:
                row, alignment = _text_row(fields)
                if math.isfinite(row[3] + row[4]):  # an infinite cost means no arc
                    rows.append(row)
                    alignments.append(alignment)
                    require_size(len(rows), place)
            elif len(fields) == 1:
                key, place = fields[0], f"{name}, line {number}"
            else:
                raise ValueError("expected an utterance's id alone on a line, with blank lines only between lattices")
        except ValueError as error:
            raise InputError(
                f"{name}, line {number}: not a Kaldi or HTK lattice ({error}); "
                "give Kaldi's archives, as text or binary, or HTK's SLF"
            ) from None


class _Binary:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def take(self, size: int) -> bytes:
        if not 0 <= size <= _LONGEST_FIELD or len(data := self._file.read(size)) < size:
            raise ValueError("it is cut short")
        return data

    def unpack(self, pattern: str) -> tuple:
        return struct.unpack(pattern, self.take(struct.calcsize(pattern)))

    def counted(self, item_size: int) -> bytes:
        return self.take(self.unpack("<i")[0] * item_size)

    def key(self) -> bytes:
        key = b""
        while (byte := self._file.read(1)) and not (key and byte == b" ") and len(key) < 4096:
            key = (key + byte).lstrip()
        return key

    def fst(self, place: str) -> tuple[list[Row], int, list[bytes]]:
        magic = self.take(2)
        if (self.take(4) if magic == b"\0B" else magic + self.take(2)) != FST_MAGIC:
            raise ValueError("no FST follows the id")
        kind, arc_kind = self.counted(1), self.counted(1)
        _, flags, _, start, states, _ = self.unpack("<iiQqqq")
        costs = {b"compactlattice44": "<ff", b"compactlattice84": "<dd", b"lattice4": "<ff", b"lattice8": "<dd"}.get(
            arc_kind
        )
        if kind != b"vector" or costs is None or flags & 3:
            raise ValueError("its FSTs are not plain lattices")
        rows: list[Row] = []
        alignments = []

        def add(state: int, is_final: bool) -> None:
            transition, word = (0, 0) if is_final else self.unpack("<ii")
            graph, acoustic = self.unpack(costs)
            own = struct.pack("<i", transition) * bool(transition)
            alignment = self.counted(4) if arc_kind.startswith(b"compact") else own
            target = None if is_final else self.unpack("<i")[0]
            if not graph + acoustic > -math.inf:
                raise ValueError("a cost is not a number")
            if graph + acoustic < math.inf:
                rows.append((state, target, str(word), acoustic, graph))
                alignments.append(alignment)
                require_size(len(rows), place)

        for state in range(states):
            add(state, is_final=True)
            for _ in range(self.unpack("<q")[0]):
                add(state, is_final=False)
        return rows, start, alignments


def read_binary(file: IO[bytes], name: str, builder: Builder) -> Iterator[tuple[str, Lattice]]:
    archive = _Binary(file)
    while key := archive.key().decode(errors="replace"):
        place = f"{name}, lattice {key:.60}"
        try:
            parts = archive.fst(place)
        except ValueError as error:
            raise InputError(
                f"{place}: not a whole Kaldi archive ({error}); write it again with lattice-copy"
            ) from None
        yield place, builder.build(key, *parts, place)


def _labels(lattice: Lattice) -> list[str]:
    """Return what is written for each word, and last, at the index NO_WORD, for none."""
    words, numbers = lattice._arcs.labels, lattice._numbers
    if not numbers:
        return ["_".join(word.split()) for word in words] + ["<eps>"]
    if unlisted := [word for word in words if word not in numbers]:
        raise InputError(f"lattice {lattice.id:.60}: the word {unlisted[0]:.60} has no number; leave out --words")
    return [numbers[word] for word in words] + ["0"]


def lines(lattice: Lattice) -> Iterator[str]:
    """A compact lattice as text, with the words' numbers if it was read with a table."""
    arcs = lattice._arcs
    labels = _labels(lattice)
    alignments = [
        text if isinstance(text, str) else "_".join(map(str, np.frombuffer(text, "<i4").tolist()))
        for text in lattice._alignments
    ]
    acoustic, graph = two_scores(lattice)
    yield lattice.id
    for arc in np.argsort(arcs.sources, kind="stable").tolist():  # the first line names the start
        alignment = alignments[arcs.origins[arc]] if alignments and arcs.origins[arc] >= 0 else ""
        step = "" if arcs.words[arc] == SENTENCE_END else f"{arcs.targets[arc]}\t{labels[arcs.words[arc]]}\t"
        yield f"{arcs.sources[arc]}\t{step}{0 - graph[arc]:.7g},{0 - acoustic[arc]:.7g},{alignment}"
    yield ""
