"""Turn a scan, a photograph or a drawing into ink: bytes that are 0 on the paper and up to 255 on strokes."""

import os
from typing import Any

import numpy as np
from PIL import Image

from manystream.dbn.borders import bare_sheet
from manystream.dbn.pictures import read_picture
from manystream.runtime.errors import DataError
from manystream.runtime.files import display_name

MIN_CONTRAST = 0.06
_LIGHTING_SIDE = 48  # pixels along the longer side of the map of lighting


def edge_pixels(images: np.ndarray) -> np.ndarray:
    """Return the pixels along the four edges of an image, or of each of several."""
    return np.concatenate([images[..., 0, :], images[..., -1, :], images[..., 0], images[..., -1]], axis=-1)


def _lighting(light_ink: np.ndarray) -> np.ndarray | float:
    """Return the paper's brightness under light ink: what is left once all narrower than half the picture is gone."""
    height, width = light_ink.shape
    longer_side = max(height, width)
    if longer_side < 2 * _LIGHTING_SIDE:
        return 0.0
    from scipy import ndimage

    coarse_width = max(1, width * _LIGHTING_SIDE // longer_side)
    coarse_height = max(1, height * _LIGHTING_SIDE // longer_side)
    coarse = np.asarray(Image.fromarray(light_ink).resize((coarse_width, coarse_height), Image.Resampling.BOX))
    half = _LIGHTING_SIDE // 2
    paper = ndimage.grey_opening(np.pad(coarse, half, "edge"), half + 1)  # the padding keeps a slope whole at the edge
    paper = paper[half:-half, half:-half]
    return np.asarray(Image.fromarray(paper).resize((width, height), Image.Resampling.BILINEAR))


def _height_above_paper(offsets: np.ndarray, noise: float = 0) -> np.ndarray:
    """Return how far each pixel lies above the paper around it, less the `noise`, and never below 0."""
    heights = np.maximum(offsets, 0)
    heights -= _lighting(heights) + noise
    return np.maximum(heights, 0, out=heights)


def _block_maxima(values: np.ndarray, side: int) -> np.ndarray:
    """Return the largest value in each whole square of this side."""
    for _ in range(2):
        values = np.ascontiguousarray(
            values[: len(values) // side * side].reshape(-1, side, values.shape[1]).max(axis=1).T
        )
    return values


def is_ink_darker(offsets: np.ndarray) -> bool:
    """Return whether the pixels that lie furthest from the paper around them are darker than it."""
    reduction = max(1, min(offsets.shape) // (2 * _LIGHTING_SIDE))
    lightest = _block_maxima(offsets, reduction)  # a mean would blend thin strokes into the paper
    darkest = _block_maxima(-offsets, reduction)
    # Fourth powers let a few strong strokes outweigh wide, faint shading.
    light_strength = np.square(np.square(_height_above_paper(lightest))).sum()
    dark_strength = np.square(np.square(_height_above_paper(darkest))).sum()
    return bool(dark_strength > light_strength)


def name_of(image: Any) -> str:
    """Return what messages call an image."""
    return display_name(image) if isinstance(image, str | os.PathLike) else "the image"


def blank_error(name: str) -> DataError:
    """Return the error for an image with no writing."""
    return DataError(f"{name}: the image is blank, or its ink is too faint; give one with a character on it")


def _separate_ink(grey: np.ndarray, name: str) -> np.ndarray:
    """Return the ink on a sheet whose edges are paper."""
    edge = edge_pixels(grey)
    offsets = grey - np.median(edge)
    grain = 4 * float(np.quantile(np.abs(np.diff(edge)), 0.5))
    if is_ink_darker(offsets):
        offsets *= -1
    ink = _height_above_paper(offsets, noise=grain)
    peak = ink.max()
    if peak < max(MIN_CONTRAST - grain, grain):
        raise blank_error(name)
    ink *= 255 / peak
    return np.rint(ink, out=ink).astype(np.uint8)


def ink_of(image: Any) -> np.ndarray:
    """Return the ink of a picture, as [y, x]. `image` is anything that `read_picture` takes."""
    name = name_of(image)
    return _separate_ink(bare_sheet(read_picture(image, name).grey), name)
