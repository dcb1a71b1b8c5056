"""Synthetic photographs of rows of MNIST's digits, on unevenly lit paper."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

CONDITIONS = ("apart", "slanted", "ruled", "boxed", "in two rows", "touching", "overlapping")
_DIGIT_SIDE = 20  # pixels, in MNIST
_SLANT = np.tan(np.radians(17))
# In heights of a digit.
_APART_GAPS = (0.15, 0.5)
_OVERLAPS = {"touching": (0, 0.02), "overlapping": (0.02, 0.1)}  # after each digit's strokes meet the last one's
_BOX_SIDE = 1.55
_ROW_PITCH = 1.7
_RULE_PITCH = 1.45


def _glyph(digit: np.ndarray, height: float, slant: float) -> np.ndarray:
    """Return a digit's ink from 0 to 1, enlarged and slanted, and cropped at the left and the right."""
    side = round(28 * height / _DIGIT_SIDE)
    image = Image.fromarray(digit).resize((side, side), Image.Resampling.BICUBIC)
    shear = (1, slant, -side / 2 - slant * side / 2, 0, 1, 0)
    ink = np.asarray(image.transform((2 * side, side), Image.Transform.AFFINE, shear, Image.Resampling.BILINEAR)) / 255
    columns = np.flatnonzero(ink.max(axis=0) > 0.1)
    return ink[:, columns[0] : columns[-1] + 1]


def _contact(sheet: np.ndarray, glyph: np.ndarray, top: int, first_try: int, last_try: int) -> int:
    """Return the rightmost column at which a glyph's strokes meet those on the sheet, or else `last_try`."""
    for left in range(first_try, last_try, -1):
        if (np.minimum(sheet[top : top + len(glyph), left : left + glyph.shape[1]], glyph) > 0.5).any():
            return left
    return last_try


def _write_row(
    sheet: np.ndarray, digits: Sequence[np.ndarray], condition: str, height: float, middle: float,
    rng: np.random.Generator,
) -> int:  # fmt: skip
    """Write digits along the line `middle`, and return the column at which they end."""
    start = end = round(height)
    slant = _SLANT * (condition == "slanted")
    for index, digit in enumerate(digits):
        glyph = _glyph(digit, height * rng.uniform(0.9, 1.1), slant)
        top = round(middle - len(glyph) / 2 + rng.uniform(-0.07, 0.07) * height)
        width = glyph.shape[1]
        if condition == "boxed":
            left = round(height * (1 + _BOX_SIDE * (index + 0.5) + rng.uniform(-0.12, 0.12)) - width / 2)
        elif condition in _OVERLAPS and index:
            left = _contact(sheet, glyph, top, end, start) - round(rng.uniform(*_OVERLAPS[condition]) * height)
        else:
            left = end + round((rng.uniform(*_APART_GAPS) - slant * 0.6) * height)  # slanted digits overhang
        part = sheet[top : top + len(glyph), left : left + width]
        np.maximum(part, glyph, out=part)
        start, end = left, max(end, left + width)
    return end


def _stationery(
    size: tuple[int, int], condition: str, count: int, height: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the ink of the rules or the boxes. The digits may cross them."""
    canvas = Image.new("L", size)
    pen = ImageDraw.Draw(canvas)
    thickness = max(1, round(height * rng.uniform(0.025, 0.06)))
    middle = size[1] / 2
    if condition == "ruled":
        baseline = middle + height * rng.uniform(0.3, 0.6)
        for y in baseline + _RULE_PITCH * height * np.arange(-3, 3):
            pen.line((0, y, size[0], y), 255, thickness)
    if condition == "boxed":
        side = _BOX_SIDE * height
        inset = rng.choice([0, 0.06 * height])  # a row of cells, or boxes that stand apart
        for left in height + side * np.arange(count):
            corners = left + inset, middle - side / 2, left + side - inset + thickness - 1, middle + side / 2
            pen.rectangle(np.round(corners).tolist(), outline=255, width=thickness)
    return np.asarray(canvas) / 255 * rng.uniform(0.4, 1)


def _photographed(ink: np.ndarray, rng: np.random.Generator) -> bytes:
    """Return a JPEG of the ink: turned a little, lit from one side, with a soft shadow, blur and grain."""
    turned = Image.fromarray(ink.astype(np.float32)).rotate(rng.uniform(-1.5, 1.5), Image.Resampling.BILINEAR)
    y, x = np.indices(ink.shape, np.float32) / np.array(ink.shape, np.float32)[:, None, None]
    angle = rng.uniform(0, 2 * np.pi)
    slope = np.cos(angle) * (x - 0.5) + np.sin(angle) * (y - 0.5)
    shadow = np.exp(-((x - rng.random()) ** 2 + (y - rng.random()) ** 2) / 0.08)
    light = (0.8 + rng.uniform(0.2, 0.4) * slope) * (1 - rng.uniform(0.1, 0.3) * shadow)
    paper, pen = rng.uniform(215, 250, 3), rng.uniform(10, 90, 3)
    colours = (paper + np.asarray(turned)[..., None] * (pen - paper)) * light[..., None]
    blurred = Image.fromarray(colours.clip(0, 255).astype(np.uint8)).filter(ImageFilter.GaussianBlur(0.7))
    grainy = np.asarray(blurred) + rng.normal(0, rng.uniform(2, 5), (*ink.shape, 1))
    file = io.BytesIO()
    Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=85)
    return file.getvalue()


def photo(rows: Sequence[Sequence[np.ndarray]], condition: str, height: float, rng: np.random.Generator) -> bytes:
    """Return a JPEG of rows of digits, which are about `height` pixels high."""
    count = max(map(len, rows))
    sheet = np.zeros((round(height * (_ROW_PITCH * len(rows) + 1.3)), round(height * (1.9 * count + 3))))
    middles = len(sheet) / 2 + _ROW_PITCH * height * (np.arange(len(rows)) - (len(rows) - 1) / 2)
    end = max(_write_row(sheet, row, condition, height, middle, rng) for row, middle in zip(rows, middles, strict=True))
    sheet = sheet[:, : round(height * (2 + _BOX_SIDE * count) if condition == "boxed" else end + height)]
    return _photographed(np.maximum(sheet, _stationery(sheet.shape[::-1], condition, count, height, rng)), rng)


def six_digits(
    images: np.ndarray, labels: Sequence[str], condition: str, rng: np.random.Generator
) -> tuple[bytes, str]:
    """Return a photo of six random digits, and its text."""
    rows = rng.integers(len(images), size=(2, 3) if condition == "in two rows" else (1, 6))
    text = "\n".join("".join(labels[index] for index in row) for row in rows)
    return photo(images[rows], condition, rng.uniform(40, 110), rng), text
