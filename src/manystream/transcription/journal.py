"""The segments that a batch has finished, kept beside its output until the batch ends."""

import json
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from manystream.runtime.errors import OutputError
from manystream.runtime.files import FilePath
from manystream.runtime.outputs import writing
from manystream.transcription.results import Segment

_HEADER = b'{"manystream": "transcription in progress", "format_version": 1}\n'


def identity_of(path: FilePath) -> str | None:
    """Return a text that changes whenever the file does, or None for a pipe."""
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return f"{os.path.realpath(path)} {status.st_size} {status.st_mtime_ns}"


class Journal:
    """A line for each segment, under a key that covers its recording and every setting. With no path it keeps none."""

    def __init__(self, path: FilePath | None, settings: str) -> None:
        self._path, self._settings = None if path is None else Path(path), settings
        self._segments: dict[tuple[str, float], Segment] = {}
        if self._path and self._path.exists():
            with writing(self._path):
                self._read(self._path)

    def _read(self, path: Path) -> None:
        with path.open("rb") as file:
            if file.readline(len(_HEADER)) not in (_HEADER, b""):
                raise OutputError(f"{path}: exists, and is no record of progress; remove it, or choose another output")
            for line in file:
                with suppress(ValueError, TypeError, LookupError):  # a line that a kill cut short
                    settings, recording, fields = json.loads(line)
                    if settings == self._settings:
                        self._segments[recording, fields["start"]] = Segment.from_json(fields)

    def __len__(self) -> int:
        return len(self._segments)

    def find(self, recording: str | None, start: float) -> Segment | None:
        return self._segments.get((recording, start)) if recording else None

    def add(self, segments: list[tuple[str | None, Segment]]) -> None:
        lines = [
            json.dumps([self._settings, recording, asdict(segment)]) for recording, segment in segments if recording
        ]
        if self._path and lines:
            with (
                writing(self._path),
                open(os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file,
            ):
                file.write((b"" if file.tell() else _HEADER) + "\n".join(["", *lines]).encode())
                file.flush()
                os.fsync(file.fileno())
