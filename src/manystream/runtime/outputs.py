"""Writing files so that nothing is lost: never half of one, and never over a file of another kind."""

import codecs
import errno
import glob
import os
import re
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from manystream.runtime import guard
from manystream.runtime.errors import OutputError
from manystream.runtime.families import family_of
from manystream.runtime.files import FilePath, compression_of, first_bytes, through_codec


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


def is_standard_output(path: FilePath) -> bool:
    return path == "-" or _descriptor_of(path) == 1


def is_stream(path: FilePath) -> bool:
    """Whether an output is a pipe, a terminal or the like, which is written to and never replaced."""
    return _descriptor_of(path) is not None or Path(path).is_char_device() or Path(path).is_fifo()


def _open_stream(path: FilePath) -> IO[bytes]:
    """Opening /dev/stdout by name would empty the file that it is redirected to."""
    descriptor = _descriptor_of(path)
    if descriptor is None:
        return open(path, "wb")
    sys.stdout.flush()
    if descriptor == 1:
        guard.note_standard_output()
    return open(descriptor, "wb", closefd=False)


def check_replaceable(name: FilePath, start: bytes, family: str | None) -> None:
    """A model replaces only a model of its `family`, and any other output replaces no model."""
    found = family_of(start)
    if start and found != family:
        if family is None:
            cause = f"holds a model ({found}), which this output would replace"
        else:
            cause = f"exists, and is no {family}" + f" ({found})" * (found is not None)
        raise OutputError(f"{os.fspath(name)}: {cause}; choose another name for the output, or remove that file")


def _check_target(path: FilePath, family: str | None) -> None:
    if os.path.lexists(os.path.realpath(path)) and not os.path.isfile(path):
        raise OutputError(f"{os.fspath(path)}: not a regular file; give the name of a file to write")
    if os.path.isfile(path):
        with writing(path):
            start = first_bytes(path)
        if family is None or not start:  # a model may replace the one that it was trained from
            guard.note_output(path)
        check_replaceable(path, start, family)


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


def _check_is_text(path: FilePath) -> None:
    """Text that is no model replaces only text, so that a forgotten name does not cost a recording or a picture."""
    if path != "-" and not is_stream(path) and os.path.isfile(path):
        with writing(path):
            start = first_bytes(path)
        if b"\0" in start and not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise OutputError(
                f"{os.fspath(path)}: exists, and is not text; choose another name for the output, or remove that file"
            )


def check_text_outputs(outputs: Sequence[FilePath], inputs: Iterable[FilePath | None]) -> None:
    """As `check_outputs`, for files that `write_lines` will write."""
    check_outputs(outputs, inputs)
    for output in outputs:
        _check_is_text(output)


def write_lines(path: FilePath, lines: Iterable[str], family: str | None = None) -> None:
    if family is None:
        _check_is_text(path)
    with creating(path, family) as file:
        for line in lines:
            file.write(f"{line}\n".encode(errors="replace"))
