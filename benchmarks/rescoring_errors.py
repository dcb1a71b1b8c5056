"""Error rates of pocketsphinx's lists and lattices, before and after rescoring."""

from pathlib import Path
from typing import Any

from manystream import lm, rescoring

import speech
from common import describe_change, parser, save

Transcripts = dict[str, str]


def trained_network(path: Path, text: list[Path], **options: Any) -> lm.Model:
    """Return the network at `path`, which is trained first if it is missing."""
    if not path.exists():
        lm.train(text, path, verbose=True, ngram_vectors=0, **options)
    return lm.load(path)


def table(references: Transcripts, systems: dict[str, Transcripts], oracle: float) -> list[dict[str, Any]]:
    """Return a row for each system and one for the oracle. The first two systems are the baselines."""
    baselines = list(systems.items())[:2]
    rows = []
    for index, (name, texts) in enumerate(systems.items()):
        row = {"system": name, "errors, %": 100 * rescoring.error_rate(references, texts, unit="word").error_rate}
        for title, baseline in baselines[:index]:
            row[f"against {title}"] = describe_change(rescoring.compare(references, baseline, texts, unit="word"))
        rows.append(row)
    return [*rows, {"system": "oracle of the lists", "errors, %": 100 * oracle}]


def list_sizes(lists: rescoring.NBest) -> dict[str, float]:
    sizes = sorted(map(len, lists.values()))
    return {"fewest": sizes[0], "median": sizes[len(sizes) // 2], "under 20": sum(size < 20 for size in sizes)}


def english(folder: Path) -> None:
    """Rescore the test set's lists and then its lattices, with weights tuned on the validation set's."""
    text = [folder / "train.txt"]
    five_gram = lm.estimate_ngram(text, order=5)
    lstm = trained_network(folder / "forward.model", text, context="independent", epochs=6)
    valid = folder / "valid"
    test = folder / "test"
    tuning_references, references = (rescoring.read_transcripts(part / "reference.txt") for part in (valid, test))
    tuning_lists, lists = (rescoring.read_nbest(part / "lists.jsonl") for part in (valid, test))
    systems = {"first choice": rescoring.read_transcripts(test / "first.txt")}
    weights = {}
    choices: dict[str, list[lm.Model]] = {"5-gram": [five_gram], "LSTM": [lstm], "LSTM + 5-gram": [lstm, five_gram]}
    for name, models in choices.items():
        rescorer = rescoring.Rescorer(models)
        weights[name] = rescorer.tune(tuning_lists, tuning_references).weights.given()
        systems[name] = rescorer.rescore(lists).best()
    tuning_lattices, lattices = (list(rescoring.read_lattices(part)) for part in (valid, test))
    for choice, models in choices.items():
        rescorer = rescoring.Rescorer(models)
        name = f"{choice}, on lattices"
        weights[name] = rescorer.tune_lattices(tuning_lattices, tuning_references).weights.given()
        systems[name] = {lattice.id: lattice.best() for lattice in rescorer.rescore_lattices(lattices)}
    rescorer.weights.save(folder / "lattice-weights.json")
    rows = table(references, systems, rescoring.oracle_rate(references, lists).error_rate)
    save("rescoring_english", rows, weights=weights, list_sizes=list_sizes(lists))


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    english(speech.english(options.data, options.work))
