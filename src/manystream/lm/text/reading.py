"""Cut text into words or characters."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from manystream.runtime.errors import InputError
from manystream.runtime.files import LONGEST_LINE, FilePath, check_readable, display_name, read_text

# A file's path, several as `Path` objects, or sentences: each a string or a list of tokens.
Text = FilePath | Iterable[os.PathLike[str]] | Iterable[str] | Iterable[Sequence[str]]

END, START, UNKNOWN = "</s>", "<s>", "<unk>"
LINE_END = "\0"  # stands for a line break among tokens; no text holds it
SPELLINGS = {spelling: mark for mark in (END, START, UNKNOWN) for spelling in (mark, mark.upper())}
SPELLINGS |= {"<Unk>": UNKNOWN}
SENTENCE_MARK = re.compile("</?[sS]>")
MAX_WORD_LENGTH = 100_000

CHARACTER = re.compile("|".join([*SPELLINGS, r"\S"]))
OTHER_SPACE = re.compile(r"[^\S\t-\r ]")  # the no-break space, and the like
_BETWEEN_ASCII_SPACES = re.compile(r"[^\t-\r ]+")
_SPACE = re.compile(r"\s")
_OPEN_MARK = re.compile(r"</?[a-zA-Z]{0,3}\Z")
_BLOCK_CHARACTERS = 1 << 18
_LONGEST_REWRITTEN = 1 << 20  # characters of one line that are rewritten together
MOST_SAMPLED_FILES = 32


def split_words(text: str, ascii_spaces: bool) -> list[str]:
    """Split at white space, or as KenLM and rnnlm do at ASCII's only."""
    return _BETWEEN_ASCII_SPACES.findall(text) if ascii_spaces and not text.isascii() else text.split()


def _sentence_line(sentence: Any) -> str:
    try:
        line = sentence if isinstance(sentence, str) else " ".join(sentence)
        line.encode()
    except (TypeError, UnicodeError):
        raise InputError(f"{sentence!r:.60} is not a sentence; give a string or a list of strings") from None
    return line.replace("\n", " ").replace(LINE_END, " ").replace("\ufeff", "") + "\n"


def _refuse_mix_up(text: Text) -> None:
    if isinstance(text, str) and " " in text and os.sep not in text and not os.path.splitext(text)[1][1:].isalnum():
        if not os.path.exists(text):
            raise InputError(f"{text:.60}: no such file; a string is a path, so put sentences in a list")
    elif isinstance(text, list | tuple) and text and all(map(_names_a_file, text)):
        raise InputError(f"{text[0]}: strings in a list are sentences; give files as pathlib.Path objects")


def _names_a_file(item: Any) -> bool:
    return isinstance(item, str) and ("." in item or os.sep in item) and os.path.isfile(item)


def check_word_lengths(text: str, name: str, first_line: int) -> None:
    """A word over the limit covers a whole stretch of half that length, so most text is never split here."""
    stretch = MAX_WORD_LENGTH // 2
    if all(_SPACE.search(text, start, start + stretch) for start in range(0, len(text) - stretch + 1, stretch)):
        return
    for number, line in enumerate(text.split("\n"), first_line):
        if max(map(len, line.split()), default=0) > MAX_WORD_LENGTH:
            raise InputError(
                f"{name}, line {number}: over {MAX_WORD_LENGTH:,} characters without a space; "
                "for text that is not cut into words, use --unit char"
            )


class Source:
    """Text that can be read once, in blocks. Every line ends in a line break.

    Training never holds a whole line, so it lifts `longest_line`. `ascii_spaces` is as in `split_words`.
    """

    def __init__(
        self, text: Text, encoding: str = "utf-8", longest_line: float = LONGEST_LINE, ascii_spaces: bool = False
    ) -> None:
        self._longest_line, self.ascii_spaces = longest_line, ascii_spaces
        self._items: Iterable[Any] = [text] if isinstance(text, str | os.PathLike) else text
        self._encoding = encoding
        self._is_path = isinstance(text, str)
        known = self._items if isinstance(self._items, list | tuple) else []
        self.paths = [os.fspath(item) for item in known if self._is_path or isinstance(item, os.PathLike)]
        self._is_all_files = len(self.paths) == len(known) and all(map(os.path.isfile, self.paths))  # no pipes
        _refuse_mix_up(text)
        for path in self.paths:
            check_readable(path)
        self.name = ", ".join(map(display_name, self.paths[:3])) + ", ..." * (len(self.paths) > 3) or "the text"
        self._blocks = self._read()
        self._peeked: list[str] = []

    def _read(self) -> Iterator[str]:
        lines: list[str] = []
        size = 0
        for item in self._items:
            is_file = self._is_path or isinstance(item, os.PathLike)
            if not is_file:
                lines.append(_sentence_line(item))
                size += len(lines[-1])
            if lines and (is_file or size > _BLOCK_CHARACTERS):
                yield "".join(lines)
                lines, size = [], 0
            if is_file:
                last = "\n"
                for block in read_text(os.fspath(item), self._encoding, self._longest_line):
                    last = block or last
                    yield block
                if not last.endswith("\n"):
                    yield "\n"
        yield "".join(lines)

    @classmethod
    def for_training(cls, text: "Text | Source", encoding: str) -> "Source":
        return text if isinstance(text, Source) else cls(text, encoding, math.inf)

    @classmethod
    def of_blocks(cls, blocks: Iterator[str], name: str) -> "Source":
        source = cls([])
        source.name, source._blocks = name, blocks
        return source

    def sample(self, size: int) -> list[str]:
        """Return about `size` characters in all, from the starts of the files. The text can still be read whole."""
        if len(self.paths) > 1 and self._is_all_files:
            paths = self.paths[:: -(-len(self.paths) // MOST_SAMPLED_FILES)]
            return [Source(Path(path), self._encoding).sample(size // len(paths))[0] for path in paths]
        while sum(map(len, self._peeked)) < size and (block := next(self._blocks, None)) is not None:
            self._peeked.append(block)
        return ["".join(self._peeked)[:size]]

    def blocks(self) -> Iterator[str]:
        return chain(self._peeked, self._blocks)

    def rewritten(self, rewrite: Callable[[str], str]) -> "Source":
        """Return the text as `rewrite` changes it. It gets whole lines, or the parts of a huge one, cut at a space."""

        def blocks() -> Iterator[str]:
            pending = ""
            for block in self.blocks():
                pending += block
                if cut := pending.rfind("\n") + 1:
                    yield rewrite(pending[:cut])
                elif len(pending) > _LONGEST_REWRITTEN:
                    cut = pending.rfind(" ") + 1 or len(pending)
                    yield rewrite(pending[:cut]) + " "
                pending = pending[cut:]

        source = Source.of_blocks(blocks(), self.name)
        source.ascii_spaces = self.ascii_spaces
        return source

    def tokens(self, unit: str) -> Iterator[list[str]]:
        """Lists of tokens and LINE_ENDs. A list may end in the middle of a line, never of a token."""
        unfinished, line = "", 1
        for block in self.blocks():
            block = unfinished + block
            if unit == "word":
                check_word_lengths(block, self.name, line)
                tokens = split_words(block.replace("\n", f" {LINE_END} "), self.ascii_spaces)
                unfinished = tokens.pop() if split_words(block[-1:], self.ascii_spaces) else ""
            else:
                mark = _OPEN_MARK.search(block[-5:])
                unfinished = mark[0] if mark else ""
                tokens = CHARACTER.findall(block[: len(block) - len(unfinished)].replace("\n", LINE_END))
            line += block.count("\n")
            yield tokens

    def lines(self, unit: str) -> Iterator[list[str]]:
        """As `tokens`, but each list holds whole lines."""
        pending: list[str] = []
        for tokens in self.tokens(unit):
            stop = next((stop for stop in range(len(tokens), 0, -1) if tokens[stop - 1] == LINE_END), 0)
            if stop:
                rest = tokens[stop:]
                del tokens[stop:]  # in place: copying a list touches every string
                tokens[:0], pending = pending, rest
                yield tokens
            else:
                pending += tokens
