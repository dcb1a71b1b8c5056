"""Large n-gram models against KenLM: estimating, scoring, short calls and pruning.

It needs `lmplz`, `build_binary` and `query` on PATH, the `kenlm` package, and 40 GB of disk.
"""

import multiprocessing
import re
import sys
import timeit
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from common import Finished, find_peer, manystream, median_run, parser, repeated, run, save, timed

ROUNDS = 3
SCORED_TOKENS = 20_000_000
_LINES_PER_PART = 1000
_PARTS_PER_HELD_OUT = 20


class Corpus(NamedTuple):
    name: str
    source: str
    unit: str
    language: str
    order: int
    cutoffs: str  # that leave about a tenth of the n-grams

    def file(self, work: Path, suffix: str) -> Path:
        return work / f"{self.name}.{suffix}"


CORPORA = [
    Corpus("books", "books/books.txt.xz", "word", "en", 4, "0,1,2"),
    Corpus("news", "chinese-news/news.txt.xz", "char", "zh", 6, "0,1,2"),
]


def apart(function: Any, *arguments: Any) -> Any:
    """Call a function in a process of its own, because a child's peak memory starts from its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def prepare(corpus: Corpus, data: Path, work: Path) -> None:
    """Normalise the text for both programs, with spaces between tokens, and hold out every twentieth part."""
    from manystream.lm.text.reading import LINE_END, Source
    from manystream.lm.text.tokenizer import Tokenizer

    if not corpus.file(work, "all").exists():
        blocks = Tokenizer(corpus.unit, True, corpus.language).lines(Source(data / corpus.source))
        lines = (line.strip() for tokens in blocks for line in " ".join(tokens).split(LINE_END))
        corpus.file(work, "all").write_text("".join(f"{line}\n" for line in lines if line), "utf-8")
    lines_by_use: dict[str, list[bytes]] = {"train": [], "test": []}
    for number, line in enumerate(corpus.file(work, "all").read_bytes().splitlines(keepends=True)):
        is_held_out = number // _LINES_PER_PART % _PARTS_PER_HELD_OUT == 0
        lines_by_use["test" if is_held_out else "train"].append(line)
    for use, chosen in lines_by_use.items():
        corpus.file(work, use).write_bytes(b"".join(chosen))


def write_tenfold(train: Path, path: Path) -> None:
    """Write ten copies of a text. In copy k, each word is replaced by the one that is k places rarer."""
    import numpy as np

    tokens = train.read_bytes().replace(b"\n", b" \0 ").split()
    words = [word for word, _ in Counter(tokens).most_common() if word != b"\0"]
    ranks = {word: rank for rank, word in enumerate([*words, b"\0"])}
    ids = np.fromiter(map(ranks.__getitem__, tokens), np.int32, len(tokens))
    with path.open("wb") as file:
        for shift in range(10):
            spellings = np.array([*(word + b" " for word in words[shift:] + words[:shift]), b"\n"], object)
            for some in np.array_split(ids, 20):
                file.write(b"".join(spellings[some].tolist()))


def estimate(corpus: Corpus, text: Path, model: Path, *flags: Any) -> Finished:
    model.unlink(missing_ok=True)
    options = "--order", corpus.order, "--unit", corpus.unit, "--no-normalize", "--memory", "500M", "--binary"
    return manystream("lm", "ngram", text, "-o", model, *options, "--json", *flags)


def our_perplexity(model: Path, text: Path, *flags: Any) -> tuple[Finished, float]:
    done = manystream("lm", "eval", model, text, "--no-normalize", "--json", *flags)
    return done, done.json["perplexity_as_unk"]


def their_perplexity(model: Path, text: Path) -> tuple[Finished, float]:
    done = run("sh", "-c", 'exec query -v summary "$0" < "$1"', model, text)
    return done, float(re.findall(r"including OOVs:\s*(\S+)", done.output)[0])


def _cost(done: Finished) -> dict[str, float]:
    return {"seconds": done.seconds, "CPU seconds": done.cpu_seconds, "peak MB": done.megabytes}


def estimation(corpus: Corpus, work: Path) -> list[dict[str, Any]]:
    file = partial(corpus.file, work)
    estimate(corpus, file("test"), file("ngram"))  # compiles kernels
    ours = [estimate(corpus, file("train"), file("ngram"))]
    lmplz = run("lmplz", "-o", corpus.order, "-S", "500M", "-T", work, "--text", file("train"), "--arpa", file("arpa"))
    ours.append(estimate(corpus, file("train"), file("ngram")))
    build = run("build_binary", "probing", file("arpa"), file("probing"))
    ours.append(estimate(corpus, file("train"), file("ngram")))
    load = manystream("lm", "convert", file("arpa"), "-o", file("converted"), "--binary")
    file("converted").unlink()
    results = {
        "`lm ngram --binary`": (median_run(ours), our_perplexity(file("ngram"), file("test"))[1]),
        "`lmplz`": (lmplz, None),
        "then `build_binary`": (build, their_perplexity(file("probing"), file("test"))[1]),
        "or then `lm convert --binary`": (load, None),
    }
    return [
        {
            "text": corpus.name,
            "program": name,
            **_cost(done),
            "test perplexity": f"{perplexity:.3f}" if perplexity else "",
        }
        for name, (done, perplexity) in results.items()
    ]


def growth(corpus: Corpus, work: Path) -> list[dict[str, Any]]:
    file = partial(corpus.file, work)
    apart(write_tenfold, file("train"), file("tenfold"))
    rows = []
    for name, text in ((corpus.name, file("train")), (f"{corpus.name}, ten times", file("tenfold"))):
        done = estimate(corpus, text, file("grown"))
        rows.append({"text": name, "n-grams": sum(done.json["ngrams"]), **_cost(done)})
    file("grown").unlink()
    file("tenfold").unlink()
    return rows


def load_seconds(model: Path) -> float:
    from manystream.lm import load

    return timed(lambda: load(model))[0]


def scoring(corpus: Corpus, work: Path) -> list[dict[str, Any]]:
    file = partial(corpus.file, work)
    tokens = our_perplexity(file("ngram"), file("test"))[0].json["tokens"]
    text = repeated(file("test"), round(SCORED_TOKENS / tokens))
    manystream("lm", "convert", file("ngram"), "-o", file("8-bit"), "--bits", 8)
    if not file("trie").exists():
        run("build_binary", "-T", work, "-q", 8, "-b", 8, "-a", 22, "trie", file("arpa"), file("trie"))
    programs = [
        ("`lm eval`", file("ngram"), our_perplexity),
        ("`lm eval --threads 1`", file("ngram"), lambda *paths: our_perplexity(*paths, "--threads", 1)),
        ("`query`, probing", file("probing"), their_perplexity),
        ("`lm eval`, 8 bits", file("8-bit"), our_perplexity),
        ("`query`, 8-bit trie with `-a 22`", file("trie"), their_perplexity),
        ("`lm eval`, KenLM's probing file", file("probing"), our_perplexity),
    ]
    rounds = [[program(model, text) for _, model, program in programs] for _ in range(ROUNDS)]
    return [
        {
            "text": corpus.name,
            "program": name,
            "seconds": median_run([done for done, _ in runs]).seconds,
            "of which loading": "" if "query" in name else apart(load_seconds, model),
            "file MB": model.stat().st_size / 1e6,
            "perplexity": f"{runs[0][1]:.3f}",
        }
        for (name, model, _), runs in zip(programs, zip(*rounds, strict=True), strict=True)
    ]


def _time_short_calls(corpus: Corpus, work: Path) -> list[dict[str, Any]]:
    """Each list is a test sentence, and nine copies in which one word has been replaced by another of its words."""
    import kenlm

    from manystream import lm
    from manystream.compat import kenlm as stand_in

    with corpus.file(work, "test").open(encoding="utf-8") as lines:
        sentences = list(islice((words for words in map(str.split, lines) if 5 <= len(words) <= 30), 2000))
    lists = [
        [" ".join([*words[:i], words[-i], *words[i + 1 :]]) for i in (j % len(words) for j in range(10))]
        for words in sentences
    ]
    lm.estimate_ngram([" ".join(words) for words in sentences[:1000]], corpus.file(work, "small"), normalize=False)
    rows = []
    small = corpus.file(work, "small")
    large = corpus.file(work, "ngram"), corpus.file(work, "probing")
    for size, (our_path, their_path), some in (("small", (small, small), lists[:1000]), ("full", large, lists)):
        programs = {
            "`kenlm`": partial(_each, kenlm.Model(str(their_path)).score),
            "`Model.score`": lm.load(our_path).score,
            "`compat.kenlm`": partial(_each, stand_in.Model(our_path).score),
        }
        seconds = {name: float("inf") for name in programs}
        for name, score in [*programs.items()] * 5:
            seconds[name] = min(seconds[name], timeit.timeit(partial(_each, score, some), number=1))
        microseconds = {f"{name} µs": 1e6 * total / len(some) for name, total in seconds.items()}
        rows.append({"model": f"{corpus.name}, {size}", **microseconds})
    return rows


def _each(function: Any, items: list[Any]) -> list[Any]:
    return [function(item) for item in items]


def calls(corpus: Corpus, work: Path) -> list[dict[str, Any]]:
    return apart(_time_short_calls, corpus, work)


def pruning(corpus: Corpus, work: Path) -> list[dict[str, Any]]:
    """The pruned models are scored by KenLM, which shows that it loads them."""
    file = partial(corpus.file, work)
    cut = estimate(corpus, file("train"), file("cut"), "--cutoffs", corpus.cutoffs)
    whole = sum(manystream("info", file("ngram"), "--json").json["ngrams"])
    size = sum(cut.json["ngrams"])
    results = [(f"`--cutoffs {corpus.cutoffs}`", cut, our_perplexity(file("cut"), file("test"))[1])]
    pruned = manystream("lm", "prune", file("ngram"), "-o", file("pruned.arpa"), "--size", size, "--json")
    results.append(("`lm prune`", pruned, their_perplexity(file("pruned.arpa"), file("test"))[1]))
    return [
        {
            "text": corpus.name,
            "method": name,
            "n-grams kept": f"{sum(done.json['ngrams']) / whole:.1%}",
            "test perplexity": f"{perplexity:.2f}",
            "seconds": done.seconds,
            "peak MB": done.megabytes,
        }
        for name, done, perplexity in results
    ]


PARTS = {part.__name__: part for part in (estimation, growth, scoring, calls, pruning)}

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=PARTS, nargs="+", default=PARTS, help="the others need estimation's files")
    options = arguments.parse_args()
    if not all(map(find_peer, ("lmplz", "build_binary", "query"))):
        sys.exit()
    options.work.mkdir(parents=True, exist_ok=True)
    for chosen in CORPORA:
        if not chosen.file(options.work, "test").exists():
            apart(prepare, chosen, options.data, options.work)
    for part in options.only:
        save(f"kenlm_{part}", [row for chosen in CORPORA for row in PARTS[part](chosen, options.work)])
