"""HTK's Standard Lattice Format."""

import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from manystream.rescoring.lattices.arcs import Row, from_rows
from manystream.rescoring.lattices.lattice import Lattice, new_lattice, two_scores
from manystream.rescoring.weights import ACOUSTIC, WORDS, Weights
from manystream.runtime.errors import InputError

_FIELD = re.compile(r"""(\w+)=("(?:\\.|[^"\\])*"|\S*)""")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_SHORT = {"node": "I", "time": "t", "word": "W", "link": "J", "start": "S", "end": "E", "acoustic": "a"}
_SHORT |= {"language": "l", "nodes": "N", "links": "L", "utterance": "U", "version": "V", "sublat": "sublat"}
_LOOSE_ACOUSTIC_SCALE = 0.1  # for a file with neither language scores nor their scale, as pocketsphinx writes


class _Parser:
    """The lines of one lattice."""

    def __init__(self, place: str, encoding: str) -> None:
        self.place, self._encoding = place, encoding
        self.header: dict[str, str] = {}
        self.words: dict[int, str] = {}
        self.times: dict[int, float] = {}
        self.links: list[tuple[int, int, str | None, float, float]] = []
        self._spellings: dict[str, str] = {}

    def word(self, text: str) -> str:
        """Without quotes, escapes and the number of a pronunciation. A lone apostrophe is part of the word."""
        if text not in self._spellings:
            inner = text[1:-1] if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'" else text
            if "\\" in inner:
                raw = _ESCAPE.sub(
                    lambda m: bytes([int(m[1], 8)]) if len(m[1]) == 3 else m[1], inner.encode(self._encoding)
                )
                inner = raw.decode(self._encoding)
            self._spellings[text] = _VARIANT.sub("", inner)
        return self._spellings[text]

    def _log(self, text: str | None) -> float:
        """As a natural log. A base of 0 says that scores are plain probabilities."""
        if text is None:
            return 0.0
        base = float(self.header["base"]) if "base" in self.header else None
        value = float(text) if base is None else float(text) * math.log(base) if base else math.log(float(text))
        if not math.isfinite(value):
            raise ValueError(f"the score {text} is not a finite number")
        return value

    def add(self, fields: dict[str, str]) -> None:
        if "J" in fields:
            acoustic = self._log(fields.get("a")) + self._log(fields.get("r")) * float(self.header.get("prscale", 1))
            word = self.word(fields["W"]) if "W" in fields else None
            self.links.append((int(fields["S"]), int(fields["E"]), word, acoustic, self._log(fields.get("l"))))
        elif "sublat" in fields or ("I" in fields and "L" in fields):
            raise ValueError("sub-lattices are not read, so expand them first")
        elif "I" in fields:
            if (node := int(fields["I"])) in self.words:
                raise ValueError(f"node {node} is defined twice")
            self.words[node] = self.word(fields.get("W", ""))
            if "t" in fields:
                self.times[node] = float(fields["t"])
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

    def finish(self, key: str) -> Lattice:
        header = self.header
        for name, kind, found in (("N", "nodes", len(self.words)), ("L", "links", len(self.links))):
            if int(header.get(name, found)) != found or not self.words:
                raise ValueError(f"it has {found} {kind}, and its header says {header.get(name)}: it may be cut short")
        starts, ends = self._terminals()
        rows: list[Row] = [
            (source, target, self.words[target] if word is None else word, acoustic, graph)
            for source, target, word, acoustic, graph in self.links
        ]
        rows += [(-1, start, self.words.get(start, ""), 0, 0) for start in starts] + [
            (end, None, "", 0, 0) for end in ends
        ]
        arcs = from_rows(rows or [(0, 1, "", 0, 0)], -1, self.times | {-1: 0} if self.times else {}, self.place)
        lm_scale = float(header.get("lmscale", 1 if arcs.features[:, 1].any() else 1 / _LOOSE_ACOUSTIC_SCALE)) or 1
        acoustic_scale, penalty = float(header.get("acscale", 1)), self._log(header.get("wdpenalty"))
        weights = Weights(acoustic_scale=acoustic_scale / lm_scale, word_penalty=-penalty / lm_scale)
        return new_lattice(self.word(header.get("U", key)), arcs, weights)


def _fields(line: str) -> dict[str, str]:
    pairs = _FIELD.findall(line)
    if not pairs:
        raise ValueError("expected fields such as J=0 S=0 E=1")
    return {name if len(name) == 1 else _SHORT.get(name.lower(), name.lower()): value for name, value in pairs}


def read(lines: Iterable[tuple[int, str]], name: str, key: str, encoding: str) -> Iterator[tuple[str, Lattice]]:
    """Lattices and their places. One without an UTTERANCE takes `key`."""
    parser, place = None, name
    try:
        for number, line in lines:
            if (line := line.strip()) and not line.startswith("#"):
                place = f"{name}, line {number}"
                fields = _fields(line)
                if parser and parser.words and "J" not in fields and "I" not in fields and fields.keys() & {"V", "U"}:
                    place = parser.place
                    yield place, parser.finish(key)
                    parser, place = None, f"{name}, line {number}"
                parser = parser or _Parser(place, encoding)
                parser.add(fields)
        if parser:
            place = parser.place
            yield place, parser.finish(key)
    except (ValueError, KeyError) as error:
        cause = f"no field {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{place}: not a valid HTK lattice ({cause}); repair it, or leave it out") from None


def _escaped(word: str) -> str:
    return re.sub(r"""[\\"]|^'""", r"\\\g<0>", word).replace(" ", "\\040")


def lines(lattice: Lattice) -> Iterator[str]:
    """Words on links, with scales in the header under which the best path is the lattice's own."""
    arcs, vector = lattice._arcs, lattice._vector
    scale = 1 / vector[ACOUSTIC] if vector[ACOUSTIC] > 0 else 1
    yield f"VERSION=1.0\nUTTERANCE={_escaped(lattice.id)}"
    yield f"lmscale={scale:.8g} wdpenalty={vector[WORDS] * scale + 0:.8g} acscale={vector[ACOUSTIC] * scale:.8g}"
    yield f"start=0 end={arcs.nodes - 1}\nN={arcs.nodes} L={len(arcs)}"
    for node, time in enumerate(arcs.times.tolist()):
        yield f"I={node}" if np.isnan(time) else f"I={node} t={time:g}"
    labels = [*map(_escaped, arcs.labels), "!SENT_END", "!NULL"]  # at the indices SENTENCE_END and NO_WORD
    columns = zip(arcs.sources.tolist(), arcs.targets.tolist(), arcs.words.tolist(), *two_scores(lattice), strict=True)
    for link, (source, target, word, acoustic, graph) in enumerate(columns):
        yield f"J={link} S={source} E={target} W={labels[word]} a={acoustic:.5f} l={graph:.6f}"
