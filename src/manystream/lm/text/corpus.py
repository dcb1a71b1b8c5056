"""Text as ids in a memory-mapped file, so that memory does not grow with its length."""

import mmap
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from manystream.lm.text.reading import END, UNKNOWN, Source
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import END_ID, UNSEEN_CODE, Vocabulary, as_sentences, mark_codes
from manystream.runtime.errors import InputError
from manystream.runtime.outputs import writing

_BLOCK_TOKENS = 1 << 17
_MOST_SHUFFLED_TOKENS = 1 << 26  # so that the table of sentences stays small


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """All the indices of these ranges, one range after another."""
    return np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())


class Spelled(NamedTuple):
    """Word i is codes[starts[i] : starts[i] + lengths[i]]."""

    codes: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    def of(self, numbers: np.ndarray | slice) -> np.ndarray:
        """Return the codes of these words, one word after another."""
        if (self.lengths == 1).all():
            return self.codes[self.starts][numbers]
        return self.codes[spans(self.starts[numbers], self.lengths[numbers])]

    def pick(self, numbers: np.ndarray) -> "Spelled":
        return Spelled(self.codes, self.starts[numbers], self.lengths[numbers])

    def mirrored(self) -> "Spelled":
        """Return the words with their tokens from last to first, as a right-to-left model reads them."""
        return Spelled(self.codes[::-1], len(self.codes) - self.starts - self.lengths, self.lengths)


class Corpus:
    """Word ids, with END_ID after each sentence. The file has no name, so even a killed run leaves nothing."""

    def __init__(self, blocks: Iterable[np.ndarray], name: str) -> None:
        self.name, self.checksum = name, 0
        with writing(tempfile.gettempdir(), "set TMPDIR to another folder"), tempfile.TemporaryFile() as file:
            for block in blocks:
                data = block.astype(np.int32, copy=False).tobytes()
                self.checksum = zlib.crc32(data, self.checksum)
                file.write(data)
            file.flush()
            if file.tell() == 0:
                raise InputError(f"{name}: holds no words; give text with one sentence a line")
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._ids = np.frombuffer(self._map, np.int32)

    def __len__(self) -> int:
        return len(self._ids)

    def read(self, positions: np.ndarray | slice) -> np.ndarray:
        """A copy of these ids. Positions wrap around, so the id before the first is END_ID."""
        ids = self._ids[positions].copy() if isinstance(positions, slice) else self._ids[positions % len(self)]
        if hasattr(mmap, "MADV_DONTNEED"):  # the pages stay in the file cache but leave this process
            self._map.madvise(mmap.MADV_DONTNEED)
        return ids

    def blocks(self, spans: Iterable[tuple[int, int]] | None = None) -> Iterator[np.ndarray]:
        for start, stop in [(0, len(self))] if spans is None else spans:
            for at in range(start, stop, _BLOCK_TOKENS):
                yield self.read(slice(at, min(at + _BLOCK_TOKENS, stop)))

    def reversed(self) -> "Corpus":
        """From the last word to the first, again with END_ID after each sentence."""
        stops = range(len(self) - 1, 0, -_BLOCK_TOKENS)
        blocks = (self.read(slice(max(0, stop - _BLOCK_TOKENS), stop))[::-1] for stop in stops)
        return Corpus(chain(blocks, [np.array([END_ID])]), self.name)

    def shuffled(self) -> "Corpus":
        """Return the same text in a fixed random order of sentences, or of short runs of them if it is huge."""
        run = 1 + len(self) // _MOST_SHUFFLED_TOKENS
        offsets = range(0, len(self), _BLOCK_TOKENS)
        cuts = [at + 1 + np.flatnonzero(ids == END_ID)[::run] for at, ids in zip(offsets, self.blocks(), strict=True)]
        bounds = np.unique(np.concatenate([[0, len(self)], *cuts]))
        order = np.random.default_rng(0).permutation(len(bounds) - 1)
        starts, lengths = bounds[order], np.diff(bounds)[order]

        def blocks() -> Iterator[np.ndarray]:
            batches = np.flatnonzero(np.diff(lengths.cumsum() // _BLOCK_TOKENS)) + 1
            for rows in np.split(np.arange(len(order)), batches):
                yield self.read(spans(starts[rows], lengths[rows]))

        return Corpus(blocks(), self.name)

    def count(self, code: int) -> int:
        return sum(int((ids == code).sum()) for ids in self.blocks())

    def renumbered(self, new_ids: np.ndarray, spans: Iterable[tuple[int, int]] | None = None) -> "Corpus":
        """Return the text, or these spans of it, with new_ids[i] for id i. UNSEEN_CODE stays."""
        return Corpus((np.where(ids == UNSEEN_CODE, ids, new_ids[ids]) for ids in self.blocks(spans)), self.name)

    def counts(self, words: int, spans: Iterable[tuple[int, int]] | None = None) -> np.ndarray:
        totals = np.zeros(words, np.int64)
        for block in self.blocks(spans):
            np.add.at(totals, block[block >= 0], 1)
        return totals

    def sentence_starts_near(self, positions: np.ndarray, reach: int) -> np.ndarray:
        """For each position, the nearest start of a sentence, or the position itself if none is in reach."""
        steps = np.array(sorted(range(-reach, reach + 1), key=abs))
        follows_end = self.read(positions[:, None] + steps - 1) == END_ID
        return positions + steps[follows_end.argmax(axis=1)]


def number_all_words(source: Source, tokenizer: Tokenizer) -> tuple[Corpus, list[str]]:
    """Number words in order of first use. Returns the corpus and the word of each id."""
    marks = mark_codes(unknown_id=1)
    ids = defaultdict(count(2).__next__, marks)
    blocks = (np.fromiter(map(ids.__getitem__, tokens), np.int32, len(tokens)) for tokens in tokenizer.tokens(source))
    return Corpus(as_sentences(blocks), source.name), [END, UNKNOWN, *list(ids)[len(marks) :]]


def number_known_words(source: Source, tokenizer: Tokenizer, vocabulary: Vocabulary) -> Corpus:
    """Words outside the vocabulary are left as UNSEEN_CODE."""
    return Corpus(as_sentences(map(vocabulary.codes, tokenizer.tokens(source))), source.name)


def as_known(ids: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    return np.where(ids == UNSEEN_CODE, np.int32(vocabulary.unknown_id), ids)
