"""Read and write HTK's Standard Lattice Format (SLF), in which an arc is called a link.

A line is a run of `name=value` fields. One with I defines a node, with its time t and perhaps a word W. One with J
defines a link from node S to node E, with scores such as a and l and perhaps a word. All others belong to the header.
"""

import math
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from manystream.rescoring.lattices.arcs import ArcRow, from_rows, require_size
from manystream.rescoring.lattices.kaldi import LatticeBuilder
from manystream.rescoring.lattices.lattice import Lattice, new_lattice, stored_scores
from manystream.rescoring.lattices.slf_scores import NODE_SCORES, Scales
from manystream.rescoring.weights import ACOUSTIC, GRAPH, WORDS
from manystream.runtime.errors import InputError

_FIELD = re.compile(r"""\b(\w++)=("(?:\\.|[^"\\])*"|\S*)""")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_SHORT_NAMES = {
    "node": "I",
    "time": "t",
    "word": "W",
    "link": "J",
    "start": "S",
    "end": "E",
    "acoustic": "a",
    "language": "l",
    "ngram": "n",
    "nodes": "N",
    "links": "L",
    "utterance": "U",
    "version": "V",
}
_OPENING = re.compile(
    r"\s*([VUSNLIJ]|(?i:version|utterance|sublat|nodes|links|base|start|end|dir|vocab|hmms|wdpenalty|\w\wname"
    r"|\w{1,2}scale))=|\s*\w+=\S*\s+\w+="
)
# HTK names an utterance for its file of features, which a script file may give as `name.mfc=real.mfc[0,99]`.
_FEATURE_FILE = re.compile(
    r"(?:.*/)?([^/=]*[^/=\\])\.(?:mfcc?|plp|fbank|fb|fea|feat|htk|wav|sph|flac|raw)(?:=.*|\(duration=.*)?",
    re.IGNORECASE,
)
_END_WORDS = ("!sent_end", "</s>", "!exit")
_BEFORE_START = -1  # a node that is added, so that the start node's word has an arc to stand on


def opens_slf(line: str) -> bool:
    """Return whether a file that starts with this line is SLF. An id of Kaldi's may hold an equals sign too."""
    return _OPENING.match(line) is not None


def _invalid_error(location: str, error: ValueError | KeyError) -> InputError:
    cause = f"no field {error}" if isinstance(error, KeyError) else error
    return InputError(f"{location}: not a valid HTK lattice ({cause}); repair it, or leave it out")


def _unescape(match: re.Match[bytes]) -> bytes:
    """Return the byte that a backslash and three octal digits stand for, or else the byte after the backslash."""
    escaped = match[1]
    return bytes([int(escaped, 8)]) if len(escaped) == 3 else escaped


class _Parser:
    """Gathers the lines of one lattice."""

    def __init__(self, location: str, encoding: str) -> None:
        self.location = location
        self._encoding = encoding
        self._header: dict[str, str] = {}
        self._node_words: dict[int, str] = {}  # of every node; "" if it has none
        self._node_times: dict[int, float] = {}
        self._node_scores: dict[int, dict[str, str]] = {}  # for links that lack those fields
        # Source, target, word, acoustic score and graph score. A link whose word is None takes its target's.
        self._links: list[tuple[int, int, str | None, float, float]] = []
        self._word_cache: dict[str, str] = {}
        self._is_from_kaldi = False

    @cached_property
    def _scales(self) -> Scales:
        return Scales(self._header)

    def _unquote(self, text: str) -> str:
        """Return the text without quotes and escapes. A lone apostrophe is part of the word."""
        if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'":
            text = text[1:-1]
        if "\\" not in text:
            return text
        return _ESCAPE.sub(_unescape, text.encode(self._encoding)).decode(self._encoding)

    def _parse_word(self, text: str) -> str:
        """Return the word without the number of its pronunciation."""
        if text not in self._word_cache:
            self._word_cache[text] = _VARIANT.sub("", self._unquote(text))
        return self._word_cache[text]

    def _utterance_id(self) -> str:
        utterance = self._header.get("U", "")
        feature_file = _FEATURE_FILE.fullmatch(utterance.strip('"'))
        if feature_file and not self._is_from_kaldi:
            utterance = feature_file[1]
        return "_".join(self._unquote(utterance).split())

    def _add_link(self, fields: dict[str, str]) -> None:
        source = int(fields["S"])
        target = int(fields["E"])
        if self._node_scores:
            is_backward = self._header.get("dir") == "b"
            fields = self._node_scores.get(source if is_backward else target, {}) | fields
        if not self._links:  # Kaldi's convert_slf.pl alone writes the number of a pronunciation as a fraction
            self._is_from_kaldi = fields.get("v") == "0.000000"
        word = self._parse_word(fields["W"]) if "W" in fields else None
        acoustic, graph = self._scales.scores(fields)
        self._links.append((source, target, word, acoustic, graph))

    def add(self, fields: dict[str, str]) -> None:
        """Take the fields of one line."""
        require_size(len(self._links) + len(self._node_words), self.location)
        if "J" in fields:
            self._add_link(fields)
        elif "sublat" in fields or ("I" in fields and "L" in fields):
            raise ValueError("sub-lattices are not read, so expand them first")
        elif "I" in fields:
            node = int(fields["I"])
            if node in self._node_words:
                raise ValueError(f"node {node} is defined twice")
            self._node_words[node] = self._parse_word(fields.get("W", ""))
            if "t" in fields:
                self._node_times[node] = float(fields["t"])
            if not NODE_SCORES.isdisjoint(fields):
                self._node_scores[node] = {name: fields[name] for name in fields.keys() & NODE_SCORES}
        elif self._links and any(name == "base" or name.endswith("scale") for name in fields):
            raise ValueError("scales must stand above the links")
        else:
            self._header |= fields

    def is_followed_by(self, fields: dict[str, str]) -> bool:
        """Return whether a header line with these fields starts the next lattice."""
        return bool(self._node_words or self._links) and ("V" in fields or "U" in fields)

    def _check_count(self, field: str, noun: str, count: int) -> None:
        stated = self._header.get(field, count)
        if int(stated) != count:
            counted = f"1 {noun}" if count == 1 else f"{count} {noun}s"
            raise ValueError(f"it has {counted}, and its header says {stated}: it may be cut short")

    def _check_complete(self) -> None:
        """Refuse a lattice that seems to be cut short."""
        if self._node_words:
            self._check_count("N", "node", len(self._node_words))
        self._check_count("L", "link", len(self._links))
        if not self._node_words and all(word is None for _, _, word, _, _ in self._links):
            raise ValueError("it has neither nodes nor links with words: it may be cut short")

    def _time_order(self, node: int) -> tuple[float, int]:
        return self._node_times.get(node, 0), node

    def _terminals(self) -> tuple[list[int], list[int]]:
        """Return at most one start node, and the end nodes.

        They are those that the header names, or else those that no link enters and those that no link leaves.
        """
        nodes = self._node_words.keys()
        sources = {link[0] for link in self._links}
        targets = {link[1] for link in self._links}
        if undefined := (sources | targets) - nodes:
            raise ValueError(f"node {min(undefined)} has arcs but is not defined")
        starts = [int(self._header["S"])] if "S" in self._header else sorted((sources or nodes) - targets)
        ends = [int(self._header["E"])] if "E" in self._header else sorted((targets or nodes) - sources)
        if len(ends) > 1:  # the others are dead ends beside the true one, which is marked, or else comes last
            marked = [node for node in ends if self._node_words[node].lower() in _END_WORDS]
            ends = marked or [max(ends, key=self._time_order)]
        return sorted(starts, key=self._time_order)[:1], ends

    def _rows(self) -> list[ArcRow]:
        """Return the links that can be taken, with an arc into the start and one out of each end."""
        starts, ends = self._terminals()
        rows: list[ArcRow] = [
            (source, target, self._node_words[target] if word is None else word, acoustic, graph)
            for source, target, word, acoustic, graph in self._links
            if acoustic + graph != -math.inf
        ]
        rows += [(_BEFORE_START, start, self._node_words.get(start, ""), 0, 0) for start in starts]
        rows += [(end, None, "", 0, 0) for end in ends]
        return rows

    def _build(self, default_id: str, builder: LatticeBuilder) -> Lattice:
        self._check_complete()
        if not self._node_words:  # nodes that have neither words nor times need no lines
            self._node_words = {node: "" for link in self._links for node in link[:2]}
        rows = self._rows()
        if self._is_from_kaldi:  # its words may be numbers
            words = builder.spellings({row[2] for row in rows} - {"!NULL"}, self.location)
            rows = [
                (source, target, words.get(word, ""), acoustic, graph) for source, target, word, acoustic, graph in rows
            ]
        if not rows:  # an arc that leads nowhere gets the usual error for a lattice with no path
            rows = [(0, 1, "", 0, 0)]
        times = self._node_times | {_BEFORE_START: 0} if self._node_times else {}
        arcs = from_rows(rows, _BEFORE_START, times, self.location)
        key = self._utterance_id() or default_id
        return new_lattice(key, arcs, self._scales.weights(has_graph=bool(arcs.features[:, GRAPH].any())))

    def finish(self, default_id: str, builder: LatticeBuilder) -> Lattice:
        """Return the lattice that the lines so far describe."""
        try:
            return self._build(default_id, builder)
        except ValueError as error:
            raise _invalid_error(self.location, error) from None


def _short_name(name: str) -> str:
    """Return a field's name of one letter if it has one, and otherwise its name in lower case."""
    if len(name) == 1:
        return name
    return _SHORT_NAMES.get(name.lower(), name.lower())


def _parse_fields(line: str) -> dict[str, str]:
    if '"' not in line:  # nearly all lines have only names of one letter, and no quotes
        parts = line.split()
        fields = {part[0]: part[2:] for part in parts if part[1:2] == "="}
        if len(fields) == len(parts):
            return fields
    pairs = _FIELD.findall(line)
    if not pairs:
        raise ValueError("expected fields such as J=0 S=0 E=1")
    return {_short_name(name): value for name, value in pairs}


def read(
    lines: Iterable[tuple[int, str]], file_name: str, default_id: str, builder: LatticeBuilder, encoding: str
) -> Iterator[tuple[str, Lattice]]:
    """Yield the location and the lattice of each utterance. One without an UTTERANCE field takes `default_id`."""
    parser = None
    number = 0
    try:
        for number, raw_line in lines:
            line = raw_line.strip()
            if not line or line.startswith("#"):
                continue
            fields = _parse_fields(line)
            is_header = "J" not in fields and "I" not in fields
            if parser and is_header and parser.is_followed_by(fields):
                yield parser.location, parser.finish(default_id, builder)
                parser = None
            if parser is None:
                parser = _Parser(f"{file_name}, line {number}", encoding)
            parser.add(fields)
    except (ValueError, KeyError) as error:
        raise _invalid_error(f"{file_name}, line {number}", error) from None
    if parser:
        yield parser.location, parser.finish(default_id, builder)


def _escape(word: str) -> str:
    return re.sub(r"""[\\"]|^'""", r"\\\g<0>", word).replace(" ", "\\040")


def format_lines(lattice: Lattice) -> Iterator[str]:
    """Yield a lattice as SLF, with words on links. Under the scales in its header, the best path stays the same."""
    arcs = lattice._arcs
    vector = lattice._vector
    lm_scale = 1 / vector[ACOUSTIC] if vector[ACOUSTIC] > 0 else 1
    acoustic_scale = vector[ACOUSTIC] * lm_scale
    word_penalty = vector[WORDS] * lm_scale + 0  # adding 0 turns −0.0 into 0.0
    utterance = _escape(lattice.id)
    if _FEATURE_FILE.fullmatch(utterance):  # or it would be read back without its ending
        utterance = utterance.replace(".", "\\.")
    yield "VERSION=1.0"
    yield f"UTTERANCE={utterance}"
    yield f"lmscale={lm_scale:.8g} wdpenalty={word_penalty:.8g} acscale={acoustic_scale:.8g}"
    yield f"start=0 end={arcs.nodes - 1}"
    yield f"N={arcs.nodes} L={len(arcs)}"
    for node, time in enumerate(arcs.times.tolist()):
        yield f"I={node}" if np.isnan(time) else f"I={node} t={time:g}"
    labels = [*map(_escape, arcs.labels), "!SENT_END", "!NULL"]  # the last two at the indices SENTENCE_END and NO_WORD
    links = zip(arcs.sources.tolist(), arcs.targets.tolist(), arcs.words.tolist(), *stored_scores(lattice), strict=True)
    for link, (source, target, word, acoustic, graph) in enumerate(links):
        yield f"J={link} S={source} E={target} W={labels[word]} a={acoustic:.5f} l={graph:.6f}"
