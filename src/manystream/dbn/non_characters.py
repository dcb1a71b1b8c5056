"""Examples of what is not a character, so that a network can judge the candidates that a row is cut into.

Training images are set in rows, close together or touching, and cut up as a picture would be. A candidate that holds
too little of a character, or too much of its neighbours, is no character. One that is nearly right teaches the network
to overlook the stumps that a cut leaves. Scribbles, and characters on top of each other, are no characters either.
"""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

from manystream.dbn.frame import STROKE_THRESHOLD, Frame
from manystream.dbn.pages.lattice import Cutter, Lattice
from manystream.dbn.pages.seams import ink_before, line_sums

_ROW_LENGTH = 48  # characters
_KEPT_PER_ROW = {"good": 70, "pair": 90, "other": 110}
_USUAL_WIDTH = 0.9  # in heights of a character
_SCRIBBLE_SHARE = 0.1  # of the examples
_SCRIBBLES_IN_ROWS = 0.06  # for each image, so that a part of a scribble is no character either
_ENOUGH_SCRIBBLES = 500  # a small set gets a larger share, up to so many
_MAX_FRUITLESS_ROWS = 20
_TOUCHING_SHARE = 0.7  # of neighbours
# In heights of a character: the distance between neighbours' strokes, and how far each lies above or below the middle.
_OVERLAPS = (-0.07, 0.01)
_GAPS = (0.02, 0.35)
_WOBBLE = 0.06
# Shares of the ink of the character that a candidate holds most of: what it has of that one, and what of all others.
_GOOD_CUT = (0.88, 0.14)
_BAD_CUT = (0.72, 0.3)


def _character_height(frame: Frame) -> int:
    """Return the height of a character in a row: twice that in the frame, within limits."""
    return int(np.clip(round(2 * frame.box), 32, 64))


def _enlarged(image: np.ndarray, scale: float) -> np.ndarray:
    """Return a framed character at this scale, cropped to its strokes."""
    rows = np.flatnonzero(image.max(axis=1) >= STROKE_THRESHOLD)
    columns = np.flatnonzero(image.max(axis=0) >= STROKE_THRESHOLD)
    glyph = Image.fromarray(image).crop((columns[0] - 1, rows[0] - 1, columns[-1] + 2, rows[-1] + 2))
    return np.asarray(glyph.resize([max(1, round(side * scale)) for side in glyph.size], Image.Resampling.BICUBIC))


def _set_in_row(images: np.ndarray, frame: Frame, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a row as two layers [2, y, x], in which the characters take turns, and the ink of each character."""
    height = _character_height(frame)
    scale = height / frame.box
    glyphs = [_enlarged(image, scale * random.uniform(0.88, 1.12)) for image in images]
    row_height = max(map(len, glyphs)) + height // 2
    layers = np.zeros((2, row_height, sum(glyph.shape[1] + height // 2 for glyph in glyphs) + height), np.uint8)
    ends = [height // 4, height // 4]  # of the ink in each layer
    stroke_ends = np.zeros(row_height, int)  # on each line
    for index, glyph in enumerate(glyphs):
        wobble = np.clip(random.normal(0, _WOBBLE), -0.2, 0.2) * height
        top = round((row_height - len(glyph)) / 2 + wobble)
        is_stroke = glyph > 127
        lines = np.flatnonzero(is_stroke.any(axis=1))
        contact = (stroke_ends[top + lines] - is_stroke[lines].argmax(axis=1)).max(initial=0)
        gap = random.uniform(*(_OVERLAPS if random.random() < _TOUCHING_SHARE else _GAPS)) * height
        left = max(ends[index % 2], max(ends) - glyph.shape[1] + 2, contact + round(gap), 0)
        stroke_ends[top + lines] = left + glyph.shape[1] - is_stroke[lines, ::-1].argmax(axis=1)
        layers[index % 2, top : top + len(glyph), left : left + glyph.shape[1]] = glyph
        ends[index % 2] = left + glyph.shape[1]
    return layers[:, :, : max(ends) + height // 4], np.array([glyph.sum() for glyph in glyphs], float)


def _judge(lattice: Lattice, layers: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the character that each candidate holds most of, and which candidates are of each kind of example."""
    before_cuts = np.empty((len(lattice.seams), len(amounts)))  # each character's ink on the left of each cut
    for parity, layer in enumerate(layers):
        own = amounts[parity::2]
        layer_before = ink_before(line_sums(layer), lattice.seams)
        before_cuts[:, parity::2] = np.clip(layer_before[:, None] - (own.cumsum() - own), 0, own)
    held = np.maximum(before_cuts[lattice.spans[:, 1]] - before_cuts[lattice.spans[:, 0]], 0)
    characters = held.argmax(axis=1)
    own_share = held.max(axis=1) / amounts[characters]
    foreign_share = held.sum(axis=1) / amounts[characters] - own_share
    whole_characters = np.count_nonzero(held > _BAD_CUT[0] * amounts, axis=1)  # a thin 1 has little ink, but counts
    is_pair = (whole_characters == 2) & ((held / amounts).sum(axis=1) < 2.3)
    is_bad = (own_share <= _BAD_CUT[0]) | (foreign_share >= _BAD_CUT[1]) | (whole_characters > 1)
    is_good = (own_share >= _GOOD_CUT[0]) & (foreign_share <= _GOOD_CUT[1]) & ~is_bad
    return characters, {"good": is_good, "pair": is_pair, "other": is_bad & ~is_pair}


def _cut_rows(
    images: np.ndarray, targets: np.ndarray, frame: Frame, are_square: bool, no_character: int,
    random: np.random.Generator,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:  # fmt: skip
    """Yield some framed candidates of one row after another, with their classes."""
    while True:
        picked = random.integers(len(images), size=_ROW_LENGTH)
        layers, amounts = _set_in_row(images[picked], frame, random)
        cutter = Cutter(layers.max(axis=0), _character_height(frame), frame, are_square)
        lattice = cutter.lattice(np.ones(cutter.blot_count, bool))
        characters, kinds = _judge(lattice, layers, amounts)
        # The narrowest candidates look most like characters, so they teach most.
        widths = lattice.boxes[:, 3] - lattice.boxes[:, 1]
        ranks = random.exponential(size=len(widths)) * np.maximum(widths / _character_height(frame), _USUAL_WIDTH) ** 4
        order = np.argsort(ranks)
        chosen = np.concatenate([order[kinds[kind][order]][:count] for kind, count in _KEPT_PER_ROW.items()])
        classes = np.where(kinds["good"][chosen], targets[picked][characters[chosen]], no_character)
        yield lattice.frames(frame, chosen), classes


def _scribble(images: np.ndarray, frame: Frame, random: np.random.Generator) -> np.ndarray:
    """Return a framed scrawl, a smudge, a character that is struck out, or a cluster of characters."""
    side = _character_height(frame)
    canvas = Image.new("L", (3 * side, 3 * side))

    def paste(x: float, y: float) -> None:
        glyph = Image.fromarray(_enlarged(images[random.integers(len(images))], side / frame.box))
        canvas.paste(255, (int(x * side - glyph.width / 2), int(y * side - glyph.height / 2)), glyph)

    kind = random.choice(["scrawl", "smudge", "struck out", "stack", "pair"], p=[0.5, 0.06, 0.2, 0.08, 0.16])
    if kind in ("stack", "pair"):
        pitch = random.uniform(0.75, 1.5)
        for offset in (-pitch / 2, pitch / 2):
            paste(*((1.5, 1.5 + 1.3 * offset) if kind == "stack" else (1.5 + offset, 1.5)))
    else:
        if kind == "struck out":
            paste(1.5, 1.5)
        point_count = random.integers(*((5, 9) if kind == "struck out" else (7, 18)))
        points = side * (1.5 + random.uniform(-0.6, 0.6, (point_count, 2)) * (random.uniform(0.6, 1.2), 1))
        pen = random.uniform(0.3, 1) if kind == "smudge" else random.uniform(0.06, 0.15)
        ImageDraw.Draw(canvas).line(points.ravel().tolist(), 255, round(pen * side), "curve")
    ink = np.asarray(canvas)
    return frame.fit(ink) if ink.max() >= STROKE_THRESHOLD else np.zeros(frame.shape, np.uint8)


def make_examples(
    images: np.ndarray, targets: np.ndarray, frame: Frame, are_square: bool, no_character: int, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return about `count` framed images and their classes, most of which are `no_character`. The seed is fixed."""
    random = np.random.default_rng(0)
    has_strokes = images.max(axis=(1, 2)) >= STROKE_THRESHOLD
    if not has_strokes.any():
        return images[:0], targets[:0]
    if not has_strokes.all():
        images, targets = images[has_strokes], targets[has_strokes]
    scribble_count = max(round(_SCRIBBLE_SHARE * count), min(1 + count // 5, _ENOUGH_SCRIBBLES))
    scribbles = np.stack([_scribble(images, frame, random) for _ in range(scribble_count)])
    batches = [(scribbles, np.full(len(scribbles), no_character))]
    missing = count - len(scribbles)
    in_rows = scribbles[scribbles.any(axis=(1, 2))][: 1 + round(_SCRIBBLES_IN_ROWS * len(images))]
    row_images = np.concatenate([images, in_rows])
    row_targets = np.append(targets, np.full(len(in_rows), no_character))
    for row, batch in enumerate(_cut_rows(row_images, row_targets, frame, are_square, no_character, random)):
        if missing <= 0 or row > _MAX_FRUITLESS_ROWS + count // _ROW_LENGTH:
            break
        batches.append(batch)
        missing -= len(batch[1])
    made_images, made_targets = map(np.concatenate, zip(*batches, strict=True))
    return made_images, made_targets
