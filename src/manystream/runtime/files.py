"""Reading plain and compressed files, and replacing files without ever leaving half of one."""

import codecs
import errno
import glob
import io
import os
import re
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from manystream.runtime import guard
from manystream.runtime.errors import InputError, OptionError, OutputError
from manystream.runtime.families import BYTES_TO_TELL, family_of, is_model_file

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


@contextmanager
def writing(name: FilePath, remedy: str = "choose another path") -> Iterator[None]:
    """Turn a failure to write into one clear error."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OutputError(f"{os.fspath(name)}: the disk is full; free some space or {remedy}") from None
        raise OutputError(f"{os.fspath(name)}: cannot write ({error.strerror or error}); {remedy}") from None


def _descriptor_of(path: FilePath) -> int | None:
    """Return the number of the open file that a name such as /dev/stdout stands for."""
    name = os.path.abspath(path)
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,9})", name)
    return int(numbered[1]) if numbered else {"/dev/stdout": 1, "/dev/stderr": 2}.get(name)


def is_stream(path: FilePath) -> bool:
    """Whether an output is a pipe, a terminal or the like, which is written to and never replaced."""
    return _descriptor_of(path) is not None or Path(path).is_char_device() or Path(path).is_fifo()


def _open_stream(path: FilePath) -> IO[bytes]:
    """Opening /dev/stdout by name would empty the file that it is redirected to."""
    descriptor = _descriptor_of(path)
    if descriptor is None:
        return open(path, "wb")
    sys.stdout.flush()
    return open(descriptor, "wb", closefd=False)


def check_replaceable(name: FilePath, start: bytes, family: str | None) -> None:
    """A model replaces only a model of its `family`, and any other output replaces no model."""
    found = family_of(start)
    if start and family and found != family:
        if family is None:
            cause = f"holds a model ({found}), which this output would replace"
        else:
            cause = f"exists, and is no {family}" + f" ({found})" * (found is not None)
        raise OutputError(f"{os.fspath(name)}: {cause}; choose another name for the output, or remove that file")


def _check_target(path: FilePath, family: str | None) -> None:
    if os.path.lexists(os.path.realpath(path)) and not os.path.isfile(path):
        raise OutputError(f"{os.fspath(path)}: not a regular file; give the name of a file to write")
    if family is None:  # a model may replace the one that it was trained from
        guard.note_output(path)
    if os.path.isfile(path):
        with writing(path):
            check_replaceable(path, first_bytes(path), family)


def check_writable(path: FilePath, size: int = 0, family: str | None = None) -> None:
    """Fail before long work starts if `size` bytes cannot be put at `path`. A model gives its `family`."""
    if path == "-":
        raise OutputError("-: not a regular file; give the name of a file to write")
    if is_stream(path):
        return
    if os.fspath(path).lower().endswith(".zip"):
        raise OutputError(f"{os.fspath(path)}: zip archives are not written; end the name in .gz, .bz2 or .xz")
    _check_target(path, family)
    folder = Path(os.path.realpath(path)).parent
    with writing(path), tempfile.TemporaryFile(dir=folder):
        remove_leftovers(path)
        if shutil.disk_usage(folder).free < size:
            raise OSError(errno.ENOSPC, "")


def check_outputs(
    outputs: Iterable[FilePath | None], inputs: Iterable[FilePath | None], family: str | None = None
) -> None:
    """Each output must be writable, and neither an input nor another output. Models give their `family`."""
    taken = {guard.identity_of(name) or os.path.realpath(name) for name in inputs if name}
    for output in outputs:
        if output is not None and not is_stream(output):
            identity = (output != "-" and guard.identity_of(output)) or os.path.realpath(output)
            if identity in taken:
                raise guard.already_used(output)
            taken.add(identity)
            check_writable(output, family=family)


def _scratch_prefix(target: Path) -> str:
    """Return the start of the name of a file's scratch folders. Its length suits any file system."""
    return f".{target.name[:40]}.{zlib.crc32(os.fsencode(target.name)):08x}."


def remove_leftovers(path: FilePath) -> None:
    """Remove what a command left that was killed while it wrote this file."""
    target = Path(os.path.realpath(path))
    for folder in target.parent.glob(f"{glob.escape(_scratch_prefix(target))}*.partial"):
        shutil.rmtree(folder, ignore_errors=True)


def _copy_permissions(source: FilePath, file: Path) -> None:
    status = os.stat(source)
    mode = stat.S_IMODE(status.st_mode)
    if file.stat().st_gid != status.st_gid:
        try:
            os.chown(file, -1, status.st_gid)
        except OSError:  # the rights of that group must not pass to ours
            mode &= ~stat.S_IRWXG
    file.chmod(mode)


@contextmanager
def replacing(path: FilePath, family: str | None = None, like: FilePath | None = None) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` only once it is whole and on the disk.

    It lies in a private folder, with whatever else its writer makes. It gets the permissions of the file `like`, if
    that exists, or else of the file that it replaces.
    """
    if is_stream(path):
        with writing(path), tempfile.TemporaryDirectory() as folder:
            yield (temporary := Path(folder, "output"))
            with temporary.open("rb") as whole, _open_stream(path) as stream:
                shutil.copyfileobj(whole, stream)
        return
    _check_target(path, family)
    target = Path(os.path.realpath(path))
    with writing(path), tempfile.TemporaryDirectory(".partial", _scratch_prefix(target), target.parent) as folder:
        temporary, fresh = Path(folder, "output"), Path(folder, "fresh")
        fresh.touch()  # shows the permissions of a new file here
        temporary.touch()
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        _copy_permissions(next(own for own in (like, target, fresh) if own and os.path.isfile(own)), temporary)
        temporary.replace(target)


@contextmanager
def creating(path: FilePath, family: str | None = None, like: FilePath | None = None) -> Iterator[IO[bytes]]:
    """A file to write, compressed as its name says, that appears only when whole. "-" is standard output."""
    if path == "-":
        yield sys.stdout.buffer
        return
    with ExitStack() as stack:
        if is_stream(path):
            stack.enter_context(writing(path))
            raw = stack.enter_context(_open_stream(path))
        else:
            raw = stack.enter_context(stack.enter_context(replacing(path, family, like)).open("wb"))
        yield stack.enter_context(through_codec(raw, compression_of(path), "wb"))


def write_lines(path: FilePath, lines: Iterable[str], family: str | None = None) -> None:
    """Text that is no model replaces only text, so that a forgotten name does not cost a recording or a picture."""
    if family is None and path != "-" and not is_stream(path) and os.path.isfile(path):
        with writing(path):
            start = first_bytes(path)
        if b"\0" in start and not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise OutputError(
                f"{os.fspath(path)}: exists, and is not text; choose another name for the output, or remove that file"
            )
    with creating(path, family) as file:
        for line in lines:
            file.write(f"{line}\n".encode(errors="replace"))
