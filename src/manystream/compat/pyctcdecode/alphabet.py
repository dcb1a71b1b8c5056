"""Labels in pyctcdecode's form: "" is the blank, and a space or ▁ starts a word."""

import json
from collections.abc import Sequence
from typing import Self

from manystream.decoding import alphabet
from manystream.runtime.errors import DataError

BPE_TOKEN = "▁"
UNK_TOKEN = "⁇"
UNK_BPE_TOKEN = "▁⁇▁"


def _special_name(label: str) -> str | None:
    """Return what stands between a label's brackets, such as "pad" for "[PAD]", or None if it has none."""
    is_bracketed = len(label) > 2 and label[0] in "<[" and label[-1] in ">]"
    return label[1:-1].lower() if is_bracketed else None


def _with_word_start(label: str) -> str:
    """Rewrite a label of a vocabulary that marks continuations with ##, so that it marks word starts with ▁."""
    if label.startswith("##") or _special_name(label) or label in ("", BPE_TOKEN, UNK_BPE_TOKEN):
        return label.removeprefix("##")
    return BPE_TOKEN + label


def _with_special_labels_renamed(labels: Sequence[str], is_bpe: bool) -> list[str]:
    """Return the labels with pyctcdecode's own spellings of the blank, the unknown token and the space."""
    spellings: dict[str | None, str] = {"pad": "", "unk": UNK_BPE_TOKEN if is_bpe else UNK_TOKEN}
    renamed = [spellings.get(_special_name(label), label) for label in labels]
    if not is_bpe:
        for stand_in, meaning in (("|", " "), ("_", "")):
            if stand_in in renamed and meaning not in renamed:
                renamed[renamed.index(stand_in)] = meaning
    return renamed


class Alphabet:
    """A recogniser's labels, one for each column. With `is_bpe` they are word pieces."""

    def __init__(self, labels: Sequence[str], is_bpe: bool) -> None:
        self._labels = list(labels)
        self._is_bpe = is_bpe

    @property
    def labels(self) -> list[str]:
        return list(self._labels)

    @property
    def is_bpe(self) -> bool:
        return self._is_bpe

    @classmethod
    def build_alphabet(cls, labels: Sequence[str]) -> Self:
        """Bring a recogniser's labels into pyctcdecode's form. If none is the blank, it is added at the end."""
        marks_continuations = any(label.startswith("##") for label in labels)
        is_bpe = marks_continuations or any(label.startswith(BPE_TOKEN) for label in labels)
        if len(set(labels)) < len(labels) or (is_bpe and " " in "".join(labels)):
            raise DataError("a label comes twice, or a word piece holds a space; give the recogniser's own labels")
        if marks_continuations:
            labels = list(map(_with_word_start, labels))
        labels = _with_special_labels_renamed(labels, is_bpe)
        if "" not in labels:
            labels.append("")
        return cls(labels, is_bpe)

    def dumps(self) -> str:
        """Return the alphabet as JSON."""
        return json.dumps({"labels": self._labels, "is_bpe": self._is_bpe})

    @classmethod
    def loads(cls, s: str) -> Self:
        """Return the alphabet that `dumps` wrote."""
        fields = json.loads(s)
        if not isinstance(fields, dict) or fields.keys() != {"labels", "is_bpe"}:
            raise DataError("an alphabet has the keys labels and is_bpe; give what `dumps` wrote")
        return cls(**fields)

    def for_search(self) -> alphabet.Alphabet:
        """Return the alphabet as our search takes it. Every label writes its own text, even a special one."""
        blank = self._labels.index("") if "" in self._labels else None
        search_alphabet = alphabet.Alphabet(self._labels, blank)
        search_alphabet.spellings[: len(self._labels)] = [label.replace(BPE_TOKEN, " ") for label in self._labels]
        return search_alphabet
