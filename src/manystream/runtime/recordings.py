"""Find the recordings among files and folders, and name them."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from manystream.runtime.audio import FORMAT_NAMES, SUFFIXES
from manystream.runtime.batches import OnError, name_as_text, skipping_bad_file
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, check_readable

Paths = FilePath | Sequence[FilePath]


def is_audio_name(path: FilePath) -> bool:
    """Return whether the name ends like that of an audio or video file."""
    return Path(path).suffix.lower() in SUFFIXES


def as_token(name: str) -> str:
    """Return the name with underscores in place of white space, for formats that split their lines on it."""
    return "_".join(name.split()) or "_"


def segment_id(name: str, start: float, end: float) -> str:
    """Return a recording's name with a segment's times in milliseconds, padded so that the results sort by time."""
    return f"{name}-{1000 * start:09.0f}-{1000 * end:09.0f}"


def _audio_files(path: FilePath) -> Sequence[FilePath]:
    """Return the file itself, or the audio files at any depth in a folder."""
    if not os.path.isdir(path):
        check_readable(path)
        return [path]
    files = sorted(file for file in Path(path).rglob("[!.]*") if is_audio_name(file) and not file.is_dir())
    if not files:
        raise InputError(f"{os.fspath(path)}: holds no audio; give a folder of {FORMAT_NAMES} files")
    return files


def _by_unique_name(file_by_absolute_path: dict[str, FilePath]) -> dict[str, FilePath]:
    if not file_by_absolute_path:
        return {}
    stem_counts = Counter(Path(path).stem for path in file_by_absolute_path)
    common_folder = os.path.commonpath(list(file_by_absolute_path))
    file_by_name = {}
    for absolute_path, file in file_by_absolute_path.items():
        name = Path(absolute_path).stem
        if stem_counts[name] > 1:
            name = Path(absolute_path).relative_to(common_folder).as_posix()
        while name in file_by_name:  # as for a.wav.mp3 beside a.wav and a.mp3
            name += "_"
        file_by_name[name] = file
    return {name_as_text(name): file for name, file in file_by_name.items()}


def recordings(paths: Paths, on_error: OnError = None) -> dict[str, FilePath]:
    """Return the audio files in `paths`, by the name of each recording.

    That is the file's name without its suffix. Files that would share a name are named by their paths from the folder
    that all the files have in common.
    """
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not paths:
        raise InputError(f"no audio was given; give a file of {FORMAT_NAMES}")
    file_by_absolute_path: dict[str, FilePath] = {}  # so that no file is taken twice
    for path in paths:
        with skipping_bad_file(on_error):
            file_by_absolute_path |= {os.path.abspath(file): file for file in _audio_files(path)}
    return _by_unique_name(file_by_absolute_path)
