"""Read ARPA files. One thread decodes the file, and all of them parse blocks of its lines."""

import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from manystream.kernels.arpa import BAD_FIELDS, BAD_NUMBER, IMPOSSIBLE, NO_FAULT, UNLISTED_WORD
from manystream.kernels.arpa.cpu import Lines
from manystream.kernels.ngram.cpu import MAX_ORDER
from manystream.lm.ngram.levels import Block, DuplicateError, TrieBuilder
from manystream.lm.ngram.notes import PREFIXES, tokenizer_of
from manystream.lm.ngram.table import NgramPredictor
from manystream.lm.ngram.words import arrange_words
from manystream.lm.text.reading import END
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, decode, display_name, reading, whole_lines
from manystream.runtime.threads import map_in_order

_CAUSES = {
    BAD_NUMBER: "a log probability must be a number up to 0, and a back-off a number",
    BAD_FIELDS: "a line must hold a log probability, {order} word(s) and perhaps a back-off",
    UNLISTED_WORD: "it uses a word that is not among the 1-grams",
}
_CUT_SHORT = "the file is cut short, with no \\end\\"
_NOT_A_MODEL = "not a manystream model, an rnnlm model or an ARPA file, or cut short; give a whole file of those kinds"
_HEADING = re.compile(rb"^[ \t\r\v\f]*\\", re.MULTILINE)
_COUNT = re.compile(rb"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})", re.IGNORECASE)
_LARGEST_FLOAT = 1e38
_BYTES_PARSED_AT_ONCE = 1 << 20


class _Passage(NamedTuple):
    """Some whole lines of one section."""

    text: bytes
    first_line: int
    ends_file: bool


class _Cursor:
    """A position in a file that arrives in blocks of whole lines."""

    def __init__(self, blocks: Iterator[str], name: str) -> None:
        self.name = name
        self._blocks = blocks
        self._text = b""
        self._position = 0
        self._lines_read = 0

    def _has_more(self) -> bool:
        if self._position == len(self._text):
            self._text = next(self._blocks, "").encode()
            self._position = 0
        return bool(self._text)

    def error(self, cause: str, line: int | None = None) -> InputError:
        """Return an error about a line, by default the one that was read last."""
        line = line or self._lines_read
        return InputError(f"{self.name}, line {line}: {cause}; repair the ARPA file, or fetch it again")

    def line(self, if_none: InputError | None = None) -> bytes:
        """Return the next line that is not blank."""
        while self._has_more():
            start = self._position
            self._position = self._text.index(b"\n", start) + 1
            self._lines_read += 1
            line = self._text[start : self._position].strip()
            if line:
                return line
        raise if_none or self.error(_CUT_SHORT)

    def section(self) -> Iterator[_Passage]:
        """Yield the lines before the next heading, in one passage or more."""
        heading = None
        while True:
            pieces: list[bytes] = []
            while not heading and sum(map(len, pieces)) < _BYTES_PARSED_AT_ONCE and self._has_more():
                heading = _HEADING.search(self._text, self._position) if b"\\" in self._text else None
                stop = heading.start() if heading else len(self._text)
                pieces.append(self._text[self._position : stop])
                self._position = stop
            passage = _Passage(b"".join(pieces), self._lines_read + 1, not self._has_more())
            self._lines_read += int(np.count_nonzero(np.frombuffer(passage.text, np.uint8) == ord("\n")))
            yield passage
            if heading or passage.ends_file:
                return


def _read_header(cursor: _Cursor) -> tuple[list[int], list[bytes]]:
    """Read up to the first heading. Return each order's count, and the notes on the tokenizer."""
    notes = []
    while (line := cursor.line(InputError(f"{cursor.name}: {_NOT_A_MODEL}"))).lower() != b"\\data\\":
        if line.split()[0] in (b"iARPA", b"qARPA"):  # interpolated or quantised, though the rest looks the same
            raise InputError(
                f"{cursor.name}: IRSTLM's own {line[:5].decode()} format, whose numbers are not ARPA's; "
                f"convert it with compile-lm --text=yes {cursor.name} OUT.arpa"
            )
        if line.startswith(PREFIXES):
            notes.append(line)
    counts: list[int] = []
    while match := _COUNT.fullmatch(line := cursor.line()):
        if int(match[1]) != len(counts) + 1 or len(counts) == MAX_ORDER:
            raise cursor.error(f"orders must count up from 1, to {MAX_ORDER} at most")
        counts.append(int(match[2]))
    if not counts or line.lower() != b"\\1-grams:":
        raise cursor.error("expected 'ngram N=COUNT' lines and then \\1-grams:")
    return counts, notes


def _read_unigrams(cursor: _Cursor) -> tuple[dict[str, tuple[float, float]], int, bytes]:
    """Return each word's score and back-off, the number of lines, and the heading that follows."""
    unigrams: dict[str, tuple[float, float]] = {}
    count = 0
    while not (line := cursor.line()).startswith(b"\\"):
        count += 1
        fields = line.split()
        if len(fields) not in (2, 3):
            raise cursor.error(_CAUSES[BAD_FIELDS].format(order=1))
        try:
            score = float(fields[0])
            backoff = float(fields[2]) if len(fields) == 3 else 0.0
        except ValueError:
            raise cursor.error(_CAUSES[BAD_NUMBER]) from None
        if not (score <= 0 and backoff < _LARGEST_FLOAT):
            raise cursor.error(_CAUSES[BAD_NUMBER])
        word = fields[1].decode()
        if word not in unigrams:
            unigrams[word] = score, backoff
        elif word == END:  # a common recipe for wav2vec2 adds a second one
            warnings.warn(f"{cursor.name} lists {END} twice; the first counts, as in KenLM", stacklevel=2)
        else:
            raise cursor.error(f"the word {word} is listed twice")
    return unigrams, count, line


def _read_section(cursor: _Cursor, lines: Lines, builder: TrieBuilder, threads: int) -> list[Block]:
    """Return the n-grams of the order after the builder's highest."""
    order = len(builder.levels) + 1

    def parse(passage: _Passage) -> Block:
        parsed = lines.parse(passage.text, order)
        if parsed.fault != NO_FAULT:
            is_last_line = passage.ends_file and b"\n" not in passage.text[parsed.stop :].strip()
            cause = _CUT_SHORT if is_last_line else _CAUSES[parsed.fault].format(order=order)
            raise cursor.error(cause, passage.first_line + passage.text.count(b"\n", 0, parsed.stop))
        return builder.locate(parsed.entries)

    return list(map_in_order(parse, cursor.section(), threads))


def _check_section_end(cursor: _Cursor, counts: list[int], order: int, found: int, heading: bytes) -> None:
    if found != counts[order - 1]:
        raise cursor.error(f"the section above has {found:,} {order}-grams, and the header says {counts[order - 1]:,}")
    wanted = f"\\{order + 1}-grams:" if order < len(counts) else "\\end\\"
    if heading.lower() != wanted.encode():
        raise cursor.error(f"expected {wanted}")


def _parse(cursor: _Cursor, threads: int) -> NgramPredictor:
    counts, notes = _read_header(cursor)
    unigrams, found, heading = _read_unigrams(cursor)
    try:
        spellings, vocabulary = arrange_words(list(unigrams))
    except ValueError as error:
        raise cursor.error(str(error)) from None
    _check_section_end(cursor, counts, 1, found, heading)
    numbers = np.array([unigrams.get(word, (IMPOSSIBLE, 0)) for word in spellings])
    numbers[numbers < -_LARGEST_FLOAT] = IMPOSSIBLE
    builder = TrieBuilder.of_unigrams(numbers[:, 0], numbers[:, 1], threads)
    lines = Lines([word.encode() for word in spellings])
    for order in range(2, len(counts) + 1):
        blocks = _read_section(cursor, lines, builder, threads)
        found = sum(len(block.located.words) + len(block.orphans.ids) for block in blocks)
        heading = cursor.line()
        try:
            builder.add_level(blocks)
        except DuplicateError as error:
            ngram = " ".join(spellings[word] for word in error.args[0])
            raise cursor.error(f"'{ngram}' is listed twice in the section above") from None
        _check_section_end(cursor, counts, order, found, heading)
    try:
        tokenizer = tokenizer_of(notes, vocabulary.words)
    except ValueError as error:
        raise InputError(
            f"{cursor.name}: the tokenizer in its first lines is damaged ({error!s:.80}); fetch the file again"
        ) from None
    return NgramPredictor(vocabulary, tokenizer, builder.trie(), threads)


def read_arpa(path: FilePath, encoding: str, threads: int) -> NgramPredictor:
    """Read a plain or compressed file, or a pipe."""
    name = display_name(path)
    with reading(path) as file:
        start = file.peek()[:200]
        if start.startswith(b"mmap lm"):
            raise InputError(f"{name}: a KenLM binary cannot be read from a pipe; give the file's path")
        if re.match(rb"Q?blmt", start):
            raise InputError(f"{name}: an IRSTLM binary; convert it with compile-lm --text=yes {name} OUT.arpa")
        if b"\0" in start and "16" not in encoding:
            raise InputError(f"{name}: {_NOT_A_MODEL}, named .gz, .bz2 or .xz if it is compressed")
        return _parse(_Cursor(whole_lines(decode(file, name, encoding, is_model=True)), name), threads)
