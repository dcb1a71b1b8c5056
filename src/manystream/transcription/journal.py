"""The segments that a run has finished, kept beside its output so that a stopped run can go on."""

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
_PRIVATE = 0o600


def identity_of(path: FilePath) -> str | None:
    """Return a text that changes whenever the file does, or None for a pipe."""
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return f"{os.path.realpath(path)} {status.st_size} {status.st_mtime_ns}"


class Journal:
    """A file with a line for each segment: a checksum of the settings, the recording's identity, and the segment.

    With no path it keeps nothing. Nor does it keep the segments of a recording that has no identity.
    """

    def __init__(self, path: FilePath | None = None, settings_checksum: str = "") -> None:
        self._path = None if path is None else Path(path)
        self._settings_checksum = settings_checksum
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
                    settings_checksum, identity, fields = json.loads(line)
                    if settings_checksum == self._settings_checksum:
                        self._segments[identity, fields["start"]] = Segment.from_json(fields)

    def __len__(self) -> int:
        return len(self._segments)

    def find(self, identity: str | None, start: float) -> Segment | None:
        """Return the segment of this recording that starts at this second, if an earlier run finished it."""
        return self._segments.get((identity, start)) if identity else None

    def add(self, segments: list[tuple[str | None, Segment]]) -> None:
        """Append some segments, each with its recording's identity, and wait until they are on the disk."""
        entries = [[self._settings_checksum, identity, asdict(segment)] for identity, segment in segments if identity]
        if not (self._path and entries):
            return
        with writing(self._path):
            descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, _PRIVATE)
            with open(descriptor, "ab") as file:
                if file.tell() == 0:
                    file.write(_HEADER)
                # The line break comes first, in case the last line was cut short.
                file.write("".join(f"\n{json.dumps(entry)}" for entry in entries).encode())
                file.flush()
                os.fsync(file.fileno())
