"""Words a second of one Elman network in rnnlm and in manystream, in short alternating rounds on one thread."""

import re
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from statistics import median
from typing import Any

from common import ELMAN_FLAGS, RNNLM_FLAGS, Treebank, find_peer, manystream, parser, run, save

ROUNDS = 2
COPIES = 10  # of the test text in the long text

options = parser(__doc__).parse_args()
work = options.work
ptb = Treebank(options.data, work)
rnnlm = find_peer("rnnlm")
text = ptb.test.read_text()
long_text = work / "long.txt"
long_text.write_text(text * COPIES)
tokens = len(text.split()) + text.count("\n")


def our_training() -> float:
    return ptb.fit(work / "round.model", f"{ELMAN_FLAGS} --epochs 1 --threads 1 --device cpu").json["words_per_second"]


def their_training() -> float:
    (work / "round.rnn").unlink(missing_ok=True)
    done = run(rnnlm, "-train", ptb.train, "-rnnlm", work / "round.rnn", "-one-iter", "-debug", 2, *RNNLM_FLAGS.split())
    return float(re.findall(r"Words/sec: ([\d.]+)", done.errors)[-1])


def our_scoring(precision: str) -> float:
    """Return words a second, from the difference between a long text and a short one. That leaves out start-up."""
    short, long = (
        manystream(
            "lm", "score", work / "round.model", path, "--threads", 1, "--device", "cpu", "--precision", precision
        ).seconds
        for path in (ptb.test, long_text)
    )
    return (COPIES - 1) * tokens / (long - short)


def their_scoring() -> float:
    short, long = (run(rnnlm, "-rnnlm", work / "round.rnn", "-test", path).seconds for path in (ptb.test, long_text))
    return (COPIES - 1) * tokens / (long - short)


def race(job: str, ours: Callable[[], float], theirs: Callable[[], float]) -> dict[str, Any]:
    """Compare each of rnnlm's speeds with the mean of ours just before and just after it."""
    ours()  # compiles kernels
    our_speeds = [ours()]
    their_speeds = []
    for _ in range(ROUNDS):
        their_speeds.append(theirs())
        our_speeds.append(ours())
    our_means = [(before + after) / 2 for before, after in pairwise(our_speeds)]
    ratios = [our_mean / their_speed for our_mean, their_speed in zip(our_means, their_speeds, strict=True)]
    return {
        "job": job,
        "rnnlm words/s": median(their_speeds),
        "our words/s": median(our_speeds),
        "median ratio": median(ratios),
        "range": f"{min(ratios):.1f} to {max(ratios):.1f}",
    }


if rnnlm:
    rows = [race("training", our_training, their_training)]
    rows += [race(f"scoring, {name}", partial(our_scoring, name), their_scoring) for name in ("fp32", "int16")]
    save("lm_rounds", rows)
