"""Work on many files, where one bad file must not cost the results of the others."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath

# A function that is given the error of each bad file. With None, the first error is raised.
OnError = Callable[[InputError], None] | None


@contextmanager
def skipping_bad_file(on_error: OnError) -> Iterator[None]:
    """Pass an InputError from the work on one file to `on_error`, and go on after this context."""
    try:
        yield
    except InputError as error:
        if on_error is None:
            raise
        on_error(error)


class ErrorPrinter:
    """A command's `on_error`. It prints each error as one line, from any thread."""

    def __init__(self) -> None:
        self.has_printed = False

    def __call__(self, error: InputError) -> None:
        self.has_printed = True
        sys.stderr.write(f"error: {error}\n")


def name_as_text(path: FilePath) -> str:
    """Return a file's name as valid text, in which a byte that is not UTF-8 is written like \\xe9."""
    return os.fsencode(path).decode(errors="backslashreplace")
