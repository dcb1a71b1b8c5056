"""Read what `pocketsphinx_batch` writes for real speech: its n-best folder, and its lattices in both formats.

The lists and lattices are rescored with default weights, so the error rates also test the scales that we assume.
"""

import lzma
import sys
from itertools import islice
from pathlib import Path

from manystream import InputError, lm, rescoring

from common import find_peer, parser, recordings_in, run, save

RECORDINGS = 100
LONGEST_SECONDS = 6
HYPOTHESES = 200
PARAGRAPHS = 100_000  # of the books, for a trigram


def unpack(archive: Path, folder: Path) -> list[str]:
    """Write the first short recordings as raw samples, and return their ids."""
    ids = []
    for key, samples, rate in recordings_in(archive, "int16"):
        if len(samples) <= LONGEST_SECONDS * rate:
            ids.append(key)
            samples.tofile(folder / f"{key}.raw")
        if len(ids) == RECORDINGS:
            break
    return ids


def decode(program: str, archive: Path, folder: Path) -> None:
    """Write one lattice in Sphinx's format, and each recording's list, HTK lattice and first choice."""
    for name in ("audio", "lists", "htk", "s3"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "ids").write_text("\n".join([*unpack(archive, folder / "audio"), ""]))
    command = [program, "-adcin", "yes", "-cepdir", folder / "audio", "-cepext", ".raw", "-ctl", folder / "ids"]
    run(*command, "-outlatdir", folder / "s3", "-ctlcount", 1)
    outputs = ["-nbestdir", folder / "lists", "-nbest", HYPOTHESES, "-outlatdir", folder / "htk", "-outlatfmt", "htk"]
    run(*command, *outputs, "-hyp", folder / "unfinished")
    (folder / "unfinished").rename(folder / "first.hyp")


def read_first_choices(path: Path) -> dict[str, str]:
    """Read the lines `words (id score)` of -hyp."""
    parts = (line.rpartition("(") for line in path.read_text().splitlines())
    return {label.split()[0]: words.strip() for words, _, label in parts}


def check_refusal(folder: Path) -> None:
    """End the benchmark unless a lattice in Sphinx's format is refused with the remedy."""
    try:
        list(rescoring.read_lattices(folder))
    except InputError as error:
        if "-outlatfmt htk" in str(error):
            return
    sys.exit("a lattice in Sphinx's own format was not refused with the flag that writes HTK's")


def compare(data: Path, folder: Path) -> None:
    """Save the error rates of the decoded folder, before and after rescoring."""
    first = read_first_choices(folder / "first.hyp")
    lists = rescoring.read_nbest(folder / "lists")
    lattices = list(rescoring.read_lattices(folder / "htk"))
    if not first.keys() == lists.keys() == {lattice.id for lattice in lattices}:
        sys.exit("the lists or the lattices have other ids than pocketsphinx's own transcripts")
    check_refusal(folder / "s3")
    with lzma.open(data / "books/books.txt.xz", "rt", encoding="utf-8") as books:
        (folder / "books.txt").write_text("".join(islice(books, PARAGRAPHS)), encoding="utf-8")
    rescorer = rescoring.Rescorer(lm.estimate_ngram(folder / "books.txt", order=3))
    systems = {
        "pocketsphinx's `-hyp`": first,
        "first of each list": lists.best(),
        "lists, rescored": rescorer.rescore(lists).best(),
        "lattices, rescored": {lattice.id: lattice.best() for lattice in rescorer.rescore_lattices(lattices)},
    }
    transcripts = rescoring.read_transcripts(data / "librispeech/dev.txt")
    references = {key: transcripts[key].lower() for key in first}
    rates = {name: rescoring.error_rate(references, texts) for name, texts in systems.items()}
    rates["oracle of the lists"] = rescoring.oracle_rate(references, lists)
    rows = [{"system": name, "errors, %": 100 * rate.error_rate} for name, rate in rates.items()]
    words = sum(len(text.split()) for text in references.values())
    listed = sum(text in lists[key] for key, text in first.items())
    save("rescoring_pocketsphinx", rows, recordings=len(first), words=words, own_choices_in_lists=listed)


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    if peer := find_peer("pocketsphinx_batch"):
        decoded = options.work / "pocketsphinx"
        if not (decoded / "first.hyp").exists():
            decode(peer, options.data / "librispeech/dev.tar", decoded)
        compare(options.data, decoded)
