"""Erase what was printed on the paper: rules, underlines, grids, and the boxes of forms.

All of these are thin, straight lines, and so are some strokes. A line is taken to be printed if it runs from edge to
edge, if it is far longer than a character, or if it is a side of a rectangle or divides one.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from manystream.dbn.frame import STROKE_THRESHOLD
from manystream.dbn.pages.blots import EIGHT_NEIGHBOURS, Blots

_FAINTEST_LINE = 40  # ink
_MIN_RUN = 15  # pixels
_RUN_SHARE = 1 / 70  # of the picture's shorter side, if that is more
_MIN_SLENDERNESS = 11  # a line's length over its thickness
_MIN_SQUARE_SLENDERNESS = 30  # the same beside Chinese, in which 口 is a character
_MIN_STRAIGHT_SHARE = 0.4  # of a line's length, along which no stroke may touch it
_REACH = 3  # pixels by which a line may fall short of the middle of another that it meets
_EDGE_TO_EDGE = 0.95
_MAX_WRITING_EXTENT = 0.92  # of the picture. If the writing fills more, its own strokes may run from edge to edge
_RULE_HEIGHTS = 2.6  # a horizontal line that is longer than this many characters are high is a rule
_MAX_LINES = 4000  # in one direction; a texture with more is no form


class _Line(NamedTuple):
    """A line along the second axis of a picture. A vertical one is a line of the transposed picture."""

    start: int
    centres: np.ndarray  # along the first axis, for each position from `start` on
    thickness: float

    @property
    def stop(self) -> int:
        return self.start + len(self.centres)


def _fit_line(is_part: np.ndarray, top: int, left: int, min_slenderness: float) -> _Line | None:
    """Return the thin line that runs through a blot, whatever strokes touch it, or None if there is none."""
    tops = is_part.argmax(axis=0)
    thicknesses = len(is_part) - is_part[::-1].argmax(axis=0) - tops  # a double line counts as one
    length = len(thicknesses)
    thickness = np.partition(thicknesses, length // 3)[length // 3]
    if length < min_slenderness * thickness:
        return None
    x = np.linspace(-1, 1, length)
    middles = tops + thicknesses / 2
    is_plain = thicknesses <= thickness + 1
    if is_plain.sum() < max(4, _MIN_STRAIGHT_SHARE * length):
        return None
    degree = 2 if length > 100 * thickness else 1  # a long rule bends with the paper
    basis = np.vander(x, degree + 1)
    centres = basis @ np.linalg.lstsq(basis[is_plain], middles[is_plain])[0]
    is_plain &= np.abs(middles - centres) <= 0.75 + thickness / 4 + length / 500
    if is_plain.sum() < max(4, _MIN_STRAIGHT_SHARE * length):
        return None
    centres = np.interp(x, x[is_plain], ndimage.uniform_filter1d(middles[is_plain] - centres[is_plain], 15)) + centres
    return _Line(left, top + centres, float(thicknesses[is_plain].mean()))


def _all_in_window(mask: np.ndarray, length: int) -> np.ndarray:
    """Return whether each run of `length` pixels of a row is all marked. Each pass doubles the length covered."""
    covered = 1
    while covered < length:
        step = min(covered, length - covered)
        mask = mask[:, :-step] & mask[:, step:]
        covered += step
    return mask


def _is_crest(ink: np.ndarray, faintest: int) -> np.ndarray:
    """Return the pixels with over half the ink of those just above and below, which parts two lines that are close."""
    halves = ink >> 1
    is_crest = ink > faintest
    for distance in (1, 2):
        is_crest[distance:] &= ink[distance:] > halves[:-distance]
        is_crest[:-distance] &= ink[:-distance] > halves[distance:]
    return is_crest


def _find_lines(ink: np.ndarray, faintest: int, min_slenderness: float) -> list[_Line]:
    """Return the thin, straight lines that are within about 8° of horizontal."""
    run = max(_MIN_RUN, int(_RUN_SHARE * min(ink.shape)))
    if ink.shape[1] < run:
        return []
    is_ink = _is_crest(np.ascontiguousarray(ink), faintest)
    widened = is_ink.copy()  # so that a line that slopes still has long runs
    widened[1:] |= is_ink[:-1]
    widened[:-1] |= is_ink[1:]
    starts_run = np.pad(_all_in_window(widened, run), ((0, 0), (run - 1, run - 1)))
    is_in_run = ~_all_in_window(~starts_run, run) & is_ink
    blots, _ = ndimage.label(is_in_run, EIGHT_NEIGHBOURS)
    lines = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(blots), 1):
        length = columns.stop - columns.start
        if length >= max(run, min_slenderness):
            is_part = blots[rows, columns] == number
            is_long_enough = 2 * length**2 >= min_slenderness * np.count_nonzero(is_part)
            if is_long_enough and (line := _fit_line(is_part, rows.start, columns.start, min_slenderness)):
                lines.append(line)
    return lines if len(lines) <= _MAX_LINES else []


def _band(line: _Line, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows [depth, position] and the columns of a line and its fringe, with one more row on each side."""
    reach = int(line.thickness / 2 + 1.5)
    columns = np.arange(max(0, line.start - reach - 1), min(shape[1], line.stop + reach + 1))
    centres = line.centres[np.clip(columns - line.start, 0, len(line.centres) - 1)]
    rows = centres.astype(int) + np.arange(-reach - 1, reach + 2)[:, None]
    return rows.clip(0, shape[0] - 1), columns


def _strokes_in(band: np.ndarray, above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Return what remains of a band without its line: strokes that cross it, and whatever is far darker than it."""
    blend = np.linspace(above, below, len(band) + 2)[1:-1]
    is_darker = band > np.median(band, axis=1).max() + STROKE_THRESHOLD
    return np.where(is_darker, band, np.minimum(band, 1.5 * blend * (blend > _FAINTEST_LINE)))


def _erase_all(ink: np.ndarray, across: list[_Line], down: list[_Line]) -> None:
    """Erase lines of both directions. All are wiped first, so that none is taken for a stroke across another."""
    bands = [(view, *_band(line, view.shape)) for view, lines in ((ink, across), (ink.T, down)) for line in lines]
    originals = [view[rows[1:-1], columns] for view, rows, columns in bands]
    for view, rows, columns in bands:
        view[rows[1:-1], columns] = 0
    sides = [view[rows[[0, -1]], columns] for view, rows, columns in bands]
    for (view, rows, columns), original, (above, below) in zip(bands, originals, sides, strict=True):
        view[rows[1:-1], columns] = np.maximum(view[rows[1:-1], columns], _strokes_in(original, above, below))


def _ends(lines: list[_Line]) -> np.ndarray:
    """Return each line's start and stop, its centre at both, and its thickness, as [5, line]."""
    rows = [(line.start, line.stop, line.centres[0], line.centres[-1], line.thickness) for line in lines]
    return np.array(rows, np.float32).reshape(-1, 5).T


def _in_boxes(across: list[_Line], down: list[_Line]) -> tuple[np.ndarray, np.ndarray]:
    """Return which horizontal lines and which vertical ones belong to a box, a row of boxes or a table."""
    left, right, left_y, right_y, thickness = _ends(across)[:, :, None]
    top, bottom, top_x, bottom_x, down_thickness = _ends(down)[:, None]
    slack = 2 + thickness + down_thickness / 2
    is_as_thin = (down_thickness <= 2.5 * thickness + 1) & (
        thickness <= 1.5 * down_thickness + 1
    )  # two sides may merge

    # All of these are [horizontal line, vertical line].
    x = top_x + (bottom_x - top_x) * np.clip(((left_y + right_y) / 2 - top) / (bottom - top), 0, 1)
    y = left_y + (right_y - left_y) * (x - left) / (right - left)
    meets = is_as_thin & (x > left - _REACH) & (x < right + _REACH) & (y > top - _REACH) & (y < bottom + _REACH)
    is_left_end = meets & (x < left + slack)
    is_right_end = meets & (x > right - slack)

    # A box's horizontal sides end at vertical lines, which meet two such sides. A comb has only one, below its teeth.
    is_side = is_left_end.any(axis=1) & is_right_end.any(axis=1)
    crossings = meets[is_side].sum(axis=0)
    is_upright = crossings >= 2
    is_closed = (is_left_end & is_upright).any(axis=1) & (is_right_end & is_upright).any(axis=1)
    stands_on = meets & (y > bottom - slack)
    is_comb = is_side & ~is_closed & (stands_on.sum(axis=1) >= 4)
    return is_closed | is_comb, (meets[is_closed].sum(axis=0) >= 2) | stands_on[is_comb].any(axis=0)


def _pick(lines: list[_Line], is_picked: np.ndarray) -> list[_Line]:
    return [lines[index] for index in np.flatnonzero(is_picked)]


def _spans_picture(lines: list[_Line], side: int) -> np.ndarray:
    return np.array([len(line.centres) >= _EDGE_TO_EDGE * side for line in lines], bool)


def _has_margin(ink: np.ndarray, across: list[_Line], down: list[_Line]) -> bool:
    """Return whether there is writing without these lines, and it is shorter than they are."""
    rest = ink.copy()
    _erase_all(rest, across, down)
    is_stroke = rest >= max(_FAINTEST_LINE, rest.max() // 2)
    if not is_stroke.any():
        return len(across) + len(down) > 2  # a blank, ruled sheet, and not a T
    extents = [np.ptp(np.flatnonzero(is_stroke.any(axis=axis))) / ink.shape[1 - axis] for axis in (0, 1)]
    return all(extent < _MAX_WRITING_EXTENT for extent, lines in zip(extents, (across, down), strict=True) if lines)


def _rules(ink: np.ndarray, across: list[_Line], has_square_characters: bool) -> list[_Line]:
    """Return those of the lines that are far longer than the characters around them are high."""
    slender = [line for line in across if len(line.centres) > 2 * _MIN_SLENDERNESS * line.thickness]
    if not slender:
        return []
    rest = ink.copy()
    _erase_all(rest, slender, [])
    size = Blots.of(rest).character_size(has_square_characters)
    return [line for line in slender if len(line.centres) > _RULE_HEIGHTS * size > 0]


def erase_stationery(ink: np.ndarray, grain: float, has_square_characters: bool) -> bool:
    """Erase the printed lines in place, and return whether there were any. `grain` is the ink that noise reaches."""
    faintest = int(min(max(_FAINTEST_LINE, grain), STROKE_THRESHOLD))
    min_slenderness = _MIN_SQUARE_SLENDERNESS if has_square_characters else _MIN_SLENDERNESS
    across = _find_lines(ink, faintest, min_slenderness)
    down = _find_lines(ink.T, faintest, min_slenderness)
    is_across_printed, is_down_printed = _in_boxes(across, down)
    across_spans = _spans_picture(across, ink.shape[1])
    down_spans = _spans_picture(down, len(ink))
    if across_spans.any() or down_spans.any():
        spanning = _pick(across, across_spans), _pick(down, down_spans)
        if _has_margin(ink, *spanning) or len(spanning[0]) + len(spanning[1]) > 6:
            is_across_printed |= across_spans
            is_down_printed |= down_spans
    _erase_all(ink, _pick(across, is_across_printed), _pick(down, is_down_printed))
    rules = _rules(ink, _pick(across, ~is_across_printed), has_square_characters)
    _erase_all(ink, rules, [])
    return bool(rules or is_across_printed.any() or is_down_printed.any())
