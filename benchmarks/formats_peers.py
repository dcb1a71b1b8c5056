"""Compare our readers with the programs that define their formats: NIST's sclite and IRSTLM.

python benchmarks/formats_peers.py DATA WORK
"""

import lzma
import os
import random
import re
import shutil
import subprocess
import time
from pathlib import Path

from manystream import InputError, lm, rescoring

from common import parser


def _with_marks(text: str, rng: random.Random) -> str:
    """Make some words of a reference optional, and give others alternatives."""
    patterns = ["{}"] * 17 + ["({})", "{{ {} / THE }}", "{{ {} / UH HUH / @ }}"]
    return " ".join(rng.choice(patterns).format(word) for word in text.split())


def against_sclite(folder: Path, work: Path) -> None:
    """Print both programs' error counts, for references with optional words and alternatives."""
    rng = random.Random(0)
    references = rescoring.read_transcripts(folder / "test-other.ref.txt.xz")
    first_choices = rescoring.read_nbest(folder / "test-other.nbest.tsv.xz").best()
    marked = {key: _with_marks(text, rng) for key, text in references.items()}
    for name, texts in (("ref.trn", marked), ("hyp.trn", first_choices)):
        (work / name).write_text("".join(f"{texts[key]} ({key})\n" for key in references))
    started = time.perf_counter()
    command = "sctk sclite -r ref.trn trn -h hyp.trn trn -i spu_id -D -o pra stdout"
    report = subprocess.check_output(command.split(), cwd=work, text=True)
    their_seconds = time.perf_counter() - started
    rows = re.findall(r"Scores: \(#C #S #D #I\) (\d+) (\d+) (\d+) (\d+)", report)
    correct, substitutions, deletions, insertions = (sum(map(int, column)) for column in zip(*rows, strict=True))
    started = time.perf_counter()
    ours = rescoring.error_rate(*(rescoring.read_transcripts(work / name) for name in ("ref.trn", "hyp.trn")))
    print(f"{len(rows):,} utterances: words, substitutions, deletions, insertions, seconds")
    print(
        "sclite    ", correct + substitutions + deletions, substitutions, deletions, insertions, f"{their_seconds:.2f}"
    )
    counts = ours.length, ours.substitutions, ours.deletions, ours.insertions
    print("manystream", *counts, f"{time.perf_counter() - started:.2f}")


def against_irstlm(text: Path, work: Path) -> None:
    """Print both programs' perplexities with a model that IRSTLM estimates.

    The text is both learnt and scored, since the two programs charge unknown words differently.
    """
    lines = [line.replace("<unk>", "rare") for line in lzma.decompress(text.read_bytes()).decode().splitlines()]
    (work / "irstlm.txt").write_text("".join(f"<s> {line.strip()} </s>\n" for line in lines))
    (work / "irstlm.gz").unlink(missing_ok=True)

    def irstlm(arguments: str) -> str:
        environment = os.environ | {"LC_ALL": "C"}
        command = ["irstlm", *arguments.split()]
        return subprocess.run(command, cwd=work, env=environment, check=True, capture_output=True, text=True).stdout

    irstlm("build-lm.sh -i irstlm.txt -n 3 -o irstlm.gz -k 1 -t irstlm-scratch")
    try:
        print(f"its own format is read, with perplexity {lm.load(work / 'irstlm.gz').perplexity(lines):.2f}")
    except InputError as error:
        print(f"its own format is refused: {error}")
    irstlm("compile-lm --text=yes irstlm.gz converted.arpa")
    theirs = re.findall(r"PP=([\d.]+)", irstlm("compile-lm converted.arpa --eval=irstlm.txt"))[-1]
    ours = lm.load(work / "converted.arpa").perplexity(lines)
    print(f"perplexity of its ARPA file: IRSTLM {theirs}, ours {ours:.2f}")


def main() -> None:
    options = parser(__doc__).parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for program, compare, source in (
        ("sctk", against_sclite, "librispeech-nbest"),
        ("irstlm", against_irstlm, "ptb/ptb.valid.txt.xz"),
    ):
        if shutil.which(program):
            compare(options.data / source, options.work)
        else:
            print(f"skipped: {program} is not on PATH")


if __name__ == "__main__":
    main()
