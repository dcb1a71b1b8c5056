"""Write transcripts as plain text, `id words` lines, SRT, VTT or JSON."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from manystream.runtime.errors import OptionError, require_choice
from manystream.runtime.files import FilePath, compression_of
from manystream.runtime.outputs import write_lines
from manystream.runtime.recordings import as_token
from manystream.transcription.results import Segment, Transcript
from manystream.transcription.subtitles import srt_lines, vtt_lines

SUFFIXES = {"text": ".txt", "ids": ".txt", "srt": ".srt", "vtt": ".vtt", "json": ".json"}
_SUBTITLE_FORMATS = ("srt", "vtt")
TIMED_FORMATS = (*_SUBTITLE_FORMATS, "json")


def choose_format(path: FilePath | None, is_single: bool, requested: str | None = None) -> str:
    """Return the requested format, or the one that the name's ending implies. Text of several recordings has ids."""
    if requested is not None:
        require_choice("--format", requested, tuple(SUFFIXES))
        return requested
    name = Path(os.fspath(path or "-"))
    if compression_of(name):
        name = name.with_suffix("")
    for format in TIMED_FORMATS:
        if name.suffix.lower() == SUFFIXES[format]:
            return format
    return "text" if is_single else "ids"


def _segment_as_json(segment: Segment) -> dict[str, Any]:
    words = [word._asdict() for word in segment.words]
    return {"start": segment.start, "end": segment.end, "text": segment.text, "words": words}


def as_json(transcript: Transcript) -> dict[str, Any]:
    """Return a transcript as the object that the `json` format writes."""
    return {"id": transcript.id, "text": transcript.text, "segments": list(map(_segment_as_json, transcript.segments))}


def check_fits_one_file(format: str, transcript_count: int) -> None:
    if format in _SUBTITLE_FORMATS and transcript_count > 1:
        raise OptionError(f"subtitles need a file for each recording; give -o FOLDER/ with --format {format}")


def _lines(transcripts: Sequence[Transcript], format: str, is_single: bool) -> Iterator[str]:
    if format == "json":
        records = list(map(as_json, transcripts))
        yield json.dumps(records[0] if is_single else {"transcripts": records}, ensure_ascii=False)
        return
    for transcript in transcripts:
        if format == "srt":
            yield from srt_lines(transcript)
        elif format == "vtt":
            yield from vtt_lines(transcript)
        elif format == "ids":
            yield f"{as_token(transcript.id)} {transcript.text}".rstrip()
        elif is_single:
            yield from (segment.text for segment in transcript.segments)
        else:
            yield transcript.text


def write(path: FilePath, transcripts: Transcript | Sequence[Transcript], format: str | None = None) -> None:
    """Write text, ids, srt, vtt or json, as `format` or the name's ending says. The last three need word times."""
    is_single = isinstance(transcripts, Transcript)
    if isinstance(transcripts, Transcript):
        transcripts = [transcripts]
    format = choose_format(path, is_single, format)
    check_fits_one_file(format, len(transcripts))
    if format in _SUBTITLE_FORMATS and any(transcript.text and not transcript.words for transcript in transcripts):
        raise OptionError("subtitles need word times; transcribe with times=True")
    write_lines(path, _lines(transcripts, format, is_single))
