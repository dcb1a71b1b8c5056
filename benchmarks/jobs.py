"""Each headline benchmark's work as one command, for profiling and tuning."""

import lzma
import tarfile
from pathlib import Path
from typing import Any

import numpy as np

from common import ELMAN_FLAGS, Treebank, manystream
from crf_data import Conll


def digits(data: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (
        np.frombuffer(lzma.decompress((data / f"mnist/{part}-{name}-ubyte.xz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 784), labels[8:]


def words(data: Path, count: int) -> tuple[Any, np.ndarray]:
    """Whether a word begins a noun phrase, from the words and tags within two places."""
    from sklearn.feature_extraction import DictVectorizer

    text = lzma.decompress(next((data / "conll2000").glob("train*")).read_bytes()).decode()
    rows = [line.split() for line in text.splitlines() if line][: count + 4]
    windows = [{f"{k},{c}": rows[at + k][c] for k in range(5) for c in (0, 1)} for at in range(count)]
    x = DictVectorizer().fit_transform(windows)
    x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)
    return x, np.array([row[2] == "B-NP" for row in rows[2:-2]], int)


def readings(sequences: int = 2000, steps: int = 100, states: int = 16, features: int = 13) -> np.ndarray:
    """Gaussian observations of states that last five steps."""
    random = np.random.default_rng(0)
    path = random.integers(states, size=(sequences, steps // 5)).repeat(5, axis=1)
    return random.normal(size=(states, features))[path] + random.normal(size=(sequences, steps, features))


def _write_inputs(data: Path, own: Path) -> None:
    import soundfile
    from sklearn.datasets import dump_svmlight_file

    images, labels = digits(data, "train")
    np.savez(own / "digits.npz", images=images.reshape(-1, 28, 28), labels=labels)
    for name, rows in (("digits.svm", slice(20_000)), ("more-digits.svm", slice(20_000, None))):
        dump_svmlight_file(images[rows].astype(int), labels[rows], str(own / name), zero_based=False)
    dump_svmlight_file(*words(data, 20_000), str(own / "words.svm"), zero_based=False)
    np.save(own / "readings.npy", readings())
    with tarfile.open(data / "vad/testset.tar.xz") as archive:
        clips = [soundfile.read(archive.extractfile(m), dtype="int16")[0] for m in archive if m.name.endswith(".wav")]
    soundfile.write(own / "speech.wav", np.resize(np.concatenate(clips), 2 * 3600 * 16_000), 16_000)


def commands(data: Path, work: Path, epochs: float) -> dict[str, list[str]]:
    """Language models train for `epochs`. Each command has been run once, so its kernels are compiled."""
    ptb, conll, own = Treebank(data, work), Conll(data, work), work / "jobs"
    own.mkdir(exist_ok=True)
    if not (own / "speech.wav").exists():
        _write_inputs(data, own)
    text = ["lm", "train", ptb.train, "--valid", ptb.valid, "--epochs", epochs, "-o"]
    hmm = ["--states", 16, "--covariance", "diag", "--restarts", 1, "--tolerance", 0, "--max-iterations", 50]
    made = {
        "LM training, default": [*text, own / "default.model"],
        "LM training, `--preset fast`": [*text, own / "fast.model", "--preset", "fast"],
        "LM training, Elman 200": [*text, own / "elman.model", *ELMAN_FLAGS.split()],
        "LM scoring, Elman 200": ["lm", "score", own / "elman.model", ptb.train],
        "CRF training": ["crf", "train", conll.train, "-t", conll.template, "-o", own / "crf", "--max-iterations", 40],
        "CRF tagging": ["crf", "tag", own / "crf", conll.train],
        "DBN training": ["dbn", "train", own / "digits.npz", "-o", own / "dbn", "--epochs", 2, "--pretrain-epochs", 1],
        "HMM training": ["hmm", "train", own / "readings.npy", "-o", own / "hmm", *hmm],
        "SVM training, digits": ["svm", "train", own / "digits.svm", "-o", own / "svm", "-c", 10],
        "SVM training, words": ["svm", "train", own / "words.svm", "-o", own / "sparse", "-c", 10, "--gamma", 0.1],
        "SVM prediction": ["svm", "predict", own / "svm", own / "more-digits.svm"],
        "Itemsets, Penn Treebank": ["itemsets", ptb.train, "--min-support", 50, "-o", own / "itemsets.csv"],
        "Finding speech": ["vad", own / "speech.wav"],
    }
    for command in made.values():
        manystream(*command, "--device", "cpu")
    return {name: [*map(str, command), "--device", "cpu"] for name, command in made.items()}
