"""Files that the driver and every executor reach by one URI."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fsspec

from manystream.runtime.errors import InputError, OptionError, OutputError
from manystream.runtime.families import BYTES_TO_TELL, family_of
from manystream.runtime.files import FilePath, compression_of, first_bytes, reading
from manystream.runtime.outputs import check_replaceable, check_writable, creating, is_stream, writing

SHARED = "give a URI that the driver and every executor reach"
_BLOCK_BYTES = 1 << 22


def absolute(uri: FilePath) -> str:
    """Executors have other working folders, and Hadoop has its own name for S3."""
    name = os.fspath(uri)
    if name == "-":
        raise OptionError(f"executors cannot use standard input or output; {SHARED}")
    name = name.removeprefix("file://")
    return name.replace("s3a://", "s3://", 1) if "://" in name else os.path.abspath(name)


def locate(uri: str) -> tuple[Any, str]:
    try:
        return fsspec.url_to_fs(uri)
    except (ImportError, ValueError, OSError) as error:
        raise InputError(f"{uri}: cannot open such a URI ({error}); install fsspec's package for it") from None


@contextmanager
def finding(uri: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "no such file" if isinstance(error, FileNotFoundError) else error.strerror or error
        raise InputError(f"{uri}: {cause}; {SHARED}") from None


def check_exists(uri: str) -> None:
    system, path = locate(uri)
    with finding(uri):
        system.info(path)


def fetched(uri: str, folder: FilePath) -> Path:
    """A path on this machine: the file itself, or a copy in `folder`."""
    if "://" not in uri:
        check_exists(uri)
        return Path(uri)
    system, path = locate(uri)
    with finding(uri):
        target = Path(folder, f"{secrets.token_hex(4)}-{path.rpartition('/')[2]}")
        system.get_file(path, str(target))
    return target


def check_replaceable_by(family: str, uri: str) -> None:
    """Fail now if a model of this family cannot be saved there."""
    if "://" not in uri:
        if is_stream(uri):
            raise OutputError(f"{uri}: not a regular file; {SHARED}")
        check_writable(uri, family=family)
        return
    system, path = locate(uri)
    if system.isdir(path):
        raise OutputError(f"{uri}: is a folder; give the name of a file to write")
    if system.exists(path):
        with finding(uri), system.open(path) as opened, reading(uri, opened) as file:
            check_replaceable(uri, file.read(BYTES_TO_TELL), family)


def keep_as_private(folder: str, model: str) -> None:
    """Close a folder of checkpoints to those who cannot read the model that they will replace."""
    if "://" not in model and os.path.isfile(model):
        model_mode, folder_mode = os.stat(model).st_mode, stat.S_IMODE(os.stat(folder).st_mode)
        for may_read, rights in ((stat.S_IRGRP, stat.S_IRWXG), (stat.S_IROTH, stat.S_IRWXO)):
            if not model_mode & may_read:
                folder_mode &= ~rights
        with writing(folder, SHARED):
            os.chmod(folder, folder_mode)


def publish(source: Path, uri: str) -> None:
    """The file appears there only when whole, and compressed if its name says so."""
    with source.open("rb") as whole:
        if "://" not in uri:
            with creating(uri, family_of(first_bytes(source))) as file:
                shutil.copyfileobj(whole, file, _BLOCK_BYTES)
            return
        system, path = locate(uri)
        partial = f"{path}.{secrets.token_hex(4)}.partial"
        with writing(uri, SHARED):
            with system.open(partial, "wb", compression=compression_of(uri)) as file:
                shutil.copyfileobj(whole, file, _BLOCK_BYTES)
            system.mv(partial, path)


class Folder:
    def __init__(self, uri: str) -> None:
        self.uri = uri

    def __truediv__(self, name: str) -> str:
        return f"{self.uri}/{name}"

    def names(self) -> list[str]:
        system, path = locate(self.uri)
        system.invalidate_cache()
        try:
            return [name.rpartition("/")[2] for name in system.ls(path, detail=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def create(self) -> None:
        system, path = locate(self.uri)
        with writing(self.uri, SHARED):
            system.makedirs(path, exist_ok=True)

    def remove(self, name: str = "") -> None:
        """With no name, the folder and all in it."""
        system, path = locate(self / name if name else self.uri)
        with writing(self.uri, SHARED):
            if system.exists(path):
                system.rm(path, recursive=not name)
