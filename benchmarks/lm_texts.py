"""The books and the Chinese news as prepared text, so that programs which cannot normalise prose read the same tokens.

Whole paragraphs are held out for validation and for testing. The training sentences are shuffled, as `lm train` does
with prose.
"""

import lzma
import random
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from manystream import lm, rescoring

from common import Treebank

_SOURCES = {  # the files, their language, and one paragraph in how many goes to each held-out part
    "books": (["books/books.txt.xz"], "en", 300),
    "news": (["chinese-news/news.txt.xz", "chinese-news/aishell-train.txt.xz"], "zh", 400),
}
_PARAGRAPHS_AT_ONCE = 4000


class Texts(NamedTuple):
    """The three parts of a corpus, with one sentence a line."""

    train: Path
    valid: Path
    test: Path


def _sentences(paragraphs: list[str], language: str) -> list[list[str]]:
    """Return the normalised sentences of each paragraph."""
    normalizer = lm.Normalizer(language)
    return [list(normalizer.sentences(paragraph)) for paragraph in paragraphs]


def _prepare(data: Path, name: str, texts: Texts) -> None:
    sources, language, period = _SOURCES[name]
    paragraphs = []
    for source in sources:
        with lzma.open(data / source, "rt", encoding="utf-8") as file:
            paragraphs += filter(str.strip, file)
    batches = [
        paragraphs[first : first + _PARAGRAPHS_AT_ONCE] for first in range(0, len(paragraphs), _PARAGRAPHS_AT_ONCE)
    ]
    with ProcessPoolExecutor() as pool:
        normalised = [part for batch in pool.map(_sentences, batches, [language] * len(batches)) for part in batch]
    lines: dict[Path, list[str]] = {path: [] for path in texts}
    for index, sentences in enumerate(normalised):
        path = {1: texts.valid, period // 2: texts.test}.get(index % period, texts.train)
        lines[path] += sentences
    random.Random(0).shuffle(lines[texts.train])
    for path, sentences in lines.items():
        path.write_text("".join(f"{sentence}\n" for sentence in sentences), encoding="utf-8")


def prepared_texts(data: Path, work: Path, name: str) -> Texts:
    """Return the files of ptb, books or news, and make them if they are missing."""
    if name == "ptb":
        treebank = Treebank(data, work)
        return Texts(treebank.train, treebank.valid, treebank.test)
    texts = Texts(*(work / f"{name}.{part}.txt" for part in Texts._fields))
    if not texts.test.exists():
        _prepare(data, name, texts)
    return texts


def mandarin_transcripts(data: Path, work: Path) -> Path:
    """Return a file of the transcripts of the Mandarin test speech, normalised and without spaces."""
    normalizer = lm.Normalizer("zh")
    transcripts = rescoring.read_transcripts(data / "mandarin/transcripts.txt").values()
    path = work / "mandarin.transcripts.txt"
    path.write_text(
        "".join(f"{normalizer.normalize(text.replace(' ', ''))}\n" for text in transcripts), encoding="utf-8"
    )
    return path
