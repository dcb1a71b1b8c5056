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
from typing import Any, NamedTuple

import numpy as np

from manystream.runtime.batches import OnError, name_as_text, skipping_bad_file
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.files import FilePath, display_name
from manystream.runtime.recordings import as_token, is_audio_name
from manystream.vad.detection import detect
from manystream.vad.labels.formats import Labels, read_labels
from manystream.vad.labels.rows import IsRecording
from manystream.vad.smoothing import Segment

Reference = list[Segment] | None  # a recording's speech, or None if a file of labels leaves the recording out
_LabelReader = Callable[[FilePath, IsRecording], Labels]

_LABEL_SUFFIXES = (".rttm", ".scv", ".json", ".csv", ".tsv", ".lab", ".txt", ".segments", ".textgrid", ".srt", ".vtt")
_COMPRESSION_SUFFIXES = ("", ".gz", ".bz2", ".xz")
# Labels may go on a little past the end of their recording: by this factor, plus so many seconds.
_OVERRUN_FACTOR = 1.05
_OVERRUN_SECONDS = 1


class _Spellings(NamedTuple):
    """The versions of a recording's name that are compared, from the most exact to the loosest."""

    exact: str
    token: str  # with underscores for spaces
    folded: str  # also regardless of case, and of how accents are encoded
    stem: str  # also without folders and the suffix of an audio file


def _spellings(name: str) -> _Spellings:
    token = as_token(name.removeprefix("'"))  # a quote keeps a spreadsheet from taking a name for a formula
    folded = unicodedata.normalize("NFKC", token).casefold()  # macOS decomposes the accents in file names
    file_name = re.split(r"[/\\]", folded)[-1]
    stem = Path(file_name).stem if is_audio_name(file_name) else file_name
    return _Spellings(name, token, folded, stem)


def _stem(name: str) -> str:
    return _spellings(name).stem


def _by_unique_spelling(spellings: list[_Spellings], level: int) -> dict[str, str]:
    """Return each name by its spelling at this level, leaving out the names that share theirs with another."""
    counts = Counter(spelling[level] for spelling in spellings)
    return {spelling[level]: spelling.exact for spelling in spellings if counts[spelling[level]] == 1}


def _pair_names(recording_names: Collection[str], labelled_names: Collection[str]) -> dict[str, str]:
    """Return the name that the labels have for each recording. The most exact spelling that is unambiguous decides."""
    recording_spellings = list(map(_spellings, recording_names))
    labelled_spellings = list(map(_spellings, labelled_names))
    pairs: dict[str, str] = {}
    for level in range(len(_Spellings._fields)):
        labelled_name_by_spelling = _by_unique_spelling(labelled_spellings, level)
        for spelling, name in _by_unique_spelling(recording_spellings, level).items():
            if spelling in labelled_name_by_spelling:
                pairs.setdefault(name, labelled_name_by_spelling[spelling])
    return pairs


def _match_recordings(recording_names: Collection[str], labels: Labels, file_name: str) -> dict[str, Reference]:
    """Return each recording's speech, or raise an error if the labels seem to spell one name in two ways."""
    pairs = _pair_names(recording_names, labels)
    unpaired_by_stem = {_stem(name): name for name in sorted(labels.keys() - pairs.values())}
    for name, labelled_name in pairs.items():
        rival = unpaired_by_stem.get(_stem(name))
        if rival and "/" not in name:  # a name with folders is known to share its stem with other recordings
            raise InputError(
                f"{file_name}: both {labelled_name!r} and {rival!r} may be the same recording; spell it one way"
            )
    return {name: labels[pairs[name]] if name in pairs else None for name in recording_names}


def _names_a_neighbour(labels: Labels, audio_path: FilePath) -> bool:
    """Return whether the labels name one of the audio files in the folder of `audio_path`."""
    neighbours = {_stem(name_as_text(file.name)) for file in Path(audio_path).parent.glob("*") if is_audio_name(file)}
    return any(_stem(name) in neighbours for name in labels)


def _from_one_file(
    audio: Mapping[str, FilePath], label_path: FilePath, read: _LabelReader, is_shared: bool
) -> dict[str, Reference]:
    """Return the references in one file. A file that `is_shared` may also be meant for other recordings than these."""
    stems = set(map(_stem, audio))
    labels = read(label_path, lambda name: _stem(name) in stems)
    references = _match_recordings(audio, labels, display_name(label_path))
    if len(audio) == 1 and len(labels) <= 1 and None in references.values():
        # The recording has been renamed, unless the labels are those of another one that lies beside it.
        [(name, audio_path)] = audio.items()
        if not (is_shared and _names_a_neighbour(labels, audio_path)):
            return {name: next(iter(labels.values()), [])}
    if "" in labels:
        raise InputError(f"{display_name(label_path)}: names no recordings; add their names, or give a file for each")
    return references


def _files_by_name(folder: Path) -> dict[str, Path]:
    """Return a folder's files by their names, and also by their names in lower case."""
    files = list(folder.glob("*"))
    return {file.name.lower(): file for file in files} | {file.name: file for file in files}


def _label_file(audio_path: FilePath, folder: Path, files_in_folder: Mapping[str, Path]) -> Path:
    """Return a recording's file of labels, such as talk.txt or talk.wav.txt for talk.wav."""
    stem = Path(audio_path).stem
    for compression, suffix, base in product(_COMPRESSION_SUFFIXES, _LABEL_SUFFIXES, (stem, Path(audio_path).name)):
        name = base + suffix + compression
        if file := files_in_folder.get(name) or files_in_folder.get(name.lower()):
            return file
    raise InputError(
        f"{os.fspath(audio_path)}: has no labels; put {stem}.txt, .csv, .rttm, .json, .srt or .TextGrid in "
        f"{folder}, or give one file of labels for all recordings"
    )


def _label_folder(name: str, audio_path: FilePath, root: FilePath | None) -> Path:
    """Return the folder with a recording's labels. Under `root`, they lie in the subfolders that its name has."""
    if root is None:
        return Path(audio_path).parent
    depth = name.count("/")
    subfolders = Path(os.path.abspath(audio_path)).parts[-1 - depth : -1]
    return Path(root, *subfolders)


def _from_separate_files(
    audio: Mapping[str, FilePath], root: FilePath | None, read: _LabelReader, on_error: OnError
) -> dict[str, Reference]:
    list_folder = cache(_files_by_name)
    references: dict[str, Reference] = {}
    for name, audio_path in audio.items():
        folder = _label_folder(name, audio_path, root)
        with skipping_bad_file(on_error):
            label_path = _label_file(audio_path, folder, list_folder(folder))
            references |= _from_one_file({name: audio_path}, label_path, read, is_shared=False)
    return references


def find_references(
    audio: Mapping[str, FilePath],
    source: FilePath | None,
    speech_labels: str | Collection[str] | None = None,
    encoding: str = "utf-8",
    on_error: OnError = None,
) -> dict[str, Reference]:
    """Return the labelled speech of each recording, by name.

    `source` is one file for all recordings, or a folder with a file for each. With None, they lie beside the audio.
    """
    if isinstance(speech_labels, str):
        speech_labels = [label.strip() for label in speech_labels.split(",")]
    read = partial(read_labels, speech_labels=speech_labels, encoding=encoding)
    if source is None or os.path.isdir(source):
        references = _from_separate_files(audio, source, read, on_error)
    else:
        references = _from_one_file(audio, source, read, is_shared=True)
    if speech_labels is not None and references and not any(references.values()):
        raise OptionError(f"no interval has the label {' or '.join(speech_labels)}; correct --speech-labels")
    return references


def _seems_to_hold_speech(path: FilePath, detect_options: Mapping[str, Any]) -> bool:
    """Return whether both the user's options and the default ones find speech."""
    if not detect(path, **detect_options).segments:
        return False
    default_options: dict[str, Any] = {"channel": detect_options.get("channel")}
    return bool(detect(path, **default_options).segments)


def validated_speech(
    reference: Reference, path: FilePath, duration: float, detect_options: Mapping[str, Any]
) -> list[Segment]:
    """Return a recording's labelled speech, or raise an error if the labels do not seem to belong to it."""
    if reference is None:
        # Lists of speech leave a silent recording out. One that is not silent has more likely been forgotten.
        if _seems_to_hold_speech(path, detect_options):
            raise InputError(
                f"{display_name(path)}: seems to hold speech, but the labels do not name it; "
                "add it, with a segment of no length if it has no speech"
            )
        return []
    latest_time = max((time for segment in reference for time in segment if time < math.inf), default=0)
    if latest_time > _OVERRUN_FACTOR * duration + _OVERRUN_SECONDS:
        raise InputError(
            f"{display_name(path)}: lasts {duration:.1f} s, but its labels go on to {latest_time:g}; "
            "give this recording's labels, in seconds"
        )
    return reference


def is_speech_at(times: np.ndarray, segments: list[Segment]) -> np.ndarray:
    """Return whether each time lies in one of the segments, which may overlap and may be in any order."""
    starts, ends = np.sort(np.reshape(segments, (-1, 2)), axis=0).T
    segments_begun = np.searchsorted(starts, times, "right")
    segments_ended = np.searchsorted(ends, times, "right")
    return segments_begun > segments_ended
