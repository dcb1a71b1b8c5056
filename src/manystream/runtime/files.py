"""Reading plain and compressed files, as bytes or as text."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from manystream.runtime import guard
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.families import BYTES_TO_TELL, is_model_file

FilePath = str | os.PathLike[str]
ANY_BYTES = "bytes"  # in place of an encoding: UTF-8, with all other bytes kept as lone surrogates
LONGEST_LINE = 32_000_000  # characters
_BLOCK_CHARACTERS = 1 << 18
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?[\s\[]*\{\s*"')


def display_name(path: FilePath) -> str:
    return "standard input" if path == "-" else os.fspath(path)


def compression_of(path: FilePath) -> str | None:
    """Return the compression that a file's name asks for."""
    from fsspec.utils import infer_compression

    kind = infer_compression(os.fspath(path))
    if kind == "zip":  # it may hold several files, of which only the first would be read
        raise InputError(f"{os.fspath(path)}: a zip archive; unpack it, or use gzip, bzip2 or xz")
    return kind


def through_codec(raw: IO[bytes], kind: str | None, mode: str) -> IO[bytes]:
    from fsspec.compression import compr

    quickly = {"compresslevel": 4} if (kind, mode) == ("gzip", "wb") else {}
    return compr[kind](raw, mode=mode, **quickly)


@contextmanager
def naming_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each decompressor has exceptions of its own
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{name}: {error.strerror.lower()}; give the path of a file") from None
        raise InputError(f"{name}: cannot be decompressed ({error}); check its name, or fetch it again") from None


class _Reader(io.RawIOBase):
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name = file, name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with naming_read_errors(self._name):
            return self._file.readinto(buffer)  # type: ignore[attr-defined]


@contextmanager
def _unpacking(path: FilePath, opened: IO[bytes] | None = None) -> Iterator[io.BufferedReader]:
    name = display_name(path)
    with ExitStack() as stack:
        with naming_read_errors(name):
            raw: Any = opened or stack.enter_context(open(0 if path == "-" else path, "rb", closefd=path != "-"))
            # Release 1 left a model uncompressed whatever its name.
            is_plain_model = not opened and os.path.isfile(path) and is_model_file(raw.peek(9))
            file = stack.enter_context(through_codec(raw, None if is_plain_model else compression_of(path), "rb"))
        yield io.BufferedReader(_Reader(file, name), 1 << 16)


@contextmanager
def reading(path: FilePath, opened: IO[bytes] | None = None) -> Iterator[io.BufferedReader]:
    """The bytes of a plain or compressed file, which may be `opened` already. "-" is standard input."""
    guard.note_input(path)
    with _unpacking(path, opened) as file:
        yield file


def first_bytes(path: FilePath) -> bytes:
    """Return enough of a regular file, unpacked, to tell what it holds. It does not count as an input."""
    with suppress(InputError), _unpacking(path) as file:
        return file.read(BYTES_TO_TELL)
    with open(path, "rb") as raw:
        return raw.read(BYTES_TO_TELL)


def _check_text(block: str, name: str, first_line: int, encoding: str, flag: str) -> None:
    def place(index: int) -> str:
        return f"{name}, line {first_line + block.count(chr(10), 0, index)}"

    if (index := block.find("\0")) >= 0:
        raise InputError(
            f"{place(index)}: binary data, not {encoding} text; give a text file, "
            f"with {flag} utf-16 if it is that, and named .gz, .bz2 or .xz if compressed"
        )
    try:
        block.encode(errors="surrogateescape" if encoding == ANY_BYTES else "strict")
    except UnicodeEncodeError as error:
        raise InputError(
            f"{place(error.start)}: not valid {encoding} text; name its encoding, as in {flag} gb18030"
        ) from None


def codec_of(encoding: str) -> str:
    return "utf-8" if encoding == ANY_BYTES else encoding


def check_encoding(encoding: str, flag: str = "--encoding") -> None:
    try:
        "".encode(codec_of(encoding))
    except LookupError:
        raise OptionError(f"{flag} {encoding} is unknown; try utf-8, gb18030, big5, utf-16 or latin-1") from None


def checked_text(
    blocks: Iterable[str], name: str, encoding: str, longest_line: float = LONGEST_LINE, is_model: bool = False
) -> Iterator[str]:
    """Pass on a decoder's blocks, in which undecodable bytes are lone surrogates, so that an error can name their line.

    Byte-order marks are dropped, also those that joining files left inside. In a model, those inside are part of its
    words, and stay.
    """
    flag = "--model-encoding" if is_model else "--encoding"
    check_encoding(encoding, flag)
    line, line_length = 1, 0
    try:
        for block in blocks:
            _check_text(block, name, line, encoding, flag)
            is_first = (line, line_length) == (1, 0)
            line_breaks = block.count("\n")
            line_length += block.index("\n") if line_breaks else len(block)
            if line_length > longest_line:
                raise InputError(
                    f"{name}, line {line}: longer than the limit of {longest_line:,} characters; "
                    "check that it is the right file, or cut it into lines"
                )
            if line_breaks:
                line += line_breaks
                line_length = len(block) - 1 - block.rindex("\n")
            yield block.removeprefix("\ufeff" * is_first) if is_model else block.replace("\ufeff", "")
    except UnicodeError as error:
        raise InputError(f"{name}: not valid {encoding} text ({error}); name its encoding with {flag}") from None


def decode(
    binary: io.BufferedReader, name: str, encoding: str, longest_line: float = LONGEST_LINE, is_model: bool = False
) -> Iterator[str]:
    """Yield text in blocks of bounded size, whose line ends are "\\n"."""

    def blocks() -> Iterator[str]:
        with io.TextIOWrapper(binary, codec_of(encoding), errors="surrogateescape") as file:
            while block := file.read(_BLOCK_CHARACTERS):
                yield block

    return checked_text(blocks(), name, encoding, longest_line, is_model)


def read_text(
    path: FilePath, encoding: str = "utf-8", longest_line: float = LONGEST_LINE, longest_json: float = 0
) -> Iterator[str]:
    """JSON is often written as one line, so a file that starts like it may have the limit `longest_json`."""
    with reading(path) as file:
        if longest_json and _JSON_START.match(file.peek()):
            longest_line = longest_json
        yield from decode(file, display_name(path), encoding, longest_line)


def whole_lines(blocks: Iterable[str]) -> Iterator[str]:
    """The same text in blocks that each end in a line break."""
    pending: list[str] = []
    for block in blocks:
        lines, line_break, rest = block.rpartition("\n")
        if line_break:
            yield "".join([*pending, lines, line_break])
            pending = []
        pending.append(rest)
    if any(pending):
        yield "".join([*pending, "\n"])


def numbered_lines(blocks: Iterable[str]) -> Iterator[tuple[int, str]]:
    return enumerate((line for block in whole_lines(blocks) for line in block[:-1].split("\n")), 1)


def filled_lines(path: FilePath, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """A file's lines that are not blank, stripped, with their numbers."""
    return ((number, text) for number, line in numbered_lines(read_text(path, encoding)) if (text := line.strip()))


def check_readable(path: FilePath) -> None:
    """Fail now rather than after the files before it have been read. Does not open it: it may be a pipe."""
    if path != "-" and (Path(path).is_dir() or not os.access(path, os.R_OK)):
        cause = "is a folder" if Path(path).is_dir() else "cannot be read" if Path(path).exists() else "no such file"
        raise InputError(f"{display_name(path)}: {cause}; give the path of a file")
    guard.note_input(path)
