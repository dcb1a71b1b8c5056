"""Find the rows of writing on a sheet, and make a level, upright picture of each."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from manystream.dbn.borders import true_runs
from manystream.dbn.pages.blots import Blots, weighted_quantile

# These lengths are in heights of a character.
_SPECK = 0.05  # a blot with no longer side is dropped
_MIN_BODY = 0.3  # only blots that are larger decide where the rows are
_MAX_JOINED_HEIGHT = 1.3  # of a row whose characters have gaps from top to bottom
_MIN_DOUBLE_HEIGHT = 1.7  # of two rows that touch
_MIN_ROW_HEIGHT = 0.3
_MAX_DOT_DISTANCE = 0.35  # from its row
_MIN_LEVELLED_WIDTH = 2.5  # a shorter row does not show its slope, and a shorter one than the next not its slant
_MIN_DESLANTED_WIDTH = 1.6
_MARGIN = 0.15

_DEEP_VALLEY = 0.4  # the ink between two rows, as a share of that in their middles
_SLOPES = np.linspace(-0.2, 0.2, 81)  # of a row
_SLANTS = np.linspace(-0.7, 0.7, 29)  # of its strokes; positive ones lean to the right
_SAMPLED_PIXELS = 6000


class Row(NamedTuple):
    """The pixels of one row of writing."""

    y: np.ndarray
    x: np.ndarray
    ink: np.ndarray
    slope: float  # y − slope · x is the same along the row
    height: float  # of a usual character


class Strip(NamedTuple):
    """A row's picture. Its point (x, y, 1), times `to_sheet`, is the point (x, y) of the sheet."""

    ink: np.ndarray
    to_sheet: np.ndarray  # [3, 2]


def _best_shear(along: np.ndarray, across: np.ndarray, shears: np.ndarray, bin_width: float) -> float:
    """Return the shear s at which the points pile up most in a histogram of across − s · along."""
    sample = np.random.default_rng(0).permutation(len(along))[:_SAMPLED_PIXELS]
    dither = np.arange(len(sample)) * 0.618 % 1  # whole pixels would pile up best with no shear at all
    along = (along[sample] - along[sample].mean()).astype(np.float32)
    positions = (across[sample] + dither - shears[:, None] * along) / bin_width
    bins = (positions - positions.min()).astype(np.intp)
    piles = np.array([np.square(np.bincount(row)).sum() for row in bins], float)
    return float(shears[ndimage.gaussian_filter1d(piles, 1).argmax()])


def _join_thin_bands(bands: np.ndarray, size: float) -> list[list[int]]:
    """Join neighbouring bands, the closest first, while the whole is no higher than a character."""
    joined = bands.tolist()
    while True:
        gaps = [
            (lower[0] - upper[1], index)
            for index, (upper, lower) in enumerate(pairwise(joined))
            if lower[1] - upper[0] <= _MAX_JOINED_HEIGHT * size
        ]
        if not gaps:
            return joined
        _, index = min(gaps)
        joined[index : index + 2] = [[joined[index][0], joined[index + 1][1]]]


def _split_thick_band(profile: np.ndarray, top: int, bottom: int, size: float) -> list[list[int]]:
    """Cut a band into rows, wherever there is little ink between two of them."""
    bands = []
    pending = [[top, bottom]]
    margin = max(1, int(0.6 * size))
    while pending:
        top, bottom = pending.pop()
        if bottom - top > max(_MIN_DOUBLE_HEIGHT * size, 2 * margin):
            inside = profile[top:bottom]
            lower_peaks = np.minimum(np.maximum.accumulate(inside), np.maximum.accumulate(inside[::-1])[::-1])
            depths = (inside / np.maximum(lower_peaks, 1e-9))[margin:-margin]
            if depths.min() < _DEEP_VALLEY:
                valley = top + margin + int(depths.argmin())
                pending += [[valley, bottom], [top, valley]]
                continue
        bands.append([top, bottom])
    return bands


def _find_bands(levels: np.ndarray, size: float, is_one_row: bool) -> np.ndarray:
    """Return the top and the bottom of each row, as [row, 2], given the level of each pixel of the characters."""
    profile = np.bincount(levels.astype(int))
    runs = true_runs(profile > 0)
    if is_one_row:
        return np.array([[runs[0, 0], runs[-1, 1]]])
    smooth = ndimage.gaussian_filter1d(profile.astype(float), size / 12, mode="constant")
    joined = _join_thin_bands(runs, size)
    return np.array([band for top, bottom in joined for band in _split_thick_band(smooth, top, bottom, size)])


def _row_of_each_pixel(blots: Blots, levels: np.ndarray, bands: np.ndarray, size: float) -> np.ndarray:
    """Return each pixel's row, or −1. A blot goes whole to one row, unless it joins characters of two."""
    boundaries = (bands[1:, 0] + bands[:-1, 1]) / 2
    blot_levels = np.bincount(blots.blot, levels, len(blots.areas)) / np.maximum(blots.areas, 1)
    blot_rows = np.searchsorted(boundaries, blot_levels)
    distances = np.maximum(bands[blot_rows, 0] - blot_levels, blot_levels - bands[blot_rows, 1])
    blot_rows[(distances > _MAX_DOT_DISTANCE * size) | (np.maximum(blots.heights, blots.widths) <= _SPECK * size)] = -1
    is_double = blots.heights > _MIN_DOUBLE_HEIGHT * size
    return np.where(is_double[blots.blot], np.searchsorted(boundaries, levels), blot_rows[blots.blot])


def _character_height(blots: Blots, pixels: np.ndarray, band_height: float, are_square: bool) -> float:
    if are_square:
        return band_height
    areas = np.bincount(blots.blot[pixels], minlength=len(blots.areas))
    return float(np.clip(weighted_quantile(blots.heights, areas, 0.5), 0.6 * band_height, band_height))


def find_rows(blots: Blots, size: float, are_square: bool, is_one_row: bool) -> list[Row]:
    """Return the rows, from the top down. `size` is a character's usual height."""
    is_body = (np.maximum(blots.heights, blots.widths) >= _MIN_BODY * size)[blots.blot]
    y, x = blots.y[is_body], blots.x[is_body]
    slope = 0.0
    if np.ptp(x) > _MIN_LEVELLED_WIDTH * size:
        slope = _best_shear(x, y, _SLOPES, bin_width=max(1, size / 8))
    levels = blots.y - slope * blots.x
    levels -= levels.min()
    bands = _find_bands(levels[is_body], size, is_one_row)
    pixel_rows = _row_of_each_pixel(blots, levels, bands, size)
    order = np.argsort(pixel_rows.astype(np.int16), kind="stable")
    bounds = np.searchsorted(pixel_rows[order], np.arange(len(bands) + 1))
    rows = []
    for (top, bottom), (first, stop) in zip(bands.tolist(), pairwise(bounds.tolist()), strict=True):
        pixels = order[first:stop]
        if len(pixels) and (are_square or bottom - top >= _MIN_ROW_HEIGHT * size):
            band_height = max(bottom - top, size * are_square)
            height = _character_height(blots, pixels, band_height, are_square)
            rows.append(Row(blots.y[pixels], blots.x[pixels], blots.ink[pixels], slope, height))
    return rows


def slant_of(row: Row) -> float:
    """Return by how much a row's strokes lean to the right, in pixels for each pixel of height."""
    if np.ptp(row.x) < _MIN_DESLANTED_WIDTH * row.height:
        return 0.0
    return _best_shear(row.slope * row.x - row.y, row.x, _SLANTS, bin_width=max(1, row.height / 16))


def straighten(row: Row, slant: float, character_height: int) -> Strip:
    """Return a picture of the row in which it is level, has no slant, and has characters of this height."""
    top, left = row.y.min(), row.x.min()
    crop = np.zeros((row.y.max() + 1 - top, row.x.max() + 1 - left), np.uint8)
    crop[row.y - top, row.x - left] = row.ink
    scale = character_height / row.height
    level = np.array([[1, -row.slope], [0, 1]])  # (x, y) → (x, y − slope · x)
    to_strip = level @ np.array([[1, 0], [slant, 1]]) * scale
    stride = 1 + len(row.x) // (4 * _SAMPLED_PIXELS)
    points = np.column_stack([row.x[::stride] - left, row.y[::stride] - top]) @ to_strip
    margin = _MARGIN * character_height
    corner = points.min(axis=0) - margin
    width, height = np.ceil(points.max(axis=0) + margin + scale - corner).astype(int).tolist()
    from_strip = np.linalg.inv(to_strip)
    to_crop = np.vstack([from_strip, corner @ from_strip])

    reduction = max(1, int(1.25 / scale))  # interpolation alone would skip thin strokes
    reduced = Image.fromarray(crop).reduce(reduction)
    coefficients = (to_crop / reduction).T.ravel().tolist()
    strip = reduced.transform((width, height), Image.Transform.AFFINE, coefficients, Image.Resampling.BICUBIC)
    to_crop[2] += left, top
    gain = 255 / max(1, strip.getextrema()[1])  # type: ignore[type-var, operator]
    return Strip(np.array(strip.point(lambda value: min(255, round(gain * value)))), to_crop)
