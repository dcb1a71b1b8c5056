"""Column files, CoNLL-U and CRFsuite's attribute files. A blank line ends a sequence."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from manystream.crf.data.block import MAX_VALUE, VALUE_RULE, Block
from manystream.crf.data.detection import format_of
from manystream.kernels.sparse import Rows, starts_of
from manystream.kernels.strings import fields
from manystream.kernels.strings.lexicon import Lexicon, as_bytes
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, check_readable, display_name, read_text, whole_lines
from manystream.runtime.pipes import is_pipe, read_arriving

CONLLU_COLUMNS = ("form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_BLOCK_CHARACTERS = 1 << 22
_MOST_WORDS_KEPT = 1 << 21
_LONGEST_SEQUENCE = 250_000_000  # characters
_ENOUGH_TO_JUDGE = 10  # tokens
_UP_TO_A_BLANK_LINE = re.compile(r"(?:.*\n)?[ \t]*\n", re.DOTALL)


def _texts(pieces: Iterable[str], name: str, least: int) -> Iterator[str]:
    """Yield text that ends with a sequence, once `least` characters have been read."""
    pending: list[str] = []
    size = 0
    for piece in whole_lines(pieces):
        size += len(piece)
        if size >= least and (match := _UP_TO_A_BLANK_LINE.match(piece)):
            yield "".join([*pending, match[0]])
            pending, size, piece = [], 0, piece[match.end() :]
        elif size > _LONGEST_SEQUENCE:
            raise InputError(
                f"{name}: a sequence has more than {_LONGEST_SEQUENCE:,} characters; end each with a blank line"
            )
        pending.append(piece)
    yield "".join(pending)


def sequence_starts(lines: np.ndarray) -> np.ndarray:
    """From the number of each token's line."""
    return np.append(np.flatnonzero(np.diff(lines, prepend=-2) > 1), len(lines))


class FileSource:
    """`attributes` says whether the file must hold attributes, or columns, or may hold either.

    With `as_it_arrives`, a pipe's sequences are handed on as soon as their writer pauses.
    """

    def __init__(
        self, path: FilePath, form: str, encoding: str, label_column: str, attributes: bool | None,
        as_it_arrives: bool = False,
    ) -> None:  # fmt: skip
        check_readable(path)
        self.name, self.is_live = display_name(path), as_it_arrives and is_pipe(path)
        if self.is_live:
            texts = _texts(read_arriving(path, encoding), self.name, 0)
        else:
            texts = _texts(read_text(path, encoding), self.name, _BLOCK_CHARACTERS)
        first, self._line = next(texts), 1
        while first and not first.strip(" \t\n"):
            self._line += first.count("\n")
            first = next(texts, "")
        self._is_detected, self._first_line = form == "auto", self._line
        self.format = format_of(self.name, first.lstrip(), attributes) if self._is_detected else form
        self.may_have_heading = self.format != "conllu"
        self.has_attributes = self.format == "crfsuite"
        self._texts, self._words, self._columns = chain([first], texts), Lexicon(), 0
        self._label_column = CONLLU_COLUMNS.index(label_column)

    def blocks(self, names: Lexicon, add: bool, labelled: bool) -> Iterator[Block]:
        """Attributes are looked up in `names`. Blocks with labels all share their `words`."""
        for text in self._texts:
            if not labelled and len(self._words) > _MOST_WORDS_KEPT:
                self._words = Lexicon()
            if self.has_attributes:
                block = self._attribute_block(text, names, add)
            else:
                block = self._conllu_block(text) if self.format == "conllu" else self._column_block(text)
            self._line += text.count("\n")
            if block.count:
                block.label_column = block.label_column if labelled else None
                yield block

    def _places(self, lines: np.ndarray) -> Callable[[int], str]:
        name, first = self.name, self._line
        return lambda token: f"{name}, line {first + lines[token]}"

    def _split(self, text: str, tabs_only: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the ids of all fields, and for each line that is not blank its count of them and its number."""
        ids, counts = fields.split(as_bytes(text), self._words, tabs_only)
        lines = np.flatnonzero(counts)
        return ids, counts[lines], lines

    def _column_block(self, text: str) -> Block:
        ids, counts, lines = self._split(text, tabs_only=self.format == "tsv")
        place = self._places(lines)
        columns = self._columns = self._columns or int(np.bincount(counts, minlength=1).argmax())
        if self._is_detected and (counts > columns).any():
            # Where tabs alone give each line the usual columns, the spaces lie within words.
            tab_ids, tab_counts, _ = self._split(text, tabs_only=True)
            if columns > 1 and (tab_counts == columns).all():
                ids, counts = tab_ids, tab_counts
        if len(ragged := np.flatnonzero(counts != columns)):
            raise InputError(
                f"{place(ragged[0])}: the number of columns is {counts[ragged[0]]} here and {columns} elsewhere; give "
                "each token the same columns, and no title or comment. Use --format tsv if a word may hold a space, or "
                "--format crfsuite for attributes"
            )
        return Block(
            self.name, sequence_starts(lines), self._words, ids.reshape(len(lines), columns), columns - 1, place
        )

    def _conllu_block(self, text: str) -> Block:
        """Comments, multiword tokens and empty nodes are not tokens. The id is not a column."""
        numbers: list[int] = []
        lines, firsts, cells, is_first = text.split("\n"), [], [], True
        for number, line in enumerate(lines):
            if not line.strip() or line.startswith("#"):
                is_first = is_first or not line.strip()
                continue
            row = line.rstrip().split("\t")
            if len(row) != 10 or not row[0][:1].isdigit():
                raise InputError(
                    f"{self.name}, line {self._line + number}: a CoNLL-U line has an id and 9 more fields, separated "
                    f"by tabs, and this has {len(row)} in all; mend it, or use --format columns"
                )
            if row[0].isdigit():
                firsts += [len(numbers)] * is_first
                numbers.append(number)
                cells += row[1:]
                is_first = False

        def rewrite(labels: list[str]) -> str:
            for number, label in zip(numbers, labels, strict=True):
                row = lines[number].rstrip().split("\t")
                row[self._label_column + 1] = label
                lines[number] = "\t".join(row)
            return "\n".join(lines)

        starts, ids = np.array([*firsts, len(numbers)]), self._words.ids(cells, add=True).reshape(-1, 9)
        return Block(
            self.name, starts, self._words, ids, self._label_column, self._places(np.array(numbers)), rewrite=rewrite
        )

    def _require_known_attribute(self, ids: np.ndarray, tokens: int, names: Lexicon) -> None:
        """Any text can be read as attributes, and a file of columns would get the same label on every line."""
        is_telling = tokens >= _ENOUGH_TO_JUDGE or (tokens > 0 and not len(ids))
        if is_telling and len(names) and not (ids >= 0).any():
            raise InputError(
                f"{self.name}: holds none of the model's attributes; give lines of a label and then attributes, "
                "separated by tabs, or --format crfsuite if that is what they are"
            )

    def _attribute_block(self, text: str, names: Lexicon, add: bool) -> Block:
        numbers = Lexicon()
        labels, counts, ids, value_ids = fields.split_attributes(as_bytes(text), numbers, names, add)
        lines = np.flatnonzero(labels >= 0)
        labels, entries, starts, spelt = (
            labels[lines],
            starts_of(counts[lines]),
            sequence_starts(lines),
            numbers.strings(),
        )
        place, values = self._places(lines), None
        if (value_ids != fields.NO_VALUE).any():
            values = np.array([*map(_number, spelt), 1], np.float32)[value_ids]
            if len(bad := np.flatnonzero(np.isnan(values))):
                raise InputError(
                    f"{place(int(np.searchsorted(entries, bad[0], 'right')) - 1)}: an attribute has the value "
                    f"{spelt[value_ids[bad[0]]][:40]!r}; {VALUE_RULE}, or write \\: for a colon in a name"
                )
        if self._is_detected and not add and self._line == self._first_line:
            self._require_known_attribute(ids, len(lines), names)
        tokens, weights = Rows(entries, ids, values).without_negatives(), None
        if (is_weight := np.array([word.startswith("@weight:") for word in spelt], bool)[labels]).any():
            owners, weights = np.repeat(np.arange(len(starts) - 1), np.diff(starts)), np.ones(len(starts) - 1)
            for line in np.flatnonzero(is_weight).tolist():
                weights[owners[line]] = weight = _number(spelt[labels[line]].removeprefix("@weight:"))
                if not weight >= 0:
                    raise InputError(f"{place(line)}: not a weight; give a number from 0 to {MAX_VALUE:g}")
            kept = np.flatnonzero(~is_weight)
            sequences, lengths = np.unique(owners[kept], return_counts=True)
            starts, weights, tokens = starts_of(lengths), weights[sequences], tokens.take(kept)
            labels, place = labels[kept], self._places(lines[kept])
        used, inverse = np.unique(labels, return_inverse=True)
        cells = self._words.ids([spelt[word].strip(" ") for word in used.tolist()], add=True)[inverse, None]
        return Block(self.name, starts, self._words, cells, 0, place, tokens, weights)


def _number(text: str) -> float:
    try:
        return value if abs(value := float(text)) <= MAX_VALUE else np.nan
    except ValueError:
        return np.nan
