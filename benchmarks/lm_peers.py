"""Training against rnnlm and faster-rnnlm on the Penn Treebank, one thread each."""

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

OURS = {"elman": ELMAN_FLAGS, "fast": "--preset fast", "narrow": "--preset fast --hidden 64"}
ONE_THREAD = "--threads 1 --device cpu"
ROUNDS, PEER_SECONDS_A_ROUND = 3, 180


def row(program: str, done: Finished, seconds: float, speed: float, perplexity: float) -> dict[str, Any]:
    figures = {"words/s": speed, "seconds": seconds, "peak MB": done.megabytes, "test perplexity": perplexity}
    return {"program": program} | figures


def start_rnnlm(program: str, ptb: Treebank, model: Path) -> Process:
    model.unlink(missing_ok=True)  # or it would go on training that model
    return Process(
        program, "-train", ptb.train, "-valid", ptb.valid, "-rnnlm", model, "-debug", 2, *RNNLM_FLAGS.split()
    )


def take_turns(peer: Process | None, ptb: Treebank, work: Path) -> dict[str, Finished]:
    """Our runs fall in pauses of the peer's long one, so that both meet the same spells of a shared machine."""
    runs: dict[str, list[Finished]] = {name: [] for name in OURS}
    for _ in range(ROUNDS):
        if peer:
            time.sleep(PEER_SECONDS_A_ROUND)
            os.kill(peer.popen.pid, signal.SIGSTOP)
        try:
            for name, flags in OURS.items():
                runs[name].append(ptb.fit(work / f"{name}.model", f"{flags} {ONE_THREAD}"))
        finally:
            if peer:
                os.kill(peer.popen.pid, signal.SIGCONT)
    return {name: median_run(done) for name, done in runs.items()}


def finish_rnnlm(peer: Process, program: str, ptb: Treebank, model: Path) -> tuple[dict[str, Any], list[Any]]:
    """Its clock counts CPU time, so pauses cost it nothing."""
    done = peer.finish()
    epochs = re.findall(r"Words/sec: ([\d.]+)\s+VALID entropy: ([\d.]+)", done.errors)
    speed = statistics.harmonic_mean(float(speed) for speed, _ in epochs)
    curve = [(done.cpu_seconds * (i + 1) / len(epochs), 2 ** float(bits)) for i, (_, bits) in enumerate(epochs)]
    perplexity = float(run(program, "-rnnlm", model, "-test", ptb.test).output.split("PPL net:")[1].split()[0])
    return row(f"`rnnlm {RNNLM_FLAGS}`", done, done.cpu_seconds, speed, perplexity), curve


def faster_rnnlm(program: str, ptb: Treebank, model: Path) -> dict[str, Any]:
    for stale in model.parent.glob(f"{model.name}*"):
        stale.unlink()
    flags = "-hidden 200 -threads 1"
    done = run(program, "-train", ptb.train, "-valid", ptb.valid, "-rnnlm", model, *flags.split())
    speeds = re.findall(r"([\d.]+) Kwords/sec\s+entropy", done.output + done.errors)
    scores, text = run(program, "-rnnlm", model, "-test", ptb.test).output.split(), ptb.test.read_text()
    perplexity = 10 ** (-math.fsum(map(float, scores)) / (len(text.split()) + text.count("\n")))
    speed = 1000 * statistics.median(map(float, speeds))
    return row(f"`faster-rnnlm {flags}`", done, done.cpu_seconds, speed, perplexity)


def main() -> None:
    options = parser(__doc__).parse_args()
    ptb, work = Treebank(options.data, options.work), options.work
    rnnlm, faster = find_peer("rnnlm"), find_peer("faster-rnnlm")
    for flags in OURS.values():
        ptb.warm_up(work / "warm.model", f"{flags} {ONE_THREAD}")
    peer = start_rnnlm(rnnlm, ptb, work / "rnnlm.rnn") if rnnlm else None
    ours, rows, curves = take_turns(peer, ptb, work), [], {}
    if peer and rnnlm:
        result, curves["rnnlm"] = finish_rnnlm(peer, rnnlm, ptb, work / "rnnlm.rnn")
        rows.append(result)
    if faster:
        rows.append(faster_rnnlm(faster, ptb, work / "faster.rnn"))
    for name, done in ours.items():
        perplexity = ptb.test_perplexity(work / f"{name}.model")
        rows.append(row(f"`lm train {OURS[name]}`", done, done.seconds, done.json["words_per_second"], perplexity))
        curves[OURS[name]] = [(entry["seconds"], entry["valid_perplexity"]) for entry in done.json["history"]]
    save("lm_peers", rows, curves=curves)


if __name__ == "__main__":
    main()
