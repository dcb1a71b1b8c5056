"""Find each recording's labels, and check that they fit it."""

import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from manystream.runtime.batches import OnError, name_as_text, skipping_bad_file
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.files import FilePath, display_name
from manystream.vad.detection import detect
from manystream.vad.labels.formats import Labels, read_labels
from manystream.vad.recordings import as_token, is_audio_name
from manystream.vad.smoothing import Segment

_SUFFIXES = (".rttm", ".scv", ".json", ".csv", ".tsv", ".lab", ".txt", ".segments", ".textgrid", ".srt", ".vtt")
_COMPRESSED = ("", ".gz", ".bz2", ".xz")
Reference = list[Segment] | None  # None for a recording that a file of labels leaves out


def _spellings(name: str) -> list[str]:
    """Return the forms in which a name is compared, from the most exact."""
    token = as_token(name.removeprefix("'"))  # a quote keeps a spreadsheet from taking a name for a formula
    folded = unicodedata.normalize("NFKC", token).casefold()  # macOS spells accents in file names its own way
    file_name = re.split(r"[/\\]", folded)[-1]
    return [name, token, folded, Path(file_name).stem if is_audio_name(file_name) else file_name]


def _stem(name: str) -> str:
    return _spellings(name)[-1]


def _matched(recordings: Collection[str], labels: Labels, source: str) -> dict[str, Reference]:
    """Pair the names that are spelled most alike. A spelling that two names on one side share pairs none."""
    partners: dict[str, str] = {}  # each recording's name in the labels
    for spelled in zip(*map(_spellings, [*recordings, *labels]), strict=True):
        of_recordings, of_labels = spelled[: len(recordings)], spelled[len(recordings) :]
        recording_counts, label_counts = Counter(of_recordings), Counter(of_labels)
        label_names = dict(zip(of_labels, labels, strict=True))
        for name, spelling in zip(recordings, of_recordings, strict=True):
            if recording_counts[spelling] == label_counts[spelling] == 1:
                partners.setdefault(name, label_names[spelling])
    strays = {_stem(name): name for name in sorted(labels.keys() - partners.values())}
    for name, partner in partners.items():
        if "/" not in name and (stray := strays.get(_stem(name))):
            raise InputError(f"{source}: both {partner!r} and {stray!r} may be the same recording; spell it one way")
    return {name: labels[partners[name]] if name in partners else None for name in recordings}


def _stems_beside(path: FilePath) -> set[str]:
    return {_stem(name_as_text(file.name)) for file in Path(path).parent.glob("*") if is_audio_name(file)}


def _from_one_file(
    audio: Mapping[str, FilePath], source: FilePath, read: Callable[..., Labels], is_shared: bool
) -> dict[str, Reference]:
    """A file that `is_shared` may hold the labels of other recordings than these."""
    stems = set(map(_stem, audio))
    labels = read(source, lambda name: _stem(name) in stems)
    found = _matched(audio, labels, display_name(source))
    if len(audio) == 1 and len(labels) <= 1 and None in found.values():
        # The recording has been renamed, unless the labels are those of another one that lies beside it.
        [(name, path)] = audio.items()
        if not (is_shared and _stems_beside(path) & set(map(_stem, labels))):
            return {name: next(iter(labels.values()), [])}
    if "" in labels:
        raise InputError(f"{display_name(source)}: names no recordings; add their names, or give a file for each")
    return found


def _file_for(path: FilePath, folder: Path, files: Mapping[str, Path]) -> Path:
    for compressed, suffix, stem in product(_COMPRESSED, _SUFFIXES, (Path(path).stem, Path(path).name)):
        name = stem + suffix + compressed
        if file := files.get(name) or files.get(name.lower()):
            return file
    raise InputError(
        f"{os.fspath(path)}: has no labels; put {Path(path).stem}.txt, .csv, .rttm, .json, .srt or .TextGrid in "
        f"{folder}, or give one file of labels for all recordings"
    )


def _files_by_name(folder: Path) -> dict[str, Path]:
    files = list(folder.glob("*"))
    return {file.name.lower(): file for file in files} | {file.name: file for file in files}


def references(
    audio: Mapping[str, FilePath],
    source: FilePath | None,
    speech_labels: str | Collection[str] | None = None,
    encoding: str = "utf-8",
    on_error: OnError = None,
) -> dict[str, Reference]:
    """`source` is one file for all recordings, or a folder with a file for each. Default: files beside the audio."""
    chosen = [label.strip() for label in speech_labels.split(",")] if isinstance(speech_labels, str) else speech_labels
    read = partial(read_labels, speech_labels=chosen, encoding=encoding)
    found: dict[str, Reference] = {}
    if source is not None and not os.path.isdir(source):
        found = _from_one_file(audio, source, read, is_shared=True)
    else:
        listing = cache(_files_by_name)
        for name, path in audio.items():
            depth = name.count("/")  # of the folders that tell this recording from others
            folders = Path(os.path.abspath(path)).parts[-1 - depth : -1]
            folder = Path(path).parent if source is None else Path(source, *folders)
            with skipping_bad_file(on_error):
                found |= _from_one_file({name: path}, _file_for(path, folder, listing(folder)), read, is_shared=False)
    if chosen is not None and found and not any(found.values()):
        raise OptionError(f"no interval has the label {' or '.join(chosen)}; correct --speech-labels")
    return found


def checked(reference: Reference, path: FilePath, duration: float, options: Mapping[str, Any]) -> list[Segment]:
    """Return a recording's speech, once it is clear that the labels are its own. `options` are those of `detect`."""
    if reference is None:
        # Lists of speech leave a silent recording out. One that is not silent has more likely been forgotten.
        if all(detect(path, **settings).segments for settings in (options, {"channel": options.get("channel")})):
            raise InputError(
                f"{display_name(path)}: seems to hold speech, but the labels do not name it; "
                "add it, with a segment of no length if it has no speech"
            )
        return []
    last = max((time for segment in reference for time in segment if time < math.inf), default=0)
    if last > 1.05 * duration + 1:
        raise InputError(
            f"{display_name(path)}: lasts {duration:.1f} s, but its labels go on to {last:g}; "
            "give this recording's labels, in seconds"
        )
    return reference


def is_speech_at(times: np.ndarray, segments: list[Segment]) -> np.ndarray:
    """Segments may overlap."""
    starts, ends = np.sort(np.reshape(segments, (-1, 2)), axis=0).T
    return np.searchsorted(starts, times, "right") > np.searchsorted(ends, times, "right")
