"""Decimal points, commas and minus signs. They are told by their size and place, which a frame does not show."""

from typing import NamedTuple

import numpy as np

from manystream.dbn.frame import stroke_width
from manystream.dbn.pages.blots import Blots

# These lengths are in heights of a character.
_MIN_BODY_HEIGHT = 0.55
_MAX_DOT_SIDE = 0.33
_MAX_COMMA_HEIGHT = 0.55
_MIN_DASH_WIDTH = 0.25
_MAX_DASH_HEIGHT = 0.25
_MIN_DISTANCE = 0.09  # from the nearest character
_MIN_BOLD_DISTANCE = 0.05
_MAX_DISTANCE = 1.0
_MIN_SPECK_RISE = 0.2  # above a tall character; the dot of an i lies above a short one
_MIN_TALL_HEIGHT = 0.85
_MIN_CLEARANCE = 0.25  # below a stroke that hangs over it, as that of a 7 does
# And these are depths below the top of the characters beside the mark.
_DOT_DEPTHS = (0.72, 1.3)
_DASH_DEPTHS = (0.3, 0.72)
_COMMA_END = 1.1

_MIN_DOT_INK = 0.5  # in squares of the strokes' width
_BOLD_DOT_INK = 1.1


class Mark(NamedTuple):
    """A mark, and its pixels in the strip."""

    text: str
    y: np.ndarray
    x: np.ndarray


def _text_of(height: float, width: float, top: float, bottom: float) -> str | None:
    """Return the mark that a small blot of this size is, whose top and bottom lie at these depths."""
    middle = (top + bottom) / 2
    is_flat = width >= max(_MIN_DASH_WIDTH, 1.8 * height) and height <= _MAX_DASH_HEIGHT
    if is_flat and _DASH_DEPTHS[0] <= middle <= _DASH_DEPTHS[1]:
        return "-"
    if not _DOT_DEPTHS[0] <= middle <= _DOT_DEPTHS[1] or width > _MAX_DOT_SIDE:
        return None
    if height > 1.35 * width and bottom > _COMMA_END:
        return ","
    return "." if height <= _MAX_DOT_SIDE else None


def _stands_alone(ink: np.ndarray, box: np.ndarray, clearance: int) -> bool:
    """Return whether no ink lies just above or below a blot's middle. A blot with some is a part of a character."""
    top, left, bottom, right = box.tolist()
    column = ink[:, (left + right) // 2] > 127
    return not (column[max(0, top - clearance) : top].any() or column[bottom : bottom + clearance].any())


def _is_apart(blots: Blots, is_own: np.ndarray, distance: float) -> bool:
    """Return whether all other ink is at least this far from some pixels. A stroke's broken end is closer."""
    y, x = blots.y[is_own], blots.x[is_own]
    is_near = ~is_own & (blots.x > x.min() - distance) & (blots.x < x.max() + distance)
    return bool((np.hypot(blots.y[is_near, None] - y, blots.x[is_near, None] - x) >= distance).all())


def _is_speck(box: np.ndarray, nearest_body: np.ndarray, character_height: int) -> bool:
    """Return whether a blot is a dot that lies too far above a character to be a part of it."""
    body_top, _, body_bottom, _ = nearest_body / character_height
    top, left, bottom, right = box / character_height
    is_dot = max(bottom - top, right - left) <= _MAX_DOT_SIDE
    return bool(is_dot and body_top - bottom >= _MIN_SPECK_RISE and body_bottom - body_top >= _MIN_TALL_HEIGHT)


def take_marks(ink: np.ndarray, character_height: int) -> list[Mark]:
    """Return the marks in a strip. Erase them from it, and the specks above the characters too."""
    blots = Blots.of(ink)
    is_body = (blots.heights >= _MIN_BODY_HEIGHT * character_height) & (blots.areas > 0)
    is_small = (blots.heights < _MAX_COMMA_HEIGHT * character_height) & (blots.areas > 0)
    if not is_small.any() or not is_body.any():
        return []
    amounts = np.bincount(blots.blot, blots.ink, len(is_small)) / (255 * stroke_width(ink) ** 2)
    bodies = blots.boxes[is_body]
    marks = []
    for blot in np.flatnonzero(is_small).tolist():
        top, left, bottom, right = box = blots.boxes[blot]
        distances = np.maximum(bodies[:, 1] - right, left - bodies[:, 3])
        neighbours = bodies[np.argsort(distances)[:2]]
        if _is_speck(box, neighbours[0], character_height):
            ink[max(0, top - 1) : bottom + 1, max(0, left - 1) : right + 1] = 0
            continue
        if amounts[blot] < _MIN_DOT_INK:
            continue
        row_top, row_bottom = neighbours[:, 0].mean(), neighbours[:, 2].mean()
        depths = (np.array([top, bottom]) - row_top) / (row_bottom - row_top)
        text = _text_of((bottom - top) / character_height, (right - left) / character_height, *depths)
        clearance = len(ink) if text == "-" else int(_MIN_CLEARANCE * character_height)
        if not text or distances.min() > _MAX_DISTANCE * character_height or not _stands_alone(ink, box, clearance):
            continue
        pixels = blots.blot == blot
        distance = _MIN_BOLD_DISTANCE if amounts[blot] >= _BOLD_DOT_INK else _MIN_DISTANCE
        if _is_apart(blots, pixels, distance * character_height):
            marks.append(Mark(text, blots.y[pixels], blots.x[pixels]))
    for mark in marks:
        ink[mark.y, mark.x] = 0
    return marks
