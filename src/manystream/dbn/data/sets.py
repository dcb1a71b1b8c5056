"""Find out in which form a set of images comes, and read it with its labels."""

import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from manystream.dbn.data import arrays, listings, tables
from manystream.dbn.data.gnt import is_gnt, read_gnt
from manystream.dbn.data.image_set import ImageSet, stretch_contrast
from manystream.dbn.data.labels import emnist_characters, find_label_file, labels_as_text, read_label_file
from manystream.dbn.frame import Frame
from manystream.dbn.pictures import SUFFIXES
from manystream.kernels.glyphs import Shape
from manystream.runtime.batches import name_as_text
from manystream.runtime.errors import DataError, InputError
from manystream.runtime.files import FilePath, check_readable, decode, display_name, numbered_lines, reading
from manystream.runtime.numpy_files import is_npy, is_npz, read_npy
from manystream.runtime.wording import counted

_DEFAULT_ENCODING = "utf-8"
_LINES_TO_TELL_LISTING = 10


def is_path(source: object) -> TypeGuard[FilePath]:
    """Return whether images or labels were given as a path, and not as data in memory."""
    return isinstance(source, str | os.PathLike)


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _from_gnt(name: str, files: Sequence[FilePath]) -> ImageSet:
    labels = [label for file in files for label, _ in read_gnt(file)]
    if not labels:
        raise InputError(f"{name}: holds no samples; fetch it again")

    def read_inks() -> Iterator[np.ndarray]:
        for file in files:
            for _, ink in read_gnt(file):
                yield ink

    return ImageSet(name, labels, pictures=read_inks, to_ink=stretch_contrast)


def _should_enter(parent: Path, folder_name: str) -> bool:
    """Return whether a folder is neither hidden nor a link back to the resolved `parent` or to a folder above it."""
    if folder_name.startswith((".", "__MACOSX")):
        return False
    return not parent.is_relative_to((parent / folder_name).resolve())


def _files_under(folder: Path) -> Iterator[Path]:
    """Yield the files at any depth that are not hidden, in order of their names."""
    for parent, folder_names, file_names in os.walk(folder, followlinks=True):
        resolved_parent = Path(parent).resolve()
        folder_names[:] = sorted(name for name in folder_names if _should_enter(resolved_parent, name))
        yield from (Path(parent, name) for name in sorted(file_names) if not name.startswith("."))


def _labels_from_folders(folder: Path, pictures: list[Path]) -> list[str] | None:
    """Return the name of the top folder that each picture is in, or None if they all lie directly in `folder`."""
    relative_paths = [picture.relative_to(folder).parts for picture in pictures]
    classes = {parts[0] for parts in relative_paths if len(parts) > 1}
    if not classes:
        return None
    for parts in relative_paths:
        if len(parts) == 1:
            raise InputError(f"{folder / parts[0]}: is in no class's folder; move it into one, or away")
    has_training_folder = any(name.lower() in ("train", "training") for name in classes)
    if has_training_folder and all(len(parts) > 2 for parts in relative_paths):
        raise InputError(f"{folder}: holds whole sets, not classes; give one of {', '.join(sorted(classes))} in it")
    return [unicodedata.normalize("NFC", name_as_text(parts[0])) for parts in relative_paths]


def _from_folder(folder: Path) -> ImageSet:
    files = list(_files_under(folder))
    pictures = [file for file in files if _is_picture(file)]
    if pictures:
        return ImageSet(str(folder), _labels_from_folders(folder, pictures), pictures=lambda: pictures)
    gnt_files = [file for file in files if is_gnt(file)]
    if not gnt_files:
        raise InputError(f"{folder}: holds no images or GNT files; give a folder of them, or the path of one data file")
    return _from_gnt(str(folder), gnt_files)


def pictures_under(folder: Path) -> list[Path]:
    """Return the pictures at any depth in a folder, in order of their names."""
    return [file for file in _files_under(folder) if _is_picture(file)]


def _from_listing(table: FilePath, folder: Path | None, options: Mapping[str, Any]) -> ImageSet | None:
    """Return the pictures that a table lists, or None if it is no such table. They lie in `folder`, or beside it."""
    if not os.path.isfile(table):
        return None
    name = display_name(table)
    encoding = options.get("encoding", _DEFAULT_ENCODING)
    pictures = pictures_under(folder) if folder else []
    stems = {picture.stem for picture in pictures}
    with reading(table) as file:
        start = file.peek(8)
        if is_npz(start) or is_npy(start) or arrays.is_idx(start):
            return None
        lines = numbered_lines(decode(file, name, encoding))
        first_lines = list(islice(lines, _LINES_TO_TELL_LISTING))
        if not listings.may_be_listing(first_lines, stems):
            return None
        listing = listings.read_listing(chain(first_lines, lines), name, stems, options.get("label_column"))
    if listing is None:
        return None
    beside = Path(table).parent
    if folder is None or all((beside / file).is_file() and not (folder / file).is_file() for file in listing.files):
        folder = beside
        if not all((folder / file).is_file() for file in listing.files):
            pictures = pictures_under(folder)
    listed = listings.find_pictures(listing, folder, pictures)
    return ImageSet(name, labels_as_text(listing.labels, name), pictures=lambda: listed)


def _is_one_array(images: Iterable[Any]) -> bool:
    """Return whether a list holds only arrays or nested lists, all of one shape."""
    shapes = {np.shape(image) if isinstance(image, list | tuple | np.ndarray) else None for image in images}
    return len(shapes) <= 1 and None not in shapes


def _from_memory(images: Any, shape: Shape | None) -> ImageSet:
    name = "the images"
    if isinstance(images, list | tuple) and not _is_one_array(images):
        return ImageSet(name, labels=None, pictures=lambda: images)
    return ImageSet(name, labels=None, array=arrays.as_ink(np.asarray(images), name, shape))


def _read_array_file(
    path: FilePath, part: str, shape: Shape | None, options: Mapping[str, Any]
) -> tuple[np.ndarray, ArrayLike | None]:
    """Read the pixels in an IDX, NumPy or CSV file, and the labels if it holds any."""
    check_readable(path)
    name = display_name(path)
    with reading(path) as file:
        start = file.peek(8)
        if is_npz(start):
            return arrays.read_npz(file, name, part)
        if arrays.is_idx(start):
            return arrays.read_idx(file, name), None
        if is_npy(start):
            return read_npy(file, name), None
        lines = numbered_lines(decode(file, name, options.get("encoding", _DEFAULT_ENCODING)))
        pixels = shape[0] * shape[1] if shape else None
        return tables.read_table(lines, name, pixels, options.get("label_column"))


def _with_labels(image_set: ImageSet, labels: ArrayLike, source: str) -> ImageSet:
    """Return the set with these labels in place of any that it had. Errors say that they come from `source`."""
    texts = labels_as_text(labels, source)
    count = image_set.count_images()
    if len(texts) != count:
        raise DataError(
            f"{source}: {counted(len(texts), 'label')} for the {counted(count, 'image')} of {image_set.name}; "
            "give one for each"
        )
    return image_set._replace(labels=texts)


def _with_separate_labels(image_set: ImageSet, labels: Any, part: str, options: Mapping[str, Any]) -> ImageSet:
    """Return the set with the labels in a file or in memory, or as it is if `labels` is None."""
    if labels is None:
        return image_set
    if is_path(labels):
        values = read_label_file(labels, part, options.get("encoding", _DEFAULT_ENCODING))
        return _with_labels(image_set, values, display_name(labels))
    return _with_labels(image_set, labels, "the labels")


def _from_array_file(
    path: FilePath, labels: Any, part: str, shape: Shape | None, options: Mapping[str, Any]
) -> ImageSet:
    """Read an IDX, NumPy or CSV file. Its labels are `labels`, or else those beside it, or else those inside it."""
    name = display_name(path)
    pixels, labels_inside = _read_array_file(path, part, shape, options)
    ink = arrays.as_ink(pixels, name, shape)
    image_set = ImageSet(name, labels=None, array=ink)
    if labels is None:
        labels = find_label_file(Path(path))
    if labels is None and labels_inside is not None:
        image_set = _with_labels(image_set, labels_inside, name)
    else:
        image_set = _with_separate_labels(image_set, labels, part, options)
    if Path(path).name.lower().startswith("emnist-"):
        return _as_emnist(image_set, ink, Path(path))
    return image_set


def _as_emnist(image_set: ImageSet, ink: np.ndarray, path: Path) -> ImageSet:
    """Turn EMNIST's transposed images upright, and its class numbers into characters."""
    labels = image_set.labels
    if labels:
        characters = emnist_characters(path)
        labels = [characters.get(label, label) for label in labels]
    return image_set._replace(array=np.ascontiguousarray(ink.swapaxes(1, 2)), labels=labels)


def _shape_of_flat_rows(options: Mapping[str, Any], frame: Frame | None) -> Shape | None:
    """Return the shape in the options, or that of a model's frame if it is oblong. None stands for any square."""
    if "shape" in options:
        return arrays.parse_shape(options["shape"])
    if frame and frame.height != frame.width:
        return frame.shape
    return None


def read_set(images: Any, labels: Any, part: str, options: Mapping[str, Any], frame: Frame | None = None) -> ImageSet:
    """Read a set of images. `images` is a path, an array or a list of pictures, and `labels` a path, a list or None.

    `part`, "train" or "test", chooses in an archive that holds both. `options` are `ReadOptions`, and `frame` is that
    of the model for which the images are meant.
    """
    shape = _shape_of_flat_rows(options, frame)
    listed = None
    if is_path(images) and is_path(labels) and os.path.isdir(images):
        listed = _from_listing(labels, Path(images), options)
    elif is_path(images) and labels is None and not is_gnt(images) and not _is_picture(Path(images)):
        listed = _from_listing(images, None, options)
    if listed:
        return listed
    if not is_path(images):
        image_set = _from_memory(images, shape)
    elif os.path.isdir(images):
        image_set = _from_folder(Path(images))
    elif is_gnt(images):
        image_set = _from_gnt(display_name(images), [images])
    elif _is_picture(Path(images)):
        raise InputError(
            f"{display_name(images)}: is one picture; give a folder with a folder of pictures for each class"
        )
    else:
        return _from_array_file(images, labels, part, shape, options)
    return _with_separate_labels(image_set, labels, part, options)
