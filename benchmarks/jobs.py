"""Each headline benchmark's work as one command, for profiling and tuning."""

import lzma
import tarfile
from pathlib import Path
from typing import Any

import numpy as np

from common import ELMAN_FLAGS, PLAIN_NETWORK, Treebank, manystream
from crf_data import Conll


def digits(data: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """Return MNIST's images, [images, 784], and labels. `part` is train or t10k."""
    images, labels = (
        np.frombuffer(lzma.decompress((data / f"mnist/{part}-{name}-ubyte.xz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 784), labels[8:]  # after the headers


def words(data: Path, count: int) -> tuple[Any, np.ndarray]:
    """Return sparse features of the words and tags within two tokens, and whether each word begins a noun phrase."""
    from sklearn.feature_extraction import DictVectorizer

    text = lzma.decompress(next((data / "conll2000").glob("train*")).read_bytes()).decode()
    rows = [line.split() for line in text.splitlines() if line][: count + 4]
    windows = [
        {f"{offset},{column}": rows[first + offset][column] for offset in range(5) for column in (0, 1)}
        for first in range(count)
    ]
    x = DictVectorizer().fit_transform(windows)
    x.indices = x.indices.astype(np.int32)
    x.indptr = x.indptr.astype(np.int32)
    return x, np.array([row[2] == "B-NP" for row in rows[2:-2]], int)


def readings(sequences: int = 2000, steps: int = 100, states: int = 16, features: int = 13) -> np.ndarray:
    """Return Gaussian observations, [sequences, steps, features], of states that last five steps."""
    rng = np.random.default_rng(0)
    path = rng.integers(states, size=(sequences, steps // 5)).repeat(5, axis=1)
    return rng.normal(size=(states, features))[path] + rng.normal(size=(sequences, steps, features))


def _write_inputs(data: Path, folder: Path) -> None:
    import soundfile
    from sklearn.datasets import dump_svmlight_file

    images, labels = digits(data, "train")
    np.savez(folder / "digits.npz", images=images.reshape(-1, 28, 28), labels=labels)
    np.savez(folder / "few-digits.npz", images=images[:10_000].reshape(-1, 28, 28), labels=labels[:10_000])
    for name, rows in (("digits.svm", slice(20_000)), ("more-digits.svm", slice(20_000, None))):
        dump_svmlight_file(images[rows].astype(int), labels[rows], str(folder / name), zero_based=False)
    dump_svmlight_file(*words(data, 20_000), str(folder / "words.svm"), zero_based=False)
    np.save(folder / "readings.npy", readings())
    with tarfile.open(data / "vad/testset.tar.xz") as archive:
        archive.extractall(folder / "labelled", filter="data")
        recordings = [member for member in archive if member.name.endswith(".wav")]
        clips = [soundfile.read(archive.extractfile(member), dtype="int16")[0] for member in recordings]
    soundfile.write(folder / "speech.wav", np.resize(np.concatenate(clips), 2 * 3600 * 16_000), 16_000)


def write_inputs(data: Path, work: Path) -> Path:
    """Return the folder of the jobs' input files, which are written if they are missing."""
    folder = work / "jobs"
    folder.mkdir(exist_ok=True)
    if not (folder / "speech.wav").exists():
        _write_inputs(data, folder)
    return folder


def commands(data: Path, work: Path, epochs: float) -> dict[str, list[str]]:
    """Return each job's arguments to `manystream`, by name. Language models train for `epochs`.

    Each command has been run once, so its kernels are compiled.
    """
    ptb = Treebank(data, work)
    conll = Conll(data, work)
    folder = write_inputs(data, work)
    lm_train = ["lm", "train", ptb.train, "--valid", ptb.valid, "--epochs", epochs, *PLAIN_NETWORK.split(), "-o"]
    crf_flags = ["--max-iterations", 40]
    dbn_flags = ["--epochs", 2, "--pretrain-epochs", 1, "--no-non-characters"]
    sparse_flags = ["-c", 10, "--gamma", 0.1]
    hmm_flags = ["--states", 16, "--covariance", "diag", "--restarts", 1, "--tolerance", 0, "--max-iterations", 50]
    jobs = {
        "LM training, default": [*lm_train, folder / "default.model"],
        "LM training, `--preset fast`": [*lm_train, folder / "fast.model", "--preset", "fast"],
        "LM training, Elman 200": [*lm_train, folder / "elman.model", *ELMAN_FLAGS.split()],
        "LM scoring, Elman 200": ["lm", "score", folder / "elman.model", ptb.train],
        "CRF training": ["crf", "train", conll.train, "-t", conll.template, "-o", folder / "crf", *crf_flags],
        "CRF tagging": ["crf", "tag", folder / "crf", conll.train],
        "DBN training": ["dbn", "train", folder / "digits.npz", "-o", folder / "dbn", *dbn_flags],
        "HMM training": ["hmm", "train", folder / "readings.npy", "-o", folder / "hmm", *hmm_flags],
        "SVM training, digits": ["svm", "train", folder / "digits.svm", "-o", folder / "svm", "-c", 10],
        "SVM training, words": ["svm", "train", folder / "words.svm", "-o", folder / "sparse", *sparse_flags],
        "SVM prediction": ["svm", "predict", folder / "svm", folder / "more-digits.svm"],
        "Itemsets, Penn Treebank": ["itemsets", ptb.train, "--min-support", 50, "-o", folder / "itemsets.csv"],
        "Finding speech": ["vad", folder / "speech.wav"],
    }
    for command in jobs.values():
        manystream(*command, "--device", "cpu")
    return {name: [*map(str, command), "--device", "cpu"] for name, command in jobs.items()}
