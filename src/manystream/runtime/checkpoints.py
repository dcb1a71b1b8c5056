"""Where a run keeps its checkpoint, whether to continue from it, and whether what it holds is usable."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile
from manystream.runtime.outputs import check_writable, is_stream, remove_leftovers
from manystream.runtime.progress import Progress

HOW_TO_CONTINUE = "repeat the command to continue"
_SUFFIX = ".checkpoint"
_COUNT_LIMIT = 2**63  # a count must fit in an int64


def checkpoint_path(model: FilePath | None) -> Path | None:
    """Return the path of a model's checkpoint, or None if the model is not saved to a regular file."""
    if model is None or is_stream(model):
        return None
    return Path(os.fspath(model) + _SUFFIX)


def checkpoint_to_resume(model: FilePath | None, family: str, resume: bool | None, progress: Progress) -> Path | None:
    """Return the checkpoint to continue from, or None to start afresh. Also check that one can be written.

    A checkpoint that exists is used unless `resume` is False.
    """
    checkpoint = checkpoint_path(model)
    if checkpoint is None:
        if resume:
            raise OptionError("resume needs the model's path, beside which the checkpoint is kept; give one")
        return None
    check_writable(checkpoint, family=family)
    if checkpoint.exists() and resume is not False:
        return checkpoint
    if resume:
        progress.say(f"no checkpoint at {checkpoint}: starting from the beginning")
    return None


@contextmanager
def resuming(checkpoint: FilePath) -> Iterator[None]:
    """Add advice on how to start afresh to any error that refuses this checkpoint."""
    try:
        yield
    except (InputError, OptionError) as error:
        raise type(error)(f"{error}. To start afresh, add --no-resume or delete {os.fspath(checkpoint)}") from None


def save_checkpoint(file: ModelFile, path: Path) -> None:
    """Save a checkpoint with the permissions of the model beside it, since it reveals as much as the model does."""
    file.save(path, like=os.fspath(path).removesuffix(_SUFFIX))


def save_final(file: ModelFile, model: FilePath) -> None:
    """Save the finished model, and only then remove its checkpoint."""
    file.save(model)
    checkpoint = checkpoint_path(model)
    if checkpoint is not None:
        checkpoint.unlink(missing_ok=True)
        remove_leftovers(checkpoint)


def check_arrays(stored: Mapping[str, np.ndarray], fresh: Mapping[str, np.ndarray]) -> None:
    """Raise ValueError or KeyError unless each array in `fresh` has a finite stored one of its dtype and shape."""
    for name, expected in fresh.items():
        array = stored[name]
        if (array.dtype, array.shape) != (expected.dtype, expected.shape):
            raise ValueError(f"{name} should hold {expected.dtype} in the shape {expected.shape}")
        if array.dtype.kind == "f" and not np.isfinite(array.sum(dtype=np.float64)):
            raise ValueError(f"{name} is not finite")


def check_numbers(stored: Any, fresh: Any, name: str) -> None:
    """Raise ValueError or KeyError unless stored JSON has the same structure and types as a fresh run's.

    In `fresh`, an int stands for a count, None for a number that may not be known yet, and an empty list for a list
    of any length.
    """
    if isinstance(fresh, Mapping):
        for key, expected in fresh.items():
            check_numbers(stored[key], expected, key)
        is_valid = len(stored) == len(fresh)
    elif isinstance(fresh, list | tuple):
        is_valid = isinstance(stored, list | tuple) and len(fresh) in (0, len(stored))
        for item, expected in zip(stored, fresh, strict=False):
            check_numbers(item, expected, name)
    elif isinstance(fresh, bool | str):
        is_valid = type(stored) is type(fresh)
    elif isinstance(fresh, int):
        is_valid = type(stored) is int and 0 <= stored < _COUNT_LIMIT
    else:
        is_valid = stored == fresh or (isinstance(stored, int | float) and math.isfinite(stored))
    if not is_valid:
        raise ValueError(f"{name} cannot be {stored!r:.40}")
