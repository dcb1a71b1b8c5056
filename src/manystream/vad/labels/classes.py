"""Decide which labels mean speech. A label may be a class, a flag, a speaker's name or the words that were said."""

import re
from collections.abc import Collection

from manystream.runtime.errors import InputError
from manystream.runtime.tables import plain_name
from manystream.vad.labels.intervals import Interval

# The patterns match names as `plain_name` gives them.
_SPEECH = re.compile(
    "(clean|noisy|overlapped|male|female|child)?(speech|voice|speaking)(with(music|noise))?"
    "|male|female|sounding|voiced|talking|conversation|说话|语音"
)
_PAUSE = re.compile("(no|non|not)(speech|voice|energy|activity)|sil|sp|pau|pause|silence|silent|静音|非语音")
_OTHER_SOUND = re.compile(
    "(background)?(noise|music)|background|jingle|applause|laugh(ter)?|cough(ing)?|breath(ing)?|beep|噪声|噪音|音乐"
)
_FLAG = re.compile(r"(?P<off>0(\.0*)?|false|no)|1(\.0*)?|true|yes", re.IGNORECASE)
_SPEECH_WORD = re.compile(r"\b(?<!non.)(?<!no.)(?<!not.)(speech|speak|talk)", re.IGNORECASE)
_RARE = 0.1  # of the intervals: the words of a transcript seldom happen to name a class


def _is_not_speech(label: str) -> bool:
    return bool(_PAUSE.fullmatch(plain_name(label)) or _OTHER_SOUND.fullmatch(plain_name(label)))


def is_known_class(label: str) -> bool:
    return bool(_SPEECH.fullmatch(plain_name(label))) or _is_not_speech(label)


def _ambiguous(name: str, known: str, other: str) -> InputError:
    return InputError(
        f"{name}: has the labels {known!r} and {other[:40]!r}; list those that mean speech with --speech-labels"
    )


def speech_labels_among(intervals: list[Interval], name: str, chosen: Collection[str] | None) -> set[str]:
    """Return the labels that mean speech. An interval with no label is speech too."""
    labels = {interval.label for interval in intervals} - {""}
    if chosen is not None:
        wanted = {plain_name(label) or label for label in chosen}
        return {label for label in labels if (plain_name(label) or label) in wanted} | {""}
    labels_of_sound = {label for label in labels if not _is_not_speech(label)}
    if any(interval.is_class is False for interval in intervals):
        return labels_of_sound | {""}

    flags = {label: flag for label in labels if (flag := _FLAG.fullmatch(label))}
    off = {label for label, flag in flags.items() if flag["off"]}
    classes = {label for label in labels if _SPEECH.fullmatch(plain_name(label))}
    speech = classes | set(filter(_SPEECH_WORD.search, labels_of_sound)) | (flags.keys() - off)
    unknown = sorted(labels_of_sound - speech - off)
    if not unknown:
        return speech | {""}
    if off and all(label.isdecimal() for label in labels):  # numbered classes, or speakers
        raise _ambiguous(name, min(off), unknown[0])

    sounds = set(filter(_OTHER_SOUND.fullmatch, map(plain_name, labels)))
    named = [interval for interval in intervals if interval.label and not _PAUSE.fullmatch(plain_name(interval.label))]
    share_known = sum(is_known_class(interval.label) for interval in named) / len(named)
    if any(interval.is_class for interval in intervals):
        return speech | {""}
    if not classes or (share_known < _RARE and len(unknown) > 1 / _RARE):  # words, or speakers
        return labels_of_sound | {""}
    if sounds:  # classes, some of which are not known here
        return speech | {""}
    raise _ambiguous(name, min(classes), unknown[0])
