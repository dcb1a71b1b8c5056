"""Rescoring speed on one thread: n-best lists against `rnnlm -nbest`, and lattices against real time.

Run lm_peers.py and rescoring_errors.py first: this uses their models and pocketsphinx's output.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from manystream import lm, rescoring

import speech
from common import Finished, find_peer, manystream, median_run, parser, run, save

ROUNDS, COPIES, SHORTEST_LIST = 3, 5, 50
ONE_THREAD = ("--threads", 1, "--device", "cpu")


def nbest(rnnlm: str, work: Path, folder: Path) -> None:
    """Both programs read rnnlm's own model. Copies are too far apart for their prefixes to be shared."""
    model, short, long = work / "rnnlm.rnn", work / "lists.txt", work / "long-lists.txt"
    lists = {**rescoring.read_nbest(folder / "valid/lists.jsonl"), **rescoring.read_nbest(folder / "test/lists.jsonl")}
    lists = {key: texts for key, texts in lists.items() if len(texts) >= SHORTEST_LIST}
    lines = [f"{key} {text}\n" for key, texts in lists.items() for text in texts]
    short.write_text("".join(lines))
    long.write_text("".join(f"{copy}{line}" for copy in range(COPIES) for line in lines))
    programs: dict[str, Callable[[Path], Finished]] = {
        "`rescore nbest`": lambda path: manystream(
            "rescore", "nbest", path, "--lm", model, "-o", work / "out", *ONE_THREAD
        ),
        "`manystream rnnlm -nbest`": lambda path: manystream(
            "rnnlm", "-rnnlm", model, "-nbest", "-test", path, "-threads", 1, "-device", "cpu"
        ),
    }
    for program in programs.values():
        program(short)  # compiles kernels
    programs["`rnnlm -nbest`"] = lambda path: run(rnnlm, "-rnnlm", model, "-nbest", "-test", path)
    rounds = [{name: (program(short), program(long)) for name, program in programs.items()} for _ in range(ROUNDS)]
    rows: list[dict[str, Any]] = []
    for name in programs:
        few, many = (median_run([runs[name][which] for runs in rounds]) for which in (0, 1))
        rows.append(
            {
                "program": name,
                "steady hypotheses/s": (COPIES - 1) * len(lines) / (many.seconds - few.seconds),
                f"seconds, {COPIES * len(lines):,} hypotheses": many.seconds,
                f"seconds, {len(lines):,}": few.seconds,
                "peak MB": many.megabytes,
            }
        )
    loaded, texts = lm.load(model), [text for texts in lists.values() for text in texts]
    known = set(loaded.words)
    plain = [text for text in dict.fromkeys(texts) if known.issuperset(text.split())]
    shared = rescoring.Rescorer(loaded, weights=rescoring.Weights(acoustic_scale=0, lm_scale=1)).rescore(
        {"all": ["", *plain]}  # no hypothesis is held back for being shorter than an empty first choice
    )
    change = np.abs(np.array(shared.scores("all")) - loaded.score(list(shared["all"])) * np.log(10)).max()
    extras = {
        "lists": len(lists),
        "words": sum(len(text.split()) for text in texts),
        "largest change from sharing": change,
    }
    ours, theirs = (np.array(rounds[0][name][0].output.split(), float) for name in list(programs)[1:])
    extras["mean log10 distance from rnnlm"] = np.abs(ours - theirs).mean()
    save("rescoring_nbest", rows, **extras)


def lattices(work: Path, folder: Path) -> None:
    test, rows = folder / "test", []
    manystream("lm", "ngram", folder / "train.txt", "--order", 5, "-o", folder / "five.arpa")
    models = (
        "--lm",
        folder / "forward.model",
        "--ngram",
        folder / "five.arpa",
        "--weights",
        folder / "lattice-weights.json",
    )
    for flags in ("--beam 4 --history 1", "", "--beam 20 --history 5"):
        output = "-o", work / "out", "--ref", test / "reference.txt", "--json"
        done = manystream("rescore", "lattice", test, *models, *output, *ONE_THREAD, *flags.split())
        figures = {"seconds": done.seconds, "times real time": float((test / "seconds").read_text()) / done.seconds}
        figures |= {"peak MB": done.megabytes, "errors, %": 100 * done.json["error_rate"]}
        rows.append({"flags": f"`{flags}`" if flags else "default"} | figures)
    save("rescoring_lattices", rows, audio_seconds=float((test / "seconds").read_text()))


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    english = speech.english(options.data, options.work)
    if peer := find_peer("rnnlm"):
        nbest(peer, options.work, english)
    lattices(options.work, english)
