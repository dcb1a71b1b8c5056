"""Find and read the labels of a set of images, and match them with a model's classes."""

import re
import unicodedata
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from manystream.dbn.data import arrays, tables
from manystream.runtime.errors import DataError
from manystream.runtime.files import (
    FilePath,
    check_readable,
    decode,
    display_name,
    nonblank_lines,
    numbered_lines,
    reading,
)
from manystream.runtime.numpy_files import is_npy, is_npz, read_npy
from manystream.runtime.wording import counted

UNKNOWN = -1  # the number of a label that a model lacks

_DECIMAL = re.compile(r"-?\d+(\.\d+([eE][+-]\d+)?|[eE][+-]\d+)")
_QMNIST_COLUMNS = 8  # the class, and then the writer and other facts
_USUAL_NAMES = (  # substitutions that turn the name of a file of images into that of its labels
    (r"images([-.])idx3", r"labels\1idx1"),  # MNIST
    (r"images-idx3-ubyte.*", "labels-idx2-int.gz"),  # QMNIST
    (r"images-idx3-ubyte", "labels-idx2-int"),
    (r"imgs\.npz$", "labels.npz"),  # KMNIST
)


def find_label_file(images: Path) -> Path | None:
    """Return the file of labels beside a file of images, if there is one with the usual name."""
    for pattern, replacement in _USUAL_NAMES:
        name = re.sub(pattern, replacement, images.name)
        if name != images.name and images.with_name(name).is_file():
            return images.with_name(name)
    return None


def read_label_file(path: FilePath, part: str, encoding: str) -> ArrayLike:
    """Read labels from an IDX, NumPy or text file. `part`, "train" or "test", chooses between an archive's two sets."""
    check_readable(path)
    name = display_name(path)
    with reading(path) as file:
        start = file.peek(8)
        if is_npz(start):
            return arrays.read_npz_labels(file, name, part)
        if arrays.is_idx(start):
            return arrays.read_idx(file, name)
        if is_npy(start):
            return read_npy(file, name)
        return tables.read_labels(numbered_lines(decode(file, name, encoding)), name)


def _is_one_hot(array: np.ndarray) -> bool:
    if array.ndim != 2 or array.shape[1] < 2:
        return False
    return bool(np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all())


def _is_qmnist(array: np.ndarray) -> bool:
    return array.shape[1:] == (_QMNIST_COLUMNS,) and array.dtype.kind in "iuf" and array.max(initial=0) > 1


def _shorten_number(label: str) -> str:
    """Return a decimal number in its shortest form, so that 7, 7.0 and 7.000e+00 are one class."""
    return f"{float(label):.15g}" if _DECIMAL.fullmatch(label) else label


def labels_as_text(labels: ArrayLike, name: str) -> list[str]:
    """Return a string for each image, from numbers, strings, bytes, one-hot rows or QMNIST's rows."""
    array = np.asarray(labels)
    if _is_one_hot(array):
        array = array.argmax(axis=1)
    elif _is_qmnist(array):
        array = array[:, 0]
    if not array.ndim or array.size != len(array):
        raise DataError(f"{name}: holds an array of shape {array.shape}, not labels; give one label for each image")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise DataError(f"{name}: has a label that is NaN or infinite; give every image a class")
    if array.dtype.kind == "S":
        array = np.char.decode(array, errors="backslashreplace")
    distinct, indices = np.unique(array.ravel().astype(str), return_inverse=True)
    texts = [_shorten_number(label) for label in distinct.tolist()]
    return [texts[index] for index in indices.tolist()]


def emnist_characters(images: Path) -> dict[str, str]:
    """Return the character for each class number, from the mapping file beside EMNIST's images if there is one."""
    dataset_name = "-".join(images.name.split("-")[:2])  # such as "emnist-balanced"
    mapping = images.with_name(f"{dataset_name}-mapping.txt")
    if not mapping.is_file():
        return {}
    matches = (re.match(r"(\d+)\s+(\d{2,3})\b", line) for _, line in nonblank_lines(mapping))
    return {match[1]: chr(int(match[2])) for match in matches if match}


def label_numbers(classes: list[str], labels: list[str], name: str) -> np.ndarray:
    """Return each label's index in `classes`, or UNKNOWN with a warning.

    An accented letter matches however it is encoded, since macOS decomposes those in the names of folders.
    """
    numbers = {unicodedata.normalize("NFC", label): number for number, label in enumerate(classes)}
    numbers |= {label: number for number, label in enumerate(classes)}  # an exact match comes first
    for label in set(labels) - numbers.keys():
        numbers[label] = numbers.get(unicodedata.normalize("NFC", label), UNKNOWN)
    targets = np.array([numbers[label] for label in labels])

    unknown = int((targets == UNKNOWN).sum())
    if unknown == len(targets):
        raise DataError(
            f"{name}: none of its labels, such as {labels[0]!r}, is known to the model; "
            f"use the model's labels, such as {classes[0]!r}"
        )
    if unknown:
        verb = "has" if unknown == 1 else "have"
        example = labels[targets.argmin()]
        message = f"{name}: {counted(unknown, 'image')} {verb} a label that the model lacks, such as {example!r}"
        warnings.warn(message, stacklevel=3)
    return targets
