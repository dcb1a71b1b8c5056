"""Tell the format of a file of labels by its content, and read it."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import islice

from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, display_name, numbered_lines, read_text
from manystream.runtime.subtitles import is_subtitles, read_cues
from manystream.runtime.tables import Line
from manystream.vad.labels.classes import speech_labels_among
from manystream.vad.labels.intervals import NO_SPEECH, Interval, is_time, joined_text, segment_between, segment_lasting
from manystream.vad.labels.rows import (
    IsRecording,
    columns_by_role,
    interval_from_cells,
    row_intervals,
    with_class_names_as_labels,
)
from manystream.vad.smoothing import Segment

Labels = dict[str, list[Segment]]  # the speech in each recording. A file that names no recordings has the key ""

_MAX_CHARACTERS = 200_000_000
_LINES_THAT_TELL_THE_FORMAT = 100
# An object, or a list that is empty or holds lists or objects. A row that starts with a name like [2020] is neither.
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{\]]\s*([\["\]}\d]|$))')
_TEXTGRID_START = re.compile(r'\s*File type = "ooTextFile')
_RTTM_LINE = re.compile(
    r"\s*(SPEAKER|SPKR-INFO|NON-SPEECH)\s+\S+\s+\S+\s+\S+(\s+\S|\s*<NA>)|\s*SPKR-INFO\s", re.IGNORECASE
)
_RTTM_TYPE = re.compile(r"[A-Za-z/_-]+")
_SOUND_CAPTION = re.compile(r"\[[^][]*\]|\([^()]*\)|（[^（）]*）|【[^【】]*】|[♪♫][^♪♫]*[♪♫]?")
# A quoted string, a number that stands alone, or a comment. Praat reads only the strings and the numbers, so its long
# and its short text files are one format.
_PRAAT_TOKEN = re.compile(r'"([^"]*(?:""[^"]*)*)"|(?<!\S)(-?[0-9][^\s"]*)|![^\n]*')


def _json_interval(item: object, file_name: str) -> Interval:
    if isinstance(item, dict) and (columns := columns_by_role(list(item))):
        return interval_from_cells(columns, list(item.values()), file_name)
    if not isinstance(item, list):
        raise ValueError(f"{json.dumps(item)[:40]} has no start and end")
    if len(item) == 3 and not is_time(str(item[0])):  # inaSpeechSegmenter puts the label first
        label, start, end = item
        item = [start, end, label]
    return Interval("", segment_between(item[0], item[1], file_name), joined_text(item[2:]))


def _json_intervals(text: str, file_name: str) -> Iterator[Interval]:
    try:
        document = json.loads(text)
        if isinstance(document, list):
            document = {"segments": document}
        for entry in document.get("recordings", [document]):
            recording = str(entry.get("recording", ""))
            if recording:
                yield Interval(recording, NO_SPEECH)
            for item in entry["segments"]:
                interval = _json_interval(item, file_name)
                yield interval._replace(recording=recording or interval.recording)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f'{file_name}: not JSON labels ({error}); write {{"segments": [[start, end], ...]}}') from None


def _rttm_intervals(lines: list[Line], file_name: str) -> Iterator[Interval]:
    """Read lines of type, recording, channel, start, duration, two unused fields and speaker."""
    for line_number, line in lines:
        fields = line.split()
        if not fields or fields[0].startswith((";", "#")):
            continue
        location = f"{file_name}, line {line_number}"
        is_speaker_turn = fields[0].upper() == "SPEAKER"
        needed_fields = 5 if is_speaker_turn else 4
        if len(fields) < needed_fields or not _RTTM_TYPE.fullmatch(fields[0]):
            raise InputError(
                f"{location}: not a line of RTTM, with a type, a recording, a start and a duration; mend it"
            )
        recording = fields[1]
        if is_speaker_turn:
            speaker = joined_text(fields[7:8])
            yield Interval(recording, segment_lasting(fields[3], fields[4], location), speaker, is_class=False)
        else:
            yield Interval(recording, NO_SPEECH)


def _subtitle_intervals(lines: list[Line], file_name: str) -> Iterator[Interval]:
    """Yield the cues that have words. A cue that only describes a sound, as [applause] does, is not speech."""
    for cue in read_cues(lines, file_name):
        spoken_text = _SOUND_CAPTION.sub("", cue.text)
        if any(map(str.isalnum, spoken_text)):
            yield Interval("", Segment(cue.start, cue.end))


def _take(values: Iterator[str], count: int) -> list[str]:
    taken = list(islice(values, count))
    if len(taken) < count:
        raise ValueError("it ends early")
    return taken


def _tier_intervals(values: Iterator[str], file_name: str) -> Iterator[Interval]:
    """Read one tier of a TextGrid. An interval with no text is a pause, and a tier of points has no intervals."""
    tier_class, _name, _start, _end, item_count = _take(values, 5)
    if tier_class not in ("IntervalTier", "TextTier"):
        raise ValueError(f"{tier_class[:40]!r} stands where a tier should begin")
    for _ in range(int(item_count)):
        if tier_class == "TextTier":
            _take(values, 2)  # a point's time and label
            continue
        start, end, label = _take(values, 3)
        if label.strip():
            yield Interval("", segment_between(start, end, file_name), label.strip())


def _textgrid_intervals(text: str, file_name: str) -> Iterator[Interval]:
    """Yield the intervals of all tiers in one of Praat's TextGrids."""
    values = (match[match.lastindex] for match in _PRAAT_TOKEN.finditer(text) if match.lastindex)
    try:
        _file_type, object_class, _start, _end, tier_count = _take(values, 5)
        if object_class != "TextGrid":
            raise ValueError(f"it holds a {object_class[:40]}")
        for _ in range(int(tier_count)):
            yield from _tier_intervals(values, file_name)
        if next(values, None) is not None:
            raise ValueError("it goes on past its last tier")
    except ValueError as error:
        raise InputError(f"{file_name}: not a whole TextGrid ({error}); save it from Praat as a text file") from None


def _read_whole_text(path: FilePath, encoding: str) -> str:
    blocks = []
    characters = 0
    for block in read_text(path, encoding, longest_json=_MAX_CHARACTERS):
        blocks.append(block)
        characters += len(block)
        if characters > _MAX_CHARACTERS:
            raise InputError(f"{display_name(path)}: over {_MAX_CHARACTERS:,} characters of labels; split the file")
    return "".join(blocks)


def _is_rttm(first_lines: list[str]) -> bool:
    # A table's header, such as "speaker file start end label", can look like a line of RTTM.
    return any(map(_RTTM_LINE.match, first_lines)) and not any(columns_by_role(line.split()) for line in first_lines)


def _parse_intervals(text: str, file_name: str, is_recording: IsRecording) -> list[Interval]:
    if _JSON_START.match(text):
        return with_class_names_as_labels(list(_json_intervals(text, file_name)), is_recording)
    if _TEXTGRID_START.match(text):
        return list(_textgrid_intervals(text, file_name))
    lines = list(numbered_lines([text]))
    first_lines = [line for _, line in lines[:_LINES_THAT_TELL_THE_FORMAT]]
    if is_subtitles(first_lines):
        return list(_subtitle_intervals(lines, file_name))
    if _is_rttm(first_lines):
        return list(_rttm_intervals(lines, file_name))
    return row_intervals(lines, file_name, is_recording)


def read_labels(
    path: FilePath,
    is_recording: IsRecording = lambda name: False,
    speech_labels: Collection[str] | None = None,
    encoding: str = "utf-8",
) -> Labels:
    """Return the speech in each recording that a file names.

    `is_recording` helps to tell a recording's name from a time or a class. With no `speech_labels`, the labels that
    mean speech are found from their names.
    """
    file_name = display_name(path)
    intervals = _parse_intervals(_read_whole_text(path, encoding), file_name, is_recording)
    labels_of_speech = speech_labels_among(intervals, file_name, speech_labels)
    speech_by_recording: Labels = {}
    for recording, segment, label, _ in intervals:
        speech = speech_by_recording.setdefault(recording, [])
        if label in labels_of_speech and segment.end > segment.start:
            speech.append(segment)
    if "" in speech_by_recording and len(speech_by_recording) > 1:
        raise InputError(f"{file_name}: only some of its segments name a recording; name it in each")
    return speech_by_recording
