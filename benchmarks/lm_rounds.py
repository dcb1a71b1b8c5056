"""Words a second of one Elman network in rnnlm and in manystream, in short alternating rounds on one thread."""

import re
from statistics import median

from common import ELMAN_FLAGS, RNNLM_FLAGS, Treebank, find_peer, manystream, parser, run, save

ROUNDS, COPIES = 3, 10

options = parser(__doc__).parse_args()
ptb, work, rnnlm = Treebank(options.data, options.work), options.work, find_peer("rnnlm")
text, long_text = ptb.test.read_text(), work / "long.txt"
long_text.write_text(text * COPIES)
tokens = len(text.split()) + text.count("\n")


def our_training() -> float:
    return ptb.fit(work / "round.model", f"{ELMAN_FLAGS} --epochs 2 --threads 1 --device cpu").json["words_per_second"]


def their_training() -> float:
    (work / "round.rnn").unlink(missing_ok=True)
    done = run(rnnlm, "-train", ptb.train, "-rnnlm", work / "round.rnn", "-one-iter", "-debug", 2, *RNNLM_FLAGS.split())
    return float(re.findall(r"Words/sec: ([\d.]+)", done.errors)[-1])


def our_scoring() -> float:
    """From the difference between a long text and a short one, which leaves out starting and loading."""
    short, long = (
        manystream("lm", "score", work / "round.model", path, "--threads", 1, "--device", "cpu").seconds
        for path in (ptb.test, long_text)
    )
    return (COPIES - 1) * tokens / (long - short)


def their_scoring() -> float:
    short, long = (run(rnnlm, "-rnnlm", work / "round.rnn", "-test", path).seconds for path in (ptb.test, long_text))
    return (COPIES - 1) * tokens / (long - short)


if rnnlm:
    rows = []
    for job, ours, theirs in [("training", our_training, their_training), ("scoring", our_scoring, their_scoring)]:
        ours()  # compiles kernels
        own, others = [ours()], []
        for _ in range(ROUNDS):
            others.append(theirs())
            own.append(ours())
        ratios = [(before + after) / 2 / other for before, after, other in zip(own, own[1:], others, strict=False)]
        speeds = {"job": job, "rnnlm words/s": median(others), "our words/s": median(own)}
        rows.append(speeds | {"median ratio": median(ratios), "range": f"{min(ratios):.1f} to {max(ratios):.1f}"})
    save("lm_rounds", rows)
