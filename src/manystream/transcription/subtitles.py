"""Group a transcript's words into subtitles, and write those as SRT or VTT."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence

from manystream.decoding.results import Word
from manystream.runtime.subtitles import Cue
from manystream.transcription.results import Transcript, joined

_LINE_WIDTH = 42  # columns
_MAX_CUE_WIDTH = 2 * _LINE_WIDTH - 4  # two lines, which seldom break evenly
_MAX_CUE_SECONDS = 7.0
_MAX_PAUSE_SECONDS = 1.0  # within a cue
_READABLE_SECONDS = 0.7  # a cue stays this long, unless the next one starts sooner
_MIN_CUE_SECONDS = 0.01
_SENTENCE_END = re.compile(r"""[.!?。！？]["'”’)]*$""")
_CLAUSE_END = re.compile(r"[,;:，；：、]$")
_ABBREVIATION = re.compile(r"(?:Mrs?|Ms|Dr|St|Prof|[A-Z])\.")

# A word joiner, which has no width, breaks up what has no escape. Players take {\an8} and \N for markup, and a line
# that begins with a clock for a cue's times. SRT has no escapes for HTML either.
_WORD_JOINER = "\u2060"
_PLAYERS_MARKUP = re.compile(r"(?<=\{)|(?<=\\)(?=[Nnh])|^(?=\d+:\d+:\d+[.,]\d)", re.MULTILINE)
_HTML_MARKUP = re.compile(r"(?<=<)(?=\S)|(?<=--)(?=>)|(?<=&)(?=#?\w+;)")


def _width(text: str) -> int:
    """Return the columns that a text takes. A Chinese character takes two."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def _text_of(words: Sequence[Word]) -> str:
    return joined(word.text for word in words)


def _cue_ends_before(next_word: Word, words: Sequence[Word]) -> bool:
    """Return whether a cue of `words` is full, or has come to a good place to end."""
    last_word = words[-1]
    width = _width(_text_of(words))
    if width + _width(next_word.text) >= _MAX_CUE_WIDTH or next_word.end - words[0].start > _MAX_CUE_SECONDS:
        return True
    if next_word.start - last_word.end > _MAX_PAUSE_SECONDS:
        return True
    if _SENTENCE_END.search(last_word.text) and not _ABBREVIATION.fullmatch(last_word.text):
        return width > _LINE_WIDTH // 3
    return width > _LINE_WIDTH and _CLAUSE_END.search(last_word.text) is not None


def _wrapped(words: Sequence[Word]) -> str:
    """Return a cue's text, in two lines of similar width if it does not fit one."""
    text = _text_of(words)
    if len(words) == 1 or _width(text) <= _LINE_WIDTH:
        return text
    line_pairs = ((_text_of(words[:cut]), _text_of(words[cut:])) for cut in range(1, len(words)))
    return "\n".join(min(line_pairs, key=lambda lines: max(map(_width, lines))))


def _group_words(words: Sequence[Word]) -> list[list[Word]]:
    groups: list[list[Word]] = []
    for word in words:
        if not groups or _cue_ends_before(word, groups[-1]):
            groups.append([])
        groups[-1].append(word)
    return groups


def cues_of(transcript: Transcript) -> Iterator[Cue]:
    """Yield the transcript's subtitles, which never overlap."""
    groups = _group_words(transcript.words)
    previous_end = 0.0
    for index, words in enumerate(groups):
        start = max(previous_end, words[0].start)
        next_start = groups[index + 1][0].start if index + 1 < len(groups) else words[-1].end
        readable_end = min(start + _READABLE_SECONDS, next_start)
        end = max(words[-1].end, readable_end, start + _MIN_CUE_SECONDS)
        yield Cue(start, end, _wrapped(words))
        previous_end = end


def _clock(seconds: float, decimal_mark: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{decimal_mark}{milliseconds % 1000:03}"


def srt_lines(transcript: Transcript) -> Iterator[str]:
    for number, (start, end, text) in enumerate(cues_of(transcript), 1):
        yield str(number)
        yield f"{_clock(start, ',')} --> {_clock(end, ',')}"
        yield _PLAYERS_MARKUP.sub(_WORD_JOINER, _HTML_MARKUP.sub(_WORD_JOINER, text))
        yield ""


def vtt_lines(transcript: Transcript) -> Iterator[str]:
    yield "WEBVTT"
    yield ""
    for start, end, text in cues_of(transcript):
        yield f"{_clock(start, '.')} --> {_clock(end, '.')}"
        yield _PLAYERS_MARKUP.sub(_WORD_JOINER, html.escape(text, quote=False))
        yield ""
