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
from manystream.lm.rnn.storage import StoredModel
from manystream.rescoring.units import Units

import lm_quality
from common import PLAIN_NETWORK, describe_change, manystream

RATE = 16_000
BABBLE_VOICES = 6
BABBLE_DB = 8  # how much louder the speech is than the babble
NETWORK_SECONDS = 780
TEXTS = {  # each text's files, and the order of its n-gram model
    "books": (["books/books.txt*"], 4),
    "news": (["chinese-news/news.txt*", "chinese-news/aishell-train.txt*"], 5),
    "ptb": (["ptb/ptb.train.txt*"], 4),
}
# Ranks by frequency in the books. Hot words that are never said are drawn from between the two.
COMMON_WORDS = 5000
RAREST_WORD = 60_000
BOOTSTRAP_SAMPLES = 10_000


class Speech(NamedTuple):
    """A set of recordings and their reference transcripts, both by id."""

    name: str
    files: dict[str, Path]
    references: dict[str, str]

    def every(self, step: int) -> "Speech":
        """Return the set of every `step`th recording."""
        keys = list(self.files)[::step]
        files = {key: self.files[key] for key in keys}
        return Speech(f"{self.name}-every-{step}", files, {key: self.references[key] for key in keys})


def samples_of(path: Path) -> np.ndarray:
    """Return a recording's samples at `RATE`."""
    samples, rate = soundfile.read(path, dtype="float32")
    return soxr.resample(samples, rate, RATE)


def speech_set(data: Path, work: Path, name: str) -> Speech:
    """Unpack a set of recordings. `name` is mandarin, or LibriSpeech's dev, test or other."""
    if name == "mandarin":
        audio = data / "mandarin/audio.tar"
        transcripts = data / "mandarin/transcripts.txt"
    else:
        audio = data / f"librispeech/{name}.tar"
        transcripts = data / f"librispeech/{name}.txt"
    folder = work / "audio" / name
    if not folder.exists():
        with tarfile.open(audio) as archive:
            archive.extractall(folder, filter="data")
    files = {path.stem: path for path in sorted(folder.rglob("*.*"))}
    return Speech(name, files, rescoring.read_transcripts(transcripts))


def in_babble(speech: Speech, work: Path) -> Speech:
    """Return the set with each recording mixed with the sum of several others."""
    folder = work / "audio" / f"{speech.name}-babble"
    files = {key: folder / f"{key}.wav" for key in speech.files}
    if not all(path.exists() for path in files.values()):
        folder.mkdir(exist_ok=True)
        voices = [samples_of(file) for file in speech.files.values()]
        rng = np.random.default_rng(0)
        for index, (path, clean) in enumerate(zip(files.values(), voices, strict=True)):
            others = rng.choice(np.delete(np.arange(len(voices)), index), BABBLE_VOICES, replace=False)
            babble = sum(np.resize(voices[other], len(clean)) / voices[other].std() for other in others)
            mixed = clean + babble * (clean.std() / np.std(babble) * 10 ** (-BABBLE_DB / 20))
            soundfile.write(path, mixed, RATE, subtype="FLOAT")
    return Speech(folder.name, files, speech.references)


def transcription_folder(work: Path) -> Path:
    folder = work / "transcription"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _write_news_network(data: Path, work: Path, path: Path) -> None:
    """Store `lm_quality`'s network of the news. Its text was normalised beforehand, which the copy does by itself."""
    quality = lm_quality.Benchmark(data, work.parent)
    quality.train(lm_quality.NEWS_NETWORK)
    tokenizer = lm.load(model_file(data, work, "news.ngram")).tokenizer
    StoredModel.load(quality.model_of(lm_quality.NEWS_NETWORK))._replace(tokenizer=tokenizer).as_file().save(path)


def model_file(data: Path, work: Path, name: str) -> Path:
    """Return a language model's file, and make it if it is missing.

    `name` is books, news or ptb, and then .model for a network, .ngram for a binary n-gram model or .arpa.
    """
    path = work / name
    if path.exists():
        return path
    patterns, order = TEXTS[path.stem]
    files = [file for pattern in patterns for file in sorted(data.glob(pattern))[:1]]
    if name == "news.model":
        _write_news_network(data, work, path)
    elif path.suffix == ".model":
        manystream(
            "lm", "train", *files, "-o", path, "--threads", 1, "--max-time", NETWORK_SECONDS, *PLAIN_NETWORK.split()
        )
    elif path.suffix == ".ngram":
        manystream("lm", "ngram", *files, "-o", path, "--order", order, "--binary")
    else:
        manystream("lm", "ngram", *files, "-o", path, "--order", order)
    return path


def error_columns(
    references: dict[str, str], texts: dict[str, str], baseline: dict[str, str] | None = None
) -> dict[str, Any]:
    """Return a table's columns for the error rate, and for its change from a baseline.

    Case and punctuation are ignored. The interval is a paired bootstrap over the recordings.
    """
    columns: dict[str, Any] = {"errors, %": 100 * rescoring.error_rate(references, texts, normalize=True).error_rate}
    if baseline is not None:
        change = rescoring.compare(references, baseline, texts, normalize=True)
        columns["change (95% interval)"] = describe_change(change)
    return columns


def hot_word_list(data: Path, work: Path, references: dict[str, str]) -> list[str]:
    """Return the words that are said but are not among the books' commonest, and as many that are never said."""
    vocabulary = predictor_of(lm.load(model_file(data, work, "books.model"))).vocabulary
    by_count = np.argsort(-vocabulary.counts, kind="stable").tolist()
    ranked = [word for word in map(vocabulary.words.__getitem__, by_count) if word not in ("</s>", "<unk>")]
    spoken = set(lm.Normalizer("en").normalize(" ".join(references.values())).split())
    rare = spoken - set(ranked[:COMMON_WORDS])
    never_said = [word for word in ranked[COMMON_WORDS:RAREST_WORD] if word not in spoken and word.isalpha()]
    return sorted([*rare, *random.Random(0).sample(never_said, len(rare))])


def listed_errors(references: dict[str, str], texts: dict[str, str], listed: set[str]) -> np.ndarray:
    """Return each recording's errors on listed words, and on others. An insertion counts with the word inserted."""
    units = Units.choose(references, texts.values(), normalize=True)
    counts = np.zeros((len(references), 2), int)
    for row, (key, reference) in enumerate(references.items()):
        for said, written in units.aligned(reference, texts[key]):
            if said != written:
                column = 0 if (said or written) in listed else 1
                counts[row, column] += 1
    return counts


def hot_word_row(
    references: dict[str, str], listed: list[str], before: dict[str, str], after: dict[str, str]
) -> dict[str, Any]:
    """Return how hot words change the errors on listed words and on others, with a paired bootstrap's intervals."""
    errors_before = listed_errors(references, before, set(listed))
    errors_after = listed_errors(references, after, set(listed))
    count = len(references)
    times_drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), BOOTSTRAP_SAMPLES)
    changes = (times_drawn @ errors_after) / (times_drawn @ errors_before) - 1
    row = {}
    for column, name in enumerate(("listed", "other")):
        old = errors_before[:, column].sum()
        new = errors_after[:, column].sum()
        low, high = np.percentile(changes[:, column], [2.5, 97.5])
        row[f"errors on {name} words"] = f"{old} to {new}: {new / old - 1:+.1%} ({low:+.1%} to {high:+.1%})"
    return row
