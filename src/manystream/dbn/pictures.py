"""Read a picture from a file, a Pillow image or an array, as grey values from 0 to 1."""

import io
import os
import sys
import warnings
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from manystream.runtime.errors import DataError, InputError
from manystream.runtime.files import FilePath, check_readable

MAX_PIXELS = 128_000_000
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pbm", ".pgm", ".ppm", ".pnm")

_WORKING_PIXELS = 2_000_000  # larger pictures are reduced first
_MAX_PIPED_BYTES = 8 * MAX_PIXELS
_TIFF_SUBFILE_TYPE = 254  # the tag whose lowest bit marks a preview
_ONE_COLOUR = 0.25  # the range of greys that count as one colour


class Picture(NamedTuple):
    """A picture, turned as its EXIF data says, and perhaps reduced."""

    grey: np.ndarray  # [y, x]
    scale: float = 1.0  # the original's pixels along the side of one of these


def _has_more_pages(image: Any) -> bool:
    """Return whether a file has a second page or frame. The preview in a camera's JPEG or a scanner's TIFF is none."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return False
    image.seek(1)
    is_preview = image.format == "TIFF" and image.tag_v2.get(_TIFF_SUBFILE_TYPE, 0) & 1
    image.seek(0)
    return not is_preview


def _reduction(image: Image.Image) -> int:
    """Return the whole number by which an image's sides are divided to bring it near the working size."""
    return max(1, int((image.width * image.height / _WORKING_PIXELS) ** 0.5))


def _scale_to_one(array: np.ndarray) -> np.ndarray:
    """Return the numbers divided by their largest magnitude, with 0 for any that is not finite."""
    values = np.nan_to_num(array.astype(np.float32), posinf=0, neginf=0)
    return values / (np.abs(values).max() or 1)


def _flatten_transparency(grey: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return a picture in which what was transparent is paper."""
    half_opaque = alpha.max() / 2
    opaque_greys = grey[alpha >= half_opaque]
    if np.ptp(opaque_greys) < _ONE_COLOUR and alpha.min() < half_opaque:  # strokes of one colour, on nothing
        return alpha
    return alpha * grey + (1 - alpha) * np.median(opaque_greys)


def _grey_from_pillow(image: Image.Image) -> np.ndarray:
    if image.mode == "F" or image.mode.startswith("I"):
        return _scale_to_one(np.asarray(image))
    if image.mode == "LAB":  # which Pillow does not convert
        image = image.getchannel("L")
    image = image.convert("RGBA").convert("LA") if image.has_transparency_data else image.convert("L")
    reduction = _reduction(image)
    if reduction > 1:
        image = image.reduce(reduction)
    values = np.asarray(image, np.float32) / 255
    if values.ndim == 2:
        return values
    return _flatten_transparency(grey=values[..., 0], alpha=values[..., 1])


def _from_pillow(image: Image.Image, longer_side: int) -> Picture:
    """`longer_side` is that of the original."""
    grey = _grey_from_pillow(ImageOps.exif_transpose(image))
    return Picture(grey, longer_side / max(grey.shape))


def _from_file(file: FilePath | IO[bytes], name: str) -> Picture:
    too_large = InputError(f"{name}: over {MAX_PIXELS:,} pixels, perhaps a decompression bomb; scale it down")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            if _has_more_pages(image):
                raise InputError(f"{name}: holds several pages or frames; save each as a picture of its own")
            longer_side = max(image.size)
            reduction = _reduction(image)
            image.draft(None, (image.width // reduction, image.height // reduction))  # JPEG decodes at that size
            return _from_pillow(image, longer_side)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise InputError(f"{name}: not an image that can be read; save it as PNG, JPEG, TIFF, BMP or WebP") from None
    except Exception as error:  # each of Pillow's decoders fails in different ways
        raise InputError(f"{name}: the image is damaged or cut short ({error}); save it again") from None


def _from_array(array: np.ndarray, name: str) -> Picture:
    is_grey = array.ndim == 2 or array.shape[2:] == (1,)
    has_colour = array.shape[2:] in ((3,), (4,))
    if array.dtype.kind not in "biuf" or not array.size or not (is_grey or has_colour):
        raise DataError(f"{name}: an array of shape {array.shape} is no image; give height x width numbers")
    if is_grey:
        return Picture(_scale_to_one(array.reshape(array.shape[:2])))
    if array.dtype != np.uint8:
        array = (_scale_to_one(array).clip(0, 1) * 255).astype(np.uint8)
    return _from_pillow(Image.fromarray(array), max(array.shape[:2]))


def read_picture(image: Any, name: str) -> Picture:
    """Return a picture as grey values. Errors call it `name`.

    `image` is a path, "-" for standard input, an open file, a Pillow image, or an array with or without channels.
    """
    if isinstance(image, str | os.PathLike):
        check_readable(image)
        file = io.BytesIO(sys.stdin.buffer.read(_MAX_PIPED_BYTES)) if image == "-" else image
        return _from_file(file, name)
    if hasattr(image, "read"):
        return _from_file(image, name)
    if isinstance(image, Image.Image):
        return _from_pillow(image, max(image.size))
    return _from_array(np.asarray(image), name)
