"""Write transcripts as plain text, `id words` lines, SRT, VTT or JSON."""

import html
import json
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from manystream.decoding.results import Word
from manystream.runtime.errors import OptionError, require_choice
from manystream.runtime.files import FilePath, compression_of
from manystream.runtime.outputs import write_lines
from manystream.runtime.subtitles import Cue
from manystream.transcription.results import Transcript, joined
from manystream.vad.recordings import as_token

SUFFIXES = {"text": ".txt", "ids": ".txt", "srt": ".srt", "vtt": ".vtt", "json": ".json"}
TIMED = "srt", "vtt", "json"
_LINE_WIDTH, _CUE_SECONDS, _CUE_PAUSE, _SHORTEST_CUE = 42, 7.0, 1.0, 0.7  # a cue has up to two lines
_SENTENCE_END, _CLAUSE_END = re.compile(r"""[.!?。！？]["'”’)]*$"""), re.compile(r"[,;:，；：、]$")
_TITLE = re.compile(r"(?:Mrs?|Ms|Dr|St|Prof|[A-Z])\.")
# A word joiner, which has no width, breaks up what has no escape. Players take {\an8} and \N for markup, and a line
# that begins with a clock for a cue's times. SRT has no escapes for HTML either.
_WORD_JOINER = "\u2060"
_PLAYERS_MARKUP = re.compile(r"(?<=\{)|(?<=\\)(?=[Nnh])|^(?=\d+:\d+:\d+[.,]\d)", re.MULTILINE)
_HTML_MARKUP = re.compile(r"(?<=<)(?=\S)|(?<=--)(?=>)|(?<=&)(?=#?\w+;)")


def format_of(path: FilePath | None, is_one: bool, given: str | None = None) -> str:
    """A name's ending decides. Text of several recordings has their ids."""
    if given is not None:
        require_choice("--format", given, tuple(SUFFIXES))
        return given
    name = Path(os.fspath(path or "-"))
    suffix = (name.with_suffix("") if compression_of(name) else name).suffix.lower()
    return next((own for own in TIMED if SUFFIXES[own] == suffix), "text" if is_one else "ids")


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def _text(words: Sequence[Word]) -> str:
    return joined(word.text for word in words)


def _ends_cue(words: Sequence[Word], following: Word) -> bool:
    last, width = words[-1], _width(_text(words))
    is_full = width + _width(following.text) >= 2 * _LINE_WIDTH - 4 or following.end - words[0].start > _CUE_SECONDS
    is_sentence = _SENTENCE_END.search(last.text) and not _TITLE.fullmatch(last.text) and width > _LINE_WIDTH // 3
    is_clause = _CLAUSE_END.search(last.text) and width > _LINE_WIDTH
    return bool(is_full or is_sentence or is_clause or following.start - last.end > _CUE_PAUSE)


def _in_lines(words: Sequence[Word]) -> str:
    if len(words) == 1 or _width(_text(words)) <= _LINE_WIDTH:
        return _text(words)
    splits = ([_text(words[:cut]), _text(words[cut:])] for cut in range(1, len(words)))
    return "\n".join(min(splits, key=lambda lines: max(map(_width, lines))))


def cues_of(transcript: Transcript) -> Iterator[Cue]:
    group: list[Word] = []
    earliest = 0.0
    for word in [*transcript.words, None]:
        if group and (word is None or _ends_cue(group, word)):
            start = max(earliest, group[0].start)
            readable = min(start + _SHORTEST_CUE, word.start if word else group[-1].end)
            earliest = max(group[-1].end, readable, start + 0.01)
            yield Cue(start, earliest, _in_lines(group))
            group = []
        group += [word] if word else []


def _clock(seconds: float, point: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{point}{milliseconds % 1000:03}"


def _subtitles(transcript: Transcript, is_vtt: bool) -> Iterator[str]:
    yield from ["WEBVTT", ""] * is_vtt
    for number, (start, end, text) in enumerate(cues_of(transcript), 1):
        point = "." if is_vtt else ","
        yield from [str(number)] * (not is_vtt)
        yield f"{_clock(start, point)} --> {_clock(end, point)}"
        escaped = html.escape(text, quote=False) if is_vtt else _HTML_MARKUP.sub(_WORD_JOINER, text)
        yield _PLAYERS_MARKUP.sub(_WORD_JOINER, escaped)
        yield ""


def as_json(transcript: Transcript) -> dict[str, Any]:
    segments = [
        {"start": own.start, "end": own.end, "text": own.text, "words": [word._asdict() for word in own.words]}
        for own in transcript.segments
    ]
    return {"id": transcript.id, "text": transcript.text, "segments": segments}


def check_fits_one_file(format: str, count: int) -> None:
    if format in ("srt", "vtt") and count > 1:
        raise OptionError(f"subtitles need a file for each recording; give -o FOLDER/ with --format {format}")


def _lines(transcripts: Sequence[Transcript], format: str, is_one: bool) -> Iterator[str]:
    if format == "json":
        records = list(map(as_json, transcripts))
        yield json.dumps(records[0] if is_one and records else {"transcripts": records}, ensure_ascii=False)
        return
    for transcript in transcripts:
        if format == "ids":
            yield f"{as_token(transcript.id)} {transcript.text}".rstrip()
        elif format == "text" and is_one:
            yield from (segment.text for segment in transcript.segments)
        else:
            yield from [transcript.text] if format == "text" else _subtitles(transcript, format == "vtt")


def write(path: FilePath, transcripts: Transcript | Sequence[Transcript], format: str | None = None) -> None:
    """Write text, ids, srt, vtt or json, as `format` or the name's ending says. The last three need word times."""
    is_one = isinstance(transcripts, Transcript)
    listed = [transcripts] if isinstance(transcripts, Transcript) else transcripts
    format = format_of(path, is_one, format)
    check_fits_one_file(format, len(listed))
    if format in ("srt", "vtt") and any(transcript.text and not transcript.words for transcript in listed):
        raise OptionError("subtitles need word times; transcribe with times=True")
    write_lines(path, _lines(listed, format, is_one))
