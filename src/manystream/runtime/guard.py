"""Keep a command from writing over a file that it reads, however it came to that file.

A command finds some inputs late: in a folder, or beside another file. So every read and every planned output is
noted here, and whichever comes second is refused. The guard also keeps a command's report out of an output
that is written to standard output.
"""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import NamedTuple

from manystream.runtime.errors import OutputError

Identity = tuple[int, int]  # device and inode


class _Command(NamedTuple):
    """The files that a running command has used so far."""

    inputs: set[Identity]
    outputs: set[Identity]
    redirections: ExitStack | None  # undone when the command ends. None if its printing is never redirected


_commands: list[_Command] = []  # not a context variable, since a command's threads read files too


@contextmanager
def guarding_inputs(is_stand_in: bool = False) -> Iterator[None]:
    """Guard the inputs of one command. Outside this context, a program may read a file and later save over it.

    A stand-in for another program prints where that program does, even if an output goes there too.
    """
    with ExitStack() as stack:
        _commands.append(_Command(set(), set(), None if is_stand_in else stack))
        stack.callback(_commands.pop)
        yield


def note_standard_output() -> None:
    """Note that standard output is an output file, and send what else the command prints to standard error."""
    redirections = _commands[-1].redirections if _commands else None
    if redirections:
        redirections.enter_context(redirect_stdout(sys.stderr))


def identity_of(path: str | os.PathLike[str]) -> Identity | None:
    """Return what all names of one regular file have in common, or None if there is no such file."""
    try:
        status = os.stat(0 if path == "-" else path)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def already_used(path: str | os.PathLike[str]) -> OutputError:
    """Return the error for an output that the command also uses in another way."""
    return OutputError(f"{os.fspath(path)}: this command already uses that file; choose another name for the output")


def note_input(path: str | os.PathLike[str]) -> None:
    """Note that the running command reads a file, or raise OutputError if it plans to replace that file."""
    identity = identity_of(path) if _commands else None
    if identity is None:
        return
    command = _commands[-1]
    if identity in command.outputs:
        raise already_used("standard input" if path == "-" else path)
    command.inputs.add(identity)


def note_output(path: str | os.PathLike[str]) -> None:
    """Note that the running command will replace a file, or raise OutputError if it has read that file."""
    identity = identity_of(path) if _commands else None
    if identity is None:
        return
    command = _commands[-1]
    if identity in command.inputs:
        raise already_used(path)
    command.outputs.add(identity)
