"""CASIA's GNT files. A record is its size, a GB code, a width and a height, and then grey pixels on white."""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, display_name, reading
from manystream.runtime.numpy_files import exactly

_HEADER = struct.Struct("<I2sHH")
_MAX_SIDE = 4096


def is_gnt(path: FilePath) -> bool:
    """Return whether a path names a GNT file, which may be compressed."""
    return ".gnt" in Path(str(path).lower()).suffixes


def read_gnt(path: FilePath) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each sample's character, and its ink as bytes of [y, x] with 0 for the paper."""
    name = display_name(path)
    number = 0
    with reading(path) as file:
        while file.peek(1):
            size, code, width, height = _HEADER.unpack(exactly(file, _HEADER.size, name))
            number += 1
            if size != _HEADER.size + width * height or max(width, height) > _MAX_SIDE:
                raise InputError(f"{name}, sample {number}: its size does not fit its header; fetch the file again")
            pixels = np.frombuffer(exactly(file, width * height, name), np.uint8).reshape(height, width)
            character = code.rstrip(b"\0").decode("gb18030", "backslashreplace")
            yield character, 255 - pixels
