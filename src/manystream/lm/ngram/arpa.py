"""Read and write ARPA files."""

import re
import warnings
from collections.abc import Iterator

import numpy as np

from manystream.kernels.arpa import BAD_FIELDS, BAD_NUMBER, HEADING, IMPOSSIBLE, TEXT_END, UNLISTED_WORD, Entries
from manystream.kernels.arpa.cpu import Lines
from manystream.lm.ngram.levels import Level, as_trie, find
from manystream.lm.ngram.notes import PREFIXES, notes_of, tokenizer_of
from manystream.lm.ngram.table import NgramPredictor
from manystream.lm.text.reading import END, SPELLINGS, START, UNKNOWN
from manystream.lm.text.vocabulary import Vocabulary
from manystream.runtime.errors import InputError
from manystream.runtime.families import NGRAM
from manystream.runtime.files import FilePath, decode, display_name, reading, whole_lines
from manystream.runtime.outputs import creating

MAX_ORDER = 20
_WRITTEN_AT_ONCE = 1 << 14
_CAUSES = {
    BAD_NUMBER: "a log probability must be a number up to 0, and a back-off a number",
    BAD_FIELDS: "a line must hold a log probability, {order} word(s) and perhaps a back-off",
    UNLISTED_WORD: "it uses a word that is not among the 1-grams",
}
_NOT_A_MODEL = "not a manystream model, an rnnlm model or an ARPA file, or cut short; give a whole file of those kinds"


class _Cursor:
    """A place in a file that arrives in blocks of whole lines."""

    def __init__(self, blocks: Iterator[str], name: str) -> None:
        self._blocks, self.name = blocks, name
        self.text, self.at, self._lines_before = b"", 0, 0

    def has_more(self) -> bool:
        if self.at == len(self.text):
            self._lines_before += self.text.count(b"\n")
            self.text, self.at = next(self._blocks, "").encode(), 0
        return bool(self.text)

    def error(self, cause: str, ahead: int = 0) -> InputError:
        """About the line last read, or with `ahead` the next."""
        line = self._lines_before + self.text.count(b"\n", 0, self.at) + ahead
        return InputError(f"{self.name}, line {line}: {cause}; repair the ARPA file, or fetch it again")

    def line(self, if_none: InputError | None = None) -> bytes:
        """The next line that is not blank."""
        while self.has_more():
            start, self.at = self.at, self.text.index(b"\n", self.at) + 1
            if line := self.text[start : self.at].strip():
                return line
        raise if_none or self.error("the file is cut short, with no \\end\\")


def _counts(cursor: _Cursor) -> tuple[list[int], list[bytes]]:
    """Reads up to the first heading. Returns each order's count, and the notes on the tokenizer."""
    notes, counts = list[bytes](), list[int]()
    while (line := cursor.line(InputError(f"{cursor.name}: {_NOT_A_MODEL}"))).lower() != b"\\data\\":
        if line.split()[0] in (b"iARPA", b"qARPA"):  # interpolated or quantised, though the rest looks the same
            raise InputError(
                f"{cursor.name}: IRSTLM's own {line[:5].decode()} format, whose numbers are not ARPA's; "
                f"convert it with compile-lm --text=yes {cursor.name} OUT.arpa"
            )
        if line.startswith(PREFIXES):
            notes.append(line)
    while match := re.fullmatch(rb"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})", line := cursor.line(), re.IGNORECASE):
        if int(match[1]) != len(counts) + 1 or len(counts) == MAX_ORDER:
            raise cursor.error(f"orders must count up from 1, to {MAX_ORDER} at most")
        counts.append(int(match[2]))
    if not counts or line.lower() != b"\\1-grams:":
        raise cursor.error("expected 'ngram N=COUNT' lines and then \\1-grams:")
    return counts, notes


def _unigrams(cursor: _Cursor) -> tuple[dict[bytes, tuple[float, float]], int, bytes]:
    """Return each word's score and back-off, the number of lines, and the heading that follows."""
    found: dict[bytes, tuple[float, float]] = {}
    count = 0
    while not (line := cursor.line()).startswith(b"\\"):
        count += 1
        fields = line.split()
        if len(fields) not in (2, 3):
            raise cursor.error(_CAUSES[BAD_FIELDS].format(order=1))
        try:
            score, backoff = float(fields[0]), float([*fields, b"0"][2])
        except ValueError:
            score = backoff = np.nan
        if not (score <= 0 and backoff < 1e38):
            raise cursor.error(_CAUSES[BAD_NUMBER])
        if fields[1] in found and fields[1] == END.encode():  # a common recipe for wav2vec2 adds a second one
            warnings.warn(f"{cursor.name} lists {END} twice; the first counts, as in KenLM", stacklevel=2)
            continue
        if fields[1] in found:
            raise cursor.error(f"the word {fields[1].decode()} is listed twice")
        found[fields[1]] = tuple(IMPOSSIBLE if value < -1e38 else value for value in (score, backoff))  # type: ignore[assignment]
    return found, count, line


def _entries(cursor: _Cursor, lines: Lines, order: int) -> Entries:
    blocks = [lines.parse(b"\n", 0, order)[0]]
    while cursor.has_more():
        entries, cursor.at, reason = lines.parse(cursor.text, cursor.at, order)
        blocks.append(entries)
        if reason == HEADING:
            break
        if reason != TEXT_END:
            error = cursor.error(_CAUSES[reason].format(order=order), ahead=1)
            cursor.line()
            raise error if cursor.has_more() else cursor.error("the file is cut short, with no \\end\\")
    return Entries(*map(np.concatenate, zip(*blocks, strict=True)))


def _insert(levels: list[Level], entries: Entries, width: int) -> np.ndarray:
    """Add entries to their level, after any prefixes that pruning took from the file. Returns their places."""
    ids, order = entries.ids, entries.ids.shape[1]
    prefixes = ids[:, 0].astype(np.int64)
    for n in range(1, order - 1):
        prefixes = find(levels[n], width, prefixes, ids[:, n])
    if (prefixes < 0).any():
        missing = np.unique(ids[prefixes < 0, :-1], axis=0)
        _insert(levels, Entries(missing, *np.full((len(missing), 2), [np.nan, 0], np.float32).T), width)
        return _insert(levels, entries, width)
    old = levels[order - 1]
    keys, *numbers = map(np.append, old, (prefixes * width + ids[:, -1], entries.scores, entries.backoffs))
    ranks = np.argsort(keys)
    levels[order - 1] = Level(keys[ranks], *(array[ranks] for array in numbers))
    places = np.empty_like(ranks)
    places[ranks] = np.arange(len(ranks))
    if order < len(levels):  # the entries above name their prefixes by place, and the old ones have moved
        above = levels[order].keys
        above[:] = places[above // width] * width + above % width
    return places[len(old.keys) :]


def _vocabulary(cursor: _Cursor, unigrams: dict[bytes, tuple[float, float]]) -> tuple[list[bytes], Vocabulary]:
    """The file's words in our order, `</s>` first and `<s>` last, and the vocabulary."""
    spellings = {mark: mark.encode() for mark in (END, START, UNKNOWN)}
    for spelling, mark in SPELLINGS.items():
        if spellings[mark] not in unigrams and spelling.encode() in unigrams:
            spellings[mark] = spelling.encode()
    if spellings[END] not in unigrams:
        raise cursor.error(f"the 1-grams have no {END}")
    unigrams.setdefault(spellings[START], (IMPOSSIBLE, 0))
    marks = {spelling: mark for mark, spelling in spellings.items()}
    listed = [spellings[END], *(word for word in unigrams if marks.get(word, UNKNOWN) == UNKNOWN), spellings[START]]
    words = [marks.get(word) or word.decode() for word in listed[:-1]]
    return listed, Vocabulary(words, np.zeros(len(words)), closed=spellings[UNKNOWN] not in unigrams)


def _parse(cursor: _Cursor) -> NgramPredictor:
    counts, notes = _counts(cursor)
    unigrams, found, heading = _unigrams(cursor)
    listed, vocabulary = _vocabulary(cursor, unigrams)
    numbers = np.array([unigrams[word] for word in listed], np.float32).T.copy()
    levels, lines = [Level(np.arange(len(listed)), *numbers)], Lines(listed)
    for order, count in enumerate(counts, 1):
        if order > 1:
            entries = _entries(cursor, lines, order)
            found, heading = len(entries.ids), cursor.line()
            levels.append(Level(np.empty(0, np.int64), *np.empty((2, 0), np.float32)))
            places = _insert(levels, entries, len(listed))
            if len(twice := np.flatnonzero(np.diff(levels[-1].keys) == 0)):
                words = b" ".join(listed[word] for word in entries.ids[places == twice[0]][0]).decode()
                raise cursor.error(f"'{words}' is listed twice in the section above")
        if found != count:
            raise cursor.error(f"the section above has {found:,} {order}-grams, and the header says {count:,}")
        wanted = f"\\{order + 1}-grams:" if order < len(counts) else "\\end\\"
        if heading.lower() != wanted.encode():
            raise cursor.error(f"expected {wanted}")
    trie = as_trie(levels)
    try:
        return NgramPredictor(vocabulary, tokenizer_of(notes, vocabulary.words), trie)
    except ValueError as error:
        raise InputError(
            f"{cursor.name}: the tokenizer in its first lines is damaged ({error!s:.80}); fetch the file again"
        ) from None


def read(path: FilePath, encoding: str) -> NgramPredictor:
    name = display_name(path)
    with reading(path) as file:
        start = file.peek()[:200]
        if start.startswith(b"mmap lm"):
            raise InputError(f"{name}: a KenLM binary; give the ARPA file that it was built from")
        if re.match(rb"Q?blmt", start):
            raise InputError(f"{name}: an IRSTLM binary; convert it with compile-lm --text=yes {name} OUT.arpa")
        if b"\0" in start and "16" not in encoding:
            raise InputError(f"{name}: {_NOT_A_MODEL}, named .gz, .bz2 or .xz if it is compressed")
        return _parse(_Cursor(whole_lines(decode(file, name, encoding, is_model=True)), name))


def write(table: NgramPredictor, path: FilePath) -> None:
    lines = Lines([word.encode() for word in (*table.vocabulary.words, START)])
    with creating(path, NGRAM) as file:
        file.write(b"\n".join([*notes_of(table.tokenizer), b"\\data\\\n"]))
        for order, count in enumerate(table.counts, 1):
            file.write(b"ngram %d=%d\n" % (order, count))
        for order, span in enumerate(table.spans, 1):
            file.write(b"\n\\%d-grams:\n" % order)
            for start in range(0, len(span), _WRITTEN_AT_ONCE):
                file.write(lines.format(table.entries(order, span[start : start + _WRITTEN_AT_ONCE])))
        file.write(b"\n\\end\\\n")
