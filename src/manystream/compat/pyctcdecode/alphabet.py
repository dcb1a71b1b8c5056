"""Labels in pyctcdecode's form: "" is the blank, and a space or ▁ starts a word."""

import json
from collections.abc import Sequence
from typing import Self

from manystream.decoding import alphabet
from manystream.runtime.errors import DataError

BPE_TOKEN, UNK_TOKEN, UNK_BPE_TOKEN = "▁", "⁇", "▁⁇▁"


def _mark(label: str) -> str | None:
    """Return what stands between a label's brackets."""
    return label[1:-1].lower() if len(label) > 2 and label[0] in "<[" and label[-1] in ">]" else None


def _with_word_start(label: str) -> str:
    if label.startswith("##") or _mark(label) or label in ("", BPE_TOKEN, UNK_BPE_TOKEN):
        return label.removeprefix("##")
    return BPE_TOKEN + label


class Alphabet:
    def __init__(self, labels: Sequence[str], is_bpe: bool) -> None:
        self._labels, self._is_bpe = list(labels), is_bpe

    @property
    def labels(self) -> list[str]:
        return list(self._labels)

    @property
    def is_bpe(self) -> bool:
        return self._is_bpe

    @classmethod
    def build_alphabet(cls, labels: Sequence[str]) -> Self:
        continues = any(label.startswith("##") for label in labels)
        is_bpe = continues or any(label.startswith(BPE_TOKEN) for label in labels)
        if len(set(labels)) < len(labels) or (is_bpe and " " in "".join(labels)):
            raise DataError("a label comes twice, or a word piece holds a space; give the recogniser's own labels")
        marks = {"pad": "", "unk": UNK_BPE_TOKEN if is_bpe else UNK_TOKEN}
        own = [
            marks.get(_mark(label) or "", label) for label in (map(_with_word_start, labels) if continues else labels)
        ]
        for written, meant in () if is_bpe else (("|", " "), ("_", "")):
            if written in own and meant not in own:
                own[own.index(written)] = meant
        return cls(own if "" in own else [*own, ""], is_bpe)

    def dumps(self) -> str:
        return json.dumps({"labels": self._labels, "is_bpe": self._is_bpe})

    @classmethod
    def loads(cls, s: str) -> Self:
        fields = json.loads(s)
        if not isinstance(fields, dict) or fields.keys() != {"labels", "is_bpe"}:
            raise DataError("an alphabet has the keys labels and is_bpe; give what `dumps` wrote")
        return cls(**fields)

    def for_search(self) -> alphabet.Alphabet:
        """Every label is written as it is, marks too."""
        own = alphabet.Alphabet(self._labels, self._labels.index("") if "" in self._labels else None)
        own.spellings[: len(self._labels)] = [label.replace(BPE_TOKEN, " ") for label in self._labels]
        return own
