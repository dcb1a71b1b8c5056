"""Every trainer beside a busy loop on each core: the default threads against one thread."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from common import ELMAN_FLAGS, Treebank, manystream, parser, save
from crf_data import Conll
from jobs import write_inputs

ROUNDS = 1


@contextmanager
def busy_loops() -> Iterator[None]:
    """Keep each core busy. The loops are pinned, or one thread would have a core to itself in some runs."""
    loops = []
    try:
        for core in os.sched_getaffinity(0):
            loops.append(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            os.sched_setaffinity(loops[-1].pid, [core])
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def trainers(data: Path, work: Path) -> dict[str, list]:
    """Return short runs of each trainer, whose work does not depend on the clock."""
    ptb = Treebank(data, work)
    conll = Conll(data, work)
    folder = write_inputs(data, work)
    lm_train = ["lm", "train", ptb.train, "--valid", ptb.valid]
    return {
        "`lm train`": [*lm_train, "--epochs", 0.1],
        "`lm train`, Elman 200": [*lm_train, "--epochs", 0.4, *ELMAN_FLAGS.split()],
        "`lm ngram`": ["lm", "ngram", ptb.train, "--order", 5, "--binary"],
        "`crf train`": ["crf", "train", conll.train, "-t", conll.template, "--max-iterations", 12],
        "`dbn train`": ["dbn", "train", folder / "few-digits.npz", "--epochs", 2, "--pretrain-epochs", 1,
                        "--no-non-characters"],
        "`hmm train`": ["hmm", "train", folder / "readings.npy", "--states", 16, "--covariance", "diag",
                        "--restarts", 1, "--tolerance", 0, "--max-iterations", 20],
        "`svm train`": ["svm", "train", folder / "digits.svm", "-c", 10],
        "`vad train`": ["vad", "train", folder / "labelled", "--epochs", 4],
    }  # fmt: skip


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rounds", type=int, default=ROUNDS)
    options = arguments.parse_args()
    rows = []
    for index, (name, command) in enumerate(trainers(options.data, options.work).items()):
        command += ["-o", options.work / f"busy-{index}.model"]
        idle_seconds = manystream(*command).seconds
        with busy_loops():
            rounds = [
                (manystream(*command, "--threads", 1).seconds, manystream(*command).seconds)
                for _ in range(options.rounds)
            ]
        rows.append(
            {
                "trainer": name,
                "seconds, idle": idle_seconds,
                "busy, one thread": median(one for one, _ in rounds),
                "busy, default threads": median(default for _, default in rounds),
                "share of one thread's speed": f"{median(one / default for one, default in rounds):.0%}",
            }
        )
        print(rows[-1], file=sys.stderr, flush=True)
    save("busy_machine", rows)


if __name__ == "__main__":
    main()
