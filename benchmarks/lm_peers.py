"""Time language model training against rnnlm and faster-rnnlm on the Penn Treebank, one thread each."""

import math
import os
import re
import signal
import statistics
import time
from pathlib import Path
from typing import Any

from common import (
    ELMAN_FLAGS,
    PLAIN_NETWORK,
    RNNLM_FLAGS,
    Finished,
    Process,
    Treebank,
    find_peer,
    median_run,
    parser,
    run,
    save,
)

OUR_FLAGS = {"elman": ELMAN_FLAGS, "fast": "--preset fast", "narrow": "--preset fast --hidden 64"}
FASTER_RNNLM_FLAGS = "-hidden 200 -threads 1"
ONE_THREAD = "--threads 1 --device cpu"
ROUNDS = 3
PEER_SECONDS_PER_ROUND = 180

Row = dict[str, Any]
Curve = list[tuple[float, float]]  # seconds and validation perplexity


def training_row(program: str, finished: Finished, seconds: float, words_per_second: float, perplexity: float) -> Row:
    """Return the table row of one training run."""
    return {
        "program": program,
        "words/s": words_per_second,
        "seconds": seconds,
        "peak MB": finished.megabytes,
        "test perplexity": perplexity,
    }


def start_rnnlm(program: str, ptb: Treebank, model: Path) -> Process:
    """Start rnnlm's training in the background."""
    model.unlink(missing_ok=True)  # or it would go on training that model
    return Process(
        program, "-train", ptb.train, "-valid", ptb.valid, "-rnnlm", model, "-debug", 2, *RNNLM_FLAGS.split()
    )


def train_in_pauses(peer: Process | None, ptb: Treebank, work: Path) -> dict[str, Finished]:
    """Return the median run of each of our models.

    They are trained in pauses of the peer's long run, so that both programs meet the same load on a shared machine.
    """
    runs: dict[str, list[Finished]] = {name: [] for name in OUR_FLAGS}
    for _ in range(ROUNDS):
        if peer:
            time.sleep(PEER_SECONDS_PER_ROUND)
            os.kill(peer.popen.pid, signal.SIGSTOP)
        try:
            for name, flags in OUR_FLAGS.items():
                runs[name].append(ptb.fit(work / f"{name}.model", f"{flags} {ONE_THREAD} {PLAIN_NETWORK}"))
        finally:
            if peer:
                os.kill(peer.popen.pid, signal.SIGCONT)
    return {name: median_run(runs[name]) for name in OUR_FLAGS}


def finish_rnnlm(peer: Process, program: str, ptb: Treebank, model: Path) -> tuple[Row, Curve]:
    """Wait for rnnlm, and return its row and its learning curve. Both are in CPU time, so pauses cost it nothing."""
    finished = peer.finish()
    epochs = re.findall(r"Words/sec: ([\d.]+)\s+VALID entropy: ([\d.]+)", finished.errors)
    words_per_second = statistics.harmonic_mean(float(speed) for speed, _ in epochs)
    curve = []
    for epoch, (_, entropy_bits) in enumerate(epochs, start=1):
        curve.append((finished.cpu_seconds * epoch / len(epochs), 2 ** float(entropy_bits)))
    test_report = run(program, "-rnnlm", model, "-test", ptb.test).output
    perplexity = float(test_report.split("PPL net:")[1].split()[0])
    return training_row(f"`rnnlm {RNNLM_FLAGS}`", finished, finished.cpu_seconds, words_per_second, perplexity), curve


def run_faster_rnnlm(program: str, ptb: Treebank, model: Path) -> Row:
    """Train and test with faster-rnnlm, and return its row."""
    for stale_file in model.parent.glob(f"{model.name}*"):
        stale_file.unlink()
    finished = run(program, "-train", ptb.train, "-valid", ptb.valid, "-rnnlm", model, *FASTER_RNNLM_FLAGS.split())
    kilowords_per_second = re.findall(r"([\d.]+) Kwords/sec\s+entropy", finished.output + finished.errors)
    words_per_second = 1000 * statistics.median(map(float, kilowords_per_second))

    log10_scores = run(program, "-rnnlm", model, "-test", ptb.test).output.split()
    text = ptb.test.read_text()
    token_count = len(text.split()) + text.count("\n")  # each sentence's end is predicted too
    perplexity = 10 ** (-math.fsum(map(float, log10_scores)) / token_count)
    name = f"`faster-rnnlm {FASTER_RNNLM_FLAGS}`"
    return training_row(name, finished, finished.cpu_seconds, words_per_second, perplexity)


def main() -> None:
    options = parser(__doc__).parse_args()
    work = options.work
    ptb = Treebank(options.data, work)
    rnnlm = find_peer("rnnlm")
    faster_rnnlm = find_peer("faster-rnnlm")
    for flags in OUR_FLAGS.values():
        ptb.warm_up(work / "warm.model", f"{flags} {ONE_THREAD}")
    peer = start_rnnlm(rnnlm, ptb, work / "rnnlm.rnn") if rnnlm else None
    our_runs = train_in_pauses(peer, ptb, work)

    rows = []
    curves = {}
    if peer and rnnlm:
        row, curves["rnnlm"] = finish_rnnlm(peer, rnnlm, ptb, work / "rnnlm.rnn")
        rows.append(row)
    if faster_rnnlm:
        rows.append(run_faster_rnnlm(faster_rnnlm, ptb, work / "faster.rnn"))
    for name, finished in our_runs.items():
        flags = OUR_FLAGS[name]
        words_per_second = finished.json["words_per_second"]
        perplexity = ptb.test_perplexity(work / f"{name}.model")
        rows.append(training_row(f"`lm train {flags}`", finished, finished.seconds, words_per_second, perplexity))
        curves[flags] = [(entry["seconds"], entry["valid_perplexity"]) for entry in finished.json["history"]]
    save("lm_peers", rows, curves=curves)


if __name__ == "__main__":
    main()
