"""A CTC recogniser's output: an array of frames × labels, as logits, log probabilities or probabilities."""

import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from manystream.decoding.alphabet import Alphabet
from manystream.runtime.batches import name_as_text
from manystream.runtime.errors import DataError, InputError
from manystream.runtime.files import FilePath, check_readable, display_name, first_bytes, reading
from manystream.runtime.numpy_files import is_npy, read_npy

_LOWEST = -50.0  # nats; no label is impossible, so some hypothesis always goes on


def log_probabilities(posteriors: Any, alphabet: Alphabet) -> np.ndarray:
    frames = np.asarray(posteriors.detach().float().cpu() if hasattr(posteriors, "detach") else posteriors)
    frames = frames[0] if frames.ndim == 3 and len(frames) == 1 else frames
    if frames.dtype.kind not in "fiu" or frames.ndim != 2:
        raise DataError(f"holds {frames.dtype} of shape {frames.shape}; give numbers, as frames × labels")
    if frames.shape[1] != len(alphabet):
        implied = " and a blank after them" * (alphabet.named_count < len(alphabet))
        remedy = "transpose it" if len(frames) == len(alphabet) else "give this recogniser's own labels, blank included"
        raise DataError(f"has {frames.shape[1]} columns for {alphabet.named_count} labels{implied}; {remedy}")
    with np.errstate(over="ignore"):
        frames = frames.astype(np.float32, order="C")
    peaks = frames.max(axis=1, keepdims=True)
    if not np.isfinite(peaks).all():
        frame = int(np.argmin(np.isfinite(peaks)))
        raise DataError(f"frame {frame} holds NaN or infinity; run the recogniser again, in a higher precision")
    if frames.min(initial=0) >= 0 and np.allclose(frames.sum(axis=1), 1, atol=0.02):
        return np.log(np.maximum(frames, np.float32(np.exp(_LOWEST))))
    frames -= peaks
    np.maximum(frames, _LOWEST, out=frames)
    frames -= np.log(np.exp(frames) @ np.ones((len(alphabet), 1), np.float32))
    return frames


class Archive(Mapping[str, np.ndarray]):
    """The arrays of an .npz file, an .npy file or a folder of those, by utterance. Each is read on demand."""

    def __init__(self, path: FilePath) -> None:
        self.name = display_name(path)
        self._zip: zipfile.ZipFile | None = None
        if os.path.isdir(path):
            self._places = {name_as_text(file.stem): file for file in sorted(Path(path).glob("[!.]*.[nN][pP][yY]"))}
        else:
            self._open(path)
        if not self._places:
            raise InputError(f"{self.name}: holds no arrays; save one for each utterance with numpy.savez")

    def _open(self, path: FilePath) -> None:
        check_readable(path)
        if os.path.isfile(path) and zipfile.is_zipfile(path):
            self._zip = zipfile.ZipFile(path)
            self._places = {member.removesuffix(".npy"): Path(member) for member in self._zip.namelist()}
        elif os.path.isfile(path) and is_npy(first_bytes(path)):
            self._places = {name_as_text(Path(path).name.partition(".npy")[0]): Path(path)}
        else:
            raise InputError(f"{self.name}: not a whole, plain .npz or .npy file; save the arrays with numpy.savez")

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __getitem__(self, key: str) -> np.ndarray:
        place, name = self._places[key], f"{self.name}: {key}"
        try:
            with self._zip.open(place.as_posix()) if self._zip else reading(place) as file:
                return read_npy(file, name)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # each decompressor has exceptions of its own
            raise InputError(f"{name}: damaged ({error}); write the file again") from None
