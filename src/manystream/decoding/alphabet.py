"""A CTC recogniser's labels: which one is the blank, and what the others spell."""

import json
import re
from collections.abc import Sequence

from manystream.lm.text.pieces import WORD_START
from manystream.runtime.errors import DataError, InputError, OptionError
from manystream.runtime.files import FilePath, display_name, read_text

_BLANKS = "", "<blank>", "<blk>", "<b>", "[blank]", "<ctc_blank>", "<pad>", "[pad]", "<eps>", "<epsilon>", "_", "-"
_SURE_BLANKS = len(_BLANKS) - 2  # the last two may be letters
_SPACES = "<space>", "[space]", "<sp>", "<spc>", "|"
_MARK = re.compile(r"<[^<>]+>|\[[^\[\]]+\]|#\d+|⁇|▁⁇▁")
_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_NUMBERED = re.compile(r"(.*?)[ \t,](\d+)\s*")
_MOST_LABELS = 1 << 20


def _in_order(numbered: Sequence[tuple[str, int]], name: str) -> list[str]:
    labels = dict(map(reversed, numbered))  # type: ignore[arg-type, var-annotated]
    if sorted(labels) != list(range(len(numbered))):
        raise InputError(f"{name}: its ids are not 0 to {len(numbered) - 1}, each once; give one for each column")
    return [labels[number] for number in range(len(numbered))]


def _from_json(content: object, name: str) -> list[str]:
    if isinstance(content, dict) and isinstance(content.get("labels"), list):  # pyctcdecode's alphabet.json
        content = content["labels"]
    if isinstance(content, dict) and all(type(number) is int for number in content.values()):
        return _in_order(list(content.items()), name)
    if isinstance(content, list) and all(isinstance(label, str) for label in content):
        return content
    raise InputError(f"{name}: holds no labels; give a JSON list of them, or an object from each to its id")


def read_labels(path: FilePath, encoding: str = "utf-8") -> list[str]:
    """Read a label a line, lines of a label and its id, a JSON list, or a JSON object from each label to its id."""
    name, text = display_name(path), "".join(read_text(path, encoding))
    if re.match(r'\s*[\[{]\s*"', text):
        try:
            return _from_json(json.loads(text), name)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name}: not whole JSON ({error}); write it again") from None
    lines = [line for line in text.split("\n") if line]
    filled = [line for line in lines if line.strip()]
    if filled and all(matches := list(map(_NUMBERED.fullmatch, filled))):
        return _in_order([(match[1].strip() or " ", int(match[2])) for match in matches if match], name)
    if spaced := next((line for line in filled if len(line.split()) > 1), None):
        raise InputError(f"{name}: {spaced[:40]!r} is no label; give one a line, alone or before its id")
    return [line.strip() or " " for line in lines]


def _spelling(label: str, continues: bool, space: str | None) -> str:
    """A mark such as <unk> spells nothing."""
    if byte := _BYTE.fullmatch(label):
        return bytes.fromhex(byte[1]).decode(errors="surrogateescape")
    if label == space or _MARK.fullmatch(label):
        return " " * (label == space)
    if continues:
        return label[2:] if label.startswith("##") else f" {label}"
    return label.replace(WORD_START, " ").replace("Ġ", " ")


class Alphabet:
    """The blank is found by its name. With none, it is a last column that the labels leave out, as in NeMo."""

    def __init__(self, labels: Sequence[str], blank: int | None = None) -> None:
        labels = list(labels)
        if not 1 <= len(labels) <= _MOST_LABELS or not all(isinstance(label, str) for label in labels):
            raise DataError(f"the labels must be 1 to {_MOST_LABELS:,} strings; give one for each column")
        lowered = [label.lower() for label in labels]
        if blank is None:
            names = (name for name in _BLANKS if name in lowered)
            at_an_end = (0, len(labels) - 1)
            places = (
                lowered.index(name)
                for name in names
                if name in _BLANKS[:_SURE_BLANKS] or lowered.index(name) in at_an_end
            )
            blank = next(places, len(labels))
        if not 0 <= blank <= len(labels):
            raise OptionError(f"--blank cannot be {blank}; give a column from 0 to {len(labels)}")
        space = None if " " in labels else next((labels[lowered.index(own)] for own in _SPACES if own in lowered), None)
        continues = any(label.startswith("##") and label.strip("#") for label in labels)
        self.spellings = [_spelling(label, continues, space) for label in labels]
        self.spellings[blank : blank + 1] = [""]
        self.blank, self.named_count = blank, len(labels)

    def __len__(self) -> int:
        return len(self.spellings)
