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


def checkpoint_path(model: FilePath | None) -> Path | None:
    """A model that is not saved as a file has no checkpoint."""
    return None if model is None or is_stream(model) else Path(f"{os.fspath(model)}.checkpoint")


def checkpoint_to_resume(model: FilePath | None, family: str, resume: bool | None, progress: Progress) -> Path | None:
    """Return the checkpoint to continue from. Only `resume=False` gives up one that exists."""
    file = checkpoint_path(model)
    if file is None:
        if resume:
            raise OptionError("resume needs the model's path, beside which the checkpoint is kept; give one")
        return None
    check_writable(file, family=family)
    if file.exists() and resume is not False:
        return file
    if resume:
        progress.say(f"no checkpoint at {file}: starting from the beginning")
    return None


@contextmanager
def resuming(checkpoint: FilePath) -> Iterator[None]:
    """Add the way to start afresh to the refusal of a checkpoint."""
    try:
        yield
    except (InputError, OptionError) as error:
        raise type(error)(f"{error}. To start afresh, add --no-resume or delete {os.fspath(checkpoint)}") from None


def save_checkpoint(file: ModelFile, path: Path) -> None:
    """It holds as much as the model does, so it is as private as the model that it will replace."""
    file.save(path, like=os.fspath(path).removesuffix(".checkpoint"))


def save_final(file: ModelFile, model: FilePath) -> None:
    """Save the finished model, and only then remove its checkpoint."""
    file.save(model)
    if checkpoint := checkpoint_path(model):
        checkpoint.unlink(missing_ok=True)
        remove_leftovers(checkpoint)


def check_arrays(stored: Mapping[str, np.ndarray], fresh: Mapping[str, np.ndarray]) -> None:
    """Raise ValueError or KeyError unless each fresh array has a stored one of its type and size, with no NaN."""
    for name, like in fresh.items():
        array = stored[name]
        if (array.dtype, array.shape) != (like.dtype, like.shape):
            raise ValueError(f"{name} should hold {like.dtype} in the shape {like.shape}")
        if array.dtype.kind == "f" and not np.isfinite(array.sum(dtype=np.float64)):
            raise ValueError(f"{name} is not finite")


def check_numbers(stored: Any, fresh: Any, name: str) -> None:
    """Raise ValueError or KeyError unless stored JSON has the form of a fresh run's.

    A whole number is a count, and None stands for a number that is not known yet. An empty list may have grown.
    """
    if isinstance(fresh, Mapping):
        for key, like in fresh.items():
            check_numbers(stored[key], like, key)
        is_fit = len(stored) == len(fresh)
    elif isinstance(fresh, list | tuple):
        is_fit = isinstance(stored, list | tuple) and len(fresh) in (0, len(stored))
        for item, like in zip(stored, fresh, strict=False):
            check_numbers(item, like, name)
    elif isinstance(fresh, bool | str):
        is_fit = type(stored) is type(fresh)
    elif isinstance(fresh, int):
        is_fit = type(stored) is int and 0 <= stored < 2**63
    else:
        is_fit = stored == fresh or (isinstance(stored, int | float) and math.isfinite(stored))
    if not is_fit:
        raise ValueError(f"{name} cannot be {stored!r:.40}")
