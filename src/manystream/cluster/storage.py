"""Files that the driver and every executor reach by the same URI. A plain path counts as a URI here."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import fsspec

from manystream.runtime.errors import InputError, OptionError, OutputError
from manystream.runtime.families import SIGNATURE_BYTES, family_of
from manystream.runtime.files import FilePath, compression_of, first_bytes, reading
from manystream.runtime.outputs import check_replaceable, check_writable, creating, is_stream, writing

SHARED_URI_REMEDY = "give a URI that the driver and every executor reach"
_BLOCK_BYTES = 1 << 22


def has_scheme(uri: str) -> bool:
    """Return whether a URI names a file system, as `hdfs://` does, and so is not a plain path."""
    return "://" in uri


def base_name(uri: str) -> str:
    """Return what follows the last slash."""
    return uri.rpartition("/")[2]


def absolute(uri: FilePath) -> str:
    """Return a URI that means the same on the executors, which have other working folders."""
    name = os.fspath(uri)
    if name == "-":
        raise OptionError(f"executors cannot use standard input or output; {SHARED_URI_REMEDY}")
    name = name.removeprefix("file://")
    if has_scheme(name):
        return name.replace("s3a://", "s3://", 1)  # Hadoop's name for S3
    return os.path.abspath(name)


def locate(uri: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return a URI's file system, and its path there."""
    try:
        return fsspec.url_to_fs(uri)
    except (ImportError, ValueError, OSError) as error:
        raise InputError(f"{uri}: cannot open such a URI ({error}); install fsspec's package for it") from None


@contextmanager
def translate_access_errors(uri: str) -> Iterator[None]:
    """Turn an `OSError` in this context into an `InputError` that names the URI."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{uri}: no such file; {SHARED_URI_REMEDY}") from None
    except OSError as error:
        raise InputError(f"{uri}: {error.strerror or error}; {SHARED_URI_REMEDY}") from None


def check_exists(uri: str) -> None:
    """Raise `InputError` if nothing can be found at the URI."""
    file_system, path = locate(uri)
    with translate_access_errors(uri):
        file_system.info(path)


def fetch(uri: str, folder: FilePath) -> Path:
    """Return a path to the file on this machine: the file itself, or a new copy in `folder`."""
    if not has_scheme(uri):
        check_exists(uri)
        return Path(uri)
    file_system, path = locate(uri)
    with translate_access_errors(uri):
        copy = Path(folder, f"{secrets.token_hex(4)}-{base_name(path)}")
        file_system.get_file(path, str(copy))
    return copy


def check_replaceable_by(family: str, uri: str) -> None:
    """Fail before training if a model of this family cannot be saved at the URI."""
    if not has_scheme(uri):
        if is_stream(uri):
            raise OutputError(f"{uri}: not a regular file; {SHARED_URI_REMEDY}")
        check_writable(uri, family=family)
        return
    file_system, path = locate(uri)
    if file_system.isdir(path):
        raise OutputError(f"{uri}: is a folder; give the name of a file to write")
    if file_system.exists(path):
        with translate_access_errors(uri), file_system.open(path) as raw_file, reading(uri, raw_file) as file:
            check_replaceable(uri, file.read(SIGNATURE_BYTES), family)


def keep_as_private(folder: str, model: str) -> None:
    """Close a folder of checkpoints to those who cannot read the model that they will replace."""
    if has_scheme(model) or not os.path.isfile(model):
        return
    model_mode = os.stat(model).st_mode
    folder_mode = stat.S_IMODE(os.stat(folder).st_mode)
    if not model_mode & stat.S_IRGRP:
        folder_mode &= ~stat.S_IRWXG
    if not model_mode & stat.S_IROTH:
        folder_mode &= ~stat.S_IRWXO
    with writing(folder, SHARED_URI_REMEDY):
        os.chmod(folder, folder_mode)


def publish(source: Path, uri: str) -> None:
    """Copy a local file to a URI. It appears there only when whole, and compressed if its name says so."""
    with source.open("rb") as source_file:
        if not has_scheme(uri):
            with creating(uri, family_of(first_bytes(source))) as target_file:
                shutil.copyfileobj(source_file, target_file, _BLOCK_BYTES)
            return
        file_system, path = locate(uri)
        temporary = f"{path}.{secrets.token_hex(4)}.partial"
        with writing(uri, SHARED_URI_REMEDY):
            with file_system.open(temporary, "wb", compression=compression_of(uri)) as target_file:
                shutil.copyfileobj(source_file, target_file, _BLOCK_BYTES)
            file_system.mv(temporary, path)


class Folder:
    """A folder at a URI. `folder / name` is the URI of a file in it."""

    def __init__(self, uri: str) -> None:
        self.uri = uri

    def __truediv__(self, name: str) -> str:
        return f"{self.uri}/{name}"

    def names(self) -> list[str]:
        """Return the names of the files in the folder, or none if there is no such folder."""
        file_system, path = locate(self.uri)
        file_system.invalidate_cache()  # other machines write here too
        try:
            return [base_name(entry) for entry in file_system.ls(path, detail=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def create(self) -> None:
        """Make the folder, unless it exists."""
        file_system, path = locate(self.uri)
        with writing(self.uri, SHARED_URI_REMEDY):
            file_system.makedirs(path, exist_ok=True)

    def remove(self, name: str = "") -> None:
        """Remove a file, if it exists. With no name, remove the folder and all that is in it."""
        file_system, path = locate(self / name if name else self.uri)
        with writing(self.uri, SHARED_URI_REMEDY):
            if file_system.exists(path):
                file_system.rm(path, recursive=not name)
