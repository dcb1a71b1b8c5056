"""NumPy's files, read from any stream and with no pickles."""

import io
import math
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

import numpy as np

from manystream.runtime.devices import host_memory
from manystream.runtime.errors import InputError

_SURROGATES = 0xD800  # the first of 2¹¹ codes that are no characters


def is_npy(start: bytes) -> bool:
    return start.startswith(b"\x93NUMPY")


def is_npz(start: bytes) -> bool:
    return start.startswith(b"PK\3\4")


def exactly(file: IO[bytes], size: int, name: str) -> bytes:
    if len(raw := file.read(size)) < size:
        raise InputError(f"{name}: the file is cut short; fetch or write it again")
    return raw


def read_array(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, name: str) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    if math.prod(filter(None, shape)) * dtype.itemsize > host_memory() / 2:
        raise InputError(
            f"{name}: its header promises the shape {shape}, which is damage, a decompression bomb or too much for "
            "this machine; check the file, or split it"
        )
    return np.frombuffer(exactly(file, size, name), dtype)


def _read_header(file: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    formats = np.lib.format
    try:
        is_first_version = formats.read_magic(file) == (1, 0)
        return (formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0)(file)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the header is Python text, and each of its parsers has exceptions of its own
        raise InputError(f"{name}: not a whole NumPy file ({error}); write it again") from None


def read_npy(file: IO[bytes], name: str) -> np.ndarray:
    shape, by_columns, dtype = _read_header(file, name)
    if dtype.hasobject:
        raise InputError(f"{name}: holds pickled objects, which are never loaded; save plain numbers or strings")
    if dtype.kind not in "biufSU" or not dtype.itemsize or min(shape, default=0) < 0:
        raise InputError(f"{name}: holds {dtype} of shape {shape}; save plain numbers or strings")
    array = read_array(file, shape, dtype, name)
    if dtype.kind == "U":
        codes = array.view(f"{dtype.str[0]}u4")
        if ((codes > sys.maxunicode) | (codes >> 11 == _SURROGATES >> 11)).any():
            raise InputError(f"{name}: its strings are not Unicode; write it again")
    return array.reshape(shape, order="F" if by_columns else "C")


@contextmanager
def opening_npz(file: IO[bytes], name: str) -> Iterator[dict[str, Callable[[], np.ndarray]]]:
    """A function that reads each array, by its name in lower case."""

    def read(member: str) -> np.ndarray:
        return read_npy(archive.open(member), name)

    try:
        with zipfile.ZipFile(io.BytesIO(file.read())) as archive:
            if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
                raise InputError(f"{name}: holds a sparse matrix; save it dense, with toarray() and numpy.save")
            yield {member.lower().removesuffix(".npy"): partial(read, member) for member in archive.namelist()}
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each decompressor has exceptions of its own
        raise InputError(f"{name}: not a whole NumPy archive ({error}); write it again") from None
