"""A user's own words, which a model must keep whole."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np

from manystream.crf.characters import has_unspaced_letter, spelling
from manystream.kernels.segmentation import MAX_TRIE_DEPTH, Trie
from manystream.kernels.segmentation.cpu import number_pairs
from manystream.runtime.errors import DataError, InputError
from manystream.runtime.files import FilePath, check_readable, display_name, nonblank_lines

# The tag may come before the frequency, as in HanLP. A comma separates fields only before a frequency or a tag.
_ENTRY = re.compile(
    r"(?P<word>.+?)(?:[\s,;]+(?P<frequency>[0-9]+(?:\.[0-9]+)?))?(?:[\s,;]+(?P<tag>[A-Za-z]+))?[\s,;]*", re.DOTALL
)
_TAG_FIRST = re.compile(r"(?P<word>\S+)\s+(?P<tag>[A-Za-z]+)\s+(?P<frequency>[0-9]+)")


def _parse(line: str) -> tuple[str, float, str | None]:
    """Return the word, the frequency and the tag on a line. As in jieba, "New York" is a word and "York ns" is not."""
    match = _TAG_FIRST.fullmatch(line)
    if not (match and has_unspaced_letter(match["word"])):
        match = _ENTRY.fullmatch(line)
    assert match
    word, tag = match["word"], match["tag"]
    if tag and not match["frequency"] and not tag.islower() and not has_unspaced_letter(word):
        return line, 1, None
    return word, float(match["frequency"] or 1), tag


class Dictionary:
    """Words to keep whole, from a file in jieba's layout or from its lines: a word, a frequency and a tag.

    The last two may be left out. A frequency of 0 takes a word off the list, and any other makes no difference.
    """

    def __init__(self, source: FilePath | Iterable[str], encoding: str = "utf-8") -> None:
        self._tags: dict[str, str | None] = {}
        for location, line in _located_lines(source, encoding):
            word, frequency, tag = _parse(line)
            if len(word) > MAX_TRIE_DEPTH:
                raise InputError(f"{location}: a word has over {MAX_TRIE_DEPTH} characters; give one word on each line")
            if frequency:
                self._tags[spelling(word)] = tag
            else:
                self._tags.pop(spelling(word), None)
        self._trie = _build_trie(self._tags)

    def __len__(self) -> int:
        return len(self._tags)

    def tag_of(self, word: str) -> str | None:
        """Return the tag that the dictionary gives a word, if any."""
        return self._tags.get(spelling(word))


DictionarySource: TypeAlias = Dictionary | FilePath | Iterable[str] | None


def as_dictionary(source: DictionarySource, encoding: str = "utf-8") -> Dictionary | None:
    """Return a dictionary that has been read already, or read it."""
    return source if source is None or isinstance(source, Dictionary) else Dictionary(source, encoding)


def _located_lines(source: FilePath | Iterable[str], encoding: str) -> Iterator[tuple[str, str]]:
    if isinstance(source, str | os.PathLike):
        check_readable(source)
        name = display_name(source)
        for number, line in nonblank_lines(source, encoding):
            yield f"{name}, line {number}", line
        return
    for index, line in enumerate(source):
        if not isinstance(line, str):
            raise DataError(f"dictionary[{index}]: {line!r:.60} is not a string; give words, or a file's lines")
        if line.strip():
            yield f"dictionary[{index}]", line.strip()


def _build_trie(words: Iterable[str]) -> Trie:
    nodes = {"": 0}  # by prefix
    parents = []
    codes = []
    word_nodes = []
    for word in words:
        for length in range(1, len(word) + 1):
            if word[:length] not in nodes:
                nodes[word[:length]] = len(nodes)
                parents.append(nodes[word[: length - 1]])
                codes.append(ord(word[length - 1]))
        word_nodes.append(nodes[word])
    children, _ = number_pairs(np.array(parents, int), np.array(codes, int), len(nodes))  # in the order of `nodes`
    is_word = np.zeros(len(nodes), np.int32)
    is_word[word_nodes] = 1
    return Trie(children, is_word)
