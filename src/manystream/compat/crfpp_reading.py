"""Column files, as CRF++ takes them."""

import re

import numpy as np

from manystream.crf.data.block import Block
from manystream.crf.data.files import FileSource, sequence_starts
from manystream.kernels.sparse import starts_of
from manystream.runtime.errors import InputError
from manystream.runtime.files import ANY_BYTES, FilePath

_BLANKS = re.compile(r"[ \t]+")


class TrainingColumns(FileSource):
    """Every line is a token, the first too."""

    def __init__(self, path: FilePath) -> None:
        super().__init__(path, "columns", ANY_BYTES, "upos", False)
        self.may_have_heading = False


class TaggingColumns(FileSource):
    """A line needs the columns that the templates read. Any more are printed back, however many each line has."""

    def __init__(self, path: FilePath, needed: int) -> None:
        super().__init__(path, "columns", ANY_BYTES, "upos", False, as_it_arrives=True)
        self._needed = needed

    def _column_block(self, text: str) -> Block:
        ids, counts, lines = self._split(text, tabs_only=False)
        place, starts = self._places(lines), sequence_starts(lines)
        if len(short := np.flatnonzero(counts < self._needed)):
            raise InputError(
                f"{place(short[0])}: the number of columns is {counts[short[0]]}, and the model's templates read "
                f"{self._needed}; give each token the columns that the model learnt from"
            )
        shared = int(counts.min()) if len(counts) else 1
        if (counts == shared).all():
            return Block(self.name, starts, self._words, ids.reshape(-1, shared), None, place)
        cells = ids[starts_of(counts)[:-1, None] + np.arange(shared)]
        rows = _BLANKS.sub("\t", text).split("\n")
        printed = self._words.ids((rows[line].strip("\t") for line in lines.tolist()), add=True)
        return Block(self.name, starts, self._words, cells, None, place, whole_lines=printed)
