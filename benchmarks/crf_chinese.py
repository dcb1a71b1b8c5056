"""People's Daily: parts of speech beside CRFsuite on the same weights."""

from pathlib import Path
from typing import Any

from common import find_peer, parser, run_once, save
from crf_data import PeoplesDaily, attribute_file, logged, scores, train


def tagger_columns(weights: float, objective: float, model: Path, test: Path) -> dict[str, Any]:
    accuracy = scores(model, test)["accuracy"]
    return {"weights": int(weights), "objective": f"{objective:,.0f}", "accuracy": f"{accuracy:.2%}"}


def parts_of_speech(daily: PeoplesDaily, model: Path, work: Path) -> None:
    data = attribute_file(daily.words["train"], daily.template)
    test = attribute_file(daily.words["test"], daily.template)
    rows = []
    if crfsuite := find_peer("crfsuite"):
        all_pairs = ["-p", "feature.possible_states=1", "-p", "feature.possible_transitions=1"]
        peer_model = work / "daily.all.crfsuite"
        peer = run_once(work / "daily.all.json", crfsuite, "learn", *all_pairs, "-m", peer_model, data)
        columns = tagger_columns(logged("Number of features:", peer)[0], logged("Loss:", peer)[-1], peer_model, test)
        program = "`crfsuite learn`, all pairs"
        rows.append({"program": program, **columns, "seconds": peer.cpu_seconds, "peak MB": peer.megabytes})
    for flags in ("--layout all --threads 1", "--layout all --threads 2", "--layout seen --threads 2"):
        done = train(data, model, "--tolerance", 1e-5, *flags.split())
        columns = tagger_columns(done.json["features"], done.json["objective"], model, test)
        rows.append({"program": f"`crf train {flags}`", **columns, "seconds": done.seconds, "peak MB": done.megabytes})
    with data.open(encoding="utf-8") as lines:
        labels = {line.split("\t")[0] for line in lines if line.strip()}
    save("crf_parts_of_speech", rows, labels=len(labels))


def main() -> None:
    options = parser(__doc__).parse_args()
    daily = PeoplesDaily(options.data, options.work)
    model = options.work / "daily.model"
    parts_of_speech(daily, model, options.work)


if __name__ == "__main__":
    main()
