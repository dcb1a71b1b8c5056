"""A CTC recogniser's labels: how they are read, which one is the blank, and what the others spell."""

import json
import re
from collections.abc import Sequence

from manystream.lm.text.pieces import WORD_START
from manystream.runtime.errors import DataError, InputError, OptionError
from manystream.runtime.files import FilePath, display_name, read_text

# Names are in order of preference.
_BLANK_NAMES = ("", "<blank>", "<blk>", "<b>", "[blank]", "<ctc_blank>", "<pad>", "[pad]", "<eps>", "<epsilon>")
_BLANK_NAMES_AT_AN_END = ("_", "-")  # anywhere else these are letters
_SPACE_NAMES = ("<space>", "[space]", "<sp>", "<spc>", "|")
_SPECIAL_LABEL = re.compile(r"<[^<>]+>|\[[^\[\]]+\]|#\d+|⁇|▁⁇▁")
_BYTE_LABEL = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_LABEL_AND_ID = re.compile(r"(.*?)[ \t,](\d+)\s*")
_JSON_START = re.compile(r'\s*[\[{]\s*"')
_MAX_LABELS = 1 << 20


def _sorted_by_id(labels_and_ids: Sequence[tuple[str, int]], file_name: str) -> list[str]:
    count = len(labels_and_ids)
    labels_by_id = {label_id: label for label, label_id in labels_and_ids}
    if sorted(labels_by_id) != list(range(count)):
        raise InputError(f"{file_name}: its ids are not 0 to {count - 1}, each once; give one for each column")
    return [labels_by_id[label_id] for label_id in range(count)]


def _labels_in_json(text: str, file_name: str) -> list[str]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file_name}: not whole JSON ({error}); write it again") from None
    if isinstance(content, dict) and isinstance(content.get("labels"), list):  # pyctcdecode's alphabet.json
        content = content["labels"]
    if isinstance(content, dict) and all(type(label_id) is int for label_id in content.values()):
        return _sorted_by_id(list(content.items()), file_name)
    if isinstance(content, list) and all(isinstance(label, str) for label in content):
        return content
    raise InputError(f"{file_name}: holds no labels; give a JSON list of them, or an object from each to its id")


def _labels_in_lines(text: str, file_name: str) -> list[str]:
    lines = [line for line in text.split("\n") if line]
    nonblank_lines = [line for line in lines if line.strip()]
    matches = list(filter(None, map(_LABEL_AND_ID.fullmatch, nonblank_lines)))
    if matches and len(matches) == len(nonblank_lines):
        return _sorted_by_id([(match[1].strip() or " ", int(match[2])) for match in matches], file_name)
    for line in nonblank_lines:
        if len(line.split()) > 1:
            raise InputError(f"{file_name}: {line[:40]!r} is no label; give one a line, alone or before its id")
    return [line.strip() or " " for line in lines]


def read_labels(path: FilePath, encoding: str = "utf-8") -> list[str]:
    """Read a label a line, lines of a label and its id, a JSON list, or a JSON object from each label to its id."""
    text = "".join(read_text(path, encoding))
    if _JSON_START.match(text):
        return _labels_in_json(text, display_name(path))
    return _labels_in_lines(text, display_name(path))


def _find_blank(lowered_labels: list[str]) -> int:
    """Return the blank's column. If no label names it, it comes after them all, as in NeMo."""
    for name in _BLANK_NAMES:
        if name in lowered_labels:
            return lowered_labels.index(name)
    for name in _BLANK_NAMES_AT_AN_END:
        if name in lowered_labels and lowered_labels.index(name) in (0, len(lowered_labels) - 1):
            return lowered_labels.index(name)
    return len(lowered_labels)


def _find_space_label(labels: list[str], lowered_labels: list[str]) -> str | None:
    """Return the label that stands for a space, unless a space is itself a label."""
    if " " in labels:
        return None
    for name in _SPACE_NAMES:
        if name in lowered_labels:
            return labels[lowered_labels.index(name)]
    return None


def _spelling(label: str, space_label: str | None, marks_continuations: bool) -> str:
    """Return the text that a label writes. A special label such as <unk> writes nothing."""
    if byte := _BYTE_LABEL.fullmatch(label):
        return bytes.fromhex(byte[1]).decode(errors="surrogateescape")
    if label == space_label:
        return " "
    if _SPECIAL_LABEL.fullmatch(label):
        return ""
    if marks_continuations:
        return label.removeprefix("##") if label.startswith("##") else f" {label}"
    return label.replace(WORD_START, " ").replace("Ġ", " ")


class Alphabet:
    """The text that each column of a recogniser's output writes. Without `blank`, the blank is found by its name."""

    def __init__(self, labels: Sequence[str], blank: int | None = None) -> None:
        labels = list(labels)
        if not 1 <= len(labels) <= _MAX_LABELS or not all(isinstance(label, str) for label in labels):
            raise DataError(f"the labels must be 1 to {_MAX_LABELS:,} strings; give one for each column")
        lowered_labels = [label.lower() for label in labels]
        if blank is None:
            blank = _find_blank(lowered_labels)
        if not 0 <= blank <= len(labels):
            raise OptionError(f"--blank cannot be {blank}; give a column from 0 to {len(labels)}")
        space_label = _find_space_label(labels, lowered_labels)
        marks_continuations = any(label.startswith("##") and label.strip("#") for label in labels)
        self.spellings = [_spelling(label, space_label, marks_continuations) for label in labels]
        self.spellings[blank : blank + 1] = [""]  # adds a column if the blank comes after the labels
        self.blank = blank
        self.named_count = len(labels)

    def __len__(self) -> int:
        return len(self.spellings)
