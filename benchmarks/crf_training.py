"""Measure on CoNLL-2000 the time to CRF++'s and CRFsuite's final objectives, and what each algorithm reaches."""

from pathlib import Path
from typing import Any

from common import Finished, find_peer, median_run, parser, run, run_once, save
from crf_data import Conll, attribute_file, iterations_to, logged, scores, train

ROUNDS = 5
THREAD_COUNTS = (1, 2)
PROJECTED_FROM_ITERATIONS = 10
ALGORITHMS_WITH_OBJECTIVE = ["lbfgs", "owlqn", "rprop", "sgd"]
ONLINE_ALGORITHMS = ["perceptron", "pa", "arow", "mira"]

Row = dict[str, Any]


def f1_percent(model: Path, test: Path) -> str:
    """Return a model's chunk F1 on the test file, formatted for a table."""
    return f"{100 * scores(model, test)['f1']:.2f}"


def training_row(program: str, finished: Finished, weight_count: float, objective: float, f1: str) -> Row:
    """Return the table row of one training run."""
    return {
        "program": program,
        "weights": int(weight_count),
        "objective": f"{objective:,.1f}",
        "test F1": f1,
        "peak MB": finished.megabytes,
        "seconds": finished.seconds,
    }


def with_speed_ups(rows: list[Row]) -> list[Row]:
    """Return the rows, each with its speed-up against the first."""
    return [row | {"speed-up": rows[0]["seconds"] / row["seconds"]} for row in rows]


def time_to_objective(objective: float, data: Path, test: Path, work: Path, flags: list[Any]) -> list[Row]:
    """Return a row for each thread count, from runs that stop at the first iteration that reaches the objective."""
    models = {threads: work / f"conll.{threads}.model" for threads in THREAD_COUNTS}
    commands = {}
    for threads in THREAD_COUNTS:
        arguments = [data, models[threads], *flags, "--threads", threads]
        commands[threads] = [*arguments, "--tolerance", 0, "--max-iterations", iterations_to(objective, *arguments)]

    runs: dict[int, list[Finished]] = {threads: [] for threads in THREAD_COUNTS}
    for _ in range(ROUNDS):  # the thread counts take turns, so that both meet the same load on the machine
        for threads in THREAD_COUNTS:
            runs[threads].append(train(*commands[threads]))

    rows = []
    for threads in THREAD_COUNTS:
        finished = median_run(runs[threads])
        program = f"`crf train --threads {threads}`"
        f1 = f1_percent(models[threads], test)
        rows.append(training_row(program, finished, finished.json["features"], finished.json["objective"], f1))
    return rows


def project_crfpp_seconds(command: list[Any], iterations: int, work: Path) -> float:
    """Return how long CRF++ would take for that many iterations at the machine's present speed."""
    first_seconds = run(*command, work / "short", "-m", 1).seconds
    several_seconds = run(*command, work / "short", "-m", PROJECTED_FROM_ITERATIONS).seconds
    seconds_per_iteration = (several_seconds - first_seconds) / (PROJECTED_FROM_ITERATIONS - 1)
    return first_seconds + seconds_per_iteration * (iterations - 1)


def compare_with_crfpp(crf_learn: str, conll: Conll, work: Path) -> None:
    """Save the times to CRF++'s final objective. CRF++ gets the lower of its measured and its projected time."""
    model = work / "crfpp.model"
    command = [crf_learn, "-p", 1, "-c", 1, conll.template, conll.train]
    whole_run = run_once(work / "crfpp.json", *command, model)
    objectives = logged("obj=", whole_run)
    projected_seconds = project_crfpp_seconds(command, len(objectives), work)
    best_run = whole_run._replace(seconds=min(projected_seconds, whole_run.cpu_seconds))
    weight_count = logged("features:", whole_run)[0]
    f1 = f1_percent(model, conll.test)
    peer_row = training_row("`crf_learn -c 1 -p 1`", best_run, weight_count, objectives[-1], f1)

    flags = ["--template", conll.template, "--l2", 0.5]  # the same penalty as -c 1
    rows = with_speed_ups([peer_row, *time_to_objective(objectives[-1], conll.train, conll.test, work, flags)])
    save("crf_crfpp", rows, whole_run_seconds=whole_run.cpu_seconds, from_ten_iterations=projected_seconds)


def run_crfsuite(crfsuite: str, data: Path, test: Path, work: Path, flags: list[str]) -> tuple[Row, float]:
    """Train with CRFsuite, and return its row and its final objective."""
    model = work / "crfsuite.model"
    finished = run(crfsuite, "learn", *flags, "-m", model, data)
    objective = logged("Loss:", finished)[-1]
    weight_count = logged("Number of features:", finished)[0]
    return training_row("`crfsuite learn`", finished, weight_count, objective, f1_percent(model, test)), objective


def compare_with_crfsuite(crfsuite: str, conll: Conll, work: Path) -> None:
    """Save the times to CRFsuite's final objective, without and with an L1 penalty."""
    data = attribute_file(conll.train, conll.template)
    test = attribute_file(conll.test, conll.template)
    for table, l1, l2 in (("crf_crfsuite", 0, 1), ("crf_crfsuite_l1", 0.1, 0.1)):
        peer_flags = ["-p", f"c1={l1}", "-p", f"c2={l2}"]
        if l1:
            peer_flags += ["-p", "max_iterations=100"]
        peer_row, objective = run_crfsuite(crfsuite, data, test, work, peer_flags)
        our_rows = time_to_objective(objective, data, test, work, ["--l1", l1, "--l2", l2])
        save(table, with_speed_ups([peer_row, *our_rows]))


def compare_algorithms(conll: Conll, work: Path) -> None:
    """Save what each of our algorithms reaches with its defaults, on one thread."""
    model = work / "conll.model"
    rows = []
    for algorithm in ALGORITHMS_WITH_OBJECTIVE + ONLINE_ALGORITHMS:
        flags = ["--template", conll.template, "--algorithm", algorithm, "--threads", 1]
        train(conll.train, model, *flags, "--max-iterations", 1)  # fills the cache of compiled kernels
        finished = train(conll.train, model, *flags)
        rows.append(
            {
                "algorithm": f"`{algorithm}`",
                "iterations": finished.json["iterations"],
                "seconds": finished.seconds,
                "objective": "" if algorithm in ONLINE_ALGORITHMS else f"{finished.json['objective']:,.1f}",
                "model MB": model.stat().st_size / 1e6,
                "test F1": f1_percent(model, conll.test),
            }
        )
    save("crf_algorithms", rows)


def main() -> None:
    options = parser(__doc__).parse_args()
    conll = Conll(options.data, options.work)
    crf_learn = find_peer("crf_learn")
    if crf_learn:
        compare_with_crfpp(crf_learn, conll, options.work)
    crfsuite = find_peer("crfsuite")
    if crfsuite:
        compare_with_crfsuite(crfsuite, conll, options.work)
    compare_algorithms(conll, options.work)


if __name__ == "__main__":
    main()
