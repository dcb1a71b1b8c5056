"""HTK's Standard Lattice Format."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from manystream.rescoring.lattices.arcs import Row, from_rows, require_size
from manystream.rescoring.lattices.kaldi import Builder
from manystream.rescoring.lattices.lattice import Lattice, new_lattice, two_scores
from manystream.rescoring.lattices.slf_scores import NODE_SCORES, Scales
from manystream.rescoring.weights import ACOUSTIC, GRAPH, WORDS
from manystream.runtime.errors import InputError

_FIELD = re.compile(r"""\b(\w++)=("(?:\\.|[^"\\])*"|\S*)""")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_SHORT = {"node": "I", "time": "t", "word": "W", "link": "J", "start": "S", "end": "E", "acoustic": "a"}
_SHORT |= {"language": "l", "nodes": "N", "links": "L", "utterance": "U", "version": "V", "ngram": "n"}
_OPENING = re.compile(
    r"\s*([VUSNLIJ]|(?i:version|utterance|sublat|nodes|links|base|start|end|dir|vocab|hmms|wdpenalty|\w\wname"
    r"|\w{1,2}scale))=|\s*\w+=\S*\s+\w+="
)
# HTK names an utterance for its file of features, which a script file may give as `name.mfc=real.mfc[0,99]`.
_FEATURE_FILE = re.compile(
    r"(?:.*/)?([^/=]*[^/=\\])\.(?:mfcc?|plp|fbank|fb|fea|feat|htk|wav|sph|flac|raw)(?:=.*|\(duration=.*)?",
    re.IGNORECASE,
)


def opens_slf(line: str) -> bool:
    """Return whether a file that starts with this line is SLF. An id of Kaldi's may hold an equals sign too."""
    return _OPENING.match(line) is not None


def _invalid(place: str, error: ValueError | KeyError) -> InputError:
    cause = f"no field {error}" if isinstance(error, KeyError) else error
    return InputError(f"{place}: not a valid HTK lattice ({cause}); repair it, or leave it out")


class _Parser:
    """The lines of one lattice."""

    def __init__(self, place: str, encoding: str) -> None:
        self.place, self._encoding = place, encoding
        self.header: dict[str, str] = {}
        self.words: dict[int, str] = {}
        self.times: dict[int, float] = {}
        self.links: list[tuple[int, int, str | None, float, float]] = []
        self._node_scores: dict[int, dict[str, str]] = {}  # for links that do not have their own
        self._spellings: dict[str, str] = {}
        self._is_kaldis = False

    @cached_property
    def _scales(self) -> Scales:
        return Scales(self.header)

    def _unquoted(self, text: str) -> str:
        """Return the text without quotes and escapes. A lone apostrophe is part of the word."""
        inner = text[1:-1] if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'" else text
        if "\\" not in inner:
            return inner
        escaped = inner.encode(self._encoding)
        raw = _ESCAPE.sub(lambda match: bytes([int(match[1], 8)]) if len(match[1]) == 3 else match[1], escaped)
        return raw.decode(self._encoding)

    def word(self, text: str) -> str:
        """Return the word without the number of its pronunciation."""
        if text not in self._spellings:
            self._spellings[text] = _VARIANT.sub("", self._unquoted(text))
        return self._spellings[text]

    def _id(self) -> str:
        written = self.header.get("U", "")
        if not self._is_kaldis and (match := _FEATURE_FILE.fullmatch(written.strip('"'))):
            written = match[1]
        return "_".join(self._unquoted(written).split())

    def _add_link(self, fields: dict[str, str]) -> None:
        source, target = int(fields["S"]), int(fields["E"])
        if self._node_scores:
            fields = self._node_scores.get(source if self.header.get("dir") == "b" else target, {}) | fields
        if not self.links:  # Kaldi's convert_slf.pl alone writes the number of a pronunciation as a fraction
            self._is_kaldis = fields.get("v") == "0.000000"
        word = self.word(fields["W"]) if "W" in fields else None
        self.links.append((source, target, word, *self._scales.scores(fields)))

    def add(self, fields: dict[str, str]) -> None:
        require_size(len(self.links) + len(self.words), self.place)
        if "J" in fields:
            self._add_link(fields)
        elif "sublat" in fields or ("I" in fields and "L" in fields):
            raise ValueError("sub-lattices are not read, so expand them first")
        elif "I" in fields:
            if (node := int(fields["I"])) in self.words:
                raise ValueError(f"node {node} is defined twice")
            self.words[node] = self.word(fields.get("W", ""))
            if "t" in fields:
                self.times[node] = float(fields["t"])
            if not NODE_SCORES.isdisjoint(fields):
                self._node_scores[node] = {name: fields[name] for name in fields.keys() & NODE_SCORES}
        elif self.links and any(name == "base" or name.endswith("scale") for name in fields):
            raise ValueError("scales must stand above the links")
        else:
            self.header |= fields

    def _terminals(self) -> tuple[list[int], list[int]]:
        """The nodes named in the header, or else those that no arc enters, and that none leaves."""
        sources, targets = {link[0] for link in self.links}, {link[1] for link in self.links}
        if undefined := (sources | targets) - self.words.keys():
            raise ValueError(f"node {min(undefined)} has arcs but is not defined")
        starts = [int(self.header["S"])] if "S" in self.header else sorted((sources or self.words.keys()) - targets)
        ends = [int(self.header["E"])] if "E" in self.header else sorted((targets or self.words.keys()) - sources)
        # Several ends are dead ends beside the true one, which is marked, or else comes last.
        marked = [node for node in ends if self.words.get(node, "").lower() in ("!sent_end", "</s>", "!exit")]
        if len(ends) > 1:
            ends = marked or [max(ends, key=lambda node: (self.times.get(node, 0), node))]
        return sorted(starts, key=lambda node: (self.times.get(node, 0), node))[:1], ends

    def _check_counts(self) -> None:
        for name, kind, found in (("N", "nodes", len(self.words)), ("L", "links", len(self.links))):
            stated = self.header.get(name, found)
            if int(stated) != found and (self.words or name == "L"):
                raise ValueError(f"it has {found} {kind}, and its header says {stated}: it may be cut short")
        if not self.words and all(word is None for _, _, word, *_ in self.links):
            raise ValueError("it has neither nodes nor links with words: it may be cut short")

    def finish(self, key: str, builder: Builder) -> Lattice:
        try:
            return self._lattice(key, builder)
        except ValueError as error:
            raise _invalid(self.place, error) from None

    def _lattice(self, key: str, builder: Builder) -> Lattice:
        self._check_counts()
        if not self.words:  # nodes that have neither words nor times need no lines
            self.words = {node: "" for link in self.links for node in link[:2]}
        starts, ends = self._terminals()
        rows: list[Row] = [
            (source, target, self.words[target] if word is None else word, acoustic, graph)
            for source, target, word, acoustic, graph in self.links
            if acoustic + graph != -math.inf
        ]
        rows += [(-1, start, self.words.get(start, ""), 0, 0) for start in starts]
        rows += [(end, None, "", 0, 0) for end in ends]
        if self._is_kaldis:
            words = builder.spellings({row[2] for row in rows} - {"!NULL"}, self.place)
            rows = [(source, target, words.get(word, ""), *scores) for source, target, word, *scores in rows]  # type: ignore[misc]
        arcs = from_rows(rows or [(0, 1, "", 0, 0)], -1, self.times | {-1: 0} if self.times else {}, self.place)
        return new_lattice(self._id() or key, arcs, self._scales.weights(bool(arcs.features[:, GRAPH].any())))

    def is_followed_by(self, fields: dict[str, str]) -> bool:
        """Return whether a header line with these fields starts the next lattice."""
        return bool(self.words or self.links) and ("V" in fields or "U" in fields)


def _short_name(name: str) -> str:
    return name if len(name) == 1 else _SHORT.get(name.lower(), name.lower())


def _fields(line: str) -> dict[str, str]:
    if '"' not in line:  # nearly all lines have only names of one letter, and no quotes
        parts = line.split()
        fields = {part[0]: part[2:] for part in parts if part[1:2] == "="}
        if len(fields) == len(parts):
            return fields
    if not (pairs := _FIELD.findall(line)):
        raise ValueError("expected fields such as J=0 S=0 E=1")
    return {_short_name(name): value for name, value in pairs}


def read(
    lines: Iterable[tuple[int, str]], name: str, key: str, builder: Builder, encoding: str
) -> Iterator[tuple[str, Lattice]]:
    """Lattices and their places. One without an UTTERANCE takes `key`."""
    parser, number = None, 0
    try:
        for number, line in lines:
            if (line := line.strip()) and not line.startswith("#"):
                fields = _fields(line)
                if parser and "J" not in fields and "I" not in fields and parser.is_followed_by(fields):
                    yield parser.place, parser.finish(key, builder)
                    parser = None
                parser = parser or _Parser(f"{name}, line {number}", encoding)
                parser.add(fields)
    except (ValueError, KeyError) as error:
        raise _invalid(f"{name}, line {number}", error) from None
    if parser:
        yield parser.place, parser.finish(key, builder)


def _escaped(word: str) -> str:
    return re.sub(r"""[\\"]|^'""", r"\\\g<0>", word).replace(" ", "\\040")


def lines(lattice: Lattice) -> Iterator[str]:
    """Words on links, with scales in the header under which the best path is the lattice's own."""
    arcs, vector = lattice._arcs, lattice._vector
    scale = 1 / vector[ACOUSTIC] if vector[ACOUSTIC] > 0 else 1
    key = _escaped(lattice.id)
    if _FEATURE_FILE.fullmatch(key):  # or it would be read back without its ending
        key = key.replace(".", "\\.")
    yield f"VERSION=1.0\nUTTERANCE={key}"
    yield f"lmscale={scale:.8g} wdpenalty={vector[WORDS] * scale + 0:.8g} acscale={vector[ACOUSTIC] * scale:.8g}"
    yield f"start=0 end={arcs.nodes - 1}\nN={arcs.nodes} L={len(arcs)}"
    for node, time in enumerate(arcs.times.tolist()):
        yield f"I={node}" if np.isnan(time) else f"I={node} t={time:g}"
    labels = [*map(_escaped, arcs.labels), "!SENT_END", "!NULL"]  # at the indices SENTENCE_END and NO_WORD
    columns = zip(arcs.sources.tolist(), arcs.targets.tolist(), arcs.words.tolist(), *two_scores(lattice), strict=True)
    for link, (source, target, word, acoustic, graph) in enumerate(columns):
        yield f"J={link} S={source} E={target} W={labels[word]} a={acoustic:.5f} l={graph:.6f}"
