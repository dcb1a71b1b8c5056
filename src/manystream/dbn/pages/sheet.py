"""Turn a photograph of a page into ink, however unevenly the page is lit."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from manystream.dbn.borders import inside_borders
from manystream.dbn.ink import MIN_CONTRAST, blank_error, edge_pixels, is_ink_darker, name_of
from manystream.dbn.pages.stationery import erase_stationery
from manystream.dbn.pictures import read_picture

_LIGHTING_PIXELS = 80_000  # of the map of the paper's brightness
_MIN_WINDOW = 15  # pixels; whatever is wider than the window in both directions is paper
_DARKEST_PAPER = 0.1
_NOISE_DEVIATIONS = 5  # by which ink must stand out
_SAMPLED_PIXELS = 40_000


class Sheet(NamedTuple):
    """The writing in a picture. A point (y, x) of `ink` lies at ((y, x) + corner) · scale in the picture."""

    name: str  # for messages
    ink: np.ndarray
    corner: tuple[int, int]
    scale: float


def _sample(values: np.ndarray) -> np.ndarray:
    """Return some of the values, picked at random, since a stride could fall in step with a grid."""
    if values.size <= _SAMPLED_PIXELS:
        return values
    return values.ravel()[np.random.default_rng(0).integers(values.size, size=_SAMPLED_PIXELS)]


def _closing(grey: np.ndarray, window: int) -> np.ndarray:
    """Return the picture without what is dark and narrower than the window. The padding keeps a slope at the edge."""
    half = window // 2
    return ndimage.grey_closing(np.pad(grey, half, "edge"), 2 * half + 1)[half:-half, half:-half]


def _tightest_closing(grey: np.ndarray) -> np.ndarray:
    """Return the closing with a window that is just wide enough for the strokes, so that it follows small shadows."""
    window = max(_MIN_WINDOW, min(min(grey.shape) // 2, max(max(grey.shape) // 4, 4 * _MIN_WINDOW)))
    paper = _closing(grey, window)
    contrast = paper - grey
    strokes = np.nonzero(contrast > 0.6 * contrast.max())
    while (window := window // 2) >= _MIN_WINDOW // 2:
        tighter = _closing(grey, window)
        if ((tighter - grey)[strokes] < 0.65 * contrast[strokes]).any():
            break
        paper = tighter
    return paper


def _paper_under(dark_ink: np.ndarray) -> np.ndarray:
    """Return the paper's brightness at each pixel. A closing fills in the strokes, and keeps the edge of a shadow."""
    height, width = dark_ink.shape
    reduction = max(1, min(round((dark_ink.size / _LIGHTING_PIXELS) ** 0.5), min(height, width) // 16))
    coarse = np.asarray(Image.fromarray(dark_ink).reduce(reduction))
    if min(coarse.shape) > 4 * _MIN_WINDOW:
        coarse = ndimage.uniform_filter(coarse, 3)  # so that the closing does not follow the grain's peaks
    paper = _tightest_closing(coarse)
    box = 0, 0, width / reduction, height / reduction
    return np.asarray(Image.fromarray(paper).resize((width, height), Image.Resampling.BILINEAR, box))


def _contrast(grey: np.ndarray) -> tuple[np.ndarray, float]:
    """Return how much each pixel stands out from the paper towards the ink, and the deviation of the grain."""
    is_darker = is_ink_darker(grey - np.median(edge_pixels(grey)))
    dark_ink = grey if is_darker else 1 - grey
    paper = _paper_under(dark_ink)
    contrast = paper - dark_ink
    if is_darker:  # light multiplies the paper and the ink alike
        contrast /= np.maximum(paper, np.float32(_DARKEST_PAPER))
    lowest, low = np.quantile(_sample(contrast), [0.023, 0.31])  # of a Gaussian, −2 and −0.5 deviations
    grain = float(low - lowest) / 1.5
    contrast -= np.float32(low + 1.5 * grain)
    return contrast, grain


def _usual_peak(contrast: np.ndarray) -> float:
    """Return the contrast in the middle of a usual stroke."""
    peak = contrast.max()
    return float(np.quantile(_sample(contrast[contrast >= 0.4 * peak]), 0.9)) if peak > 0 else 0.0


def _as_ink(contrast: np.ndarray, peak: float) -> np.ndarray:
    return np.clip(contrast * np.float32(255 / peak), 0, 255).astype(np.uint8)


def sheet_of(image: Any, has_square_characters: bool) -> Sheet:
    """Return the writing in a picture, without borders, rules and boxes. `image` is what `read_picture` takes."""
    name = name_of(image)
    picture = read_picture(image, name)
    grey, corner = inside_borders(picture.grey)
    contrast, grain = _contrast(grey)
    faintest = max(MIN_CONTRAST, _NOISE_DEVIATIONS * grain)
    peak = _usual_peak(contrast)
    if peak < faintest:
        raise blank_error(name)
    ink = _as_ink(contrast, peak)
    if erase_stationery(ink, 255 * 2 * grain / peak, has_square_characters):
        writing_peak = _usual_peak(ink)  # a pencil may be paler than the printed lines
        if writing_peak * peak / 255 < faintest:
            raise blank_error(name)
        ink = _as_ink(ink, writing_peak)
    return Sheet(name, ink, corner, picture.scale)
