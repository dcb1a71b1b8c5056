"""Kaldi's tables: their specifiers, files of `key value` lines, and the table of word numbers."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, display_name, nonblank_lines

_OPTION = "(?:b|t|o|no|p|np|s|ns|cs|ncs|bg|f|nf)"
_SPECIFIER = re.compile(rf"(?:{_OPTION},)*(?:ark|scp)(?:,(?:{_OPTION}|scp))*:(.*)", re.DOTALL)
_MAX_JOB_DIGITS = 6


def archive_path(specifier: FilePath) -> FilePath:
    """Return the file that a specifier such as `ark,t:lat.1` names. A plain path stays as it is."""
    if not isinstance(specifier, str) or os.path.lexists(specifier):
        return specifier
    match = _SPECIFIER.fullmatch(specifier)
    path = match[1].strip() if match else specifier
    if path.endswith("|") or path.startswith("|"):
        raise InputError(f"{specifier}: commands are never run; give the file, compressed or not, or use a pipe and -")
    if not match:
        return path
    if "scp" in specifier.partition(":")[0]:
        raise InputError(f"{specifier}: Kaldi's script files are not supported; give an archive, as in ark:lat.1.gz")
    return path or "-"


class KeyedLine(NamedTuple):
    """A line of the form `key text`, with its number in the file."""

    line: int
    key: str
    text: str


def split_key(number: int, line: str) -> KeyedLine:
    """Split a line that is not blank into its first word and the rest."""
    key, *rest = line.split(None, 1)
    return KeyedLine(number, key, "".join(rest).rstrip())


def index_by_key(entries: list[KeyedLine], file_name: str) -> dict[str, KeyedLine]:
    """Return the entries by their keys, and refuse a key that comes twice."""
    by_key: dict[str, KeyedLine] = {}
    for entry in entries:
        first = by_key.setdefault(entry.key, entry)
        if first is not entry:
            raise InputError(
                f"{file_name}, line {entry.line}: the id {entry.key:.60} is also on line {first.line}; "
                "start each line with an id of its own"
            )
    return by_key


def read_keyed(path: FilePath, encoding: str) -> dict[str, KeyedLine]:
    """Read a file of `key text` lines, in which no key may come twice."""
    entries = [split_key(number, line) for number, line in nonblank_lines(path, encoding)]
    return index_by_key(entries, display_name(path))


def job_count(folder: Path) -> int:
    """Return how many jobs Kaldi's scripts started in this folder, or 0 if it does not say."""
    path = folder / "num_jobs"
    if not path.is_file():
        return 0
    text = next((line for _, line in nonblank_lines(path)), "")
    return int(text) if text.isdecimal() and len(text) <= _MAX_JOB_DIGITS else 0


def are_word_numbers(texts: Iterable[str]) -> bool:
    """Return whether these texts hold at least one word, and nothing but numbers. Kaldi's 0 stands for no word."""
    has_words = False
    for text in texts:
        digits = "".join(text.split())
        if digits and not digits.isdecimal():
            return False
        has_words = has_words or bool(digits.strip("0"))
    return has_words


def missing_table_error(location: str) -> InputError:
    """Return the error for word numbers that come without their table."""
    return InputError(f"{location}: its words are numbers; give the decoder's words.txt with --words")


class WordTable:
    """Kaldi's words.txt, which has a word and its number on each line. Numbers are kept as text."""

    def __init__(self, path: FilePath, encoding: str) -> None:
        self.name = display_name(path)
        self.words: dict[str, str] = {}  # by number
        for line_number, line in nonblank_lines(path, encoding):
            _, word, number = split_key(line_number, line)
            if not number.isdecimal() or number in self.words:
                raise InputError(
                    f"{self.name}, line {line_number}: expected a word and a number of its own; check --words"
                )
            self.words[number] = word
        self.numbers = {word: number for number, word in self.words.items()}

    def is_needed_for(self, texts: Sequence[str]) -> bool:
        """Return whether these texts are word numbers: they hold only numbers, or one that is no word in the table."""
        words = set(chain.from_iterable(map(str.split, texts))) - {"0"}
        return are_word_numbers(words) or any(word.isdecimal() and word not in self.numbers for word in words)

    def spell(self, number: str, location: str) -> str:
        """Return the word that has this number."""
        if number not in self.words:
            raise InputError(f"{location}: word {number:.60} is not in {self.name}; give the decoder's own words.txt")
        return self.words[number]

    def spell_text(self, numbers: str, location: str) -> str:
        """Return a line of word numbers as words."""
        return " ".join(self.spell(number, location) for number in numbers.split() if number != "0")


def spell_entries(entries: list[KeyedLine], table: WordTable | None, file_name: str) -> list[KeyedLine]:
    """Return Kaldi's hypotheses in words. Those that are in words already stay as they are."""
    texts = [entry.text for entry in entries]
    if table is None and are_word_numbers(texts):
        raise missing_table_error(file_name)
    if table is None or not table.is_needed_for(texts):
        return entries
    return [KeyedLine(line, key, table.spell_text(text, f"{file_name}, line {line}")) for line, key, text in entries]
