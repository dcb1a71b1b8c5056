"""Files of `id words...` lines."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, display_name, filled_lines, write_lines

_ID_LAST = re.compile(r"(.*?)\s*\(([^()\s]+)\)")


class Keyed(NamedTuple):
    line: int
    key: str
    text: str


def keyed_lines(path: FilePath, encoding: str) -> Iterator[Keyed]:
    for number, line in filled_lines(path, encoding):
        key, *text = line.split(None, 1)
        yield Keyed(number, key, "".join(text))


def by_key(lines: list[Keyed], path: FilePath) -> dict[str, Keyed]:
    found: dict[str, Keyed] = {}
    for entry in lines:
        if (first := found.setdefault(entry.key, entry)) is not entry:
            raise InputError(
                f"{display_name(path)}, line {entry.line}: the id {entry.key:.60} is also on line {first.line}; "
                "start each line with an id of its own"
            )
    return found


def read_transcripts(path: FilePath, *, encoding: str = "utf-8") -> dict[str, str]:
    """Lines of `id words...`, or of `words... (id)` as in sclite's trn files."""
    lines = list(keyed_lines(path, encoding))
    matches = [_ID_LAST.fullmatch(f"{entry.key} {entry.text}".strip()) for entry in lines]
    if all(matches) and len({match[2] for match in matches if match}) == len(lines):
        lines = [Keyed(entry.line, match[2], match[1]) for entry, match in zip(lines, matches, strict=True) if match]
    return {key: entry.text for key, entry in by_key(lines, path).items()}


def write_transcripts(path: FilePath, transcripts: Mapping[str, str]) -> None:
    write_lines(path, (" ".join([key, *text.split()]) for key, text in transcripts.items()))


class WordTable:
    """Kaldi's words.txt: a word and its number on each line."""

    def __init__(self, path: FilePath, encoding: str) -> None:
        self.name, self.words = display_name(path), dict[str, str]()
        for entry in keyed_lines(path, encoding):
            if not entry.text.isdecimal() or entry.text in self.words:
                raise InputError(
                    f"{self.name}, line {entry.line}: expected a word and a number of its own; check --words"
                )
            self.words[entry.text] = entry.key

    def spell(self, number: str, place: str) -> str:
        if number not in self.words:
            raise InputError(f"{place}: word {number:.60} is not in {self.name}; give the decoder's own words.txt")
        return self.words[number]
