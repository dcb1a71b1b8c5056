"""Read column files, CoNLL-U and CRFsuite's attribute files. A blank line ends a sequence."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from manystream.crf.data.block import MAX_VALUE, VALUE_RULE, Block
from manystream.crf.data.detection import detect_format
from manystream.crf.options import CORPUS_FORMATS
from manystream.kernels.sparse import Rows, starts_of
from manystream.kernels.strings import fields
from manystream.kernels.strings.lexicon import Lexicon, as_bytes
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, check_readable, display_name, numbered_lines, read_text, whole_lines
from manystream.runtime.pipes import is_pipe, read_arriving

CONLLU_COLUMNS = ("form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")  # those after the id
_CONLLU_FIELDS = 1 + len(CONLLU_COLUMNS)
_WEIGHT_PREFIX = "@weight:"
_BLOCK_CHARACTERS = 1 << 22
_MOST_WORDS_KEPT = 1 << 21  # while tagging; this bounds the memory that an endless input takes
_LONGEST_SEQUENCE = 250_000_000  # characters
_MIN_TOKENS_TO_REFUSE = 10
_UP_TO_LAST_BLANK_LINE = re.compile(r"(?:.*\n)?[ \t]*\n", re.DOTALL)


def _block_texts(pieces: Iterable[str], name: str, min_characters: int) -> Iterator[str]:
    """Yield the text in parts that end with a sequence, each as soon as `min_characters` have been read."""
    pending: list[str] = []
    size = 0
    for piece in whole_lines(pieces):
        size += len(piece)
        match = _UP_TO_LAST_BLANK_LINE.match(piece) if size >= min_characters else None
        if match:
            yield "".join([*pending, match[0]])
            pending = [piece[match.end() :]]
            size = 0
        elif size > _LONGEST_SEQUENCE:
            raise InputError(
                f"{name}: a sequence has more than {_LONGEST_SEQUENCE:,} characters; end each with a blank line"
            )
        else:
            pending.append(piece)
    yield "".join(pending)


def sequence_starts(lines: np.ndarray) -> np.ndarray:
    """Return a block's `starts` from the line number of each token. A gap in the numbers starts a sequence."""
    return np.append(np.flatnonzero(np.diff(lines, prepend=-2) > 1), len(lines))


def _parse_value(text: str) -> float:
    """Return the number in `text`, or NaN if it is none or is too large."""
    try:
        value = float(text)
    except ValueError:
        return np.nan
    return value if abs(value) <= MAX_VALUE else np.nan


def _attribute_values(
    value_ids: np.ndarray, texts: list[str], entry_starts: np.ndarray, locate: Callable[[int], str]
) -> np.ndarray | None:
    """Return the values whose ids in `texts` are given, or None if no attribute has one."""
    if (value_ids == fields.NO_VALUE).all():
        return None
    values = np.array([*map(_parse_value, texts), 1], np.float32)[value_ids]  # NO_VALUE picks the last element
    invalid = np.flatnonzero(np.isnan(values))
    if len(invalid):
        token = int(np.searchsorted(entry_starts, invalid[0], "right")) - 1
        raise InputError(
            f"{locate(token)}: an attribute has the value {texts[value_ids[invalid[0]]][:40]!r}; {VALUE_RULE}, or "
            "write \\: for a colon in a name"
        )
    return values


def _parse_weight(field: str, location: str) -> float:
    weight = _parse_value(field.removeprefix(_WEIGHT_PREFIX))
    if not weight >= 0:
        raise InputError(f"{location}: not a weight; give a number from 0 to {MAX_VALUE:g}")
    return weight


class FileSource:
    """A data file, which is read one block at a time.

    `attributes` is True if the file must hold attributes, False if it must hold columns, and None for either.
    `label_column` names the label's field in CoNLL-U. With `as_it_arrives`, the sequences from a pipe are handed on as
    soon as its writer pauses. `has_task` says that the user has called the file a corpus.
    """

    def __init__(
        self, path: FilePath, format: str, encoding: str, label_column: str, attributes: bool | None,
        as_it_arrives: bool = False, has_task: bool = False,
    ) -> None:  # fmt: skip
        check_readable(path)
        self.name = display_name(path)
        self.is_live = as_it_arrives and is_pipe(path)
        if self.is_live:
            texts = _block_texts(read_arriving(path, encoding), self.name, 0)
        else:
            texts = _block_texts(read_text(path, encoding), self.name, _BLOCK_CHARACTERS)

        self._line = 1  # the number of the line with which the current block starts
        first_text = next(texts)
        while first_text and not first_text.strip(" \t\n"):
            self._line += first_text.count("\n")
            first_text = next(texts, "")
        self._first_line = self._line
        self._texts = chain([first_text], texts)

        self._is_detected = format == "auto"
        self.format = format
        if self._is_detected:
            self.format = detect_format(self.name, first_text.lstrip(), attributes, has_task)
        self.is_corpus = self.format in CORPUS_FORMATS
        self.may_have_heading = self.format != "conllu"
        self.has_attributes = self.format == "crfsuite"
        self._words = Lexicon()
        self._columns = 0  # the first block settles this
        self._label_column = CONLLU_COLUMNS.index(label_column)

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line with its number. This is how a file that `is_corpus` is read, in place of `blocks`."""
        for number, line in numbered_lines(self._texts):
            yield self._first_line + number - 1, line

    def blocks(self, names: Lexicon, add: bool, labelled: bool) -> Iterator[Block]:
        """Yield the file's blocks. If they are `labelled`, they all share their `words`.

        Attributes are looked up in `names`. New ones join it with `add`, and are otherwise dropped.
        """
        for text in self._texts:
            if not labelled and len(self._words) > _MOST_WORDS_KEPT:
                self._words = Lexicon()
            if self.has_attributes:
                block = self._attribute_block(text, names, add)
            elif self.format == "conllu":
                block = self._conllu_block(text)
            else:
                block = self._column_block(text)
            self._line += text.count("\n")
            if not labelled:
                block.label_column = None
            if block.count:
                yield block

    def _places(self, lines: np.ndarray) -> Callable[[int], str]:
        """Return a `Block.locate` for tokens that lie on these lines of the current block."""
        name = self.name
        first_line = self._line
        return lambda token: f"{name}, line {first_line + lines[token]}"

    def _split(self, text: str, tabs_only: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the ids of all fields, and for each line that is not blank, its count of fields and its number."""
        ids, counts = fields.split(as_bytes(text), self._words, tabs_only)
        lines = np.flatnonzero(counts)
        return ids, counts[lines], lines

    def _column_block(self, text: str) -> Block:
        ids, counts, lines = self._split(text, tabs_only=self.format == "tsv")
        locate = self._places(lines)
        if not self._columns:
            self._columns = int(np.bincount(counts, minlength=1).argmax())
        columns = self._columns
        if self._is_detected and (counts > columns).any():
            # If tabs alone give each line the usual columns, the spaces lie within words.
            tab_ids, tab_counts, _ = self._split(text, tabs_only=True)
            if columns > 1 and (tab_counts == columns).all():
                ids = tab_ids
                counts = tab_counts
        ragged = np.flatnonzero(counts != columns)
        if len(ragged):
            raise InputError(
                f"{locate(ragged[0])}: the number of columns is {counts[ragged[0]]} here and {columns} elsewhere; give "
                "each token the same columns, and no title or comment. Use --format tsv if a word may hold a space, or "
                "--format crfsuite for attributes"
            )
        cells = ids.reshape(len(lines), columns)
        return Block(self.name, sequence_starts(lines), self._words, cells, columns - 1, locate)

    def _conllu_block(self, text: str) -> Block:
        """Read CoNLL-U. Comments, multiword tokens and empty nodes are not tokens, and the id is not a column."""
        lines = text.split("\n")
        token_lines: list[int] = []
        first_tokens = []
        words = []
        is_new_sequence = True
        for number, line in enumerate(lines):
            if not line.strip():
                is_new_sequence = True
                continue
            if line.startswith("#"):
                continue
            row = line.rstrip().split("\t")
            if len(row) != _CONLLU_FIELDS or not row[0][:1].isdigit():
                raise InputError(
                    f"{self.name}, line {self._line + number}: a CoNLL-U line has an id and 9 more fields, separated "
                    f"by tabs, and this has {len(row)} in all; correct it, or use --format columns"
                )
            if row[0].isdigit():
                if is_new_sequence:
                    first_tokens.append(len(token_lines))
                    is_new_sequence = False
                token_lines.append(number)
                words += row[1:]

        def rewrite(labels: list[str]) -> str:
            for number, label in zip(token_lines, labels, strict=True):
                row = lines[number].rstrip().split("\t")
                row[self._label_column + 1] = label
                lines[number] = "\t".join(row)
            return "\n".join(lines)

        starts = np.array([*first_tokens, len(token_lines)])
        cells = self._words.ids(words, add=True).reshape(-1, len(CONLLU_COLUMNS))
        locate = self._places(np.array(token_lines))
        return Block(self.name, starts, self._words, cells, self._label_column, locate, rewrite=rewrite)

    def _require_known_attribute(self, ids: np.ndarray, tokens: int, names: Lexicon) -> None:
        """Refuse a file with none of the model's attributes.

        Any text can be read as attributes, so a file of columns would otherwise get the same label on every line.
        """
        is_conclusive = tokens >= _MIN_TOKENS_TO_REFUSE or (tokens > 0 and not len(ids))
        if is_conclusive and len(names) and not (ids >= 0).any():
            raise InputError(
                f"{self.name}: holds none of the model's attributes; give lines of a label and then attributes, "
                "separated by tabs, or --format crfsuite if that is what they are"
            )

    def _attribute_block(self, text: str, names: Lexicon, add: bool) -> Block:
        labels_and_values = Lexicon()
        parsed = fields.split_attributes(as_bytes(text), labels_and_values, names, add)
        texts = labels_and_values.strings()
        lines = np.flatnonzero(parsed.labels != fields.NO_LABEL)
        labels = parsed.labels[lines]
        starts = sequence_starts(lines)
        locate = self._places(lines)
        entry_starts = starts_of(parsed.counts[lines])
        values = _attribute_values(parsed.values, texts, entry_starts, locate)
        if self._is_detected and not add and self._line == self._first_line:
            self._require_known_attribute(parsed.ids, len(lines), names)
        tokens = Rows(entry_starts, parsed.ids, values).without_negatives()

        # So far a line such as "@weight:2" is a token with that label. Take such lines out.
        weights = None
        is_weight = np.array([label.startswith(_WEIGHT_PREFIX) for label in texts], bool)[labels]
        if is_weight.any():
            sequence_of = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
            weights = np.ones(len(starts) - 1)
            for token in np.flatnonzero(is_weight).tolist():
                weights[sequence_of[token]] = _parse_weight(texts[labels[token]], locate(token))
            kept = np.flatnonzero(~is_weight)
            kept_sequences, lengths = np.unique(sequence_of[kept], return_counts=True)
            starts = starts_of(lengths)
            weights = weights[kept_sequences]
            tokens = tokens.take(kept)
            labels = labels[kept]
            locate = self._places(lines[kept])

        distinct_labels, inverse = np.unique(labels, return_inverse=True)
        label_words = self._words.ids([texts[label].strip(" ") for label in distinct_labels.tolist()], add=True)
        return Block(self.name, starts, self._words, label_words[inverse, None], 0, locate, tokens, weights)
