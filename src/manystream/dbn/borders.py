"""Take from a picture what the scanner and the stationery put there: borders, a frame and ruled lines.

Pictures are grey, from 0 to 1. A character that is cropped closely touches the edges too, so a border is cut only if
what remains is a sheet of paper with a margin.
"""

import numpy as np

_LEAST_CONTRAST = 0.05
_SAMPLES = 64  # along a line, to judge it
# These are shares of a side of the picture.
_WIDEST = 0.35
_PAPER_DEPTHS = (0.02, 0.05, 0.09, 0.14, 0.2, 0.27, 0.36)  # at which the paper's shade is looked for
_SKEW = 0.08  # by this much a border's inner edge may wander; this share is of the sheet's side
_FRAME_MARGIN = 0.1
_THIN = 0.03
# These are shares of the pixels of a line or a sheet.
_WHOLE = 0.95
_CLEAN = 0.02
_LEAST_PAPER = 0.6

Depths = list[int]  # from the top, the bottom, the left and the right


def _facing(picture: np.ndarray, side: int) -> np.ndarray:
    """Return a view in which this side is the top."""
    return (picture, picture[::-1], picture.T, picture.T[::-1])[side]


def _inside(picture: np.ndarray, depths: Depths) -> np.ndarray:
    top, bottom, left, right = depths
    return picture[top : len(picture) - bottom, left : picture.shape[1] - right]


def _edges(picture: np.ndarray) -> list[np.ndarray]:
    return [_facing(picture, side)[0] for side in range(4)]


def _sampled(rows: np.ndarray) -> np.ndarray:
    return rows[..., :: max(1, rows.shape[-1] // _SAMPLES)]


def _middle_third(rows: np.ndarray) -> np.ndarray:
    length = rows.shape[1]
    return _sampled(rows[:, length // 3 : length - length // 3])


def _solid_depths(is_foreign: np.ndarray) -> Depths:
    """Count on each side the lines that have hardly any paper."""
    shares = (_middle_third(_facing(is_foreign, side)).mean(axis=1) for side in range(4))
    return [int(np.append(share >= 0.9, False).argmin()) for share in shares]


def _clean_depths(is_foreign: np.ndarray, solid: Depths, movable: list[bool]) -> Depths | None:
    """Go on inwards, at the worst side first, until there is paper all round."""
    depths = list(solid)
    while (inner := _inside(is_foreign, depths)).size:
        shares = [np.count_nonzero(edge) / len(edge) for edge in _edges(inner)]
        if max(shares) <= _CLEAN:
            return depths
        worst = int(np.argmax(shares))
        depths[worst] += 1
        if not movable[worst] or depths[worst] - solid[worst] > _SKEW * _facing(inner, worst).shape[1]:
            break
    return None


def _is_band(grey: np.ndarray, solid: Depths, side: int, threshold: float) -> bool:
    """A border is plain and ends abruptly. A shadow fades, and may have writing in it."""
    others = [0 if other // 2 == side // 2 else depth for other, depth in enumerate(solid)]
    rows = _facing(_inside(grey, others), side)
    depth, blur = solid[side], 1 + len(rows) // 50
    band = _middle_third(rows[: max(1, depth - blur)])
    is_plain = (np.abs(band - np.median(band, axis=1, keepdims=True)) > threshold).mean() <= _CLEAN / 2
    shades = np.median(_middle_third(rows[max(0, depth - blur) : depth + 2 * blur]), axis=1)
    return bool(is_plain and np.ptp(shades) > threshold)


def _border_depths(grey: np.ndarray, paper: float) -> Depths | None:
    """Return the depths of a border around paper of this shade, if there is one."""
    contrast = max(np.sort(np.abs(_sampled(edge) - paper))[-(1 + len(_sampled(edge)) // 4)] for edge in _edges(grey))
    if contrast < _LEAST_CONTRAST:
        return None
    threshold = contrast / 2
    is_foreign = np.abs(grey - paper) > threshold
    edges = _edges(is_foreign)
    whole_sides = sum(edge.mean() >= _WHOLE for edge in edges)
    # A sheet that lay askew leaves a wedge at each corner.
    movable = [edge.mean() >= 0.2 and bool(edge[0] or edge[-1]) for edge in edges]
    solid = _solid_depths(is_foreign)
    is_narrow = all(depth <= _WIDEST * len(_facing(grey, side)) for side, depth in enumerate(solid))
    if not (is_narrow and (whole_sides or all(movable))):
        return None
    if not all(_is_band(grey, solid, side, threshold) for side in range(4) if solid[side]):
        return None
    depths = _clean_depths(is_foreign, solid, movable)
    if depths is None and whole_sides == 4:  # the character may touch its border, but only here and there
        depths = solid if np.concatenate(_edges(_inside(is_foreign, solid))).mean() < 0.12 else None
    if depths is None:
        return None
    blur = 1 + min(grey.shape) // 100
    depths = [depth and depth + blur for depth in depths]
    inner = _inside(grey, depths)
    # Otherwise the border is a margin, and the paper a bold character.
    if not inner.size or (np.abs(_sampled(inner) - paper) < 0.75 * threshold).mean() < _LEAST_PAPER:
        return None
    darkest, lightest = np.quantile(np.concatenate(_edges(inner)), [0.1, 0.9])
    has_ink = np.ptp(inner) > _LEAST_CONTRAST + lightest - darkest
    is_blank_sheet = whole_sides == 4 and inner.size > grey.size / 2
    return depths if has_ink or is_blank_sheet else None


def _shade_at(grey: np.ndarray, share: float) -> float:
    depth = max(1, round(share * min(grey.shape)))
    ring = np.concatenate([_sampled(edge) for edge in _edges(_inside(grey, [depth] * 4))])
    return float(np.sort(ring)[len(ring) // 2])


def _inside_border(grey: np.ndarray) -> np.ndarray | None:
    tried: list[float] = []
    for share in _PAPER_DEPTHS:
        paper = _shade_at(grey, share)
        if all(abs(paper - other) > _LEAST_CONTRAST for other in tried):
            tried.append(paper)
            if depths := _border_depths(grey, paper):
                return _inside(grey, depths)
    return None


def _inside_frame(grey: np.ndarray) -> np.ndarray | None:
    """A frame is a thin, straight border with a little paper around it. The outline of 国 is neither."""
    margins = []
    for side in range(4):
        rows = _facing(grey, side)
        shades = np.median(_middle_third(rows[: 2 + int(_FRAME_MARGIN * len(rows))]), axis=1)
        offsets = np.abs(shades - shades[0])
        if offsets.max() < 2 * _LEAST_CONTRAST:
            return None
        margins.append(int((offsets > offsets.max() / 2).argmax()))
    framed = _inside(grey, margins)
    depths = _border_depths(framed, float(shades[0]))
    if depths and min(depths) and max(depths) <= 2 + _THIN * min(grey.shape):
        is_straight = all(np.mean(np.abs(edge - shades[0]) > _LEAST_CONTRAST) >= _WHOLE for edge in _edges(framed))
        return _inside(framed, depths) if is_straight else None
    return None


def _without_rules(grey: np.ndarray) -> np.ndarray:
    """Erase thin level lines that run from edge to edge. A stroke that crosses one stays whole."""
    reach = 1 + int(_THIN * min(grey.shape))
    samples = np.sort(_sampled(grey), axis=1)
    count = samples.shape[1]
    shades = samples[:, count // 2]
    paper = np.sort(shades)[len(shades) * 3 // 4]  # beyond the edges. A narrow white margin is then no rule
    # All of a rule's row is darker, or all is lighter, than the rows a little above and below it.
    around = np.pad(shades, reach, constant_values=paper)
    above, below = around[: -2 * reach], around[2 * reach :]
    darker = np.minimum(above, below) - samples[:, -1 - count // 50]
    lighter = samples[:, count // 50] - np.maximum(above, below)
    is_ruled = (np.maximum(darker, lighter) > _LEAST_CONTRAST) & (np.abs(above - below) < _LEAST_CONTRAST)
    erased = grey.copy() if is_ruled.any() else grey
    for first, end in np.flatnonzero(np.diff(is_ruled, prepend=False, append=False)).reshape(-1, 2):
        beside = grey[[row for row in (first - 2, end + 1) if 0 <= row < len(grey)]]
        if len(beside):
            nearer_paper = np.abs(beside - np.median(beside)).argmin(axis=0)
            erased[max(0, first - 1) : end + 1] = beside[nearer_paper, np.arange(grey.shape[1])]
    return erased


def _has_ink_and_margin(grey: np.ndarray) -> bool:
    """The strokes of a closely cropped character run from edge to edge too, but they leave no such sheet behind."""
    sharpest = np.abs(grey[:, 2:] - grey[:, :-2]).max()
    sharpest_on_edge = max(np.abs(edge[2:] - edge[:-2]).max() for edge in _edges(grey))
    return bool(sharpest > max(_LEAST_CONTRAST, 2 * sharpest_on_edge))


def bare_sheet(grey: np.ndarray) -> np.ndarray:
    """Return the paper and the writing on it."""
    for _ in range(3):  # a border may lie within another
        if min(grey.shape) < 12:
            return grey
        inner = _inside_border(grey)
        inner = _inside_frame(grey) if inner is None else inner
        if inner is None:
            break
        grey = inner
    unruled = _without_rules(_without_rules(grey).T).T
    is_unchanged = np.may_share_memory(unruled, grey)
    return unruled if not is_unchanged and _has_ink_and_margin(unruled) else grey
