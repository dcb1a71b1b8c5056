"""Kaldi's archives of lattices: compact or not, as text or as OpenFst's binary vector FSTs.

Kaldi stores costs, which are −ln, and the rows that its readers make hold costs too. `LatticeBuilder` turns them into
scores. An arc's alignment is its transition ids, which are only kept to be written again.
"""

import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import IO, Any

import numpy as np

from manystream.rescoring.kaldi_tables import WordTable, are_word_numbers, missing_table_error
from manystream.rescoring.lattices.arcs import SENTENCE_END, ArcRow, from_rows, require_size
from manystream.rescoring.lattices.lattice import Lattice, new_lattice, stored_scores
from manystream.rescoring.weights import Weights
from manystream.runtime.errors import InputError

FST_MAGIC = struct.pack("<i", 2125659606)
ACOUSTIC_SCALE = 0.1  # the default of Kaldi's decoders
_BINARY_MARK = b"\0B"
_LONGEST_FIELD = 1 << 26  # bytes
_LONGEST_KEY = 4096
_SYMBOL_TABLE_FLAGS = 0b11  # in an FST's header
# How each type of arc stores its graph and acoustic costs, in the notation of `struct`.
_COST_FORMATS = {b"compactlattice44": "<ff", b"compactlattice84": "<dd", b"lattice4": "<ff", b"lattice8": "<dd"}


class LatticeBuilder:
    """Makes lattices from the rows of archives. The first labels of each archive show whether its words are numbers."""

    def __init__(self, table: WordTable | None) -> None:
        self._table = table
        self._word_numbers = table.numbers if table else {}
        self._is_numbered: bool | None = None

    def start_archive(self) -> None:
        """Forget whether the previous archive had words or numbers."""
        self._is_numbered = None

    def spellings(self, labels: set[str], location: str) -> dict[str, str]:
        """Return the word that each label stands for. That is "" for no word."""
        word_labels = sorted(labels - {"0", ""})
        if self._is_numbered is None and word_labels:
            if self._table:
                self._is_numbered = self._table.is_needed_for(word_labels)
            else:
                self._is_numbered = are_word_numbers(word_labels)
        if not self._is_numbered:
            words = {label: label for label in word_labels}
        elif self._table is None:
            raise missing_table_error(location)
        else:
            words = {label: self._table.spell(label, location) for label in word_labels}
        # 0 stands for no word, unless the archive is in words and the table has the numeral among its words.
        zero_is_word = self._is_numbered is False and "0" in self._word_numbers
        words["0"] = "0" if zero_is_word else ""
        words[""] = ""
        return words

    def build(
        self, key: str, rows: list[ArcRow], start: int, alignments: Sequence[str | bytes], location: str
    ) -> Lattice:
        """Return the lattice whose arcs are these rows of costs, each with its alignment."""
        words = self.spellings({row[2] for row in rows}, location)
        rows = [(source, target, words[label], -acoustic, -graph) for source, target, label, acoustic, graph in rows]
        if not rows:  # an utterance that failed has a lattice with no states, which gives an empty text
            rows = [(start, None, "", 0, 0)]
            alignments = [""]
        lattice = new_lattice(key, from_rows(rows, start, {}, location), Weights(acoustic_scale=ACOUSTIC_SCALE))
        return replace(lattice, _alignments=alignments, _word_numbers=self._word_numbers)


def _parse_text_arc(fields: list[str]) -> tuple[ArcRow, str]:
    """Return the row and the alignment of a line.

    The line is `from to word weight`, `from to transition word weight`, or `state weight` for a final state. A weight
    is `graph,acoustic` or `graph,acoustic,alignment`, and may be missing.
    """
    has_weight = "," in fields[-1] and len(fields) not in (1, 3)  # otherwise the comma is part of a word
    weight = fields.pop() if has_weight else "0,0"
    graph, acoustic, *rest = weight.split(",")
    if len(fields) not in (1, 3, 4) or len(rest) > 1:
        raise ValueError("expected 'from to word graph,acoustic,alignment' or a final state")
    acoustic_cost = float(acoustic)
    graph_cost = float(graph)
    if not (acoustic_cost > -math.inf and graph_cost > -math.inf):  # NaN fails too
        raise ValueError(f"the weight {weight:.40} is not a number")
    alignment = rest[0] if rest else ""
    if len(fields) == 1:
        return (int(fields[0]), None, "", acoustic_cost, graph_cost), alignment
    if not alignment and len(fields) == 4 and fields[2] != "0":
        alignment = fields[2]
    return (int(fields[0]), int(fields[1]), fields[-1], acoustic_cost, graph_cost), alignment


def read_text(
    lines: Iterable[tuple[int, str]], file_name: str, builder: LatticeBuilder
) -> Iterator[tuple[str, Lattice]]:
    """Yield the location and the lattice of each utterance: a line with its id, its arcs, and a blank line."""
    key = None
    location = file_name
    rows: list[ArcRow] = []
    alignments: list[str] = []
    for number, line in chain(lines, [(0, "")]):
        fields = line.split()
        if not fields:
            if key is not None:
                start = rows[0][0] if rows else 0  # the first arc's source
                yield location, builder.build(key, rows, start, alignments, location)
            key = None
            rows = []
            alignments = []
            continue
        try:
            if key is not None:
                row, alignment = _parse_text_arc(fields)
                if math.isfinite(row[3] + row[4]):  # an infinite cost means no arc
                    rows.append(row)
                    alignments.append(alignment)
                    require_size(len(rows), location)
            elif len(fields) == 1:
                key = fields[0]
                location = f"{file_name}, line {number}"
            else:
                raise ValueError("expected an utterance's id alone on a line, with blank lines only between lattices")
        except ValueError as error:
            raise InputError(
                f"{file_name}, line {number}: not a Kaldi or HTK lattice ({error}); "
                "give Kaldi's archives, as text or binary, or HTK's SLF"
            ) from None


class _BinaryArchive:
    """Reads an id and an FST in turn. A damaged archive raises a ValueError."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def _read(self, size: int) -> bytes:
        if 0 <= size <= _LONGEST_FIELD:
            data = self._file.read(size)
            if len(data) == size:
                return data
        raise ValueError("it is cut short")

    def _unpack(self, format: str) -> tuple[Any, ...]:
        return struct.unpack(format, self._read(struct.calcsize(format)))

    def _read_counted(self, item_size: int) -> bytes:
        """Read a count, and then that many items."""
        (count,) = self._unpack("<i")
        return self._read(count * item_size)

    def read_key(self) -> str:
        """Return the next id, which ends at a space, or "" at the end of the file."""
        key = b""
        while True:
            byte = self._file.read(1)
            if not byte or (key and byte == b" ") or len(key) >= _LONGEST_KEY:
                return key.decode(errors="replace")
            key = (key + byte).lstrip()

    def _read_header(self) -> tuple[bytes, int, int]:
        """Return an FST's type of arc, its start state, and its number of states."""
        opening = self._read(2)
        magic = self._read(4) if opening == _BINARY_MARK else opening + self._read(2)
        if magic != FST_MAGIC:
            raise ValueError("no FST follows the id")
        fst_type = self._read_counted(1)
        arc_type = self._read_counted(1)
        _version, flags, _properties, start, states, _arcs = self._unpack("<iiQqqq")
        if fst_type != b"vector" or arc_type not in _COST_FORMATS or flags & _SYMBOL_TABLE_FLAGS:
            raise ValueError("its FSTs are not plain lattices")
        return arc_type, start, states

    def read_fst(self, location: str) -> tuple[list[ArcRow], int, list[bytes]]:
        """Return an FST's rows, its start state, and each row's alignment as packed int32."""
        arc_type, start, states = self._read_header()
        cost_format = _COST_FORMATS[arc_type]
        is_compact = arc_type.startswith(b"compact")
        rows: list[ArcRow] = []
        alignments = []

        def read_arc(state: int, is_final: bool) -> None:
            """Read an arc, or a state's final weight, which is stored like an arc without labels and target."""
            transition, word = (0, 0) if is_final else self._unpack("<ii")
            graph, acoustic = self._unpack(cost_format)
            if is_compact:
                alignment = self._read_counted(4)
            elif transition:
                alignment = struct.pack("<i", transition)
            else:
                alignment = b""
            target = None if is_final else self._unpack("<i")[0]
            cost = graph + acoustic
            if not cost > -math.inf:  # NaN fails too
                raise ValueError("a cost is not a number")
            if cost < math.inf:
                rows.append((state, target, str(word), acoustic, graph))
                alignments.append(alignment)
                require_size(len(rows), location)

        for state in range(states):
            read_arc(state, is_final=True)
            (arc_count,) = self._unpack("<q")
            for _ in range(arc_count):
                read_arc(state, is_final=False)
        return rows, start, alignments


def read_binary(file: IO[bytes], file_name: str, builder: LatticeBuilder) -> Iterator[tuple[str, Lattice]]:
    """Yield the location and the lattice of each utterance in a binary archive."""
    archive = _BinaryArchive(file)
    while key := archive.read_key():
        location = f"{file_name}, lattice {key:.60}"
        try:
            rows, start, alignments = archive.read_fst(location)
        except ValueError as error:
            raise InputError(
                f"{location}: not a whole Kaldi archive ({error}); write it again with lattice-copy"
            ) from None
        yield location, builder.build(key, rows, start, alignments, location)


def _output_labels(lattice: Lattice) -> list[str]:
    """Return what is written for each word. The last entry, at the index NO_WORD, is for no word."""
    words = lattice._arcs.labels
    numbers = lattice._word_numbers
    if not numbers:
        return ["_".join(word.split()) for word in words] + ["<eps>"]
    for word in words:
        if word not in numbers:
            raise InputError(f"lattice {lattice.id:.60}: the word {word:.60} has no number; leave out --words")
    return [numbers[word] for word in words] + ["0"]


def _alignment_text(alignment: str | bytes) -> str:
    if isinstance(alignment, str):
        return alignment
    return "_".join(map(str, np.frombuffer(alignment, "<i4").tolist()))


def format_lines(lattice: Lattice) -> Iterator[str]:
    """Yield a compact lattice as text, with the words' numbers if it was read with a table."""
    arcs = lattice._arcs
    labels = _output_labels(lattice)
    alignments = list(map(_alignment_text, lattice._alignments))
    acoustic, graph = stored_scores(lattice)
    yield lattice.id
    for arc in np.argsort(arcs.sources, kind="stable").tolist():  # the first line names the start
        origin = arcs.origins[arc]
        alignment = alignments[origin] if alignments and origin >= 0 else ""
        weight = f"{0 - graph[arc]:.7g},{0 - acoustic[arc]:.7g},{alignment}"  # 0 − x never gives −0
        if arcs.words[arc] == SENTENCE_END:
            yield f"{arcs.sources[arc]}\t{weight}"
        else:
            yield f"{arcs.sources[arc]}\t{arcs.targets[arc]}\t{labels[arcs.words[arc]]}\t{weight}"
    yield ""
