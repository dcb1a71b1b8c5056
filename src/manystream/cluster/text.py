"""Text as an RDD of numbered blocks: read, counted and dealt into shards, all on the executors."""

import io
import math
import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from glob import has_magic
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np
from fsspec.utils import infer_compression

from manystream.cluster import storage
from manystream.lm.text.corpus import with_unknown_id
from manystream.lm.text.reading import END, MOST_SAMPLED_FILES, UNKNOWN, Source
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import END_ID, Vocabulary, as_sentences, mark_codes
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.files import check_encoding, codec_of, decode, reading

TRAIN, VALID = 0, 1
_RANGE_BYTES = 1 << 25
_MOST_BUCKETS, _SPARE_WORDS = 64, 1000
_LONGEST_KEPT_WHOLE = 256  # tokens of a sentence, when shards are cut
_SENTENCE_CHARACTERS = 100  # roughly, for taking a sample
_MARKS = mark_codes(unknown_id=1)


class _Range(NamedTuple):
    """The lines that start in these bytes of a file. With no `length`, all of it."""

    uri: str
    encoding: str
    start: int = 0
    length: int | None = None

    def blocks(self) -> Iterator[str]:
        system, path = storage.locate(self.uri)
        with storage.finding(self.uri):
            file = system.open(path)
        with file:
            if self.length is None:
                with reading(self.uri, file) as whole:
                    yield from decode(whole, self.uri, self.encoding, math.inf)
            else:
                file.seek(max(0, self.start - 1))
                skipped = len(file.readline()) - 1 if self.start else 0
                raw = file.read(max(0, self.length - skipped))
                raw += file.readline() if raw[-1:] not in (b"\n", b"") else b""
                try:
                    yield from decode(io.BufferedReader(io.BytesIO(raw)), self.uri, self.encoding, math.inf)
                except InputError:
                    Counter(map(len, _Range(*self[:2]).blocks()))  # raises it again, with the line in the whole file
                    raise
        yield "\n"

    def source(self) -> Source:
        return Source.of_blocks(self.blocks(), self.uri)


def _files(uri: str) -> dict[str, int]:
    """A file, a folder or a pattern. Hidden files, and Spark's own such as _SUCCESS, are left out of the latter two."""
    system, path = storage.locate(uri)
    with storage.finding(uri):
        if system.isfile(path):
            return {uri: system.size(path)}
        found = system.glob(path, detail=True) if has_magic(path) else system.find(path, detail=True)
    files = {
        system.unstrip_protocol(name) if "://" in uri else name: entry["size"]
        for name, entry in sorted(found.items())
        if entry["type"] == "file" and not name.rpartition("/")[2].startswith(("_", "."))
    }
    if not files:
        raise InputError(f"{uri}: no such file; {storage.SHARED}")
    return files


class Text:
    """A URI or a list of them, an RDD of sentences, or a DataFrame of one column of them."""

    def __init__(self, text: Any, encoding: str) -> None:
        check_encoding(encoding)
        self._encoding, self.files, self.name = encoding, {}, "the text"
        if hasattr(text, "columns"):
            if len(text.columns) != 1:
                raise OptionError(f"the DataFrame has {len(text.columns)} columns; select the one with the sentences")
            text = text.dropna().rdd.map(lambda row: row[0])
        self._sentences = text if hasattr(text, "mapPartitions") else None
        if self._sentences is None:
            uris = [storage.absolute(uri) for uri in ([text] if isinstance(text, str | os.PathLike) else text)]
            self.files = {name: size for uri in uris for name, size in _files(uri).items()}
            self.name = ", ".join(uris[:3])

    def sample(self, size: int) -> list[str]:
        """As `Source.sample`. This is all of the text that the driver reads."""
        if self._sentences is not None:
            return Source(iter(self._sentences.take(size // _SENTENCE_CHARACTERS))).sample(size)
        uris = list(self.files)[:: -(-len(self.files) // MOST_SAMPLED_FILES)]
        return [_Range(uri, self._encoding).source().sample(size // len(uris))[0] for uri in uris]

    def numbered(self, context: Any, tokenizer: Tokenizer, workers: int) -> Any:
        """An RDD of blocks of whole sentences: the words of each as one string, and ids into END, UNKNOWN and those."""
        if self._sentences is not None:
            return self._sentences.mapPartitions(lambda sentences: _number(Source(iter(sentences)), tokenizer))
        length, ranges = min(_RANGE_BYTES, sum(self.files.values()) // workers + 1), []
        for uri, size in self.files.items():
            can_be_cut = not infer_compression(uri) and "\n".encode(codec_of(self._encoding)) == b"\n"
            cuts = [(start, length) for start in range(0, size, length)] if can_be_cut else [(0, None)]
            ranges += [_Range(uri, self._encoding, *cut) for cut in cuts]
        slices = max(1, min(len(ranges), 64 * workers))
        return context.parallelize(ranges, slices).flatMap(lambda own: _number(own.source(), tokenizer))


def _number(source: Source, tokenizer: Tokenizer) -> Iterator[tuple[str, np.ndarray]]:
    for tokens in tokenizer.lines(source):
        ids = defaultdict(count(2).__next__, _MARKS)
        for block in as_sentences([np.fromiter(map(ids.__getitem__, tokens), np.int32, len(tokens))]):
            yield " ".join(list(ids)[len(_MARKS) :]), block


class Census(NamedTuple):
    words: list[str]  # END, UNKNOWN, and then in order of first use
    counts: np.ndarray
    sizes: list[int]  # tokens in each partition

    @property
    def checksum(self) -> int:
        """Of the commonest words' counts only: which rare words are left out depends on the partitions."""
        return zlib.crc32(np.append(np.sort(self.counts[2:])[-_SPARE_WORDS:], sum(self.sizes)).tobytes())


def _count_partition(buckets: int, index: int, blocks: Iterable[tuple[str, np.ndarray]]) -> Iterator[tuple[int, Any]]:
    counts: Counter[str] = Counter()
    for words, ids in blocks:
        spelt = [END, UNKNOWN, *words.split()]
        counts.update(dict(zip(spelt, np.bincount(ids, minlength=len(spelt)).tolist(), strict=True)))
    yield buckets, (index, counts.total(), counts.pop(END, 0))
    counts.pop(UNKNOWN, 0)
    dealt = defaultdict(list)
    for place, (word, times) in enumerate(counts.items()):
        dealt[zlib.crc32(word.encode()) % buckets].append((index << 32 | place, word, times))
    yield from dealt.items()


def _merge_bucket(buckets: int, most: int, record: tuple[int, Iterable[Any]]) -> tuple[bool, list[Any]]:
    bucket, lists = record
    if bucket == buckets:
        return True, sorted(lists)
    counts: Counter[str] = Counter()
    firsts: dict[str, int] = {}
    for entries in lists:
        for first, word, times in entries:
            counts[word] += times
            firsts[word] = min(first, firsts.get(word, first))
    return False, [(firsts[word], word, times) for word, times in counts.most_common(most)]


def take_census(numbered: Any, most_words: int) -> Census:
    """Words far below the `most_words` most frequent count as UNKNOWN, and never reach the driver."""
    buckets = min(_MOST_BUCKETS, numbered.getNumPartitions())
    counted = numbered.mapPartitionsWithIndex(partial(_count_partition, buckets)).groupByKey(buckets)
    merged = counted.map(partial(_merge_bucket, buckets, 2 * most_words // buckets + _SPARE_WORDS)).collect()
    totals: list[Any] = next((entries for is_total, entries in merged if is_total), [])
    entries = sorted(entry for is_total, entries in merged if not is_total for entry in entries)
    sizes, counts = [size for _, size, _ in totals], np.array([0, 0, *(times for _, _, times in entries)], np.int64)
    counts[0] = sum(ends for _, _, ends in totals)
    counts[1] = sum(sizes) - counts.sum()
    return Census([END, UNKNOWN, *(word for _, word, _ in entries)], counts, sizes)


class Dealing(NamedTuple):
    """Copy c of the model trains on the c-th stretch of the text, which goes to each of its parts."""

    vocabulary: Any  # broadcast
    sizes: list[int]
    held_out: int
    copies: int
    parts: int

    def _codes(self, words: str, ids: np.ndarray) -> np.ndarray:
        vocabulary: Vocabulary = self.vocabulary.value
        return vocabulary.codes([END, UNKNOWN, *words.split()])[ids]

    def _to(self, copy: int, order: tuple[int, int], ids: np.ndarray) -> Iterator[tuple[Any, bytes]]:
        """Copy −1 is validation text, which all workers get. Its unknown words stay marked, to be counted."""
        ids = ids if copy < 0 else with_unknown_id(ids, self.vocabulary.value)
        workers = range(self.copies * self.parts) if copy < 0 else range(copy * self.parts, (copy + 1) * self.parts)
        return (((worker, VALID if copy < 0 else TRAIN, *order), ids.tobytes()) for worker in workers)

    def _deal(self, index: int, blocks: Iterable[tuple[str, np.ndarray]]) -> Iterator[tuple[Any, bytes]]:
        offset, total, runs = sum(self.sizes[:index]), sum(self.sizes), min(16, max(1, self.held_out // 500))
        for words, block in blocks:
            ids, places = self._codes(words, block), np.arange(len(block))
            starts = np.maximum.accumulate(np.where(np.roll(ids, 1) == END_ID, places, 0))
            starts = offset + np.where(places - starts < _LONGEST_KEPT_WHOLE, starts, places)
            is_held = np.abs(starts * runs % total - total // 2) < self.held_out // 2
            owners = np.where(is_held, -1, starts * self.copies // total)
            for first, last in pairwise([*np.flatnonzero(np.diff(owners, prepend=-2)).tolist(), len(ids)]):
                yield from self._to(int(owners[first]), (0, offset + first), ids[first:last])
            offset += len(ids)

    def _copy_to_all(self, index: int, blocks: Iterable[tuple[str, np.ndarray]]) -> Iterator[tuple[Any, bytes]]:
        for number, block in enumerate(blocks):
            yield from self._to(-1, (index, number), self._codes(*block))

    def shards(self, train: Any, valid: Any) -> Any:
        """A partition for each worker, of ((worker, TRAIN or VALID, …), bytes of int32 ids), in the text's order."""
        records = train.mapPartitionsWithIndex(self._deal)
        if valid is not None:
            records = records.union(valid.mapPartitionsWithIndex(self._copy_to_all))
        return records.repartitionAndSortWithinPartitions(self.copies * self.parts, lambda key: key[0])
