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
    return Path(path).suffix.lower() in SUFFIXES


def as_token(name: str) -> str:
    """Formats that split on spaces have underscores in their place."""
    return "_".join(name.split()) or "_"


def _files_at(path: FilePath) -> Sequence[FilePath]:
    if not os.path.isdir(path):
        check_readable(path)
        return [path]
    files = sorted(file for file in Path(path).rglob("[!.]*") if is_audio_name(file) and not file.is_dir())
    if not files:
        raise InputError(f"{os.fspath(path)}: holds no audio; give a folder of {FORMAT_NAMES} files")
    return files


def recordings(paths: Paths, on_error: OnError = None) -> dict[str, FilePath]:
    """Return the files by name: a file's own, without its ending, or as much of its path as tells it from others."""
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not given:
        raise InputError(f"no audio was given; give a file of {FORMAT_NAMES}")
    files: dict[str, FilePath] = {}  # by absolute path, so that none is taken twice
    for path in given:
        with skipping_bad_file(on_error):
            files |= {os.path.abspath(file): file for file in _files_at(path)}
    stems = Counter(Path(path).stem for path in files)
    root = os.path.commonpath(list(files)) if files else ""
    named = {}
    for absolute, file in files.items():
        name = Path(absolute).stem
        if stems[name] > 1:
            name = Path(absolute).relative_to(root).as_posix()
        while name in named:  # a.wav.mp3 beside a.wav and a.mp3
            name += "_"
        named[name] = file
    return {name_as_text(name): file for name, file in named.items()}
