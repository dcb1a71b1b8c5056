"""Perplexity against training time, on all cores: beside release 1, beside PyTorch, and beside a 5-gram.

Each run is made once and kept in the work folder, so the script can be stopped and started again.
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import release_one
from common import MANYSTREAM, Finished, manystream, parser, run, run_once, save
from lm_texts import mandarin_transcripts, prepared_texts

TEXT_FLAGS = {"ptb": "", "books": "--context independent", "news": "--context independent --unit char"}
TEXT_TITLES = {"ptb": "Penn Treebank", "books": "books", "news": "Chinese news"}
PEER_RATES = (0.003, 0.006, 0.012)
PEER_TUNING_SECONDS = 30
PEER_DROPOUT = 0.3
# With these, glibc keeps the memory that PyTorch frees at each step, which makes it a tenth faster.
KEEP_MEMORY = ("MALLOC_TRIM_THRESHOLD_=4000000000", "MALLOC_MMAP_THRESHOLD_=4000000000")
TEN_MINUTES = 600
Row = dict[str, Any]


class Training(NamedTuple):
    """One run of `lm train`. A label that starts with "old" is release 1's."""

    text: str
    label: str
    flags: str


NEWS_NETWORK = Training("news", "long", "--max-time 1200")
TRAININGS = [
    Training("ptb", "old-default", ""),
    Training("ptb", "old-best", f"--preset best --max-time {TEN_MINUTES}"),
    Training("ptb", "fast", "--preset fast"),
    Training("ptb", "default", ""),
    Training("ptb", "best", f"--preset best --max-time {TEN_MINUTES}"),
    Training("books", "old-epoch", "--epochs 1"),
    Training("books", "short", "--max-time 580"),
    Training("news", "old-epoch", "--epochs 1"),
    NEWS_NETWORK,
]


class Benchmark:
    def __init__(self, data: Path, work: Path) -> None:
        self._data = data
        self._work = work
        self._folder = work / "quality"
        self._folder.mkdir(parents=True, exist_ok=True)
        self.curves: dict[str, dict[str, list]] = {title: {} for title in TEXT_TITLES.values()}

    def model_of(self, training: Training) -> Path:
        return self._folder / f"{training.text}.{training.label}.model"

    def train(self, training: Training) -> Finished:
        texts = prepared_texts(self._data, self._work, training.text)
        program = MANYSTREAM
        if training.label.startswith("old"):
            program = [*release_one.environment_prefix(self._work), *MANYSTREAM]
        model = self.model_of(training)
        record = model.with_suffix(".json")
        flags = f"{TEXT_FLAGS[training.text]} {training.flags} --device cpu --json".split()
        if not record.exists():  # fill the cache of kernels
            run(*program, "lm", "train", texts.valid, "-o", self._folder / "warm.model", *flags, "--max-time", 1)
        return run_once(record, *program, "lm", "train", texts.train, "--valid", texts.valid, "-o", model, *flags)

    def perplexity(self, model: Path, text: Path) -> float:
        """Both versions' models are scored by this one, so that unknown words are charged alike."""
        record = model.with_suffix(f".{text.stem}.json")
        return run_once(record, *MANYSTREAM, "lm", "eval", model, text, "--no-normalize", "--json").json["perplexity"]

    def _row(self, text: str, program: str, finished: Finished, test_perplexity: float) -> Row:
        figures = finished.json
        self.curves[TEXT_TITLES[text]][program] = [
            (entry["seconds"], entry["valid_perplexity"]) for entry in figures["history"]
        ]
        return {
            "text": TEXT_TITLES[text],
            "program": program,
            "seconds": finished.seconds,
            "epochs": figures["epochs"],
            "words/s": figures["words_per_second"],
            "peak MB": finished.megabytes,
            "test perplexity": test_perplexity,
        }

    def training_row(self, training: Training) -> Row:
        finished = self.train(training)
        texts = prepared_texts(self._data, self._work, training.text)
        model = self.model_of(training)
        version = "release 1" if training.label.startswith("old") else "manystream"
        program = f"{version}, `{training.flags}`" if training.flags else f"{version}, no flags"
        row = self._row(training.text, program, finished, self.perplexity(model, texts.test))
        # Release 1 reports its validations without the charge for unknown words, which is a constant factor.
        charge = self.perplexity(model, texts.valid) / finished.json["valid_perplexity"]
        curves = self.curves[TEXT_TITLES[training.text]]
        curves[program] = [(seconds, charge * perplexity) for seconds, perplexity in curves[program]]
        return row

    def _pytorch(self, seconds: float, rate: float, dropout: float) -> Finished:
        record = self._folder / f"pytorch-{seconds}-{rate}.json"
        script = Path(__file__).with_name("lm_pytorch.py")
        texts = prepared_texts(self._data, self._work, "ptb")
        return run_once(
            record,
            "env",
            *KEEP_MEMORY,
            sys.executable,
            script,
            *texts,
            "--seconds",
            seconds,
            "--rate",
            rate,
            "--dropout",
            dropout,
        )

    def pytorch_row(self) -> Row:
        """Tune the peer's rate in short runs, and train it for ten minutes."""
        rate = min(PEER_RATES, key=lambda rate: self._pytorch(PEER_TUNING_SECONDS, rate, 0).json["valid_perplexity"])
        finished = self._pytorch(TEN_MINUTES, rate, PEER_DROPOUT)
        return self._row("ptb", f"PyTorch, rate {rate}", finished, finished.json["test_perplexity"])

    def mandarin_rows(self) -> list[Row]:
        """Compare the networks of the news with a 5-gram of the same text."""
        texts = prepared_texts(self._data, self._work, "news")
        ngram = self._folder / "news.5-gram.model"
        if not ngram.exists():
            manystream("lm", "ngram", texts.train, "--unit", "char", "--order", 5, "--binary", "-o", ngram)
        models = {"5-gram": ngram}
        for training in TRAININGS:
            if training.text == "news":
                version = "release 1" if training.label.startswith("old") else "network"
                models[f"{version}, `{training.flags}`"] = self.model_of(training)
        transcripts = mandarin_transcripts(self._data, self._work)
        return [
            {
                "model": name,
                "file, MB": model.stat().st_size / 1e6,
                "held-out news": self.perplexity(model, texts.test),
                "test transcripts": self.perplexity(model, transcripts),
            }
            for name, model in models.items()
        ]


def main() -> None:
    options = parser(__doc__).parse_args()
    benchmark = Benchmark(options.data, options.work)
    rows = [benchmark.pytorch_row(), *map(benchmark.training_row, TRAININGS)]
    save("lm_quality", rows, curves=benchmark.curves)
    save("lm_mandarin", benchmark.mandarin_rows())


if __name__ == "__main__":
    main()
