"""The intervals that every format of labels is read into, and the parsing of their times.

A `location` is the file, and perhaps the line, that an error message names.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from manystream.runtime.errors import InputError
from manystream.runtime.tables import NumberFormat, is_number
from manystream.vad.smoothing import Segment

NO_SPEECH = Segment(0, 0)  # an interval with this segment only says that its recording exists


class Interval(NamedTuple):
    """A labelled stretch of a recording, which may or may not be speech."""

    recording: str  # "" in a file that names no recordings
    segment: Segment
    label: str = ""
    is_class: bool | None = None  # whether the label is a class of sound, or None if the format does not say


def is_time(cell: str) -> bool:
    """Return whether the cell is a number, or numbers with colons between them."""
    return all(map(is_number, cell.split(":")))


def parse_seconds(cell: object, location: str) -> float:
    """Return the seconds of a time that is written as seconds, minutes:seconds or hours:minutes:seconds."""
    text = str(cell)
    parts = text.split(":")
    if len(parts) <= 3 and is_time(text):
        decimal_mark = "," if text.rfind(",") > text.rfind(".") else "."
        number_format = NumberFormat(location, decimal_mark=decimal_mark)
        values = [number_format.value(part, location) for part in parts]
        seconds = sum(value * 60**power for power, value in enumerate(reversed(values)))
        if min(values) >= 0 and seconds < math.inf:
            return seconds
    raise InputError(f"{location}: {text[:40]!r} is not a time; give seconds from the recording's start")


def segment_between(start: object, end: object, location: str) -> Segment:
    """Return the segment for the cells of a start and an end."""
    segment = Segment(parse_seconds(start, location), parse_seconds(end, location))
    if segment.end < segment.start:
        raise InputError(f"{location}: the segment ends before it starts; give its start and its end")
    return segment


def segment_lasting(start: object, duration: object, location: str) -> Segment:
    """Return the segment for the cells of a start and a duration."""
    start_seconds = parse_seconds(start, location)
    return Segment(start_seconds, start_seconds + parse_seconds(duration, location))


def joined_text(cells: Iterable[object]) -> str:
    """Return the cells that are not None, joined by spaces."""
    return " ".join(str(cell) for cell in cells if cell is not None).strip()
