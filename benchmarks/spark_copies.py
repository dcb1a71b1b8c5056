"""Data parallel training with the default preset on the Penn Treebank: its speed, and its perplexity on 1 to 8 workers.

The perplexity does not depend on the cores, so the workers may outnumber them. Each of those runs takes minutes, and is
kept in the work folder; delete `copies-*.json` there to repeat them.
"""

import statistics
from pathlib import Path
from typing import Any

from manystream import cluster, lm
from manystream.cluster.session import open_session

from common import PLAIN_NETWORK, SPARK_MASTER, Treebank, parser, run_once, save

WORKERS = (1, 2, 4, 8)
ROUNDS = 3
# A part of an epoch of the default preset's steps. So short a run would get no dropout by itself.
TIMED = {"epochs": 0.4, "dropout": 0.22, "device": "cpu"}


def whole_run(ptb: Treebank, work: Path, workers: int) -> dict[str, Any]:
    """Return what `lm train` reports with so many workers and no other option, and the test perplexity."""
    model = work / f"copies-{workers}.model"
    division = f"--spark local[{workers}] --workers {workers}" if workers > 1 else f"--threads 1 {PLAIN_NETWORK}"
    command = ptb.command(model, f"--device cpu {division}")
    report = run_once(model.with_suffix(".json"), *command).json
    return report | {"test_perplexity": lm.load(model).perplexity(ptb.test)}


def measure_perplexities(ptb: Treebank, work: Path) -> None:
    reports = [whole_run(ptb, work, workers) for workers in WORKERS]
    rows = [
        {
            "workers": workers,
            "epochs": report["epochs"],
            "valid perplexity": report["valid_perplexity"],
            "test perplexity": report["test_perplexity"],
            "against one worker": f"{report['test_perplexity'] / reports[0]['test_perplexity'] - 1:+.1%}",
            "MB a round": report.get("bytes_per_round", 0) / 1e6,
        }
        for workers, report in zip(WORKERS, reports, strict=True)
    ]
    save("spark_copies", rows)


def measure_speed(ptb: Treebank, work: Path) -> None:
    """Time one worker and two in turns."""
    runs: dict[int, list[Any]] = {1: [], 2: []}
    with open_session(SPARK_MASTER, 1, 120) as spark:
        for workers in [*runs] * ROUNDS:
            done = cluster.train_lm(spark, ptb.train, work / "spark.model", valid=ptb.valid, workers=workers, **TIMED)
            runs[workers].append(done)
    speeds = {workers: [done.words_per_second for done in runs[workers]] for workers in runs}
    rows = [
        {
            "workers": workers,
            "words/s": statistics.median(speeds[workers]),
            "slowest run": min(speeds[workers]),
            "fastest run": max(speeds[workers]),
            "speed-up": statistics.median(speeds[workers]) / statistics.median(speeds[1]),
            "MB a round": first.bytes_per_round / 1e6,
            "rounds": first.rounds,
            "ms waited a round": 1000 * first.waiting_per_round,
        }
        for workers, (first, *_) in runs.items()
    ]
    save("spark_copies_speed", rows, epochs=TIMED["epochs"])


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=["speed", "perplexity"], help="measure only this")
    options = arguments.parse_args()
    ptb = Treebank(options.data, options.work)
    if options.only != "perplexity":
        measure_speed(ptb, options.work)
    if options.only != "speed":
        measure_perplexities(ptb, options.work)


if __name__ == "__main__":
    main()
