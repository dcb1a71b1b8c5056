"""The speech, models and measures of the transcription benchmarks. Each file is made once, in the work folder."""

import random
import tarfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr

from manystream import lm, rescoring
from manystream.lm.base import predictor_of
from manystream.rescoring.units import Units

from common import manystream

RATE = 16_000
BABBLE_VOICES, BABBLE_DB = 6, 8
NETWORK_SECONDS = 780
TEXTS = {  # and the n-gram model's order
    "books": (["books/books.txt*"], 4),
    "news": (["chinese-news/news.txt*", "chinese-news/aishell-train.txt*"], 5),
    "ptb": (["ptb/ptb.train.txt*"], 4),
}
COMMON_WORDS, RAREST_WORD = 5000, 60_000  # ranks in the books


class Speech(NamedTuple):
    name: str
    files: dict[str, Path]
    said: dict[str, str]

    def part(self, name: str, keys: list[str]) -> "Speech":
        return Speech(name, {key: self.files[key] for key in keys}, {key: self.said[key] for key in keys})

    def every(self, step: int) -> "Speech":
        return self.part(f"{self.name}-every-{step}", list(self.files)[::step])


def samples_of(path: Path) -> np.ndarray:
    samples, rate = soundfile.read(path, dtype="float32")
    return soxr.resample(samples, rate, RATE)


def speech_set(data: Path, work: Path, name: str) -> Speech:
    """`name` is mandarin, or LibriSpeech's dev, test or other."""
    stems = ("mandarin/audio", "mandarin/transcripts") if name == "mandarin" else (f"librispeech/{name}",) * 2
    folder = work / "audio" / name
    if not folder.exists():
        with tarfile.open(data / f"{stems[0]}.tar") as archive:
            archive.extractall(folder, filter="data")
    files = {path.stem: path for path in sorted(folder.rglob("*.*"))}
    return Speech(name, files, rescoring.read_transcripts(data / f"{stems[1]}.txt"))


def in_babble(speech: Speech, work: Path) -> Speech:
    """Each recording over the sum of six others from its set."""
    folder = work / "audio" / f"{speech.name}-babble"
    files = {key: folder / f"{key}.wav" for key in speech.files}
    if not all(path.exists() for path in files.values()):
        folder.mkdir(exist_ok=True)
        voices, draws = list(map(samples_of, speech.files.values())), np.random.default_rng(0)
        for index, (path, clean) in enumerate(zip(files.values(), voices, strict=True)):
            others = draws.choice(np.delete(np.arange(len(voices)), index), BABBLE_VOICES, replace=False)
            babble = sum(np.resize(voices[other], len(clean)) / voices[other].std() for other in others)
            mixed = clean + babble * (clean.std() / babble.std() * 10 ** (-BABBLE_DB / 20))
            soundfile.write(path, mixed, RATE, subtype="FLOAT")
    return Speech(folder.name, files, speech.said)


def own_folder(work: Path) -> Path:
    (folder := work / "transcription").mkdir(parents=True, exist_ok=True)
    return folder


def model_file(data: Path, work: Path, name: str) -> Path:
    """`name` is books, news or ptb, and then .model for a network, .ngram for a binary file or .arpa."""
    path, (text, kind) = work / name, name.split(".")
    if not path.exists():
        patterns, order = TEXTS[text]
        files = [file for pattern in patterns for file in sorted(data.glob(pattern))[:1]]
        flags = {"model": ["--threads", 1, "--max-time", NETWORK_SECONDS], "arpa": ["--order", order]}
        flags["ngram"] = [*flags["arpa"], "--binary"]
        manystream("lm", "train" if kind == "model" else "ngram", *files, "-o", path, *flags[kind])
    return path


def error_columns(
    said: dict[str, str], texts: dict[str, str], baseline: dict[str, str] | None = None
) -> dict[str, Any]:
    """Case and punctuation are ignored. The interval is a paired bootstrap over the recordings."""
    columns: dict[str, Any] = {"errors, %": 100 * rescoring.error_rate(said, texts, normalize=True).error_rate}
    if baseline is not None:
        change = rescoring.compare(said, baseline, texts, normalize=True)
        low, high = change.relative_interval
        columns["change (95% interval)"] = f"{change.relative:+.1%} ({low:+.1%} to {high:+.1%})"
    return columns


def rare_words(data: Path, work: Path, said: dict[str, str]) -> tuple[set[str], list[str]]:
    """Return the words that are said but not among the books' commonest, and a list of those and as many others."""
    vocabulary = predictor_of(lm.load(model_file(data, work, "books.model"))).vocabulary
    by_count = np.argsort(-vocabulary.counts, kind="stable").tolist()
    ranked = [word for word in map(vocabulary.words.__getitem__, by_count) if word not in ("</s>", "<unk>")]
    spoken = set(lm.Normalizer("en").normalize(" ".join(said.values())).split())
    rare = spoken - set(ranked[:COMMON_WORDS])
    never_said = [word for word in ranked[COMMON_WORDS:RAREST_WORD] if word not in spoken and word.isalpha()]
    return rare, sorted([*rare, *random.Random(0).sample(never_said, len(rare))])


def listed_errors(said: dict[str, str], texts: dict[str, str], listed: set[str]) -> np.ndarray:
    """Return each recording's errors on listed words, and on others. An insertion counts with the word inserted."""
    units, counts = Units.choose(said, texts.values(), normalize=True), np.zeros((len(said), 2), int)
    for row, (key, text) in zip(counts, said.items(), strict=True):
        for wanted, found in units.aligned(text, texts[key]):
            row[int((wanted or found) not in listed)] += wanted != found
    return counts


def hot_word_row(
    said: dict[str, str], listed: list[str], before: dict[str, str], after: dict[str, str]
) -> dict[str, Any]:
    first, second = (listed_errors(said, texts, set(listed)) for texts in (before, after))
    draws = np.random.default_rng(0).multinomial(len(said), np.full(len(said), 1 / len(said)), 10_000)
    lows, highs = np.percentile((draws @ second) / (draws @ first) - 1, [2.5, 97.5], axis=0)
    row = {}
    for name, old, new, low, high in zip(("listed", "other"), first.sum(0), second.sum(0), lows, highs, strict=True):
        row[f"errors on {name} words"] = f"{old} to {new}: {new / old - 1:+.1%} ({low:+.1%} to {high:+.1%})"
    return row
