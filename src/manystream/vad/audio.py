"""Audio files, read a block at a time."""

import io
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from manystream.runtime.errors import DataError, InputError
from manystream.runtime.files import FilePath, check_readable, display_name
from manystream.runtime.settings import setting

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".w64", ".rf64", ".sph")
Paths = FilePath | Sequence[FilePath]


def recordings(paths: Paths) -> dict[str, FilePath]:
    """By name: the file's, without its ending, or as much more of the path as tells them apart."""
    found: list[FilePath] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if not os.path.isdir(path):
            check_readable(path)
            found.append(path)
        elif own := sorted(file for file in Path(path).rglob("[!.]*") if file.suffix.lower() in SUFFIXES):
            found += own
        else:
            raise InputError(f"{os.fspath(path)}: holds no audio; give a folder of WAV, FLAC, Ogg or MP3 files")
    if not (found := list(dict.fromkeys(found))):
        raise InputError("no audio was given; give a WAV, FLAC, Ogg or MP3 file")
    stems, root = Counter(Path(path).stem for path in found), os.path.commonpath([Path(p).absolute() for p in found])
    return {
        stem if stems[stem := Path(path).stem] == 1 else Path(os.path.relpath(path, root)).as_posix(): path
        for path in found
    }


@contextmanager
def opening(path: FilePath) -> Iterator[Any]:
    import soundfile

    check_readable(path)
    source = io.BytesIO(sys.stdin.buffer.read()) if path == "-" else os.fspath(path)  # decoders seek
    try:
        with soundfile.SoundFile(source) as file:
            yield file
    except DataError as error:
        raise InputError(f"{display_name(path)}: {error}") from None
    except (soundfile.SoundFileError, TypeError) as error:  # the latter for a name that ends in .raw
        is_empty = os.path.isfile(path) and not os.path.getsize(path)
        cause = "the file is empty" if is_empty else f"not audio, or damaged ({getattr(error, 'error_string', error)})"
        raise InputError(f"{display_name(path)}: {cause}; give a whole WAV, FLAC, Ogg or MP3 file") from None


def blocks_of(file: Any) -> Iterator[np.ndarray]:
    size, is_empty = min(setting("vad.block-seconds") * file.samplerate, (1 << 22) // file.channels), True
    while len(block := file.read(size, "float32")):
        is_empty = False
        yield block
    if is_empty:
        raise DataError("holds no samples; record or convert it again")


def mono(samples: Any, channel: int | None) -> np.ndarray:
    """Floats, with 1 for full scale, from an array with a column for each channel."""
    x = np.asarray(samples)
    if x.dtype.kind not in "iuf" or x.ndim not in (1, 2):
        raise DataError(
            f"samples of type {x.dtype} and shape {x.shape} are not audio; give numbers, a column a channel"
        )
    if x.ndim == 2 and x.shape[1] > max(len(x), 64):
        raise DataError(f"samples of shape {x.shape} have a row for each channel; transpose them")
    channels = x.shape[1] if x.ndim == 2 else 1
    if channel and channel > channels:
        raise DataError(f"has {channels} channel{'s' * (channels > 1)}; give a --channel from 1 to {channels}")
    scale = 1.0 if x.dtype.kind == "f" else 2.0 ** (1 - 8 * x.itemsize) if x.itemsize < 8 else 2.0**-15
    if x.ndim == 2:
        x = x[:, channel - 1] if channel else x.astype(np.float32, copy=False) @ np.full(channels, 1 / channels, "f")
    x = x.astype(np.float32, copy=False) * np.float32(scale)
    if len(x) and not -1e12 < x.min() <= x.max() < 1e12:
        raise DataError("holds samples that are NaN or huge; repair the recording")
    return x
