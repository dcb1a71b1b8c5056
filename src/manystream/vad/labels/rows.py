"""Labels in rows: tables with a header, Audacity's labels, Kaldi's segments, TEN VAD's triples and our own text."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from manystream.runtime.errors import InputError
from manystream.runtime.tables import Line, Row, Table, is_number, plain_name
from manystream.vad.labels.classes import is_known_class
from manystream.vad.labels.intervals import Interval, as_label, is_time, seconds, segment_between, segment_lasting
from manystream.vad.smoothing import Segment

_IN_SECONDS = "(time)?(s|sec|secs|seconds)?"
_HEADINGS = {  # as `plain_name` gives them
    "start": f"(start|begin|onset|from|tmin|xmin){_IN_SECONDS}",
    "end": f"(end|stop|offset|to|tmax|xmax){_IN_SECONDS}",
    "duration": f"(duration|dur|length){_IN_SECONDS}",
    "recording": "(recording|file|audio|wav)(name|path|id)?|audiofile(name|path)?|path",
    "name": "name",
    "class": "(class|event|category)(label|name)?",
    "label": "labels?|speech|isspeech|annotation",
}
# Programs write such rows with no header and no quoting, whatever the names and labels in them.
_PLAIN_ROW = re.compile(r"(\S+[ \t]){0,2}[0-9]+(\.[0-9]+)?[ \t]-?[0-9]+(\.[0-9]+)?(\t.*)?")
IsRecording = Callable[[str], bool]


def columns_named(headings: Sequence[str]) -> dict[str, int]:
    """Return the place of each known column, or nothing if the headings give no start and end."""
    columns: dict[str, int] = {}
    for place, heading in enumerate(headings):
        for role, pattern in _HEADINGS.items():
            if re.fullmatch(pattern, plain_name(heading)):
                columns.setdefault(role, place)
    return columns if "start" in columns and columns.keys() & {"end", "duration"} else {}


def interval_in(columns: Mapping[str, int], cells: Sequence[object], place: str) -> Interval:
    values = {role: cells[column] for role, column in columns.items() if column < len(cells)}
    if "end" in columns:
        segment = segment_between(values.get("start", ""), values.get("end", ""), place)
    else:
        segment = segment_lasting(values.get("start", ""), values.get("duration", ""), place)
    recording = as_label([values.get("recording", values.get("name"))])
    label = as_label([values.get("class", values.get("label"))])
    return Interval(recording, segment, label, "class" in columns or None)


def _is_kaldi(rows: list[Row], is_recording: IsRecording, is_spaced: bool) -> bool:
    """Kaldi's rows are utterance, recording, start, end and perhaps channel. A recording's name may be a number."""
    utterance, recording, *times = rows[0][1]
    if len(times) not in (2, 3) or not all(map(is_number, times[:2])):
        return False
    if is_recording(recording) or not all(is_time(cell) for _, cells in rows for cell in cells[1:2]):
        return not is_time(utterance) or len(times) == 2 or is_recording(recording)
    return is_spaced and recording.isdecimal() and not (is_time(utterance) or is_recording(utterance))


def _kaldi_interval(cells: list[str], place: str) -> Iterator[Interval]:
    if len(cells) not in (4, 5):
        raise InputError(f"{place}: not an utterance, a recording, a start and an end; correct the line")
    if re.fullmatch(r"-1(\.0*)?", cells[3]):  # up to the recording's end
        yield Interval(cells[1], Segment(seconds(cells[2], place), math.inf))
    else:
        yield Interval(cells[1], segment_between(cells[2], cells[3], place))


def _named_intervals(cells: list[str], place: str) -> Iterator[Interval]:
    """The name comes first. TEN VAD goes on with more triples of start, end and 0 or 1."""
    if len(cells) > 4 and is_time(cells[4]) and cells[3] in ("0", "1"):
        for column in range(1, len(cells), 3):
            start, end, flag = [*cells[column : column + 3], "", ""][:3]
            if flag not in ("0", "1"):
                raise InputError(f"{place}: {flag!r} follows a start and an end; write 1 for speech, or 0")
            yield Interval(cells[0], segment_between(start, end, place), flag)
    else:
        yield Interval(cells[0], segment_between(cells[1], as_label(cells[2:3]), place), as_label(cells[3:]))


def _unnamed_interval(cells: list[str], place: str) -> Iterator[Interval]:
    yield Interval("", segment_between(cells[0], cells[1], place), as_label(cells[2:]))


def _without_header(rows: list[Row], name: str, is_recording: IsRecording, is_spaced: bool) -> Iterator[Interval]:
    for number, cells in rows:
        while cells and not cells[-1]:
            cells.pop()
        if len(cells) < 2:
            raise InputError(
                f"{name}, line {number}: has no start and end; give rows of both in seconds, RTTM, Kaldi's segments, "
                "JSON, SRT, WebVTT or a TextGrid"
            )
    first = rows[0][1]
    # A recording may be called 1. But in "1 2 1", with whole numbers all down the second column, 1 is likelier a time.
    is_named_by_number = len(first) > 2 and is_time(first[2]) and any(is_recording(cells[0]) for _, cells in rows)
    has_whole_starts = all(cells[1].isdecimal() for _, cells in rows)
    if _is_kaldi(rows, is_recording, is_spaced):
        read = _kaldi_interval
    elif not is_time(first[0]) or (is_named_by_number and not has_whole_starts):
        read = _named_intervals
    else:
        read = _unnamed_interval
    for number, cells in rows:
        yield from read(cells, f"{name}, line {number}")


def _rows_of(lines: list[Line], name: str) -> tuple[list[str] | None, list[Row], bool]:
    """Return the header, the rows, and whether spaces or tabs separate their cells."""
    # Audacity puts a label's frequencies on a line that starts with a backslash.
    lines = [(number, text) for number, text in lines if not text.startswith(("\\\t", ";; "))]
    filled = [(number, text.strip()) for number, text in lines if text.strip()]
    if all(_PLAIN_ROW.fullmatch(text) and not text.startswith("# ") for _, text in filled):
        return None, [(number, text.split()) for number, text in filled], True
    table = Table(lines, name)
    rows = list(table.rows())
    if table.header is None and rows and columns_named(rows[0][1]):  # a header with nothing below it
        return rows[0][1], rows[1:], False
    if table.header is None and not rows and not all(text.startswith("#") for _, text in filled):
        rows = [(filled[0][0], filled[0][1].split())]  # all was taken for titles, so it gets the error of a bad row
    return table.header, rows, table.separator in " \t"


def row_intervals(lines: list[Line], name: str, is_recording: IsRecording) -> list[Interval]:
    header, rows, is_spaced = _rows_of(lines, name)
    if header is None:
        intervals = list(_without_header(rows, name, is_recording, is_spaced)) if rows else []
    elif columns := columns_named(header):
        intervals = [interval_in(columns, cells, f"{name}, line {number}") for number, cells in rows]
    else:
        raise InputError(f"{name}: no columns of times in {' '.join(header)[:60]!r}; name them start and end")
    return with_classes_for_names(intervals, is_recording)


def with_classes_for_names(intervals: list[Interval], is_recording: IsRecording) -> list[Interval]:
    """A name before the times may be a class, such as `music`, and not a recording."""
    names = {interval.recording for interval in intervals}
    if any(interval.label for interval in intervals) or any(map(is_recording, names)):
        return intervals
    if not any(is_known_class(name) for name in names):
        return intervals
    return [Interval("", interval.segment, interval.recording) for interval in intervals]
