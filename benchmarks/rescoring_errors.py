"""Error rates of pocketsphinx's lists and lattices, before and after rescoring."""

from pathlib import Path
from typing import Any

from manystream import lm, rescoring

import speech
from common import parser, save

Transcripts = dict[str, str]


def network(path: Path, text: list[Path], **options: Any) -> lm.Model:
    """Trained once, and kept in the work folder."""
    if not path.exists():
        lm.train(text, path, verbose=True, **options)
    return lm.load(path)


def table(references: Transcripts, systems: dict[str, Transcripts], oracle: float, unit: str) -> list[dict[str, Any]]:
    """The first two systems are the baselines."""
    rows, baselines = [], list(systems.items())[:2]
    for index, (name, found) in enumerate(systems.items()):
        row = {"system": name, "errors, %": 100 * rescoring.error_rate(references, found, unit=unit).error_rate}
        for title, baseline in baselines[:index]:
            change = rescoring.compare(references, baseline, found, unit=unit)
            low, high = change.relative_interval
            row[f"against {title}"] = f"{change.relative:+.1%} ({low:+.1%} to {high:+.1%})"
        rows.append(row)
    return [*rows, {"system": "oracle of the lists", "errors, %": 100 * oracle}]


def sizes(lists: Any) -> dict[str, float]:
    lengths = sorted(map(len, lists.values()))
    return {"fewest": lengths[0], "median": lengths[len(lengths) // 2], "under 20": sum(n < 20 for n in lengths)}


def english(folder: Path) -> None:
    text = [folder / "train.txt"]
    five, lstm = (
        lm.estimate_ngram(text, order=5),
        network(folder / "forward.model", text, context="independent", epochs=6),
    )
    valid, test = folder / "valid", folder / "test"
    tuning_references, references = (rescoring.read_transcripts(part / "reference.txt") for part in (valid, test))
    tuning_lists, lists = (rescoring.read_nbest(part / "lists.jsonl") for part in (valid, test))
    systems, weights = {"first choice": rescoring.read_transcripts(test / "first.txt")}, {}
    choices = {"5-gram": [five], "LSTM": [lstm], "LSTM + 5-gram": [lstm, five]}
    for name, models in choices.items():
        rescorer = rescoring.Rescorer(models)
        weights[name] = rescorer.tune(tuning_lists, tuning_references).weights.given()
        systems[name] = rescorer.rescore(lists).best()
    tuning_lattices, lattices = (list(rescoring.read_lattices(part)) for part in (valid, test))
    for name, models in choices.items():
        rescorer, name = rescoring.Rescorer(models), f"{name}, on lattices"
        weights[name] = rescorer.tune_lattices(tuning_lattices, tuning_references).weights.given()
        systems[name] = {lattice.id: lattice.best() for lattice in rescorer.rescore_lattices(lattices)}
    rescorer.weights.save(folder / "lattice-weights.json")
    rows = table(references, systems, rescoring.oracle_rate(references, lists).error_rate, "word")
    save("rescoring_english", rows, weights=weights, list_sizes=sizes(lists))


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    english(speech.english(options.data, options.work))
