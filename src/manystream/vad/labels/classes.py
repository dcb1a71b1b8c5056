"""Decide which labels mean speech. A label may be a class, a flag, a speaker's name or the words that were said."""

import re
from collections.abc import Collection

from manystream.runtime.errors import InputError
from manystream.runtime.tables import plain_name
from manystream.vad.labels.intervals import Interval

# These three patterns match a whole label, as `plain_name` gives it.
_SPEECH_CLASS = re.compile(
    "(clean|noisy|overlapped|male|female|child)?(speech|voice|speaking)(with(music|noise))?"
    "|male|female|sounding|voiced|talking|conversation|说话|语音"
)
_PAUSE_CLASS = re.compile("(no|non|not)(speech|voice|energy|activity)|sil|sp|pau|pause|silence|silent|静音|非语音")
_OTHER_SOUND_CLASS = re.compile(
    "(background)?(noise|music)|background|jingle|applause|laugh(ter)?|cough(ing)?|breath(ing)?|beep|噪声|噪音|音乐"
)

_TRUE_FLAG = re.compile(r"1(\.0*)?|true|yes", re.IGNORECASE)
_FALSE_FLAG = re.compile(r"0(\.0*)?|false|no", re.IGNORECASE)
_MENTION_OF_SPEECH = re.compile(r"\b(?<!non.)(?<!no.)(?<!not.)(speech|speak|talk)", re.IGNORECASE)

# In a transcript, few intervals happen to name a class, and there are many different labels.
_TRANSCRIPT_MAX_CLASS_SHARE = 0.1
_TRANSCRIPT_MIN_LABELS = 11


def _is_speech_class(label: str) -> bool:
    return bool(_SPEECH_CLASS.fullmatch(plain_name(label)))


def _is_pause_class(label: str) -> bool:
    return bool(_PAUSE_CLASS.fullmatch(plain_name(label)))


def _is_other_sound_class(label: str) -> bool:
    return bool(_OTHER_SOUND_CLASS.fullmatch(plain_name(label)))


def is_known_class(label: str) -> bool:
    """Return whether the label names a class of speech, of silence or of other sound."""
    return _is_speech_class(label) or _is_pause_class(label) or _is_other_sound_class(label)


def _ambiguity_error(file_name: str, known_label: str, unknown_label: str) -> InputError:
    return InputError(
        f"{file_name}: has the labels {known_label!r} and {unknown_label[:40]!r}; "
        "list those that mean speech with --speech-labels"
    )


def _looks_like_transcript(intervals: list[Interval], unknown_labels: list[str]) -> bool:
    if len(unknown_labels) < _TRANSCRIPT_MIN_LABELS:
        return False
    labels = [interval.label for interval in intervals if interval.label and not _is_pause_class(interval.label)]
    return sum(map(is_known_class, labels)) / len(labels) < _TRANSCRIPT_MAX_CLASS_SHARE


def _guess_speech_labels(intervals: list[Interval], labels: set[str], file_name: str) -> set[str]:
    """Return those of `labels` that seem to mean speech, or raise an error if that is unclear."""
    maybe_speech = {label for label in labels if not _is_pause_class(label) and not _is_other_sound_class(label)}
    if any(interval.is_class is False for interval in intervals):
        return maybe_speech

    speech_classes = set(filter(_is_speech_class, labels))
    true_flags = set(filter(_TRUE_FLAG.fullmatch, labels))
    false_flags = set(filter(_FALSE_FLAG.fullmatch, labels))
    surely_speech = speech_classes | true_flags | set(filter(_MENTION_OF_SPEECH.search, maybe_speech))
    unknown_labels = sorted(maybe_speech - surely_speech - false_flags)
    if not unknown_labels:
        return surely_speech

    # The unknown labels are speech if they are words or speakers, and are not if they are classes.
    if false_flags and all(label.isdecimal() for label in labels):  # 0, 1 and 2 may number classes or speakers
        raise _ambiguity_error(file_name, min(false_flags), unknown_labels[0])
    if any(interval.is_class for interval in intervals):
        return surely_speech
    if not speech_classes or _looks_like_transcript(intervals, unknown_labels):
        return maybe_speech
    if any(map(_is_other_sound_class, labels)):  # beside classes of speech and of sound, the others are classes too
        return surely_speech
    raise _ambiguity_error(file_name, min(speech_classes), unknown_labels[0])


def _comparable(label: str) -> str:
    return plain_name(label) or label  # a label of punctuation alone has no plain name


def speech_labels_among(intervals: list[Interval], file_name: str, chosen: Collection[str] | None) -> set[str]:
    """Return the labels that mean speech: those that match the user's `chosen` ones, or else those that seem to.

    The result always has the empty label, because an interval with no label is speech.
    """
    labels = {interval.label for interval in intervals} - {""}
    if chosen is None:
        return _guess_speech_labels(intervals, labels, file_name) | {""}
    comparable_chosen = set(map(_comparable, chosen))
    return {label for label in labels if _comparable(label) in comparable_chosen} | {""}
