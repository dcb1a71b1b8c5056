"""NumPy's files, read from any stream and with no pickles."""

import io
import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

import numpy as np

from manystream.runtime.devices import host_memory
from manystream.runtime.errors import InputError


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
    if size > host_memory() / 2:
        raise InputError(
            f"{name}: its header promises {size / 1e9:,.0f} GB, which is damage, a decompression bomb or too much for "
            "this machine; check the file, or split it"
        )
    return np.frombuffer(exactly(file, size, name), dtype)


def read_npy(file: IO[bytes], name: str) -> np.ndarray:
    formats = np.lib.format
    try:
        read_header = (
            formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
        )
        shape, by_columns, dtype = read_header(file)
        if dtype.hasobject:
            raise InputError(f"{name}: holds pickled objects, which are never loaded; save plain numbers or strings")
        return read_array(file, shape, dtype, name).reshape(shape, order="F" if by_columns else "C")
    except ValueError as error:
        raise InputError(f"{name}: not a whole NumPy file ({error}); write it again") from None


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
