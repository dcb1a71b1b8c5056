"""IDX and NumPy files, and arrays of pixels in any range, polarity and shape."""

import math
import re
from collections.abc import Container
from typing import IO

import numpy as np

from manystream.dbn.ink import edge_pixels
from manystream.kernels.glyphs import Shape
from manystream.runtime.errors import DataError, InputError, OptionError
from manystream.runtime.numpy_files import exactly, opening_npz, read_array
from manystream.runtime.wording import counted

_IDX_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}

# The names of arrays in an archive, in order of preference. "{}" stands for "train" or "test".
_IMAGE_KEYS = ("x_{}", "{}_x", "{}_images", "images", "x", "data", "arr_0")
_LABEL_KEYS = ("y_{}", "{}_y", "{}_labels", "labels", "y", "target", "arr_1")

_PIXELS_PER_BATCH = 1 << 22
_POLARITY_SAMPLE = 1000  # images


def is_idx(start: bytes) -> bool:
    """Return whether a file that starts with these bytes is in the IDX format."""
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _IDX_DTYPES and 1 <= start[3] <= 4


def read_idx(file: IO[bytes], name: str) -> np.ndarray:
    """Read the array in a file for which `is_idx` holds."""
    _, _, dtype_code, axes = file.read(4)
    shape = tuple(np.frombuffer(exactly(file, 4 * axes, name), ">u4").tolist())
    array = read_array(file, shape, np.dtype(_IDX_DTYPES[dtype_code]), name).reshape(shape)
    if file.read(1):
        raise InputError(f"{name}: holds more than the {counted(shape[0], 'item')} in its header; write it again")
    return array


def _find_key(members: Container[str], patterns: tuple[str, ...], part: str) -> str | None:
    keys = (pattern.format(part) for pattern in patterns)
    return next((key for key in keys if key in members), None)


def read_npz(file: IO[bytes], name: str, part: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Read an archive's images, and its labels if it has any. `part`, "train" or "test", chooses between two sets."""
    with opening_npz(file, name) as members:
        image_key = _find_key(members, _IMAGE_KEYS, part)
        label_key = _find_key(members, _LABEL_KEYS, part)
        if image_key is None:
            raise InputError(f"{name}: has no array named images, x or x_{part}; save one with numpy.savez")
        images = members[image_key]()
        labels = None if label_key is None else members[label_key]()
        return images, labels


def read_npz_labels(file: IO[bytes], name: str, part: str) -> np.ndarray:
    """Read an archive that was given for its labels."""
    with opening_npz(file, name) as members:
        key = _find_key(members, _LABEL_KEYS, part)
        if key is None and len(members) == 1:  # KMNIST's has one array, with no name
            (key,) = members
        if key is None:
            raise InputError(f"{name}: has no array named labels, y or y_{part}; save one with numpy.savez")
        return members[key]()


def parse_shape(shape: str) -> Shape:
    """Return the height and the width in text such as "20x16"."""
    match = re.fullmatch(r"\s*([1-9]\d*)\s*[xX×,]\s*([1-9]\d*)\s*", str(shape))
    if not match:
        raise OptionError(f"--shape cannot be {shape!r}; give the height and width, such as 20x16")
    return int(match[1]), int(match[2])


def _merge_channels(images: np.ndarray) -> np.ndarray:
    """Return images of four axes without their axis of one or three channels, if they have one."""
    if images.shape[1] in (1, 3) and images.shape[3] > 4:  # PyTorch's order
        images = np.moveaxis(images, 1, 3)
    if images.shape[3] == 1:
        return images[..., 0]
    if images.shape[3] == 3:
        return images.mean(axis=3, dtype=np.float32)
    return images


def _unflatten(rows: np.ndarray, name: str, shape: Shape | None) -> np.ndarray:
    pixels = rows.shape[1]
    height, width = shape or (math.isqrt(pixels), math.isqrt(pixels))
    if height * width != pixels:
        raise DataError(
            f"{name}: rows of {counted(pixels, 'number')} are not images of {height}x{width}; "
            "give their height and width with --shape"
        )
    return rows.reshape(-1, height, width)


def _as_images(array: np.ndarray, name: str, shape: Shape | None) -> np.ndarray:
    """Return the array as [image, y, x]."""
    if array.ndim == 4:
        array = _merge_channels(array)
    elif array.ndim == 2:
        array = _unflatten(array, name, shape)
    if array.ndim != 3 or min(array.shape[1:]) < 2:
        raise DataError(f"{name}: holds an array of shape {array.shape}, not images; give the images before the labels")
    return array


def _to_bytes(images: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map the range from `low` to `high` to bytes, unless the values already look like bytes."""
    looks_like_bytes = low == 0 and 128 <= high <= 255
    scale = 1 if looks_like_bytes else 255 / (high - low)
    if images.dtype == np.uint8 and scale == 1:
        return images
    converted = np.empty(images.shape, np.uint8)
    batch_size = -(-_PIXELS_PER_BATCH // images[0].size)  # batches keep the temporary floats small
    for start in range(0, len(images), batch_size):
        batch = slice(start, start + batch_size)
        converted[batch] = (images[batch] - np.float32(low)) * np.float32(scale) + 0.5
    return converted


def _has_light_paper(images: np.ndarray) -> bool:
    stride = -(-len(images) // _POLARITY_SAMPLE)
    return bool(np.median(edge_pixels(images[::stride])) > 127)


def as_ink(array: np.ndarray, name: str, shape: Shape | None) -> np.ndarray:
    """Return a set as bytes of [image, y, x], with 0 for the paper. All its images share one range and one polarity.

    Flat rows have this `shape`, or are square if it is None.
    """
    if array.dtype.kind not in "biuf" or not array.size:
        raise DataError(f"{name}: holds no images; give numbers, in an array of images x height x width")
    images = _as_images(array, name, shape)
    low = min(0.0, float(images.min()))
    high = float(images.max())
    if not math.isfinite(high - low):
        first = np.flatnonzero(~np.isfinite(images).all(axis=(1, 2)))[0]
        raise DataError(f"{name}, image {first + 1}: has a pixel that is NaN or infinite; replace it with a number")
    if high == images.min():
        raise DataError(f"{name}: every image is blank; give images with characters on them")
    ink = _to_bytes(images, low, high)
    return 255 - ink if _has_light_paper(ink) else ink
