"""Where a character sits in the network's input, and how to put one there."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from manystream.kernels.glyphs import Shape

STRONG = 96  # ink from this value up is part of a stroke
_FINE = 4  # strokes are thickened at this many times the frame's resolution
_SPECK = 0.02  # of all the ink
_MEASURED = 2000
_LONGEST = 512  # pixels of a character, which is plenty for any frame


def _bounds(mask: np.ndarray) -> np.ndarray:
    """[first and past the last, y and x]"""
    places = [np.flatnonzero(mask.any(axis=1 - axis)) for axis in (0, 1)]
    return np.array([(own[0], own[-1] + 1) for own in places]).T


def _centre_of_mass(ink: np.ndarray) -> np.ndarray:
    return np.array([np.average(np.arange(ink.shape[axis]) + 0.5, weights=ink.sum(axis=1 - axis)) for axis in (0, 1)])


def _stroke_width(ink: np.ndarray) -> float:
    """Twice the area over the outline's length."""
    down, across = np.gradient(np.pad(ink / ink.max(), 2))
    return float(2 * ink.sum() / ink.max() / np.hypot(down, across).sum())


def cropped(ink: np.ndarray) -> np.ndarray:
    """To the character. Specks count only if they are close to it, as dots are."""
    from scipy import ndimage

    start, stop = _bounds(ink >= STRONG)
    ink = ink[start[0] : stop[0], start[1] : stop[1]]
    pieces, count = ndimage.label(ink >= STRONG, np.ones((3, 3)))
    sizes = np.bincount(pieces.ravel()) * (np.arange(count + 1) > 0)
    large = sizes >= min(_SPECK * sizes.sum(), sizes.max())
    start, stop = _bounds(large[pieces])
    if not large[1:].all():
        reach = max(stop - start) // 3
        (top, left), (bottom, right) = np.maximum(start - reach, 0), stop + reach
        near = np.zeros(count + 1, bool)
        near[pieces[top:bottom, left:right]] = True
        start, stop = _bounds((near & (sizes >= _SPECK / 10 * sizes.sum()) | large)[pieces])
    return ink[start[0] : stop[0], start[1] : stop[1]]


@dataclass(frozen=True)
class Frame:
    """Lengths are in pixels of the frame."""

    height: int
    width: int
    box: float  # the character's longer side
    centre: tuple[float, float]
    by_mass: bool  # whether the centre of mass goes there, or the middle of the box
    stroke: float = 0.0  # strokes much thinner than this are thickened
    as_given: bool = False  # whether training took arrays as they came, so that others of this shape need no placing

    @property
    def shape(self) -> Shape:
        return self.height, self.width

    @classmethod
    def square(cls, side: int) -> "Frame":
        return cls(side, side, side * 0.75 if side <= 32 else side * 0.85, (side / 2, side / 2), by_mass=side <= 32)

    @classmethod
    def of(cls, images: np.ndarray) -> "Frame":
        """Measure how a data set was prepared."""
        sample = [image for image in images[:: -(-len(images) // _MEASURED)] if image.max() >= STRONG]
        height, width = images.shape[1:]
        if not sample:
            return cls(height, width, max(height, width), (height / 2, width / 2), False, as_given=True)
        bounds = np.array([_bounds(image >= STRONG) for image in sample])
        masses, middles = np.array([_centre_of_mass(image) for image in sample]), bounds.mean(axis=1)
        by_mass = bool(masses.var(axis=0).sum() < middles.var(axis=0).sum())
        y, x = (masses if by_mass else middles).mean(axis=0).tolist()
        box, stroke = np.median(np.diff(bounds, axis=1).max(axis=2)), np.median([_stroke_width(own) for own in sample])
        return cls(height, width, float(box), (y, x), by_mass, float(stroke), as_given=True)

    def _thickened(self, glyph: np.ndarray, scale: float) -> tuple[np.ndarray, float]:
        """And its new scale."""
        from scipy import ndimage

        if scale >= 1 or not self.stroke or _stroke_width(glyph) * scale > 0.6 * self.stroke:
            return glyph, scale
        radius = round(_FINE * (0.8 * self.stroke - _stroke_width(glyph) * scale) / 2)
        height, width = (max(1, round(side * scale * _FINE)) for side in glyph.shape)
        fine = np.asarray(Image.fromarray(glyph).resize((width, height), Image.Resampling.BILINEAR))
        disc = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius + 0.3
        thick = ndimage.grey_dilation(np.pad(fine, radius), footprint=disc)
        return thick, scale * max(glyph.shape) / max(thick.shape)

    def place(self, ink: np.ndarray) -> np.ndarray:
        """Crop, scale and centre."""
        glyph = cropped(ink)
        if (reduction := max(glyph.shape) // _LONGEST) > 1:  # the sheet below grows with the square of this side
            glyph = np.asarray(Image.fromarray(glyph).reduce(reduction))
            glyph = np.maximum(glyph, glyph.max() == 0)
        glyph, scale = self._thickened(glyph, min(self.box / max(glyph.shape), *np.divide(self.shape, glyph.shape)))
        extent = np.multiply(glyph.shape, scale)
        anchor = _centre_of_mass(glyph) * scale if self.by_mass else extent / 2
        corner = np.clip(self.centre - anchor, 0, np.maximum(self.shape - extent, 0))
        # The frame, in the coordinates of the glyph on a sheet that holds all of it.
        margin = np.ceil(np.divide(self.shape, scale)).astype(int) + 1
        sheet = Image.fromarray(glyph).crop(
            (-margin[1], -margin[0], glyph.shape[1] + margin[1], glyph.shape[0] + margin[0])
        )
        (top, left), (bottom, right) = margin - corner / scale, margin + (self.shape - corner) / scale
        placed = np.asarray(sheet.resize(self.shape[::-1], Image.Resampling.LANCZOS, (left, top, right, bottom)))
        return (placed * (255 / max(1, placed.max())) + 0.5).astype(np.uint8)
