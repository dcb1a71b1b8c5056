"""Cut a row of separated characters at the blank columns between them."""

import numpy as np

from manystream.dbn.borders import true_runs
from manystream.dbn.frame import STROKE_THRESHOLD

_SPECK = 0.02  # a piece with less than this fraction of a typical piece's ink is ignored
_MAX_SQUARE_WIDTH = 1.15  # of a Chinese character, in heights of the line
_BROKEN_STROKE_RATIO = 25  # a gap this many times narrower than the line is high is a break in a stroke


def _find_pieces(is_stroke: np.ndarray) -> np.ndarray:
    """Return the start and the end of each run of columns with ink in them, as [piece, 2], without specks."""
    column_ink = is_stroke.sum(axis=0)
    runs = true_runs(column_ink > 0)
    run_ink = np.add.reduceat(column_ink, runs[:, 0])
    typical_ink = np.quantile(run_ink, 0.5, weights=run_ink, method="inverted_cdf")
    return runs[run_ink >= _SPECK * typical_ink]


def _height(is_stroke: np.ndarray) -> int:
    """Return the number of rows from the first one with ink to the last."""
    return int(np.ptp(np.flatnonzero(is_stroke.any(axis=1)))) + 1


def split(ink: np.ndarray, square: bool) -> list[tuple[int, int]]:
    """Return each character's first column, and the column after its last.

    `square` characters, as in Chinese, may have gaps inside. Pieces are then joined, the closest first, while the
    whole is about as wide as it is high, or narrower. Other characters are joined only across breaks in their strokes.
    """
    is_stroke = ink >= STROKE_THRESHOLD
    pieces = _find_pieces(is_stroke)
    height = max(_height(is_stroke[:, left:right]) for left, right in pieces)
    max_width = height * _MAX_SQUARE_WIDTH if square else height
    starts, ends = pieces.T
    gaps = starts[1:] - ends[:-1]
    is_cut = np.ones(len(gaps), bool)
    other_end = np.arange(len(pieces))  # for a piece at one end of a joined group, the piece at the other end
    for gap in np.argsort(gaps, kind="stable"):
        first = other_end[gap]
        last = other_end[gap + 1]
        may_join = square or gaps[gap] <= height / _BROKEN_STROKE_RATIO
        if may_join and ends[last] - starts[first] <= max_width:
            other_end[first] = last
            other_end[last] = first
            is_cut[gap] = False
    return list(zip(starts[[True, *is_cut]].tolist(), ends[[*is_cut, True]].tolist(), strict=True))
