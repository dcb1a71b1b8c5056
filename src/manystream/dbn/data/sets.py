"""Find out what a set of images is, read it, and bring it into a frame."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from manystream.dbn.data import arrays, tables
from manystream.dbn.data.gnt import read_gnt
from manystream.dbn.frame import Frame
from manystream.dbn.ink import SUFFIXES, ink_of
from manystream.runtime.batches import name_as_text
from manystream.runtime.errors import DataError, InputError
from manystream.runtime.files import (
    FilePath,
    check_readable,
    decode,
    display_name,
    filled_lines,
    numbered_lines,
    reading,
)
from manystream.runtime.numpy_files import is_npy, is_npz, read_npy

_AT_A_TIME = 256
_FAINTEST = 16
_DECIMAL = re.compile(r"-?\d+(\.\d+([eE][+-]\d+)?|[eE][+-]\d+)")
_QMNIST_COLUMNS = 8  # the class, and then the writer and other facts
_USUAL_NAMES = (  # of a file of images and of its labels
    (r"images([-.])idx3", r"labels\1idx1"),  # MNIST
    (r"images-idx3-ubyte.*", "labels-idx2-int.gz"),  # QMNIST
    (r"images-idx3-ubyte", "labels-idx2-int"),
    (r"imgs\.npz$", "labels.npz"),  # KMNIST
)


class ImageSet(NamedTuple):
    name: str
    labels: list[str] | None
    array: np.ndarray | None = None  # ink, if the images came as one array
    pictures: Callable[[], Iterable[Any]] = tuple  # otherwise, each as `to_ink` takes it
    to_ink: Callable[[Any], np.ndarray] = ink_of

    def labelled(self) -> list[str]:
        if self.labels is None:
            raise InputError(f"{self.name}: has no labels; give them after the images, or put each class in a folder")
        return self.labels

    def framed(self, frame: Frame, threads: int) -> np.ndarray:
        """[image, y, x]"""
        if self.array is None:
            pictures, to_ink = iter(self.pictures()), self.to_ink
        elif frame.as_given and self.array.shape[1:] == frame.shape:
            return self.array
        else:
            pictures, to_ink = iter(self.array), _stretched
        blocks = []

        def place(picture: Any) -> np.ndarray:
            ink = to_ink(picture)
            return frame.place(ink) if ink.any() else np.zeros(frame.shape, np.uint8)

        with ThreadPoolExecutor(threads) as pool:
            while block := list(islice(pictures, _AT_A_TIME)):
                blocks.append(np.stack(list(pool.map(place, block))))
        return np.concatenate(blocks)


def _stretched(ink: np.ndarray) -> np.ndarray:
    """One record of a large file that is blank stays so: nobody could take it out."""
    above = ink - ink.min(initial=255)
    return (above * (255 / above.max())).astype(np.uint8) if above.max(initial=0) >= _FAINTEST else 0 * above


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_uniform(images: Iterable[Any]) -> bool:
    """Whether a list can be taken as one array."""
    shapes = {np.shape(own) if isinstance(own, list | tuple | np.ndarray) else None for own in images}
    return len(shapes) <= 1 and None not in shapes


def _is_gnt(path: FilePath) -> bool:
    return ".gnt" in Path(str(path).lower()).suffixes


def _from_gnt(name: str, files: list[Any]) -> ImageSet:
    labels = [label for file in files for label, _ in read_gnt(file)]
    if not labels:
        raise InputError(f"{name}: holds no samples; fetch it again")
    return ImageSet(name, labels, None, lambda: (ink for file in files for _, ink in read_gnt(file)), _stretched)


def _files_under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent).resolve()
        folders[:] = sorted(
            own
            for own in folders
            if not own.startswith((".", "__MACOSX")) and not here.is_relative_to((here / own).resolve())
        )
        yield from (Path(parent, own) for own in sorted(names) if not own.startswith("."))


def _from_folder(folder: Path) -> ImageSet:
    files = list(_files_under(folder))
    pictures = [file for file in files if file.suffix.lower() in SUFFIXES]
    if not pictures and (records := list(filter(_is_gnt, files))):
        return _from_gnt(str(folder), records)
    if not pictures:
        raise InputError(f"{folder}: holds no images or GNT files; give a folder of them, or the path of one data file")
    places = [file.relative_to(folder).parts for file in pictures]
    classes = {parts[0] for parts in places if len(parts) > 1}
    if classes and (loose := next((parts for parts in places if len(parts) == 1), None)):
        raise InputError(f"{folder / loose[0]}: is in no class's folder; move it into one, or away")
    if {"train", "training"} & set(map(str.lower, classes)) and all(len(parts) > 2 for parts in places):
        raise InputError(f"{folder}: holds whole sets, not classes; give one of {', '.join(sorted(classes))} in it")
    labels = [unicodedata.normalize("NFC", name_as_text(parts[0])) for parts in places] if classes else None
    return ImageSet(str(folder), labels, None, lambda: pictures)


def _texts(labels: Any, name: str) -> list[str]:
    array = np.asarray(labels)
    if array.ndim == 2 and array.shape[1] > 1 and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
        array = array.argmax(axis=1)
    if array.shape[1:] == (_QMNIST_COLUMNS,) and array.dtype.kind in "iuf" and array.max(initial=0) > 1:
        array = array[:, 0]
    if not array.ndim or array.size != len(array):
        raise DataError(f"{name}: holds an array of shape {array.shape}, not labels; give one label for each image")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise DataError(f"{name}: has a label that is NaN or infinite; give every image a class")
    if array.dtype.kind == "S":
        array = np.char.decode(array, errors="backslashreplace")
    distinct, places = np.unique(array.ravel().astype(str), return_inverse=True)
    # 7, 7.0 and 7.000e+00 are one class.
    texts = [f"{float(own):.15g}" if _DECIMAL.fullmatch(own) else own for own in distinct.tolist()]
    return [texts[place] for place in places.tolist()]


def _read_labels(path: FilePath, part: str, encoding: str) -> Any:
    check_readable(path)
    name = display_name(path)
    with reading(path) as file:
        start = file.peek(8)
        if is_npz(start):
            return arrays.read_npz_labels(file, name, part)
        if arrays.is_idx(start) or is_npy(start):
            return (arrays.read_idx if arrays.is_idx(start) else read_npy)(file, name)
        return tables.read_labels(numbered_lines(decode(file, name, encoding)), name)


def _read_array(path: FilePath, part: str, shape: Any, options: Mapping[str, Any]) -> tuple[np.ndarray, Any]:
    name = display_name(path)
    with reading(path) as file:
        start = file.peek(8)
        if is_npz(start):
            return arrays.read_npz(file, name, part)
        if arrays.is_idx(start) or is_npy(start):
            return (arrays.read_idx if arrays.is_idx(start) else read_npy)(file, name), None
        lines = numbered_lines(decode(file, name, options.get("encoding", "utf-8")))
        return tables.read_table(lines, name, shape and shape[0] * shape[1], options.get("label_column"))


def _labels_beside(path: Path) -> Path | None:
    names = (re.sub(images, labels, path.name) for images, labels in _USUAL_NAMES)
    return next((path.with_name(name) for name in names if name != path.name and path.with_name(name).is_file()), None)


def _as_emnist(found: ImageSet, path: Path) -> ImageSet:
    """EMNIST stores its images transposed, and its classes as numbers, which a file beside it maps to characters."""
    assert found.array is not None
    labels, mapping = found.labels, path.with_name("-".join([*path.name.split("-")[:2], "mapping.txt"]))
    if labels and mapping.is_file():
        rows = (re.match(r"(\d+)\s+(\d{2,3})\b", line) for _, line in filled_lines(mapping))
        characters = {row[1]: chr(int(row[2])) for row in rows if row}
        labels = [characters.get(label, label) for label in labels]
    return found._replace(array=np.ascontiguousarray(found.array.swapaxes(1, 2)), labels=labels)


def read_set(images: Any, labels: Any, part: str, options: Mapping[str, Any], frame: Frame | None = None) -> ImageSet:
    """`images` is a path, an array, or a list of pictures. `labels` is a path or a list.

    Flat rows have the shape in the options, or that of a model's `frame` if it is no square, or are square.
    """
    oblong = frame.shape if frame and frame.height != frame.width else None
    shape = arrays.parse_shape(options["shape"]) if "shape" in options else oblong
    name, inside = display_name(images) if _is_path(images) else "the images", None
    if _is_path(images) and os.path.isdir(images):
        found = _from_folder(Path(images))
    elif _is_path(images) and _is_gnt(images):
        found = _from_gnt(name, [images])
    elif _is_path(images) and Path(images).suffix.lower() in SUFFIXES:
        raise InputError(f"{name}: is one picture; give a folder with a folder of pictures for each class")
    elif isinstance(images, list | tuple) and not _is_uniform(images):
        found = ImageSet(name, None, None, lambda: images)
    else:
        if _is_path(images):
            check_readable(images)
            labels = _labels_beside(Path(images)) if labels is None else labels
        array, inside = _read_array(images, part, shape, options) if _is_path(images) else (np.asarray(images), None)
        found = ImageSet(name, None, arrays.as_ink(array, name, shape))
    source = name if labels is None else display_name(labels) if _is_path(labels) else "the labels"
    labels = _read_labels(labels, part, options.get("encoding", "utf-8")) if _is_path(labels) else labels
    if labels is not None or inside is not None:
        found = found._replace(labels=_texts(inside if labels is None else labels, source))
        count = sum(1 for _ in found.pictures()) if found.array is None else len(found.array)
        if len(found.labelled()) != count:
            raise DataError(
                f"{source}: {len(found.labelled()):,} labels for the {count:,} images of {name}; give one for each"
            )
    is_emnist = found.array is not None and _is_path(images) and Path(images).name.lower().startswith("emnist-")
    return _as_emnist(found, Path(images)) if is_emnist else found
