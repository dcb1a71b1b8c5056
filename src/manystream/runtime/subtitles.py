"""Read subtitles, as SubRip (SRT) or WebVTT."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from manystream.runtime.errors import InputError

_CLOCK = r"(?:([0-9]{1,6}):)?([0-9]{1,2}):([0-9]{1,2})(?:[.,]([0-9]{1,9}))?"
_TIMING = re.compile(rf"{_CLOCK}\s*-->\s*{_CLOCK}(?:\s.*)?")
_BEGINS_AS_TIMING = re.compile(r"[-0-9:.,\s]*-->|[0-9]+:[0-9]+:[0-9]+[.,][0-9]+\s*(?:-|$)")
_WEBVTT = re.compile(r"WEBVTT(?:\s|$)")
_WEBVTT_ASIDE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|$)")
_PRONUNCIATION = re.compile(r"<rt(?:\.[^<>]*)?>[^<]*")  # ruby text repeats the words that it stands above
_LINE_BREAK = re.compile(r"<br\s*/?>|\\N", re.IGNORECASE)
_TAG = re.compile(r"</?[A-Za-z][^<>]*>|<[0-9:.]+>|\{\\[^{}]*\}")
_DIRECTION_MARK = re.compile("[\u200e\u200f]")


class Cue(NamedTuple):
    """A cue shows `text` from `start` to `end`, in seconds. Its lines are joined by spaces, and it may be empty."""

    start: float
    end: float
    text: str


def is_subtitles(first_lines: Sequence[str]) -> bool:
    """Return whether a file that begins with these lines is SRT or WebVTT. Two lines that are not blank are enough."""
    lines = list(filter(None, map(str.strip, first_lines)))
    if lines and lines[0].isdecimal():  # the number of SRT's first cue
        lines = lines[1:]
    return bool(lines and (_WEBVTT.match(lines[0]) or _TIMING.fullmatch(lines[0])))


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    whole = 3600 * int(hours or 0) + 60 * int(minutes) + int(seconds)
    return float(f"{whole}.{fraction or 0}")


def _parse_timing(line: str, location: str) -> tuple[float, float]:
    """Return the start and the end that a timing line gives, in seconds."""
    match = _TIMING.fullmatch(line)
    if not match:
        raise InputError(f"{location}: cannot read the times in {line[:60]!r}; write 00:01:02,500 --> 00:01:04,000")
    start = _seconds(*match.group(1, 2, 3, 4))
    end = _seconds(*match.group(5, 6, 7, 8))
    if end < start:
        raise InputError(f"{location}: the cue ends before it starts; correct its times")
    return start, end


def _plain_text(lines: list[str]) -> str:
    """Return a cue's lines as one line, without markup."""
    text = _LINE_BREAK.sub(" ", " ".join(lines))
    text = _PRONUNCIATION.sub("", text)
    text = html.unescape(_TAG.sub("", text))
    # WebVTT escapes the marks of writing direction too, and they are no part of a word.
    return " ".join(_DIRECTION_MARK.sub("", text).split())


def read_cues(lines: Iterable[tuple[int, str]], name: str) -> Iterator[Cue]:
    """Yield the cues of SRT or WebVTT in the file's order. `lines` are numbered, and include the blank ones."""
    times: tuple[float, float] | None = None  # of the open cue
    cue_lines: list[str] = []  # its text, up to the last blank line
    block: list[str] = []  # the lines since the last blank line or timing
    follows_timing = False  # whether no blank line has come since the timing
    is_webvtt = False
    for number, raw_line in chain(lines, [(0, "")]):
        line = raw_line.strip()
        if times is None and _WEBVTT.match(line):
            is_webvtt = True
        if _BEGINS_AS_TIMING.match(line):
            # The line above is this cue's number or name, unless it is the text of a cue that no blank line ended.
            if block and (block[-1].isdecimal() or not follows_timing):
                block.pop()
            if times is not None:
                yield Cue(*times, _plain_text(cue_lines + block))
            times = _parse_timing(line, f"{name}, line {number}")
            cue_lines = []
            block = []
            follows_timing = True
        elif line:
            block.append(line)
        else:
            is_aside = block and is_webvtt and not follows_timing and _WEBVTT_ASIDE.match(block[0])
            if block and not is_aside:
                if times is None:
                    raise InputError(f"{name}: {block[0][:60]!r} comes before any cue's times; give SRT or WebVTT")
                cue_lines += block
            block = []
            follows_timing = False
    if times is not None:
        yield Cue(*times, _plain_text(cue_lines))
