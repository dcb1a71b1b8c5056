"""A text as word ids in a memory-mapped file, so that memory use does not grow with the text's length."""

import mmap
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from manystream.lm.text.reading import END, UNKNOWN, Source
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.units import UnitNumbers
from manystream.lm.text.vocabulary import END_ID, UNSEEN_CODE, Vocabulary, as_sentences, mark_codes
from manystream.runtime.buffers import with_capacity
from manystream.runtime.errors import InputError
from manystream.runtime.outputs import writing

_BLOCK_TOKENS = 1 << 17
# A longer text is shuffled in runs of several sentences, so that the table of their bounds stays small.
_MAX_TOKENS_SHUFFLED_SINGLY = 1 << 26


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return all the indices in the ranges that have these starts and lengths, one range after another."""
    return np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())


class Spelled(NamedTuple):
    """Words, each spelt as any number of token codes. Word i is codes[starts[i] : starts[i] + lengths[i]]."""

    codes: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    def of(self, indices: np.ndarray | slice) -> np.ndarray:
        """Return the codes of the words at these indices, one word after another."""
        if (self.lengths == 1).all():
            return self.codes[self.starts][indices]
        return self.codes[spans(self.starts[indices], self.lengths[indices])]

    def pick(self, indices: np.ndarray) -> "Spelled":
        """Return the words at these indices. They share this object's array of codes."""
        return Spelled(self.codes, self.starts[indices], self.lengths[indices])

    def mirrored(self) -> "Spelled":
        """Return the words with their tokens from last to first, as a right-to-left model reads them."""
        return Spelled(self.codes[::-1], len(self.codes) - self.starts - self.lengths, self.lengths)


def empty_text_error(name: str) -> InputError:
    return InputError(f"{name}: holds no words; give text with one sentence a line")


class Corpus:
    """A text as int32 word ids, with END_ID after each sentence.

    The ids are in a temporary file that has no name, so even a run that is killed leaves nothing behind.
    """

    def __init__(self, blocks: Iterable[np.ndarray], name: str) -> None:
        self.name = name  # for messages
        self.checksum = 0
        with writing(tempfile.gettempdir(), "set TMPDIR to another folder"), tempfile.TemporaryFile() as file:
            for block in blocks:
                data = block.astype(np.int32, copy=False).tobytes()
                self.checksum = zlib.crc32(data, self.checksum)
                file.write(data)
            file.flush()
            if file.tell() == 0:
                raise empty_text_error(name)
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._ids = np.frombuffer(self._map, np.int32)

    def __len__(self) -> int:
        return len(self._ids)

    def read(self, positions: np.ndarray | slice) -> np.ndarray:
        """Return a copy of the ids at these positions. An array of them wraps around, so position −1 is END_ID."""
        ids = self._ids[positions].copy() if isinstance(positions, slice) else self._ids[positions % len(self)]
        if hasattr(mmap, "MADV_DONTNEED"):  # the pages stay in the file cache but leave this process
            self._map.madvise(mmap.MADV_DONTNEED)
        return ids

    def blocks(self, spans: Iterable[tuple[int, int]] | None = None) -> Iterator[np.ndarray]:
        """Yield the ids of the whole text, or of these (start, stop) spans, a block at a time."""
        if spans is None:
            spans = [(0, len(self))]
        for start, stop in spans:
            for block_start in range(start, stop, _BLOCK_TOKENS):
                yield self.read(slice(block_start, min(block_start + _BLOCK_TOKENS, stop)))

    def reversed(self) -> "Corpus":
        """Return the text from its last word to its first, again with END_ID after each sentence."""
        stops = range(len(self) - 1, 0, -_BLOCK_TOKENS)
        blocks = (self.read(slice(max(0, stop - _BLOCK_TOKENS), stop))[::-1] for stop in stops)
        return Corpus(chain(blocks, [np.array([END_ID])]), self.name)

    def shuffled(self) -> "Corpus":
        """Return the same text in a fixed random order of sentences, or of short runs of them if it is huge."""
        bounds = self._run_bounds(sentences_per_run=1 + len(self) // _MAX_TOKENS_SHUFFLED_SINGLY)
        order = np.random.default_rng(0).permutation(len(bounds) - 1)
        starts = bounds[order]
        lengths = np.diff(bounds)[order]

        def shuffled_blocks() -> Iterator[np.ndarray]:
            block_starts = np.flatnonzero(np.diff(lengths.cumsum() // _BLOCK_TOKENS)) + 1
            for runs in np.split(np.arange(len(order)), block_starts):
                yield self.read(spans(starts[runs], lengths[runs]))

        return Corpus(shuffled_blocks(), self.name)

    def _run_bounds(self, sentences_per_run: int) -> np.ndarray:
        """Return the positions that divide the text into runs of about this many sentences, both ends included."""
        bounds = [np.array([0, len(self)])]
        for offset, ids in zip(range(0, len(self), _BLOCK_TOKENS), self.blocks(), strict=True):
            end_marks = np.flatnonzero(ids == END_ID)
            bounds.append(offset + 1 + end_marks[::sentences_per_run])
        return np.unique(np.concatenate(bounds))

    def count(self, code: int) -> int:
        """Return how often one code occurs."""
        return sum(int((ids == code).sum()) for ids in self.blocks())

    def renumbered(self, new_ids: np.ndarray, spans: Iterable[tuple[int, int]] | None = None) -> "Corpus":
        """Return the text, or these spans of it, with new_ids[i] in place of id i. UNSEEN_CODE is kept."""
        return Corpus((np.where(ids == UNSEEN_CODE, ids, new_ids[ids]) for ids in self.blocks(spans)), self.name)

    def counts(self, words: int, spans: Iterable[tuple[int, int]] | None = None) -> np.ndarray:
        """Return how often each id below `words` occurs in the text, or in these spans of it."""
        totals = np.zeros(words, np.int64)
        for block in self.blocks(spans):
            np.add.at(totals, block[block >= 0], 1)
        return totals

    def sentence_starts_near(self, positions: np.ndarray, reach: int) -> np.ndarray:
        """Return the sentence start nearest to each position, or the position itself if none is within `reach`."""
        shifts = np.array(sorted(range(-reach, reach + 1), key=abs))
        is_start = self.read(positions[:, None] + shifts - 1) == END_ID
        return positions + shifts[is_start.argmax(axis=1)]


def _extended(buffer: np.ndarray, used: int, values: np.ndarray) -> np.ndarray:
    """Write values after the used part of a buffer, and return it, or a larger one if they did not fit."""
    buffer = with_capacity(buffer, used + len(values))
    buffer[used : used + len(values)] = values
    return buffer


def read_codes(
    source: Source, unit: str, spell: Callable[[list[str]], Spelled], threads: int = 1
) -> Iterator[np.ndarray]:
    """Yield the codes of a text in blocks. `spell` is given each distinct word or character once, in order of use."""
    numbers = UnitNumbers(unit)
    known = Spelled(np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0, np.int64))  # with room to grow
    units = 0
    codes = 0
    is_one_to_one = True
    for block in numbers.read(source, threads):
        if len(numbers.units) > units:
            new = spell(numbers.units[units:])
            new_codes = new.of(slice(None))
            known = Spelled(
                _extended(known.codes, codes, new_codes),
                _extended(known.starts, units, codes + new.lengths.cumsum() - new.lengths),
                _extended(known.lengths, units, new.lengths),
            )
            units += len(new.lengths)
            codes += len(new_codes)
            is_one_to_one &= bool((new.lengths == 1).all())
        yield known.codes.take(block) if is_one_to_one else known.pick(block).of(slice(None))


def number_all_words(source: Source, tokenizer: Tokenizer, threads: int = 1) -> tuple[Corpus, list[str]]:
    """Return the text as a corpus, and the word of each id: `</s>`, `<unk>`, and the rest in order of first use."""
    marks = mark_codes(unknown_id=1)
    ids = defaultdict(count(2).__next__, marks)  # looking up a new word gives it the next id

    def spell(units: list[str]) -> Spelled:
        tokens = list(tokenizer.cut(units))
        lengths = np.fromiter(map(len, tokens), np.int64, len(tokens))
        codes = np.fromiter(map(ids.__getitem__, chain.from_iterable(tokens)), np.int32)
        return Spelled(codes, lengths.cumsum() - lengths, lengths)

    blocks = read_codes(tokenizer.prepared(source), tokenizer.splitting, spell, threads)
    return Corpus(as_sentences(blocks), source.name), [END, UNKNOWN, *list(ids)[len(marks) :]]


def number_known_words(source: Source, tokenizer: Tokenizer, vocabulary: Vocabulary) -> Corpus:
    """Return the text as a corpus of the vocabulary's ids, with UNSEEN_CODE for any other word."""
    return Corpus(as_sentences(map(vocabulary.codes, tokenizer.tokens(source))), source.name)


def with_unknown_id(ids: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """Return the ids with that of `<unk>` in place of UNSEEN_CODE. A closed vocabulary changes nothing."""
    return np.where(ids == UNSEEN_CODE, np.int32(vocabulary.unknown_id), ids)
