"""The tagging data sets in each program's format, and what the CRF benchmarks have in common."""

import lzma
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from common import Finished, manystream

Sentence = list[list[str]]  # a row of columns for each token
_MACRO = re.compile(r"%x\[(-?\d+),(\d+)\]")

PART_OF_SPEECH_TEMPLATE = """U00:%x[-2,0]
U01:%x[-1,0]
U02:%x[0,0]
U03:%x[1,0]
U04:%x[2,0]
U05:%x[-1,0]/%x[0,0]
U10:%x[0,1]
U11:%x[0,2]
U12:%x[0,3]
B
"""


def write_columns(path: Path, sentences: Iterable[Sentence]) -> Path:
    """Write a token a line, with an empty line after each sentence."""
    with path.open("w", encoding="utf-8") as file:
        for sentence in sentences:
            for row in sentence:
                print(*row, file=file)
            print(file=file)
    return path


def read_columns(path: Path) -> list[Sentence]:
    blocks = path.read_text("utf-8").strip().split("\n\n")
    return [[line.split() for line in block.splitlines()] for block in blocks]


def expand(template: Path, sentence: Sentence) -> list[list[str]]:
    """Return each token's unigram strings, as CRF++ would make them."""

    def macro_value(position: int, macro: re.Match[str]) -> str:
        row = position + int(macro[1])
        if row < 0:
            return f"_B{row}"
        if row >= len(sentence):
            return f"_B+{row - len(sentence) + 1}"
        return sentence[row][int(macro[2])]

    unigrams = [line for line in template.read_text().splitlines() if line.startswith("U")]
    return [
        [_MACRO.sub(partial(macro_value, position), unigram) for unigram in unigrams]
        for position in range(len(sentence))
    ]


def attribute_file(columns: Path, template: Path) -> Path:
    """Return a CRFsuite file of the features that a template gives a file of columns. It is written once."""
    path = columns.with_suffix(".attributes")
    if not path.exists():
        with path.open("w", encoding="utf-8") as file:
            for sentence in read_columns(columns):
                for row, names in zip(sentence, expand(template, sentence), strict=True):
                    escaped = [name.replace("\\", "\\\\").replace(":", "\\:") for name in names]
                    print(row[-1], *escaped, sep="\t", file=file)
                print(file=file)
    return path


class Conll:
    """The CoNLL-2000 chunking data, unpacked, and CRF++'s template for it."""

    def __init__(self, data: Path, work: Path) -> None:
        work.mkdir(parents=True, exist_ok=True)
        self.template = data / "conll2000/template"
        self.train = work / "conll.train.txt"
        self.test = work / "conll.test.txt"
        for path, name in ((self.train, "train"), (self.test, "test")):
            path.write_bytes(lzma.decompress((data / f"conll2000/{name}.txt.xz").read_bytes()))


def _word_row(word: str, tag: str) -> list[str]:
    """Return the columns that `PART_OF_SPEECH_TEMPLATE` reads, and the label."""
    return [word, word[0], word[-1], str(min(len(word), 5)), tag]


class PeoplesDaily:
    """The People's Daily corpus, as `words` with parts of speech.

    Every tenth paragraph is held out. The brackets around compound names are dropped.
    """

    def __init__(self, data: Path, work: Path) -> None:
        work.mkdir(parents=True, exist_ok=True)
        lines = lzma.decompress((data / "peoples-daily/199801.txt.xz").read_bytes()).decode("utf-8-sig").splitlines()
        paragraphs = [re.findall(r"\[?(\S+)/([A-Za-z]+)", line) for line in lines if line.strip()]
        training_paragraphs = [paragraph for index, paragraph in enumerate(paragraphs) if index % 10]
        parts = {"train": training_paragraphs, "test": paragraphs[::10]}
        self.template = work / "daily.template"
        self.template.write_text(PART_OF_SPEECH_TEMPLATE)
        self.words: dict[str, Path] = {}
        for name, part in parts.items():
            words = ([_word_row(word, tag) for word, tag in paragraph] for paragraph in part)
            self.words[name] = write_columns(work / f"daily.words.{name}.txt", words)


def train(data: Path, model: Path, *flags: Any) -> Finished:
    return manystream("crf", "train", data, "-o", model, "--json", "--device", "cpu", *flags)


def iterations_to(objective: float, data: Path, model: Path, *flags: Any) -> int:
    """Return how many iterations training needs to reach an objective.

    A run repeats exactly, so a timed one can stop there. This run also fills the cache of compiled kernels.
    """
    history = train(data, model, *flags, "--tolerance", 1e-6).json["history"]
    return next(row["iteration"] for row in history if row["objective"] <= objective)


def logged(pattern: str, done: Finished) -> list[float]:
    """Return the number after each match of a pattern in a process's output."""
    return [float(number) for number in re.findall(pattern + r"\s*([\d.]+)", done.output)]


def scores(model: Path, data: Path) -> dict[str, Any]:
    """Return what `crf eval` reports."""
    return manystream("crf", "eval", model, data, "--json").json
