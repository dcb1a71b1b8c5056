"""Read labels in rows: tables with a header, Audacity's labels, Kaldi's segments, TEN VAD's triples and our text."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from manystream.runtime.errors import InputError
from manystream.runtime.tables import Line, Row, Table, is_number, plain_name
from manystream.vad.labels.classes import is_known_class
from manystream.vad.labels.intervals import (
    Interval,
    is_time,
    joined_text,
    parse_seconds,
    segment_between,
    segment_lasting,
)
from manystream.vad.smoothing import Segment

IsRecording = Callable[[str], bool]  # tells whether a cell is the name of one of the user's recordings
_RowReader = Callable[[list[str], str], Iterator[Interval]]  # takes a row's cells and its location

_SECONDS_SUFFIX = "(time)?(s|sec|secs|seconds)?"
_HEADING_BY_ROLE = {  # each pattern matches a whole heading, as `plain_name` gives it
    "start": f"(start|begin|onset|from|tmin|xmin){_SECONDS_SUFFIX}",
    "end": f"(end|stop|offset|to|tmax|xmax){_SECONDS_SUFFIX}",
    "duration": f"(duration|dur|length){_SECONDS_SUFFIX}",
    "recording": "(recording|file|audio|wav)(name|path|id)?|audiofile(name|path)?|path",
    "name": "name",
    "class": "(class|event|category)(label|name)?",
    "label": "labels?|speech|isspeech|annotation",
}
# Up to two names, two times, and perhaps a label after a tab. Programs write such rows with no header and no quoting,
# whatever the names and labels in them.
_PLAIN_ROW = re.compile(r"(\S+[ \t]){0,2}[0-9]+(\.[0-9]+)?[ \t]-?[0-9]+(\.[0-9]+)?(\t.*)?")
# Audacity puts a label's frequencies on a line that starts with a backslash. ";; " starts a comment in NIST's formats.
_IGNORED_PREFIXES = ("\\\t", ";; ")
_TEN_VAD_FLAGS = ("0", "1")


class _SplitLines(NamedTuple):
    header: list[str] | None
    rows: list[Row]
    is_space_separated: bool  # by spaces or tabs


def columns_by_role(headings: Sequence[str]) -> dict[str, int]:
    """Return the index of the first column with each role. The result is empty unless the headings give both times."""
    columns: dict[str, int] = {}
    for index, heading in enumerate(headings):
        for role, pattern in _HEADING_BY_ROLE.items():
            if re.fullmatch(pattern, plain_name(heading)):
                columns.setdefault(role, index)
    has_times = "start" in columns and ("end" in columns or "duration" in columns)
    return columns if has_times else {}


def interval_from_cells(columns: Mapping[str, int], cells: Sequence[object], location: str) -> Interval:
    """Return the interval in one row, given the result of `columns_by_role`."""
    cell_by_role = {role: cells[index] for role, index in columns.items() if index < len(cells)}
    start = cell_by_role.get("start", "")
    if "end" in columns:
        segment = segment_between(start, cell_by_role.get("end", ""), location)
    else:
        segment = segment_lasting(start, cell_by_role.get("duration", ""), location)
    recording = cell_by_role.get("recording", cell_by_role.get("name"))
    label = cell_by_role.get("class", cell_by_role.get("label"))
    is_class = True if "class" in columns else None
    return Interval(joined_text([recording]), segment, joined_text([label]), is_class)


def _is_kaldi(rows: list[Row], is_recording: IsRecording, is_space_separated: bool) -> bool:
    """Return whether the rows are Kaldi's: utterance, recording, start, end and perhaps a channel."""
    _, (utterance, recording, *rest) = rows[0]
    if len(rest) not in (2, 3) or not all(map(is_number, rest[:2])):
        return False
    if is_recording(recording):
        return True
    if not all(is_time(cells[1]) for _, cells in rows):
        return not is_time(utterance) or len(rest) == 2
    # The second column is all numbers. They may be the names of recordings, or start times after a recording's name.
    return is_space_separated and recording.isdecimal() and not is_time(utterance) and not is_recording(utterance)


def _read_kaldi_row(cells: list[str], location: str) -> Iterator[Interval]:
    if len(cells) not in (4, 5):
        raise InputError(f"{location}: not an utterance, a recording, a start and an end; correct the line")
    _, recording, start, end = cells[:4]
    if re.fullmatch(r"-1(\.0*)?", end):  # the segment goes on to the end of the recording
        yield Interval(recording, Segment(parse_seconds(start, location), math.inf))
    else:
        yield Interval(recording, segment_between(start, end, location))


def _read_ten_vad_row(cells: list[str], location: str) -> Iterator[Interval]:
    """Read a name, followed by triples of start, end, and 1 for speech or 0."""
    for column in range(1, len(cells), 3):
        triple = cells[column : column + 3]
        flag = triple[2] if len(triple) == 3 else ""
        if flag not in _TEN_VAD_FLAGS:
            raise InputError(f"{location}: {flag!r} follows a start and an end; write 1 for speech, or 0")
        yield Interval(cells[0], segment_between(triple[0], triple[1], location), flag)


def _read_named_row(cells: list[str], location: str) -> Iterator[Interval]:
    """Read a name, a start, an end and perhaps a label, or else a row of TEN VAD."""
    if len(cells) > 4 and is_time(cells[4]) and cells[3] in _TEN_VAD_FLAGS:
        yield from _read_ten_vad_row(cells, location)
        return
    end = joined_text(cells[2:3])  # a missing end is reported as an empty time
    yield Interval(cells[0], segment_between(cells[1], end, location), joined_text(cells[3:]))


def _read_unnamed_row(cells: list[str], location: str) -> Iterator[Interval]:
    """Read a start, an end and perhaps a label."""
    yield Interval("", segment_between(cells[0], cells[1], location), joined_text(cells[2:]))


def _choose_row_reader(rows: list[Row], is_recording: IsRecording, is_space_separated: bool) -> _RowReader:
    if _is_kaldi(rows, is_recording, is_space_separated):
        return _read_kaldi_row
    _, first_cells = rows[0]
    if not is_time(first_cells[0]):
        return _read_named_row
    # A recording may be called 1. But in "1 2 1", with whole numbers all down the second column, 1 is likelier a time.
    has_third_time = len(first_cells) > 2 and is_time(first_cells[2])
    may_be_named = has_third_time and any(is_recording(cells[0]) for _, cells in rows)
    if may_be_named and not all(cells[1].isdecimal() for _, cells in rows):
        return _read_named_row
    return _read_unnamed_row


def _intervals_without_header(
    rows: list[Row], file_name: str, is_recording: IsRecording, is_space_separated: bool
) -> Iterator[Interval]:
    if not rows:
        return
    for line_number, cells in rows:
        while cells and not cells[-1]:
            cells.pop()
        if len(cells) < 2:
            raise InputError(
                f"{file_name}, line {line_number}: has no start and end; "
                "give rows of both in seconds, RTTM, Kaldi's segments, JSON, SRT, WebVTT or a TextGrid"
            )
    read_row = _choose_row_reader(rows, is_recording, is_space_separated)
    for line_number, cells in rows:
        yield from read_row(cells, f"{file_name}, line {line_number}")


def _split_lines(lines: list[Line], file_name: str) -> _SplitLines:
    lines = [(number, text) for number, text in lines if not text.startswith(_IGNORED_PREFIXES)]
    nonblank_lines = [(number, text.strip()) for number, text in lines if text.strip()]
    if all(_PLAIN_ROW.fullmatch(text) and not text.startswith("# ") for _, text in nonblank_lines):
        return _SplitLines(None, [(number, text.split()) for number, text in nonblank_lines], is_space_separated=True)
    table = Table(lines, file_name)
    rows = list(table.rows())
    if table.header is None and rows:
        _, first_cells = rows[0]
        if columns_by_role(first_cells):  # `Table` takes a header with nothing below it for data
            return _SplitLines(first_cells, rows[1:], is_space_separated=False)
    elif table.header is None and not all(text.startswith("#") for _, text in nonblank_lines):
        # `Table` took every line for a title. Passing the first one on as a row gets it the error for a bad row.
        number, text = nonblank_lines[0]
        rows = [(number, text.split())]
    return _SplitLines(table.header, rows, is_space_separated=table.separator in " \t")


def row_intervals(lines: list[Line], file_name: str, is_recording: IsRecording) -> list[Interval]:
    """Return the intervals in a file of rows, with or without a header."""
    header, rows, is_space_separated = _split_lines(lines, file_name)
    if header is None:
        intervals = list(_intervals_without_header(rows, file_name, is_recording, is_space_separated))
    else:
        columns = columns_by_role(header)
        if not columns:
            raise InputError(f"{file_name}: no columns of times in {' '.join(header)[:60]!r}; name them start and end")
        intervals = [interval_from_cells(columns, cells, f"{file_name}, line {number}") for number, cells in rows]
    return with_class_names_as_labels(intervals, is_recording)


def with_class_names_as_labels(intervals: list[Interval], is_recording: IsRecording) -> list[Interval]:
    """Return the intervals. If their "recordings" are really classes, such as `music`, make those their labels."""
    names = {interval.recording for interval in intervals}
    has_labels = any(interval.label for interval in intervals)
    if has_labels or any(map(is_recording, names)) or not any(map(is_known_class, names)):
        return intervals
    return [Interval("", interval.segment, label=interval.recording) for interval in intervals]
