"""Compare our readers with the programs that define their formats: NIST's sclite and IRSTLM.

python benchmarks/formats_peers.py DATA WORK
"""

import argparse
import lzma
import os
import random
import re
import shutil
import subprocess
import time
from pathlib import Path

from manystream import InputError, lm, rescoring


def _with_marks(text: str, rng: random.Random) -> str:
    """Make some words of a reference optional, and give others alternatives."""
    forms = ["{}"] * 17 + ["({})", "{{ {} / THE }}", "{{ {} / UH HUH / @ }}"]
    return " ".join(rng.choice(forms).format(word) for word in text.split())


def against_sclite(folder: Path, work: Path) -> None:
    rng = random.Random(0)
    references = rescoring.read_transcripts(folder / "test-other.ref.txt.xz")
    first_choices = rescoring.read_nbest(folder / "test-other.nbest.tsv.xz").best()
    sides = {key: _with_marks(text, rng) for key, text in references.items()}, first_choices
    for name, texts in zip(("ref.trn", "hyp.trn"), sides, strict=True):
        (work / name).write_text("".join(f"{texts[key]} ({key})\n" for key in references))
    started = time.perf_counter()
    command = "sctk sclite -r ref.trn trn -h hyp.trn trn -i spu_id -D -o pra stdout"
    report = subprocess.check_output(command.split(), cwd=work, text=True)
    their_seconds = time.perf_counter() - started
    rows = re.findall(r"Scores: \(#C #S #D #I\) (\d+) (\d+) (\d+) (\d+)", report)
    correct, *theirs = (sum(map(int, column)) for column in zip(*rows, strict=True))
    started = time.perf_counter()
    ours = rescoring.error_rate(*(rescoring.read_transcripts(work / name) for name in ("ref.trn", "hyp.trn")))
    print(f"{len(rows):,} utterances: words, substitutions, deletions, insertions, seconds")
    print("sclite    ", correct + theirs[0] + theirs[1], *theirs, f"{their_seconds:.2f}")
    counts = ours.length, ours.substitutions, ours.deletions, ours.insertions
    print("manystream", *counts, f"{time.perf_counter() - started:.2f}")


def against_irstlm(text: Path, work: Path) -> None:
    """The text is both learnt and scored, since the two programs charge unknown words differently."""
    lines = [line.replace("<unk>", "rare") for line in lzma.decompress(text.read_bytes()).decode().splitlines()]
    (work / "irstlm.txt").write_text("".join(f"<s> {line.strip()} </s>\n" for line in lines))
    (work / "own.gz").unlink(missing_ok=True)

    def irstlm(arguments: str) -> str:
        environment = os.environ | {"LC_ALL": "C"}
        command = ["irstlm", *arguments.split()]
        return subprocess.run(command, cwd=work, env=environment, check=True, capture_output=True, text=True).stdout

    irstlm("build-lm.sh -i irstlm.txt -n 3 -o own.gz -k 1 -t irstlm-scratch")
    try:
        print(f"its own format is read, with perplexity {lm.load(work / 'own.gz').perplexity(lines):.2f}")
    except InputError as error:
        print(f"its own format is refused: {error}")
    irstlm("compile-lm --text=yes own.gz converted.arpa")
    theirs = re.findall(r"PP=([\d.]+)", irstlm("compile-lm converted.arpa --eval=irstlm.txt"))[-1]
    print(
        f"perplexity of its ARPA file: IRSTLM {theirs}, ours {lm.load(work / 'converted.arpa').perplexity(lines):.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()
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
