"""Keep a command from writing over a file that it reads, however it came to that file.

A command finds some inputs late: in a folder, or beside another file. So every read and every planned output is
noted here, and whichever comes second is refused. Nor may what a command prints be mixed into an output.
"""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import NamedTuple

from manystream.runtime.errors import OutputError

Identity = tuple[int, int]  # device and inode


class _Files(NamedTuple):
    inputs: set[Identity]
    outputs: set[Identity]
    redirections: ExitStack | None


_commands: list[_Files] = []  # not a context variable, since a command's threads read files too


@contextmanager
def guarding_inputs(is_stand_in: bool = False) -> Iterator[None]:
    """Wrap one command. Outside it, a program may read a file and later save over it.

    A stand-in prints where the original does, whatever its output is.
    """
    with ExitStack() as stack:
        _commands.append(_Files(set(), set(), None if is_stand_in else stack))
        stack.callback(_commands.pop)
        yield


def note_standard_output() -> None:
    """It is named as an output, so the rest of what the command prints goes to standard error."""
    if _commands and (redirections := _commands[-1].redirections):
        redirections.enter_context(redirect_stdout(sys.stderr))


def identity_of(path: str | os.PathLike[str]) -> Identity | None:
    """Return what all names of one regular file have in common, or None if there is no such file."""
    try:
        status = os.stat(0 if path == "-" else path)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def already_used(path: str | os.PathLike[str]) -> OutputError:
    return OutputError(f"{os.fspath(path)}: this command already uses that file; choose another name for the output")


def note_input(path: str | os.PathLike[str]) -> None:
    if _commands and (identity := identity_of(path)):
        if identity in _commands[-1].outputs:
            raise already_used("standard input" if path == "-" else path)
        _commands[-1].inputs.add(identity)


def note_output(path: str | os.PathLike[str]) -> None:
    if _commands and (identity := identity_of(path)):
        if identity in _commands[-1].inputs:
            raise already_used(path)
        _commands[-1].outputs.add(identity)
