"""Remove from a picture what the scanner and the stationery put there: borders, a frame and ruled lines.

Pictures are grey, from 0 to 1. A pixel is foreign if its shade is far from the paper's. A character that is cropped
closely touches the edges too, so a border is cut only if what remains is a sheet of paper with a margin.
"""

import numpy as np

_SIDES = range(4)  # top, bottom, left, right
Depths = list[int]  # a number of pixels for each side

_MIN_CONTRAST = 0.05
_MIN_SIDE = 12  # pixels, below which a picture is left as it is
_MAX_NESTED_BORDERS = 3
_SAMPLES_PER_LINE = 64

# These are fractions of a side of the picture.
_MAX_BORDER_DEPTH = 0.35
_PAPER_DEPTHS = (0.02, 0.05, 0.09, 0.14, 0.2, 0.27, 0.36)  # at which the paper's shade is looked for
_MAX_SKEW = 0.08  # by this much a border's inner edge may wander; this fraction is of the sheet's side
_MAX_FRAME_MARGIN = 0.1
_THIN_LINE = 0.03

# These are fractions of the pixels of a line or a sheet.
_WHOLE_EDGE = 0.95  # that are foreign, if a border covers the edge
_SOLID_LINE = 0.9  # that are foreign, if the line is inside a border
_WEDGE = 0.2  # that are foreign, along the edge of a sheet that lay askew
_TOUCHING = 0.12  # that may be foreign, just inside a border that the character touches
_CLEAN = 0.02  # that may be foreign, in plain paper
_MIN_PAPER = 0.6  # that are paper, in a sheet


def _from_side(picture: np.ndarray, side: int) -> np.ndarray:
    """Return a view in which this side is the top."""
    return (picture, picture[::-1], picture.T, picture.T[::-1])[side]


def _crop(picture: np.ndarray, depths: Depths) -> np.ndarray:
    top, bottom, left, right = depths
    height, width = picture.shape
    return picture[top : height - bottom, left : width - right]


def _edges(picture: np.ndarray) -> list[np.ndarray]:
    """Return the outermost line of pixels on each side."""
    return [_from_side(picture, side)[0] for side in _SIDES]


def _sample(lines: np.ndarray) -> np.ndarray:
    """Return evenly spaced pixels of each line."""
    return lines[..., :: max(1, lines.shape[-1] // _SAMPLES_PER_LINE)]


def _sample_middle(lines: np.ndarray) -> np.ndarray:
    """Sample the middle third of each line, which the borders of the neighbouring sides do not reach."""
    length = lines.shape[1]
    return _sample(lines[:, length // 3 : length - length // 3])


def _solid_depths(is_foreign: np.ndarray) -> Depths:
    """Count, from each side inwards, the lines that have hardly any paper."""
    depths = []
    for side in _SIDES:
        is_solid = _sample_middle(_from_side(is_foreign, side)).mean(axis=1) >= _SOLID_LINE
        depths.append(int(np.append(is_solid, False).argmin()))
    return depths


def _clean_depths(is_foreign: np.ndarray, solid: Depths, may_be_skewed: list[bool]) -> Depths | None:
    """Go on inwards from the solid border, at the worst side first, until there is paper all round.

    Return the depths at that point, or None if no skew of the sheet explains them.
    """
    depths = list(solid)
    inner = _crop(is_foreign, depths)
    while inner.size:
        edges = _edges(inner)
        foreign_fractions = [np.count_nonzero(edge) / len(edge) for edge in edges]
        if max(foreign_fractions) <= _CLEAN:
            return depths
        worst = int(np.argmax(foreign_fractions))
        depths[worst] += 1
        if not may_be_skewed[worst] or depths[worst] - solid[worst] > _MAX_SKEW * len(edges[worst]):
            break
        inner = _crop(is_foreign, depths)
    return None


def _is_border_band(grey: np.ndarray, solid: Depths, side: int, threshold: float) -> bool:
    """Return whether a side's solid lines are plain and end abruptly. A shadow fades, and may have writing in it."""
    top, bottom, left, right = solid
    neighbours = [0, 0, left, right] if side < 2 else [top, bottom, 0, 0]
    lines = _from_side(_crop(grey, neighbours), side)
    depth = solid[side]
    blur = 1 + len(lines) // 50
    band = _sample_middle(lines[: max(1, depth - blur)])
    stands_out = np.abs(band - np.median(band, axis=1, keepdims=True)) > threshold
    is_plain = stands_out.mean() <= _CLEAN / 2
    shades_at_end = np.median(_sample_middle(lines[max(0, depth - blur) : depth + 2 * blur]), axis=1)
    return bool(is_plain and np.ptp(shades_at_end) > threshold)


def _edge_contrast(edge: np.ndarray, paper: float) -> float:
    """Return the distance from the paper's shade that a quarter of an edge's pixels reach."""
    distances = np.sort(np.abs(_sample(edge) - paper))
    return distances[-(1 + len(distances) // 4)]


def _is_mostly_paper(sheet: np.ndarray, paper: float, threshold: float) -> bool:
    return bool(sheet.size and (np.abs(_sample(sheet) - paper) < 0.75 * threshold).mean() >= _MIN_PAPER)


def _has_ink(sheet: np.ndarray) -> bool:
    """Return whether a sheet's shades vary clearly more than the lighting along its edges does."""
    darkest, lightest = np.quantile(np.concatenate(_edges(sheet)), [0.1, 0.9])
    return bool(np.ptp(sheet) > _MIN_CONTRAST + lightest - darkest)


def _border_depths(grey: np.ndarray, paper: float) -> Depths | None:
    """Return the depths of a border around paper of this shade, if there is one."""
    contrast = max(_edge_contrast(edge, paper) for edge in _edges(grey))
    if contrast < _MIN_CONTRAST:
        return None
    threshold = contrast / 2
    is_foreign = np.abs(grey - paper) > threshold
    edges = _edges(is_foreign)
    whole_sides = sum(edge.mean() >= _WHOLE_EDGE for edge in edges)
    # A sheet that lay askew leaves a wedge at each corner.
    may_be_skewed = [edge.mean() >= _WEDGE and bool(edge[0] or edge[-1]) for edge in edges]
    if not (whole_sides or all(may_be_skewed)):
        return None

    solid = _solid_depths(is_foreign)
    if any(solid[side] > _MAX_BORDER_DEPTH * len(_from_side(grey, side)) for side in _SIDES):
        return None
    if not all(_is_border_band(grey, solid, side, threshold) for side in _SIDES if solid[side]):
        return None
    is_enclosed = whole_sides == len(_SIDES)
    depths = _clean_depths(is_foreign, solid, may_be_skewed)
    if depths is None:
        # The character may touch its border, but only here and there.
        if not (is_enclosed and np.concatenate(_edges(_crop(is_foreign, solid))).mean() < _TOUCHING):
            return None
        depths = solid

    blur = 1 + min(grey.shape) // 100
    depths = [depth + blur if depth else 0 for depth in depths]
    sheet = _crop(grey, depths)
    if not _is_mostly_paper(sheet, paper, threshold):  # the "border" is a margin, and the "paper" a bold character
        return None
    may_be_blank = is_enclosed and sheet.size > grey.size / 2
    return depths if _has_ink(sheet) or may_be_blank else None


def _shade_at_depth(grey: np.ndarray, fraction: float) -> float:
    """Return the median shade of the ring of pixels that lies this fraction of the shorter side from the edges."""
    depth = max(1, round(fraction * min(grey.shape)))
    ring = np.concatenate([_sample(edge) for edge in _edges(_crop(grey, [depth] * len(_SIDES)))])
    return float(np.sort(ring)[len(ring) // 2])


def _find_border(grey: np.ndarray) -> Depths | None:
    """Return the depths of a border, if there is one. The shade at each of several depths is tried as the paper."""
    tried: list[float] = []
    for fraction in _PAPER_DEPTHS:
        paper = _shade_at_depth(grey, fraction)
        if all(abs(paper - shade) > _MIN_CONTRAST for shade in tried):
            tried.append(paper)
            depths = _border_depths(grey, paper)
            if depths is not None:
                return depths
    return None


def _find_frame(grey: np.ndarray) -> Depths | None:
    """Return the depths of the inside of a frame, if there is one.

    A frame is a thin, straight border with a little paper around it. The outline of 国 is neither thin nor straight.
    """
    margins = []
    for side in _SIDES:
        lines = _from_side(grey, side)
        shades = np.median(_sample_middle(lines[: 2 + int(_MAX_FRAME_MARGIN * len(lines))]), axis=1)
        paper = shades[0]
        distances = np.abs(shades - paper)
        if distances.max() < 2 * _MIN_CONTRAST:
            return None
        margins.append(int((distances > distances.max() / 2).argmax()))
    framed = _crop(grey, margins)
    depths = _border_depths(framed, float(paper))
    if depths is None or min(depths) == 0 or max(depths) > 2 + _THIN_LINE * min(grey.shape):
        return None
    is_straight = all(np.mean(np.abs(edge - paper) > _MIN_CONTRAST) >= _WHOLE_EDGE for edge in _edges(framed))
    return np.add(margins, depths).tolist() if is_straight else None


def _ruled_rows(grey: np.ndarray) -> np.ndarray:
    """Return whether each row is all darker, or all lighter, than the rows a little above and below it."""
    reach = 1 + int(_THIN_LINE * min(grey.shape))
    samples = np.sort(_sample(grey), axis=1)
    count = samples.shape[1]
    outliers = count // 50
    shades = samples[:, count // 2]
    paper = np.sort(shades)[len(shades) * 3 // 4]  # assumed beyond the edges, so a narrow white margin is no rule
    padded_shades = np.pad(shades, reach, constant_values=paper)
    above = padded_shades[: -2 * reach]
    below = padded_shades[2 * reach :]
    darker_by = np.minimum(above, below) - samples[:, -1 - outliers]
    lighter_by = samples[:, outliers] - np.maximum(above, below)
    return (np.maximum(darker_by, lighter_by) > _MIN_CONTRAST) & (np.abs(above - below) < _MIN_CONTRAST)


def true_runs(flags: np.ndarray) -> np.ndarray:
    """Return the start and the end of each run of True in a vector, as [run, 2]."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def _erase_rules(grey: np.ndarray) -> np.ndarray:
    """Return the picture without thin horizontal lines that run from edge to edge, or `grey` itself if it has none.

    Each column of a rule takes the pixel above or below it that is more like paper, so a crossing stroke stays whole.
    """
    is_ruled = _ruled_rows(grey)
    if not is_ruled.any():
        return grey
    height, width = grey.shape
    erased = grey.copy()
    for start, end in true_runs(is_ruled):
        neighbours = grey[[row for row in (start - 2, end + 1) if 0 <= row < height]]
        if len(neighbours):
            nearer_paper = np.abs(neighbours - np.median(neighbours)).argmin(axis=0)
            erased[max(0, start - 1) : end + 1] = neighbours[nearer_paper, np.arange(width)]
    return erased


def _has_ink_and_margin(grey: np.ndarray) -> bool:
    """Return whether the picture has sharp strokes, and its edges are much smoother."""
    sharpest = np.abs(grey[:, 2:] - grey[:, :-2]).max()
    sharpest_on_edge = max(np.abs(edge[2:] - edge[:-2]).max() for edge in _edges(grey))
    return bool(sharpest > max(_MIN_CONTRAST, 2 * sharpest_on_edge))


def inside_borders(grey: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
    """Return what lies inside all borders and frames, and the y and x of its corner."""
    top = left = 0
    for _ in range(_MAX_NESTED_BORDERS):
        depths = None if min(grey.shape) < _MIN_SIDE else _find_border(grey) or _find_frame(grey)
        if depths is None:
            break
        grey = _crop(grey, depths)
        top += depths[0]
        left += depths[2]
    return grey, (top, left)


def bare_sheet(grey: np.ndarray) -> np.ndarray:
    """Return only the paper and the writing on it, for a picture of one character."""
    grey, _ = inside_borders(grey)
    if min(grey.shape) < _MIN_SIDE:
        return grey
    without_horizontal = _erase_rules(grey)
    unruled = _erase_rules(without_horizontal.T).T
    had_rules = not np.may_share_memory(unruled, grey)
    # The strokes of a closely cropped character run from edge to edge too, but erasing them leaves no proper sheet.
    return unruled if had_rules and _has_ink_and_margin(unruled) else grey
