"""Find the recordings of words, and tell from their folders or names which word each is."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from manystream.runtime.audio import open_audio
from manystream.runtime.batches import name_as_text
from manystream.runtime.channels import Mixer
from manystream.runtime.errors import DataError, InputError
from manystream.runtime.files import FilePath
from manystream.runtime.recordings import Paths, is_audio_name, recordings

MAX_SECONDS = 30  # of a recording of one word
_DATA_SUFFIXES = (".csv", ".tsv", ".txt", ".npy", ".npz", ".gz", ".bz2", ".xz")
_FIELD_BREAK = re.compile(r"[_\-\s.(]+")
_NUMBERED_WORD = re.compile(r"(\D+)\d+")
_SET_NAMES = ("train", "training")


def holds_recordings(paths: Paths) -> bool:
    """Return whether the paths have more audio files than tables or arrays, which may only describe the audio."""
    files: list[Path] = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        files += path.rglob("[!.]*") if path.is_dir() else [path]
    return sum(map(is_audio_name, files)) > sum(file.suffix.lower() in _DATA_SUFFIXES for file in files)


def _as_label(name: str) -> str:
    return unicodedata.normalize("NFC", name_as_text(name))


def _fields(file: Path) -> list[str]:
    return [field for field in _FIELD_BREAK.split(file.stem) if field] or [file.stem]


def _word_in_name(file: Path) -> str:
    """Return the first field of a name, without a number after it: yes_03.wav, Yes (2).wav and yes3.wav are "yes"."""
    first = _fields(file)[0]
    numbered = _NUMBERED_WORD.fullmatch(first)
    return _as_label(numbered[1] if numbered else first).lower()


def _top_folders(files: Sequence[Path]) -> list[str]:
    """Return the folder that each file is in, just below the one that they have in common, or "" if it is in that."""
    common = os.path.commonpath([file.parent for file in files])
    return [_as_label(file.relative_to(common).parts[0]) if file.parent != Path(common) else "" for file in files]


def _labelling(files: Sequence[Path], folders: list[str]) -> str:
    """Return "folder" or "name". Folders are speakers, not words, if their names recur in the files' later fields."""
    if not any(folders):
        return "name"
    named_after_folder = sum(folder in _fields(file)[1:] for file, folder in zip(files, folders, strict=True))
    starts_with_word = len(set(map(_word_in_name, files))) > 1
    return "name" if 2 * named_after_folder > len(files) and starts_with_word else "folder"


def labelled_recordings(paths: Paths, labelling: str | None) -> tuple[dict[str, list[FilePath]], str]:
    """Return the recordings of each word, and whether the word came from the "folder" or the "name"."""
    given = list(recordings(paths).values())
    files = [Path(os.path.abspath(file)) for file in given]
    folders = _top_folders(files)
    if labelling is None and any(folder.lower() in _SET_NAMES for folder in folders):
        raise InputError(f"{files[0].parent}: lies among whole sets, not words; give the folder of the training set")
    labelling = labelling or _labelling(files, folders)
    words = folders if labelling == "folder" else list(map(_word_in_name, files))
    if "" in words:
        raise InputError(f"{given[words.index('')]}: is in no word's folder; move it into one, or give --labels name")
    by_word: dict[str, list[FilePath]] = {}
    for word, file in sorted(zip(words, given, strict=True), key=lambda pair: pair[0]):
        if not word.startswith("_"):  # as Speech Commands' _background_noise_
            by_word.setdefault(word, []).append(file)
    sizes = Counter(len(word_files) for word_files in by_word.values())
    if len(by_word) < 2 or 2 * sizes[1] > len(by_word):
        found = "only one word" if len(by_word) < 2 else "most words only once"
        raise InputError(
            f"{given[0]}: by {labelling}, it and the others have {found}; give several recordings of each of two or "
            "more words, in a folder for each word or named like yes_1.wav"
        )
    return by_word, labelling


def read_word(path: FilePath, channel: int | None) -> tuple[np.ndarray, int]:
    """Return a short recording as one channel, and its rate."""
    with open_audio(path) as file:
        mixer = Mixer(file.rate, channel)
        blocks: list[np.ndarray] = []
        for block in file.blocks():
            blocks.append(mixer.push(block))
            if sum(map(len, blocks)) > MAX_SECONDS * file.rate:
                raise DataError(
                    f"is over {MAX_SECONDS} s long; give one word in each, as `vad --cut FOLDER` makes them"
                )
        return np.concatenate(blocks), file.rate


def resampled(samples: np.ndarray, rate: float, new_rate: int) -> np.ndarray:
    """Return the samples at another rate."""
    if rate == new_rate:
        return samples
    import soxr

    return soxr.resample(samples, rate, new_rate)
