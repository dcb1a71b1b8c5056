"""IDX and NumPy files, and arrays of pixels in any range, polarity and shape."""

import math
import re
from typing import IO

import numpy as np

from manystream.dbn.ink import border_of
from manystream.runtime.errors import DataError, InputError, OptionError
from manystream.runtime.numpy_files import exactly, opening_npz, read_array

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_IMAGE_KEYS = ("x_{}", "{}_x", "{}_images", "images", "x", "data", "arr_0")
_LABEL_KEYS = ("y_{}", "{}_y", "{}_labels", "labels", "y", "target", "arr_1")
_AT_A_TIME = 1 << 22  # pixels


def is_idx(start: bytes) -> bool:
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _IDX_TYPES and 1 <= start[3] <= 4


def read_idx(file: IO[bytes], name: str) -> np.ndarray:
    _, _, kind, axes = file.read(4)
    shape = tuple(np.frombuffer(exactly(file, 4 * axes, name), ">u4").tolist())
    array = read_array(file, shape, np.dtype(_IDX_TYPES[kind]), name).reshape(shape)
    if file.read(1):
        raise InputError(f"{name}: holds more than the {shape[0]:,} items that its header counts; write it again")
    return array


def read_npz(file: IO[bytes], name: str, part: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The images and labels. `part`, train or test, chooses in an archive that holds both."""
    with opening_npz(file, name) as members:
        images, labels = (
            next((members[own] for key in keys if (own := key.format(part)) in members), None)
            for keys in (_IMAGE_KEYS, _LABEL_KEYS)
        )
        if images is None:
            raise InputError(f"{name}: has no array named images, x or x_{part}; save one with numpy.savez")
        return images(), labels() if labels else None


def read_npz_labels(file: IO[bytes], name: str, part: str) -> np.ndarray:
    """Read an archive that was given for its labels. KMNIST's has one array, with no name."""
    with opening_npz(file, name) as members:
        keys = [key.format(part) for key in _LABEL_KEYS] + list(members) * (len(members) == 1)
        if (key := next(filter(members.__contains__, keys), None)) is None:
            raise InputError(f"{name}: has no array named labels, y or y_{part}; save one with numpy.savez")
        return members[key]()


def parse_shape(shape: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*([1-9]\d*)\s*[xX×,]\s*([1-9]\d*)\s*", str(shape))):
        raise OptionError(f"--shape cannot be {shape!r}; give the height and width, such as 20x16")
    return int(match[1]), int(match[2])


def _shaped(array: np.ndarray, name: str, shape: tuple[int, int] | None) -> np.ndarray:
    """[image, y, x]"""
    if array.ndim == 4 and array.shape[1] in (1, 3) and array.shape[3] > 4:  # PyTorch's order
        array = np.moveaxis(array, 1, 3)
    if array.ndim == 4 and array.shape[3] in (1, 3):
        array = array[..., 0] if array.shape[3] == 1 else array.mean(axis=3, dtype=np.float32)
    if array.ndim == 2:
        side = math.isqrt(array.shape[1])
        if math.prod(shape or (side, side)) != array.shape[1]:
            raise DataError(
                f"{name}: rows of {array.shape[1]} numbers are not images of that shape; give it with --shape"
            )
        array = array.reshape(-1, *(shape or (side, side)))
    if array.ndim != 3 or min(array.shape[1:]) < 2:
        raise DataError(f"{name}: holds an array of shape {array.shape}, not images; give the images before the labels")
    return array


def as_ink(array: np.ndarray, name: str, shape: tuple[int, int] | None) -> np.ndarray:
    """Bytes, with 0 for the paper. The range and the polarity are those of the whole set."""
    if array.dtype.kind not in "biuf" or not array.size:
        raise DataError(f"{name}: holds no images; give numbers, in an array of images x height x width")
    images = _shaped(array, name, shape)
    low, high = min(0.0, float(images.min())), float(images.max())
    if not math.isfinite(high - low):
        first = np.flatnonzero(~np.isfinite(images).all(axis=(1, 2)))[0]
        raise DataError(f"{name}, image {first + 1}: has a pixel that is NaN or infinite; replace it with a number")
    if high == images.min():
        raise DataError(f"{name}: every image is blank; give images with characters on them")
    scale = 1 if low == 0 and 128 <= high <= 255 else 255 / (high - low)
    ink, step = images, -(-_AT_A_TIME // images[0].size)
    if images.dtype != np.uint8 or scale != 1:
        ink = np.empty(images.shape, np.uint8)
        for at in range(0, len(ink), step):
            ink[at : at + step] = (images[at : at + step] - np.float32(low)) * np.float32(scale) + 0.5
    return 255 - ink if np.median(border_of(ink[:: -(-len(ink) // 1000)])) > 127 else ink
