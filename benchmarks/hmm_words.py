"""Spoken digits in two commands: single takes, and takes that are joined with pauses."""

import tarfile
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from rapidfuzz.distance import Levenshtein

from common import manystream, parser, save

RATE = 8000
TEST_TAKES = 5
WORDS_PER_RECORDING = 10
PAUSE_SECONDS = (0.25, 0.8)
# Whether a recording has one speaker, and how far below its speech the noise is in dB.
JOININGS = {
    "joined, one speaker": (True, np.inf),
    "joined, speakers mixed": (False, np.inf),
    "joined, in noise at 20 dB": (True, 20),
    "joined, in noise at 10 dB": (True, 10),
}


def join(takes: list[Path], by_speaker: bool, noise_db: float, folder: Path) -> dict[str, str]:
    """Write the takes as long recordings, in random order. Return the digits of each, by its name."""
    rng = np.random.default_rng(0)
    takes = [takes[index] for index in rng.permutation(len(takes))]
    if by_speaker:
        takes.sort(key=lambda take: take.stem.split("_")[1])
    folder.mkdir(exist_ok=True)
    digits = {}
    for first in range(0, len(takes), WORDS_PER_RECORDING):
        group = takes[first : first + WORDS_PER_RECORDING]
        words = [soundfile.read(take)[0] for take in group]
        samples = np.concatenate([np.pad(word, round(RATE * rng.uniform(*PAUSE_SECONDS) / 2)) for word in words])
        samples += rng.normal(0, np.concatenate(words).std() * 10 ** (-noise_db / 20), len(samples))
        soundfile.write(folder / f"{first}.wav", samples.clip(-1, 1), RATE)
        digits[str(first)] = "".join(take.name[0] for take in group)
    return digits


def measure(name: str, model: Path, folder: Path, digits: dict[str, str]) -> dict[str, Any]:
    """Count substituted, missed and added words alike as errors."""
    done = manystream("hmm", "recognize", model, folder, "--json")
    errors = sum(Levenshtein.distance(digits[row["recording"]], row["text"].split()) for row in done.json["results"])
    words = sum(map(len, digits.values()))
    return {"test takes": name, "errors": errors, "accuracy": f"{1 - errors / words:.1%}", "seconds": done.seconds}


def main() -> None:
    options = parser(__doc__).parse_args()
    work = options.work / "spoken-digits"
    with tarfile.open(options.data / "spoken-digits/recordings.tar.xz") as archive:
        for member in archive:
            if member.isfile():
                is_test = int(Path(member.name).stem.split("_")[-1]) < TEST_TAKES
                archive.extract(member, work / ("test" if is_test else "takes"), filter="data")
    model = work / "digits.hmm"
    manystream("hmm", "train", work / "takes", "-o", model, "--max-iterations", 1)  # compiles the kernels
    training = manystream("hmm", "train", work / "takes", "-o", model)
    takes = sorted((work / "test").rglob("*.wav"))
    manystream("hmm", "recognize", model, takes[0])  # compiles the kernels
    rows = [measure("one by one", model, work / "test", {take.stem: take.name[0] for take in takes})]
    for name, joining in JOININGS.items():
        rows.append(measure(name, model, work / "joined", join(takes, *joining, work / "joined")))
    save("hmm_words", rows, training_seconds=training.seconds)


if __name__ == "__main__":
    main()
