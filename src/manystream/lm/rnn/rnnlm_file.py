"""Read the model files of rnnlm 0.3 and 0.4 (format version 10) into an equal network of ours.

rnnlm resets its hidden units h to 1, and our cells reset to 0. So we keep g = 1 − h, using 1 − σ(x) = σ(−x):
g′ = σ(−E·x + W·g − W·1), and a matrix U that read h now gives −U·g + U·1.
"""

import os
import re
import warnings
from pathlib import Path
from typing import IO

import numpy as np

from manystream.lm.rnn.config import ModelConfig
from manystream.lm.text.vocabulary import Vocabulary
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, check_encoding, reading

_TEXT, _BINARY, _QUANTISED = range(3)
_BLOCK_BYTES = 1 << 22


def recognises(path: FilePath) -> bool:
    if not Path(path).is_file():
        return False
    with reading(path) as file:
        return file.read(11).removeprefix(b"\xef\xbb\xbf").startswith(b"version:")


def _header(file: IO[bytes]) -> dict[str, str]:
    header = {}
    while (line := file.readline(10_000)) and line.strip() != b"Vocabulary:":
        name, _, value = line.decode("utf-8-sig", "replace").partition(":")
        header[name] = value.strip()
    if header["version"] != "10":
        raise ValueError(f"its format version is {header['version']}, not 10")
    return header


def _vocabulary(file: IO[bytes], size: int, classes: int, encoding: str) -> Vocabulary:
    words, counts, labels = [], [], []
    for index in range(size):
        fields = file.readline().split()
        if len(fields) != 4:
            raise ValueError(f"word {index} of its vocabulary is missing")
        words.append(fields[2].decode(encoding))
        counts.append(int(fields[1]))
        labels.append(int(fields[3]))
    if labels != sorted(labels) or not 0 <= labels[0] <= labels[-1] < classes:
        raise ValueError("its classes are not runs of words")
    return Vocabulary(words, np.array(counts), np.searchsorted(labels, np.arange(classes + 1)), closed=True)


def _text_numbers(file: IO[bytes]) -> np.ndarray:
    blocks = [np.empty(0, np.float32)]
    while block := file.read(_BLOCK_BYTES) + file.readline():
        if numbers := re.sub(rb"[HWD][^\n]*:", b"", block).strip():  # headings
            with warnings.catch_warnings(action="ignore"):  # older NumPy warns of a stray word, and stops there
                blocks.append(np.fromstring(numbers, np.float32, sep=" "))
    return np.concatenate(blocks)


def _dequantised(data: bytes, size: int) -> np.ndarray:
    """A count of bits, the centroids in single or double precision, then each weight's centroid, packed."""
    bits = int.from_bytes(data[:4], "little")
    packed = size * bits // 8 + 2
    if not 1 <= bits <= 8 or (width := (len(data) - 4 - packed) / 2**bits) not in (4, 8):
        raise ValueError("its quantised weights are incomplete")
    centroids = np.frombuffer(data, f"<f{int(width)}", 2**bits, 4).astype(np.float32)
    planes = np.unpackbits(np.frombuffer(data[-packed:], np.uint8), count=size * bits, bitorder="little")
    return centroids[np.packbits(planes.reshape(size, bits), axis=1, bitorder="little").ravel()]


def _converted(
    config: ModelConfig, words: int, state: np.ndarray, into: np.ndarray, compression: np.ndarray, out: np.ndarray
) -> dict[str, np.ndarray]:
    """A compression layer becomes a second layer with no recurrence. The narrower layer gets idle units."""
    vectors, recurrent = -into[:, :words].T, into[:, words:].T
    # Starting from the stored state is the same as a reset state and another first word vector.
    start = vectors[0] + (0 if config.context == "independent" else (1 - state) @ recurrent)
    weights = {"embedding": np.vstack([vectors, start]), "layers.0.recurrent": recurrent}
    weights["layers.0.bias"] = -recurrent.sum(axis=0)
    if len(compression):
        weights |= {"layers.1.input": compression.T, "layers.1.bias": -compression.sum(axis=1)}
        weights["layers.1.recurrent"] = np.zeros((0, 0))
    for name, rows in (("output", out[:words]), ("classes", out[words:])):
        weights |= {f"{name}.weights": -rows, f"{name}.bias": rows.sum(axis=1)}
    shapes = config.shapes(words, len(out) - words)
    return {
        name: np.pad(array, [(0, extra) for extra in np.subtract(shapes[name], array.shape)]).astype(np.float32)
        for name, array in weights.items()
    }


def _read(file: IO[bytes], encoding: str) -> tuple[ModelConfig, Vocabulary, dict[str, np.ndarray], dict[str, float]]:
    header = _header(file)
    names = "file format", "vocabulary size", "class size", "hidden layer size", "compression layer size"
    form, words, classes, hidden, narrow = (int(header[name]) for name in names)
    direct, order = int(header["direct connections"]), int(header["direct order"])
    if form not in (_TEXT, _BINARY, _QUANTISED) or narrow < 0 or not 0 < classes <= 10**7:
        raise ValueError("its header is inconsistent")
    config = ModelConfig(
        "elman", "sigmoid", max(hidden, narrow), 2 if narrow else 1, "class", False, "word",
        "independent" if int(header["independent sentences mode"]) else "carry",
        direct=direct / 1e6 if order else 0, direct_order=order or 1, imported=True,
    )  # fmt: skip
    vocabulary = _vocabulary(file, words, classes, encoding)
    shapes = [(1, hidden), (hidden, words + hidden), (narrow, hidden), (words + classes, narrow or hidden), (1, direct)]
    cuts = np.cumsum([rows * columns for rows, columns in shapes])
    if form == _TEXT:
        numbers = _text_numbers(file)
    else:
        data = file.read()
        numbers = np.frombuffer(data, "<f4", min(len(data) // 4, cuts[-1 if form == _BINARY else -2]))
        if form == _QUANTISED:
            numbers = np.append(numbers, _dequantised(data[numbers.nbytes :], direct))
    if len(numbers) != cuts[-1] or not np.isfinite(numbers.sum(dtype=np.float64)):
        raise ValueError(f"it should hold {cuts[-1]:,} finite weights, and has {np.isfinite(numbers).sum():,}")
    state, into, compression, out, hashed = map(np.reshape, np.split(numbers, cuts[:-1]), shapes)
    weights = _converted(config, words, state[0], into, compression, out)
    if config.direct:
        weights["direct.weights"] = hashed[0]
    summary = {"epochs": float(header["number of finished iterations"]), "tokens": int(header["# of training words"])}
    return config, vocabulary, weights, summary


def read(path: FilePath, encoding: str) -> tuple[ModelConfig, Vocabulary, dict[str, np.ndarray], dict[str, float]]:
    check_encoding(encoding, "--model-encoding")
    try:
        with reading(path) as file:
            return _read(file, encoding)
    except UnicodeError:
        raise InputError(
            f"{os.fspath(path)}: its words' encoding is not {encoding}; name it with --model-encoding"
        ) from None
    except (ValueError, LookupError, OverflowError) as error:
        detail = f"no line {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{os.fspath(path)}: a damaged rnnlm model ({detail}); copy or train it again") from None
