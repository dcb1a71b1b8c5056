"""Time whole processes against CRFsuite, hmmlearn and PyFIM, on one thread, each stopping by its own default rule."""

import os
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from manystream import hmm

from common import Finished, find_peer, median_run, parser, run, save
from crf_data import Conll, attribute_file, train
from crf_training import f1_percent, run_crfsuite, training_row, with_speed_ups
from itemsets_mining import cases

ROUNDS = 3
HMM_SEQUENCES = 2000
HMM_STEPS = 100
HMM_STATES = 16
HMM_FEATURES = 13

# In these programs, the peer and manystream differ only in the fields in braces.
HMM_PROGRAM = """
import sys
import numpy as np
from {package} import hmm

data = np.load(sys.argv[1])
model = hmm.GaussianHMM(len(data["means"]), "diag", init_params="", {options})
model.startprob_ = np.full(model.n_components, 1 / model.n_components)
model.transmat_ = data["transitions"]
model.means_ = data["means"]
model.covars_ = np.ones_like(data["means"])
model.fit(data["observations"], data["lengths"])
print(model.monitor_.iter, model.monitor_.history[-1])
"""
ITEMSETS_PROGRAM = """
import sys
{imports}

with open(sys.argv[1]) as file:
    baskets = [line.split() for line in file]
min_count = int(sys.argv[2])
print(len({call}))
"""


def alternate_programs(programs: dict[str, str], *arguments: Any) -> dict[str, Finished]:
    """Run the Python programs in turns, and return the median run of each."""
    runs: dict[str, list[Finished]] = {name: [] for name in programs}
    run(sys.executable, "-c", programs["manystream"], *arguments)  # fills the cache of compiled kernels
    for _ in range(ROUNDS):
        for name, source in programs.items():
            runs[name].append(run(sys.executable, "-c", source, *arguments))
    return {name: median_run(runs[name]) for name in programs}


def compare_crf(data: Path, work: Path) -> None:
    """Save the times to train on CoNLL-2000. CRFsuite's one long run lies between ours."""
    crfsuite = find_peer("crfsuite")
    if not crfsuite:
        return
    conll = Conll(data, work)
    training_file = attribute_file(conll.train, conll.template)
    test_file = attribute_file(conll.test, conll.template)
    model = work / "whole.crf"
    flags = ["--l2", 1, "--threads", 1]  # CRFsuite's default penalty

    train(training_file, model, *flags, "--max-iterations", 2)  # fills the cache of compiled kernels
    runs = [train(training_file, model, *flags)]
    peer_row, _ = run_crfsuite(crfsuite, training_file, test_file, work, [])
    runs += [train(training_file, model, *flags) for _ in range(ROUNDS - 1)]

    finished = median_run(runs)
    program = "`crf train --l2 1 --threads 1`"
    f1 = f1_percent(model, test_file)
    our_row = training_row(program, finished, finished.json["features"], finished.json["objective"], f1)
    save("whole_crf", with_speed_ups([peer_row, our_row]))


def write_hmm_data(path: Path) -> None:
    """Write sequences sampled from a Gaussian HMM, and starting parameters that are somewhat off."""
    random = np.random.default_rng(0)
    moves = random.dirichlet(np.ones(HMM_STATES), HMM_STATES)
    means = random.normal(0, 1, (HMM_STATES, HMM_FEATURES))
    source = hmm.GaussianHMM(HMM_STATES, "diag")
    source.startprob_ = np.full(HMM_STATES, 1 / HMM_STATES)
    source.transmat_ = 0.85 * np.eye(HMM_STATES) + 0.15 * moves
    source.means_ = means
    source.covars_ = np.ones_like(means)
    np.savez(
        path,
        observations=np.concatenate([source.sample(HMM_STEPS, seed)[0] for seed in range(HMM_SEQUENCES)]),
        lengths=np.full(HMM_SEQUENCES, HMM_STEPS),
        transitions=0.5 * np.eye(HMM_STATES) + 0.5 * moves,
        means=means + random.normal(0, 0.5, means.shape),
    )


def compare_hmm(data: Path, work: Path) -> None:
    """Save the times of a program that trains a Gaussian HMM. hmmlearn uses its faster implementation."""
    path = work / "whole.hmm.npz"
    write_hmm_data(path)
    programs = {
        "hmmlearn, `scaling`": HMM_PROGRAM.format(package="hmmlearn", options="implementation='scaling'"),
        "manystream": HMM_PROGRAM.format(package="manystream", options="threads=1, device='cpu'"),
    }
    rows = []
    for name, finished in alternate_programs(programs, path).items():
        iterations, log_likelihood = finished.output.split()
        rows.append(
            {
                "program": name,
                "iterations": int(iterations),
                "log-likelihood": f"{float(log_likelihood):,.1f}",
                "seconds": finished.seconds,
            }
        )
    save("whole_hmm", with_speed_ups(rows), hmmlearn=metadata.version("hmmlearn"))


def compare_itemsets(data: Path, work: Path) -> None:
    """Save the times of a program that reads baskets and mines them. PyFIM gets its faster algorithm for each file."""
    programs = {
        "eclat": ITEMSETS_PROGRAM.format(imports="import fim", call="fim.eclat(baskets, supp=-min_count)"),
        "fpgrowth": ITEMSETS_PROGRAM.format(imports="import fim", call="fim.fpgrowth(baskets, supp=-min_count)"),
        "manystream": ITEMSETS_PROGRAM.format(
            imports="from manystream import itemsets", call="itemsets.mine(baskets, min_count, threads=1, device='cpu')"
        ),
    }
    path = work / "whole.baskets.txt"
    rows = []
    for case in cases(data, work):
        text = case.read_text()
        path.write_text(text)
        runs = alternate_programs(programs, path, case.min_count)
        peer_seconds = min(runs["eclat"].seconds, runs["fpgrowth"].seconds)
        our_run = runs["manystream"]
        rows.append(
            {
                "data": case.title(len(text.splitlines())),
                "itemsets": int(our_run.output),
                "PyFIM seconds": peer_seconds,
                "our seconds": our_run.seconds,
                "speed-up": peer_seconds / our_run.seconds,
            }
        )
    save("whole_itemsets", rows, peers={"pyfim": metadata.version("pyfim")})


def main() -> None:
    comparisons = {"crf": compare_crf, "hmm": compare_hmm, "itemsets": compare_itemsets}
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=comparisons, help="run just this comparison")
    options = arguments.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    for name, compare in comparisons.items():
        if options.only in (None, name):
            compare(options.data, options.work)


if __name__ == "__main__":
    main()
