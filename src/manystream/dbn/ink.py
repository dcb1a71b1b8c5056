"""From a picture as people scan, photograph or draw it, to ink: bytes that are 0 on the paper and 255 on strokes."""

import io
import os
import sys
import warnings
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from manystream.dbn.borders import bare_sheet
from manystream.runtime.errors import DataError, InputError
from manystream.runtime.files import check_readable, display_name

MAX_PIXELS = 128_000_000
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pbm", ".pgm", ".ppm", ".pnm")
_WORKING_PIXELS = 2_000_000  # larger pictures are reduced first
_MOST_PIPED_BYTES = 8 * MAX_PIXELS
_LEAST_CONTRAST = 0.06
_TIFF_SUBFILE_TYPE = 254
_COARSE = 48  # pixels along the longer side of the map of lighting


def _has_more_pages(image: Any) -> bool:
    """A camera's JPEG and a scanner's TIFF may hold a preview too, which is no page."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return False
    image.seek(1)
    is_preview = image.format == "TIFF" and image.tag_v2.get(_TIFF_SUBFILE_TYPE, 0) & 1
    image.seek(0)
    return not is_preview


def _read_grey(file: Any, name: str) -> np.ndarray:
    too_large = InputError(f"{name}: over {MAX_PIXELS:,} pixels, perhaps a decompression bomb; scale it down")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            if _has_more_pages(image):
                raise InputError(f"{name}: holds several pages or frames; save each as a picture of its own")
            reduction = max(1, int((image.width * image.height / _WORKING_PIXELS) ** 0.5))
            image.draft(None, (image.width // reduction, image.height // reduction))  # JPEG decodes at that size
            return _grey(ImageOps.exif_transpose(image))
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise InputError(f"{name}: not an image that can be read; save it as PNG, JPEG, TIFF, BMP or WebP") from None
    except Exception as error:  # each of Pillow's decoders fails in ways of its own
        raise InputError(f"{name}: the image is damaged or cut short ({error}); save it again") from None


def _grey(image: Image.Image) -> np.ndarray:
    """From 0 to 1. What is transparent is paper."""
    if image.mode == "F" or image.mode.startswith("I"):
        return _from_numbers(np.asarray(image))
    if image.mode == "LAB":  # which Pillow does not convert
        image = image.getchannel("L")
    image = image.convert("RGBA").convert("LA") if image.has_transparency_data else image.convert("L")
    if (reduction := int((image.width * image.height / _WORKING_PIXELS) ** 0.5)) > 1:
        image = image.reduce(reduction)
    values = np.asarray(image, np.float32) / 255
    if values.ndim == 2:
        return values
    grey, alpha = values[..., 0], values[..., 1]
    solid = grey[alpha >= alpha.max() / 2]
    if np.ptp(solid) < 0.25 and alpha.min() < alpha.max() / 2:  # strokes of one colour, on nothing
        return alpha
    return alpha * grey + (1 - alpha) * np.median(solid)


def _from_numbers(array: np.ndarray) -> np.ndarray:
    values = np.nan_to_num(array.astype(np.float32), posinf=0, neginf=0)
    return values / (np.abs(values).max() or 1)


def border_of(images: np.ndarray) -> np.ndarray:
    return np.concatenate([images[..., 0, :], images[..., -1, :], images[..., 0], images[..., -1]], axis=-1)


def _lighting(light_ink: np.ndarray) -> np.ndarray | float:
    """The paper's brightness: what remains when all that is narrower than half the picture is taken away."""
    height, width = light_ink.shape
    if max(height, width) < 2 * _COARSE:
        return 0.0
    from scipy import ndimage

    size = [max(1, side * _COARSE // max(height, width)) for side in (width, height)]
    coarse = np.asarray(Image.fromarray(light_ink).resize((size[0], size[1]), Image.Resampling.BOX))
    # Padding first keeps a slope whole up to the edge.
    paper = ndimage.grey_opening(np.pad(coarse, _COARSE // 2, "edge"), _COARSE // 2 + 1)
    paper = paper[_COARSE // 2 : -_COARSE // 2, _COARSE // 2 : -_COARSE // 2]
    return np.asarray(Image.fromarray(paper).resize((width, height), Image.Resampling.BILINEAR))


def _standing_out(offsets: np.ndarray, least: float = 0) -> np.ndarray:
    """How far each pixel lies above the paper around it, beyond the `least` that counts."""
    above = np.maximum(offsets, 0)
    above -= _lighting(above) + least
    return np.maximum(above, 0, out=above)


def _separated(grey: np.ndarray, name: str) -> np.ndarray:
    """The sheet's edge is paper. Ink is on the side where pixels lie furthest from the paper around them."""
    grey = bare_sheet(grey)
    offsets, grain = grey - np.median(border_of(grey)), 4 * float(np.quantile(np.abs(np.diff(border_of(grey))), 0.5))
    small = np.asarray(Image.fromarray(offsets).reduce(max(1, min(grey.shape) // (2 * _COARSE))))
    offsets *= max((1, -1), key=lambda sign: np.square(np.square(_standing_out(sign * small))).sum())
    ink = _standing_out(offsets, grain)
    if (peak := ink.max()) < max(_LEAST_CONTRAST - grain, grain):
        raise DataError(f"{name}: the image is blank, or its ink is too faint; give one with a character on it")
    ink *= 255 / peak
    return np.rint(ink, out=ink).astype(np.uint8)


def name_of(image: Any) -> str:
    return display_name(image) if isinstance(image, str | os.PathLike) else "the image"


def ink_of(image: Any, name: str | None = None) -> np.ndarray:
    """`image` is a path, an open file, a Pillow image, or an array of height x width, with or without channels."""
    name = name or name_of(image)
    if isinstance(image, str | os.PathLike):
        check_readable(image)
        image = io.BytesIO(sys.stdin.buffer.read(_MOST_PIPED_BYTES)) if image == "-" else image
    if isinstance(image, str | os.PathLike) or hasattr(image, "read"):
        return _separated(_read_grey(image, name), name)
    if isinstance(image, Image.Image):
        return _separated(_grey(ImageOps.exif_transpose(image)), name)
    array = np.asarray(image)
    if (
        array.dtype.kind not in "biuf"
        or not array.size
        or array.ndim < 2
        or array.shape[2:] not in ((), (1,), (3,), (4,))
    ):
        raise DataError(f"{name}: an array of shape {array.shape} is no image; give height x width numbers")
    if array.shape[2:] in ((3,), (4,)):
        colours = array if array.dtype == np.uint8 else (_from_numbers(array).clip(0, 1) * 255).astype(np.uint8)
        return _separated(_grey(Image.fromarray(colours)), name)
    return _separated(_from_numbers(array.reshape(array.shape[:2])), name)
