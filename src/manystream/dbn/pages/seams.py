"""Find where a strip may be cut.

A seam is a path from top to bottom, given as the first column on its right in each line. The seam through a pixel is
the one that crosses least ink, so it bends around strokes that overhang. Where two characters touch, the ink has a
neck, and the seam through that is cheaper than those through the pixels beside it.
"""

import numpy as np
from scipy import ndimage

from manystream.kernels.seams import STEPS
from manystream.kernels.seams.cpu import cheapest_paths

_STEPS = np.array(STEPS)
_CLEAN = 200  # a seam that crosses less ink than this parts blots that do not touch
_FAINTEST_NECK = 64
_VALLEY_GAIN = 14
_LEAST_VALLEY_COST = 0.07
_DOUBLE_STROKE = 1.5  # widths of a stroke
_BANDS = 4  # of lines, in which the ink on the left of two seams is compared
# These are in the ink of an upright stroke as high as a character.
_MIN_BLOT_INK = 0.01
_MIN_DIFFERENCE = 0.15  # between two cuts


def _pixel_costs(ink: np.ndarray, stroke: float) -> np.ndarray:
    """Return the cost of crossing each pixel. Two strokes that touch are paler where they meet, or twice as wide."""
    darkness = ink * np.float32(1 / 255)
    padded = np.pad(darkness, ((0, 0), (2, 2)))
    lower_side = np.minimum(np.maximum(padded[:, :-4], padded[:, 1:-3]), np.maximum(padded[:, 3:-1], padded[:, 4:]))
    valley_discount = np.clip(1 - _VALLEY_GAIN * (lower_side - darkness), _LEAST_VALLEY_COST, 1)
    is_in_double_stroke = ndimage.minimum_filter1d(ink, int(_DOUBLE_STROKE * stroke) | 1) > 127
    return (ink * darkness * valley_discount * np.where(is_in_double_stroke, np.float32(0.75), 1)).astype(np.uint8)


class SeamFinder:
    """The seams of one strip. `stroke_ink` is the ink of an upright stroke of `height`, that of a character."""

    def __init__(self, ink: np.ndarray, height: int, stroke_ink: float) -> None:
        self._ink = ink
        self._height = height
        self._stroke_ink = stroke_ink
        self._lines = np.arange(len(ink))
        self.sums = line_sums(ink)
        self._pixel_costs = pixel_costs = _pixel_costs(ink, stroke_ink / 255 / height)
        self._from_top = cheapest_paths(pixel_costs)
        self._from_bottom = cheapest_paths(pixel_costs[::-1])
        self._costs = self._from_top.costs + self._from_bottom.costs[::-1] - pixel_costs

    def _through(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the seams [seam, y] through these pixels."""
        last = len(self._ink) - 1
        seams = np.empty((last + 1, len(x)), np.int32)
        for paths, lines, starts in ((self._from_top, seams, y), (self._from_bottom, seams[::-1], last - y)):
            columns = x
            for line in range(starts.max(initial=0), -1, -1):
                has_begun = starts >= line
                np.copyto(lines[line], columns, where=has_begun, casting="unsafe")
                columns = columns + _STEPS[paths.choices[line, columns]] * has_begun
        return seams.T

    def _distinct(self, seams: np.ndarray, taken: np.ndarray, min_ink: float) -> np.ndarray:
        """Return those of the seams, the earlier first, that have at least so much ink between them and any other."""
        both = np.vstack([taken, seams])
        bands = np.linspace(0, len(self._ink), _BANDS, endpoint=False).astype(int)
        by_band = np.add.reduceat(self.sums[self._lines, both], bands, axis=1, dtype=float) / (
            min_ink * self._stroke_ink
        )
        kept_by_total: dict[int, list[list[float]]] = {}
        kept = []
        for index, (amounts, total) in enumerate(
            zip(by_band.tolist(), by_band.sum(axis=1).astype(int).tolist(), strict=True)
        ):
            rivals = (rival for near in (total - 1, total, total + 1) for rival in kept_by_total.get(near, ()))
            is_new = all(sum(map(abs, map(float.__sub__, amounts, rival))) >= 1 for rival in rivals)
            if is_new or index < len(taken):
                kept_by_total.setdefault(total, []).append(amounts)
                kept.append(index)
        return both[kept[len(taken) :]]

    def clean_seams(self) -> np.ndarray:
        """Return a seam at each end and one between each two blots, from left to right."""
        middle = len(self._ink) // 2
        costs = self._costs[middle]
        starts = np.flatnonzero(np.diff(costs, prepend=-1))  # of each run of equal costs
        rises = np.diff(costs[starts]) > 0
        minima = 1 + np.flatnonzero(~rises[:-1] & rises[1:])
        columns = (starts[minima] + starts[minima + 1]) // 2
        columns = columns[np.argsort(costs[columns], kind="stable")]
        seams = self._through(np.full(len(columns), middle), columns)
        seams = seams[np.square(self._ink[self._lines, seams], dtype=int).sum(axis=1) < 255 * _CLEAN]
        ends = np.array([0, self._ink.shape[1]], np.int32)[:, None].repeat(len(self._ink), axis=1)
        inner = self._distinct(seams, ends, _MIN_BLOT_INK)
        return np.vstack([ends[:1], inner[np.argsort(ink_before(self.sums, inner))], ends[1:]])

    def costs_of(self, seams: np.ndarray) -> np.ndarray:
        """Return what it costs to cross the ink on each seam, where 1 is the cost of cutting through a level stroke."""
        crossed = self._pixel_costs[self._lines, seams.clip(max=self._ink.shape[1] - 1)]
        return crossed.sum(axis=1) * self._height / self._stroke_ink

    def seams_through_necks(self, clean_seams: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
        """Return the seams that cut the blots for which `is_wanted`. Blot i lies after the clean seam i."""
        costs = self._costs[:, 1:-1]
        is_neck = (costs <= self._costs[:, :-2]) & (costs <= self._costs[:, 2:]) & (self._ink[:, 1:-1] > _FAINTEST_NECK)
        y, x = np.divmod(np.flatnonzero(is_neck), costs.shape[1])
        x += 1
        width = self._ink.shape[1] + 1
        boundaries = (np.maximum.accumulate(clean_seams).T + width * self._lines[:, None]).ravel()
        blots = (np.searchsorted(boundaries, y * width + x, "right") - 1) % len(clean_seams)
        y, x = y[is_wanted[blots]], x[is_wanted[blots]]
        # The pixels along one seam have the same cost. This also sorts the seams by cost.
        _, firsts = np.unique(self._costs[y, x].astype(np.int64) << 32 | x // self._height, return_index=True)
        return self._distinct(self._through(y[firsts], x[firsts]), clean_seams, _MIN_DIFFERENCE)


def line_sums(values: np.ndarray) -> np.ndarray:
    """Return the sum of the values on the left of each column in each line, with a last column for the whole line."""
    sums = np.zeros((len(values), values.shape[1] + 1), np.int32 if values.dtype == np.uint8 else np.int64)
    np.cumsum(values, axis=1, dtype=sums.dtype, out=sums[:, 1:])
    return sums


def ink_before(sums: np.ndarray, seams: np.ndarray) -> np.ndarray:
    """Return the amount of ink on the left of each seam, given the `line_sums` of the ink."""
    return sums[np.arange(len(sums)), seams].sum(axis=1, dtype=np.int64)
