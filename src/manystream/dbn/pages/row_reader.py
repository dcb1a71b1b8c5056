"""Read rows of writing: straighten them, cut them up, and search among the candidates."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from manystream.dbn.pages import search
from manystream.dbn.pages.lattice import Cutter, Lattice
from manystream.dbn.pages.marks import Mark, take_marks
from manystream.dbn.pages.rows import Row, Strip, slant_of, straighten
from manystream.dbn.storage import StoredModel
from manystream.runtime.threads import map_in_order

STRIP_HEIGHT = 60  # pixels of a character; with fewer, the pale line between two strokes that touch is lost
_SURE = 0.98  # a blot with this probability is not cut, unless it is wide
_WIDE = 1.0  # in heights of a character
_MIN_SQUARE_DOUBLE_WIDTH = 1.2
_MIN_SECOND_LOOK_SLANT = 0.12
_DOUBTFUL = 0.9
_MIN_DOUBTFUL_SHARE = 0.12  # of a row's characters; it is then also read with its slant left as it is

Classifier = Callable[[np.ndarray], np.ndarray]  # from framed images to the probabilities of the labels


class _CutRow(NamedTuple):
    strip: Strip
    marks: list[Mark]
    cutter: Cutter


class ReadRow(NamedTuple):
    score: float
    cut: _CutRow
    lattice: Lattice
    steps: list[search.Step]
    probabilities: np.ndarray  # [step, label]


class RowReader:
    """Reads rows with a model. `classify` leaves out of its probabilities that of being no character."""

    def __init__(self, model: StoredModel, classify: Classifier, threads: int) -> None:
        self._model = model
        self._classify = classify
        self._threads = threads
        self._are_square = model.has_square_characters

    def _prepare(self, row: Row, slant: float) -> _CutRow:
        strip = straighten(row, slant, STRIP_HEIGHT)
        marks = [] if self._are_square else take_marks(strip.ink, STRIP_HEIGHT)
        return _CutRow(strip, marks, Cutter(strip.ink, STRIP_HEIGHT, self._model.frame, self._are_square))

    def _search(self, cuts: list[_CutRow], blots_to_cut: Sequence[np.ndarray | None]) -> list[ReadRow]:
        """Make each row's lattice, score the candidates of all rows in one batch, and search each lattice."""

        def lattice_and_frames(index: int) -> tuple[Lattice, np.ndarray]:
            lattice = cuts[index].cutter.lattice(blots_to_cut[index])
            return lattice, lattice.frames(self._model.frame)

        lattices, frames = zip(*map_in_order(lattice_and_frames, range(len(cuts)), self._threads), strict=True)
        by_row = np.split(self._classify(np.concatenate(frames)), np.cumsum(list(map(len, frames)))[:-1])
        read_rows = []
        for cut, lattice, probabilities in zip(cuts, lattices, by_row, strict=True):
            best = probabilities.max(axis=1)
            penalties = search.penalties_for(self._model.knows_non_characters, self._are_square, cut.cutter.widest_blot)
            score, steps = search.best_reading(lattice, best, STRIP_HEIGHT, penalties, self._are_square)
            with_unreadable = np.vstack([probabilities, np.zeros(probabilities.shape[1], np.float32)])
            read_rows.append(ReadRow(score, cut, lattice, steps, with_unreadable[[step.candidate for step in steps]]))
        return read_rows

    def _doubtful_blots(self, read: ReadRow) -> np.ndarray:
        """Return which blots may be several characters, given the reading in which none is cut."""
        is_doubtful = np.zeros(read.cut.cutter.blot_count, bool)
        for step, probabilities in zip(read.steps, read.probabilities, strict=True):
            _, left, _, right = read.lattice.boxes[step.candidate] if probabilities.any() else (0, 0, 0, np.inf)
            is_wide = right - left > STRIP_HEIGHT * (_MIN_SQUARE_DOUBLE_WIDTH if self._are_square else _WIDE)
            is_unsure = probabilities.max() < _SURE and not self._are_square
            is_doubtful[step.left_cut : step.right_cut] = is_wide or is_unsure
        return is_doubtful

    def _read_rows(self, rows: list[Row], slants: list[float]) -> list[ReadRow]:
        """Read whole blots first. Cutting a blot costs far more, and could not beat a reading that is sure."""
        cuts = list(map_in_order(lambda pair: self._prepare(*pair), zip(rows, slants, strict=True), self._threads))
        read_rows = self._search(cuts, [None] * len(cuts))
        doubts = list(map(self._doubtful_blots, read_rows))
        doubtful = [index for index, is_doubtful in enumerate(doubts) if is_doubtful.any()]
        if doubtful:
            retries = self._search([cuts[index] for index in doubtful], [doubts[index] for index in doubtful])
            for index, retry in zip(doubtful, retries, strict=True):
                read_rows[index] = retry
        return read_rows

    def read(self, rows: list[Row]) -> list[ReadRow]:
        """Read the rows upright. Diagonal strokes, as in 7777, look like a slant, so a doubtful row is read twice."""
        slants = list(map(slant_of, rows))
        read_rows = self._read_rows(rows, slants)
        doubtful = [
            index
            for index, (slant, read) in enumerate(zip(slants, read_rows, strict=True))
            if abs(slant) >= _MIN_SECOND_LOOK_SLANT
            and np.sum(read.probabilities.max(axis=1) < _DOUBTFUL) > _MIN_DOUBTFUL_SHARE * len(read.steps)
        ]
        if doubtful:
            retries = self._read_rows([rows[index] for index in doubtful], [0.0] * len(doubtful))
            for index, retry in zip(doubtful, retries, strict=True):
                read_rows[index] = max(read_rows[index], retry, key=lambda read: read.score)
        return read_rows
