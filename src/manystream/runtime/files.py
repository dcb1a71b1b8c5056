"""Reading plain and compressed files, as bytes or as text."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from manystream.runtime import guard
from manystream.runtime.errors import InputError, ManystreamError, OptionError
from manystream.runtime.families import MODEL_START_BYTES, SIGNATURE_BYTES, is_model_file

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

FilePath = str | os.PathLike[str]
ANY_BYTES = "bytes"  # in place of an encoding: UTF-8, with all other bytes kept as lone surrogates
LONGEST_LINE = 32_000_000  # characters

_BLOCK_CHARACTERS = 1 << 18
_BUFFER_BYTES = 1 << 16
_GZIP_LEVEL = 4  # far quicker than the default of 9
_PLAIN_SUFFIXES = ("", ".txt", ".model")  # the usual ones, which are not worth the time that fsspec takes to import
_BYTE_ORDER_MARK = "\ufeff"
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?[\s\[]*\{\s*"')


def display_name(path: FilePath) -> str:
    """Return the name of an input for messages."""
    return "standard input" if path == "-" else os.fspath(path)


def compression_of(path: FilePath) -> str | None:
    """Return the compression that a file's name asks for, such as "gzip", or None."""
    if Path(path).suffix in _PLAIN_SUFFIXES:
        return None
    from fsspec.utils import infer_compression

    compression = infer_compression(os.fspath(path))
    if compression == "zip":  # it may hold several files, of which only the first would be read
        raise InputError(f"{os.fspath(path)}: a zip archive; unpack it, or use gzip, bzip2 or xz")
    return compression


def through_codec(raw: IO[bytes], compression: str | None, mode: str) -> IO[bytes]:
    """Return a stream that decompresses from `raw` in the mode "rb", or compresses into it in the mode "wb"."""
    if compression is None:
        return raw
    from fsspec.compression import compr

    if compression == "gzip" and mode == "wb":
        return compr[compression](raw, mode=mode, compresslevel=_GZIP_LEVEL)
    return compr[compression](raw, mode=mode)


@contextmanager
def naming_read_errors(name: str) -> Iterator[None]:
    """Turn a failure to open, read or decompress a file into an InputError that names it."""
    try:
        yield
    except (ManystreamError, MemoryError):
        raise
    except Exception as error:  # each decompressor has exceptions of its own
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{name}: {error.strerror.lower()}; give the path of a file") from None
        raise InputError(f"{name}: cannot be decompressed ({error}); check its name, or fetch it again") from None


class _ErrorNamingReader(io.RawIOBase):
    """A stream that turns the errors of reading `file` into InputErrors with the file's name."""

    def __init__(self, file: io.BufferedIOBase, name: str) -> None:
        self._file = file
        self._name = name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        with naming_read_errors(self._name):
            return self._file.readinto(buffer)


@contextmanager
def _decompressing(path: FilePath, opened: IO[bytes] | None = None) -> Iterator[io.BufferedReader]:
    """Do what `reading` does, without counting the file as an input of the command."""
    name = display_name(path)
    with ExitStack() as stack:
        with naming_read_errors(name):
            raw = opened
            is_plain_model = False
            if raw is None:
                raw = stack.enter_context(open(0 if path == "-" else path, "rb", closefd=path != "-"))
                # Release 1 left a model uncompressed whatever its name.
                is_plain_model = os.path.isfile(path) and is_model_file(raw.peek(MODEL_START_BYTES))
            compression = None if is_plain_model else compression_of(path)
            file = stack.enter_context(through_codec(raw, compression, "rb"))
        yield io.BufferedReader(_ErrorNamingReader(cast(io.BufferedIOBase, file), name), _BUFFER_BYTES)


@contextmanager
def reading(path: FilePath, opened: IO[bytes] | None = None) -> Iterator[io.BufferedReader]:
    """Yield a stream of a file's bytes, decompressed if its name says so. "-" is standard input.

    `opened` is the same file, if the caller has opened it already.
    """
    guard.note_input(path)
    with _decompressing(path, opened) as file:
        yield file


def first_bytes(path: FilePath) -> bytes:
    """Return enough of a regular file, decompressed if possible, to tell what it holds.

    This does not make the file an input of the command.
    """
    with suppress(InputError), _decompressing(path) as file:
        return file.read(SIGNATURE_BYTES)
    with open(path, "rb") as raw:
        return raw.read(SIGNATURE_BYTES)


def _check_text(block: str, name: str, first_line: int, encoding: str, flag: str) -> None:
    """Raise InputError, naming the line, if a block holds a zero byte or bytes that could not be decoded."""

    def location(index: int) -> str:
        line = first_line + block.count("\n", 0, index)
        return f"{name}, line {line}"

    zero_index = block.find("\0")
    if zero_index >= 0:
        raise InputError(
            f"{location(zero_index)}: binary data, not {encoding} text; give a text file, "
            f"with {flag} utf-16 if it is that, and named .gz, .bz2 or .xz if compressed"
        )
    try:
        block.encode(errors="surrogateescape" if encoding == ANY_BYTES else "strict")
    except UnicodeEncodeError as error:
        raise InputError(
            f"{location(error.start)}: not valid {encoding} text; name its encoding, as in {flag} gb18030"
        ) from None


def codec_of(encoding: str) -> str:
    """Return Python's codec for an encoding, which may be `ANY_BYTES`."""
    return "utf-8" if encoding == ANY_BYTES else encoding


def check_encoding(encoding: str, flag: str = "--encoding") -> None:
    """Raise OptionError if Python does not know the encoding that was given with `flag`."""
    try:
        "".encode(codec_of(encoding))
    except LookupError:
        raise OptionError(f"{flag} {encoding} is unknown; try utf-8, gb18030, big5, utf-16 or latin-1") from None


def checked_text(
    blocks: Iterable[str], name: str, encoding: str, longest_line: float = LONGEST_LINE, is_model: bool = False
) -> Iterator[str]:
    """Yield a decoder's blocks of text, or raise InputError at binary data, undecodable bytes or too long a line.

    The decoder must give undecodable bytes as lone surrogates, so that the error can name their line. Byte-order marks
    are dropped, also those that joining files left inside. In a model only the first is, since the others are part of
    its words.
    """
    flag = "--model-encoding" if is_model else "--encoding"
    check_encoding(encoding, flag)
    line = 1
    line_length = 0  # of the unfinished line
    try:
        for block in blocks:
            _check_text(block, name, line, encoding, flag)
            is_first_block = line == 1 and line_length == 0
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
            if not is_model:
                yield block.replace(_BYTE_ORDER_MARK, "")
            elif is_first_block:
                yield block.removeprefix(_BYTE_ORDER_MARK)
            else:
                yield block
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
    """Yield a file's text in blocks, as `decode` does.

    JSON is often written as one line. So `longest_json`, if given, limits the lines of a file that starts like JSON.
    """
    with reading(path) as file:
        if longest_json and _JSON_START.match(file.peek()):
            longest_line = longest_json
        yield from decode(file, display_name(path), encoding, longest_line)


def whole_lines(blocks: Iterable[str]) -> Iterator[str]:
    """Yield the same text in blocks that each end in a line break. One is added if the text ends without it."""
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
    """Return the lines in blocks of text, without their line breaks, and numbered from 1."""
    lines = (line for block in whole_lines(blocks) for line in block[:-1].split("\n"))
    return enumerate(lines, 1)


def nonblank_lines(path: FilePath, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """Yield the number and the stripped text of each of a file's lines that is not blank."""
    for number, line in numbered_lines(read_text(path, encoding)):
        text = line.strip()
        if text:
            yield number, text


def check_readable(path: FilePath) -> None:
    """Raise InputError, before long work starts, if a file cannot be read. It may be a pipe, so it is not opened."""
    cause = None if path == "-" else _why_unreadable(path)
    if cause:
        raise InputError(f"{display_name(path)}: {cause}; give the path of a file")
    guard.note_input(path)


def _why_unreadable(path: FilePath) -> str | None:
    if Path(path).is_dir():
        return "is a folder"
    if os.access(path, os.R_OK):
        return None
    return "cannot be read" if Path(path).exists() else "no such file"
