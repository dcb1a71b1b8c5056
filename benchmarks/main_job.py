"""The main job: models of raw books and raw news against ESPnet's and Whisper's lists, read as they were written."""

import json
import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from manystream import lm, rescoring

from common import MANYSTREAM, manystream, parser, run_once, save, timed
from whisper_lists import whisper_lists

BOOKS_SECONDS, BACKWARD_SECONDS, NEWS_SECONDS = 900, 420, 300
GPT2 = "openai-community/gpt2"
SMALL = "--hidden 128 --epochs 1 --threads 1"
TRIALS, TRIAL_UTTERANCES = 50, 20
SPEAKERS = "BAC009S0150", "BAC009S0252"


def made(work: Path, name: str, command: str, text: Path, *flags: Any) -> Path:
    """Each model is made once. Its record keeps the time and what the command said."""
    run_once(work / f"{name}.json", *MANYSTREAM, "lm", command, text, "-o", work / name, "--json", *flags)
    return work / name


def making_seconds(models: Iterable[Path]) -> float:
    return sum(json.loads(Path(f"{model}.json").read_text())[0] for model in models)


def row(name: str, error_rate: float, interval: Sequence[float] | None = None) -> dict[str, Any]:
    change = {"change, 95% interval": f"{100 * interval[0]:+.2f} to {100 * interval[1]:+.2f}"} if interval else {}
    return {"system": name, "errors, %": 100 * error_rate} | change


def by_command(name: str, lists: Path, references: Path, work: Path, *flags: Any) -> tuple[dict[str, Any], Any]:
    """Return a row of a table, and all that the command reported."""
    done = manystream("rescore", "nbest", lists, "-o", work / "out.txt", "--ref", references, "--json", *flags)
    found = done.json
    return row(name, found["error_rate"], found["comparison"]["interval"]) | {"seconds": done.seconds}, found


class Remembered:
    """A slow scorer that scores each set of texts once, so that it can serve several rows."""

    def __init__(self, scorer: rescoring.TextScorer) -> None:
        self._scorer, self._scores, self.seconds = scorer, {}, 0.0

    def log_probabilities(self, texts: Sequence[str]) -> Sequence[float]:
        if (key := tuple(texts)) not in self._scores:
            seconds, self._scores[key] = timed(lambda: self._scorer.log_probabilities(texts))
            self.seconds += seconds
        return self._scores[key]


class Espnet:
    def __init__(self, data: Path, work: Path) -> None:
        self._books = books = data / "books/books.txt.xz"
        self._work = work
        self.network = made(work, "books.model", "train", books, "--max-time", BOOKS_SECONDS)
        self.backward = made(work, "backward.model", "train", books, "--reverse", "--max-time", BACKWARD_SECONDS)
        self.ngram = made(work, "books.arpa", "ngram", books, "--order", 4)
        self._dev, self._test = (
            (data / f"librispeech-nbest/{part}.nbest.tsv.xz", data / f"librispeech-nbest/{part}.ref.txt.xz")
            for part in ("dev-other", "test-other")
        )
        self._dev_lists, self._lists = (rescoring.read_nbest(lists) for lists, _ in (self._dev, self._test))
        self._dev_said, self._said = (rescoring.read_transcripts(said) for _, said in (self._dev, self._test))

    def commands(self) -> None:
        rows, weights = [], {}
        choices = {"network": [self.network], "4-gram": [self.ngram], "both": [self.network, self.ngram]}
        choices["both and a right-to-left network"] = [*choices["both"], self.backward]
        for suffix, tuning in (("", ()), (", tuned", ("--tune", *self._dev))):
            for name, models in choices.items():
                flags = [part for model in models for part in ("--lm", model)]
                own, found = by_command(name + suffix, *self._test, self._work, *flags, *tuning)
                rows.append(own | {"seconds to make the models": making_seconds(models)})
                weights[name + suffix] = found["weights"] | found.get("tuning", {})
        ends = row("first choice", found["first_choice_error_rate"]), row("oracle", found["oracle_error_rate"])
        save("main_espnet", [ends[0], *rows, ends[1]], weights=weights)

    def hugging_face(self) -> None:
        rows, weights, (loading, scorer) = [], {}, timed(lambda: rescoring.HuggingFaceScorer(GPT2))
        gpt2 = Remembered(scorer)
        for name, paths in (("GPT-2, tuned", []), ("network, 4-gram and GPT-2, tuned", [self.network, self.ngram])):

            def work(paths: list[Path] = paths, name: str = name) -> dict[str, str]:
                rescorer = rescoring.Rescorer([*map(lm.load, paths), gpt2])
                weights[name] = rescorer.tune(self._dev_lists, self._dev_said).weights.given()
                return rescorer.rescore(self._lists).best()

            spent, (seconds, best) = gpt2.seconds, timed(work)
            interval = rescoring.compare(self._said, self._lists.best(), best).interval
            rows.append(row(name, self._errors(best), interval) | {"seconds": loading + spent + seconds})
        save("main_gpt2", rows, weights=weights)

    def _errors(self, best: dict[str, str]) -> float:
        return rescoring.error_rate(self._said, best).error_rate

    def little_data(self) -> None:
        network, draws, rates = lm.load(self.network), random.Random(0), []
        for _ in range(TRIALS):
            keys, rescorer = draws.sample(list(self._dev_lists), TRIAL_UTTERANCES), rescoring.Rescorer(network)
            lists = {key: list(zip(self._dev_lists[key], self._dev_lists.scores(key), strict=True)) for key in keys}
            rescorer.tune(lists, {key: self._dev_said[key] for key in keys})
            rates.append(self._errors(rescorer.rescore(self._lists).best()))
        figures = {
            "first choice": self._errors(self._lists.best()),
            "default weights": self._errors(rescoring.Rescorer(network).rescore(self._lists).best()),
            "tuned, mean": float(np.mean(rates)),
            "tuned, best": min(rates),
            "tuned, worst": max(rates),
        }
        save("main_little_data", [{name: 100 * rate for name, rate in figures.items()}])

    def choices(self) -> None:
        """Small networks, judged on dev-other."""
        rows = []
        for index, flags in enumerate(("", "--context carry", "--unit subword")):
            path = made(self._work, f"choice-{index}.model", "train", self._books, *f"{SMALL} {flags}".split())
            _, found = by_command("", *self._dev, self._work, "--lm", path, "--tune", *self._dev)
            figures = {
                "perplexity per word": lm.load(path).evaluate(list(self._dev_said.values())).perplexity_per_word,
                "errors, %": 100 * found["tuning"]["before"],
                "tuned, cross-validated": 100 * found["tuning"]["after"],
                "MB": path.stat().st_size / 1e6,
            }
            rows.append({"flags": f"`{flags}`" if flags else "default"} | figures)
        save("main_choices", rows)


def with_means(lists: Path) -> Path:
    """Return the same lists with the scores that Whisper's own interfaces give: means over tokens."""
    entries = map(json.loads, lists.read_text("utf-8").splitlines())
    pairs = {entry["id"]: [(own["text"], own["mean"]) for own in entry["hypotheses"]] for entry in entries}
    rescoring.NBest.from_data(pairs).save(path := lists.with_suffix(".means.jsonl"))
    return path


def whisper(data: Path, work: Path, books: Path) -> None:
    news = made(work, "news.model", "train", data / "chinese-news/news.txt.xz", "--max-time", NEWS_SECONDS)
    mandarin = whisper_lists(data / "mandarin/audio.tar", "zh", work / "whisper/mandarin.jsonl")
    english = whisper_lists(data / "librispeech/test.tar", "en", work / "whisper/test.jsonl")
    said = rescoring.read_transcripts(data / "mandarin/transcripts.txt")
    sets = {"English": (english, data / "librispeech/test.txt", books)}
    for speaker in SPEAKERS:
        references = work / f"{speaker}.ref"
        rescoring.write_transcripts(references, {key: text for key, text in said.items() if key.startswith(speaker)})
        sets[f"Mandarin, {speaker[-5:]}"] = mandarin, references, news
    sets["Mandarin, both"] = mandarin, data / "mandarin/transcripts.txt", news
    trigram = made(work, "news.arpa", "ngram", data / "chinese-news/news.txt.xz")
    sets["Mandarin, both, with a 3-gram"] = mandarin, data / "mandarin/transcripts.txt", trigram
    rows = []
    for name, (lists, references, model) in sets.items():
        for kind, path in (("sums", lists), ("means", with_means(lists))):
            own, found = by_command(name, path, references, work, "--lm", model)
            first, oracle = (100 * found[f"{key}_error_rate"] for key in ("first_choice", "oracle"))
            rows.append(
                {"speech": own.pop("system"), "scores": kind, "first choice, %": first} | own | {"oracle, %": oracle}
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
