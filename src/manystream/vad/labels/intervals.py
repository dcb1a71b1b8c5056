"""What every format of labels comes to: intervals, each with a recording and a label."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from manystream.runtime.errors import InputError
from manystream.runtime.tables import NumberFormat, is_number
from manystream.vad.smoothing import Segment

NO_SPEECH = Segment(0, 0)  # it names a recording, and no more


class Interval(NamedTuple):
    recording: str  # "" in a file that names none
    segment: Segment
    label: str = ""
    is_class: bool | None = None  # whether the format says that the label is a class, or that it is not


def is_time(cell: str) -> bool:
    return all(map(is_number, cell.split(":")))


def seconds(cell: object, place: str) -> float:
    """Read a time, which may also be minutes:seconds, with hours or without."""
    text = str(cell)
    parts = text.split(":")
    if len(parts) <= 3 and is_time(text):
        numbers = NumberFormat(place, decimal_mark="," if text.rfind(",") > text.rfind(".") else ".")
        values = [numbers.value(part, place) for part in parts]
        total = sum(value * 60**power for power, value in enumerate(reversed(values)))
        if min(values) >= 0 and total < math.inf:
            return total
    raise InputError(f"{place}: {text[:40]!r} is not a time; give seconds from the recording's start")


def segment_between(start: object, end: object, place: str) -> Segment:
    segment = Segment(seconds(start, place), seconds(end, place))
    if segment.end < segment.start:
        raise InputError(f"{place}: the segment ends before it starts; give its start and its end")
    return segment


def segment_lasting(start: object, duration: object, place: str) -> Segment:
    first = seconds(start, place)
    return Segment(first, first + seconds(duration, place))


def as_label(cells: Iterable[object]) -> str:
    return " ".join(str(cell) for cell in cells if cell is not None).strip()
