"""People's Daily as published: words, tags and entities from raw text, and cutting beside jieba and pkuseg."""

import logging
import lzma
import re
import sys
import unicodedata
import zipfile
from collections.abc import Callable
from importlib import metadata
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import median

import jieba
import rjieba
import spacy_pkuseg

from manystream import crf

from common import manystream, parser, run, run_once, save, timed

ROUNDS = 3
COMMAND_REPEATS = 20  # of the test text, for the whole commands
Cutter = Callable[[str], list[str]]


def split_corpus(data: Path, work: Path) -> tuple[Path, Path]:
    """Write the published lines as two files, of which the second has every tenth paragraph."""
    text = lzma.decompress((data / "peoples-daily/199801.txt.xz").read_bytes()).decode("utf-8-sig")
    lines = [line + "\n" for line in text.splitlines() if line.strip()]
    train, test = work / "daily.train.txt", work / "daily.test.txt"
    train.write_text("".join(line for index, line in enumerate(lines) if index % 10), "utf-8")
    test.write_text("".join(lines[::10]), "utf-8")
    return train, test


def words_in(corpus: Path) -> list[list[str]]:
    """Return each paragraph's words. This shares no code with the product's reader."""
    return [re.findall(r"\[?(\S+)/[A-Za-z]+", line) for line in corpus.read_text("utf-8").splitlines()]


def half_width(word: str) -> str:
    return "".join(unicodedata.normalize("NFKC", letter) if "！" <= letter <= "～" else letter for letter in word)


def f1_of(cut: Cutter, gold: list[list[str]]) -> float:
    """Return the F1 of the words that are cut from each paragraph's raw text."""

    def spans(words: list[str]) -> set[tuple[int, int]]:
        return set(pairwise(accumulate(map(len, words), initial=0)))

    pairs = [(spans(words), spans(cut("".join(words)))) for words in gold]
    return 200 * sum(len(true & found) for true, found in pairs) / sum(len(true) + len(found) for true, found in pairs)


def measure_tasks(train: Path, test: Path, work: Path) -> None:
    manystream("crf", "train", test, "-o", work / "daily.warm", "--max-iterations", 1)  # compiles the kernels
    rows = []
    for task in ("words", "tags", "entities"):
        model = work / f"daily.{task}"
        done = manystream("crf", "train", train, "--task", task, "-o", model, "--device", "cpu")
        scores = manystream("crf", "eval", model, test, "--json").json
        row = {"`--task`": task, "training seconds": done.seconds, "peak MB": done.megabytes}
        row["model MB"] = model.stat().st_size / 1e6
        rows.append(row | {name: f"{100 * scores[name.lower()]:.2f}" for name in ("precision", "recall", "F1")})
    save("crf_tasks", rows)


def default_pkuseg_model(work: Path) -> Path:
    """Return the model that comes in pkuseg's last wheel. Its maintained fork, which we run, has none of its own."""
    wheel_flags = ["--no-deps", "--only-binary", ":all:", "--python-version", "3.7", "--platform", "manylinux1_x86_64"]
    run(sys.executable, "-m", "pip", "download", *wheel_flags, "--dest", work, "pkuseg==0.0.25")
    zipfile.ZipFile(next(work.glob("pkuseg-*.whl"))).extractall(work / "pkuseg-wheel")
    return work / "pkuseg-wheel/pkuseg/models/default"


def trained_pkuseg_model(train: Path, work: Path) -> tuple[Path, float]:
    """Train pkuseg on our training paragraphs with its defaults, once. Return its model, and the CPU seconds."""
    lines = [" ".join(words) + "\n" for words in words_in(train)]
    text, check, model = work / "pkuseg.train.txt", work / "pkuseg.check.txt", work / "pkuseg-trained"
    text.write_text("".join(lines), "utf-8")
    check.write_text("".join(lines[:50]), "utf-8")  # it only reports on this one
    program = "import sys, spacy_pkuseg; spacy_pkuseg.train(*sys.argv[1:])"
    return model, run_once(work / "pkuseg.json", sys.executable, "-c", program, text, check, model).cpu_seconds


def compare_cutters(cutters: dict[str, Cutter], gold: list[list[str]], **extras: object) -> None:
    """Save each cutter's F1, and its speed when it is called for one paragraph at a time."""
    texts = ["".join(words) for words in gold]
    narrow_gold = [list(map(half_width, words)) for words in gold]
    rows = [
        {"program": name, "F1": f"{f1_of(cut, gold):.2f}", "F1, half-width": f"{f1_of(cut, narrow_gold):.2f}"}
        for name, cut in cutters.items()
    ]
    rounds = [[timed(lambda cut=cut: list(map(cut, texts)))[0] for cut in cutters.values()] for _ in range(ROUNDS)]
    seconds = list(map(median, zip(*rounds, strict=True)))
    for row, own_seconds in zip(rows, seconds, strict=True):
        row |= {"characters a second": sum(map(len, texts)) / own_seconds, "our speed-up": own_seconds / seconds[0]}
    versions = {package: metadata.version(package) for package in ("jieba", "rjieba", "spacy-pkuseg")}
    save("crf_cutting", rows, peers=versions, **extras)


def compare_commands(gold: list[list[str]], work: Path) -> None:
    """Save the time of the whole commands, with start-up, on a file."""
    text = work / "daily.raw.txt"
    text.write_text("".join("".join(words) + "\n" for words in gold) * COMMAND_REPEATS, "utf-8")
    runs = {
        "`crf tag --threads 1`": manystream("crf", "tag", work / "daily.words", text, "--threads", 1),
        "`python -m jieba`": run(sys.executable, "-m", "jieba", "-d", " ", text),
    }
    ours = next(iter(runs.values())).seconds
    rows = [
        {"command": name, "seconds": done.seconds, "peak MB": done.megabytes, "our speed-up": done.seconds / ours}
        for name, done in runs.items()
    ]
    save("crf_cutting_commands", rows, characters=len(text.read_text("utf-8")))


def main() -> None:
    options = parser(__doc__).parse_args()
    work = options.work
    work.mkdir(parents=True, exist_ok=True)
    train, test = split_corpus(options.data, work)
    gold = words_in(test)
    trained_model, pkuseg_seconds = trained_pkuseg_model(train, work)
    measure_tasks(train, test, work)  # the processes come first, because a child's peak memory starts from its parent's
    compare_commands(gold, work)
    jieba.setLogLevel(logging.WARNING)
    cutters = {
        "ours": crf.load(work / "daily.words", threads=1).words,
        "jieba": jieba.lcut,
        "jieba's Rust port": rjieba.cut,
        "pkuseg": spacy_pkuseg.pkuseg(str(default_pkuseg_model(work))).cut,
        "pkuseg, trained on the same": spacy_pkuseg.pkuseg(str(trained_model), user_dict=None).cut,
    }
    compare_cutters(cutters, gold, pkuseg_training_seconds=pkuseg_seconds)


if __name__ == "__main__":
    main()
