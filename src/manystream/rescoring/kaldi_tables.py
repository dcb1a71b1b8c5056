"""Kaldi's tables: their specifiers, files of `key value` lines, and the table of word numbers."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, display_name, filled_lines

_OPTION = "(?:b|t|o|no|p|np|s|ns|cs|ncs|bg|f|nf)"
_SPECIFIER = re.compile(rf"(?:{_OPTION},)*(?:ark|scp)(?:,(?:{_OPTION}|scp))*:(.*)", re.DOTALL)


def archive_path(specifier: FilePath) -> FilePath:
    """Return the file that a specifier such as `ark,t:lat.1` names. A plain path stays as it is."""
    if not isinstance(specifier, str) or os.path.lexists(specifier):
        return specifier
    match = _SPECIFIER.fullmatch(specifier)
    path = match[1].strip() if match else specifier
    if path.endswith("|") or path.startswith("|"):
        raise InputError(f"{specifier}: commands are never run; give the file, compressed or not, or use a pipe and -")
    if match and "scp" in specifier.partition(":")[0]:
        raise InputError(f"{specifier}: Kaldi's script files are not supported; give an archive, as in ark:lat.1.gz")
    return (path or "-") if match else path


class Keyed(NamedTuple):
    line: int
    key: str
    text: str


def keyed(number: int, line: str) -> Keyed:
    key, *text = line.split(None, 1)
    return Keyed(number, key, "".join(text).rstrip())


def by_key(entries: list[Keyed], name: str) -> dict[str, Keyed]:
    found: dict[str, Keyed] = {}
    for entry in entries:
        if (first := found.setdefault(entry.key, entry)) is not entry:
            raise InputError(
                f"{name}, line {entry.line}: the id {entry.key:.60} is also on line {first.line}; "
                "start each line with an id of its own"
            )
    return found


def read_keyed(path: FilePath, encoding: str) -> dict[str, Keyed]:
    return by_key([keyed(number, line) for number, line in filled_lines(path, encoding)], display_name(path))


def job_count(folder: Path) -> int:
    """Return how many jobs Kaldi's scripts started in this folder, or 0 if it does not say."""
    path = folder / "num_jobs"
    text = next((line for _, line in filled_lines(path)), "") if path.is_file() else ""
    return int(text) if text.isdecimal() and len(text) < 7 else 0


def are_numbers(texts: Iterable[str]) -> bool:
    """Return whether these texts have words, and only such as may be Kaldi's numbers. Its 0 stands for no word."""
    has_words = False
    for text in texts:
        digits = "".join(text.split())
        if digits and not digits.isdecimal():
            return False
        has_words = has_words or bool(digits.strip("0"))
    return has_words


def numbers_error(place: str) -> InputError:
    return InputError(f"{place}: its words are numbers; give the decoder's words.txt with --words")


class WordTable:
    """Kaldi's words.txt, which has a word and its number on each line."""

    def __init__(self, path: FilePath, encoding: str) -> None:
        self.name, self.words = display_name(path), dict[str, str]()
        for number, line in filled_lines(path, encoding):
            _, word, text = keyed(number, line)
            if not text.isdecimal() or text in self.words:
                raise InputError(f"{self.name}, line {number}: expected a word and a number of its own; check --words")
            self.words[text] = word
        self.numbers = {word: number for number, word in self.words.items()}

    def is_needed_for(self, texts: Sequence[str]) -> bool:
        """Return whether these texts are in numbers. A numeral among words must be one of the table's words."""
        words = set(chain.from_iterable(map(str.split, texts))) - {"0"}
        return are_numbers(words) or any(word.isdecimal() and word not in self.numbers for word in words)

    def spell(self, number: str, place: str) -> str:
        if number not in self.words:
            raise InputError(f"{place}: word {number:.60} is not in {self.name}; give the decoder's own words.txt")
        return self.words[number]

    def spell_text(self, numbers: str, place: str) -> str:
        return " ".join(self.spell(number, place) for number in numbers.split() if number != "0")


def spelled(entries: list[Keyed], table: WordTable | None, name: str) -> list[Keyed]:
    """Return Kaldi's hypotheses in words. Those that are in words already stay as they are."""
    texts = [entry.text for entry in entries]
    if table is None and are_numbers(texts):
        raise numbers_error(name)
    if table is None or not table.is_needed_for(texts):
        return entries
    return [Keyed(line, key, table.spell_text(text, f"{name}, line {line}")) for line, key, text in entries]
