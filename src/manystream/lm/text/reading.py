"""Read files or lists of sentences in blocks, and cut the text into words or characters."""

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

END = "</s>"
START = "<s>"
UNKNOWN = "<unk>"
LINE_END = "\0"  # stands for a line break among tokens; no text holds it
# Maps each way of writing one of the three marks to its usual form.
SPELLINGS = {spelling: mark for mark in (END, START, UNKNOWN) for spelling in (mark, mark.upper())}
SPELLINGS |= {"<Unk>": UNKNOWN}
SENTENCE_MARK = re.compile("</?[sS]>")
MAX_WORD_LENGTH = 100_000

MARK = re.compile("|".join(SPELLINGS))
CHARACTER = re.compile("|".join([*SPELLINGS, r"\S"]))  # a mark counts as one character
OTHER_SPACE = re.compile(r"[^\S\t-\r ]")  # the no-break space, and the like
_BETWEEN_ASCII_SPACES = re.compile(r"[^\t-\r ]+")
_SPACE = re.compile(r"\s")
_OPEN_MARK = re.compile(r"</?[a-zA-Z]{0,3}\Z")  # what may be the start of a mark, at the end of a block
_MAX_OPEN_MARK_LENGTH = 5
_BLOCK_CHARACTERS = 1 << 18
_LONGEST_REWRITTEN = 1 << 20  # characters of one line that are rewritten together
MOST_SAMPLED_FILES = 32
_MAX_NAMED_FILES = 3  # in a message


def split_words(text: str, ascii_spaces: bool) -> list[str]:
    """Split at white space. With `ascii_spaces`, split only at ASCII's, as KenLM and rnnlm do."""
    if ascii_spaces and not text.isascii():
        return _BETWEEN_ASCII_SPACES.findall(text)
    return text.split()


def _sentence_line(sentence: Any) -> str:
    """Return a sentence, given as a string or as tokens, as exactly one line."""
    try:
        line = sentence if isinstance(sentence, str) else " ".join(sentence)
        line.encode()
    except (TypeError, UnicodeError):
        raise InputError(f"{sentence!r:.60} is not a sentence; give a string or a list of strings") from None
    return line.replace("\n", " ").replace(LINE_END, " ").replace("\ufeff", "") + "\n"


def _refuse_mix_up(text: Text) -> None:
    """Refuse a sentence that is given in place of a path, and paths that are given in place of sentences."""
    if isinstance(text, str):
        has_extension = os.path.splitext(text)[1][1:].isalnum()
        looks_like_sentence = " " in text and os.sep not in text and not has_extension
        if looks_like_sentence and not os.path.exists(text):
            raise InputError(f"{text:.60}: no such file; a string is a path, so put sentences in a list")
    elif isinstance(text, list | tuple) and text and all(map(_names_a_file, text)):
        raise InputError(f"{text[0]}: strings in a list are sentences; give files as pathlib.Path objects")


def _names_a_file(item: object) -> bool:
    return isinstance(item, str) and ("." in item or os.sep in item) and os.path.isfile(item)


def _describe_paths(paths: list[str]) -> str:
    """Return what messages call a text that is in these files."""
    names = [display_name(path) for path in paths[:_MAX_NAMED_FILES]]
    if len(paths) > _MAX_NAMED_FILES:
        names.append("...")
    return ", ".join(names) or "the text"


def check_word_lengths(text: str, name: str, first_line: int) -> None:
    """Raise InputError if a word is longer than MAX_WORD_LENGTH."""
    # Such a word covers a whole stretch of half that length, so most text passes without being split.
    stretch = MAX_WORD_LENGTH // 2
    stretch_starts = range(0, len(text) - stretch + 1, stretch)
    if all(_SPACE.search(text, start, start + stretch) for start in stretch_starts):
        return
    for line_number, line in enumerate(text.split("\n"), first_line):
        if max(map(len, line.split()), default=0) > MAX_WORD_LENGTH:
            raise InputError(
                f"{name}, line {line_number}: over {MAX_WORD_LENGTH:,} characters without a space; "
                "for text that is not cut into words, use --unit char"
            )


def _whole_lines_length(tokens: list[str]) -> int:
    """Return the number of tokens up to and including the last LINE_END, or 0 if there is none."""
    for length in range(len(tokens), 0, -1):
        if tokens[length - 1] == LINE_END:
            return length
    return 0


class Source:
    """Text that can be read once, in blocks. Every line ends in a line break.

    A line of a file may have up to `longest_line` characters. `ascii_spaces` is as in `split_words`.
    """

    def __init__(
        self, text: Text, encoding: str = "utf-8", longest_line: float = LONGEST_LINE, ascii_spaces: bool = False
    ) -> None:
        self.ascii_spaces = ascii_spaces
        self._longest_line = longest_line
        self._encoding = encoding
        self._is_path = isinstance(text, str)
        self._items: Iterable[Any] = [text] if isinstance(text, str | os.PathLike) else text

        # Looking ahead in an iterator would use it up, so its files are not known in advance.
        listed_items = self._items if isinstance(self._items, list | tuple) else []
        self.paths = [os.fspath(item) for item in listed_items if self._is_path or isinstance(item, os.PathLike)]
        self._is_all_files = len(self.paths) == len(listed_items) and all(map(os.path.isfile, self.paths))  # no pipes
        _refuse_mix_up(text)
        for path in self.paths:
            check_readable(path)

        self.name = _describe_paths(self.paths)
        self._blocks = self._read()
        self._peeked: list[str] = []  # the blocks that `sample` has taken from `_blocks`

    def _read(self) -> Iterator[str]:
        """Yield the text in blocks. Sentences are gathered until they fill a block or a file follows."""
        lines: list[str] = []
        characters = 0
        for item in self._items:
            is_file = self._is_path or isinstance(item, os.PathLike)
            if not is_file:
                lines.append(_sentence_line(item))
                characters += len(lines[-1])
            if lines and (is_file or characters > _BLOCK_CHARACTERS):
                yield "".join(lines)
                lines = []
                characters = 0
            if is_file:
                yield from self._read_file(os.fspath(item))
        yield "".join(lines)

    def _read_file(self, path: str) -> Iterator[str]:
        """Yield a file's blocks, and a line break if its last line lacks one."""
        ends_in_line_break = True
        for block in read_text(path, self._encoding, self._longest_line):
            if block:
                ends_in_line_break = block.endswith("\n")
            yield block
        if not ends_in_line_break:
            yield "\n"

    @classmethod
    def for_training(cls, text: "Text | Source", encoding: str) -> "Source":
        """Return a source with no limit on a line's length, since training never holds a whole line."""
        return text if isinstance(text, Source) else cls(text, encoding, math.inf)

    @classmethod
    def of_blocks(cls, blocks: Iterator[str], name: str) -> "Source":
        """Return a source of text that is decoded already."""
        source = cls([])
        source.name = name
        source._blocks = blocks
        return source

    def sample(self, size: int) -> list[str]:
        """Return about `size` characters in all, from the starts of the files. The text can still be read whole."""
        if len(self.paths) > 1 and self._is_all_files:
            stride = math.ceil(len(self.paths) / MOST_SAMPLED_FILES)
            paths = self.paths[::stride]
            return [Source(Path(path), self._encoding).sample(size // len(paths))[0] for path in paths]
        while sum(map(len, self._peeked)) < size:
            block = next(self._blocks, None)
            if block is None:
                break
            self._peeked.append(block)
        return ["".join(self._peeked)[:size]]

    def blocks(self) -> Iterator[str]:
        """Return an iterator over the text. A block may end anywhere, even within a word."""
        return chain(self._peeked, self._blocks)

    def rewritten(self, rewrite: Callable[[str], str]) -> "Source":
        """Return the text as `rewrite` changes it. That gets whole lines, or parts of a huge line cut at a space."""

        def rewritten_blocks() -> Iterator[str]:
            pending = ""
            for block in self.blocks():
                pending += block
                cut = pending.rfind("\n") + 1
                if cut:
                    yield rewrite(pending[:cut])
                elif len(pending) > _LONGEST_REWRITTEN:
                    cut = pending.rfind(" ") + 1 or len(pending)
                    yield rewrite(pending[:cut]) + " "
                pending = pending[cut:]

        source = Source.of_blocks(rewritten_blocks(), self.name)
        source.ascii_spaces = self.ascii_spaces
        return source

    def unbroken_blocks(self, unit: str) -> Iterator[str]:
        """Yield the text in blocks that may end in the middle of a line, but never in the middle of a token."""
        unfinished = ""  # the end of the last block, if the next one may continue it
        line_number = 1
        for block in self.blocks():
            block = unfinished + block
            if unit == "word":
                check_word_lengths(block, self.name, line_number)
                after_last_space = block[max(block.rfind(" "), block.rfind("\n")) + 1 :]
                ends_in_word = bool(split_words(after_last_space[-1:], self.ascii_spaces))
                unfinished = split_words(after_last_space, self.ascii_spaces)[-1] if ends_in_word else ""
            else:
                open_mark = _OPEN_MARK.search(block[-_MAX_OPEN_MARK_LENGTH:])
                unfinished = open_mark[0] if open_mark else ""
            line_number += block.count("\n")
            yield block.removesuffix(unfinished)

    def tokens(self, unit: str) -> Iterator[list[str]]:
        """Yield the words or the characters of each of `unbroken_blocks`, with LINE_END for each line break."""
        for block in self.unbroken_blocks(unit):
            if unit == "word":
                yield split_words(block.replace("\n", f" {LINE_END} "), self.ascii_spaces)
            else:
                yield CHARACTER.findall(block.replace("\n", LINE_END))

    def lines(self, unit: str) -> Iterator[list[str]]:
        """Yield lists as `tokens` does, but of whole lines."""
        pending: list[str] = []
        for tokens in self.tokens(unit):
            stop = _whole_lines_length(tokens)
            if stop == 0:
                pending += tokens
                continue
            # The list is changed in place, because copying it would touch every string.
            rest = tokens[stop:]
            del tokens[stop:]
            tokens[:0] = pending
            pending = rest
            yield tokens
