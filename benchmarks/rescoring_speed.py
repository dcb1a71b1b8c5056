"""Rescoring speed on one thread: n-best lists against `rnnlm -nbest`, and lattices against real time.

Run lm_peers.py and rescoring_errors.py first: this uses their models and pocketsphinx's output.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from manystream import lm, rescoring

import speech
from common import MANYSTREAM, Finished, find_peer, manystream, median_run, parser, run, save

ROUNDS = 3
COPIES = 5  # of the lists in the long file
SHORTEST_LIST = 50
ONE_THREAD = ("--threads", 1, "--device", "cpu")


def rescore(model: Path, output: Path, lists: Path) -> Finished:
    return manystream("rescore", "nbest", lists, "--lm", model, "-o", output, *ONE_THREAD)


def score_as_rnnlm(program: list[str], model: Path, lists: Path, flags: str = "") -> Finished:
    return run(*program, "-rnnlm", model, "-nbest", "-test", lists, *flags.split())


def change_from_sharing(path: Path, texts: list[str]) -> float:
    """Return the largest difference, in nats, between scores with shared prefixes and scores of separate texts."""
    model = lm.load(path)
    known = set(model.words)
    in_vocabulary = [text for text in dict.fromkeys(texts) if known.issuperset(text.split())]
    rescorer = rescoring.Rescorer(model, weights=rescoring.Weights(acoustic_scale=0, lm_scale=1))
    # No hypothesis is held back for being shorter than an empty first choice.
    shared = rescorer.rescore({"all": ["", *in_vocabulary]})
    return np.abs(np.array(shared.scores("all")) - model.score(list(shared["all"])) * np.log(10)).max()


def nbest(rnnlm: str, work: Path, folder: Path) -> None:
    """Time each program on a short file of lists and a long one. The difference leaves out start-up.

    All read rnnlm's own model. The long file's copies are too far apart for their prefixes to be shared.
    """
    model = work / "rnnlm.rnn"
    lists = {**rescoring.read_nbest(folder / "valid/lists.jsonl"), **rescoring.read_nbest(folder / "test/lists.jsonl")}
    lists = {key: texts for key, texts in lists.items() if len(texts) >= SHORTEST_LIST}
    lines = [f"{key} {text}\n" for key, texts in lists.items() for text in texts]
    short = work / "lists.txt"
    short.write_text("".join(lines))
    long = work / "long-lists.txt"
    long.write_text("".join(f"{copy}{line}" for copy in range(COPIES) for line in lines))
    our_rnnlm = [*MANYSTREAM, "rnnlm"]
    programs = {
        "`rescore nbest`": partial(rescore, model, work / "out"),
        "`manystream rnnlm -nbest`": partial(score_as_rnnlm, our_rnnlm, model, flags="-threads 1 -device cpu"),
    }
    for program in programs.values():
        program(short)  # compiles kernels
    programs["`rnnlm -nbest`"] = partial(score_as_rnnlm, [rnnlm], model)
    short_runs: dict[str, list[Finished]] = {name: [] for name in programs}
    long_runs: dict[str, list[Finished]] = {name: [] for name in programs}
    for _ in range(ROUNDS):
        for name, program in programs.items():
            short_runs[name].append(program(short))
            long_runs[name].append(program(long))
    rows = []
    for name in programs:
        on_short = median_run(short_runs[name])
        on_long = median_run(long_runs[name])
        rows.append(
            {
                "program": name,
                "steady hypotheses/s": (COPIES - 1) * len(lines) / (on_long.seconds - on_short.seconds),
                f"seconds, {COPIES * len(lines):,} hypotheses": on_long.seconds,
                f"seconds, {len(lines):,}": on_short.seconds,
                "peak MB": on_long.megabytes,
            }
        )
    texts = [text for texts in lists.values() for text in texts]
    our_scores = np.array(short_runs["`manystream rnnlm -nbest`"][0].output.split(), float)
    peer_scores = np.array(short_runs["`rnnlm -nbest`"][0].output.split(), float)
    extras: dict[str, Any] = {
        "lists": len(lists),
        "words": sum(len(text.split()) for text in texts),
        "largest change from sharing": change_from_sharing(model, texts),
        "mean log10 distance from rnnlm": np.abs(our_scores - peer_scores).mean(),
    }
    save("rescoring_nbest", rows, **extras)


def lattices(work: Path, folder: Path) -> None:
    """Time `rescore lattice` with a narrow search, the default one and a wide one."""
    test = folder / "test"
    audio_seconds = float((test / "seconds").read_text())
    ngram = folder / "five.arpa"
    manystream("lm", "ngram", folder / "train.txt", "--order", 5, "-o", ngram)
    models = "--lm", folder / "forward.model", "--ngram", ngram, "--weights", folder / "lattice-weights.json"
    output = "-o", work / "out", "--ref", test / "reference.txt", "--json"
    rows = []
    for flags in ("--beam 4 --history 1", "", "--beam 20 --history 5"):
        done = manystream("rescore", "lattice", test, *models, *output, *ONE_THREAD, *flags.split())
        rows.append(
            {
                "flags": f"`{flags}`" if flags else "default",
                "seconds": done.seconds,
                "times real time": audio_seconds / done.seconds,
                "peak MB": done.megabytes,
                "errors, %": 100 * done.json["error_rate"],
            }
        )
    save("rescoring_lattices", rows, audio_seconds=audio_seconds)


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    english = speech.english(options.data, options.work)
    if peer := find_peer("rnnlm"):
        nbest(peer, options.work, english)
    lattices(options.work, english)
