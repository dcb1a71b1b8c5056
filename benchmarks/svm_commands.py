"""svm-train and svm-predict against LIBSVM's programs, on awkward files and flags.

Each case trains with both programs, and then predicts with both programs from both models. All four outputs, the
models' headers and the printed objectives must agree, or else both programs must refuse.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from common import MANYSTREAM, find_peer

_TOLERANCE = 5e-3  # both solvers stop at 0.001
_PROBABILITY_TOLERANCE = 1e-2  # LIBSVM couples the pairs by iteration, to 0.005 / classes


class Case(NamedTuple):
    """The flags of svm-train, and the contents of the training and test files."""

    name: str
    flags: str
    train: str
    test: str = ""  # the training file by default
    peer_flags: str = ""  # where LIBSVM's versions differ: Debian's refuses 2.0 for a whole number


def samples(labels: list[str], first_index: int = 1, seed: int = 0) -> str:
    """Return 60 lines in which each class has its own mean."""
    rng = np.random.default_rng(seed)
    lines = []
    for row in range(60):
        point = rng.normal(size=4) * 0.5 + np.roll([1.0, 0, 0, 0], row % len(labels))
        pairs = (f"{first_index + index}:{value:.4f}" for index, value in enumerate(point))
        lines.append(" ".join([labels[row % len(labels)], *pairs]) + "\n")
    return "".join(lines)


# Files with this many classes.
ONE = samples(["3"])
TWO = samples(["-1", "+1"])
THREE = samples(["7", "2", "5"])
KERNEL = "1 0:1 1:4 2:6 3:1\n-1 0:2 1:6 2:18 3:0\n2 0:3 1:1 2:0 3:1\n"
CASES = [
    Case("two classes", "", TWO),
    Case("three classes", "-c 32.0 -g 0.0078125", THREE),
    Case("index 0", "", samples(["1", "2"], 0)),
    Case("index 0 only in the test", "", TWO, samples(["-1", "+1"], 0, 1)),
    Case("features only in the test", "", TWO, samples(["-1", "+1"], 3, 1)),
    Case("a far index", "", TWO + "1 1000000:1\n"),
    Case("a last index whose value is 0", "", TWO + "1 1:1 9:0\n"),
    Case("labels 1.0 and 2e0", "", samples(["1.0", "2e0"])),
    Case("large labels", "", samples(["20000001", "-2000000001"])),
    Case("some rows are labels alone", "", TWO + "1\n-1 \n"),
    Case("test rows are labels alone", "", THREE, "7\n2\n5\n"),
    Case("dummy labels in the test", "", TWO, samples(["0.5"])),
    Case("tabs and CRLF", "", TWO.replace(" ", "\t").replace("\n", "\r\n")),
    Case("one sample a class", "", "1 1:1\n2 1:2\n"),
    Case("one class", "", ONE, THREE),
    Case("one class, linear", "-t 0", ONE),
    Case("one class, cross-validated", "-v 3", ONE),
    Case("a weight for an absent class", "-w9 5 -w2 3", THREE),
    Case("a repeated weight", "-w1 2 -w1 3", TWO),
    Case("signed weights", "-w-1 0.5 -w+1 4", TWO),
    Case("whole numbers written 2.0", "-s 0.0 -t 1.0 -d 2.0 -h 0.0 -w1.0 2", TWO, peer_flags="-t 1 -d 2 -h 0 -w1 2"),
    Case("degree 0", "-t 1 -d 0", TWO),
    Case("a negative coef0", "-t 3 -r -1e-1", THREE),
    Case("unused flags", "-t 0 -g -1 -d -1 -n 0.3 -p 0.2 -m 0.5 -e 1e-6", TWO),
    Case("a repeated flag", "-c 100 -c 0.1 -g 1 -g 0", THREE),
    Case("a tiny tolerance", "-e 1e-13", TWO),
    Case("a precomputed kernel", "-t 4", KERNEL),
    Case("more folds than samples", "-v 5000", TWO),
    Case("probabilities", "-b 1", THREE),
    Case("one fold", "-v 1", TWO),
    Case("C of 0", "-c 0", TWO),
    Case("a negative gamma", "-g -1", TWO),
    Case("an unknown kernel", "-t 5", TWO),
    Case("a serial number out of range", "-t 4", KERNEL.replace("0:3", "0:9")),
    Case("an index twice", "", TWO + "1 1:1 1:2\n"),
    Case("a value that is no number", "", TWO + "1 1:x\n"),
]


def output_of(*command: object) -> str | None:
    """Return what a command prints, or None if it refuses."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if "Traceback" in done.stderr:
        sys.exit(done.stderr)
    return None if done.returncode else done.stdout


def is_same(ours: str, theirs: str, tolerance: float) -> bool:
    """Compare words exactly, and numbers within the tolerance."""
    number = r"(?<![\w.])-?\d[\d.e+-]*"
    if re.sub(number, "0", ours).split() != re.sub(number, "0", theirs).split():
        return False
    our_numbers, their_numbers = (np.array(re.findall(number, text), float) for text in (ours, theirs))
    return np.allclose(our_numbers, their_numbers, rtol=0, atol=tolerance)


def summary_of(printed: str) -> str:
    return "\n".join(re.findall(r"(?m)^(?:nu|obj|Total).*", printed))


def header_of(model: Path) -> str:
    """Return a model file's lines before the support vectors, without those about probabilities."""
    return re.sub(r"(?m)^prob.*", "", model.read_text().partition("\nSV")[0])


def prediction_difference(models: list[Path], test: Path, predicted: Path, has_probabilities: bool) -> str | None:
    """Predict with both programs from both models. Return how they differ, or None if they agree."""
    our_outputs = []
    for model in models:
        outputs = []
        for prefix, refusal in ((MANYSTREAM, "we refuse"), ([], "LIBSVM refuses")):
            printed = output_of(*prefix, "svm-predict", "-b", int(has_probabilities), test, model, predicted)
            if printed is None:
                return f"{refusal} to predict from {model.name}"
            outputs.append(printed + predicted.read_text())
        ours, theirs = outputs
        if not is_same(ours, theirs, _PROBABILITY_TOLERANCE):
            return f"predictions from {model.name} differ"
        our_outputs.append(ours)
    return None if has_probabilities or our_outputs[0] == our_outputs[1] else "the two models predict differently"


def difference(case: Case, work: Path) -> str | None:
    """Return the first way in which the programs differ on a case, or None if they agree."""
    train = work / "train"
    train.write_text(case.train, newline="")
    test = work / "test"
    test.write_text(case.test or case.train, newline="")
    our_model = work / "ours"
    their_model = work / "theirs"
    ours = output_of(*MANYSTREAM, "svm-train", *case.flags.split(), train, our_model)
    theirs = output_of("svm-train", *(case.peer_flags or case.flags).split(), train, their_model)
    if ours is None:
        return None if theirs is None else "only we refuse to train"
    if theirs is None:
        return "only LIBSVM refuses to train"
    if "-v" in case.flags:
        return None if ours.splitlines()[-1] == theirs.splitlines()[-1] else "cross-validation differs"
    has_probabilities = "-b 1" in case.flags  # their folds differ, and LIBSVM logs those too
    if not has_probabilities and not is_same(summary_of(ours), summary_of(theirs), 10 * _TOLERANCE):
        return "the printed summaries differ"
    if not is_same(header_of(our_model), header_of(their_model), _TOLERANCE):
        return "the models' headers differ"
    return prediction_difference([our_model, their_model], test, work / "predicted", has_probabilities)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for data and models")
    work = parser.parse_args().work
    if not (find_peer("svm-train") and find_peer("svm-predict")):
        return
    work.mkdir(parents=True, exist_ok=True)
    agreed = 0
    for case in CASES:
        problem = difference(case, work)
        if problem is None:
            agreed += 1
        print(f"{case.name}: {problem or 'agrees'}", flush=True)
    print(f"{agreed} of {len(CASES)} cases agree")
    sys.exit(agreed < len(CASES))


if __name__ == "__main__":
    main()
