"""Tell model files apart by their first bytes. `manystream info` does this for any file, so imports here stay light."""

import os

from manystream.runtime.files import FilePath, check_readable, reading


def start_of(path: FilePath) -> bytes:
    """Return the first bytes of a file, after any decompression."""
    check_readable(path)
    with reading(path) as file:
        return file.peek(16)


def is_libsvm(path: FilePath) -> bool:
    """Return whether the path is a file that starts as a LIBSVM model does."""
    return os.path.isfile(path) and b"svm_type" in start_of(path)[:16]
