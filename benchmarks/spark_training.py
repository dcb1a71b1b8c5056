"""Penn Treebank on Spark: two workers against one, and the whole job against rnnlm."""

import statistics
from pathlib import Path
from typing import Any

from manystream import cluster
from manystream.cluster.session import open_session

from common import RNNLM_FLAGS, SPARK_MASTER, Treebank, find_peer, median_run, parser, run, run_once, save

Options = dict[str, Any]
RECIPES: dict[str, Options] = {
    "`--preset fast`, 1 epoch": {"preset": "fast"},
    "`--preset fast`, 4 epochs": {"preset": "fast", "epochs": 4},
    "no preset, 2 epochs": {"epochs": 2},
}
DIVISIONS: dict[str, Options] = {"one": {"workers": 1}, "two, merged": {}}
# Synchronous data parallel, and tensor parallel. They are run once, and only with the first recipe.
OTHER_DIVISIONS: dict[str, Options] = {"in step": {"merge_every": 1}, "by neurons": {"parts": 2}}
ROUNDS = 3  # of the first recipe, and of the whole job


def measure_recipe(spark: Any, ptb: Treebank, model: Path, recipe: str, is_first: bool) -> list[dict[str, Any]]:
    """Return a row for each division of the work. Speeds are medians, and the rest is from the first run."""
    schedule = list(DIVISIONS.items())
    if is_first:
        schedule = [*schedule, *OTHER_DIVISIONS.items(), *schedule * (ROUNDS - 1)]
    runs: dict[str, list[Any]] = {}
    for name, division in schedule:
        done = cluster.train_lm(spark, ptb.train, model, valid=ptb.valid, **RECIPES[recipe], **division)
        runs.setdefault(name, []).append(done)
    speeds = {name: statistics.median(done.words_per_second for done in runs[name]) for name in runs}
    return [
        {
            "recipe": recipe,
            "workers": name,
            "words/s": speeds[name],
            "speed-up": speeds[name] / speeds["one"],
            "test perplexity": first_run.model.perplexity(ptb.test),
            "MB a round": first_run.bytes_per_round / 1e6,
            "rounds": first_run.rounds,
            "ms waited a round": 1000 * first_run.waiting_per_round,
        }
        for name, (first_run, *_) in runs.items()
    ]


def against_rnnlm(rnnlm: str, ptb: Treebank, model: Path, work: Path) -> None:
    """Compare whole commands, ours with Spark's start-up."""
    peer_model = work / "spark.rnn"
    command = rnnlm, "-train", ptb.train, "-valid", ptb.valid, "-rnnlm", peer_model, *RNNLM_FLAGS.split()
    peer_seconds = run_once(work / "rnnlm.json", *command).cpu_seconds
    peer_output = run(rnnlm, "-rnnlm", peer_model, "-test", ptb.test).output
    peer_perplexity = float(peer_output.split("PPL net:")[1].split()[0])
    flags = f"--preset fast --spark {SPARK_MASTER} --workers 2"
    our_seconds = median_run([ptb.fit(model, flags) for _ in range(ROUNDS)]).seconds

    def row(program: str, seconds: float, perplexity: float) -> dict[str, Any]:
        speed_up = peer_seconds / seconds
        return {"program": f"`{program}`", "seconds": seconds, "test perplexity": perplexity, "speed-up": speed_up}

    peer_row = row(f"rnnlm {RNNLM_FLAGS}", peer_seconds, peer_perplexity)
    save("spark_rnnlm", [peer_row, row(f"lm train {flags}", our_seconds, ptb.test_perplexity(model))])


def main() -> None:
    options = parser(__doc__).parse_args()
    ptb = Treebank(options.data, options.work)
    model = options.work / "spark.model"
    rows = []
    with open_session(SPARK_MASTER, 1, 120) as spark:
        for division in [{}, *OTHER_DIVISIONS.values()]:  # fills the cache of compiled kernels
            cluster.train_lm(spark, ptb.valid, model, workers=2, epochs=0.1, **division)
        for index, recipe in enumerate(RECIPES):
            rows += measure_recipe(spark, ptb, model, recipe, is_first=index == 0)
    save("spark_workers", rows)
    if rnnlm := find_peer("rnnlm"):
        against_rnnlm(rnnlm, ptb, model, options.work)


if __name__ == "__main__":
    main()
