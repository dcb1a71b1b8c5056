"""Tell the format of a file of labels by its content, and read it."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, display_name, numbered_lines, read_text
from manystream.runtime.subtitles import cues, is_subtitles
from manystream.runtime.tables import Line
from manystream.vad.labels.classes import speech_labels_among
from manystream.vad.labels.intervals import NO_SPEECH, Interval, as_label, is_time, segment_between, segment_lasting
from manystream.vad.labels.rows import IsRecording, columns_named, interval_in, row_intervals, with_classes_for_names
from manystream.vad.smoothing import Segment

Labels = dict[str, list[Segment]]  # by recording. A file that names none has the key ""
MOST_CHARACTERS = 200_000_000
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{\]]\s*([\["\]}\d]|$))')
_RTTM = re.compile(r"\s*(SPEAKER|SPKR-INFO|NON-SPEECH)\s+\S+\s+\S+\s+\S+(\s+\S|\s*<NA>)|\s*SPKR-INFO\s", re.IGNORECASE)
_SOUND_CAPTION = re.compile(r"\[[^][]*\]|\([^()]*\)|（[^（）]*）|【[^【】]*】|[♪♫][^♪♫]*[♪♫]?")
# Praat reads only the strings and the numbers that stand alone, so its long and its short form are one format.
_PRAAT_VALUE = re.compile(r'"([^"]*(?:""[^"]*)*)"|(?<!\S)(-?[0-9][^\s"]*)|![^\n]*')


def _json_interval(item: Any, name: str) -> Interval:
    if isinstance(item, dict) and (columns := columns_named(list(item))):
        return interval_in(columns, list(item.values()), name)
    if not isinstance(item, list):
        raise ValueError(f"{json.dumps(item)[:40]} has no start and end")
    if len(item) == 3 and not is_time(str(item[0])):  # inaSpeechSegmenter's label, start and end
        item = [*item[1:], item[0]]
    return Interval("", segment_between(item[0], item[1], name), as_label(item[2:]))


def _json_intervals(text: str, name: str) -> Iterator[Interval]:
    try:
        whole = json.loads(text)
        if isinstance(whole, list):
            whole = {"segments": whole}
        for part in whole.get("recordings", [whole]):
            recording = str(part.get("recording", ""))
            if recording:
                yield Interval(recording, NO_SPEECH)
            for item in part["segments"]:
                interval = _json_interval(item, name)
                yield interval._replace(recording=recording or interval.recording)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f'{name}: not JSON labels ({error}); write {{"segments": [[start, end], ...]}}') from None


def _rttm_intervals(lines: list[Line], name: str) -> Iterator[Interval]:
    for number, line in lines:
        fields, place = line.split(), f"{name}, line {number}"
        if not fields or fields[0].startswith((";", "#")):
            continue
        if len(fields) < (5 if fields[0].upper() == "SPEAKER" else 4) or not re.fullmatch(r"[A-Za-z/_-]+", fields[0]):
            raise InputError(f"{place}: not a line of RTTM, with a type, a recording, a start and a duration; mend it")
        if fields[0].upper() == "SPEAKER":
            yield Interval(fields[1], segment_lasting(fields[3], fields[4], place), as_label(fields[7:8]), False)
        else:
            yield Interval(fields[1], NO_SPEECH)


def _subtitle_intervals(lines: list[Line], name: str) -> Iterator[Interval]:
    """A cue that only describes a sound, as [applause] does, is not speech."""
    for cue in cues(lines, name):
        if any(map(str.isalnum, _SOUND_CAPTION.sub("", cue.text))):
            yield Interval("", Segment(cue.start, cue.end))


def _textgrid_intervals(text: str, name: str) -> Iterator[Interval]:
    """Yield the intervals of all tiers. One with no text is a pause."""
    values = (match[match.lastindex] for match in _PRAAT_VALUE.finditer(text) if match.lastindex)

    def take(count: int) -> list[str]:
        taken = [next(values, None) for _ in range(count)]
        if None in taken:
            raise ValueError("it ends early")
        return list(map(str, taken))

    try:
        _, object_class, _, _, tiers = take(5)
        if object_class != "TextGrid":
            raise ValueError(f"it holds a {object_class[:40]}")
        for _ in range(int(tiers)):
            tier_class, _, _, _, size = take(5)
            if tier_class not in ("IntervalTier", "TextTier"):
                raise ValueError(f"{tier_class[:40]!r} stands where a tier should begin")
            for _ in range(int(size)):
                *times, label = take(3 if tier_class == "IntervalTier" else 2)
                if len(times) == 2 and label.strip():
                    yield Interval("", segment_between(times[0], times[1], name), label.strip())
        if next(values, None) is not None:
            raise ValueError("it goes on past its last tier")
    except ValueError as error:
        raise InputError(f"{name}: not a whole TextGrid ({error}); save it from Praat as a text file") from None


def _whole_text(path: FilePath, encoding: str) -> str:
    blocks, size = [], 0
    for block in read_text(path, encoding, longest_json=MOST_CHARACTERS):
        blocks.append(block)
        size += len(block)
        if size > MOST_CHARACTERS:
            raise InputError(f"{display_name(path)}: over {MOST_CHARACTERS:,} characters of labels; split the file")
    return "".join(blocks)


def _intervals(text: str, name: str, is_recording: IsRecording) -> list[Interval]:
    if _JSON.match(text):
        return with_classes_for_names(list(_json_intervals(text, name)), is_recording)
    if re.match(r'\s*File type = "ooTextFile', text):
        return list(_textgrid_intervals(text, name))
    lines = list(numbered_lines([text]))
    first_lines = [line for _, line in lines[:100]]
    if is_subtitles(first_lines):
        return list(_subtitle_intervals(lines, name))
    if any(map(_RTTM.match, first_lines)) and not any(columns_named(line.split()) for line in first_lines):
        return list(_rttm_intervals(lines, name))
    return row_intervals(lines, name, is_recording)


def read_labels(
    path: FilePath,
    is_recording: IsRecording = lambda name: False,
    speech_labels: Collection[str] | None = None,
    encoding: str = "utf-8",
) -> Labels:
    """Return the speech in each recording that a file names. `is_recording` tells names from times and classes."""
    name = display_name(path)
    intervals = _intervals(_whole_text(path, encoding), name, is_recording)
    speech = speech_labels_among(intervals, name, speech_labels)
    labels: Labels = {}
    for recording, segment, label, _ in intervals:
        segments = labels.setdefault(recording, [])
        if label in speech and segment.end > segment.start:
            segments.append(segment)
    if "" in labels and len(labels) > 1:
        raise InputError(f"{name}: only some of its segments name a recording; name it in each")
    return labels
