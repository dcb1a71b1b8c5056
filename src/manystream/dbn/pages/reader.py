"""Read a picture: one character, a row or a page."""

import math
from typing import Any

import numpy as np

from manystream.dbn.frame import STROKE_THRESHOLD
from manystream.dbn.ink import blank_error
from manystream.dbn.pages import search
from manystream.dbn.pages.blots import Blots
from manystream.dbn.pages.lattice import Lattice
from manystream.dbn.pages.marks import take_marks
from manystream.dbn.pages.row_reader import STRIP_HEIGHT, Classifier, ReadRow, RowReader
from manystream.dbn.pages.rows import Row, Strip, find_rows, straighten
from manystream.dbn.pages.sheet import Sheet, sheet_of
from manystream.dbn.pages.text import Box, Candidate, Character, Extent, Reading, find_spaces
from manystream.dbn.storage import StoredModel
from manystream.runtime.errors import DataError

MAX_BLOTS = 50_000  # in a picture; a dense page of Chinese has a tenth of that
_MIN_READABLE = 0.05  # the probability of a character's likeliest label
_MIN_WHOLE = 0.4  # with this probability, all the ink together is one character at once
_MIN_WHOLE_RATIO = 0.3  # to the probability of the best reading in parts
_SPECK = 0.03  # of the area of the largest blot
# The side of all the ink, in heights of its usual blot. Between the two, it may be a character with broken strokes.
_USUAL_WHOLE_SIDE = 2.0
_MAX_WHOLE_SIDE = 5.0
_TALL = 0.65  # of the height of all the ink
_MIN_SIZE = 5  # pixels of a character
_MAX_SPECKS = 200  # on a blank page
_MAX_BROKEN_PARTS = 4
_MAX_BROKEN_PROBABILITY = 0.05  # of the best reading of those parts
_MAX_STRIP_PIXELS = 50_000_000  # of all rows together


def _box_of(sheet: Sheet, y: np.ndarray, x: np.ndarray) -> Box:
    """Return the box, in the whole picture, around the middles of some pixels of the sheet."""
    top, left = sheet.corner
    first = np.floor(np.maximum([x.min() - 0.5 + left, y.min() - 0.5 + top], 0) * sheet.scale)
    last = np.minimum([x.max() + 0.5, y.max() + 0.5], sheet.ink.shape[::-1]) + np.array([left, top])
    return Box(*first.astype(int).tolist(), *np.ceil(last * sheet.scale).astype(int).tolist())


def _pixels_of(strip: Strip, lattice: Lattice, step: search.Step) -> tuple[np.ndarray, np.ndarray]:
    """Return the y and x of a character's pixels in its strip."""
    left, right = lattice.seams[[step.left_cut, step.right_cut], :, None]
    columns = np.arange(left.min(), right.max())
    ink = strip.ink[:, left.min() : right.max()] * ((columns >= left) & (columns < right))
    y, x = np.nonzero(ink >= min(STROKE_THRESHOLD, ink.max()))
    return y, columns[x]


def _is_whole_better(probability: float, is_compact: bool, read_rows: list[ReadRow]) -> bool:
    """Return whether all the ink is one character of this probability, and not the characters that were read in it."""
    parts_probability = math.exp(sum(read.score for read in read_rows)) if read_rows else 0.0
    if not is_compact:
        return probability >= _MIN_WHOLE and parts_probability < _MAX_BROKEN_PROBABILITY
    is_unreadable = all(step.candidate == search.UNREADABLE for read in read_rows for step in read.steps)
    return is_unreadable or probability > _MIN_WHOLE_RATIO * parts_probability  # a part often looks like a 1


class PageReader:
    """Reads pictures with a model. The arguments are those of `RowReader`."""

    def __init__(self, model: StoredModel, classify: Classifier, threads: int) -> None:
        self._model = model
        self._classify = classify
        self._row_reader = RowReader(model, classify, threads)
        self._are_square = model.has_square_characters
        self._unreadable = "\ufffd" if "?" in model.labels else "?"

    def _character(self, probabilities: np.ndarray, is_readable: bool, row: int, box: Box, top: int) -> Character:
        best = np.argsort(-probabilities, kind="stable")[:top].tolist()
        candidates = [Candidate(self._model.labels[index], float(probabilities[index])) for index in best]
        is_readable = is_readable and candidates[0].probability >= _MIN_READABLE
        return Character(candidates[0].label if is_readable else self._unreadable, is_readable, row, box, candidates)

    def _characters(self, sheet: Sheet, read: ReadRow, row: int, top: int) -> list[tuple[Extent, Character]]:
        """Return a row's characters and marks, from left to right."""

        def place(y: np.ndarray, x: np.ndarray, is_mark: bool) -> tuple[Extent, Box]:
            to_sheet = read.cut.strip.to_sheet
            sheet_x, sheet_y = (np.column_stack([x + 0.5, y + 0.5]) @ to_sheet[:2] + to_sheet[2]).T
            return Extent(x.min() / STRIP_HEIGHT, (x.max() + 1) / STRIP_HEIGHT, is_mark), _box_of(
                sheet, sheet_y, sheet_x
            )

        placed = []
        for step, probabilities in zip(read.steps, read.probabilities, strict=True):
            extent, box = place(*_pixels_of(read.cut.strip, read.lattice, step), is_mark=False)
            is_candidate = step.candidate != search.UNREADABLE
            character = self._character(probabilities, is_candidate, row, box, top)
            placed.append((extent, character if is_candidate else Character(character.text, False, row, box, [])))
        for mark in read.cut.marks:
            extent, box = place(mark.y, mark.x, is_mark=True)
            placed.append((extent, Character(mark.text, True, row, box, [])))
        return sorted(placed, key=lambda pair: pair[0].left + pair[0].right)

    def _as_one_character(self, sheet: Sheet, blots: Blots, size: float, top: int) -> tuple[Character | None, bool]:
        """Return all the ink as one character if it could be one, and whether it is no larger than one usually is."""
        boxes = blots.boxes[blots.areas >= _SPECK * blots.areas.max()]
        (top_y, left_x), (bottom_y, right_x) = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
        side = max(bottom_y - top_y, right_x - left_x) / size
        is_compact = side <= _USUAL_WHOLE_SIDE
        may_be_broken = side <= _MAX_WHOLE_SIDE and (self._are_square or len(boxes) <= _MAX_BROKEN_PARTS)
        tall_blots = np.count_nonzero(boxes[:, 2] - boxes[:, 0] >= _TALL * (bottom_y - top_y))
        may_be_several = tall_blots > 1 and not self._are_square  # the search weighs their gap too
        if not self._model.knows_non_characters or may_be_several or not (is_compact or may_be_broken):
            return None, False
        box = _box_of(sheet, np.array([top_y + 0.5, bottom_y - 0.5]), np.array([left_x + 0.5, right_x - 0.5]))
        probabilities = self._classify(self._model.frame.fit(sheet.ink)[None])[0]
        return self._character(probabilities, True, 0, box, top), is_compact

    def _find_rows(self, sheet: Sheet, blots: Blots, size: float, is_one_row: bool) -> list[Row]:
        is_texture = np.count_nonzero(blots.areas) > (MAX_BLOTS if size >= _MIN_SIZE else _MAX_BROKEN_PARTS)
        rows = [] if is_texture else find_rows(blots, size, self._are_square, is_one_row)
        strip_pixels = sum((np.ptp(row.x) + row.height) * STRIP_HEIGHT**2 / row.height for row in rows)
        if is_texture or strip_pixels > _MAX_STRIP_PIXELS:
            raise DataError(f"{sheet.name}: has far more marks than a page of writing, or far smaller; crop it to that")
        return rows

    def _has_mark(self, rows: list[Row], blots: Blots) -> bool:
        """Return whether a lone character has a point or a minus before it, which the network would overlook."""
        if self._are_square or len(rows) != 1 or np.count_nonzero(blots.areas) < 2:
            return False
        strip = straighten(rows[0], 0, STRIP_HEIGHT)
        marks = take_marks(strip.ink, STRIP_HEIGHT)
        first_column = (strip.ink >= STROKE_THRESHOLD).any(axis=0).argmax()
        return any(mark.x.max() < first_column for mark in marks)

    def _joined(self, placed_rows: list[list[tuple[Extent, Character]]]) -> Reading:
        """Return the rows' characters with their text. Labels of several letters have spaces between them."""
        spaces = find_spaces([[extent for extent, _ in placed] for placed in placed_rows])
        has_long_labels = max(map(len, self._model.labels)) > 1
        lines = []
        for placed, has_space in zip(placed_rows, spaces, strict=True):
            separators = [" " if space or has_long_labels else "" for space in has_space.tolist()] + [""]
            lines.append(
                "".join(character.text + after for (_, character), after in zip(placed, separators, strict=True))
            )
        return Reading("\n".join(lines), [character for placed in placed_rows for _, character in placed])

    def read(self, image: Any, top: int, is_one_row: bool) -> Reading:
        """Return what a picture says, with `top` candidates for each character."""
        sheet = sheet_of(image, self._are_square)
        blots = Blots.of(sheet.ink)
        size = blots.character_size(self._are_square)
        longest_side = np.maximum(blots.heights, blots.widths).max(initial=0, where=blots.areas > 0)
        if longest_side < _MIN_SIZE and np.count_nonzero(blots.areas) <= _MAX_SPECKS:
            raise blank_error(sheet.name)
        rows = self._find_rows(sheet, blots, size, is_one_row)
        whole, is_compact = self._as_one_character(sheet, blots, size, top)
        if whole and self._has_mark(rows, blots):
            whole = None
        if whole and is_compact and whole.candidates[0].probability >= _MIN_WHOLE:
            return Reading(whole.text, [whole])
        read_rows = [read for read in self._row_reader.read(rows) if read.steps] if rows else []
        if whole and _is_whole_better(whole.candidates[0].probability, is_compact, read_rows):
            return Reading(whole.text, [whole])
        if not read_rows:
            raise blank_error(sheet.name)
        return self._joined([self._characters(sheet, read, row, top) for row, read in enumerate(read_rows)])
