"""The cuts of a strip, and every part between two of them that could be one character."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from manystream.dbn.frame import STROKE_THRESHOLD, Frame, stroke_width
from manystream.dbn.pages.seams import SeamFinder, ink_before, line_sums
from manystream.kernels.cutouts import Cutouts
from manystream.kernels.cutouts.cpu import resample
from manystream.kernels.sparse import runs

_MAX_CUTS_INSIDE = 36  # a character
# These are in heights of a character.
_MAX_WIDTH = 1.5
_MAX_SQUARE_WIDTH = 1.3
_MAX_GAP = 0.3  # inside a character
_MAX_SQUARE_GAP = 0.5
_MIN_SIDE = 0.3
_MIN_CUT_HEIGHT = 0.48  # of a part that was cut out of a blot
# And these are in the ink of an upright stroke as high as a character.
_MIN_CUT_STROKES = 0.3
_MAX_STROKES = 7
_MAX_SQUARE_STROKES = 25
_MAX_CROSSING = 0.25  # that lies on the wrong sides of a candidate's two seams


class Lattice(NamedTuple):
    """A strip's cuts, in order of the ink on their left, and the candidates for its characters."""

    ink: np.ndarray  # with its strokes as thick as the frame's
    seams: np.ndarray  # [cut, y]
    is_clean: np.ndarray  # whether each cut crosses no stroke
    cut_costs: np.ndarray  # as `SeamFinder.costs_of` gives them
    strokes_before: np.ndarray  # the ink on the left of each cut, in upright strokes
    spans: np.ndarray  # [candidate, 2]: its left cut and its right cut
    boxes: np.ndarray  # [candidate, 4]: top, left, bottom and right
    centres: np.ndarray  # [candidate, 2]: of its mass
    gaps: np.ndarray  # the widest gap inside each candidate, in pixels, or −1 if it is a part of one blot

    def frames(self, frame: Frame, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return candidates as `Frame.fit` would give them, as bytes of [candidate, y, x]."""
        boxes = self.boxes[chosen]
        sides = boxes[:, 2:] - boxes[:, :2]
        scales = np.minimum(frame.box / sides.max(axis=1), (frame.shape / sides).min(axis=1))[:, None]
        anchors = self.centres[chosen] - boxes[:, :2] if frame.by_mass else sides / 2
        corners = np.clip(frame.centre - anchors * scales, 0, np.maximum(frame.shape - sides * scales, 0))
        placements = np.hstack([boxes[:, :2] - corners / scales, 1 / scales]).astype(np.float32)
        with_fringe = np.clip(boxes + np.array([-1, -1, 1, 1]), 0, self.ink.shape * 2).astype(np.int32)
        framed = np.empty((len(boxes), *frame.shape), np.uint8)
        resample(self.ink, self.seams, Cutouts(self.spans[chosen], with_fringe, placements), framed)
        return framed


def _thickened(ink: np.ndarray, radius: int) -> np.ndarray:
    disc = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius + 0.3
    return ndimage.grey_dilation(ink, footprint=disc) if radius else ink


class Cutter:
    """Makes lattices of a strip that has some ink, and characters that are `height` pixels high."""

    def __init__(self, ink: np.ndarray, height: int, frame: Frame, are_square: bool) -> None:
        self._height = height
        self._are_square = are_square
        stroke = stroke_width(ink)
        self._stroke_ink = 255 * stroke * self._height
        self._finder = SeamFinder(ink, self._height, self._stroke_ink)
        self._clean_seams = self._finder.clean_seams()
        self.blot_count = len(self._clean_seams) - 1

        scale = frame.box / height
        self._radius = round(frame.thickening(stroke * scale) / scale / 2)
        self._ink = _thickened(ink, self._radius)
        width = ink.shape[1]
        columns = np.arange(width, dtype=np.int32)
        self._masses = self._finder.sums if self._ink is ink else line_sums(self._ink)
        self._moments = line_sums(self._ink * columns)
        # For each position in a line: the first column of a stroke from there on, and the end of the last one before.
        is_stroke = ink >= STROKE_THRESHOLD  # a thickened stroke may reach across a seam
        firsts = np.pad(np.where(is_stroke, columns, width), ((0, 0), (0, 1)), constant_values=width)
        self._next_stroke = np.minimum.accumulate(firsts[:, ::-1], axis=1)[:, ::-1]
        self._last_stroke = np.maximum.accumulate(np.pad(is_stroke * (columns + 1), ((0, 0), (1, 0))), axis=1)
        blots = np.arange(self.blot_count)
        self._blot_boxes = self._boxes(self._clean_seams, blots, blots + 1)
        self.widest_blot = float((self._blot_boxes[:, 3] - self._blot_boxes[:, 1]).max() / height)

    def _boxes(self, seams: np.ndarray, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
        """Return the box around the strokes between each pair of seams. With none, its left is beyond its right."""
        lines = np.arange(len(self._ink))
        lefts = self._next_stroke[lines, seams][firsts]
        rights = self._last_stroke[lines, seams][lasts]
        has_stroke = lefts < rights
        left = lefts.min(axis=1, where=has_stroke, initial=self._ink.shape[1])
        right = rights.max(axis=1, where=has_stroke, initial=0)
        return np.column_stack(
            [has_stroke.argmax(axis=1), left, len(lines) - has_stroke[:, ::-1].argmax(axis=1), right]
        )

    def _gaps_at_clean_cuts(self) -> np.ndarray:
        """Return the distance between the strokes on the two sides of each clean seam."""
        boxes = self._blot_boxes
        rights = np.maximum.accumulate(boxes[:, 3])[:-1]
        lefts = np.minimum.accumulate(boxes[::-1, 1])[::-1][1:]
        return np.pad(np.maximum(lefts - rights, 0), 1)

    def _candidates(
        self, seams: np.ndarray, strokes_before: np.ndarray, cut_gaps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the `spans`, `boxes`, `centres` and `gaps` of a lattice. A cut through a stroke has the gap −1."""
        cuts = np.arange(len(seams))
        max_strokes = _MAX_SQUARE_STROKES if self._are_square else _MAX_STROKES
        counts = np.minimum(np.searchsorted(strokes_before, strokes_before + max_strokes) - cuts - 1, _MAX_CUTS_INSIDE)
        counts[:-1] = np.maximum(counts[:-1], 1)
        firsts, lasts = cuts.repeat(counts), runs(cuts + 1, counts)
        offset = self._ink.shape[1] + 2  # makes the running maximum start again for each first cut
        inner_gaps = np.where(lasts == firsts + 1, -1, cut_gaps[lasts - 1]) + offset * firsts
        gaps = np.maximum.accumulate(inner_gaps) - offset * firsts
        is_cut_out = (cut_gaps[firsts] < 0) | (cut_gaps[lasts] < 0)
        fits = gaps <= self._height * (_MAX_SQUARE_GAP if self._are_square else _MAX_GAP)
        fits &= ~is_cut_out | (strokes_before[lasts] - strokes_before[firsts] >= _MIN_CUT_STROKES)
        firsts, lasts, gaps, is_cut_out = firsts[fits], lasts[fits], gaps[fits], is_cut_out[fits]

        boxes = self._boxes(seams, firsts, lasts)
        heights, widths = ((boxes[:, 2:] - boxes[:, :2]) / self._height).T
        fits = (widths > 0) & (widths <= (_MAX_SQUARE_WIDTH if self._are_square else _MAX_WIDTH))
        fits &= np.where(is_cut_out, heights >= _MIN_CUT_HEIGHT, np.maximum(heights, widths) >= _MIN_SIDE)
        firsts, lasts, gaps, boxes = firsts[fits], lasts[fits], gaps[fits], boxes[fits]

        boxes = boxes + self._radius * np.array([-1, -1, 1, 1])
        lines = np.arange(len(self._ink))
        masses, moments = (sums[lines, seams].astype(float) for sums in (self._masses, self._moments))
        line_masses = masses[lasts] - masses[firsts]
        fits = np.minimum(line_masses, 0).sum(axis=1) >= -_MAX_CROSSING * self._stroke_ink
        line_masses = np.maximum(line_masses, 0)
        sums = line_masses @ lines, np.maximum(moments[lasts] - moments[firsts], 0).sum(axis=1)
        centres = np.column_stack(sums) / line_masses.sum(axis=1, keepdims=True) + 0.5
        return np.column_stack([firsts, lasts]).astype(np.int32)[fits], boxes[fits], centres[fits], gaps[fits]

    def lattice(self, is_cut: np.ndarray | None = None) -> Lattice:
        """Return the lattice of whole blots, in which those that `is_cut` marks are cut up as well."""
        seams = self._clean_seams
        cut_gaps = self._gaps_at_clean_cuts()
        if is_cut is not None:
            seams = np.vstack([seams, self._finder.seams_through_necks(seams, is_cut)])
            cut_gaps = np.pad(cut_gaps, (0, len(seams) - len(cut_gaps)), constant_values=-1)
        strokes_before = ink_before(self._finder.sums, seams) / self._stroke_ink
        order = np.argsort(strokes_before, kind="stable")
        seams, strokes_before, cut_gaps = seams[order], strokes_before[order], cut_gaps[order]
        return Lattice(
            self._ink,
            seams,
            cut_gaps >= 0,
            self._finder.costs_of(seams),
            strokes_before,
            *self._candidates(seams, strokes_before, cut_gaps),
        )
