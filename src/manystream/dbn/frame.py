"""Where a character sits in the network's input, and how to put one there.

Images here are ink: bytes that are 0 on the paper and up to 255 on strokes. Points and sizes are (y, x).
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from manystream.kernels.glyphs import Shape

STROKE_THRESHOLD = 96  # ink from this value up is part of a stroke
_SPECK = 0.02  # a blot with less than this fraction of all the ink is a speck
_MEASURED_IMAGES = 2000
_MAX_GLYPH_SIDE = 512  # pixels, which is plenty for any frame
_MAX_SMALL_SIDE = 32  # in a frame up to this size, characters sit as MNIST's do

# Strokes that would be thinner than one fraction of the frame's stroke width are thickened to the other.
_THIN_STROKE = 0.6
_THICKENED_STROKE = 0.8
_OVERSAMPLING = 4  # that is done at this many times the frame's resolution


def _bounding_box(mask: np.ndarray) -> np.ndarray:
    """Return [[top, left], [bottom, right]] of the marked pixels, where bottom and right lie just beyond them."""
    rows = np.flatnonzero(mask.any(axis=1))
    columns = np.flatnonzero(mask.any(axis=0))
    return np.array([(rows[0], columns[0]), (rows[-1] + 1, columns[-1] + 1)])


def _crop_to(ink: np.ndarray, box: np.ndarray) -> np.ndarray:
    (top, left), (bottom, right) = box
    return ink[top:bottom, left:right]


def _centre_of_mass(ink: np.ndarray) -> np.ndarray:
    height, width = ink.shape
    y = np.average(np.arange(height) + 0.5, weights=ink.sum(axis=1))
    x = np.average(np.arange(width) + 0.5, weights=ink.sum(axis=0))
    return np.array([y, x])


def stroke_width(ink: np.ndarray) -> float:
    """Return the mean width of the strokes in pixels: twice their area over the length of their outline."""
    padded = np.pad(ink, 2).astype(np.float32)
    y_steps = padded[2:, 1:-1] - padded[:-2, 1:-1]
    x_steps = padded[1:-1, 2:] - padded[1:-1, :-2]
    outline = np.sqrt(y_steps * y_steps + x_steps * x_steps).sum(dtype=float) / 2
    return float(2 * ink.sum() / outline)


def _crop_to_character(ink: np.ndarray) -> np.ndarray:
    """Return the image cropped to its character. Specks count only if they are close to it, as dots are."""
    from scipy import ndimage

    ink = _crop_to(ink, _bounding_box(ink >= STROKE_THRESHOLD))
    blots, count = ndimage.label(ink >= STROKE_THRESHOLD, np.ones((3, 3)))
    areas = np.bincount(blots.ravel())
    areas[0] = 0  # the paper
    is_large = areas >= min(_SPECK * areas.sum(), areas.max())
    box = _bounding_box(is_large[blots])
    if is_large[1:].all():
        return _crop_to(ink, box)

    start, stop = box
    reach = max(stop - start) // 3
    surroundings = np.array([np.maximum(start - reach, 0), stop + reach])
    is_near = np.zeros(count + 1, bool)
    is_near[_crop_to(blots, surroundings)] = True
    is_dot = is_near & (areas >= _SPECK / 10 * areas.sum())
    return _crop_to(ink, _bounding_box((is_large | is_dot)[blots]))


def _limit_size(glyph: np.ndarray) -> np.ndarray:
    """Return a huge character scaled down, since resampling it takes memory by the square of its longer side."""
    reduction = max(glyph.shape) // _MAX_GLYPH_SIDE
    if reduction <= 1:
        return glyph
    reduced = np.asarray(Image.fromarray(glyph).reduce(reduction))
    return reduced if reduced.any() else np.ones_like(reduced)  # later steps divide by the amount of ink


@dataclass(frozen=True)
class Frame:
    """The size of the network's images, and how characters sit in them. Lengths are in pixels of the frame.

    Model files store the fields by name.
    """

    height: int
    width: int
    box: float  # the character's longer side
    centre: tuple[float, float]
    by_mass: bool  # whether the centre of mass goes to `centre`, or the middle of the bounding box
    stroke: float = 0.0  # the usual width of a stroke. Much thinner ones are thickened
    as_given: bool = False  # whether training took arrays as they came, so that others of this shape need no fitting

    @property
    def shape(self) -> Shape:
        return self.height, self.width

    @classmethod
    def square(cls, side: int) -> "Frame":
        """Return the standard frame of this size."""
        centre = side / 2, side / 2
        if side <= _MAX_SMALL_SIDE:
            return cls(side, side, side * 0.75, centre, by_mass=True)
        return cls(side, side, side * 0.85, centre, by_mass=False)

    @classmethod
    def of(cls, images: np.ndarray) -> "Frame":
        """Return the frame in which a set of [image, y, x] was prepared, as measured on a sample of it."""
        count, height, width = images.shape
        stride = -(-count // _MEASURED_IMAGES)
        sample = [image for image in images[::stride] if image.max() >= STROKE_THRESHOLD]
        if not sample:
            return cls(height, width, max(height, width), (height / 2, width / 2), by_mass=False, as_given=True)
        boxes = np.array([_bounding_box(image >= STROKE_THRESHOLD) for image in sample])
        mass_centres = np.array([_centre_of_mass(image) for image in sample])
        box_centres = boxes.mean(axis=1)
        by_mass = bool(mass_centres.var(axis=0).sum() < box_centres.var(axis=0).sum())  # whichever was held steadier
        y, x = (mass_centres if by_mass else box_centres).mean(axis=0).tolist()
        longer_side = np.median((boxes[:, 1] - boxes[:, 0]).max(axis=1))
        stroke = np.median([stroke_width(image) for image in sample])
        return cls(height, width, float(longer_side), (y, x), by_mass, float(stroke), as_given=True)

    def fit(self, ink: np.ndarray) -> np.ndarray:
        """Return an image's character cropped, scaled and centred in this frame, with its darkest ink at 255."""
        glyph = _limit_size(_crop_to_character(ink))
        scale = min(self.box / max(glyph.shape), *np.divide(self.shape, glyph.shape))
        glyph, scale = self._thicken(glyph, scale)
        extent = np.multiply(glyph.shape, scale)
        anchor = _centre_of_mass(glyph) * scale if self.by_mass else extent / 2
        corner = np.clip(self.centre - anchor, 0, np.maximum(self.shape - extent, 0))
        framed = self._resample(glyph, scale, corner)
        return (framed * (255 / max(1, framed.max())) + 0.5).astype(np.uint8)

    def thickening(self, stroke: float) -> float:
        """Return by how much strokes of this width must be widened, which is 0 unless they are far too thin."""
        return _THICKENED_STROKE * self.stroke - stroke if stroke <= _THIN_STROKE * self.stroke else 0.0

    def _thicken(self, glyph: np.ndarray, scale: float) -> tuple[np.ndarray, float]:
        """Thicken strokes that scaling down would make too thin. Return the glyph, and the scale that it needs."""
        from scipy import ndimage

        if scale >= 1 or not self.stroke:
            return glyph, scale
        thickening = self.thickening(stroke_width(glyph) * scale)
        if not thickening:
            return glyph, scale
        radius = round(_OVERSAMPLING * thickening / 2)
        height, width = (max(1, round(side * scale * _OVERSAMPLING)) for side in glyph.shape)
        oversampled = np.asarray(Image.fromarray(glyph).resize((width, height), Image.Resampling.BILINEAR))
        disc = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius + 0.3
        thickened = ndimage.grey_dilation(np.pad(oversampled, radius), footprint=disc)
        return thickened, scale * max(glyph.shape) / max(thickened.shape)

    def _resample(self, glyph: np.ndarray, scale: float, corner: np.ndarray) -> np.ndarray:
        """Return the frame with the glyph scaled, and its top left at `corner`, which may lie between pixels."""
        # Pillow resamples only from inside an image, so the glyph goes on a sheet that holds the whole frame.
        margin = np.ceil(np.divide(self.shape, scale)).astype(int) + 1
        margin_y, margin_x = margin
        height, width = glyph.shape
        sheet = Image.fromarray(glyph).crop((-margin_x, -margin_y, width + margin_x, height + margin_y))
        top, left = margin - corner / scale
        bottom, right = margin + (self.shape - corner) / scale
        return np.asarray(sheet.resize((self.width, self.height), Image.Resampling.LANCZOS, (left, top, right, bottom)))
