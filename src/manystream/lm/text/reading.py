"""Cut text into words or characters."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, check_readable, display_name, read_text

# A file's path, several as `Path` objects, or sentences: each a string or a list of tokens.
Text = FilePath | Iterable[os.PathLike[str]] | Iterable[str] | Iterable[Sequence[str]]

END, START, UNKNOWN = "</s>", "<s>", "<unk>"
LINE_END = "\0"  # stands for a line break among tokens; no text holds it
SPELLINGS = {spelling: mark for mark in (END, START, UNKNOWN) for spelling in (mark, mark.upper())}
SPELLINGS |= {"<Unk>": UNKNOWN}
MAX_WORD_LENGTH = 100_000

CHARACTER = re.compile("|".join([*SPELLINGS, r"\S"]))
_OPEN_MARK = re.compile(r"</?[a-zA-Z]{0,3}\Z")
UNSPACED_LETTERS = "\u0e00-\u0e7f\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Thai, kana, Han
UNSPACED = re.compile(f"[{UNSPACED_LETTERS}]")
_BLOCK_CHARACTERS = 1 << 18


def looks_unsegmented(text: str) -> bool:
    """Whether the text starts in a script without spaces, and has not been cut into words."""
    sample = text[:20_000]
    runs = [run for run in sample.split() if UNSPACED.search(run)]
    unspaced = len(UNSPACED.findall(sample))
    return unspaced > 0.3 * len("".join(sample.split())) and unspaced > 4 * len(runs)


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


class Source:
    """Text that can be read once, in blocks. Every line ends in a line break."""

    def __init__(self, text: Text, encoding: str = "utf-8") -> None:
        self._items: Iterable[Any] = [text] if isinstance(text, str | os.PathLike) else text
        self._encoding = encoding
        self._is_path = isinstance(text, str)
        known = self._items if isinstance(self._items, list | tuple) else []
        self.paths = [os.fspath(item) for item in known if self._is_path or isinstance(item, os.PathLike)]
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
                for block in read_text(os.fspath(item), self._encoding):
                    last = block or last
                    yield block
                if not last.endswith("\n"):
                    yield "\n"
        yield "".join(lines)

    def looks_unsegmented(self) -> bool:
        self._peeked = self._peeked or [next(self._blocks)]
        return looks_unsegmented(self._peeked[0])

    def blocks(self) -> Iterator[str]:
        return chain(self._peeked, self._blocks)

    def tokens(self, unit: str) -> Iterator[list[str]]:
        """Lists of tokens and LINE_ENDs. A list may end in the middle of a line, never of a token."""
        unfinished, line = "", 1
        for block in self.blocks():
            block = unfinished + block
            if unit == "word":
                tokens = block.replace("\n", f" {LINE_END} ").split()
                unfinished = tokens.pop() if block and not block[-1].isspace() else ""
            else:
                mark = _OPEN_MARK.search(block[-5:])
                unfinished = mark[0] if mark else ""
                tokens = CHARACTER.findall(block[: len(block) - len(unfinished)].replace("\n", LINE_END))
            line += block.count("\n")
            if len(unfinished) > MAX_WORD_LENGTH:
                raise InputError(
                    f"{self.name}, line {line}: over {MAX_WORD_LENGTH:,} characters without a space; "
                    "for text that is not cut into words, use --unit char"
                )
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
