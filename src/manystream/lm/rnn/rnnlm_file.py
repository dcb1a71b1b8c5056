"""Read the model files of rnnlm 0.3 and 0.4 (format version 10) into an equivalent network of ours.

rnnlm resets its hidden units h to 1, and our cells reset to 0. So we keep g = 1 − h, using 1 − σ(x) = σ(−x):
g′ = σ(−E·x + W·g − W·1), and a matrix U that read h now gives −U·g + U·1.
"""

import codecs
import math
import os
import re
import warnings
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from manystream.lm.rnn.config import ModelConfig
from manystream.lm.text.vocabulary import Vocabulary
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, check_encoding, reading

# The values of the header's "file format".
_TEXT = 0
_BINARY = 1
_QUANTISED = 2  # binary, but with the direct weights quantised

_MAX_CLASSES = 10**7
_MAX_HEADER_LINE = 10_000  # bytes
_BLOCK_BYTES = 1 << 22


class ImportedModel(NamedTuple):
    """A model of rnnlm's as a network of ours. These are the first fields of a `StoredModel`."""

    config: ModelConfig
    vocabulary: Vocabulary
    weights: dict[str, np.ndarray]
    summary: dict[str, float]


class _Sizes(NamedTuple):
    """The sizes in a file's header."""

    words: int
    classes: int
    hidden: int
    compression: int  # units of a layer between the hidden and the output layer; 0 if there is none
    direct: int  # the number of hashed n-gram weights


class _Arrays(NamedTuple):
    """rnnlm's arrays, in the order of the file. A matrix has a row for each unit that it feeds."""

    state: np.ndarray  # [hidden]: the hidden units when the model was saved
    hidden: np.ndarray  # [hidden, words + hidden]
    compression: np.ndarray  # [compression, hidden]
    output: np.ndarray  # [words + classes, compression or hidden]
    direct: np.ndarray  # [direct]


def recognises(path: FilePath) -> bool:
    """Return whether a file begins as rnnlm's models do."""
    if not Path(path).is_file():
        return False
    signature = b"version:"
    with reading(path) as file:
        start = file.read(len(codecs.BOM_UTF8) + len(signature))
    return start.removeprefix(codecs.BOM_UTF8).startswith(signature)


def _read_header(file: IO[bytes]) -> dict[str, str]:
    """Read the `name: value` lines before the vocabulary."""
    header = {}
    while (line := file.readline(_MAX_HEADER_LINE)) and line.strip() != b"Vocabulary:":
        name, _, value = line.decode("utf-8-sig", "replace").partition(":")
        header[name] = value.strip()
    if header["version"] != "10":
        raise ValueError(f"its format version is {header['version']}, not 10")
    return header


def _read_vocabulary(file: IO[bytes], sizes: _Sizes, encoding: str) -> Vocabulary:
    """Read a line for each word: its id, count, spelling and class."""
    words = []
    counts = []
    class_ids = []
    for index in range(sizes.words):
        fields = file.readline().split()
        if len(fields) != 4:
            raise ValueError(f"word {index} of its vocabulary is missing")
        _, count, spelling, class_id = fields
        words.append(spelling.decode(encoding))
        counts.append(int(count))
        class_ids.append(int(class_id))
    if class_ids != sorted(class_ids) or not 0 <= class_ids[0] <= class_ids[-1] < sizes.classes:
        raise ValueError("its classes are not runs of words")
    class_bounds = np.searchsorted(class_ids, np.arange(sizes.classes + 1))
    return Vocabulary(words, np.array(counts), class_bounds, closed=True)


def _read_text_numbers(file: IO[bytes]) -> np.ndarray:
    """Read all the numbers in the rest of a text file, and skip the headings among them."""
    blocks = [np.empty(0, np.float32)]
    while block := file.read(_BLOCK_BYTES) + file.readline():
        numbers = re.sub(rb"[HWD][^\n]*:", b"", block).strip()
        if numbers:
            with warnings.catch_warnings(action="ignore"):  # older NumPy warns of a stray word, and stops there
                blocks.append(np.fromstring(numbers, np.float32, sep=" "))
    return np.concatenate(blocks)


def _dequantise(data: bytes, count: int) -> np.ndarray:
    """Return `count` quantised weights.

    The data holds the number of bits a weight as an int32, the centroids in single or double precision, and then
    the index of each weight's centroid, packed.
    """
    header_bytes = 4
    bits = int.from_bytes(data[:header_bytes], "little")
    packed_bytes = count * bits // 8 + 2
    centroid_bytes = (len(data) - header_bytes - packed_bytes) / 2**bits if 1 <= bits <= 8 else 0
    if centroid_bytes not in (4, 8):
        raise ValueError("its quantised weights are incomplete")
    centroids = np.frombuffer(data, f"<f{int(centroid_bytes)}", count=2**bits, offset=header_bytes)
    all_bits = np.unpackbits(np.frombuffer(data[-packed_bytes:], np.uint8), count=count * bits, bitorder="little")
    indices = np.packbits(all_bits.reshape(count, bits), axis=1, bitorder="little").ravel()
    return centroids.astype(np.float32)[indices]


def _read_arrays(file: IO[bytes], file_format: int, sizes: _Sizes) -> _Arrays:
    shapes = [
        (sizes.hidden,),
        (sizes.hidden, sizes.words + sizes.hidden),
        (sizes.compression, sizes.hidden),
        (sizes.words + sizes.classes, sizes.compression or sizes.hidden),
        (sizes.direct,),
    ]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    total = ends[-1]
    if file_format == _TEXT:
        numbers = _read_text_numbers(file)
    else:
        data = file.read()
        plain_count = total if file_format == _BINARY else total - sizes.direct
        numbers = np.frombuffer(data, "<f4", count=min(len(data) // 4, plain_count))
        if file_format == _QUANTISED:
            numbers = np.append(numbers, _dequantise(data[numbers.nbytes :], sizes.direct))
    if len(numbers) != total or not np.isfinite(numbers.sum(dtype=np.float64)):
        raise ValueError(f"it should hold {total:,} finite weights, and has {np.isfinite(numbers).sum():,}")
    return _Arrays(*map(np.reshape, np.split(numbers, ends[:-1]), shapes))


def _convert_weights(config: ModelConfig, sizes: _Sizes, arrays: _Arrays) -> dict[str, np.ndarray]:
    """Return our weights for rnnlm's arrays, by the equations at the top of this module.

    A compression layer becomes a second layer with no recurrence. The narrower of the two is padded with idle units.
    """
    word_vectors = -arrays.hidden[:, : sizes.words].T
    recurrent = arrays.hidden[:, sizes.words :].T
    # Starting from the stored state is the same as starting from a reset state with another first word vector.
    state_input = 0 if config.context == "independent" else (1 - arrays.state) @ recurrent
    weights = {
        "embedding": np.vstack([word_vectors, word_vectors[0] + state_input]),
        "layers.0.recurrent": recurrent,
        "layers.0.bias": -recurrent.sum(axis=0),
    }
    if sizes.compression:
        weights["layers.1.input"] = arrays.compression.T
        weights["layers.1.bias"] = -arrays.compression.sum(axis=1)
        weights["layers.1.recurrent"] = np.zeros((0, 0))
    for name, rows in (("output", arrays.output[: sizes.words]), ("classes", arrays.output[sizes.words :])):
        weights[f"{name}.weights"] = -rows
        weights[f"{name}.bias"] = rows.sum(axis=1)

    shapes = config.shapes(sizes.words, sizes.classes)
    weights = {name: _pad_to(array, shapes[name]) for name, array in weights.items()}
    if config.direct:
        weights["direct.weights"] = arrays.direct
    return weights


def _pad_to(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the array as float32, with zeros added at the end of each axis."""
    padding = [(0, extra) for extra in np.subtract(shape, array.shape)]
    return np.pad(array, padding).astype(np.float32)


def _equivalent_config(header: dict[str, str], sizes: _Sizes) -> ModelConfig:
    direct_order = int(header["direct order"])
    is_independent = int(header["independent sentences mode"])
    return ModelConfig(
        cell="elman",
        activation="sigmoid",
        hidden=max(sizes.hidden, sizes.compression),
        layers=2 if sizes.compression else 1,
        output="class",
        tied=False,
        unit="word",
        context="independent" if is_independent else "carry",
        direct=sizes.direct / 1e6 if direct_order else 0,
        direct_order=direct_order or 1,
        imported=True,
    )


def _read_model(file: IO[bytes], encoding: str) -> ImportedModel:
    header = _read_header(file)
    file_format = int(header["file format"])
    sizes = _Sizes(
        words=int(header["vocabulary size"]),
        classes=int(header["class size"]),
        hidden=int(header["hidden layer size"]),
        compression=int(header["compression layer size"]),
        direct=int(header["direct connections"]),
    )
    is_known_format = file_format in (_TEXT, _BINARY, _QUANTISED)
    if not is_known_format or sizes.compression < 0 or not 0 < sizes.classes <= _MAX_CLASSES:
        raise ValueError("its header is inconsistent")
    config = _equivalent_config(header, sizes)
    vocabulary = _read_vocabulary(file, sizes, encoding)
    weights = _convert_weights(config, sizes, _read_arrays(file, file_format, sizes))
    summary = {"epochs": float(header["number of finished iterations"]), "tokens": int(header["# of training words"])}
    return ImportedModel(config, vocabulary, weights, summary)


def read(path: FilePath, encoding: str) -> ImportedModel:
    """Read a model of rnnlm's whose words are in `encoding`. Raises InputError if it is damaged."""
    check_encoding(encoding, "--model-encoding")
    try:
        with reading(path) as file:
            return _read_model(file, encoding)
    except UnicodeError:
        raise InputError(
            f"{os.fspath(path)}: its words' encoding is not {encoding}; name it with --model-encoding"
        ) from None
    except (ValueError, LookupError, OverflowError) as error:
        detail = f"no line {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{os.fspath(path)}: a damaged rnnlm model ({detail}); copy or train it again") from None
