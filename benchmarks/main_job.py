"""The main job: models of raw books and raw news against ESPnet's and Whisper's lists, read as they were written."""

import json
import random
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from manystream import lm, rescoring

from common import MANYSTREAM, PLAIN_NETWORK, Finished, manystream, parser, run_once, save, timed
from whisper_lists import whisper_lists

# How long each network trains.
BOOKS_SECONDS = 900
BACKWARD_SECONDS = 420
NEWS_SECONDS = 300
GPT2 = "openai-community/gpt2"
SMALL = "--hidden 128 --epochs 1 --threads 1"
TRIALS = 50  # of tuning on little data
TRIAL_UTTERANCES = 20
SPEAKERS = "BAC009S0150", "BAC009S0252"


def make_model(work: Path, name: str, command: str, text: Path, *flags: Any) -> Path:
    """Make a model with `lm train` or `lm ngram`, once. A record beside it keeps the time and the command's output."""
    if command == "train":
        flags = (*flags, *PLAIN_NETWORK.split())
    run_once(work / f"{name}.json", *MANYSTREAM, "lm", command, text, "-o", work / name, "--json", *flags)
    return work / name


def making_seconds(models: Iterable[Path]) -> float:
    """Return how long `make_model` took for these models."""
    return sum(Finished(*json.loads(Path(f"{model}.json").read_text())).seconds for model in models)


def error_columns(error_rate: float, interval: Sequence[float] | None = None) -> dict[str, Any]:
    columns: dict[str, Any] = {"errors, %": 100 * error_rate}
    if interval:
        low, high = interval
        columns["change, 95% interval"] = f"{100 * low:+.2f} to {100 * high:+.2f}"
    return columns


def run_rescore(lists: Path, references: Path, work: Path, *flags: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Run `rescore nbest`. Return a table's columns, and all that the command reported."""
    done = manystream("rescore", "nbest", lists, "-o", work / "out.txt", "--ref", references, "--json", *flags)
    report = done.json
    return error_columns(report["error_rate"], report["comparison"]["interval"]) | {"seconds": done.seconds}, report


class CachedScorer:
    """A slow scorer that scores each set of texts once, so that it can serve several rows."""

    def __init__(self, scorer: rescoring.TextScorer) -> None:
        self._scorer = scorer
        self._scores: dict[tuple[str, ...], Sequence[float]] = {}
        self.seconds = 0.0  # spent in the scorer so far

    def log_probabilities(self, texts: Sequence[str]) -> Sequence[float]:
        key = tuple(texts)
        if key not in self._scores:
            seconds, self._scores[key] = timed(lambda: self._scorer.log_probabilities(texts))
            self.seconds += seconds
        return self._scores[key]


class Espnet:
    """ESPnet's lists for LibriSpeech, and models of the books. Weights are tuned on dev-other."""

    def __init__(self, data: Path, work: Path) -> None:
        self._books = books = data / "books/books.txt.xz"
        self._work = work
        self.network = make_model(work, "books.model", "train", books, "--max-time", BOOKS_SECONDS)
        self.backward = make_model(work, "backward.model", "train", books, "--reverse", "--max-time", BACKWARD_SECONDS)
        self.ngram = make_model(work, "books.arpa", "ngram", books, "--order", 4)
        folder = data / "librispeech-nbest"
        self._dev_files = folder / "dev-other.nbest.tsv.xz", folder / "dev-other.ref.txt.xz"
        self._test_files = folder / "test-other.nbest.tsv.xz", folder / "test-other.ref.txt.xz"
        self._dev_lists = rescoring.read_nbest(self._dev_files[0])
        self._dev_references = rescoring.read_transcripts(self._dev_files[1])
        self._test_lists = rescoring.read_nbest(self._test_files[0])
        self._test_references = rescoring.read_transcripts(self._test_files[1])

    def _test_error_rate(self, best: dict[str, str]) -> float:
        return rescoring.error_rate(self._test_references, best).error_rate

    def commands(self) -> None:
        """Rescore on the command line with each choice of models, with default weights and with tuned ones."""
        choices = {
            "network": [self.network],
            "4-gram": [self.ngram],
            "both": [self.network, self.ngram],
            "both and a right-to-left network": [self.network, self.ngram, self.backward],
        }
        rows = []
        weights = {}
        for suffix, tuning_flags in (("", ()), (", tuned", ("--tune", *self._dev_files))):
            for name, models in choices.items():
                model_flags = [part for model in models for part in ("--lm", model)]
                columns, report = run_rescore(*self._test_files, self._work, *model_flags, *tuning_flags)
                rows.append({"system": name + suffix, **columns, "seconds to make the models": making_seconds(models)})
                weights[name + suffix] = report["weights"] | report.get("tuning", {})
        first_choice = {"system": "first choice"} | error_columns(report["first_choice_error_rate"])
        oracle = {"system": "oracle"} | error_columns(report["oracle_error_rate"])
        save("main_espnet", [first_choice, *rows, oracle], weights=weights)

    def _tune_and_rescore(self, paths: list[Path], scorer: CachedScorer) -> tuple[dict[str, float], dict[str, str]]:
        rescorer = rescoring.Rescorer([*map(lm.load, paths), scorer])
        weights = rescorer.tune(self._dev_lists, self._dev_references).weights.given()
        return weights, rescorer.rescore(self._test_lists).best()

    def hugging_face(self) -> None:
        """Rescore with GPT-2, alone and beside our models. Each row is charged GPT-2's whole time."""
        loading_seconds, scorer = timed(lambda: rescoring.HuggingFaceScorer(GPT2))
        gpt2 = CachedScorer(scorer)
        rows = []
        weights = {}
        for name, paths in (("GPT-2, tuned", []), ("network, 4-gram and GPT-2, tuned", [self.network, self.ngram])):
            cached_seconds = gpt2.seconds
            seconds, (weights[name], best) = timed(partial(self._tune_and_rescore, paths, gpt2))
            interval = rescoring.compare(self._test_references, self._test_lists.best(), best).interval
            columns = error_columns(self._test_error_rate(best), interval)
            rows.append({"system": name, **columns, "seconds": loading_seconds + cached_seconds + seconds})
        save("main_gpt2", rows, weights=weights)

    def _scored_hypotheses(self, key: str) -> list[tuple[str, float]]:
        scores = self._dev_lists.scores(key)
        assert scores is not None
        return list(zip(self._dev_lists[key], scores, strict=True))

    def little_data(self) -> None:
        """Tune on a few utterances, drawn afresh for each trial."""
        network = lm.load(self.network)
        rng = random.Random(0)
        rates = []
        for _ in range(TRIALS):
            keys = rng.sample(list(self._dev_lists), TRIAL_UTTERANCES)
            rescorer = rescoring.Rescorer(network)
            lists = {key: self._scored_hypotheses(key) for key in keys}
            rescorer.tune(lists, {key: self._dev_references[key] for key in keys})
            rates.append(self._test_error_rate(rescorer.rescore(self._test_lists).best()))
        figures = {
            "first choice": self._test_error_rate(self._test_lists.best()),
            "default weights": self._test_error_rate(rescoring.Rescorer(network).rescore(self._test_lists).best()),
            "tuned, mean": float(np.mean(rates)),
            "tuned, best": min(rates),
            "tuned, worst": max(rates),
        }
        save("main_little_data", [{name: 100 * rate for name, rate in figures.items()}])

    def choices(self) -> None:
        """Compare small networks with other contexts and units, on dev-other."""
        sentences = list(self._dev_references.values())
        rows = []
        for index, flags in enumerate(("", "--context carry", "--unit subword")):
            path = make_model(self._work, f"choice-{index}.model", "train", self._books, *f"{SMALL} {flags}".split())
            _, report = run_rescore(*self._dev_files, self._work, "--lm", path, "--tune", *self._dev_files)
            rows.append(
                {
                    "flags": f"`{flags}`" if flags else "default",
                    "perplexity per word": lm.load(path).evaluate(sentences).perplexity_per_word,
                    "errors, %": 100 * report["tuning"]["before"],
                    "tuned, cross-validated": 100 * report["tuning"]["after"],
                    "MB": path.stat().st_size / 1e6,
                }
            )
        save("main_choices", rows)


def with_means(lists: Path) -> Path:
    """Return the same lists with the scores that Whisper's own interfaces give: means over tokens."""
    pairs = {}
    for entry in map(json.loads, lists.read_text("utf-8").splitlines()):
        pairs[entry["id"]] = [(hypothesis["text"], hypothesis["mean"]) for hypothesis in entry["hypotheses"]]
    path = lists.with_suffix(".means.jsonl")
    rescoring.NBest.from_data(pairs).save(path)
    return path


def whisper(data: Path, work: Path, books_model: Path) -> None:
    """Rescore Whisper's lists in English and Mandarin, with its scores as sums and as means."""
    news = data / "chinese-news/news.txt.xz"
    news_model = make_model(work, "news.model", "train", news, "--max-time", NEWS_SECONDS)
    mandarin = whisper_lists(data / "mandarin/audio.tar", "zh", work / "whisper/mandarin.jsonl")
    english = whisper_lists(data / "librispeech/test.tar", "en", work / "whisper/test.jsonl")
    mandarin_references = data / "mandarin/transcripts.txt"
    transcripts = rescoring.read_transcripts(mandarin_references)
    sets = {"English": (english, data / "librispeech/test.txt", books_model)}
    for speaker in SPEAKERS:
        references = work / f"{speaker}.ref"
        of_speaker = {key: text for key, text in transcripts.items() if key.startswith(speaker)}
        rescoring.write_transcripts(references, of_speaker)
        sets[f"Mandarin, {speaker[-5:]}"] = mandarin, references, news_model
    sets["Mandarin, both"] = mandarin, mandarin_references, news_model
    trigram = make_model(work, "news.arpa", "ngram", news)
    sets["Mandarin, both, with a 3-gram"] = mandarin, mandarin_references, trigram
    rows = []
    for name, (lists, references, model) in sets.items():
        for scores, path in (("sums", lists), ("means", with_means(lists))):
            columns, report = run_rescore(path, references, work, "--lm", model)
            rows.append(
                {
                    "speech": name,
                    "scores": scores,
                    "first choice, %": 100 * report["first_choice_error_rate"],
                    **columns,
                    "oracle, %": 100 * report["oracle_error_rate"],
                }
            )
    save("main_whisper", rows)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=["commands", "little-data", "choices", "whisper", "gpt2"])
    options = arguments.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    espnet = Espnet(options.data, options.work)
    parts = {
        "commands": espnet.commands,
        "little-data": espnet.little_data,
        "choices": espnet.choices,
        "whisper": lambda: whisper(options.data, options.work, espnet.network),
        "gpt2": espnet.hugging_face,
    }
    for part in [options.only] if options.only else parts:
        parts[part]()
