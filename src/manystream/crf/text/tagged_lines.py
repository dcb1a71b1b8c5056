"""Read lines of word/tag, and find the entities that their tags mark."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from manystream.crf.evaluation import Scheme, marks_chunks
from manystream.runtime.errors import InputError

Chunk = tuple[int, int, str]  # the first word, the end, and the type

_LINE_ID = re.compile(r"\d{8}-\d\d-\d{3}-\d{3}/m")  # with which People's Daily starts each paragraph
_READING = re.compile(r"(?<=.)\{[a-z]+\d\}$")  # its later editions give some words' pinyin
_COMPOUND_END = re.compile(r"(?P<token>.+/[^/\]]+)\]/?(?P<tag>[A-Za-z]\w*)")
_PERSON = "nr"
_NAME_TAGS = (_PERSON, "ns", "nt")  # of people, places and organisations, in Peking University's set
_LONG_SURNAMES = frozenset(
    [
        "欧阳",
        "司马",
        "上官",
        "诸葛",
        "皇甫",
        "司徒",
        "夏侯",
        "令狐",
        "东方",
        "慕容",
        "尉迟",
        "公孙",
        "端木",
        "长孙",
        "宇文",
        "申屠",
    ]
)


class Tagged(NamedTuple):
    """The words of a paragraph, their tags, and the compounds that brackets mark."""

    words: list[str]
    tags: list[str]
    compounds: Sequence[Chunk] = ()


def parse(line: str, location: str) -> Tagged:
    """Return the contents of a line such as "[中央/n 电视台/n]nt 记者/n"."""
    tokens = line.split()
    if tokens and _LINE_ID.fullmatch(tokens[0]):
        del tokens[0]
    compounds = _take_out_brackets(tokens) if "]" in line else []
    words = []
    tags = []
    for token in tokens:
        word, _, tag = token.rpartition("/")
        if not word or not tag:
            raise InputError(
                f"{location}: {token[:40]!r} is not a word, a slash and a tag; give it a tag, or remove the line. "
                "Use --format segmented if the file has no tags"
            )
        words.append(_READING.sub("", word) if word[-1] == "}" else word)
        tags.append(tag)
    return Tagged(words, tags, compounds)


def _take_out_brackets(tokens: list[str]) -> list[Chunk]:
    """Remove the brackets of compounds from the tokens, and return the compounds. "[/w" is a word."""
    compounds = []
    openings = []
    for index, token in enumerate(tokens):
        while token[0] == "[" and token.rfind("/") > 1:
            token = token[1:]
            openings.append(index)
        closings = []
        while "]" in token and (match := _COMPOUND_END.fullmatch(token)):
            token = match["token"]
            closings.append(match["tag"])
        while closings and openings:
            compounds.append((openings.pop(), index + 1, closings.pop()))
        tokens[index] = token
    return compounds


def _name_chunks(tagged: Tagged) -> Iterator[Chunk]:
    """Yield the names that Peking University's tags mark. A surname is a word, and the given name after it another."""
    compounds = {first: (stop, tag) for first, stop, tag in tagged.compounds if tag in _NAME_TAGS}  # the outermost
    words, tags = tagged.words, tagged.tags
    index = 0
    while index < len(words):
        stop, tag = compounds.get(index, (index + 1, tags[index]))
        is_surname = len(words[index]) == 1 or words[index] in _LONG_SURNAMES
        if tag == _PERSON and is_surname and tags[stop : stop + 1] == [_PERSON] and stop not in compounds:
            stop += 1
        if tag in _NAME_TAGS:
            yield index, stop, tag
        index = stop


def _runs(tags: list[str]) -> Iterator[Chunk]:
    """Yield each run of one tag other than O."""
    first = 0
    for tag, run in groupby(tags):
        stop = first + len(list(run))
        if tag.upper() != "O":
            yield first, stop, tag
        first = stop


class Chunker:
    """Finds the chunks that a corpus's tags mark: as B-PER and I-PER do, as nr does, or as PERSON does among O."""

    def __init__(self, tag_set: set[str]) -> None:
        self._numbers = {tag: number for number, tag in enumerate(sorted(tag_set))}
        self.scheme = Scheme.of(list(self._numbers)) if marks_chunks(list(self._numbers)) else None
        self._has_name_tags = not tag_set.isdisjoint(_NAME_TAGS)
        self._has_outside_tag = "O" in tag_set

    def __call__(self, tagged: Tagged) -> list[Chunk]:
        if self.scheme:
            path = np.array([self._numbers[tag] for tag in tagged.tags], int)
            firsts, lasts, types = self.scheme.chunks(path, np.array([0, len(path)]))
            names = [self.scheme.names[index] for index in types.tolist()]
            return list(zip(firsts.tolist(), (lasts + 1).tolist(), names, strict=True))
        if self._has_name_tags:
            return list(_name_chunks(tagged))
        return list(_runs(tagged.tags)) if self._has_outside_tag else []
