"""Read NumPy's files from any stream. NumPy parses them; this module refuses pickles and sizes that cannot be right."""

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

_HEADER_BYTES = 1 << 14  # NumPy refuses a header of more than 10,000 bytes
_PLAIN_KINDS = "biufSU"  # booleans, integers, floats and strings
_FIRST_SURROGATE = 0xD800  # the codes from here to the last are no characters
_LAST_SURROGATE = 0xDFFF
_SPARSE_MATRIX_MEMBERS = {"format.npy", "shape.npy", "data.npy"}


def is_npy(start: bytes) -> bool:
    return start.startswith(b"\x93NUMPY")


def is_npz(start: bytes) -> bool:
    return start.startswith(b"PK\3\4")


def exactly(file: IO[bytes], size: int, name: str) -> bytes:
    """Read `size` bytes, or raise InputError if the file ends before that."""
    content = file.read(size)
    if len(content) < size:
        raise InputError(f"{name}: the file is cut short; fetch or write it again")
    return content


def _check_size(shape: tuple[int, ...], dtype: np.dtype, name: str) -> None:
    # Empty axes are left out, so that they do not hide the absurd length of another.
    if math.prod(length for length in shape if length) * dtype.itemsize > host_memory() / 2:
        raise InputError(
            f"{name}: its header promises the shape {shape}, which is damage, a decompression bomb or too much for "
            "this machine; check the file, or split it"
        )


def read_array(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, name: str) -> np.ndarray:
    """Read the bare values that follow another format's header, as a flat array."""
    _check_size(shape, dtype, name)
    return np.frombuffer(exactly(file, math.prod(shape) * dtype.itemsize, name), dtype)


def _check_header(start: bytes, name: str) -> None:
    """Refuse an .npy file by its first bytes, before any memory is taken for its array."""
    header = io.BytesIO(start)
    try:
        if np.lib.format.read_magic(header) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(header)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(header)
    except Exception as error:  # the header is Python text, and each of its parsers has exceptions of its own
        raise InputError(f"{name}: not a whole NumPy file ({error}); write it again") from None
    if dtype.hasobject:
        raise InputError(f"{name}: holds pickled objects, which are never loaded; save plain numbers or strings")
    if dtype.kind not in _PLAIN_KINDS or not dtype.itemsize or min(shape, default=0) < 0:
        raise InputError(f"{name}: holds {dtype} of shape {shape}; save plain numbers or strings")
    _check_size(shape, dtype, name)


def _check_unicode(strings: np.ndarray, name: str) -> None:
    """Refuse codes that are no characters. NumPy accepts them, and Python would fail on them later."""
    codes = strings.ravel("K").view(np.dtype("u4").newbyteorder(strings.dtype.byteorder))
    is_surrogate = (codes >= _FIRST_SURROGATE) & (codes <= _LAST_SURROGATE)
    if (is_surrogate | (codes > sys.maxunicode)).any():
        raise InputError(f"{name}: its strings are not Unicode; write it again")


class _Rewound:
    """A stream whose `start` has been read already, and is given again. A pipe cannot seek back."""

    def __init__(self, start: bytes, rest: IO[bytes]) -> None:
        self._start = io.BytesIO(start)
        self._rest = rest

    def read(self, size: int = io.DEFAULT_BUFFER_SIZE, /) -> bytes:
        """Return up to `size` bytes. NumPy asks again if it gets fewer."""
        return self._start.read(size) or self._rest.read(size)


def read_npy(file: IO[bytes], name: str) -> np.ndarray:
    """Read the numbers or strings in an .npy file. `name` stands for it in errors."""
    start = file.read(_HEADER_BYTES)
    _check_header(start, name)
    try:
        array = np.lib.format.read_array(_Rewound(start, file), allow_pickle=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: the file is cut short or damaged ({error}); fetch or write it again") from None
    if array.dtype.kind == "U":
        _check_unicode(array, name)
    return array


@contextmanager
def opening_npz(file: IO[bytes], name: str) -> Iterator[dict[str, Callable[[], np.ndarray]]]:
    """Yield a function for each array of an .npz file, which reads it. The keys are the arrays' names in lower case.

    `np.load` would take the memory for an array without letting us check its header.
    """

    def read_member(member: str) -> np.ndarray:
        return read_npy(archive.open(member), name)

    try:
        with zipfile.ZipFile(io.BytesIO(file.read())) as archive:
            members = archive.namelist()
            if _SPARSE_MATRIX_MEMBERS.issubset(members):
                raise InputError(f"{name}: holds a sparse matrix; save it dense, with toarray() and numpy.save")
            yield {member.lower().removesuffix(".npy"): partial(read_member, member) for member in members}
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each decompressor has exceptions of its own
        raise InputError(f"{name}: not a whole NumPy archive ({error}); write it again") from None
