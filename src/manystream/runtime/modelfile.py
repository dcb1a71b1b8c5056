"""Model files: safetensors whose metadata holds kind, format version and configuration as JSON."""

import errno
import json
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from manystream.runtime.errors import InputError
from manystream.runtime.families import family_of_kind, is_model_file, kind_in
from manystream.runtime.files import FilePath, check_readable, compression_of, first_bytes, reading
from manystream.runtime.outputs import creating, replacing

_KEY, _CHECKSUM = "manystream", "checksum"


def _checksum(header: dict[str, Any], arrays: Iterable[tuple[str, np.ndarray]]) -> str:
    """Return a CRC-32 of the header and of each array's name, type, shape and values, in order of name."""
    total = zlib.crc32(json.dumps(header).encode())
    for name, array in arrays:
        total = zlib.crc32(f"{name} {array.dtype.name} {np.atleast_1d(array).shape}".encode(), total)
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return f"{total:08x}"


def _header(file: Any) -> dict[str, Any]:
    return json.loads((file.metadata() or {})[_KEY])


def _verify(header: dict[str, Any], arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """Files of release 1 have no checksum."""
    content = {name: value for name, value in header.items() if name != _CHECKSUM}
    if _CHECKSUM in header and header[_CHECKSUM] != _checksum(content, arrays):
        raise ValueError("it does not match its checksum")


def verify(path: FilePath) -> None:
    """Check a file against its checksum, with one array in memory at a time."""
    with translate_read_errors(path), _opened(path) as file:
        _verify(_header(file), ((name, file.get_tensor(name)) for name in sorted(file.keys())))


def _check_kind(header: dict[str, Any], newest_versions: dict[str, int], name: str) -> None:
    kind, version = header["kind"], header["format_version"]
    if kind not in newest_versions:
        raise InputError(f"{name}: holds a {kind!r} model; give one of kind {' or '.join(newest_versions)}")
    if version > newest_versions[kind]:
        raise InputError(f"{name}: format version {version} is newer than this program; upgrade manystream")


def _is_plain(path: FilePath) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as raw:
        return is_model_file(raw.read(9))


def _mapped_arrays(path: FilePath) -> dict[str, np.ndarray]:
    """safetensors has checked the offsets against the file's size, but it only gives copies."""
    content = np.asarray(np.memmap(path, mode="r"))
    start = 8 + int(content[:8].view("<u8")[0])
    entries = json.loads(content[8:start].tobytes())
    del entries["__metadata__"]
    arrays = {}
    for name, entry in entries.items():
        dtype = f"<{entry['dtype'][0].lower()}{int(entry['dtype'][1:]) // 8}"
        arrays[name] = content[start:][slice(*entry["data_offsets"])].view(dtype).reshape(entry["shape"])
    return arrays


@contextmanager
def _opened(path: FilePath) -> Iterator[Any]:
    """safetensors maps its file, so a compressed one or a pipe is first copied."""
    if _is_plain(path):
        with safe_open(os.fspath(path), "np") as file:
            yield file
        return
    with reading(path) as packed, tempfile.TemporaryDirectory() as folder:
        if not is_model_file(start := packed.read(9)):
            raise ValueError("it starts like no model")
        with Path(folder, "model").open("wb") as copy:
            copy.write(start)
            shutil.copyfileobj(packed, copy)
        with safe_open(copy.name, "np") as file:
            yield file


@dataclass
class ModelFile:
    kind: str
    version: int
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]

    @classmethod
    def holding(cls, kind: str, version: int, header: dict[str, Any], parts: Sequence["ModelFile"]) -> "ModelFile":
        """Return a file with other models inside it, each with its own checksum."""
        arrays = {f"{index}/{name}": array for index, part in enumerate(parts) for name, array in part.arrays.items()}
        return cls(kind, version, header | {"parts": [part._whole_header() for part in parts]}, arrays)

    def parts(self, newest_versions: dict[str, int], verified_kinds: Container[str], name: str) -> list["ModelFile"]:
        """Return the models inside a file that `holding` made."""
        parts = []
        for index, header in enumerate(self.header["parts"]):
            prefix = f"{index}/"
            arrays = {key.removeprefix(prefix): array for key, array in self.arrays.items() if key.startswith(prefix)}
            _check_kind(header, newest_versions, name)
            if header["kind"] in verified_kinds:
                _verify(header, sorted(arrays.items()))
            parts.append(self._with_header(header, arrays))
        return parts

    @classmethod
    def _with_header(cls, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> "ModelFile":
        content = {key: value for key, value in header.items() if key not in ("kind", "format_version", _CHECKSUM)}
        return cls(header["kind"], header["format_version"], content, arrays)

    def _whole_header(self) -> dict[str, Any]:
        # Through JSON first, as a reader will see it.
        header = json.loads(json.dumps({"kind": self.kind, "format_version": self.version, **self.header}))
        checksum = _checksum(header, ((name, self.arrays[name]) for name in sorted(self.arrays)))
        return header | {_CHECKSUM: checksum}

    def _metadata(self) -> dict[str, str]:
        return {_KEY: json.dumps(self._whole_header())}

    def save(self, path: FilePath, like: FilePath | None = None) -> None:
        """Write the file, compressed if its name says so, with the permissions of the file `like` if that exists."""
        family = family_of_kind(self.kind)
        if compression_of(path) is None:
            with replacing(path, family, like) as temporary:
                self._write(temporary)
            return
        with creating(path, family, like) as packed, tempfile.TemporaryDirectory() as folder:
            self._write(plain := Path(folder, "model"))
            with plain.open("rb") as file:
                shutil.copyfileobj(file, packed)

    def _write(self, path: Path) -> None:
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        try:
            save_file(arrays, path, self._metadata())
        except SafetensorError as error:  # it reports the system's error as text only
            match = re.search(r"os error (\d+)", str(error))
            code = int(match[1]) if match else errno.EIO
            raise OSError(code, os.strerror(code)) from None

    def copy_to_mapped_file(self, path: FilePath) -> None:
        """The same format, at the speed of memory and with no copy in between. The caller syncs the file."""
        arrays = sorted(self.arrays.items(), key=lambda item: -item[1].itemsize)  # keeps each aligned
        bounds = list(pairwise(accumulate((array.nbytes for _, array in arrays), initial=0)))
        entries = {
            name: {
                "dtype": f"{array.dtype.kind.upper()}{8 * array.itemsize}",
                "shape": array.shape,
                "data_offsets": own,
            }
            for (name, array), own in zip(arrays, bounds, strict=True)
        }
        header = json.dumps({"__metadata__": self._metadata()} | entries).encode()
        header += b" " * (-len(header) % 8)
        with open(path, "wb") as file:
            start = file.write(len(header).to_bytes(8, "little") + header)
            if hasattr(os, "posix_fallocate"):  # a full disk must be an error here, not a signal in the copy
                os.posix_fallocate(file.fileno(), 0, start + bounds[-1][1])
        for (_, array), (first, _) in zip(arrays, bounds, strict=True):
            if array.size:
                np.memmap(path, array.dtype, "r+", start + first, array.shape)[...] = array

    @classmethod
    def load(
        cls, path: FilePath, newest_versions: dict[str, int], arrays: bool = True, mapped: bool = False
    ) -> "ModelFile":
        """Read a file of one of the kinds in `newest_versions`.

        `mapped` arrays are read when they are used, and shared between processes. Their checksum is left to `verify`.
        """
        check_readable(path)
        with translate_read_errors(path), _opened(path) as file:
            header = _header(file)
            _check_kind(header, newest_versions, os.fspath(path))
            if mapped and _is_plain(path):
                return cls._with_header(header, _mapped_arrays(path))
            found = {key: file.get_tensor(key) for key in sorted(file.keys()) if arrays}
            if arrays:
                _verify(header, found.items())
            return cls._with_header(header, found)


def kind_of(path: FilePath) -> str:
    with translate_read_errors(path):
        if (kind := kind_in(first_bytes(path))) is None:
            raise ValueError("it names no kind")
        return kind


def kind_if_ours(path: FilePath) -> str | None:
    try:
        return kind_of(path) if os.path.isfile(path) else None
    except InputError:
        return None


@contextmanager
def translate_read_errors(path: FilePath) -> Iterator[None]:
    """Turn whatever a damaged or foreign file makes its reader raise into one clear error."""
    try:
        yield
    except (
        SafetensorError, OSError, LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError
    ) as error:  # fmt: skip
        detail = f"no entry {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{os.fspath(path)}: not a manystream model, or cut short or altered ({detail!s:.200}); "
            "give a whole file written by manystream"
        ) from None
