"""A CTC recogniser's output: an array of frames × labels, as logits, log probabilities or probabilities."""

import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from manystream.decoding.alphabet import Alphabet
from manystream.runtime.batches import name_as_text
from manystream.runtime.errors import DataError, InputError
from manystream.runtime.files import FilePath, check_readable, display_name, first_bytes, reading
from manystream.runtime.numpy_files import is_npy, read_npy

Posteriors: TypeAlias = Any  # a PyTorch tensor, or anything that NumPy can make an array of

_LOWEST_SCORE = -50.0  # nats; no label is impossible, so some hypothesis always goes on
_SUM_TOLERANCE = 0.02  # rows that sum to 1 within this are probabilities


def _as_matrix(posteriors: Posteriors, alphabet: Alphabet) -> np.ndarray:
    """Return a float32 copy of [frames, labels], after checking the shape. A batch of one utterance will do."""
    if hasattr(posteriors, "detach"):
        posteriors = posteriors.detach().float().cpu()
    frames = np.asarray(posteriors)
    if frames.ndim == 3 and len(frames) == 1:
        frames = frames[0]
    if frames.dtype.kind not in "fiu" or frames.ndim != 2:
        raise DataError(f"holds {frames.dtype} of shape {frames.shape}; give numbers, as frames × labels")
    if frames.shape[1] != len(alphabet):
        implied_blank = " and a blank after them" if alphabet.named_count < len(alphabet) else ""
        remedy = "transpose it" if len(frames) == len(alphabet) else "give this recogniser's own labels, blank included"
        raise DataError(f"has {frames.shape[1]} columns for {alphabet.named_count} labels{implied_blank}; {remedy}")
    with np.errstate(over="ignore"):
        return frames.astype(np.float32, order="C")


def log_probabilities(posteriors: Posteriors, alphabet: Alphabet) -> np.ndarray:
    """Return the posteriors as float32 log probabilities, [frames, labels]."""
    frames = _as_matrix(posteriors, alphabet)
    peaks = frames.max(axis=1, keepdims=True)
    if not np.isfinite(peaks).all():
        bad_frame = int(np.argmin(np.isfinite(peaks)))
        raise DataError(f"frame {bad_frame} holds NaN or infinity; run the recogniser again, in a higher precision")
    if frames.min(initial=0) >= 0 and np.allclose(frames.sum(axis=1), 1, atol=_SUM_TOLERANCE):
        return np.log(np.maximum(frames, np.float32(np.exp(_LOWEST_SCORE))))
    frames -= peaks
    np.maximum(frames, _LOWEST_SCORE, out=frames)
    row_sums = np.exp(frames) @ np.ones((len(alphabet), 1), np.float32)
    frames -= np.log(row_sums)
    return frames


class Archive(Mapping[str, np.ndarray]):
    """The arrays of an .npz file, an .npy file or a folder of those, by utterance. Each is read on demand."""

    def __init__(self, path: FilePath) -> None:
        self.name = display_name(path)
        self._zip: zipfile.ZipFile | None = None
        if os.path.isdir(path):
            self._paths = {name_as_text(file.stem): file for file in sorted(Path(path).glob("[!.]*.[nN][pP][yY]"))}
        else:
            self._open_file(path)
        if not self._paths:
            raise InputError(f"{self.name}: holds no arrays; save one for each utterance with numpy.savez")

    def _open_file(self, path: FilePath) -> None:
        check_readable(path)
        if os.path.isfile(path) and zipfile.is_zipfile(path):
            self._zip = zipfile.ZipFile(path)
            self._paths = {member.removesuffix(".npy"): Path(member) for member in self._zip.namelist()}
        elif os.path.isfile(path) and is_npy(first_bytes(path)):
            self._paths = {name_as_text(Path(path).name.partition(".npy")[0]): Path(path)}
        else:
            raise InputError(f"{self.name}: not a whole, plain .npz or .npy file; save the arrays with numpy.savez")

    def __len__(self) -> int:
        return len(self._paths)

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __getitem__(self, key: str) -> np.ndarray:
        path = self._paths[key]
        name = f"{self.name}: {key}"
        try:
            with self._zip.open(path.as_posix()) if self._zip else reading(path) as file:
                return read_npy(file, name)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # each decompressor has exceptions of its own
            raise InputError(f"{name}: damaged ({error}); write the file again") from None
